//! The one place that answers "is this the same event?".
//!
//! A GPU's firmware fails, the driver asks for a reset, the job's kernel fails to launch, and ten minutes later its
//! other ranks time out. That is one incident. The alert rules ask a [`Grouping`] about each fault as it comes, a
//! verdict starts from its job's [`last`] incident, and a [`Collector`] makes the records that are stored and counted.

mod collector;
mod grouping;
mod setting;
#[cfg(test)]
mod tests;

use std::time::Duration;

use faultline_model::{Facts, KindExt, kinds::Area};
use faultline_proto::{Fault, Incident};

pub use self::{
    collector::{Collector, Judged},
    grouping::{Grouping, Membership, Role},
    setting::{convicted, place},
};
use crate::roles::is_echo;

/// How long one failure takes to spread through a node's logs and a job's ranks.
pub const SPREAD: Duration = Duration::from_mins(2);
/// A part that goes on complaining within this has not failed anew.
const UNMENDED: Duration = Duration::from_hours(1);
/// No fault joins an incident later than this, unless it prints a longer timeout or a verdict ties it there.
pub const REACH: Duration = UNMENDED;
/// PyTorch's default for NCCL. A rank can reach a collective operation late, so no shorter wait is believed.
const SHORTEST_WAIT: Duration = Duration::from_mins(10);
/// The longest of the usual defaults.
const UNSTATED_WAIT: Duration = Duration::from_mins(30);
const LONGEST_WAIT: Duration = Duration::from_hours(24);

/// Whether it counts in a fleet's rates. A job's own exception or signal never does, whatever echoes it brought.
pub fn is_interruption(incident: &Incident) -> bool {
    let is_a_faults = incident.cause.as_ref().is_some_and(|cause| cause.kind().info().area != Area::Ending);
    is_a_faults && !incident.survived && !incident.in_maintenance
}

/// How long the ranks of a job with these faults wait for each other.
pub fn wait<'a>(faults: impl IntoIterator<Item = &'a Fault>) -> Duration {
    let waits = faults.into_iter().filter_map(|fault| fault.timeout().or(is_echo(fault).then_some(UNSTATED_WAIT)));
    waits.max().unwrap_or_default().clamp(SHORTEST_WAIT, LONGEST_WAIT)
}

/// Takes the faults of one job's last incident out of all its faults, and gives them oldest first.
pub fn last(faults: &mut Vec<Fault>) -> Vec<Fault> {
    // A backlog's faults share their file's time, so the line tells their order.
    faults.sort_by(|a, b| (a.time, &a.path, a.line, &a.id).cmp(&(b.time, &b.path, b.line, &b.id)));
    let (mut start, mut latest) = (0, None);
    for (index, fault) in faults.iter().enumerate() {
        if latest.is_some_and(|latest| fault.at() > latest + reach_in_job(fault)) {
            start = index;
        }
        latest = latest.max(Some(fault.last_at()));
    }
    faults.split_off(start)
}

/// How long after its job's previous fault a fault still belongs with it. A timeout reaches over the whole wait.
fn reach_in_job(fault: &Fault) -> Duration {
    if is_echo(fault) { wait([fault]) + SPREAD } else { SPREAD }
}
