//! What a node's states say of one machine's needs.

use std::collections::BTreeSet;

use faultline_model::{
    Needs,
    needs::{Input, part_of},
};
use faultline_proto::{Action, Kind, Need, NodeState, Severity, Time};
use serde::{Deserialize, Serialize};

/// The code of a need that only a GPU's `recovery_action` shows.
pub const REQUESTED: &str = "recovery_requested";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Machine {
    pub boot_id: String,
    pub needs: Needs,
    /// The slots whose device itself asks for an action.
    asking: BTreeSet<String>,
}

impl Machine {
    pub fn new(boot_id: &str) -> Self {
        let mut needs = Needs::default();
        needs.apply(Input::Boot(boot_id));
        Self { boot_id: boot_id.to_owned(), needs, asking: BTreeSet::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.needs.is_empty() && self.asking.is_empty()
    }

    /// Whether a state could matter to a machine that has never had a need.
    pub fn is_news(state: &NodeState) -> bool {
        match &state.needs {
            Some(list) => !list.open.is_empty() || !list.settled.is_empty(),
            None => state.gpus.iter().any(|gpu| gpu.recovery_action().is_for_the_node()),
        }
    }

    pub fn observe(&mut self, state: &NodeState) {
        if !state.boot_id.is_empty() && state.boot_id != self.boot_id {
            self.boot_id.clone_from(&state.boot_id);
            self.asking.clear();
        }
        self.needs.apply(Input::Boot(&state.boot_id));
        self.needs.apply(Input::Slots(&state.gpus));
        match &state.needs {
            Some(list) => drop(self.needs.apply(Input::Listed(list))),
            None => self.heed_devices(state),
        }
    }

    /// Ends the need of a board that has turned up elsewhere.
    pub fn lose(&mut self, need: &Need, time: Time) {
        self.needs.apply(Input::Withdrawn { part: part_of(need), code: &need.code, time });
    }

    /// History with no agent's list in it has only the devices' own word. A request with no fault behind it is a
    /// warning; the fault, if one comes, says how urgent it is.
    fn heed_devices(&mut self, state: &NodeState) {
        for gpu in &state.gpus {
            if gpu.recovery_action().is_for_the_node() && self.asking.insert(gpu.pci.clone()) {
                self.needs.apply(Input::Opened(&Need {
                    pci: gpu.pci.clone(),
                    gpu_uuid: gpu.uuid.clone(),
                    action: gpu.recovery_action,
                    severity: Severity::Warning.into(),
                    kind: Kind::GpuReset.into(),
                    code: REQUESTED.to_owned(),
                    since: state.time,
                    last_time: state.time,
                    boot_id: state.boot_id.clone(),
                    ..Need::default()
                }));
            // A clean bill counts only from a device that had asked, as a poll can be older than the fault.
            } else if gpu.recovery_action() == Action::None && self.asking.remove(&gpu.pci) {
                self.needs.apply(Input::Done { part: &gpu.pci, action: Action::RebootNode, time: state.at() });
            }
        }
    }
}
