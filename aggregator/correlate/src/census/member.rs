//! One node, as it is counted.

use std::sync::Arc;

use faultline_proto::Time;
use serde::{Deserialize, Serialize};

use super::values::{GroupId, ModelId, ValueId};

/// A node's latest known value of one attribute.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub value: ValueId,
    pub since: Time,
    /// Unset while the node does not report the attribute, and once it is gone.
    pub group: Option<GroupId>,
    pub(super) is_first: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub in_service: bool,
    /// When its driver last changed from one known version to another.
    pub upgraded: Option<Time>,
    /// The last one known. A broken driver can hide it.
    pub model: Option<ModelId>,
    /// It is in service, and its kernel's log is not read.
    pub is_blind: bool,
    pub(super) is_present: bool,
    pub(super) has_driver: bool,
    pub(super) gpus: u32,
    pub(super) held: Arc<[Held]>,
}

impl Member {
    /// The values that it has now.
    pub fn held(&self) -> impl Iterator<Item = &Held> {
        self.held.iter().filter(|held| held.group.is_some())
    }

    pub(super) fn has(&self, value: ValueId) -> bool {
        self.held().any(|held| held.value == value)
    }
}
