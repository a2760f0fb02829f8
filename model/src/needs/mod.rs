//! What one machine's parts need now, as opposed to what has happened to them.
//!
//! | Need | Ended by |
//! |---|---|
//! | `reset_gpu` | a reset that succeeded, or anything below |
//! | `reboot_node` | a reboot, the driver withdrawing its request, or anything below |
//! | `inspect_hardware` | another GPU in the slot, or an operator's word |
//!
//! The agent and the rules each run this machine, and the agent's heartbeat carries its [`NeedList`]. Every end
//! leaves a [`Settlement`], so merging a list only ever adds knowledge: a need is never over because a list lacks it.

mod fitness;
mod settlements;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, time::Duration};

use faultline_proto::{Action, Clearance, Fault, Gpu, Kind, Need, NeedList, Settlement, Severity, Time};
use serde::{Deserialize, Serialize};

pub use self::fitness::{Fitness, brief, fitness};
use self::settlements::Settlements;
use crate::{Facts, Subject, Trusted};

/// The code of the need to inspect a part that reboots have not mended.
pub const REPEAT_OFFENDER: &str = "repeat_offender";
const XID_RECOVERY_ACTION: u32 = 154;
/// The aggregator's clock, which dates clearances, may differ from an agent's by this much.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(120);
const MOST_NEEDS: usize = 128;
/// A part that fails again after this many reboots within [`OFFENDER_WINDOW`] is a repeat offender.
const REBOOTS_TRIED: usize = 2;
const OFFENDER_WINDOW: Duration = Duration::from_secs(3 * 24 * 3600);

