//! What the kernel says of GPUs without asking their driver: the PCI slots and the loaded modules.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use faultline_host::{
    files,
    pci::{is_asleep, passes_through},
    process::kernel_release,
};
use faultline_proto::{Time, Vendor};

use crate::node::{Module, Slot, Slots};

pub fn module_name(vendor: Vendor) -> &'static str {
    if vendor == Vendor::Amd { "amdgpu" } else { "nvidia" }
}

const AMD: &str = "0x1002";
const NVIDIA: &str = "0x10de";

/// One vendor's GPUs on the PCI bus.
pub struct Bus {
    devices: PathBuf,
    vendor: Vendor,
    /// What each address holds, since a server has hundreds of other devices.
    known: BTreeMap<String, Device>,
}

#[derive(Clone, Copy, PartialEq)]
enum Device {
    Gpu,
    NvSwitch,
    Other,
}

impl Bus {
    pub fn new(sys_root: &Path, vendor: Vendor) -> Self {
        Self { devices: sys_root.join("bus/pci/devices"), vendor, known: BTreeMap::new() }
    }

    /// The slots by address, or nothing if the bus cannot be seen.
    pub fn scan(&mut self) -> Option<Slots> {
        if !self.devices.is_dir() {
            return None;
        }
        let before = std::mem::take(&mut self.known);
        for pci in files::names(&self.devices) {
            if let Some(device) = before.get(&pci).copied().or_else(|| self.identify(&pci)) {
                self.known.insert(pci, device);
            }
        }
        let gpus = self.known.iter().filter(|(_, device)| **device == Device::Gpu);
        Some(gpus.filter_map(|(pci, _)| Some((pci.clone(), self.slot(pci)?))).collect())
    }

    /// As of the last scan.
    pub fn has_nvswitches(&self) -> bool {
        self.known.values().any(|device| *device == Device::NvSwitch)
    }

    /// Whether the GPU's link has fewer lanes than both its ends have, where that can be told.
    pub fn is_link_narrow(&self, pci: &str) -> Option<bool> {
        let mut device = fs::canonicalize(self.devices.join(pci)).ok().filter(|device| !is_asleep(device))?;
        // AMD's GPUs sit behind a switch of their own, and the link that can fail is that switch's.
        while self.vendor == Vendor::Amd && files::text(device.parent()?.join("vendor")).as_deref() == Some(AMD) {
            device.pop();
        }
        let lanes = |device: &Path, name| files::number(device.join(name)).filter(|lanes| (1..=32).contains(lanes));
        let possible = lanes(&device, "max_link_width")?.min(lanes(device.parent()?, "max_link_width")?);
        Some(lanes(&device, "current_link_width")? < possible)
    }

    fn identify(&self, pci: &str) -> Option<Device> {
        let device = self.devices.join(pci);
        let id = if self.vendor == Vendor::Amd { AMD } else { NVIDIA };
        // A virtual function is a slice of a GPU, for a guest.
        if files::text(device.join("vendor"))? != id || device.join("physfn").exists() {
            return Some(Device::Other);
        }
        Some(match files::text(device.join("class"))? {
            // Display controllers, and the accelerators that the MI300 series calls itself.
            class if class.starts_with("0x03") || class.starts_with("0x12") => Device::Gpu,
            class if class.starts_with("0x0680") && id == NVIDIA => Device::NvSwitch,
            _ => Device::Other,
        })
    }

    /// Nothing for a display adapter too old to compute on.
    fn slot(&self, pci: &str) -> Option<Slot> {
        let device = self.devices.join(pci);
        match files::link_name(device.join("driver")).as_deref() {
            Some("radeon") => return None,
            Some(driver) if driver == module_name(self.vendor) => {}
            Some(driver) if passes_through(driver) => return Some(Slot::PassedThrough),
            _ => return Some(Slot::Unbound),
        }
        // Twelve bytes, since a virtual function's first four are always ones.
        if !is_asleep(&device) && files::bytes(device.join("config"), 12).is_ok_and(|header| header == [0xff; 12]) {
            return Some(Slot::Unresponsive);
        }
        Some(Slot::Driven)
    }
}

/// Nothing unless the module is loaded whole.
pub fn module(sys_root: &Path, proc_root: &Path, vendor: Vendor) -> Option<Module> {
    let folder = sys_root.join("module").join(module_name(vendor));
    // A module binds its GPUs one by one while it is coming, and lets them go while it is going.
    if files::text(folder.join("initstate")).is_some_and(|state| state != "live") {
        return None;
    }
    let loaded_by = fs::metadata(&folder).ok()?.modified().ok().map(Time::from);
    // The amdgpu that comes with the kernel has no version of its own.
    let in_tree = || (vendor == Vendor::Amd).then(|| kernel_release(proc_root)).flatten();
    Some(Module { version: files::text(folder.join("version")).or_else(in_tree), loaded_by })
}
