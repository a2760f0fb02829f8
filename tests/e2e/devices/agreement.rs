//! The agent's node and the centre's rules, side by side through seeded sequences of events.

use std::{collections::BTreeMap, time::Duration};

use faultline_agent::node::{Identity, Look, Memory, Node, Origin, Slot};
use faultline_correlate::{Record, Timeline};
use faultline_detect::Rules;
use faultline_model::{
    Facts,
    needs::{Fitness, fitness, part_of},
};
use faultline_probe::{Condition, Outcome, Poll, Reading};
use faultline_proto::{
    Action, AlertStatus, Clearance, Event, Fault, Gpu, Severity, Source, SourceStatus, Time, Vendor,
};

use super::host::GPUS;

const POLL: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy)]
enum Step {
    Xid(u32),
    /// The driver takes back what it asked for.
    Recovery,
    Shows(Condition),
    Reset,
    Swap,
    Reboot,
    RestartAgent,
    RestartCentre,
    ClearOnNode,
    ClearAtCentre,
    Wait(u64),
}

const STEPS: [Step; 19] = {
    use Step::*;
    [
        Xid(79),
        Xid(48),
        Xid(63),
        Xid(64),
        Xid(109),
        Xid(13),
        Recovery,
        Shows(Condition::ResetRequired),
        Shows(Condition::RemapFailed),
        Reset,
        Swap,
        Reboot,
        Reboot,
        RestartAgent,
        RestartCentre,
        ClearOnNode,
        ClearAtCentre,
        Wait(1200),
        Wait(90_000),
    ]
};

struct Pair<'a> {
    rules: &'a Rules,
    now: Time,
    booted_at: Time,
    readings: Vec<Reading>,
    node: Node,
    history: Vec<Event>,
    /// The centre sends these again in every answer.
    clearances: Vec<Clearance>,
    centre: Timeline,
}

fn board(pci: &str, serial: impl std::fmt::Display) -> Reading {
    let uuid = format!("GPU-{pci}-{serial}");
    let gpu = Gpu { pci: pci.into(), uuid, vendor: Vendor::Nvidia.into(), ..Gpu::default() };
    let mut reading = Reading { gpu, ..Reading::default() };
    reading.conditions.extend([(Condition::ResetRequired, false), (Condition::RemapFailed, false)]);
    reading
}

impl<'a> Pair<'a> {
    fn new(rules: &'a Rules) -> Self {
        let now = Time::from_seconds(1_800_000_000);
        let (node, _) = Node::resume(Identity::default(), Memory::default(), now);
        let (readings, (history, clearances, centre)) = (GPUS.map(|pci| board(pci, 0)).into(), Default::default());
        let mut pair = Self { rules, now, booted_at: now, readings, node, history, clearances, centre };
        pair.start_agent();
        pair.settle();
        pair
    }

    fn start_agent(&mut self) {
        let memory = serde_json::from_value(serde_json::to_value(self.node.memory()).unwrap()).unwrap();
        let (boot_id, booted_at) = (self.booted_at.to_string(), self.booted_at);
        let identity = Identity { name: "n1".into(), boot_id, booted_at, ..Identity::default() };
        let (node, unsure) = Node::resume(identity, memory, self.now - 8 * POLL);
        self.node = node;
        unsure.into_iter().for_each(|fault| self.store(Event::Fault(fault)));
        self.node.set_source(SourceStatus::active("journal", ""));
        self.node.set_source(SourceStatus::absent("rocm", "", ""));
    }

    fn store(&mut self, event: Event) {
        self.centre.insert(Record::slim(event.clone())).unwrap();
        self.history.push(event);
    }

    fn kernel(&mut self, pci: &str, fault: Fault) {
        let (id, time, source) = (self.now.to_string(), Some(self.now), Source::Kernel.into());
        let mut fault = Fault { id, time, source, node: "n1".into(), pci: pci.into(), revision: 1, ..fault };
        self.node.find_device(&mut fault, Origin::default(), self.now);
        self.node.take_fault(&mut fault, true);
        self.store(Event::Fault(fault));
    }

