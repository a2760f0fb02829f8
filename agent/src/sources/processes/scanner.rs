//! Looks at each new process a few times, since it takes a while to reach its cgroup, its program and its GPU.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use faultline_helper::{Inspection, Output, is_stepd_program};
use faultline_host::{
    files,
    owner::{Owner, is_number, leading_number},
    process::{self, Credentials, Stat},
};
use faultline_proto::{Job, Time};

use super::{
    describe::{describe, is_named_for, rank},
    granted::{self, Minors},
    schedulers,
};
use crate::{
    node::{Writer, jobs::Sighting},
    pipeline::Pipeline,
    sources::access::Access,
};

/// The gaps between looks double, so these cover about two minutes by default.
const LOOKS: u8 = 7;
const LOOKS_WITHOUT_GPUS: u8 = 2;
const LOOKS_PER_SCAN: usize = 512;
/// A process older than this when it is first seen has settled.
const SETTLED: Duration = Duration::from_secs(180);
const SCANS_PER_FORCED_LISTING: u32 = 30;
const MAX_ANCESTORS: usize = 32;

#[derive(Default, Clone, Copy)]
struct Schedule {
    looks: u8,
    next_scan: u32,
    seen_on_gpu: bool,
    was_denied: bool,
}

pub struct Scanner {
    pipeline: Arc<Pipeline>,
    access: Arc<Access>,
    scans: u32,
    task_counts: Option<String>,
    schedules: BTreeMap<u32, Schedule>,
    /// Processes whose descendants are a job: slurmstepd, `faultline run`, and the first that names a batch job.
    roots: BTreeMap<u32, Owner>,
    sees_all: bool,
    /// With the driver that gave them, which keeps them for as long as it is loaded.
    minors: (Option<String>, Minors),
}

/// What became of a look at a process.
#[derive(Default)]
pub struct Found {
    pub job: Option<Job>,
    /// Whether what its job's first process prints is followed already, on this node or another.
    pub output_is_followed: bool,
    /// Logs to follow from their start.
    pub logs: Vec<(PathBuf, Writer)>,
}

impl Scanner {
    pub fn new(pipeline: Arc<Pipeline>, access: Arc<Access>) -> Self {
        let (schedules, roots, minors) = Default::default();
        Self { pipeline, access, scans: 0, task_counts: None, schedules, roots, sees_all: false, minors }
    }

    pub fn set_sees_all(&mut self, sees_all: bool) {
        if sees_all && !self.sees_all {
            self.schedules.retain(|_, schedule| !schedule.was_denied);
            self.task_counts = None;
        }
        self.sees_all = sees_all;
    }

    pub fn scan(&mut self) -> Vec<(PathBuf, Writer)> {
        if !self.pipeline.host.discover_jobs {
            // `faultline run` still makes itself known, and its job must end with it.
            let proc_root = self.pipeline.host.proc_root.clone();
            self.forget_ended(|pid| Stat::read(&proc_root, pid).is_some());
            return Vec::new();
        }
        self.scans += 1;
        self.list();
        for pid in self.pipeline.node().jobs.gpu_users() {
            if let Some(schedule) = self.schedules.get_mut(&pid).filter(|schedule| !schedule.seen_on_gpu) {
                *schedule =
                    Schedule { looks: schedule.looks.min(LOOKS - 1), next_scan: 0, seen_on_gpu: true, ..*schedule };
            }
        }
        let due =
            self.schedules.iter().filter(|(_, schedule)| schedule.looks < LOOKS && schedule.next_scan <= self.scans);
        let due: Vec<u32> = due.map(|(pid, _)| *pid).take(LOOKS_PER_SCAN).collect();
        due.into_iter().flat_map(|pid| self.look(pid).logs).collect()
    }

    /// Takes `faultline run` and all that it starts for a job, unless they are part of one already.
    pub fn adopt(&mut self, pid: u32, program: &str) -> Found {
        let proc_root = &self.pipeline.host.proc_root.clone();
        let Some(stat) = Stat::read(proc_root, pid) else { return Found::default() };
        // A short job can get here before any scan has seen its slurmstepd.
        for (pid, stat) in ancestors(proc_root, &stat).filter(|(_, stat)| stat.name == "slurmstepd") {
            self.note_stepd(pid, &stat);
        }
        let owner = self.owner(proc_root, pid, &stat).filter(|owner| !owner.is_session());
        self.roots.insert(pid, owner.unwrap_or_else(|| Owner::Run { pid, program: program.into() }));
        self.look(pid)
    }

