//! What the node is and runs: its GPUs, its jobs and its fitness.
//!
//! It is pure. The sources tell it what they saw and when, and it has no clock, file or thread of its own.

mod attribution;
mod conditions;
pub mod device_faults;
mod drivers;
mod fitness;
mod gpu;
mod host;
mod inventory;
pub mod jobs;
mod merge;
mod needs;
mod placement;
mod polls;
mod report;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use faultline_model::source;
use faultline_model::{Needs, needs::Input};
use faultline_proto::{Fault, Gpu, SourceState, SourceStatus, Time, Vendor};
use serde::{Deserialize, Serialize};

pub use self::{
    attribution::Origin,
    drivers::Module,
    fitness::Status,
    host::{HostLook, PortCounter, PortReading},
    inventory::{Slot, Slots},
    jobs::Writer,
    placement::{LogOrigin, Placement},
    polls::Look,
};
use self::{conditions::Conditions, drivers::Timeline, host::Host, inventory::Inventory, merge::Merger};

/// What stays the same for as long as the agent runs.
#[derive(Default)]
pub struct Identity {
    pub name: String,
    pub boot_id: String,
    pub booted_at: Time,
    pub kernel_release: String,
    pub expected_gpus: Option<u32>,
    /// The journal is a folder that the operator named.
    pub journal_may_start_empty: bool,
}

/// What outlives the agent.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    boot_id: String,
    inventory: Inventory,
    host: Host,
    /// Of the whole node by code, and of a component by its name and the code.
    node_conditions: Conditions<String>,
    timeline: Timeline,
    #[serde(alias = "ledger")]
    needs: Needs,
    merger: Merger,
    maintenance_until: Option<Time>,
    losses: BTreeMap<String, u64>,
}

pub struct Node {
    pub jobs: jobs::Table,
    identity: Identity,
    memory: Memory,
    drivers: BTreeMap<Vendor, String>,
    /// How many GPUs each vendor has here, where that can be told.
    counts: BTreeMap<Vendor, Option<usize>>,
    /// The addresses of GPUs that are on the bus, and have never been read.
    unread_slots: BTreeMap<Vendor, Vec<String>>,
    sources: BTreeMap<String, SourceStatus>,
    version: u64,
}

impl Node {
    /// Takes up what an earlier run knew, and settles what a reboot settles.
    /// Gives the devices' faults that changed after `unsure_since`, which that run may not have spooled.
    pub fn resume(identity: Identity, memory: Memory, unsure_since: Time) -> (Self, Vec<Fault>) {
        let (jobs, drivers, counts, unread_slots, sources) = Default::default();
        let mut node = Self { jobs, identity, memory, drivers, counts, unread_slots, sources, version: 0 };
        let mut unsure: Vec<_> = node.memory.merger.told_since(unsure_since).cloned().collect();
        let (memory, boot_id) = (&mut node.memory, &node.identity.boot_id);
        memory.needs.apply(Input::Boot(&memory.boot_id));
        if memory.boot_id != *boot_id {
            let last_words = memory.merger.release_all();
            for input in last_words.iter().map(Input::Fault).chain([Input::Boot(boot_id)]) {
                memory.needs.apply(input);
            }
            unsure.extend(last_words);
            memory.boot_id.clone_from(boot_id);
            memory.inventory.reboot();
            memory.host.reboot();
            (memory.node_conditions, memory.merger) = Default::default();
        }
        (node, unsure)
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Rises whenever there may be something new to report.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn vendor(&self) -> Option<Vendor> {
        self.memory.inventory.vendor().or_else(|| self.drivers.keys().next().copied())
    }

    /// Whether each vendor's GPUs have been looked for.
    pub fn has_looked(&self) -> bool {
        source::VENDORS.iter().all(|vendor| self.source(source::of_vendor(*vendor)).is_some())
    }

    pub fn has_gpus_of(&self, vendor: Vendor) -> bool {
        self.memory.inventory.of(vendor).next().is_some()
    }

    /// Of the vendor that the node has most to do with. The GPUs are in order of address.
    pub fn driver_and_gpus(&self) -> (Option<String>, Vec<Gpu>) {
        let Some(vendor) = self.vendor() else { return Default::default() };
        let gpus = self.memory.inventory.of(vendor).map(|tracked| tracked.gpu.clone());
        (self.drivers.get(&vendor).cloned(), gpus.collect())
    }

    pub fn source(&self, name: &str) -> Option<&SourceStatus> {
        self.sources.get(name)
    }

    pub fn set_source(&mut self, status: SourceStatus) {
        if self.sources.get(&status.name) == Some(&status) {
            return;
        }
        let SourceStatus { name, reason, remedy, .. } = &status;
        let advice = if remedy.is_empty() { String::new() } else { format!(" ({remedy})") };
        match status.state() {
            SourceState::Failed => tracing::warn!("{name} has failed: {reason}{advice}"),
            state => tracing::info!("{name} is {state}: {reason}{advice}"),
        }
        self.sources.insert(status.name.clone(), status);
        self.version += 1;
    }

    pub fn count_loss(&mut self, reason: &str) {
        *self.memory.losses.entry(reason.to_owned()).or_default() += 1;
        self.version += 1;
    }

    pub fn in_maintenance(&self, now: Time) -> bool {
        self.memory.maintenance_until.is_some_and(|until| now < until)
    }

    /// Leaves the driver alone until then.
    pub fn set_maintenance(&mut self, until: Option<Time>, now: Time) {
        let was_in_maintenance = self.in_maintenance(now);
        self.memory.maintenance_until = until;
        self.version += u64::from(self.in_maintenance(now) != was_in_maintenance);
    }

    /// Notes which driver is loaded now, by the module's word or else a library's.
    pub fn note_driver(&mut self, vendor: Vendor, module: Option<&Module>, from_library: Option<&str>, now: Time) {
        let from_module = module.and_then(|module| Some((module.version.as_deref()?, module.loaded_by.unwrap_or(now))));
        let Some((version, from)) = from_module.or(from_library.map(|version| (version, now))) else { return };
        self.memory.timeline.saw(vendor, version, &self.identity.boot_id, from, now);
        let before = self.drivers.insert(vendor, version.into());
        if before.as_ref().is_some_and(|before| before != version) {
            self.memory.inventory.note_start(vendor, now);
        }
        self.version += u64::from(before.as_deref() != Some(version));
    }

    /// The same between two polls, when the library's last word still holds unless the driver is being worked on.
    pub fn confirm_driver(&mut self, vendor: Vendor, module: Option<&Module>, now: Time) {
        let last_known = self.drivers.get(&vendor).filter(|_| !self.in_maintenance(now)).cloned();
        self.note_driver(vendor, module, last_known.as_deref(), now);
    }

    /// Takes a kernel line, in case it says which driver was loaded.
    pub fn note_kernel_line(&mut self, time: Time, boot_id: &str, message: &[u8]) {
        if let Some(version) = drivers::announced_version(message) {
            self.memory.timeline.saw(Vendor::Nvidia, version, boot_id, time, time);
        }
    }
}
