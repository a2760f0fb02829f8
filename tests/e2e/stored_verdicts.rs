//! Verdicts and incidents as the aggregator stores, lists, sums and sends them.

use std::{collections::BTreeSet, time::Duration};

use faultline_proto::{Ending, ReportRequest, Time};
use serde_json::{Value, json};

use crate::support::{Server, Webhook, eventually, faultline, json_lines, stdout};

const HOUR: i64 = 3600;
const GPU: &str = "0000:3b:00.0";

/// A history that began two days ago, in seconds from its start.
struct Story {
    start: Time,
    lines: Vec<Value>,
}

impl Story {
    fn new(nodes: usize) -> Self {
        let mut story = Self { start: Time::from_seconds(Time::now().seconds() - 48 * HOUR), lines: Vec::new() };
        for node in 0..nodes {
            let keys = json!({"vendor": "nvidia", "gpu_model": "H100", "gpu_count": 8, "driver_version": "570.86.15"});
            story.line("node", 0, &format!("n{node}"), keys);
        }
        story
    }

    fn at(&self, seconds: i64) -> Time {
        self.start + Duration::from_secs(seconds.unsigned_abs())
    }

    fn line(&mut self, sort: &str, seconds: i64, node: &str, mut keys: Value) {
        (keys["type"], keys["time"], keys["node"]) = (json!(sort), json!(self.at(seconds)), json!(node));
        self.lines.push(keys);
    }

    fn logged(&mut self, seconds: i64, node: &str, kind: &str) {
        self.line("fault", seconds, node, json!({"kind": kind, "source": "kernel", "pci": GPU}));
    }

    fn printed(&mut self, seconds: i64, node: &str, job: &str, kind: &str) -> &mut Value {
        self.line("fault", seconds, node, json!({"kind": kind, "source": "job", "job": {"id": job}}));
        self.lines.last_mut().unwrap()
    }

    /// A row of accounting, of a job with 8 GPUs on one node.
    fn ran(&mut self, job: &str, user: &str, node: &str, (start, end): (i64, i64), outcome: &str) -> &mut Value {
        self.lines.push(json!({
            "type": "ending", "id": format!("{job}@{start}"), "witness": "sacct", "outcome": outcome,
            "job": {"id": job, "user": user, "name": "train"}, "nodes": [node], "gpu_count": 8,
            "started": self.at(start), "time": self.at(end),
        }));
        self.lines.last_mut().unwrap()
    }
}

/// The values at some JSON pointers of each row, as in "7 failed; 8 succeeded".
fn cells<'a>(rows: impl IntoIterator<Item = &'a Value>, pointers: &[&str]) -> String {
    let row = |row: &Value| {
        let cells = pointers.iter().filter_map(|pointer| row.pointer(pointer));
        cells.map(|cell| cell.to_string().replace('"', "")).collect::<Vec<_>>().join(" ")
    };
    rows.into_iter().map(row).collect::<Vec<_>>().join("; ")
}

#[test]
fn the_report_and_the_verdicts_tell_one_story_on_the_same_hours() {
    let (server, mut story) = (Server::start(&[]), Story::new(4));
    story.line(
        "node",
        0,
        "listed",
        json!({"gpu_model": "H100", "driver_version": "570.86.15", "gpus": [{"pci": GPU}]}),
    );
    story.line("node", 0, "driverless", json!({"gpu_model": "H100", "gpu_count": 1}));
    story.printed(HOUR, "n0", "7", "gpu_lost");
    story.printed(HOUR + 2400, "n1", "7", "collective_timeout")["details"] = json!({"timeout_ms": "2400000"});
    story.line("fault", 2 * HOUR, "n2", json!({"kind": "gpu_lost", "source": "journal"}));
    story.logged(3 * HOUR, "n3", "gpu_lost");
    story.printed(3 * HOUR + 1, "n3", "8", "illegal_address");
    story.line("maintenance", 10 * HOUR, "n0", json!({"until": story.at(12 * HOUR)}));
    story.logged(11 * HOUR, "n0", "gpu_lost");
    server.import_lines(&story.lines);

    let (since, until) = (story.at(0).to_string(), story.at(40 * HOUR).to_string());
    let report = server.json(&["report", "--since", &since, "--until", &until]).remove(0);
    let list = |key: &str| report[key].as_array().unwrap();
    assert_eq!(cells(list("by_blame"), &["/name", "/interruptions"]), "unknown 2; hardware 1");
    assert_eq!(cells(&server.json(&["jobs"]), &["/job/id", "/blame"]), "8 hardware; 7 unknown");
    assert_eq!(cells(list("worst_nodes"), &["/node", "/interruptions", "/kind"]), "n3 1 gpu_lost");
    let hours = |rate: &Value| rate["gpu_hours"].as_f64().unwrap().round();
    assert_eq!(hours(&report["total"]), 34.0 * 40.0 - 8.0 * 2.0);
    assert_eq!(list("by_driver").iter().map(hours).collect::<Vec<_>>(), [33.0 * 40.0 - 8.0 * 2.0, 40.0]);
}

