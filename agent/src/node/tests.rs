//! The node from poll to poll, on a clock of the tests' own.

use std::{sync::LazyLock, time::Duration};

use faultline_detect::Rules;
use faultline_model::Facts;
use faultline_probe::{Condition, Outcome, Poll, Reading};
use faultline_proto::{Action, Gpu, Kind, Severity, Source};

use super::{merge::PendingFault, *};

const A: &str = "0000:3b:00.0";
const B: &str = "0000:5e:00.0";
const POLL: Duration = Duration::from_secs(15);
pub const DAY: Duration = Duration::from_secs(24 * 3600);
pub const FIT: &str = "fit: 2 GPUs";

pub struct Machine {
    pub node: Node,
    pub rules: &'static Rules,
    pub now: Time,
    vendor: Vendor,
    outcome: Outcome,
    pub readings: Vec<Reading>,
    slots: Slots,
    pub ports: Vec<PortReading>,
    pub passed_through: Vec<String>,
    pub uncorrected: BTreeMap<String, u64>,
    pub faults: Vec<Fault>,
}

static RULES: LazyLock<Rules> = LazyLock::new(Rules::builtin);

fn reading(pci: &str, vendor: Vendor) -> Reading {
    let gpu = Gpu { pci: pci.into(), uuid: format!("GPU-{pci}"), vendor: vendor.into(), ..Gpu::default() };
    let mut reading = Reading { gpu, ..Reading::default() };
    (reading.sample.ecc_correctable, reading.sample.ecc_uncorrectable) = (Some(9), Some(0));
    reading
}

impl Machine {
    /// Two GPUs, up for three days, on a driver that never says what a GPU needs.
    pub fn new(vendor: Vendor) -> Self {
        let mut machine = Self {
            node: Node::resume(Identity::default(), Memory::default(), Time::default()).0,
            rules: &RULES,
            now: Time::from_seconds(1_800_000_000),
            vendor,
            outcome: Outcome::Library,
            readings: [A, B].map(|pci| reading(pci, vendor)).into(),
            slots: [A, B].map(|pci| (pci.to_owned(), Slot::Driven)).into(),
            ports: Vec::new(),
            passed_through: Vec::new(),
            uncorrected: BTreeMap::new(),
            faults: Vec::new(),
        };
        machine.reboot();
        machine.now = machine.now + 3 * DAY;
        assert_eq!(machine.poll(), FIT);
        machine
    }

    pub fn reboot(&mut self) {
        let memory = serde_json::from_str(&serde_json::to_string(self.node.memory()).unwrap()).unwrap();
        let identity = Identity { boot_id: self.now.to_string(), booted_at: self.now, ..Identity::default() };
        self.node = Node::resume(identity, memory, self.now).0;
        for name in ["journal", "nvml", "rocm"] {
            self.node.set_source(SourceStatus::active(name, ""));
        }
    }

    /// Gives what `check` says just before the next poll.
    pub fn poll(&mut self) -> String {
        let (vendor, time) = (self.vendor, self.now);
        let has_driver = self.outcome != Outcome::NoDriver;
        let readings = if has_driver { self.readings.clone() } else { Vec::new() };
        let poll = Poll { readings, driver_version: has_driver.then(|| "535".into()), ..self.outcome.clone().into() };
        let name = source::of_vendor(vendor);
        let status =
            if has_driver { SourceStatus::active(name, "") } else { SourceStatus::absent(name, "no driver", "") };
        let look =
            Look { vendor, time, previous: time - POLL, poll, slots: Some(self.slots.clone()), module: None, status };
        self.node.take_look(self.rules, &look, time);
        let (ports, passed_through) = (self.ports.clone(), self.passed_through.clone());
        let (uncorrected, status) = (self.uncorrected.clone(), SourceStatus::active(source::HOST, ""));
        self.node.take_host_look(self.rules, &HostLook { time, ports, passed_through, uncorrected, status });
        self.now = time + POLL;
        self.faults.extend(self.node.release_faults(Some(self.now)));
        self.check()
    }

    /// The first word of each answer.
    pub fn polls(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.poll().split(':').next().unwrap().to_owned()).collect()
    }

    pub fn check(&self) -> String {
        let status = Status { state: self.node.state(self.now), needs: self.node.needs().to_vec(), stale_at: self.now };
        let (fitness, reason) = status.fitness();
        format!("{fitness}: {reason}")
    }

    /// A fault of the first GPU, unless it names a component.
    pub fn kernel(&mut self, fault: Fault, age: Duration) {
        let (id, time) = (format!("{:?} {}", fault.xid, self.now - age), Some(self.now - age));
        let pci = if fault.component.is_empty() { A } else { "" };
        let mut fault = Fault { id, pci: pci.into(), time, source: Source::Kernel.into(), ..fault };
        self.node.find_device(&mut fault, Origin::default(), self.now);
        self.node.take_fault(&mut fault, true);
    }

    fn xid(&mut self, xid: u32, age: Duration) {
        self.kernel(self.rules.xid(xid), age);
    }

    fn amd_reset(&mut self, age: Duration) {
        let mut reset = Fault { action: Action::None.into(), ..self.rules.kind(Kind::GpuReset, Vendor::Amd) };
        reset.set_recovered(true);
        self.kernel(reset, age);
    }

    fn count(&mut self, name: &str, total: u64) {
        self.readings[0].sample.counters.insert(name.into(), total);
    }
}

