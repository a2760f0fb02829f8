//! The verdict on one job's saved logs, which may lack times and hosts.

use std::{collections::BTreeSet, time::Duration};

use faultline_model::Trusted;
use faultline_proto::{Ending, Event, Fault, Job, JobPresence, JobVerdict, Time, parse::short_host};

use super::{Attempt, NodeRecords, Surroundings, judge};
use crate::{conviction::Convictions, roles::is_harmful};

/// Stands for the host of a kernel log that names none.
const SOME_NODE: &str = "its node";
/// How long before its end a job is taken to have been on its nodes.
const LONGEST_JOB: Duration = Duration::from_secs(7 * 86_400);

/// `endings` has each log's last, and the kernel's faults are those of the job's nodes.
pub fn judge_saved(faults: Vec<Fault>, mut endings: Vec<Ending>, now: Time) -> JobVerdict {
    let (mut kernels, mut printed): (Vec<_>, Vec<_>) =
        faults.into_iter().partition(|fault| fault.trust().is_the_nodes());
    let failures = endings.iter().flat_map(|ending| &ending.failures).filter(|failure| !failure.survived);
    let dated = failures.clone().filter_map(|failure| failure.fault.as_ref()?.time).min();
    let has_ended = |ending: &&Ending| ending.outcome != 0;
    let dated = dated.or(endings.iter().filter(has_ended).filter_map(|ending| ending.time).max());
    // With no time to compare, the kernel's last trouble is taken to have come as the job ended.
    let last_line = endings.iter().filter_map(|ending| ending.time).max();
    let last_trouble = kernels.iter().filter(|fault| is_harmful(fault)).filter_map(|fault| fault.time).max();
    let end = dated.or(last_line.max(last_trouble)).unwrap_or(now);
    let is_assumed = kernels.iter().any(|fault| is_harmful(fault) && (dated.is_none() || fault.time.is_none()));

    let undated: BTreeSet<String> =
        kernels.iter().chain(&printed).filter(|it| it.time.is_none()).map(|it| it.id.clone()).collect();
    for fault in kernels.iter_mut().chain(&mut printed) {
        fault.time.get_or_insert(end);
    }
    for ending in &mut endings {
        // Every fault of a log that was read to its end is accounted for.
        ending.time = printed.iter().map(|fault| fault.time).chain([ending.time, Some(end)]).max().flatten();
        for fault in ending.failures.iter_mut().filter_map(|failure| failure.fault.as_mut()) {
            fault.time.get_or_insert(end);
            fault.time_estimated = is_assumed;
        }
    }

    let named = endings.iter().flat_map(|ending| &ending.nodes).chain(printed.iter().map(|fault| &fault.node));
    let mut nodes: BTreeSet<String> = named.filter(|node| !node.is_empty()).cloned().collect();
    let only = nodes.first().filter(|_| nodes.len() == 1).cloned().unwrap_or(SOME_NODE.into());
    for fault in &mut kernels {
        let known = nodes.iter().find(|node| short_host(node) == short_host(&fault.node));
        fault.node = if fault.node.is_empty() { only.clone() } else { known.unwrap_or(&fault.node).clone() };
    }
    nodes.extend(kernels.iter().map(|fault| fault.node.clone()));

    let job = endings.iter().find_map(|ending| ending.job.clone()).unwrap_or_default();
    let mut attempt = Attempt::new(job.clone(), Vec::new(), printed, endings);
    let (first_seen, last_seen) = (Some(end - LONGEST_JOB), Some(attempt.last_at.max(end)));
    let stay = |node| JobPresence { node, first_seen, last_seen, ..JobPresence::default() };
    attempt.stays = nodes.into_iter().map(stay).collect();
    let has_kernel_log = !kernels.is_empty();
    let around =
        NodeRecords::from_iter(kernels.into_iter().map(Event::Fault)).around(&attempt, &Convictions::default(), now);
    let mut verdict = judge(&attempt, &Surroundings { saved: Some(has_kernel_log), ..around });

    if is_assumed {
        verdict
            .evidence
            .push("The logs' times cannot be compared, so the kernel's last fault may be from another day.".into());
    }
    verdict.job = Some(job).filter(|job| *job != Job::default());
    verdict.time = verdict.time.filter(|_| dated.is_some());
    verdict.nodes.retain(|stay| stay.node != SOME_NODE);
    verdict.nodes.iter_mut().for_each(|stay| (stay.first_seen, stay.last_seen) = (None, None));
    verdict.suspect_nodes.retain(|node| node != SOME_NODE);
    for fault in verdict.timeline.iter_mut().chain(&mut verdict.first_cause) {
        if fault.time == Some(end)
            && (dated.is_none() && !fault.trust().is_the_nodes()
                || undated.contains(&fault.id) && fault.trust().is_the_nodes())
        {
            fault.time = None;
        }
        if fault.node == SOME_NODE {
            fault.node.clear();
        }
        fault.time_estimated = false;
    }
    verdict
}
