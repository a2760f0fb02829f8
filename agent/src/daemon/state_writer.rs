//! Releases the devices' faults when they are due, and keeps the node's two files up to date.
//!
//! A fault is saved together with the counter that it came from, and only then spooled.
//! Whatever was spooled lately is spooled again at the next start, so a crash loses none and doubles none.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use faultline_host::process;
use faultline_proto::{Fault, Gpu, Time};
use xxhash_rust::xxh3::xxh3_64;

use super::state_files::{self, MEMORY, STATUS};
use crate::{
    config::Config,
    node::{Identity, Memory, Node, Status},
    pipeline::Pipeline,
};

const SAVE_EVERY: Duration = Duration::from_secs(60);
/// Lets a storm of events cost one write.
const LEAST_GAP: Duration = Duration::from_millis(50);
const HEARTBEATS_TO_STALE: u32 = 3;
const LEAST_STALE: Duration = Duration::from_secs(10);

/// The node as the last run left it, and the faults that that run may not have spooled.
pub fn resume(config: &Config, state_dir: &Path) -> (Node, Vec<Fault>) {
    state_files::remove_stale(state_dir);
    let (path, proc_root) = (state_dir.join(MEMORY), &config.host.proc_root);
    let identity = Identity {
        name: config.node_name(),
        boot_id: process::boot_id(proc_root).unwrap_or_default(),
        booted_at: Time::now() - process::uptime(proc_root),
        kernel_release: process::kernel_release(proc_root).unwrap_or_default(),
        expected_gpus: config.host.expected_gpus,
        journal_may_start_empty: config.journal_dir.is_some(),
    };
    let saved = fs::metadata(&path).and_then(|file| file.modified()).map(Time::from).unwrap_or_default();
    let (memory, error) = match state_files::load::<Memory>(&path) {
        Ok(memory) => (memory, None),
        Err(error) => (Memory::default(), Some(error).filter(|error| error.kind() != ErrorKind::NotFound)),
    };
    let (mut node, unsure) = Node::resume(identity, memory, saved - 2 * SAVE_EVERY);
    if let Some(error) = error {
        tracing::warn!("cannot read {}: {error}; what it said of the GPUs is forgotten", path.display());
        node.count_loss("host_state_unreadable");
    }
    (node, unsure)
}

pub struct StateWriter {
    pipeline: Arc<Pipeline>,
    state_dir: PathBuf,
    heartbeat: Duration,
    /// What is saved at once when it changes. The rest can wait a minute.
    urgent: (Option<u64>, Vec<Gpu>),
    saved_at: Instant,
    saved_hash: u64,
    is_failing: bool,
}

impl StateWriter {
    pub fn new(pipeline: Arc<Pipeline>, state_dir: PathBuf, heartbeat: Duration) -> Self {
        let (urgent, saved_at) = (Default::default(), Instant::now());
        Self { pipeline, state_dir, heartbeat, urgent, saved_at, saved_hash: 0, is_failing: false }
    }

    /// Returns once the pipeline has closed and the node is saved.
    pub fn run(mut self) {
        loop {
            let is_last = self.pipeline.is_closed();
            let (version, pause) = self.step(is_last);
            if is_last {
                return;
            }
            self.pipeline.sleep(LEAST_GAP, |_| false);
            self.pipeline.sleep(pause.saturating_sub(LEAST_GAP), |node| node.version() != version);
        }
    }

    /// Gives the node's version that it wrote, and the time until the next step is due.
    fn step(&mut self, is_last: bool) -> (u64, Duration) {
        let (mut node, now) = (self.pipeline.node(), Time::now());
        // Only a node that will not come back stops waiting for the kernel's word.
        let faults = node.release_faults((!is_last || !self.pipeline.ephemeral).then_some(now));
        let state = node.state(now);
        let urgent = (state.needs.map(|list| list.version), state.gpus);
        let must_save = is_last || !faults.is_empty() || urgent != self.urgent || self.saved_at.elapsed() >= SAVE_EVERY;
        let memory = must_save.then(|| state_files::encode(node.memory()));
        let pause = node.next_release().map_or(self.heartbeat, |due| due.since(now).min(self.heartbeat));
        let version = node.version();
        drop(node);

        self.urgent = urgent;
        if let Some(Ok(memory)) = memory {
            self.save(&memory);
        }
        self.publish();
        if !faults.is_empty() {
            self.pipeline.commit_faults(faults);
        }
        (version, pause)
    }

    fn save(&mut self, memory: &[u8]) {
        self.saved_at = Instant::now();
        if xxh3_64(memory) == self.saved_hash {
            return;
        }
        let outcome = state_files::replace(&self.state_dir, MEMORY, memory, 0o600, true);
        match &outcome {
            Ok(()) => self.saved_hash = xxh3_64(memory),
            Err(error) if !self.is_failing => tracing::warn!("cannot write {MEMORY} in the state folder: {error}"),
            Err(_) => {}
        }
        self.is_failing = outcome.is_err();
    }

    fn publish(&self) {
        let (state, needs) = self.pipeline.state_and_needs();
        let stale_at = state.at() + (self.heartbeat * HEARTBEATS_TO_STALE).max(LEAST_STALE);
        let status = Status { state, needs, stale_at };
        let write = |bytes: Vec<u8>| state_files::replace(&self.state_dir, STATUS, &bytes, 0o644, false);
        if state_files::encode(&status).and_then(write).is_err() {
            // No answer is better than an old one.
            let _ = fs::remove_file(self.state_dir.join(STATUS));
        }
    }
}