/// `part` is a PCI address or a component's name, as [`Subject::part`] gives it.
#[derive(Debug, Clone, Copy)]
pub enum Input<'a> {
    /// Any revision of any fault, in any order.
    Fault(&'a Fault),
    /// A need known by other means, as when the fleet knows a board from another slot.
    Opened(&'a Need),
    /// Evidence that `action` was done to a part, which mends anything milder too.
    Done {
        part: &'a str,
        action: Action,
        time: Time,
    },
    /// A device no longer shows the condition with this code.
    Withdrawn {
        part: &'a str,
        code: &'a str,
        time: Time,
    },
    /// The machine is in this boot. Clocks can jump at boot, so this goes by no time.
    Boot(&'a str),
    /// The slots hold these GPUs. One that is merely missing has not been replaced.
    Slots(&'a [Gpu]),
    Cleared(&'a Clearance),
    /// The machine's clock shows this. If it has stepped back, what seems to lie ahead is brought back too.
    Clock(Time),
    /// Another account of the same machine.
    Listed(&'a NeedList),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    needs: Vec<Need>,
    #[serde(flatten)]
    settlements: Settlements,
    /// For each boot that ended with a part unfit: the part, and when it last failed.
    reboots: Vec<(String, Time)>,
    version: u64,
}

impl Needs {
    /// The gravest first.
    pub fn open(&self) -> &[Need] {
        &self.needs
    }

    pub fn of<'a>(&'a self, part: &'a str) -> impl Iterator<Item = &'a Need> {
        self.needs.iter().filter(move |need| part_of(need) == part)
    }

    /// Whether it holds nothing that could matter later.
    pub fn is_empty(&self) -> bool {
        self.needs.is_empty() && self.settlements.is_empty() && self.reboots.is_empty()
    }

    /// What a heartbeat carries. Summaries stay behind, as they can name a job's process.
    pub fn list(&self) -> NeedList {
        let open = self.needs.iter().map(|need| Need { summary: String::new(), ..need.clone() }).collect();
        NeedList { open, settled: self.settlements.list(), version: self.version }
    }

    /// Says whether anything has changed but the time of a need's latest occurrence.
    pub fn apply(&mut self, input: Input<'_>) -> bool {
        let has_changed = match input {
            Input::Fault(fault) => self.record(fault),
            Input::Opened(need) => !self.knows_of(need) && self.raise(need.clone()),
            Input::Done { part, action, time } => self.settle(done(part, action, time)),
            Input::Withdrawn { part, code, time } => self.end(time, |need| part_of(need) == part && need.code == code),
            Input::Boot(boot_id) => self.boot(boot_id),
            Input::Slots(gpus) => self.fill_slots(gpus),
            Input::Cleared(clearance) => self.clear(clearance),
            Input::Clock(now) => self.rewind(now),
            Input::Listed(list) => {
                let settled = list.settled.iter().filter(|&settlement| self.settle(settlement.clone())).count();
                settled + list.open.iter().filter(|&need| self.raise(need.clone())).count() > 0
            }
        };
        if has_changed {
            self.version += 1;
            self.needs.sort_by_key(|need| (Reverse((need.severity, need.action)), need.since));
        }
        has_changed
    }

    fn record(&mut self, fault: &Fault) -> bool {
        let subject = Subject::of(fault);
        if !fault.trust().may_condemn() || matches!(subject, Subject::Shared(_)) {
            return false;
        }
        let (part, time) = (subject.part(), fault.last_at());
        let asks = fault.action().is_for_the_node() && fault.severity() >= Severity::Warning;
        // A later revision can take back what the fault first asked for.
        let asks_less = |need: &Need| !asks || fault.action < need.action || fault.severity < need.severity;
        let was_revised = self.end(time, |need| {
            !fault.id.is_empty() && need.fault_id == fault.id && last_at(need) <= time && asks_less(need)
        });
        let has_changed = match mended_by(fault) {
            // With no part named, it speaks only of faults that named none.
            Some(action) if part.is_empty() => {
                self.end(time, |need| part_of(need).is_empty() && need.action() <= action && last_at(need) <= time)
            }
            Some(action) => self.settle(done(part, action, time)),
            None => asks && self.raise_from_fault(need_of(fault)),
        };
        was_revised || has_changed
    }

    fn raise_from_fault(&mut self, need: Need) -> bool {
        let since = need.since.unwrap_or_default();
        let is_recent = |(part, time): &&(String, Time)| {
            part == part_of(&need) && *time < since && since.since(*time) <= OFFENDER_WINDOW
        };
        let is_offender = is_mended_by_reboot(&need)
            && need.severity() == Severity::Critical
            && self.reboots.iter().filter(is_recent).count() >= REBOOTS_TRIED;
        let inspection = is_offender.then(|| Need {
            action: Action::InspectHardware.into(),
            code: REPEAT_OFFENDER.to_owned(),
            summary: format!("It has failed again after {REBOOTS_TRIED} reboots."),
            ..need.clone()
        });
        let is_new = self.raise(need);
        if let Some(inspection) = inspection.filter(|_| is_new) {
            self.raise(inspection);
        }
        is_new
    }

    /// Whether a need that comes with no code is one that this machine has raised, or ended, under its own code.
    fn knows_of(&self, need: &Need) -> bool {
        need.code.is_empty()
            && (self.of(part_of(need)).any(|open| open.action == need.action && open.severity >= need.severity)
                || self.settlements.has_ended_its_like(need))
    }

    fn raise(&mut self, need: Need) -> bool {
        if !need.action().is_for_the_node() || self.settlements.covers(&need) {
            return false;
        }
        let agree = |a: &str, b: &str| a.is_empty() || b.is_empty() || a == b;
        let is_same = |open: &&mut Need| {
            (part_of(open), &open.code, open.xid, open.action, open.severity)
                == (part_of(&need), &need.code, need.xid, need.action, need.severity)
                && agree(&open.gpu_uuid, &need.gpu_uuid)
                && (!is_mended_by_reboot(&need) || agree(&open.boot_id, &need.boot_id))
        };
        if let Some(open) = self.needs.iter_mut().find(is_same) {
            open.last_time = open.last_time.max(need.last_time);
            return false;
        }
        // The mildest makes room, so that no flood of warnings can hide a broken part.
        if self.needs.len() >= MOST_NEEDS && self.needs.pop_if(|mildest| mildest.severity < need.severity).is_none() {
            return false;
        }
        self.needs.push(need);
        true
    }

    fn settle(&mut self, settlement: Settlement) -> bool {
        if settlement.action() == Action::InspectHardware && !settlement.is_exact() {
            let is_reached = |part: &str| settlement.part.is_empty() || settlement.part == part;
            self.reboots.retain(|(part, time)| !is_reached(part) || settlement.time < Some(*time));
        }
        let is_new = self.settlements.add(settlement);
        self.needs.retain(|need| !self.settlements.covers(need));
        is_new
    }

    /// Ends just the chosen needs, up to `time` or their latest occurrence.
    fn end(&mut self, time: Time, is_over: impl Fn(&Need) -> bool) -> bool {
        let exactly = |need: &Need| Settlement {
            code: need.code.clone(),
            severity: need.severity,
            ..done(part_of(need), need.action(), time.max(last_at(need)))
        };
        let ended: Vec<Settlement> = self.needs.iter().filter(|need| is_over(need)).map(exactly).collect();
        ended.into_iter().filter(|settlement| self.settle(settlement.clone())).count() > 0
    }

    fn boot(&mut self, boot_id: &str) -> bool {
        if boot_id.is_empty() {
            return false;
        }
        for need in self.needs.iter_mut().filter(|need| need.boot_id.is_empty()) {
            boot_id.clone_into(&mut need.boot_id);
        }
        let is_over = |need: &mut Need| is_mended_by_reboot(need) && need.boot_id != boot_id;
        let over: Vec<Need> = self.needs.extract_if(.., is_over).collect();
        let is_new_boot = self.settlements.boot(boot_id);
        let mut unfit: Vec<&Need> = over.iter().filter(|need| need.severity() == Severity::Critical).collect();
        // Only a reboot that was seen counts, and each once.
        unfit.retain(|need| is_new_boot && !part_of(need).is_empty());
        unfit.sort_by_key(|need| part_of(need));
        unfit.dedup_by_key(|need| part_of(need));
        self.reboots.extend(unfit.into_iter().map(|need| (part_of(need).to_owned(), last_at(need))));
        self.reboots.drain(..self.reboots.len().saturating_sub(MOST_NEEDS));
        !over.is_empty()
    }

    fn fill_slots(&mut self, gpus: &[Gpu]) -> bool {
        let mut replaced = Vec::new();
        for need in &mut self.needs {
            let is_in_slot = |gpu: &&Gpu| gpu.pci == need.pci && !gpu.pci.is_empty() && !gpu.uuid.is_empty();
            match gpus.iter().find(is_in_slot).filter(|_| need.component.is_empty()) {
                Some(gpu) if need.gpu_uuid.is_empty() => need.gpu_uuid.clone_from(&gpu.uuid),
                Some(gpu) if need.gpu_uuid != gpu.uuid => replaced.push((need.pci.clone(), need.gpu_uuid.clone())),
                _ => {}
            }
        }
        self.reboots.retain(|(part, _)| replaced.iter().all(|(pci, _)| pci != part));
        // The new board's own needs stay, so the settlement reaches no further than the old one's last fault.
        let is_gone = |need: &Need| replaced.iter().any(|(pci, uuid)| (pci, uuid) == (&need.pci, &need.gpu_uuid));
        self.end(Time::default(), is_gone)
    }

    /// A settlement in the future would cover faults that have yet to happen, and no clearance would reach a need there.
    fn rewind(&mut self, now: Time) -> bool {
        let times = self.needs.iter_mut().flat_map(|need| [&mut need.since, &mut need.last_time]).flatten();
        let ahead = times.chain(self.settlements.times_mut()).filter(|time| time.since(now) > CLOCK_TOLERANCE);
        ahead.map(|time| *time = now).count() > 0
    }

    /// A fault that goes on after the operator's word overrules it.
    fn clear(&mut self, clearance: &Clearance) -> bool {
        let time = clearance.time.unwrap_or_default();
        let named = if clearance.component.is_empty() { &clearance.pci } else { &clearance.component };
        let uuid = &clearance.gpu_uuid;
        let by_uuid = self.end(time, |need| !uuid.is_empty() && need.gpu_uuid == *uuid && last_at(need) <= time);
        let names_a_place = !named.is_empty() || uuid.is_empty();
        (names_a_place && self.settle(done(named, Action::InspectHardware, time))) || by_uuid
    }
}

pub fn part_of(need: &Need) -> &str {
    Subject::of_need(need).part()
}

fn last_at(need: &Need) -> Time {
    need.last_time.or(need.since).unwrap_or_default()
}

fn is_mended_by_reboot(need: &Need) -> bool {
    need.action() <= Action::RebootNode
}

fn done(part: &str, action: Action, time: Time) -> Settlement {
    Settlement { part: part.to_owned(), action: action.into(), time: Some(time), ..Settlement::default() }
}

/// The greatest need that this fault shows to be met.
pub fn mended_by(fault: &Fault) -> Option<Action> {
    let is_reset = fault.kind() == Kind::GpuReset && fault.action() == Action::None;
    let has_recovered = is_reset || (fault.has_recovered() && !fault.action().is_for_the_node());
    // Xid 154 takes back a request for a reboot too, and a component has no reset of its own.
    let is_whole = fault.xid == Some(XID_RECOVERY_ACTION) || !fault.component.is_empty();
    has_recovered.then_some(if is_whole { Action::RebootNode } else { Action::ResetGpu })
}

fn need_of(fault: &Fault) -> Need {
    Need {
        pci: fault.pci.clone(),
        gpu_uuid: fault.gpu_uuid.clone(),
        component: fault.component.clone(),
        action: fault.action,
        severity: fault.severity,
        kind: fault.kind,
        code: fault.code.clone(),
        xid: fault.xid,
        summary: fault.summary.clone(),
        since: fault.time,
        last_time: Some(fault.last_at()),
        fault_id: fault.id.clone(),
        boot_id: fault.boot_id().unwrap_or_default().to_owned(),
    }
}
