//! The part that a job's fault can play in its end.

use faultline_proto::{Blame, Kind};

/// Whether it only tells that a rank waited for another, or lost it.
pub fn is_echo(kind: Kind, blame: Blame) -> bool {
    kind == Kind::CollectiveTimeout
        || kind == Kind::CollectiveError && !matches!(blame, Blame::Application | Blame::Environment)
}

/// Whether jobs catch it and go on, which few do after a GPU's other faults.
pub fn is_often_survived(kind: Kind) -> bool {
    use Kind::*;
    matches!(kind, OutOfMemory | InitFailure | Storage | Network | HostOutOfMemory | Exception | Signal)
}
