//! The labels that a node has from its cluster. Its states carry them, so they are stored and exported with those.

use std::collections::BTreeMap;

use faultline_proto::{Membership, NodeState, limits};

/// The latest claim to a node, with its labels.
#[derive(Clone, Default)]
pub struct Claim {
    pub membership: Option<Membership>,
    pub labels: BTreeMap<String, String>,
}

impl Claim {
    /// Goes by the claim's own time, since a heartbeat can overtake the state that brings a new one.
    pub(super) fn learn(&mut self, state: &NodeState) {
        let known = self.membership.as_ref().and_then(|known| known.time);
        if let Some(new) = state.membership.as_ref().filter(|new| new.time > known) {
            let labels = new.label_keys.iter().filter_map(|key| Some((key.clone(), state.labels.get(key)?.clone())));
            *self = Self { membership: Some(new.clone()), labels: labels.collect() };
        }
    }

    /// Replaces any claim that the state has.
    pub fn put_on(&self, state: &mut NodeState) {
        for key in state.membership.take().into_iter().flat_map(|old| old.label_keys) {
            state.labels.remove(&key);
        }
        let Some(membership) = &self.membership else { return };
        let new = self.labels.keys().filter(|key| !state.labels.contains_key(*key));
        let label_keys: Vec<String> = new.take(limits::LABELS.saturating_sub(state.labels.len())).cloned().collect();
        state.labels.extend(label_keys.iter().map(|key| (key.clone(), self.labels[key].clone())));
        state.membership = Some(Membership { label_keys, ..membership.clone() });
    }
}

#[cfg(test)]
mod tests {
    use faultline_proto::Time;

    use super::*;

    fn labels(text: &str) -> BTreeMap<String, String> {
        text.split(' ').filter_map(|it| it.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect()
    }

    fn claimed(state: &NodeState, seconds: i64, text: &str) -> NodeState {
        let membership = Some(Membership { time: Some(Time::from_seconds(seconds)), ..Membership::default() });
        let mut state = state.clone();
        Claim { membership, labels: labels(text) }.put_on(&mut state);
        state
    }

    #[test]
    fn the_latest_claim_adds_to_the_agents_own_labels() {
        let own = NodeState { labels: labels("rack=own"), ..NodeState::default() };
        let first = claimed(&own, 1, "rack=r1 zone=a pool=x");
        let second = claimed(&first, 2, "zone=b");
        assert_eq!((&first.labels, &second.labels), (&labels("rack=own zone=a pool=x"), &labels("rack=own zone=b")));

        let (mut claim, mut heartbeat) = (Claim::default(), own);
        [&second, &first].into_iter().for_each(|state| claim.learn(state));
        claim.put_on(&mut heartbeat);
        assert_eq!(heartbeat, second);
    }
}
