//! Kernels, firmware and batches, and telling them from each other.

use std::ops::Range;

use faultline_proto::{Alert, AlertStatus, Blame, DriverVerdict, Kind, NodeState, RolloutDecision};
use serde_json::{Value, json};

use crate::story::*;

const KERNELS: [&str; 2] = ["6.8.0-45", "6.8.0-52"];

/// 1,000 nodes on one driver and one kernel.
fn fleet() -> Story {
    let mut story = Story::default();
    story.lines("node", 0.0, 0..1000, json!({"kernel_release": KERNELS[0]}));
    story
}

fn change(story: &mut Story, hour: f64, nodes: Range<usize>, driver: &str, kernel: usize) {
    story.lines("node", hour, nodes, json!({"driver_version": driver, "kernel_release": KERNELS[kernel]}));
}

fn pages(story: &Story, until: f64) -> Vec<Alert> {
    story.changes(until, "").into_iter().filter(|alert| alert.name.ends_with("Regression")).collect()
}

#[test]
fn a_bad_value_of_any_attribute_pages_once_under_its_own_name() {
    type Reported = fn(&str) -> Value;
    let cases: [(&str, Reported); 5] = [
        ("kernel", |value| json!({"kernel_release": value})),
        ("vbios", |value| json!({"gpus": [{"vbios": value}]})),
        ("nic_firmware", |value| json!({"attributes": {"nic_firmware": value}})),
        ("bios", |value| json!({"attributes": {"bios": value}})),
        ("image", |value| json!({"labels": {"image": value}})),
    ];
    for (attribute, keys) in cases {
        let mut story = Story::default();
        story.lines("node", 0.0, 0..1000, keys("old")).lines("node", 1.0, 0..100, keys("new"));
        let page = only(pages(story.faults(3.0, 3.0, (0..100).step_by(7), "gpu_lost"), 3.0 * DAY));
        assert_eq!(page.name, "VersionRegression");
        assert_eq!(json!(page.labels), json!({"attribute": attribute, "value": "new", "kind": "gpu_lost"}));
        assert!(
            page.also.is_empty() && page.advice.contains(&format!("move its nodes to {attribute} old")),
            "{page:#?}"
        );
    }
}

#[test]
fn another_label_is_tested_once_the_site_names_it() {
    let mut story = Story::fleet(1000, 0);
    story.faults(3.0, 3.0, (0..100).step_by(10), "thermal");
    assert_eq!(pages(&story, 2.0 * DAY), []);
    story.tested_labels = vec!["rack".to_owned()];
    let page = only(pages(&story, 2.0 * DAY));
    assert_eq!(json!(page.labels), json!({"attribute": "rack", "value": "r0", "kind": "thermal"}));
}

#[test]
fn a_bad_batch_pages_once_for_all_its_kinds_and_is_blamed_as_hardware() {
    let mut story = Story::default();
    for (nodes, batch) in [(0..100, "b7"), (100..1000, "b1")] {
        story.lines("node", 0.0, nodes, json!({"attributes": {"batch": batch}}));
    }
    for (place, kind) in ["gpu_lost", "gpu_hang", "interconnect", "thermal", "power"].into_iter().enumerate() {
        story.faults(1.0 + 2.0 * place as f64, 10.0, (0..20).map(|it| (it * 5 + place) * 37 % 100), kind);
    }
    let page = only(pages(&story, 10.0 * DAY));
    assert_eq!(json!(page.labels), json!({"attribute": "batch", "value": "b7", "kind": "all"}));
    let engine = story.run(10.0 * DAY).engine;
    let node = NodeState { attributes: [("batch".to_owned(), "b7".to_owned())].into(), ..NodeState::default() };
    assert_eq!(engine.convictions().on_node(&node, Kind::GpuHang).unwrap().blame(), Blame::Hardware);
    assert_eq!(engine.convictions().on_node(&node, Kind::OutOfMemory), None);
}

