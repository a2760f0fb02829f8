//! Simulated GPU readings.

use std::time::Duration;

use faultline_model::Trusted;
use faultline_proto::{GpuSample, Kind, Time};

use super::fleet::Node;

const MINUTE: Duration = Duration::from_secs(60);
/// Readings around older faults would be past the default retention.
const DETAILED_PAST: Duration = Duration::from_secs(13 * 86_400);
const IDLE_AFTER_CRASH: Duration = Duration::from_secs(40 * 60);

/// The last day by the hour, and the time around each recent fault of the node's own in more detail.
pub fn past(node: &Node, now: Time) -> Vec<GpuSample> {
    let hourly = (0..24).map(|hours| now - hours * 60 * MINUTE);
    let faults =
        node.faults.iter().filter(|fault| fault.trust().may_condemn() && now.since(fault.at()) < DETAILED_PAST);
    let detailed = faults.flat_map(|fault| (0..40).map(|step| fault.at() - 61 * MINUTE + step * 3 * MINUTE));
    let end = node.quiet_since.unwrap_or(now);
    hourly.chain(detailed).filter(|time| *time <= end).flat_map(|time| at(node, time)).collect()
}

pub fn at(node: &Node, time: Time) -> Vec<GpuSample> {
    let earlier_faults = || node.faults.iter().filter(|fault| fault.at() <= time);
    let is_idle = earlier_faults().any(|fault| time.since(fault.at()) < IDLE_AFTER_CRASH);
    let samples = node.state_at(time).gpus.into_iter().map(|gpu| {
        let load = if is_idle { 0.0 } else { 0.88 + 0.1 * fastrand::f32() };
        let ecc_faults =
            earlier_faults().filter(|fault| fault.kind() == Kind::EccUncorrectable && fault.gpu_uuid == gpu.uuid);
        GpuSample {
            time: Some(time),
            temperature_celsius: Some((33.0 + 38.0 * load + gpu.index() as f32).round()),
            power_watts: Some((75.0 + 560.0 * load).round()),
            utilization_percent: Some((100.0 * load).round()),
            memory_used_bytes: Some(if is_idle { 0 } else { gpu.memory_total_bytes() / 8 * 7 }),
            ecc_correctable: Some(0),
            ecc_uncorrectable: Some(ecc_faults.count() as u64),
            pci: gpu.pci,
            gpu_uuid: gpu.uuid,
            ..Default::default()
        }
    });
    samples.collect()
}
