//! More alerts than a receiver can take one by one.

use std::collections::BTreeSet;

use faultline_proto::parse::hosts;

use super::*;

fn storm(names: impl Iterator<Item = String>) -> Vec<Alert> {
    names.map(|node| critical(gpu_alert(&node, 0))).collect()
}

fn numbered(count: usize) -> Vec<Alert> {
    storm((0..count).map(|number| format!("n{number:04}")))
}

/// The nodes that Slack's messages name under this heading. It checks each message against Slack's limits.
fn named_in_slack(rig: &Rig, heading: &str) -> BTreeSet<String> {
    let mut nodes = BTreeSet::new();
    for body in rig.bodies().iter().filter(|body| body["text"].as_str().unwrap().starts_with(heading)) {
        let blocks = body["blocks"].as_array().unwrap();
        let texts: Vec<&str> = blocks.iter().filter_map(|block| block["text"]["text"].as_str()).collect();
        assert!(blocks.len() <= 50 && texts.iter().all(|text| text.len() <= 3000) && texts.concat().len() < 10_000);
        nodes.extend(texts.iter().filter_map(|text| text.split('`').nth(1)).flat_map(|it| hosts(it).unwrap().names()));
        nodes.extend(texts[0].rsplit(' ').next().filter(|word| !word.starts_with("node")).map(str::to_owned));
    }
    nodes
}

#[test]
fn slack_is_told_of_every_node_both_ways_in_seconds_whatever_the_names() {
    let mut random = fastrand::Rng::with_seed(1);
    let scattered = storm((0..3000).map(|number| format!("gpu_{:05}", number * 3)));
    let unfoldable = storm((0..3000).map(|_| format!("pool-{:012x}z", random.u64(..1 << 48))));
    for (alerts, seconds) in [(numbered(3000), 1), (scattered, 4), (unfoldable, 10)] {
        let nodes: BTreeSet<String> = alerts.iter().map(|alert| alert.labels["node"].clone()).collect();
        let mut rig = Rig::new("slack");
        rig.publish(alerts);
        rig.run(seconds);
        assert_eq!(named_in_slack(&rig, "[CRITICAL]"), nodes);
        rig.publish(Vec::new());
        rig.run(seconds + 1);
        assert_eq!(named_in_slack(&rig, "[RESOLVED]"), nodes);
    }
}

#[test]
fn the_critical_go_first_and_ends_last() {
    let mut rig = Rig::new("slack");
    rig.publish(vec![burst("ending")]);
    rig.run(1);
    rig.answer = down;
    rig.publish(vec![burst("warning")]);
    rig.run(60);
    rig.publish([numbered(50), vec![burst("warning"), critical(burst("critical"))]].concat());
    rig.answer = |_| None;
    rig.attempts.clear();
    rig.run(40);
    let titles: Vec<Value> = rig.bodies().iter().map(|body| body["blocks"][0]["text"]["text"].clone()).collect();
    let mut first: Vec<&str> = titles[..2].iter().filter_map(Value::as_str).collect();
    first.sort_unstable();
    assert_eq!(first, ["[CRITICAL] FaultBurst", "[CRITICAL] GpuNeedsAction on 50 nodes"]);
    assert_eq!(titles[2..], ["[WARNING] FaultBurst", "[RESOLVED] FaultBurst"]);
}

#[test]
fn a_storm_that_goes_on_starves_no_warning() {
    let mut rig = Rig::new("slack");
    let mut heard = Vec::new();
    for second in 1..20 {
        rig.publish([numbered(second * 10), Vec::from_iter((second > 1).then(|| burst("warning")))].concat());
        heard.extend(rig.run(1));
    }
    assert!(heard.iter().any(|message| message == "warning firing"), "{heard:?}");
}

#[test]
fn an_incident_that_a_digest_opened_closes_with_its_last_alert_across_a_restart() {
    for (format, key, state, closed) in
        [("webhook", "groupKey", "status", "resolved"), ("pagerduty", "dedup_key", "event_action", "resolve")]
    {
        let (mut rig, alerts) = (Rig::new(format), numbered(600));
        rig.publish(alerts.clone());
        assert_eq!(rig.run(1).join(", ").matches("firing").count(), 600);
        rig.restart();
        rig.publish(alerts[..1].to_vec());
        assert_eq!(rig.run(2).join(", ").matches("resolved").count(), 599);
        assert!(rig.bodies().iter().all(|body| body[state] != closed), "{format}");
        rig.publish(Vec::new());
        rig.run(2);
        let bodies = rig.bodies();
        assert!(bodies.iter().all(|body| body[key] == bodies[0][key]), "{format}");
        assert_eq!(bodies[bodies.len() - 1][state], closed);
        rig.run(60);
        rig.publish(storm((0..600).map(|number| format!("other{number}"))));
        rig.run(1);
        assert_ne!(rig.bodies().pop().unwrap()[key], bodies[0][key], "a later storm is another incident");
    }
}

#[test]
fn a_webhook_that_keeps_up_gets_a_message_for_each_node() {
    let mut rig = Rig::new("webhook");
    rig.publish(numbered(60));
    assert_eq!(rig.run(1).len(), 60);
}

#[test]
fn a_digest_that_is_refused_for_its_size_is_divided() {
    let mut rig = Rig::new("webhook");
    rig.answer = |message| (message.news.len() > 40).then(|| Failure { is_final: true, ..Failure::default() });
    rig.publish(numbered(500));
    rig.run(1);
    assert_eq!(rig.states(), [DeliveryState::Delivered; 500]);
}
