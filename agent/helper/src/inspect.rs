//! What takes privilege to learn of a process: its place in its job, whether it holds a GPU, and where its output goes.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    sync::Mutex,
};

use faultline_host::{
    files,
    glob::Glob,
    lock,
    owner::Owner,
    process::{Credentials, Stat},
};
use nix::libc;
use serde::{Deserialize, Serialize};

use crate::{Folders, container::Container, libraries, open};

/// The only variables that leave the helper. The rest of an environment can hold secrets.
const VARIABLES: &[&str] = &[
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
    "SLURM_JOB_NAME",
    "SLURM_CLUSTER_NAME",
    "SLURM_RESTART_COUNT",
    "SLURM_JOB_NUM_NODES",
    "SLURM_JOB_ID",
    "SLURM_ARRAY_JOB_ID",
    "SLURM_ARRAY_TASK_ID",
    "SLURM_STEP_GPUS",
    "SLURM_JOB_GPUS",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES_ORIG",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ENVIRONMENT",
    "PBS_JOBID",
    "PBS_JOBNAME",
    "PBS_NODEFILE",
    "LSB_JOBID",
    "LSB_JOBINDEX",
    "LSB_JOBNAME",
    "LSB_MCPU_HOSTS",
];
/// These leave too: one for each part of a heterogeneous job, with the part's number after it.
pub const HET_GROUP_ID: &str = "SLURM_JOB_ID_HET_GROUP_";
/// Held by every process that computes on a GPU, and not by those that only monitor one.
const COMPUTE_DEVICES: [&str; 2] = ["/dev/nvidia-uvm", "/dev/kfd"];
const ENVIRONMENT_BYTES: u64 = 1 << 20;
const VALUE_BYTES: usize = 200;
/// Room for sixteen UUIDs.
const DEVICES_BYTES: usize = 700;
const MAX_DESCRIPTORS: usize = 1024;
const MAX_OUTPUTS: usize = 64;
const MAX_GRANTS: usize = 4096;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inspection {
    pub variables: BTreeMap<String, String>,
    /// The file name of its executable.
    pub program: Option<String>,
    pub holds_gpu: bool,
    /// The N of each /dev/nvidiaN that it has open.
    pub gpu_minors: BTreeSet<u8>,
    pub libraries: BTreeMap<String, String>,
    pub container: Option<Container>,
    pub outputs: Vec<Output>,
}

/// A regular file that a process's output goes to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Output {
    pub path: PathBuf,
    /// Nothing for a container's log, which its runtime writes.
    pub descriptor: Option<u32>,
}

/// Leave to open one path, which a process was seen to write to.
#[derive(Clone)]
struct Grant {
    path: PathBuf,
    /// Nothing for a container's log, which is in a folder of root's.
    writer: Option<(Credentials, PathBuf)>,
}

pub struct Inspector {
    folders: Folders,
    watch: Vec<Glob>,
    grants: Mutex<VecDeque<Grant>>,
}

impl Inspector {
    pub fn new(folders: &Folders, watch: &[String]) -> anyhow::Result<Self> {
        let watch = watch.iter().map(|glob| Glob::parse(glob)).collect::<anyhow::Result<_>>()?;
        Ok(Self { folders: folders.clone(), watch, grants: Mutex::default() })
    }

    pub fn is_watched(&self, path: &Path) -> bool {
        !path.components().any(|part| part == Component::ParentDir) && self.watch.iter().any(|glob| glob.covers(path))
    }

    pub fn inspect(&self, pid: u32, find_gpu: bool) -> io::Result<Inspection> {
        let proc_root = &self.folders.proc_root;
        let folder = proc_root.join(pid.to_string());
        let (stat, user) =
            Stat::read(proc_root, pid).zip(Credentials::of_process(proc_root, pid)).ok_or(ErrorKind::NotFound)?;
        let environment = files::bytes(folder.join("environ"), ENVIRONMENT_BYTES)?;
        let program = files::link_name(folder.join("exe")).map(|name| name.trim_end_matches(" (deleted)").to_owned());
        let is_stepd = user.uid == 0 && program.as_deref().is_some_and(is_stepd_program);
        // These two write their tasks' output to files that are not their own standard streams.
        let is_relay = is_stepd || stat.name == "srun";
        let tasks = if is_stepd { children(proc_root, pid) } else { Vec::new() };
        let mut inspection = Inspection { variables: variables(&environment), program, ..Inspection::default() };
        let others = (find_gpu || is_relay).then(|| files::names(folder.join("fd")).take(MAX_DESCRIPTORS));
        let others = others.into_iter().flatten().filter_map(|name| name.parse().ok()).filter(|fd| *fd > 2);
        for descriptor in [2, 1].into_iter().chain(others) {
            let link = folder.join(format!("fd/{descriptor}"));
            let Ok(path) = fs::read_link(&link) else { continue };
            inspection.holds_gpu |= COMPUTE_DEVICES.iter().any(|device| path == Path::new(device));
            inspection
                .gpu_minors
                .extend(path.to_str().and_then(|path| path.strip_prefix("/dev/nvidia")?.parse::<u8>().ok()));
            let is_new =
                inspection.outputs.len() < MAX_OUTPUTS && inspection.outputs.iter().all(|known| known.path != path);
            if (descriptor <= 2 || is_relay) && is_new && may_be_log(&path) && is_written(&folder, descriptor) {
                let Some(file) = fs::metadata(&link).ok().filter(|file| file.is_file() && file.nlink() > 0) else {
                    continue;
                };
                if is_stepd && file.uid() == 0 && is_slurms_own(&path) {
                    continue;
                }
                let user = if is_stepd { tasks_user(proc_root, &tasks, &path, file.uid()) } else { Some(user.clone()) };
                let Some(user) = user else { continue };
                self.grant(Grant { path: path.clone(), writer: Some((user, link)) });
                inspection.outputs.push(Output { path, descriptor: Some(descriptor) });
            }
        }
        // The search for a GPU is left out for a process that a vendor's library has listed, and where there is none.
        if inspection.holds_gpu || !find_gpu {
            inspection.libraries = libraries::of_process(&folder);
        }
        inspection.container =
            Owner::of_process(proc_root, pid).and_then(|owner| Container::find(&self.folders, &owner));
        if let Some(path) = inspection.container.as_ref().and_then(|container| container.log.clone()) {
            self.grant(Grant { path: path.clone(), writer: None });
            inspection.outputs.push(Output { path, descriptor: None });
        }
        Ok(inspection)
    }

