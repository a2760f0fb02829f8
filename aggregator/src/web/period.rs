//! A stretch of time that a page shows.

use std::time::Duration;

use faultline_proto::Time;

#[derive(Debug, Clone, Copy)]
pub struct Period {
    pub since: Time,
    pub until: Time,
}

impl Period {
    /// The times from the first to the last, and a margin of at least `least_seconds` on each side.
    pub fn around(times: impl Iterator<Item = Time> + Clone, least_seconds: u64) -> Option<Self> {
        let (first, last) = (times.clone().min()?, times.max()?);
        let margin = (last.since(first) / 20).max(Duration::from_secs(least_seconds));
        Some(Self { since: first - margin, until: last + margin })
    }
}
