//! Which of the errors and deaths that the witnesses tell of came first, and which the job got past.

use faultline_model::{KindExt, is_often_survived, signals};
use faultline_proto::{Blame, Ending, Failure, FailureRole, Fault, JobPresence, Kind, Outcome, Source, Witness};

use super::outcome::{LATER, Told, is_imposed};
use crate::roles::{is_echo, is_of_a_process, is_second_hand};

/// An attempt's failures, as faults.
#[derive(Debug, Clone, Default)]
pub(super) struct Failures {
    /// The first cause if there is one, and then the others that speak for themselves.
    pub reports: Vec<Fault>,
    /// The processes of which only an exit status is known, or that they were stopped.
    pub silent: Vec<Failure>,
    /// The last error that did not end the job, or need not have.
    pub aside: Option<Fault>,
    /// The first report's process is known to have died, and of which signal.
    pub is_fatal: bool,
    pub signal: String,
}

/// Whether a log's ending accounts for this fault, as one of its failures or as something that the job got past.
pub(super) fn is_accounted_for(fault: &Fault, endings: &[Ending]) -> bool {
    let is_its_reader = |ending: &&Ending| ending.witness() == Witness::Log && ending.path == fault.path;
    endings.iter().filter(is_its_reader).any(|ending| fault.time <= ending.time)
}

/// Whether it ends a job that is not known to have died of it.
pub(super) fn is_grave(fault: &Fault) -> bool {
    fault.kind() == Kind::CollectiveTimeout || !is_often_survived(fault.kind()) && !is_echo(fault)
}

/// A witness's failures, with the signal that its exit status shows if it tells of nothing else.
fn failures_of(ending: &Ending) -> Vec<Failure> {
    let mut failures = ending.failures.clone();
    if ending.outcome() == Outcome::Failed && ending.witness() != Witness::Log && failures.is_empty() {
        let node = ending.nodes.first().filter(|_| ending.nodes.len() == 1).cloned();
        let fault =
            Some(Fault { node: node.unwrap_or_default(), source: Source::Job.into(), count: 1, ..Fault::default() });
        let (exit_code, signal) = (ending.exit_code, ending.signal.clone());
        failures.push(Failure {
            fault,
            role: FailureRole::Own.into(),
            fatal: true,
            exit_code,
            signal,
            ..Failure::default()
        });
    }
    for failure in &mut failures {
        // Only a signal's own name may reach a summary.
        failure.signal = signals::parse(&failure.signal).unwrap_or_default().into();
        let is_struck = failure.role() == FailureRole::Own && !failure.signal.is_empty();
        if let Some(fault) = failure.fault.as_mut().filter(|fault| is_struck && fault.kind() == Kind::Unspecified) {
            fault.set_kind(Kind::Signal);
            fault.set_blame(signals::blame(&failure.signal));
            fault.summary = format!("A process died of {}.", failure.signal);
            fault.details.insert("signal".into(), failure.signal.clone());
        }
    }
    failures
}

struct Candidate {
    failure: Failure,
    fault: Fault,
    is_printed: bool,
}

impl Candidate {
    fn is_own(&self) -> bool {
        self.failure.role() == FailureRole::Own && !is_echo(&self.fault)
    }

    fn is_grave(&self) -> bool {
        self.failure.fatal && self.is_own() || !self.failure.survived && is_grave(&self.fault)
    }

    /// It tells only that something else went wrong, or that somebody asked the job to stop.
    fn is_vague(&self) -> bool {
        is_second_hand(&self.fault)
            || self.fault.kind() == Kind::Signal && matches!(self.failure.signal.as_str(), "SIGTERM" | "SIGHUP")
    }
}

