//! Settings, reloading, failover, shared logs and shutdown.

use std::{fs, net::TcpListener};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{faults_up_to, line, numbers};
use crate::support::{Agent, Link, Process, Proxy, Server, append, error_line, eventually, faultline, get, stdout};

#[test]
fn a_mistake_in_the_settings_is_one_clear_line() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    fs::write(path("misspelt.toml"), "[privacy]\nexerpts = false\n").unwrap();
    fs::write(path("rules.toml"), "[[rule\n").unwrap();
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = busy.local_addr().unwrap().to_string();
    let network = Proxy::start("");
    network.set(Link::Cut);
    let agent = || {
        let mut command = faultline();
        command.arg("agent").env("FAULTLINE_STATE_DIR", path("state")).env("FAULTLINE_SERVER", &network.url);
        command
    };
    for (flags, expected) in [
        (["--config", &path("misspelt.toml")], "misspelt.toml:2: unknown setting `exerpts`"),
        (["--server", "ftp://127.0.0.1"], "ftp://"),
        (["--watch", &path("[a")], "unclosed character class"),
        (["--watch", &path("")], "is a folder"),
        (["--watch", &path("rules.toml/*.log")], "cannot watch"),
        (["--journal-dir", &path("missing")], "cannot read the journal folder"),
        (["--state-dir", &path("rules.toml")], "cannot use the state folder"),
        (["--rules", &path("rules.toml")], "rules.toml"),
        (["--node", "two words"], "is not a node name"),
        (["--metrics-listen", &busy], "cannot serve metrics"),
    ] {
        let error = error_line(agent().args(flags));
        assert!(error.contains(expected), "{flags:?}: {error}");
    }
    let exposed = error_line(agent().args(["--check-config", "--metrics-listen", "0.0.0.0:0"]));
    assert!(exposed.contains("--insecure-metrics"), "{exposed}");

    let mut running = Process::spawn(agent().args(["--journal-dir", &path("")]));
    running.wait_for_line("retrying");
    stdout(agent().arg("--check-config"));
    assert!(error_line(&mut agent()).contains("another agent is using it"));
    assert!(running.terminate().success());
}

#[test]
fn one_aggregator_serves_the_daemons_other_duties() {
    // Starting a ClickHouse is the slow part, so these share one.
    let server = Server::start(&[]);
    std::thread::scope(|scope| {
        scope.spawn(|| a_good_reload_takes_effect_and_a_bad_one_does_not(&server));
        scope.spawn(|| a_shared_log_is_stored_once_and_pinned_on_no_reader(&server));
        scope.spawn(|| an_agent_fails_over_and_shows_its_metrics(&server));
        scope.spawn(|| an_ephemeral_node_flushes_and_leaves(&server));
        scope.spawn(|| an_agent_never_reads_its_own_output(&server));
    });
}

fn a_good_reload_takes_effect_and_a_bad_one_does_not(server: &Server) {
    let folder = TempDir::new().unwrap();
    let config = folder.path().join("agent.toml");
    fs::write(&config, "host.discover_jobs = false\n").unwrap();
    let mut agent = Agent::start(&server.url, "reloading", &["--config", config.to_str().unwrap()]);
    append(&agent.log("job.log"), &(line(1) + "\n"));
    faults_up_to(server, "reloading", 1);

    fs::write(&config, "host.discover_jobs = false\n[privacy]\nexcerpts = false\nexclude_paths = ['secret.log']\n")
        .unwrap();
    agent.process.signal(Signal::SIGHUP);
    agent.process.wait_for_line("reloaded");
    fs::write(&config, "rules = ['/no/such/rules.toml']\n").unwrap();
    agent.process.signal(Signal::SIGHUP);
    agent.process.wait_for_line("cannot reload");

    append(&agent.log("secret.log"), &(line(2) + "\n"));
    append(&agent.log("job.log"), &(line(3) + "\n"));
    assert!(agent.process.terminate().success());
    let faults = faults_up_to(server, "reloading", 3);
    assert_eq!(numbers(&faults), [1, 3]);
    assert!(faults[0]["excerpt"].is_string() && faults[1]["excerpt"].is_null(), "{faults:?}");
}

