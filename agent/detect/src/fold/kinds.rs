//! What folding asks of a kind.

use faultline_model::{KindExt, kinds::Area};
use faultline_proto::Kind;

pub fn is_collective(kind: Kind) -> bool {
    matches!(kind, Kind::CollectiveTimeout | Kind::CollectiveError)
}

/// Whether a rank that reports `kind` is only a victim of the rank that reports `cause`.
pub fn is_victims(kind: Kind, cause: Kind) -> bool {
    (is_collective(kind) || kind == Kind::Network) && !is_collective(cause) && kind != cause
}

/// Whether a kind lies outside the GPUs, and so has a component where theirs have a PCI address.
pub fn is_the_hosts(kind: Kind) -> bool {
    kind.info().area == Area::Host || kind == Kind::HostOutOfMemory
}
