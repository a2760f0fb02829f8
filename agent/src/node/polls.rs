//! Brings a poll or an event into the node's state.

use std::time::Duration;

use faultline_detect::Rules;
use faultline_model::needs::Input;
use faultline_model::source::{self, VENDORS};
use faultline_probe::{Condition, Outcome, Poll, XidEvent};
use faultline_proto::{Action, Fault, Severity, Source, SourceState, SourceStatus, Time, Vendor};
use xxhash_rust::xxh3::xxh3_128;

use super::{
    Node,
    attribution::Origin,
    conditions::Sight,
    device_faults::{self, DeviceFault},
    drivers::Module,
    gpu::Change,
    inventory::{Slot, Slots, TIME_TO_START},
    merge::PendingFault,
};

/// How long a device's fault waits for the kernel's line about it.
const WAIT_FOR_KERNEL: Duration = Duration::from_secs(3);
/// NVML's event for these lacks the word of the kernel's line that says whether the error is fatal.
const XIDS_OF_EITHER_GRAVITY: std::ops::RangeInclusive<u32> = 144..=150;

/// One poll with all that was seen beside it.
pub struct Look {
    pub vendor: Vendor,
    pub time: Time,
    /// When the look before it was taken, unless that was long ago.
    pub previous: Time,
    pub poll: Poll,
    pub slots: Option<Slots>,
    pub module: Option<Module>,
    pub status: SourceStatus,
}

impl Node {
    pub fn take_look(&mut self, rules: &Rules, look: &Look, now: Time) {
        let Look { vendor, time, previous, ref poll, .. } = *look;
        if poll.outcome == Outcome::Library || !poll.readings.is_empty() {
            self.jobs.set_gpu_users(vendor, poll.readings.iter().map(|reading| (&reading.gpu.pci, &reading.pids)));
        }
        self.set_source(look.status.clone());
        if poll.outcome == Outcome::NoDriver {
            self.drivers.remove(&vendor);
        }
        let has_driver = self.drivers.contains_key(&vendor);
        self.note_driver(vendor, look.module.as_ref(), poll.driver_version.as_deref(), now);
        if !has_driver && self.drivers.contains_key(&vendor) && self.counts.contains_key(&vendor) {
            self.memory.inventory.note_start(vendor, time);
        }
        let is_booting = self.is_booting(time);
        let changes = self.memory.inventory.update(vendor, poll, look.slots.as_ref(), is_booting, time);
        poll.xids.iter().for_each(|event| self.take_xid(rules, event, now));
        for (pci, change) in changes {
            match change {
                Change::Fault { fault, count, total, since, time: first } => {
                    let mut fault =
                        Fault { pci, count, time: Some(first), last_time: Some(time), ..fault.fault(rules, vendor) };
                    fault.details.extend(total.map(|total| ("total".into(), total.to_string())));
                    fault.details.extend(since.map(|since| ("previous_reading".into(), since.to_string())));
                    self.offer(fault, since, now);
                }
                Change::Absent(condition) if self.memory.needs.of(&pci).next().is_some() => {
                    self.apply(Input::Withdrawn {
                        part: &pci,
                        code: &device_faults::of_condition(condition).code,
                        time,
                    });
                }
                Change::Absent(_) => {}
                Change::Recovered(action) => self.note_done(&pci, action, previous, time),
                Change::Replaced => self.note_done(&pci, Action::InspectHardware, previous, time),
            }
        }
        self.count_gpus(rules, look, now);
        self.weigh_evidence();
        self.version += 1;
    }

    /// Whether the machine is so fresh that a part may merely not be ready.
    pub fn is_booting(&self, now: Time) -> bool {
        now.since(self.identity.booted_at) < TIME_TO_START
    }

    /// It was done at some time since the previous look, and may have been followed by a new fault.
    fn note_done(&mut self, pci: &str, action: Action, previous: Time, now: Time) {
        self.apply(Input::Done { part: pci, action, time: previous });
        self.memory.merger.close(pci, now);
    }

    pub fn take_xid(&mut self, rules: &Rules, event: &XidEvent, now: Time) {
        let mut fault = Fault { pci: event.pci.clone(), time: Some(event.time), count: 1, ..rules.xid(event.xid) };
        if XIDS_OF_EITHER_GRAVITY.contains(&event.xid) && fault.action().is_for_the_node() {
            (fault.severity, fault.action) = (Severity::Warning.into(), Action::None.into());
            fault.advice =
                "The kernel's line or the driver's recovery action says whether the GPU needs a reset.".into();
        }
        for (key, instance) in [("gpu_instance", event.gpu_instance), ("compute_instance", event.compute_instance)] {
            fault.details.extend(instance.map(|instance| (key.into(), instance.to_string())));
        }
        self.offer(fault, Some(event.time), now);
    }

