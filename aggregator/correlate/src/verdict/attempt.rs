//! One attempt of one job, and the moment at which it failed.

use std::{collections::BTreeSet, time::Duration};

use faultline_model::Trusted;
use faultline_proto::{Ending, Failure, Fault, Job, JobPresence, Kind, Outcome, Time, Witness, text::counted};

use super::{
    failures::{Failures, is_accounted_for, is_grave},
    outcome::{LATER, Told, is_imposed},
};
use crate::{
    incidents,
    roles::{is_a_jobs_doing, is_harmful},
    span::days,
};

/// How stale a job's `last_seen` can be, and how long one crash takes to spread through its ranks.
pub(super) const SLACK: Duration = incidents::SPREAD;
/// A job that runs this long after its last fault may have ended for another reason.
const SURVIVAL: Duration = Duration::from_secs(15 * 60);
/// Marks a witness's failure among the faults that are sorted into incidents.
const TOLD: &str = "told";

#[derive(Debug, Clone, Default)]
pub struct Attempt {
    pub(super) job: Job,
    /// In order of node.
    pub(super) stays: Vec<JobPresence>,
    /// Each witness's latest word.
    pub(super) endings: Vec<Ending>,
    /// From the first to the last of all its faults, survived or not.
    pub(super) fault_times: Option<(Time, Time)>,
    /// What the job printed at its end, or died of. The likeliest cause comes first.
    pub(super) reports: Vec<Fault>,
    /// What the witnesses come to, and the parts of [`Failures`] other than its reports.
    pub(super) told: Told,
    pub(super) silent: Vec<Failure>,
    pub(super) aside: Option<Fault>,
    pub(super) is_fatal: bool,
    pub(super) signal: String,
    /// The faults of that incident which the kernel or a device tied to the job.
    pub(super) attributed: Vec<Fault>,
    /// The incident's start, or with none, when the job was last seen.
    pub(super) failed_at: Time,
    /// The incident's end.
    pub(super) last_at: Time,
    /// How long the job's ranks wait for each other.
    pub(super) timeout: Duration,
    /// Further evidence, a sentence an entry.
    pub(super) notes: Vec<String>,
}

impl Attempt {
    /// Takes the records of one attempt.
    pub fn new(job: Job, mut stays: Vec<JobPresence>, faults: Vec<Fault>, endings: Vec<Ending>) -> Self {
        stays.sort_by(|a, b| (&a.node, a.first_seen).cmp(&(&b.node, b.first_seen)));
        let fault_times = faults.iter().map(Fault::at).min().zip(faults.iter().map(Fault::last_at).max());
        let is_a_kill = |fault: &&Fault| fault.kind() == Kind::HostOutOfMemory && fault.trust().is_the_nodes();
        let told = Told::of(&endings, faults.iter().filter(is_a_kill).map(Fault::last_at).max());
        let Failures { reports, silent, aside, is_fatal, signal } = Failures::of(&endings, &faults, &stays, &told);
        Self { job, stays, endings, fault_times, told, reports, silent, aside, is_fatal, signal, ..Self::default() }
            .with_last_incident(faults)
    }

    /// Adds the faults that no witness has accounted for, as the kernel's and those of an older agent are not.
    fn with_last_incident(mut self, mut faults: Vec<Fault>) -> Self {
        let spoke = self.endings.iter().filter_map(|ending| ending.time).max();
        let end = self.told.time.filter(|_| self.told.outcome != Some(Outcome::Running));
        let seen = end.or(self.last_seen().max(spoke)).or(faults.iter().map(Fault::last_at).max()).unwrap_or_default();
        faults.retain(|fault| {
            is_harmful(fault) && (fault.trust().is_the_nodes() || !is_accounted_for(fault, &self.endings))
        });
        let all = faults.len();
        faults.retain(|fault| !self.has_survived(fault));
        let survived = all - faults.len();
        let told: BTreeSet<String> = self.reports.iter().map(|fault| fault.id.clone()).collect();
        faults.retain(|fault| !told.contains(&fault.id) || fault.id.is_empty());
        faults.extend(self.reports.iter().map(|fault| Fault { id: TOLD.into(), ..fault.clone() }));
        let incident = incidents::last(&mut faults);
        self.timeout = incidents::wait(&incident);
        let earlier = survived + faults.iter().filter(|fault| fault.id != TOLD).count();
        if earlier > 0 {
            self.notes.push(format!("The job had {} earlier, and went on.", counted(earlier, "fault")));
        }
        self.last_at = incident.iter().map(Fault::last_at).max().unwrap_or(seen);
        let untold = incident.into_iter().filter(|fault| fault.id != TOLD);
        let printed: Vec<Fault>;
        (self.attributed, printed) = untold.partition(|fault| fault.trust().is_the_nodes());
        self.reports.extend(printed);
        self.failed_at = self.reports.first().or(self.attributed.first()).map_or(seen, Fault::at);
        if self.told.outcome == Some(Outcome::NodeFailure) {
            self.last_at = self.last_at.max(seen);
        }
        self
    }

    /// Whether the job is known to have gone on after a fault.
    fn has_survived(&self, fault: &Fault) -> bool {
        let is_mild = !is_grave(fault) || fault.trust().is_the_nodes() && is_a_jobs_doing(fault);
        let ended_much_later = self.told.time.is_some_and(|end| end.since(fault.last_at()) > SURVIVAL);
        self.worked_after(fault, LATER)
            || match self.told.outcome {
                Some(Outcome::Succeeded) => true,
                Some(Outcome::Failed) => is_mild && ended_much_later && self.reports.is_empty(),
                Some(outcome) if is_imposed(outcome) => !fault.trust().is_the_nodes() && !is_grave(fault),
                _ => false,
            }
    }

