//! `NodeSilent`: agents that stopped reporting and sources that stopped working, in waves and not one by one.

mod text;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use faultline_proto::{Event, Time};
use serde::{Deserialize, Serialize};

use crate::{
    alerts::Alerts,
    fleet::{Fleet, Node, NodeId},
};

/// Heartbeats are spread out, so one outage shows over a while. It is announced after this long a pause,
const GATHERING_PAUSE: Duration = Duration::from_secs(7);
/// or at the latest after this long.
pub const GATHERING: Duration = Duration::from_secs(40);
/// Nodes that follow this closely are always part of the same outage.
const SAME_OUTAGE: Duration = Duration::from_mins(2);
/// Nodes that follow this closely join the open alert too, unless they far outnumber it.
const SAME_WAVE: Duration = Duration::from_mins(15);
/// After trouble this recent, as in a rolling reboot, an alert waits for [`SAME_WAVE`] before it resolves.
const UNSETTLED: Duration = Duration::from_hours(1);
const REWRITE: Duration = Duration::from_secs(1);
/// Source names come from agents, so their number needs a bound.
const TROUBLES: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Trouble {
    NoHeartbeat,
    SourceFailed(String),
}

/// The nodes of one alert.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Wave {
    started: Time,
    joined: Time,
    troubled: BTreeSet<NodeId>,
    /// All that have been among them. By name, since a node's place can be taken.
    members: Arc<BTreeSet<Arc<str>>>,
    peak: usize,
    lingers: bool,
    due: Option<Time>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Waves {
    gathered: BTreeSet<NodeId>,
    /// When the first and the latest of `gathered` came.
    gathering: Option<(Time, Time)>,
    open: Vec<Wave>,
    latest_join: Option<Time>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Silences {
    troubles: BTreeMap<Trouble, Waves>,
    deadline: Option<Time>,
}

impl Silences {
    pub fn observe(&mut self, event: &Event, fleet: &Fleet, alerts: &mut Alerts) {
        if matches!(event, Event::Fault(_) | Event::Clear(_)) {
            return;
        }
        let Some(id) = fleet.id(event.node()) else { return };
        let (present, is_gone) = (troubles_of(&fleet.nodes()[id]), fleet.nodes()[id].gone);
        if self.troubles.len() >= TROUBLES {
            self.troubles.retain(|_, waves| !waves.gathered.is_empty() || !waves.open.is_empty());
        }
        for trouble in &present {
            if self.troubles.len() < TROUBLES || *trouble == Trouble::NoHeartbeat {
                self.troubles.entry(trouble.clone()).or_default();
            }
        }
        for (trouble, waves) in &mut self.troubles {
            if present.contains(trouble) {
                waves.add(id, alerts.now())
            } else {
                waves.remove(id, is_gone, alerts.now())
            }
        }
        self.schedule();
    }

    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    pub fn wake(&mut self, fleet: &Fleet, alerts: &mut Alerts) {
        for (trouble, waves) in &mut self.troubles {
            waves.wake(trouble, fleet, alerts);
        }
        self.schedule();
    }

    fn schedule(&mut self) {
        let dues = self.troubles.values().flat_map(|waves| waves.open.iter().map(|it| it.due).chain([waves.due()]));
        self.deadline = dues.flatten().min();
    }
}

fn troubles_of(node: &Node) -> Vec<Trouble> {
    if node.gone || node.maintenance_until.is_some() {
        return Vec::new();
    }
    let failed = node.state.iter().flat_map(|state| state.failed_sources());
    let failed = failed.map(|source| Trouble::SourceFailed(source.name.clone()));
    failed.chain(node.silent.then_some(Trouble::NoHeartbeat)).collect()
}

impl Waves {
    fn add(&mut self, id: NodeId, now: Time) {
        if !self.open.iter().any(|wave| wave.troubled.contains(&id)) && self.gathered.insert(id) {
            self.gathering = Some((self.gathering.map_or(now, |(first, _)| first), now));
        }
    }

    fn remove(&mut self, id: NodeId, is_gone: bool, now: Time) {
        if self.gathered.remove(&id) && self.gathered.is_empty() {
            self.gathering = None;
        }
        for wave in &mut self.open {
            if wave.troubled.remove(&id) {
                wave.due = Some(match (wave.troubled.is_empty(), wave.lingers && !is_gone) {
                    (true, true) => now + SAME_WAVE,
                    (true, false) => now,
                    (false, _) => wave.due.unwrap_or(now + REWRITE),
                });
            }
        }
    }

    fn due(&self) -> Option<Time> {
        self.gathering.map(|(first, latest)| (first + GATHERING).min(latest + GATHERING_PAUSE))
    }

    fn wake(&mut self, trouble: &Trouble, fleet: &Fleet, alerts: &mut Alerts) {
        let now = alerts.now();
        if self.due().is_some_and(|due| due <= now) {
            self.announce(fleet, now);
        }
        self.open.retain_mut(|wave| {
            if wave.due.take_if(|due| *due <= now).is_none() {
                return true;
            }
            if wave.troubled.is_empty() {
                let reason = "its nodes report again, or are in maintenance or retired";
                let id = text::labelled(trouble, wave).id;
                if let Some(whole) = alerts.firing(&id).map(|open| text::in_hindsight(trouble, wave, fleet, open)) {
                    alerts.fire(whole);
                }
                alerts.resolve_because(&id, reason);
            } else {
                alerts.fire(text::alert(trouble, wave, fleet));
            }
            !wave.troubled.is_empty()
        });
    }

    /// Moves the gathered nodes into the latest wave or a new one.
    fn announce(&mut self, fleet: &Fleet, now: Time) {
        let started = self.gathering.take().map_or(now, |(first, _)| first);
        let is_recent = |span: Duration| self.latest_join.is_some_and(|joined| started < joined + span);
        let takes_them = |wave: &Wave| {
            let is_alike = self.gathered.len() <= 2 * wave.peak.max(2);
            let is_near = started < wave.joined + SAME_WAVE || wave.troubled.is_empty();
            started < wave.joined + SAME_OUTAGE || (is_near && is_alike)
        };
        if !self.open.last().is_some_and(takes_them) {
            let lingers = is_recent(UNSETTLED);
            let (troubled, members) = Default::default();
            self.open.push(Wave { started, joined: now, troubled, members, peak: 0, lingers, due: None });
        }
        if let Some(wave) = self.open.last_mut() {
            Arc::make_mut(&mut wave.members).extend(self.gathered.iter().map(|&id| fleet.nodes()[id].name.clone()));
            wave.troubled.append(&mut self.gathered);
            (wave.joined, wave.due, wave.peak) = (now, Some(now), wave.peak.max(wave.troubled.len()));
        }
        self.latest_join = Some(now);
    }
}
