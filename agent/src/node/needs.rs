//! Feeds the model's [`Needs`](faultline_model::Needs): with faults, with evidence of recovery, and with operators' words.

use std::time::Duration;

use faultline_model::needs::{Input, mended_by, part_of};
use faultline_proto::{Action, Clearance, Fault, Gpu, Kind, Need, Source, Time, Vendor, parse};

use super::{Node, merge::PendingFault};

/// How long after a fault a GPU must still seem well, for that to show that it needs no reset.
const WELL_FOR: Duration = Duration::from_secs(600);

impl Node {
    /// The gravest first.
    pub fn needs(&self) -> &[Need] {
        self.memory.needs.open()
    }

    /// Whether a GPU awaits a reset, which any open handle on the driver would block.
    pub fn awaits_a_reset(&self) -> bool {
        self.needs().iter().any(|need| need.action() == Action::ResetGpu && need.component.is_empty())
    }

    pub fn apply(&mut self, input: Input<'_>) {
        self.version += u64::from(self.memory.needs.apply(input));
    }

    /// Takes any revision of an attributed fault from a log, and notes what it means for the node.
    pub fn take_fault(&mut self, fault: &mut Fault, is_this_boot: bool) {
        if fault.source() != Source::Kernel {
            return;
        }
        if is_this_boot && !fault.pci.is_empty() {
            self.memory.merger.kernel_said(fault);
            if mended_by(fault).is_some() {
                // The GPUs of an AMD hive are reset together, and that is one fault.
                let others = fault.occurrences.iter().map(|seen| &seen.pci).filter(|_| fault.vendor() == Vendor::Amd);
                others.chain([&fault.pci]).for_each(|pci| self.note_reset(pci, fault.last_at()));
            }
        }
        self.apply(Input::Fault(fault));
        if !is_this_boot {
            self.apply(Input::Boot(&self.identity.boot_id.clone()));
        }
        self.weigh_evidence();
    }

    /// When [`Self::release_faults`] next has something to give.
    pub fn next_release(&self) -> Option<Time> {
        self.memory.merger.next_due()
    }

    /// Gives the devices' faults that have waited long enough for the kernel's word, or all of them if there is no `now`.
    pub fn release_faults(&mut self, now: Option<Time>) -> Vec<Fault> {
        let (due, inventory) = (self.next_release(), &self.memory.inventory);
        for pending in self.memory.merger.waiting_mut() {
            let reset_at = inventory.get(&pending.fault.pci).and_then(|tracked| tracked.reset_at);
            if reset_at.is_some_and(|reset_at| pending.is_mended_by_reset_at(reset_at)) {
                without_a_reset(pending);
            }
        }
        let faults = match now {
            Some(now) => self.memory.merger.release(now),
            None => self.memory.merger.release_all(),
        };
        faults.iter().for_each(|fault| self.apply(Input::Fault(fault)));
        self.version += u64::from(self.next_release() != due);
        faults
    }

    fn note_reset(&mut self, pci: &str, time: Time) {
        if let Some(tracked) = self.memory.inventory.get_mut(pci) {
            tracked.reset_at = tracked.reset_at.max(Some(time));
        }
        // The line may have been read only after the rise that it explains.
        for (code, time) in self.memory.merger.mended_by_reset(pci, time) {
            self.apply(Input::Withdrawn { part: pci, code: &code, time });
        }
        // This GPU's own part of a hive's reset may have failed.
        self.end_resets(pci, |need| need.kind() != Kind::GpuReset && need.last_time <= Some(time));
    }

    /// Ends the chosen needs of a reset. They are withdrawn by code, so one that shares its code with another stays.
    fn end_resets(&mut self, pci: &str, is_chosen: impl Fn(&Need) -> bool) {
        let needs = || self.memory.needs.of(pci);
        let is_over = |need: &Need| need.action() == Action::ResetGpu && is_chosen(need);
        let over = needs().filter(|need| needs().filter(|other| other.code == need.code).all(is_over));
        for Need { code, last_time, .. } in over.cloned().collect::<Vec<_>>() {
            self.apply(Input::Withdrawn { part: pci, code: &code, time: last_time.unwrap_or_default() });
        }
    }

