//! The running evidence on every value and topic.

use std::time::Duration;

use std::collections::BTreeMap;

use faultline_proto::{EvidencePoint, EvidenceTrail, Time};
use serde::{Deserialize, Serialize};

use super::{
    episodes::{Episode, RECENT},
    evidence::{CEILING, Draw, Evidence, NOTABLE, threshold, with_allowance},
};
use crate::census::{Census, DRIVERS, Topic, ValueId};

const TRAIL_POINTS: usize = 96;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cell {
    /// From comparing like with like.
    pub evidence: Evidence,
    /// For a driver, from comparing all of the vendor's nodes, whatever their model.
    pub crude: Option<Evidence>,
    /// Which tests were over the threshold at the last judgement, and until when that judgement stands.
    pub judged: Option<([bool; 3], Time)>,
    /// Since the evidence was last under 1.
    trail: Vec<(Time, f64)>,
}

impl Cell {
    fn new(evidence: Evidence, start: Time) -> Self {
        Self { trail: vec![(start, evidence.value())], evidence, crude: None, judged: None }
    }

    pub fn trail(&self, since: Time, threshold: f64) -> EvidenceTrail {
        let points = self.trail.iter().filter(|&&(time, _)| time >= since);
        EvidenceTrail {
            threshold,
            points: points.map(|&(time, value)| EvidencePoint { time: Some(time), value }).collect(),
        }
    }

    fn mark(&mut self, now: Time, is_hit: bool) {
        let value = self.evidence.value();
        if value < 1.0 {
            self.trail.clear();
        } else if self.trail.len() >= TRAIL_POINTS {
            self.trail = self.trail.iter().copied().step_by(2).filter(|&(time, _)| time + 2 * RECENT > now).collect();
        }
        if is_hit || self.trail.last().is_none_or(|&(time, _)| time + Duration::from_hours(6) < now) {
            self.trail.push((now, value));
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cells(BTreeMap<ValueId, BTreeMap<Topic, Cell>>);

impl Cells {
    pub fn get(&self, value: ValueId, topic: Topic) -> Option<&Cell> {
        self.0.get(&value)?.get(&topic)
    }

    pub fn of(&self, value: ValueId) -> impl Iterator<Item = (Topic, &Cell)> {
        self.0.get(&value).into_iter().flatten().map(|(&topic, cell)| (topic, cell))
    }

    pub fn entry(&mut self, value: ValueId, topic: Topic, census: &Census) -> &mut Cell {
        let start = census.values[value].first_seen;
        self.0.entry(value).or_default().entry(topic).or_insert_with(|| Cell::new(Evidence::new(topic, start), start))
    }

    /// Takes an episode, which the census has not noted yet.
    pub fn weigh(&mut self, topic: Topic, time: Time, episode: &Episode, census: &Census) {
        let mut ceilings = vec![None; census.attributes.len()];
        for share in episode.shares.iter().filter(|share| share.is_evidence() && share.chance() < 1.0) {
            let (value, is_hit) = (share.value(), share.is_hit());
            let ceiling =
                ceilings[census.values[value].attribute].get_or_insert_with(|| CEILING * threshold(value, census));
            let chance = with_allowance(share.chance(), value, census);
            let cell = self.entry(value, topic, census);
            cell.evidence.weigh(Draw { time, model: episode.model, is_hit, chance }, *ceiling);
            cell.mark(time, is_hit);
        }
        if census.models.len() > 1 && topic.kind().is_some() {
            self.weigh_across_models(topic, time, episode, census);
        }
    }

    fn weigh_across_models(&mut self, topic: Topic, time: Time, episode: &Episode, census: &Census) {
        let Some(own) = episode.values().find(|&value| census.values[value].attribute == DRIVERS) else { return };
        let (at_risk, ceiling) = (census.at_risk(topic), CEILING * threshold(own, census));
        let drivers = census.attributes[DRIVERS].values.iter().map(|&id| (id, &census.values[id]));
        let drivers = drivers.filter(|(_, it)| it.installed > 0 && it.vendor == census.values[own].vendor);
        let counts = Vec::from_iter(drivers.map(|(id, it)| (id, at_risk.intersection_count(&it.nodes))));
        let total: usize = counts.iter().map(|(_, nodes)| nodes).sum();
        for (driver, nodes) in counts {
            if nodes > 0 && episode.share(driver).is_none_or(|share| share.is_evidence()) {
                let start = census.values[driver].first_seen;
                let crude = self.entry(driver, topic, census).crude.get_or_insert_with(|| Evidence::new(topic, start));
                crude.weigh(
                    Draw { time, model: 0, is_hit: driver == own, chance: nodes as f64 / total as f64 },
                    ceiling,
                );
            }
        }
    }

    /// Puts in place of a cell's evidence what is left of it once something else is allowed for.
    pub fn replace(&mut self, value: ValueId, topic: Topic, evidence: Evidence, now: Time) {
        self.0.entry(value).or_default().insert(topic, Cell::new(evidence, now));
    }

    /// Starts over, after the faults have stopped.
    pub fn reset(&mut self, value: ValueId, now: Time) {
        let cells = self.0.get_mut(&value).into_iter().flatten();
        cells.for_each(|(&topic, cell)| *cell = Cell::new(Evidence::afresh(topic, now), now));
    }

    /// Keeps, of a value that no node has, only what would matter if it came back.
    pub fn prune(&mut self, value: ValueId) {
        self.0.entry(value).or_default().retain(|_, cell| cell.evidence.value() >= NOTABLE);
    }
}
