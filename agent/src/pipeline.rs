//! What the agent's threads share: the node, the rules, and the way into the spool.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::{Deref, DerefMut},
    sync::{
        Arc, Condvar, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use faultline_detect::Rules;
use faultline_host::lock;
use faultline_model::needs::Input;
use faultline_model::source;
use faultline_proto::{Clearance, Ending, Fault, Kind, Need, NodeState, ReportResponse, Source, SourceStatus, Time};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    config::{Config, HostConfig},
    delivery::{
        outbox::{Outbox, ending_record, fault_record},
        privacy::Privacy,
        spool::{Checkpoint, Spool},
        uplink,
    },
    node::Node,
};

const REMEMBERED_FAULTS: usize = 1024;

/// The settings that a reload replaces.
pub struct Policy {
    pub rules: Rules,
    pub privacy: Privacy,
    pub labels: BTreeMap<String, String>,
}

impl Policy {
    pub fn load(config: &Config) -> anyhow::Result<Self> {
        let privacy = Privacy::new(&config.privacy)?;
        Ok(Self { rules: Rules::load(&config.rules)?, privacy, labels: config.labels.clone() })
    }
}

pub struct Pipeline {
    pub name: String,
    pub host: HostConfig,
    pub outbox: Arc<Outbox>,
    /// The node is autoscaled, and its state folder will not outlive it.
    pub ephemeral: bool,
    policy: Mutex<Arc<Policy>>,
    node: Mutex<Node>,
    changed: Condvar,
    closed: AtomicBool,
    /// An aggregator that has just started should hear of the node at once, whether or not it has changed.
    pub state_is_wanted: AtomicBool,
    found: Mutex<FaultCounts>,
}

#[derive(Default)]
struct FaultCounts {
    counts: BTreeMap<(Kind, Source), u64>,
    /// Hashes of the latest faults' ids, so that an update is not counted as another fault.
    recent: VecDeque<u64>,
}

/// The node, locked. If it was changed, letting go of it wakes whoever sleeps on it.
pub struct NodeGuard<'a> {
    node: MutexGuard<'a, Node>,
    version: u64,
    changed: &'a Condvar,
}

impl Pipeline {
    pub fn new(config: &Config, policy: Policy, node: Node, spool: Spool) -> Self {
        Self {
            name: config.node_name(),
            host: config.host.clone(),
            outbox: Arc::new(Outbox::new(spool)),
            ephemeral: config.ephemeral,
            policy: Mutex::new(Arc::new(policy)),
            node: Mutex::new(node),
            changed: Condvar::new(),
            closed: AtomicBool::new(false),
            state_is_wanted: AtomicBool::new(false),
            found: Mutex::default(),
        }
    }

    pub fn policy(&self) -> Arc<Policy> {
        lock(&self.policy).clone()
    }

    pub fn set_policy(&self, policy: Policy) {
        *lock(&self.policy) = Arc::new(policy);
    }