impl Failures {
    pub fn of(endings: &[Ending], stored: &[Fault], stays: &[JobPresence], told: &Told) -> Self {
        let (mut found, mut candidates) = (Self::default(), Vec::new());
        for ending in endings {
            // Standard output and standard error can be two files, and only one of them shows the work.
            let others = endings.iter().filter(|other| other.witness() == Witness::Log && other.id != ending.id);
            let last_line = others.filter(|other| !other.time_estimated).filter_map(|other| other.time).max();
            let mut has_timed_out = false;
            // Later lines can show that what looked like a fault was none.
            let is_withdrawn = |failure: &Failure| {
                let told = failure.fault.as_ref().filter(|told| !told.id.is_empty() && told.frames.is_empty());
                !failure.fatal && told.is_some_and(|told| stored.iter().all(|known| known.id != told.id))
            };
            for failure in failures_of(ending).into_iter().filter(|failure| !is_withdrawn(failure)) {
                let Some(fault) = failure.fault.as_ref().map(|fault| complete(fault, &failure, ending, stored, stays))
                else {
                    continue;
                };
                let sign_of_life =
                    if failure.fatal || is_grave(&fault) { told.worked } else { told.worked.max(last_line) };
                let is_own = failure.role() == FailureRole::Own;
                if failure.survived || ending.witness() == Witness::Log && sign_of_life > Some(fault.last_at() + LATER)
                {
                    found.aside =
                        Some(fault).filter(|fault| is_own && fault.kind() != Kind::Unspecified).or(found.aside);
                } else if fault.kind() == Kind::Unspecified || has_timed_out && is_own && is_of_a_process(&fault) {
                    // Ranks that time out and are torn down fail in other ways on their way out.
                    found.silent.push(Failure { fault: Some(fault), ..failure });
                } else {
                    has_timed_out |=
                        failure.fatal && failure.fault.iter().any(|it| it.kind() == Kind::CollectiveTimeout);
                    candidates.push(Candidate { failure, fault, is_printed: ending.witness() == Witness::Log });
                }
            }
        }
        if told.outcome.is_some_and(is_imposed) {
            // Whoever is stopped last sees the others go, and a signal then is the scheduler's.
            let is_harmless = |it: &mut Candidate| {
                !it.is_grave() || it.is_vague() || it.fault.time > told.time.map(|time| time + LATER)
            };
            let harmless: Vec<_> = candidates.extract_if(.., is_harmless).collect();
            found.aside =
                harmless.into_iter().find(|it| it.is_own() && !it.is_vague()).map(|it| it.fault).or(found.aside);
        }
        if told.outcome != Some(Outcome::Succeeded) {
            found.take(candidates, endings.iter().filter(|ending| !ending.failures.is_empty()).count() > 1);
        } else if let Some(last) = candidates.into_iter().rfind(Candidate::is_own) {
            found.aside = Some(last.fault);
        }
        found
    }

    fn take(&mut self, mut candidates: Vec<Candidate>, has_several_logs: bool) {
        if has_several_logs {
            // A scheduler knows less than a log, and its times are in whole seconds.
            candidates.sort_by_key(|it| (!it.is_printed, it.fault.time));
        }
        // A script that its launcher's failure ended dies of the same signal, or of none.
        let has_printed = candidates.iter().any(|it| it.is_printed && (it.is_own() || it.is_grave()));
        candidates.retain(|it| {
            it.is_printed || !has_printed || it.fault.kind() != Kind::Signal || it.failure.signal == "SIGKILL"
        });
        candidates.sort_by_key(|it| (!it.is_own(), it.is_vague(), !it.is_grave(), !it.is_printed));
        explain_a_kill(&mut candidates);
        if let Some(first) = candidates.first() {
            (self.is_fatal, self.signal) = (first.failure.fatal, first.failure.signal.clone());
        }
        let has_cause = candidates.iter().any(|it| it.is_own() || it.fault.kind() == Kind::CollectiveTimeout);
        for Candidate { failure, mut fault, .. } in candidates {
            if !fault.id.is_empty() && self.reports.iter().any(|known| known.id == fault.id) {
                continue;
            }
            // A store that cannot be reached is the network's doing only if nothing else went wrong.
            if failure.role() == FailureRole::Echo && has_cause && fault.kind() == Kind::Network {
                fault.set_kind(Kind::CollectiveError);
            }
            self.reports.push(fault);
        }
        self.reports.sort_by_key(is_echo);
    }
}

