//! Events in the one order in which the rules see them, each once, and each fault at its winning revision.

use std::{
    collections::{BTreeMap, HashMap},
    ops::RangeBounds,
};

use faultline_model::revision;
use faultline_proto::{Event, HistoryEvent, Time};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

/// What a record costs beside its encoding: its key, its places in two maps, and the allocator's share.
const OVERHEAD_BYTES: usize = 140;

/// Within an instant, what a node is comes before what happened on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    State,
    Word,
    Fault,
}

/// Ties fall by a hash and not by name, or a job that fails on many nodes would always count against the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    micros: i64,
    rank: Rank,
    /// Of a fault's id, and of any other event's content.
    hash: u64,
}

impl Key {
    pub fn of(event: &Event) -> Self {
        // The store orders a node's lines of one instant by this same digest.
        let digest = || xxh3_64(&serde_json::to_vec(event).unwrap_or_default());
        let (rank, hash) = match event {
            Event::Fault(fault) => (Rank::Fault, xxh3_64(fault.id.as_bytes())),
            Event::Node(_) => (Rank::State, digest()),
            _ => (Rank::Word, digest()),
        };
        Self { micros: event.at().micros(), rank, hash }
    }

    /// Before every event of this instant.
    pub fn first_at(time: Time) -> Self {
        Self { micros: time.micros(), rank: Rank::State, hash: 0 }
    }

    pub fn time(self) -> Time {
        Time::from_micros(self.micros)
    }
}

/// An event, packed to about a fifth of its size.
#[derive(Debug, Clone)]
pub struct Record {
    key: Key,
    precedence: u128,
    encoded: Box<[u8]>,
}

impl Record {
    /// Without the parts of a fault that no rule reads.
    pub fn slim(mut event: Event) -> Self {
        if let Event::Fault(fault) = &mut event {
            (fault.occurrences, fault.frames) = Default::default();
            (fault.excerpt, fault.advice, fault.path) = Default::default();
        }
        Self::whole(event)
    }

    pub(crate) fn whole(event: Event) -> Self {
        let key = Key::of(&event);
        let precedence = if let Event::Fault(fault) = &event { revision::precedence(fault) } else { 0 };
        Self { key, precedence, encoded: HistoryEvent::from(event).encode_to_vec().into() }
    }

    pub fn time(&self) -> Time {
        self.key.time()
    }

    pub(crate) fn key(&self) -> Key {
        self.key
    }

    pub(crate) fn event(&self) -> Event {
        let decoded = HistoryEvent::decode(&*self.encoded).ok().and_then(|decoded| decoded.event);
        decoded.expect("a record holds what it encoded")
    }

    fn bytes(&self) -> usize {
        self.encoded.len() + OVERHEAD_BYTES
    }
}

#[derive(Debug, Default)]
pub struct Log {
    records: BTreeMap<Key, Record>,
    /// When each fault is, by the hash of its id. Two readers of one log can give it different times.
    fault_micros: HashMap<u64, i64>,
    bytes: usize,
}

impl Log {
    /// Gives the earliest place that changed, unless the record was already known or is outdated.
    pub fn insert(&mut self, record: Record) -> Option<Key> {
        let key = record.key;
        let rival = match key.rank {
            Rank::Fault => self.fault_micros.get(&key.hash).map(|&micros| Key { micros, ..key }),
            _ => Some(key),
        };
        let rival = rival.and_then(|rival| self.records.get(&rival));
        if rival.is_some_and(|rival| rival.precedence >= record.precedence) {
            return None;
        }
        let replaced = rival.map(Record::key).inspect(|&rival| self.remove(rival));
        if key.rank == Rank::Fault {
            self.fault_micros.insert(key.hash, key.micros);
        }
        self.bytes += record.bytes();
        self.records.insert(key, record);
        Some(replaced.map_or(key, |replaced| replaced.min(key)))
    }

    pub fn remove(&mut self, key: Key) {
        let Some(record) = self.records.remove(&key) else { return };
        self.bytes -= record.bytes();
        if key.rank == Rank::Fault {
            self.fault_micros.remove(&key.hash);
        }
    }

    pub fn range(&self, range: impl RangeBounds<Key>) -> impl Iterator<Item = &Record> {
        self.records.range(range).map(|(_, record)| record)
    }

    pub fn last_key(&self) -> Option<Key> {
        self.records.keys().next_back().copied()
    }

    pub fn into_records(self) -> impl Iterator<Item = Record> {
        self.records.into_values()
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
