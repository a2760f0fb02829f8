//! `SharedStorageFailing`: a shared filesystem that stopped answering. It is one alert for the fleet, and drains nobody.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use faultline_model::Facts;
use faultline_proto::{Alert, Fault, NodeState, Severity, Time, text::counted};
use serde::{Deserialize, Serialize};

use crate::{
    alerts::{Alerts, name_nodes, new_alert},
    words::{listed, short},
};

const NAME: &str = "SharedStorageFailing";
/// A mount that gives up prints no word of recovery.
const GIVEN_UP_AFTER: Duration = Duration::from_hours(6);
/// While nodes join and leave, the text is rewritten at most this often.
const REWRITE: Duration = Duration::from_secs(1);
/// A server that comes and goes is one outage.
const LINGER: Duration = Duration::from_mins(2);
/// The names come from logs, so their number needs a bound.
const MOST_OUTAGES: usize = 256;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Outage {
    /// The nodes that wait for it, each with the boot in which it does.
    waiting: BTreeMap<String, String>,
    /// All that have waited for it.
    hit: BTreeSet<String>,
    fault_id: String,
    last_fault: Time,
    due: Time,
}

/// By component.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Outages(BTreeMap<String, Arc<Outage>>);

impl Outages {
    pub fn observe_fault(&mut self, name: &str, fault: &Fault, state: Option<&NodeState>, alerts: &mut Alerts) {
        if fault.has_recovered() {
            return self.release(&fault.node, alerts.now(), |component, _| component == name);
        }
        let is_new = !self.0.contains_key(name);
        if fault.severity() < Severity::Warning || (is_new && self.0.len() >= MOST_OUTAGES) {
            return;
        }
        let outage = Arc::make_mut(self.0.entry(name.to_owned()).or_default());
        let boot_id = fault.boot_id().or(state.map(|state| &*state.boot_id)).unwrap_or_default();
        outage.waiting.insert(fault.node.clone(), boot_id.to_owned());
        outage.hit.insert(fault.node.clone());
        outage.last_fault = outage.last_fault.max(fault.last_at());
        if is_new {
            (outage.fault_id, outage.due) = (fault.id.clone(), alerts.now() + REWRITE);
            alerts.fire(alert(name, outage));
        }
        outage.due = outage.due.min(alerts.now() + REWRITE);
    }

    pub fn observe_state(&mut self, state: &NodeState, now: Time) {
        let has_rebooted = |boot_id: &str| !boot_id.is_empty() && !state.boot_id.is_empty() && boot_id != state.boot_id;
        self.release(&state.node, now, |_, boot_id| has_rebooted(boot_id));
    }

    pub fn forget(&mut self, node: &str, now: Time) {
        self.release(node, now, |_, _| true);
    }

    /// `is_over` is given the component, and the boot in which the node waits for it.
    fn release(&mut self, node: &str, now: Time, is_over: impl Fn(&str, &str) -> bool) {
        for (name, outage) in &mut self.0 {
            if outage.waiting.get(node).is_some_and(|boot_id| is_over(name, boot_id)) {
                let outage = Arc::make_mut(outage);
                outage.waiting.remove(node);
                outage.due = if outage.waiting.is_empty() { now + LINGER } else { outage.due.min(now + REWRITE) };
            }
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.0.values().map(|outage| outage.due).min()
    }

    pub fn wake(&mut self, alerts: &mut Alerts) {
        let now = alerts.now();
        self.0.retain(|name, outage| {
            let end = outage.last_fault + GIVEN_UP_AFTER;
            if outage.due > now {
                return true;
            } else if outage.waiting.is_empty() {
                alerts.fire(in_hindsight(name, outage));
                alerts.resolve_because(&bare(name).id, "it answers every node again");
            } else if end <= now {
                alerts.fire(in_hindsight(name, outage));
                alerts.resolve_because(&bare(name).id, "no node has complained of it for 6 hours");
            } else {
                alerts.fire(alert(name, outage));
                Arc::make_mut(outage).due = end;
                return true;
            }
            false
        });
    }
}

fn bare(name: &str) -> Alert {
    new_alert(NAME, Severity::Warning, &[("component", name)])
}

fn alert(name: &str, outage: &Outage) -> Alert {
    let mut alert = Alert {
        summary: format!("The shared storage {} is failing {}.", short(name), counted(outage.waiting.len(), "node")),
        evidence: vec![format!("It has not come back on {}.", listed(outage.waiting.keys(), 5))],
        advice: "Look at its servers and the network to them. The nodes are not at fault, so drain none.".to_owned(),
        fault_ids: vec![outage.fault_id.clone()],
        ..bare(name)
    };
    name_nodes(&mut alert, outage.waiting.keys().map(String::as_str));
    alert
}

fn in_hindsight(name: &str, outage: &Outage) -> Alert {
    let mut whole = Alert {
        summary: format!("The shared storage {} failed {}.", short(name), counted(outage.hit.len(), "node")),
        evidence: vec![format!("Nodes: {}.", listed(&outage.hit, 10))],
        ..alert(name, outage)
    };
    name_nodes(&mut whole, outage.hit.iter().map(String::as_str));
    whole
}
