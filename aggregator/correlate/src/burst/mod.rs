//! `FaultBurst`: one kind of fault on many nodes at once. It is the fast path, and proves nothing about a driver.

mod text;
mod usual;
mod window;

use std::{
    collections::{BTreeMap, HashSet, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use faultline_model::KindExt;
use faultline_proto::{Kind, Severity, Time};
use serde::{Deserialize, Serialize};
use usual::{LEAST_NODES, Usual};
use window::{Arrival, Window};

use crate::{alerts::Alerts, census::Census, fleet::NodeId, sighting::Sighting};

const WINDOW: Duration = Duration::from_mins(10);
/// A node that had the same kind this lately is not news.
const REPEAT: Duration = Duration::from_hours(1);
/// A burst is over when too few of its nodes have had the fault for this long.
const QUIET: Duration = Duration::from_mins(30);
/// A burst that has lasted this long is the new usual.
const CHRONIC: Duration = Duration::from_hours(6);
/// How far the text may lag once a burst has doubled. Writing it takes time in proportion to the burst,
/// so lesser growth waits for a minute, or for half the burst's age.
const REWRITE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Burst {
    severity: Severity,
    opened: Time,
    /// The version that stood out when it opened. Labels never change.
    named: Option<Arc<str>>,
    threshold: usize,
    daily_rate: f64,
    members: BTreeMap<NodeId, Arc<Arrival>>,
    /// How many members the text covers, and when it is to be written again.
    written: usize,
    rewrite: Option<Time>,
    review: Time,
}

impl Burst {
    fn join(&mut self, arrival: &Arc<Arrival>) {
        let now = arrival.time;
        if let Entry::Vacant(place) = self.members.entry(arrival.id) {
            place.insert(arrival.clone());
            let has_doubled = self.members.len() >= 2 * self.written;
            let due = now + if has_doubled { REWRITE } else { Duration::from_mins(1).max(now.since(self.opened) / 2) };
            self.rewrite = Some(self.rewrite.map_or(due, |earlier| earlier.min(due)));
        }
    }

    fn write(&mut self, kind: Kind, census: &Census, alerts: &mut Alerts) {
        (self.written, self.rewrite) = (self.members.len(), None);
        alerts.fire(text::alert(kind, self, census));
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct OfKind {
    window: Window,
    usual: Usual,
    open: Option<Burst>,
    /// The arrivals until then were part of a warning, and say nothing about the usual rate.
    unusual_until: Option<Time>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Bursts {
    /// Shared between checkpoints, as a flood is mostly repeats, which change nothing here.
    kinds: BTreeMap<Kind, Arc<OfKind>>,
    deadline: Option<Time>,
}

impl Bursts {
    /// Takes a fault that the census has not noted yet. History began at `start`.
    pub fn observe(&mut self, seen: &Sighting, census: &Census, start: Time, alerts: &mut Alerts) {
        let (now, member) = (seen.time, &census.members[seen.id]);
        // A new driver makes an old fault news again, but no node is in the window twice.
        let news_since = member.upgraded.unwrap_or(now - REPEAT).clamp(now - REPEAT, now - WINDOW);
        if census.last_fault(seen.id, seen.kind).is_some_and(|last| last >= news_since) {
            return;
        }
        let of_kind = Arc::make_mut(self.kinds.entry(seen.kind).or_default());
        of_kind.arrive(seen.kind, Arc::new(Arrival::new(seen, member)), census, start, alerts);
        self.schedule();
    }

    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    pub fn wake(&mut self, census: &Census, start: Time, alerts: &mut Alerts) {
        for (&kind, of_kind) in &mut self.kinds {
            if of_kind.deadline().is_some_and(|deadline| deadline <= alerts.now()) {
                Arc::make_mut(of_kind).wake(kind, census, start, alerts);
            }
        }
        self.schedule();
    }

    fn schedule(&mut self) {
        self.deadline = self.kinds.values().filter_map(|of_kind| of_kind.deadline()).min();
    }
}

impl OfKind {
    fn deadline(&self) -> Option<Time> {
        self.open.as_ref().map(|burst| burst.rewrite.map_or(burst.review, |rewrite| rewrite.min(burst.review)))
    }

    fn arrive(&mut self, kind: Kind, arrival: Arc<Arrival>, census: &Census, start: Time, alerts: &mut Alerts) {
        let now = arrival.time;
        self.window.slide(now, |time| {
            if self.unusual_until.is_none_or(|until| time > until) {
                self.usual.count_arrival(time);
            }
        });
        self.window.add(arrival.clone());
        if let Some(burst) = &mut self.open {
            burst.join(&arrival);
            if burst.severity == Severity::Warning {
                self.unusual_until = Some(now.min(burst.opened + CHRONIC));
                return;
            }
        }
        if self.window.arrivals.len() < LEAST_NODES {
            return;
        }

        let daily_rate = self.usual.daily_rate(start, now);
        let threshold = usual::threshold(census.in_service, daily_rate);
        // Jobs fail on many nodes at once, so where they are not named, bursts of a familiar size are routine.
        let familiar = if kind.info().is_usually_the_jobs() { 2 * self.usual.familiar_size(now) } else { 0 };
        let upgrade = arrival.upgrade().map(|version| (version, upgrade_threshold(version, census, daily_rate)));
        let upgrade = upgrade.filter(|&(version, least)| self.window.causes_upgraded_to(version) >= least);
        let severity = if upgrade.is_some() || self.window.causes() >= threshold.max(familiar) {
            Severity::Warning
        } else if self.open.is_none() && self.window.arrivals.len() >= threshold {
            Severity::Info
        } else {
            return;
        };
        if let Some(lesser) = self.open.take() {
            alerts.resolve_because(&text::id(kind, lesser.severity), "it grew into a warning");
        }
        if severity == Severity::Warning {
            self.unusual_until = Some(now);
        }
        let arrivals = &self.window.arrivals;
        let mut burst = Burst {
            severity,
            opened: now,
            named: upgrade.map(|(version, _)| version.clone()).or_else(|| text::outstanding_version(arrivals, census)),
            threshold: upgrade.map_or(threshold, |(_, least)| least.min(threshold)),
            daily_rate,
            members: arrivals.iter().map(|arrival| (arrival.id, arrival.clone())).collect(),
            written: 0,
            rewrite: None,
            review: now + QUIET,
        };
        burst.write(kind, census, alerts);
        self.open = Some(burst);
    }

    fn wake(&mut self, kind: Kind, census: &Census, start: Time, alerts: &mut Alerts) {
        let now = alerts.now();
        let Some(burst) = &mut self.open else { return };
        if burst.rewrite.is_some_and(|due| due <= now) {
            burst.write(kind, census, alerts);
        }
        if now < burst.review {
            return;
        }
        if now >= burst.opened + CHRONIC {
            let threshold = usual::threshold(census.in_service, 3.0 * self.usual.daily_rate(start, now));
            burst.threshold = burst.threshold.max(threshold);
        }
        let mut latest: Vec<Time> = burst.members.keys().filter_map(|&id| census.last_fault(id, kind)).collect();
        latest.retain(|&time| time + QUIET > now);
        latest.sort_unstable_by(|a, b| b.cmp(a));
        match latest.get(burst.threshold - 1).map(|&time| time + QUIET) {
            Some(end) => burst.review = end.max(now + Duration::from_mins(1)),
            None => {
                if burst.rewrite.is_some() {
                    burst.write(kind, census, alerts);
                }
                alerts.resolve_because(&text::id(kind, burst.severity), "the faults have subsided for 30 minutes");
                let causes: HashSet<u64> = burst.members.values().map(|arrival| arrival.cause).collect();
                self.usual.count_burst(causes.len(), now);
                self.open = None;
            }
        }
    }
}

/// The threshold among just the nodes on one version, so that a small canary is heard in a large fleet.
fn upgrade_threshold(version: &str, census: &Census, daily_rate: f64) -> usize {
    let nodes = census.serving_version(version);
    usual::threshold(nodes, daily_rate * f64::from(nodes) / f64::from(census.in_service.max(1)))
}
