//! One node as it is now.

use std::{collections::BTreeMap, time::Duration};

use faultline_correlate::health::describe;
use faultline_model::{Needs, needs::Input};
use faultline_proto::{Clearance, Event, GpuHealth, Maintenance, NodeState, NodeStatus, Retirement, Time};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::{boots::Boots, membership::Claim};

/// For each node, the latest of each part. The oldest is forgotten.
const MOST_CLEARANCES: usize = 128;
/// Heartbeats this close come from an agent that never stopped.
const NO_BREAK: Duration = Duration::from_secs(300);
/// A node is often retired first, and switched off later.
const SWITCHED_OFF_WITHIN: Duration = Duration::from_secs(86_400);

#[derive(Clone, Default)]
pub struct Entry {
    pub state: NodeState,
    /// By the aggregator's clock. An imported node was never heard.
    pub(super) heard_at: Option<Time>,
    /// The time of its latest state in history.
    pub(super) changed_at: Time,
    /// History may now end with another state than `state`.
    history_differs: bool,
    pub(super) silent_at: Option<Time>,
    pub(super) retired_at: Option<Time>,
    /// The latest word that retired it, while its agent has merely run on since.
    leaving: Option<Retirement>,
    maintenance: Option<Maintenance>,
    /// Oldest first.
    pub clearances: Vec<Clearance>,
    pub(super) boots: Boots,
    pub(super) claim: Claim,
}

impl Entry {
    pub fn status(&self, now: Time) -> NodeStatus {
        let is_silent = self.silent_at >= self.state.time;
        if self.state.offline || self.retired_at >= self.state.time || (is_silent && self.state.ephemeral) {
            NodeStatus::Retired
        } else if self.maintenance_until(now).is_some() {
            NodeStatus::Maintenance
        } else if is_silent {
            NodeStatus::Silent
        } else if self.heard_at.is_none() {
            NodeStatus::Imported
        } else if self.state.failed_sources().next().is_some() {
            NodeStatus::Blind
        } else {
            NodeStatus::Healthy
        }
    }

    /// The word that explains why it has gone quiet, if any does.
    pub(super) fn retired_before(&self, quiet_at: Time) -> Option<&Retirement> {
        self.leaving.as_ref().filter(|word| word.time > Some(quiet_at - SWITCHED_OFF_WITHIN))
    }

    /// A node that returns after a break or a reboot is back for good.
    fn note_return(&mut self, state: &NodeState) {
        if state.at().since(self.state.at()) > NO_BREAK || state.boot_id != self.state.boot_id {
            self.leaving.take_if(|word| word.time < state.time);
        }
    }

    pub fn maintenance_until(&self, now: Time) -> Option<Time> {
        self.maintenance.as_ref().filter(|window| window.time <= Some(now))?.until.filter(|until| *until > now)
    }

    /// What its agent last listed, less what has been cleared since: each part's gravest need.
    /// The rules learn of it a moment later, or not at all while they replay.
    pub fn listed_needs(&self) -> Vec<GpuHealth> {
        let Some(list) = self.state.needs.as_ref().filter(|list| !list.open.is_empty()) else { return Vec::new() };
        let mut needs = Needs::default();
        for input in self.clearances.iter().map(Input::Cleared).chain([Input::Listed(list)]) {
            needs.apply(input);
        }
        let described = needs.open().iter().map(|need| describe(&self.state.node, need, None, Some(&self.state)));
        let mut parts = BTreeMap::new();
        described.for_each(|need| _ = parts.entry((need.pci.clone(), need.component.clone())).or_insert(need));
        parts.into_values().collect()
    }

    /// Whether history would be wrong without this state.
    pub(super) fn is_changed_by(&self, state: &NodeState) -> bool {
        let absent_at = self.silent_at.max(self.retired_at);
        let returns = self.state.time <= absent_at && state.time > absent_at;
        // Machines that share a name take turns, and each is compared with itself.
        match self.boots.recorded(&state.boot_id).filter(|_| !state.other_boot_ids.is_empty()) {
            Some(recorded) => returns || recorded != digest(state),
            None => returns || self.history_differs || standing(&self.state) != standing(state),
        }
    }

    pub(super) fn take(&mut self, event: &Event) {
        if let Event::Node(state) = event {
            self.claim.learn(state);
            self.note_return(state);
            self.boots.record(&state.boot_id, (!state.other_boot_ids.is_empty()).then(|| digest(state)));
        }
        match event {
            Event::Node(state) if state.time >= self.state.time => {
                (self.state, self.changed_at, self.history_differs) = (state.clone(), state.at(), false);
            }
            Event::Node(state) => self.history_differs |= state.at() >= self.changed_at,
            Event::Silence(silence) => self.silent_at = self.silent_at.max(silence.time),
            Event::Retire(word) if word.time > self.retired_at => {
                let is_running = self.silent_at < self.state.time;
                (self.retired_at, self.leaving) = (word.time, is_running.then(|| word.clone()));
            }
            Event::Maintenance(window) if self.maintenance.as_ref().is_none_or(|old| old.time <= window.time) => {
                self.maintenance = Some(window.clone());
            }
            Event::Clear(clearance) => {
                let is_same = |old: &Clearance| {
                    (&old.pci, &old.gpu_uuid, &old.component)
                        == (&clearance.pci, &clearance.gpu_uuid, &clearance.component)
                };
                self.clearances.retain(|old| !is_same(old) || old.time >= clearance.time);
                if !self.clearances.iter().any(is_same) {
                    self.clearances.push(clearance.clone());
                }
                self.clearances.sort_by_key(|clearance| clearance.time);
                self.clearances.drain(..self.clearances.len().saturating_sub(MOST_CLEARANCES));
            }
            _ => {}
        }
    }

    pub(super) fn take_heartbeat(&mut self, state: &NodeState) {
        self.claim.learn(state);
        if state.time >= self.state.time {
            self.note_return(state);
            self.history_differs = self.is_changed_by(state);
            self.state = state.clone();
        }
    }
}

/// A state without what moves at every heartbeat.
fn standing(state: &NodeState) -> NodeState {
    let mut state = NodeState { time: None, losses: BTreeMap::new(), ..state.clone() };
    for source in &mut state.sources {
        (source.reason, source.remedy) = Default::default();
    }
    state.needs.iter_mut().flat_map(|list| list.times_mut()).for_each(|time| *time = None);
    state
}

fn digest(state: &NodeState) -> u64 {
    xxh3_64(&standing(state).encode_to_vec())
}
