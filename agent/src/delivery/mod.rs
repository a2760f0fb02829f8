//! The way from a fault to the aggregator: privacy, the spool on disk, and the uplink that empties it.

pub mod outbox;
pub mod privacy;
pub mod spool;
pub mod uplink;
