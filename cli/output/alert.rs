//! One alert in full.

use std::io;

use faultline_proto::{Acknowledgement, Alert, AlertStatus};

use super::{Cell, Tone, facts, joined, line, pairs, paragraph, units};
use crate::parse::fold_hosts;

const MOST_FAULTS: usize = 3;

pub fn alert_details(alert: &Alert) -> io::Result<()> {
    let (tone, verb, time) = match alert.status() {
        AlertStatus::Resolved => (Tone::Good, "resolved at", alert.ends_at),
        _ => (alert.severity().into(), "firing since", alert.starts_at),
    };
    let time = time.unwrap_or_default();
    let title =
        format!("{} ({}), {verb} {}, {}", alert.name, alert.severity(), units::local_time(time), units::ago(time));
    line(Cell::from(title).tone(tone))?;
    paragraph(&alert.summary)?;
    let evidence = alert
        .evidence
        .iter()
        .chain(&alert.job_evidence)
        .enumerate()
        .map(|(at, it)| (if at == 0 { "Evidence" } else { " " }, it.into()));
    let faults: Vec<_> = alert.fault_ids.iter().take(MOST_FAULTS).map(String::as_str).collect();
    let nodes = if alert.node_ranges.is_empty() { fold_hosts(&alert.nodes) } else { alert.node_ranges.clone() };
    let more_faults = if alert.fault_ids.len() > MOST_FAULTS { " and others; see --json" } else { "" };
    let rest = [
        ("Acknowledged", Cell::maybe(alert.acknowledgement.as_ref().map(acknowledged))),
        ("What to do", Cell::from(&alert.advice).tone(Tone::Strong)),
        ("Nodes", nodes.into()),
        ("Faults", (faults.join(" ") + more_faults).into()),
        ("Labels", pairs(&alert.labels).into()),
        ("Id", Cell::from(&alert.id)),
    ];
    facts(evidence.chain(rest).map(|(label, value)| (format!("  {label}"), value)))
}

/// As in "by alice, 5m ago, on my way".
fn acknowledged(word: &Acknowledgement) -> String {
    let by = if word.by.is_empty() { String::new() } else { format!("by {}", word.by) };
    joined([by, word.time.map(units::ago).unwrap_or_default(), word.note.clone()])
}
