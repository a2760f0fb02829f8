//! Makes one fault of what both the kernel's log and a device report.
//!
//! The kernel says more, so a device's fault waits a moment and is dropped if the kernel has told of it.
//! If the kernel's line is read only later, it becomes the next revision of the device's fault.

use std::{collections::VecDeque, time::Duration};

use faultline_model::revision;
use faultline_proto::{Action, Fault, Kind, Source, Time, Vendor};
use serde::{Deserialize, Serialize};

/// How far apart the two reports of one event can be dated.
const SLACK: Duration = Duration::from_secs(5);
/// Repeats raise a fault's count until it has been quiet for this long.
const XID_FOLD: Duration = Duration::from_secs(60);
const COUNTER_FOLD: Duration = Duration::from_secs(3600);
/// Xids that only tell of the clean-up after another.
const ECHOES: [u32; 2] = [43, 45];
const MAX_TOLD: usize = 128;
const MAX_WAITING: usize = 256;

/// A device's fault, which happened between `since` and its own time.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PendingFault {
    pub fault: Fault,
    pub since: Option<Time>,
    pub due: Time,
}

impl PendingFault {
    pub fn is_mended_by_reset_at(&self, time: Time) -> bool {
        is_mended_by_reset_at(&self.fault, self.since, time)
    }
}

/// amdgpu's totals outlive a reset, and cannot be read during it, so the rise that caused one shows only afterwards.
fn is_mended_by_reset_at(rise: &Fault, since: Option<Time>, time: Time) -> bool {
    (rise.vendor(), rise.action()) == (Vendor::Amd, Action::ResetGpu) && since.is_some_and(|since| since <= time)
}

/// A fault that has been reported.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Reported {
    /// A device's fault in full, and only the outline of the kernel's.
    fault: Fault,
    since: Option<Time>,
    /// The id of the kernel's fault that carries this one on, and the revision that it counts from.
    #[serde(rename = "heir")]
    continued_by: Option<(String, u64)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Merger {
    waiting: VecDeque<PendingFault>,
    told: VecDeque<Reported>,
}

impl Merger {
    /// Says whether there was room for it.
    pub fn offer(&mut self, pending: PendingFault) -> bool {
        if let Some(waiting) = self.waiting.iter_mut().find(|waiting| repeats(&waiting.fault, &pending.fault)) {
            fold(&mut waiting.fault, &pending.fault);
            waiting.since = pending.since;
        } else if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(pending);
        } else {
            return false;
        }
        true
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Fault> {
        self.waiting.iter().map(|pending| &pending.fault)
    }

    pub fn waiting_mut(&mut self) -> impl Iterator<Item = &mut PendingFault> {
        self.waiting.iter_mut()
    }

    /// The code and the time of each reported rise that a reset of this GPU has mended.
    pub fn mended_by_reset(&self, pci: &str, time: Time) -> Vec<(String, Time)> {
        let mended = self
            .told
            .iter()
            .filter(|told| told.fault.pci == pci && is_mended_by_reset_at(&told.fault, told.since, time));
        mended.map(|told| (told.fault.code.clone(), told.fault.last_at())).collect()
    }

    pub fn next_due(&self) -> Option<Time> {
        self.waiting.front().map(|pending| pending.due)
    }

    /// Takes the faults that have waited long enough, and are news.
    pub fn release(&mut self, now: Time) -> Vec<Fault> {
        let mut news = Vec::new();
        // A clock that was set back must not hold a fault for as long.
        while let Some(pending) = self.waiting.pop_front_if(|next| next.due <= now || next.due > now + 2 * XID_FOLD) {
            let PendingFault { fault, since, .. } = pending;
            let is_open = |told: &Reported| told.fault.source() == Source::Device && told.continued_by.is_none();
            let own = |told: &Reported| is_open(told) && repeats(&told.fault, &fault);
            if self.told.iter().any(|told| !own(told) && explains(&told.fault, &fault, since)) {
                continue;
            }
            if let Some(told) = self.told.iter_mut().rfind(|told| own(told)) {
                fold(&mut told.fault, &fault);
                (told.fault.revision, told.since) = (told.fault.revision + 1, since);
                news.push(told.fault.clone());
            } else {
                news.push(fault.clone());
                self.remember(Reported { fault, since, continued_by: None });
            }
        }
        news
    }

