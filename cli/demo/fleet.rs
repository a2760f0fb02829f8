//! The simulated nodes, and what each has to report.

use std::time::Duration;

use faultline_detect::{Detector, Entry, Rules, Written};
use faultline_proto::{Action, Ending, Fault, Gpu, Job, JobPresence, NodeState, Source, SourceStatus, Time, Vendor};

pub const NODES_PER_RACK: usize = 16;
pub const GPUS_PER_NODE: usize = 8;
pub const OLD_NVIDIA_DRIVER: &str = "570.86.15";
/// Made up, so that the demo blames no real release.
pub const BAD_NVIDIA_DRIVER: &str = "599.10.01";
const OLD_KERNEL: &str = "6.8.0-52-generic";
/// Made up too.
pub const BAD_KERNEL: &str = "6.8.0-999-generic";
const OLD_AMD_DRIVER: &str = "6.10.5";
pub const NEW_AMD_DRIVER: &str = "6.12.12";

const BUSES: [u8; GPUS_PER_NODE] = [0x18, 0x2a, 0x3b, 0x5d, 0x9a, 0xab, 0xba, 0xdb];

struct Model {
    name: &'static str,
    vendor: Vendor,
    racks: usize,
    memory_gib: u64,
    driver: &'static str,
    library: &'static str,
}

const MODELS: [Model; 3] = [
    Model {
        name: "H100",
        vendor: Vendor::Nvidia,
        racks: 10,
        memory_gib: 80,
        driver: OLD_NVIDIA_DRIVER,
        library: "nvml",
    },
    Model {
        name: "A100",
        vendor: Vendor::Nvidia,
        racks: 4,
        memory_gib: 80,
        driver: OLD_NVIDIA_DRIVER,
        library: "nvml",
    },
    Model { name: "MI300X", vendor: Vendor::Amd, racks: 6, memory_gib: 192, driver: OLD_AMD_DRIVER, library: "rocm" },
];

