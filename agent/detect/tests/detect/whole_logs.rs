//! What only a whole log shows: shutdowns, copies, other boots and other hosts.

use std::time::Duration;

use faultline_detect::{Detector, Rules, Written};
use faultline_proto::{Blame, Fault, Kind, Source, Time, Vendor};

use crate::{only, scan};

const CLOSE: &str = "[Proxy Service 3] Failed to execute operation Close from rank 3, retcode 3\n";
const RELAY: &str = "[Rank 3] found async exception when checking for NCCL errors: NCCL error: unhandled system error\n\
    ncclSystemError: System call failed.\nLast error:\n";
const LOAD: &str = "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.86.15  Release Build";

fn xid(prefix: &str, text: &str) -> String {
    format!("{prefix} NVRM: Xid (PCI:0000:3b:00): {text}\n")
}

fn counts(log: &str) -> Vec<(Kind, u64)> {
    scan(log).iter().map(|fault: &Fault| (fault.kind(), fault.count)).collect()
}

#[test]
fn a_teardowns_warnings_are_a_fault_only_if_a_rank_dies() {
    let closed = "n1:8:9 [0] NCCL WARN socketProgress: Connection closed by remote peer n2<4>\n";
    for warning in [format!("n1:8:9 [0] NCCL WARN {CLOSE}"), closed.to_owned(), [RELAY, CLOSE].concat()] {
        assert_eq!(scan(warning.repeat(3)), [], "{warning}");
        for death in [
            "srun: error: n1: task 3: Aborted\n",
            "[rank3]: DistBackendError: NCCL error in: a.cpp:1, remote process exited\n",
        ] {
            assert_eq!(only(format!("{warning}{death}")).kind(), Kind::CollectiveError, "{warning}{death}");
        }
    }
    assert_eq!(only(RELAY).code, "ncclSystemError");
    assert_eq!(scan([RELAY, "Call to bind went wrong\n", RELAY, CLOSE].concat()).len(), 1);
}

#[test]
fn a_live_relay_waits_briefly_for_its_cause() {
    let (rules, start) = (Rules::builtin(), Time::from_seconds(1_772_359_200));
    let later = start + Duration::from_secs(2);
    for (cause, faults) in [(CLOSE, 0), ("", 1)] {
        let mut detector = Detector::new("job", Source::Job);
        detector.feed(&rules, 0, RELAY.as_bytes(), Written::At(start));
        assert!(detector.poll(&rules, start).is_empty() && !detector.is_idle());
        detector.feed(&rules, RELAY.len() as u64, cause.as_bytes(), Written::At(start));
        assert_eq!(detector.poll(&rules, later).len(), faults);
        assert!(detector.is_idle());
    }
}

#[test]
fn faults_days_apart_stay_apart_in_any_styles_of_time() {
    let styles = ["2026-02-03T04:00:00Z", "Feb  6 04:00:00 n1 kernel:", "[Thu Feb 12 04:00:00 2026]", "[  900.000000]"];
    assert_eq!(counts(&styles.map(|time| xid(time, "79, x")).concat()), [(Kind::GpuLost, 1); 4]);
    let zones = xid("2026-02-03T04:00:00Z", "79, x") + &xid("[Tue Feb  3 13:00:00 2026]", "79, x");
    assert_eq!(scan(zones).len(), 1);
}

#[test]
fn a_bug_report_gives_its_year_and_host_and_counts_each_event_once() {
    let boot = |times: [&str; 4]| {
        [xid(times[0], "95, a"), xid(times[1], "95, b"), format!("{} {LOAD}\n", times[2]), xid(times[3], "79, c")]
            .concat()
    };
    let report = [
        "nvidia-bug-report.sh Version: 1\n\nDate: Wed Mar 15 09:00:00 UTC 2023\nuname: Linux n01.example 6.8.0\n  /var/log/kern.log:\n",
        &boot(["Mar 14 10:00:00 n01 kernel: [ 50.0]", "Mar 14 10:01:00 n01 kernel: [110.0]", "Mar 14 11:00:00 n01 kernel: [3650.0]", "Mar 14 12:00:00 n01 kernel: [7250.0]"]),
        "  journalctl -b -0:\n",
        &boot(["Mar 14 10:00:01 n01 kernel:", "Mar 14 10:01:00 n01 kernel:", "Mar 14 11:00:00 n01 kernel:", "Mar 14 12:00:00 n01 kernel:"]),
        "________________________________\ndmesg:\n",
        &boot(["[ 50.0]", "[110.0]", "[3650.0]", "[7250.0]"]),
        &xid("[99000.0]", "79, c"),
    ]
    .concat();
    assert_eq!(counts(&report), [(Kind::EccUncorrectable, 2), (Kind::GpuLost, 1), (Kind::GpuLost, 1)]);
    let faults = scan(report);
    assert_eq!((faults[0].at().to_string().as_str(), faults[2].node.as_str()), ("2023-03-14T10:00:00Z", "n01.example"));
}

#[test]
fn a_storm_that_goes_on_in_a_rotated_log_is_no_copy() {
    let line = |file, second| xid(&format!("{file}:Mar  1 10:00:{second} n1 kernel:"), "95, x");
    assert_eq!(
        only([line("kern.log.1", 10), line("kern.log.1", 20), line("kern.log", 20), line("kern.log", 30)].concat())
            .count,
        4
    );
}

