//! The jobs on this node and their processes, remembered for a while after they end.

mod ids;
mod lookup;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use faultline_host::owner::{Owner, Scheduler};
use faultline_proto::{Ending, Job, JobPresence, JobProcess, Time, Vendor, Witness};
use serde::{Deserialize, Serialize};

use self::ids::Ids;

/// Longer than a collective's timeout, after which the last of a job's faults is printed.
const REMEMBER: Duration = Duration::from_secs(30 * 60);
/// How long a job's logs are followed after its last process, for what is still on its way to them.
const LINGER: Duration = Duration::from_secs(10 * 60);
const REPORT_EVERY: Duration = Duration::from_secs(60);
/// How far outside a process's known life a fault can be and still be its own.
const SLACK: Duration = Duration::from_secs(5);
const MAX_JOBS: usize = 512;
const MAX_PROCESSES: usize = 4096;
const MAX_LOGS_PER_JOB: usize = 64;
const MAX_REPORTED_PROCESSES: usize = 256;

/// A process's place in its job. A framework's own rank is better than its launcher's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub is_frameworks: bool,
    pub number: u32,
}

/// The job that is known to write a log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Writer {
    pub job: Job,
    /// Set when one rank alone writes it.
    pub rank: Option<u32>,
    /// Whether every line comes from this node, which is not so for the batch log of a job on several.
    pub local: bool,
}

/// What one look at a process showed.
pub struct Sighting {
    pub pid: u32,
    pub owner: Owner,
    pub job: Job,
    /// Another id under which its scheduler shows it.
    pub alias: Option<String>,
    pub started: Time,
    pub rank: Option<Rank>,
    pub holds_gpu: bool,
    /// The addresses of the GPUs that it may use.
    pub granted: Vec<String>,
    pub libraries: BTreeMap<String, String>,
    /// Whether the whole job is known to be on this node.
    pub is_local: bool,
}

struct Process {
    key: Arc<Key>,
    step: Box<str>,
    started: Time,
    ended: Option<Time>,
    rank: Option<Rank>,
    holds_gpu: bool,
    /// The GPUs on which a vendor's library has listed it.
    pcis: Vec<String>,
    granted: Vec<String>,
}

/// A requeued job is another stay.
type Key = (Owner, Option<u32>);

struct Stay {
    job: Job,
    /// With whether it has been reported.
    alias: Option<(String, bool)>,
    first_seen: Time,
    last_seen: Time,
    is_local: bool,
    libraries: BTreeMap<String, String>,
    logs: BTreeSet<PathBuf>,
    reported: Option<(Time, u64)>,
}

/// What must be stored or done about the jobs.
pub enum JobChange {
    Presence(Box<JobPresence>),
    /// A job's other id, or that its last process has left the node.
    Told(Box<Ending>),
    /// The last process of the job that writes this log has left.
    WritersLeft(PathBuf, Time),
    /// The job that wrote this log ended a while ago.
    LogEnded(PathBuf),
}

#[derive(Default)]
pub struct Table {
    pub ids: Ids,
    stays: BTreeMap<Arc<Key>, Stay>,
    processes: BTreeMap<u32, Process>,
    gpu_users: BTreeMap<Vendor, BTreeMap<u32, Vec<String>>>,
    /// Whether any stay may have something new to report.
    changed: bool,
    reviewed: Time,
    /// The logs of stays that were forgotten to make room.
    abandoned: Vec<PathBuf>,
}

impl Process {
    fn gpus(&self) -> &[String] {
        if self.pcis.is_empty() { &self.granted } else { &self.pcis }
    }

    fn lived_at(&self, time: Time) -> bool {
        self.started <= time + SLACK && self.ended.is_none_or(|ended| time <= ended + SLACK)
    }
}