    fn list(&mut self) {
        let proc_root = &self.pipeline.host.proc_root.clone();
        // The number of tasks and the newest pid show whether anything has started or ended.
        let task_counts =
            files::text(proc_root.join("loadavg")).and_then(|text| Some(text.split_once('/')?.1.to_owned()));
        let task_counts = task_counts.filter(|task_counts| !task_counts.ends_with(" 0"));
        if task_counts.is_some()
            && task_counts == self.task_counts
            && !self.scans.is_multiple_of(SCANS_PER_FORCED_LISTING)
        {
            return;
        }
        self.task_counts = task_counts;
        let pids: BTreeSet<u32> = files::names(proc_root).filter_map(|name| name.parse().ok()).collect();
        self.forget_ended(|pid| pids.contains(&pid));
        for pid in pids {
            self.schedules.entry(pid).or_default();
        }
    }

    fn forget_ended(&mut self, is_alive: impl Fn(u32) -> bool) {
        let now = Time::now();
        self.schedules
            .extract_if(.., |pid, _| !is_alive(*pid))
            .for_each(|(pid, _)| self.pipeline.node().jobs.end(pid, now));
        self.roots.retain(|pid, _| is_alive(*pid));
    }

    fn look(&mut self, pid: u32) -> Found {
        let proc_root = &self.pipeline.host.proc_root.clone();
        let schedule = self.schedules.entry(pid).or_default();
        let Some(stat) = Stat::read(proc_root, pid) else {
            schedule.looks = LOOKS;
            self.pipeline.node().jobs.end(pid, Time::now());
            return Found::default();
        };
        schedule.next_scan = self.scans + (1 << schedule.looks.saturating_sub(1));
        schedule.looks = if stat.age(proc_root) > SETTLED { LOOKS } else { LOOKS.min(schedule.looks + 1) };
        let on_gpu = schedule.seen_on_gpu;
        let has_gpus = self.pipeline.node().vendor().is_some();
        // The later looks are for a GPU being opened, and for a Slurm step that is slow to start.
        if schedule.looks >= LOOKS_WITHOUT_GPUS && !has_gpus && self.roots.is_empty() {
            schedule.looks = LOOKS;
        }
        if stat.name == "slurmstepd" {
            self.note_stepd(pid, &stat);
        }
        let owner = self.owner(proc_root, pid, &stat);
        if owner.as_ref().is_some_and(Owner::is_gpu_service) {
            return Found::default();
        }
        let is_job_anyway = owner.as_ref().is_some_and(|owner| {
            let is_launched = matches!(owner, Owner::Slurm { .. } | Owner::Batch { .. } | Owner::Run { .. });
            on_gpu || is_launched || self.roots.contains_key(&pid)
        });
        let find_gpu = !on_gpu && has_gpus;
        if !is_job_anyway && !find_gpu && !owner.as_ref().is_none_or(Owner::is_batch_service) {
            return Found::default();
        }
        let mut inspection = self.access.inspect(pid, find_gpu).unwrap_or_else(|error| {
            let schedule = self.schedules.entry(pid).or_default();
            if error.kind() != ErrorKind::NotFound
                && !std::mem::replace(&mut schedule.was_denied, true)
                && is_job_anyway
            {
                self.pipeline.node().count_loss("job_processes_denied");
            }
            Inspection::default()
        });
        let Some(owner) = self.identify(pid, &stat, owner, &inspection) else { return Found::default() };
        if !is_job_anyway && !inspection.holds_gpu && !matches!(owner, Owner::Batch { .. }) {
            return Found::default();
        }
        // The pod around a Slurm job is slurmd's, and so is its log.
        if matches!(owner, Owner::Slurm { .. }) && inspection.container.take().is_some() {
            inspection.outputs.retain(|output| output.descriptor.is_some());
        }
        self.record(pid, &stat, owner, &inspection)
    }

