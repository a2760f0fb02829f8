//! Tells machines that report under one name apart, by their boots.
//!
//! A new boot id is usually a reboot. It is another machine if the old boot goes on reporting, and that stays in doubt
//! for as long as the old boot's connection is open.

use std::time::Duration;

use faultline_proto::{NodeState, Time};

use crate::store::Heartbeat;

const MOST_BOOTS: usize = 16;

#[derive(Clone)]
struct Boot {
    id: String,
    /// The times of its first and latest state, and when each was heard.
    first: (Time, Time),
    last: (Time, Time),
    streams: u32,
    /// It is known to have run beside another.
    clashes: bool,
    /// A hash of its latest state in history, kept only while it has company.
    recorded: Option<u64>,
}

#[derive(Clone, Default)]
pub(super) struct Boots(Vec<Boot>);

impl Boots {
    fn boot(&mut self, id: &str, seen: (Time, Time)) -> &mut Boot {
        let index = self.0.iter().position(|boot| boot.id == id).unwrap_or_else(|| {
            if self.0.len() >= MOST_BOOTS {
                self.0.sort_by_key(|boot| boot.last.1);
                self.0.remove(0);
            }
            self.0.reserve_exact(1);
            self.0.push(Boot { id: id.into(), first: seen, last: seen, streams: 0, clashes: false, recorded: None });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    pub fn connect(&mut self, state: &NodeState, now: Time) {
        self.boot(&state.boot_id, (state.at(), now)).streams += 1;
    }

    pub fn disconnect(&mut self, id: &str) {
        if let Some(boot) = self.0.iter_mut().find(|boot| boot.id == id) {
            boot.streams = boot.streams.saturating_sub(1);
        }
    }

    pub fn hear(&mut self, Heartbeat { heard_at, state }: &Heartbeat) {
        let seen = (state.at(), *heard_at);
        let own = self.boot(&state.boot_id, seen);
        own.last = (own.last.0.max(seen.0), own.last.1.max(seen.1));
        let began = own.first.1;
        // A spool that is sent again repeats an old boot's states, but with their old times.
        let came_between = |other: &Boot| other.first.1 > began && other.first.0 < seen.0 && other.first.1 < seen.1;
        if self.0.iter().any(came_between) {
            self.0.iter_mut().for_each(|boot| boot.clashes |= boot.id == state.boot_id || came_between(boot));
        }
    }

    /// Carries a clash over the aggregator's own restart, after which either machine may be the first to report.
    pub fn resume(&mut self, state: &NodeState, now: Time) {
        for id in state.other_boot_ids.iter().chain(state.other_boot_ids.first().map(|_| &state.boot_id)) {
            let boot = self.boot(id, (state.at(), now));
            (boot.clashes, boot.last.1) = (true, now);
        }
    }

    /// The boots that run, or may run, beside this one.
    pub fn others(&mut self, own: &str, now: Time, patience: Duration) -> Vec<String> {
        let is_recent = |boot: &Boot| now.since(boot.last.1) < patience;
        self.0.retain(|boot| boot.id == own || boot.streams > 0 || is_recent(boot));
        let others = self.0.iter().filter(|boot| boot.id != own && !boot.id.is_empty() && !own.is_empty());
        let others = others.filter(|boot| is_recent(boot) && (boot.streams > 0 || boot.clashes));
        let mut ids: Vec<String> = others.map(|boot| boot.id.clone()).collect();
        ids.sort();
        ids
    }

    pub fn recorded(&self, id: &str) -> Option<u64> {
        self.0.iter().find(|boot| boot.id == id)?.recorded
    }

    pub fn record(&mut self, id: &str, standing: Option<u64>) {
        if let Some(boot) = self.0.iter_mut().find(|boot| boot.id == id) {
            boot.recorded = standing;
        }
    }
}
