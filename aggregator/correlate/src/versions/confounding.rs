//! Tells apart values that are on the same nodes, by comparing within each level of the other.

use super::{
    episodes::RECENT,
    evidence::{Draw, Evidence, NOTABLE, with_allowance},
    tally::{Record, Tally},
};
use crate::census::{NodeSet, Topic, ValueId};

/// A value with less evidence of its own than this is no suspect, as one that every node has is not.
const LEAST_SUSPECT: f64 = 3.0;

/// The last 30 days' draws on a value, among the nodes that are alike in having each of `given` or not.
fn draws_given(value: ValueId, given: &[ValueId], topic: Topic, record: Record) -> Vec<Draw> {
    let Record { episodes, census, now, .. } = record;
    let known_since = |&id: &ValueId| census.values[id].known_since();
    let rivals = Vec::from_iter(census.rivals(value).into_iter().map(|group| census.groups[group].value));
    let start = given.iter().chain(&rivals).chain([&value]).map(known_since).fold(now - RECENT, Ord::max);
    let past = |&id: &ValueId| (id, census.values[id].nodes_from(start));
    let (mut own, mut levels) = (past(&value).1, Vec::from_iter(given.iter().map(past)));
    let mut others = Vec::from_iter(std::collections::BTreeSet::from_iter(rivals).iter().map(past));
    let mut alike = NodeSet::new();
    let draws = episodes.with_peers(topic, start).filter_map(|(time, episode, peers)| {
        let is_hit = episode.evidence(value)?.is_hit();
        alike.clone_from(peers);
        for (id, nodes) in &mut levels {
            match episode.is_on(*id) {
                true => alike.intersect_with(nodes.at(time)),
                false => alike.difference_with(nodes.at(time)),
            }
        }
        let with = alike.intersection_count(own.at(time)) + usize::from(is_hit);
        let present = others.iter_mut().filter(|(id, _)| episode.share(*id).is_some());
        let without = present.map(|(_, nodes)| alike.intersection_count(nodes.at(time))).sum::<usize>();
        let chance = with as f64 / (with + without + usize::from(!is_hit)) as f64;
        Some(Draw { time, model: episode.model, is_hit, chance })
    });
    draws.collect()
}

/// What the last 30 days show against a value once others are allowed for.
pub fn evidence_given(value: ValueId, given: &[ValueId], topic: Topic, record: Record) -> f64 {
    Evidence::of(value, topic, record.now - RECENT, draws_given(value, given, topic, record), record.census).value()
}

/// The same, by the standard that an alert must meet.
pub fn case_given(value: ValueId, given: &[ValueId], topic: Topic, record: Record) -> Evidence {
    let draws = draws_given(value, given, topic, record).into_iter();
    let draws = draws.map(|draw| Draw { chance: with_allowance(draw.chance, value, record.census), ..draw });
    Evidence::of(value, topic, record.now - RECENT, draws, record.census)
}

/// Whether the episodes follow `one` far better than they follow `other`.
pub fn clears(one: ValueId, other: ValueId, convicted: &[ValueId], topic: Topic, record: Record) -> bool {
    let beside = |value, given| evidence_given(value, &[convicted, &[given]].concat(), topic, record);
    beside(one, other) >= NOTABLE * beside(other, one).max(f64::MIN_POSITIVE)
}

/// The values that may be behind a tally's episodes, beyond those already `convicted`. The first is the one to name:
/// the driver if it is among them, and else the strongest.
pub fn suspects(tally: &Tally, convicted: &[ValueId], record: Record) -> Vec<ValueId> {
    let (first, topic) = (tally.value, tally.topic);
    let strength = |value| (value, evidence_given(value, convicted, topic, record));
    let others = tally.companions().into_iter().filter(|value| !convicted.contains(value)).map(strength);
    let others = others.filter(|&(it, own)| own >= LEAST_SUSPECT && !clears(first, it, convicted, topic, record));
    let all = Vec::from_iter(others.chain([strength(first)]));
    let is_cleared = |value| all.iter().any(|&(by, _)| by != value && clears(by, value, convicted, topic, record));
    let mut left = Vec::from_iter(all.iter().filter(|&&(value, _)| !is_cleared(value)));
    let is_driver = |value| record.census.attribute_of(value).is_driver();
    left.sort_by(|a, b| is_driver(b.0).cmp(&is_driver(a.0)).then(b.1.total_cmp(&a.1)));
    if left.is_empty() { vec![first] } else { left.into_iter().map(|&(value, _)| value).collect() }
}