    /// Gives the owner the id that its scheduler shows. The environment counts only where the kernel says too little.
    fn identify(&mut self, pid: u32, stat: &Stat, owner: Option<Owner>, inspection: &Inspection) -> Option<Owner> {
        let owner = match (owner, schedulers::claimed_job(inspection)) {
            (None | Some(Owner::Unit { .. } | Owner::Run { .. }), Some((scheduler, job))) => {
                // Its children may drop the variables.
                self.roots.insert(pid, Owner::Batch { scheduler, job });
                return self.roots.get(&pid).cloned();
            }
            (Some(Owner::Batch { scheduler, job }), Some((claimed, id)))
                if claimed == scheduler && leading_number(&id) == leading_number(&job) =>
            {
                let owner = Owner::Batch { scheduler, job };
                self.pipeline.node().jobs.ids.learn(&owner, id);
                owner
            }
            (owner, _) => owner?,
        };
        let owner = self.pipeline.node().jobs.ids.resolve(owner);
        if matches!(&owner, Owner::Slurm { job, .. } if !is_number(job))
            && let Some(number) = self.number_of(&owner, stat).or_else(|| schedulers::slurm_job_number(inspection))
        {
            let ids = &mut self.pipeline.node().jobs.ids;
            ids.learn(&owner, number);
            return Some(ids.resolve(owner));
        }
        Some(owner)
    }

    /// The number of a job whose cgroup has a SLUID, from the title of one of its slurmstepds.
    fn number_of(&mut self, owner: &Owner, stat: &Stat) -> Option<String> {
        let proc_root = &self.pipeline.host.proc_root.clone();
        for pid in files::names(proc_root).filter_map(|name| name.parse().ok()) {
            if let Some(stat) = Stat::read(proc_root, pid).filter(|stat| stat.name == "slurmstepd") {
                self.note_stepd(pid, &stat);
            }
        }
        let is_inside = |pid: &u32| Owner::of_process(proc_root, *pid).is_some_and(|its| its.whole() == owner.whole());
        let mut stepds =
            self.roots.keys().copied().filter(is_inside).chain(ancestors(proc_root, stat).map(|(pid, _)| pid));
        stepds.find_map(|pid| match self.roots.get(&pid)? {
            Owner::Slurm { job, .. } if is_number(job) => Some(job.clone()),
            _ => None,
        })
    }

    fn granted_gpus(&mut self, owner: &Owner, inspection: &Inspection) -> Vec<String> {
        let (driver, gpus) = self.pipeline.node().driver_and_gpus();
        if driver != self.minors.0 && !gpus.is_empty() {
            self.minors = (driver, granted::read_minors(&self.pipeline.host.proc_root));
        }
        granted::gpus(owner, inspection, &gpus, &self.minors.1)
    }

