//! What `check` says of the kernel's lines, in a real journal.

use std::time::Duration;

use super::{
    amd,
    host::{GPUS, Host, NO_SERVER, await_fault},
};
use crate::support::{Server, eventually, stdout};

const FIT: &str = "fit: 2 GPUs";
const HOUR: Duration = Duration::from_secs(3600);

fn xid(gpu: usize, rest: &str) -> String {
    format!("NVRM: Xid (PCI:{}): {rest}", GPUS[gpu].trim_end_matches(".0"))
}

/// What a new agent says of a journal that holds these lines.
fn judge(mut host: Host, lines: &[String]) -> (i32, String) {
    let mut journal = host.journal();
    lines.iter().for_each(|line| journal.kernel(line));
    drop(journal);
    host.start(NO_SERVER);
    host.check()
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn nvidias_lines_drain_only_where_the_driver_means_it() {
    let action = |to: &str| xid(0, &format!("154, GPU recovery action changed from 0x0 (None) to {to}"));
    let aer =
        |severity: &str| format!("nvidia {}: PCIe Bus Error: severity={severity}, type=Transaction Layer", GPUS[0]);
    let sxid = |rest: &str| format!("nvidia-nvswitch1: SXid (PCI:0000:07:00.0): {rest}");
    let harmless = [
        "NVRM: GPU0 _kgspRpcRecvPoll: GSP RM heartbeat timed out".into(),
        "NVRM: GPU0 _kgspRpcRecvPoll: LibOS heartbeat timed out".into(),
        action("0x3 (Drain P2P)"),
        action("0x5 (Recover IMEX Domain)"),
        xid(1, "145, RLW_RXPIPE Nonfatal XC0 i0 Link 02 (0x00000001 0x00000002)"),
        aer("Uncorrectable (Non-Fatal)"),
        format!("nvidia {}: AER: can't recover (no error_detected callback)", GPUS[0]),
        sxid("12028, Non-fatal, Link 32 egress non-posted PRIV error (First)"),
    ];
    assert_eq!(judge(Host::with_nvidia_gpus(), &harmless), (0, FIT.into()));
    let gpu = GPUS[0];
    for (line, need) in [
        (
            xid(0, "119, pid=7, name=train, Timeout after 6s of waiting for RPC response from GPU0 GSP!"),
            format!("reset_gpu: GPU {gpu}"),
        ),
        (action("0x7 (System Reboot)"), format!("reboot_node: GPU {gpu}")),
        (xid(0, "145, RLW_RXPIPE Fatal XC1 i0 Link 02 (0x00000001 0x00000002)"), format!("reset_gpu: GPU {gpu}")),
        (aer("Uncorrectable (Fatal)"), format!("reboot_node: GPU {gpu}")),
        (sxid("10006, TSENSE OVERT Limit Reached"), "reboot_node".into()),
        (sxid("10007, IO failure"), "reboot_node".into()),
        (sxid("26006, SOE HALTED"), "reboot_node".into()),
        (sxid("26008, SOE Watchdog error"), "reboot_node".into()),
    ] {
        let (code, answer) = judge(Host::with_nvidia_gpus(), std::slice::from_ref(&line));
        assert!(code == 1 && answer.starts_with(&format!("unfit: {need}")), "{line}: {answer}");
    }
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_new_agent_takes_an_old_hang_for_over_on_a_gpu_that_works() {
    let unfit = (1, format!("unfit: reset_gpu: GPU {} gpu_hang (Xid 109)", GPUS[0]));
    for (age, pids, answer) in
        [(72 * HOUR, "7", (0, FIT.into())), (72 * HOUR, "", unfit.clone()), (HOUR / 60, "7", unfit)]
    {
        let mut host = Host::with_nvidia_gpus();
        host.load_driver("535.161.08");
        host.write("proc/uptime", "900000.00 0.00");
        host.nvml("0.field.230", "error 3");
        host.nvml("0.pids", pids);
        let mut journal = host.journal();
        journal.age = age;
        journal.kernel(&xid(0, "109, pid=5, name=train, Ch 00000008, errorString CTX SWITCH TIMEOUT, Info 0x3c004"));
        drop(journal);
        host.start(NO_SERVER);
        assert_eq!(host.check(), answer, "{age:?} old, with the pids {pids:?}");
    }
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn amds_own_reset_mends_a_rise_and_of_two_resets_the_failed_one_is_named() {
    let line = |gpu: usize, text: &str| format!("amdgpu {}: amdgpu: {text}", amd::GPUS[gpu]);
    let mut host = amd::host_with_amd_gpus();
    let mut journal = host.journal();
    journal.kernel(&line(0, "1 new deferred hardware errors detected in umc block"));
    host.start(NO_SERVER);
    host.await_answer(0, FIT);

    let counts = amd::attribute(0, "ras/umc_err_count");
    journal.kernel(&line(0, "GPU reset begin!"));
    host.write(&counts, "Query currently inaccessible\n");
    host.await_answer(3, &format!("unknown: GPU {} is being reset", amd::GPUS[0]));
    journal.kernel(&line(0, "GPU reset(1) succeeded!"));
    host.write(&counts, "ue: 1\nce: 7\n");
    host.await_answer(0, FIT);

    for text in ["GPU reset begin!", "ASIC reset failed with error, -62 for drm dev, card1", "GPU reset(1) failed"] {
        journal.kernel(&line(1, text));
    }
    let answer = host.await_check(1);
    assert!(answer.contains(amd::GPUS[1]) && !answer.contains("more"), "{answer}");
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_gpu_that_two_reboots_have_not_mended_stays_unfit() {
    let mut host = Host::with_nvidia_gpus();
    let mut journal = host.journal();
    for (boot, fails, answer) in [
        ("a", true, "reboot_node"),
        ("b", true, "reboot_node"),
        ("c", true, "inspect_hardware"),
        ("d", false, "inspect_hardware"),
    ] {
        journal.boot_id = boot.repeat(32);
        host.reboot(&journal.boot_id, 0);
        journal.kernel("Linux version 6.8.0-test");
        host.start(NO_SERVER);
        if fails {
            assert_eq!(host.check(), (0, FIT.into()));
            journal.kernel(&xid(0, "79, pid=1, GPU has fallen off the bus."));
        }
        assert!(host.await_check(1).starts_with(&format!("unfit: {answer}: GPU {}", GPUS[0])));
    }
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn check_nodes_and_alerts_agree_on_an_earlier_boots_fault_and_on_a_clearance_at_the_node() {
    let server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    let mut journal = host.journal();
    let this_boot = std::mem::replace(&mut journal.boot_id, "e".repeat(32));
    journal.age = HOUR;
    journal.kernel(&xid(
        0,
        "64, pid=1, Row Remapper Error: (0x0000000000001000) - All reserved rows for bank are remapped",
    ));
    journal.kernel(&xid(1, "79, pid=1, GPU has fallen off the bus."));
    (journal.boot_id, journal.age) = (this_boot, Duration::ZERO);
    journal.kernel("Linux version 6.8.0-test");
    host.start(&server.url);
    let all_say = |code: i32, status: &str, gpus: &[&str]| {
        host.await_check(code);
        eventually(&format!("{status}, with alerts for {gpus:?}"), || {
            let alerts = server.json(&["alerts"]);
            let open = alerts.iter().filter(|alert| alert["name"] == "GpuNeedsAction" && alert["status"] == "firing");
            let agree = open.map(|alert| &alert["labels"]["pci"]).eq(gpus.iter().copied());
            (agree && server.json(&["nodes"]).first()?["status"] == status).then_some(())
        });
    };
    all_say(1, "needs_action", &GPUS[..1]);
    assert_eq!(host.check().1, format!("unfit: inspect_hardware: GPU {} row_remap (Xid 64)", GPUS[0]));
    stdout(&mut host.command(&["check", "--clear", "0"]));
    all_say(0, "healthy", &[]);

    let job = "/system.slice/slurmstepd.scope/job_81234";
    journal.kernel(&format!(
        "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=task_0,mems_allowed=0,oom_memcg={job},\
         task_memcg={job}/step_0/user/task_0,task=train,pid=4242,uid=1000"
    ));
    journal.kernel("Memory cgroup out of memory: Killed process 4242 (train) total-vm:9000kB, anon-rss:8000kB");
    assert_eq!(await_fault(&server, "kind", "host_out_of_memory")["job"]["id"], "81234");
    all_say(0, "healthy", &[]);

    journal.kernel(&xid(1, "79, pid=2, GPU has fallen off the bus."));
    all_say(1, "needs_action", &GPUS[1..]);
    stdout(&mut host.command(&["check", "--clear"]));
    all_say(0, "healthy", &[]);
}
