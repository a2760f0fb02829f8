//! Carries out a node's steps, and says so in Events.

use faultline_proto::Time;
use k8s_openapi::api::core::v1::{self as api, ObjectReference};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{
    node::{CONDITION, Condition, Hold, KEY, Node, is_ours},
    plan::{Change, Step},
};
use crate::{MANAGER, events::Notice, trouble::in_time};

/// Leaves in `node` what the API server last said of it.
pub async fn apply(client: &Client, change: &Change<'_>, node: &mut Node) -> anyhow::Result<()> {
    let nodes = Api::<api::Node>::all(client.clone());
    let parameters = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
    // A step names the version that it was planned on, so it fails if anyone has changed the node since.
    let versioned = |mut patch: Value, node: &Node| {
        patch["metadata"]["resourceVersion"] = node.version.to_string().into();
        patch
    };
    let mut unposted = Ok(());
    for step in &change.steps {
        let notice = notice(step, node, &change.why);
        let name = &change.node.name;
        let patch_spec = async |patch| in_time(nodes.patch(name, &parameters, &Patch::Merge(patch))).await;
        *node = match step {
            Step::Mark(condition) => {
                let patch = Patch::Strategic(versioned(mark(node, condition), node));
                Node::of(&in_time(nodes.patch_status(name, &parameters, &patch)).await?)
            }
            Step::TakeOut(hold) => Node::of(&patch_spec(versioned(take_out(node, *hold, &change.why), node)).await?),
            Step::PutBack => Node::of(&patch_spec(versioned(put_back(node), node)).await?),
            Step::LeaveIn(_) => node.clone(),
        };
        if let Some(notice) = notice {
            tracing::info!("{name}: {}", notice.message);
            let (kind, uid) = (Some("Node".into()), Some(node.uid.clone()));
            let object = ObjectReference {
                api_version: Some("v1".into()),
                kind,
                name: Some(name.clone()),
                uid,
                ..Default::default()
            };
            // A lost Event must not leave an unfit node in service.
            unposted = unposted.and(notice.post(client, &object, &node.version.to_string()).await);
        }
    }
    unposted
}

/// What a dry run prints.
pub fn describe(step: &Step, node: &Node, why: &str) -> String {
    let name = &node.name;
    match step {
        Step::Mark(Condition { status, message, .. }) => format!("would set {CONDITION}={status} on {name}: {message}"),
        Step::TakeOut(Hold::Cordon) => format!("would cordon {name}: {why}"),
        Step::TakeOut(Hold::Taint) => format!("would taint {name}: {why}"),
        Step::PutBack => format!("would put {name} back"),
        Step::LeaveIn(most) => format!("would leave {name} in service, as --max-out allows {most} out: {why}"),
    }
}

fn notice(step: &Step, node: &Node, why: &str) -> Option<Notice> {
    let (reason, is_warning, message) = match step {
        Step::Mark(new) if new.status == "True" && !node.is_marked_unfit() => ("GpuNeedsAction", true, why.into()),
        Step::Mark(new) if new.status == "False" && (node.is_marked_unfit() || node.is_held()) => {
            ("GpusAreFit", false, new.message.clone())
        }
        Step::Mark(_) => return None,
        Step::TakeOut(Hold::Cordon) => ("TakenOut", true, format!("Cordoned for {why}")),
        Step::TakeOut(Hold::Taint) => ("TakenOut", true, format!("Tainted for {why}")),
        Step::PutBack if node.is_held() => ("PutBack", false, "Put back in service, as its GPUs are fit".into()),
        Step::PutBack => return None,
        Step::LeaveIn(most) => {
            ("MaxOutReached", true, format!("Left in service, as --max-out allows {most} out, despite {why}"))
        }
    };
    Some(Notice { reason, is_warning, message })
}

fn mark(node: &Node, Condition { status, reason, message }: &Condition) -> Value {
    let now = Time::from_seconds(Time::now().seconds());
    let mut condition =
        json!({"type": CONDITION, "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now});
    if node.condition.as_ref().is_none_or(|old| old.status != *status) {
        condition["lastTransitionTime"] = json!(now);
    }
    json!({"status": {"conditions": [condition]}})
}

fn take_out(node: &Node, hold: Hold, why: &str) -> Value {
    match hold {
        Hold::Cordon => json!({"metadata": {"annotations": {KEY: why}}, "spec": {"unschedulable": true}}),
        Hold::Taint => {
            let ours = api::Taint { key: KEY.into(), effect: "NoSchedule".into(), ..Default::default() };
            json!({"spec": {"taints": Vec::from_iter(node.taints.iter().chain([&ours]))}})
        }
    }
}

fn put_back(node: &Node) -> Value {
    let others = Vec::from_iter(node.taints.iter().filter(|taint| !is_ours(taint)));
    let mut patch = json!({"metadata": {"annotations": {KEY: null}}, "spec": {"taints": others}});
    if node.has(Hold::Cordon) {
        patch["spec"]["unschedulable"] = Value::Null;
    }
    patch
}
