//! `faultline job-ended`.

use std::{io, process::ExitCode};

use anyhow::{Context, ensure};
use faultline_correlate::sacct;
use faultline_proto::{ReportRequest, Time, limits};

use crate::client::ServerArgs;

const EXAMPLES: &str = "\
Slurm's epilog calls this. It needs only an agent's right to ingest, and makes no node of its host.

Examples:
  sacct --parsable2 --jobs 81234 --format JobID,JobIDRaw,State,ExitCode,Start,End,NodeList | faultline job-ended";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The table is an epilog's own account, which accounting's outranks
    #[arg(long)]
    epilog: bool,
    /// The name that this host's credential is for [default: the host's name]
    #[arg(long, env = "FAULTLINE_NODE", value_name = "NAME")]
    node: Option<String>,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut endings = Vec::new();
    let read = sacct::read(io::stdin().lock(), &sacct::Context::default(), |ending| {
        endings.push(if args.epilog { sacct::as_epilog(ending) } else { ending });
        if endings.len() > limits::BATCH_RECORDS {
            Err("that many jobs are for `faultline import`".into())
        } else {
            Ok(())
        }
    });
    read.map_err(anyhow::Error::msg).context("standard input")?;
    let node = faultline_agent::Config { node: args.node, ..Default::default() }.node_name();
    let batch = ReportRequest { node, endings, sent_at: Some(Time::now()), ..Default::default() };
    args.server.call(async |connection| {
        let mut answers = connection.ingest().report(tokio_stream::once(batch)).await?.into_inner();
        let refusals = answers.message().await?.context("the aggregator gave no answer")?.refusals;
        ensure!(refusals.is_empty(), "the aggregator refused {}", refusals.join("; "));
        Ok(ExitCode::SUCCESS)
    })
}
