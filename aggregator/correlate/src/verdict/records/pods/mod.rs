//! Makes one job of its pods. Agents know each pod as a job of its own, and the controller says whose it was and when.

mod roles;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use faultline_proto::{Ending, Fault, Job, JobPresence, JobProcess, Member, Outcome, Time, Witness};

pub(super) use self::roles::name_the_pods;
use super::attempts::CLOCKS;
use crate::verdict::attempt::SLACK;

/// The detail of a fault that names its pod.
const POD: &str = "pod";

/// One run of one pod, in one job.
struct Life {
    job: Job,
    member: Member,
    began: Time,
    /// Kubernetes knows how it failed.
    has_failed: bool,
    /// It has no GPU, and other pods of its job do.
    only_launches: bool,
}

/// By the ids that an agent can have for the pod.
struct Lives(Vec<Life>, HashMap<String, Vec<usize>>);

/// What a record says of its pod.
struct Clues<'a> {
    job: Option<&'a Job>,
    node: &'a str,
    path: &'a str,
    first: Option<Time>,
    last: Option<Time>,
}

/// Moves pods' records to their jobs. One that was shared, as a RayCluster's pod can be, goes to each.
pub(super) fn adopt(stays: &mut Vec<JobPresence>, faults: &mut Vec<Fault>, endings: &mut Vec<Ending>) {
    let (mut told, others): (Vec<_>, Vec<_>) =
        endings.drain(..).partition(|ending| !ending.members.is_empty() && ending.job.is_some());
    *endings = others;
    if told.is_empty() {
        return;
    }
    let lives = Lives::of(&told);
    let mut seen = HashSet::new();
    lives.adopt(stays, Clues::of_stay, |stay, place| {
        seen.insert(place);
        lives.0[place].take_stay(stay);
    });
    lives.adopt(faults, Clues::of_fault, |fault, place| lives.0[place].take_fault(fault));
    lives.adopt(endings, Clues::of_ending, |ending, place| lives.0[place].take_ending(ending));

    let mut latest = HashMap::<_, Option<Time>>::new();
    let of_endings = endings.iter().chain(&told).map(|ending| (&ending.job, ending.time));
    for (job, time) in of_endings.chain(faults.iter().map(|fault| (&fault.job, fault.last_time))) {
        let known = latest.entry(job.as_ref().map(|job| (job.id.clone(), job.attempt))).or_default();
        *known = time.max(*known);
    }
    for (place, (life, ending)) in lives.0.iter().zip(&mut told).enumerate() {
        life.take_ending(ending);
        ending.nodes.clear();
        // A pod can die before its agent has seen it open a GPU.
        if !seen.contains(&place) && !life.only_launches {
            let lasts = latest[&Some((life.job.id.clone(), life.job.attempt))].filter(|_| ending.state.is_empty());
            let mut stay = JobPresence {
                node: life.member.node.clone(),
                first_seen: ending.started.or(Some(life.began)),
                last_seen: lasts.or(ending.time).max(ending.started),
                ..JobPresence::default()
            };
            life.take_stay(&mut stay);
            stays.push(stay);
        }
    }
    endings.append(&mut told);
}

impl Lives {
    fn of(told: &[Ending]) -> Self {
        let on_gpus = told.iter().filter(|ending| ending.members[0].gpu_count != Some(0));
        let on_gpus: HashSet<&str> = on_gpus.flat_map(|ending| &ending.job).map(|job| &*job.id).collect();
        let mut lives = Self(Vec::new(), HashMap::new());
        for (place, ending) in told.iter().enumerate() {
            let (job, member) = (ending.job.clone().unwrap_or_default(), ending.members[0].clone());
            for id in [&member.id, &member.uid].into_iter().filter(|id| !id.is_empty()) {
                lives.1.entry(id.clone()).or_default().push(place);
            }
            lives.0.push(Life {
                began: member.since.into_iter().chain(ending.started).min().unwrap_or_default(),
                has_failed: !ending.failures.is_empty(),
                only_launches: member.gpu_count == Some(0) && on_gpus.contains(&*job.id),
                job,
                member,
            });
        }
        lives
    }

