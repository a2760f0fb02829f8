//! When an attempt ran, what its end cost, and when its verdict is ready to be sent.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use faultline_proto::Time;
use faultline_proto::{Blame, Ending, JobVerdict, NodeState, Outcome, Witness};

use super::attempts::is_final;
use crate::verdict::attempt::{Attempt, SLACK};

/// How long logs take to be read once the scheduler has ended the attempt.
const QUIET_WHEN_FINAL: Duration = Duration::from_secs(15);
/// A script can go on after its launcher has failed, which the next heartbeat shows.
const QUIET_WHEN_TOLD: Duration = Duration::from_secs(45);
/// A node that has not been heard for this long has been declared silent.
const LONGEST_WAIT: Duration = Duration::from_secs(240);

/// Whether something went wrong with the attempt, as far as is known. A job that merely vanished has not failed.
pub fn has_failed(verdict: &JobVerdict) -> bool {
    match verdict.outcome() {
        Outcome::Unknown | Outcome::Unspecified if verdict.first_cause.is_none() => false,
        Outcome::Failed | Outcome::NodeFailure => true,
        Outcome::Running | Outcome::Succeeded => false,
        _ => verdict.blame() != Blame::None,
    }
}

pub(super) fn add_cost(attempt: &Attempt, verdict: &mut JobVerdict) {
    let endings = || attempt.endings.iter();
    let is_schedulers = |ending: &&Ending| matches!(ending.witness(), Witness::Sacct | Witness::Kubernetes);
    let scheduled = || endings().filter(is_schedulers);
    let arrivals = attempt.stays.iter().map(|stay| stay.first_seen).chain(endings().map(|ending| ending.started));
    verdict.started = scheduled().filter_map(|ending| ending.started).min().or(arrivals.flatten().min());

    let end_of = |ending: &Ending| ending.time.filter(|_| is_final(ending));
    let told = scheduled().filter_map(end_of).max().or(endings().filter_map(end_of).min());
    verdict.ended = told.or(last_sign(attempt)).filter(|_| verdict.outcome() != Outcome::Running);

    let held = attempt
        .stays
        .iter()
        .flat_map(|stay| stay.processes.iter().flat_map(|process| &process.pcis).map(|pci| (&stay.node, pci)));
    let held = Some(held.collect::<BTreeSet<_>>().len() as u32).filter(|count| *count > 0);
    let granted = scheduled().filter_map(|ending| ending.gpu_count).max();
    verdict.gpu_count = granted.or(endings().filter_map(|ending| ending.gpu_count).max().max(held));

    if let (Some(started), Some(ended), Some(gpus)) = (verdict.started, verdict.ended, verdict.gpu_count) {
        verdict.gpu_hours_lost =
            has_failed(verdict).then(|| f64::from(gpus) * ended.since(started).as_secs_f64() / 3600.0);
    }
}

fn last_sign(attempt: &Attempt) -> Option<Time> {
    let told = attempt.endings.iter().filter_map(|ending| ending.time).max();
    told.max(attempt.last_seen()).max(attempt.fault_times.map(|(_, last)| last))
}

/// `latest` has the last heartbeat of each node with an agent. One after the end shows that the node has told all.
pub(super) fn is_settled(
    attempt: &Attempt,
    verdict: &JobVerdict,
    latest: &HashMap<String, NodeState>,
    now: Time,
) -> bool {
    let Some(ended) = verdict.ended else { return false };
    let quiet = match verdict.outcome() {
        _ if attempt.endings.iter().any(is_final) => QUIET_WHEN_FINAL,
        Outcome::Unknown | Outcome::Unspecified => SLACK,
        _ => QUIET_WHEN_TOLD,
    };
    let has_told_all = |node: &String| latest.get(node).is_none_or(|state| state.offline || state.at() > ended);
    let waited = now.since(ended);
    waited >= LONGEST_WAIT || (waited >= quiet && attempt.nodes().iter().all(has_told_all))
}
