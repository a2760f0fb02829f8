//! Picks what went on around an attempt out of its nodes' history.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use faultline_model::Trusted;
use faultline_proto::{Event, Fault, Gpu, JobGpus, NodeState, Severity, Time};

use crate::{
    conviction::Convictions,
    span::days,
    verdict::{
        Surroundings,
        attempt::{Attempt, SLACK},
        gaps::state_at,
        needs,
    },
};

/// How far back a fault that left a GPU broken is looked for.
const BROKEN_SINCE: Duration = days(7);
/// How long after a failure the news of a silence or a reboot can come.
const AFTERMATH: Duration = Duration::from_hours(1);
const NODES_LISTED: usize = 1000;

/// The part of the nodes' history that some verdicts can rest on.
#[derive(Debug, Clone, PartialEq)]
pub struct Sought {
    pub nodes: BTreeSet<String>,
    /// The nodes' own faults from `since` to `until`.
    pub since: Time,
    pub until: Time,
}

impl Sought {
    /// From here to `since`, only critical faults and what mended them.
    pub fn broken_since(&self) -> Time {
        self.since - BROKEN_SINCE
    }

    /// The end of the nodes' other events.
    pub fn aftermath(&self) -> Time {
        self.until + AFTERMATH
    }

    pub fn and(mut self, mut other: Self) -> Self {
        self.nodes.extend(std::mem::take(&mut other.nodes));
        Self { nodes: self.nodes, since: self.since.min(other.since), until: self.until.max(other.until) }
    }

    /// The ends of the attempts whose verdicts an event on one of their nodes can change.
    pub fn ends_affected_by(first: Time, last: Time) -> (Time, Time) {
        (first - AFTERMATH - SLACK, last + BROKEN_SINCE)
    }
}

impl Attempt {
    pub fn sought(&self) -> Sought {
        let (since, until) = self.window();
        let nodes = self.stays.iter().map(|stay| stay.node.clone()).chain(self.nodes()).collect();
        Sought { nodes, since, until: until.max(self.last_seen().unwrap_or_default() + SLACK) }
    }
}

/// Some nodes' history, each node's oldest first.
#[derive(Debug, Default)]
pub struct NodeRecords {
    faults: HashMap<String, Vec<Fault>>,
    events: HashMap<String, Vec<Event>>,
    /// The latest heartbeat of each node that has an agent.
    pub latest: HashMap<String, NodeState>,
}

impl FromIterator<Event> for NodeRecords {
    fn from_iter<T: IntoIterator<Item = Event>>(events: T) -> Self {
        let mut records = Self::default();
        for event in events.into_iter().filter(|event| !event.node().is_empty()) {
            match event {
                Event::Fault(fault) if !fault.trust().is_the_nodes() => {}
                Event::Fault(fault) => records.faults.entry(fault.node.clone()).or_default().push(fault),
                event => records.events.entry(event.node().to_owned()).or_default().push(event),
            }
        }
        records.faults.values_mut().for_each(|faults| faults.sort_by(|a, b| (a.time, &a.id).cmp(&(b.time, &b.id))));
        records
            .events
            .values_mut()
            .for_each(|events| events.sort_by_key(|it| (it.at(), !matches!(it, Event::Node(_)))));
        records
    }
}

impl NodeRecords {
    pub fn around(&self, attempt: &Attempt, convictions: &Convictions, now: Time) -> Surroundings {
        let ((since, until), failed_at) = (attempt.window(), attempt.failed_at());
        let mut around = Surroundings { convictions: convictions.clone(), now, ..Surroundings::default() };
        for node in attempt.nodes() {
            let faults = self.faults.get(&node).map_or(&[][..], Vec::as_slice);
            let faults = &faults[..faults.partition_point(|fault| fault.at() < until)];
            let faults = &faults[faults.partition_point(|fault| fault.at() < since - BROKEN_SINCE)..];
            let events = self.events.get(&node).map_or(&[][..], Vec::as_slice);
            around.faults.extend(faults.iter().filter(|fault| fault.last_at() >= since).cloned());

            // Health is replayed only up to the failure, so that the verdict stays the same after the repair.
            let earlier = || faults.iter().filter(|fault| fault.at() < failed_at);
            let is_critical = |fault: &&Fault| fault.severity() == Severity::Critical;
            if let Some(first) = earlier().find(is_critical) {
                let unmet = needs::unmet(earlier(), &during(events, first.at(), failed_at));
                around.standing.extend(unmet.into_iter().filter(is_critical).cloned());
            }
            around.latest.extend(self.latest.get(&node).map(|state| (node.clone(), state.clone())));
            around.history.insert(node, during(events, since, until + AFTERMATH).into_iter().cloned().collect());
        }
        around
    }

    pub(super) fn gpus_of(&self, attempt: &Attempt, suspects: &[String]) -> Vec<JobGpus> {
        let mut held: BTreeMap<&str, BTreeSet<&String>> =
            attempt.known_nodes().into_iter().map(|node| (node, BTreeSet::new())).collect();
        for stay in &attempt.stays {
            held.entry(&stay.node).or_default().extend(stay.processes.iter().flat_map(|process| &process.pcis));
        }
        let mut held = Vec::from_iter(held);
        held.sort_by_key(|(node, _)| !suspects.iter().any(|suspect| suspect == node));
        let describe = |(node, pcis): (&str, BTreeSet<&String>)| {
            let state = self.events.get(node).and_then(|events| state_at(events, attempt.failed_at()));
            let gpu = |pci: &String| {
                let known = state.and_then(|state| state.gpus.iter().find(|gpu| gpu.pci == *pci));
                let (index, uuid) = known.map(|gpu| (gpu.index, gpu.uuid.clone())).unwrap_or_default();
                Gpu { index, pci: pci.clone(), uuid, ..Gpu::default() }
            };
            let (gpu_model, driver_version) =
                state.map(|it| (it.gpu_model.clone(), it.driver_version.clone())).unwrap_or_default();
            JobGpus { node: node.to_owned(), gpu_model, driver_version, gpus: pcis.into_iter().map(gpu).collect() }
        };
        let told = held.into_iter().map(describe).filter(|it| !it.gpus.is_empty() || !it.gpu_model.is_empty());
        told.take(NODES_LISTED).collect()
    }
}

/// The events of a period, after the latest earlier one of each type.
fn during(events: &[Event], since: Time, until: Time) -> Vec<&Event> {
    let (before, from_then) = events.split_at(events.partition_point(|event| event.at() < since));
    let mut types = BTreeSet::new();
    let mut chosen: Vec<&Event> = before.iter().rev().filter(|event| types.insert(event.type_name())).collect();
    chosen.reverse();
    chosen.extend(from_then.iter().take_while(|event| event.at() < until));
    chosen
}
