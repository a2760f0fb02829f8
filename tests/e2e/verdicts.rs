//! From kernel lines and job logs on real agents to a job's verdict.

use std::time::Duration;

use faultline_proto::{
    Action, Blame, Event, Fault, Job, JobPresence, JobProcess, Kind, NodeState, ReportRequest, Severity, Source, Time,
};
use serde_json::{Value, json};

use crate::support::{Agent, Journal, Server, Webhook, append, error_line, eventually, fault, node_state, stdout};

const XID_79: &str = "NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.";
const HOUR: Duration = Duration::from_secs(3600);

fn crash(rank: u32) -> String {
    format!(
        "[rank{rank}]: Traceback (most recent call last):\n\
        [rank{rank}]:   File \"/home/user1/train.py\", line 88, in step\n\
        [rank{rank}]:     loss.backward()\n\
        [rank{rank}]: RuntimeError: CUDA error: an illegal memory access was encountered\n"
    )
}

fn timeouts(ranks: impl Iterator<Item = u32>) -> String {
    let line = |rank| {
        format!(
            "[rank{rank}]:[E101 03:10:00.000000000 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught collective \
            operation timeout: WorkNCCL(SeqNum=412, OpType=ALLREDUCE, NumelIn=1024, NumelOut=1024, Timeout(ms)=600000) \
            ran for 600031 milliseconds before timing out.\n"
        )
    };
    ranks.map(line).collect()
}

/// An agent that is reading a journal.
fn node(server: &Server, name: &str) -> (Agent, Journal) {
    let agent = Agent::start(&server.url, name, &[]);
    let mut journal = Journal::create(&agent.journal_dir());
    journal.kernel("Linux version 6.8.0");
    eventually("the agent to read its journal", || {
        let is_read = |source: &Value| source["name"] == "journal" && source["state"] == "active";
        let nodes = server.json(&["nodes"]);
        let state = nodes.iter().find(|state| state["node"] == name)?;
        state["sources"].as_array()?.iter().any(is_read).then_some(())
    });
    (agent, journal)
}

#[track_caller]
fn wait_for_faults(server: &Server, filter: &[&str], count: usize) {
    eventually(&format!("faults {filter:?}"), || {
        (server.json(&[&["faults"], filter].concat()).len() >= count).then_some(())
    });
}

