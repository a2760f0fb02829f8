//! The pieces of a verdict's sentences. None of them quotes the job.

use std::time::Duration;

use faultline_proto::{Action, Blame, Fault, Kind, Occurrence, Outcome, Time, text::counted};

use super::ranks::Casualties;

const NAMES_SHOWN: usize = 3;

/// As in "2 s", "9 min" and "3 h".
pub(super) fn span(duration: Duration) -> String {
    match duration.as_secs_f64().round() as u64 {
        seconds @ 0..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", (seconds + 30) / 60),
        seconds @ 7200..172_800 => format!("{} h", (seconds + 1800) / 3600),
        seconds => counted((seconds + 43_200) / 86_400, "day"),
    }
}

/// As in "2 s before", to be followed by what happened at `then`.
pub(super) fn relative(time: Time, then: Time) -> String {
    match (then.since(time), time.since(then)) {
        (before, _) if before.as_millis() >= 500 => format!("{} before", span(before)),
        (_, after) if after.as_millis() >= 500 => format!("{} after", span(after)),
        _ => "just as".into(),
    }
}

/// As in "n1", "n1 and n2" and "n1, n2, n3 and 9 more".
pub(super) fn several(names: &[impl ToString]) -> String {
    // One more name is as short as "1 more".
    let shown = NAMES_SHOWN + usize::from(names.len() == NAMES_SHOWN + 1);
    crate::words::listed(names.iter().map(ToString::to_string), shown)
}

/// As in "rank 139", or "the job".
pub(super) fn who(seen: &Occurrence) -> String {
    seen.rank.map_or("the job".into(), |rank| format!("rank {rank}"))
}

/// As in " on node-17", or nothing.
pub(super) fn place(node: &str) -> String {
    if node.is_empty() { String::new() } else { format!(" on {node}") }
}

/// As in "511 ranks", or "the job".
pub(super) fn crowd(casualties: &Casualties) -> String {
    match casualties.listed.as_slice() {
        [one] if casualties.count == 1 => who(one),
        _ if casualties.are_ranks() => counted(casualties.count, "rank"),
        _ if casualties.count > 1 => format!("the job's processes on {} nodes", casualties.count),
        _ => "the job".into(),
    }
}

pub(super) fn waited(casualties: &Casualties) -> &'static str {
    if casualties.all_timed_out { "timed out" } else { "failed" }
}

/// As in "; the other 511 ranks timed out waiting for it", or nothing.
pub(super) fn aftermath(others: &Casualties, known_ranks: usize) -> String {
    let subject = match others.count {
        0 if others.are_more => return "; other ranks failed waiting for it".into(),
        0 => return String::new(),
        count if others.are_more && others.are_ranks() => format!("at least {}", counted(count, "other rank")),
        count if !others.are_ranks() => format!("its processes on {}", counted(count, "other node")),
        1 => crowd(others),
        count if count + 1 == known_ranks => format!("the other {count} ranks"),
        count => format!("{count} other ranks"),
    };
    format!("; {subject} {}", if others.all_timed_out { "timed out waiting for it" } else { "failed too" })
}

pub(super) fn headline(blame: Blame, provisional: bool) -> String {
    let word = match blame {
        Blame::Application => "Application",
        Blame::Environment => "Environment",
        Blame::Driver => "Driver",
        Blame::Hardware => "Hardware",
        Blame::None => "No blame",
        Blame::Unknown | Blame::Unspecified => "Unknown",
    };
    format!("{word}{}.", if provisional { " (provisional)" } else { "" })
}

/// How an attempt that something had gone wrong with came to its end, where that is not simply by failing.
pub(super) fn sequel(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::TimeLimit => "The job then waited until its time limit.",
        Outcome::Cancelled => "The job was then cancelled.",
        Outcome::Preempted => "The job was then preempted.",
        Outcome::Running => "Its processes are still there.",
        _ => "",
    }
}

/// As in "raised KeyError". Only Python's own types are named, since a job chooses the names of any others.
pub(super) fn raised(fault: &Fault) -> String {
    const BUILT_IN: &str = "Assertion Attribute FileExists FileNotFound FloatingPoint Import Indentation Index IsADirectory Key \
        ModuleNotFound Name NotADirectory NotImplemented OS Overflow Permission Recursion Runtime Syntax Timeout Type \
        UnboundLocal UnicodeDecode UnicodeEncode Value ZeroDivision";
    let name = fault.summary.split(':').next().unwrap_or_default();
    match name.strip_suffix("Error").filter(|stem| BUILT_IN.split(' ').any(|known| known == *stem)) {
        Some(_) => format!("raised {name}"),
        None if fault.blame() == Blame::Environment => "could not load or start something that it needs".into(),
        None => "ended on an error of its own".into(),
    }
}

/// What to do about a node's fault. `device` is as in "GPU 3 on node-17".
pub(super) fn node_advice(action: Action, fault: &Fault, device: &str) -> String {
    let node = &fault.node;
    match action {
        Action::RebootNode => format!("Reboot {node} and resubmit."),
        Action::ResetGpu if device.starts_with("GPU") => format!("Reset {device} and resubmit."),
        Action::ResetGpu => format!("Reset the GPUs of {node} and resubmit."),
        Action::InspectHardware => format!("Drain {node} for inspection, and resubmit elsewhere."),
        _ if fault.kind() == Kind::Storage => "Check the filesystem and its servers, and resubmit.".into(),
        Action::FixEnvironment if fault.kind() != Kind::Network => {
            format!("Mend the driver's installation on {node}, and resubmit.")
        }
        _ => format!("Resubmit, and drain {node} if it happens there again."),
    }
}

/// What to do about a job's own fault.
pub(super) fn job_advice(kind: Kind, blame: Blame) -> &'static str {
    match kind {
        Kind::OutOfMemory => "Make the job use less GPU memory, as with a smaller batch.",
        Kind::DeviceAssert => "Fix the input that trips it, such as an index out of range.",
        Kind::NoBinaryForGpu => "Rebuild the job for this GPU's architecture, or use a build that supports it.",
        Kind::DriverMismatch => "Make the job's GPU libraries and the node's driver agree, and resubmit.",
        Kind::InitFailure => "Check that the job is given a GPU and can open it, and resubmit.",
        _ if blame == Blame::Environment => "Fix the job's environment, and resubmit.",
        Kind::IllegalAddress | Kind::IllegalInstruction | Kind::LaunchFailure => "Fix the job's code.",
        _ => "Check the job's code and libraries.",
    }
}
