//! What simulated agents send, and what the processes that take it use.

use std::fs;

use faultline_model::KindExt;
use faultline_proto::{Blame, Fault, Frame, Gpu, GpuSample, Job, Kind, NodeState, Source, Time, limits::HEARTBEAT};
use nix::unistd::Pid;

use crate::support::{Server, fault, node_state};

pub const DRIVERS: [&str; 3] = ["550.54.15", "570.86.15", "580.65.06"];
const GPUS: u32 = 8;

pub fn node_name(node: u32) -> String {
    format!("node{node:05}")
}

pub fn gpu_uuid(node: u32, slot: u32) -> String {
    format!("GPU-{:032x}", fastrand::Rng::with_seed((node * GPUS + slot).into()).u128(..))
}

pub fn state(node: u32, time: Time) -> NodeState {
    let base = node_state(&node_name(node), DRIVERS[node as usize % DRIVERS.len()]);
    let gpus = (0..GPUS).map(|slot| Gpu {
        index: Some(slot),
        pci: format!("0000:{:02x}:00.0", 0x18 + 0x11 * slot),
        uuid: gpu_uuid(node, slot),
        serial: format!("1650{node:06}{slot:03}"),
        vbios: "96.00.74.00.01".into(),
        memory_total_bytes: Some(80 << 30),
        ..base.gpus[0].clone()
    });
    let labels = [("rack".into(), format!("r{:03}", node / 20))].into();
    NodeState { time: Some(time), gpus: gpus.collect(), gpu_count: Some(GPUS), labels, ..base }
}

pub fn samples(state: &NodeState) -> Vec<GpuSample> {
    let counters = ["pcie_replays", "nvlink_crc_errors", "remapped_rows_correctable", "remapped_rows_uncorrectable"];
    let samples = state.gpus.iter().map(|gpu| GpuSample {
        time: state.time,
        node: state.node.clone(),
        pci: gpu.pci.clone(),
        gpu_uuid: gpu.uuid.clone(),
        temperature_celsius: Some(fastrand::u8(60..75).into()),
        power_watts: Some(450.0 + 200.0 * fastrand::f32()),
        utilization_percent: Some(fastrand::u8(85..=100).into()),
        memory_used_bytes: Some(fastrand::u64(70_000..70_016) << 20),
        ecc_correctable: Some(0),
        ecc_uncorrectable: Some(0),
        counters: counters.map(|name| (name.to_owned(), 0)).into(),
    });
    samples.collect()
}

pub fn day_of_samples(node: u32, start: Time) -> Vec<GpuSample> {
    let beats = 0..(86_400 / HEARTBEAT.as_secs()) as u32;
    beats.flat_map(|beat| samples(&state(node, start + HEARTBEAT * beat))).collect()
}

/// A job's crash, with a stack and an excerpt. One in a hundred is the kernel's instead.
pub fn crash(number: u32, node: u32, time: Time) -> Fault {
    let kind = if number.is_multiple_of(100) { Kind::EccCorrectable } else { Kind::ALL[number as usize % 10] };
    let (workload, name) = (number % 997, node_name(node));
    let id = format!("{:016x}{number:016x}", fastrand::Rng::with_seed(node.into()).u64(..));
    let frames = (0..3).map(|depth| Frame {
        function: format!("layer_{depth}"),
        file: "model.py".into(),
        line: Some(workload),
        ..Default::default()
    });
    let job = Job {
        id: (number / 8).to_string(),
        user: format!("user{}", workload % 50),
        workload: format!("w{workload}"),
        ..Default::default()
    };
    Fault {
        time: Some(time),
        last_time: Some(time),
        source: if kind.info().is_usually_the_jobs() { Source::Job } else { Source::Kernel }.into(),
        blame: if kind.info().is_usually_the_jobs() { Blame::Application } else { Blame::Hardware }.into(),
        fingerprint: format!("{workload:016x}"),
        driver_version: DRIVERS[node as usize % DRIVERS.len()].into(),
        gpu_model: "H100".into(),
        gpu_uuid: gpu_uuid(node, number / 7 % GPUS),
        excerpt: format!(
            "  File \"model.py\", line {workload}, in layer_0\nRuntimeError: CUDA error: {kind} at step {number}"
        ),
        path: format!("/scratch/{}/slurm-{}.out", job.user, job.id),
        frames: frames.collect(),
        job: Some(job),
        ..fault(&id, &name, kind)
    }
}

/// The stored verdicts reflect all that came before this.
pub fn judged_until(server: &Server) -> Time {
    let metrics = server.get("/metrics").1;
    let seconds = metrics.lines().find_map(|line| line.strip_prefix("faultline_verdicts_updated_timestamp_seconds "));
    Time::from_seconds(seconds.unwrap().parse().unwrap())
}

pub fn anonymous_mib(pid: Pid) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024
}

pub fn cpu_seconds(pid: Pid) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks =
        stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap());
    ticks.sum::<f64>() / 100.0
}
