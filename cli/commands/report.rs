//! `faultline report`.

use std::{io, process::ExitCode};

use faultline_proto::{
    CrashLoop, GetReportRequest, GetReportResponse, InterruptedNode, InterruptionRate, LostTime, Time, text::counted,
};

use super::jobs::CATCHING_UP;
use crate::{
    client::ServerArgs,
    output::{self, Cell, Column, Format, FormatArgs, Listing, Table, Tone, units},
    parse,
};

const EXAMPLES: &str = "\
An interruption is one event that stopped work, however many ranks, nodes and logs reported it.
GPU-hours lost are those of the failed attempts that ended in the period, from their start.

Examples:
  faultline report --since 7d
  faultline report --since 2026-01-01 --until 2026-02-01 --csv > january.csv";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The period's start: 7d, monday, 2026-01-31 [default: 7 days before its end]
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_hyphen_values = true)]
    since: Option<Time>,
    /// The period's end [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_hyphen_values = true)]
    until: Option<Time>,
    /// How many of the worst nodes, users and crash loops to list
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    worst: u32,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let request = GetReportRequest { since: args.since, until: args.until, worst_nodes: args.worst };
    let report = args.server.call(async |connection| Ok(connection.query().get_report(request).await?.into_inner()))?;
    match args.format.format() {
        Format::Text => text(&report),
        Format::Json => output::json(&report),
        Format::Csv => csv(&report),
    }?;
    if report.catching_up {
        output::note(CATCHING_UP);
    }
    Ok(ExitCode::SUCCESS)
}

