//! `faultline import`.

mod input;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use faultline_proto::{Event, ImportHistoryRequest, Time, client::Connection, limits, text::counted};
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish};
use jiff::tz::TimeZone;
use tonic::{Code, Status};

use self::input::Input;
pub(super) use self::input::read_history;
use crate::{
    client::ServerArgs,
    output::{self, units::local_time},
};

/// So that several share each of the aggregator's commits.
const REQUESTS_IN_FLIGHT: usize = 4;
/// A proxy closes a connection after so many requests, and the one that meets that fails.
const ATTEMPTS: u32 = 5;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

const EXAMPLES: &str = "\
Every line is checked before any is stored, and importing twice changes nothing. One run takes up to
20 million events, GPU readings aside.

Examples:
  faultline import history.jsonl
  sacct -aD -S now-30days --parsable2 -o JobID,JobIDRaw,User,JobName,State,ExitCode,Start,End,NodeList,AllocTRES | faultline import -
  faultline scan --history /var/log/archive/syslog* | faultline import -";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// History as JSON Lines in any order, or the output of sacct --parsable2 or --json; plain or gzipped; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The time zone of sacct's times, such as Europe/Berlin [default: this machine's]
    #[arg(long, value_name = "ZONE", value_parser = |name: &str| TimeZone::get(name))]
    timezone: Option<TimeZone>,
    /// Print the counts as a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Default, serde::Serialize)]
struct Imported {
    events: usize,
    faults: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_time: Option<Time>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut input = Input::read(&args.files, &args.timezone.unwrap_or_else(TimeZone::system))?;
    let imported = args.server.call(async |connection| import(&mut input, &connection).await)?;
    if args.json {
        output::json(&imported)?;
    } else if let Some((first, last)) = input.span {
        let (events, faults) = (counted(imported.events, "event"), counted(imported.faults, "fault"));
        output::line(format!("Imported {events}, with {faults}, from {} to {}.", local_time(first), local_time(last)))?;
    } else {
        output::line("There were no events to import.")?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn import(input: &mut Input, connection: &Connection) -> anyhow::Result<Imported> {
    let ((first_time, last_time), total) = (input.span.unzip(), input.len());
    let mut imported = Imported { first_time, last_time, ..Imported::default() };
    let progress = ProgressBar::new(total as u64).with_finish(ProgressFinish::AndClear);
    let stored = async {
        // A mute must be in force before the history that it keeps quiet.
        send_all(input.mutes().map(Ok), connection, &mut imported, &progress).await?;
        send_all(input.others()?, connection, &mut imported, &progress).await?;
        // A request with no events is answered once the alert rules have caught up, which can take several tries.
        loop {
            match send(ImportHistoryRequest::default(), connection).await {
                Err(status) if status.code() == Code::DeadlineExceeded => {}
                outcome => return anyhow::Ok(outcome?),
            }
        }
    };
    let stored = stored.await;
    progress.finish_and_clear();
    if stored.is_err() && imported.events > 0 {
        output::note(format!("{} of {total} events are stored. It is safe to import again.", imported.events));
    }
    stored.map(|()| imported)
}

async fn send_all(
    mut events: impl Iterator<Item = anyhow::Result<Event>>,
    connection: &Connection,
    imported: &mut Imported,
    progress: &ProgressBar,
) -> anyhow::Result<()> {
    let batches = std::iter::from_fn(|| next_batch(&mut events).transpose());
    let requests = stream::iter(batches).map(async |batch| {
        let batch = batch?;
        let counts = (batch.len(), batch.iter().filter(|event| matches!(event, Event::Fault(_))).count());
        send(ImportHistoryRequest { events: batch.into_iter().map(Into::into).collect() }, connection).await?;
        anyhow::Ok(counts)
    });
    let mut answers = std::pin::pin!(requests.buffered(REQUESTS_IN_FLIGHT));
    while let Some((events, faults)) = answers.next().await.transpose()? {
        imported.events += events;
        imported.faults += faults;
        progress.inc(events as u64);
    }
    Ok(())
}

fn next_batch(events: &mut impl Iterator<Item = anyhow::Result<Event>>) -> anyhow::Result<Option<Vec<Event>>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < limits::BATCH_RECORDS
        && bytes < limits::HISTORY_MESSAGE_BYTES
        && let Some(event) = events.next().transpose()?
    {
        bytes += event.encoded_len();
        batch.push(event);
    }
    Ok((!batch.is_empty()).then_some(batch))
}

async fn send(request: ImportHistoryRequest, connection: &Connection) -> Result<(), Status> {
    for _ in 1..ATTEMPTS {
        match connection.admin().import_history(request.clone()).await {
            // Only a status that was made on this side, from a broken transport, has a source.
            Err(status) if std::error::Error::source(&status).is_some() => tokio::time::sleep(RETRY_PAUSE).await,
            outcome => return outcome.map(drop),
        }
    }
    connection.admin().import_history(request).await.map(drop)
}
