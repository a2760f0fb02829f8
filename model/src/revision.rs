//! How a fault's revision is counted, and which of two snapshots wins.
//!
//! Any reader of a stream must reach the same number at the same place, so each step is arithmetic on the last.

use faultline_proto::Fault;

/// Even, so that the snapshot of an unfinished line can take the odd number below.
const STEP: u64 = 2;
/// Above any revision that lines can reach, and exact in JSON even once it is [`placed`].
const SEALED: u64 = 1 << 50;

/// After one more line has changed the fault.
pub fn after_line(revision: u64) -> u64 {
    revision + STEP
}

/// For a line that has not ended yet, so that the whole line outranks it.
pub fn before_line_ends(revision: u64) -> u64 {
    revision - 1
}

/// For a fault that ended because its next occurrence was written much later. A reader that meets both occurrences
/// as backlog cannot know that, and counts both under one id, so the shorter account has to outrank the longer.
pub fn sealed(revision: u64) -> u64 {
    SEALED - revision
}

/// Readers of a shared log that have come equally far tie, so the one that knows the most is put ahead.
pub fn placed(revision: u64, happened_here: bool, knows_the_writer: bool) -> u64 {
    revision.saturating_mul(4) + 2 * u64::from(happened_here) + u64::from(knows_the_writer)
}

/// For a kernel's fault that carries on a device's, which had reached `before`.
pub fn continued(before: u64, revision: u64) -> u64 {
    before + 1 + revision
}

/// Of two snapshots with one id, the greater wins: the higher revision, then the reader that knew the
/// node's driver, then the earlier time. So the order in which readers of a shared log report does not matter.
pub fn precedence(fault: &Fault) -> u128 {
    let earliness = (i64::MAX - fault.at().micros().max(0)).unsigned_abs();
    u128::from(fault.revision) << 64 | u128::from(!fault.driver_version.is_empty()) << 63 | u128::from(earliness)
}
