//! An aggregator that cannot vouch for a node says so, and still pages.

use std::{
    fs, io,
    os::unix::fs::FileExt,
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
    time::Duration,
};

use faultline_proto::{Action, Event, Fault, Kind, ReportRequest, Severity};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    devices::host::Host,
    support::{Process, Server, Webhook, eventually, fault, faultline, get, json_lines, node_state, stdout},
};

fn lost_gpu(node: &str) -> Fault {
    let (action, severity, pci) = (Action::RebootNode.into(), Severity::Critical.into(), "0000:3b:00.0".into());
    Fault { action, severity, pci, ..fault(&format!("lost-{node}"), node, Kind::GpuLost) }
}

/// As an older agent would, whose state lists no needs.
fn report(server: &Server, node: &str, faults: Vec<Fault>) {
    let batch =
        ReportRequest { node: node.into(), faults, states: vec![node_state(node, "570")], ..Default::default() };
    eventually("an acknowledgement", || server.report(batch.clone()).ok());
}

/// None while the aggregator is away.
fn node(url: &str, name: &str) -> Option<Value> {
    let output = faultline().args(["nodes", "--json", "--server", url]).output().unwrap();
    json_lines(&String::from_utf8(output.stdout).unwrap()).into_iter().find(|node| node["node"] == name)
}

#[track_caller]
fn await_status(url: &str, name: &str, status: &str, reason: &str) {
    let is_so = |node: &Value| node["status"] == status && node["reason"].as_str().unwrap_or_default().contains(reason);
    eventually(&format!("{name} to be {status}: {reason}"), || node(url, name).filter(is_so));
}

/// Asks for a node's status again and again.
struct Poller(Arc<AtomicBool>, JoinHandle<Vec<Value>>);

impl Poller {
    fn start(url: &str, name: &'static str) -> Self {
        let (stop, url) = (Arc::new(AtomicBool::new(false)), url.to_owned());
        let weak = Arc::downgrade(&stop);
        let poll = move || {
            let mut seen = Vec::new();
            while weak.upgrade().is_some_and(|stop| !stop.load(Ordering::Relaxed)) {
                seen.extend(node(&url, name).map(|node| node["status"].clone()));
                std::thread::sleep(Duration::from_millis(20));
            }
            seen
        };
        Self(stop, std::thread::spawn(poll))
    }

    #[track_caller]
    fn assert_never_healthy(self) {
        self.0.store(true, Ordering::Relaxed);
        let seen = self.1.join().unwrap();
        assert!(!seen.is_empty() && seen.iter().all(|status| status != "healthy"), "{seen:?}");
    }
}

fn needs_heard(webhook: &Webhook) -> Vec<String> {
    let needs = webhook.alerts().into_iter().filter(|alert| alert["labels"]["alertname"] == "GpuNeedsAction");
    needs.map(|alert| format!("{} {}", alert["labels"]["node"], alert["status"]).replace('"', "")).collect()
}

#[track_caller]
fn await_needs(webhook: &Webhook, expected: &[&str]) {
    eventually("a page", || {
        needs_heard(webhook).iter().any(|heard| heard == expected[expected.len() - 1]).then_some(())
    });
    let mut heard = needs_heard(webhook);
    heard.dedup();
    assert_eq!(heard, expected);
}

#[test]
fn during_a_replay_nodes_are_unknown_and_a_new_fault_still_pages() {
    let webhook = Webhook::start();
    let mut server = Server::start(&["--webhook", &webhook.url]);
    report(&server, "old", vec![lost_gpu("old")]);
    let poller = Poller::start(&server.url, "old");
    await_needs(&webhook, &["old firing"]);
    server.sql_as_owner(
        "INSERT INTO faults (id, time, node, kind) SELECT toString(number), now() - 9000000 + number, 'busy', 'other'
        FROM numbers(3000000)",
    );
    assert!(server.process.terminate().success());
    server.restart();
    report(&server, "old", Vec::new());
    await_status(&server.url, "old", "unknown", "still replaying stored history");
    assert!(server.get("/nodes").1.contains("still replaying stored history"));
    let metrics = server.get("/metrics").1;
    for line in ["faultline_nodes{status=\"unknown\"} 1", "faultline_store_trouble{problem=\"replaying\"} 1"] {
        assert!(metrics.contains(line), "{metrics}");
    }
    assert_eq!(server.get("/healthz").0, 200);
    report(&server, "new", vec![lost_gpu("new")]);
    await_needs(&webhook, &["old firing", "new firing"]);
    poller.assert_never_healthy();
}