#[test]
fn one_crash_in_thousands_of_two_users_workloads_is_not_the_drivers() {
    let (server, mut story) = (Server::start(&[]), Story::new(20));
    for node in ["n0", "n1"] {
        story.line(
            "node",
            1,
            node,
            json!({"vendor": "nvidia", "gpu_model": "H100", "gpu_count": 8, "driver_version": "580"}),
        );
    }
    for job in 0..3630 {
        let node = if job % 11 == 10 { 2 + job % 18 } else { job % 2 };
        let crash = story.printed(HOUR + 40 * job, &format!("n{node}"), &job.to_string(), "illegal_address");
        crash["job"] =
            json!({"id": job.to_string(), "user": format!("user{}", job / 2 % 2), "workload": format!("w{job}")});
        crash["fingerprint"] = json!("same");
    }
    server.import_lines(&story.lines);
    assert_eq!(server.json(&["job", "2200"])[0]["blame"], "application");
}

#[test]
fn what_is_stored_is_what_a_backtest_finds_however_late_and_mixed_history_came() {
    let (mut server, mut story, mut random) = (Server::start(&[]), Story::new(6), fastrand::Rng::with_seed(1));
    for job in 0..40 {
        let (start, node) = (random.i64(1..30 * HOUR), format!("n{}", random.u8(..6)));
        let (end, id) = (start + random.i64(60..4 * HOUR), job.to_string());
        story.ran(&id, "user1", &node, (start, end), random.choice(["failed", "succeeded", "time_limit"]).unwrap());
        for kind in ["illegal_address", "collective_timeout", "out_of_memory"] {
            let time = random.i64(start.max(end - 900)..end);
            if random.u8(..3) == 0 {
                story.printed(time, &node, &id, kind);
            }
        }
        let kind = random.choice(["gpu_lost", "gpu_hang", "thermal", "firmware_error"]).unwrap();
        story.logged(random.i64(start.max(end - 900)..end + 900), &node, kind);
        story.line("node", end + HOUR, &node, json!({"gpu_model": "H100", "gpu_count": 8, "boot_id": id}));
    }
    // A fault's line is completed from its node's, which may come later here.
    let all = story.lines.iter_mut().filter(|line| line["type"] == "fault");
    all.for_each(|fault| {
        (fault["vendor"], fault["gpu_model"], fault["driver_version"]) = (json!("nvidia"), json!("H100"), json!("1"))
    });
    random.shuffle(&mut story.lines);
    for (round, lines) in story.lines.chunks(40).enumerate() {
        server.import_lines(lines);
        if round == 2 {
            server.restart();
        }
    }

    let whole = crate::support::history_file(&story.lines);
    let backtest =
        |flag| json_lines(&stdout(faultline().args(["backtest", "--json", "--until", "now", flag]).arg(whole.path())));
    let sorted = |rows: Vec<Value>| rows.iter().map(Value::to_string).collect::<BTreeSet<_>>();
    assert_eq!(sorted(server.json(&["jobs", "--limit", "all"])), sorted(backtest("--jobs")));
    let sql =
        "SELECT id, fault_id, blame, length(fault_ids), length(job_ids) FROM v1_incidents ORDER BY time FORMAT TSV";
    let row = |it: &Value| {
        let victims = it["victims"].as_array().map_or(0, Vec::len);
        format!("{} {victims}", cells([it], &["/id", "/cause/id", "/blame", "/fault_count"]))
    };
    let expected: BTreeSet<String> = backtest("--incidents").iter().map(row).collect();
    assert!(expected.len() > 20, "{expected:?}");
    assert_eq!(server.sql(sql).unwrap().lines().map(|line| line.replace('\t', " ")).collect::<BTreeSet<_>>(), expected);
}

