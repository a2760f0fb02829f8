//! How a value's rate compares with that of other nodes. Every ratio that is shown comes from here.

use faultline_proto::{RateRatio, Time};

use super::{
    episodes::Episodes,
    evidence::{likelihood_ratio, ratios},
};
use crate::census::{Topic, ValueId};

/// A ratio is ruled out when "no difference" explains the episodes this many times better. That is a sequential
/// test: a version at or above the ratio passes at most 1 time in 20, however often the gate is asked.
const RULED_OUT: f64 = 20.0;
/// Half the 95% point of chi-squared with one degree of freedom.
const INTERVAL_DROP: f64 = 1.920_729;
/// The widest ratio that is looked at, either way.
const WIDEST: f64 = 1e5;

/// Episodes that could have fallen on either side: whether each fell on the value, and the chance of that.
pub struct Contest {
    pub topic: Topic,
    draws: Vec<(bool, f64)>,
}

impl Contest {
    /// Against one other value, or else against all others.
    pub fn new(episodes: &Episodes, topic: Topic, value: ValueId, baseline: Option<ValueId>, since: Time) -> Self {
        let draws = episodes.since(topic, since).filter_map(|(_, episode)| {
            let own = episode.evidence(value).filter(|own| own.chance() < 1.0)?;
            let Some(baseline) = baseline else { return Some((own.is_hit(), own.chance())) };
            let other = episode.share(baseline).filter(|other| own.is_hit() || other.is_hit())?;
            Some((own.is_hit(), own.chance() / (own.chance() + other.chance())))
        });
        Self { topic, draws: draws.collect() }
    }

    pub fn len(&self) -> usize {
        self.draws.len()
    }

    pub fn hits(&self) -> usize {
        self.draws.iter().filter(|(is_hit, _)| *is_hit).count()
    }

    /// How many would be on the value if it made no difference.
    pub fn expected(&self) -> f64 {
        self.draws.iter().fold(0.0, |sum, (_, chance)| sum + chance)
    }

    pub fn evidence_of_worse(&self) -> f64 {
        let ratios = ratios(self.topic);
        ratios.iter().map(|&ratio| self.support(ratio).exp()).sum::<f64>() / ratios.len() as f64
    }

    /// The log-evidence still lacking to rule out a ratio. At or below zero, it is ruled out.
    pub fn lacking(&self, ratio: f64) -> f64 {
        RULED_OUT.ln() + self.support(ratio)
    }

    /// The least ratio that is ruled out once there is this much more log-evidence against each.
    pub fn least_ruled_out(&self, more: impl Fn(f64) -> f64) -> Option<f64> {
        let is_open = |ratio| self.lacking(ratio) > more(ratio);
        (!is_open(WIDEST)).then(|| boundary(1.0, WIDEST, is_open))
    }

    /// The likeliest ratio with its 95% likelihood interval. One made-up episode, shared out evenly, keeps both finite
    /// when all real ones fell on one side.
    pub fn ratio(&self) -> Option<RateRatio> {
        let (hits, expected) = (self.hits(), self.expected());
        let usual = Some(expected / self.len() as f64).filter(|_| !self.draws.is_empty())?;
        let support = |ratio| self.support(ratio) - evidence_per_episode(ratio, usual);
        let chances = || self.draws.iter().map(|&(_, chance)| chance).chain([usual]);
        let hits_at = |ratio| chances().map(|chance| chance * likelihood_ratio(ratio, true, chance)).sum::<f64>();
        let best = boundary(1.0 / WIDEST, WIDEST, |ratio| hits_at(ratio) < hits as f64 + usual);
        let floor = support(best) - INTERVAL_DROP;
        let or_zero = |ratio| if hits > 0 { ratio } else { 0.0 };
        Some(RateRatio {
            value: or_zero(best),
            low: or_zero(boundary(1.0 / WIDEST, best, |ratio| support(ratio) < floor)),
            high: boundary(best, WIDEST, |ratio| support(ratio) > floor),
            kind: self.topic.name().to_owned(),
            episodes: hits as u64,
            other_episodes: (self.len() - hits) as u64,
            expected_episodes: expected,
        })
    }

    /// The log-likelihood of a ratio, less that of no difference.
    fn support(&self, ratio: f64) -> f64 {
        let factor = |&(is_hit, chance): &(bool, f64)| likelihood_ratio(ratio, is_hit, chance);
        // Logarithms are slow, and this many factors cannot overflow.
        self.draws.chunks(32).map(|draws| draws.iter().map(factor).product::<f64>().ln()).sum()
    }
}

/// The log-evidence against a ratio that one episode brings on average, if there is no difference.
pub fn evidence_per_episode(ratio: f64, chance: f64) -> f64 {
    (1.0 - chance + chance * ratio).ln() - chance * ratio.ln()
}

/// The ratio between two others at which `is_below` turns false, to three figures.
fn boundary(mut low: f64, mut high: f64, is_below: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..16 {
        let middle = (low * high).sqrt();
        *(if is_below(middle) { &mut low } else { &mut high }) = middle;
    }
    format!("{high:.2e}").parse().unwrap_or(high)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contest(draws: Vec<(bool, f64)>) -> Contest {
        Contest { topic: Topic::All, draws }
    }

    #[test]
    fn with_equal_chances_the_estimate_is_the_ratio_of_the_counts() {
        let ratio = contest([vec![(true, 0.5); 300], vec![(false, 0.5); 100]].concat()).ratio().unwrap();
        // The normal approximation is 3 * exp(±1.96 * sqrt(1/300 + 1/100)).
        let errors = [ratio.value - 3.0, ratio.low - 2.39, ratio.high - 3.76];
        assert!(errors.iter().all(|error| error.abs() < 0.03), "{ratio:?}");
    }

    #[test]
    fn the_interval_holds_the_true_ratio_19_times_in_20() {
        let mut random = fastrand::Rng::with_seed(1);
        for (truth, episodes) in [(1.0, 60), (3.0, 30), (20.0, 12)] {
            let holds = |_: &usize| {
                let draw = |_| (random.f64() < 0.1 * likelihood_ratio(truth, true, 0.1), 0.1);
                let ratio = contest((0..episodes).map(draw).collect()).ratio().unwrap();
                (ratio.low..=ratio.high).contains(&truth)
            };
            let held = (0..400).filter(holds).count();
            assert!((365..=395).contains(&held), "{truth}: {held}");
        }
    }

    #[test]
    fn a_version_at_the_stated_ratio_seldom_passes_however_often_it_is_asked() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut passes = |true_chance: f64| {
            let mut contest = contest(Vec::new());
            (0..250).any(|_| {
                contest.draws.push((random.f64() < true_chance, 0.2));
                contest.lacking(2.0) <= 0.0
            })
        };
        assert!((0..200).filter(|_| passes(1.0 / 3.0)).count() <= 14);
        assert!((0..200).filter(|_| passes(0.2)).count() >= 190);
    }
}
