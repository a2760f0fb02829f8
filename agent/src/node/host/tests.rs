//! Ports and memory controllers from poll to poll.

use faultline_proto::{Blame, Severity, Source};

use super::{PortCounter::*, *};
use crate::node::tests::{DAY, FIT, Machine};

const HOUR: Duration = Duration::from_secs(3600);
const DOWN: &str = "unfit: inspect_hardware: mlx5_1/1 network (port_down)";

/// Two cabled ports, and a third that never was.
fn cabled() -> Machine {
    let mut machine = Machine::new(Vendor::Nvidia);
    machine.ports = Vec::from_iter((0..3).map(|index| PortReading {
        name: format!("mlx5_{index}/1"),
        number: 1,
        guid: format!("guid{index}"),
        pci: format!("0000:9{index}:00.0"),
        board: "MT_0000000838".into(),
        firmware: "28.39.1002".into(),
        link_layer: "InfiniBand".into(),
        is_active: index < 2,
        megabits: Some(if index < 2 { 400_000 } else { 10_000 }),
        counters: [(LinkDowned, 40), (SymbolErrors, 5000), (IntegrityErrors, 3), (ReceiveErrors, 7)].into(),
    }));
    assert_eq!(machine.polls(4), ["fit"; 4]);
    assert_eq!(machine.faults, []);
    machine
}

fn raise(machine: &mut Machine, counter: PortCounter, by: u64) {
    *machine.ports[1].counters.entry(counter).or_default() += by;
}

fn third_poll(machine: &mut Machine) -> String {
    assert_eq!(machine.polls(2), ["unknown"; 2]);
    machine.poll()
}

fn codes(machine: &Machine) -> Vec<&str> {
    let mut codes = Vec::from_iter(machine.faults.iter().map(|fault| fault.code.as_str()));
    codes.dedup();
    codes
}

fn clear(machine: &mut Machine, name: &str) -> faultline_proto::Clearance {
    let clearance = machine.node.clearance_of(name, machine.now).unwrap();
    machine.node.clear(&clearance);
    machine.now = machine.now + Duration::from_secs(1);
    clearance
}

#[test]
fn a_port_that_was_active_drains_at_its_third_poll_down_or_gone() {
    let troubles: [fn(&mut Machine); 2] =
        [|machine| machine.ports[1].is_active = false, |machine| drop(machine.ports.remove(1))];
    for trouble in troubles {
        let mut machine = cabled();
        let sound = machine.ports.clone();
        trouble(&mut machine);
        assert_eq!(third_poll(&mut machine), DOWN);
        let fault = &machine.faults[0];
        assert_eq!(
            (fault.blame(), fault.source(), fault.vendor()),
            (Blame::Hardware, Source::Device, Vendor::default())
        );
        machine.ports = sound;
        assert_eq!(machine.poll(), FIT);
    }
}

#[test]
fn a_port_has_five_minutes_to_come_up_after_a_boot() {
    let mut machine = cabled();
    machine.reboot();
    machine.ports[1].is_active = false;
    assert_eq!(machine.polls(20), ["unknown"; 20]);
    assert_eq!(machine.poll(), DOWN);
}

#[test]
fn a_slow_port_is_judged_only_beside_its_like() {
    let mut machine = cabled();
    machine.ports[1].megabits = Some(200_000);
    assert_eq!(third_poll(&mut machine), "unfit: inspect_hardware: mlx5_1/1 network (port_slow)");
    machine.ports[1].link_layer = "Ethernet".into();
    assert_eq!(machine.poll(), FIT);
    (machine.ports[1].link_layer, machine.ports[1].board) = ("InfiniBand".into(), "MT_0000000223".into());
    assert_eq!(machine.polls(4), ["fit"; 4]);
}

#[test]
fn one_flap_warns_and_three_in_twelve_hours_drain() {
    for (hours_apart, drains) in [(2, true), (7, false)] {
        let mut machine = cabled();
        for _ in 0..2 {
            raise(&mut machine, LinkDowned, 1);
            raise(&mut machine, SymbolErrors, 900);
            assert_eq!(machine.poll(), FIT);
            machine.now = machine.now + hours_apart * HOUR;
            machine.poll();
        }
        assert_eq!((codes(&machine), machine.faults[0].severity()), (vec!["port_flapped"], Severity::Warning));
        raise(&mut machine, LinkDowned, 1);
        assert_eq!(machine.polls(3)[2] == "unfit", drains);
        machine.now = machine.now + 11 * HOUR;
        assert_eq!(machine.poll().contains("port_flapping"), drains);
        machine.now = machine.now + HOUR;
        assert_eq!(machine.poll(), FIT);
    }
}

#[test]
fn flaps_are_seen_where_the_counter_is_full() {
    let mut machine = cabled();
    machine.ports[1].counters.insert(LinkDowned, 255);
    machine.reboot();
    machine.now = machine.now + DAY;
    machine.poll();
    for is_active in [false, true, false, true, false, true] {
        machine.ports[1].is_active = is_active;
        machine.poll();
    }
    assert!(machine.polls(2).ends_with(&["unfit".into()]));
    assert_eq!(codes(&machine), ["port_flapped", "port_flapping"]);
}

