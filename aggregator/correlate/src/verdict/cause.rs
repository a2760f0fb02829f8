//! Picks the first cause among the nodes' faults.

use std::time::Duration;

use faultline_model::{
    KindExt,
    kinds::{Area, Stops},
};
use faultline_proto::{Blame, Confidence, Fault, Kind, Outcome, Severity};

use super::{
    attempt::{Attempt, SLACK},
    outcome::is_imposed,
    ties::{SOON, Tie, Tied},
};
use crate::roles::{is_a_jobs_doing, is_echo, is_of_a_process, is_self_evident, is_the_nodes_trouble, is_wordless};

/// The kernel can log a fault after the job has tripped over it, and two nodes' clocks differ.
const LAG: Duration = Duration::from_secs(30);
/// Within this, neither of two events can be said to have come first.
pub(super) const AT_ONCE: Duration = Duration::from_secs(5);

/// The hardware's, driver's or node's fault that ended the job, if one did.
pub(super) fn node_cause<'a>(attempt: &Attempt, node_faults: &[Tied<'a>]) -> Option<Tied<'a>> {
    let could_be = |tied: &&Tied| {
        // A hang or a reset that follows a job's page fault is the page fault's doing.
        let provokes = |other: &Tied| {
            is_a_jobs_doing(other.fault)
                && (&other.fault.node, &other.fault.pci) == (&tied.fault.node, &tied.fault.pci)
                && (tied.fault.at() - SLACK..=tied.fault.at()).contains(&other.fault.at())
        };
        let is_provoked = || tied.fault.blame() != Blame::Hardware && node_faults.iter().any(provokes);
        tied.tie > Tie::Neighbour
            && is_the_nodes_trouble(tied.fault)
            && can_explain(tied, attempt)
            && is_timely(tied, attempt)
            && !is_provoked()
    };
    let candidates: Vec<Tied> = node_faults.iter().filter(could_be).copied().collect();
    let strongest = candidates.iter().map(|tied| confidence(tied, attempt)).max()?;
    let first = *candidates.iter().find(|tied| confidence(tied, attempt) == strongest)?;
    // Firmware times out on a GPU that is falling off the bus before the driver says that it has fallen.
    let is_deeper = |tied: &&Tied| {
        tied.fault.blame() == Blame::Hardware
            && tied.fault.node == first.fault.node
            && (first.fault.at()..=first.fault.at() + SOON).contains(&tied.fault.at())
    };
    Some(candidates.iter().find(is_deeper).copied().unwrap_or(first))
}

/// Whether a fault of this sort could end a job in the way that this one ended.
fn can_explain(tied: &Tied, attempt: &Attempt) -> bool {
    let (fault, lost) = (tied.fault, attempt.lost_nodes());
    let is_gpus = fault.kind().info().area != Area::Host;
    let is_of_the_host = fault.kind() == Kind::HostHardware;
    match attempt.reports.first().filter(|first| !is_echo(first)) {
        _ if fault.kind() == Kind::HostOutOfMemory => false,
        _ if attempt.told.outcome == Some(Outcome::NodeFailure) => {
            fault.severity() == Severity::Critical && (lost.is_empty() || lost.contains(&fault.node))
        }
        None => !attempt.worked_after(fault, if attempt.reports.is_empty() { AT_ONCE } else { SOON }),
        Some(first) if !is_of_a_process(first) => is_gpus || is_of_the_host,
        // The ranks that a dead GPU leaves waiting lose their connections.
        Some(first) if first.kind() == Kind::Network => {
            fault.kind() != Kind::Storage && !attempt.worked_after(fault, SOON)
        }
        Some(first) if first.kind() == Kind::Storage => fault.kind() == Kind::Storage && is_with(first, fault),
        Some(first) if is_wordless(first) => {
            (is_gpus || is_of_the_host) && is_with(first, fault) && lead(fault, attempt) <= SOON
        }
        // A broken GPU can give a wrong number, and no broken GPU makes a module go missing.
        Some(first) => {
            (first.kind(), first.blame()) == (Kind::Exception, Blame::Application)
                && tied.tie >= Tie::Gpu
                && is_with(first, fault)
                && lead(fault, attempt) <= SOON
                && !attempt.worked_after(fault, AT_ONCE)
        }
    }
}

