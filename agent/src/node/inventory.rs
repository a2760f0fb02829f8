//! The GPUs that the node should have, and which of them a poll found.

use std::{collections::BTreeMap, time::Duration};

use faultline_probe::{Condition, Outcome, Poll, Reading};
use faultline_proto::{Gpu, Time, Vendor};
use serde::{Deserialize, Serialize};

use super::gpu::{Change, Tracked};

/// How long a machine, a driver or a GPU may take to get ready.
pub const TIME_TO_START: Duration = Duration::from_secs(300);

/// A GPU's place on the bus.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    Driven,
    /// It is set aside for a guest.
    PassedThrough,
    /// The vendor's driver does not have it.
    Unbound,
    /// Its configuration space reads as all ones.
    Unresponsive,
}

/// By address.
pub type Slots = BTreeMap<String, Slot>;

/// Every GPU that has been seen and not accounted for, by its address.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Inventory {
    gpus: BTreeMap<String, Tracked>,
    /// When a vendor's driver or one of its GPUs was last seen to start, until they are all ready.
    #[serde(skip)]
    started: BTreeMap<Vendor, Time>,
}

impl Inventory {
    pub fn get(&self, pci: &str) -> Option<&Tracked> {
        self.gpus.get(pci)
    }

    pub fn get_mut(&mut self, pci: &str) -> Option<&mut Tracked> {
        self.gpus.get_mut(pci)
    }

    pub fn all(&self) -> impl Iterator<Item = &Tracked> {
        self.gpus.values()
    }

    pub fn of(&self, vendor: Vendor) -> impl Iterator<Item = &Tracked> {
        self.all().filter(move |tracked| tracked.gpu.vendor() == vendor)
    }

    /// The vendor of most of the GPUs. A tie goes to NVIDIA, as the other is then usually part of the processor.
    pub fn vendor(&self) -> Option<Vendor> {
        let vendor = [Vendor::Amd, Vendor::Nvidia].into_iter().max_by_key(|vendor| self.of(*vendor).count());
        vendor.filter(|_| !self.gpus.is_empty())
    }

    /// Starts a new boot, in which counters begin again and what is still wrong is reported again.
    pub fn reboot(&mut self) {
        for tracked in self.gpus.values_mut() {
            let was_on_bus = tracked.on_bus;
            *tracked = Tracked::new(std::mem::take(&mut tracked.gpu), tracked.first_seen);
            tracked.on_bus = was_on_bus;
        }
    }

    /// Notes that a vendor's driver is being loaded anew.
    pub fn note_start(&mut self, vendor: Vendor, now: Time) {
        self.started.insert(vendor, now);
    }

    /// Stops expecting a GPU, or any if `pci` is empty, that was lost by `time`.
    pub fn forget_lost(&mut self, pci: &str, time: Time) {
        let is_given_up = |at: &str, lost: Time| lost <= time && (pci.is_empty() || at == pci);
        self.gpus.retain(|at, tracked| !tracked.lost_at.is_some_and(|lost| is_given_up(at, lost)));
    }

    /// Gives the changes by address. `is_booting` gives whatever is merely not ready more time.
    pub fn update(
        &mut self,
        vendor: Vendor,
        poll: &Poll,
        slots: Option<&Slots>,
        is_booting: bool,
        now: Time,
    ) -> Vec<(String, Change)> {
        let slot = |pci: &str| slots.map(|slots| slots.get(pci).copied());
        let readings =
            || poll.readings.iter().filter(|reading| slot(&reading.gpu.pci) != Some(Some(Slot::Unresponsive)));
        // With no GPU bound, the driver is away or on its way, which is no fault of any one of them.
        let driver_works =
            poll.outcome != Outcome::NoDriver && slots.into_iter().flatten().any(|(_, slot)| *slot == Slot::Driven);
        let mut changes = self.follow_moves(vendor, poll);
        if readings().any(|reading| self.get(&reading.gpu.pci).is_some_and(|tracked| tracked.has_restarted(reading))) {
            self.note_start(vendor, now);
        }
        let is_starting =
            is_booting || self.started.get(&vendor).is_some_and(|start| now.since(*start) < TIME_TO_START);
        for reading in readings() {
            changes.extend(
                self.read(reading, is_starting, now).into_iter().map(|change| (reading.gpu.pci.clone(), change)),
            );
        }
        for (pci, slot) in slots.into_iter().flatten() {
            // A GPU that is dead from the start is known only by its slot.
            if *slot == Slot::Unresponsive || (*slot == Slot::Unbound && driver_works) {
                let gpu = Gpu { pci: pci.clone(), vendor: vendor.into(), ..Gpu::default() };
                self.gpus.entry(pci.clone()).or_insert_with(|| Tracked::new(gpu, now));
            }
            self.gpus.entry(pci.clone()).and_modify(|tracked| tracked.on_bus = true);
        }
        let is_listed_whole = poll.outcome == Outcome::Library && poll.denied.is_empty();
        self.gpus.retain(|pci, tracked| {
            if tracked.gpu.vendor() != vendor || readings().any(|reading| reading.gpu.pci == *pci) {
                return true;
            }
            let (absence, may_be_unready) = match slot(pci) {
                Some(Some(Slot::PassedThrough)) => return tracked.is(Condition::Lost),
                Some(Some(Slot::Unresponsive)) => (Some(Condition::Lost), false),
                Some(Some(Slot::Unbound)) => (driver_works.then_some(Condition::Unbound), true),
                _ if tracked.gpu.index.is_some_and(|index| poll.lost.contains(&index)) => {
                    (Some(Condition::Lost), false)
                }
                Some(None) if tracked.on_bus => (Some(Condition::Lost), false),
                _ => (is_listed_whole.then_some(Condition::Lost), true),
            };
            let is_early = may_be_unready && is_booting && tracked.read_at.is_none();
            changes.extend(tracked.miss(absence, is_early, now).map(|change| (pci.clone(), change)));
            true
        });
        let is_ready = |tracked: &Tracked| tracked.answer.is_some() && tracked.conditions.doubted().next().is_none();
        if !poll.readings.is_empty() && self.of(vendor).all(is_ready) {
            self.started.remove(&vendor);
        }
        changes
    }

    /// Addresses can change from one boot to the next, and a virtual machine can wake up on other GPUs altogether.
    fn follow_moves(&mut self, vendor: Vendor, poll: &Poll) -> Vec<(String, Change)> {
        let has_them_all = poll.readings.len() >= self.of(vendor).count();
        let gone = self.gpus.extract_if(.., |pci, Tracked { gpu, .. }| {
            let has_moved = !gpu.uuid.is_empty() && poll.readings.iter().any(|reading| reading.gpu.uuid == gpu.uuid);
            let is_read = poll.readings.iter().any(|reading| reading.gpu.pci == *pci);
            gpu.vendor() == vendor && !is_read && (has_moved || has_them_all)
        });
        gone.map(|(pci, _)| (pci, Change::Replaced)).collect()
    }

    fn read(&mut self, reading: &Reading, is_starting: bool, now: Time) -> Vec<Change> {
        let fresh = || Tracked::new(Gpu::default(), now);
        let tracked = self.gpus.entry(reading.gpu.pci.clone()).or_insert_with(fresh);
        let mut changes = Vec::new();
        if !tracked.gpu.uuid.is_empty() && !reading.gpu.uuid.is_empty() && tracked.gpu.uuid != reading.gpu.uuid {
            *tracked = fresh();
            changes.push(Change::Replaced);
        }
        changes.extend(tracked.read(reading, is_starting, now));
        changes
    }
}
