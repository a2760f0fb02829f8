//! The names of the agent's sources, as `doctor` and the API show them.

use faultline_proto::Vendor;

pub const FILES: &str = "files";
pub const HELPER: &str = "helper";
pub const HOST: &str = "host";
pub const JOBS: &str = "jobs";
pub const JOURNAL: &str = "journal";
/// Listed only while it has failed.
pub const SPOOL: &str = "spool";

pub const VENDORS: [Vendor; 2] = [Vendor::Nvidia, Vendor::Amd];

pub fn of_vendor(vendor: Vendor) -> &'static str {
    if vendor == Vendor::Amd { "rocm" } else { "nvml" }
}
