//! Whether the node is fit for jobs, and why that may not be known.

use faultline_model::needs::{self, Fitness};
use faultline_model::source::{self, HOST, JOURNAL, VENDORS};
use faultline_proto::{Need, NodeState, Severity, SourceState, Time, Vendor, text::counted};
use serde::{Deserialize, Serialize};

use super::{Node, device_faults};

/// What the agent leaves in its state folder for `check` and `doctor`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub state: NodeState,
    /// As in the state, but with their summaries.
    pub needs: Vec<Need>,
    pub(crate) stale_at: Time,
}

impl Status {
    /// The answer, and its reason in one line with the most important words first.
    pub fn fitness(&self) -> (Fitness, String) {
        let gpus = counted(self.state.gpus.len(), "GPU");
        match needs::fitness(&self.needs, Some(self.state.doubt.clone()).filter(|doubt| !doubt.is_empty())) {
            (Fitness::Fit, reason) if reason.is_empty() => (Fitness::Fit, gpus),
            (Fitness::Fit, reason) => (Fitness::Fit, format!("{gpus}; {reason}")),
            answer => answer,
        }
    }
}

impl Node {
    /// Why the lack of a need would not show that the node is fit.
    pub(super) fn doubt(&self) -> Option<String> {
        if let Some(failure) = source::doubt(self.sources.values()) {
            return Some(failure);
        }
        if !self.has_looked() {
            return Some("the GPUs have not answered yet".into());
        }
        if self.source(HOST).is_none() && self.memory.host.has_used_ports() {
            return Some("the fabric's ports have not answered yet".into());
        }
        let unread = VENDORS.into_iter().find_map(|vendor| self.unread_gpus(vendor));
        unread.or_else(|| self.unconfirmed()).or_else(|| match self.source(JOURNAL) {
            None => Some("the kernel's log has not been read yet".into()),
            Some(journal) if journal.state() == SourceState::Active => None,
            Some(_) if self.identity.journal_may_start_empty && self.vendor().is_none() => None,
            Some(journal) => Some(format!("the kernel's log is not read: {}", journal.reason)),
        })
    }

    fn unread_gpus(&self, vendor: Vendor) -> Option<String> {
        let (status, inventory) = (self.source(source::of_vendor(vendor))?, &self.memory.inventory);
        // Beside one vendor's GPUs, another's without a driver is the processor's own, or the console's.
        let is_wanted = self.has_gpus_of(vendor) || inventory.vendor().is_none();
        let has_enough = self.identity.expected_gpus.is_some_and(|count| inventory.all().count() >= count as usize);
        let stranger =
            self.unread_slots.get(&vendor).and_then(|slots| slots.first()).filter(|_| is_wanted && !has_enough);
        if status.state() != SourceState::Active {
            return (self.has_gpus_of(vendor) || stranger.is_some()).then(|| status.reason.clone());
        }
        // One whose absence is a condition has that to speak for it.
        let mut silent = inventory.of(vendor).filter(|tracked| {
            tracked.answer.is_none()
                && tracked.conditions.doubted().chain(tracked.conditions.believed()).next().is_none()
        });
        let pci = stranger.or(silent.next().map(|tracked| &tracked.gpu.pci))?;
        Some(format!("GPU {pci} is on the bus, but its driver does not list it"))
    }

    /// Something that would make the node unfit, and is not yet believed.
    fn unconfirmed(&self) -> Option<String> {
        let memory = &self.memory;
        let of_gpus = memory.inventory.all().filter_map(|tracked| {
            let pci = &tracked.gpu.pci;
            if tracked.answer.is_some_and(|answer| answer.is_resetting) {
                return Some(format!("GPU {pci} is being reset"));
            }
            let condition = device_faults::of_condition(*tracked.conditions.doubted().next()?);
            Some(format!("GPU {pci} {}, not yet confirmed", condition.code))
        });
        let of_node = memory.node_conditions.doubted().map(|condition| format!("{condition}, not yet confirmed"));
        let waiting = memory
            .merger
            .waiting()
            .filter(|fault| fault.severity() == Severity::Critical && fault.action().is_for_the_node());
        let waiting = waiting.map(|fault| {
            let code = if fault.code.is_empty() { fault.kind().name() } else { &fault.code };
            let part = if fault.pci.is_empty() { fault.component.clone() } else { format!("GPU {}", fault.pci) };
            format!("{part} {code}, not yet confirmed").trim_start().to_owned()
        });
        of_gpus.chain(of_node).chain(waiting).next()
    }
}