#[track_caller]
fn verdict(server: &Server, job: &str) -> Value {
    server.json(&["job", job]).remove(0)
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_crash_is_the_hardwares_after_an_xid_79_and_otherwise_the_applications() {
    let webhook = Webhook::start();
    let server = Server::start(&["--webhook", &webhook.url]);
    let ((sick, mut journal), (well, _journal)) = (node(&server, "sick"), node(&server, "well"));

    append(&well.log("slurm-300.out"), &format!("{XID_79}\n"));
    wait_for_faults(&server, &["--job", "300"], 1);
    journal.kernel(XID_79);
    append(&sick.log("slurm-100.out"), &crash(0));
    append(&well.log("slurm-200.out"), &crash(0));
    wait_for_faults(&server, &["--node", "sick"], 2);
    wait_for_faults(&server, &["--job", "200"], 1);

    let hardware = verdict(&server, "100");
    assert_eq!([&hardware["blame"], &hardware["action"]], ["hardware", "reboot_node"], "{hardware:#}");
    assert_eq!((&hardware["first_cause"]["xid"], &hardware["suspect_nodes"]), (&json!(79), &json!(["sick"])));
    let text = stdout(&mut server.command(&["job", "100"]));
    assert!(
        text.starts_with("Hardware. GPU 0000:3b:00.0 on sick fell off the bus (Xid 79) ") && text.contains(XID_79),
        "{text}"
    );
    let application = verdict(&server, "200");
    assert_eq!([&application["blame"], &application["action"]], ["application", "fix_job"], "{application:#}");
    assert_eq!(application.get("provisional"), None);

    // The printed Xid was stored before the real one, so by now it has had its chance to raise an alert.
    assert_eq!(verdict(&server, "300")["blame"], "unknown");
    assert_eq!(webhook.wait_for("GpuNeedsAction", "firing")["labels"]["node"], "sick");
    let alerts = server.json(&["alerts"]);
    assert_eq!(alerts.iter().map(|alert| &alert["labels"]["node"]).collect::<Vec<_>>(), ["sick"]);
    journal.kernel(
        "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x2 (Node Reboot Required) to 0x0 (None)",
    );
    webhook.wait_for("GpuNeedsAction", "resolved");
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn the_one_culprit_is_found_among_many_timeouts() {
    let server = Server::start(&[]);
    let mut nodes = ["n0", "n1", "n2"].map(|name| node(&server, name));
    nodes[1].1.kernel(XID_79);
    append(&nodes[1].0.log("slurm-7.out"), &crash(11));
    wait_for_faults(&server, &["--node", "n1"], 2);
    for (first, (agent, _)) in (0..).step_by(8).zip(&nodes) {
        append(&agent.log("slurm-7.out"), &timeouts((first..first + 8).filter(|rank| *rank != 11)));
    }

    let verdict =
        eventually("every rank's timeout", || Some(verdict(&server, "7")).filter(|all| all["victim_count"] == 23));
    let summary = verdict["summary"].as_str().unwrap();
    assert!(summary.starts_with("Hardware. GPU 0000:3b:00.0 on n1 fell off the bus (Xid 79) "), "{summary}");
    assert!(
        summary.ends_with("rank 11 failed; 23 other ranks timed out waiting for it. Reboot n1 and resubmit."),
        "{summary}"
    );
}

fn job(id: &str) -> Option<Job> {
    Some(Job { id: id.into(), user: format!("user{id}"), workload: format!("user{id}/train"), ..Job::default() })
}

fn job_crash(id: &str, node: &str, fingerprint: &str, version: &str, time: Time) -> Fault {
    Fault {
        time: Some(time),
        last_time: Some(time),
        source: Source::Job.into(),
        blame: Blame::Application.into(),
        fingerprint: fingerprint.into(),
        driver_version: version.into(),
        gpu_model: "H100".into(),
        job: job(id),
        ..fault(id, node, Kind::IllegalAddress)
    }
}

#[test]
fn stored_history_gives_verdicts_on_the_driver_and_on_a_gpu_left_broken() {
    let server = Server::start(&[]);
    let (now, version) = (Time::now(), |number| if number < 4 { "580.65.06" } else { "570.86.15" });
    let state = |number, time| NodeState {
        time: Some(time),
        boot_id: "first".into(),
        labels: [("rack".into(), format!("r{}", number % 4))].into(),
        ..node_state(&format!("n{number}"), version(number))
    };
    server.import((0..40).map(|number| Event::Node(state(number, now - 48 * HOUR))));
    let crash = |(id, number): (u32, u32)| {
        let time = now - 3 * HOUR * (id % 10 + 1);
        Event::Fault(job_crash(&id.to_string(), &format!("n{number}"), "f", version(number), time))
    };
    server.import((10..).zip([0, 1, 2, 3]).map(crash));
    server.import([]);
    assert!(server.json(&["alerts"]).iter().any(|alert| alert["name"] == "DriverRegression"));
    let brief = stdout(&mut server.command(&["job", "10", "--brief"]));
    assert!(
        brief.starts_with("driver (medium confidence), fix_environment: ") && brief.contains("580.65.06"),
        "{brief}"
    );
    server.import([crash((20, 11))]);
    assert_eq!(verdict(&server, "20")["blame"], "application");

    let lost = Fault {
        time: Some(now - 9 * HOUR),
        last_time: Some(now - 9 * HOUR),
        pci: "0000:3b:00.0".into(),
        severity: Severity::Critical.into(),
        blame: Blame::Hardware.into(),
        action: Action::RebootNode.into(),
        ..fault("lost", "n30", Kind::GpuLost)
    };
    let processes = vec![JobProcess { pcis: vec![lost.pci.clone()], ..JobProcess::default() }];
    let (first_seen, last_seen) = (Some(now - 2 * HOUR), Some(now - HOUR));
    let jobs = vec![JobPresence { job: job("30"), node: "n30".into(), first_seen, last_seen, processes }];
    let faults = vec![lost, job_crash("30", "n30", "other", version(30), now - HOUR)];
    let states = vec![NodeState { boot_id: "second".into(), ..state(30, now) }];
    server.report(ReportRequest { node: "n30".into(), faults, jobs, states, ..ReportRequest::default() }).unwrap();
    assert_eq!(
        verdict(&server, "30")["summary"],
        "Hardware. GPU 0 on n30 fell off the bus 8 h before the job failed. Reboot n30 and resubmit."
    );

    assert!(error_line(&mut server.command(&["job", "' OR 1"])).contains("no agent has seen job"));
    assert!(
        error_line(&mut server.command(&["job", "30", "--attempt", "4"])).contains("not in that cluster or attempt")
    );
    assert_eq!(server.json(&["clear", "n30/0"])[0]["gpu_uuid"], "GPU-n30");
    assert_eq!(server.json(&["clear", "GPU-n30"])[0]["pci"], "0000:3b:00.0");
    assert!(error_line(&mut server.command(&["clear", "n30/7"])).contains("it has 0000:3b:00.0"));
}