    pub(super) fn worked_after(&self, fault: &Fault, margin: Duration) -> bool {
        self.told.worked > Some(fault.last_at() + margin)
    }

    /// Since when a job that a person or the scheduler ended had shown no progress, if that was long.
    pub(super) fn stall(&self) -> Option<Time> {
        let end = self.told.time.filter(|_| self.told.outcome.is_some_and(is_imposed))?;
        self.told.worked.filter(|worked| end.since(*worked) > SLACK)
    }

    /// `now` is for a job that agents may still be watching.
    pub(super) fn outcome(&self, now: Option<Time>) -> Outcome {
        let is_there = |stay: &&JobPresence| {
            let has_left = |ending: &Ending| {
                (ending.witness(), ending.outcome()) == (Witness::Processes, Outcome::Unspecified)
                    && ending.reporter == stay.node
                    && ending.time.map(|time| time + Duration::from_secs(1)) >= stay.last_seen
            };
            stay.last_seen > now.map(|now| now - SLACK) && now.is_some() && !self.endings.iter().any(has_left)
        };
        let last_alive =
            self.stays.iter().filter(|_| !self.told.is_over).filter(is_there).filter_map(|stay| stay.last_seen).max();
        // What accounting said of a job that ran then says little a day later.
        let is_stale = self.told.witness == Witness::Sacct && now > self.told.time.map(|time| time + days(1));
        match self.told.outcome {
            // A script can go on after its launcher has ended well.
            Some(Outcome::Succeeded) if last_alive > self.told.time.map(|time| time + LATER) => Outcome::Running,
            Some(Outcome::Running) if is_stale => Outcome::Unknown,
            Some(outcome) => outcome,
            None if last_alive.is_some() => Outcome::Running,
            None => Outcome::Unknown,
        }
    }

    /// Whether a job whose processes are still there has printed something that few jobs outlive.
    pub(super) fn is_stricken(&self) -> bool {
        let is_dying = |first: &Fault| self.is_fatal && self.last_seen() <= Some(first.at() + LATER);
        self.reports.first().is_some_and(|first| is_grave(first) || is_dying(first))
    }

    /// The nodes that the scheduler gave up on.
    pub(super) fn lost_nodes(&self) -> Vec<String> {
        let named: BTreeSet<&String> = self.endings.iter().flat_map(|ending| &ending.lost_nodes).collect();
        named.into_iter().cloned().collect()
    }

    pub(super) fn last_seen(&self) -> Option<Time> {
        self.stays.iter().filter_map(|stay| stay.last_seen).max()
    }

    /// How long the job ran on after the incident, if that was long.
    pub(super) fn survival(&self) -> Option<Duration> {
        Some(self.last_seen()?.since(self.last_at)).filter(|time| *time > SURVIVAL)
    }

    /// The end of a job that outlived its last fault.
    pub fn ending(&self) -> Option<Self> {
        self.survival().filter(|_| self.told.outcome.is_none())?;
        Some(Self::new(self.job.clone(), self.stays.clone(), Vec::new(), self.endings.clone()))
    }

    /// The period in which a cause may lie.
    pub fn window(&self) -> (Time, Time) {
        let since = self.stall().map_or(self.failed_at, |since| since.min(self.failed_at));
        (since - (self.timeout + SLACK), self.last_at + SLACK)
    }

    pub fn failed_at(&self) -> Time {
        self.failed_at
    }

    /// The stays that reach into the window.
    pub(super) fn present_stays(&self) -> impl Iterator<Item = &JobPresence> {
        self.stays.iter().filter(|stay| self.is_present(stay))
    }

    pub(super) fn present_stays_on(&self, node: &str) -> impl Iterator<Item = &JobPresence> {
        let from_there = &self.stays[self.stays.partition_point(|stay| *stay.node < *node)..];
        from_there.iter().take_while(move |stay| stay.node == node).filter(|stay| self.is_present(stay))
    }

    fn is_present(&self, stay: &JobPresence) -> bool {
        let (since, until) = self.window();
        stay.last_seen >= Some(since - SLACK) && stay.first_seen <= Some(until)
    }

    /// The nodes that the job is known to have been on.
    pub(super) fn known_nodes(&self) -> BTreeSet<&str> {
        let faults = self.reports.iter().chain(&self.attributed);
        let named = faults.flat_map(|fault| fault.occurrences.iter().map(|seen| &seen.node).chain([&fault.node]));
        let nodes = self.present_stays().map(|stay| &stay.node).chain(named);
        nodes.map(String::as_str).filter(|node| !node.is_empty()).collect()
    }

    /// Those nodes, and where no stay is known, the nodes that read a log which names none.
    pub fn nodes(&self) -> Vec<String> {
        let mut nodes = self.known_nodes();
        if self.present_stays().next().is_none() {
            let unplaced = self.reports.iter().filter(|fault| fault.node.is_empty() && !fault.reporter.is_empty());
            nodes.extend(unplaced.map(|fault| fault.reporter.as_str()));
        }
        nodes.into_iter().map(str::to_owned).collect()
    }
}
