//! The state of every alert. Rules say what holds, and this keeps the times and the holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use faultline_proto::{Acknowledgement, Alert, AlertStatus, Severity, Time, parse::fold_hosts};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::alert_types::AlertType;

/// How many node names or fault ids one alert lists.
pub const LISTED: usize = 50;
/// This many ended episodes are kept, however old.
const RESOLVED_KEPT: usize = 2000;
/// So are all that ended this recently, since receivers may not have heard of them yet,
const RECENT: Duration = Duration::from_secs(3600);
/// up to every GPU of 10,000 nodes, twice.
const MOST_RESOLVED: usize = 200_000;

/// The id of the alert with this name and these identifying labels, in any order.
pub fn alert_id(name: &str, labels: &[(&str, &str)]) -> String {
    let mut labels = labels.to_vec();
    labels.sort_unstable();
    let mut hash = Xxh3::new();
    for part in labels.iter().flat_map(|&(key, value)| [key, value]).chain([name]) {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part.as_bytes());
    }
    format!("{:016x}", hash.digest())
}

/// An alert with its id and identifying labels, ready for its text. A label with no value is left out.
pub fn new_alert(name: &str, severity: Severity, labels: &[(&str, &str)]) -> Alert {
    let known = labels.iter().filter(|(_, value)| !value.is_empty());
    Alert {
        id: alert_id(name, labels),
        name: name.to_owned(),
        severity: severity.into(),
        labels: known.map(|&(key, value)| (key.to_owned(), value.to_owned())).collect(),
        ..Alert::default()
    }
}

