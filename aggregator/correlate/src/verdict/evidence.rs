//! The evidence that does not depend on the explanation: who told the outcome, what else was seen, and what could not be.

use faultline_proto::{Blame, Outcome, Witness, text::counted};

use super::{
    attempt::SLACK,
    case::{Case, Explanation},
    words::{relative, span},
};
use crate::roles::{is_echo, is_the_nodes_trouble};

const MOST_ASIDES: usize = 3;

pub(super) fn context(case: &Case, explanation: &Explanation) -> Vec<String> {
    let attempt = case.attempt;
    let has_failed = explanation.blame != Blame::None;
    let mut evidence = Vec::from_iter(witness(case));
    if let Some(first) = attempt.reports.iter().find(|fault| is_echo(fault)).filter(|_| explanation.victims.count > 0) {
        let wait = explanation.cause.filter(|cause| !is_echo(cause)).map(|cause| first.at().since(cause.at()));
        if let Some(wait) = wait.filter(|wait| wait.as_secs() > 0) {
            evidence.push(format!("The first collective operation failed {} after that.", span(wait)));
        }
    }
    let unheeded = attempt.reports.first().filter(|first| !has_failed && !is_echo(first));
    if let Some(error) = unheeded.or(attempt.aside.as_ref()) {
        evidence.push(case.printed(error, &case.first_witness(error)) + " That did not end the job.");
    }
    if explanation.cause.is_none() && !matches!(case.outcome, Outcome::Succeeded | Outcome::Running) {
        let last =
            attempt.endings.iter().filter(|ending| !ending.last_words.is_empty()).max_by_key(|ending| ending.time);
        evidence.extend(last.map(|ending| format!("Its last line was: {}", ending.last_words)));
    }
    evidence.extend(of_the_nodes(case, explanation, has_failed));
    if has_failed {
        evidence.extend(doubts(case));
    }
    evidence
}

fn witness(case: &Case) -> Option<String> {
    let told = &case.attempt.told;
    let status = match (told.exit_code, told.signal.as_str()) {
        (_, signal) if !signal.is_empty() => format!(", with {signal}"),
        (Some(code), _) => format!(", with exit code {code}"),
        _ => String::new(),
    };
    let state = if told.state.is_empty() { case.outcome.name() } else { &told.state };
    told.outcome.filter(|outcome| *outcome == case.outcome && *outcome != Outcome::Running)?;
    Some(match told.witness {
        _ if told.was_hidden => {
            "Its script ended with exit code 0, but nothing had followed its launcher's failure.".into()
        }
        Witness::Sacct | Witness::Epilog => format!("Slurm reports {state}{status}."),
        Witness::Kubernetes => format!("Kubernetes reports {state}{status}."),
        Witness::Run => format!("`faultline run` saw it end{status}."),
        _ => return None,
    })
}

fn of_the_nodes(case: &Case, explanation: &Explanation, has_failed: bool) -> Vec<String> {
    let attempt = case.attempt;
    let trouble: Vec<_> = case.node_faults.iter().filter(|tied| is_the_nodes_trouble(tied.fault)).collect();
    let asides = trouble.iter().filter(|tied| explanation.cause.is_none_or(|cause| cause.id != tied.fault.id));
    let mut evidence = Vec::from_iter(asides.take(MOST_ASIDES).map(|tied| match has_failed {
        true => format!(
            "{} That was {} the job failed.",
            case.testimony(tied),
            relative(tied.fault.at(), attempt.failed_at)
        ),
        false => case.testimony(tied),
    }));
    let unseen = case.gaps.iter().filter(|gap| gap.hides_the_kernel_log()).map(|gap| gap.nodes.len());
    let seen = attempt.nodes().len() - unseen.sum::<usize>();
    if has_failed && trouble.is_empty() && seen > 0 && case.surroundings.saved.is_none() {
        let nodes = match attempt.nodes().as_slice() {
            [node] => node.clone(),
            all if all.len() == seen => format!("all {seen} of the job's nodes"),
            _ => format!("the {} that could be seen", counted(seen, "node")),
        };
        let period = span(attempt.timeout + SLACK);
        evidence.push(format!(
            "The kernel log of {nodes} shows no hardware or driver fault in the last {period} of the job."
        ));
    }
    let moment = if attempt.reports.is_empty() { "the job was last seen" } else { "the job failed" };
    evidence
        .extend(case.gaps.iter().map(|gap| format!("Provisional: {}.", gap.clause(Some((attempt.failed_at, moment))))));
    evidence
}

fn doubts(case: &Case) -> impl Iterator<Item = String> {
    let attempt = case.attempt;
    let is_live = case.surroundings.saved.is_none();
    let survival =
        attempt.survival().filter(|_| is_live && attempt.told.outcome.is_none() && case.outcome != Outcome::Running);
    [
        (is_live && case.may_have_unknown_nodes())
            .then(|| "Only its log tells where the job ran, so it may have had nodes that were not looked at.".into()),
        (is_live && attempt.reports.first().is_some_and(|first| first.time_estimated))
            .then(|| "The log was written before it was watched, so the time of the failure is an estimate.".into()),
        survival
            .map(|time| format!("The job still held its GPUs {} later, so it either hung or recovered.", span(time))),
    ]
    .into_iter()
    .flatten()
}
