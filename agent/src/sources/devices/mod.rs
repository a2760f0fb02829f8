//! Polls one vendor's GPUs through its probe.

pub mod bus;
mod fabric_manager;

use std::{
    collections::BTreeMap,
    path::Path,
    time::{Duration, Instant},
};

use faultline_model::source;
use faultline_probe::{Condition, Outcome, Poll, Reading, Request, Supervisor, XidEvent};
use faultline_proto::{GpuSample, SourceStatus, Time, Vendor, text::counted};

use self::{bus::Bus, fabric_manager::FabricManager};
use crate::{
    config::{HoldDriver, HostConfig},
    delivery::outbox::sample_record,
    node::{Look, Module, Slot, Slots},
    pipeline::Pipeline,
};

/// How soon a probe that holds the driver notices that it must let go.
const ATTENTION: Duration = Duration::from_secs(1);
/// Events bring a poll forward, but no closer to the last than this.
const LEAST_GAP: Duration = Duration::from_secs(2);
/// Without persistence mode, attaching starts every GPU afresh. That may take this share of the time at most.
const ATTACHING_SHARE: u32 = 20;
const MOST_INTERVALS_SKIPPED: u32 = 8;

pub struct Watcher<'a> {
    pipeline: &'a Pipeline,
    request: Request,
    bus: Bus,
    fabric_manager: FabricManager,
    probe: Supervisor,
    interval: Duration,
    last_look: Option<Time>,
    failures: u32,
}

impl<'a> Watcher<'a> {
    pub fn new(pipeline: &'a Pipeline, state_dir: &Path, vendor: Vendor) -> Self {
        let config = &pipeline.host;
        Self {
            pipeline,
            request: request(config, vendor, Some(state_dir)),
            bus: Bus::new(&config.sys_root, vendor),
            fabric_manager: FabricManager::default(),
            probe: Supervisor::new(Duration::from_secs_f64(config.poll_deadline_seconds)),
            interval: Duration::from_secs_f64(config.poll_interval_seconds),
            last_look: None,
            failures: 0,
        }
    }

    pub fn run(mut self) {
        while !self.pipeline.is_closed() {
            if self.in_maintenance() {
                self.wait_out_maintenance();
                continue;
            }
            let look = self.look();
            let pause = self.pause_after(&look);
            self.pipeline.node().take_look(&self.pipeline.policy().rules, &look, Time::now());
            if !self.may_hold_driver(&look) {
                self.probe.release();
            }
            self.store_samples(look);
            self.wait(if self.probe.is_listening() { self.interval } else { pause });
        }
    }

    /// NVML opens every GPU, and any client blocks a GPU's reset.
    fn may_hold_driver(&self, Look { vendor, poll, .. }: &Look) -> bool {
        let is_wanted = match self.pipeline.host.hold_driver {
            HoldDriver::WhileBusy => poll.readings.iter().any(|reading| !reading.pids.is_empty()),
            HoldDriver::Always => true,
            HoldDriver::Never => false,
        };
        is_wanted
            && *vendor == Vendor::Nvidia
            && poll.outcome == Outcome::Library
            && !self.pipeline.node().awaits_a_reset()
    }

    /// Adds the conditions that show outside the vendor's library.
    fn add_conditions(&mut self, readings: &mut [Reading]) {
        let can_say = |reading: &Reading| reading.conditions.contains_key(&Condition::FabricNotJoined);
        let needs_manager = self.bus.has_nvswitches() && readings.len() > 1 && !readings.iter().any(can_say);
        let is_managed = needs_manager.then(|| self.fabric_manager.is_running(&self.request.proc_root)).flatten();
        for reading in readings {
            // An idle link may narrow to save power.
            let is_narrow = self.bus.is_link_narrow(&reading.gpu.pci).filter(|narrow| !narrow || reading.is_working());
            reading.conditions.extend(is_narrow.map(|holds| (Condition::LinkNarrow, holds)));
            reading.conditions.extend(is_managed.map(|runs| (Condition::FabricNotJoined, !runs)));
        }
    }

