//! PCI devices, as sysfs shows them.

use std::path::Path;

use crate::files;

/// Whether a device is powered down, in which case asking it anything would wake it.
pub fn is_asleep(device: &Path) -> bool {
    files::text(device.join("power/runtime_status")).as_deref() == Some("suspended")
}

/// Whether a driver hands its devices to guests.
pub fn passes_through(driver: &str) -> bool {
    driver.contains("vfio") || ["pci-stub", "pciback"].contains(&driver)
}

pub fn address(domain: u64, bus: u64, device: u64, function: u64) -> String {
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
}