    /// Ends the needs that the last readings show to be over. Time alone ends none.
    pub(super) fn weigh_evidence(&mut self) {
        if self.needs().is_empty() {
            return;
        }
        let answered = self.memory.inventory.all().filter_map(|tracked| {
            let is_in_doubt = tracked.needs_recovery() || tracked.conditions.doubted().next().is_some();
            Some((tracked.gpu.clone(), tracked.answer?, tracked.read_at.filter(|_| !is_in_doubt)))
        });
        let answered: Vec<_> = answered.collect();
        self.apply(Input::Slots(&answered.iter().map(|(gpu, ..)| gpu.clone()).collect::<Vec<Gpu>>()));
        for (Gpu { pci, .. }, answer, read_at) in &answered {
            let Some(long_ago) = read_at.map(|read_at| read_at - WELL_FOR) else { continue };
            let is_old = |need: &Need| need.action() == Action::ResetGpu && need.last_time <= Some(long_ago);
            if answer.asks_for_nothing && self.memory.needs.of(pci).any(is_old) {
                self.apply(Input::Done { part: pci, action: Action::ResetGpu, time: long_ago });
            } else if answer.is_working {
                // Drivers up to R550 never say what a GPU needs, or that it has been reset.
                self.end_resets(pci, |need| is_old(need) && need.kind() == Kind::GpuHang);
            }
        }
    }

    /// Takes an operator's word. What went wrong after it still stands, so repeating it is harmless.
    pub fn clear(&mut self, clearance: &Clearance) {
        self.apply(Input::Cleared(clearance));
        let by_uuid = self.memory.inventory.all().find(|tracked| tracked.gpu.uuid == clearance.gpu_uuid);
        let pci = match (&*clearance.pci, &*clearance.gpu_uuid, &*clearance.component) {
            ("", "", "") => Some(String::new()),
            ("", _, "") => by_uuid.map(|tracked| tracked.gpu.pci.clone()),
            (pci, _, "") => Some(pci.to_owned()),
            _ => None,
        };
        let time = clearance.time.unwrap_or_default();
        if clearance.pci.is_empty() && clearance.gpu_uuid.is_empty() {
            self.memory.host.accept(&clearance.component, time);
        }
        if let Some(pci) = pci {
            self.memory.merger.close(&pci, time);
            self.memory.inventory.forget_lost(&pci, time);
            self.version += 1;
        }
    }

    /// The clearance of a GPU that is named by address, UUID or index, of a component, or of all if the name is empty.
    pub fn clearance_of(&self, name: &str, now: Time) -> Option<Clearance> {
        let of_gpu = |pci: &str| Clearance { pci: pci.to_owned(), time: Some(now), ..Clearance::default() };
        let address = parse::pci(name).unwrap_or(name.to_owned());
        let is_named = |pci: &str, uuid: &str| pci == address || uuid.eq_ignore_ascii_case(name);
        if name.is_empty() {
            return Some(of_gpu(""));
        }
        let mut gpus = self.memory.inventory.all().map(|tracked| &tracked.gpu);
        let present =
            gpus.find(|gpu| is_named(&gpu.pci, &gpu.uuid) || gpu.index.is_some_and(|index| index.to_string() == name));
        present.map(|gpu| of_gpu(&gpu.pci)).or_else(|| {
            let need = self.needs().iter().find(|need| is_named(part_of(need), &need.gpu_uuid))?;
            Some(Clearance { component: need.component.clone(), gpu_uuid: need.gpu_uuid.clone(), ..of_gpu(&need.pci) })
        })
    }
}

fn without_a_reset(PendingFault { fault, .. }: &mut PendingFault) {
    fault.set_action(Action::RestartJob);
    fault.advice =
        "The driver has reset the GPU since. Restart the job, and have the GPU inspected if it recurs.".into();
}
