//! The flags that select faults.

use anyhow::ensure;
// To the API an empty value is no filter, so a script's unset variable would select every fault.
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use faultline_proto::{Blame, FaultFilter, Kind, Severity, Source, Time};

use crate::parse::{self, GpuName, Hosts, one_of};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// From this time: 2h, 7d, yesterday, 14:30, 2026-01-31
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_hyphen_values = true)]
    since: Option<Time>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_hyphen_values = true)]
    until: Option<Time>,
    /// On these nodes: names, or ranges such as node[01-16]
    #[arg(long, value_name = "NODES", value_parser = parse::hosts)]
    node: Vec<Hosts>,
    /// Of these kinds
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = one_of(Kind::ALL, Kind::name))]
    kind: Vec<Kind>,
    /// Under these driver versions
    #[arg(long, value_name = "VERSION", value_delimiter = ',')]
    driver: Vec<String>,
    /// Of this job
    #[arg(long, value_name = "ID", value_parser = NonEmpty::new())]
    job: Option<String>,
    /// Of these users' jobs
    #[arg(long, value_delimiter = ',', value_parser = NonEmpty::new())]
    user: Vec<String>,
    /// On this GPU, by UUID, serial number or PCI address
    #[arg(long, value_parser = parse::gpu)]
    gpu: Option<GpuName>,
    /// Of this severity or worse
    #[arg(long, ignore_case = true, value_parser = one_of(Severity::ALL, Severity::name))]
    severity: Option<Severity>,
    /// With this blame
    #[arg(long, ignore_case = true, value_parser = one_of(Blame::ALL, Blame::name))]
    blame: Option<Blame>,
    /// Read from this source
    #[arg(long, ignore_case = true, value_parser = one_of(Source::ALL, Source::name))]
    source: Option<Source>,
    /// With this fingerprint, as --group shows it
    #[arg(long, value_parser = NonEmpty::new())]
    fingerprint: Option<String>,
    /// With this text in the summary, code, component or excerpt, whatever its case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
}

impl FilterArgs {
    pub fn filter(self) -> anyhow::Result<FaultFilter> {
        ensure!(self.since.zip(self.until).is_none_or(|(since, until)| since < until), "--since is not before --until");
        let GpuName { pci, board: gpu_uuid } = self.gpu.unwrap_or_default();
        Ok(FaultFilter {
            since: self.since,
            until: self.until,
            nodes: Hosts::merge(&self.node),
            kinds: self.kind.into_iter().map(Into::into).collect(),
            driver_versions: self.driver,
            job_id: self.job.unwrap_or_default(),
            fingerprint: self.fingerprint.unwrap_or_default(),
            gpu_uuid,
            pci,
            least_severity: self.severity.unwrap_or_default().into(),
            blame: self.blame.unwrap_or_default().into(),
            text: self.search.unwrap_or_default(),
            source: self.source.unwrap_or_default().into(),
            users: self.user,
            ..FaultFilter::default()
        })
    }
}