    /// Reports the losses that cannot be pinned to a slot.
    fn count_gpus(&mut self, rules: &Rules, look: &Look, now: Time) {
        let inventory = &self.memory.inventory;
        let known = inventory.of(look.vendor).count();
        let known_unread = inventory.of(look.vendor).filter(|tracked| tracked.answer.is_none()).count();
        let nameless = look.poll.lost.len().saturating_sub(known_unread);
        let count = match (&look.poll.outcome, &look.slots) {
            (Outcome::Library, _) => Some(known + nameless + look.poll.denied.len()),
            (Outcome::Failed(_), Some(slots)) if slots.is_empty() => None,
            (_, Some(slots)) => Some(known.max(slots.len())),
            (Outcome::KernelFiles, None) => Some(known),
            (Outcome::NoDriver, None) if look.vendor == Vendor::Amd => Some(known),
            (_, None) => None,
        };
        self.counts.insert(look.vendor, count);
        let is_strange =
            |(pci, slot): &(&String, &Slot)| **slot != Slot::PassedThrough && self.memory.inventory.get(pci).is_none();
        let strangers = look.slots.iter().flatten().filter(is_strange).map(|(pci, _)| pci.clone()).collect();
        self.unread_slots.insert(look.vendor, strangers);
        if look.vendor == Vendor::Nvidia && look.poll.outcome == Outcome::Library {
            self.take_condition(rules, "", device_faults::of_condition(Condition::Lost), nameless > 0, false, now);
        }
        let counts: Option<Vec<usize>> = VENDORS.iter().map(|vendor| *self.counts.get(vendor)?).collect();
        if let Some(found) = counts.and_then(|counts| counts.into_iter().max()) {
            let expected = self.identity.expected_gpus.unwrap_or(0);
            // Each vendor's poll comes by here, and only one of them may count towards the three.
            if look.vendor == self.vendor().unwrap_or(Vendor::Nvidia) {
                let (shortfall, is_early) = (DeviceFault::shortfall(found, expected), self.is_booting(now));
                self.take_condition(rules, "", shortfall, found < expected as usize, is_early, now);
            }
        }
    }

    /// Takes one poll's word on a condition of a component, or of the whole node if that is empty.
    /// One that drains is a doubt until its third poll, and for as long as it `is_early`. Its need ends with it.
    pub fn take_condition(
        &mut self,
        rules: &Rules,
        component: &str,
        fault: DeviceFault,
        holds: bool,
        is_early: bool,
        now: Time,
    ) {
        let key = format!("{component} {}", fault.code).trim_start().to_owned();
        let conditions = &mut self.memory.node_conditions;
        let was_doubted = conditions.doubted().any(|doubted| *doubted == key);
        let sight = Sight { time: now, previous: None, drains: fault.drains(), is_early };
        if !holds {
            conditions.end(&key);
            self.apply(Input::Withdrawn { part: component, code: &fault.code, time: now });
        } else if let Some(first) = conditions.see(key, sight) {
            let vendor = self.memory.inventory.vendor().filter(|_| component.is_empty()).unwrap_or_default();
            let (component, time) = (component.to_owned(), Some(first.time));
            self.offer(Fault { component, time, last_time: Some(now), ..fault.fault(rules, vendor) }, None, now);
        }
        self.version += u64::from(holds != was_doubted);
    }

    /// Takes a polled fault with its part and time. It happened after `since`, where that is known.
    pub fn offer(&mut self, mut fault: Fault, since: Option<Time>, now: Time) {
        let (Fault { pci, component, code, xid, .. }, name) = (&fault, &self.identity.name);
        let origin = format!("{name} {} {pci}{component} {code} {xid:?} {}", self.identity.boot_id, fault.at());
        fault.id = format!("{:032x}", xxh3_128(origin.as_bytes()));
        (fault.revision, fault.last_time) = (1, Some(fault.last_at()));
        (fault.node, fault.reporter) = (name.clone(), name.clone());
        fault.set_source(Source::Device);
        self.find_job(&mut fault, Origin::default());
        self.find_device(&mut fault, Origin::default(), now);
        let kernel_is_read = self.source(source::JOURNAL).is_none_or(|source| source.state() == SourceState::Active);
        let due = if kernel_is_read && !fault.pci.is_empty() { now + WAIT_FOR_KERNEL } else { now };
        let vendor = fault.vendor();
        if !self.memory.merger.offer(PendingFault { fault, since, due }) {
            self.count_loss(&format!("{}_faults_dropped", source::of_vendor(vendor)));
        }
        self.version += 1;
    }
}
