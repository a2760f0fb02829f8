//! The bounds that agents keep to and the aggregator enforces.

use std::time::Duration;

/// One gRPC message to the aggregator.
pub const MESSAGE_BYTES: usize = 4 << 20;
/// One gRPC message from the aggregator.
pub const RESPONSE_BYTES: usize = 128 << 20;
/// A message of an import or an export is closed at this size. With its last event it still fits the 1 MiB that nginx
/// allows by default.
pub const HISTORY_MESSAGE_BYTES: usize = 768 << 10;
/// One encoded fault, node state, sample or job presence.
pub const RECORD_BYTES: usize = 128 << 10;
/// Records of all sorts in one batch.
pub const BATCH_RECORDS: usize = 5000;
/// A node's name, a fault's id, and a label's key or value.
pub const NAME_BYTES: usize = 253;
/// Labels on one node.
pub const LABELS: usize = 64;
/// How often an agent repeats its node's state, by default.
pub const HEARTBEAT: Duration = Duration::from_secs(30);