    fn record(&mut self, pid: u32, stat: &Stat, owner: Owner, inspection: &Inspection) -> Found {
        let granted = self.granted_gpus(&owner, inspection);
        let proc_root = &self.pipeline.host.proc_root;
        let is_stepd = stat.name == "slurmstepd" && self.roots.contains_key(&pid);
        let rank = rank(&owner, inspection).filter(|_| stat.name != "srun");
        let variable = |name| inspection.variables.get(name).map(String::as_str);
        let is_slurms = matches!(owner, Owner::Slurm { .. });
        // A task that slurmstepd has forked is not yet the job's in user, environment or output.
        if is_slurms && stat.name == "slurmstepd" && !is_stepd {
            return Found::default();
        }
        // slurmstepd is root's, and says nothing of its job but the id.
        if !is_stepd {
            let Some(user) = Credentials::of_process(proc_root, pid) else { return Found::default() };
            let job = describe(&self.pipeline.name, &owner, stat, &process::user_name(user.uid), inspection);
            let (started, holds_gpu) = (Time::now() - stat.age(proc_root), inspection.holds_gpu);
            let (is_local, alias) = (schedulers::is_local(&owner, inspection), schedulers::alias(&owner, inspection));
            let (owner, libraries) = (owner.clone(), inspection.libraries.clone());
            let sighting = Sighting { pid, owner, job, alias, started, rank, holds_gpu, granted, libraries, is_local };
            if !self.pipeline.node().jobs.see(sighting, Time::now()) {
                self.pipeline.node().count_loss("job_processes_untracked");
            }
        }
        let mut found = Found { job: self.pipeline.node().jobs.job_of(&owner), ..Found::default() };
        // Standard output is often data. Slurm's own files hold NCCL's warnings, though.
        let is_task = is_slurms && (is_stepd || stat.name == "srun" || self.roots.contains_key(&stat.parent));
        // PBS and LSF put the job's number in the names of theirs.
        let number = if let Owner::Batch { job, .. } = &owner { leading_number(job) } else { None };
        let is_numbered = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.split(|character: char| !character.is_ascii_digit()).any(|digits| Some(digits) == number)
        };
        let is_log = |output: &&Output| output.descriptor != Some(1) || is_task || is_numbered(&output.path);
        // Outside any scheduler, `faultline run` hands over its faults, and its file may hold much else.
        let follows = self.pipeline.host.discover_jobs && !matches!(owner, Owner::Run { pid: root, .. } if root == pid);
        for Output { path, descriptor } in inspection.outputs.iter().filter(is_log).filter(|_| follows) {
            found.output_is_followed |= descriptor.is_none();
            let added = self.pipeline.node().jobs.add_log(&owner, path);
            let Ok(Some(mut log)) = added.map_err(|_| self.pipeline.node().count_loss("job_logs_unfollowed")) else {
                continue;
            };
            log.rank = rank.map(|rank| rank.number).filter(|rank| is_named_for(path, *rank, &log.job.id));
            log.local |= log.rank.is_some();
            self.access.remember_writer(path, pid);
            found.logs.push((path.clone(), log));
        }
        found.output_is_followed |= follows && is_slurms && self.sees_all && variable("ENVIRONMENT") == Some("BATCH");
        found
    }

    /// Where Slurm uses no cgroups, its jobs are known by descent from a slurmstepd of root's.
    fn note_stepd(&mut self, pid: u32, stat: &Stat) {
        let proc_root = &self.pipeline.host.proc_root;
        let is_roots = |pid| Credentials::of_process(proc_root, pid).is_some_and(|user| user.uid == 0);
        if self.roots.contains_key(&pid) || self.roots.contains_key(&stat.parent) || !is_roots(pid) {
            return;
        }
        let program = self.access.inspect(pid, false).ok().and_then(|inspection| inspection.program);
        let title = files::text(proc_root.join(format!("{pid}/cmdline"))).unwrap_or_default();
        if let Some(owner) = Owner::from_stepd_title(&title).filter(|_| program.as_deref().is_none_or(is_stepd_program))
        {
            self.roots.insert(pid, owner);
        }
    }

    fn owner(&self, proc_root: &Path, pid: u32, stat: &Stat) -> Option<Owner> {
        let by_cgroup = Owner::of_process(proc_root, pid);
        let by_descent = || {
            let line = (!self.roots.is_empty()).then(|| ancestors(proc_root, stat).map(|(pid, _)| pid));
            [pid].into_iter().chain(line.into_iter().flatten()).find_map(|pid| self.roots.get(&pid)).cloned()
        };
        match &by_cgroup {
            None | Some(Owner::Unit { .. }) => by_descent().or(by_cgroup),
            Some(Owner::Pod { container_id, .. }) if self.pipeline.host.slurm_in_pods => {
                Owner::within_container(proc_root, pid, container_id).or_else(by_descent).or(by_cgroup)
            }
            _ => by_cgroup,
        }
    }
}

fn ancestors<'a>(proc_root: &'a Path, stat: &Stat) -> impl Iterator<Item = (u32, Stat)> + use<'a> {
    let parent =
        move |stat: &Stat| Some((stat.parent, Stat::read(proc_root, stat.parent).filter(|_| stat.parent > 1)?));
    std::iter::successors(parent(stat), move |(_, stat)| parent(stat)).take(MAX_ANCESTORS)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::config::HostConfig;

    #[test]
    fn a_wrapped_job_ends_even_if_jobs_are_not_searched_for() {
        let folder = tempfile::tempdir().unwrap();
        let (root, process) = (folder.path().to_owned(), folder.path().join("7"));
        fs::create_dir(&process).unwrap();
        fs::write(process.join("stat"), "7 (faultline) S 1 7 7 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1 0 250").unwrap();
        fs::write(process.join("status"), "Uid: 0\nGid: 0\n").unwrap();
        let (proc_root, helper_socket) = (root.clone(), root.join("helper.sock"));
        let host = HostConfig { discover_jobs: false, proc_root, helper_socket, ..HostConfig::default() };
        let access = Arc::new(Access::new(&host, &[]).unwrap());
        let pipeline = Arc::new(Pipeline::for_tests(host, &root));
        let mut scanner = Scanner::new(pipeline.clone(), access);
        scanner.adopt(7, "train");
        let mut is_known_in_an_hour = || {
            scanner.scan();
            let table = &mut pipeline.node().jobs;
            table.changes("n1", Time::now() + Duration::from_secs(3600));
            table.runs_here("run-7", None)
        };
        assert!(is_known_in_an_hour());
        fs::remove_dir_all(&process).unwrap();
        assert!(!is_known_in_an_hour());
        assert!(scanner.roots.is_empty());
    }
}