    fn take(&mut self, step: Step, index: usize) {
        let pci = GPUS[index];
        let clearance = Clearance { node: "n1".into(), ..self.node.clearance_of(pci, self.now).unwrap() };
        let mend = |reading: &mut Reading| reading.conditions.extend([(Condition::ResetRequired, false)]);
        match step {
            Step::Xid(xid) => self.kernel(pci, self.rules.xid(xid)),
            Step::Recovery => {
                let mut fault = Fault { action: Action::None.into(), ..self.rules.xid(154) };
                fault.set_recovered(true);
                mend(&mut self.readings[index]);
                self.kernel(pci, fault);
            }
            Step::Shows(condition) => self.readings[index].conditions.extend([(condition, true)]),
            Step::Reset => {
                mend(&mut self.readings[index]);
                self.readings[index].sample.ecc_correctable = Some(0);
            }
            Step::Swap | Step::Reboot => {
                if matches!(step, Step::Swap) {
                    self.readings[index] = board(pci, self.now);
                }
                self.readings.iter_mut().for_each(mend);
                self.booted_at = self.now;
                self.start_agent();
            }
            Step::RestartAgent => self.start_agent(),
            Step::RestartCentre => {
                self.centre = Timeline::default();
                std::mem::take(&mut self.history).into_iter().for_each(|event| self.store(event));
            }
            Step::ClearOnNode => self.node.clear(&clearance),
            Step::ClearAtCentre => {
                self.store(Event::Clear(clearance.clone()));
                self.clearances.push(clearance);
            }
            Step::Wait(seconds) => self.now = self.now + Duration::from_secs(seconds),
        }
    }

    /// Polls and sends heartbeats until nothing is left to confirm.
    fn settle(&mut self) {
        for _ in 0..4 {
            self.now = self.now + POLL;
            let poll = Poll { readings: self.readings.clone(), ..Outcome::Library.into() };
            let (slots, time) = (Some(GPUS.map(|pci| (pci.to_owned(), Slot::Driven)).into()), self.now);
            let status = SourceStatus::active("nvml", "");
            let look = Look { vendor: Vendor::Nvidia, time, previous: time - POLL, poll, slots, module: None, status };
            self.node.take_look(self.rules, &look, time);
            self.readings.iter_mut().for_each(|reading| reading.sample.ecc_correctable = Some(1));
            self.now = self.now + POLL / 3;
            self.node.release_faults(Some(self.now)).into_iter().for_each(|fault| self.store(Event::Fault(fault)));
            self.store(Event::Node(self.node.state(self.now)));
            self.clearances.iter().for_each(|clearance| self.node.clear(clearance));
        }
        self.now = self.now + POLL;
        self.centre.advance(self.now);
    }
}

#[test]
fn check_nodes_and_alerts_agree_on_every_gpu_after_any_sequence() {
    let (rules, mut answers) = (Rules::builtin(), Vec::new());
    for seed in 0..300 {
        let (mut random, mut pair, mut story) = (fastrand::Rng::with_seed(seed), Pair::new(&rules), Vec::new());
        for _ in 0..14 {
            let (step, index) = *story.push_mut((random.choice(STEPS).unwrap(), random.usize(..GPUS.len())));
            pair.take(step, index);
            pair.settle();

            let (needs, engine) = (pair.node.needs(), pair.centre.engine());
            let gravest_last = needs.iter().rev().map(|need| (part_of(need).to_owned(), (need.severity, need.action)));
            let check = BTreeMap::from_iter(gravest_last);
            let nodes = engine.gpu_health().into_iter().map(|need| (need.pci, (need.severity, need.action)));
            assert_eq!(check, nodes.collect(), "check and nodes, with seed {seed}: {story:?}");

            let mut alerts = BTreeMap::<String, i32>::new();
            for alert in engine.alerts().filter(|it| it.name == "GpuNeedsAction" && it.status() == AlertStatus::Firing)
            {
                let severity = alerts.entry(alert.labels["pci"].clone()).or_default();
                *severity = alert.severity.max(*severity);
            }
            let severities = BTreeMap::from_iter(check.into_iter().map(|(pci, (severity, _))| (pci, severity)));
            assert_eq!(severities, alerts, "check and alerts, with seed {seed}: {story:?}");
            let pages = alerts.values().any(|severity| *severity == i32::from(Severity::Critical));
            let (answer, _) = fitness(needs, Some(pair.node.state(pair.now).doubt).filter(|it| !it.is_empty()));
            assert_eq!(answer, if pages { Fitness::Unfit } else { Fitness::Fit }, "with seed {seed}: {story:?}");
            answers.push(pages);
        }
    }
    assert!([true, false].iter().all(|answer| answers.iter().filter(|it| *it == answer).count() > 500));
}
