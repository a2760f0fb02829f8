//! What the node says of itself, to the aggregator and to `check`.

use std::collections::BTreeMap;

use faultline_model::attributes;
use faultline_model::source::VENDORS;
use faultline_proto::{Action, Gpu, NodeState, Time};

use super::Node;

impl Node {
    pub fn state(&self, now: Time) -> NodeState {
        let mut state = NodeState {
            time: Some(now),
            node: self.identity.name.clone(),
            boot_id: self.identity.boot_id.clone(),
            kernel_release: self.identity.kernel_release.clone(),
            gpus: self.gpus(now),
            sources: self.sources.values().cloned().collect(),
            needs: Some(self.memory.needs.list()),
            doubt: self.doubt().unwrap_or_default(),
            losses: self.memory.losses.clone(),
            ..NodeState::default()
        };
        if let Some(vendor) = self.vendor() {
            let gpus = || state.gpus.iter().filter(|gpu| gpu.vendor() == vendor);
            let models = || gpus().map(|gpu| &gpu.model).filter(|model| !model.is_empty());
            let commonest = models().max_by_key(|model| models().filter(|other| other == model).count());
            state.gpu_model = commonest.cloned().unwrap_or_default();
            let count = self.counts.get(&vendor).copied().flatten().unwrap_or(0).max(gpus().count());
            state.gpu_count = Some(count as u32).filter(|count| *count > 0);
            state.driver_version = self.drivers.get(&vendor).cloned().unwrap_or_default();
            state.set_vendor(vendor);
        } else if VENDORS.iter().all(|vendor| self.counts.get(vendor) == Some(&Some(0))) {
            state.gpu_count = Some(0);
        }
        state.attributes = self.attributes(&state.gpus);
        state
    }

    fn attributes(&self, gpus: &[Gpu]) -> BTreeMap<String, String> {
        let of_gpus = |field: fn(&Gpu) -> &str| attributes::joined(gpus.iter().map(field));
        let all = [
            (attributes::KERNEL, self.identity.kernel_release.clone()),
            (attributes::VBIOS, of_gpus(|gpu| &gpu.vbios)),
            (attributes::GSP_FIRMWARE, of_gpus(|gpu| &gpu.gsp_firmware)),
            (attributes::BOARD_PART, of_gpus(|gpu| &gpu.board_part)),
            (attributes::NIC_FIRMWARE, self.memory.host.nic_firmware()),
        ];
        all.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.into(), value)).collect()
    }

    fn gpus(&self, now: Time) -> Vec<Gpu> {
        let is_recovery = |action| matches!(action, Action::ResetGpu | Action::RebootNode);
        let gpus = self.memory.inventory.all().map(|tracked| {
            let pci = &tracked.gpu.pci;
            let needed = self.memory.needs.of(pci).map(|need| need.action()).chain(tracked.standing_actions());
            // A reading from before a fault must not pass for a clean bill after it.
            let in_doubt = self.in_maintenance(now)
                || self.memory.merger.waiting().any(|fault| fault.pci == *pci && is_recovery(fault.action()));
            let is_sound = tracked.answer.is_some_and(|answer| answer.asks_for_nothing || answer.has_recovered);
            let otherwise = if is_sound && !in_doubt { Action::None } else { Action::Unspecified };
            let action = needed.filter(|action| is_recovery(*action)).max().unwrap_or(otherwise);
            // The driver loads this firmware, so an old reading says nothing of what runs now.
            let gsp_firmware = tracked.answer.map(|_| tracked.gpu.gsp_firmware.clone()).unwrap_or_default();
            Gpu { recovery_action: action.into(), gsp_firmware, ..tracked.gpu.clone() }
        });
        gpus.collect()
    }
}
