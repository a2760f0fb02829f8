//! One GPU from poll to poll: who it is, its counters and its conditions.

use std::collections::BTreeMap;

use faultline_probe::{Condition, Reading};
use faultline_proto::{Action, Gpu, Time, Vendor};
use serde::{Deserialize, Serialize};

use super::{
    conditions::{Conditions, Sight},
    device_faults::{self, DeviceFault},
};

/// What a poll shows of the GPU at an address.
#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// Something went wrong between `since` and `time`. There is no `since` if it was so at the first look.
    Fault {
        fault: DeviceFault,
        count: u64,
        total: Option<u64>,
        since: Option<Time>,
        time: Time,
    },
    /// The condition does not hold, whether or not it did.
    Absent(Condition),
    /// The GPU shows that this, or something as good, has been done to it.
    Recovered(Action),
    Replaced,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracked {
    pub gpu: Gpu,
    pub first_seen: Time,
    /// The last reading in this boot.
    pub read_at: Option<Time>,
    pub lost_at: Option<Time>,
    /// The last reset in this boot that the kernel called a success.
    pub reset_at: Option<Time>,
    pub on_bus: bool,
    counters: BTreeMap<String, u64>,
    /// When each counter that the last reading lacked was last read.
    unread_since: BTreeMap<String, Time>,
    pub conditions: Conditions<Condition>,
    /// Nothing if the last poll did not read the GPU.
    #[serde(skip)]
    pub answer: Option<Answer>,
}

/// What the last reading said of the GPU's health.
#[derive(Debug, Clone, Copy)]
pub struct Answer {
    pub asks_for_nothing: bool,
    pub has_recovered: bool,
    pub is_working: bool,
    pub is_resetting: bool,
}

impl Tracked {
    pub fn new(gpu: Gpu, first_seen: Time) -> Self {
        Self { gpu, first_seen, ..Self::default() }
    }

    /// What the GPU's present conditions call for.
    pub fn standing_actions(&self) -> impl Iterator<Item = Action> {
        self.conditions.believed().iter().map(|condition| device_faults::of_condition(*condition).action)
    }

    pub fn needs_recovery(&self) -> bool {
        self.standing_actions().any(|action| matches!(action, Action::ResetGpu | Action::RebootNode))
    }

    pub fn is(&self, condition: Condition) -> bool {
        self.conditions.believed().contains(&condition)
    }

    /// Whether the reading shows the GPU to have started anew: it is back, or its volatile counts are.
    pub fn has_restarted(&self, reading: &Reading) -> bool {
        let was_away = self.conditions.doubted().chain(self.conditions.believed()).any(is_absence);
        was_away || self.counted_from_zero(reading).is_some()
    }

    /// `is_starting` gives a GPU that has not joined its fabric more time.
    pub fn read(&mut self, reading: &Reading, is_starting: bool, now: Time) -> Vec<Change> {
        self.identify(&reading.gpu);
        let mut done = self.counted_from_zero(reading);
        let mut changes = self.count(reading, now);
        let has_worsened = changes
            .iter()
            .any(|change| matches!(change, Change::Fault { fault, .. } if fault.action.is_for_the_node()));
        let present = [(Condition::Lost, false), (Condition::Unbound, false)];
        for (condition, holds) in present.into_iter().chain(reading.conditions.clone()) {
            if holds {
                changes.extend(self.see(condition, is_starting && condition == Condition::FabricNotJoined, now));
                continue;
            }
            if self.conditions.end(&condition) && device_faults::ends_with_a_reset(condition) {
                done = Some(Action::RebootNode);
            }
            changes.push(Change::Absent(condition));
        }
        self.conditions.keep_doubting(|condition| reading.conditions.contains_key(condition));
        let is_still_ill =
            self.needs_recovery() || self.conditions.doubted().any(|it| device_faults::ends_with_a_reset(*it));
        let done = done.filter(|_| !has_worsened && !is_still_ill);
        changes.extend(done.map(Change::Recovered));
        self.answer = Some(Answer {
            asks_for_nothing: reading.asks_for_nothing(),
            has_recovered: done.is_some(),
            is_working: reading.is_working(),
            is_resetting: reading.is_resetting,
        });
        (self.read_at, self.lost_at) = (Some(now), None);
        changes
    }