fn a_shared_log_is_stored_once_and_pinned_on_no_reader(server: &Server) {
    let shared = TempDir::new().unwrap();
    let (folder, log) = (shared.path().to_str().unwrap(), shared.path().join("slurm-81234.out"));
    let reader =
        |node| Agent::start(&server.url, node, &["--shared-dir", folder, "--watch", &format!("{folder}/*.out")]);
    let early = [reader("reader-1"), reader("reader-2")];
    append(&log, "Starting\nRuntimeError: CUDA error: an illegal memory access was encountered\n");
    let stored = || server.json(&["faults", "--job", "81234"]);
    eventually("the shared log's fault", || stored().pop());
    for mut agent in early.into_iter().chain([reader("reader-3")]) {
        agent.process.wait_for_line("reporting to");
        assert!(agent.process.terminate().success());
    }
    let faults = stored();
    assert_eq!(faults.len(), 1, "{faults:?}");
    assert!(
        faults[0]["count"] == 1 && faults[0]["node"].is_null() && faults[0]["driver_version"].is_null(),
        "{faults:?}"
    );
}

fn an_agent_fails_over_and_shows_its_metrics(server: &Server) {
    let routes = [Proxy::start(&server.url), Proxy::start(&server.url)];
    let mut agent =
        Agent::start(&routes[0].url, "failing", &["--server", &routes[1].url, "--metrics-listen", "127.0.0.1:0"]);
    for (number, down) in [(1, 0), (2, 1)] {
        routes[down].set(Link::Cut);
        routes[1 - down].set(Link::Whole);
        append(&agent.log("job.log"), &(line(number) + "\n"));
        faults_up_to(server, "failing", number);
    }
    let url = agent.process.wait_for_line("metrics are at").rsplit(' ').next().unwrap().to_owned();
    let metrics = get(&url).1;
    let expected = "faultline_agent_faults_total{kind=\"illegal_address\",source=\"job\"} 2\n";
    assert!(metrics.contains(expected), "{metrics}");
}

fn an_ephemeral_node_flushes_and_leaves(server: &Server) {
    let network = Proxy::start(&server.url);
    let folder = TempDir::new().unwrap();
    let config = folder.path().join("agent.toml");
    fs::write(&config, "drain_seconds = 60\nhost.discover_jobs = false\n").unwrap();
    let mut agent = Agent::start(&network.url, "spot", &["--ephemeral", "--config", config.to_str().unwrap()]);
    agent.process.wait_for_line("reporting to");
    network.set(Link::Cut);
    append(&agent.log("job.log"), &line(1));
    agent.process.signal(Signal::SIGTERM);
    agent.process.wait_for_line("retrying");
    network.set(Link::Whole);
    assert!(agent.process.wait().success());
    assert_eq!(numbers(&faults_up_to(server, "spot", 1)), [1]);
    let in_fleet = |node: &serde_json::Value| node["node"] == "spot" && node["offline"] != true;
    assert!(!server.json(&["nodes"]).iter().any(in_fleet));
}

fn an_agent_never_reads_its_own_output(server: &Server) {
    let folder = TempDir::new().unwrap();
    let script = r#"exec "$0" agent --node own --state-dir state --journal-dir . --watch '*.log' 2>>agent.log"#;
    let mut command = std::process::Command::new("sh");
    command.args(["-c", script]).arg(faultline().get_program()).env("FAULTLINE_SERVER", &server.url);
    append(&folder.path().join("agent.log"), &(line(1) + "\n"));
    append(&folder.path().join("job.log"), &(line(2) + "\n"));
    let _agent = Process::spawn(command.current_dir(&folder));
    assert_eq!(numbers(&faults_up_to(server, "own", 2)), [2]);
}
