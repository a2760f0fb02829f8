//! What is wrong with the aggregator itself, and so which nodes it cannot vouch for.

mod alerts;
#[cfg(test)]
mod tests;
pub mod watch;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use faultline_proto::Time;
use parking_lot::{Mutex, MutexGuard};

use self::alerts::Outage;
use crate::store::DamagedPart;

/// The one that best explains the others comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Unreachable,
    DiskFull,
    Damaged,
    Unwritable,
    Unreadable,
    Replaying,
}

impl Trouble {
    pub const ALL: [Self; 6] =
        [Self::Unreachable, Self::DiskFull, Self::Damaged, Self::Unwritable, Self::Unreadable, Self::Replaying];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::DiskFull => "disk_full",
            Self::Damaged => "damaged",
            Self::Unwritable => "unwritable",
            Self::Unreadable => "unreadable",
            Self::Replaying => "replaying",
        }
    }

    /// Fit for anyone to read.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Unreachable => "ClickHouse does not answer",
            Self::DiskFull => "the store's disk is full",
            Self::Damaged => "part of the store is damaged",
            Self::Unwritable => "reports cannot be stored",
            Self::Unreadable => "the alert rules cannot read the store",
            Self::Replaying => "the alert rules are still replaying stored history",
        }
    }
}

#[derive(Clone)]
pub struct Troubles(Arc<Mutex<State>>);

struct State {
    outages: BTreeMap<Trouble, Outage>,
    damage: Vec<DamagedPart>,
    /// Needs can be known well before a replay ends.
    knows_needs: bool,
    /// When reports were last turned away or not listened for, and what to say of a node that is unheard since.
    missed: (Time, &'static str),
    /// The nodes whose reports up to that time have all arrived.
    caught_up: Arc<HashSet<String>>,
    /// For each node, how many [`Unevaluated`] name it.
    unevaluated: HashMap<String, usize>,
}

impl Troubles {
    pub fn at_start(now: Time) -> Self {
        let missed = (now, "it has not reported since the aggregator started");
        let (outages, damage, knows_needs, caught_up, unevaluated) = Default::default();
        let troubles =
            Self(Arc::new(Mutex::new(State { outages, damage, knows_needs, missed, caught_up, unevaluated })));
        troubles.raise(Trouble::Replaying, "", now);
        troubles
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn raise(&self, trouble: Trouble, detail: impl ToString, now: Time) {
        let outages = &mut self.state().outages;
        let earlier = outages.remove(&trouble);
        outages.insert(trouble, Outage::begin(earlier, detail.to_string(), now));
    }

    pub fn end(&self, trouble: Trouble, now: Time) {
        if let Some(outage) = self.state().outages.get_mut(&trouble) {
            outage.end(now);
        }
    }

    pub fn know_needs(&self) {
        self.state().knows_needs = true;
    }

    pub fn set_damage(&self, parts: Vec<DamagedPart>) {
        self.state().damage = parts;
    }

    pub fn has(&self, trouble: Trouble) -> bool {
        self.state().has(trouble)
    }

    pub fn all(&self) -> Vec<Trouble> {
        Trouble::ALL.into_iter().filter(|&trouble| self.has(trouble)).collect()
    }

    /// Whether the alert rules lack some of what was stored.
    pub fn is_history_damaged(&self) -> bool {
        self.state().is_history_damaged()
    }

    /// Some report may be waiting in its agent's spool, so every node is in doubt until it is heard again.
    pub fn miss_reports(&self, now: Time) {
        let mut state = self.state();
        state.missed = (now, "it has not reported since the store last failed");
        state.caught_up = Arc::default();
    }

    /// Each node's reports up to its time have been stored.
    pub fn catch_up<'a>(&self, nodes: impl IntoIterator<Item = (&'a str, Time)>) {
        let mut state = self.state();
        for (node, time) in nodes {
            if time >= state.missed.0 && !state.caught_up.contains(node) {
                Arc::make_mut(&mut state.caught_up).insert(node.to_owned());
            }
        }
    }

    pub fn await_rules(&self, nodes: HashSet<String>) -> Unevaluated {
        let mut state = self.state();
        nodes.iter().for_each(|node| *state.unevaluated.entry(node.clone()).or_default() += 1);
        Unevaluated { troubles: self.clone(), nodes }
    }

    /// Take this before the needs that it qualifies, since a doubt ends only once they show.
    pub fn doubts(&self) -> Doubts {
        let state = self.state();
        let hides_health = |&trouble: &Trouble| match trouble {
            Trouble::Damaged => state.is_history_damaged(),
            Trouble::Replaying => !state.knows_needs,
            other => state.has(other),
        };
        Doubts {
            of_all: Trouble::ALL.into_iter().find(hides_health).map(Trouble::reason),
            unheard: state.missed.1,
            caught_up: state.caught_up.clone(),
            unevaluated: state.unevaluated.keys().cloned().collect(),
        }
    }
}

impl State {
    fn has(&self, trouble: Trouble) -> bool {
        match trouble {
            Trouble::Damaged => !self.damage.is_empty(),
            other => self.outages.get(&other).is_some_and(Outage::is_open),
        }
    }

    fn is_history_damaged(&self) -> bool {
        self.damage.iter().any(DamagedPart::is_history)
    }
}

/// Keeps nodes in doubt until it is dropped, which is once the alert rules have judged their new faults.
pub struct Unevaluated {
    troubles: Troubles,
    nodes: HashSet<String>,
}

impl Drop for Unevaluated {
    fn drop(&mut self) {
        let counts = &mut self.troubles.state().unevaluated;
        for node in self.nodes.drain() {
            if let Some(count @ 2..) = counts.remove(&node) {
                counts.insert(node, count - 1);
            }
        }
    }
}

/// Why a node with no known need may yet have one.
pub struct Doubts {
    pub of_all: Option<&'static str>,
    unheard: &'static str,
    caught_up: Arc<HashSet<String>>,
    unevaluated: HashSet<String>,
}

impl Doubts {
    /// Of a node that has an agent.
    pub fn of(&self, node: &str) -> Option<&'static str> {
        let unevaluated = || self.unevaluated.contains(node).then_some("its latest fault is yet to be judged");
        self.of_all.or_else(unevaluated).or((!self.caught_up.contains(node)).then_some(self.unheard))
    }
}
