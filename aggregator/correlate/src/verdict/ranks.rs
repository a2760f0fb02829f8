//! Which ranks failed, and which one the others were waiting for.

use std::collections::{BTreeMap, BTreeSet};

use faultline_model::Facts;
use faultline_proto::{Fault, Kind, Occurrence, parse::short_host};

use super::attempt::Attempt;
use crate::roles::is_echo;

/// More ranks than this that did not time out were killed by their launcher, not waited for.
const MOST_ABSENT_RANKS: usize = 2;
const MOST_ABSENT_NODES: usize = 2;
const MOST_RANKS: usize = 1 << 17;

/// Where each rank ran, and where those did that the job's launcher has named, which need not be all.
pub(super) struct Placement<'a>(BTreeMap<u32, &'a str>, BTreeMap<u32, &'a str>);

impl<'a> Placement<'a> {
    pub fn of(attempt: &'a Attempt) -> Self {
        let mut stays: Vec<_> = attempt.present_stays().collect();
        // Each step numbers its ranks anew, and the latest one counts.
        stays.sort_by_key(|stay| stay.first_seen);
        let ranks = stays
            .into_iter()
            .flat_map(|stay| stay.processes.iter().filter_map(|process| Some((process.rank?, stay.node.as_str()))));
        let told = attempt.silent.iter().filter_map(|failure| failure.fault.as_ref()).chain(&attempt.reports);
        let told = told.flat_map(|fault| &fault.occurrences).filter(|seen| !seen.node.is_empty());
        let named = told.filter_map(|seen| Some((seen.rank?, seen.node.as_str()))).collect();
        Self(ranks.collect(), named)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn of_rank(&self, rank: u32) -> Occurrence {
        let node = self.0.get(&rank).or(self.1.get(&rank)).copied().unwrap_or_default().to_owned();
        Occurrence { rank: Some(rank), node, ..Occurrence::default() }
    }

    /// Those who saw a fault, the first one first, with their nodes filled in.
    pub fn witnesses(&self, fault: &Fault) -> Vec<Occurrence> {
        let Fault { time, rank, pid, node, pci, .. } = fault;
        let first = Occurrence { time: *time, rank: *rank, pid: *pid, node: node.clone(), pci: pci.clone(), gpu: None };
        let is_listed = fault.occurrences.first().is_some_and(|seen| rank.is_none() || seen.rank == *rank);
        let mut all: Vec<_> = (!is_listed).then_some(first).into_iter().chain(fault.occurrences.clone()).collect();
        for (index, seen) in all.iter_mut().enumerate().filter(|(_, seen)| seen.node.is_empty()) {
            let placed = seen.rank.and_then(|rank| self.0.get(&rank).or(self.1.get(&rank)).copied());
            seen.node = placed.or((index == 0).then_some(node.as_str())).unwrap_or_default().to_owned();
        }
        all
    }
}

/// The ranks that failed, each once.
#[derive(Debug, Default)]
pub(super) struct Casualties {
    pub listed: Vec<Occurrence>,
    /// Larger than the list, where a fault's own list was cut.
    pub count: usize,
    /// A log showed further ranks waiting, without telling which.
    pub are_more: bool,
    pub all_timed_out: bool,
}

impl Casualties {
    /// All who waited and all who saw a fault that `counts`, but for `spared`.
    pub fn of(
        attempt: &Attempt,
        counts: impl Fn(&Fault) -> bool,
        spared: Option<&Occurrence>,
        placement: &Placement,
    ) -> Self {
        let identity =
            |seen: &Occurrence| (seen.rank, if seen.rank.is_some() { String::new() } else { seen.node.clone() });
        let mut known: BTreeSet<_> = spared.map(identity).into_iter().collect();
        let mut casualties = Self { all_timed_out: true, ..Self::default() };
        let mut unlisted = 0;
        for fault in &attempt.reports {
            let waiting = Vec::from_iter(fault.waiting_ranks().take(MOST_RANKS.saturating_sub(known.len())));
            casualties.are_more |= waiting.is_empty() && fault.peer_errors().is_some();
            if counts(fault) && (waiting.is_empty() || !is_echo(fault)) {
                unlisted += unlisted_ranks(fault);
            }
            let is_timeout = fault.kind() == Kind::CollectiveTimeout;
            let witnesses = if counts(fault) { placement.witnesses(fault) } else { Vec::new() };
            let witnesses = witnesses.into_iter().map(|seen| (seen, is_timeout));
            let timed_out = is_timeout || fault.timeout().is_some();
            let waiting = waiting.into_iter().map(|rank| (placement.of_rank(rank), timed_out));
            for (seen, timed_out) in witnesses.chain(waiting).filter(|(seen, _)| known.insert(identity(seen))) {
                casualties.all_timed_out &= timed_out;
                casualties.listed.push(seen);
            }
        }
        // A line with no rank on it most likely comes from a rank that is counted already.
        let ranked = casualties.listed.iter().chain(spared).filter(|seen| seen.rank.is_some());
        let ranked: BTreeSet<String> = ranked.map(|seen| seen.node.clone()).collect();
        casualties.listed.retain(|seen| {
            seen.rank.is_some() || ranked.is_empty() || !(seen.node.is_empty() || ranked.contains(&seen.node))
        });
        casualties.count = casualties.listed.len() + unlisted;
        casualties
    }

