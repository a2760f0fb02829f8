//! `faultline jobs`.

use std::{io, process::ExitCode};

use anyhow::ensure;
// To the API an empty value is no filter, so a script's unset variable would select every job.
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use faultline_proto::{Blame, JobVerdict, ListJobsRequest, Outcome, Time};

use super::job::print::blame_tone;
use crate::{
    client::ServerArgs,
    output::{self, Cell, Column, Format, FormatArgs, Listing},
    parse::{self, Hosts, fold_hosts, one_of},
};

/// The most that the API gives at once.
const PAGE: u64 = 1000;
const DEFAULT_LIMIT: u64 = 100;
pub const CATCHING_UP: &str = "The aggregator is still working through stored history, so this may be incomplete.";

const EXAMPLES: &str = "\
A row is one attempt, so a requeued job has several. Its time is its end, or its start while it runs.

Examples:
  faultline jobs --since 24h --outcome failed,node_failure
  faultline jobs --blame hardware --node 'gpu[01-16]'
  faultline jobs --user user1 --limit all --json | jq -r .job.id";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How many of the newest to list: any number, or all [default: 100]
    #[arg(long, short = 'n', value_name = "N", value_parser = parse::limit)]
    limit: Option<u64>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
struct FilterArgs {
    /// Those that ended from this time on, or still run: 2h, 7d, yesterday, 2026-01-31
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_hyphen_values = true)]
    since: Option<Time>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_hyphen_values = true)]
    until: Option<Time>,
    /// Of these users
    #[arg(long, value_delimiter = ',', value_parser = NonEmpty::new())]
    user: Vec<String>,
    /// With these outcomes
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = one_of(Outcome::ALL, Outcome::name))]
    outcome: Vec<Outcome>,
    /// With these blames
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = one_of(Blame::ALL, Blame::name))]
    blame: Vec<Blame>,
    /// That ran on any of these nodes: names, or ranges such as node[01-16]
    #[arg(long, value_name = "NODES", value_parser = parse::hosts)]
    node: Vec<Hosts>,
    /// In this cluster
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    cluster: Option<String>,
    /// With this text in the id, name, workload or user, whatever its case
    #[arg(long, value_name = "TEXT", value_parser = NonEmpty::new())]
    search: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let FilterArgs { since, until, user, outcome, blame, node, cluster, search } = args.filter;
    ensure!(since.zip(until).is_none_or(|(since, until)| since < until), "--since is not before --until");
    let mut request = ListJobsRequest {
        since,
        until,
        users: user,
        outcomes: outcome.into_iter().map(Into::into).collect(),
        blames: blame.into_iter().map(Into::into).collect(),
        nodes: Hosts::merge(&node),
        cluster: cluster.unwrap_or_default(),
        text: search.unwrap_or_default(),
        ..ListJobsRequest::default()
    };
    let (mut listing, mut left) = (listing(args.format.format())?, args.limit.unwrap_or(DEFAULT_LIMIT));
    let (mut more, mut catching_up) = (true, false);
    args.server.call(async |connection| {
        while more && left > 0 {
            request.page_size = left.min(PAGE) as u32;
            let page = connection.query().list_jobs(request.clone()).await?.into_inner();
            page.verdicts.iter().try_for_each(|verdict| push(&mut listing, verdict))?;
            left = left.saturating_sub(page.verdicts.len() as u64);
            (more, catching_up) = (!page.next_page_token.is_empty(), catching_up || page.catching_up);
            request.page_token = page.next_page_token;
        }
        Ok(())
    })?;
    listing.finish(if more { "" } else { "No jobs match." })?;
    if more && args.limit.is_none() {
        output::note(format!("These are the newest {DEFAULT_LIMIT}. For more, add --limit N or --limit all."));
    }
    if catching_up {
        output::note(CATCHING_UP);
    }
    Ok(ExitCode::SUCCESS)
}

pub fn listing(format: Format) -> io::Result<Listing> {
    let columns = [
        Column::new("time"),
        Column::new("job"),
        Column::new("attempt").right().optional(),
        Column::new("cluster").csv_only(),
        Column::new("user").optional(),
        Column::new("outcome"),
        Column::new("blame"),
        Column::new("cause").optional(),
        Column::new("look_at").optional(),
        Column::new("gpu_hours_lost").right().optional(),
        Column::new("name").optional().clip(),
        Column::new("nodes").csv_only(),
        Column::new("summary").csv_only(),
    ];
    Listing::new(format, columns)
}

pub fn push(listing: &mut Listing, verdict: &JobVerdict) -> io::Result<()> {
    let job = verdict.job.clone().unwrap_or_default();
    let cells = [
        Cell::time(verdict.ended.or(verdict.started)),
        Cell::from(verdict.aliases.first().unwrap_or(&job.id)),
        Cell::maybe(job.attempt),
        Cell::from(job.cluster),
        Cell::from(job.user),
        Cell::from(verdict.outcome().name()),
        Cell::from(verdict.blame()).tone(blame_tone(verdict.blame())),
        Cell::maybe(verdict.first_cause.as_ref().map(|cause| cause.kind())),
        Cell::from(fold_hosts(&verdict.suspect_nodes)),
        verdict.gpu_hours_lost.map(Cell::number).unwrap_or_default(),
        Cell::from(job.name),
        Cell::from(fold_hosts(verdict.nodes.iter().map(|stay| &stay.node))),
        Cell::from(&verdict.summary),
    ];
    listing.push(verdict, cells)
}
