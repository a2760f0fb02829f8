//! The right `health` shows the fleet, and nothing of its jobs. Nor does any webhook.

use faultline_proto::{CountFaultsRequest, Event, Fault, FaultFilter, Job, Kind, SourceStatus};
use tonic::Code;

use super::{Keys, browser, connect};
use crate::support::{Server, Webhook, block_on, error_line, fault, node_state, stdout};

/// Whatever a job or its user chose holds this.
const PRIVATE: &str = "private";

fn story() -> String {
    let private = |what| format!("{PRIVATE}-{what}");
    let lines = (1..=5).flat_map(|number| {
        let node = format!("n{number}");
        let mut state = node_state(&node, if number < 5 { "580.65.06" } else { "570.86.15" });
        state.time = state.time.map(|now| now - std::time::Duration::from_secs(3600));
        state.sources.push(SourceStatus::failed("files", format!("cannot list /home/{PRIVATE}"), ""));
        let job = Job { id: private("id"), user: private("user"), name: private("name"), ..Job::default() };
        let of_kind = |kind: Kind| {
            let fault = fault(&format!("{node}-{kind}"), &node, kind);
            Event::Fault(Fault {
                job: Some(job.clone()),
                summary: private("summary"),
                excerpt: private("text"),
                ..fault
            })
        };
        [Event::Node(state), of_kind(if number < 5 { Kind::GpuHang } else { Kind::Thermal })]
    });
    lines.map(|line| serde_json::to_string(&line).unwrap() + "\n").collect()
}

#[test]
fn health_shows_the_fleet_and_nothing_of_its_jobs() {
    let (keys, webhook) = (Keys::new(), Webhook::start());
    keys.run("token wall --rights health");
    let server = Server::with_config(&keys.table(), &["--webhook", &webhook.url]);
    std::fs::write(keys.path("story.jsonl"), story()).unwrap();
    stdout(keys.query(&server, &["import"]).arg(keys.path("story.jsonl")));
    stdout(&mut keys.query(&server, &["maintenance", "n5", "--for", "1h", "--reason", PRIVATE]));
    let burst = webhook.wait_for("FaultBurst", "firing");
    assert!(webhook.requests().iter().all(|request| !request.body.contains(PRIVATE)), "{burst}");
    assert!(stdout(&mut keys.query(&server, &["alerts"])).contains("private-user"));
    assert!(stdout(&mut keys.query(&server, &["export"])).contains(r#""by":"token admin""#));

    let as_wall = |arguments: &str| {
        let mut command = keys.query(&server, &Vec::from_iter(arguments.split(' ')));
        command.env("FAULTLINE_TOKEN_FILE", keys.path("tokens/wall"));
        command
    };
    let compare = "drivers --compare 570.86.15 580.65.06";
    for (command, shown) in [
        ("nodes", "n4"),
        ("nodes n1", "H100"),
        ("alerts", "gpu_hang hit"),
        ("drivers", "580"),
        ("report", "total"),
        (compare, "gpu_hang"),
    ] {
        let text = String::from_utf8(as_wall(command).arg("--json").output().unwrap().stdout).unwrap();
        assert!(text.contains(shown) && !text.contains(PRIVATE), "{command}: {text}");
    }
    for command in ["faults", "faults --follow", "job private-id", "export", "clear n1"] {
        assert!(error_line(&mut as_wall(command)).contains("the token wall lacks the right"), "{command}");
    }
    let filter = Some(FaultFilter { text: PRIVATE.into(), ..Default::default() });
    let mut client = connect(&server, &keys.token("wall")).query();
    let guess = block_on(client.count_faults(CountFaultsRequest { filter, ..Default::default() }));
    assert_eq!(guess.unwrap_err().code(), Code::PermissionDenied);

    let alert = format!("/alerts/{}", burst["fingerprint"].as_str().unwrap());
    let open =
        ["/", "/alerts", &alert, "/drivers", "/nodes", "/nodes/n1", "/nodes/n5", "/gpus/GPU-n1", "/report", "/metrics"];
    let closed = ["/faults", "/faults/n1-gpu_hang", "/jobs/private-id", "/nodes/n1/report", "/search?q=n1-gpu_hang"];
    let browser = browser(&keys).build().unwrap();
    for (path, expected) in open.map(|path| (path, 200)).into_iter().chain(closed.map(|path| (path, 403))) {
        let request =
            browser.get(format!("{}{path}", server.dashboard_url)).bearer_auth(keys.read("tokens/wall").trim());
        let (status, page) = block_on(async {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        });
        assert!(status == expected && !page.contains(PRIVATE), "{path}: {status} {page}");
    }
}
