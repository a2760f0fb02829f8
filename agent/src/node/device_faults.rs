//! What each counter and condition means. Where it says nothing, the kind's defaults hold.

use faultline_detect::Rules;
use faultline_model::KindExt;
use faultline_probe::Condition;
use faultline_proto::{Action, Blame, Fault, Kind, Severity, Vendor};
use xxhash_rust::xxh3::xxh3_128;

/// The meaning of something that a device shows.
#[derive(Debug, Clone, PartialEq)]
pub struct DeviceFault {
    pub code: String,
    pub kind: Kind,
    pub severity: Severity,
    pub action: Action,
    pub summary: String,
    pub advice: Option<&'static str>,
}

/// A severity and an action in place of the kind's.
pub type Urgency = Option<(Severity, Action)>;

pub const USUAL: Urgency = None;
pub const CORRECTED: Urgency = Some((Severity::Info, Action::None));
pub const WATCH: Urgency = Some((Severity::Warning, Action::None));
pub const INSPECT_SOON: Urgency = Some((Severity::Warning, Action::InspectHardware));
pub const RESET: Urgency = Some((Severity::Critical, Action::ResetGpu));
pub const REBOOT: Urgency = Some((Severity::Critical, Action::RebootNode));
pub const INSPECT: Urgency = Some((Severity::Critical, Action::InspectHardware));

impl DeviceFault {
    pub fn new(code: &str, kind: Kind, urgency: Urgency, summary: impl Into<String>) -> Self {
        let (severity, action) = urgency.unwrap_or((kind.info().severity, kind.info().action));
        Self { code: code.to_owned(), kind, severity, action, summary: summary.into(), advice: None }
    }

    pub fn shortfall(found: usize, expected: u32) -> Self {
        Self::new("gpu_shortfall", Kind::GpuLost, USUAL, format!("The node has {found} of its {expected} GPUs."))
    }

    /// Whether it makes the node unfit.
    pub fn drains(&self) -> bool {
        self.severity == Severity::Critical && self.action.is_for_the_node()
    }

    /// The fault, but for its place and time.
    pub fn fault(self, rules: &Rules, vendor: Vendor) -> Fault {
        let template = rules.kind(self.kind, vendor);
        // The catalogue's advice is for the kind's usual action.
        let usual = Some(&*template.advice).filter(|_| template.action() == self.action);
        Fault {
            count: 1,
            fingerprint: format!("{:016x}", xxh3_128(format!("{vendor} {}", self.code).as_bytes()) as u64),
            advice: self.advice.or(usual).unwrap_or(self.general_advice()).to_owned(),
            // The port's own word confirms what a job's error only suggests.
            blame: if self.kind == Kind::Network { Blame::Hardware.into() } else { template.blame },
            code: self.code,
            severity: self.severity.into(),
            action: self.action.into(),
            summary: self.summary,
            ..template
        }
    }

    fn general_advice(&self) -> &'static str {
        match (self.action, self.severity) {
            (Action::ResetGpu, Severity::Critical) => "Drain the GPU and reset it.",
            (Action::ResetGpu, _) => "Reset the GPU when it is next idle.",
            (Action::RebootNode, _) => "Drain the node and reboot it. If that does not help, have it inspected.",
            (Action::InspectHardware, _) => "Take the part out of service and run the vendor's diagnostics.",
            _ => "Nothing needs doing now. If it keeps happening, have the node inspected.",
        }
    }
}

/// What a rise in this counter means.
pub fn of_counter(name: &str) -> Option<DeviceFault> {
    let (kind, urgency, subject) = match name {
        "ecc_correctable" => (Kind::EccCorrectable, USUAL, "corrected memory errors"),
        "ecc_uncorrectable" => (Kind::EccUncorrectable, USUAL, "uncorrectable memory errors"),
        "remapped_rows_correctable" => (Kind::RowRemap, CORRECTED, "rows remapped after corrected errors"),
        "remapped_rows_uncorrectable" => (Kind::RowRemap, WATCH, "rows remapped after uncorrectable errors"),
        "retired_pages_correctable" => (Kind::RowRemap, CORRECTED, "pages retired after corrected errors"),
        "retired_pages_uncorrectable" => (Kind::RowRemap, WATCH, "pages retired after uncorrectable errors"),
        "bad_pages" => (Kind::RowRemap, WATCH, "bad memory pages"),
        "bad_pages_unreservable" => (Kind::RowRemap, INSPECT_SOON, "bad memory pages that cannot be taken out of use"),
        "nvlink_crc_flit_errors" | "nvlink_crc_data_errors" => (Kind::Interconnect, CORRECTED, "NVLink CRC errors"),
        "nvlink_replays" => (Kind::Interconnect, CORRECTED, "NVLink replays"),
        "nvlink_packet_errors" => (Kind::Interconnect, CORRECTED, "NVLink packet errors"),
        "nvlink_recoveries" => (Kind::Interconnect, WATCH, "NVLink recoveries"),
        "nvlink_failed_recoveries" => (Kind::Interconnect, USUAL, "NVLinks that went down and did not recover"),
        "pcie_replays" => (Kind::PcieError, CORRECTED, "PCIe replays"),
        "pcie_correctable_errors" => (Kind::PcieError, CORRECTED, "corrected PCIe errors"),
        "pcie_nonfatal_errors" => (Kind::PcieError, USUAL, "uncorrected PCIe errors"),
        "pcie_fatal_errors" => (Kind::PcieError, REBOOT, "fatal PCIe errors"),
        _ => return of_ras_block(name),
    };
    Some(DeviceFault::new(name, kind, urgency, format!("The GPU's count of {subject} rose.")))
}

