//! The settings for devices and jobs.

use std::path::PathBuf;

use faultline_helper::Folders;
use serde::Deserialize;

/// The `[host]` section of the agent's configuration.
#[derive(Debug, Clone, PartialEq, Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostConfig {
    /// NVML's path, in place of a search.
    pub nvml_library: Option<PathBuf>,
    /// Where `faultline probe --listen` runs NVML for an agent whose container has no devices.
    pub nvml_socket: Option<PathBuf>,
    /// ROCm SMI's path, in place of `/opt/rocm/lib` and the system's folders.
    pub rocm_library: Option<PathBuf>,
    /// Where the host's `/proc` is mounted.
    pub proc_root: PathBuf,
    /// Where the host's `/sys` is mounted. ROCm SMI reads only `/sys`, so any other is read directly.
    pub sys_root: PathBuf,
    /// How often the GPUs are read. This and the other times may be from 0.05 to 3,600.
    pub poll_interval_seconds: f64,
    /// How long a vendor's library may take over one poll.
    pub poll_deadline_seconds: f64,
    /// When NVML stays open between polls, to hear events: `while_busy`, `always` or `never`.
    pub hold_driver: HoldDriver,
    /// Fewer GPUs than this is a fault.
    pub expected_gpus: Option<u32>,
    /// Whether to find running jobs and their logs.
    pub discover_jobs: bool,
    /// How often to look for them. A process that lives for less can be missed.
    pub job_scan_interval_seconds: f64,
    /// Believe a Slurm that runs inside a pod, which whoever runs a pod could forge.
    pub slurm_in_pods: bool,
    /// Where the helper listens.
    pub helper_socket: PathBuf,
    /// Where Kubernetes keeps pods' logs.
    pub pod_log_dir: PathBuf,
    /// Where Docker keeps containers' logs.
    pub docker_container_dir: PathBuf,
}

/// When the probe keeps NVML open between polls, which it must in order to hear events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldDriver {
    /// While a process uses a GPU, and so stands in the way of an upgrade anyway.
    WhileBusy,
    /// Except in maintenance.
    Always,
    Never,
}

impl Default for HostConfig {
    fn default() -> Self {
        Self {
            nvml_library: None,
            nvml_socket: None,
            rocm_library: None,
            proc_root: "/proc".into(),
            sys_root: "/sys".into(),
            poll_interval_seconds: 15.0,
            poll_deadline_seconds: 30.0,
            hold_driver: HoldDriver::WhileBusy,
            expected_gpus: None,
            discover_jobs: true,
            job_scan_interval_seconds: 2.0,
            slurm_in_pods: false,
            helper_socket: "/run/faultline-helper/helper.sock".into(),
            pod_log_dir: "/var/log/pods".into(),
            docker_container_dir: "/var/lib/docker/containers".into(),
        }
    }
}

impl HostConfig {
    pub fn folders(&self) -> Folders {
        let Self { proc_root, pod_log_dir, docker_container_dir, .. } = self.clone();
        Folders { proc_root, pod_log_dir, docker_container_dir }
    }

    pub fn validate(&self) -> anyhow::Result<()> {
        for (key, seconds) in [
            ("poll_interval_seconds", self.poll_interval_seconds),
            ("poll_deadline_seconds", self.poll_deadline_seconds),
            ("job_scan_interval_seconds", self.job_scan_interval_seconds),
        ] {
            anyhow::ensure!((0.05..=3600.0).contains(&seconds), "host.{key} must be from 0.05 to 3600, not {seconds}");
        }
        for (key, folder) in [("proc_root", &self.proc_root), ("sys_root", &self.sys_root)] {
            anyhow::ensure!(folder.is_dir(), "host.{key}: {} is not a folder", folder.display());
        }
        Ok(())
    }
}
