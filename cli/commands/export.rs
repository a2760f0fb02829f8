//! `faultline export`.

use std::process::ExitCode;

use faultline_proto::{ExportHistoryRequest, Time};

use crate::{client::ServerArgs, output, parse};

const EXAMPLES: &str = "\
Examples:
  faultline export | gzip > history.jsonl.gz
  faultline export --since 90d --no-readings | faultline backtest -";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// From this time: 90d, yesterday, 2026-01-31. Each node's state at that time comes first
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_hyphen_values = true)]
    since: Option<Time>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_hyphen_values = true)]
    until: Option<Time>,
    /// Leave out GPU readings, which are most of a large fleet's export and which no alert or verdict needs
    #[arg(long)]
    no_readings: bool,
    /// Accepted as on every query; history is always JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { since, until, no_readings: omit_readings, .. } = args;
    anyhow::ensure!(since.zip(until).is_none_or(|(since, until)| since < until), "--since must be before --until");
    args.server.call(async |connection| {
        let mut messages =
            connection.query().export_history(ExportHistoryRequest { since, until, omit_readings }).await?.into_inner();
        while let Some(message) = messages.message().await? {
            for event in message.events {
                let event =
                    event.event.ok_or_else(|| anyhow::anyhow!("the aggregator is newer; upgrade this client"))?;
                output::json(&event)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}
