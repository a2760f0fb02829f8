//! `faultline kube` under the chart's own account and token, with real agents on made-up hosts.

use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use faultline_proto::Time;
use serde_json::{Value, json};

use super::{cluster::Cluster, items, text};
use crate::{
    devices::host::{GPUS, Host},
    jobs::process,
    support::{Link, Process, Proxy, Server, append, eventually, json_lines, stdout},
};

const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];
const KEY: &str = "faultline/gpu-unfit";

struct Fleet {
    hosts: Vec<Host>,
    server: Server,
    /// Between the controller and the API server.
    network: Proxy,
    cluster: Cluster,
    kubeconfig: PathBuf,
}

impl Fleet {
    fn start(action: &str) -> Self {
        let cluster = Cluster::start();
        cluster.install(&[&format!("kube.action={action}")]);
        let network = Proxy::start(&cluster.address);
        let token = cluster.kubectl(&["create", "token", "faultline-kube"]);
        let kubeconfig = cluster.write_kubeconfig("kube", network.url.trim_start_matches("http://"), token.trim());

        let secret = cluster.mount_secret("aggregator");
        let files = [("tokens", "tokens.toml"), ("tls-cert", "cert.pem"), ("tls-key", "key.pem")];
        let flags = files.map(|(flag, name)| format!("--{flag}-file={}", secret.join(name).display()));
        let server = Server::start(&flags.each_ref().map(String::as_str));
        let [agents, ..] = ["agent", "kube", "admin"].map(|name| cluster.mount_secret(name));
        let hosts = NODES.map(|name| {
            let labels = json!({"site.example/rack": format!("rack-{name}")});
            cluster.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}));
            let mut host = Host::with_nvidia_gpus();
            host.node = name;
            (0..2).for_each(|gpu| host.nvml(&format!("{gpu}.uuid"), &format!("GPU-{name}-{gpu}")));
            host.settings += &format!(
                "[credentials]\nca_file = {:?}\ntoken_file = {:?}\n",
                agents.join("ca.pem"),
                agents.join("token")
            );
            host.start(&server.url);
            host
        });
        Self { hosts: hosts.into(), server, network, cluster, kubeconfig }
    }

    fn command(&self, holder: &str, arguments: &[&str]) -> Command {
        let (mut command, secret) = (self.server.command(arguments), self.cluster.path(&format!("secret-{holder}")));
        command.env("FAULTLINE_TOKEN_FILE", secret.join("token")).env("FAULTLINE_CA_FILE", secret.join("ca.pem"));
        command
    }

    fn json(&self, arguments: &[&str]) -> Vec<Value> {
        json_lines(&String::from_utf8(self.command("admin", arguments).arg("--json").output().unwrap().stdout).unwrap())
    }

    fn controller(&self, flags: &[&str]) -> Process {
        let mut command = self.command("kube", &["kube"]);
        Process::spawn(command.args(flags).env("KUBECONFIG", &self.kubeconfig).env("NO_PROXY", "127.0.0.1"))
    }

    /// Waits for each node's `GpuUnfit`, with `+taint` or `+cordon` where it has one.
    #[track_caller]
    fn await_nodes(&self, expected: &str) {
        let describe = |node: &Value| {
            let condition = items(&node["status"]["conditions"]).find(|it| it["type"] == "GpuUnfit");
            let taint = if items(&node["spec"]["taints"]).any(|it| it["key"] == KEY) { "+taint" } else { "" };
            let cordon = if node["spec"]["unschedulable"] == true { "+cordon" } else { "" };
            format!("{}{taint}{cordon}", condition.map_or("-", |it| text(&it["status"])))
        };
        let mut last = String::new();
        eventually(expected, || {
            let seen = Vec::from_iter(items(&self.cluster.get("/api/v1/nodes")["items"]).map(describe)).join(" ");
            if seen != last {
                println!("the nodes are {seen}");
            }
            last = seen;
            (last == expected).then_some(())
        });
    }

    #[track_caller]
    fn await_event(&self, name: &str, part: &str) -> String {
        eventually(part, || self.cluster.events(name).into_iter().find(|event| event.contains(part)))
    }

    fn lose_gpu(&self, index: usize) {
        self.hosts[index].nvml("event", "0 8 79");
    }

    fn repair(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        host.reboot(&format!("{:032x}", Time::now().micros()), 1000);
        host.start(&self.server.url);
    }

    /// Starts one pod of an indexed Job, as the Job's controller, the scheduler and a kubelet would. Gives its log too.
    fn start_pod(&self, job: &Value, index: usize) -> (Value, PathBuf) {
        let (name, host) = (format!("train-{index}-x7k2p"), &self.hosts[index]);
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": job["metadata"]["uid"], "controller": true});
        let labels = json!({"batch.kubernetes.io/job-name": "train", "batch.kubernetes.io/job-completion-index": index.to_string()});
        let mut spec = job["spec"]["template"]["spec"].clone();
        spec["nodeName"] = json!(host.node);
        let metadata = json!({"name": name, "namespace": "default", "labels": labels, "ownerReferences": [owner]});
        let pod = self.cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
        self.cluster.set_status(&pod, pod_status("Running", json!({"running": {"startedAt": now()}})));

        let (uid, container) = (text(&pod["metadata"]["uid"]), format!("{index:064}"));
        let log = format!("log/pods/default_{name}_{uid}/main/0.log");
        host.write(&log, "");
        host.write(&format!("log/containers/{name}_default_main-{container}.log"), "");
        process(host, 50, &format!("/kubepods/burstable/pod{uid}/{container}"), &[], None);
        symlink("/dev/nvidia-uvm", host.path("proc/50/fd/9")).unwrap();
        host.nvml("0.pids", "50");
        (pod, host.path(&log))
    }

    fn crash_pod(&self, index: usize, (pod, log): &(Value, PathBuf), last_words: &str) {
        append(log, &format!("{} stderr F {last_words}\n", Time::now()));
        eventually("the pod's fault", || self.json(&["faults", "--node", NODES[index], "--source", "job"]).pop());
        fs::rename(self.hosts[index].path("proc/50"), self.hosts[index].path("dead")).unwrap();
        self.hosts[index].nvml("0.pids", "");
        let exit = json!({"exitCode": 1, "reason": "Error", "finishedAt": now()});
        self.cluster.set_status(pod, pod_status("Failed", json!({"running": null, "terminated": exit})));
    }
}

