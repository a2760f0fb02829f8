use faultline_proto::Source;

use super::*;

const PCI: &str = "0000:3b:00.0";
const DAY: i64 = 86_400;

fn at(seconds: i64) -> Time {
    Time::from_seconds(seconds)
}

fn fault(kind: Kind, xid: u32, action: Action, seconds: i64) -> Fault {
    Fault {
        id: format!("{xid}-{seconds}"),
        pci: PCI.into(),
        source: Source::Kernel.into(),
        severity: Severity::Critical.into(),
        kind: kind.into(),
        action: action.into(),
        xid: Some(xid),
        time: Some(at(seconds)),
        ..Fault::default()
    }
}

fn lost(seconds: i64) -> Fault {
    fault(Kind::GpuLost, 79, Action::RebootNode, seconds)
}

fn after(inputs: &[Input<'_>]) -> Needs {
    let mut needs = Needs::default();
    for input in inputs {
        needs.apply(*input);
    }
    needs
}

fn xids(needs: &Needs) -> Vec<u32> {
    needs.open().iter().filter_map(|need| need.xid).collect()
}

#[test]
fn only_the_kernel_and_devices_condemn_hardware() {
    for source in [Source::Job, Source::Journal, Source::Unspecified] {
        assert!(after(&[Input::Fault(&Fault { source: source.into(), ..lost(1) })]).is_empty());
    }
}

#[test]
fn recovery_settles_what_came_before_it_even_when_that_is_read_again() {
    let timeout = fault(Kind::FirmwareError, 119, Action::ResetGpu, 10);
    let remap = fault(Kind::RowRemap, 64, Action::InspectHardware, 11);
    let mut needs = after(&[Input::Fault(&timeout), Input::Fault(&remap)]);
    assert_eq!(xids(&needs), [64, 119]);
    assert!(needs.apply(Input::Fault(&fault(Kind::GpuReset, 154, Action::None, 20))));
    needs.apply(Input::Fault(&timeout));
    assert_eq!(xids(&needs), [64]);
    needs.apply(Input::Fault(&Fault { last_time: Some(at(30)), ..timeout }));
    assert_eq!(xids(&needs), [64, 119]);
}

#[test]
fn a_reboot_does_not_settle_an_inspection_and_an_operator_does() {
    let remap = fault(Kind::RowRemap, 64, Action::InspectHardware, 11);
    let mut needs = after(&[Input::Fault(&lost(10)), Input::Fault(&remap), Input::Boot("a"), Input::Boot("b")]);
    assert_eq!(xids(&needs), [64]);
    needs.apply(Input::Cleared(&Clearance { time: Some(at(20)), ..Clearance::default() }));
    assert_eq!(needs.open(), []);
}

#[test]
fn a_list_that_lacks_a_need_ends_nothing_and_one_that_settles_it_does() {
    let lost = lost(10);
    let (mut centre, mut node) = (after(&[Input::Fault(&lost)]), Needs::default());
    centre.apply(Input::Listed(&node.list()));
    assert_eq!(xids(&centre), [79]);
    node.apply(Input::Fault(&lost));
    let stale = node.list();
    node.apply(Input::Withdrawn { part: PCI, code: "", time: at(20) });
    centre.apply(Input::Listed(&node.list()));
    centre.apply(Input::Listed(&stale));
    assert_eq!((node.open(), centre.open()), (&[][..], &[][..]));
}

#[test]
fn a_revision_that_asks_for_less_takes_the_need_back_on_both_sides() {
    let first = fault(Kind::Interconnect, 145, Action::ResetGpu, 10);
    let mut node = after(&[Input::Fault(&first)]);
    let mut centre = after(&[Input::Listed(&node.list())]);
    node.apply(Input::Fault(&Fault { severity: Severity::Warning.into(), ..first }));
    centre.apply(Input::Listed(&node.list()));
    for needs in [node, centre] {
        assert_eq!(fitness(needs.open(), None).0, Fitness::Fit);
        assert_eq!(xids(&needs), [145]);
    }
}

#[test]
fn a_third_failure_that_two_reboots_did_not_prevent_outlasts_the_next() {
    let left_after = |spacing: i64| {
        let mut needs = after(&[Input::Boot("0")]);
        for boot in 0..3 {
            let mut lost = lost(boot * spacing);
            lost.set_boot_id(&boot.to_string());
            needs.apply(Input::Fault(&lost));
            needs.apply(Input::Boot(&(boot + 1).to_string()));
        }
        fitness(needs.open(), None)
    };
    let reason = "inspect_hardware: GPU 0000:3b:00.0 gpu_lost (Xid 79, repeat_offender)";
    assert_eq!(left_after(DAY), (Fitness::Unfit, reason.into()));
    assert_eq!(left_after(2 * DAY).0, Fitness::Fit);
}

#[test]
fn another_board_in_the_slot_ends_the_old_ones_needs_only() {
    let remap = |uuid: &str, seconds| Fault {
        gpu_uuid: uuid.into(),
        ..fault(Kind::RowRemap, 64, Action::InspectHardware, seconds)
    };
    let slot = [Gpu { pci: PCI.into(), uuid: "new".into(), ..Gpu::default() }];
    let mut needs = after(&[Input::Fault(&remap("old", 10)), Input::Slots(&[])]);
    assert_eq!(xids(&needs), [64]);
    needs.apply(Input::Fault(&remap("new", 25)));
    needs.apply(Input::Slots(&slot));
    assert_eq!(needs.open().iter().map(|need| &*need.gpu_uuid).collect::<Vec<_>>(), ["new"]);
}

#[test]
fn a_flood_of_warnings_does_not_hide_a_broken_gpu() {
    let mut needs = Needs::default();
    for number in 0..2 * MOST_NEEDS {
        let warning = fault(Kind::RowRemap, 63, Action::ResetGpu, 1);
        let (id, code, severity) = (number.to_string(), number.to_string(), Severity::Warning.into());
        needs.apply(Input::Fault(&Fault { id, code, severity, ..warning }));
    }
    needs.apply(Input::Fault(&lost(2)));
    assert_eq!((fitness(needs.open(), None).0, needs.open().len()), (Fitness::Unfit, MOST_NEEDS));
}

#[test]
fn a_reset_under_a_fast_clock_does_not_hide_a_fault_after_the_clock_is_set() {
    let reset = Input::Done { part: PCI, action: Action::RebootNode, time: at(DAY) };
    assert_eq!(xids(&after(&[reset, Input::Clock(at(10)), Input::Fault(&lost(20))])), [79]);
}

#[test]
fn an_agents_first_saved_form_opens() {
    let saved = r#"{"needs":[{"pci":"0000:3b:00.0","action":"reboot_node","severity":"critical","kind":"gpu_lost",
        "xid":79,"summary":"s","since":"2026-01-01T00:00:00Z","last_time":"2026-01-01T00:00:00Z","fault_id":"f"}],
        "settled":{"0000:5e:00.0":{"reset_gpu":"2026-01-01T00:00:00Z"}}}"#;
    let needs: Needs = serde_json::from_str(saved).unwrap();
    assert_eq!((xids(&needs), needs.list().settled.len()), (vec![79], 1));
    assert_eq!(serde_json::from_str::<Needs>(&serde_json::to_string(&needs).unwrap()).unwrap(), needs);
}

#[test]
fn the_fleets_copy_of_a_need_neither_doubles_it_nor_outlasts_it() {
    let (part, time) = ("0000:3b:00.0", Time::from_seconds(100));
    let (action, severity) = (Action::InspectHardware.into(), Severity::Critical.into());
    let copy = Need { pci: part.into(), action, severity, since: Some(time), ..Need::default() };
    let mut needs = Needs::default();
    assert!(needs.apply(Input::Opened(&Need { code: "remap_failed".into(), ..copy.clone() })));
    assert!(!needs.apply(Input::Opened(&copy)));
    assert!(needs.apply(Input::Withdrawn { part, code: "remap_failed", time }));
    assert!(!needs.apply(Input::Opened(&copy)) && needs.open().is_empty());
    assert!(Needs::default().apply(Input::Opened(&copy)));
}
