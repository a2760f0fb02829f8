//! Runs the model's [`Needs`] for each machine of the fleet, and keeps `GpuNeedsAction` in step with it.

mod alert;
mod boards;
mod machine;

use std::{collections::BTreeMap, sync::Arc};

use faultline_model::{
    Facts, Subject, Trusted,
    needs::{Input, mended_by, part_of},
};
use faultline_proto::{Action, Clearance, Fault, GpuHealth, Need, NodeState, Severity};
use serde::{Deserialize, Serialize};

pub use self::alert::describe;
use self::{boards::Boards, machine::Machine};
use super::uuid_of;
use crate::{alerts::Alerts, conviction::Convictions, fleet::Fleet};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct NodeNeeds {
    /// One, unless several report under the node's name.
    machines: Vec<Machine>,
    /// Those with an alert: one for each part and action.
    raised: Vec<GpuHealth>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct FleetNeeds {
    /// Only the nodes that have had a need.
    nodes: BTreeMap<String, Arc<NodeNeeds>>,
    boards: Boards,
    /// As of the last change, for the advice.
    pub convictions: Convictions,
}

impl NodeNeeds {
    fn open(&self) -> impl Iterator<Item = &Need> {
        self.machines.iter().flat_map(|machine| machine.needs.open())
    }

    /// The machine that is in this boot. Any that is not known to run beside it is the same one in an earlier boot.
    fn machine(&mut self, boot_id: &str, other_boot_ids: &[String]) -> &mut Machine {
        let is_this = |machine: &mut Machine| machine.boot_id == boot_id || !other_boot_ids.contains(&machine.boot_id);
        let mut same: Vec<Machine> = self.machines.extract_if(.., is_this).collect();
        same.sort_by_key(|machine| machine.boot_id == boot_id);
        let mut machine = same.pop().unwrap_or_else(|| Machine::new(boot_id));
        for need in same.iter().flat_map(|earlier| earlier.needs.open()) {
            machine.needs.apply(Input::Opened(need));
        }
        self.machines.push_mut(machine)
    }
}

impl FleetNeeds {
    /// Each part's gravest need, by node.
    pub fn most_pressing(&self) -> Vec<GpuHealth> {
        let mut parts = BTreeMap::new();
        for need in self.nodes.values().flat_map(|node| &node.raised) {
            let shown: &mut &GpuHealth = parts.entry((&need.node, &need.pci, &need.component)).or_insert(need);
            if (need.severity, need.action) > (shown.severity, shown.action) {
                *shown = need;
            }
        }
        let with_board = |need: &GpuHealth| GpuHealth { follows_the_board: self.boards.holds(need), ..need.clone() };
        parts.into_values().map(with_board).collect()
    }

    pub fn is_broken(&self, node: &str, part: &str) -> bool {
        let mut open = self.nodes.get(node).into_iter().flat_map(|node| node.open());
        open.any(|need| part_of(need) == part && need.severity() == Severity::Critical)
    }

    fn node(&mut self, name: &str) -> &mut NodeNeeds {
        Arc::make_mut(self.nodes.entry(name.to_owned()).or_default())
    }

    pub fn observe_fault(&mut self, fault: &Fault, state: Option<&NodeState>, alerts: &mut Alerts) {
        if !fault.trust().may_condemn() || !(fault.action().is_for_the_node() || mended_by(fault).is_some()) {
            return;
        }
        let (present, others) = state.map_or(("", &[][..]), |state| (&*state.boot_id, &*state.other_boot_ids));
        let mut fault = Fault { gpu_uuid: uuid_of(fault, state).to_owned(), ..fault.clone() };
        // A GPU can fail between a boot and the agent's first report of it, so the fault's own word comes first.
        let boot_id = fault.boot_id().unwrap_or(present).to_owned();
        fault.set_boot_id(&boot_id);
        let node = self.node(&fault.node);
        let machine = match others.contains(&boot_id) {
            true => node.machine(&boot_id, &[others, &[present.to_owned()]].concat()),
            false => node.machine(present, others),
        };
        if machine.needs.apply(Input::Fault(&fault)) {
            let needs: Vec<Need> = machine.needs.of(Subject::of(&fault).part()).cloned().collect();
            self.boards.note(&fault.node, needs.iter().filter(|need| need.gpu_uuid == fault.gpu_uuid));
            self.publish(&fault.node, state, alerts);
        }
    }

    pub fn observe_state(&mut self, state: &NodeState, fleet: &Fleet, alerts: &mut Alerts) {
        let arrivals = self.boards.arrivals(state, fleet);
        if arrivals.is_empty() && !self.nodes.contains_key(&state.node) && !Machine::is_news(state) {
            return;
        }
        for (left, need) in &arrivals {
            self.node(&left.node).machines.iter_mut().for_each(|machine| machine.lose(&left.need, state.at()));
            self.publish(&left.node, fleet.state(&left.node), alerts);
            self.node(&state.node).machine(&state.boot_id, &state.other_boot_ids).needs.apply(Input::Opened(need));
        }
        self.node(&state.node).machine(&state.boot_id, &state.other_boot_ids).observe(state);
        if let Some(list) = &state.needs {
            self.boards.note(&state.node, &list.open);
            self.boards.forgive_settled(&state.node, list);
        }
        self.publish(&state.node, Some(state), alerts);
    }

    pub fn clear(&mut self, clearance: &Clearance, state: Option<&NodeState>, alerts: &mut Alerts) {
        let node = self.node(&clearance.node);
        // The agent may yet list the need, before the clearance reaches it.
        if let Some(state) = state {
            node.machine(&state.boot_id, &state.other_boot_ids);
        }
        for machine in &mut node.machines {
            machine.needs.apply(Input::Cleared(clearance));
        }
        self.boards.forgive(clearance);
        self.publish(&clearance.node, state, alerts);
    }

    /// Rewrites the advice that a change in the version test's findings bears on.
    pub fn observe_convictions(&mut self, convictions: &Convictions, fleet: &Fleet, alerts: &mut Alerts) {
        let before = std::mem::replace(&mut self.convictions, convictions.clone());
        for (node, state) in self.nodes.iter().filter_map(|(name, node)| Some((node, fleet.state(name)?))) {
            let is_changed = |kind| before.on_node(state, kind) != convictions.on_node(state, kind);
            for raised in node.raised.iter().filter(|raised| is_changed(raised.kind())) {
                if let Some(need) = node.open().find(|need| is_about(raised, need)) {
                    alerts.fire(alert::whole(raised, need, Some(state), convictions));
                }
            }
        }
    }

    pub fn forget(&mut self, name: &str, alerts: &mut Alerts) {
        for raised in self.nodes.remove(name).iter().flat_map(|node| &node.raised) {
            alerts.resolve(&alert::bare(raised).id);
        }
    }

    fn publish(&mut self, name: &str, state: Option<&NodeState>, alerts: &mut Alerts) {
        let Some(node) = self.nodes.get_mut(name).map(Arc::make_mut) else { return };
        let mut open: Vec<Need> = node.open().cloned().collect();
        open.sort_by_key(|need| (std::cmp::Reverse((need.severity, need.action)), need.since));
        for over in node.raised.extract_if(.., |raised| !open.iter().any(|need| is_about(raised, need))) {
            alerts.resolve(&alert::bare(&over).id);
        }
        for (index, need) in open.iter().enumerate() {
            let mut graver = open[..index].iter().filter(|other| part_of(other) == part_of(need));
            let earlier = node.raised.iter().position(|raised| is_about(raised, need));
            // A reset that a reboot will do anyway raises no alert. One that is open stays so, since "resolved"
            // would be wrong news about a GPU that got worse.
            let is_implied = earlier.is_none() && need.action() == Action::ResetGpu;
            if graver.any(|other| other.action == need.action || (is_implied && other.action() == Action::RebootNode)) {
                continue;
            }
            let mut raised = describe(name, need, self.boards.failed_in(name, need), state);
            if let Some(earlier) = earlier {
                if node.raised[earlier].severity == need.severity {
                    node.raised[earlier].gpu_uuid = raised.gpu_uuid;
                    continue;
                }
                raised.since = raised.since.min(node.raised.remove(earlier).since);
            }
            alerts.fire(alert::whole(&raised, need, state, &self.convictions));
            node.raised.push(raised);
        }
        if node.machines.iter().all(Machine::is_empty) {
            self.nodes.remove(name);
        }
    }
}

fn is_about(raised: &GpuHealth, need: &Need) -> bool {
    let part = if raised.component.is_empty() { &raised.pci } else { &raised.component };
    (part.as_str(), raised.action) == (part_of(need), need.action)
}
