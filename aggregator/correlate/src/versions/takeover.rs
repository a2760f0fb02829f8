//! Compares before with after, once an upgrade has left no nodes to compare with.

use std::{collections::BTreeMap, time::Duration};

use faultline_proto::Time;
use serde::{Deserialize, Serialize};

use super::{
    episodes::{Episode, Episodes},
    evidence::RATIOS,
};
use crate::{
    census::{AttributeId, Census, GroupId, ModelId, Topic, ValueId},
    span::days,
};

pub const BASELINE: Duration = days(28);
const WATCHED: Duration = days(14);
const LEAST_BASELINE_DAYS_A_NODE: f64 = 7.0;
/// The rate may drift by this factor before anything counts against the value.
const DRIFT: f64 = 2.0;

/// One value's passing 90% of one model's nodes.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Takeover {
    time: Time,
    group: GroupId,
    node_days_before: f64,
    /// Before and after.
    episodes: BTreeMap<Topic, [u32; 2]>,
}

/// One topic on one model, on other values before a takeover and on the new one since.
pub struct BeforeAndAfter {
    pub model: ModelId,
    pub time: Time,
    pub episodes_before: u32,
    pub node_days_before: f64,
    pub episodes_after: u32,
    pub node_days_after: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Takeovers(BTreeMap<(ModelId, AttributeId), Takeover>);

impl Takeovers {
    /// Looks at a group that a node has joined or left.
    pub fn review(&mut self, changed: GroupId, census: &Census, episodes: &Episodes, now: Time) {
        let (model, attribute) = (census.groups[changed].model, census.values[census.groups[changed].value].attribute);
        if census.attributes[attribute].values.len() < 2 {
            return;
        }
        let mut groups = Vec::from_iter(census.groups_by(model, attribute));
        let nodes = f64::from(census.installed(&groups));
        let share = |group: GroupId| f64::from(census.groups[group].installed) / nodes;
        if self.0.get(&(model, attribute)).is_some_and(|takeover| share(takeover.group) >= 0.5) {
            return;
        }
        self.0.remove(&(model, attribute));
        let Some(place) = groups.iter().position(|&group| share(group) > 0.9) else { return };
        let group = groups.swap_remove(place);
        let node_days_before = census.node_days(&groups, now - BASELINE, now);
        if node_days_before < LEAST_BASELINE_DAYS_A_NODE * nodes {
            return;
        }
        let was_on_another = |(_, episode): &(Time, &Episode)| {
            episode.model == model && groups.iter().any(|&other| episode.is_on(census.groups[other].value))
        };
        let before = |topic| (topic, [episodes.since(topic, now - BASELINE).filter(was_on_another).count() as u32, 0]);
        let episodes = episodes.topics().map(before).collect();
        self.0.insert((model, attribute), Takeover { time: now, group, node_days_before, episodes });
    }

    pub fn count(&mut self, topic: Topic, episode: &Episode, census: &Census) {
        for (_, takeover) in self.0.range_mut((episode.model, 0)..(episode.model + 1, 0)) {
            if episode.is_on(census.groups[takeover.group].value) {
                takeover.episodes.entry(topic).or_default()[1] += 1;
            }
        }
    }

    /// The value's takeovers that are still being watched.
    pub fn of(&self, value: ValueId, topic: Topic, census: &Census, now: Time) -> Vec<BeforeAndAfter> {
        let own = self.0.iter().filter(|(_, it)| census.groups[it.group].value == value && now < it.time + WATCHED);
        own.map(|(&(model, _), takeover)| {
            let [episodes_before, episodes_after] = takeover.episodes.get(&topic).copied().unwrap_or_default();
            let (time, node_days_before) = (takeover.time, takeover.node_days_before);
            let node_days_after = census.node_days(&[takeover.group], time, now);
            BeforeAndAfter { model, time, episodes_before, node_days_before, episodes_after, node_days_after }
        })
        .collect()
    }
}

/// The evidence that the rate rose by more than [`DRIFT`].
pub fn evidence_of_rise(models: &[BeforeAndAfter]) -> f64 {
    if models.is_empty() {
        return 1.0;
    }
    let log_factor = |model: &BeforeAndAfter, ratio: f64| {
        let (before, after) = (f64::from(model.episodes_before), f64::from(model.episodes_after));
        let exposure = |ratio: f64| model.node_days_before + DRIFT * ratio * model.node_days_after;
        after * ratio.ln() + (before + after + 1.0) * (exposure(1.0) / exposure(ratio)).ln()
    };
    let factor = |ratio: f64| models.iter().map(|model| log_factor(model, ratio)).sum::<f64>().exp();
    RATIOS.map(factor).iter().sum::<f64>() / RATIOS.len() as f64
}
