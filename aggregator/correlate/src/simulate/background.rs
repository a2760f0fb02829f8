//! The faults that a fleet has when nothing is wrong with any version.

use fastrand::Rng;
use faultline_model::KindExt;
use faultline_proto::{Job, Kind};

use super::world::{Machine, ROLLOUT, World, exponential, normal};

pub const CHATTY: Kind = Kind::EccCorrectable;
pub const COMMON: Kind = Kind::GpuLost;
pub const RARE: Kind = Kind::EccUncorrectable;
pub const JOBS: Kind = Kind::IllegalAddress;
/// Faults per 1,000 node-days.
pub const RATES: [(Kind, f64); 4] = [(CHATTY, 10.0), (COMMON, 1.3), (RARE, 0.15), (JOBS, 1.3)];
const LEMONS: f64 = 0.015;
const BUGGY_JOBS_PER_1000_NODE_DAYS: f64 = 2.0;
const USERS_PER_1000_NODES: usize = 40;

impl World {
    /// Adds the ordinary faults. `ratio` multiplies the rate of a kind on a node on a day, by `most` at most.
    pub fn add_background(&mut self, most: f64, ratio: impl Fn(Kind, usize, &Machine, f64) -> f64) {
        self.add_faults(&RATES, most, ratio);
    }

    pub fn add_faults(&mut self, rates: &[(Kind, f64)], most: f64, ratio: impl Fn(Kind, usize, &Machine, f64) -> f64) {
        let nodes = self.machines.len();
        let frailty = |random: &mut Rng| exponential(random) * if random.f64() < LEMONS { 10.0 } else { 1.0 };
        let frailties: Vec<f64> = (0..nodes).map(|_| frailty(&mut self.random) / (1.0 + 9.0 * LEMONS)).collect();
        for &(kind, rate) in rates {
            let drift = self.drift();
            let peak = drift.iter().copied().fold(0.0, f64::max) * most;
            for (node, frailty) in frailties.iter().enumerate() {
                for day in self.moments(0.0..self.end, rate / 1000.0 * frailty * peak) {
                    if self.random.f64() * peak < drift[day as usize] * ratio(kind, node, &self.machines[node], day) {
                        let job = kind.info().is_usually_the_jobs().then(|| self.anyones_job());
                        self.fault(day, node, kind, job);
                    }
                }
            }
        }
        for day in self.moments(0.0..self.end, BUGGY_JOBS_PER_1000_NODE_DAYS * nodes as f64 / 1000.0) {
            let size = (1 << self.random.usize(..=6)).min(nodes);
            let first = self.random.usize(..=nodes - size);
            let (kind, job) =
                ([JOBS, Kind::OutOfMemory, Kind::DeviceAssert][self.random.usize(..3)], self.anyones_job());
            self.crash(day, first..first + size, kind, Some(&job));
        }
    }

    /// Three of these nodes have 10 faults a day.
    pub fn add_lemons(&mut self, mut nodes: Vec<usize>) {
        self.random.shuffle(&mut nodes);
        for &node in &nodes[..3] {
            let days = self.moments(ROLLOUT..self.end, 10.0);
            days.into_iter().for_each(|day| self.fault(day, node, COMMON, None));
        }
    }

    /// Each node of the first canary rack fails once, at some time in this many days.
    pub fn add_rack_trouble(&mut self, days: f64) {
        let start = self.some_day();
        for node in self.nodes_of(&self.racks[..1]) {
            let day = start + days * self.random.f64();
            self.fault(day, node, COMMON, None);
        }
    }

    fn anyones_job(&mut self) -> Job {
        let user = self.random.usize(..(self.machines.len() * USERS_PER_1000_NODES).div_ceil(1000));
        let name = self.random.usize(..5);
        self.job(&format!("user{user}"), &format!("train{name}"))
    }

    /// A factor for each day, which wanders by about 30% and remembers for about 10 days.
    fn drift(&mut self) -> Vec<f64> {
        const SPREAD: f64 = 0.3;
        const KEPT: f64 = 0.9;
        let mut level = normal(&mut self.random);
        let step = |_| {
            level = KEPT * level + (1.0 - KEPT * KEPT).sqrt() * normal(&mut self.random);
            (SPREAD * level - SPREAD * SPREAD / 2.0).exp()
        };
        (0..self.end as usize).map(step).collect()
    }
}
