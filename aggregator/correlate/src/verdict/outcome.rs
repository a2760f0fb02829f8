//! How an attempt ended, from witnesses that each know a part and can disagree.

use std::time::Duration;

use faultline_proto::{Ending, Failure, Fault, Kind, Outcome, Time, Witness};

/// Output can be buffered, and other ranks can take a few more steps, so only work this long after a failure counts.
pub(super) const LATER: Duration = Duration::from_secs(60);
/// Slurm's words for a job that was put back in the queue, whatever had ended it, and for any OOM kill in a job.
const REQUEUED: &str = "REQUEUE";
const OUT_OF_MEMORY: &str = "OUT_OF_MEMORY";

/// What the witnesses come to.
#[derive(Debug, Clone, Default)]
pub(super) struct Told {
    pub outcome: Option<Outcome>,
    /// Whose word decided.
    pub witness: Witness,
    pub state: String,
    pub time: Option<Time>,
    pub exit_code: Option<i32>,
    pub signal: String,
    /// The scheduler has said that the attempt is over.
    pub is_over: bool,
    /// The script's exit status hid its launcher's failure.
    pub was_hidden: bool,
    /// When any of its logs last showed progress.
    pub worked: Option<Time>,
}

/// Whether a person or the scheduler ended it.
pub(super) fn is_imposed(outcome: Outcome) -> bool {
    matches!(outcome, Outcome::TimeLimit | Outcome::Cancelled | Outcome::Preempted | Outcome::NodeFailure)
}

fn is_schedulers(ending: &Ending) -> bool {
    matches!(ending.witness(), Witness::Sacct | Witness::Kubernetes | Witness::Epilog)
}

impl Told {
    /// `oom_kill` is when the kernel last killed one of the job's processes.
    pub fn of(endings: &[Ending], oom_kill: Option<Time>) -> Self {
        let worked = endings.iter().filter_map(|ending| ending.worked).max();
        let mut scheduled: Vec<&Ending> = endings.iter().filter(|ending| is_schedulers(ending)).collect();
        scheduled.sort_by_key(|ending| (ending.witness() == Witness::Epilog, ending.state.is_empty()));
        let is_followed = |ending: &&Ending| {
            let began_later = |other: &Ending| other.witness() == Witness::Run && other.started > ending.time;
            let went_on = worked > ending.time.map(|time| time + LATER) || endings.iter().any(began_later);
            went_on && ending.time.is_some()
        };
        let mut own: Vec<&Ending> = endings.iter().filter(|it| !is_schedulers(it) && !is_followed(it)).collect();
        own.sort_by_key(|ending| {
            (ending.outcome() == Outcome::Cancelled, ending.witness() != Witness::Log, ending.time)
        });

        let decided = decide(&scheduled, &own, outlived_its_oom_kill(endings, worked, oom_kill));
        let status = scheduled.iter().chain(own.iter().filter(|ending| ending.witness() == Witness::Run)).chain(&own);
        let status = || status.clone().filter(|ending| ending.exit_code.is_some() || !ending.signal.is_empty());
        let outcome = decided.map(|(outcome, _)| outcome);
        // A script's zero says nothing of a job that was stopped, or whose launcher failed.
        let telling = match outcome {
            Some(Outcome::Succeeded) => status().find(|ending| ending.exit_code == Some(0)),
            Some(Outcome::Failed) => status().find(|ending| ending.exit_code != Some(0) || !ending.signal.is_empty()),
            _ => scheduled.iter().find(|ending| ending.exit_code > Some(0) || !ending.signal.is_empty()),
        };
        let is_done = |ending: &&Ending| {
            ending.witness() == Witness::Epilog || says(ending).is_some_and(|it| it != Outcome::Running)
        };
        Self {
            outcome,
            witness: decided.map(|(_, ending)| ending.witness()).unwrap_or_default(),
            state: decided.map(|(_, ending)| ending.state.clone()).unwrap_or_default(),
            time: decided.and_then(|(_, ending)| ending.time),
            exit_code: telling.and_then(|ending| ending.exit_code),
            signal: telling.map(|ending| ending.signal.clone()).unwrap_or_default(),
            is_over: scheduled.iter().any(is_done),
            was_hidden: outcome == Some(Outcome::Failed)
                && scheduled.iter().any(|it| it.outcome() == Outcome::Succeeded),
            worked,
        }
    }
}

