//! Says how a job ended, and why. Everything here is pure.

mod attempt;
mod case;
mod cause;
mod evidence;
mod failures;
mod gaps;
mod needs;
mod outcome;
mod process;
mod ranks;
mod records;
mod saved;
#[cfg(test)]
mod tests;
mod ties;
mod unexplained;
mod words;

use std::collections::HashMap;

use faultline_proto::{Action, Blame, Confidence, Event, Fault, JobVerdict, NodeState, Outcome, Time};

pub use self::{
    attempt::Attempt,
    records::{JobRecords, NodeRecords, Records, Sought, brief, has_failed, ids_of, lead, spellings},
    saved::judge_saved,
};
use self::{
    case::{Case, Explanation},
    gaps::Gap,
    ranks::Placement,
    words::{headline, several},
};
use crate::{
    conviction::Convictions,
    incidents,
    roles::{is_echo, is_harmful, is_of_a_process, is_self_evident},
};

const MOST_VICTIMS: usize = 1000;
const MOST_TIMELINE: usize = 200;

/// What went on around an attempt, on [`Attempt::nodes`].
#[derive(Debug, Clone, Default)]
pub struct Surroundings {
    /// The kernel's and the devices' faults in [`Attempt::window`].
    pub faults: Vec<Fault>,
    /// The faults for which a GPU still needed action when the job failed.
    pub standing: Vec<Fault>,
    /// Each node's history from its last events before the window, oldest first.
    pub history: HashMap<String, Vec<Event>>,
    /// Each node's latest heartbeat.
    pub latest: HashMap<String, NodeState>,
    pub convictions: Convictions,
    pub now: Time,
    /// Set where saved logs are all there is, to whether a kernel's is among them.
    pub saved: Option<bool>,
}

pub fn judge(attempt: &Attempt, surroundings: &Surroundings) -> JobVerdict {
    let outcome = attempt.outcome(surroundings.saved.is_none().then_some(surroundings.now));
    // Nothing that went unseen could change a success.
    let has_gaps = surroundings.saved.is_none() && outcome != Outcome::Succeeded;
    let case = Case {
        attempt,
        surroundings,
        outcome,
        node_faults: ties::node_faults(attempt, surroundings),
        gaps: if has_gaps { gaps::gaps(attempt, surroundings) } else { Vec::new() },
        placement: Placement::of(attempt),
    };
    let mut explanation = case.explanation();
    weigh_versions(&mut explanation, &case);
    weigh_gaps(&mut explanation, &case.gaps);
    let lacks_kernel_log = surroundings.saved == Some(false) && could_be_a_gpus(&explanation);
    let provisional = !case.gaps.is_empty() || lacks_kernel_log;
    let mut evidence =
        [std::mem::take(&mut explanation.evidence), evidence::context(&case, &explanation), attempt.notes.clone()]
            .concat();
    if lacks_kernel_log {
        explanation.confidence = explanation.confidence.min(Confidence::Medium);
        evidence.push("Provisional: these logs hold no fault from a kernel. Give the nodes' kernel logs too.".into());
    }
    let has_failed = explanation.action != Action::None;
    let sequel = if has_failed { words::sequel(outcome) } else { "" };
    let summary = [&headline(explanation.blame, provisional), &explanation.account, sequel, &explanation.advice];
    let (timeline, timeline_count) = timeline(&case, explanation.cause);
    explanation.victims.listed.truncate(MOST_VICTIMS);
    let has_signal = outcome == Outcome::Failed && attempt.told.signal.is_empty();
    JobVerdict {
        job: Some(attempt.job.clone()),
        outcome: outcome.into(),
        exit_code: attempt.told.exit_code,
        signal: if has_signal { &attempt.signal } else { &attempt.told.signal }.clone(),
        blame: explanation.blame.into(),
        action: explanation.action.into(),
        confidence: explanation.confidence.into(),
        provisional,
        summary: Vec::from_iter(summary.into_iter().filter(|part| !part.is_empty())).join(" "),
        evidence,
        first_cause: first_cause(&explanation),
        victims: explanation.victims.listed,
        victim_count: explanation.victims.count as u64,
        suspect_nodes: explanation.suspects,
        nodes: attempt.stays.clone(),
        timeline,
        timeline_count,
        time: has_failed.then_some(attempt.failed_at),
        ..JobVerdict::default()
    }
}