#[test]
fn a_slow_defect_is_not_cleared_by_a_quiet_fortnight() {
    let mut story = Story::fleet(1000, 100);
    story.faults(DAY, 6.0 * DAY, 0..5, "gpu_lost").faults(50.0 * DAY, 6.0 * DAY, 5..15, "gpu_lost");
    only(pages(&story, 110.0 * DAY));
}

#[test]
fn a_kernel_is_told_from_the_driver_that_shares_half_of_its_nodes() {
    let mut story = fleet();
    change(&mut story, 1.0, 0..50, OLD, 1);
    change(&mut story, 1.0, 50..100, NEW, 1);
    change(&mut story, 1.0, 100..150, NEW, 0);
    story.faults(3.0, 3.0, (0..40).map(|it| it * 47 % 100), "gpu_lost");
    let page = only(pages(&story, 10.0 * DAY));
    assert_eq!((page.labels["attribute"].as_str(), page.also.len()), ("kernel", 0));
    let driver = story.list("driver", 10.0 * DAY).remove(1);
    assert_eq!(driver.verdict(), DriverVerdict::TooLittleData, "{}", driver.summary);

    // Nor does the driver page for the kernel's faults once those are a month old.
    change(&mut story, 10.0 * DAY, 0..50, OLD, 0);
    change(&mut story, 10.0 * DAY, 50..100, NEW, 0);
    story.faults(50.0 * DAY, 30.0, [101, 102, 103], "gpu_lost");
    assert_eq!(pages(&story, 60.0 * DAY).len(), 2);
}

/// A driver and a kernel on the same 100 nodes, of which the advice moves the even ones back to the old driver and
/// the odd ones back to the old kernel.
fn followed_advice() -> Story {
    let mut story = fleet();
    change(&mut story, 1.0, 0..100, NEW, 1);
    story.faults(3.0, 3.0, 0..8, "gpu_lost");
    for node in 0..100 {
        change(&mut story, 2.0 * DAY, node..node + 1, [OLD, NEW][node % 2], 1 - node % 2);
    }
    story
}

#[test]
fn what_went_out_together_is_one_page_that_names_both_and_the_nodes_to_change() {
    let story = followed_advice();
    let page = only(pages(&story, DAY));
    assert_eq!((page.name.as_str(), json!(page.also)), ("DriverRegression", json!({"kernel": KERNELS[1]})));
    assert!(page.summary.starts_with("Nodes with driver 580.65.06 and kernel 6.8.0-52 have"), "{}", page.summary);
    let steps = "move 50 nodes (n0, n2, n4, n6, n8 and 45 more) to driver 570.86.15, and 50 nodes (n1, n3, n5, n7, n9 \
        and 45 more) to kernel 6.8.0-45.";
    assert!(page.advice.contains(steps), "{}", page.advice);
    assert_eq!(story.compare("kernel", KERNELS, 2.0, DAY).decision(), RolloutDecision::Worse);
}

#[test]
fn if_the_driver_proves_guilty_the_kernel_is_dropped_with_no_second_page() {
    let mut story = followed_advice();
    story.faults(3.0 * DAY, 3.0, (11..31).step_by(2), "gpu_lost");
    only(pages(&story, 6.0 * DAY));
    let engine = story.run(6.0 * DAY).engine;
    assert!(engine.alerts().find(|alert| alert.name == "DriverRegression").unwrap().also.is_empty());
}

#[test]
fn if_the_kernel_proves_guilty_its_page_replaces_the_drivers() {
    let mut story = followed_advice();
    story.faults(3.0 * DAY, 3.0, (10..30).step_by(2), "gpu_lost");
    let changes = Vec::from_iter(pages(&story, 6.0 * DAY).into_iter().map(|alert| (alert.status(), alert.name)));
    let (firing, resolved) = (AlertStatus::Firing, AlertStatus::Resolved);
    let expected = [(firing, "DriverRegression"), (resolved, "DriverRegression"), (firing, "VersionRegression")];
    assert_eq!(changes, expected.map(|(status, name)| (status, name.to_owned())));
    assert_ne!(story.list("driver", 6.0 * DAY)[1].verdict(), DriverVerdict::Worse);
}

