//! A made-up fleet: what its nodes run, and when they fail.

use std::{collections::BTreeMap, ops::Range};

use fastrand::Rng;
use faultline_model::attributes::{DRIVER, LABELS};
use faultline_proto::{Event, Fault, Job, Kind, NodeState, Time, Vendor};

use crate::span::days;

/// 2026-01-01.
const START: Time = Time::from_seconds(1_767_225_600);
/// The day on which the version under test appears and scoring starts.
pub const ROLLOUT: f64 = 30.0;
pub const HOUR: f64 = 1.0 / 24.0;
pub const RACK_NODES: usize = 20;
pub const OLD_DRIVERS: [&str; 2] = ["550.144.03", "570.86.15"];
pub const NEW_DRIVER: &str = "580.65.06";

/// An attribute and one of its values.
pub type Version = (&'static str, &'static str);
pub const CANARY: Version = (DRIVER, NEW_DRIVER);

pub fn time_of(day: f64) -> Time {
    START + days(1).mul_f64(day)
}

#[derive(Clone)]
pub struct Machine {
    pub vendor: Vendor,
    pub model: &'static str,
    /// The day on which it joins the fleet.
    pub arrives: f64,
    /// Each with the day on which it was installed, oldest first.
    versions: Vec<(f64, Version)>,
}

impl Machine {
    pub fn install(&mut self, day: f64, version: Version) {
        let place = self.versions.partition_point(|&(earlier, _)| earlier <= day);
        self.versions.insert(place, (day, version));
    }

    pub fn has(&self, version: Version, day: f64) -> bool {
        self.versions.iter().rfind(|&&(since, it)| since <= day && it.0 == version.0).is_some_and(|it| it.1 == version)
    }

    /// The day of its latest change.
    pub fn changed(&self) -> f64 {
        self.versions.last().map_or(0.0, |&(day, _)| day)
    }
}

pub struct World {
    pub random: Rng,
    pub machines: Vec<Machine>,
    /// The day on which the run ends.
    pub end: f64,
    pub has_rack_labels: bool,
    /// The racks in a random order, so that the first few are a canary.
    pub racks: Vec<usize>,
    pub faults: Vec<(f64, usize, Kind, Option<Job>)>,
}

impl World {
    /// Three models, a rack being of one model, on two old drivers.
    pub fn new(nodes: usize, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut racks: Vec<usize> = (0..nodes.div_ceil(RACK_NODES)).collect();
        let drivers: Vec<_> = racks.iter().map(|_| OLD_DRIVERS[usize::from(random.f64() < 0.6)]).collect();
        random.shuffle(&mut racks);
        let machines = (0..nodes).map(|node| Machine {
            vendor: Vendor::Nvidia,
            model: match node * 10 / nodes {
                ..5 => "H100",
                5..8 => "A100",
                _ => "L40S",
            },
            arrives: 0.0,
            versions: vec![(0.0, (DRIVER, drivers[node / RACK_NODES]))],
        });
        Self {
            random,
            machines: machines.collect(),
            end: 2.0 * ROLLOUT,
            has_rack_labels: true,
            racks,
            faults: Vec::new(),
        }
    }

    /// The nodes of this share of the racks. A larger share includes a smaller.
    pub fn canary(&self, share: f64) -> Vec<usize> {
        self.nodes_of(&self.racks[..(self.racks.len() as f64 * share).round() as usize])
    }

    pub fn nodes_of(&self, racks: &[usize]) -> Vec<usize> {
        let nodes = racks.iter().flat_map(|rack| rack * RACK_NODES..(rack + 1) * RACK_NODES);
        nodes.filter(|&node| node < self.machines.len()).collect()
    }

    /// Gives these nodes a version one after another, over a period.
    pub fn upgrade(&mut self, nodes: &[usize], version: Version, period: Range<f64>) {
        for (index, &node) in nodes.iter().enumerate() {
            let day = period.start + (period.end - period.start) * index as f64 / nodes.len() as f64;
            self.machines[node].install(day, version);
        }
    }

    pub fn fault(&mut self, day: f64, node: usize, kind: Kind, job: Option<Job>) {
        self.faults.push((day, node, kind, job));
    }

    /// The same fault on each node, within half a minute.
    pub fn crash(&mut self, day: f64, nodes: impl IntoIterator<Item = usize>, kind: Kind, job: Option<&Job>) {
        for node in nodes {
            let day = day + self.random.f64() / 2880.0;
            self.fault(day, node, kind, job.cloned());
        }
    }

    pub fn job(&mut self, user: &str, name: &str) -> Job {
        let id = self.random.u32(100_000..1_000_000).to_string();
        Job { id, user: user.to_owned(), workload: format!("{user}/{name}"), ..Job::default() }
    }

    /// The times in a period of something that happens at random, this often a day.
    pub fn moments(&mut self, period: Range<f64>, daily: f64) -> Vec<f64> {
        let next = |day: &f64| Some(day + exponential(&mut self.random) / daily);
        std::iter::successors(Some(period.start), next).skip(1).take_while(|&day| day < period.end).collect()
    }

    /// A day in the first three weeks of scoring.
    pub fn some_day(&mut self) -> f64 {
        ROLLOUT + 1.0 + 20.0 * self.random.f64()
    }

    /// The history in its shortest form, and in no order.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        let faults =
            self.faults.iter().filter(|&&(day, node, ..)| (self.machines[node].arrives..self.end).contains(&day));
        let faults = faults.map(|(day, node, kind, job)| Fault {
            time: Some(time_of(*day)),
            node: name(*node),
            kind: (*kind).into(),
            job: job.clone(),
            ..Fault::default()
        });
        (0..self.machines.len()).flat_map(|node| self.lines(node)).map(Event::Node).chain(faults.map(Event::Fault))
    }

    fn lines(&self, node: usize) -> Vec<NodeState> {
        let machine = &self.machines[node];
        let rack = self.has_rack_labels.then(|| ("rack".to_owned(), format!("r{:03}", node / RACK_NODES)));
        let mut state = NodeState {
            node: name(node),
            vendor: machine.vendor.into(),
            gpu_model: machine.model.to_owned(),
            gpu_count: Some(8),
            labels: BTreeMap::from_iter(rack),
            ..NodeState::default()
        };
        let moments = machine.versions.chunk_by(|one, next| one.0.max(machine.arrives) == next.0.max(machine.arrives));
        let lines = moments.take_while(|changes| changes[0].0 < self.end).map(|changes| {
            for &(_, (attribute, value)) in changes {
                match attribute {
                    DRIVER => state.driver_version = value.to_owned(),
                    label if LABELS.contains(&label) => drop(state.labels.insert(label.to_owned(), value.to_owned())),
                    other => drop(state.attributes.insert(other.to_owned(), value.to_owned())),
                }
            }
            NodeState { time: Some(time_of(changes[0].0.max(machine.arrives))), ..state.clone() }
        });
        lines.collect()
    }
}

fn name(node: usize) -> String {
    format!("n{node:04}")
}

pub fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}

pub fn normal(random: &mut Rng) -> f64 {
    (2.0 * exponential(random)).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}
