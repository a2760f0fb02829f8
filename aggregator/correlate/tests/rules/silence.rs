use serde_json::json;

use crate::story::*;

#[test]
fn an_outage_of_500_nodes_is_one_alert_until_the_last_is_back() {
    let mut story = Story::fleet(600, 0);
    (0..500).for_each(|node| _ = story.line("silence", 1.0 + node as f64 * 0.06 * SECOND, node, json!({})));
    story.install(2.0, 1..500, OLD).install(3.0, 0..1, OLD);
    let changes = story.changes(DAY, "");
    let [fired, resolved] = changes.as_slice() else { panic!("{changes:#?}") };
    assert_eq!(fired.summary, "500 of 600 nodes stopped reporting.");
    assert!(fired.advice.contains("network to the aggregator"));
    assert_eq!((resolved.ends_at, &resolved.id), (Some(at(3.0)), &fired.id));
    assert_eq!((&resolved.summary, &*resolved.node_ranges), (&fired.summary, "n[0-9],n[10-99],n[100-499]"));
}

#[test]
fn retiring_the_last_silent_node_ends_the_alert_at_once_even_in_unsettled_times() {
    let mut story = Story::fleet(9, 0);
    story.line("silence", 1.0, 0, json!({})).install(1.1, 0..1, OLD);
    story.line("silence", 1.5, 1, json!({})).line("retire", 1.6, 1, json!({}));
    assert_eq!(story.changes(DAY, "").last().unwrap().ends_at, Some(at(1.6)));
}

#[test]
fn a_rolling_reboot_is_two_alerts_and_does_not_hide_an_outage() {
    let mut story = Story::fleet(300, 0);
    for node in 0..100 {
        let hour = 1.0 + node as f64 * 5.0 * MINUTE;
        story.line("silence", hour, node, json!({})).install(hour + 2.0 * MINUTE, node..node + 1, OLD);
    }
    assert_eq!(story.changes(DAY, "").len(), 4);
    story.lines("silence", 5.0 + 3.0 * MINUTE, 200..300, json!({}));
    assert!(story.fired(DAY, "").iter().any(|alert| alert.summary == "100 of 300 nodes stopped reporting."));
}

#[test]
fn a_node_that_has_long_been_dead_does_not_hide_the_next() {
    let mut story = Story::fleet(9, 0);
    let fired = story.line("silence", 1.0, 1, json!({})).line("silence", 9.0, 2, json!({})).fired(DAY, "");
    let summaries: Vec<_> = fired.iter().map(|alert| alert.summary.as_str()).collect();
    assert_eq!(summaries, ["n1 stopped reporting.", "n2 stopped reporting."]);
}

#[test]
fn ephemeral_offline_and_retired_nodes_leave_quietly() {
    let mut story = Story::fleet(9, 0);
    story.line("node", 1.0, 0, json!({"ephemeral": true})).line("node", 1.0, 1, json!({"offline": true}));
    story.line("retire", 1.0, 2, json!({})).lines("silence", 2.0, 0..3, json!({}));
    assert_eq!(story.changes(DAY, ""), []);
}

#[test]
fn maintenance_holds_a_nodes_alerts_until_it_ends() {
    let mut story = Story::fleet(9, 0);
    story.lines("maintenance", 1.0, 0..2, json!({"until": at(4.0)}));
    story.faults_with(1.5, 0.0, [0], |_| json!({"kind": "gpu_lost", "source": "kernel"}));
    story.lines("silence", 2.0, 0..2, json!({})).install(3.0, 1..2, OLD);
    assert_eq!(story.changes(3.9, ""), []);
    assert_eq!(only(story.fired(DAY, "GpuNeedsAction")).starts_at, Some(at(4.0)));
    assert_eq!(only(story.fired(DAY, "NodeSilent")).nodes, ["n0"]);
}

#[test]
fn a_node_that_was_forgotten_during_its_maintenance_has_alerts_when_it_returns() {
    let mut story = Story::fleet(9, 0);
    story.line("maintenance", 1.0, 0, json!({"until": at(45.0 * DAY)})).line("retire", 2.0, 0, json!({}));
    story.install(40.0 * DAY, 0..1, OLD);
    story.faults_with(50.0 * DAY, 0.0, [0], |_| json!({"kind": "gpu_lost", "source": "kernel"}));
    assert_eq!(only(story.fired(51.0 * DAY, "GpuNeedsAction")).starts_at, Some(at(50.0 * DAY)));
}

#[test]
fn a_failed_source_is_one_alert_with_its_reason_and_an_absent_one_is_none() {
    let sources = json!({"sources": [
        {"name": "journal", "state": "failed", "reason": "permission denied", "remedy": "join systemd-journal"},
        {"name": "rocm", "state": "absent"},
    ]});
    let changes = Story::fleet(9, 0).lines("node", 1.0, 0..4, sources).install(2.0, 0..4, OLD).changes(DAY, "");
    let [fired, resolved] = changes.as_slice() else { panic!("{changes:#?}") };
    assert_eq!(fired.summary, "The journal source stopped working on 4 of 9 nodes, so faults can go unseen.");
    assert!(fired.evidence.contains(&"On 4 nodes: permission denied.".to_owned()));
    assert!(fired.advice.contains("join systemd-journal"));
    assert_eq!(resolved.ends_at, Some(at(2.0)));
    assert!(resolved.evidence.contains(&"On 4 nodes: permission denied.".to_owned()));
}
