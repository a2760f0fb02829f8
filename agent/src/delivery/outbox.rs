//! The spool as the agent's threads share it, and the API's messages as its records.

use std::{
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use faultline_host::lock;
use faultline_proto::{
    Ending, Fault, GpuSample, JobPresence, NodeState, ReportRequest, Severity, Time, limits, text::shortened,
};
use prost::Message;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Notify;
use xxhash_rust::xxh3::xxh3_64;

use super::spool::{Checkpoint, Class, Record, Spool};

const BATCH_BYTES: u64 = 512 << 10;
/// For this long after an acknowledgement, a crowded spool makes its sources wait instead of shedding.
const FLOWING: Duration = Duration::from_secs(15);

pub struct Outbox {
    spool: Mutex<Spool>,
    /// By the steady clock and by the wall clock.
    last_delivery: Mutex<Option<(Instant, Time)>>,
    /// Signalled by each commit of records.
    pub filled: Notify,
}

impl Outbox {
    pub fn new(spool: Spool) -> Self {
        Self { spool: Mutex::new(spool), last_delivery: Mutex::new(None), filled: Notify::new() }
    }

    /// It can be held through a sync, so the runtime's own threads must not wait for it.
    pub fn spool(&self) -> MutexGuard<'_, Spool> {
        lock(&self.spool)
    }

    pub fn commit(&self, mut records: Vec<Record>, checkpoints: Vec<Checkpoint>) {
        let mut spool = self.spool();
        let offered = records.len();
        records.retain(|record| record.body.len() <= limits::RECORD_BYTES);
        if records.len() < offered {
            spool.count_loss("oversized_records", (offered - records.len()) as u64);
        }
        spool.commit(records, checkpoints);
        if offered > 0 {
            self.filled.notify_one();
        }
    }

    /// The saved values under a prefix. One that this release cannot read is forgotten, and its source read again.
    pub fn saved<T: DeserializeOwned>(&self, prefix: &str) -> Vec<(String, T)> {
        let mut spool = self.spool();
        let (mut saved, mut unreadable) = (Vec::new(), Vec::new());
        for (key, value) in spool.checkpoints(prefix) {
            match serde_json::from_slice(value) {
                Ok(value) => saved.push((key.clone(), value)),
                Err(_) => unreadable.push(forget(key.clone())),
            }
        }
        if !unreadable.is_empty() {
            spool.count_loss("unreadable_checkpoints", unreadable.len() as u64);
            spool.commit(Vec::new(), unreadable);
        }
        saved
    }

    /// Whether sources should leave their input where it is for now.
    pub fn is_congested(&self) -> bool {
        let flowing = lock(&self.last_delivery).is_some_and(|(time, _)| time.elapsed() < FLOWING);
        let spool = self.spool();
        spool.is_blocked() || (flowing && spool.is_crowded())
    }

    /// When an aggregator last acknowledged a batch.
    pub fn last_delivery(&self) -> Option<Time> {
        lock(&self.last_delivery).map(|(_, time)| time)
    }

    /// The oldest undelivered records, under the sequence that acknowledges them.
    pub fn next_batch(&self) -> Option<ReportRequest> {
        let records = self.spool().peek(BATCH_BYTES, limits::BATCH_RECORDS);
        let mut batch = ReportRequest { sequence: records.last()?.sequence, ..ReportRequest::default() };
        for record in records {
            if batch.merge(record.body.as_slice()).is_err() {
                self.spool().count_loss("unreadable_records", 1);
            }
        }
        Some(batch)
    }

    pub fn acknowledge(&self, sequence: u64, refusals: usize) {
        *lock(&self.last_delivery) = Some((Instant::now(), Time::now()));
        let mut spool = self.spool();
        if refusals > 0 {
            spool.count_loss("refused_records", refusals as u64);
        }
        spool.acknowledge(sequence);
    }
}

pub fn save(key: String, value: &impl Serialize) -> Checkpoint {
    Checkpoint { key, value: serde_json::to_vec(value).ok() }
}

pub fn forget(key: String) -> Checkpoint {
    Checkpoint { key, value: None }
}

/// A record's body is a batch of one, since protobuf joins messages by joining their bytes.
fn record(class: Class, fill: impl FnOnce(&mut ReportRequest)) -> Record {
    let mut batch = ReportRequest::default();
    fill(&mut batch);
    Record { class: class.into(), body: batch.encode_to_vec(), ..Record::default() }
}

pub fn fault_record(mut fault: Fault) -> Record {
    if fault.encoded_len() > limits::RECORD_BYTES - 1024 {
        fault.excerpt = shortened(&fault.excerpt, 4096).into_owned();
        fault.frames.truncate(8);
        fault.details.retain(|_, value| value.len() < 1024);
    }
    let class = if fault.severity() == Severity::Critical { Class::CriticalFault } else { Class::Fault };
    let subject = Some(xxh3_64(fault.id.as_bytes()));
    let likeness = format!("{} {} {} {} {}", fault.fingerprint, fault.severity, fault.node, fault.pci, fault.job_id());
    Record { subject, likeness: Some(xxh3_64(likeness.as_bytes())), ..record(class, |batch| batch.faults.push(fault)) }
}

pub fn state_record(state: NodeState, changed: bool) -> Record {
    record(if changed { Class::Inventory } else { Class::Heartbeat }, |batch| batch.states.push(state))
}

pub fn sample_record(sample: GpuSample) -> Record {
    record(Class::Sample, |batch| batch.samples.push(sample))
}

pub fn ending_record(ending: Ending) -> Record {
    let subject = Some(xxh3_64(ending.id.as_bytes()));
    Record { subject, ..record(Class::Inventory, |batch| batch.endings.push(ending)) }
}

pub fn job_record(presence: JobPresence) -> Record {
    let subject = Some(xxh3_64(&JobPresence { last_seen: None, ..presence.clone() }.encode_to_vec()));
    Record { subject, ..record(Class::Inventory, |batch| batch.jobs.push(presence)) }
}
