//! What the journal and the files share in running a detector.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use faultline_detect::Detector;
use faultline_proto::{Ending, Fault, Time};
use serde::{Deserialize, Deserializer};

/// How often a detector that has something open is polled.
pub const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The least time between two rounds of reading, so that a chatty writer is read in large pieces.
pub const ROUND_SPACING: Duration = Duration::from_millis(100);
/// How stale a checkpoint may get while its stream has no fault to report.
pub const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// How many faults a source holds before it must commit them.
const HELD_FAULTS: usize = 256;

/// A stream's own time: when its latest input was written, plus how long ago that was read.
/// By the wall clock, a backlog's folds would all be long closed, and a step would close the rest.
#[derive(Clone, Copy)]
pub struct StreamClock {
    written: Time,
    read: Instant,
}

impl StreamClock {
    pub fn new(written: Time, read: Instant) -> Self {
        Self { written, read }
    }

    pub fn time(self, now: Instant) -> Time {
        self.written + self.idle(now)
    }

    pub fn idle(self, now: Instant) -> Duration {
        now.saturating_duration_since(self.read)
    }
}

impl Default for StreamClock {
    fn default() -> Self {
        Self::new(Time::now(), Instant::now())
    }
}

/// The latest revision of each fault and ending that is not yet committed, the faults in the order of their first.
#[derive(Default)]
pub struct Found {
    faults: Vec<Fault>,
    places: HashMap<String, usize>,
    endings: HashMap<String, Ending>,
}

impl Found {
    pub fn add(&mut self, fault: Fault) {
        match *self.places.entry(fault.id.clone()).or_insert(self.faults.len()) {
            place if place < self.faults.len() => self.faults[place] = fault,
            _ => self.faults.push(fault),
        }
    }

    pub fn add_ending(&mut self, ending: Ending) {
        self.endings.insert(ending.id.clone(), ending);
    }

    pub fn is_empty(&self) -> bool {
        self.faults.is_empty() && self.endings.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.faults.len() + self.endings.len() >= HELD_FAULTS
    }

    pub fn take(&mut self) -> (Vec<Fault>, Vec<Ending>) {
        let Self { faults, endings, .. } = std::mem::take(self);
        (faults, endings.into_values().collect())
    }
}

/// Another release's detector is dropped alone, so that an upgrade keeps its place in each stream.
pub fn detector_if_readable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<Detector>>, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(deserializer)?).ok().flatten())
}
