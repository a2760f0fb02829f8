//! Every alert's name and labels. Rules, receivers' filters, mutes and pages all go by this table.

use faultline_proto::Severity::{self, Critical, Info, Warning};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AlertType {
    pub name: &'static str,
    /// The name in plain words.
    pub title: &'static str,
    /// The highest severity that it can have.
    pub gravest: Severity,
    /// The labels that it can have, beside `alertname` and `severity`.
    pub labels: &'static [&'static str],
    pub course: Course,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Course {
    /// It fires, and later resolves.
    Lasting,
    /// It is sent once and has no end. Only a receiver that asks for it by name gets it.
    Once,
}

const fn lasting(
    name: &'static str,
    title: &'static str,
    gravest: Severity,
    labels: &'static [&'static str],
) -> AlertType {
    AlertType { name, title, gravest, labels, course: Course::Lasting }
}

pub const ALERT_TYPES: &[AlertType] = &[
    lasting("DriverRegression", "Driver regression", Critical, &["kind", "driver_version", "vendor"]),
    lasting("DriverSuspect", "Driver suspect", Warning, &["kind", "driver_version", "vendor"]),
    lasting("DriverInconclusive", "Driver inconclusive", Info, &["kind", "driver_version", "vendor", "gpu_model"]),
    lasting("VersionRegression", "Version regression", Critical, &["kind", "attribute", "value"]),
    lasting("VersionSuspect", "Version suspect", Warning, &["kind", "attribute", "value"]),
    lasting("VersionInconclusive", "Version inconclusive", Info, &["kind", "attribute", "value", "gpu_model"]),
    lasting("FaultBurst", "Fault burst", Warning, &["kind", "driver_version"]),
    lasting("GpuNeedsAction", "GPU needs action", Critical, &["node", "pci", "component", "action"]),
    lasting("RepeatOffender", "Repeat offender", Warning, &["node", "pci"]),
    lasting("NodeSilent", "Node silent", Warning, &["reason", "source", "since"]),
    lasting("NodeNameClash", "Node name clash", Warning, &["node"]),
    lasting("SharedStorageFailing", "Shared storage failing", Warning, &["component"]),
    lasting("StoreDamaged", "Store damaged", Critical, &["table"]),
    lasting("StoreFailing", "Store failing", Critical, &["problem"]),
    AlertType {
        name: "JobFailed",
        title: "Job failed",
        gravest: Warning,
        labels: &["job_id", "cluster", "attempt", "user", "blame", "outcome"],
        course: Course::Once,
    },
    AlertType { name: "TestAlert", title: "Test alert", gravest: Info, labels: &[], course: Course::Once },
];

impl AlertType {
    pub fn named(name: &str) -> Option<&'static Self> {
        ALERT_TYPES.iter().find(|it| it.name == name)
    }

    pub fn is_sent_once(name: &str) -> bool {
        Self::named(name).is_some_and(|it| it.course == Course::Once)
    }

    /// Whether the table allows this alert. If it does not, no filter or mute could select it.
    pub fn describes(alert: &faultline_proto::Alert) -> bool {
        Self::named(&alert.name).is_some_and(|it| {
            alert.severity() <= it.gravest && alert.labels.keys().all(|key| it.labels.contains(&key.as_str()))
        })
    }
}