#[test]
fn a_polled_state_is_a_doubt_until_its_third_poll_in_a_row() {
    let troubles: [fn(&mut Machine); 5] = [
        |machine| machine.slots.extend([(B.into(), Slot::Unresponsive)]),
        |machine| drop(machine.readings.pop()),
        |machine| drop((machine.readings.pop(), machine.slots.remove(B))),
        |machine| drop((machine.readings.pop(), machine.slots.insert(B.into(), Slot::Unbound))),
        |machine| machine.readings[1].conditions.extend([(Condition::FabricDegraded, true)]),
    ];
    for trouble in troubles {
        let mut machine = Machine::new(Vendor::Nvidia);
        let healthy = (machine.readings.clone(), machine.slots.clone());
        trouble(&mut machine);
        assert_eq!(machine.polls(2), ["unknown"; 2]);
        (machine.readings, machine.slots) = healthy;
        assert_eq!((machine.poll(), machine.faults.len()), (FIT.into(), 0));

        let began = machine.now;
        trouble(&mut machine);
        assert_eq!(machine.polls(4), ["unknown", "unknown", "unfit", "unfit"]);
        assert_eq!(machine.faults.iter().map(|fault| (&*fault.pci, fault.at())).collect::<Vec<_>>(), [(B, began)]);
    }
}

#[test]
fn what_is_merely_not_ready_gets_five_minutes_after_a_boot_an_upgrade_and_a_reset() {
    let starts: [fn(&mut Machine); 3] = [
        Machine::reboot,
        |machine| {
            machine.outcome = Outcome::NoDriver;
            assert_eq!(machine.polls(9), ["unknown"; 9]);
            machine.outcome = Outcome::Library;
        },
        |machine| machine.readings[0].sample.ecc_correctable = Some(0),
    ];
    for start in starts {
        let mut machine = Machine::new(Vendor::Nvidia);
        start(&mut machine);
        machine.readings[0].conditions.insert(Condition::FabricNotJoined, true);
        assert_eq!(machine.polls(20), ["unknown"; 20]);
        assert_eq!(machine.poll(), format!("unfit: reboot_node: GPU {A} interconnect (fabric_manager_down)"));
        machine.readings[0].conditions.insert(Condition::FabricNotJoined, false);
        assert_eq!(machine.poll(), FIT);
    }
}

#[test]
fn a_gpu_that_is_gone_after_a_reboot_is_never_fit_and_its_third_such_boot_needs_inspection() {
    let mut machine = Machine::new(Vendor::Nvidia);
    let healthy = (machine.readings.clone(), machine.slots.clone());
    drop((machine.readings.pop(), machine.slots.remove(B)));
    for action in ["reboot_node", "reboot_node", "inspect_hardware"] {
        machine.reboot();
        assert!(machine.check().starts_with("unknown"));
        assert_eq!(machine.polls(3), ["unknown", "unknown", "unfit"]);
        assert!(machine.check().starts_with(&format!("unfit: {action}: GPU {B}")), "{}", machine.check());
    }
    (machine.readings, machine.slots) = healthy;
    machine.reboot();
    assert_eq!(machine.poll(), format!("unfit: inspect_hardware: GPU {B} gpu_lost (repeat_offender)"));
}

#[test]
fn a_hang_is_over_only_when_it_is_old_and_the_gpu_works() {
    let mut machine = Machine::new(Vendor::Nvidia);
    machine.xid(109, 2 * DAY);
    assert_eq!(machine.poll(), format!("unfit: reset_gpu: GPU {A} gpu_hang (Xid 109)"), "time alone shows nothing");
    machine.readings[0].pids.insert(7);
    assert_eq!(machine.poll(), FIT);
    machine.xid(109, DAY);
    assert_eq!(machine.check(), FIT, "the last reading counts at once");

    machine.xid(109, Duration::ZERO);
    assert_eq!(machine.polls(40), ["unfit"; 40]);
    assert_eq!(machine.poll(), FIT);
    machine.xid(119, Duration::ZERO);
    assert_eq!(machine.polls(50), ["unfit"; 50], "work is no evidence against any other fault");
}