fn says(ending: &Ending) -> Option<Outcome> {
    Some(ending.outcome()).filter(|outcome| !matches!(outcome, Outcome::Unspecified | Outcome::Unknown))
}

/// A script often ends by killing what it had started in the background, and its shell tells of that.
fn may_be_a_helpers(ending: &Ending) -> bool {
    let is_sent = |signal: &str| matches!(signal, "SIGTERM" | "SIGKILL" | "SIGHUP");
    let is_a_ranks = |failure: &Failure| {
        let is_more = |fault: &Fault| fault.rank.is_some() || !matches!(fault.kind(), Kind::Signal | Kind::Unspecified);
        !failure.survived && (failure.local_rank.is_some() || failure.fault.as_ref().is_some_and(is_more))
    };
    ending.witness() == Witness::Log && is_sent(&ending.signal) && !ending.failures.iter().any(is_a_ranks)
}

fn decide<'a>(scheduled: &[&'a Ending], own: &[&'a Ending], outlived_oom: bool) -> Option<(Outcome, &'a Ending)> {
    let find = |endings: &[&'a Ending], is_it: &dyn Fn(Outcome, &Ending) -> bool| {
        endings.iter().find_map(|ending| Some((says(ending).filter(|outcome| is_it(*outcome, ending))?, *ending)))
    };
    let is_requeue = |ending: &Ending| ending.state.starts_with(REQUEUED);
    let completed = find(scheduled, &|outcome, _| outcome == Outcome::Succeeded);
    let forgiven = find(scheduled, &|_, ending| outlived_oom && ending.state == OUT_OF_MEMORY);
    // An epilog's zero is also what a time limit and a cancellation give, and only the log tells those apart.
    let has_log = own.iter().any(|ending| ending.witness() == Witness::Log);
    let zero = scheduled
        .iter()
        .find(|it| it.witness() == Witness::Epilog && it.exit_code == Some(0) && it.signal.is_empty() && has_log);
    let has_zero =
        completed.is_some() || own.iter().any(|it| (it.witness(), it.outcome()) == (Witness::Run, Outcome::Succeeded));
    find(scheduled, &|outcome, ending| is_imposed(outcome) && !is_requeue(ending))
        .or_else(|| find(own, &|outcome, _| is_imposed(outcome) && completed.is_none()))
        .or_else(|| {
            find(scheduled, &|outcome, ending| outcome == Outcome::Running && ending.witness() == Witness::Kubernetes)
        })
        .or_else(|| find(scheduled, &|outcome, _| outcome == Outcome::Failed && forgiven.is_none()))
        .or_else(|| find(own, &|outcome, ending| outcome == Outcome::Failed && !(has_zero && may_be_a_helpers(ending))))
        .or_else(|| find(scheduled, &|_, ending| is_requeue(ending)))
        .or(completed)
        .or(forgiven.map(|(_, ending)| (Outcome::Succeeded, ending)))
        .or_else(|| find(own, &|outcome, _| outcome == Outcome::Succeeded))
        .or(zero.map(|ending| (Outcome::Succeeded, *ending)))
        .or_else(|| find(scheduled, &|outcome, _| outcome == Outcome::Running).filter(|_| scheduled.len() == 1))
}

/// Slurm calls a job OUT_OF_MEMORY, and hides its exit status, even if it was only a child that was killed.
fn outlived_its_oom_kill(endings: &[Ending], worked: Option<Time>, oom_kill: Option<Time>) -> bool {
    /// The kernel's line and the log's reach the agent apart by less than this.
    const APART: Duration = Duration::from_secs(2);
    let own = || endings.iter().filter(|ending| !is_schedulers(ending));
    let failures = || own().flat_map(|ending| &ending.failures);
    let is_oom = |failure: &Failure| failure.fault.as_ref().is_some_and(|it| it.kind() == Kind::HostOutOfMemory);
    !failures().any(|failure| failure.fatal && !failure.survived)
        && (failures().any(|failure| failure.survived && is_oom(failure))
            || own().any(|ending| ending.outcome() == Outcome::Succeeded)
            || oom_kill.is_some_and(|time| worked > Some(time + APART)))
}