    fn wait_out_maintenance(&mut self) {
        self.probe.release();
        let (vendor, module) = (self.request.vendor, self.module());
        let mut node = self.pipeline.node();
        node.confirm_driver(vendor, module.as_ref(), Time::now());
        let reason = "the driver is left alone during maintenance";
        node.set_source(SourceStatus::absent(
            source::of_vendor(vendor),
            reason,
            "It resumes when the maintenance ends.",
        ));
        drop(node);
        self.pipeline.sleep(self.interval, |node| !node.in_maintenance(Time::now()));
    }

    fn in_maintenance(&self) -> bool {
        self.pipeline.node().in_maintenance(Time::now())
    }

    fn module(&self) -> Option<Module> {
        bus::module(&self.request.sys_root, &self.request.proc_root, self.request.vendor)
    }

    fn store_samples(&self, look: Look) {
        let sample = |Reading { gpu, sample, .. }| {
            let node = self.pipeline.name.clone();
            sample_record(GpuSample { time: Some(look.time), node, pci: gpu.pci, gpu_uuid: gpu.uuid, ..sample })
        };
        let readings = look.poll.readings.into_iter().filter(|reading| reading.sample != GpuSample::default());
        let samples: Vec<_> = readings.map(sample).collect();
        if !samples.is_empty() {
            self.pipeline.outbox.commit(samples, Vec::new());
        }
    }

    fn look(&mut self) -> Look {
        let (vendor, time) = (self.request.vendor, Time::now());
        let slots = self.bus.scan();
        let on_bus = own_gpus(slots.as_ref());
        let mut poll = poll(&mut self.probe, &self.request, slots.as_ref());
        self.add_conditions(&mut poll.readings);
        let previous = self
            .last_look
            .replace(time)
            .unwrap_or(time - Duration::from_millis(1))
            .max(time - 2 * self.interval.max(LEAST_GAP));
        Look { vendor, time, previous, status: status(vendor, &poll, on_bus), poll, slots, module: self.module() }
    }

    fn pause_after(&mut self, look: &Look) -> Duration {
        let has_nothing = look.poll.readings.is_empty()
            && look.slots.as_ref().is_none_or(BTreeMap::is_empty)
            && !self.pipeline.node().has_gpus_of(look.vendor);
        self.failures = if matches!(look.poll.outcome, Outcome::Failed(_)) { self.failures + 1 } else { 0 };
        let intervals = if has_nothing && self.failures == 0 { MOST_INTERVALS_SKIPPED } else { self.failures.max(1) };
        let pause = (self.interval * intervals).max(look.poll.attaching_took * ATTACHING_SHARE);
        pause.min(self.interval * MOST_INTERVALS_SKIPPED)
    }

    fn wait(&mut self, pause: Duration) {
        let started = Instant::now();
        let mut until = started + pause;
        while self.probe.is_listening() && Instant::now() < until {
            if let Some(xids) = self.probe.listen(until.min(Instant::now() + ATTENTION)) {
                self.heard(&xids);
                until = until.min(started + LEAST_GAP);
            }
            if self.pipeline.is_closed() || self.in_maintenance() {
                return;
            }
            if self.pipeline.node().awaits_a_reset() {
                self.probe.release();
            }
        }
        self.pipeline.sleep(until.saturating_duration_since(Instant::now()), |node| node.in_maintenance(Time::now()));
    }

    fn heard(&self, xids: &[XidEvent]) {
        let (policy, module, now) = (self.pipeline.policy(), self.module(), Time::now());
        let mut node = self.pipeline.node();
        node.confirm_driver(self.request.vendor, module.as_ref(), now);
        xids.iter().for_each(|event| node.take_xid(&policy.rules, event, now));
    }
}

