//! What the API's words mean to both sides.

use crate::{
    Action, Alert, AlertStatus, CrashLoop, Fault, GpuHealth, Job, LostTime, NeedList, Node, NodeState, NodeStatus,
    Settlement, Severity, SourceState, SourceStatus, Time,
};

impl Action {
    /// Whether the node is unfit for jobs until this is done.
    pub fn is_for_the_node(self) -> bool {
        matches!(self, Self::ResetGpu | Self::RebootNode | Self::InspectHardware)
    }
}

impl Alert {
    pub fn is_firing(&self) -> bool {
        self.status() == AlertStatus::Firing
    }
}

impl LostTime {
    /// `None` if the size of no attempt is known.
    pub fn known_hours(&self) -> Option<f64> {
        (self.attempts == 0 || self.unmeasured < self.attempts).then_some(self.gpu_hours)
    }
}

impl CrashLoop {
    /// `None` if the size of no attempt is known.
    pub fn known_hours(&self) -> Option<f64> {
        (self.gpu_hours_lost > 0.0).then_some(self.gpu_hours_lost)
    }
}

impl Fault {
    /// The first occurrence. Every stored fault has one.
    pub fn at(&self) -> Time {
        self.time.unwrap_or_default()
    }

    /// The latest occurrence.
    pub fn last_at(&self) -> Time {
        self.last_time.unwrap_or(self.at())
    }

    /// The job's id, or an empty string.
    pub fn job_id(&self) -> &str {
        self.job.as_ref().map_or("", |job: &Job| &job.id)
    }
}

impl NeedList {
    pub fn times_mut(&mut self) -> impl Iterator<Item = &mut Option<Time>> {
        let of_needs = self.open.iter_mut().flat_map(|need| [&mut need.since, &mut need.last_time]);
        of_needs.chain(self.settled.iter_mut().map(|settlement| &mut settlement.time))
    }
}

impl Settlement {
    /// Whether it ends one sort of need and no other.
    pub fn is_exact(&self) -> bool {
        self.severity() != Severity::Unspecified
    }
}

impl Node {
    /// A node shows one status, but it can need action, be silent or be blind under another.
    pub fn has_status(&self, status: NodeStatus) -> bool {
        let is_in_service = !matches!(self.status(), NodeStatus::Maintenance | NodeStatus::Retired);
        let has_failed_source = || self.state.iter().any(|state| state.failed_sources().next().is_some());
        self.status() == status
            || match status {
                NodeStatus::NeedsAction => !self.needs.is_empty(),
                NodeStatus::Silent => self.silent,
                NodeStatus::Blind => is_in_service && !self.silent && has_failed_source(),
                _ => false,
            }
    }
}

impl GpuHealth {
    /// The component or the PCI address. Empty if the need is the whole node's.
    pub fn part(&self) -> &str {
        if self.component.is_empty() { &self.pci } else { &self.component }
    }
}

impl NodeState {
    /// When the node was in this state. Every stored state has a time.
    pub fn at(&self) -> Time {
        self.time.unwrap_or_default()
    }

    pub fn rack(&self) -> Option<&str> {
        self.labels.get("rack").map(String::as_str)
    }

    pub fn failed_sources(&self) -> impl Iterator<Item = &SourceStatus> {
        self.sources.iter().filter(|source| source.state() == SourceState::Failed)
    }
}

impl SourceStatus {
    pub fn active(name: &str, reason: impl Into<String>) -> Self {
        Self::new(name, SourceState::Active, reason.into(), String::new())
    }

    pub fn absent(name: &str, reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(name, SourceState::Absent, reason.into(), remedy.into())
    }

    pub fn failed(name: &str, reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(name, SourceState::Failed, reason.into(), remedy.into())
    }

    fn new(name: &str, state: SourceState, reason: String, remedy: String) -> Self {
        Self { name: name.to_owned(), state: state.into(), reason, remedy }
    }
}
