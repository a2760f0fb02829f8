//! Polled states, and how long one must hold before it is believed.

use std::collections::{BTreeMap, BTreeSet};

use faultline_proto::Time;
use serde::{Deserialize, Serialize};

/// A part is away or unready for a moment during a reset, a rescan of the bus or a driver's start.
const POLLS_TO_DRAIN: u8 = 3;

/// One poll's sight of a condition.
#[derive(Debug, Clone, Copy)]
pub struct Sight {
    pub time: Time,
    /// When the part was last read before, in this boot.
    pub previous: Option<Time>,
    /// Whether the condition would make the node unfit.
    pub drains: bool,
    /// The part may merely not be ready yet, so no number of polls will do.
    pub is_early: bool,
}

/// A condition's first sight, and how many polls in a row have had it.
#[derive(Debug, Clone, Copy)]
struct Streak {
    first: Sight,
    polls: u8,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Conditions<K: Ord> {
    believed: BTreeSet<K>,
    #[serde(skip, default = "BTreeMap::new")]
    doubted: BTreeMap<K, Streak>,
}

impl<K: Ord> Default for Conditions<K> {
    fn default() -> Self {
        Self { believed: BTreeSet::new(), doubted: BTreeMap::new() }
    }
}

impl<K: Ord + Clone> Conditions<K> {
    pub fn believed(&self) -> &BTreeSet<K> {
        &self.believed
    }

    /// Those that the last poll saw, and that have not held for long enough.
    pub fn doubted(&self) -> impl Iterator<Item = &K> {
        self.doubted.keys()
    }

    /// Gives the condition's first sight at the poll from which it is believed.
    pub fn see(&mut self, condition: K, sight: Sight) -> Option<Sight> {
        if self.believed.contains(&condition) {
            return None;
        }
        let streak = self.doubted.entry(condition.clone()).or_insert(Streak { first: sight, polls: 0 });
        streak.polls = streak.polls.saturating_add(1);
        if sight.is_early || (sight.drains && streak.polls < POLLS_TO_DRAIN) {
            return None;
        }
        let first = self.doubted.remove(&condition)?.first;
        self.believed.insert(condition);
        Some(first)
    }

    /// Says whether it had been believed.
    pub fn end(&mut self, condition: &K) -> bool {
        self.doubted.remove(condition);
        self.believed.remove(condition)
    }

    /// Breaks the streaks of the conditions that a poll could not read.
    pub fn keep_doubting(&mut self, was_seen: impl Fn(&K) -> bool) {
        self.doubted.retain(|condition, _| was_seen(condition));
    }
}