impl Table {
    pub fn set_gpu_users<'a>(&mut self, vendor: Vendor, gpus: impl Iterator<Item = (&'a String, &'a BTreeSet<u32>)>) {
        let mut users = BTreeMap::<u32, Vec<String>>::new();
        for (pci, pids) in gpus {
            pids.iter().for_each(|pid| users.entry(*pid).or_default().push(pci.clone()));
        }
        self.gpu_users.insert(vendor, users);
        self.assign_gpus();
    }

    pub fn gpu_users(&self) -> impl Iterator<Item = u32> {
        self.gpu_users.values().flat_map(BTreeMap::keys).copied()
    }

    /// A process keeps its GPUs once it has had them, since a lost GPU lists no processes.
    fn assign_gpus(&mut self) {
        for (pid, pcis) in self.gpu_users.values().flatten() {
            let Some(process) = self.processes.get_mut(pid).filter(|process| process.ended.is_none()) else { continue };
            for pci in pcis {
                if !process.pcis.contains(pci) {
                    process.pcis.push(pci.clone());
                    (process.holds_gpu, self.changed) = (true, true);
                }
            }
        }
    }

    /// Says whether there was room for it.
    pub fn see(&mut self, sighting: Sighting, now: Time) -> bool {
        let Sighting { pid, owner, mut job, alias, started, rank, holds_gpu, granted, libraries, is_local } = sighting;
        let step = std::mem::take(&mut job.step).into();
        let key = self.key_for(owner.whole(), job.attempt);
        if !self.make_room(pid, &key) {
            return false;
        }
        let new = || Stay {
            job: job.clone(),
            alias: None,
            first_seen: started,
            last_seen: now,
            is_local,
            libraries: BTreeMap::new(),
            logs: BTreeSet::new(),
            reported: None,
        };
        let stay = self.stays.entry(Arc::clone(&key)).or_insert_with(new);
        fill(&mut stay.job, &job);
        // One of Slurm's processes may not know the job's size. PBS and LSF are local until one says otherwise.
        stay.is_local =
            if matches!(owner, Owner::Batch { .. }) { stay.is_local && is_local } else { stay.is_local || is_local };
        stay.libraries.extend(libraries);
        stay.alias = stay.alias.take().or(alias.map(|alias| (alias, false)));
        (stay.first_seen, stay.last_seen) = (stay.first_seen.min(started + SLACK).min(now), now);
        let earlier = self.processes.remove(&pid).filter(|process| process.ended.is_none());
        let (held_gpu, pcis) = earlier.map(|process| (process.holds_gpu, process.pcis)).unwrap_or_default();
        let holds_gpu = holds_gpu || held_gpu;
        self.processes.insert(pid, Process { key, step, started, ended: None, rank, holds_gpu, pcis, granted });
        self.assign_gpus();
        self.changed = true;
        true
    }

    /// A process that does not say which attempt it is belongs to the latest.
    fn key_for(&self, owner: Owner, attempt: Option<u32>) -> Arc<Key> {
        let mut stays = self.stays.keys().filter(|key| key.0 == owner);
        let known = stays.rfind(|key| attempt.is_none() || key.1.is_none() || key.1 == attempt).cloned();
        let is_another = |key: &Arc<Key>| {
            attempt.is_some() && self.stays[key].job.attempt.is_some_and(|known| Some(known) != attempt)
        };
        known.filter(|key| !is_another(key)).unwrap_or_else(|| Arc::new((owner, attempt)))
    }

    fn make_room(&mut self, pid: u32, key: &Key) -> bool {
        if self.processes.len() >= MAX_PROCESSES && !self.processes.contains_key(&pid) {
            let dead =
                self.processes.iter().filter_map(|(pid, process)| Some((process.holds_gpu, process.ended?, *pid)));
            let Some((.., oldest)) = dead.min() else { return false };
            self.processes.remove(&oldest);
        }
        if self.stays.len() >= MAX_JOBS && !self.stays.contains_key(key) {
            let living = self.living();
            let over = self.stays.iter().filter(|(key, _)| !living.contains(*key));
            let Some(oldest) = over.min_by_key(|(_, stay)| stay.last_seen).map(|(key, _)| Arc::clone(key)) else {
                return false;
            };
            self.abandoned.extend(self.stays.remove(&oldest).into_iter().flat_map(|stay| stay.logs));
            self.processes.retain(|_, process| process.key != oldest);
        }
        true
    }

    fn living(&self) -> BTreeSet<Arc<Key>> {
        self.processes
            .values()
            .filter(|process| process.ended.is_none())
            .map(|process| Arc::clone(&process.key))
            .collect()
    }

    pub fn end(&mut self, pid: u32, now: Time) {
        if let Some(process) = self.processes.get_mut(&pid).filter(|process| process.ended.is_none()) {
            process.ended = Some(now);
            self.stays.entry(Arc::clone(&process.key)).and_modify(|stay| stay.last_seen = now);
            self.changed = true;
        }
    }

    /// Gives its writer if the log is new to the job, and an error if the job has too many.
    pub fn add_log(&mut self, owner: &Owner, path: &Path) -> Result<Option<Writer>, TooManyLogs> {
        let owner = owner.whole();
        let Some((_, stay)) = self.stays.iter_mut().rfind(|(key, _)| key.0 == owner) else { return Ok(None) };
        if stay.logs.len() >= MAX_LOGS_PER_JOB && !stay.logs.contains(path) {
            return Err(TooManyLogs);
        }
        let is_new = stay.logs.insert(path.to_owned());
        Ok(is_new.then(|| Writer { job: stay.job.clone(), rank: None, local: stay.is_local }))
    }

    pub fn follows(&self, path: &Path) -> bool {
        self.stays.values().any(|stay| stay.logs.contains(path))
    }

    /// The stays that are due to be reported and the logs that are over. Forgets what is old.
    pub fn changes(&mut self, node: &str, now: Time) -> Vec<JobChange> {
        if !std::mem::take(&mut self.changed) && now.since(self.reviewed) < REPORT_EVERY / 6 && now >= self.reviewed {
            return Vec::new();
        }
        self.reviewed = now;
        let (living, mut changes) = (self.living(), Vec::new());
        let mut over = std::mem::take(&mut self.abandoned);
        for (key, stay) in &mut self.stays {
            let is_alive = living.contains(key);
            if is_alive {
                stay.last_seen = now;
            } else if now.since(stay.last_seen) >= LINGER {
                over.extend(std::mem::take(&mut stay.logs));
            }
            if let Some((alias, is_reported @ false)) = &mut stay.alias {
                *is_reported = true;
                let told = told(node, &stay.job, Witness::Environment, stay.first_seen);
                changes.push(JobChange::Told(Ending { aliases: vec![alias.clone()], ..told }.into()));
            }
            if !is_alive && stay.reported.is_some_and(|(time, _)| time >= stay.last_seen) {
                continue;
            }
            let mut presence = JobPresence {
                job: Some(stay.job.clone()),
                node: node.into(),
                processes: workers(self.processes.iter().filter(|(_, process)| process.key == *key)),
                ..JobPresence::default()
            };
            let digest = xxhash_rust::xxh3::xxh3_64(&prost::Message::encode_to_vec(&presence));
            if !is_alive || stay.reported.is_none_or(|(time, known)| known != digest || now.since(time) >= REPORT_EVERY)
            {
                (presence.first_seen, presence.last_seen) = (Some(stay.first_seen), Some(stay.last_seen));
                // A living job must be reported once more when it ends, however soon that is.
                stay.reported = Some((if is_alive { now - Duration::from_micros(1) } else { now }, digest));
                changes.push(JobChange::Presence(presence.into()));
            }
            if !is_alive {
                let told = told(node, &stay.job, Witness::Processes, stay.last_seen);
                changes.push(JobChange::Told(Ending { libraries: stay.libraries.clone(), ..told }.into()));
                changes.extend(stay.logs.iter().map(|path| JobChange::WritersLeft(path.clone(), stay.last_seen)));
            }
        }
        self.stays.retain(|_, stay| now.since(stay.last_seen) < REMEMBER);
        self.processes.retain(|_, process| process.ended.is_none_or(|ended| now.since(ended) < REMEMBER));
        changes.extend(over.into_iter().filter(|path| !self.follows(path)).map(JobChange::LogEnded));
        changes
    }
}

