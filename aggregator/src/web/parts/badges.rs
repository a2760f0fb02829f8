//! States, each as a word, a shape and a colour.

use faultline_proto::{Blame, NodeStatus, Outcome, Severity};
use maud::{Markup, html};

use crate::web::words;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Bad,
    Warning,
    Info,
    Good,
    Quiet,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Warning => "warning",
            Self::Info => "info",
            Self::Good => "good",
            Self::Quiet => "quiet",
        }
    }
}

impl From<Severity> for Tone {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Critical => Self::Bad,
            Severity::Warning => Self::Warning,
            Severity::Info | Severity::Unspecified => Self::Info,
        }
    }
}

impl From<NodeStatus> for Tone {
    fn from(status: NodeStatus) -> Self {
        match status {
            NodeStatus::Healthy => Self::Good,
            NodeStatus::NeedsAction => Self::Bad,
            NodeStatus::Blind | NodeStatus::Silent | NodeStatus::Unknown => Self::Warning,
            NodeStatus::Maintenance => Self::Info,
            NodeStatus::Retired | NodeStatus::Imported | NodeStatus::Unspecified => Self::Quiet,
        }
    }
}

impl From<Blame> for Tone {
    fn from(blame: Blame) -> Self {
        match blame {
            Blame::Hardware | Blame::Driver => Self::Bad,
            Blame::Environment | Blame::Application => Self::Warning,
            Blame::None | Blame::Unknown | Blame::Unspecified => Self::Quiet,
        }
    }
}

pub fn outcome(outcome: Outcome) -> Markup {
    let tone = match outcome {
        Outcome::Succeeded => Tone::Good,
        Outcome::Running => Tone::Info,
        Outcome::Failed | Outcome::NodeFailure => Tone::Bad,
        Outcome::TimeLimit => Tone::Warning,
        Outcome::Cancelled | Outcome::Preempted | Outcome::Unknown | Outcome::Unspecified => Tone::Quiet,
    };
    badge(tone, outcome.name())
}

/// `name` is an enumeration's, as in `needs_action`.
pub fn badge(tone: Tone, name: &str) -> Markup {
    html! { @if !name.is_empty() { span.badge.(tone.class()) { (words::label(name)) } } }
}

pub fn severity(severity: Severity) -> Markup {
    badge(severity.into(), severity.name())
}

pub fn node_status(status: NodeStatus) -> Markup {
    badge(status.into(), status.name())
}