#[test]
fn health_is_known_before_the_faults_of_jobs_have_been_replayed() {
    let mut server = Server::start(&[]);
    report(&server, "old", vec![lost_gpu("old")]);
    server.sql_as_owner(
        "INSERT INTO faults (id, time, node, kind, source)
        SELECT toString(number), now() - 9000000 + number, 'sound', 'other', 'job' FROM numbers(3000000)",
    );
    server.restart();
    report(&server, "sound", Vec::new());
    await_status(&server.url, "sound", "healthy", "");
    assert_eq!(node(&server.url, "old").unwrap()["status"], "needs_action");
    assert!(server.get("/healthz").1.contains("still replaying"));
    assert!(!server.command(&["drivers"]).output().unwrap().status.success());
}

#[test]
fn while_history_cannot_be_read_nodes_are_unknown_and_no_alert_is_withdrawn() {
    let webhook = Webhook::start();
    let mut server = Server::start(&["--webhook", &webhook.url]);
    report(&server, "old", vec![lost_gpu("old")]);
    let poller = Poller::start(&server.url, "old");
    await_needs(&webhook, &["old firing"]);
    server.sql_as_owner("INSERT INTO node_history (node, time, type, body) VALUES ('old', 1000000, 'node', 'junk')");
    assert!(server.process.terminate().success());
    server.restart();
    report(&server, "old", Vec::new());
    await_status(&server.url, "old", "unknown", "cannot read the store");
    assert_eq!((server.get("/healthz").0, server.get("/healthz?ready").0), (503, 200));
    report(&server, "new", vec![lost_gpu("new")]);
    await_needs(&webhook, &["old firing", "new firing"]);

    server.sql_as_owner("ALTER TABLE node_history DELETE WHERE body = 'junk' SETTINGS mutations_sync = 1");
    await_status(&server.url, "old", "needs_action", "");
    poller.assert_never_healthy();
    report(&server, "sound", Vec::new());
    await_status(&server.url, "sound", "healthy", "");
    assert_eq!(server.get("/healthz"), (200, "ok\n".to_owned()));
    await_needs(&webhook, &["old firing", "new firing"]);
}

#[test]
fn a_restored_store_does_not_call_a_node_healthy_until_it_has_heard_from_it() {
    let (mut server, mut host) = (Server::start(&[]), Host::with_nvidia_gpus());
    host.start(&server.url);
    await_status(&server.url, "n1", "healthy", "");
    assert!(server.process.terminate().success());
    stdout(Command::new("cp").arg("-a").arg(server.data_dir()).arg(host.path("backup")));
    server.restart();
    host.nvml("1.field.230", "2");
    await_status(&server.url, "n1", "needs_action", "");
    let poller = Poller::start(&server.url, "n1");
    eventually("the fault", || server.json(&["faults"]).pop());

    host.agent.as_ref().unwrap().signal(Signal::SIGSTOP);
    assert!(server.process.terminate().success());
    fs::remove_dir_all(server.data_dir()).unwrap();
    fs::rename(host.path("backup"), server.data_dir()).unwrap();
    server.restart();
    await_status(&server.url, "n1", "unknown", "has not reported since the aggregator started");
    host.agent.as_ref().unwrap().signal(Signal::SIGCONT);
    await_status(&server.url, "n1", "needs_action", "");
    poller.assert_never_healthy();
}

