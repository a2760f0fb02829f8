//! What release 418e1d3 stored opens whole, and its agent still works. `make-stored` made the archive.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Journal, Process, Server, Webhook, append, eventually, faultline, json_lines, stdout};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/upgrade");
/// What identifies an alert and its state. Its wording may improve.
const ALERT: [&str; 7] = ["id", "name", "status", "severity", "starts_at", "ends_at", "labels"];

struct Stored(TempDir);

impl Stored {
    fn unpack() -> Self {
        let folder = TempDir::new().unwrap();
        stdout(Command::new("tar").args(["-xzf", &format!("{HERE}/418e1d3.tar.gz"), "-C"]).arg(folder.path()));
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// What the release printed for a command or a view.
    fn answer(&self, name: &str) -> Vec<Value> {
        let lines = json_lines(&fs::read_to_string(self.path("answers").join(name)).unwrap());
        assert!(!lines.is_empty(), "{name}");
        lines
    }

    /// Today's aggregator on the release's data, once its rules have caught up.
    fn serve(&self, flags: &[&str]) -> Server {
        let folder = TempDir::new().unwrap();
        for name in ["data", "aggregator.toml"] {
            fs::rename(self.path(name), folder.path().join(name)).unwrap();
        }
        let server = Server::in_folder(folder, flags);
        server.import([]);
        server
    }

    fn assert_history_is_in(&self, server: &Server) {
        assert_kept(&self.answer("faults"), &faults(server));
        assert_kept(&pick(self.answer("alerts"), &ALERT), &server.json(&["alerts", "--since", "10000d"]));
        assert_kept(&self.answer("export"), &server.json(&["export"]));
        let needy = self.answer("nodes").into_iter().filter(|node| node["status"] == "needs_action").collect();
        assert_kept(&pick(needy, &["node", "status", "needs"]), &server.json(&["nodes"]));
    }
}

fn faults(server: &Server) -> Vec<Value> {
    server.json(&["faults", "--since", "10000d"])
}

fn kinds(server: &Server) -> Vec<String> {
    let mut kinds: Vec<_> = faults(server).iter().map(|fault| fault["kind"].as_str().unwrap().to_owned()).collect();
    kinds.sort();
    kinds
}

fn pick(objects: Vec<Value>, keys: &[&str]) -> Vec<Value> {
    let pick = |mut object: Value| {
        object.as_object_mut().unwrap().retain(|key, _| keys.contains(&key.as_str()));
        object
    };
    objects.into_iter().map(pick).collect()
}

/// Whether `new` says all that `old` did. It may have further keys.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => old.iter().all(|(key, old)| keeps(&new[key], old)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old,
    }
}

#[track_caller]
fn assert_kept(old: &[Value], new: &[Value]) {
    // The search goes on from the last match, as both are mostly in one order.
    let mut next = 0;
    for old in old {
        let found = (next..new.len()).chain(0..next).find(|&index| keeps(&new[index], old));
        let shown = || Value::from(&new[..new.len().min(40)]);
        next = 1 + found.unwrap_or_else(|| panic!("{old} is not among {}", shown()));
    }
}

/// An agent for the node whose `state`, `journal`, `logs`, `proc` and `sys` are in a folder.
fn agent(mut program: Command, node: &Path, server: &Server) -> Process {
    let [state, journal, logs, proc, sys] = ["state", "journal", "logs/*", "proc", "sys"].map(|name| node.join(name));
    let settings = format!(
        "servers = [{:?}]\nnode = 'n1'\nheartbeat_seconds = 1\nstate_dir = {state:?}\njournal_dir = {journal:?}\n\
         watch = [{logs:?}]\n[host]\nproc_root = {proc:?}\nsys_root = {sys:?}\n",
        server.url
    );
    fs::write(node.join("agent.toml"), settings).unwrap();
    Process::spawn(program.args(["agent", "--config"]).arg(node.join("agent.toml")))
}

fn check(mut program: Command, node: &Path) -> (Option<i32>, Vec<Value>) {
    let output = program.args(["check", "--json", "--state-dir"]).arg(node.join("state")).output().unwrap();
    (output.status.code(), json_lines(&String::from_utf8_lossy(&output.stdout)))
}

fn n1(server: &Server) -> Option<Value> {
    server.json(&["nodes"]).into_iter().find(|node| node["node"] == "n1")
}

#[track_caller]
fn assert_state_was_read(server: &Server) {
    let losses = eventually("a heartbeat", || n1(server))["losses"].to_string();
    assert!(["unreadable", "spool_damage", "journal_gaps"].iter().all(|loss| !losses.contains(loss)), "{losses}");
}

