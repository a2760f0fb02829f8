//! `faultline drivers`.

mod gate;
mod list;

use std::process::ExitCode;

use faultline_model::attributes::LIBRARIES;
use faultline_proto::{CompareDriversRequest, ListDriversRequest, Time};
pub(super) use gate::print_comparison;
pub(super) use list::print_drivers;

use crate::{client::ServerArgs, output::FormatArgs, parse};

const EXAMPLES: &str = "\
With --compare, the exit status is 0 once the ratio is ruled out, 1 if the candidate is worse, and 3 while undecided.

Examples:
  faultline drivers
  faultline drivers --by kernel
  faultline drivers --by nccl
  faultline drivers --compare 570.86.15 580.65.06 --ratio 2 && ./continue-rollout";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Count from this time: 7d, 2026-01-31 [default: 30d, or with --compare all the time that both have run]
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_hyphen_values = true)]
    since: Option<Time>,
    #[command(flatten)]
    gate: GateArgs,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(clap::Args)]
pub(super) struct GateArgs {
    /// Compare the values of this attribute, such as kernel, vbios, nic_firmware, image or batch, or of a job's cuda, rocm or nccl [default: driver]
    #[arg(long, value_name = "ATTRIBUTE")]
    pub(super) by: Option<String>,
    /// Decide whether a rollout of CANDIDATE may go on
    #[arg(long, num_args = 2, action = clap::ArgAction::Set, value_names = ["BASELINE", "CANDIDATE"], conflicts_with = "csv")]
    compare: Vec<String>,
    /// Pass only once this many times the baseline's fault rate is ruled out [default: 2]
    #[arg(long, requires = "compare")]
    ratio: Option<f64>,
}

impl GateArgs {
    pub(super) fn request(&self, since: Option<Time>) -> Option<CompareDriversRequest> {
        let [baseline, candidate] = self.compare.clone().try_into().ok()?;
        let by = self.by.clone().unwrap_or_default();
        Some(CompareDriversRequest { baseline, candidate, ratio: self.ratio, since, by, omit_fingerprints: false })
    }

    pub(super) fn listing(&self, since: Option<Time>) -> ListDriversRequest {
        ListDriversRequest { since, by: self.by.clone().unwrap_or_default() }
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let format = args.format.format();
    if let Some(request) = args.gate.request(args.since) {
        let answer = args.server.call(async |connection| Ok(connection.query().compare_drivers(request).await?))?;
        return Ok(print_comparison(answer.get_ref(), format)?);
    }
    let request = args.gate.listing(args.since);
    let is_library = LIBRARIES.iter().any(|library| library.eq_ignore_ascii_case(request.by.trim()));
    let answer = args.server.call(async |connection| Ok(connection.query().list_drivers(request).await?))?;
    match is_library {
        true => list::print_workloads(&answer.get_ref().workloads, format)?,
        false => print_drivers(answer.get_ref(), format)?,
    }
    Ok(ExitCode::SUCCESS)
}
