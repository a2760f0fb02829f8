//! What has been done about needs, so that a fault that is read or listed again stays settled.

use std::collections::BTreeMap;

use faultline_proto::{Action, Need, Settlement, Time};
use serde::{Deserialize, Serialize};

use super::{done, last_at, part_of};

const MOST_PARTS: usize = 128;
const MOST_EXACT: usize = 128;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Settlements {
    /// When each action was last done to each part. The empty name stands for all of them.
    settled: BTreeMap<String, BTreeMap<Action, Time>>,
    /// Those that end one sort of need and no other, oldest first.
    exact: Vec<Settlement>,
    boot_id: String,
}

impl Settlements {
    pub fn is_empty(&self) -> bool {
        self.settled.is_empty() && self.exact.is_empty()
    }

    pub fn list(&self) -> Vec<Settlement> {
        let general = self
            .settled
            .iter()
            .flat_map(|(part, actions)| actions.iter().map(move |(action, time)| done(part, *action, *time)));
        general.chain(self.exact.iter().cloned()).collect()
    }

    pub fn times_mut(&mut self) -> impl Iterator<Item = &mut Time> {
        let general = self.settled.values_mut().flat_map(BTreeMap::values_mut);
        general.chain(self.exact.iter_mut().flat_map(|exact| &mut exact.time))
    }

    pub fn covers(&self, need: &Need) -> bool {
        let (part, time) = (part_of(need), last_at(need));
        let mut general = [part, ""].into_iter().filter_map(|part| self.settled.get(part)).flatten();
        general.any(|(action, done_at)| *action >= need.action() && *done_at >= time)
            || self.exact.iter().any(|exact| {
                (&*exact.part, &exact.code, exact.action, exact.severity)
                    == (part, &need.code, need.action, need.severity)
                    && exact.time >= Some(time)
            })
    }

    /// Whether a need of the same part and action has been ended since, whatever its code.
    pub fn has_ended_its_like(&self, need: &Need) -> bool {
        let is_alike = |exact: &&Settlement| exact.part == part_of(need) && exact.action == need.action;
        self.exact.iter().filter(is_alike).any(|exact| exact.time >= Some(last_at(need)))
    }

    /// Says whether it was news.
    pub fn add(&mut self, settlement: Settlement) -> bool {
        let time = settlement.time.unwrap_or_default();
        if settlement.is_exact() {
            let is_same = |old: &Settlement| Settlement { time: settlement.time, ..old.clone() } == settlement;
            if self.exact.iter().any(|old| old.time >= settlement.time && is_same(old)) {
                return false;
            }
            self.exact.retain(|old| !is_same(old));
            self.exact.push(settlement);
            self.exact.drain(..self.exact.len().saturating_sub(MOST_EXACT));
            return true;
        }
        let known = self.settled.get(&settlement.part);
        if known.and_then(|actions| actions.get(&settlement.action())).is_some_and(|last| *last >= time) {
            return false;
        }
        if known.is_none() && self.settled.len() >= MOST_PARTS {
            let latest = |part: &&String| self.settled[*part].values().max();
            let oldest = self.settled.keys().min_by_key(latest).cloned().unwrap_or_default();
            self.settled.remove(&oldest);
        }
        self.settled.entry(settlement.part.clone()).or_default().insert(settlement.action(), time);
        true
    }

    /// Says whether another boot came before this one. The reboot has then settled all that a lesser action did.
    pub fn boot(&mut self, boot_id: &str) -> bool {
        if self.boot_id == boot_id {
            return false;
        }
        let is_reboot = !std::mem::replace(&mut self.boot_id, boot_id.to_owned()).is_empty();
        if is_reboot {
            self.exact.retain(|exact| exact.action() > Action::RebootNode);
            self.settled.values_mut().for_each(|actions| actions.retain(|action, _| *action > Action::RebootNode));
            self.settled.retain(|_, actions| !actions.is_empty());
        }
        is_reboot
    }
}