#[test]
#[ignore = "needs root"]
fn with_a_full_disk_nodes_are_unknown_and_a_lost_gpu_still_pages() {
    let (folder, webhook, mut host) = (TempDir::new().unwrap(), Webhook::start(), Host::with_nvidia_gpus());
    let script = r#"mkdir data; mount -t tmpfs -o size=64m tmpfs data
        exec "$0" serve --data-dir data --listen 127.0.0.1:0 --http 127.0.0.1:0 --engine "$1" --webhook "$2""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "--propagation", "private", "sh", "-ec", script]).arg(faultline().get_program());
    let mut server = Process::spawn(command.args([Server::engine(), &webhook.url]).current_dir(folder.path()));
    let announcement = server.wait_for_line("serving gRPC");
    let urls: Vec<&str> = announcement.split(' ').filter(|word| word.starts_with("http")).collect();
    let (url, health) = (urls[0], || get(&format!("{}/healthz", urls[1])));
    host.start(url);
    await_status(url, "n1", "healthy", "");

    let filling = format!("/proc/{}/root{}/data/filling", server.pid(), folder.path().display());
    let mut file = fs::File::create(&filling).unwrap();
    // ClickHouse frees room as it removes merged parts, so the disk is filled again at each look.
    let mut fill =
        || assert_eq!(io::copy(&mut io::repeat(0), &mut file).unwrap_err().kind(), io::ErrorKind::StorageFull);
    let mut while_full = |what: &str, holds: &dyn Fn() -> bool| eventually(what, || (fill(), holds()).1.then_some(()));
    while_full("an unknown node", &|| node(url, "n1").is_some_and(|node| node["reason"] == "the store's disk is full"));
    let poller = Poller::start(url, "n1");
    assert_eq!(health(), (503, "the store's disk is full\n".to_owned()));
    host.nvml("1.field.230", "2");
    while_full("the page", &|| !needs_heard(&webhook).is_empty());
    assert_eq!(webhook.wait_for("StoreFailing", "firing")["labels"]["problem"], "disk_full");

    file.set_len(0).unwrap();
    eventually("recovery", || (health().0 == 200).then_some(()));
    await_status(url, "n1", "needs_action", "");
    poller.assert_never_healthy();
    assert_eq!(json_lines(&stdout(faultline().args(["faults", "--json", "--server", url]))).len(), 1);
}

fn data_file(server: &Server, table: &str) -> PathBuf {
    let folder = server.sql_as_owner(&format!("SELECT path FROM system.parts WHERE table = '{table}' AND active"));
    PathBuf::from(folder.trim_end()).join("data.bin")
}

fn overwrite(file: &fs::File) {
    file.write_all_at(&[0xa5; 64], 30).unwrap();
}

fn cut_in_half(file: &fs::File) {
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
}

#[track_caller]
fn damage_is_reported_and_paging_goes_on(table: &str, damage: fn(&fs::File), while_running: bool) {
    let webhook = Webhook::start();
    let mut server = Server::start(&["--webhook", &webhook.url]);
    let minor = (0..99).map(|number| fault(&number.to_string(), "busy", Kind::Other));
    server.import(minor.chain([lost_gpu("old")]).map(Event::Fault));
    await_needs(&webhook, &["old firing"]);
    let file = fs::File::options().write(true).open(data_file(&server, table)).unwrap();
    if while_running {
        damage(&file);
        assert!(!server.command(&["faults"]).output().unwrap().status.success());
    } else {
        assert!(server.process.terminate().success());
        damage(&file);
        server.restart();
    }
    let alert = webhook.wait_for("StoreDamaged", "firing");
    assert_eq!(alert["labels"]["table"], table);
    assert_eq!(server.get("/healthz"), (503, "part of the store is damaged\n".to_owned()));
    assert!(server.get("/metrics").1.contains("faultline_store_trouble{problem=\"damaged\"} 1"));
    assert!(server.get("/nodes").1.contains("part of the store is damaged"));
    report(&server, "sound", Vec::new());
    await_status(&server.url, "sound", if table == "faults" { "unknown" } else { "healthy" }, "");
    report(&server, "new", vec![lost_gpu("new")]);
    await_needs(&webhook, &["old firing", "new firing"]);
    eventually("queries", || server.command(&["faults"]).output().unwrap().status.success().then_some(()));

    let folder = eventually("the part to be set aside", || {
        let alert = server.json(&["alerts"]).into_iter().find(|alert| alert["name"] == "StoreDamaged")?;
        Some(alert["evidence"][0].as_str()?.strip_prefix("Set aside in ")?.trim_end_matches('.').to_owned())
    });
    fs::remove_dir_all(folder).unwrap();
    webhook.wait_for("StoreDamaged", "resolved");
    await_status(&server.url, "sound", "healthy", "");
}

#[test]
fn a_part_of_faults_that_is_cut_short_is_reported_and_resolves_nothing() {
    damage_is_reported_and_paging_goes_on("faults", cut_in_half, false);
}

#[test]
fn a_part_of_faults_that_is_overwritten_while_in_use_is_set_aside() {
    damage_is_reported_and_paging_goes_on("faults", overwrite, true);
}

#[test]
fn a_damaged_index_of_faults_does_not_stop_new_ones() {
    damage_is_reported_and_paging_goes_on("fault_times", overwrite, false);
}