#[test]
fn the_releases_database_opens_whole_and_nothing_is_announced_again() {
    let (stored, webhook) = (Stored::unpack(), Webhook::start());
    let name = stored.answer("deliveries")[0]["receiver"].clone();
    append(&stored.path("aggregator.toml"), &format!("[[receiver]]\nname = {name}\nurl = {:?}\n", webhook.url));
    let mut server = stored.serve(&[]);
    for _start in 0..2 {
        stored.assert_history_is_in(&server);
        assert_eq!(faults(&server).len(), stored.answer("faults").len());
        assert_kept(&stored.answer("mute"), &server.json(&["mute"]));
        assert_eq!(server.json(&["mute"]).len(), 1);
        assert_kept(&stored.answer("deliveries"), &server.json(&["deliveries"]));
        assert_kept(&pick(stored.answer("job"), &["job", "blame", "nodes"]), &server.json(&["job", "81234"]));
        for view in ["v1_job_nodes", "v1_gpu_samples", "v1_gpu_samples_hourly"] {
            let rows = server.sql(&format!("SELECT * FROM {view} FORMAT JSONEachRow")).unwrap();
            assert_kept(&stored.answer(view), &json_lines(&rows));
        }
        server.restart();
        server.import([]);
    }
    // Messages go out in order, so once a fresh alert has arrived no old one is on its way.
    let lost = format!(
        r#"{{"type":"fault","time":"{}","node":"fresh","kind":"gpu_lost","source":"kernel"}}"#,
        faultline_proto::Time::now()
    );
    fs::write(stored.path("fresh"), lost).unwrap();
    stdout(server.command(&["import"]).arg(stored.path("fresh")));
    webhook.wait_to_hear("fresh firing");
    let mut needs = webhook.alerts();
    needs.retain(|alert| alert["labels"]["alertname"] == "GpuNeedsAction");
    assert_eq!(needs.len(), 1, "{needs:#?}");
}

#[test]
fn the_releases_export_imports_whole() {
    let (stored, server) = (Stored::unpack(), Server::start(&[]));
    stdout(server.command(&["import"]).arg(stored.path("answers/export")));
    stored.assert_history_is_in(&server);
}

#[test]
fn the_releases_spool_and_state_give_what_was_unsent_and_keep_the_nodes_needs() {
    let (stored, server) = (Stored::unpack(), Server::start(&[]));
    let node = stored.path("node");
    // An unpacked log is another file, which would be read from its start.
    fs::remove_dir_all(node.join("logs")).unwrap();
    let mut agent = agent(faultline(), &node, &server);
    let needs = |answer: &[Value]| answer[0]["needs"].as_array().cloned().unwrap_or_default();
    let old = pick(needs(&stored.answer("check")), &["pci", "action", "kind", "since", "fault_id"]);
    assert_eq!(old.len(), 2);
    let (_, answer) = eventually("an unfit node", || Some(check(faultline(), &node)).filter(|it| it.0 == Some(1)));
    assert_kept(&old, &needs(&answer));
    eventually("the spool's faults", || (kinds(&server).len() >= 2).then_some(()));
    agent.terminate();
    // The journal's first fault had been delivered, and would be here too if its position were lost.
    assert_eq!(kinds(&server), ["ecc_uncorrectable", "out_of_memory"]);
    assert_kept(&[serde_json::json!({"kind": "out_of_memory", "job": {"id": "81234"}})], &faults(&server));
    assert_state_was_read(&server);
}

#[test]
#[ignore = "builds the release from git history, and needs systemd-journal-remote"]
fn the_releases_agent_works_with_this_aggregator_and_its_successor_reads_on_from_there() {
    let target = Path::new(env!("CARGO_BIN_EXE_faultline")).ancestors().nth(2).unwrap();
    stdout(Command::new(format!("{HERE}/build-release")).arg(target));
    let release = || Command::new(target.join("debug/faultline-418e1d3"));
    let (stored, server) = (Stored::unpack(), Server::start(&[]));
    let node = stored.path("node");
    for folder in ["state", "journal", "logs"].map(|name| node.join(name)) {
        fs::remove_dir_all(&folder).and_then(|()| fs::create_dir(&folder)).unwrap();
    }
    let (log, mut journal) = (node.join("logs/slurm-7.out"), Journal::create(&node.join("journal")));
    journal.boot_id = "1".repeat(32);
    let mut old = agent(release(), &node, &server);
    eventually("a healthy node", || n1(&server).filter(|node| node["status"] == "healthy"));
    append(&log, "RuntimeError: HIP error: an illegal memory access was encountered\n");
    journal.kernel("NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.");
    eventually("both faults", || (kinds(&server) == ["gpu_lost", "illegal_address"]).then_some(()));
    eventually("a reading", || server.sql("SELECT node FROM v1_gpu_samples").ok().filter(|rows| !rows.is_empty()));
    eventually("the need", || n1(&server).filter(|node| node["status"] == "needs_action"));
    // Its heartbeats carry no needs, which must not pass for a repair.
    let heard = n1(&server).unwrap()["time"].clone();
    let later = eventually("a later heartbeat", || n1(&server).filter(|node| node["time"] != heard));
    assert_eq!((&later["status"], check(release(), &node).0), (&"needs_action".into(), Some(1)));
    stdout(&mut server.command(&["clear", "n1"]));
    eventually("the clearance to reach it", || (check(release(), &node).0 == Some(0)).then_some(()));
    assert!(old.terminate().success());

    append(&log, "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB.\n");
    journal.kernel("NVRM: Xid (PCI:0000:3c:00): 48, pid=1, An uncorrectable double bit error (DBE) has been detected");
    // Only an empty store shows what is read twice.
    let empty = Server::start(&[]);
    let mut new = agent(faultline(), &node, &empty);
    let unread = ["ecc_uncorrectable", "out_of_memory"].map(String::from);
    eventually("what was unread", || unread.iter().all(|kind| kinds(&empty).contains(kind)).then_some(()));
    new.terminate();
    assert_eq!(kinds(&empty), unread);
    assert_state_was_read(&empty);
    assert!(n1(&empty).unwrap()["losses"]["log_gaps"].is_null());
}
