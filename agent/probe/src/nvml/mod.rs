//! NVIDIA's GPUs through NVML.

mod library;
mod raw;

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use faultline_host::pci;
use faultline_proto::{Gpu, GpuSample, Time, Vendor};
use nvml_wrapper::{
    Device, Nvml,
    bitmasks::device::ThrottleReasons,
    enum_wrappers::device::{EccCounter, MemoryError, TemperatureSensor},
    error::NvmlError,
};
use nvml_wrapper_sys::bindings::{self as sys, field_id::*};

use crate::{
    nvidia_proc,
    protocol::{Condition, Message, Outcome, Reading, Request, Trouble, XidEvent, send},
};

/// How long the probe waits for an event before it looks for the agent's next request.
const LISTEN: Duration = Duration::from_millis(500);
/// Events passed on in one go, so that a storm of them cannot keep a poll from its deadline.
const EVENTS_AT_ONCE: usize = 64;
const XID_RECOVERY_ACTION_CHANGED: u64 = 154;
const MAX_MIG_INSTANCES: u32 = 64;

const COUNTERS: &[(u32, &str)] = &[
    (NVML_FI_DEV_REMAPPED_COR, "remapped_rows_correctable"),
    (NVML_FI_DEV_REMAPPED_UNC, "remapped_rows_uncorrectable"),
    (NVML_FI_DEV_RETIRED_SBE, "retired_pages_correctable"),
    (NVML_FI_DEV_RETIRED_DBE, "retired_pages_uncorrectable"),
    (NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL, "nvlink_crc_flit_errors"),
    (NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL, "nvlink_crc_data_errors"),
    (NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL, "nvlink_replays"),
    (NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL, "nvlink_recoveries"),
    (NVML_FI_DEV_PCIE_COUNT_CORRECTABLE_ERRORS, "pcie_correctable_errors"),
    (NVML_FI_DEV_PCIE_COUNT_NON_FATAL_ERROR, "pcie_nonfatal_errors"),
    (NVML_FI_DEV_PCIE_COUNT_FATAL_ERROR, "pcie_fatal_errors"),
];

/// Newer GPUs count by link and have no totals.
const LINK_COUNTERS: &[(u32, &str)] = &[
    (NVML_FI_DEV_NVLINK_ERROR_DL_CRC, "nvlink_crc_flit_errors"),
    (NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, "nvlink_replays"),
    (NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, "nvlink_recoveries"),
    (NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS, "nvlink_recoveries"),
    (NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS, "nvlink_failed_recoveries"),
    (NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS, "nvlink_packet_errors"),
];

const FLAGS: &[(u32, Condition)] = &[
    (NVML_FI_DEV_REMAPPED_PENDING, Condition::RemapPending),
    (NVML_FI_DEV_REMAPPED_FAILURE, Condition::RemapFailed),
    (NVML_FI_DEV_RETIRED_PENDING, Condition::RetirementPending),
];

/// Power capping is missing on purpose: it is how a busy GPU normally runs.
const SLOWDOWNS: &[(ThrottleReasons, Condition)] = &[
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, Condition::HardwareThermalSlowdown),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, Condition::SoftwareThermalSlowdown),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, Condition::PowerBrake),
];

pub fn serve(request: &Request, polls: &Receiver<()>) {
    let started = Instant::now();
    let nvml = match library::open(request.library.as_deref()) {
        Ok(nvml) => nvml,
        Err(error) => {
            if library::may_be_the_containers(&error) {
                crate::remote::give_up();
            }
            return send(&Message::Done(without_nvml(request, &error)));
        }
    };
    let took = started.elapsed();
    let mut events = raw::Events::new(&nvml);
    loop {
        send(&Message::Attached { driver_version: nvml.sys_driver_version().ok(), took });
        let outcome = poll(&nvml, &mut events);
        pass_on(&events, Duration::ZERO);
        send(&Message::Done(outcome));
        // Waiting here first lets an agent that wants one poll have the driver back at once.
        let mut pause = Duration::from_millis(50);
        loop {
            match polls.recv_timeout(pause) {
                Ok(()) => break,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let listening = Instant::now();
                    pass_on(&events, LISTEN);
                    // A wait that fails or ends early must not become a busy loop.
                    pause = LISTEN.saturating_sub(listening.elapsed()).min(LISTEN / 2);
                }
            }
        }
    }
}

