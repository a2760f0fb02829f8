//! What matters of a Pod object.

use std::collections::BTreeMap;

use faultline_proto::{Outcome, Time, limits::NAME_BYTES, text::clip};
use k8s_openapi::{
    api::core::v1::{self as api, ContainerStateTerminated, ContainerStatus},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::ResourceExt;

use crate::time;

/// The labels and annotations by which operators tell their pods apart.
const MARK_PREFIXES: [&str; 10] = [
    "batch.kubernetes.io/",
    "batch.volcano.sh/",
    "jobset.sigs.k8s.io/",
    "kueue.x-k8s.io/pod-group-",
    "leaderworkerset.sigs.k8s.io/",
    "pod-template-hash",
    "ray.io/",
    "scheduling.k8s.io/group-name",
    "training.kubeflow.org/",
    "volcano.sh/task-",
];

/// An object, as an owner reference names it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Reference {
    /// An object's controller, or else its first owner.
    pub fn to_owner_of(object: &ObjectMeta) -> Option<Self> {
        let owners = object.owner_references.as_deref()?;
        let owner = owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first())?.clone();
        Some(Self { api_version: owner.api_version, kind: owner.kind, name: owner.name, uid: owner.uid })
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub created: Time,
    pub owner: Option<Reference>,
    pub marks: BTreeMap<String, String>,
    pub node: String,
    /// None where it claims devices in a way that does not say how many.
    pub gpu_count: Option<u32>,
    /// It is restarted whatever happens, as a server is.
    pub is_service: bool,
    /// The one that does the work comes first. Sidecars are left out.
    pub containers: Vec<Container>,
    /// When all of it had ended, and whether well.
    pub finished: Option<(Time, bool)>,
    pub interruption: Option<Interruption>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Container {
    pub name: String,
    pub restarts: u32,
    pub started: Option<Time>,
    /// How its present run ended.
    pub exit: Option<Exit>,
    pub previous_exit: Option<Exit>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Exit {
    pub started: Option<Time>,
    pub time: Time,
    pub code: i32,
    pub reason: String,
}

/// Kubernetes, or someone through it, ended the pod.
#[derive(Debug, Clone, PartialEq)]
pub struct Interruption {
    pub time: Time,
    /// One of those that [`outcome_of`] knows.
    pub state: &'static str,
}

pub const COMPLETED: &str = "Completed";
pub const DELETED: &str = "Deleted";
/// It went while nobody was watching.
pub const VANISHED: &str = "Vanished";

/// What a pod's end means for its job, if it was the first.
pub fn outcome_of(state: &str) -> Outcome {
    match state {
        "" => Outcome::Running,
        COMPLETED => Outcome::Succeeded,
        DELETED => Outcome::Cancelled,
        VANISHED => Outcome::Unknown,
        "DeadlineExceeded" => Outcome::TimeLimit,
        "Evicted" | "Preempted" => Outcome::Preempted,
        "NodeLost" => Outcome::NodeFailure,
        _ => Outcome::Failed,
    }
}

impl Pod {
    /// Nothing for a pod that waits for a node, or that only serves and has no GPU.
    pub fn of(pod: &api::Pod) -> Option<Self> {
        let (spec, status) = (pod.spec.as_ref()?, pod.status.clone().unwrap_or_default());
        let created = pod.metadata.creation_timestamp.as_ref().map(time)?;
        let is_mark = |(key, _): &(&String, &String)| MARK_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
        let marks = pod.annotations().iter().chain(pod.labels()).filter(is_mark);
        let gpus: u32 = spec.containers.iter().map(gpus_of).fold(0, u32::saturating_add);
        let has_claims = spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty());

        let main = spec.containers.iter().find(|it| gpus_of(it) > 0).or(spec.containers.first())?;
        let statuses = status.container_statuses.iter().flatten();
        let mut containers = Vec::from_iter(statuses.map(|it| Container::of(it, created)));
        containers.sort_by_key(|container| container.name != main.name);
        let is_sidecar =
            |name: &str| spec.init_containers.iter().flatten().any(|it| it.name == name && it.restart_policy.is_some());
        let preparations = status.init_container_statuses.iter().flatten().filter(|it| !is_sidecar(&it.name));
        containers.extend(
            preparations
                .map(|it| Container::of(it, created))
                .filter(|it| it.exit.as_ref().is_some_and(|exit| exit.code != 0)),
        );

        let last_exit = containers.iter().filter_map(|container| Some(container.exit.as_ref()?.time)).max();
        let last_change =
            status.conditions.iter().flatten().filter_map(|it| it.last_transition_time.as_ref()).map(time).max();
        let ended = last_exit.or(last_change).unwrap_or(created);
        let this = Self {
            name: pod.name_any(),
            uid: pod.uid()?,
            created,
            owner: Reference::to_owner_of(&pod.metadata),
            marks: marks.map(|(key, value)| (key.clone(), clip(value, NAME_BYTES).to_owned())).collect(),
            node: spec.node_name.clone().filter(|node| !node.is_empty())?,
            gpu_count: (gpus > 0 || !has_claims).then_some(gpus),
            is_service: spec.restart_policy.as_deref().is_none_or(|policy| policy == "Always"),
            containers,
            finished: match status.phase.as_deref() {
                Some(phase @ ("Succeeded" | "Failed")) => Some((ended, phase == "Succeeded")),
                _ => None,
            },
            interruption: interruption(&pod.metadata, &status, ended),
        };
        let only_serves =
            this.owner.as_ref().is_some_and(|owner| ["DaemonSet", "Node", "ReplicaSet"].contains(&&*owner.kind));
        (!only_serves || this.gpu_count != Some(0)).then_some(this)
    }

    pub fn mark(&self, key: &str) -> Option<&str> {
        self.marks.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn number(&self, key: &str) -> Option<u32> {
        self.mark(key)?.parse().ok()
    }
}

impl Container {
    fn of(status: &ContainerStatus, created: Time) -> Self {
        let exit = |it: &ContainerStateTerminated| Exit {
            // A container that could not be started has the epoch here.
            started: it.started_at.as_ref().map(time).filter(|started| started.seconds() > 0),
            time: it.finished_at.as_ref().map_or(created, time),
            code: it.exit_code,
            reason: it.reason.clone().unwrap_or_default(),
        };
        let state = status.state.clone().unwrap_or_default();
        let last = status.last_state.as_ref().and_then(|last| last.terminated.as_ref()).map(exit);
        // While a container waits to be restarted, its last state is of the run that its count still names.
        let (exit, previous_exit) = match state.waiting {
            Some(_) => (last, None),
            None => (state.terminated.as_ref().map(exit), last),
        };
        let started = state.running.and_then(|running| running.started_at).as_ref().map(time);
        let started = started.or_else(|| exit.as_ref()?.started);
        Self { name: status.name.clone(), restarts: status.restart_count.unsigned_abs(), started, exit, previous_exit }
    }
}

fn gpus_of(container: &api::Container) -> u32 {
    let limits = container.resources.iter().flat_map(|resources| resources.limits.iter().flatten());
    let is_gpu =
        |name: &str| ["nvidia.com/gpu", "nvidia.com/mig-", "amd.com/gpu"].iter().any(|it| name.starts_with(it));
    limits.filter(|(name, _)| is_gpu(name)).filter_map(|(_, count)| count.0.parse().ok()).fold(0, u32::saturating_add)
}

fn interruption(metadata: &ObjectMeta, status: &api::PodStatus, ended: Time) -> Option<Interruption> {
    let disruption =
        status.conditions.iter().flatten().find(|it| it.type_ == "DisruptionTarget" && it.status == "True");
    // The timestamp is when the grace period ends.
    let grace = std::time::Duration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(0).unsigned_abs());
    let deleted = metadata.deletion_timestamp.as_ref().map(|end| time(end) - grace);
    let message = status.message.as_deref().unwrap_or_default();
    let state = match (status.reason.as_deref(), disruption.and_then(|it| it.reason.as_deref())) {
        (Some("DeadlineExceeded"), _) => "DeadlineExceeded",
        // The kubelet also evicts a pod that fills more of the disk than its own limit allows.
        (Some("Evicted"), None) if message.contains("exceed") && message.contains("limit") => "StorageLimitExceeded",
        (Some("Evicted"), _) | (_, Some("EvictionByEvictionAPI")) => "Evicted",
        (Some("Preempting"), _) | (_, Some("PreemptionByScheduler")) => "Preempted",
        (Some("NodeLost" | "NodeShutdown" | "Shutdown" | "Terminated"), _)
        | (_, Some("DeletionByPodGC" | "DeletionByTaintManager" | "DeletionByDeviceTaintManager")) => "NodeLost",
        (_, Some(_)) => "Evicted",
        (Some("UnexpectedAdmissionError"), _) => "UnexpectedAdmissionError",
        _ => return deleted.map(|time| Interruption { time, state: DELETED }),
    };
    let time = disruption.and_then(|it| it.last_transition_time.as_ref()).map(time).or(deleted);
    // An eviction that was announced can still be called off.
    let is_carried_out =
        deleted.is_some() || status.phase.as_deref().is_some_and(|phase| phase != "Running" && phase != "Pending");
    is_carried_out.then(|| Interruption { time: time.unwrap_or(ended), state })
}
