//! A bad kernel, as the alert, the commands, the page and the advice tell of it.

use std::{fs, time::Duration};

use faultline_proto::Time;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Server, error_line, eventually, faultline, json_lines, stdout};

const KERNELS: [&str; 2] = ["6.8.0-45", "6.8.0-52"];

/// 200 nodes with two pools, of which 20 got a new kernel two days ago. Eight of those have lost a GPU since.
fn history() -> String {
    let ago = |hours: u64| Time::now() - Duration::from_secs(hours * 3600);
    let node = |hours, node: usize, kernel: &str| {
        let labels = json!({"rack": format!("r{}", node % 10), "pool": format!("p{}", node / 4 % 2)});
        json!({"type": "node", "time": ago(hours), "node": format!("n{node}"), "vendor": "nvidia", "gpu_model": "H100",
            "gpu_count": 8, "driver_version": "570.86.15", "attributes": {"kernel": kernel}, "labels": labels})
    };
    let fault = |node: u64| {
        json!({"type": "fault", "id": format!("lost-{node}"), "time": ago(40 - 5 * node), "node": format!("n{node}"),
            "kind": "gpu_lost", "source": "kernel", "pci": "0000:3b:00.0", "action": "inspect_hardware",
            "advice": "Return the board."})
    };
    let nodes = (0..200).map(|it| node(200, it, KERNELS[0])).chain((0..20).map(|it| node(48, it, KERNELS[1])));
    nodes.chain((0..8).map(fault)).map(|line| format!("{line}\n")).collect()
}

#[test]
fn a_bad_kernel_has_one_ratio_everywhere_and_sends_no_board_back() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("history.jsonl").to_str().unwrap().to_owned();
    fs::write(&path, history()).unwrap();
    let server = Server::with_config("test_labels = ['pool']", &[]);
    server.json(&["import", &path]);

    let alert = eventually("the page", || server.json(&["alerts", "--name", "VersionRegression"]).pop());
    assert_eq!(alert["labels"], json!({"attribute": "kernel", "value": KERNELS[1], "kind": "gpu_lost"}));
    let row = server.json(&["drivers", "--by", "kernel"]).remove(1);
    assert_eq!((&row["value"], &row["verdict"], &row["ratio"]), (&json!(KERNELS[1]), &json!("worse"), &alert["ratio"]));
    let gate = ["--by", "kernel", "--compare", KERNELS[0], KERNELS[1], "--json"];
    let interval = |ratio: &Value| ["value", "low", "high"].map(|key| ratio[key].as_f64().unwrap());
    for mut command in [server.command(&["drivers"]), faultline()] {
        if command.get_args().len() == 0 {
            command.args(["backtest", &path]);
        }
        let output = command.args(gate).output().unwrap();
        let answer = json_lines(&String::from_utf8(output.stdout).unwrap()).remove(0);
        assert_eq!((output.status.code(), interval(&answer["observed_ratio"])), (Some(1), interval(&alert["ratio"])));
    }
    let [value, low, high] = interval(&alert["ratio"]);
    let (ratio, page) = (faultline_correlate::ratio_in_words(value, low, high), server.get("/drivers?by=kernel").1);
    assert!(alert["summary"].as_str().unwrap().contains(&ratio));
    assert!(page.contains(&ratio) && page.contains("May the rollout go on?"), "{page}");
    assert!(stdout(&mut server.command(&["drivers"])).contains("--by kernel"));

    // The first node's alert fired before the kernel was convicted.
    let needs = server.json(&["alerts", "--name", "GpuNeedsAction"]);
    let faults = server.json(&["faults", "--since", "3d"]);
    assert_eq!((needs.len(), faults.len()), (8, 8));
    for advice in needs.iter().chain(&faults).map(|it| it["advice"].as_str().unwrap()) {
        assert!(
            advice.contains("off kernel 6.8.0-52") && !advice.contains("Replace") && !advice.contains("Return"),
            "{advice}"
        );
    }

    assert_eq!(server.json(&["drivers", "--by", "pool"]).len(), 2);
    assert!(error_line(&mut server.command(&["drivers", "--by", "rack"])).contains("driver, kernel and pool"));
}

#[test]
fn a_librarys_versions_are_compared_within_a_workload_and_never_page() {
    let ending = |number: u64| {
        let is_new = number % 2 == 1;
        json!({"type": "ending", "id": number.to_string(), "time": Time::now() - Duration::from_secs(3600 * (number + 1)),
            "witness": "log", "outcome": if is_new && number < 24 { "failed" } else { "succeeded" },
            "job": {"id": number.to_string(), "workload": "ada/train"}, "libraries": {"nccl": if is_new { "2.27.3" } else { "2.21.5" }}})
    };
    let (server, file) = (Server::start(&[]), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, String::from_iter((0..40).map(|number| format!("{}\n", ending(number))))).unwrap();
    server.json(&["import", file.path().to_str().unwrap()]);
    let row =
        |version, failures| json!({"workload": "ada/train", "version": version, "attempts": 20, "failures": failures});
    assert_eq!(server.json(&["drivers", "--by", "nccl"]), [row("2.21.5", 0), row("2.27.3", 12)]);
    assert_eq!(server.json(&["alerts"]), Vec::<Value>::new());
}
