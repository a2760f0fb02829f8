//! Acting from a page, and what PagerDuty hears of it.

use std::fs;

use faultline_proto::{Action, Fault, Kind, ReportRequest, Severity, Time};
use serde_json::Value;

use super::{browser::Browser, page};
use crate::support::{Server, Webhook, block_on, eventually, fault, http_client, node_state, stdout};

/// Gives the alert's id.
fn lose_gpu(server: &Server) -> String {
    let lost = Fault {
        severity: Severity::Critical.into(),
        action: Action::RebootNode.into(),
        pci: "0000:3b:00.0".into(),
        ..fault("lost", "n1", Kind::GpuLost)
    };
    let (states, faults) = (vec![node_state("n1", "570")], vec![lost]);
    server.report(ReportRequest { node: "n1".into(), states, faults, ..Default::default() }).unwrap();
    eventually("the alert", || server.json(&["alerts"]).pop())["id"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn on_a_phone_a_person_acknowledges_mutes_starts_maintenance_and_clears() {
    let (server, browser) = (Server::start(&[]), Browser::start());
    let address = format!("{}/alerts/{}", server.dashboard_url, lose_gpu(&server));
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap().name;
    let act = |button: &str, field: &str, words: &str| {
        let form = format!("//form[starts-with(@aria-label, '{button}')]");
        browser.open(&address);
        browser.fill(&format!("{form}//input[@name='{field}']"), words);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 390);
        browser.click(&format!("{form}/button"));
        browser.text(&format!("//main[contains(., '{words}')]"))
    };
    browser.emulate_width(390);
    assert!(act("Acknowledge", "note", "on <b>it</b>").contains(&format!("Acknowledged by {user}")));
    assert!(act("Mute", "reason", "known").contains(&format!("Muted by {user}")));
    assert_eq!(server.json(&["mute"])[0]["labels"]["node"], "n1");
    assert!(act("Clear", "reason", "reseated").contains(&user));
    eventually("the alert's end", || server.json(&["alerts", "--status", "firing"]).is_empty().then_some(()));

    browser.open(&format!("{}/nodes/n1", server.dashboard_url));
    browser.click("//button[.='Start maintenance']");
    browser.text("//button[.='End maintenance']");
    assert_eq!(server.json(&["nodes"])[0]["status"], "maintenance");
    assert_eq!(browser.complaints(), Vec::<String>::new());
}

#[test]
fn no_other_site_and_no_reader_can_act() {
    let folder = tempfile::TempDir::new().unwrap();
    let mut server = Server::start(&[]);
    let id = lose_gpu(&server);
    let post = |server: &Server, headers: &[(&str, &str)]| {
        let request = http_client().post(format!("{}/actions/acknowledge", server.dashboard_url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        block_on(async { request.body(format!("alert={id}&note=mine")).send().await }).unwrap().status().as_u16()
    };
    for headers in
        [&[][..], &[("origin", "http://other.example")], &[("origin", "null")], &[("sec-fetch-site", "same-site")]]
    {
        assert_eq!(post(&server, headers), 403, "{headers:?}");
    }
    assert_eq!(server.get(&format!("/actions/acknowledge?alert={id}")).0, 403);
    page(&server, &format!("/alerts/{id}"), &["!Acknowledged"]);

    stdout(server.command(&["credentials", "init", "--host", "localhost", "--dir"]).arg(folder.path()));
    let tokens = folder.path().join("aggregator/tokens.toml");
    fs::write(server.config_file(), format!("access.tokens_file = {tokens:?}")).unwrap();
    server.restart();
    let [viewer, admin] = ["viewer", "admin"]
        .map(|name| format!("Bearer {}", fs::read_to_string(folder.path().join("tokens").join(name)).unwrap().trim()));
    let origin = ("origin", &*server.dashboard_url);
    assert_eq!(post(&server, &[origin, ("authorization", &viewer)]), 403);
    eventually("the acknowledgement", || (post(&server, &[origin, ("authorization", &admin)]) == 200).then_some(()));
    let request = http_client().get(format!("{}/alerts/{id}", server.dashboard_url)).header("authorization", viewer);
    let seen = block_on(async { request.send().await.unwrap().text().await.unwrap() });
    assert!(seen.contains("Acknowledged by token admin") && !seen.contains("method=\"post\""), "{seen}");
}

/// What the Events API v2 asks of an event, by its OpenAPI description and its stated limits.
#[track_caller]
fn assert_is_pagerduty_event(event: &Value) {
    let keys = ["routing_key", "event_action", "dedup_key", "payload", "client", "client_url", "links"];
    assert!(event.as_object().unwrap().keys().all(|key| keys.contains(&&**key)), "{event}");
    assert!(
        event["routing_key"] == "0123456789abcdef0123456789abcdef" && event["dedup_key"].as_str().unwrap().len() <= 255
    );
    if event["event_action"] == "trigger" {
        let payload = &event["payload"];
        assert!((1..=1024).contains(&payload["summary"].as_str().unwrap().len()), "{event}");
        assert!(
            payload["severity"] == "critical" && payload["source"] == "n1" && payload["custom_details"].is_object()
        );
        assert!(
            payload["timestamp"].as_str().unwrap().parse::<Time>().is_ok() && event["links"][0]["href"].is_string()
        );
    }
}

#[test]
fn pagerduty_hears_a_trigger_an_acknowledgement_and_a_resolve_under_one_key() {
    let sink = Webhook::start();
    let receiver = format!("[[receiver]]\nurl = '{}'\nrouting_key = '0123456789abcdef0123456789abcdef'", sink.url);
    let mut server = Server::with_config(&receiver, &[]);
    let id = lose_gpu(&server);
    sink.wait_for_request(0);
    stdout(&mut server.command(&["acknowledge", &id, "--note", "draining it"]));
    sink.wait_for_request(1);
    let is_recorded = |log: Vec<Value>| log.len() == 2 && log.iter().all(|it| it["state"] == "delivered");
    eventually("both deliveries", || is_recorded(server.json(&["deliveries"])).then_some(()));
    server.process.terminate();
    server.restart();
    assert_eq!(server.json(&["alerts"])[0]["acknowledgement"]["note"], "draining it");
    assert_eq!(server.json(&["nodes"]).len(), 1);
    stdout(&mut server.command(&["clear", "n1"]));
    let events = [0, 1, 2].map(|index| sink.wait_for_request(index).json());
    assert_eq!(events.each_ref().map(|event| &event["event_action"]), ["trigger", "acknowledge", "resolve"]);
    events.iter().for_each(assert_is_pagerduty_event);
    assert!(events.iter().all(|event| event["dedup_key"] == events[0]["dedup_key"]));
    println!("{}", serde_json::json!(events));
}
