//! Countdowns for the workloads, users and racks that have lately had a fault.

use std::{collections::HashMap, time::Duration};

use faultline_proto::Time;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::census::{Topic, ValueId};

/// While this many run, any other gap reads as running too, which can only hold evidence back.
const CAPACITY: usize = 100_000;

#[derive(Clone, Copy)]
pub enum Gap<'a> {
    Workload(&'a str),
    User(&'a str),
    Rack(&'a str),
    OwnerOnValue(&'a str, ValueId),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Gaps {
    ends_micros: HashMap<u64, i64>,
    next_sweep: Time,
}

impl Gaps {
    pub fn is_running(&self, topic: Topic, gap: Gap, now: Time) -> bool {
        self.ends_micros.get(&key(topic, gap)).map_or(self.is_full(), |&end| end > now.micros())
    }

    pub fn restart(&mut self, topic: Topic, gap: Gap, now: Time, span: Duration) {
        if now >= self.next_sweep {
            self.ends_micros.retain(|_, end| *end > now.micros());
            self.next_sweep = now + Duration::from_hours(6);
        }
        let key = key(topic, gap);
        if !self.is_full() || self.ends_micros.contains_key(&key) {
            self.ends_micros.insert(key, (now + span).micros());
        }
    }

    fn is_full(&self) -> bool {
        self.ends_micros.len() >= CAPACITY
    }
}

fn key(topic: Topic, gap: Gap) -> u64 {
    let (name, sort) = match gap {
        Gap::Workload(name) => (name, 0),
        Gap::User(name) => (name, 1),
        Gap::Rack(name) => (name, 2),
        Gap::OwnerOnValue(name, value) => (name, 3 + value as u64),
    };
    let topic = topic.kind().map_or(u64::from(topic == Topic::All), |kind| 2 + kind as u64);
    xxh3_64_with_seed(name.as_bytes(), sort << 32 | topic)
}
