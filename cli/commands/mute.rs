//! `faultline mute`.

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use anyhow::ensure;
use faultline_proto::{CreateMuteRequest, DeleteMuteRequest, ListMutesRequest, Mute};

use crate::{
    client::ServerArgs,
    output::{self, Cell, Column, Format, FormatArgs, Listing},
    parse,
};

const EXAMPLES: &str = "\
An alert that still fires when its mute ends is announced then.

Examples:
  faultline mute alertname=FaultBurst kind=thermal --for 4h --reason 'chiller repair'
  faultline mute 'node=gpu-r07-*' --for 1d
  faultline mute                      list the mutes in force
  faultline mute --end 3f9c0a71d2e4";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The labels that an alert must all have. `alertname` is its name, and * matches anything
    #[arg(value_name = "LABEL=VALUE", value_parser = label, requires = "duration")]
    labels: Vec<(String, String)>,
    /// How long the mute lasts, such as 4h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse::duration, requires = "labels")]
    duration: Option<Duration>,
    /// Why, for whoever finds the mute
    #[arg(long, requires = "labels")]
    reason: Option<String>,
    /// End this mute now
    #[arg(long, value_name = "ID", conflicts_with = "labels")]
    end: Option<String>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    server: ServerArgs,
}

fn label(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, value)| !key.is_empty() && !value.is_empty());
    let (key, value) = pair.ok_or("expected a label such as alertname=FaultBurst")?;
    if key.ends_with('!') || value.starts_with('~') {
        return Err("only = is understood, with * as a wildcard".into());
    }
    Ok((key.to_owned(), value.to_owned()))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let format = args.format.format();
    args.server.call(async |connection| {
        if let Some(id) = &args.end {
            connection.admin().delete_mute(DeleteMuteRequest { id: id.clone() }).await?;
            output::note(format!("Mute {id} has ended."));
        } else if let Some(duration) = args.duration {
            let labels: BTreeMap<_, _> = args.labels.iter().cloned().collect();
            ensure!(labels.len() == args.labels.len(), "a label is given twice; use * or make two mutes");
            let reason = args.reason.clone().unwrap_or_default();
            let request = CreateMuteRequest { labels, duration_seconds: duration.as_secs(), reason };
            let mute = connection.admin().create_mute(request).await?.into_inner().mute;
            print(mute.as_slice(), format)?;
        } else {
            print(&connection.query().list_mutes(ListMutesRequest {}).await?.into_inner().mutes, format)?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn print(mutes: &[Mute], format: Format) -> std::io::Result<()> {
    let columns = [
        Column::new("id"),
        Column::new("labels"),
        Column::new("ends"),
        Column::new("by"),
        Column::new("reason").wrap(),
    ];
    let mut listing = Listing::new(format, columns)?;
    for mute in mutes {
        let labels = output::pairs(&mute.labels);
        listing.push(
            mute,
            [(&mute.id).into(), labels.into(), Cell::time(mute.ends_at), (&mute.by).into(), (&mute.reason).into()],
        )?;
    }
    listing.finish("No mutes are in force.")
}
