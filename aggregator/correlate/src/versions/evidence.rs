//! The running evidence that one value causes one topic of faults.
//!
//! This is a stratified log-rank test that may be read at any time, restarted as a change detector. If the value
//! makes no difference, each factor has mean 1, so the evidence grows by about 1 a month however often it is read.

use std::time::Duration;

use faultline_model::{KindExt, kinds::Area};
use faultline_proto::{Kind, Time};
use serde::{Deserialize, Serialize};

use crate::{
    census::{Census, ModelId, Topic, ValueId},
    span::{days, in_days},
};

/// The rate ratios that are bet on.
pub const RATIOS: [f64; 4] = [2.0, 5.0, 20.0, 100.0];
/// Those for several kinds together. A larger rise shows in one kind first.
const POOLED_RATIOS: [f64; RATIOS.len()] = [2.0, 3.0, 5.0, 10.0];
/// Evidence that is worth a second look, though far from an alert.
pub const NOTABLE: f64 = 20.0;
/// The rest goes to the single models, since a version can break just one.
const ALL_MODELS_WEIGHT: f64 = 0.7;
/// Evidence stops at this multiple of the threshold, so that it can fall again.
pub const CEILING: f64 = 1000.0;
pub const LEAST_THRESHOLD: f64 = 600.0;
const MONTH: Duration = days(30);
/// How much worse the nodes of a value that was never rolled out may be by their own luck.
const LUCK: f64 = 1.5;

/// The evidence at which an alert fires. It grows with the number of tests. Drivers have one half of the budget for
/// false pages, and all other attributes share the other.
pub fn threshold(value: ValueId, census: &Census) -> f64 {
    let kinds = Kind::ALL.iter().filter(|kind| kind.info().area != Area::Ending).count();
    let attribute = census.attribute_of(value);
    let varied = || census.attributes.iter().filter(|it| !it.is_driver() && it.live > 1).count().max(1);
    let tests = (kinds + 1) * attribute.live * if attribute.is_driver() { 1 } else { varied() };
    LEAST_THRESHOLD.max(10.0 * tests as f64)
}

/// The chance to hold a value to. One that came with its nodes has no earlier record to be checked against, and bad
/// boards cluster by chance.
pub fn with_allowance(chance: f64, value: ValueId, census: &Census) -> f64 {
    let is_allowed = census.values[value].is_static() && !census.attribute_of(value).is_driver();
    if is_allowed { chance * likelihood_ratio(LUCK, true, chance) } else { chance }
}

pub fn ratios(topic: Topic) -> [f64; RATIOS.len()] {
    if topic.kind().is_some() { RATIOS } else { POOLED_RATIOS }
}

/// How much likelier an episode is to fall where it did if the value multiplies the rate by `ratio`.
pub fn likelihood_ratio(ratio: f64, is_hit: bool, chance: f64) -> f64 {
    (if is_hit { ratio } else { 1.0 }) / (1.0 - chance + chance * ratio)
}

/// One episode, as it bears on one value.
#[derive(Debug, Clone, Copy)]
pub struct Draw {
    pub time: Time,
    pub model: ModelId,
    pub is_hit: bool,
    pub chance: f64,
}

type Bets = [f64; RATIOS.len()];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Evidence {
    topic: Topic,
    updated: Time,
    all_models: Bets,
    /// For each model on which the value has been weighed.
    models: Vec<(ModelId, Bets)>,
    /// What a model that has not been weighed yet has by now.
    unweighed: f64,
}

impl Evidence {
    /// Of a value that appears at `start`.
    pub fn new(topic: Topic, start: Time) -> Self {
        Self::from(topic, start, 1.0)
    }

    /// Of a value that was there before `start`, and is taken to have been harmless until then.
    pub fn afresh(topic: Topic, start: Time) -> Self {
        Self::from(topic, start, 0.0)
    }

    /// What these draws alone show, which are from `start` on.
    pub fn of(
        value: ValueId,
        topic: Topic,
        start: Time,
        draws: impl IntoIterator<Item = Draw>,
        census: &Census,
    ) -> Self {
        let first_seen = census.values[value].first_seen;
        let mut evidence = if first_seen >= start { Self::new(topic, first_seen) } else { Self::afresh(topic, start) };
        draws.into_iter().for_each(|draw| evidence.weigh(draw, f64::MAX.sqrt()));
        evidence
    }

    fn from(topic: Topic, updated: Time, stake: f64) -> Self {
        Self { topic, updated, all_models: [stake; RATIOS.len()], models: Vec::new(), unweighed: stake }
    }

    pub fn value(&self) -> f64 {
        let mean = |bets: &Bets| bets.iter().sum::<f64>() / RATIOS.len() as f64;
        let models: f64 = self.models.iter().map(|(_, bets)| mean(bets)).sum();
        match self.models.len() {
            0 => mean(&self.all_models),
            count => ALL_MODELS_WEIGHT * mean(&self.all_models) + (1.0 - ALL_MODELS_WEIGHT) * models / count as f64,
        }
    }

    pub fn weigh(&mut self, Draw { time, model, is_hit, chance }: Draw, ceiling: f64) {
        if self.models.iter().all(|&(known, _)| known != model) {
            self.models.push((model, [self.unweighed.min(1.0); RATIOS.len()]));
        }
        let restart = in_days(time.since(self.updated).min(MONTH)) / in_days(MONTH);
        (self.updated, self.unweighed) = (time, self.unweighed + restart);
        let factors = ratios(self.topic).map(|ratio| likelihood_ratio(ratio, is_hit, chance));
        let models = self.models.iter_mut().map(|(own, bets)| (*own == model, bets));
        for (is_at_stake, bets) in models.chain([(true, &mut self.all_models)]) {
            for (bet, factor) in bets.iter_mut().zip(factors) {
                *bet = ((*bet + restart) * if is_at_stake { factor } else { 1.0 }).min(ceiling);
            }
        }
    }
}
