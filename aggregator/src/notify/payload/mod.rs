//! What is sent, in each receiver's format.

mod alertmanager;
mod digest;
mod pagerduty;
mod slack;
mod webhook;

use std::time::Duration;

use faultline_proto::{Alert, Job, Time, text::shortened};
use serde_json::Value;

use super::labels::Labels;
use crate::links;

const MOST_ANNOTATION_BYTES: usize = 4096;
/// In a body that lists each alert whole.
pub(super) const MOST_LISTED: usize = 256;

/// The alerts of one request.
#[derive(Debug, Clone, Default)]
pub(super) struct Message {
    /// Equal for every attempt, and on every aggregator.
    pub id: String,
    pub group: Group,
    /// Those that fired or resolved. There is at least one.
    pub news: Vec<Alert>,
    /// The others of their group, which were announced earlier and still fire.
    pub standing: Vec<Alert>,
}

/// What a message is about.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) enum Group {
    #[default]
    Alert,
    /// One node's GPUs.
    Node,
    /// Many alerts of one name, under an id that their ends will have too.
    Digest(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Webhook,
    Slack,
    Alertmanager,
    PagerDuty,
}

/// What a body says beside its alerts.
pub(super) struct Envelope<'a> {
    pub receiver: &'a str,
    pub routing_key: &'a str,
    pub dashboard_url: &'a str,
    pub now: Time,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Webhook => "webhook",
            Self::Slack => "slack",
            Self::Alertmanager => "alertmanager",
            Self::PagerDuty => "pagerduty",
        }
    }

    /// The least time between messages. Slack takes one a second, and PagerDuty about 120 a minute.
    pub fn spacing(self) -> Duration {
        match self {
            Self::Slack => Duration::from_secs(1),
            Self::PagerDuty => Duration::from_millis(500),
            Self::Webhook | Self::Alertmanager => Duration::ZERO,
        }
    }

    /// Whether the receiver may hold an incident open for each group.
    pub fn keeps_groups(self) -> bool {
        matches!(self, Self::Webhook | Self::PagerDuty)
    }

    /// Whether another severity is another alert to the receiver.
    pub fn parts_severities(self) -> bool {
        matches!(self, Self::Alertmanager | Self::PagerDuty)
    }

    /// How many of these alerts fit in one message.
    pub fn room(self, group: &Group, alerts: &[&Alert]) -> usize {
        match (self, group) {
            (Self::Slack, Group::Digest(_)) => digest::room(alerts, slack::ALL_SECTIONS_BYTES, slack::MOST_LINES),
            (Self::PagerDuty, Group::Digest(_)) => digest::room(alerts, pagerduty::DIGEST_BYTES, usize::MAX),
            _ => MOST_LISTED,
        }
    }

    pub fn body(self, message: &Message, envelope: &Envelope) -> Value {
        let &Envelope { receiver, routing_key, dashboard_url, now } = envelope;
        match self {
            Self::Webhook => webhook::body(message, receiver, dashboard_url),
            Self::Slack => slack::body(message, dashboard_url),
            Self::Alertmanager => alertmanager::body(message, dashboard_url, now),
            Self::PagerDuty => pagerduty::body(message, routing_key, dashboard_url),
        }
    }
}

/// The node whose GPUs share a message. Every other alert has a message to itself.
pub(super) fn shared_node(alert: &Alert) -> Option<&str> {
    alert.labels.get("node").filter(|_| alert.name == "GpuNeedsAction").map(String::as_str)
}

/// An alert about a job has no page but the job's.
fn page_of(alert: &Alert, dashboard_url: &str) -> String {
    let label = |key| alert.labels.get(key).cloned().unwrap_or_default();
    let job = Job {
        id: label("job_id"),
        cluster: label("cluster"),
        attempt: label("attempt").parse().ok(),
        ..Job::default()
    };
    dashboard_url.to_owned() + &if job.id.is_empty() { links::episode(alert) } else { links::job(&job) }
}

/// The one link of a message whose most urgent alert is `lead`.
fn link_of(group: &Group, lead: &Alert, dashboard_url: &str) -> String {
    match group {
        Group::Digest(_) if lead.labels.contains_key("job_id") => format!("{dashboard_url}/jobs"),
        Group::Digest(_) => dashboard_url.to_owned() + &links::with("/alerts", [("name", &*lead.name)]),
        Group::Alert | Group::Node => page_of(lead, dashboard_url),
    }
}

fn annotations_of(alert: &Alert) -> Labels {
    let texts = [
        ("summary", alert.summary.clone()),
        ("description", alert.evidence.join("\n")),
        ("advice", alert.advice.clone()),
        ("nodes", alert.nodes.join(",")),
        ("node_ranges", alert.node_ranges.clone()),
        ("alert_id", alert.id.clone()),
    ];
    let known = texts.iter().filter(|(_, text)| !text.is_empty());
    known.map(|(key, text)| ((*key).to_owned(), shortened(text, MOST_ANNOTATION_BYTES).into_owned())).collect()
}
