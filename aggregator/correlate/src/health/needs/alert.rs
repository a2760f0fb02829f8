//! A need in words, and as an alert.

use faultline_model::needs::REPEAT_OFFENDER;
use faultline_proto::{Action, Alert, GpuHealth, Need, NodeState, Severity, Time};

use super::machine::REQUESTED;
use crate::{
    alerts::new_alert,
    conviction::{Conviction, Convictions},
    health::wording::{clear_command, deed, part_name, remedy, sentence},
};

const NAME: &str = "GpuNeedsAction";

/// A need as `nodes` lists it. `failed_in` is the other node in which its board failed.
pub fn describe(node: &str, need: &Need, failed_in: Option<&str>, state: Option<&NodeState>) -> GpuHealth {
    let name = part_name(node, (&need.pci, &need.component, need.kind(), need.xid), state);
    let place = failed_in.map(|other| format!(", while it was in {other},")).unwrap_or_default();
    // A repeat offender's action is not what its fault asked for.
    let cause = match need.code.as_str() {
        REQUESTED => "reported that it needs recovery".to_owned(),
        REPEAT_OFFENDER => format!("{} again after two reboots", deed(need.kind(), Action::RebootNode, need.xid)),
        _ => deed(need.kind(), need.action(), need.xid),
    };
    GpuHealth {
        node: node.to_owned(),
        pci: if need.component.is_empty() { need.pci.clone() } else { String::new() },
        component: need.component.clone(),
        gpu_uuid: need.gpu_uuid.clone(),
        action: need.action,
        severity: need.severity,
        since: need.since,
        last_time: need.last_time,
        kind: need.kind,
        reason: sentence(&format!("{name}{place} {cause}")),
        fault_id: need.fault_id.clone(),
        follows_the_board: false,
    }
}

pub fn bare(raised: &GpuHealth) -> Alert {
    let part = if raised.component.is_empty() { ("pci", &*raised.pci) } else { ("component", &*raised.component) };
    new_alert(NAME, raised.severity(), &[("node", &raised.node), part, ("action", raised.action().name())])
}

pub fn whole(raised: &GpuHealth, need: &Need, state: Option<&NodeState>, convictions: &Convictions) -> Alert {
    let conviction = state.and_then(|state| convictions.on_node(state, need.kind()));
    let GpuHealth { node, pci, component, .. } = raised;
    let clear = clear_command(node, if component.is_empty() { pci } else { component });
    let steps = match raised.action() {
        Action::RebootNode => "reboot it. This alert then resolves by itself".to_owned(),
        Action::InspectHardware if conviction.is_some_and(Conviction::is_software) => {
            format!("test the part on another version. If it works there, run {clear}")
        }
        _ if !component.is_empty() => format!("have {component} inspected. If this alert then stays open, run {clear}"),
        Action::ResetGpu if faultline_model::xid::is_of_a_switch(need.xid) => {
            format!("reboot it, or reset its GPUs and NVSwitches and run {clear}")
        }
        Action::ResetGpu => format!("reset the GPU. If this alert then stays open, run {clear}"),
        _ => format!("have the hardware inspected. Replace the part, or mend it and run {clear}"),
    };
    let advice = match raised.severity() {
        Severity::Critical => format!("Drain {node} and {steps}."),
        _ => format!("When its jobs have ended, drain {node} and {steps}."),
    };
    Alert {
        summary: format!("{} and needs {}.", raised.reason.trim_end_matches('.'), remedy(raised.action())),
        evidence: evidence(raised, state),
        advice: conviction.map_or(advice.clone(), |it| format!("{advice} {} {}", it.evidence(), it.advice())),
        nodes: vec![node.clone()],
        fault_ids: Some(raised.fault_id.clone()).filter(|id| !id.is_empty()).into_iter().collect(),
        ..bare(raised)
    }
}

fn evidence(raised: &GpuHealth, state: Option<&NodeState>) -> Vec<String> {
    let state = state.filter(|_| raised.component.is_empty());
    let listed = state.and_then(|state| state.gpus.iter().find(|gpu| gpu.pci == raised.pci));
    let facts = [
        ("address", Some(&raised.pci)),
        ("model", listed.map(|gpu| &gpu.model)),
        ("UUID", Some(&raised.gpu_uuid)),
        ("serial number", listed.map(|gpu| &gpu.serial)),
        ("driver", state.map(|state| &state.driver_version)),
    ];
    let known = facts.iter().filter_map(|(name, value)| Some(format!("{name} {}", value.filter(|v| !v.is_empty())?)));
    let since = Time::from_seconds(raised.since.unwrap_or_default().seconds());
    let sentences = [format!("First seen at {since}."), sentence(&known.collect::<Vec<_>>().join(", "))];
    sentences.into_iter().filter(|sentence| !sentence.is_empty()).collect()
}