pub struct TooManyLogs;

/// A job can leave a node and come back for its next step, which revises this.
fn told(node: &str, job: &Job, witness: Witness, time: Time) -> Ending {
    let origin = format!("{} {node} {} {} {:?}", witness.name(), job.cluster, job.id, job.attempt);
    Ending {
        id: format!("{:032x}", xxhash_rust::xxh3::xxh3_128(origin.as_bytes())),
        revision: time.micros().unsigned_abs(),
        time: Some(time),
        job: Some(job.clone()),
        witness: witness.into(),
        reporter: node.into(),
        ..Ending::default()
    }
}

/// What the cgroup alone says of the job. A unit's name is unique only on its node, so that is its cluster.
pub fn bare_job(owner: &Owner, node: &str) -> Option<Job> {
    let local = |id: String, name: &str| Job { id, cluster: node.into(), name: name.into(), ..Job::default() };
    Some(match owner {
        Owner::Slurm { job, step } => Job { id: job.clone(), step: step.clone(), ..Job::default() },
        // A user can claim such an id, and must not join a Slurm job of the same number.
        Owner::Batch { scheduler, job } => {
            let cluster = if *scheduler == Scheduler::Pbs { "pbs" } else { "lsf" };
            Job { id: job.clone(), cluster: cluster.into(), ..Job::default() }
        }
        Owner::Pod { .. } => return None,
        Owner::Container { id } => Job { id: id[..12].into(), container: id[..12].into(), ..Job::default() },
        Owner::Unit { name } if owner.is_session() => local(name.clone(), ""),
        Owner::Unit { name } => {
            let stem = name.rsplit('/').next().unwrap_or(name).trim_end_matches(".service");
            let template = stem.split('@').next().unwrap_or(stem);
            Job { workload: template.into(), ..local(name.clone(), stem) }
        }
        Owner::Run { pid, program } => local(format!("run-{pid}"), program),
    })
}

