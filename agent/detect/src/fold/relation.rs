//! Whether an observation belongs to a fold, and whether it tells more than the fold knows.

use std::time::Duration;

use faultline_model::KindExt;
use faultline_proto::{Action, Kind, Vendor};

use super::{
    Fold, Observation, Place,
    kinds::{is_collective, is_the_hosts},
    observation::{Gap, agree},
};
use crate::{
    matching::{Evidence, Match},
    rules::{Role, Rules, Scope},
};

/// A fault that comes again after this long is a new one. Peers of a dead rank time out after 30 minutes.
const REPEAT: Duration = Duration::from_secs(35 * 60);
/// How soon, and within how many lines, a fault of another kind must come to be the same event.
const CONSEQUENCE: Duration = Duration::from_secs(120);
const CONSEQUENCE_LINES: u64 = 2000;
/// The driver can name a bystander in one of an event's lines, so another pid this soon is no other process.
const SAME_EVENT: Duration = Duration::from_secs(5);
/// Work that was queued on a GPU whose firmware has crashed goes on failing as its timeouts pass.
const AFTER_CRASH: Duration = Duration::from_secs(10 * 60);
/// A lost GPU fails whatever asks for it until a reboot, which a log that was cut may not show.
const AFTER_LOSS: Duration = Duration::from_secs(24 * 3600);
const RECOVERY_XID: u32 = 154;

/// How an observation stands to a fold, closest last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    Unrelated,
    /// It would be related, but for how much later it was written.
    Late,
    Consequence,
    Repeat,
    /// It begins a second copy of the fold's lines.
    Copy,
}

/// A relation, and for how long after the fold's lines it holds.
type Tie = Option<(Relation, Duration)>;

impl Fold {
    /// Whether it is in the observation's place. This is asked of every open fold, so it is quick to say no.
    #[inline]
    pub fn is_near(&self, Observation { matched, place, .. }: &Observation<'_>) -> bool {
        self.place.may_be(Place { pci: None, ..*place })
            && (self.place.may_be(*place)
                || matched.evidence.kind == Kind::GpuReset && self.is_printed_for_every_gpu(matched))
    }

    /// For a fold that [`Self::is_near`].
    pub fn relation(&self, seen: &Observation<'_>, rules: &Rules) -> Relation {
        let Observation { matched, place, moment, .. } = seen;
        if (self.alone || matched.rule.stands_alone()) && self.fault.rule != matched.rule.id {
            return Relation::Unrelated;
        }
        let tie = match place.scope {
            Scope::Job => self.tie_in_job(seen, rules),
            Scope::Kernel => self.tie_in_kernel(seen),
        };
        let Some((relation, window)) = tie else { return Relation::Unrelated };
        if place.scope == Scope::Kernel && self.begins_copy(seen) {
            return Relation::Copy;
        }
        // A saved log may run backward.
        let is_apart = match moment.printed_gap(self.first).min(moment.printed_gap(self.last)) {
            Gap::Of(gap) => gap > window && !moment.is_between(self.first, self.last),
            Gap::OtherClock => place.scope == Scope::Kernel,
            Gap::Unknown => false,
        };
        if self.has_ended || is_apart {
            Relation::Unrelated
        } else if moment.written_gap(self.last) > window {
            relation.min(Relation::Late)
        } else {
            relation
        }
    }

    /// One reset of an XGMI hive is, and so is NVIDIA's call to reboot the node. A GPU that needs more stands apart.
    fn is_printed_for_every_gpu(&self, matched: &Match<'_>) -> bool {
        let action = matched.class.action.unwrap_or_default();
        let is_hives = matched.vendor == Some(Vendor::Amd)
            && (matched.evidence.kind, self.evidence.kind) == (Kind::GpuReset, Kind::GpuReset)
            && (!action.is_for_the_node() || action <= self.fault.action());
        is_hives
            || (action, self.fault.action()) == (Action::RebootNode, Action::RebootNode)
                && matched.xid() == Some(RECOVERY_XID)
    }

    fn tie_in_job(&self, seen: &Observation<'_>, rules: &Rules) -> Tie {
        let (new, old) = (seen.matched.evidence, self.evidence);
        if new.kind == old.kind && new.role != Role::Echo {
            // A job's ranks crash together, but the journal's core dumps come from any process.
            let is_another_dump = new.kind == Kind::RuntimeCrash
                && seen.header.program == "systemd-coredump"
                && !agree(seen.header.pid, self.fault.pid);
            return (!is_another_dump).then_some((Relation::Repeat, REPEAT));
        }
        // Jobs live through a full disk or a killed child, so those explain no error but their own.
        if [new.kind, old.kind].into_iter().any(|kind| is_the_hosts(kind) && kind != Kind::Network) {
            return None;
        }
        let are_linked = rules.explains(old.kind, new.kind)
            || rules.explains(new.kind, old.kind)
            || new.role == Role::Echo
            || old.kind != Kind::Network && (new.role <= Role::Symptom || old.role == Role::Wrapper);
        let is_near = seen.moment.line.abs_diff(self.last.line) <= CONSEQUENCE_LINES;
        match are_linked {
            true if is_collective(new.kind) => Some((Relation::Consequence, REPEAT)),
            true if is_near => Some((Relation::Consequence, CONSEQUENCE)),
            _ => None,
        }
    }

