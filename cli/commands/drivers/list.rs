//! Prints how each version has done.

use std::{cmp::Reverse, io};

use faultline_correlate::ratio_in_words;
use faultline_model::attributes::DRIVER;
use faultline_proto::{DriverStats, DriverVerdict, ListDriversResponse, WorkloadVersion, text::counted};

use crate::output::{self, Cell, Column, Format, Listing, Tone, units::number};

pub fn print_drivers(answer: &ListDriversResponse, format: Format) -> io::Result<()> {
    let drivers = &answer.drivers;
    let attribute = drivers.first().map_or(DRIVER, |first| &first.attribute);
    let columns = [
        Column::new(if attribute == DRIVER { "driver_version" } else { "value" }),
        Column::new("gpu_model"),
        Column::new("vendor").csv_only(),
        Column::new("nodes").right(),
        Column::new("node_days").csv_only(),
        Column::new("gpu_hours").right().optional(),
        Column::new("episodes").right(),
        Column::new("rate").right(),
        Column::new("interval").optional(),
        Column::new("verdict"),
        Column::new("kinds").clip(),
        Column::new("summary").csv_only(),
        Column::new("ratio").csv_only(),
    ];
    let mut listing = Listing::new(format, columns)?;
    for driver in drivers {
        let interval = |low: f64, high: f64| {
            Cell::from(format!("{} to {}", number(low), number(high))).exactly(format!("{low} to {high}"))
        };
        let cells = [
            Cell::from(version(driver)).exactly(&driver.value),
            Cell::from(&driver.gpu_model),
            driver.vendor().into(),
            driver.nodes.into(),
            Cell::number(driver.node_days),
            Cell::number(driver.gpu_hours.round()),
            driver.episodes.into(),
            driver.rate.map(|rate| Cell::number(rate.value)).unwrap_or_default(),
            driver.rate.map(|rate| interval(rate.low, rate.high)).unwrap_or_default(),
            verdict(driver.verdict()),
            kinds(driver).into(),
            Cell::from(&driver.summary),
            Cell::maybe(driver.ratio.as_ref().map(|it| ratio_in_words(it.value, it.low, it.high))),
        ];
        listing.push(driver, cells)?;
    }
    listing.finish("No node has reported a version in this period.")?;
    if format != Format::Text {
        return Ok(());
    }
    if !drivers.is_empty() {
        explain(drivers)?;
    }
    for other in answer.alerting_attributes.iter().filter(|&other| other != attribute) {
        output::blank()?;
        output::paragraph(
            Cell::from(format!("An alert stands against a value of {other}. See --by {other}.")).tone(Tone::Bad),
        )?;
    }
    Ok(())
}

pub fn print_workloads(rows: &[WorkloadVersion], format: Format) -> io::Result<()> {
    let [workload, version, attempts, failures, percent] =
        ["workload", "version", "attempts", "failures", "percent_failed"].map(Column::new);
    let mut listing = Listing::new(format, [workload, version, attempts.right(), failures.right(), percent.right()])?;
    for row in rows {
        let percent = Cell::number((100.0 * row.failures as f64 / row.attempts.max(1) as f64).round());
        listing.push(
            row,
            [Cell::from(&row.workload), Cell::from(&row.version), row.attempts.into(), row.failures.into(), percent],
        )?;
    }
    listing.finish("No job that ended in this period was seen to use that library.")
}

fn version(driver: &DriverStats) -> &str {
    if driver.value.is_empty() { "unknown" } else { &driver.value }
}

fn verdict(verdict: DriverVerdict) -> Cell {
    let tone = match verdict {
        DriverVerdict::Worse => Tone::Bad,
        DriverVerdict::TooLittleData => Tone::Warning,
        _ => Tone::Plain,
    };
    Cell::from(verdict.name().replace('_', " ")).exactly(verdict).tone(tone)
}

fn kinds(driver: &DriverStats) -> String {
    let mut kinds: Vec<_> = driver.episodes_by_kind.iter().collect();
    kinds.sort_by_key(|&(_, count)| Reverse(count));
    kinds.iter().map(|(kind, count)| format!("{kind} {count}")).collect::<Vec<_>>().join(", ")
}

fn explain(drivers: &[DriverStats]) -> io::Result<()> {
    let mut rows = Vec::from_iter(drivers);
    rows.sort_by_key(|row| (row.verdict() != DriverVerdict::Worse, &row.value, &row.summary));
    // A version is judged over all its models, so they mostly share one sentence.
    let findings = rows.chunk_by(|a, b| (&a.value, &a.summary) == (&b.value, &b.summary)).map(|same| {
        let models = Vec::from_iter(same.iter().map(|row| row.gpu_model.as_str())).join(", ");
        let is_whole = same.len() == drivers.iter().filter(|row| row.value == same[0].value).count();
        let name = if is_whole { version(same[0]).to_owned() } else { format!("{} {models}", version(same[0])) };
        (name, Cell::from(&same[0].summary))
    });
    output::blank()?;
    output::facts(findings)?;
    let mut legend =
        "Episodes are separate faults: repeats on a node within 7 days, and faults that come together, count once. \
        The rate is episodes per 1,000 GPU-hours, with its 95% interval."
            .to_owned();
    if let unattributed @ 1.. = drivers.iter().map(|driver| driver.unattributed_episodes).sum::<u64>() {
        legend += &format!(" Left out for naming no workload: {} of a job's kind.", counted(unattributed, "episode"));
    }
    output::blank()?;
    output::paragraph(Cell::from(legend).tone(Tone::Faint))
}
