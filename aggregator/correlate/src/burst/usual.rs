//! How many nodes it takes for a burst to be more than one kind's usual run of faults.

use std::{collections::VecDeque, time::Duration};

use faultline_proto::Time;
use serde::{Deserialize, Serialize};
use statrs::distribution::{DiscreteCDF, Poisson};

use super::WINDOW;
use crate::span::{days, in_days};

pub const LEAST_NODES: usize = 3;
/// How many bursts of one kind chance alone may bring in a month.
const CHANCE_BURSTS: f64 = 0.02;
/// Rates swing with the time of day and the mix of jobs.
const SWING: f64 = 1.5;
/// The time over which the usual rate forgets.
const MEMORY: Duration = days(7);
const MONTH: Duration = days(30);
const SIZES_KEPT: usize = 64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Usual {
    /// Arrivals so far, each fading with [`MEMORY`].
    weight: f64,
    updated: Time,
    /// When recent bursts ended, and their sizes.
    sizes: VecDeque<(Time, usize)>,
}

impl Usual {
    pub fn count_arrival(&mut self, now: Time) {
        self.weight = self.weight * fading(now.since(self.updated)) + 1.0;
        self.updated = self.updated.max(now);
    }

    pub fn count_burst(&mut self, size: usize, now: Time) {
        self.sizes.retain(|&(ended, _)| now < ended + MONTH);
        self.sizes.truncate(SIZES_KEPT - 1);
        self.sizes.push_front((now, size));
    }

    /// Arrivals a day, for a history that began at `start`.
    pub fn daily_rate(&self, start: Time, now: Time) -> f64 {
        let observed = in_days(MEMORY) * (1.0 - fading(now.since(start).max(days(1))));
        self.weight * fading(now.since(self.updated)) / observed
    }

    /// The size that bursts have reached twice in the last month.
    pub fn familiar_size(&self, now: Time) -> usize {
        let recent = self.sizes.iter().filter(|&&(ended, _)| now < ended + MONTH);
        recent.fold([0, 0], |[first, second], &(_, size)| [first.max(size), second.max(first.min(size))])[1]
    }
}

fn fading(age: Duration) -> f64 {
    (-in_days(age) / in_days(MEMORY)).exp()
}

/// The fewest nodes in one window that chance would hardly ever bring, among this many with this daily rate.
pub fn threshold(nodes: u32, daily_rate: f64) -> usize {
    let floor = LEAST_NODES + [500, 2000, 8000].iter().filter(|&&size| nodes >= size).count();
    let ceiling = (nodes as usize).max(floor);
    let (mean, monthly) = (SWING * daily_rate * in_days(WINDOW), SWING * daily_rate * in_days(MONTH));
    // An arrival makes a burst of `size` if it finds all the others in its window.
    let chance = |size: usize| Poisson::new(mean).map_or(0.0, |others| others.sf(size as u64 - 2));
    (floor.max(mean as usize)..ceiling).find(|&size| monthly * chance(size) <= CHANCE_BURSTS).unwrap_or(ceiling)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_grows_with_the_fleet_and_the_usual_rate() {
        let cases = [(3, 0.0), (100, 1.0), (1000, 1.3), (1000, 10.0), (10_000, 13.0), (10_000, 100.0), (4, 90.0)];
        assert_eq!(cases.map(|(nodes, rate)| threshold(nodes, rate)), [3, 3, 4, 5, 6, 10, 4]);
    }
}