fn without_nvml(request: &Request, error: &NvmlError) -> Outcome {
    let failed = |reason: String, remedy: &str| Outcome::Failed(Trouble::new(reason, remedy));
    match (error, &request.library) {
        (NvmlError::LibloadingError(_), Some(path)) => {
            failed(format!("cannot load {}", path.display()), "Correct host.nvml_library.")
        }
        (NvmlError::LibloadingError(_), None) => {
            nvidia_proc::read(request).into_iter().for_each(|reading| send(&Message::Gpu(reading.into())));
            Outcome::KernelFiles
        }
        (NvmlError::DriverNotLoaded, _) => Outcome::NoDriver,
        (NvmlError::LibRmVersionMismatch, _) => failed(
            "NVML and the loaded driver are different versions".into(),
            "Finish the upgrade: reload the driver or reboot.",
        ),
        (NvmlError::NoPermission, _) => {
            failed("NVML may not open the driver".into(), "Let the agent's user read and write /dev/nvidia*.")
        }
        _ => failed(format!("NVML cannot start: {error}"), "Run nvidia-smi, and read the kernel log."),
    }
}

fn poll<'nvml>(nvml: &'nvml Nvml, events: &mut raw::Events<'nvml>) -> Outcome {
    let count = match nvml.device_count() {
        Ok(count) => count,
        Err(error) => {
            let reason = format!("NVML cannot count the GPUs: {error}");
            return Outcome::Failed(Trouble::new(reason, "Run nvidia-smi, and read the kernel log."));
        }
    };
    for index in 0..count {
        send(&Message::Asking(index));
        let reading = nvml.device_by_index(index).and_then(|device| {
            let reading = read(&device, index)?;
            events.watch(&device, &reading.gpu.pci);
            Ok(reading)
        });
        match reading {
            Ok(reading) => send(&Message::Gpu(reading.into())),
            Err(NvmlError::GpuLost) => send(&Message::Lost(index)),
            Err(NvmlError::NoPermission) => send(&Message::Denied(index)),
            // The agent knows which GPUs it expects, and misses this one.
            Err(_) => {}
        }
    }
    Outcome::Library
}

fn read(device: &Device<'_>, index: u32) -> Result<Reading, NvmlError> {
    let slot = device.pci_info()?;
    let mut reading = Reading::default();
    // NVML answers some questions from memory, but this one only from the GPU.
    let temperature = match device.temperature(TemperatureSensor::Gpu) {
        Err(NvmlError::GpuLost) => return Err(NvmlError::GpuLost),
        answer => answer,
    };
    let memory = device.memory_info().ok();
    reading.gpu = Gpu {
        index: Some(index),
        pci: pci::address(slot.domain.into(), slot.bus.into(), slot.device.into(), 0),
        uuid: device.uuid().unwrap_or_default(),
        vendor: Vendor::Nvidia.into(),
        model: device.name().unwrap_or_default(),
        serial: device.serial().unwrap_or_default(),
        vbios: device.vbios_version().unwrap_or_default(),
        board_part: device.board_part_number().unwrap_or_default(),
        gsp_firmware: device.gsp_firmware_version().unwrap_or_default(),
        memory_total_bytes: memory.as_ref().map(|memory| memory.total),
        ..Gpu::default()
    };
    reading.sample = GpuSample {
        temperature_celsius: temperature.as_ref().ok().map(|celsius| *celsius as f32),
        power_watts: device.power_usage().ok().map(|milliwatts| milliwatts as f32 / 1000.0),
        utilization_percent: device.utilization_rates().ok().map(|rates| rates.gpu as f32),
        memory_used_bytes: memory.map(|memory| memory.used),
        ecc_correctable: device.total_ecc_errors(MemoryError::Corrected, EccCounter::Volatile).ok(),
        ecc_uncorrectable: device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile).ok(),
        ..GpuSample::default()
    };
    read_counters(device, &mut reading);
    read_conditions(device, &mut reading);
    if matches!(temperature, Err(NvmlError::ResetRequired)) {
        reading.conditions.insert(Condition::ResetRequired, true);
    }
    reading.pids.extend(pids(device));
    for instance in mig_instances(device) {
        reading.gpu.mig_uuids.extend(instance.uuid());
        reading.pids.extend(pids(&instance));
    }
    Ok(reading)
}

fn read_counters(device: &Device<'_>, reading: &mut Reading) {
    let counters = &mut reading.sample.counters;
    let totals = raw::fields(device, COUNTERS.iter().map(|(field, _)| (*field, 0)));
    counters.extend(COUNTERS.iter().zip(totals).filter_map(|((_, name), total)| Some((name.to_string(), total?))));
    if let Ok(replays) = device.pcie_replay_counter() {
        counters.insert("pcie_replays".into(), replays.into());
    }
    let links = raw::field(device, NVML_FI_DEV_NVLINK_LINK_COUNT).unwrap_or(0).min(sys::NVML_NVLINK_MAX_LINKS.into());
    for (field, name) in LINK_COUNTERS {
        if links == 0 || counters.contains_key(*name) {
            continue;
        }
        let counts = raw::fields(device, (0..links as u32).map(|link| (*field, link)));
        counters.extend(counts.into_iter().flatten().reduce(u64::saturating_add).map(|sum| (name.to_string(), sum)));
    }
}

