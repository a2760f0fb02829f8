//! The GPUs that await inspection, wherever they turn up. Moving one to another slot or host does not mend it.

use std::{collections::BTreeMap, sync::Arc};

use faultline_proto::{Action, Clearance, GpuHealth, Need, NeedList, NodeState, Settlement};
use serde::{Deserialize, Serialize};

use crate::{
    fleet::Fleet,
    health::{covers, still_holds},
};

const MOST_BOARDS: usize = 10_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Board {
    /// Where it was last seen.
    pub node: String,
    pub need: Need,
    failed_in: String,
}

/// By UUID.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Boards(BTreeMap<String, Arc<Board>>);

impl Boards {
    /// Takes needs whose own evidence names the board, if any does.
    pub fn note<'a>(&mut self, node: &str, needs: impl IntoIterator<Item = &'a Need>) {
        for need in needs.into_iter().filter(|need| need.action() == Action::InspectHardware) {
            let is_new = !need.gpu_uuid.is_empty() && need.component.is_empty() && !self.0.contains_key(&need.gpu_uuid);
            if is_new && self.0.len() < MOST_BOARDS {
                let board = Board { node: node.to_owned(), need: need.clone(), failed_in: node.to_owned() };
                self.0.insert(need.gpu_uuid.clone(), Arc::new(board));
            }
        }
    }

    pub fn holds(&self, need: &GpuHealth) -> bool {
        need.action() == Action::InspectHardware && self.0.contains_key(&need.gpu_uuid)
    }

    /// The other node in which this need's board failed.
    pub fn failed_in(&self, node: &str, need: &Need) -> Option<&str> {
        let board = self.0.get(&need.gpu_uuid).filter(|_| need.action() == Action::InspectHardware)?;
        Some(board.failed_in.as_str()).filter(|failed_in| *failed_in != node)
    }

    /// The boards that this state shows in a new place: each as it was, and its need there.
    pub fn arrivals(&mut self, state: &NodeState, fleet: &Fleet) -> Vec<(Arc<Board>, Need)> {
        let mut arrivals = Vec::new();
        for gpu in &state.gpus {
            let Some(board) = self.0.get_mut(&gpu.uuid) else { continue };
            let has_stayed = match board.node == state.node {
                true => board.need.pci == gpu.pci,
                false => still_holds(fleet, &board.node, &gpu.uuid),
            };
            if !has_stayed {
                let need = Need { pci: gpu.pci.clone(), last_time: state.time, ..board.need.clone() };
                let moved = Board { node: state.node.clone(), need: need.clone(), failed_in: board.failed_in.clone() };
                arrivals.push((std::mem::replace(board, Arc::new(moved)), need));
            }
        }
        // One that left its slot and has come back to it arrives too.
        for board in self.0.values_mut().filter(|board| board.node == state.node) {
            if crate::health::is_replaced(state, &board.need.pci, &board.need.gpu_uuid) {
                Arc::make_mut(board).need.pci.clear();
            }
        }
        arrivals
    }

    pub fn forgive(&mut self, clearance: &Clearance) {
        self.0.retain(|uuid, board| {
            let is_cleared = board.node == clearance.node && covers(clearance, &board.need.pci, uuid);
            !is_cleared || board.need.last_time > clearance.time
        });
    }

    /// An operator's word that was given on the node arrives as a settlement.
    pub fn forgive_settled(&mut self, node: &str, list: &NeedList) {
        let is_an_operators = |done: &&Settlement| done.action() == Action::InspectHardware && !done.is_exact();
        for done in list.settled.iter().filter(is_an_operators) {
            self.forgive(&Clearance {
                time: done.time,
                node: node.into(),
                pci: done.part.clone(),
                ..Default::default()
            });
        }
    }
}
