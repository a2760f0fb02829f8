//! Chooses what a full spool gives up: needless records, and then the oldest of the lowest class.

use std::collections::{HashMap, HashSet};

use super::frame::{Class, Record};

const CLASSES: usize = Class::CriticalFault as usize + 1;

pub enum Verdict {
    Keep,
    /// A later record says all that it does.
    Superseded,
    Shed(Class),
}

pub struct Plan {
    /// The sequence of each subject's last record.
    latest: HashMap<u64, u64>,
    likenesses: HashSet<u64>,
    bytes_to_shed: [u64; CLASSES],
}

impl Plan {
    /// Plans to fit `records`, which it reads twice, into `budget` bytes.
    pub fn new<I: Iterator<Item = Record>>(records: impl Fn() -> I, budget: u64) -> Self {
        let mut latest = HashMap::new();
        for record in records() {
            latest.extend(record.subject.map(|subject| (subject, record.sequence)));
        }
        let mut plan = Self { latest, likenesses: HashSet::new(), bytes_to_shed: [0; CLASSES] };
        let mut held = [0; CLASSES];
        for record in records() {
            if let Some(class) = plan.classify(&record) {
                held[class as usize] += record.bytes();
            }
        }
        let mut excess = held.iter().sum::<u64>().saturating_sub(budget);
        for (shed, held) in plan.bytes_to_shed.iter_mut().zip(held) {
            *shed = excess.min(held);
            excess -= *shed;
        }
        plan.likenesses.clear();
        plan
    }

    /// Takes each record once, in order.
    pub fn judge(&mut self, record: &Record) -> Verdict {
        let Some(class) = self.classify(record) else { return Verdict::Superseded };
        let owed = &mut self.bytes_to_shed[class as usize];
        if *owed == 0 {
            return Verdict::Keep;
        }
        *owed = owed.saturating_sub(record.bytes());
        Verdict::Shed(class)
    }

    fn classify(&mut self, record: &Record) -> Option<Class> {
        if record.subject.is_some_and(|subject| self.latest.get(&subject) > Some(&record.sequence)) {
            return None;
        }
        let repeat = record.likeness.is_some_and(|likeness| !self.likenesses.insert(likeness));
        Some(if repeat { Class::Repeat } else { record.class() })
    }
}

impl Class {
    /// The name under which its discards are counted.
    pub fn loss(self) -> &'static str {
        match self {
            Self::Sample => "shed_samples",
            Self::Repeat => "shed_repeats",
            Self::Heartbeat => "shed_heartbeats",
            Self::Inventory => "shed_inventory",
            Self::Fault => "shed_faults",
            Self::CriticalFault => "shed_critical_faults",
        }
    }
}