fn now() -> Time {
    Time::from_seconds(Time::now().seconds())
}

fn pod_status(phase: &str, state: Value) -> Value {
    let container =
        json!({"name": "main", "image": "train", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    json!({"phase": phase, "containerStatuses": [container]})
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and helm"]
fn a_four_pod_job_has_one_verdict_and_its_node_is_tainted_until_repaired() {
    let mut fleet = Fleet::start("taint");
    let mut leader = fleet.controller(&["--taint"]);
    leader.wait_for_line("leading");
    let mut standby = fleet.controller(&["--taint"]);
    fleet.await_nodes("False False False False");
    eventually("the labels", || (fleet.json(&["nodes"])[1]["labels"]["rack"] == "rack-n2").then_some(()));

    let container = json!({"name": "main", "image": "train", "resources": {"limits": {"nvidia.com/gpu": "1"}}});
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
    let spec = json!({"completionMode": "Indexed", "completions": 4, "parallelism": 4, "backoffLimit": 0, "template": template});
    let metadata = json!({"name": "train", "namespace": "default"});
    let job =
        fleet.cluster.create(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}));
    fleet.cluster.set_status(&job, json!({"active": 4, "startTime": now()}));
    let pods = [0, 1, 2, 3].map(|index| fleet.start_pod(&job, index));
    eventually("the job's GPUs", || {
        let verdict = fleet.json(&["job", "default/train"]).pop()?;
        (items(&verdict["gpus"]).filter(|node| node["gpus"][0]["pci"] == GPUS[0]).count() == 4).then_some(())
    });

    // The standby sees the end of a job whose start only the leader told of.
    assert!(!standby.output().contains("leading"));
    assert!(leader.terminate().success());
    standby.wait_for_line("leading");
    fleet.lose_gpu(2);
    fleet.await_nodes("False False True+taint False");
    fleet.crash_pod(2, &pods[2], "RuntimeError: CUDA error: unspecified launch failure");
    for index in [0, 1, 3] {
        let timeout = format!(
            "[rank{index}]:[E ProcessGroupNCCL.cpp:616] [Rank {index}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600012 milliseconds before timing out."
        );
        fleet.crash_pod(index, &pods[index], &timeout);
    }
    let conditions = ["FailureTarget", "Failed"]
        .map(|it| json!({"type": it, "status": "True", "reason": "BackoffLimitExceeded", "lastTransitionTime": now()}));
    fleet.cluster.set_status(&job, json!({"active": 0, "failed": 4, "conditions": conditions}));

    let verdict =
        eventually("the job's end", || fleet.json(&["job", "train"]).pop().filter(|it| it["settled"] == true));
    assert!(text(&verdict["evidence"][0]).contains("train-2-x7k2p"), "{verdict:#}");
    let event = fleet.await_event("train", text(&verdict["summary"]));
    assert!(event.starts_with("JobVerdict: Hardware.") && event.contains("the other 3 ranks"), "{event}");
    for id in ["default/train", "default/train-0-x7k2p", "train"] {
        let verdict = fleet.json(&["job", id]).remove(0);
        let found = ["/job/id", "/outcome", "/blame", "/first_cause/node", "/first_cause/rank", "/victim_count"];
        let found = json!(found.map(|pointer| verdict.pointer(pointer)));
        assert_eq!(found, json!(["default/train", "failed", "hardware", "n3", 2, 3]), "{verdict:#}");
    }
    eventually("one listed job", || (fleet.json(&["jobs"]).len() == 1).then_some(()));
    assert!(fleet.cluster.kubectl(&["describe", "job", "train", "-n", "default"]).contains("JobVerdict"));

    assert!(!standby.output().contains("forbidden"), "{}", standby.output());
    fleet.cluster.restart();
    fleet.server.restart();
    fleet.repair(2);
    fleet.await_nodes("False False False False");
    for reason in ["GpuNeedsAction", "TakenOut", "GpusAreFit", "PutBack"] {
        fleet.await_event("n3", reason);
    }
    assert_eq!(fleet.cluster.events("train").len(), 1);
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and helm"]
fn the_cap_holds_unknown_changes_nothing_and_an_expired_watch_misses_nothing() {
    let mut fleet = Fleet::start("cordon");
    fleet.lose_gpu(1);
    let mut rehearsal = fleet.controller(&["--cordon", "--dry-run"]);
    rehearsal.wait_for_line("would cordon n2");
    fleet.await_nodes("- - - -");
    drop(rehearsal);

    let mut controller = fleet.controller(&["--cordon"]);
    fleet.await_nodes("False True+cordon False False");
    fleet.lose_gpu(0);
    fleet.await_event("n1", "MaxOutReached");
    fleet.await_nodes("True True+cordon False False");

    // The cap is counted from the cluster, so a new controller keeps it. An admin's cordon is not its to lift.
    controller.terminate();
    let mut controller = fleet.controller(&["--cordon"]);
    controller.wait_for_line("leading");
    fleet.cluster.kubectl(&["cordon", "n3"]);
    fleet.repair(1);
    fleet.await_nodes("True+cordon False False+cordon False");

    fleet.server.process.kill();
    fleet.await_nodes("True+cordon Unknown Unknown+cordon Unknown");
    fleet.server.restart();
    fleet.await_nodes("True+cordon False False+cordon False");

    fleet.hosts.pop();
    fleet.network.set(Link::Cut);
    fleet.cluster.kubectl(&["delete", "node", "n4"]);
    fleet.cluster.kubectl(&["label", "node", "n2", "pool=blue"]);
    fleet.cluster.expire_watches();
    fleet.network.set(Link::Whole);
    eventually("a new list", || {
        // On a slow machine it can lose its lease first, and then lists everything anyway.
        ["listing nodes again", "lost the lease"].iter().any(|line| controller.output().contains(line)).then_some(())
    });
    eventually("the deleted node's retirement, and the new label", || {
        let nodes = fleet.json(&["nodes"]);
        (nodes.len() == 3 && nodes.iter().any(|node| node["labels"]["pool"] == "blue")).then_some(())
    });
    assert!(!fleet.command("kube", &["faults"]).output().unwrap().status.success());
    assert!(!stdout(&mut fleet.command("admin", &["alerts"])).contains("NodeSilent"));
}