    /// The same without waiting, for when the kernel will say no more.
    pub fn release_all(&mut self) -> Vec<Fault> {
        self.waiting.iter_mut().for_each(|pending| pending.due = Time::default());
        self.release(Time::default())
    }

    /// Notes a kernel's fault of this boot, and gives it the identity of a device's fault that told of it first.
    pub fn kernel_said(&mut self, fault: &mut Fault) {
        let is_new = !self.told.iter().any(|told| told.fault.id == fault.id);
        let continues = |told: &Reported| told.continued_by.as_ref().is_some_and(|(id, _)| *id == fault.id);
        let is_twin = |told: &Reported| {
            let device = &told.fault;
            let same = if device.xid.is_some() { device.xid == fault.xid } else { device.kind == fault.kind };
            is_new
                && same
                && told.continued_by.is_none()
                && device.source() == Source::Device
                && explains(fault, device, told.since)
        };
        let twin = self.told.iter().position(continues).or_else(|| self.told.iter().position(is_twin));
        let outline = outline(fault);
        if let Some(Reported { fault: device, continued_by, .. }) = twin.map(|index| &mut self.told[index]) {
            let (_, base) = continued_by.get_or_insert((fault.id.clone(), revision::continued(device.revision, 0)));
            fault.revision += *base;
            fault.last_time = Some(fault.last_at().max(device.at()));
            (fault.id, fault.time) = (device.id.clone(), device.time);
        }
        self.told.retain(|told| told.fault.id != outline.id);
        self.remember(Reported { fault: outline, since: None, continued_by: None });
    }

    /// The devices' faults that changed after `time`, which a crash may have kept from the spool.
    pub fn told_since(&self, time: Time) -> impl Iterator<Item = &Fault> {
        let own = self.told.iter().filter(|told| told.continued_by.is_none() && told.fault.source() == Source::Device);
        own.map(|told| &told.fault).filter(move |fault| fault.last_at() >= time)
    }

    /// Ends the GPU's folds, or every GPU's if `pci` is empty, so that the next fault is a new one.
    pub fn close(&mut self, pci: &str, before: Time) {
        self.told.retain(|told| {
            told.continued_by.is_some() || told.fault.last_at() >= before || !(pci.is_empty() || told.fault.pci == pci)
        });
    }

    fn remember(&mut self, told: Reported) {
        if self.told.len() >= MAX_TOLD {
            // A storm of a job's faults must not push out what keeps a lost GPU from being reported twice.
            let least = self.told.iter().position(|told| !told.fault.action().is_for_the_node());
            self.told.remove(least.unwrap_or(0));
        }
        self.told.push_back(told);
    }
}

fn outline(fault: &Fault) -> Fault {
    let Fault { time, last_time, count, kind, xid, action, severity, source, .. } = *fault;
    let (id, pci) = (fault.id.clone(), fault.pci.clone());
    Fault { id, pci, time, last_time, count, kind, xid, action, severity, source, ..Fault::default() }
}

fn repeats(earlier: &Fault, later: &Fault) -> bool {
    let gap = later.at().since(earlier.last_at());
    let is_echo = earlier.xid.is_some() && later.xid.is_some_and(|xid| ECHOES.contains(&xid)) && gap <= SLACK;
    let is_same = (&earlier.code, earlier.xid, earlier.action) == (&later.code, later.xid, later.action)
        && gap <= if later.xid.is_some() { XID_FOLD } else { COUNTER_FOLD };
    let is_same_part =
        (&earlier.pci, &earlier.gpu_uuid, &earlier.component) == (&later.pci, &later.gpu_uuid, &later.component);
    is_same_part && (is_same || is_echo)
}

fn fold(fault: &mut Fault, repeat: &Fault) {
    fault.count = fault.count.saturating_add(repeat.count);
    fault.last_time = Some(fault.last_at().max(repeat.last_at()));
    fault.details.extend(repeat.details.clone());
}

