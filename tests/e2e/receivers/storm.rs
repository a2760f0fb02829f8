//! Thousands of nodes that fail and recover at once.

use std::{collections::BTreeSet, time::Duration};

use faultline_proto::{Event, Fault, Kind, NodeState, Time, parse::hosts};
use serde_json::Value;

use super::{OK, broken_gpu, receiver};
use crate::support::{Answer, Server, Webhook, eventually, node_state};

const NODES: usize = 3000;
const MINUTE: Duration = Duration::from_secs(60);

type Nodes = BTreeSet<String>;

fn named(prefix: &str) -> Nodes {
    (0..NODES).map(|number| format!("{prefix}{number:04}")).collect()
}

fn boot(nodes: &Nodes, boot_id: &str, time: Time) -> Vec<Event> {
    let state = |node: &String| NodeState { time: Some(time), boot_id: boot_id.into(), ..node_state(node, "580") };
    nodes.iter().map(state).map(Event::Node).collect()
}

fn lose_a_gpu(nodes: &Nodes, time: Time) -> Vec<Event> {
    nodes
        .iter()
        .map(|node| Event::Fault(Fault { kind: Kind::GpuLost.into(), ..broken_gpu(node, 0x3b, time) }))
        .collect()
}

fn accepted(sink: &Webhook) -> impl Iterator<Item = Value> {
    sink.requests().into_iter().filter(|request| request.accepted).map(|request| request.json())
}

fn told_by_webhook(sink: &Webhook, status: &str) -> Nodes {
    let alerts =
        accepted(sink).flat_map(|mut body| serde_json::from_value::<Vec<Value>>(body["alerts"].take()).unwrap());
    let alerts = alerts.filter(|alert| alert["labels"]["alertname"] == "GpuNeedsAction" && alert["status"] == status);
    alerts.map(|alert| alert["labels"]["node"].as_str().unwrap().to_owned()).collect()
}

/// The nodes that a reader of the channel finds under such a header.
fn told_in_slack(sink: &Webhook, state: &str) -> Nodes {
    let mut nodes = Nodes::new();
    for body in accepted(sink) {
        let texts: Vec<&str> =
            body["blocks"].as_array().unwrap().iter().filter_map(|block| block["text"]["text"].as_str()).collect();
        if let Some(place) = texts[0].strip_prefix(&format!("[{state}] GpuNeedsAction on ")) {
            let ranges = texts.iter().filter_map(|text| text.split('`').nth(1)).filter(|_| place.contains(' '));
            nodes.extend(ranges.flat_map(|ranges| hosts(ranges).unwrap().names()));
            nodes.extend((!place.contains(' ')).then(|| place.to_owned()));
        }
    }
    nodes
}

#[test]
fn a_webhook_and_a_paced_slack_hear_of_every_node_both_ways() {
    let [webhook, slack] = [OK, Answer::OneEvery(Duration::from_secs(1))].map(Webhook::answering);
    let config = receiver("hook", &webhook, "") + &receiver("chat", &slack, "format = 'slack'");
    let server = Server::with_config(&config, &[]);
    let wait_for = |nodes: &Nodes, status, state| {
        eventually(&format!("Slack to say {state}"), || told_in_slack(&slack, state).is_superset(nodes).then_some(()));
        eventually(&format!("{status} webhooks"), || {
            told_by_webhook(&webhook, status).is_superset(nodes).then_some(())
        });
    };

    let (first, second, start) = (named("a"), named("b"), Time::now() - 5 * MINUTE);
    [&first, &second].into_iter().for_each(|nodes| server.import(boot(nodes, "one", start)));
    server.import(lose_a_gpu(&first, start + MINUTE));
    wait_for(&first, "firing", "CRITICAL");
    server.import(boot(&first, "two", start + 2 * MINUTE));
    wait_for(&first, "resolved", "RESOLVED");

    // These have failed and recovered by the time that the aggregator learns of either.
    server.import(boot(&second, "two", start + 4 * MINUTE));
    server.import(lose_a_gpu(&second, start + 3 * MINUTE));
    wait_for(&second, "firing", "CRITICAL");
    wait_for(&second, "resolved", "RESOLVED");

    let messages = slack.requests();
    assert!(messages.len() < 20 && messages.iter().all(|message| message.accepted), "{} messages", messages.len());
    assert!(messages[0].body.contains("[CRITICAL]") || messages[1].body.contains("[CRITICAL]"));
    assert!(messages.iter().any(|message| message.body.contains("a[0000-2999]")));
}

#[test]
fn a_link_works_at_the_moment_that_it_arrives() {
    let sink = Webhook::answering(Answer::AfterOpeningLinks);
    let server = Server::with_config(&receiver("hook", &sink, "least_severity = 'info'"), &[]);
    server.import(lose_a_gpu(&["n1", "n2", "n3"].map(str::to_owned).into(), Time::now()));
    server.json(&["test-alert"]);
    for name in ["FaultBurst", "GpuNeedsAction", "TestAlert"] {
        sink.wait_for(name, "firing");
    }
    assert!(sink.requests().iter().all(|request| request.accepted));
}