pub enum Change {
    Upgrade(&'static str),
    Kernel(&'static str),
    Reboot,
    /// The GPU in this slot is exchanged for another.
    Fit(usize, Box<Gpu>),
    LoseJournal,
    DropSamples,
}

pub struct Node {
    first: NodeState,
    /// In time order.
    changes: Vec<(Time, Change)>,
    pub faults: Vec<Fault>,
    pub jobs: Vec<JobPresence>,
    pub endings: Vec<Ending>,
    /// When its agent was last heard, if it has gone quiet.
    pub quiet_since: Option<Time>,
}

pub fn nodes(start: Time) -> Vec<Node> {
    let models = MODELS.iter().flat_map(|model| std::iter::repeat_n(model, model.racks * NODES_PER_RACK));
    models.enumerate().map(|(index, model)| Node::new(index, model, start)).collect()
}

impl Node {
    fn new(index: usize, model: &Model, start: Time) -> Self {
        let gpus = BUSES.iter().zip(0..).map(|(bus, slot)| Gpu {
            index: Some(slot),
            pci: format!("0000:{bus:02x}:00.0"),
            uuid: format!("GPU-51300000-0000-4000-8000-{:08}{slot:04}", index + 1),
            vendor: model.vendor.into(),
            model: model.name.to_owned(),
            serial: format!("SIM{:05}{slot}", index + 1),
            vbios: "96.00.74.00.01".to_owned(),
            memory_total_bytes: Some(model.memory_gib << 30),
            recovery_action: Action::Unspecified.into(),
            ..Default::default()
        });
        let first = NodeState {
            time: Some(start),
            node: format!("sim{:03}", index + 1),
            vendor: model.vendor.into(),
            gpu_model: model.name.to_owned(),
            gpu_count: Some(GPUS_PER_NODE as u32),
            driver_version: model.driver.to_owned(),
            labels: [("rack".to_owned(), format!("r{:02}", index / NODES_PER_RACK + 1))].into(),
            boot_id: boot_id(start),
            kernel_release: OLD_KERNEL.to_owned(),
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            simulated: true,
            gpus: gpus.collect(),
            sources: ["journal", "files", "jobs", model.library]
                .map(|name| SourceStatus::active(name, "simulated"))
                .into(),
            ..Default::default()
        };
        Self {
            first,
            changes: Vec::new(),
            faults: Vec::new(),
            jobs: Vec::new(),
            endings: Vec::new(),
            quiet_since: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.first.node
    }

    pub fn vendor(&self) -> Vendor {
        self.first.vendor()
    }

    pub fn model(&self) -> &str {
        &self.first.gpu_model
    }

    pub fn pci(&self, slot: usize) -> &str {
        &self.first.gpus[slot].pci
    }

    pub fn change(&mut self, time: Time, change: Change) {
        self.changes.insert(self.changes.partition_point(|(earlier, _)| *earlier <= time), (time, change));
    }

    pub fn state_at(&self, time: Time) -> NodeState {
        let mut state = NodeState { time: Some(time), ..self.first.clone() };
        for (changed_at, change) in self.changes.iter().take_while(|(changed_at, _)| *changed_at <= time) {
            match change {
                Change::Upgrade(version) => {
                    (state.driver_version, state.boot_id) = ((*version).to_owned(), boot_id(*changed_at))
                }
                Change::Kernel(release) => {
                    (state.kernel_release, state.boot_id) = ((*release).to_owned(), boot_id(*changed_at))
                }
                Change::Reboot => state.boot_id = boot_id(*changed_at),
                Change::Fit(slot, gpu) => {
                    let old = &state.gpus[*slot];
                    state.gpus[*slot] = Gpu { index: old.index, pci: old.pci.clone(), ..(**gpu).clone() };
                    state.boot_id = boot_id(*changed_at);
                }
                Change::LoseJournal => {
                    let remedy = "Add the agent's user to the group systemd-journal.";
                    state.sources[0] = SourceStatus::failed("journal", "the system journal cannot be read", remedy);
                }
                Change::DropSamples => state.losses = [("shed_samples".to_owned(), 1840)].into(),
            }
        }
        state
    }

    /// Its state at first, at each change, and when last heard.
    pub fn states_until(&self, now: Time) -> Vec<NodeState> {
        let end = self.quiet_since.unwrap_or(now);
        let changes = self.changes.iter().map(|(time, _)| *time).filter(|time| *time < end);
        [self.first.at()].into_iter().chain(changes).chain([end]).map(|time| self.state_at(time)).collect()
    }

    /// Puts kernel messages through the detector, a millisecond apart.
    pub fn log_kernel(&mut self, rules: &Rules, time: Time, text: &str, job: Option<&Job>) {
        let mut detector = Detector::new(&format!("{}/journal", self.name()), Source::Kernel);
        for (number, line) in (0..).zip(text.lines()) {
            let time = time + Duration::from_millis(number);
            detector.entry(rules, Entry { cursor: &time.to_string(), time, message: line.as_bytes(), pid: None });
        }
        self.keep(detector.finish(rules), job, "");
    }

    /// Puts one node's share of a job's output through the detector.
    pub fn log_job(&mut self, rules: &Rules, time: Time, text: &str, job: &Job) {
        let path = format!("/home/{}/slurm-{}-{}.out", job.user, job.id, self.name());
        let mut detector = Detector::new(&path, Source::Job).with_endings();
        detector.set_vendor(self.vendor());
        detector.feed(rules, 0, text.as_bytes(), Written::At(time));
        self.keep(detector.finish(rules), Some(job), &path);
        for mut ending in detector.take_endings(None) {
            for fault in ending.failures.iter_mut().filter_map(|failure| failure.fault.as_mut()) {
                self.first.node.clone_into(&mut fault.node);
            }
            self.endings.push(Ending { job: Some(job.clone()), path: path.clone(), ..ending });
        }
    }

    /// Adds what an agent knows and a log does not say.
    fn keep(&mut self, faults: Vec<Fault>, job: Option<&Job>, path: &str) {
        for fault in faults {
            let state = self.state_at(fault.at());
            let gpu = state.gpus.iter().find(|gpu| gpu.pci == fault.pci);
            self.faults.push(Fault {
                gpu_uuid: gpu.map(|gpu| gpu.uuid.clone()).unwrap_or_default(),
                node: state.node,
                gpu_model: state.gpu_model,
                driver_version: state.driver_version,
                job: job.cloned(),
                path: path.to_owned(),
                ..fault
            });
        }
    }
}

fn boot_id(booted_at: Time) -> String {
    format!("{:032x}", booted_at.micros())
}
