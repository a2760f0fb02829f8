//! The detector through its public API.

mod authors;
mod drains;
mod endings;
mod folding;
mod formats;
mod host;
mod properties;
mod stacks;
mod streaming;
mod whole_logs;

use faultline_detect::{Calendar, Found, Rules, Scan};
use faultline_proto::Fault;

const JOB: &str = include_str!("logs/job.log");
const KERNEL: &str = include_str!("logs/kernel.log");

fn found(bytes: &[u8]) -> std::io::Result<Vec<Found>> {
    let calendar = Calendar { zone: jiff::tz::TimeZone::UTC, latest: "2026-06-01T00:00:00Z".parse().unwrap() };
    Scan::new(&Rules::builtin(), "test", bytes, calendar)?.collect()
}

fn scan(bytes: impl AsRef<[u8]>) -> Vec<Fault> {
    let fault = |found| if let Found::Fault(fault) = found { Some(*fault) } else { None };
    found(bytes.as_ref()).unwrap().into_iter().filter_map(fault).collect()
}

#[track_caller]
fn only(bytes: impl AsRef<[u8]>) -> Fault {
    let mut faults = scan(bytes);
    assert_eq!(faults.len(), 1, "{faults:#?}");
    faults.remove(0)
}

fn prefixed(prefix: &str, log: &str) -> String {
    log.lines().map(|line| format!("{prefix}{line}\n")).collect()
}