/// The scheduler knows of an OOM kill, and the launcher knows whom it struck.
fn explain_a_kill(candidates: &mut Vec<Candidate>) {
    let is_kill = |it: &Candidate| it.fault.kind() == Kind::Signal && it.failure.signal == "SIGKILL";
    let reported = candidates.iter().position(|it| it.fault.kind() == Kind::HostOutOfMemory);
    if let Some(at) = reported.filter(|_| candidates.first().is_some_and(is_kill)) {
        let report = candidates.remove(at).fault;
        candidates[0].fault = struck(report, &candidates[0].fault);
    }
}

/// An OOM killer's report, with what the job's log tells of the process that died.
fn struck(mut report: Fault, death: &Fault) -> Fault {
    (report.rank, report.pid) = (death.rank.or(report.rank), report.pid.or(death.pid));
    report.time = report.time.into_iter().chain(death.time).min();
    report.occurrences.clear();
    if report.node.is_empty() || !death.node.is_empty() && report.source() == death.source() {
        report.node.clone_from(&death.node);
    }
    report
}

/// A failure as a fault: the stored one where there is one, with all that is known of its process.
fn complete(told: &Fault, failure: &Failure, ending: &Ending, stored: &[Fault], stays: &[JobPresence]) -> Fault {
    let mut fault = told.clone();
    // Where a fault's echoes were folded into it, it is not what they saw.
    let is_its = |known: &&Fault| !told.id.is_empty() && known.id == told.id;
    match stored.iter().find(is_its) {
        Some(known) if is_echo(known) || failure.role() != FailureRole::Echo => {
            fault = Fault { time: told.time.or(known.time), rank: told.rank.or(known.rank), ..known.clone() };
            fault.details = told.details.clone().into_iter().chain(fault.details).collect();
            fault.pid = told.pid.or(fault.pid);
            if !told.node.is_empty() {
                fault.node.clone_from(&told.node);
            }
            if fault.frames.is_empty() {
                fault.frames.clone_from(&told.frames);
            }
        }
        _ => fault.id.clear(),
    }
    let usual = fault.kind().info();
    if fault.blame() == Blame::Unspecified {
        fault.set_blame(usual.blame);
    }
    if fault.summary.is_empty() {
        fault.summary = usual.summary.into();
    }
    fault.time = fault.time.or(ending.time);
    fault.time_estimated |= ending.time_estimated;
    fault.job = fault.job.or(ending.job.clone());
    for (own, known) in [(&mut fault.path, &ending.path), (&mut fault.reporter, &ending.reporter)] {
        if own.is_empty() {
            own.clone_from(known);
        }
    }
    place(&mut fault, failure.local_rank, stays);
    fault
}

/// The agents know where each rank ran, and under which pid.
fn place(fault: &mut Fault, local_rank: Option<u32>, stays: &[JobPresence]) {
    let has_one_node = stays.first().is_some_and(|first| stays.iter().all(|stay| stay.node == first.node));
    let processes = stays.iter().filter(|stay| fault.node.is_empty() || stay.node == fault.node);
    let processes = processes.flat_map(|stay| stay.processes.iter().map(move |process| (stay, process)));
    let mut same = processes.filter(|(_, process)| match fault.rank {
        Some(rank) => process.rank == Some(rank),
        None => fault.pid.is_some() && process.pid == fault.pid,
    });
    // Each step numbers its ranks anew, and two nodes can have the same pid.
    let found = same.next_back().filter(|(last, _)| same.all(|(stay, _)| stay.node == last.node));
    let node = found.map(|(stay, _)| stay).or(stays.first().filter(|_| has_one_node)).map(|stay| stay.node.clone());
    fault.rank = fault.rank.or(local_rank.filter(|_| has_one_node)).or(found.and_then(|(_, process)| process.rank));
    if fault.node.is_empty() {
        fault.node = node.unwrap_or_default();
    }
}
