//! The part that a fault can play in an incident.

use faultline_model::{
    KindExt,
    kinds::{Area, Stops},
};
use faultline_proto::{Action, Blame, Fault, Kind, Severity, Source};

/// Whether it only tells that a rank waited for another, or lost it.
pub fn is_echo(fault: &Fault) -> bool {
    faultline_model::is_echo(fault.kind(), fault.blame())
}

/// Whether it names its own cause, as a broken GPU would hardly make it do.
pub fn is_self_evident(fault: &Fault) -> bool {
    matches!(fault.kind(), Kind::DeviceAssert | Kind::OutOfMemory | Kind::NoBinaryForGpu | Kind::DriverMismatch)
}

/// Whether it stops work, and so can end a job.
pub fn is_harmful(fault: &Fault) -> bool {
    let kind = fault.kind().info();
    match fault.kind() {
        Kind::EccCorrectable => false,
        _ if fault.severity() == Severity::Critical => true,
        // The driver logs a job's own crash as a small matter, which to the node it is.
        _ if kind.is_usually_the_jobs() && fault.blame() == Blame::Application => true,
        // A reset that succeeded leaves nothing to do, but it took the GPU's work with it.
        Kind::GpuReset if fault.xid.is_none() && fault.source() == Source::Kernel => true,
        _ => kind.stops != Stops::Nothing && fault.severity() != Severity::Info && fault.action() != Action::None,
    }
}

/// Whether a node's fault is the driver's record of a job's own mistake, such as Xid 31.
pub fn is_a_jobs_doing(fault: &Fault) -> bool {
    match fault.blame() {
        Blame::Application => is_harmful(fault),
        Blame::Hardware | Blame::Driver => false,
        _ => is_harmful(fault) && fault.kind().info().is_usually_the_jobs(),
    }
}

/// Whether a node's fault can end a job that did nothing wrong.
pub fn is_the_nodes_trouble(fault: &Fault) -> bool {
    is_harmful(fault) && !is_a_jobs_doing(fault)
}

/// Whether it is no GPU's fault.
pub fn is_of_a_process(fault: &Fault) -> bool {
    matches!(fault.kind().info().area, Area::Ending | Area::Host) || fault.kind() == Kind::HostOutOfMemory
}

/// Whether it only tells that something else went wrong, as a server's "engine is dead" does.
pub fn is_second_hand(fault: &Fault) -> bool {
    fault.kind() == Kind::Exception && fault.blame() == Blame::Unknown
}

/// Whether the process said nothing of why it died.
pub fn is_wordless(fault: &Fault) -> bool {
    fault.kind() == Kind::Signal || is_second_hand(fault)
}