#[test]
fn errors_drain_by_their_sort_and_their_pace() {
    let cases = [
        (SymbolErrors, 61, 0, true),
        (SymbolErrors, 60, 0, false),
        (SymbolErrors, 61, 1, false),
        (IntegrityErrors, 1, 0, true),
        (ReceiveErrors, 9000, 0, false),
    ];
    for (counter, rise, hours_apart, drains) in cases {
        let mut machine = cabled();
        for _ in 0..2 {
            raise(&mut machine, counter, rise);
            machine.poll();
            machine.now = machine.now + hours_apart * HOUR;
            machine.poll();
        }
        assert_eq!(machine.poll().contains("port_link_errors"), drains, "{counter:?} {rise} {hours_apart}");
        assert!(drains || codes(&machine) == ["port_errors"]);
    }
}

#[test]
fn what_rose_in_maintenance_or_unwatched_is_a_baseline() {
    let mut machine = cabled();
    machine.node.set_maintenance(Some(machine.now + HOUR / 2), machine.now);
    machine.ports[1].is_active = false;
    machine.polls(5);
    machine.ports[1].is_active = true;
    for pause in [HOUR / 2, DAY] {
        raise(&mut machine, LinkDowned, 5);
        machine.now = machine.now + pause;
        assert_eq!(machine.polls(4), ["fit"; 4]);
    }
    assert_eq!(machine.faults, []);
}

#[test]
fn a_cleared_port_is_accepted_as_it_is_and_no_worse() {
    let mut machine = cabled();
    machine.ports[1].megabits = Some(200_000);
    machine.polls(3);
    let clearance = clear(&mut machine, "mlx5_1/1");
    assert_eq!(machine.polls(4), ["fit"; 4]);
    machine.ports[1].is_active = false;
    assert_eq!(third_poll(&mut machine), DOWN);
    machine.node.clear(&clearance);
    assert_eq!(machine.poll(), DOWN, "an old clearance that is sent again accepts nothing new");
    clear(&mut machine, "");
    assert_eq!(machine.polls(4), ["fit"; 4]);
    (machine.ports[1].is_active, machine.ports[1].megabits) = (true, Some(100_000));
    assert!(third_poll(&mut machine).contains("port_slow"));
}

#[test]
fn a_port_that_is_renamed_replaced_bonded_or_given_away_is_not_missed() {
    let changes: [fn(&mut Machine); 5] = [
        |machine| machine.ports[1].name = "ibp145s0/1".into(),
        |machine| machine.ports[1].guid = "new".into(),
        |machine| {
            let gone = machine.ports.remove(1);
            (machine.ports[0].name, machine.ports[0].pci) = ("mlx5_bond_0/1".into(), gone.pci.replace(".0", ".1"));
        },
        |machine| machine.passed_through = vec![machine.ports.remove(1).pci],
        |machine| machine.ports = vec![PortReading { guid: "elsewhere".into(), ..PortReading::default() }],
    ];
    for change in changes {
        let mut machine = cabled();
        machine.ports[1].is_active = false;
        machine.polls(3);
        machine.ports[1].is_active = true;
        change(&mut machine);
        assert_eq!(machine.polls(4), ["fit"; 4]);
    }
}

#[test]
fn a_lost_adapter_is_missed_though_the_next_one_takes_its_name() {
    let mut machine = cabled();
    machine.ports.remove(0);
    machine.ports[0].name = "mlx5_0/1".into();
    assert_eq!(third_poll(&mut machine), "unfit: inspect_hardware: 0000:90:00.0/1 network (port_down)");
}

#[test]
fn a_dimms_count_drains_once_it_rises_unless_the_kernel_has_said_so() {
    let mut machine = cabled();
    machine.uncorrected.insert("DIMM_A1".into(), 2);
    assert_eq!(machine.polls(2), ["fit"; 2]);
    machine.uncorrected.insert("DIMM_A1".into(), 3);
    assert_eq!(machine.poll(), "unfit: inspect_hardware: DIMM_A1 host_hardware (edac_uncorrected)");

    let line = Fault { component: "DIMM_A1".into(), ..machine.rules.kind(Kind::HostHardware, Vendor::Unspecified) };
    machine.kernel(line, Duration::from_secs(1));
    machine.uncorrected.insert("DIMM_A1".into(), 4);
    machine.poll();
    assert_eq!(machine.faults.len(), 1);
}

#[test]
fn the_nodes_attributes_hold_while_a_port_is_gone() {
    let mut machine = cabled();
    machine.ports[1].firmware = "28.41.1000".into();
    machine.poll();
    machine.ports.remove(1);
    machine.poll();
    assert_eq!(machine.node.state(machine.now).attributes["nic_firmware"], "28.39.1002+28.41.1000");
}
