//! What matters of the objects that own pods.

use faultline_proto::{Outcome, Time};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::Value;

use super::pod::Reference;

/// The kinds that are one run of a job, or part of one, with their group and version.
const KINDS: [(&str, &str, &str); 8] = [
    ("Job", "batch", "v1"),
    ("Job", "batch.volcano.sh", "v1alpha1"),
    ("JobSet", "jobset.x-k8s.io", "v1alpha2"),
    ("MPIJob", "kubeflow.org", "v2beta1"),
    ("PyTorchJob", "kubeflow.org", "v1"),
    ("RayCluster", "ray.io", "v1"),
    ("RayJob", "ray.io", "v1"),
    ("TrainJob", "trainer.kubeflow.org", "v1alpha1"),
];

pub fn resources() -> impl Iterator<Item = ApiResource> {
    KINDS.into_iter().map(|(kind, group, version)| ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)))
}

pub fn is_a_run(object: &Reference) -> bool {
    let group = object.api_version.split('/').next().unwrap_or_default();
    KINDS.iter().any(|it| (it.0, it.1) == (&object.kind, group))
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Owner {
    pub this: Reference,
    pub parent: Option<Reference>,
    pub created: Time,
    /// Whether an operator keeps its status, and so has the last word on how it ends.
    pub is_tracked: bool,
    pub end: Option<End>,
    /// How often its operator has started it afresh.
    pub retries: u32,
    /// The RayCluster that a RayJob runs on without owning it.
    pub borrows: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct End {
    pub outcome: Outcome,
    pub state: String,
    pub time: Option<Time>,
}

impl Owner {
    pub fn of(resource: &ApiResource, object: &DynamicObject) -> Option<Self> {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let (api_version, kind) = (resource.api_version.clone(), resource.kind.clone());
        let retries = if kind == "RayJob" { &status["failed"] } else { &status["retryCount"] };
        let mut end = end(status);
        // Kueue takes its quota back by suspending a job.
        if let Some(end) = end.as_mut().filter(|end| end.state == "Suspended") {
            let is_queued = object.labels().contains_key("kueue.x-k8s.io/queue-name");
            end.outcome = if is_queued { Outcome::Preempted } else { Outcome::Cancelled };
        }
        // A RayJob counts its last failure too.
        let has_counted_itself = kind == "RayJob"
            && end.as_ref().is_some_and(|end| matches!(end.outcome, Outcome::Failed | Outcome::TimeLimit));
        Some(Self {
            this: Reference { api_version, kind, name: object.name_any(), uid: object.uid()? },
            parent: Reference::to_owner_of(&object.metadata),
            created: object.metadata.creation_timestamp.as_ref().map(crate::time)?,
            is_tracked: status.as_object().is_some_and(|status| !status.is_empty()),
            end,
            retries: u32::try_from(retries.as_u64().unwrap_or(0))
                .unwrap_or(0)
                .saturating_sub(has_counted_itself.into()),
            borrows: spec["clusterSelector"]["ray.io/cluster"].as_str().map(str::to_owned),
        })
    }
}

/// Ray and Volcano give a phase, and the others conditions.
fn end(status: &Value) -> Option<End> {
    let read = |word: &Value, holder: &Value, time: &Value| {
        let [word, reason, message] =
            [word, &holder["reason"], &holder["message"]].map(|it| it.as_str().unwrap_or_default());
        let is_late = reason == "DeadlineExceeded" || message.contains("longer than specified deadline");
        let (outcome, state) = match word {
            "Failed" | "FailureTarget" | "FAILED" if is_late => (Outcome::TimeLimit, "DeadlineExceeded"),
            "Failed" | "FailureTarget" | "FAILED" => {
                (Outcome::Failed, if reason.is_empty() { "Failed" } else { reason })
            }
            "Complete" | "Completed" | "Succeeded" | "SUCCEEDED" => (Outcome::Succeeded, "Completed"),
            "Aborted" | "Terminated" | "STOPPED" | "Suspended" => (Outcome::Cancelled, word),
            _ => return None,
        };
        Some(End { outcome, state: state.into(), time: time.as_str().and_then(|time| time.parse().ok()) })
    };
    let conditions = status["conditions"].as_array().into_iter().flatten().filter(|it| it["status"] == "True");
    let conditions = conditions.filter_map(|it| read(&it["type"], it, &it["lastTransitionTime"]));
    let volcano = || read(&status["state"]["phase"], &status["state"], &status["state"]["lastTransitionTime"]);
    let [job, deployment] =
        ["jobStatus", "jobDeploymentStatus"].map(|key| read(&status[key], status, &status["endTime"]));
    conditions.min_by_key(|end| end.state == "Suspended").or_else(volcano).or(job).or(deployment)
}
