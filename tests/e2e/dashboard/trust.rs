//! Pages that merge nothing unlike, forget nothing, and cut nothing in silence.

use faultline_proto::{Action, Fault, Kind, ReportRequest, Severity};
use serde_json::{Value, json};

use super::{ago, links, page};
use crate::support::{Server, eventually, fault, node_state, stdout};

fn node(name: &str, minutes: u64) -> Value {
    json!({"type": "node", "time": ago(minutes), "node": name, "boot_id": minutes.to_string()})
}

#[test]
fn faults_with_no_fingerprint_are_grouped_by_kind() {
    let server = Server::start(&[]);
    let line = |(minutes, kind)| json!({"type": "fault", "time": ago(minutes), "node": "n1", "kind": kind});
    server.import_lines([(30, "gpu_lost"), (20, "gpu_lost"), (10, "out_of_memory")].map(line));
    let groups = server.json(&["faults", "--group"]);
    let groups = Vec::from_iter(groups.iter().map(|it| json!([it["kind"], it["severity"], it["faults"]])));
    assert_eq!(groups, [json!(["out_of_memory", "warning", 1]), json!(["gpu_lost", "critical", 2])]);
    let list =
        links(&page(&server, "/faults", &["GPU lost", "Critical"])).find(|it| it.contains("fingerprint=gpu_lost"));
    page(&server, &list.unwrap(), &["2 faults since"]);
}

#[test]
fn each_episode_keeps_its_link_and_an_outage_all_its_nodes() {
    let server = Server::start(&[]);
    let lost = |minutes, xid| json!({"type": "fault", "time": ago(minutes), "node": "n1", "kind": "gpu_lost", "source": "kernel", "pci": "0000:3b:00.0", "xid": xid});
    let silence = |name: &str| json!({"type": "silence", "time": ago(500), "node": name, "last_seen": ago(503)});
    let fleet = ["n1", "n2", "n3", "n4"].map(|name| node(name, 9000));
    let outage = [silence("n2"), silence("n3"), silence("n4"), node("n2", 480), node("n3", 470), node("n4", 400)];
    server.import_lines(fleet.into_iter().chain(outage).chain([lost(8000, 79), node("n1", 7900)]));
    let first =
        server.json(&["alerts", "--name", "GpuNeedsAction", "--status", "resolved", "--since", "30d"]).remove(0);
    let address = format!("/alerts/{}", first["id"].as_str().unwrap());
    server.import_lines([lost(60, 79)]);
    let latest = page(&server, &address, &["Still firing", "2 times"]);
    let earlier = links(&latest).find(|link| link.contains("?started=")).unwrap();
    page(&server, &earlier, &["Resolved", "!Still firing"]);

    let outage = server.json(&["alerts", "--name", "NodeSilent", "--status", "resolved"]).remove(0);
    assert_eq!(outage["nodes"], json!(["n2", "n3", "n4"]));
}

#[test]
fn a_silent_node_in_need_is_a_blind_spot_and_a_retired_one_raises_nothing() {
    let server = Server::with_config("silent_after_seconds = 3", &[]);
    let lost = Fault {
        severity: Severity::Critical.into(),
        action: Action::RebootNode.into(),
        pci: "0000:3b:00.0".into(),
        ..fault("lost", "broken", Kind::GpuLost)
    };
    for (name, faults) in [("gone", Vec::new()), ("broken", vec![lost])] {
        let states = vec![node_state(name, "570")];
        server.report(ReportRequest { node: name.into(), states, faults, ..Default::default() }).unwrap();
        if name == "gone" {
            stdout(&mut server.command(&["retire", name]));
        }
    }
    let alert = eventually("the silence", || server.json(&["alerts", "--name", "NodeSilent"]).pop());
    assert_eq!(alert["nodes"], json!(["broken"]));
    let fleet = page(&server, "/", &["1 silent", "Reboot the node"]);
    assert!(fleet.rsplit_once("Blind spots").unwrap().1.contains("Last heard from"));
}

#[test]
fn whatever_is_cut_says_so() {
    let server = Server::start(&[]);
    let names =
        ["gke-research-prod-a3-highgpu-pool-one-5f2c9d1e-node", "gke-research-prod-a3-highgpu-pool-two-5f2c9d1e-node"];
    let crash = |rank: usize| json!({"type": "fault", "time": ago(10), "node": names[rank % 2], "kind": "device_assert", "source": "job", "rank": rank, "job": {"id": "7"}});
    server.import_lines((0..300).map(crash));
    let shown = page(&server, "/jobs/7", &["200 of 300"]);
    let chart = shown.split_once("Timeline across nodes").unwrap().1.split_once("</section>").unwrap().0;
    let visible = Vec::from_iter(
        chart.split('<').filter(|it| !it.starts_with("title")).filter_map(|it| Some(it.split_once('>')?.1)),
    );
    assert!(["one", "two"].iter().all(|part| visible.iter().any(|text| text.contains(part))), "{visible:?}");

    let log = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&log, format!("RuntimeError: CUDA error: device-side assert triggered {}\n", "x".repeat(600)))
        .unwrap();
    let scanned = stdout(server.command(&["scan", "--json"]).arg(log.path()));
    assert!(scanned.contains("x…"), "{scanned}");
}
