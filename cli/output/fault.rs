//! One fault in full.

use std::io;

use faultline_proto::{Fault, Frame, Job, Occurrence, text::counted};

use super::{Cell, Column, Table, Tone, blank, facts, heading, line, paragraph, quote, units};
use crate::parse::fold_hosts;

pub fn fault_details(fault: &Fault) -> io::Result<()> {
    line(Cell::from(format!("{} ({})", fault.kind(), fault.severity())).tone(fault.severity()))?;
    paragraph(&fault.summary)?;
    blank()?;
    facts([
        ("Blame", fault.blame().into()),
        ("Action", fault.action().into()),
        ("Advice", Cell::from(&fault.advice)),
        ("Time", when(fault).into()),
        ("Node", Cell::from(&fault.node)),
        ("GPU", joined([&fault.pci, &fault.gpu_model, &fault.gpu_uuid]).into()),
        ("Component", Cell::from(&fault.component)),
        ("Driver", Cell::from(&fault.driver_version)),
        ("Code", Cell::from(&fault.code)),
        ("Xid", Cell::maybe(fault.xid)),
        ("Job", Cell::maybe(fault.job.as_ref().map(job))),
        ("Rank", Cell::maybe(fault.rank)),
        ("Pid", Cell::maybe(fault.pid)),
        ("Source", source(fault).into()),
        ("Fingerprint", Cell::from(&fault.fingerprint)),
        ("Id", Cell::from(&fault.id)),
    ])?;
    if !fault.details.is_empty() {
        heading("Details")?;
        facts(fault.details.iter().map(|(name, value)| (name, value.into())))?;
    }
    if fault.occurrences.len() > 1 {
        heading("Seen by")?;
        occurrences(&fault.occurrences)?;
    }
    if !fault.frames.is_empty() {
        heading("Stack, innermost first")?;
        facts(fault.frames.iter().enumerate().map(|(depth, it)| (format!("#{depth}"), frame(it))))?;
    }
    if !fault.excerpt.is_empty() {
        heading("Excerpt")?;
        quote(&fault.excerpt)?;
    }
    Ok(())
}

/// The parts that are not empty, between commas.
pub fn joined(parts: impl IntoIterator<Item = impl ToString>) -> String {
    let parts: Vec<_> = parts.into_iter().map(|part| part.to_string()).filter(|part| !part.is_empty()).collect();
    parts.join(", ")
}

fn when(fault: &Fault) -> String {
    let first = fault.time.map(units::local_time).unwrap_or_default();
    let estimated = if fault.time_estimated { "estimated from the file's age" } else { "" };
    let repeats = if fault.count > 1 { counted(fault.count, "occurrence") } else { String::new() };
    let last = fault.last_time.map(units::local_time).filter(|last| *last != first);
    joined([first, estimated.to_owned(), repeats, last.map(|last| format!("the last at {last}")).unwrap_or_default()])
}

fn job(job: &Job) -> String {
    let attempt = job.attempt.filter(|&attempt| attempt > 0).map(|attempt| format!("attempt {attempt}"));
    joined([&job.id, &job.name, &job.user, &job.cluster, &attempt.unwrap_or_default()])
}

fn located(path: &str, line: Option<impl ToString>) -> String {
    line.filter(|_| !path.is_empty()).map_or_else(|| path.to_owned(), |line| format!("{path}:{}", line.to_string()))
}

fn source(fault: &Fault) -> String {
    let by_another = !fault.reporter.is_empty() && fault.reporter != fault.node;
    let reporter = if by_another { format!("read by {}", fault.reporter) } else { String::new() };
    joined([fault.source().to_string(), located(&fault.path, fault.line), reporter])
}

fn frame(frame: &Frame) -> Cell {
    let text = joined([&frame.function, &located(&frame.file, frame.line), &frame.module]);
    if frame.user { Cell::from(format!("{text}  <- your code")).tone(Tone::Strong) } else { text.into() }
}

fn occurrences(occurrences: &[Occurrence]) -> io::Result<()> {
    const MOST_ROWS: usize = 8;
    let mut table = Table::new(["time", "node", "rank", "gpu", "pid"].map(Column::new));
    for seen in occurrences.iter().take(MOST_ROWS) {
        let gpu = if seen.pci.is_empty() { Cell::maybe(seen.gpu) } else { Cell::from(&seen.pci) };
        table.push([Cell::time(seen.time), Cell::from(&seen.node), Cell::maybe(seen.rank), gpu, Cell::maybe(seen.pid)]);
    }
    table.print()?;
    let Some(rest) = occurrences.get(MOST_ROWS..).filter(|rest| !rest.is_empty()) else { return Ok(()) };
    let nodes = fold_hosts(rest.iter().map(|seen| &seen.node).filter(|node| !node.is_empty()));
    paragraph(format!("and {} more{}{nodes}", rest.len(), if nodes.is_empty() { "" } else { ", on " }))
}