    /// Nothing if no process has been seen to write to the path.
    pub fn open(&self, path: &Path, writer: Option<u32>) -> Option<io::Result<File>> {
        let find = || lock(&self.grants).iter().find(|grant| grant.path == path).cloned();
        let grant = find().or_else(|| self.inspect(writer?, false).ok().and_then(|_| find()))?;
        let Some((user, link)) = grant.writer else { return Some(open::by_name(path)) };
        Some(open::as_user(path, &user).or_else(|error| {
            let is_elsewhere = error.kind() == ErrorKind::NotFound && fs::read_link(&link).is_ok_and(|now| now == path);
            if is_elsewhere { open::through_descriptor(&link, &user) } else { Err(error) }
        }))
    }

    fn grant(&self, grant: Grant) {
        let mut grants = lock(&self.grants);
        grants.retain(|old| old.path != grant.path);
        if grants.len() >= MAX_GRANTS {
            grants.pop_front();
        }
        grants.push_back(grant);
    }
}

/// Debian's is `slurmstepd-wlm`.
pub fn is_stepd_program(name: &str) -> bool {
    name.starts_with("slurmstepd")
}

/// Not every kernel has a list of them.
fn children(proc_root: &Path, parent: u32) -> Vec<u32> {
    let pids = files::names(proc_root).filter_map(|name| name.parse::<u32>().ok());
    pids.filter(|pid| Stat::read(proc_root, *pid).is_some_and(|stat| stat.parent == parent)).collect()
}

/// The user for whom a slurmstepd writes a file, once its tasks have started.
/// A file that a task writes itself is left to be found through the task, which knows its rank.
fn tasks_user(proc_root: &Path, tasks: &[u32], path: &Path, file_owner: u32) -> Option<Credentials> {
    let is_starting = |pid: u32| Stat::read(proc_root, pid).is_some_and(|stat| stat.name == "slurmstepd");
    let writes =
        |pid: u32, fd: u32| fs::read_link(proc_root.join(format!("{pid}/fd/{fd}"))).is_ok_and(|its| its == path);
    if tasks.iter().any(|pid| is_starting(*pid) || writes(*pid, 1) || writes(*pid, 2)) {
        return None;
    }
    let mut users = tasks.iter().filter_map(|pid| Credentials::of_process(proc_root, *pid));
    users.find(|user| user.uid != 0 || file_owner == 0)
}

fn variables(environment: &[u8]) -> BTreeMap<String, String> {
    let pairs = environment.split(|byte| *byte == 0).filter_map(|pair| str::from_utf8(pair).ok()?.split_once('='));
    let is_part = |name: &str, id: &str| {
        name.strip_prefix(HET_GROUP_ID).is_some_and(|part| part.len() <= 3 && part.parse::<u8>().is_ok())
            && id.len() <= 10
    };
    pairs
        .filter(|(name, value)| VARIABLES.contains(name) || is_part(name, value))
        .map(|(name, value)| {
            let most = if name.contains("_VISIBLE_DEVICES") { DEVICES_BYTES } else { VALUE_BYTES };
            (name.into(), value[..value.floor_char_boundary(most)].into())
        })
        .collect()
}

fn may_be_log(path: &Path) -> bool {
    path.is_absolute() && path.to_str().is_some() && !["/proc", "/sys"].iter().any(|folder| path.starts_with(folder))
}

fn is_written(process: &Path, descriptor: u32) -> bool {
    let info = files::text(process.join(format!("fdinfo/{descriptor}")));
    let flags = info.and_then(|info| i32::from_str_radix(files::field(&info, "flags:")?, 8).ok());
    flags.map_or(descriptor <= 2, |flags| match flags & libc::O_ACCMODE {
        libc::O_WRONLY => true,
        mode => mode == libc::O_RDWR && descriptor <= 2,
    })
}

fn is_slurms_own(path: &Path) -> bool {
    path.starts_with("/var/log") || path.file_name().is_some_and(|name| name.to_string_lossy().contains("slurmd"))
}
