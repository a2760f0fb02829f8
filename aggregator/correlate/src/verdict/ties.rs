//! What ties each of the nodes' faults to the job.

use std::{collections::BTreeSet, time::Duration};

use faultline_model::{Subject, Trusted};
use faultline_proto::{Fault, Severity};

use super::{
    Surroundings,
    attempt::{Attempt, SLACK},
    gaps::went_down,
};
use crate::roles::is_a_jobs_doing;

/// A rank that is computing notices a broken GPU within this.
pub(super) const SOON: Duration = Duration::from_secs(60);

/// What connects a node's fault with the job, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tie {
    /// It was on a GPU that the job did not use.
    Neighbour,
    /// It was on the node that read the job's log.
    Reader,
    Node,
    Gpu,
    Process,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Tied<'a> {
    pub fault: &'a Fault,
    pub tie: Tie,
    /// The GPU still needed action for it when the job failed.
    pub is_standing: bool,
}

/// The faults on the job's nodes while it was there, oldest first.
pub(super) fn node_faults<'a>(attempt: &'a Attempt, surroundings: &'a Surroundings) -> Vec<Tied<'a>> {
    let known_nodes = attempt.known_nodes();
    let mut seen = BTreeSet::new();
    let faults = surroundings.standing.iter().chain(&attempt.attributed).chain(&surroundings.faults);
    let mut tied: Vec<Tied> = faults
        .filter(|fault| fault.trust().is_the_nodes() && seen.insert(&fault.id))
        .filter_map(|fault| {
            let is_standing = surroundings.standing.iter().any(|standing| standing.id == fault.id);
            let takes_the_node_down =
                || fault.severity() == Severity::Critical && went_down(&fault.node, fault.at(), attempt, surroundings);
            let tie = match tie(fault, is_standing, attempt, &known_nodes)? {
                Tie::Neighbour if takes_the_node_down() => Tie::Node,
                tie => tie,
            };
            Some(Tied { fault, tie, is_standing })
        })
        .collect();
    tied.sort_by_key(|tied| (tied.fault.time, &tied.fault.id));
    tied
}

fn tie(fault: &Fault, is_standing: bool, attempt: &Attempt, known_nodes: &BTreeSet<&str>) -> Option<Tie> {
    if attempt.attributed.iter().any(|own| own.id == fault.id) {
        return Some(Tie::Process);
    }
    let is_anothers = !fault.job_id().is_empty() && !attempt.ids().any(|id| id == fault.job_id());
    if is_anothers && is_a_jobs_doing(fault) {
        return None;
    }
    let stays: Vec<_> = attempt.present_stays_on(&fault.node).collect();
    let during = stays.iter().filter(|stay| {
        stay.last_seen >= Some(fault.at() - SLACK) && (is_standing || stay.first_seen <= Some(fault.last_at() + SOON))
    });
    let during: Vec<_> = during.collect();
    if during.is_empty() && !stays.is_empty() {
        return None;
    }
    let held = during.iter().flat_map(|stay| &stay.processes).flat_map(|process| &process.pcis);
    let gpus: Vec<&String> = held.collect();
    let is_of_one_gpu = matches!(Subject::of(fault), Subject::Gpu { pci, .. } if !pci.is_empty())
        && !faultline_model::xid::is_of_a_switch(fault.xid);
    let is_named = || attempt.reports.iter().any(|own| (&own.node, &own.pci) == (&fault.node, &fault.pci));
    // A GPU that broke under an earlier job can since have been given to this one.
    let arrived = during.iter().filter_map(|stay| stay.first_seen).min().unwrap_or(attempt.window().0);
    let was_anothers = is_anothers && arrived <= fault.last_at();
    Some(if is_of_one_gpu && (gpus.contains(&&fault.pci) || is_named()) {
        Tie::Gpu
    } else if is_of_one_gpu && (!gpus.is_empty() || was_anothers) {
        Tie::Neighbour
    } else if known_nodes.contains(fault.node.as_str()) {
        Tie::Node
    } else {
        Tie::Reader
    })
}
