//! The fleet, a line a node.

use std::io;

use faultline_proto::{NodeStatus, SourceState, text::counted};

use super::Record;
use crate::output::{self, Cell, Column, Format, Listing, pairs, units};

const COLUMNS: [Column; 13] = [
    Column::new("node"),
    Column::new("status"),
    Column::new("driver_version"),
    Column::new("gpu_count").right().optional(),
    Column::new("gpu_model").optional(),
    Column::new("last_seen").optional(),
    Column::new("rack").optional(),
    Column::new("faults_24h").right().optional(),
    Column::new("notes").wrap(),
    Column::new("vendor").csv_only(),
    Column::new("labels").csv_only(),
    Column::new("agent_version").csv_only(),
    Column::new("simulated").csv_only(),
];

pub fn print(records: &[Record], format: Format, when_empty: &str) -> io::Result<()> {
    let mut listing = Listing::new(format, COLUMNS)?;
    for record in records {
        if format == Format::Json {
            listing.push(record, [])?;
            continue;
        }
        let state = &record.state;
        let cells = [
            Cell::from(&state.node),
            record.status_cell(),
            Cell::from(&state.driver_version),
            Cell::maybe(state.gpu_count),
            Cell::from(&state.gpu_model),
            Cell::ago(state.time),
            Cell::maybe(state.rack()),
            Cell::maybe(record.recent_faults),
            notes(record).join("; ").into(),
            state.vendor().into(),
            pairs(&state.labels).into(),
            Cell::from(&state.agent_version),
            state.simulated.into(),
        ];
        listing.push(record, cells)?;
    }
    listing.finish(when_empty)?;
    if format == Format::Text && records.len() > 1 {
        output::note(tally(records));
    }
    Ok(())
}

/// Whatever keeps a node from being simply healthy and fully observed.
fn notes(record: &Record) -> Vec<String> {
    let state = &record.state;
    let mut notes: Vec<String> =
        record.maintenance_until.iter().map(|it| format!("until {}", units::local_time(*it))).collect();
    notes.extend(Some(record.reason.clone()).filter(|reason| !reason.is_empty()));
    notes.extend(record.needs.iter().map(|need| match need.part() {
        "" => format!("{} after {}", need.action(), need.kind()),
        part => format!("{} after {} on {part}", need.action(), need.kind()),
    }));
    notes.extend((record.silent && record.status != NodeStatus::Silent).then(|| "silent too".to_owned()));
    notes.extend(record.storage_outages.iter().map(|storage| format!("storage outage: {storage}")));
    notes.extend(state.failed_sources().map(|source| format!("{} failed: {}", source.name, source.reason)));
    // Every node lacks one vendor's library, so absence is news only where no GPU was found.
    let absent = state.sources.iter().filter(|source| source.state() == SourceState::Absent);
    let absent: Vec<&str> = absent.map(|source| source.name.as_str()).collect();
    if state.gpu_count.unwrap_or(0) == 0 && !absent.is_empty() {
        notes.push(format!("absent: {}", absent.join(", ")));
    }
    notes.extend(
        state.losses.iter().filter(|(_, count)| **count > 0).map(|(reason, count)| format!("lost: {reason}={count}")),
    );
    notes
}

fn tally(records: &[Record]) -> String {
    let statuses =
        NodeStatus::ALL.iter().map(|&it| (it.name(), records.iter().filter(|node| node.status == it).count()));
    let simulated = ("simulated", records.iter().filter(|node| node.state.simulated).count());
    let counts = statuses.chain([simulated]).filter(|(_, count)| *count > 0);
    let counts: Vec<_> = counts.map(|(name, count)| format!("{count} {name}")).collect();
    format!("{}: {}", counted(records.len(), "node"), counts.join(", "))
}
