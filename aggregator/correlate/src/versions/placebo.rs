//! How the nodes that have a value today did in the 28 days before it existed.

use super::{
    contest::Contest,
    takeover::BASELINE,
    tally::{Record, Tally},
};
use crate::{
    census::{Topic, ValueId},
    span::days,
};

pub struct Placebo {
    pub topic: Topic,
    pub on_its_nodes: usize,
    pub on_comparable: usize,
    /// Infinite if only its nodes had any episode.
    rate_ratio: f64,
}

impl Placebo {
    /// The record by which the nodes were so much worse already as to explain the present, if there is one.
    /// That of all kinds is longer, and speaks for a kind too rare to have its own.
    pub fn objection(tally: &Tally, record: Record) -> Option<Self> {
        let present = Contest::new(record.episodes, tally.topic, tally.value, None, record.now - days(14)).ratio()?;
        let counts = [tally.hits.len(), tally.draws.len() - tally.hits.len()];
        let is_pooled_too = tally.topic.kind().is_none_or(|kind| Topic::All.covers(kind));
        let topics = [tally.topic].into_iter().chain(is_pooled_too.then_some(Topic::All));
        topics.map(|topic| Self::new(tally.value, topic, record)).find(|it| it.explains(present.value, counts))
    }

    fn new(value: ValueId, topic: Topic, Record { episodes, census, fleet, .. }: Record) -> Self {
        let about = &census.values[value];
        let (mut for_it, mut against, mut on_its_nodes, mut on_comparable) = (0.0, 0.0, 0, 0);
        let before = episodes.since(topic, about.first_seen - BASELINE);
        for (_, episode) in before.take_while(|&(time, _)| time < about.first_seen) {
            let Some(member) = fleet.id(&episode.node).map(|id| &census.members[id]) else { continue };
            let today = member.held().find(|held| census.values[held.value].attribute == about.attribute);
            let Some((today, model)) = today.zip(member.model) else { continue };
            let Some(own) = census.find_group(model, value) else { continue };
            let all = census.installed(&Vec::from_iter(census.groups_by(model, about.attribute)));
            let share = f64::from(census.groups[own].installed) / f64::from(all);
            // The two sides of a Mantel-Haenszel rate ratio.
            if today.value == value {
                (for_it, on_its_nodes) = (for_it + 1.0 - share, on_its_nodes + 1);
            } else {
                (against, on_comparable) = (against + share, on_comparable + 1);
            }
        }
        Self { topic, on_its_nodes, on_comparable, rate_ratio: if for_it > 0.0 { for_it / against } else { 0.0 } }
    }

    /// The present ratio rests on these counts of episodes on the value and off it. To be news it must have doubled,
    /// and by more than two standard errors.
    fn explains(&self, present_ratio: f64, present_counts: [usize; 2]) -> bool {
        let counts = present_counts.into_iter().chain([self.on_its_nodes, self.on_comparable]);
        let error = counts.map(|count| 1.0 / (count as f64 + 0.5)).sum::<f64>().sqrt();
        let least_rise = (2.0 * error).exp().max(2.0);
        self.on_its_nodes >= 5 && self.rate_ratio >= 2.0 && present_ratio < least_rise * self.rate_ratio
    }
}