    fn adopt<T: Clone>(&self, records: &mut Vec<T>, clues: fn(&T) -> Clues<'_>, mut take: impl FnMut(&mut T, usize)) {
        let mut copies = Vec::new();
        for record in records.iter_mut() {
            let places = self.find(&clues(record));
            for &place in places.iter().skip(1) {
                let mut copy = record.clone();
                take(&mut copy, place);
                copies.push(copy);
            }
            if let Some(&place) = places.first() {
                take(record, place);
            }
        }
        records.append(&mut copies);
    }

    /// The likeliest life in each job that had the pod. Pods' names are reused, and their uids are not.
    fn find(&self, clues: &Clues<'_>) -> Vec<usize> {
        let Some((job, places)) = clues.job.and_then(|job| Some((job, self.1.get(&job.id)?))) else {
            return Vec::new();
        };
        let first = clues.first.unwrap_or_default();
        let is_named = |life: &Life| !life.member.uid.is_empty() && clues.path.contains(&life.member.uid);
        let is_there = |life: &Life| {
            (clues.node.is_empty() || clues.node == life.member.node)
                && life.began <= clues.last.unwrap_or(first) + SLACK
                && life.member.until.is_none_or(|until| first <= until)
        };
        let mut lives = Vec::from_iter(places.iter().map(|&place| (place, &self.0[place])));
        lives.retain(|(_, life)| is_named(life) || is_there(life));
        lives.sort_by_key(|(_, life)| {
            let is_its_run = job.attempt.is_none_or(|restarts| restarts == life.member.restarts);
            let distance = first.since(life.began) + life.began.since(first);
            (!is_named(life), !is_its_run, !is_there(life), life.began > first + CLOCKS, distance)
        });
        let Some(&(place, best)) = lives.first() else { return Vec::new() };
        let mut jobs = HashSet::from([&best.job.id]);
        lives.retain(|(_, life)| life.member.uid == best.member.uid && is_there(life) && jobs.insert(&life.job.id));
        [place].into_iter().chain(lives.into_iter().map(|(place, _)| place)).collect()
    }
}

impl Clues<'_> {
    fn of_stay(stay: &JobPresence) -> Clues<'_> {
        Clues { job: stay.job.as_ref(), node: &stay.node, path: "", first: stay.first_seen, last: stay.last_seen }
    }

    fn of_fault(fault: &Fault) -> Clues<'_> {
        let node = if fault.reporter.is_empty() { &fault.node } else { &fault.reporter };
        Clues { job: fault.job.as_ref(), node, path: &fault.path, first: fault.time, last: fault.last_time }
    }

    fn of_ending(ending: &Ending) -> Clues<'_> {
        // The controller's own word on a job that is named after its pod is where it belongs.
        let job = ending.job.as_ref().filter(|_| ending.witness() != Witness::Kubernetes);
        Clues {
            job,
            node: &ending.reporter,
            path: &ending.path,
            first: ending.started.or(ending.time),
            last: ending.time,
        }
    }
}

impl Life {
    fn rename(&self, job: &mut Option<Job>) {
        *job = Some(Job { container: job.take().unwrap_or_default().container, ..self.job.clone() });
    }

    fn take_stay(&self, stay: &mut JobPresence) {
        self.rename(&mut stay.job);
        if self.member.rank.is_some() && stay.processes.iter().all(|process| process.rank.is_none()) {
            stay.processes.resize_with(stay.processes.len().max(1), JobProcess::default);
            stay.processes.iter_mut().for_each(|process| process.rank = self.member.rank);
        }
    }

    fn take_fault(&self, fault: &mut Fault) {
        self.rename(&mut fault.job);
        if self.only_launches && fault.rank.is_some() {
            // Ranks print through their launcher, and ran elsewhere.
            if fault.node == self.member.node {
                fault.node.clear();
            }
            return;
        }
        fault.rank = fault.rank.or(self.member.rank);
        fault.details.insert(POD.into(), self.member.id.clone());
        if fault.node.is_empty() {
            fault.node.clone_from(&self.member.node);
        }
    }

    fn take_ending(&self, ending: &mut Ending) {
        self.rename(&mut ending.job);
        ending.failures.iter_mut().flat_map(|failure| &mut failure.fault).for_each(|fault| self.take_fault(fault));
        // One pod's end is not its job's, which stops the survivors and can outlive a worker.
        if self.has_failed || ending.outcome() == Outcome::Cancelled {
            ending.set_outcome(Outcome::Unspecified);
        }
    }
}