#[test]
fn counts_that_return_to_zero_show_a_reset_unless_the_trouble_is_still_there() {
    let mut machine = Machine::new(Vendor::Nvidia);
    machine.count("nvlink_replays", 4);
    machine.poll();
    machine.xid(119, POLL);
    machine.count("nvlink_replays", 0);
    assert_eq!(machine.polls(2), ["unfit"; 2]);
    machine.readings[0].sample.ecc_correctable = Some(0);
    assert_eq!(machine.poll(), FIT);

    machine.readings[1].conditions.insert(Condition::FabricDegraded, true);
    machine.polls(3);
    machine.readings[1].sample.ecc_correctable = Some(0);
    assert_eq!(machine.polls(2), ["unfit"; 2]);
}

#[test]
fn a_rise_needs_no_reset_if_one_succeeded_since_the_counter_was_last_read() {
    const COUNTER: &str = "ras_umc_uncorrectable";
    for is_read_late in [false, true] {
        let mut machine = Machine::new(Vendor::Amd);
        machine.count(COUNTER, 0);
        machine.poll();
        (machine.readings[0].is_resetting, machine.readings[0].sample.counters) = (true, BTreeMap::new());
        assert_eq!(machine.polls(4), ["unknown"; 4]);
        if !is_read_late {
            machine.amd_reset(2 * POLL);
        }
        machine.readings[0].is_resetting = false;
        machine.count(COUNTER, 1);
        assert_eq!(machine.poll() == FIT, !is_read_late);
        machine.amd_reset(3 * POLL);
        assert_eq!(machine.poll(), FIT);

        machine.count(COUNTER, 2);
        assert_eq!(machine.poll(), format!("unfit: reset_gpu: GPU {A} ecc_uncorrectable ({COUNTER})"));
    }
}

#[test]
fn old_counts_are_no_faults_and_a_rise_is_one() {
    let mut machine = Machine::new(Vendor::Nvidia);
    machine.readings[0].sample.ecc_correctable = Some(11);
    machine.readings[1].gpu.uuid = "GPU-another".into();
    machine.readings[1].sample.ecc_uncorrectable = Some(5);
    assert_eq!(machine.polls(2), ["fit"; 2]);
    let [fault] = &machine.faults[..] else { panic!("{:?}", machine.faults) };
    assert_eq!((&*fault.code, fault.count, fault.severity()), ("ecc_correctable", 2, Severity::Info));
}

#[test]
fn a_gpu_given_to_a_guest_and_renumbered_slots_are_not_losses() {
    let mut machine = Machine::new(Vendor::Nvidia);
    machine.reboot();
    let moved = ["0001:00:00.0", "0002:00:00.0"];
    machine.readings = moved.map(|pci| reading(pci, Vendor::Nvidia)).into();
    machine.slots = moved.map(|pci| (pci.to_owned(), Slot::Driven)).into();
    assert_eq!(machine.polls(4), ["fit"; 4]);
    drop((machine.readings.pop(), machine.slots.insert(moved[1].into(), Slot::PassedThrough)));
    assert_eq!((machine.polls(4), machine.check()), (vec!["fit".to_owned(); 4], "fit: 1 GPU".into()));
}

#[test]
fn a_gpu_that_the_driver_has_never_listed_is_a_doubt() {
    let mut machine = Machine::new(Vendor::Nvidia);
    machine.slots.insert("0000:9b:00.0".into(), Slot::Driven);
    assert_eq!(machine.polls(4), ["unknown"; 4]);
    machine.node.identity.expected_gpus = Some(2);
    assert_eq!(machine.poll(), FIT);
}

#[test]
fn a_components_condition_drains_at_its_third_poll_and_is_cleared_by_name() {
    let mut machine = Machine::new(Vendor::Nvidia);
    let down = device_faults::DeviceFault::new("port_down", Kind::Network, device_faults::INSPECT, "");
    let answers = [true; 3].map(|holds| {
        machine.node.take_condition(machine.rules, "mlx5_3/1", down.clone(), holds, false, machine.now);
        machine.poll()
    });
    assert_eq!(answers[1], "unknown: mlx5_3/1 port_down, not yet confirmed");
    assert_eq!(answers[2], "unfit: inspect_hardware: mlx5_3/1 network (port_down)");
    machine.node.clear(&machine.node.clearance_of("mlx5_3/1", machine.now).unwrap());
    assert_eq!(machine.check(), FIT);
}

#[test]
fn a_fault_that_was_still_waiting_at_a_reboot_is_reported_after_it() {
    let fault = Fault { id: "last".into(), source: Source::Device.into(), ..Fault::default() };
    let mut memory = Memory { boot_id: "the boot before".into(), ..Memory::default() };
    memory.merger.offer(PendingFault { fault: fault.clone(), since: None, due: Time::from_seconds(60) });
    assert_eq!(Node::resume(Identity::default(), memory, Time::default()).1, [fault]);
}
