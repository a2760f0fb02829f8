//! History in and out, and the alerts and verdicts that follow from it.

use std::{fs, path::Path, time::Duration};

use faultline_correlate::{
    history::History,
    simulate::{NEW_DRIVER, OLD_DRIVERS, Scenario},
};
use faultline_proto::{Event, Fault, Kind, NodeState, ReportRequest, Time};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Server, Webhook, error_line, eventually, fault, faultline, json_lines, node_state, stdout};

const DAY: Duration = Duration::from_secs(86_400);

/// Two months of 600 nodes in the shortest form, ending this long ago. A driver breaks its canary in the second.
fn bad_canary(age: Duration) -> Vec<Event> {
    let mut events = Scenario::named("novel").unwrap().events(600, 1);
    let start = events.iter().map(Event::at).min().unwrap();
    let new_start = Time::now() - age - 60 * DAY;
    for event in &mut events {
        if let Event::Node(NodeState { time, .. }) | Event::Fault(Fault { time, .. }) = event {
            *time = time.map(|time| new_start + time.since(start));
        }
    }
    events
}

fn write(folder: &Path, name: &str, events: &[Event]) -> String {
    let path = folder.join(name);
    fs::write(&path, events.iter().map(|event| format!("{}\n", json!(event))).collect::<String>()).unwrap();
    path.to_str().unwrap().to_owned()
}

/// Each alert's last state, by id.
fn final_states(alerts: Vec<Value>) -> Vec<Value> {
    let by_id = alerts.into_iter().map(|alert| (alert["id"].to_string(), alert));
    by_id.collect::<std::collections::BTreeMap<_, _>>().into_values().collect()
}

fn backtest(path: &str) -> Vec<Value> {
    final_states(json_lines(&stdout(faultline().args(["backtest", "--json", "--until", "now", path]))))
}

/// What stays the same while an alert's text is refreshed.
fn outline(alerts: &[Value]) -> Vec<Value> {
    let outline =
        |alert: &Value| json!(["id", "name", "status", "starts_at", "ends_at", "labels"].map(|key| &alert[key]));
    alerts.iter().map(outline).collect()
}

#[test]
fn backtest_finds_the_bad_driver_with_no_server_and_names_a_bad_line() {
    let folder = TempDir::new().unwrap();
    let path = write(folder.path(), "history.jsonl", &bad_canary(Duration::ZERO));
    let pages: Vec<Value> = backtest(&path).into_iter().filter(|alert| alert["name"] == "DriverRegression").collect();
    let [page] = pages.as_slice() else { panic!("{pages:#?}") };
    assert_eq!((&page["status"], &page["severity"]), (&json!("firing"), &json!("critical")));
    assert_eq!(page["labels"], json!({"driver_version": NEW_DRIVER, "kind": "firmware_error", "vendor": "nvidia"}));
    assert!(stdout(faultline().args(["backtest", &path])).contains(&format!("Stop rolling out driver {NEW_DRIVER}")));
    assert!(stdout(faultline().args(["backtest", "--drivers", &path])).contains("worse"));

    let lines = fs::read_to_string(&path).unwrap().lines().count();
    crate::support::append(Path::new(&path), "{\"type\":\"fault\"}\n");
    for command in ["backtest", "import"] {
        let error = error_line(faultline().args([command, &path]));
        assert!(error.contains(&format!("history.jsonl: line {}: it has no \"time\"", lines + 1)), "{error}");
    }
}