/// The processes that stand for a job: those with a GPU, or failing that one for each rank. The newest come first.
fn workers<'a>(processes: impl Iterator<Item = (&'a u32, &'a Process)>) -> Vec<JobProcess> {
    let standing = |process: &Process| (process.holds_gpu, process.rank.map(|rank| rank.is_frameworks));
    let (mut processes, others): (Vec<_>, Vec<_>) =
        processes.partition(|(_, process)| process.holds_gpu || process.rank.is_some());
    if processes.is_empty() {
        let granted = others.into_iter().filter(|(_, process)| !process.granted.is_empty());
        processes.extend(granted.min_by_key(|(_, process)| process.started));
    }
    let best = processes.iter().map(|(_, process)| standing(process)).max().unwrap_or_default();
    processes.retain(|(_, process)| if best.0 { process.holds_gpu } else { standing(process) == best });
    // Of one rank's processes, the first is the worker and the rest are its helpers.
    processes.sort_by_key(|(_, process)| {
        (
            std::cmp::Reverse(process.ended.unwrap_or(Time::from_micros(i64::MAX))),
            process.pcis.is_empty(),
            process.started,
        )
    });
    let mut ranks = BTreeSet::new();
    processes.retain(|(_, process)| process.rank.is_none_or(|rank| ranks.insert(rank)) || !process.pcis.is_empty());
    processes.truncate(MAX_REPORTED_PROCESSES);
    let worker = |(pid, process): (&u32, &Process)| JobProcess {
        pid: Some(*pid),
        // A launcher's number is no rank where the framework has its own.
        rank: process.rank.filter(|rank| Some(rank.is_frameworks) == best.1).map(|rank| rank.number),
        pcis: process.gpus().to_vec(),
    };
    processes.into_iter().map(worker).collect()
}

fn fill(job: &mut Job, known: &Job) {
    job.attempt = job.attempt.or(known.attempt);
    for (field, value) in [
        (&mut job.cluster, &known.cluster),
        (&mut job.user, &known.user),
        (&mut job.name, &known.name),
        (&mut job.workload, &known.workload),
        (&mut job.container, &known.container),
    ] {
        if field.is_empty() {
            field.clone_from(value);
        }
    }
}

#[cfg(test)]
mod tests {
    use faultline_proto::Fault;

    use super::*;

    fn at(seconds: i64) -> Time {
        Time::from_seconds(seconds)
    }

    fn see(table: &mut Table, pid: u32, attempt: u32, rank: Option<Rank>, seconds: i64) {
        let owner = Owner::Slurm { job: "7".into(), step: "0".into() };
        let job = Job { id: "7".into(), attempt: Some(attempt), ..Job::default() };
        let (started, (alias, holds_gpu, granted, libraries, is_local)) = (at(seconds), Default::default());
        let sighting = Sighting { pid, owner, job, alias, started, rank, holds_gpu, granted, libraries, is_local };
        assert!(table.see(sighting, at(seconds)));
    }

    fn presences(table: &mut Table, seconds: i64) -> Vec<JobPresence> {
        let presence = |changes| if let JobChange::Presence(presence) = changes { Some(*presence) } else { None };
        table.changes("n1", at(seconds)).into_iter().filter_map(presence).collect()
    }

    #[test]
    fn a_launchers_number_is_no_rank_beside_its_workers() {
        let mut table = Table::default();
        see(&mut table, 10, 0, Some(Rank { is_frameworks: false, number: 1 }), 100);
        see(&mut table, 11, 0, Some(Rank { is_frameworks: true, number: 8 }), 101);
        assert_eq!([1, 8].map(|rank| table.runs_here("7", Some(rank))), [false, true]);
    }

    #[test]
    fn a_stay_is_reported_at_its_start_each_minute_and_at_its_end() {
        let mut table = Table::default();
        see(&mut table, 10, 0, None, 100);
        let mut reported = Vec::new();
        for seconds in (100..400).step_by(10) {
            if seconds == 200 {
                table.end(10, at(seconds));
            }
            reported.extend(presences(&mut table, seconds).iter().map(|stay| stay.last_seen.unwrap().seconds()));
        }
        assert_eq!(reported, [100, 160, 200]);
    }

    #[test]
    fn a_dead_process_is_remembered_for_its_own_time_and_attempt() {
        let mut table = Table::default();
        see(&mut table, 10, 0, None, 100);
        table.end(10, at(200));
        see(&mut table, 11, 1, None, 300);
        let attempt = |table: &Table, pid, seconds| {
            let mut fault = Fault { pid: Some(pid), time: Some(at(seconds)), ..Fault::default() };
            table.complete_by_pid(&mut fault);
            fault.job?.attempt
        };
        assert_eq!(
            [(10, 199), (10, 250), (11, 310)].map(|(pid, time)| attempt(&table, pid, time)),
            [Some(0), None, Some(1)]
        );
        presences(&mut table, 2100);
        assert_eq!(attempt(&table, 10, 199), None);
    }
}