/// Whether `told` already says what a device found at some time after `since`.
fn explains(told: &Fault, found: &Fault, since: Option<Time>) -> bool {
    let in_time = told.at() <= found.last_at() + SLACK && since.is_none_or(|since| told.last_at() + SLACK >= since);
    if told.pci != found.pci || found.pci.is_empty() || !in_time {
        return false;
    }
    if found.xid.is_some() {
        // The detector folds the Xids that follow one cause into its fault.
        return told.xid == found.xid || (told.source() == Source::Kernel && told.xid.is_some() && told.count > 1);
    }
    let is_memory = |kind| matches!(kind, Kind::EccUncorrectable | Kind::RowRemap);
    let is_cause = told.kind == found.kind
        || (told.kind() == Kind::EccUncorrectable && is_memory(found.kind()))
        || (found.kind() == Kind::GpuReset && told.action().is_for_the_node());
    // The driver's word on its own Xid is better than a counter's, which cannot tell a contained error.
    let says_enough = !found.action().is_for_the_node()
        || (told.action().is_for_the_node() && told.action >= found.action && told.severity >= found.severity)
        || (told.xid.is_some() && told.kind == found.kind && found.kind() == Kind::EccUncorrectable);
    let is_report = told.source() == Source::Kernel || told.xid.is_some() || told.kind != found.kind;
    is_cause && says_enough && is_report
}

#[cfg(test)]
mod tests {
    use faultline_proto::Severity;

    use super::*;

    fn at(seconds: i64) -> Time {
        Time::from_seconds(seconds)
    }

    fn fault(id: &str, source: Source, kind: Kind, xid: Option<u32>, action: Action, seconds: i64) -> Fault {
        let (id, pci, time) = (id.into(), "0000:3b:00.0".into(), Some(at(seconds)));
        let (source, kind, action, severity) = (source.into(), kind.into(), action.into(), Severity::Critical.into());
        Fault { id, pci, time, source, kind, action, severity, xid, count: 1, revision: 1, ..Fault::default() }
    }

    fn xid_79(id: &str, source: Source, seconds: i64) -> Fault {
        fault(id, source, Kind::GpuLost, Some(79), Action::RebootNode, seconds)
    }

    fn offer(merger: &mut Merger, fault: Fault, since: i64) {
        assert!(merger.offer(PendingFault { due: fault.at() + SLACK, fault, since: Some(at(since)) }));
    }

    #[test]
    fn the_kernels_line_silences_the_event_and_the_poll() {
        let mut merger = Merger::default();
        offer(&mut merger, xid_79("event", Source::Device, 100), 100);
        assert_eq!(merger.release(at(101)), []);
        merger.kernel_said(&mut xid_79("line", Source::Kernel, 100));
        offer(&mut merger, fault("poll", Source::Device, Kind::GpuLost, None, Action::RebootNode, 110), 95);
        assert_eq!(merger.release(at(200)), []);
    }

    #[test]
    fn a_late_line_revises_the_devices_fault() {
        let mut merger = Merger::default();
        offer(&mut merger, xid_79("event", Source::Device, 101), 101);
        let told = merger.release(at(200)).remove(0);
        for revision in [1, 2] {
            let mut line = Fault { revision, ..xid_79("line", Source::Kernel, 100) };
            merger.kernel_said(&mut line);
            assert_eq!((&line.id, line.time, line.count), (&told.id, told.time, 1));
            assert_eq!(line.revision, told.revision + 1 + revision);
        }
        let mut next = xid_79("another", Source::Kernel, 900);
        merger.kernel_said(&mut next);
        assert_eq!(next.id, "another");
    }

    #[test]
    fn a_graver_fault_is_not_hidden_behind_the_kernels() {
        let mut merger = Merger::default();
        merger.kernel_said(&mut fault("line", Source::Kernel, Kind::EccUncorrectable, Some(48), Action::ResetGpu, 100));
        offer(&mut merger, fault("count", Source::Device, Kind::EccUncorrectable, None, Action::ResetGpu, 110), 95);
        let failure = fault("failure", Source::Device, Kind::RowRemap, None, Action::InspectHardware, 110);
        offer(&mut merger, Fault { code: "remap_failed".into(), ..failure }, 95);
        assert_eq!(merger.release(at(200)).iter().map(|fault| &fault.id).collect::<Vec<_>>(), ["failure"]);
    }

    #[test]
    fn repeats_raise_one_faults_count() {
        let mut merger = Merger::default();
        let mut seen = Vec::new();
        for (id, seconds) in [("first", 100), ("second", 130), ("third", 900)] {
            offer(&mut merger, xid_79(id, Source::Device, seconds), seconds);
            seen.extend(
                merger.release(at(seconds + 10)).into_iter().map(|fault| (fault.id, fault.revision, fault.count)),
            );
        }
        assert_eq!(seen, [("first".into(), 1, 1), ("first".into(), 2, 2), ("third".to_owned(), 1, 1)]);
    }
}
