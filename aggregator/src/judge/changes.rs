//! What has changed in history, as far as verdicts and incidents care.

use std::collections::{BTreeMap, HashMap, HashSet};

use faultline_correlate::incidents::REACH;
use faultline_model::Trusted;
use faultline_proto::{Fault, Time};

use crate::store::StoredChanges;

#[derive(Default)]
pub(super) struct Changes {
    pub jobs: HashSet<String>,
    /// The first and last time at which each node's own history changed.
    pub nodes: HashMap<String, (Time, Time)>,
    pub periods: Periods,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.nodes.is_empty() && self.periods.0.is_empty()
    }

    pub fn add_job(&mut self, id: &str) {
        if !id.is_empty() && !self.jobs.contains(id) {
            self.jobs.insert(id.to_owned());
        }
    }

    pub fn add_fault(&mut self, fault: &Fault) {
        self.add_job(fault.job_id());
        self.periods.add((fault.at(), fault.last_at()));
        if fault.trust().is_the_nodes() {
            self.add_node(&fault.node, (fault.at(), fault.last_at()));
        }
    }

    /// What a node is holds for every later incident on it.
    pub fn add_event(&mut self, node: &str, time: Time) {
        if !node.is_empty() {
            self.add_node(node, (time, time));
            self.periods.add((time, time.max(Time::now())));
        }
    }

    pub fn add_stored(&mut self, stored: StoredChanges) {
        self.jobs.extend(stored.jobs);
        stored.nodes.iter().for_each(|(node, first, last)| self.add_node(node, (*first, *last)));
        let since_events = stored.first_event.map(|first| (first, first.max(Time::now())));
        stored.fault_periods.into_iter().chain(since_events).for_each(|period| self.periods.add(period));
    }

    fn add_node(&mut self, node: &str, (first, last): (Time, Time)) {
        match self.nodes.get_mut(node) {
            Some(known) => *known = (known.0.min(first), known.1.max(last)),
            None => _ = self.nodes.insert(node.to_owned(), (first, last)),
        }
    }
}

/// Periods, by their starts. Those that lie close are one, as they would be read together.
#[derive(Default)]
pub(super) struct Periods(BTreeMap<Time, Time>);

impl Periods {
    pub fn add(&mut self, (mut first, last): (Time, Time)) {
        let mut last = last.max(first);
        while let Some((&start, &end)) =
            self.0.range(..=last + REACH).next_back().filter(|(_, end)| first <= **end + REACH)
        {
            if start <= first && last <= end {
                return;
            }
            self.0.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.0.insert(first, last);
    }

    pub fn oldest_first(self) -> impl DoubleEndedIterator<Item = (Time, Time)> {
        self.0.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_that_lie_close_become_one_in_any_order() {
        let mut periods = Periods::default();
        for (first, last) in [(50, 50), (10, 11), (20, 21), (3, 4), (12, 19), (14, 15)] {
            periods.add((Time::from_seconds(first * 3600), Time::from_seconds(last * 3600)));
        }
        let hours = periods.oldest_first().map(|(first, last)| (first.seconds() / 3600, last.seconds() / 3600));
        assert_eq!(Vec::from_iter(hours), [(3, 4), (10, 21), (50, 50)]);
    }
}