/// Whether nothing shows a process and a fault to have been on different nodes or GPUs.
fn is_with(process: &Fault, fault: &Fault) -> bool {
    (process.node.is_empty() || process.node == fault.node)
        && process.rank.zip(fault.rank).is_none_or(|(own, its)| own == its)
}

/// How long before the job failed a fault was last seen.
fn lead(fault: &Fault, attempt: &Attempt) -> Duration {
    attempt.failed_at.since(fault.last_at())
}

fn is_timely(tied: &Tied, attempt: &Attempt) -> bool {
    let (fault, first) = (tied.fault, attempt.reports.first());
    let is_recent = lead(fault, attempt) <= SOON;
    match first {
        _ if attempt.told.outcome == Some(Outcome::NodeFailure) => {
            fault.at() <= attempt.last_at + LAG && fault.last_at() >= attempt.window().0
        }
        // A job that hangs is ended long after the fault at which it went quiet.
        None if attempt.told.outcome.is_some_and(is_imposed) => {
            let went_quiet =
                attempt.stall().is_some_and(|since| fault.at() <= since + SLACK && fault.last_at() + SOON >= since);
            let is_fatal = fault.severity() == Severity::Critical && fault.kind().info().stops == Stops::Device;
            Some(fault.at()) <= attempt.told.time
                && (tied.tie >= Tie::Gpu || went_quiet || is_fatal && (is_recent || tied.is_standing))
        }
        // A job that dies without a word was last seen some time before it died.
        None => fault.at() <= attempt.failed_at + SLACK && (tied.tie >= Tie::Gpu || lead(fault, attempt) <= SLACK),
        Some(first) if is_self_evident(first) => {
            let could_mislead = first.kind() == Kind::DeviceAssert || first.kind() == fault.kind();
            could_mislead && is_recent && fault.at() <= attempt.failed_at + AT_ONCE
        }
        Some(_) if fault.at() > attempt.failed_at + LAG => false,
        Some(first) if fault.last_at() < attempt.window().0 => {
            tied.tie >= Tie::Gpu || first.blame() != Blame::Application
        }
        Some(first) => is_recent || is_echo(first) || first.time_estimated || tied.is_standing || tied.tie >= Tie::Gpu,
    }
}

/// How sure it is that this fault ended the job.
pub(super) fn confidence(tied: &Tied, attempt: &Attempt) -> Confidence {
    let first = attempt.reports.first();
    if first.is_none() && attempt.told.outcome.is_some_and(is_imposed) {
        let is_lost = attempt.lost_nodes().contains(&tied.fault.node);
        return despite(&[tied.tie < Tie::Gpu && !is_lost, attempt.told.worked.is_none() && !is_lost]);
    }
    let waited = first.is_some_and(is_echo) && tied.fault.last_at() >= attempt.window().0;
    let doubts = [
        tied.tie == Tie::Reader,
        tied.tie == Tie::Node && !tied.fault.job_id().is_empty() && tied.fault.job_id() != attempt.job.id,
        tied.tie <= Tie::Node && lead(tied.fault, attempt) > SOON,
        !waited && lead(tied.fault, attempt) > SOON,
        first.is_some() && tied.fault.at() > attempt.failed_at + AT_ONCE,
        first.map_or(tied.tie < Tie::Process, |first| first.time_estimated || is_self_evident(first)),
        first.is_some_and(|first| first.kind() == Kind::Exception),
    ];
    despite(&doubts)
}

pub(super) fn despite(doubts: &[bool]) -> Confidence {
    match doubts.iter().filter(|doubt| **doubt).count() {
        0 => Confidence::High,
        1 => Confidence::Medium,
        _ => Confidence::Low,
    }
}

/// The driver's first record of the job's own mistake.
pub(super) fn kernel_witness<'a>(attempt: &Attempt, node_faults: &[Tied<'a>]) -> Option<Tied<'a>> {
    let waited = attempt.reports.first().is_some_and(is_echo);
    let is_witness = |tied: &&Tied| {
        let is_near = lead(tied.fault, attempt) <= SOON || (waited && tied.tie >= Tie::Gpu);
        tied.tie > Tie::Neighbour
            && is_a_jobs_doing(tied.fault)
            && tied.fault.kind() != Kind::HostOutOfMemory
            && (tied.tie >= Tie::Gpu || !attempt.reports.is_empty() || attempt.told.outcome.is_none())
            && is_near
            && tied.fault.at() <= attempt.failed_at + LAG
    };
    node_faults.iter().find(is_witness).copied()
}
