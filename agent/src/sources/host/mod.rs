//! Polls the fabric's ports and the memory controllers in sysfs.

mod edac;
mod ports;

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use faultline_host::{files, lock, pci};
use faultline_model::source::HOST;
use faultline_proto::{SourceStatus, Time, text::counted};

use crate::{node::HostLook, pipeline::Pipeline};

pub struct HostWatcher {
    pipeline: Arc<Pipeline>,
    look_began: Mutex<Option<Instant>>,
}

impl HostWatcher {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { pipeline, look_began: Mutex::default() }
    }

    pub fn run(&self) {
        let config = &self.pipeline.host;
        while !self.pipeline.is_closed() {
            *lock(&self.look_began) = Some(Instant::now());
            let look = look(&config.sys_root);
            *lock(&self.look_began) = None;
            let policy = self.pipeline.policy();
            self.pipeline.node().take_host_look(&policy.rules, &look);
            self.pipeline.sleep(Duration::from_secs_f64(config.poll_interval_seconds), |_| false);
        }
    }

    /// A port's files are answered by its adapter's firmware, which can hang.
    pub fn stuck(&self) -> Option<SourceStatus> {
        let deadline = Duration::from_secs_f64(self.pipeline.host.poll_deadline_seconds);
        lock(&self.look_began).filter(|began| began.elapsed() > deadline).map(|_| {
            let remedy = "Run ibstat, and read the kernel's log for the adapter's errors.";
            SourceStatus::failed(HOST, "a network adapter does not answer", remedy)
        })
    }
}

pub fn look(sys_root: &Path) -> HostLook {
    let (time, ports, uncorrected) = (Time::now(), ports::read(sys_root), edac::uncorrected(sys_root));
    let drivers = sys_root.join("bus/pci/drivers");
    let of_guests = files::names(&drivers).filter(|driver| pci::passes_through(driver));
    let passed_through = of_guests.flat_map(|driver| files::names(drivers.join(driver))).collect();
    let active = ports.iter().filter(|port| port.is_active).count();
    let memory = if uncorrected.is_empty() { "no EDAC driver" } else { "EDAC's counts" };
    let status = match ports.len() {
        0 if uncorrected.is_empty() => SourceStatus::absent(HOST, "no fabric port and no EDAC driver", ""),
        0 => SourceStatus::active(HOST, format!("no fabric port; {memory}")),
        all => SourceStatus::active(HOST, format!("{active} of {} active; {memory}", counted(all, "fabric port"))),
    };
    HostLook { time, ports, passed_through, uncorrected, status }
}