    /// Adds the ranks that exited or were stopped without a word.
    pub fn with_silent(mut self, attempt: &Attempt, spared: &Occurrence, placement: &Placement) -> Self {
        let spoke = attempt.reports.iter().flat_map(|fault| placement.witnesses(fault));
        let mut known: BTreeSet<_> =
            spoke.chain(self.listed.clone()).map(|seen| seen.rank).chain([spared.rank, None]).collect();
        // With no rank to its name, the first to fail could be any of them.
        let silent =
            attempt.silent.iter().filter_map(|failure| failure.fault.as_ref()).filter(|_| spared.rank.is_some());
        for fault in silent {
            let listed = fault.waiting_ranks().take(MOST_RANKS).map(|rank| placement.of_rank(rank));
            for seen in placement.witnesses(fault).into_iter().chain(listed).filter(|seen| known.insert(seen.rank)) {
                (self.count, self.all_timed_out) = (self.count + 1, false);
                self.listed.push(seen);
            }
        }
        self
    }

    pub fn are_ranks(&self) -> bool {
        self.listed.iter().any(|seen| seen.rank.is_some())
    }
}

fn unlisted_ranks(fault: &Fault) -> usize {
    let listed = fault.occurrences.iter().filter_map(|seen| seen.rank).collect::<BTreeSet<_>>().len();
    fault.rank_count().unwrap_or_default().min(MOST_RANKS).saturating_sub(listed)
}

/// Who the others were waiting for.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Absentees {
    pub ranks: Vec<u32>,
    pub nodes: Vec<String>,
    /// The job's own error names them, so they need not be inferred.
    pub are_named: bool,
}

/// The few that stayed quiet while all the others timed out.
pub(super) fn absentees(attempt: &Attempt, placement: &Placement, waiting: &Casualties) -> Option<Absentees> {
    let nodes = attempt.known_nodes();
    let is_host = |node: &str, host: &str| short_host(node) == short_host(host);
    let peer = attempt.reports.iter().find_map(|fault| fault.peer());
    if let Some(node) = peer.and_then(|peer| nodes.iter().find(|node| is_host(node, peer))) {
        return Some(Absentees { nodes: vec![(*node).to_owned()], are_named: true, ..Absentees::default() });
    }
    // A rank that is merely missing from a list that was cut is not absent.
    if waiting.count > waiting.listed.len() || !waiting.all_timed_out {
        return None;
    }
    let heard: BTreeSet<u32> = waiting.listed.iter().filter_map(|seen| seen.rank).collect();
    let absent: Vec<u32> = match heard.last() {
        Some(&highest) if placement.0.is_empty() && highest as usize <= heard.len() => {
            (0..highest).filter(|rank| !heard.contains(rank)).collect()
        }
        _ if placement.0.is_empty() => placement.1.keys().copied().filter(|rank| !heard.contains(rank)).collect(),
        _ => placement.0.keys().copied().filter(|rank| !heard.contains(rank)).collect(),
    };
    if (1..=MOST_ABSENT_RANKS).contains(&absent.len()) && heard.len() >= 2 * absent.len() {
        let nodes: BTreeSet<&str> =
            absent.iter().filter_map(|rank| placement.0.get(rank).or(placement.1.get(rank)).copied()).collect();
        let nodes = nodes.into_iter().map(str::to_owned).collect();
        return Some(Absentees { ranks: absent, nodes, are_named: false });
    }
    let heard: BTreeSet<&str> = waiting.listed.iter().map(|seen| seen.node.as_str()).collect();
    let quiet: Vec<String> = nodes.difference(&heard).map(|node| (*node).to_owned()).collect();
    let are_few = (1..=MOST_ABSENT_NODES).contains(&quiet.len()) && heard.len() >= 2 * quiet.len();
    (are_few && !heard.contains("")).then(|| Absentees { nodes: quiet, ..Absentees::default() })
}