#[test]
fn jobs_are_listed_found_by_any_spelling_and_summed() {
    let (server, mut story) = (Server::start(&[]), Story::new(3));
    story.ran("10", "user1", "n0", (0, HOUR), "succeeded");
    story.ran("11", "user2", "n1", (0, 2 * HOUR), "failed");
    story.logged(2 * HOUR - 5, "n1", "gpu_lost");
    story.printed(2 * HOUR - 3, "n1", "11", "launch_failure");
    story.ran("11", "user2", "n2", (3 * HOUR, 4 * HOUR), "succeeded");
    for task in 0..3 {
        let (start, id, shown) = ((5 + task) * HOUR, (21 + task).to_string(), format!("20_{task}"));
        story.ran(&id, "user1", "n0", (start, start + HOUR / 2), "failed")["aliases"] = json!([shown]);
        story.printed(start + HOUR / 2 - 2, "n0", &shown, "device_assert");
    }
    // The faults come before anything says whose other ids they carry.
    let (endings, rest): (Vec<_>, Vec<_>) = story.lines.iter().cloned().partition(|line| line["type"] == "ending");
    server.import_lines(&rest);
    server.import_lines(&endings);

    let listed = |filter: &[&str]| cells(&server.json(&[&["jobs"], filter].concat()), &["/job/id", "/job/attempt"]);
    assert_eq!(listed(&[]), "23; 22; 21; 11 1; 11 0; 10");
    assert_eq!(listed(&["--limit", "2"]), "23; 22");
    assert_eq!(listed(&["--user", "user2", "--outcome", "succeeded"]), "11 1");
    assert_eq!(listed(&["--blame", "hardware"]), "11 0");
    assert_eq!(listed(&["--node", "n[1-2]", "--since", &story.at(3 * HOUR).to_string()]), "11 1");
    assert_eq!(listed(&["--search", "20_1"]), "22");
    assert_eq!(listed(&["--user", "' OR 1 --"]), "");
    let refusal = server.command(&["jobs", "--outcome", "won"]).output().unwrap();
    assert!(refusal.status.code() == Some(2) && String::from_utf8_lossy(&refusal.stderr).contains("succeeded"));
    let page = |page_token| {
        let request = faultline_proto::ListJobsRequest { page_size: 4, page_token, ..Default::default() };
        server.call(async |connection| connection.query().list_jobs(request).await).unwrap().into_inner()
    };
    let second = page(page(String::new()).next_page_token);
    assert_eq!((second.verdicts.len(), second.next_page_token.as_str()), (2, ""));

    for spelling in ["22", "20_1", "22.0", "20_1.batch"] {
        assert_eq!(cells(&server.json(&["job", spelling]), &["/job/id", "/first_cause/kind"]), "22 device_assert");
    }
    let requeued = server.json(&["job", "11"]).remove(0);
    assert_eq!(
        cells([&requeued], &["/job/attempt", "/blame", "/gpu_hours_lost", "/gpus/0/gpu_model"]),
        "0 hardware 16.0 H100"
    );
    assert_eq!(cells(requeued["attempts"].as_array().unwrap(), &["/outcome"]), "failed; succeeded");

    let report = server.json(&["report"]).remove(0);
    let lost = |key: &str| cells(report[key].as_array().unwrap(), &["/name", "/attempts", "/gpu_hours"]);
    assert_eq!(lost("lost_by_blame"), "hardware 1 16.0; application 3 12.0");
    assert_eq!(lost("lost_by_kind"), "gpu_lost 1 16.0; device_assert 3 12.0");
    assert_eq!(lost("lost_by_user"), "user2 1 16.0; user1 3 12.0");
    assert_eq!(lost("lost_by_node"), "n1 1 16.0");
    let loops = cells(report["crash_loops"].as_array().unwrap(), &["/workload", "/kind", "/failures", "/job_id"]);
    assert_eq!(loops, "user1/train device_assert 3 23");
    assert!(stdout(&mut server.command(&["report"])).contains("4 failed attempts lost up to 28"));

    let exported = json_lines(&stdout(&mut server.command(&["export"])));
    assert_eq!(exported.iter().filter(|line| line["type"] == "ending").count(), 6);
}

#[test]
fn a_failure_is_sent_once_and_only_to_receivers_that_ask() {
    let (all, asking, picky) = (Webhook::start(), Webhook::start(), Webhook::start());
    let config = format!(
        "[[receiver]]\nname = 'asking'\nurl = '{}'\nonly = {{ alertname = 'JobFailed' }}\n\
        [[receiver]]\nname = 'picky'\nurl = '{}'\nonly = {{ alertname = 'JobFailed', user = 'user2' }}\n",
        asking.url, picky.url
    );
    let mut server = Server::with_config(&config, &["--webhook", &all.url]);
    let report = |server: &Server, id: &str, user: &str, outcome: &str, age: u64| {
        let time = Time::now() - Duration::from_secs(age);
        let line =
            json!({"id": id, "witness": "sacct", "outcome": outcome, "time": time, "job": {"id": id, "user": user}});
        let endings: Vec<Ending> = vec![serde_json::from_value(line).unwrap()];
        server.report(ReportRequest { node: "n0".into(), endings, ..ReportRequest::default() }).unwrap();
    };
    let heard = |webhook: &Webhook| cells(&webhook.alerts(), &["/labels/job_id", "/labels/outcome", "/status"]);
    report(&server, "1", "user1", "succeeded", 60);
    report(&server, "2", "user1", "failed", 86_400);
    // This one settles only after a while, with nothing new to prompt another look.
    report(&server, "3", "user1", "failed", 12);
    asking.wait_for("JobFailed", "firing");
    eventually("the delivery's record", || server.json(&["deliveries"]).pop().filter(|it| it["state"] == "delivered"));
    // An empty import returns once the verdicts are stored.
    server.import([]);

    server.process.terminate();
    server.restart();
    report(&server, "3", "user1", "failed", 30);
    report(&server, "4", "user2", "node_failure", 60);
    picky.wait_for("JobFailed", "firing");
    eventually("the second failure", || (asking.alerts().len() > 1).then_some(()));
    assert_eq!(heard(&asking), "3 failed firing; 4 node_failure firing");
    assert_eq!((heard(&picky), heard(&all)), ("4 node_failure firing".into(), String::new()));
}