/// Lists some of the nodes by name, and then all of them as ranges if that leaves any out.
pub fn name_nodes<'a>(alert: &mut Alert, nodes: impl Iterator<Item = &'a str> + Clone) {
    alert.nodes = nodes.clone().take(LISTED).map(str::to_owned).collect();
    alert.node_ranges = if nodes.clone().nth(LISTED).is_some() { fold_hosts(nodes) } else { String::new() };
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Alerts {
    now: Time,
    /// Each alert's latest episode.
    by_id: BTreeMap<Arc<str>, Arc<Alert>>,
    /// The episodes that another has followed, by their ends.
    earlier: BTreeMap<(Time, Arc<str>), Arc<Alert>>,
    /// The ends of both.
    resolved: BTreeSet<(Time, Arc<str>)>,
    /// For each node in maintenance, the alerts that wait for its end.
    held: BTreeMap<String, BTreeMap<String, Arc<Alert>>>,
    changes: Vec<Arc<Alert>>,
}

impl Alerts {
    /// The time of the present event or deadline.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Moves the clock, which never goes back.
    pub fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    /// Opens an alert, or replaces the text and severity of an open one. The status and the times are set here.
    /// A new alert whose label `node` names a node in maintenance waits until that ends.
    pub fn fire(&mut self, mut alert: Alert) {
        debug_assert!(AlertType::describes(&alert), "alert_types.rs lacks {} {:?}", alert.name, alert.labels);
        let open = self.firing(&alert.id).map(|open| (open.starts_at, open.severity));
        if open.is_none()
            && let Some(held) = alert.labels.get("node").and_then(|node| self.held.get_mut(node))
        {
            held.insert(alert.id.clone(), Arc::new(alert));
            return;
        }
        alert.set_status(AlertStatus::Firing);
        alert.starts_at = open.map_or(Some(self.now), |(starts_at, _)| starts_at);
        alert.ends_at = None;
        // Worse news needs another look.
        let no_worse = self.firing(&alert.id).filter(|open| alert.severity <= open.severity);
        alert.acknowledgement = no_worse.and_then(|open| open.acknowledgement.clone());
        let id: Arc<str> = alert.id.as_str().into();
        let alert = Arc::new(alert);
        if open.is_none_or(|(_, severity)| severity != alert.severity) {
            self.changes.push(alert.clone());
        }
        if let Some(earlier) = self.by_id.insert(id.clone(), alert)
            && let Some(ended) = earlier.ends_at
        {
            self.earlier.insert((ended, id), earlier);
        }
    }

    /// Notes on an open alert that someone has it in hand, or no longer has.
    pub fn acknowledge(&mut self, word: &Acknowledgement) {
        if let Some(alert) = self.by_id.get_mut(&*word.alert_id).filter(|alert| alert.ends_at.is_none()) {
            Arc::make_mut(alert).acknowledgement = (!word.withdrawn).then(|| word.clone());
        }
    }

    /// Closes an alert if it is open, and drops it if it is held.
    pub fn resolve(&mut self, id: &str) {
        let Some(alert) = self.by_id.get_mut(id).filter(|alert| alert.ends_at.is_none()) else {
            self.held.values_mut().for_each(|held| drop(held.remove(id)));
            return;
        };
        let closed = Arc::make_mut(alert);
        closed.set_status(AlertStatus::Resolved);
        closed.ends_at = Some(self.now);
        self.changes.push(alert.clone());
        self.resolved.insert((self.now, id.into()));
        while let Some(oldest) = self.resolved.first().cloned()
            && self.resolved.len() > if oldest.0 + RECENT <= self.now { RESOLVED_KEPT } else { MOST_RESOLVED }
        {
            self.resolved.remove(&oldest);
            self.earlier.remove(&oldest);
            if self.by_id.get(&oldest.1).is_some_and(|latest| latest.ends_at == Some(oldest.0)) {
                self.by_id.remove(&oldest.1);
            }
        }
    }

    /// Closes an open alert, and puts the reason at the head of its evidence.
    pub fn resolve_because(&mut self, id: &str, reason: &str) {
        if let Some(alert) = self.by_id.get_mut(id).filter(|alert| alert.ends_at.is_none()) {
            Arc::make_mut(alert).evidence.insert(0, format!("Resolved because {reason}."));
        }
        self.resolve(id);
    }

    /// The open alert with this id.
    pub fn firing(&self, id: &str) -> Option<&Alert> {
        self.by_id.get(id).map(Arc::as_ref).filter(|alert| alert.ends_at.is_none())
    }

    /// Every open alert and the latest resolved ones, by id, and then their earlier episodes.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Alert>> {
        self.by_id.values().chain(self.earlier.values())
    }

    /// Holds back new alerts about a node.
    pub fn hold(&mut self, node: &str) {
        self.held.entry(node.to_owned()).or_default();
    }

    /// Fires what was held back and still holds.
    pub fn release(&mut self, node: &str) {
        for alert in self.held.remove(node).unwrap_or_default().into_values() {
            self.fire(Arc::unwrap_or_clone(alert));
        }
    }

    /// Each alert as it was when it fired, changed severity or resolved, since the last call.
    pub fn take_changes(&mut self) -> Vec<Arc<Alert>> {
        std::mem::take(&mut self.changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offender(node: usize) -> Alert {
        new_alert("RepeatOffender", Severity::Warning, &[("node", &node.to_string())])
    }

    fn come_and_go(alerts: &mut Alerts, alert: Alert) {
        alerts.fire(alert.clone());
        alerts.advance(alerts.now() + Duration::from_millis(1));
        alerts.resolve(&alert.id);
    }

    #[test]
    fn a_storm_that_has_just_ended_is_kept_whole_and_later_thinned() {
        let mut alerts = Alerts::default();
        (0..6000).for_each(|node| come_and_go(&mut alerts, offender(node % 3000)));
        assert_eq!(alerts.all().count(), 6000);
        alerts.fire(offender(0));
        alerts.advance(alerts.now() + RECENT);
        come_and_go(&mut alerts, offender(9999));
        assert_eq!(alerts.all().count(), RESOLVED_KEPT + 1);
        assert!(alerts.firing(&offender(0).id).is_some());
    }

    #[test]
    fn an_acknowledgement_lasts_until_the_alert_gets_worse_or_fires_again() {
        let mut alerts = Alerts::default();
        let need = |severity| new_alert("GpuNeedsAction", severity, &[("node", "n1")]);
        let word = Acknowledgement { alert_id: need(Severity::Warning).id, ..Acknowledgement::default() };
        let mut after = |first, then, ends_between| {
            alerts.fire(need(first));
            alerts.acknowledge(&word);
            if ends_between {
                alerts.resolve(&word.alert_id);
            }
            alerts.fire(need(then));
            alerts.firing(&word.alert_id).unwrap().acknowledgement.is_some()
        };
        assert!(after(Severity::Warning, Severity::Warning, false));
        assert!(!after(Severity::Warning, Severity::Critical, false));
        assert!(!after(Severity::Critical, Severity::Critical, true));
    }
}
