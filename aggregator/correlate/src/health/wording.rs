//! Faults in plain words that quote no log, so that no job can choose them.

use faultline_model::{KindExt, kinds::Area, xid};
use faultline_proto::{Action, Fault, Kind, NodeState};

use crate::words::short;

/// What a GPU did, as in "fell off the bus (Xid 79)".
pub fn what_happened(fault: &Fault) -> String {
    deed(fault.kind(), fault.action(), fault.xid)
}

pub(super) fn deed(kind: Kind, action: Action, xid: Option<u32>) -> String {
    let deed = match kind {
        Kind::GpuReset if action.is_for_the_node() => "went into a state that needs recovery",
        Kind::RowRemap if action == Action::InspectHardware => "could not take bad memory out of use",
        kind => kind.info().deed,
    };
    xid.map_or(deed.to_owned(), |code| format!("{deed} ({})", xid::name(code)))
}

/// As in "GPU 3 on node-17", or by its address where the node's inventory does not number it.
pub fn gpu_name(node: &str, pci: &str, state: Option<&NodeState>) -> String {
    let listed = state.and_then(|state| state.gpus.iter().find(|gpu| gpu.pci == pci));
    match listed.and_then(|gpu| gpu.index) {
        _ if pci.is_empty() => format!("a GPU on {node}"),
        Some(index) => format!("GPU {index} on {node}"),
        None => format!("GPU {pci} on {node}"),
    }
}

/// The device that a kernel's or a device's fault is about.
pub fn device_name(fault: &Fault, state: Option<&NodeState>) -> String {
    part_name(&fault.node, (&fault.pci, &fault.component, fault.kind(), fault.xid), state)
}

/// `about` is the PCI address, component, kind and Xid of a fault or a need.
pub(super) fn part_name(node: &str, about: (&str, &str, Kind, Option<u32>), state: Option<&NodeState>) -> String {
    match about {
        (_, "", _, xid) if xid::is_of_a_switch(xid) => format!("an NVSwitch on {node}"),
        ("", "", kind, _) if kind.info().area == Area::Host || kind == Kind::HostOutOfMemory => format!("node {node}"),
        (pci, "", ..) => gpu_name(node, pci, state),
        (_, component, ..) => format!("device {} on {node}", short(component)),
    }
}

/// What a GPU needs, as in "a reset".
pub fn remedy(action: Action) -> &'static str {
    match action {
        Action::ResetGpu => "a reset",
        Action::RebootNode => "a reboot of its node",
        _ => "inspection",
    }
}

/// Makes a sentence of a clause that starts with a word, not with a name.
pub fn sentence(clause: &str) -> String {
    let mut characters = clause.chars();
    characters.next().map(|first| format!("{}{}.", first.to_ascii_uppercase(), characters.as_str())).unwrap_or_default()
}

/// How `faultline clear` names a GPU, or a whole node.
pub(super) fn clear_command(node: &str, pci: &str) -> String {
    if pci.is_empty() { format!("`faultline clear {node}`") } else { format!("`faultline clear {node}/{pci}`") }
}
