//! `faultline acknowledge`.

use std::process::ExitCode;

use faultline_proto::{AcknowledgeAlertRequest, Event};

use crate::{client::ServerArgs, output};

const EXAMPLES: &str = "\
Others see who has the alert in hand, and PagerDuty stops escalating it. That lasts until it resolves or gets worse.

Examples:
  faultline acknowledge 5f0c2a9e17b3d846 --note 'draining it now'
  faultline ack 5f0c2a9e17b3d846 --withdraw";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The alerts' ids, as `faultline alerts` shows them
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    /// What others should know
    #[arg(long, alias = "reason")]
    note: Option<String>,
    /// Take an acknowledgement back
    #[arg(long)]
    withdraw: bool,
    /// Print what was recorded, as lines of history
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.server.call(async |connection| {
        for id in &args.ids {
            let note = args.note.clone().unwrap_or_default();
            let request = AcknowledgeAlertRequest { id: id.clone(), note, withdraw: args.withdraw };
            let word = connection.admin().acknowledge_alert(request).await?.into_inner().acknowledgement;
            match (word.unwrap_or_default(), args.json) {
                (word, true) => output::json(&Event::Acknowledgement(word))?,
                (word, _) if word.withdrawn => output::line(format!("Alert {id} is no longer acknowledged."))?,
                (word, _) => output::line(format!("Alert {id} is acknowledged by {}.", word.by))?,
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}
