//! Which pod a job's failure began in, and which it took along.

use faultline_proto::{Action, Ending, FailureRole, Fault, JobVerdict, Member, Occurrence, Outcome};

use super::POD;
use crate::verdict::{Attempt, MOST_VICTIMS, attempt::SLACK};

/// Kubernetes' word for a container that exited with 0.
const COMPLETED: &str = "Completed";

pub fn name_the_pods(attempt: &Attempt, verdict: &mut JobVerdict) {
    let pods = Vec::from_iter(attempt.endings.iter().filter_map(|life| Some((life.members.first()?, life))));
    let Some(first) = first(&pods, verdict.first_cause.as_ref()).filter(|_| verdict.action() != Action::None) else {
        return;
    };
    // A summary goes to receivers that are not told jobs' names.
    if pods.len() > 1 {
        verdict.evidence.insert(0, format!("It began in the pod {}, on {}.", first.id, first.node));
    }
    let is_over = verdict.outcome() != Outcome::Running;
    let Some(cause) = verdict.first_cause.as_mut() else { return };
    cause.details.insert(POD.into(), first.id.clone());
    cause.rank = cause.rank.or(first.rank);

    let unlisted = verdict.victim_count.saturating_sub(verdict.victims.len() as u64);
    let victims = &mut verdict.victims;
    victims.retain(|seen| (seen.rank, &seen.node) != (first.rank, &first.node));
    let has_gpus = |pod: &Member| pod.gpu_count != Some(0);
    for &(pod, life) in pods.iter().filter(|(pod, _)| is_over && unlisted == 0 && pod.id != first.id) {
        let was_running = life.state.is_empty() || life.state != COMPLETED && life.time >= Some(cause.at() - SLACK);
        let is_listed = |seen: &Occurrence| seen.node == pod.node && (pod.rank.is_none() || seen.rank == pod.rank);
        let has_same_fault = |own: &Fault| own.kind == cause.kind && own.details.get(POD) == Some(&pod.id);
        let is_victim = was_running && has_gpus(pod) >= has_gpus(first) && !attempt.reports.iter().any(has_same_fault);
        if is_victim && !victims.iter().any(is_listed) {
            let time = life.time.filter(|_| !life.state.is_empty());
            victims.push(Occurrence { time, rank: pod.rank, node: pod.node.clone(), ..Occurrence::default() });
        }
    }
    verdict.victim_count = unlisted + victims.len() as u64;
    victims.truncate(MOST_VICTIMS);
}

/// The pod of the first cause, or with none, the first to exit of its own accord.
fn first<'a>(pods: &[(&'a Member, &Ending)], cause: Option<&Fault>) -> Option<&'a Member> {
    let failed = |life: &Ending| life.failures.iter().any(|failure| failure.role() == FailureRole::Own);
    let pods = pods.iter().filter(|(pod, life)| cause.map_or(failed(life), |cause| cause.node == pod.node));
    let first = pods.min_by_key(|(pod, life)| {
        let has_its_rank = pod.rank.is_some() && cause.is_some_and(|cause| cause.rank == pod.rank);
        let is_named = cause.is_some_and(|cause| cause.details.get(POD) == Some(&pod.id) || cause.job_id() == pod.id);
        (!has_its_rank, !is_named, !failed(life), life.time)
    });
    first.map(|(pod, _)| *pod)
}