#[test]
fn importing_twice_changes_nothing_and_old_history_sends_no_webhook() {
    let (folder, webhook) = (TempDir::new().unwrap(), Webhook::start());
    let server = Server::start(&["--webhook", &webhook.url]);
    let events = bad_canary(30 * DAY);
    let path = write(folder.path(), "history.jsonl", &events);
    assert_eq!(server.json(&["import", &path])[0]["events"], events.len());
    let export = || {
        let all = stdout(&mut server.command(&["export"]));
        all.split_inclusive('\n').filter(|line| !line.starts_with(r#"{"type":"import""#)).collect::<String>()
    };
    let (exported, alerts) = (export(), server.json(&["alerts"]));
    assert_eq!(exported.lines().count(), events.len());
    assert!(alerts.iter().any(|alert| alert["name"] == "DriverRegression" && alert["status"] == "resolved"));

    let export_path = folder.path().join("export.jsonl");
    fs::write(&export_path, &exported).unwrap();
    for again in [path.as_str(), export_path.to_str().unwrap()] {
        server.json(&["import", again]);
        assert!(export() == exported);
        assert_eq!(server.json(&["alerts"]), alerts);
    }

    // Messages go out in order, so once a fresh alert has arrived no stale one is on its way.
    server.import((0..6).map(|node| Event::Fault(fault(&format!("fresh{node}"), &format!("n000{node}"), Kind::Power))));
    webhook.wait_for("FaultBurst", "firing");
    assert_eq!(webhook.alerts().len(), 1, "{:#?}", webhook.alerts());
}

#[test]
fn a_restart_and_late_and_repeated_delivery_reach_the_alerts_of_backtest() {
    let folder = TempDir::new().unwrap();
    let short = bad_canary(DAY / 4);
    let expected = outline(&backtest(&write(folder.path(), "history.jsonl", &short)));
    let mut events: Vec<Event> = short.into_iter().collect::<History>().events().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut events);
    let batches: Vec<&[Event]> = events.chunks(events.len() / 4 + 1).collect();

    let mut server = Server::start(&[]);
    batches[..2].iter().for_each(|batch| server.import(batch.to_vec()));
    server.restart();
    batches[1..].iter().for_each(|batch| server.import(batch.to_vec()));
    server.import([]);
    // Alerts that only part of the history raised stay on record as resolved.
    let live = |server: &Server| {
        let mut alerts = outline(&final_states(server.json(&["alerts"])));
        alerts.retain(|alert| alert[2] == "firing" || expected.iter().any(|known| known[0] == alert[0]));
        alerts
    };
    assert_eq!(live(&server), expected);
    server.restart();
    server.import([]);
    assert_eq!(live(&server), expected);

    let exported = folder.path().join("export.jsonl");
    fs::write(&exported, stdout(&mut server.command(&["export"]))).unwrap();
    assert_eq!(outline(&backtest(exported.to_str().unwrap())), expected);
}

#[test]
fn the_rollout_gate_answers_by_exit_status_and_lists_new_crashes() {
    let (folder, server) = (TempDir::new().unwrap(), Server::start(&[]));
    let mut events = bad_canary(Duration::ZERO);
    for event in &mut events {
        if let Event::Fault(fault) = event {
            fault.fingerprint = format!("print-of-{}", fault.kind());
        }
    }
    server.json(&["import", &write(folder.path(), "history.jsonl", &events)]);
    let worse: Vec<Value> = server.json(&["drivers"]).into_iter().filter(|row| row["verdict"] == "worse").collect();
    assert!(!worse.is_empty() && worse.iter().all(|row| row["driver_version"] == NEW_DRIVER), "{worse:#?}");

    let gate = |baseline, candidate, ratio| {
        let mut command = server.command(&["drivers", "--json", "--compare", baseline, candidate, "--ratio", ratio]);
        let output = command.output().unwrap();
        (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap_or(Value::Null))
    };
    let (status, answer) = gate(OLD_DRIVERS[1], NEW_DRIVER, "2");
    assert_eq!((status, &answer["decision"]), (1, &json!("worse")));
    let new: Vec<_> = answer["new_fingerprints"].as_array().unwrap().iter().map(|it| &it["fingerprint"]).collect();
    assert!(new[0] == "print-of-firmware_error" && !new.contains(&&json!("print-of-ecc_correctable")), "{new:?}");
    assert_eq!(gate(OLD_DRIVERS[0], OLD_DRIVERS[1], "50").0, 0);
    let (status, answer) = gate(OLD_DRIVERS[0], OLD_DRIVERS[1], "1.05");
    assert!(status == 3 && answer["node_days_needed"].as_f64() > Some(1000.0), "{answer:#}");
    let error = error_line(&mut server.command(&["drivers", "--compare", OLD_DRIVERS[0], "999"]));
    assert!(error.contains(r#"no node has run driver "999""#), "{error}");
}

#[test]
fn many_silent_agents_are_one_message_and_an_ephemeral_one_is_none() {
    let webhook = Webhook::start();
    let server = Server::with_config("silent_after_seconds = 2", &["--webhook", &webhook.url]);
    let report = |node: usize| {
        let state = NodeState { ephemeral: node == 0, ..node_state(&format!("n{node}"), NEW_DRIVER) };
        server.report(ReportRequest { node: state.node.clone(), states: vec![state], ..Default::default() }).unwrap();
    };
    (0..6).for_each(report);
    webhook.wait_for("NodeSilent", "firing");
    eventually("one alert for the five", || {
        let alerts = server.json(&["alerts"]);
        (alerts.len() == 1 && alerts[0]["nodes"] == json!(["n1", "n2", "n3", "n4", "n5"])).then_some(())
    });
    stdout(&mut server.command(&["retire", "n[1-5]"]));
    webhook.wait_for("NodeSilent", "resolved");
    assert_eq!(webhook.alerts().len(), 2);
}
