//! Which driver was loaded when, for faults that are read late.

use std::time::Duration;

use faultline_proto::{Time, Vendor};
use serde::{Deserialize, Serialize};

/// How long a boot's last driver is trusted after it was last seen, since a crash leaves no later record.
const CRASH_GRACE: Duration = Duration::from_secs(180);
const MAX_SPANS: usize = 64;

/// A vendor's kernel module.
pub struct Module {
    pub version: Option<String>,
    /// sysfs dates a folder when it is first looked at, so the module has been loaded at least since then.
    pub loaded_by: Option<Time>,
}

/// A time throughout which one version is known to have been loaded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Span {
    vendor: Vendor,
    version: String,
    boot_id: String,
    from: Time,
    until: Time,
}

/// Spans in the order of their start.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Timeline(Vec<Span>);

impl Timeline {
    /// Records that a version was loaded from `from` to `until`. Says whether that began a new span.
    pub fn saw(&mut self, vendor: Vendor, version: &str, boot_id: &str, from: Time, until: Time) -> bool {
        let is_same = |span: &Span| span.version == version && span.boot_id == boot_id;
        let place = self.0.partition_point(|span| span.from <= until);
        let (before, after) = self.0.split_at_mut(place);
        let previous = before.iter_mut().rfind(|span| span.vendor == vendor);
        // A start that overlaps another version's time cannot be right.
        let from =
            if previous.as_ref().is_some_and(|previous| from < previous.until) { until } else { from.min(until) };
        if let Some(previous) = previous.filter(|span| is_same(span)) {
            previous.until = previous.until.max(until);
            return false;
        }
        if let Some(next) = after.iter_mut().find(|span| span.vendor == vendor).filter(|span| is_same(span)) {
            next.from = from;
        } else {
            self.0.push(Span { vendor, version: version.into(), boot_id: boot_id.into(), from, until });
        }
        self.0.sort_by_key(|span| span.from);
        self.0.drain(..self.0.len().saturating_sub(MAX_SPANS));
        true
    }

    /// The version loaded at `time`. Between two different versions there is no telling.
    pub fn version_at(&self, vendor: Vendor, time: Time, boot_id: Option<&str>, this_boot: &str) -> Option<&str> {
        let mut spans = self.0.iter().filter(|span| span.vendor == vendor);
        let span = spans.clone().rfind(|span| span.from <= time)?;
        let next = spans.find(|next| next.from > time);
        let ended_its_boot = span.boot_id != this_boot && next.is_none_or(|next| next.boot_id != span.boot_id);
        let is_covered = time <= span.until || (ended_its_boot && time <= span.until + CRASH_GRACE);
        (is_covered && boot_id.is_none_or(|boot_id| boot_id == span.boot_id)).then_some(&span.version)
    }
}

/// The version in the line that NVIDIA's module prints as it loads.
pub fn announced_version(message: &[u8]) -> Option<&str> {
    let rest = str::from_utf8(message.strip_prefix(b"NVRM: loading NVIDIA ")?).ok()?;
    rest.split_whitespace().find(|word| word.contains('.') && word.bytes().all(|b| b.is_ascii_digit() || b == b'.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline(sightings: &[(&str, &str, i64, i64)]) -> impl Fn(i64) -> Option<String> + use<> {
        let mut timeline = Timeline::default();
        for (version, boot, from, until) in sightings {
            timeline.saw(Vendor::Nvidia, version, boot, Time::from_seconds(*from), Time::from_seconds(*until));
        }
        move |seconds| timeline.version_at(Vendor::Nvidia, Time::from_seconds(seconds), None, "now").map(Into::into)
    }

    #[test]
    fn a_fault_gets_the_driver_of_its_time_or_none() {
        let version = timeline(&[("570", "now", 100, 100), ("570", "now", 200, 200), ("580", "now", 300, 400)]);
        let versions = [50, 150, 250, 350, 450].map(version);
        assert_eq!(versions, [None, Some("570".into()), None, Some("580".into()), None]);
    }

    #[test]
    fn the_fault_that_ended_a_boot_gets_that_boots_driver() {
        let version = timeline(&[("570", "old", 100, 200), ("580", "now", 1000, 1100)]);
        assert_eq!([230, 900].map(version), [Some("570".into()), None]);
    }

    #[test]
    fn the_kernels_line_dates_a_driver_back_to_its_loading() {
        let version = timeline(&[("580", "now", 1000, 1100), ("570", "now", 10, 10), ("580", "now", 500, 500)]);
        assert_eq!([400, 600].map(version), [None, Some("580".into())]);
        let open = b"NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build";
        assert_eq!(announced_version(open), Some("580.65.06"));
    }
}