#[test]
fn gathered_lines_keep_their_hosts() {
    let lost = xid("[  900.000000]", "79, x");
    let headed = |host: &str| format!("---------------\n{host}\n---------------\n{}{lost}", "ok\n".repeat(99));
    let nodes = |log: String| scan(log).into_iter().map(|fault| fault.node).collect::<Vec<_>>();
    assert_eq!(nodes(headed("gpu01") + &headed("gpu02")), ["gpu01", "gpu02"]);
    assert_eq!(nodes(format!("n1: {lost}n2: {lost}")), ["n1", "n2"]);
    assert_eq!(nodes(format!("a/dmesg.txt:{lost}b/dmesg.txt:{lost}")), ["", ""]);
    assert_eq!(nodes(headed("Results")), [""]);
}

#[test]
fn a_dead_gpus_echoes_join_it_until_the_driver_loads_again() {
    let (lost, timeout) = (xid("[100.0]", "79, x"), xid("[9000.0]", "119, Timeout"));
    assert_eq!(counts(&format!("{lost}{timeout}")), [(Kind::GpuLost, 2)]);
    assert_eq!(scan(format!("{lost}[200.0] {LOAD}\n{timeout}")).len(), 2);
    assert_eq!(scan(format!("{lost}{}", xid("[9000.0]", "79, x"))).len(), 2);
    assert_eq!(scan(format!("{lost}{}", xid("[50.0]", "119, Timeout"))).len(), 2);
}

#[test]
fn a_firmware_crash_takes_the_blame_for_the_work_that_it_fails() {
    let fault =
        only([xid("[100.0]", "120, x"), xid("[104.0]", "109, pid=7, x"), xid("[300.0]", "31, pid=7, x")].concat());
    assert_eq!((fault.kind(), fault.blame()), (Kind::FirmwareError, Blame::Driver));
    assert_eq!(scan(xid("[100.0]", "31, pid=7, x") + &xid("[101.0]", "119, pid=7, x")).len(), 2);
}

#[test]
fn each_process_has_its_own_crash() {
    let segfault = |pid| format!("a[{pid}]: segfault at 8 ip 7f01 sp 7ffc error 4 in libcuda.so.1[7f00+e000]\n");
    assert_eq!(scan(segfault(7) + &segfault(8)).len(), 2);
    assert_eq!(scan(xid("[1.0]", "43, pid=7, x") + &xid("[2.0]", "43, pid=8, x")).len(), 2);
    assert_eq!(scan(xid("[1.0]", "31, pid=7, x") + &xid("[60.0]", "43, pid=8, x")).len(), 2);
    assert_eq!(scan(xid("[1.0]", "31, pid=7, x") + &xid("[60.0]", "43, pid=7, x")).len(), 1);
}

#[test]
fn syslogs_repeats_count_for_their_own_hosts_last_line() {
    let first = xid("Mar  1 10:00:00 a kernel:", "92, x");
    let repeated = "Mar  1 10:00:30 a last message repeated 9 times\n";
    assert_eq!(only([&first, repeated, "Mar  1 10:00:31 b cron[1]: x\n", repeated].concat()).count, 19);
    assert_eq!(only([&first, "Mar  1 10:00:01 a cron[1]: x\n", repeated].concat()).count, 1);
}

#[test]
fn only_a_real_sign_of_amd_changes_the_vendor() {
    let error = "CUDA error: misaligned address\n";
    for banner in ["torch hip version ...... None\n", "--enable-offload-targets=nvptx-none,amdgcn-amdhsa\n"] {
        assert_eq!(only([banner, error].concat()).vendor(), Vendor::Nvidia, "{banner}");
    }
    for sign in ["torch hip version ...... 6.2\n", "  hipEventSynchronize(done)\n"] {
        assert_eq!(only([error, &"ok\n".repeat(200), sign].concat()).vendor(), Vendor::Amd, "{sign}");
    }
}

#[test]
fn a_status_alone_on_its_line_is_a_fault_only_under_an_error() {
    let name = "                    CUDNN_STATUS_EXECUTION_FAILED\n";
    assert_eq!(only(format!("[10:00:00] ERROR    failed: RuntimeError:    a.py:9\n{name}")).kind(), Kind::LibraryError);
    assert_eq!(scan(format!("                    ^~~~~~~~\n{name}")), []);
}

#[test]
fn no_frame_of_an_interpreter_or_runtime_is_the_users() {
    let stack = "Program received signal SIGSEGV\n#0  0x01 in ?? () from /lib/libcuda.so.1\n\
        #1  0x02 in __call_tls_dtors () at cxa.c:1\n#2  0x03 in exit () at exit.c:2\n\
        #3  0x04 in THPVariable_cuda () at a.cpp:3\n#4  0x05 in _PyObject_Call () at call.c:4\n#5  0x06 in exit_early () at app.c:5\n";
    let users: Vec<_> = only(stack).frames.into_iter().filter(|frame| frame.user).map(|frame| frame.function).collect();
    assert_eq!(users, ["exit_early"]);
}

#[test]
fn a_tools_line_gives_its_address_and_the_shells_its_pid() {
    let lost = |gpu| format!("Unable to determine the device handle for GPU{gpu}: Unknown Error\n");
    let faults = scan(lost("0: 0000:3B:00.0") + &lost("0000:5E:00.0"));
    assert_eq!(faults.iter().map(|fault| fault.pci.as_str()).collect::<Vec<_>>(), ["0000:3b:00.0", "0000:5e:00.0"]);
    assert_eq!(only("CUDA error: misaligned address\nrun.sh: line 3: 812 Aborted    ./a\n").pid, Some(812));
}