/// How many GPUs on the bus are not a guest's.
fn own_gpus(slots: Option<&Slots>) -> usize {
    slots.into_iter().flatten().filter(|(_, slot)| **slot != Slot::PassedThrough).count()
}

fn request(config: &HostConfig, vendor: Vendor, lock_dir: Option<&Path>) -> Request {
    Request {
        vendor,
        library: if vendor == Vendor::Amd { config.rocm_library.clone() } else { config.nvml_library.clone() },
        without_library: false,
        socket: config.nvml_socket.clone().filter(|_| vendor == Vendor::Nvidia),
        proc_root: config.proc_root.clone(),
        sys_root: config.sys_root.clone(),
        lock_file: lock_dir.map(|folder| folder.join(format!("{}.lock", source::of_vendor(vendor)))),
    }
}

fn poll(probe: &mut Supervisor, request: &Request, slots: Option<&Slots>) -> Poll {
    let is_loaded = bus::module(&request.sys_root, &request.proc_root, request.vendor).is_some();
    let has_slots = slots.is_some_and(|slots| !slots.is_empty());
    // NVML would load the module itself, in the middle of someone's upgrade.
    if !is_loaded && (has_slots || request.vendor == Vendor::Amd) {
        probe.release();
        return Outcome::NoDriver.into();
    }
    let mut poll = probe.poll(request);
    if request.vendor == Vendor::Amd && matches!(poll.outcome, Outcome::Failed(_)) && !probe.is_listening() {
        poll.readings = probe.poll(&Request { without_library: true, ..request.clone() }).readings;
    }
    poll
}

/// Looks once, with no agent.
pub fn survey(config: &HostConfig, vendor: Vendor) -> (SourceStatus, Poll) {
    let slots = Bus::new(&config.sys_root, vendor).scan();
    let mut probe = Supervisor::new(Duration::from_secs_f64(config.poll_deadline_seconds));
    let poll = poll(&mut probe, &request(config, vendor, None), slots.as_ref());
    (status(vendor, &poll, own_gpus(slots.as_ref())), poll)
}

fn status(vendor: Vendor, poll: &Poll, on_bus: usize) -> SourceStatus {
    let (name, module) = (source::of_vendor(vendor), bus::module_name(vendor));
    let (library, maker) = if vendor == Vendor::Amd { ("ROCm SMI", "AMD") } else { ("NVML", "NVIDIA") };
    let gpus = counted(poll.readings.len(), "GPU");
    match &poll.outcome {
        Outcome::Failed(trouble) => SourceStatus::failed(name, &trouble.reason, &trouble.remedy),
        Outcome::Library if !poll.denied.is_empty() => SourceStatus::failed(
            name,
            format!("{} may not be opened", counted(poll.denied.len(), "GPU")),
            "Let the agent's user read and write /dev/nvidia*.",
        ),
        Outcome::Library => SourceStatus::active(name, format!("{gpus} through {library}")),
        Outcome::KernelFiles if vendor == Vendor::Amd && !poll.readings.is_empty() => {
            SourceStatus::active(name, format!("{gpus} through amdgpu's files in sysfs"))
        }
        Outcome::KernelFiles if vendor == Vendor::Nvidia && (on_bus > 0 || !poll.readings.is_empty()) => {
            SourceStatus::failed(
                name,
                "the node has NVIDIA GPUs, but libnvidia-ml.so.1 cannot be loaded",
                "Install the driver's NVML library, or set host.nvml_library.",
            )
        }
        Outcome::NoDriver if on_bus > 0 => SourceStatus::absent(
            name,
            format!("the {module} driver is not loaded for {}", counted(on_bus, &format!("{maker} GPU"))),
            format!("Load it as root with `modprobe {module}`. The agent loads no driver."),
        ),
        Outcome::NoDriver => SourceStatus::absent(name, format!("the {module} driver is not loaded"), ""),
        Outcome::KernelFiles => SourceStatus::absent(name, format!("no {maker} GPU and no {library}"), ""),
    }
}