    /// No I/O may be done while it is held, so that a source that hangs stalls no other.
    pub fn node(&self) -> NodeGuard<'_> {
        let node = lock(&self.node);
        NodeGuard { version: node.version(), node, changed: &self.changed }
    }

    /// Sleeps until the time is up, the pipeline closes, or a change makes `wanted` hold.
    pub fn sleep(&self, time: Duration, wanted: impl Fn(&Node) -> bool) {
        drop(self.changed.wait_timeout_while(lock(&self.node), time, |node| !self.is_closed() && !wanted(node)));
    }

    /// Has the threads that feed the node end.
    pub fn close(&self) {
        let _no_one_is_about_to_sleep = lock(&self.node);
        self.closed.store(true, Ordering::Relaxed);
        self.changed.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }

    /// The node's state, with the agent's own.
    pub fn state(&self) -> NodeState {
        self.state_and_needs().0
    }

    /// The same with the needs in full, as of the same moment.
    pub fn state_and_needs(&self) -> (NodeState, Vec<Need>) {
        let node = self.node();
        let (mut state, needs) = (node.state(Time::now()), node.needs().to_vec());
        drop(node);
        state.labels = self.policy().labels.clone();
        (state.agent_version, state.ephemeral) = (env!("CARGO_PKG_VERSION").into(), self.ephemeral);
        let spool = self.outbox.spool();
        for (reason, count) in spool.losses() {
            *state.losses.entry(reason.clone()).or_default() += count;
        }
        state.sources.extend(spool.failure().map(|failure| {
            SourceStatus::failed(
                source::SPOOL,
                format!("cannot be written: {failure}"),
                "free space in the state folder",
            )
        }));
        (state, needs)
    }

    pub fn count_loss(&self, reason: &str) {
        self.outbox.spool().count_loss(reason, 1);
    }

    pub fn commit_faults(&self, faults: Vec<Fault>) {
        self.commit((faults, Vec::new()), Vec::new());
    }

    pub fn commit_endings(&self, endings: Vec<Ending>) {
        self.commit((Vec::new(), endings), Vec::new());
    }

    /// Makes attributed faults and endings durable, together with the checkpoints that follow from them.
    pub fn commit(&self, (faults, endings): (Vec<Fault>, Vec<Ending>), checkpoints: Vec<Checkpoint>) {
        let policy = self.policy();
        let public = faults.into_iter().filter_map(|fault| policy.privacy.filter(&policy.rules, fault));
        let records = public.map(|mut fault| {
            fault.reporter.clone_from(&self.name);
            lock(&self.found).count(&fault);
            fault_record(fault)
        });
        let endings = endings.into_iter().filter_map(|ending| policy.privacy.filter_ending(&policy.rules, ending));
        self.outbox.commit(records.chain(endings.map(ending_record)).collect(), checkpoints);
    }

    /// How many faults have been committed since the start.
    pub fn fault_counts(&self) -> BTreeMap<(Kind, Source), u64> {
        lock(&self.found).counts.clone()
    }
}

impl uplink::Listener for Pipeline {
    fn uplink_is(&self, status: SourceStatus) {
        self.node().set_source(status);
    }

    fn aggregator_said(&self, answer: &ReportResponse) {
        let (mut node, now, left) = (self.node(), Time::now(), answer.maintenance_seconds_left);
        node.set_maintenance((left > 0).then(|| now + Duration::from_secs(left)), now);
        for clearance in &answer.clearances {
            node.clear(&Clearance { time: Some(clearance.time.unwrap_or_default().min(now)), ..clearance.clone() });
        }
        answer.needs.iter().for_each(|need| node.apply(Input::Opened(need)));
    }

    fn stream_ended(&self) {
        let _no_one_is_about_to_sleep = lock(&self.node);
        self.state_is_wanted.store(true, Ordering::Relaxed);
        self.changed.notify_all();
    }
}

impl FaultCounts {
    fn count(&mut self, fault: &Fault) {
        let id = xxh3_64(fault.id.as_bytes());
        if !self.recent.contains(&id) {
            self.recent.truncate(REMEMBERED_FAULTS - 1);
            self.recent.push_front(id);
            *self.counts.entry((fault.kind(), fault.source())).or_default() += 1;
        }
    }
}

impl Deref for NodeGuard<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl DerefMut for NodeGuard<'_> {
    fn deref_mut(&mut self) -> &mut Node {
        &mut self.node
    }
}

impl Drop for NodeGuard<'_> {
    fn drop(&mut self) {
        if self.node.version() != self.version {
            self.changed.notify_all();
        }
    }
}

#[cfg(test)]
impl Pipeline {
    pub fn for_tests(host: HostConfig, state_dir: &std::path::Path) -> Self {
        let config = Config { host, ..Config::default() };
        let spool =
            Spool::open(crate::delivery::spool::Folder::lock(&state_dir.join("spool")).unwrap(), 1 << 20).unwrap();
        let (node, _) = Node::resume(Default::default(), Default::default(), Time::default());
        Self::new(&config, Policy::load(&config).unwrap(), node, spool)
    }
}
