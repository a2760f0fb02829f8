//! `faultline job`.

pub mod print;

use std::process::ExitCode;

use anyhow::Context;
use faultline_proto::GetJobRequest;

use self::print::{brief, print};
use crate::{client::ServerArgs, output};

const EXAMPLES: &str = "\
Exits 0 whatever the verdict, and 2 if nothing is known of the job.

Examples:
  faultline job 81234
  faultline job 81234_7 --attempt 1
  faultline job 81234 --json | jq -r .blame
  faultline job ml-team/trainer-0";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A Slurm job's id as Slurm shows it (81234, 81234_7, 81234+1, 81234.0), NAMESPACE/POD, or a systemd unit
    id: String,
    /// Which cluster's job, where several use this id [default: the latest to fail]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Which attempt of a requeued job, from 0 [default: the latest that failed]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Print one line, as for a job's comment
    #[arg(long, conflicts_with = "json")]
    brief: bool,
    /// Print the verdict as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let request = GetJobRequest { id: args.id, cluster: args.cluster.unwrap_or_default(), attempt: args.attempt };
    let response = args.server.call(async |connection| Ok(connection.query().get_job(request).await?))?;
    let verdict = response.into_inner().verdict.context("the aggregator gave no verdict")?;
    if args.json {
        output::json(&verdict)?;
    } else if args.brief {
        output::line(brief(&verdict))?;
    } else {
        print(&verdict)?;
    }
    Ok(ExitCode::SUCCESS)
}
