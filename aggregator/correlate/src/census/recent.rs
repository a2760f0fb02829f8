//! Which nodes have had which faults lately.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    fmt,
    sync::Arc,
    time::Duration,
};

use faultline_model::{KindExt, kinds::Stops};
use faultline_proto::{Kind, Time};
use serde::{Deserialize, Serialize};

use super::values::NodeSet;
use crate::{fleet::NodeId, span::days};

/// After a fault, its node is not at risk of that topic for this long.
const COOLING: Duration = days(7);
/// After a fault of a node's kind, the node is compared only with others that had one.
const REPAIRED: Duration = days(30);
const NEVER: i64 = i64::MIN;

/// The faults that one test counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Topic {
    Kind(Kind),
    /// Those of [`Self::All`] that stop work. Corrected errors are so many that they would hide a rise in these.
    Stopping,
    /// Every kind that is usually the node's, as one.
    All,
}

impl Topic {
    /// The topics that a fault of this kind belongs to, its own first.
    pub fn of(kind: Kind) -> impl Iterator<Item = Self> {
        [Self::Kind(kind), Self::Stopping, Self::All].into_iter().filter(move |topic| topic.covers(kind))
    }

    pub fn covers(self, kind: Kind) -> bool {
        match self {
            Self::Kind(own) => own == kind,
            Self::Stopping => Self::All.covers(kind) && kind.info().stops != Stops::Nothing,
            Self::All => !kind.info().is_usually_the_jobs(),
        }
    }

    pub fn kind(self) -> Option<Kind> {
        if let Self::Kind(kind) = self { Some(kind) } else { None }
    }

    pub fn name(self) -> &'static str {
        self.kind().map_or("all", Kind::name)
    }
}

/// As in "gpu_lost faults" and "faults".
impl fmt::Display for Topic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kind(kind) => write!(formatter, "{kind} faults"),
            Self::Stopping => write!(formatter, "faults that stop work"),
            Self::All => write!(formatter, "faults"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Timer {
    Cooling(Topic),
    Repaired,
}

impl Timer {
    fn span(self) -> Duration {
        if self == Self::Repaired { REPAIRED } else { COOLING }
    }
}

/// One timer of every node.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Timers {
    /// By [`NodeId`].
    started_micros: Vec<i64>,
    /// Each has one entry in `RecentFaults::expiries`.
    running: NodeSet,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RecentFaults {
    timers: BTreeMap<Timer, Arc<Timers>>,
    expiries: BinaryHeap<Reverse<(Time, NodeId, Timer)>>,
}

impl RecentFaults {
    pub fn note(&mut self, id: NodeId, kind: Kind, now: Time) {
        let repaired = Topic::All.covers(kind).then_some(Timer::Repaired);
        for timer in Topic::of(kind).map(Timer::Cooling).chain(repaired) {
            let timers = Arc::make_mut(self.timers.entry(timer).or_default());
            if id >= timers.started_micros.len() {
                timers.started_micros.resize(id + 1, NEVER);
            }
            timers.started_micros[id] = now.micros();
            if !timers.running.contains(id) {
                timers.running.grow_and_insert(id);
                self.expiries.push(Reverse((now + timer.span(), id, timer)));
            }
        }
    }

    pub fn expire(&mut self, now: Time) {
        while let Some(&Reverse((_, id, timer))) = self.expiries.peek().filter(|Reverse((due, ..))| *due <= now) {
            self.expiries.pop();
            let Some(timers) = self.timers.get_mut(&timer) else { continue };
            match Time::from_micros(timers.started_micros[id]) + timer.span() {
                restarted if restarted > now => self.expiries.push(Reverse((restarted, id, timer))),
                _ => Arc::make_mut(timers).running.remove(id),
            }
        }
    }

    pub fn last(&self, id: NodeId, kind: Kind) -> Option<Time> {
        let micros = self.timers.get(&Timer::Cooling(Topic::Kind(kind)))?.started_micros.get(id)?;
        (*micros != NEVER).then(|| Time::from_micros(*micros))
    }

    /// The nodes that had such a fault in the last 7 days.
    pub fn cooling(&self, topic: Topic) -> &NodeSet {
        self.running(Timer::Cooling(topic))
    }

    /// The nodes that had a fault of a node's kind in the last 30 days.
    pub fn repaired(&self) -> &NodeSet {
        self.running(Timer::Repaired)
    }

    fn running(&self, timer: Timer) -> &NodeSet {
        static NONE: NodeSet = NodeSet::new();
        self.timers.get(&timer).map_or(&NONE, |timers| &timers.running)
    }
}
