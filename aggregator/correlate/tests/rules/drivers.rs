use faultline_proto::AlertStatus;
use serde_json::json;

use crate::story::*;

fn bad_canary() -> Story {
    let mut story = Story::fleet(1000, 100);
    story.faults(3.0, 3.0, 0..4, "gpu_lost");
    story
}

#[test]
fn the_fourth_fault_on_a_tenth_of_the_fleet_pages_with_its_evidence() {
    let page = only(bad_canary().changes(DAY, "Driver"));
    assert_eq!((page.name.as_str(), page.starts_at), ("DriverRegression", Some(at(12.0))));
    assert_eq!(json!(page.labels), json!({"driver_version": NEW, "kind": "gpu_lost", "vendor": "nvidia"}));
    assert_eq!(
        page.summary,
        "Nodes with driver 580.65.06 have gpu_lost faults at 42 times (95%: 5.9 to 1000) the rate of comparable nodes."
    );
    assert!(page.evidence[0].contains("4 of 4 faults, where its fair share is 0.4"), "{:?}", page.evidence);
    assert!(page.advice.contains("move its nodes to driver 570.86.15"));
    assert_eq!(page.nodes, ["n0", "n1", "n2", "n3"]);
    // Worked out apart from this code.
    let trail = page.trail.unwrap();
    assert_eq!((trail.threshold, trail.points.len()), (600.0, 5));
    for (point, expected) in trail.points.iter().zip([1.0, 5.39, 37.4, 295.7, 2503.0]) {
        assert!((point.value / expected - 1.0).abs() < 0.002, "{point:?} is not {expected}");
    }
}

#[test]
fn faults_with_one_cause_between_them_never_page() {
    let fleet = || Story::fleet(1000, 100);
    let cases = [
        ("one node", fleet().faults(1.0, 3.0, [0; 100], "gpu_lost").clone()),
        ("one rack", fleet().faults(1.0, 3.0, (0..100).step_by(10), "gpu_lost").clone()),
        ("one moment", fleet().faults(1.0, SECOND, 0..100, "gpu_lost").clone()),
        ("one workload", fleet().faults_with(1.0, 3.0, 0..100, |_| job_fault("a", "train")).clone()),
        ("one user", fleet().faults_with(1.0, 7.0, 0..100, |run| job_fault("a", &run.to_string())).clone()),
        ("no workload", fleet().faults(1.0, 3.0, 0..100, "illegal_address").clone()),
        ("job output", fleet().faults_with(1.0, 3.0, 0..9, |_| json!({"kind": "gpu_lost", "source": "job"})).clone()),
        (
            "backlog",
            fleet().faults_with(1.0, 3.0, 0..9, |_| json!({"kind": "gpu_lost", "time_estimated": true})).clone(),
        ),
        ("notices", fleet().faults_with(1.0, 3.0, 0..9, |_| json!({"kind": "other", "severity": "info"})).clone()),
        ("maintenance", bad_canary().lines("maintenance", 1.0, 0..4, json!({"until": at(DAY)})).clone()),
    ];
    for (cause, story) in cases {
        assert_eq!(story.changes(30.0 * DAY, "Driver"), [], "{cause}");
    }
}

#[test]
fn a_jobs_kind_pages_when_it_hits_many_users() {
    let mut story = Story::fleet(1000, 100);
    story.faults_with(3.0, 3.0, 0..4, |user| job_fault(&format!("user{user}"), "train"));
    assert!(
        only(story.fired(DAY, "Driver")).job_evidence.iter().any(|line| line.starts_with("Workloads: user0/train (1)"))
    );
}

