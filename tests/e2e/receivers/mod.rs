//! Alerts on their way from a real aggregator to receivers.

mod alertmanager;
mod settings;
mod storm;

use std::{fs, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use faultline_proto::{Action, Clearance, Event, Fault, Kind, ReportRequest, Severity, Time};
use nix::sys::signal::Signal;
use ring::hmac;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::support::{
    Answer, RETRY_AFTER_SECONDS, SECRET, Server, Webhook, error_line, eventually, fault, json_lines, node_state, stdout,
};

const OK: Answer = Answer::Status(200);
const DAY: Duration = Duration::from_secs(24 * 3600);

fn broken_gpu(node: &str, slot: u8, time: Time) -> Fault {
    // Each node has a kind of its own, so that no burst adds to the messages.
    let kinds = [Kind::GpuLost, Kind::FirmwareError, Kind::Interconnect, Kind::InitFailure, Kind::GpuHang];
    let kind = kinds[usize::from(node.bytes().last().unwrap()) % kinds.len()];
    Fault {
        time: Some(time),
        last_time: Some(time),
        pci: format!("0000:{slot:02x}:00.0"),
        severity: Severity::Critical.into(),
        action: Action::RebootNode.into(),
        summary: "The process private-name hit a fault.".into(),
        ..fault(&format!("{node}-{slot}-{time}"), node, kind)
    }
}

fn lose_gpus(server: &Server, node: &str, count: u8) {
    let states = vec![node_state(node, "580.65.06")];
    let faults = (0..count).map(|slot| broken_gpu(node, slot, Time::now())).collect();
    server.report(ReportRequest { node: node.into(), states, faults, ..ReportRequest::default() }).unwrap();
}

/// Waits until the log's entries for a receiver are in these states, newest first.
#[track_caller]
fn wait_for_log(server: &Server, receiver: &str, states: &[&str]) -> Vec<Value> {
    eventually(&format!("{receiver}'s log to say {states:?}"), || {
        let mut log = server.json(&["deliveries"]);
        log.retain(|entry| entry["receiver"] == receiver);
        log.iter().map(|entry| &entry["state"]).eq(states).then_some(log)
    })
}

fn receiver(name: &str, sink: &Webhook, settings: &str) -> String {
    format!("[[receiver]]\nname = '{name}'\nurl = '{}'\n{settings}\n", sink.url)
}

#[test]
fn a_test_alert_is_signed_and_each_failure_is_explained_without_its_secret() {
    let [signed, slack, missing] = [OK, OK, Answer::Status(404)].map(Webhook::answering);
    let (key, key_file, token_file) = ([7; 32], NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
    fs::write(&key_file, format!("whsec_{}\n", STANDARD.encode(key))).unwrap();
    fs::write(&token_file, format!("Bearer {SECRET}\n")).unwrap();
    let settings = format!(
        "signing_secret = {{ file = {:?} }}\nheaders = {{ X-Team = 'gpu', Authorization = {{ file = {:?} }} }}",
        key_file.path(),
        token_file.path()
    );
    let config = receiver("signed", &signed, &settings) + &receiver("chat", &slack, "format = 'slack'");
    let server = Server::with_config(&config, &["--webhook", &missing.url]);

    let output = server.command(&["test-alert", "--json"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let answers = json_lines(&String::from_utf8(output.stdout).unwrap());
    let failed: Vec<_> = answers.iter().filter(|answer| answer["state"] != "delivered").collect();
    assert_eq!((answers.len(), failed.len(), failed[0]["error"].as_str()), (3, 1, Some("HTTP 404 Not Found")));

    let request = signed.wait_for_request(0);
    let content = format!("{}.{}.{}", request.header("webhook-id"), request.header("webhook-timestamp"), request.body);
    let signature = STANDARD.decode(request.header("webhook-signature").strip_prefix("v1,").unwrap()).unwrap();
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, &key), content.as_bytes(), &signature).unwrap();
    assert_eq!([request.header("x-team"), request.header("authorization")], ["gpu", &format!("Bearer {SECRET}")]);
    assert_eq!(request.header("content-type"), "application/json");
    assert_eq!(slack.wait_for_request(0).json()["blocks"][0]["text"]["text"], "[INFO] TestAlert");

    assert_eq!(server.json(&["test-alert", "chat"]).len(), 1);
    let refusal = error_line(&mut server.command(&["test-alert", &missing.url]));
    assert!(refusal.contains("signed, chat"), "{refusal}");
    let (log, metrics) = (stdout(&mut server.command(&["deliveries"])), server.get("/metrics").1);
    assert_eq!(log.matches("TestAlert").count(), 4, "{log}");
    assert!(
        metrics.contains(r#"faultline_delivery_attempts_total{receiver="chat",outcome="delivered"} 2"#),
        "{metrics}"
    );
    for text in [refusal, log, metrics, server.process.output(), server.sql("SELECT * FROM deliveries").unwrap()] {
        assert!(!text.contains(SECRET), "{text}");
    }
}

#[test]
fn each_receiver_hears_each_change_once_through_outages_and_restarts() {
    let [well, down, hung, limited, picky] =
        [OK, Answer::Status(503), Answer::Never, Answer::Status(429), OK].map(Webhook::answering);
    let config = [
        receiver("hung", &hung, "timeout_seconds = 300"),
        receiver("down", &down, ""),
        receiver("limited", &limited, ""),
        receiver("picky", &picky, "only = { node = ['n2', 'x*'] }"),
        receiver("well", &well, ""),
    ];
    let mut server = Server::with_config(&config.concat(), &[]);

    lose_gpus(&server, "n1", 2);
    well.wait_to_hear("n1 firing, n1 firing");
    assert!(!well.wait_for_request(0).body.contains("private-name"));
    let waited = limited.wait_for_request(1).at - limited.wait_for_request(0).at;
    assert!(waited >= Duration::from_secs(RETRY_AFTER_SECONDS), "{waited:?}");
    wait_for_log(&server, "well", &["delivered"; 2]);
    assert_eq!(wait_for_log(&server, "down", &["pending"; 2])[0]["error"], "HTTP 503 Service Unavailable");

    server.restart();
    stdout(&mut server.command(&["clear", "n1"]));
    wait_for_log(&server, "well", &["delivered"; 4]);
    wait_for_log(&server, "down", &["pending"; 4]);
    server.process.kill();
    down.answer(OK);
    server.restart();
    down.wait_to_hear("n1 resolved, n1 resolved");
    lose_gpus(&server, "n2", 1);

    for sink in [&well, &down] {
        sink.wait_to_hear("n2 firing");
        assert_eq!(sink.heard(), ["n1 firing, n1 firing", "n1 resolved, n1 resolved", "n2 firing"]);
    }
    picky.wait_to_hear("n2 firing");
    assert_eq!(picky.heard(), ["n2 firing"]);
    let first_accepted = down.requests().into_iter().find(|request| request.accepted).unwrap();
    assert_eq!(first_accepted.header("webhook-id"), well.wait_for_request(0).header("webhook-id"));
    assert!(!server.process.output().contains(SECRET));
}

#[test]
fn old_history_a_mute_and_maintenance_each_keep_quiet_until_there_is_news() {
    let sink = Webhook::start();
    let mut server = Server::with_config(&receiver("pager", &sink, ""), &[]);
    let then = Time::now() - 2 * DAY;
    server.import(["n1", "n2"].map(|node| Event::Fault(broken_gpu(node, 0, then))));
    server.import([Event::Clear(Clearance { time: Some(then + DAY), node: "n1".into(), ..Clearance::default() })]);
    sink.wait_to_hear("n2 firing");

    let mute = server.json(&["mute", "alertname=GpuNeedsAction", "node=*3", "--for", "1h", "--reason", "known"]);
    lose_gpus(&server, "n3", 1);
    wait_for_log(&server, "pager", &["muted", "delivered"]);
    server.restart();
    assert_eq!(server.json(&["mute"]), mute);
    lose_gpus(&server, "n4", 0);
    assert!(error_line(&mut server.command(&["maintenance", "n[4-5]", "--for", "1h"])).contains("no node is named n5"));
    stdout(&mut server.command(&["maintenance", "n4", "--for", "1h"]));
    lose_gpus(&server, "n4", 1);
    stdout(&mut server.command(&["retire", "n2"]));
    sink.wait_to_hear("n2 resolved");
    assert_eq!(sink.heard(), ["n2 firing", "n2 resolved"]);

    stdout(&mut server.command(&["mute", "--end", mute[0]["id"].as_str().unwrap()]));
    sink.wait_to_hear("n3 firing");
    assert_eq!(server.json(&["mute"]), [] as [Value; 0]);
    stdout(&mut server.command(&["maintenance", "n4", "--end"]));
    sink.wait_to_hear("n4 firing");

    let added = Webhook::start();
    fs::write(server.config_file(), receiver("pager", &sink, "") + &receiver("added", &added, "")).unwrap();
    server.process.signal(Signal::SIGHUP);
    ["n3 firing", "n4 firing"].into_iter().for_each(|message| added.wait_to_hear(message));
    assert_eq!(sink.heard(), ["n2 firing", "n2 resolved", "n3 firing", "n4 firing"]);
}
