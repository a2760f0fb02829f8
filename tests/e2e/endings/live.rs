//! The agent, over a made-up /proc, and `faultline run`.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use super::await_verdict;
use crate::{
    devices::host::{GPUS, Host},
    jobs::{await_presence, process},
    support::{Server, append, eventually},
};

const CAUGHT: &str = "Traceback (most recent call last):\n  File \"/work/train.py\", line 20, in step\n\
    torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\nstep 4 loss 0.4\n";
const CRASH: &str =
    "Traceback (most recent call last):\n  File \"/work/ferret.py\", line 9, in <module>\nKeyError: 'ferret'\n";

/// Starts a process of a Slurm job, and gives its log.
fn start(host: &Host, pid: u32, cgroup: &str, environment: &[&str]) -> PathBuf {
    let log = host.path(&format!("home/{pid}.err"));
    host.write(&format!("home/{pid}.err"), "starting\n");
    let environment = [environment, &["SLURM_JOB_NAME=train", "SLURM_JOB_NUM_NODES=1"]].concat();
    process(
        host,
        pid,
        &format!("/system.slice/slurmstepd.scope/{cgroup}/step_0/user/task_0"),
        &environment,
        Some(&log),
    );
    log
}

fn end(host: &Host, pid: u32) {
    fs::rename(host.path(&format!("proc/{pid}")), host.path(&format!("dead-{pid}"))).unwrap();
}

#[test]
fn the_agent_alone_knows_a_running_job_a_crash_and_a_silent_end() {
    let (server, mut host) = (Server::start(&[]), Host::with_nvidia_gpus());
    host.start(&server.url);
    let task = ["SLURM_JOB_ID=9", "SLURM_ARRAY_JOB_ID=7", "SLURM_ARRAY_TASK_ID=2", "RANK=0"];
    let crashing = start(&host, 40, "s8FJ2M0QX7T100", &task);
    let silent = start(&host, 50, "job_12", &["SLURM_JOB_ID_HET_GROUP_0=11", "SLURM_JOB_ID_HET_GROUP_1=12"]);
    [&crashing, &silent].into_iter().for_each(|log| append(log, CAUGHT));
    assert_eq!(await_verdict(&server, "7_2", "running none -")["job"]["id"], "9");
    await_verdict(&server, "11+1", "running none -");

    append(&crashing, &format!("{CRASH}srun: error: n1: task 0: Exited with exit code 1\n"));
    append(&silent, "all done\n");
    [40, 50].into_iter().for_each(|pid| end(&host, pid));
    let cause = &await_verdict(&server, "9", "failed application exception")["first_cause"];
    assert_eq!(
        (&cause["details"]["location"], &cause["node"], &cause["rank"]),
        (&"/work/ferret.py:9".into(), &"n1".into(), &0.into())
    );
    eventually("its last words", || {
        await_verdict(&server, "12", "unknown none -").to_string().contains("all done").then_some(())
    });
}

#[test]
fn without_excerpts_an_exception_is_still_the_cause_and_none_of_its_text_leaves_the_node() {
    let (server, mut host) = (Server::start(&[]), Host::with_nvidia_gpus());
    host.settings += "\n[privacy]\nexcerpts = false\n";
    host.start(&server.url);
    append(&start(&host, 40, "job_9", &[]), CRASH);
    await_presence(&server, "train");
    await_verdict(&server, "9", "running application exception");
    end(&host, 40);
    await_verdict(&server, "9", "unknown application exception");
    let history = crate::support::stdout(&mut server.command(&["export"]));
    assert!(history.contains("exception") && !history.contains("ferret"), "{history}");
}

#[test]
fn a_jobs_gpus_are_known_without_nvml_and_pbs_and_lsf_name_their_jobs() {
    let (server, mut host) = (Server::start(&[]), Host::with_nvidia_gpus());
    host.write(&format!("proc/driver/nvidia/gpus/{}/information", GPUS[1]), "Device Minor: \t 5\n");
    host.start(&server.url);
    host.await_state("the GPUs", |state| state.gpus.len() == GPUS.len());
    process(&host, 40, "/pbs_jobs.service/jobid/71.head", &["PBS_JOBNAME=fold"], None);
    symlink("/dev/nvidia5", host.path("proc/40/fd/9")).unwrap();
    process(
        &host,
        50,
        "/system.slice/lsfd.service",
        &["LSB_JOBID=72", "LSB_JOBINDEX=3", "CUDA_VISIBLE_DEVICES=0"],
        None,
    );
    for (job, gpu) in [("71", GPUS[1]), ("72[3]", GPUS[0])] {
        let gpus = || await_verdict(&server, job, "running none -")["nodes"][0]["processes"][0]["pcis"].clone();
        eventually("the job's GPU", || (gpus() == serde_json::json!([gpu])).then_some(()));
    }
}

#[test]
fn run_knows_how_its_command_exited() {
    let (server, mut host) = (Server::start(&[]), Host::bare());
    host.start(&server.url);
    host.await_state("the agent", |_| true);
    for (script, wanted) in [
        (r#"printf %s "$CAUGHT" >&2"#, "succeeded none -"),
        (r#"printf %s "$CAUGHT$CRASH" >&2; exit 1"#, "failed application exception"),
        (r#"printf %s "$CAUGHT" >&2; exit 3"#, "failed unknown -"),
        ("kill -SEGV $$", "failed application signal"),
        ("kill -INT $$", "cancelled none -"),
        ("echo 'job.sh: line 9: 44 Terminated  nvidia-smi -l' >&2", "succeeded none -"),
    ] {
        let mut command = host.command(&["run", "--quiet", "--", "sh", "-c", script]);
        let job =
            command.envs([("CAUGHT", CAUGHT), ("CRASH", CRASH)]).stderr(std::process::Stdio::piped()).spawn().unwrap();
        let id = format!("run-{}", job.id());
        job.wait_with_output().unwrap();
        await_verdict(&server, &id, wanted);
    }
}