fn groups(report: &GetReportResponse) -> [(&'static str, &[InterruptionRate]); 4] {
    [
        ("gpu_model", &report.by_model),
        ("driver_version", &report.by_driver),
        ("blame", &report.by_blame),
        ("kind", &report.by_kind),
    ]
}

fn losses(report: &GetReportResponse) -> [(&'static str, &[LostTime]); 4] {
    [
        ("blame", &report.lost_by_blame),
        ("kind", &report.lost_by_kind),
        ("user", &report.lost_by_user),
        ("suspect_node", &report.lost_by_node),
    ]
}

fn text(report: &GetReportResponse) -> io::Result<()> {
    let [since, until] = [report.since, report.until].map(|time| units::local_time(time.unwrap_or_default()));
    output::line(Cell::from(format!("From {since} to {until}")).tone(Tone::Strong))?;
    let [total, previous] = [&report.total, &report.previous].map(|rate| rate.as_ref().map(sentence));
    output::facts([("This period", Cell::maybe(total)), ("The one before", Cell::maybe(previous))])?;
    for (group, rates) in groups(report).into_iter().filter(|(_, rates)| !rates.is_empty()) {
        output::blank()?;
        let numbers = ["interruptions", "gpu-hours", "per_1,000", "95%_interval"].map(|name| Column::new(name).right());
        let mut table = Table::new([&[Column::new(group)], &numbers[..]].concat());
        for part in rates {
            let interval = part.rate.map(|rate| format!("{} to {}", units::number(rate.low), units::number(rate.high)));
            table.push([
                Cell::from(if part.name.is_empty() { "unknown" } else { &part.name }),
                part.interruptions.into(),
                Cell::number(part.gpu_hours),
                part.rate.map(|rate| Cell::number(rate.value)).unwrap_or_default(),
                Cell::maybe(interval).tone(Tone::Faint),
            ]);
        }
        table.print()?;
    }
    worst_nodes(&report.worst_nodes)?;
    lost_time(report)?;
    crash_loops(&report.crash_loops)
}

fn lost_time(report: &GetReportResponse) -> io::Result<()> {
    let Some(total) = report.lost.as_ref().filter(|total| total.attempts > 0) else { return Ok(()) };
    output::heading("GPU-hours lost")?;
    let failed = counted(total.attempts, "failed attempt");
    output::paragraph(match total.unmeasured {
        0 => format!("{failed} lost up to {} GPU-hours.", units::number(total.gpu_hours)),
        all if all == total.attempts => {
            format!("{failed} lost GPU-hours that are unknown, as are their GPUs or starts.")
        }
        some => format!(
            "{failed} lost {} GPU-hours, leaving out {some} whose GPUs or start are unknown.",
            units::number(total.gpu_hours)
        ),
    })?;
    for (group, parts) in losses(report).into_iter().filter(|(_, parts)| !parts.is_empty()) {
        output::blank()?;
        let mut table =
            Table::new([Column::new(group), Column::new("attempts").right(), Column::new("gpu-hours_lost").right()]);
        for part in parts {
            let hours = part.known_hours().map(Cell::number).unwrap_or_default();
            table.push([
                Cell::from(if part.name.is_empty() { "unknown" } else { &part.name }),
                part.attempts.into(),
                hours,
            ]);
        }
        table.print()?;
    }
    Ok(())
}

fn crash_loops(loops: &[CrashLoop]) -> io::Result<()> {
    if loops.is_empty() {
        return Ok(());
    }
    output::heading("Crash loops: one workload that failed in the same way again and again")?;
    let [workload, failures, cause, blame, lost, latest, job] =
        ["workload", "failures", "cause", "blame", "gpu-hours_lost", "latest", "job"].map(Column::new);
    let mut table = Table::new([workload, failures.right(), cause, blame, lost.right().optional(), latest, job]);
    for it in loops {
        table.push([
            Cell::from(&it.workload),
            it.failures.into(),
            it.kind().name().into(),
            it.blame().into(),
            it.known_hours().map(Cell::number).unwrap_or_default(),
            Cell::ago(it.last_time),
            Cell::from(&it.job_id),
        ]);
    }
    table.print()
}

fn sentence(total: &InterruptionRate) -> String {
    let interruptions = counted(total.interruptions, "interruption");
    let Some(rate) = total.rate else { return format!("{interruptions}, and no GPU was in service") };
    format!(
        "{interruptions} in {} GPU-hours, or {} per 1,000",
        units::number(total.gpu_hours),
        units::number(rate.value)
    )
}

fn worst_nodes(nodes: &[InterruptedNode]) -> io::Result<()> {
    if nodes.is_empty() {
        return Ok(());
    }
    output::heading("Worst nodes, leaving out what was the job's own doing")?;
    let [node, count, kind, latest, model, driver] =
        ["node", "interruptions", "mostly", "latest", "gpu_model", "driver_version"].map(Column::new);
    let mut table = Table::new([node, count.right(), kind, latest, model.optional(), driver.optional()]);
    for node in nodes {
        table.push([
            Cell::from(&node.node),
            node.interruptions.into(),
            node.kind().into(),
            Cell::ago(node.last_time),
            Cell::from(&node.gpu_model),
            Cell::from(&node.driver_version),
        ]);
    }
    table.print()
}

/// One table, which a spreadsheet can filter by its first column.
fn csv(report: &GetReportResponse) -> io::Result<()> {
    let columns = [
        "group",
        "name",
        "interruptions",
        "gpu_hours",
        "per_1000_gpu_hours",
        "low",
        "high",
        "failed_attempts",
        "gpu_hours_lost",
    ];
    let mut listing = Listing::new(Format::Csv, columns.map(Column::new))?;
    let totals = [("total", report.total.as_slice()), ("previous", report.previous.as_slice())];
    for (group, rates) in totals.into_iter().chain(groups(report)) {
        for part in rates {
            let [value, low, high] =
                part.rate.map(|it| [it.value, it.low, it.high].map(Cell::from)).unwrap_or_default();
            let (name, count, hours) = (Cell::from(&part.name), part.interruptions.into(), part.gpu_hours.into());
            listing
                .push(part, [group.into(), name, count, hours, value, low, high, Cell::default(), Cell::default()])?;
        }
    }
    for node in &report.worst_nodes {
        let mut cells = vec!["node".into(), Cell::from(&node.node), node.interruptions.into()];
        cells.resize(columns.len(), Cell::default());
        listing.push(node, cells)?;
    }
    let mut push_loss = |group: String, name: &str, attempts: u64, hours: Option<f64>| {
        let mut cells = vec![group.into(), name.into()];
        cells.resize(columns.len() - 2, Cell::default());
        listing.push(&(), [cells, vec![attempts.into(), Cell::maybe(hours)]].concat())
    };
    for (group, parts) in [("total", report.lost.as_slice())].into_iter().chain(losses(report)) {
        parts.iter().try_for_each(|it| push_loss(format!("lost_{group}"), &it.name, it.attempts, it.known_hours()))?;
    }
    for it in &report.crash_loops {
        push_loss("crash_loop".into(), &it.workload, it.failures, it.known_hours())?;
    }
    listing.flush()
}