/// The cause, under the rank that failed first.
fn first_cause(explanation: &Explanation) -> Option<Fault> {
    let mut cause = explanation.cause?.clone();
    if let Some(first) = &explanation.first {
        cause.rank = first.rank;
        cause.node.clone_from(&first.node);
    }
    Some(cause)
}

/// Whether a fault that only a kernel log shows could lie under it.
fn could_be_a_gpus(explanation: &Explanation) -> bool {
    let is_its_own =
        |cause: &Fault| is_self_evident(cause) || is_of_a_process(cause) && explanation.blame != Blame::Unknown;
    explanation.blame != Blame::None && !explanation.cause.is_some_and(is_its_own)
}

/// Only the version test convicts a driver, a kernel or a batch.
fn weigh_versions(explanation: &mut Explanation, case: &Case) {
    let Some(cause) = explanation.cause else { return };
    let history = case.surroundings.history.get(&cause.node);
    let state = history.and_then(|events| gaps::state_at(events, cause.at()));
    let Some(conviction) = incidents::convicted(cause, state, &case.surroundings.convictions) else { return };
    explanation.evidence.push(conviction.evidence());
    if !conviction.is_proven {
        return;
    }
    // Some of a bad version's faults would have happened on any other.
    if explanation.blame != conviction.blame() {
        (explanation.blame, explanation.confidence) =
            (conviction.blame(), explanation.confidence.min(Confidence::Medium));
    }
    explanation.account += &format!(" Such faults follow {} across the fleet.", conviction.name());
    if explanation.action.is_for_the_node() {
        explanation.advice += &format!(" {}", conviction.advice());
    } else {
        explanation.action = Action::FixEnvironment;
        explanation.advice = format!("Resubmit on nodes without {}, and see `faultline drivers`.", conviction.name());
    }
}

/// The job is blamed only for want of another cause, so only when every node could have shown one.
fn weigh_gaps(explanation: &mut Explanation, gaps: &[Gap]) {
    let Some(gap) = gaps.first() else { return };
    if explanation.blame == Blame::None || explanation.cause.is_some_and(is_of_a_process) {
        explanation.confidence = explanation.confidence.min(Confidence::Medium);
    } else if explanation.blame == Blame::Application && gap.hides_the_kernel_log() {
        (explanation.blame, explanation.action, explanation.confidence) =
            (Blame::Unknown, Action::RestartJob, Confidence::Low);
        explanation.account += &format!(" That is usually the job's doing, but {}.", gap.clause(None));
        explanation.advice = format!("Check {} before blaming the job.", several(&gap.nodes));
        explanation.suspects.clone_from(&gap.nodes);
    } else if explanation.suspects.is_empty() {
        explanation.confidence = explanation.confidence.min(Confidence::Medium);
        explanation.account += &format!(" A cause may be unseen, as {}.", gap.clause(None));
    } else if let Some(gap) = gaps.iter().find(|gap| !explanation.suspects.starts_with(&gap.nodes)) {
        explanation.account += &format!(" Also, {}.", gap.clause(None));
    }
}

/// The first cause always has a place. The others get theirs by how much they tell, and then by time.
fn timeline(case: &Case, cause: Option<&Fault>) -> (Vec<Fault>, u64) {
    let mut faults: Vec<&Fault> = case.node_faults.iter().map(|tied| tied.fault).chain(&case.attempt.reports).collect();
    let is_cause = |fault: &Fault| cause.is_some_and(|cause| std::ptr::eq(cause, fault));
    // An exception, a signal or a peer's echo is no fault.
    faults.retain(|fault| !fault.id.is_empty());
    faults.sort_by_key(|fault| (!is_cause(fault), !is_harmful(fault), is_echo(fault), fault.time));
    let all = faults.len() as u64;
    faults.truncate(MOST_TIMELINE);
    faults.sort_by_key(|fault| (fault.time, fault.line));
    (faults.into_iter().cloned().collect(), all)
}
