//! What matters of a Node object.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;

use crate::MANAGER;

pub const CONDITION: &str = "GpuUnfit";
/// The taint's key, and the annotation that marks a cordon as this controller's.
pub const KEY: &str = "faultline/gpu-unfit";

/// A way to keep new pods off a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Cordon,
    Taint,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub version: u64,
    pub labels: BTreeMap<String, String>,
    pub condition: Option<Condition>,
    pub taints: Vec<api::Taint>,
    pub is_unschedulable: bool,
    pub is_annotated: bool,
    /// Someone has lifted this controller's cordon and put their own in its place.
    pub is_cordoned_again: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Condition {
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Node {
    pub fn of(node: &api::Node) -> Self {
        let spec = node.spec.clone().unwrap_or_default();
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let condition = conditions.find(|condition| condition.type_ == CONDITION).map(|condition| Condition {
            status: condition.status.clone(),
            reason: condition.reason.clone().unwrap_or_default(),
            message: condition.message.clone().unwrap_or_default(),
        });
        let wrote = |pointer: &str| {
            let ours = node.managed_fields().iter().filter(|entry| entry.manager.as_deref() == Some(MANAGER));
            ours.filter_map(|entry| entry.fields_v1.as_ref()).any(|fields| fields.0.pointer(pointer).is_some())
        };
        let annotation = format!("/f:metadata/f:annotations/f:{}", KEY.replace('/', "~1"));
        Self {
            name: node.name_any(),
            uid: node.uid().unwrap_or_default(),
            version: node.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default(),
            labels: super::labels::kept(node.labels()),
            condition,
            taints: spec.taints.unwrap_or_default(),
            is_unschedulable: spec.unschedulable == Some(true),
            is_annotated: node.annotations().contains_key(KEY),
            is_cordoned_again: wrote(&annotation) && !wrote("/f:spec/f:unschedulable"),
        }
    }

    pub fn has(&self, hold: Hold) -> bool {
        match hold {
            Hold::Cordon => self.is_unschedulable && self.is_annotated && !self.is_cordoned_again,
            Hold::Taint => self.taints.iter().any(is_ours),
        }
    }

    /// Whether this controller keeps pods off it.
    pub fn is_held(&self) -> bool {
        self.has(Hold::Cordon) || self.has(Hold::Taint)
    }

    pub fn is_marked_unfit(&self) -> bool {
        self.condition.as_ref().is_some_and(|condition| condition.status == "True")
    }
}

pub fn is_ours(taint: &api::Taint) -> bool {
    taint.key == KEY && taint.effect == "NoSchedule"
}
