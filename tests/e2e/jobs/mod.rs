//! Finding jobs and their logs, over a made-up /proc. `.ci/checks.d/slurm.sh` does it with a real Slurm.

mod helper;
mod run;
mod schedulers;

use std::{fs, os::unix::fs::symlink, path::Path};

use crate::{
    devices::host::{GPUS, Host, await_fault},
    support::{Journal, Server, append, eventually},
};

const CRASH: &str = "RuntimeError: CUDA error: an illegal memory access was encountered\n";
const STEP: &str = "/system.slice/slurmstepd.scope/job_81234/step_0/user/task_0";

/// Adds a process of this user's that started a moment ago.
pub fn process(host: &Host, pid: u32, cgroup: &str, environment: &[&str], stderr: Option<&Path>) {
    process_of(nix::unistd::getuid().as_raw(), host, pid, cgroup, environment, stderr);
}

fn process_of(uid: u32, host: &Host, pid: u32, cgroup: &str, environment: &[&str], stderr: Option<&Path>) {
    host.write("born/stat", format!("{pid} (python) S 1 {pid} {pid} 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99900 0 0"));
    host.write("born/status", format!("Uid:\t{uid}\t{uid}\nGid:\t{uid}\t{uid}\nGroups:\t\n"));
    host.write("born/cgroup", format!("0::{cgroup}\n"));
    host.write("born/environ", environment.join("\0"));
    fs::create_dir(host.path("born/fd")).unwrap();
    symlink(stderr.unwrap_or("pipe:[1]".as_ref()), host.path("born/fd/2")).unwrap();
    fs::rename(host.path("born"), host.path(&format!("proc/{pid}"))).unwrap();
}

/// The stored presences, once one of them holds `text`.
#[track_caller]
pub fn await_presence(server: &Server, text: &str) -> String {
    eventually(&format!("a job's presence with {text}"), || {
        Some(server.sql("SELECT * FROM job_nodes FINAL").unwrap()).filter(|rows| rows.contains(text))
    })
}

#[test]
fn a_slurm_job_is_known_by_its_cgroup_and_its_log_is_followed() {
    let server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    host.start(&server.url);
    let log = host.path("home/errors.txt");
    host.write("home/errors.txt", "");
    let environment = [
        "SLURM_JOB_ID=666",
        "SLURM_JOB_NAME=train",
        "SLURM_CLUSTER_NAME=east",
        "SLURM_RESTART_COUNT=2",
        "SLURM_JOB_NUM_NODES=64",
        "SLURM_PROCID=17",
        "RANK=139",
    ];
    process(&host, 4242, STEP, &environment, Some(&log));
    host.nvml("1.pids", "4242");
    await_presence(&server, GPUS[1]);

    append(&log, &format!("[rank139]: {CRASH}"));
    let fault = await_fault(&server, "kind", "illegal_address");
    let job = &fault["job"];
    assert_eq!([&job["id"], &job["cluster"], &job["name"]], ["81234", "east", "train"]);
    assert_eq!((&job["attempt"], &fault["rank"]), (&2.into(), &139.into()));
    assert_eq!(job["workload"], format!("{}/train", job["user"].as_str().unwrap()));
    assert_eq!([&fault["node"], &fault["pci"], &fault["gpu_uuid"]], ["n1", GPUS[1], "GPU-1"]);

    host.nvml("event", "1 8 79");
    let lost = await_fault(&server, "xid", 79);
    assert_eq!((&lost["job"]["id"], &lost["job"]["step"], &lost["rank"]), (&"81234".into(), &"0".into(), &139.into()));
}

#[test]
fn a_pod_is_a_job_once_it_holds_a_gpu() {
    let server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    let (uid, container) = ("0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0", "ab".repeat(32));
    let pod = format!("log/pods/research_serve-7d9f8b6c54-x2kqp_{uid}");
    host.write(&format!("{pod}/sidecar/0.log"), "");
    host.write(&format!("{pod}/model/3.log"), format!("2026-01-01T00:00:00.000000000Z stderr F {CRASH}"));
    host.write(&format!("log/containers/serve-7d9f8b6c54-x2kqp_research_model-{container}.log"), "");
    host.start(&server.url);
    process(&host, 40, "/system.slice/cron.service", &[], None);
    process(&host, 50, &format!("/kubepods/burstable/pod{uid}/{container}"), &[], None);
    symlink("/dev/nvidia-uvm", host.path("proc/50/fd/9")).unwrap();
    let job = &await_fault(&server, "kind", "illegal_address")["job"];
    assert_eq!(
        [&job["id"], &job["workload"], &job["container"]],
        ["research/serve-7d9f8b6c54-x2kqp", "research/serve", "model"]
    );
    assert_eq!(job["attempt"], 3);
    assert!(!await_presence(&server, "research/serve").contains("cron"));
}

#[test]
fn slurm_inside_a_pod_is_believed_only_when_asked() {
    let (server, uid) = (Server::start(&[]), "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0");
    for (setting, id) in [(false, "slurm/worker-0"), (true, "81234")] {
        let mut host = Host::with_nvidia_gpus();
        host.settings += &format!("slurm_in_pods = {setting}");
        host.write(&format!("log/pods/slurm_worker-0_{uid}/slurmd/0.log"), "");
        host.start(&server.url);
        process(&host, 50, &format!("/kubepods/pod{uid}/{}{STEP}", "ab".repeat(32)), &["SLURM_JOB_NAME=train"], None);
        host.nvml("0.pids", "50");
        assert_eq!(await_presence(&server, id).contains("81234"), setting);
    }
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn an_xid_finds_its_job_after_the_process_has_died() {
    let server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    let mut journal = Journal::create(&host.path("journal"));
    host.start(&server.url);
    process(&host, 4242, STEP, &["SLURM_PROCID=5", "SLURM_JOB_NAME=train"], None);
    await_presence(&server, "train");
    fs::rename(host.path("proc/4242"), host.path("dead")).unwrap();
    journal.kernel("NVRM: Xid (PCI:0000:3c:00): 31, pid=4242, name=python, Ch 00000008, intr 00000000. MMU Fault");
    let fault = await_fault(&server, "xid", 31);
    assert_eq!([&fault["job"]["id"], &fault["job"]["name"], &fault["gpu_uuid"]], ["81234", "train", "GPU-1"]);
    assert_eq!(fault["rank"], 5);
}
