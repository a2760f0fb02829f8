//! From a crash on a node to a stored fault, a query and a webhook.

use std::{fs, net::TcpListener};

use faultline_proto::{Fault, FaultFilter, Kind, ListFaultsRequest, Source};
use tempfile::TempDir;

use crate::support::{
    Agent, Journal, Process, Server, Webhook, append, error_line, eventually, faultline, json_lines, stdout,
};

const NODES: [&str; 3] = ["n1", "n2", "n3"];
const MISMATCH: &str = r#"Traceback (most recent call last):
  File "/project/solver/main.py", line 9, in <module>
    torch.cuda.init()
RuntimeError: CUDA error: system has unsupported display driver / cuda driver combination
"#;

fn faults(server: &Server, filter: FaultFilter, count: usize) -> Vec<Fault> {
    eventually(&format!("{count} faults"), || {
        let request = ListFaultsRequest { filter: Some(filter.clone()), ..Default::default() };
        let faults =
            server.call(async |connection| connection.query().list_faults(request).await).unwrap().into_inner().faults;
        assert!(faults.len() <= count, "{faults:#?}");
        (faults.len() == count).then_some(faults)
    })
}

fn start_agents(server: &Server) -> [Agent; 3] {
    let agents = NODES.map(|node| Agent::start(&server.url, node, &[]));
    eventually("every agent to report", || (server.json(&["nodes"]).len() == NODES.len()).then_some(()));
    agents
}

#[test]
fn a_crash_in_a_job_s_log_reaches_a_query_and_a_webhook() {
    let webhook = Webhook::start();
    let server = Server::start(&["--webhook", &webhook.url]);
    let agents = start_agents(&server);
    for (agent, job) in agents.iter().zip(81234..) {
        append(&agent.log(&format!("slurm-{job}.out")), &format!("loading the data\n{MISMATCH}"));
    }

    let fault = faults(&server, FaultFilter { job_id: "81234".into(), ..Default::default() }, 1).remove(0);
    assert_eq!((fault.kind(), fault.source(), fault.node.as_str()), (Kind::DriverMismatch, Source::Job, "n1"));
    assert_eq!(webhook.wait_for("FaultBurst", "firing")["labels"]["kind"], "driver_mismatch");
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_kernel_line_on_three_nodes_raises_a_burst() {
    let webhook = Webhook::start();
    let server = Server::start(&["--webhook", &webhook.url]);
    let agents = start_agents(&server);
    let mut journals = agents.each_ref().map(|agent| Journal::create(&agent.journal_dir()));
    for journal in &mut journals {
        journal.kernel("usb 1-1: new high-speed USB device number 2");
        journal.kernel("NVRM: Xid (PCI:0000:3b:00): 79, pid=4242, name=python3, GPU has fallen off the bus.");
    }

    for fault in faults(&server, FaultFilter::default(), 3) {
        assert_eq!((fault.kind(), fault.source(), fault.xid), (Kind::GpuLost, Source::Kernel, Some(79)));
        assert_eq!(fault.pci, "0000:3b:00.0");
    }
    assert_eq!(webhook.wait_for("FaultBurst", "firing")["labels"]["kind"], "gpu_lost");
}

#[test]
fn an_agent_waits_for_an_aggregator_that_is_down() {
    let mut server = Server::start(&[]);
    assert!(server.process.terminate().success());
    let agent = Agent::start(&server.url, "n1", &[]);
    append(&agent.log("slurm-7.out"), MISMATCH);
    server.restart();
    assert_eq!(faults(&server, FaultFilter::default(), 1)[0].job_id(), "7");
}

#[test]
fn the_demo_shows_every_outcome_and_blames_only_its_bad_driver_and_kernel() {
    let folder = TempDir::new().unwrap();
    let mut up = faultline();
    up.args(["up", "--demo", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--engine", Server::engine()]);
    let mut up = Process::spawn(up.arg("--data-dir").arg(folder.path()));
    up.wait_for_line("Ctrl-C stops the demo");
    let tour = up.output();
    assert!(tour.contains("DriverRegression"), "{tour}");

    let suggested = |command: &str| -> Vec<Vec<serde_json::Value>> {
        let lines = tour
            .lines()
            .map(|line| line.split_whitespace().skip(1).take_while(|word| *word != "#").collect::<Vec<_>>());
        let lines = lines.filter(|words| words.first() == Some(&command) && words.contains(&"--server"));
        lines.map(|words| json_lines(&stdout(faultline().args(words).arg("--json")))).collect()
    };
    let blames: Vec<_> = suggested("job").iter().map(|verdict| verdict[0]["blame"].clone()).collect();
    assert_eq!(blames, ["hardware", "application", "hardware"]);
    let jobs = suggested("jobs").remove(0);
    for outcome in faultline_proto::Outcome::ALL {
        assert!(jobs.iter().any(|job| job["outcome"] == outcome.name()), "no job is {outcome}");
    }
    let mut alerts = suggested("alerts").remove(0);
    alerts.retain(|alert| alert["status"] == "firing");
    let with = |key| {
        let labelled = alerts.iter().filter(|alert| alert["labels"][key].is_string() && alert["name"] != "FaultBurst");
        Vec::from_iter(labelled.map(|alert| format!("{} {}", alert["name"], alert["labels"][key]).replace('"', "")))
    };
    assert_eq!(with("driver_version"), ["DriverRegression 599.10.01"], "{alerts:#?}");
    assert_eq!(with("value"), ["VersionRegression 6.8.0-999-generic"]);
    assert_eq!(with("component"), ["GpuNeedsAction 0000:9e:00.0"]);
    assert!(alerts.iter().any(|alert| alert["name"] == "RepeatOffender"));
    assert!(up.terminate().success());
}

#[test]
fn a_mistake_in_the_aggregator_s_settings_is_one_line() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    fs::write(path("misspelt.toml"), "# settings\nlisen = \"127.0.0.1:0\"\n").unwrap();
    fs::write(path("libchdb.so"), "not a library").unwrap();
    let occupant = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = occupant.local_addr().unwrap().to_string();
    for (flag, value, cause) in [
        ("--listen", busy.clone(), busy.as_str()),
        ("--listen", "nowhere".to_owned(), "nowhere"),
        ("--config", path("misspelt.toml"), "lisen"),
        ("--config", path("absent.toml"), "absent.toml"),
        ("--data-dir", path("misspelt.toml"), "cannot use the data folder"),
        ("--engine", path("libchdb.so"), "cannot load"),
        ("--clickhouse", "db:8123".to_owned(), "must be like http://host:8123"),
        ("--clickhouse", "http://me:hunter2@127.0.0.1:1".to_owned(), "must hold no user, password"),
        ("--webhook", "hunter2".to_owned(), "webhook"),
    ] {
        let mut serve = faultline();
        serve.envs([
            ("FAULTLINE_LISTEN", "127.0.0.1:0"),
            ("FAULTLINE_HTTP", "127.0.0.1:0"),
            ("FAULTLINE_DATA_DIR", &path("data")),
        ]);
        let line = error_line(serve.args(["serve", flag, &value]));
        assert!(line.contains(cause) && !line.contains("hunter2"), "{flag} {value}: {line}");
    }
}
