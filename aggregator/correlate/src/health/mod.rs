//! Each node's present health, and the alerts that follow from it.

mod clashes;
mod needs;
mod offenders;
mod outages;
#[cfg(test)]
mod tests;
pub mod wording;

use faultline_model::{Subject, Trusted};
use faultline_proto::{Clearance, Event, Fault, GpuHealth, NodeState, Time};
use serde::{Deserialize, Serialize};

pub use self::needs::describe;
use self::{clashes::Clashes, needs::FleetNeeds, offenders::Offenders, outages::Outages};
use crate::{alerts::Alerts, conviction::Convictions, fleet::Fleet};

/// The rules behind `GpuNeedsAction`, `RepeatOffender`, `SharedStorageFailing` and `NodeNameClash`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Health {
    needs: FleetNeeds,
    offenders: Offenders,
    outages: Outages,
    clashes: Clashes,
}

impl Health {
    /// The parts that need action now, by node, each with its most pressing need.
    pub fn gpus(&self) -> Vec<GpuHealth> {
        self.needs.most_pressing()
    }

    fn observe_fault(&mut self, fault: &Fault, incident: Option<u32>, fleet: &Fleet, alerts: &mut Alerts) {
        if !fault.trust().is_the_nodes() || fault.node.is_empty() {
            return;
        }
        let (subject, state) = (Subject::of(fault), fleet.state(&fault.node));
        if let Subject::Shared(name) = subject {
            return self.outages.observe_fault(name, fault, state, alerts);
        }
        // A broken GPU that nobody has mended yet goes on complaining, which is no new failure.
        if let Some(incident) = incident.filter(|_| !self.needs.is_broken(&fault.node, subject.part())) {
            self.offenders.observe_fault(fault, incident, fleet, alerts);
        }
        self.needs.observe_fault(fault, state, alerts);
    }

    /// `incident` is the number of the one that a fault belongs to.
    pub fn observe(&mut self, event: &Event, incident: Option<u32>, fleet: &Fleet, alerts: &mut Alerts) {
        match event {
            Event::Fault(fault) => self.observe_fault(fault, incident, fleet, alerts),
            Event::Clear(clearance) => {
                self.needs.clear(clearance, fleet.state(&clearance.node), alerts);
                self.offenders.clear(clearance, fleet, alerts);
            }
            _ if fleet.node(event.node()).is_some_and(|node| node.gone) => {
                self.needs.forget(event.node(), alerts);
                self.offenders.close(event.node(), alerts);
                self.outages.forget(event.node(), alerts.now());
                self.clashes.forget(event.node(), alerts);
            }
            Event::Node(state) => {
                self.needs.observe_state(state, fleet, alerts);
                self.offenders.observe_state(state, fleet, alerts);
                self.outages.observe_state(state, alerts.now());
                self.clashes.observe(state, alerts);
            }
            _ => {}
        }
    }

    /// Takes what the version test has found, which changes what is advised and what counts against a node.
    pub fn observe_convictions(&mut self, convictions: &Convictions, fleet: &Fleet, alerts: &mut Alerts) {
        if *convictions != self.needs.convictions {
            self.needs.observe_convictions(convictions, fleet, alerts);
            self.offenders.observe_convictions(convictions, fleet, alerts);
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.offenders.deadline().into_iter().chain(self.outages.deadline()).min()
    }

    pub fn wake(&mut self, fleet: &Fleet, alerts: &mut Alerts) {
        if self.offenders.deadline().is_some_and(|due| due <= alerts.now()) {
            self.offenders.wake(fleet, alerts);
        }
        self.outages.wake(alerts);
    }
}

/// The UUID of the GPU in a slot.
fn uuid_at<'a>(state: &'a NodeState, pci: &str) -> Option<&'a str> {
    let gpu = state.gpus.iter().find(|gpu| !pci.is_empty() && gpu.pci == pci)?;
    Some(gpu.uuid.as_str()).filter(|uuid| !uuid.is_empty())
}

/// The UUID of the GPU that a fault is about, or an empty string.
fn uuid_of<'a>(fault: &'a Fault, state: Option<&'a NodeState>) -> &'a str {
    let listed = || state.and_then(|state| uuid_at(state, &fault.pci)).unwrap_or_default();
    if fault.gpu_uuid.is_empty() { listed() } else { &fault.gpu_uuid }
}

/// Whether a slot now holds another GPU than this one. A GPU that is merely missing has not been replaced.
fn is_replaced(state: &NodeState, pci: &str, uuid: &str) -> bool {
    !uuid.is_empty() && uuid_at(state, pci).is_some_and(|present| present != uuid)
}

/// Whether a node that is still reporting lists this GPU. Then another node that lists it too has not taken it over.
fn still_holds(fleet: &Fleet, node: &str, uuid: &str) -> bool {
    let state = fleet.node(node).filter(|node| !node.silent && !node.gone).and_then(|node| node.state.as_ref());
    state.is_some_and(|state| state.gpus.iter().any(|gpu| gpu.uuid == uuid))
}

/// Whether an operator's word about a node covers this GPU of it.
fn covers(clearance: &Clearance, pci: &str, uuid: &str) -> bool {
    match (clearance.pci.as_str(), clearance.gpu_uuid.as_str()) {
        ("", "") => clearance.component.is_empty(),
        (cleared_pci, cleared_uuid) => {
            (!pci.is_empty() && pci == cleared_pci) || (!uuid.is_empty() && uuid == cleared_uuid)
        }
    }
}
