//! The nodes that have newly had one kind of fault in the last ten minutes.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use faultline_model::KindExt;
use faultline_proto::{NodeState, Time};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::WINDOW;
use crate::{census::Member, fleet::NodeId, sighting::Sighting, words::short};

/// For this long after its driver changes, a node's faults point at the upgrade.
pub const JUST_UPGRADED: Duration = Duration::from_hours(6);

/// A node's first fault of a kind in a while.
#[derive(Debug, Serialize, Deserialize)]
pub struct Arrival {
    pub time: Time,
    pub id: NodeId,
    pub node: Arc<str>,
    pub state: Option<Arc<NodeState>>,
    pub fault_id: Box<str>,
    pub driver_version: Option<Arc<str>>,
    is_upgraded: bool,
    pub workload: Option<Box<str>>,
    pub user: Option<Box<str>>,
    pub job_id: Option<Box<str>>,
    pub fingerprint: Option<Box<str>>,
    /// Equal for faults that one bug in a job would explain.
    pub cause: u64,
}

impl Arrival {
    pub fn new(seen: &Sighting, member: &Member) -> Self {
        let is_ahead_of_state = seen.nodes_driver_version().is_some_and(|it| Some(it) != seen.driver_version());
        let is_upgraded = is_ahead_of_state || member.upgraded.is_some_and(|time| seen.time < time + JUST_UPGRADED);
        // An upgrade is a likelier cause than one user, and than one workload if the kind is a node's.
        let culprit = match (is_upgraded, seen.kind.info().is_usually_the_jobs()) {
            (false, _) if seen.may_be_the_jobs() => seen.user().or(seen.workload()).or(seen.job_id()),
            (true, true) => seen.workload().or(seen.job_id()).or(seen.user()),
            _ => None,
        };
        let kept = |name: Option<&str>| name.map(|name| short(name).into());
        Self {
            time: seen.time,
            id: seen.id,
            node: seen.node.name.clone(),
            state: seen.node.state.clone(),
            fault_id: seen.fault.id.as_str().into(),
            driver_version: seen.driver_version().map(Arc::from),
            is_upgraded,
            workload: kept(seen.workload()),
            user: kept(seen.user()),
            job_id: kept(seen.job_id()),
            fingerprint: kept(seen.fingerprint()),
            cause: xxh3_64_with_seed(culprit.unwrap_or(&seen.node.name).as_bytes(), culprit.is_some().into()),
        }
    }

    /// The version that the node was just upgraded to.
    pub fn upgrade(&self) -> Option<&Arc<str>> {
        self.driver_version.as_ref().filter(|_| self.is_upgraded)
    }
}

/// How many arrivals each cause has.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Causes(HashMap<u64, u32>);

impl Causes {
    fn add(&mut self, cause: u64) {
        *self.0.entry(cause).or_default() += 1;
    }

    /// Whether that was the cause's last.
    fn remove(&mut self, cause: u64) -> bool {
        let count = self.0.entry(cause).or_insert(1);
        *count -= 1;
        *count == 0 && self.0.remove(&cause).is_some()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Window {
    pub arrivals: VecDeque<Arc<Arrival>>,
    causes: Causes,
    causes_by_upgrade: HashMap<Arc<str>, Causes>,
}

impl Window {
    pub fn add(&mut self, arrival: Arc<Arrival>) {
        self.causes.add(arrival.cause);
        if let Some(version) = arrival.upgrade() {
            self.causes_by_upgrade.entry(version.clone()).or_default().add(arrival.cause);
        }
        self.arrivals.push_back(arrival);
    }

    /// Drops what is too old, and reports the time of each cause that thereby leaves.
    pub fn slide(&mut self, now: Time, mut on_leaving: impl FnMut(Time)) {
        while let Some(arrival) = self.arrivals.pop_front_if(|oldest| oldest.time + WINDOW < now) {
            if self.causes.remove(arrival.cause) {
                on_leaving(arrival.time);
            }
            if let Some(causes) = arrival.upgrade().and_then(|version| self.causes_by_upgrade.get_mut(version)) {
                causes.remove(arrival.cause);
                self.causes_by_upgrade.retain(|_, causes| !causes.0.is_empty());
            }
        }
    }

    pub fn causes(&self) -> usize {
        self.causes.0.len()
    }

    pub fn causes_upgraded_to(&self, version: &str) -> usize {
        self.causes_by_upgrade.get(version).map_or(0, |causes| causes.0.len())
    }
}