    /// Notes a poll that had no reading of the GPU, and why if the reason is the GPU's.
    pub fn miss(&mut self, absence: Option<Condition>, is_early: bool, now: Time) -> Option<Change> {
        self.answer = None;
        self.conditions.keep_doubting(|condition| Some(*condition) == absence);
        let change = self.see(absence?, is_early, now);
        if self.is(Condition::Lost) {
            self.lost_at.get_or_insert(now);
        }
        change
    }

    fn see(&mut self, condition: Condition, is_early: bool, now: Time) -> Option<Change> {
        let fault = device_faults::of_condition(condition);
        let sight = Sight { time: now, previous: self.read_at, drains: fault.drains(), is_early };
        let first = self.conditions.see(condition, sight)?;
        Some(Change::Fault { fault, count: 1, total: None, since: first.previous, time: first.time })
    }

    /// Keeps what was known, since a sick or sleeping GPU says less about itself.
    fn identify(&mut self, read: &Gpu) {
        let known = std::mem::replace(&mut self.gpu, read.clone());
        let gpu = &mut self.gpu;
        for (field, known) in [
            (&mut gpu.uuid, known.uuid),
            (&mut gpu.model, known.model),
            (&mut gpu.serial, known.serial),
            (&mut gpu.vbios, known.vbios),
            (&mut gpu.board_part, known.board_part),
        ] {
            if field.is_empty() {
                *field = known;
            }
        }
        gpu.memory_total_bytes = gpu.memory_total_bytes.or(known.memory_total_bytes);
    }

    /// What a fall of the volatile counts to zero shows to have been done. Monitors can clear NVLink's counts.
    fn counted_from_zero(&self, reading: &Reading) -> Option<Action> {
        let fell = |is_named: fn(&str) -> bool| {
            let was_counted = |name: &str| self.counters.get(name).is_some_and(|before| *before > 0);
            totals(reading).any(|(name, total)| total == 0 && was_counted(name) && is_named(name))
        };
        let sample = &reading.sample;
        let has_no_errors =
            [sample.ecc_correctable, sample.ecc_uncorrectable].into_iter().flatten().all(|count| count == 0);
        if fell(|name| name.ends_with("_uncorrectable")) {
            return Some(Action::RebootNode);
        }
        (has_no_errors && fell(|name| name.ends_with("_correctable") || name == "pcie_replays"))
            .then_some(Action::ResetGpu)
    }

    /// Notes each counter's rise.
    fn count(&mut self, reading: &Reading, now: Time) -> Vec<Change> {
        let mut rises = Vec::new();
        for (name, total) in totals(reading) {
            let since = self.unread_since.remove(name).or(self.read_at);
            let before = self.counters.insert(name.to_owned(), total).filter(|before| *before < total);
            if let Some((before, fault)) = before.and_then(|before| Some((before, device_faults::of_counter(name)?))) {
                rises.push(Change::Fault { fault, count: total - before, total: Some(total), since, time: now });
            }
        }
        for name in self.counters.keys().filter(|name| totals(reading).all(|(read, _)| read != *name)) {
            self.unread_since.entry(name.clone()).or_insert(self.read_at.unwrap_or(now));
        }
        rises
    }
}

fn is_absence(condition: &Condition) -> bool {
    matches!(condition, Condition::Lost | Condition::Unbound)
}

fn totals(Reading { gpu, sample, .. }: &Reading) -> impl Iterator<Item = (&str, u64)> {
    // AMD's totals are sums of blocks that are counted one by one.
    let totals = [("ecc_uncorrectable", sample.ecc_uncorrectable), ("ecc_correctable", sample.ecc_correctable)];
    let totals = totals.into_iter().filter(|_| gpu.vendor() == Vendor::Nvidia);
    let named = sample.counters.iter().map(|(name, total)| (name.as_str(), *total));
    totals.filter_map(|(name, total)| Some((name, total?))).chain(named)
}