#[test]
fn two_defects_are_two_pages() {
    let mut story = fleet();
    change(&mut story, 1.0, 0..80, NEW, 0);
    change(&mut story, 1.0, 80..100, NEW, 1);
    change(&mut story, 1.0, 100..180, OLD, 1);
    story.faults(3.0, 3.0, (0..60).map(|it| it * 83 % 180), "gpu_lost");
    let mut names = Vec::from_iter(pages(&story, 10.0 * DAY).into_iter().map(|alert| alert.name));
    names.sort();
    assert_eq!(names, ["DriverRegression", "VersionRegression"]);
}

#[test]
fn a_rise_after_changing_everything_at_once_is_one_warning() {
    for (driver, name, also) in
        [(OLD, "VersionSuspect", json!({})), (NEW, "DriverSuspect", json!({"kernel": KERNELS[1]}))]
    {
        let mut story = fleet();
        change(&mut story, 28.0 * DAY, 0..1000, driver, 1);
        story.faults(28.0 * DAY + 2.0, 2.0, 0..30, "gpu_lost");
        let alerts = story.fired(35.0 * DAY, "").into_iter().filter(|alert| alert.name.ends_with("Suspect"));
        let warning = only(alerts.collect());
        assert_eq!((warning.name.as_str(), json!(warning.also)), (name, also));
    }
}

#[test]
fn without_rack_labels_one_racks_trouble_does_not_page_and_a_drivers_does() {
    let canary = |nodes: usize, fleet: usize| {
        let mut story = Story::default();
        story.lines("node", 0.0, 0..fleet, json!({"labels": {}}));
        story.lines("node", DAY, 0..nodes, json!({"labels": {}, "driver_version": NEW}));
        story
    };
    let scattered = |count: usize, nodes: usize| (0..count).map(move |it| it * 37 % nodes);
    let cases = [
        ("neighbours, over a week", canary(100, 1000).faults(2.0 * DAY, 8.0, 40..60, "gpu_lost").clone(), 0),
        (
            "any names, within a day",
            canary(100, 1000).faults(9.0 * DAY, 1.0, scattered(20, 100), "gpu_lost").clone(),
            0,
        ),
        (
            "the only rack, long after",
            canary(20, 1000).faults(15.0 * DAY, 5.0, scattered(20, 20), "gpu_lost").clone(),
            0,
        ),
        ("all over the canary", canary(100, 1000).faults(2.0 * DAY, 8.0, scattered(8, 100), "gpu_lost").clone(), 1),
        ("right after the upgrade", canary(100, 1000).faults(DAY + 1.0, 1.0, scattered(8, 100), "gpu_lost").clone(), 1),
        ("a small fleet's canary", canary(8, 64).faults(2.0 * DAY, 20.0, scattered(8, 8), "gpu_lost").clone(), 1),
    ];
    for (case, story, expected) in cases {
        assert_eq!(story.fired(25.0 * DAY, "Driver").len(), expected, "{case}");
    }
}

#[test]
fn a_fleet_of_one_model_is_never_told_that_the_model_could_be_the_cause() {
    // The repaired nodes are all on one driver, which stands out only if repairs are ignored.
    let mut story = Story::fleet(100, 85);
    story.faults(1.0, 2.0, 0..85, "ecc_correctable").faults(8.0 * DAY, 3.0, 0..85, "gpu_lost");
    let said = story.fired(30.0 * DAY, "Driver").into_iter().map(|alert| alert.summary);
    let said = Vec::from_iter(said.chain(story.list("driver", 30.0 * DAY).into_iter().map(|row| row.summary)));
    assert!(said.iter().all(|sentence| !sentence.contains("could as well be")), "{said:#?}");
}
