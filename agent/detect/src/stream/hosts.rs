//! What the kernel's banners have said of each host in a log.

use std::collections::BTreeMap;

use faultline_proto::{Fault, NodeState, Time, Vendor, text::clip};
use serde::{Deserialize, Serialize};

const MOST_HOSTS: usize = 20_000;
const MOST_GPUS: usize = 64;
const VALUE_BYTES: usize = 64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Host {
    kernel_release: String,
    vendor: Option<Vendor>,
    driver_version: String,
    uuids: Vec<(u64, String)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Hosts(BTreeMap<String, Host>);

pub struct Banner<'a> {
    pub host: &'a str,
    pub vendor: Option<Vendor>,
    pub pci: Option<u64>,
    pub facts: &'a [(&'a str, &'a str)],
    pub time: Option<Time>,
}

impl Banner<'_> {
    fn fact(&self, key: &str) -> Option<String> {
        self.facts.iter().find(|fact| fact.0 == key).map(|fact| clip(fact.1, VALUE_BYTES).to_owned())
    }

    /// Not a mere report of the version that is loaded.
    pub fn is_load(&self) -> bool {
        self.fact("loading").is_some()
    }

    pub fn is_boot(&self) -> bool {
        self.fact("kernel_release").is_some()
    }
}

impl Hosts {
    /// Returns the node's state if the banner is of a driver loading.
    pub fn learn(&mut self, banner: &Banner<'_>) -> Option<NodeState> {
        if self.0.len() >= MOST_HOSTS && !self.0.contains_key(banner.host) {
            return None;
        }
        let host = self.0.entry(banner.host.to_owned()).or_default();
        if let Some(kernel_release) = banner.fact("kernel_release") {
            *host = Host { kernel_release, ..Host::default() };
        }
        if let Some((pci, uuid)) = banner.pci.zip(banner.fact("gpu_uuid")) {
            host.uuids.retain(|known| known.0 != pci);
            host.uuids.truncate(MOST_GPUS - 1);
            host.uuids.push((pci, uuid));
        }
        // An in-tree driver's version is the kernel's release.
        let in_tree = banner.fact("in_tree").filter(|_| host.vendor.is_none()).map(|_| host.kernel_release.clone());
        host.driver_version = banner.fact("driver_version").or(in_tree).filter(|version| !version.is_empty())?;
        host.vendor = banner.vendor;
        Some(NodeState {
            time: banner.time,
            node: banner.host.to_owned(),
            vendor: banner.vendor.unwrap_or_default().into(),
            driver_version: host.driver_version.clone(),
            kernel_release: host.kernel_release.clone(),
            ..NodeState::default()
        })
    }

    pub fn describe(&self, host: &str, pci: Option<u64>, fault: &mut Fault) {
        let Some(host) = self.0.get(host) else { return };
        if host.vendor == Some(fault.vendor()) {
            fault.driver_version.clone_from(&host.driver_version);
        }
        if let Some((_, uuid)) = host.uuids.iter().find(|known| Some(known.0) == pci) {
            fault.gpu_uuid.clone_from(uuid);
        }
    }
}