    fn tie_in_kernel(&self, seen: &Observation<'_>) -> Tie {
        let matched = &seen.matched;
        let (new, old) = (matched.evidence, self.evidence);
        if is_the_hosts(new.kind) || is_the_hosts(old.kind) {
            let window = if new.kind == Kind::HostOutOfMemory { CONSEQUENCE } else { REPEAT };
            // Without a cgroup to go by, the process is all that ties a line to a kill.
            let is_another_kill = new.kind == Kind::HostOutOfMemory
                && self.place.part.is_none()
                && !agree(seen.header.pid, self.fault.pid);
            return (new.kind == old.kind && !is_another_kill).then_some((Relation::Repeat, window));
        }
        let is_same_xid = matched.xid().is_some() && matched.xid() == self.fault.xid;
        // What a job did to the GPU belongs to that job, so another process is another fault.
        let are_jobs = new.kind.info().is_usually_the_jobs() && old.kind.info().is_usually_the_jobs();
        let is_another_process = are_jobs && !agree(seen.header.pid, self.fault.pid);
        if is_another_process && (new.role >= Role::Cause || is_same_xid || new.kind == Kind::RuntimeCrash)
            || !agree(matched.vendor, Some(self.fault.vendor()).filter(|vendor| *vendor != Vendor::Unspecified))
        {
            return None;
        }
        if let Some(window) = self.is_left_broken_for(seen) {
            return Some((Relation::Consequence, window));
        }
        let soon = if is_another_process { SAME_EVENT } else { CONSEQUENCE };
        if is_same_xid
            || new.kind == old.kind
                && (new.kind != Kind::Other || matched.rule.id == self.fault.rule && matched.xid().is_none())
        {
            let is_same_process = seen.header.pid.is_some() && seen.header.pid == self.fault.pid;
            return Some((Relation::Repeat, if are_jobs && !is_same_process { soon } else { REPEAT }));
        }
        // A job's bug does not excuse the firmware.
        let may_follow = !old.kind.info().is_usually_the_jobs()
            || new.kind.info().is_usually_the_jobs()
            || new.role <= Role::Wrapper
            || matches!(new.kind, Kind::GpuReset | Kind::Other);
        let is_remap =
            |remap: Evidence, error: Evidence| (remap.kind, error.kind) == (Kind::RowRemap, Kind::EccUncorrectable);
        let are_linked = new.role <= Role::Symptom && may_follow
            || old.role == Role::Wrapper
            || is_remap(new, old)
            || is_remap(old, new);
        are_linked.then_some((Relation::Consequence, soon))
    }

    /// For how long the fold leaves its GPU in a state in which this is bound to happen.
    fn is_left_broken_for(&self, seen: &Observation<'_>) -> Option<Duration> {
        let (new, old) = (seen.matched.evidence, self.evidence);
        let has_rebooted = seen.moment.uptime.zip(self.first.uptime).is_some_and(|(now, then)| now < then);
        if !self.fault.action().is_for_the_node() || self.place.pci.is_none() || has_rebooted {
            return None;
        }
        let is_failed_work =
            matches!(new.kind, Kind::IllegalAddress | Kind::IllegalInstruction | Kind::LaunchFailure | Kind::GpuHang);
        let is_unanswered = match new.kind {
            Kind::FirmwareError | Kind::InitFailure | Kind::GpuHang => true,
            Kind::GpuLost => new.role == Role::Wrapper,
            Kind::GpuReset | Kind::Interconnect | Kind::PcieError | Kind::Other => {
                seen.matched.class.action.is_some_and(Action::is_for_the_node)
            }
            _ => false,
        };
        match old.kind {
            Kind::GpuLost if is_unanswered => Some(AFTER_LOSS),
            Kind::GpuLost if is_failed_work => Some(CONSEQUENCE),
            Kind::FirmwareError if old.role > Role::Wrapper && (is_failed_work || new.kind == Kind::InitFailure) => {
                Some(AFTER_CRASH)
            }
            _ => None,
        }
    }

    /// Whether the match tells more about the cause than the fold knows.
    pub fn yields_to(&self, matched: &Match<'_>, rules: &Rules) -> bool {
        let (new, old) = (matched.evidence, self.evidence);
        match self.place.scope {
            _ if new.role == Role::Echo || self.explains.contains(&new.kind) => false,
            Scope::Job => new.beats(old, rules) || new == old && self.fault.code.is_empty() && matched.has_code(),
            Scope::Kernel if new.kind == old.kind || matched.xid().is_some() && matched.xid() == self.fault.xid => {
                let is_graver = matched.class.action > Some(self.fault.action()) && matched.xid() != self.fault.xid;
                new.role > old.role || new.role == old.role && is_graver && matched.xid().is_some()
            }
            Scope::Kernel if old.role == Role::Wrapper => {
                // An engine that is stuck while the driver probes has no work to hang on.
                let never_started = (old.kind, new.kind) == (Kind::GpuHang, Kind::InitFailure)
                    && matched.class.action == Some(Action::FixEnvironment);
                let is_echo = old.kind == Kind::GpuLost && new.kind != Kind::PcieError;
                new.role > Role::Wrapper && !is_echo || never_started
            }
            Scope::Kernel => (old.kind, new.kind) == (Kind::RowRemap, Kind::EccUncorrectable),
        }
    }
}