#[test]
fn one_cause_with_its_echoes_is_one_page_and_one_burst() {
    let in_job = |kind: &'static str| {
        move |job: usize| {
            let job = json!({"id": job.to_string(), "user": format!("user{job}"), "workload": format!("train{job}")});
            json!({"kind": kind, "source": "job", "job": job})
        }
    };
    let (mut echoes, apart) = (Story::fleet(400, 20), 3.0 * MINUTE);
    echoes.faults(1.0 + SECOND, apart, 0..8, "gpu_reset");
    echoes.faults_with(1.0 + 2.0 * SECOND, apart, 0..8, in_job("launch_failure"));
    echoes.faults_with(1.0 + 10.0 * MINUTE, apart, 10..18, in_job("collective_timeout"));
    let kinds = |story: &Story, name| -> Vec<String> {
        story.fired(DAY, name).iter().map(|alert| alert.labels["kind"].clone()).collect()
    };
    assert_eq!(kinds(echoes.clone().faults(1.0, apart, 0..8, "firmware_error"), "Driver"), ["firmware_error"]);
    assert_eq!(kinds(&echoes, "Driver"), ["gpu_reset"]);
    assert_eq!(kinds(&echoes, "FaultBurst"), ["gpu_reset"]);
    let mut alone = Story::fleet(400, 20);
    assert_eq!(
        kinds(alone.faults_with(1.0, apart, 10..18, in_job("collective_timeout")), "Driver"),
        ["collective_timeout"]
    );
}

#[test]
fn nodes_that_are_away_are_not_a_healthy_control_group() {
    for (sort, keys) in [("silence", json!({})), ("retire", json!({})), ("maintenance", json!({"until": at(DAY)}))] {
        assert_eq!(bad_canary().lines(sort, 1.0, 100..1000, keys).changes(DAY, "Driver"), [], "{sort}");
    }
    let back = bad_canary().lines("maintenance", 1.0, 100..1000, json!({"until": at(2.0)})).fired(DAY, "Driver");
    assert_eq!(only(back).starts_at, Some(at(12.0)));
}

#[test]
fn a_fault_counts_against_the_driver_that_it_names() {
    let mut story = Story::fleet(1000, 100);
    story.faults_with(3.0, 3.0, 500..504, |_| json!({"kind": "gpu_lost", "driver_version": NEW}));
    assert_eq!(only(story.fired(DAY, "Driver")).labels["driver_version"], NEW);
}

#[test]
fn a_model_with_its_own_driver_gets_one_notice_and_another_vendor_none() {
    let story = |keys| {
        let mut story = Story::fleet(1000, 0);
        story.lines("node", 0.0, 0..100, keys).faults(1.0, 3.0, 0..8, "gpu_lost").faults(2.0, 3.0, 8..16, "thermal");
        story.changes(20.0 * DAY, "Driver")
    };
    let changes = story(json!({"gpu_model": "B200", "driver_version": NEW}));
    let [fired, resolved] = changes.as_slice() else { panic!("{changes:#?}") };
    assert_eq!((fired.name.as_str(), fired.labels["gpu_model"].as_str()), ("DriverInconclusive", "B200"));
    assert!(resolved.summary.contains("gpu_lost and thermal"), "{}", resolved.summary);
    assert_eq!(resolved.ends_at, Some(at(23.0 + 14.0 * DAY)));
    assert_eq!(story(json!({"vendor": "amd", "gpu_model": "MI300X", "driver_version": "6.10.5"})), []);
}

#[test]
fn nodes_that_were_already_worse_do_not_convict_their_new_driver() {
    let mut story = Story::fleet(1000, 0);
    story.faults(1.0, DAY, 0..20, "gpu_lost").faults(9.0, 4.0 * DAY, 500..505, "gpu_lost");
    story.install(28.0 * DAY, 0..100, NEW).faults(29.0 * DAY, DAY, 20..30, "gpu_lost");
    let notice = only(story.fired(40.0 * DAY, "Driver"));
    assert_eq!(notice.name, "DriverInconclusive");
    assert!(notice.evidence[0].contains("already had 20 of the 25 gpu_lost faults"), "{:?}", notice.evidence);
}

