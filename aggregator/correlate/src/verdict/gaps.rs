//! The job's nodes that could not be seen, on which a cause may be hiding.

use std::{collections::BTreeMap, time::Duration};

use faultline_model::source::{SPOOL, reads_kernel_log};
use faultline_proto::{Event, NodeState, Time, limits::HEARTBEAT};

use super::{
    Surroundings,
    attempt::{Attempt, SLACK},
    words::{relative, several},
};

/// A node that crashes at the moment of the failure is running its kernel again within this.
const REBOOT: Duration = Duration::from_secs(180);
/// A node that has missed this many heartbeats is silent, even if no alert says so yet.
const MISSED_HEARTBEATS: u32 = 3;
/// A fault that takes its node down does so within this.
const TAKES_DOWN: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    Rebooted,
    Silent,
    Left,
    Blind,
    Unwatched,
    /// Another of its sources had failed, such as the one that reads the GPUs or the jobs' logs.
    PartlyBlind,
}

/// The nodes with one sort of trouble.
#[derive(Debug, Clone)]
pub(super) struct Gap {
    pub trouble: Trouble,
    pub nodes: Vec<String>,
    /// When the first of them went away.
    pub time: Option<Time>,
}

impl Gap {
    /// Whether the nodes went away, which ends a job by itself.
    pub fn is_a_loss(&self) -> bool {
        self.trouble <= Trouble::Left
    }

    /// Whether even a GPU that fell off the bus could have gone unseen.
    pub fn hides_the_kernel_log(&self) -> bool {
        self.trouble < Trouble::PartlyBlind
    }

    /// As in "n17 rebooted". With `moment`, it adds "9 min before" that.
    pub fn clause(&self, moment: Option<(Time, &str)>) -> String {
        let nodes = several(&self.nodes);
        let when = self.time.zip(moment).map(|(time, (then, what))| format!(" {} {what}", relative(time, then)));
        let when = when.unwrap_or_default();
        match self.trouble {
            Trouble::Rebooted => format!("{nodes} rebooted{when}"),
            Trouble::Silent => format!("{nodes} went silent{when}"),
            Trouble::Left => format!("{nodes} shut down{when}"),
            Trouble::Blind => format!("the kernel log of {nodes} could not be read"),
            Trouble::Unwatched => format!("no agent has reported from {nodes}"),
            Trouble::PartlyBlind => format!("one of the agent's sources had failed on {nodes}"),
        }
    }
}

/// The gaps, the most telling first.
pub(super) fn gaps(attempt: &Attempt, surroundings: &Surroundings) -> Vec<Gap> {
    let mut gaps = BTreeMap::<Trouble, Gap>::new();
    for node in attempt.nodes() {
        let events = surroundings.history.get(&node).map_or(&[][..], Vec::as_slice);
        let latest = surroundings.latest.get(&node);
        let lost = loss(&node, events, latest, attempt, surroundings.now).map(|(trouble, time)| (trouble, Some(time)));
        if let Some((trouble, time)) = lost.or_else(|| Some((blindness(events, latest, attempt.failed_at)?, None))) {
            let gap = gaps.entry(trouble).or_insert(Gap { trouble, nodes: Vec::new(), time });
            gap.nodes.push(node);
            gap.time = gap.time.min(time);
        }
    }
    gaps.into_values().collect()
}

fn states(events: &[Event]) -> impl DoubleEndedIterator<Item = &NodeState> + Clone {
    events.iter().filter_map(|event| if let Event::Node(state) = event { Some(state) } else { None })
}

/// The node's state at that moment, or its first one.
pub(super) fn state_at(events: &[Event], time: Time) -> Option<&NodeState> {
    states(events).rfind(|state| state.at() <= time).or_else(|| states(events).next())
}

fn loss(
    node: &str,
    events: &[Event],
    latest: Option<&NodeState>,
    attempt: &Attempt,
    now: Time,
) -> Option<(Trouble, Time)> {
    let arrived = attempt.present_stays_on(node).filter_map(|stay| stay.first_seen).min();
    let since = arrived.unwrap_or_default().max(attempt.window().0);
    let until = attempt.failed_at + if attempt.reports.is_empty() { SLACK } else { HEARTBEAT };

    let known = states(events).filter(|state| !state.boot_id.is_empty());
    let mut boots =
        known.clone().zip(known.skip(1)).filter(|(old, new)| old.boot_id != new.boot_id).map(|(_, new)| new.at());
    if let Some(time) = boots.find(|time| (since..=attempt.failed_at + REBOOT).contains(time)) {
        return Some((Trouble::Rebooted, time));
    }
    let is_back_by = |gone: Time| states(events).any(|state| state.at() > gone && state.at() < since && !state.offline);
    let departure = events.iter().find_map(|event| {
        match event {
            Event::Silence(silence) => Some((Trouble::Silent, silence.last_seen.unwrap_or(event.at()), event.at())),
            Event::Node(state) if state.offline => Some((Trouble::Left, state.at(), state.at())),
            _ => None,
        }
        .filter(|&(_, time, noted)| time <= until && !is_back_by(noted))
    });
    let heard = latest.filter(|state| !state.offline).map(NodeState::at);
    let overdue = heard.filter(|heard| *heard <= until && now.since(*heard) > HEARTBEAT * MISSED_HEARTBEATS);
    departure.map(|(trouble, time, _)| (trouble, time)).or(overdue.map(|heard| (Trouble::Silent, heard)))
}

/// An agent that regains a source reads what it missed, as long as the node has not rebooted.
fn blindness(events: &[Event], latest: Option<&NodeState>, failed_at: Time) -> Option<Trouble> {
    let Some(then) = state_at(events, failed_at).or(latest) else { return Some(Trouble::Unwatched) };
    let later = states(events).chain(latest).filter(|state| state.time >= then.time && state.boot_id == then.boot_id);
    if !later.clone().any(reads_kernel_log) {
        return Some(Trouble::Blind);
    }
    let stays_failed = |name: &str| later.clone().all(|state| state.failed_sources().any(|source| source.name == name));
    then.failed_sources()
        .any(|source| source.name != SPOOL && stays_failed(&source.name))
        .then_some(Trouble::PartlyBlind)
}

/// Whether a node went away under the job just as it had a fault at this time.
pub(super) fn went_down(node: &str, fault: Time, attempt: &Attempt, surroundings: &Surroundings) -> bool {
    let events = surroundings.history.get(node).map_or(&[][..], Vec::as_slice);
    let lost = loss(node, events, surroundings.latest.get(node), attempt, surroundings.now).map(|(_, time)| time);
    let given_up = attempt.endings.iter().filter(|ending| ending.lost_nodes.iter().any(|lost| lost == node));
    // A silence is dated by the last heartbeat before it, and a scheduler waits for minutes.
    lost.is_some_and(|time| (fault - 2 * HEARTBEAT..=fault + TAKES_DOWN).contains(&time))
        || given_up.filter_map(|ending| ending.time).any(|time| (fault..=fault + 2 * TAKES_DOWN).contains(&time))
}
