//! Whether a node should get jobs.

use std::fmt;

use faultline_proto::{Kind, Need, Severity};
use serde::Serialize;

use crate::Subject;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fitness {
    Fit,
    Unfit,
    Unknown,
}

impl fmt::Display for Fitness {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Fit => "fit",
            Self::Unfit => "unfit",
            Self::Unknown => "unknown",
        })
    }
}

/// `needs` come gravest first, and `blind` says why the node cannot be seen whole, if it cannot.
/// The reason is one line with the most important words first. It is empty for a node that needs nothing.
pub fn fitness(needs: &[Need], blind: Option<String>) -> (Fitness, String) {
    let mut urgent = needs.iter().filter(|need| need.severity() == Severity::Critical);
    match (urgent.next(), urgent.count(), blind) {
        (Some(need), 0, _) => (Fitness::Unfit, brief(need)),
        (Some(need), more, _) => (Fitness::Unfit, format!("{}, and {more} more", brief(need))),
        (None, _, Some(reason)) => (Fitness::Unknown, reason),
        (None, _, None) => {
            (Fitness::Fit, needs.first().map(|need| format!("when convenient, {}", brief(need))).unwrap_or_default())
        }
    }
}

/// As in `reboot_node: GPU 0000:3b:00.0 gpu_lost (Xid 79)`.
pub fn brief(need: &Need) -> String {
    let kind: Kind = need.kind();
    let part = match Subject::of_need(need) {
        Subject::Gpu { pci: "", uuid: name } | Subject::Gpu { pci: name, .. } => format!("GPU {name} "),
        Subject::Component(name) | Subject::Shared(name) => format!("{name} "),
        Subject::Node => String::new(),
    };
    let code = match need.xid.map(crate::xid::name) {
        Some(xid) if need.code == super::REPEAT_OFFENDER => format!(" ({xid}, {})", need.code),
        Some(xid) => format!(" ({xid})"),
        None if need.code.is_empty() || need.code == kind.name() => String::new(),
        None => format!(" ({})", need.code),
    };
    format!("{}: {part}{kind}{code}", need.action())
}

#[cfg(test)]
mod tests {
    use faultline_proto::Action;

    use super::*;

    #[test]
    fn a_switchs_code_is_an_sxid() {
        let (kind, action) = (Kind::Interconnect.into(), Action::ResetGpu.into());
        let brief = |xid| brief(&Need { kind, action, xid: Some(xid), ..Need::default() });
        assert_eq!(
            [74, 24007].map(brief),
            ["reset_gpu: interconnect (Xid 74)", "reset_gpu: interconnect (SXid 24007)"]
        );
    }
}
