//! Finds the job and rank that a fault belongs to.

use std::sync::Arc;

use faultline_host::owner::Owner;
use faultline_model::Trusted;
use faultline_proto::{Fault, Job, JobProcess, Time};

use super::{Key, Process, Rank, SLACK, Stay, Table, fill, workers};

pub struct BeganLater;

impl Table {
    fn stay_named(&self, id: &str, attempt: Option<u32>) -> Option<(&Arc<Key>, &Stay)> {
        let stays = self.stays.iter().filter(|(_, stay)| stay.job.id == id);
        stays
            .filter(|(_, stay)| attempt.is_none() || stay.job.attempt == attempt)
            .max_by_key(|(_, stay)| stay.last_seen)
    }

    pub fn job_of(&self, owner: &Owner) -> Option<Job> {
        let whole = owner.whole();
        let (_, stay) = self.stays.iter().rfind(|(key, _)| key.0 == whole)?;
        let step = if let Owner::Slurm { step, .. } = owner { step.clone() } else { String::new() };
        Some(Job { step, ..stay.job.clone() })
    }

    pub fn start_of(&self, id: &str) -> Option<Time> {
        Some(self.stay_named(id, None)?.1.first_seen)
    }

    /// The attempt that had begun here by then. It is an error if all that are known began later.
    pub fn attempt_at(&self, id: &str, time: Time) -> Result<Option<&Job>, BeganLater> {
        let stays = || self.stays.values().filter(|stay| stay.job.id == id);
        let begun = stays().filter(|stay| stay.first_seen <= time + SLACK).max_by_key(|stay| stay.first_seen);
        if begun.is_none() && stays().next().is_some() { Err(BeganLater) } else { Ok(begun.map(|stay| &stay.job)) }
    }

    pub fn runs_here(&self, id: &str, rank: Option<u32>) -> bool {
        self.stay_named(id, None).is_some_and(|(key, _)| rank.is_none_or(|rank| self.worker(key, rank).is_some()))
    }

    fn worker(&self, key: &Key, rank: u32) -> Option<JobProcess> {
        let workers = workers(self.processes.iter().filter(|(_, process)| *process.key == *key));
        workers.into_iter().find(|worker| worker.rank == Some(rank))
    }

    /// Adds what is known of a job that the fault names only by its id.
    pub fn complete_job(&self, fault: &mut Fault) {
        if let Some(job) = &mut fault.job
            && let Some((_, stay)) = self.stay_named(&job.id, job.attempt)
        {
            fill(job, &stay.job);
        }
    }

    pub fn complete_by_rank(&self, fault: &mut Fault) {
        let stay = fault.job.as_ref().and_then(|job| self.stay_named(&job.id, job.attempt));
        let worker = stay.zip(fault.rank).and_then(|((key, _), rank)| self.worker(key, rank));
        if let (Some([pci]), true) = (worker.as_ref().map(|worker| worker.pcis.as_slice()), fault.pci.is_empty()) {
            fault.pci.clone_from(pci);
        }
    }

    /// Says whether the fault's process is known.
    pub fn complete_by_pid(&self, fault: &mut Fault) -> bool {
        let process = fault.pid.and_then(|pid| self.processes.get(&pid)).filter(|process| process.lived_at(fault.at()));
        let Some(process) = process else { return false };
        self.blame(fault, process, process.rank);
        if let ([pci], true) = (process.pcis.as_slice(), fault.pci.is_empty() && !fault.trust().may_condemn()) {
            fault.pci.clone_from(pci);
        }
        true
    }

    /// Names the job that had the GPU to itself at the time, and says whether one did.
    pub fn complete_by_gpu(&self, fault: &mut Fault) -> bool {
        let is_user = |process: &&Process| process.gpus().contains(&fault.pci) && process.lived_at(fault.at());
        let mut users: Vec<_> = self.processes.values().filter(is_user).collect();
        if users.iter().any(|user| !user.pcis.is_empty()) {
            users.retain(|user| !user.pcis.is_empty());
        }
        let Some(first) = users.first().filter(|first| users.iter().all(|user| user.key == first.key)) else {
            return false;
        };
        self.blame(fault, first, first.rank.filter(|_| users.iter().all(|user| user.rank == first.rank)));
        true
    }

    fn blame(&self, fault: &mut Fault, process: &Process, rank: Option<Rank>) {
        if let Some(stay) = self.stays.get(&process.key) {
            fault.job = Some(Job { step: process.step.to_string(), ..stay.job.clone() });
            fault.rank = fault.rank.or(rank.map(|rank| rank.number));
        }
    }
}