fn read_conditions(device: &Device<'_>, reading: &mut Reading) {
    let conditions = &mut reading.conditions;
    let flags = raw::fields(device, FLAGS.iter().map(|(field, _)| (*field, 0)));
    conditions.extend(FLAGS.iter().zip(flags).filter_map(|((_, condition), flag)| Some((*condition, flag? != 0))));
    if let Ok(reasons) = device.current_throttle_reasons() {
        conditions.extend(SLOWDOWNS.iter().map(|(reason, condition)| (*condition, reasons.contains(*reason))));
    }
    if let Some(action) = raw::field(device, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) {
        let required = recovery_action(action);
        conditions.extend(Condition::RECOVERY_ACTIONS.map(|condition| (condition, required == Some(condition))));
    }
    conditions.extend(raw::sram_threshold_exceeded(device).map(|holds| (Condition::SramThresholdExceeded, holds)));
    if let Some(fabric) = raw::fabric(device) {
        conditions.extend(fabric_conditions(&fabric));
    }
}

/// The values of `nvmlDeviceGpuRecoveryAction_t`. The bindings end at 4.
fn recovery_action(value: u64) -> Option<Condition> {
    Some(match value {
        0 => return None,
        1 | 6 => Condition::ResetRequired,
        2 | 7 => Condition::RebootRequired,
        3 => Condition::PeerWorkMustStop,
        4 => Condition::DrainRequired,
        5 => Condition::ImexRecoveryRequired,
        _ => Condition::OtherRecoveryRequired,
    })
}

/// A GPU registers with Fabric Manager as it starts, and only then has a status and a health.
fn fabric_conditions(fabric: &raw::Fabric) -> Vec<(Condition, bool)> {
    match u32::from(fabric.state) {
        sys::NVML_GPU_FABRIC_STATE_COMPLETED => {}
        sys::NVML_GPU_FABRIC_STATE_NOT_STARTED | sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS => {
            return vec![(Condition::FabricNotJoined, true)];
        }
        _ => return Vec::new(),
    }
    // Each question has two bits: 0 for not supported, 1 for yes and 2 for no.
    let says_yes = |shift: u32| fabric.health_mask >> shift & 3 == 1;
    let is_degraded = says_yes(sys::NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW)
        || u32::from(fabric.health_summary) == sys::NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY;
    let is_fine =
        [sys::nvmlReturn_enum_NVML_SUCCESS, sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED].contains(&fabric.status);
    vec![
        (Condition::FabricNotJoined, false),
        (Condition::FabricFailed, !is_fine),
        (Condition::FabricDegraded, is_degraded),
        (Condition::FabricUnhealthy, u32::from(fabric.health_summary) == sys::NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY),
        (Condition::FabricRouteUnhealthy, says_yes(sys::NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY)),
    ]
}

fn pids(device: &Device<'_>) -> impl Iterator<Item = u32> {
    let compute = device.running_compute_processes().into_iter().flatten();
    compute.chain(device.mps_running_compute_processes().into_iter().flatten()).map(|process| process.pid)
}

fn mig_instances<'nvml>(device: &Device<'nvml>) -> Vec<Device<'nvml>> {
    if !device.mig_mode().is_ok_and(|mode| mode.current == sys::NVML_DEVICE_MIG_ENABLE) {
        return Vec::new();
    }
    let places = device.mig_device_count().unwrap_or(0).min(MAX_MIG_INSTANCES);
    (0..places).filter_map(|place| device.mig_device_by_index(place).ok()).collect()
}

fn pass_on(events: &raw::Events<'_>, mut wait: Duration) {
    for _ in 0..EVENTS_AT_ONCE {
        let Some((pci, event)) = events.next(std::mem::take(&mut wait)) else { return };
        // Xid 154's event does not say what the action changed to, and a poll does.
        let is_xid = event.eventType == u64::from(sys::nvmlEventTypeXidCriticalError);
        if is_xid && event.eventData != XID_RECOVERY_ACTION_CHANGED {
            let instance = |id| Some(id).filter(|id| *id != u32::MAX);
            send(&Message::Xid(XidEvent {
                time: Time::now(),
                pci: pci.to_owned(),
                xid: event.eventData as u32,
                gpu_instance: instance(event.gpuInstanceId),
                compute_instance: instance(event.computeInstanceId),
            }));
        } else {
            send(&Message::Changed);
        }
    }
}
