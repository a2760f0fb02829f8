//! The rest of the host, as sysfs shows it: the fabric's ports, and the memory controllers' counts.

mod port;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use faultline_detect::Rules;
use faultline_model::attributes;
use faultline_proto::{Fault, Kind, SourceStatus, Time, Vendor};
use serde::{Deserialize, Serialize};

use self::port::{Port, Trouble};
pub use self::port::{PortCounter, PortReading};
use super::{
    Node,
    device_faults::{DeviceFault, USUAL},
};

/// The kernel prints its line as it counts the error, and their times may differ by this much.
const LINE_SLACK: Duration = Duration::from_secs(5);

/// One poll of the host.
pub struct HostLook {
    pub time: Time,
    pub ports: Vec<PortReading>,
    /// The PCI addresses of the devices that guests own.
    pub passed_through: Vec<String>,
    /// Each DIMM's total by its label, and a controller's own for the errors that it could not place.
    pub uncorrected: BTreeMap<String, u64>,
    pub status: SourceStatus,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    /// The name under which the ports were last seen.
    node: String,
    ports: BTreeMap<String, Port>,
    uncorrected: BTreeMap<String, u64>,
    read_at: Option<Time>,
}

impl Host {
    pub fn reboot(&mut self) {
        self.ports.values_mut().for_each(Port::forget_counters);
        (self.uncorrected, self.read_at) = Default::default();
    }

    pub fn has_used_ports(&self) -> bool {
        self.ports.values().any(|port| port.is_in_use)
    }

    pub fn nic_firmware(&self) -> String {
        attributes::joined(self.ports.values().map(|port| port.last.firmware.as_str()))
    }

    /// Accepts a port as it was at that time, or every port if the name is empty.
    pub fn accept(&mut self, name: &str, time: Time) {
        let named = self.ports.values_mut().filter(|port| name.is_empty() || port.last.name == name);
        named.for_each(|port| port.accept(time));
    }

    /// Forgets the ports whose absence is no fault, and gives the names that no longer stand for what they did.
    fn forget_departed(&mut self, node: &str, look: &HostLook) -> Vec<String> {
        let now = |key: &str| look.ports.iter().find(|reading| reading.key() == key);
        // A state folder can be cloned, and a cloud's instance can start on other hardware.
        let is_other_machine =
            self.node != node || (!look.ports.is_empty() && !self.ports.keys().any(|key| now(key).is_some()));
        node.clone_into(&mut self.node);
        let mut names = Vec::new();
        self.ports.retain(|key, port| {
            let last = &port.last;
            let is_kept = now(key).is_some()
                || (port.is_in_use
                    && !is_other_machine
                    && !look.passed_through.contains(&last.pci)
                    && !look.ports.iter().any(|reading| reading.takes_the_place_of(last)));
            if !is_kept || now(key).is_some_and(|reading| reading.name != last.name) {
                names.push(last.name.clone());
            }
            is_kept
        });
        names
    }
}

impl Node {
    pub fn take_host_look(&mut self, rules: &Rules, look: &HostLook) {
        self.set_source(look.status.clone());
        self.count_memory_errors(rules, look);
        if self.in_maintenance(look.time) {
            return self.memory.host.ports.values_mut().for_each(Port::forget_counters);
        }
        let firmware = self.memory.host.nic_firmware();
        self.judge_ports(rules, look);
        self.version += u64::from(self.memory.host.nic_firmware() != firmware);
    }

    fn judge_ports(&mut self, rules: &Rules, look: &HostLook) {
        let (now, is_booting) = (look.time, self.is_booting(look.time));
        for name in self.memory.host.forget_departed(&self.identity.name, look) {
            for trouble in Trouble::ALL {
                self.take_condition(rules, &name, trouble.fault(), false, false, now);
            }
        }
        let ports = &mut self.memory.host.ports;
        for reading in &look.ports {
            ports.entry(reading.key()).or_default();
        }
        let (mut warnings, mut troubles) = (Vec::new(), Vec::new());
        for (key, port) in ports {
            let reading = look.ports.iter().find(|reading| reading.key() == *key);
            let peers = look.ports.iter().filter(|peer| reading.is_some_and(|reading| peer.is_peer_of(reading)));
            let best_rate = peers.filter_map(|peer| peer.megabits).max();
            let risen = port.read(reading, best_rate, is_booting, now);
            warnings.extend(risen.into_iter().map(|(fault, count)| (port.last.name.clone(), fault, count)));
            // Adapters are numbered as they are found, so the name of one that is gone can pass to the next.
            let is_name_taken = reading.is_none() && look.ports.iter().any(|other| other.name == port.last.name);
            if is_name_taken {
                port.last.name = port.last.name_by_address();
            }
            troubles.extend(Trouble::ALL.map(|trouble| (port.last.name.clone(), trouble, port.has(trouble))));
        }
        for (name, trouble, holds) in troubles {
            self.take_condition(rules, &name, trouble.fault(), holds, is_booting && trouble.may_be_a_start(), now);
        }
        for (component, fault, count) in warnings {
            let fault = Fault { component, count, time: Some(now), ..fault.fault(rules, Vendor::Unspecified) };
            self.offer(fault, None, now);
        }
    }

    fn count_memory_errors(&mut self, rules: &Rules, look: &HostLook) {
        let host = &mut self.memory.host;
        let before = std::mem::replace(&mut host.uncorrected, look.uncorrected.clone());
        let since = host.read_at.replace(look.time);
        for (label, total) in &look.uncorrected {
            let count = before.get(label).map_or(0, |before| total.saturating_sub(*before));
            let was_printed = self.needs().iter().any(|need| {
                need.kind() == Kind::HostHardware
                    && need.code != UNCORRECTED
                    && need.last_time.map(|time| time + LINE_SLACK) >= since
            });
            if count > 0 && !was_printed {
                let summary = "The memory controller's count of uncorrected errors rose.";
                let fault = DeviceFault::new(UNCORRECTED, Kind::HostHardware, USUAL, summary);
                let (component, time) = (label.clone(), Some(look.time));
                let mut fault = Fault { component, count, time, ..fault.fault(rules, Vendor::Unspecified) };
                fault.details.insert("total".into(), total.to_string());
                self.offer(fault, since, look.time);
            }
        }
    }
}

const UNCORRECTED: &str = "edac_uncorrected";
