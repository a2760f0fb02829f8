//! `faultline backtest`.

use std::{cmp::Reverse, io, path::PathBuf, process::ExitCode, sync::Arc};

use faultline_correlate::{
    history::{Backtest, History},
    incidents::Judged,
    verdict,
};
use faultline_proto::{Alert, Incident, Severity, Time, text::counted};

use super::{
    drivers::{GateArgs, print_comparison, print_drivers},
    import::read_history,
    jobs,
};
use crate::{
    output::{self, Cell, Column, Format, FormatArgs, Listing, units::local_time},
    parse::{self, one_of},
};

const MOST_IN_FULL: usize = 10;

const EXAMPLES: &str = "\
Examples:
  faultline backtest history.jsonl
  faultline export --since 90d --no-readings | faultline backtest --json -
  faultline export --since 7d | faultline backtest --incidents -
  faultline scan --history /var/log/archive/syslog* | faultline backtest --drivers -";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// History as JSON Lines, plain or gzipped and in any order; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Run the clock to this time, such as now or 2026-01-31 [default: the last event]
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_hyphen_values = true)]
    until: Option<Time>,
    /// Only alerts of this severity or worse
    #[arg(long, ignore_case = true, value_parser = one_of(Severity::ALL, Severity::name))]
    severity: Option<Severity>,
    /// Print the table of `faultline drivers` for the whole history, and no alerts
    #[arg(long, conflicts_with_all = ["severity", "compare"])]
    drivers: bool,
    /// Print each attempt's verdict, as `faultline jobs` would, and no alerts
    #[arg(long, conflicts_with_all = ["severity", "compare", "drivers"])]
    jobs: bool,
    /// Print each incident, with its cause and its victims, and no alerts
    #[arg(long, conflicts_with_all = ["severity", "compare", "drivers", "jobs"])]
    incidents: bool,
    /// Test this label as a version too, as image and batch are. Repeatable
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    test_label: Vec<String>,
    #[command(flatten)]
    gate: GateArgs,
    #[command(flatten)]
    format: FormatArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut history = read_history(&args.files)?;
    history.tested_labels = args.test_label.iter().chain(&args.gate.by).cloned().collect();
    let Backtest { mut changes, engine, end } = history.backtest(args.until);
    let format = args.format.format();
    if let Some(gate) = args.gate.request(None) {
        let answer = engine.versions(end).compare(&gate)?;
        return Ok(print_comparison(&answer, format)?);
    }
    if args.drivers || args.gate.by.is_some() {
        print_drivers(&engine.versions(end).list(&args.gate.listing(Some(Time::default())))?, format)?;
        return Ok(ExitCode::SUCCESS);
    }
    if args.jobs || args.incidents {
        let verdicts = history.verdicts(engine.convictions(), args.until);
        match args.jobs {
            true => list_jobs(verdicts, format)?,
            false => list_incidents(&history.incidents(&verdicts, engine.convictions(), args.until), format)?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    changes.retain(|alert| alert.severity() >= args.severity.unwrap_or_default());
    list(&changes, format)?;
    if format == Format::Text {
        conclude(&changes, &history, engine.nodes(), end)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn list_jobs(verdicts: Vec<Judged>, format: Format) -> io::Result<()> {
    let mut verdicts = Vec::from_iter(verdicts.into_iter().map(|judged| verdict::brief(judged.verdict)));
    verdicts.sort_by_key(|verdict| Reverse(verdict.ended.or(verdict.started)));
    let mut listing = jobs::listing(format)?;
    verdicts.iter().try_for_each(|verdict| jobs::push(&mut listing, verdict))?;
    listing.finish("The history names no job.")
}

fn list_incidents(incidents: &[Incident], format: Format) -> io::Result<()> {
    let [time, node, kind, blame, faults, jobs, note, id] =
        ["time", "node", "cause", "blame", "faults", "jobs", "note", "id"].map(Column::new);
    let mut listing =
        Listing::new(format, [time, node, kind, blame, faults.right(), jobs.clip(), note.optional(), id.csv_only()])?;
    for incident in incidents {
        let cause = incident.cause.clone().unwrap_or_default();
        let victims = incident.victims.iter().filter_map(|victim| Some(victim.job.as_ref()?.id.as_str()));
        let notes = [(incident.survived, "survived"), (incident.in_maintenance, "in maintenance")];
        let cells = [
            Cell::time(incident.time),
            Cell::from(&cause.node),
            cause.kind().into(),
            incident.blame().into(),
            incident.fault_count.into(),
            Vec::from_iter(victims).join(" ").into(),
            Cell::maybe(notes.into_iter().find_map(|(holds, note)| holds.then_some(note))),
            Cell::from(&incident.id),
        ];
        listing.push(incident, cells)?;
    }
    listing.finish("Nothing stopped work.")
}

fn list(changes: &[Arc<Alert>], format: Format) -> io::Result<()> {
    let columns = [
        Column::new("time"),
        Column::new("status"),
        Column::new("name"),
        Column::new("severity").optional(),
        Column::new("summary").clip(),
        Column::new("id").csv_only(),
        Column::new("labels").csv_only(),
    ];
    let mut listing = Listing::new(format, columns)?;
    for alert in changes {
        let cells = [
            Cell::time(alert.ends_at.or(alert.starts_at)),
            Cell::alert_status(alert),
            Cell::from(&alert.name),
            alert.severity().into(),
            Cell::from(&alert.summary),
            Cell::from(&alert.id),
            output::pairs(&alert.labels).into(),
        ];
        listing.push(&**alert, cells)?;
    }
    listing.finish("No alert would have fired.")
}

/// The verdicts on drivers in full, and what was read.
fn conclude(changes: &[Arc<Alert>], history: &History, nodes: usize, end: Time) -> io::Result<()> {
    // An alert whose severity changed counts once, at its worst.
    let mut firings: Vec<_> = changes.iter().filter(|alert| alert.is_firing()).collect();
    firings.sort_by_key(|alert| (alert.starts_at, &alert.id, Reverse(alert.severity())));
    firings.dedup_by_key(|alert| (alert.starts_at, alert.id.clone()));
    let fired = || firings.iter();
    for alert in
        fired().filter(|alert| alert.name.starts_with("Driver") || alert.name.starts_with("Version")).take(MOST_IN_FULL)
    {
        output::heading(format!("{} at {}", alert.name, local_time(alert.starts_at.unwrap_or_default())))?;
        output::paragraph(&alert.summary)?;
        output::bullets(&alert.evidence)?;
        output::paragraph(&alert.advice)?;
    }
    let Some((first, last)) = history.span().filter(|(first, _)| *first <= end) else { return Ok(()) };
    let count = |severity| fired().filter(|alert| alert.severity() == severity).count();
    output::blank()?;
    output::paragraph(format!(
        "{} on {} from {} to {} raised {} critical, {} warning and {} info alerts. \
         --drivers shows whether that is enough data to judge each version.",
        counted(history.len_until(end), "event"),
        counted(nodes, "node"),
        local_time(first),
        local_time(last.min(end)),
        count(Severity::Critical),
        count(Severity::Warning),
        count(Severity::Info),
    ))
}
