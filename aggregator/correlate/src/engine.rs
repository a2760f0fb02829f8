//! Puts events, in order, through every rule.

use std::sync::Arc;

use faultline_model::Trusted;
use faultline_proto::{Alert, Event, Fault, GpuHealth, Maintenance, Time};
use serde::{Deserialize, Serialize};

use crate::{
    alerts::Alerts,
    burst::Bursts,
    census::{Census, InService},
    conviction::{Conviction, Convictions},
    fleet::{Fleet, NodeId},
    health::Health,
    incidents::{Grouping, Role},
    sighting::Sighting,
    silence::Silences,
    versions::{Findings, Versions},
};

/// The state of all rules at one moment of history.
///
/// Time acts only through deadlines, each met at its own instant. So the result does not depend on how often
/// [`Self::advance`] is called. A rule's deadline is asked at every event, and must move later or go once it is met.
///
/// Late data restores a clone and replays from there. So a rule reads no clock but [`Alerts::now`], lets no hash
/// order reach its output, and is cheap to clone.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Engine {
    start: Option<Time>,
    fleet: Fleet,
    census: Census,
    alerts: Alerts,
    incidents: Grouping,
    versions: Versions,
    bursts: Bursts,
    silences: Silences,
    health: Health,
}

impl Engine {
    /// An engine whose version test takes these labels as attributes too.
    pub fn testing(labels: &[String]) -> Self {
        let mut engine = Self::default();
        engine.census.labels = labels.to_vec();
        engine
    }

    pub fn tested_labels(&self) -> &[String] {
        &self.census.labels
    }

    /// Takes the next event. It must not be before [`Self::now`].
    pub fn apply(&mut self, event: &Event) {
        if !event.is_for_the_rules() {
            return;
        }
        self.advance(event.at());
        self.alerts.advance(event.at());
        match event {
            Event::Acknowledgement(word) => self.alerts.acknowledge(word),
            _ => self.observe(event),
        }
    }

    /// Meets every deadline up to and including `until`.
    pub fn advance(&mut self, until: Time) {
        while let Some(deadline) = self.deadline().filter(|&deadline| deadline <= until) {
            self.alerts.advance(deadline);
            self.wake();
        }
    }

    /// The time of the latest event or deadline.
    pub fn now(&self) -> Time {
        self.alerts.now()
    }

    pub fn deadline(&self) -> Option<Time> {
        let maintenance = self.fleet.next_maintenance_end().map(|(until, _)| until);
        let rules =
            [self.versions.deadline(), self.bursts.deadline(), self.silences.deadline(), self.health.deadline()];
        rules.into_iter().chain([maintenance]).flatten().min()
    }

    /// Every open alert and the latest resolved ones, by id.
    pub fn alerts(&self) -> impl Iterator<Item = &Arc<Alert>> {
        self.alerts.all()
    }

    /// Each alert as it was when it fired, changed severity or resolved, since the last call.
    pub fn take_changes(&mut self) -> Vec<Arc<Alert>> {
        self.alerts.take_changes()
    }

    pub fn gpu_health(&self) -> Vec<GpuHealth> {
        self.health.gpus()
    }

    /// What the version test has found.
    pub fn convictions(&self) -> &Convictions {
        self.versions.convictions()
    }

    pub fn conviction_of(&self, fault: &Fault) -> Option<&Conviction> {
        self.versions.conviction_of(fault, &self.census, &self.fleet)
    }

    /// The time in service of each GPU model on each driver.
    pub fn time_in_service(&self, since: Time, until: Time) -> Vec<InService> {
        self.census.time_in_service(since, until)
    }

    /// How each version has done, and the rollout gate.
    pub fn versions(&self, now: Time) -> Findings<'_> {
        self.versions.findings(&self.census, &self.fleet, now.max(self.now()))
    }

    /// How many nodes it keeps track of.
    pub fn nodes(&self) -> usize {
        self.fleet.nodes().len()
    }

    fn observe(&mut self, event: &Event) {
        let now = self.now();
        let start = *self.start.get_or_insert(now);
        self.census.expire(now);
        while let Some(id) = self.fleet.forget_one(now) {
            self.census.forget(id);
            // Its maintenance is forgotten too, so no end of it would ever lift the hold.
            self.alerts.release(&self.fleet.nodes()[id].name);
        }
        let member = match event {
            Event::Fault(fault) if !fault.time_estimated => Some(self.incidents.observe(fault)),
            _ => None,
        };
        if let Some(id) = self.fleet.observe(event) {
            if !matches!(event, Event::Fault(_)) || id == self.census.members.len() || self.is_uncounted(id) {
                self.update_node(id);
            }
            if let (Event::Fault(fault), Some(member)) = (event, member)
                && let Some(seen) = Sighting::new(fault, id, &self.fleet.nodes()[id])
            {
                // What the kernel or a device reports on many nodes at once is news, whatever came before it.
                if member.role != Role::Echo || fault.trust().is_the_nodes() {
                    self.bursts.observe(&seen, &self.census, start, &mut self.alerts);
                }
                if member.role == Role::Cause {
                    self.versions.observe(&seen, &self.census, &self.fleet, &mut self.alerts);
                    self.health.observe_convictions(self.versions.convictions(), &self.fleet, &mut self.alerts);
                }
                self.census.note_fault(id, seen.kind, now);
            }
        }
        self.silences.observe(event, &self.fleet, &mut self.alerts);
        self.health.observe(event, member.map(|it| it.incident), &self.fleet, &mut self.alerts);
        if let Event::Maintenance(window) = event {
            match self.fleet.node(&window.node).and_then(|node| node.maintenance_until) {
                Some(_) => self.alerts.hold(&window.node),
                None => self.alerts.release(&window.node),
            }
        }
    }

    /// Whether a node that only a fault has named took a forgotten node's place.
    fn is_uncounted(&self, id: NodeId) -> bool {
        self.census.members[id].in_service != self.fleet.nodes()[id].is_in_service()
    }

    fn update_node(&mut self, id: NodeId) {
        let now = self.now();
        let changed = self.census.update(id, &self.fleet.nodes()[id], now);
        self.versions.groups_changed(&changed, &self.census, now);
    }

    fn wake(&mut self) {
        let now = self.now();
        self.census.expire(now);
        let is_due = |deadline: Option<Time>| deadline.is_some_and(|deadline| deadline <= now);
        if let Some((_, node)) = self.fleet.next_maintenance_end().filter(|&(until, _)| until <= now) {
            let ending = Maintenance { time: Some(now), node: node.to_owned(), ..Maintenance::default() };
            self.observe(&Event::Maintenance(ending));
        }
        if is_due(self.versions.deadline()) {
            self.versions.wake(&self.census, &self.fleet, &mut self.alerts);
            self.health.observe_convictions(self.versions.convictions(), &self.fleet, &mut self.alerts);
        }
        if is_due(self.bursts.deadline()) {
            self.bursts.wake(&self.census, self.start.unwrap_or(now), &mut self.alerts);
        }
        if is_due(self.silences.deadline()) {
            self.silences.wake(&self.fleet, &mut self.alerts);
        }
        if is_due(self.health.deadline()) {
            self.health.wake(&self.fleet, &mut self.alerts);
        }
    }
}