#[test]
fn a_rise_after_upgrading_everything_is_a_suspicion_if_there_was_a_baseline() {
    let story = |upgrade: f64| {
        let mut story = Story::fleet(200, 0);
        story.faults(1.0, 5.0 * DAY, 100..101 + (upgrade / DAY / 5.0) as usize, "gpu_lost");
        story.install(upgrade, 0..200, NEW).faults(upgrade + 2.0, 2.0, 0..12, "gpu_lost");
        story.changes(upgrade + 16.0 * DAY, "Driver")
    };
    let changes = story(28.0 * DAY);
    let [fired, resolved] = changes.as_slice() else { panic!("{changes:#?}") };
    assert_eq!((fired.name.as_str(), fired.labels["driver_version"].as_str()), ("DriverSuspect", NEW));
    assert!(fired.evidence[0].ends_with("against 6 in 5600 node-days before."), "{:?}", fired.evidence);
    assert_eq!(resolved.ends_at, Some(at(43.0 * DAY)));
    assert_eq!(story(3.0 * DAY), []);
}

#[test]
fn a_rollback_resolves_the_page_and_redeploying_pages_at_the_first_fault() {
    let mut story = bad_canary();
    story.install(20.0, 0..100, OLD).install(30.0, 100..200, NEW).faults(31.0, 1.0, [105], "gpu_lost");
    let changes = story.changes(2.0 * DAY, "Driver");
    let times: Vec<_> =
        changes.iter().map(|alert| (alert.status(), alert.ends_at.or(alert.starts_at).unwrap())).collect();
    let (firing, resolved) = (AlertStatus::Firing, AlertStatus::Resolved);
    assert_eq!(times, [(firing, at(12.0)), (resolved, at(21.0)), (firing, at(31.0))]);
    assert_eq!(changes[0].id, changes[2].id);
    assert_eq!(changes[1].evidence[0], "Resolved because no node has run this version for an hour.");
}

#[test]
fn a_driver_that_silences_its_nodes_is_not_taken_for_rolled_back() {
    assert_eq!(only(bad_canary().lines("silence", 13.0, 0..100, json!({})).changes(DAY, "Driver")).ends_at, None);
}

#[test]
fn a_page_resolves_only_once_the_faults_stop_and_then_starts_over() {
    let mut story = bad_canary();
    story.faults(DAY, DAY, 4..14, "gpu_lost").faults(30.0 * DAY, 1.0, [50], "gpu_lost");
    let changes = story.changes(31.0 * DAY, "Driver");
    assert_eq!(changes.len(), 2, "{changes:#?}");
    assert_eq!(changes[1].ends_at, Some(at(24.0 * DAY + 6.0)));
}

#[test]
fn a_page_stays_open_while_its_nodes_fail_too_often_to_have_episodes() {
    let changes =
        bad_canary().faults(DAY, 1.0, (0..100).cycle().take(40 * 24), "gpu_lost").changes(60.0 * DAY, "Driver");
    assert_eq!(changes.len(), 2, "{changes:#?}");
    assert!((at(41.0 * DAY)..at(49.0 * DAY)).contains(&changes[1].ends_at.unwrap()), "{changes:#?}");
}

#[test]
fn rolling_a_bad_driver_out_everywhere_does_not_clear_it() {
    let backtest = bad_canary().install(DAY, 100..1000, NEW).faults(19.0 * DAY, 1.0, [555], "gpu_lost").run(20.0 * DAY);
    assert!(backtest.changes.last().unwrap().evidence[0].contains("does not clear it"));
    let stats = backtest.engine.versions(backtest.end).list(&Default::default()).unwrap().drivers;
    assert_eq!(stats[1].verdict(), faultline_proto::DriverVerdict::Worse);
}

#[test]
fn nodes_that_left_long_ago_are_forgotten() {
    let mut story = Story::default();
    for day in 0..200 {
        let (hour, nodes) = (day as f64 * DAY, day * 10..day * 10 + 10);
        story.lines("node", hour, nodes.clone(), json!({})).faults(hour + 1.0, 1.0, [day * 10], "thermal");
        story.lines("node", hour + 5.0, nodes, json!({"offline": true}));
    }
    let engine = story.run(200.0 * DAY).engine;
    assert!(engine.nodes() <= 370, "{}", engine.nodes());
    let stats = story.list("", 200.0 * DAY);
    assert_eq!((stats[0].episodes, stats[0].gpu_hours.round()), (200, 2000.0 * 5.0 * 8.0));
}
