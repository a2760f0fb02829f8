//! `NodeNameClash`: several machines report under one name.

use std::collections::BTreeMap;

use faultline_proto::{Alert, NodeState, Severity};
use serde::{Deserialize, Serialize};

use crate::alerts::{Alerts, new_alert};

const NAME: &str = "NodeNameClash";

/// By node, the boot of its latest state if that named other boots.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Clashes(BTreeMap<String, String>);

impl Clashes {
    pub fn observe(&mut self, state: &NodeState, alerts: &mut Alerts) {
        if state.other_boot_ids.is_empty() {
            return self.forget(&state.node, alerts);
        }
        // A connection can outlive a crash for a while, so one state that names another boot proves nothing.
        let before = self.0.insert(state.node.clone(), state.boot_id.clone());
        if before.is_some_and(|before| state.other_boot_ids.contains(&before)) {
            alerts.fire(alert(state));
        }
    }

    pub fn forget(&mut self, node: &str, alerts: &mut Alerts) {
        if self.0.remove(node).is_some() {
            alerts.resolve_because(&bare(node).id, "at most one machine still uses the name");
        }
    }
}

fn bare(node: &str) -> Alert {
    new_alert(NAME, Severity::Warning, &[("node", node)])
}

fn alert(state: &NodeState) -> Alert {
    let mut boots: Vec<&str> = state.other_boot_ids.iter().chain([&state.boot_id]).map(String::as_str).collect();
    boots.sort_unstable();
    Alert {
        summary: format!("{} machines report as {}, so what is shown of it mixes them.", boots.len(), state.node),
        evidence: vec![format!("Their boot ids, as in /proc/sys/kernel/random/boot_id: {}.", boots.join(", "))],
        advice: "Give each machine a host name of its own, or start its agent with --node.".to_owned(),
        nodes: vec![state.node.clone()],
        ..bare(&state.node)
    }
}
