use faultline_proto::Severity;
use serde_json::json;

use crate::story::*;

fn warnings(story: &Story, until: f64) -> Vec<faultline_proto::Alert> {
    story.fired(until, "FaultBurst").into_iter().filter(|alert| alert.severity() == Severity::Warning).collect()
}

#[test]
fn three_nodes_in_ten_minutes_are_one_alert_that_grows_and_resolves() {
    let changes = Story::fleet(40, 20).faults(1.0, 4.0 * MINUTE, 18..25, "gpu_hang").changes(DAY, "FaultBurst");
    let [fired, resolved] = changes.as_slice() else { panic!("{changes:#?}") };
    assert_eq!((fired.severity(), fired.starts_at), (Severity::Warning, Some(at(1.0 + 8.0 * MINUTE))));
    assert_eq!(json!(fired.labels), json!({"kind": "gpu_hang"}));
    assert_eq!(resolved.summary, "gpu_hang hit 7 nodes within 24 minutes, across 2 driver versions.");
    assert_eq!(
        resolved.evidence[1],
        "Nodes by driver version: 5 on 570.86.15 (50% of the fleet) and 2 on 580.65.06 (50% of the fleet)."
    );
    assert_eq!(Story::fleet(40, 20).faults(1.0, 6.0 * MINUTE, 0..9, "gpu_hang").changes(DAY, "FaultBurst"), []);
}

#[test]
fn a_broken_upgrade_is_named_at_its_third_node_even_in_a_large_fleet() {
    let mut story = Story::fleet(3000, 0);
    story.install(5.0, 0..30, NEW).faults(5.0 + SECOND, SECOND, 0..30, "init_failure");
    let burst = only(story.fired(DAY, "FaultBurst"));
    assert_eq!((burst.starts_at, burst.labels["driver_version"].as_str()), (Some(at(5.0 + 3.0 * SECOND)), NEW));
    assert_eq!(
        burst.summary,
        "init_failure hit 3 nodes within 2 seconds, all 3 on driver 580.65.06, which 1% of the fleet runs."
    );
    assert_eq!(Story::fleet(3000, 0).faults(5.0, SECOND, 0..4, "init_failure").fired(DAY, "FaultBurst"), []);
}

#[test]
fn nodes_with_no_inventory_can_burst() {
    let burst = only(Story::default().faults(1.0, SECOND, 0..3, "gpu_lost").fired(2.0, "FaultBurst"));
    assert_eq!(burst.summary, "gpu_lost hit 3 nodes within 2 seconds.");
}

#[test]
fn a_racks_trouble_names_the_rack() {
    let burst = only(Story::fleet(100, 0).faults(1.0, SECOND, [3, 13, 23], "power").fired(DAY, "FaultBurst"));
    assert_eq!(burst.summary, "power hit 3 nodes within 2 seconds, all 3 in rack r3.");
}

#[test]
fn one_users_bug_is_info_until_other_users_have_it_too() {
    let mut story = Story::fleet(100, 50);
    story.faults_with(1.0, SECOND, 0..64, |_| job_fault("a", "train"));
    story.faults_with(1.0 + MINUTE, SECOND, 64..70, |run| job_fault("a", &run.to_string()));
    let routine = only(story.fired(DAY, "FaultBurst"));
    assert_eq!(routine.severity(), Severity::Info);
    assert!(routine.summary.ends_with("all 3 from one workload."), "{}", routine.summary);
    assert!(routine.job_evidence.contains(&"The workload is a/train.".to_owned()), "{:?}", routine.job_evidence);
    story.faults_with(1.0 + 5.0 * MINUTE, SECOND, 70..72, |user| job_fault(&user.to_string(), "train"));
    assert_ne!(only(warnings(&story, DAY)).id, routine.id);
}

#[test]
fn what_is_usual_does_not_nag() {
    let mut chronic = Story::fleet(100, 0);
    chronic.faults(1.0, 2.0 * MINUTE, (0..4).cycle().take(1500), "gpu_hang");
    assert_eq!(warnings(&chronic, 3.0 * DAY).len(), 1);

    let mut chatty = Story::fleet(400, 0);
    let (mut random, mut hour) = (fastrand::Rng::with_seed(1), 0.0);
    while hour < 20.0 * DAY {
        hour -= (1.0 - random.f64()).ln() * DAY / 100.0;
        chatty.faults(hour, 0.0, [random.usize(..400)], "ecc_correctable");
    }
    assert!(warnings(&chatty, 20.0 * DAY).iter().all(|alert| alert.starts_at < Some(at(DAY))));
    chatty.faults(20.0 * DAY, SECOND, 0..20, "ecc_correctable");
    assert!(warnings(&chatty, 21.0 * DAY).iter().any(|alert| alert.starts_at > Some(at(20.0 * DAY))));

    let mut nameless_jobs = Story::fleet(400, 0);
    (0..10).for_each(|day| _ = nameless_jobs.faults(1.0 + day as f64 * DAY, SECOND, 0..32, "illegal_address"));
    assert_eq!(warnings(&nameless_jobs, 10.0 * DAY).len(), 2);
}

#[test]
fn a_backlog_and_maintenance_start_no_burst() {
    let backlog = |_| json!({"kind": "gpu_lost", "time_estimated": true});
    assert_eq!(Story::fleet(9, 0).faults_with(1.0, 0.0, 0..9, backlog).changes(DAY, "FaultBurst"), []);
    let mut serviced = Story::fleet(9, 0);
    serviced.lines("maintenance", 0.5, 0..9, json!({"until": at(2.0)})).faults(1.0, 0.0, 0..9, "gpu_lost");
    assert_eq!(serviced.changes(DAY, ""), []);
}

#[test]
fn no_alert_quotes_a_job() {
    let fault = |user: usize| {
        let mut fault = job_fault(&user.to_string(), "train");
        for key in ["summary", "excerpt", "code", "advice"] {
            fault[key] = json!("SECRET");
        }
        fault
    };
    let mut story = Story::fleet(400, 20);
    let changes = story.faults_with(1.0, 3.0 * MINUTE, 0..9, fault).changes(DAY, "");
    assert!(["FaultBurst", "DriverRegression"].iter().all(|name| changes.iter().any(|alert| alert.name == *name)));
    assert!(!json!(changes).to_string().contains("SECRET"));
}
