//! What the agent and its probe say to each other. Both come from one build, so this has no version.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use faultline_proto::{Gpu, GpuSample, Time, Vendor};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub vendor: Vendor,
    pub library: Option<PathBuf>,
    /// Reads only the kernel's files.
    pub without_library: bool,
    /// Where another container runs the probe.
    pub socket: Option<PathBuf>,
    pub proc_root: PathBuf,
    pub sys_root: PathBuf,
    pub lock_file: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Attached {
        driver_version: Option<String>,
        took: Duration,
    },
    /// The probe turns to the GPU with this index, which is the suspect if it says no more.
    Asking(u32),
    Gpu(Box<Reading>),
    /// The driver says that the GPU with this index has fallen off the bus.
    Lost(u32),
    /// The GPU with this index is hidden from the agent's user.
    Denied(u32),
    Done(Outcome),
    Xid(XidEvent),
    /// Something happened that a poll would show.
    Changed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Library,
    /// There is no library, and the kernel's files were read in its place.
    KernelFiles,
    NoDriver,
    Failed(Trouble),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub reason: String,
    pub remedy: String,
}

impl Trouble {
    pub fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason: reason.into(), remedy: remedy.into() }
    }

    pub fn still_stuck() -> Self {
        Self::new("an earlier probe is still stuck in the driver", "Reboot the node if it does not come free.")
    }
}

/// One GPU at one poll. Whatever could not be read is left out.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Reading {
    pub gpu: Gpu,
    pub sample: GpuSample,
    /// Each state that could be read, and whether it holds.
    pub conditions: BTreeMap<Condition, bool>,
    pub pids: BTreeSet<u32>,
    /// The driver withholds its error counts, as amdgpu does during a reset.
    pub is_resetting: bool,
}

impl Reading {
    /// Whether a process is computing on the GPU, as opposed to merely holding it.
    pub fn is_working(&self) -> bool {
        !self.pids.is_empty() && self.sample.utilization_percent != Some(0.0)
    }

    /// Whether the driver was asked what the GPU needs, and said nothing.
    pub fn asks_for_nothing(&self) -> bool {
        Condition::RECOVERY_ACTIONS.iter().all(|action| self.conditions.get(action) == Some(&false))
    }
}

/// A state that a GPU is in or not, as opposed to a count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Lost,
    Unbound,
    RebootRequired,
    ResetRequired,
    DrainRequired,
    PeerWorkMustStop,
    ImexRecoveryRequired,
    OtherRecoveryRequired,
    SramThresholdExceeded,
    RemapFailed,
    RemapPending,
    RetirementPending,
    FabricNotJoined,
    FabricFailed,
    FabricDegraded,
    FabricUnhealthy,
    FabricRouteUnhealthy,
    LinkNarrow,
    HardwareThermalSlowdown,
    SoftwareThermalSlowdown,
    CriticalTemperature,
    PowerBrake,
}

impl Condition {
    /// What the driver can ask for, one at a time.
    pub const RECOVERY_ACTIONS: [Self; 6] = [
        Self::RebootRequired,
        Self::ResetRequired,
        Self::DrainRequired,
        Self::PeerWorkMustStop,
        Self::ImexRecoveryRequired,
        Self::OtherRecoveryRequired,
    ];
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct XidEvent {
    pub time: Time,
    pub pci: String,
    pub xid: u32,
    pub gpu_instance: Option<u32>,
    pub compute_instance: Option<u32>,
}

pub fn send(message: &Message) {
    // The first line break ends whatever a library may have printed. If the agent has gone, input ends too.
    if let Ok(json) = serde_json::to_string(message) {
        let _ = io::stdout().write_all(format!("\n{json}\n").as_bytes());
    }
}