fn of_ras_block(name: &str) -> Option<DeviceFault> {
    let (block, class) = name.strip_prefix("ras_")?.rsplit_once('_')?;
    let kind = match block {
        "xgmi_wafl" => Kind::Interconnect,
        "pcie_bif" => Kind::PcieError,
        _ if class == "correctable" => Kind::EccCorrectable,
        _ => Kind::EccUncorrectable,
    };
    let urgency = match class {
        "correctable" => CORRECTED,
        // Poison that nothing has consumed. The driver retires its page.
        "deferred" => WATCH,
        _ => RESET,
    };
    let summary = format!("The GPU's count of {class} errors in its {block} block rose.");
    Some(DeviceFault::new(name, kind, urgency, summary))
}

/// What it means that a GPU has come into this condition.
pub fn of_condition(condition: Condition) -> DeviceFault {
    use Condition::*;
    use Kind::{GpuLost, GpuReset, InitFailure, Interconnect, PcieError, Power, RowRemap, Thermal};
    let (code, kind, urgency, summary) = match condition {
        Lost => ("gpu_missing", GpuLost, USUAL, "The GPU has left its PCI slot or does not answer."),
        Unbound => ("gpu_unbound", InitFailure, REBOOT, "The GPU is on the bus, but its driver has not taken it."),
        RebootRequired => ("reboot_required", GpuReset, REBOOT, "The driver asks for the node to be rebooted."),
        ResetRequired => ("reset_required", GpuReset, RESET, "The driver asks for the GPU to be reset."),
        DrainRequired => ("drain_required", GpuReset, RESET, "The driver asks for the GPU to be drained and reset."),
        PeerWorkMustStop => ("drain_p2p", GpuReset, USUAL, "The driver asks for peer-to-peer work on the GPU to stop."),
        ImexRecoveryRequired => {
            let urgency = Some((Severity::Warning, Action::FixEnvironment));
            ("recover_imex", GpuReset, urgency, "The driver asks for the IMEX domain to be recovered.")
        }
        OtherRecoveryRequired => ("other_recovery", GpuReset, USUAL, "The driver asks for a recovery of a new sort."),
        SramThresholdExceeded => {
            let summary = "The GPU's uncorrectable SRAM errors are past NVIDIA's threshold for replacement.";
            ("sram_threshold_exceeded", Kind::EccUncorrectable, INSPECT, summary)
        }
        RemapFailed => ("remap_failed", RowRemap, INSPECT, "The GPU failed to remap a row of faulty memory."),
        RemapPending => ("remap_pending", RowRemap, USUAL, "A row of memory is remapped at the next reset."),
        RetirementPending => ("retirement_pending", RowRemap, USUAL, "A page of memory is retired at the next reset."),
        FabricNotJoined => {
            let summary = "The GPU has not joined its NVLink fabric, so CUDA cannot start. Fabric Manager may be down.";
            ("fabric_manager_down", Interconnect, REBOOT, summary)
        }
        FabricFailed => ("fabric_failed", Interconnect, USUAL, "The GPU failed to join its NVLink fabric."),
        FabricDegraded => ("fabric_degraded", Interconnect, USUAL, "The GPU's NVLink fabric has lost bandwidth."),
        FabricUnhealthy => {
            ("fabric_unhealthy", Interconnect, USUAL, "The driver calls the GPU's NVLink fabric unhealthy.")
        }
        FabricRouteUnhealthy => {
            ("fabric_route_unhealthy", Interconnect, WATCH, "A route in the GPU's NVLink fabric is unhealthy.")
        }
        LinkNarrow => (
            "pcie_link_narrow",
            PcieError,
            INSPECT,
            "The busy GPU's PCIe link has fewer lanes than both its ends have.",
        ),
        HardwareThermalSlowdown => {
            ("hardware_thermal_slowdown", Thermal, USUAL, "The GPU is so hot that it has cut its clocks by half.")
        }
        SoftwareThermalSlowdown => {
            ("software_thermal_slowdown", Thermal, CORRECTED, "The driver is slowing the GPU to keep it cool.")
        }
        CriticalTemperature => {
            ("critical_temperature", Thermal, USUAL, "The GPU has reached its critical temperature.")
        }
        PowerBrake => ("power_brake", Power, USUAL, "The power supply has made the GPU cut its clocks."),
    };
    let advice = match condition {
        PeerWorkMustStop => {
            Some("Stop the jobs that use NVLink on this GPU. The driver then says whether it needs more.")
        }
        ImexRecoveryRequired => {
            Some("Stop the jobs that share memory across nodes, and restart nvidia-imex on them all.")
        }
        OtherRecoveryRequired => Some("Read the GPU's recovery action in `nvidia-smi -q`."),
        FabricNotJoined => {
            Some("Start nvidia-fabricmanager in the driver's version. If it is running, reboot the node.")
        }
        LinkNarrow => Some("Have the GPU and its riser reseated. It is fit again once its link has every lane."),
        _ => None,
    };
    DeviceFault { advice, ..DeviceFault::new(code, kind, urgency, summary) }
}

/// Whether only a new start of the GPU, or the driver's own word, ends the condition.
pub fn ends_with_a_reset(condition: Condition) -> bool {
    use Condition::*;
    matches!(
        condition,
        Lost | Unbound
            | RebootRequired
            | ResetRequired
            | DrainRequired
            | RemapPending
            | RetirementPending
            | FabricFailed
    )
}
