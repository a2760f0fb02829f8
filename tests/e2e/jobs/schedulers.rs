//! The ids of jobs whose cgroup does not simply hold their number.

use std::fs;

use super::{CRASH, await_presence, process, process_of};
use crate::{
    devices::host::{Host, await_fault},
    support::{Server, append, eventually},
};

const SCOPE: &str = "/system.slice/slurmstepd.scope";

/// Adds the process of root's that looks after a step.
fn stepd(host: &Host, pid: u32, sluid: &str, title: &str) {
    host.write("born/stat", format!("{pid} (slurmstepd) S 1 1 1 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99900 0 0"));
    host.write("born/status", "Uid:\t0\t0\nGid:\t0\t0\n");
    host.write("born/cgroup", format!("0::{SCOPE}/{sluid}/step_0/slurm\n"));
    host.write("born/cmdline", format!("slurmstepd: [{title}]\0"));
    fs::rename(host.path("born"), host.path(&format!("proc/{pid}"))).unwrap();
}

#[test]
fn each_schedulers_job_has_the_id_that_its_users_see() {
    let server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    stepd(&host, 9000, "s5K1KKYAYG5D00", "101.0");
    host.start(&server.url);
    let task = |folder: &str| format!("{SCOPE}/{folder}/step_0/user/task_0");
    let parts = "SLURM_JOB_ID=400 SLURM_JOB_ID_HET_GROUP_0=400 SLURM_JOB_ID_HET_GROUP_1=401";
    let jobs = [
        (task("s5K1KKYAYG5D00"), "SLURM_JOB_ID=666", "101"),
        (task("s5K1KKYAYG5E00"), "SLURM_JOB_ID=202", "202"),
        (task("job_307"), "SLURM_ARRAY_JOB_ID=300 SLURM_ARRAY_TASK_ID=7", "307"),
        (task("job_401"), parts, "401"),
        ("/pbs_jobs.service/jobid/505.head".into(), "PBS_JOBID=666.head", "505.head"),
        ("/pbs_jobs.service/jobs/606.4/1".into(), "PBS_JOBID=606[3].head", "606[3].head"),
        ("/lsf/east/job.707.4242.1800000000".into(), "LSB_JOBID=707 LSB_JOBINDEX=0", "707"),
        ("/system.slice/lsfd.service".into(), "LSB_JOBID=808 LSB_JOBINDEX=2", "808[2]"),
    ];
    for (pid, (cgroup, environment, _)) in (4000..).zip(&jobs) {
        let log = format!("home/{pid}.err");
        host.write(&log, "");
        let names = ["SLURM_JOB_NAME=train", "PBS_JOBNAME=train", "LSB_JOBNAME=train[2]"];
        let environment = Vec::from_iter(environment.split(' ').chain(names));
        process(&host, pid, cgroup, &environment, Some(&host.path(&log)));
        append(&host.path(&log), CRASH);
    }
    for (.., id) in jobs {
        assert_eq!(await_fault(&server, "job/id", id)["job"]["name"], "train", "{id}");
    }
    for (shown, id) in [("300_7", "307"), ("400+1", "401")] {
        let verdict = eventually(shown, || {
            let output = server.command(&["job", shown, "--json"]).output().unwrap();
            serde_json::from_slice::<serde_json::Value>(&output.stdout).ok()
        });
        assert_eq!([&verdict["job"]["id"], &verdict["outcome"]], [id, "running"]);
    }
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn an_oom_kill_finds_the_number_of_a_job_that_has_a_sluid() {
    let server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    let (mut journal, job) = (host.journal(), format!("{SCOPE}/s5K1KKYAYG5D00"));
    stepd(&host, 9000, "s5K1KKYAYG5D00", "81234.0");
    host.start(&server.url);
    process_of(1000, &host, 4242, &format!("{job}/step_0/user/task_0"), &["SLURM_JOB_NAME=train"], None);
    await_presence(&server, "train");
    for pid in [4242, 9000] {
        fs::rename(host.path(&format!("proc/{pid}")), host.path(&format!("dead-{pid}"))).unwrap();
    }
    // Its victim lived too briefly to be seen.
    journal.kernel(&format!(
        "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=task_0,mems_allowed=0,oom_memcg={job},\
         task_memcg={job}/step_0/user/task_0,task=loader,pid=4300,uid=1000"
    ));
    journal.kernel("Memory cgroup out of memory: Killed process 4300 (loader) total-vm:9000kB, anon-rss:8000kB");
    let fault = await_fault(&server, "kind", "host_out_of_memory");
    assert_eq!([&fault["job"]["id"], &fault["job"]["name"], &fault["blame"]], ["81234", "train", "application"]);
    assert_eq!(host.check().0, 0);
}
