//! Applies a filter to one fault.

use crate::{Blame, Fault, FaultFilter, GpuPlacement, Severity, Source, parse};

impl FaultFilter {
    pub fn matches(&self, fault: &Fault) -> bool {
        let equal = |wanted: &str, value: &str| wanted.is_empty() || wanted == value;
        self.since.is_none_or(|since| fault.at() >= since)
            && self.until.is_none_or(|until| fault.at() < until)
            && among(&self.nodes, &fault.node)
            && among(&self.kinds, &fault.kind)
            && among(&self.driver_versions, &fault.driver_version)
            && (equal(&self.job_id, fault.job_id()) || self.job_aliases.iter().any(|id| id == fault.job_id()))
            && (self.users.is_empty() || fault.job.as_ref().is_some_and(|job| self.users.contains(&job.user)))
            && (equal(&self.fingerprint, &fault.fingerprint) || self.is_the_group_of(fault))
            && (equal(&self.gpu_uuid, &fault.gpu_uuid) || self.gpu_placements.iter().any(|slot| slot.had(fault)))
            && equal(&self.pci, &fault.pci)
            && fault.severity().max(Severity::Info) >= self.least_severity()
            && (self.blame() == Blame::Unspecified || self.blame == fault.blame)
            && (self.source() == Source::Unspecified || self.source == fault.source)
            && (self.text.is_empty() || self.is_in_the_text_of(fault))
    }

    /// The kind and severity of a group of faults that have no fingerprint.
    pub fn group(&self) -> Option<(&str, &str)> {
        self.fingerprint.split_once('/')
    }

    fn is_the_group_of(&self, fault: &Fault) -> bool {
        fault.fingerprint.is_empty() && self.group() == Some((fault.kind().name(), fault.severity().name()))
    }

    fn is_in_the_text_of(&self, fault: &Fault) -> bool {
        let (sought, texts) =
            (self.text.to_lowercase(), [&fault.summary, &fault.code, &fault.component, &fault.excerpt]);
        texts.iter().any(|text| text.to_lowercase().contains(&sought)) || parse::name(&sought) == Ok(fault.kind())
    }
}

impl GpuPlacement {
    /// Whether a fault that names no board happened in this slot during this stay.
    pub fn had(&self, fault: &Fault) -> bool {
        fault.gpu_uuid.is_empty()
            && !self.pci.is_empty()
            && (&fault.node, &fault.pci) == (&self.node, &self.pci)
            && fault.time >= self.since
            && self.until.is_none_or(|until| fault.at() < until)
    }
}

fn among<T: PartialEq>(wanted: &[T], value: &T) -> bool {
    wanted.is_empty() || wanted.contains(value)
}
