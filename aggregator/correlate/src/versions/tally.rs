//! One topic's last 30 days, as they bear on one value.

use faultline_proto::Time;

use super::{
    episodes::{Episode, Episodes, RECENT},
    evidence::Draw,
};
use crate::{
    census::{Census, GroupId, Topic, ValueId},
    fleet::Fleet,
    words::ranked,
};

const LEAST_EPISODES: usize = 3;

/// Everything that a judgement may read.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub episodes: &'a Episodes,
    pub census: &'a Census,
    pub fleet: &'a Fleet,
    pub now: Time,
}

pub struct Tally<'a> {
    pub value: ValueId,
    pub topic: Topic,
    /// The episodes that it had or could have had, oldest first.
    pub draws: Vec<(Draw, &'a Episode)>,
    /// Those that it had.
    pub hits: Vec<&'a Episode>,
}

impl<'a> Tally<'a> {
    pub fn new(value: ValueId, topic: Topic, record: Record<'a>) -> Self {
        let draws = record.episodes.since(topic, record.now - RECENT).filter_map(|(time, episode)| {
            let share = episode.evidence(value)?;
            Some((Draw { time, model: episode.model, is_hit: share.is_hit(), chance: share.chance() }, episode))
        });
        let draws = Vec::from_iter(draws);
        let hits = draws.iter().filter(|(draw, _)| draw.is_hit).map(|&(_, episode)| episode).collect();
        Self { value, topic, draws, hits }
    }

    /// How many it would have had if it made no difference.
    pub fn expected(&self) -> f64 {
        self.draws.iter().fold(0.0, |sum, (draw, _)| sum + draw.chance)
    }

    /// Whether it has had enough for a verdict, with neither one rack nor one user behind most of them.
    pub fn is_widespread(&self, census: &Census) -> bool {
        let is_spread = |name: fn(&Episode) -> Option<&str>| {
            let names = ranked(self.hits.iter().filter_map(|episode| name(episode)));
            names.first().is_none_or(|&(_, most)| 2 * most <= self.hits.len())
        };
        self.hits.len() >= LEAST_EPISODES
            && (is_a_rack(self.value, census) || is_spread(|episode| episode.rack.as_deref()))
            && is_spread(|episode| episode.owner.as_deref())
    }

    /// Whether hardly any comparable node had another value at most of its episodes.
    pub fn is_unmatched(&self) -> bool {
        2 * self.draws.iter().filter(|(draw, _)| draw.is_hit && draw.chance > 0.9).count() > self.hits.len()
    }

    /// The values of other attributes that over half of its episodes were on too.
    pub fn companions(&self) -> Vec<ValueId> {
        let counts = ranked(self.hits.iter().flat_map(|episode| episode.values()));
        let common = counts.into_iter().filter(|&(value, count)| value != self.value && 2 * count > self.hits.len());
        common.map(|(value, _)| value).collect()
    }
}

/// Whether the site tests its racks, and this is one.
pub fn is_a_rack(value: ValueId, census: &Census) -> bool {
    *census.attribute_of(value).name == *"rack"
}

/// What an alert is about: the kind with over half of the value's excess episodes, or else all kinds.
pub fn headline(value: ValueId, topic: Topic, record: Record) -> Topic {
    if topic.kind().is_some_and(|kind| !Topic::All.covers(kind)) {
        return topic;
    }
    let excess = |kind| {
        let tally = Tally::new(value, Topic::Kind(kind), record);
        // Less its usual scatter, or a chatty kind's noise would outweigh a rare kind's signal.
        (tally.topic, (tally.hits.len() as f64 - tally.expected() - tally.expected().sqrt()).max(0.0))
    };
    let pooled = if topic == Topic::Stopping { topic } else { Topic::All };
    let kinds = Vec::from_iter(record.episodes.kinds().filter(|&kind| pooled.covers(kind)).map(excess));
    let total: f64 = kinds.iter().map(|(_, excess)| excess).sum();
    let most = kinds.into_iter().find(|(_, excess)| 2.0 * excess > total);
    most.map_or(if total > 0.0 { pooled } else { topic }, |(topic, _)| topic)
}

/// Whether far more of the value's nodes than of comparable ones had the fault in the last 7 days. Nodes that never
/// get a week's rest have no episodes, so the worst regression would otherwise look as if it had ended.
pub fn is_rife(value: ValueId, topic: Topic, census: &Census) -> bool {
    let at_risk = census.at_risk(topic);
    let count = |groups: &[GroupId]| {
        let sets = groups.iter().map(|&group| &census.groups[group]);
        let sets = sets.map(|group| &census.values[group.value].nodes & &census.models[group.model].nodes);
        let (nodes, rested) =
            (census.serving(groups), sets.map(|nodes| nodes.intersection_count(&at_risk)).sum::<usize>());
        (f64::from(nodes) - rested as f64, f64::from(nodes))
    };
    let ((hit, nodes), (rivals_hit, rivals)) = (count(&census.values[value].groups), count(&census.rivals(value)));
    // The made-up node makes a quarter the usual share when there are no others.
    let expected = nodes * (rivals_hit + 0.25) / (rivals + 1.0);
    hit >= LEAST_EPISODES as f64 && hit > 2.0 * expected
}
