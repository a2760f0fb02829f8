//! nvml-wrapper, driven through the stand-in.

use std::fs;

use faultline_proto::{Action, Time};

use super::host::{GPUS, Host, NO_SERVER, await_fault, stored};
use crate::support::{Journal, Server, append, error_line, eventually, stdout};

const XID_EVENT: &str = "8";
const GPU_IS_LOST: &str = "error 15";
const VERSION_MISMATCH: &str = "error 18";

fn started(server_url: &str) -> Host {
    let mut host = Host::with_nvidia_gpus();
    host.start(server_url);
    host
}

fn probes(host: &Host) -> usize {
    host.agent.as_ref().unwrap().children().len()
}

#[test]
fn inventory_and_readings_are_stored_and_only_what_is_new_is_a_fault() {
    let server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    for (name, answer) in [("1.mig", "1"), ("201.uuid", "MIG-b"), ("0.field.91", "2"), ("0.field.162", "3 4")] {
        host.nvml(name, answer);
    }
    host.start(&server.url);
    let state = host.await_source("nvml", "active", "2 GPUs");
    assert_eq!((&*state.gpu_model, state.gpu_count, &*state.driver_version), ("NVIDIA H100", Some(2), "570.86.15"));
    assert_eq!(state.kernel_release, "6.8.0-test");
    let gpu = &state.gpus[1];
    assert_eq!([&gpu.pci, &gpu.uuid, &gpu.serial, &gpu.vbios], [GPUS[1], "GPU-1", "1650000000000", "96.00.74.00.01"]);
    assert_eq!((gpu.memory_total_bytes, gpu.recovery_action()), (Some(80000), Action::None));
    assert_eq!(gpu.mig_uuids, ["MIG-b"]);
    eventually("a sample", || {
        let samples = server.sql("SELECT * FROM gpu_samples WHERE gpu_uuid = 'GPU-0' FORMAT JSONEachRow").unwrap();
        ["70.5", r#""nvlink_recoveries":"#].iter().all(|value| samples.contains(value)).then_some(())
    });

    // Power capping, and a counter that starts again.
    host.nvml("0.slowdown", "4");
    host.nvml("0.pcie_replays", "0");
    host.await_polls();
    for (name, answer) in [("0.field.162", "3 6"), ("0.slowdown", "72"), ("1.slowdown", "136"), ("1.ecc", "12 1")] {
        host.nvml(name, answer);
    }
    host.await_polls();
    assert_eq!(host.check(), (0, "fit: 2 GPUs".into()));
    host.nvml("1.fabric", "3 999 0");
    let fault = await_fault(&server, "code", "fabric_failed");
    assert_eq!([&fault["source"], &fault["gpu_uuid"], &fault["driver_version"]], ["device", "GPU-1", "570.86.15"]);
    let codes = ["ecc_correctable", "fabric_failed", "hardware_thermal_slowdown", "nvlink_recoveries", "power_brake"];
    assert_eq!(stored(&server, "code"), codes);
    assert_eq!(await_fault(&server, "code", "ecc_correctable")["count"], 3);
}

#[test]
fn a_rise_while_the_agent_is_down_counts_once_and_a_reset_clears_it() {
    let server = Server::start(&[]);
    let mut host = started(&server.url);
    eventually("the counts to be saved", || {
        fs::read_to_string(host.path("state/host.json")).ok().filter(|saved| saved.contains("GPU-1"))
    });
    host.agent = None;
    host.nvml("0.ecc", "9 3");
    host.start(&server.url);
    assert_eq!(host.await_check(1), format!("unfit: reset_gpu: GPU {} ecc_uncorrectable", GPUS[0]));
    host.start(&server.url);
    host.await_polls();
    assert_eq!(host.check().0, 1);
    assert_eq!(await_fault(&server, "kind", "ecc_uncorrectable")["count"], 2);
    host.nvml("0.ecc", "0 0");
    host.await_check(0);
    assert_eq!(stored(&server, "kind"), ["ecc_uncorrectable"]);
}

#[test]
fn errors_hangs_and_crashes_are_reported_and_outlived() {
    let mut host = Host::with_nvidia_gpus();
    host.settings += "poll_deadline_seconds = 1";
    host.start(NO_SERVER);
    for (name, trouble, healthy, reason) in [
        ("driver", VERSION_MISMATCH, "570.86.15", "different versions"),
        ("1.temperature", "crash", "41", "crashed while reading GPU 1: SIGABRT"),
        ("1.temperature", "hang", "41", "hung while reading GPU 1"),
    ] {
        host.await_source("nvml", "active", "2 GPUs");
        host.nvml(name, trouble);
        let state = host.await_source("nvml", "failed", reason);
        assert_eq!(state.gpus.len(), 2);
        assert!(matches!(host.check(), (3, line) if line.starts_with("unknown: nvml failed")));
        assert_eq!(host.doctor().0, 1);
        let attempts = host.nvml_calls("init");
        eventually("two more attempts", || {
            assert!(probes(&host) <= 2, "the other vendor's probe aside, there is one at most");
            (host.nvml_calls("init") >= attempts + 2).then_some(())
        });
        host.nvml(name, healthy);
    }
    host.await_check(0);
}

#[test]
fn no_probe_is_added_to_one_that_an_earlier_agent_left_stuck() {
    let mut host = Host::with_nvidia_gpus();
    host.write("state/nvml.lock", "");
    let stuck = fs::File::open(host.path("state/nvml.lock")).unwrap();
    stuck.lock().unwrap();
    host.start(NO_SERVER);
    host.await_source("nvml", "failed", "still stuck");
    assert_eq!(host.nvml_calls("init"), 0);
    stuck.unlock().unwrap();
    host.await_source("nvml", "active", "2 GPUs");
}

#[test]
fn a_lost_gpu_is_unfit_until_a_reboot_and_a_remap_failure_until_replacement() {
    let mut host = started(NO_SERVER);
    host.nvml("1.bus", GPU_IS_LOST);
    assert_eq!(host.await_check(1), format!("unfit: reboot_node: GPU {} gpu_lost (gpu_missing)", GPUS[1]));
    host.agent = None;
    host.nvml("1.bus", "60");
    host.nvml("0.field.145", "1");
    host.reboot("22222222-2222-2222-2222-222222222222", 1000);
    host.start(NO_SERVER);
    assert_eq!(host.await_check(1), format!("unfit: inspect_hardware: GPU {} row_remap (remap_failed)", GPUS[0]));
    host.agent = None;
    host.nvml("0.field.145", "0");
    host.nvml("0.uuid", "GPU-new");
    host.start(NO_SERVER);
    assert_eq!(host.await_check(0), "fit: 2 GPUs");
}

#[test]
fn an_empty_slot_and_a_shortfall_are_faults_that_an_operator_can_clear() {
    let mut host = Host::with_nvidia_gpus();
    host.settings += "expected_gpus = 2";
    host.start(NO_SERVER);
    host.nvml("count", "1");
    fs::rename(host.path(&format!("sys/bus/pci/devices/{}", GPUS[1])), host.path("removed")).unwrap();
    assert!(host.await_check(1).contains(GPUS[1]));
    assert!(error_line(&mut host.command(&["check", "--clear", "GPU-9"])).contains("no GPU \"GPU-9\""));
    stdout(&mut host.command(&["check", "--clear", "GPU-1"]));
    eventually("the shortfall", || (host.check().1 == "unfit: reboot_node: gpu_lost (gpu_shortfall)").then_some(()));
    stdout(&mut host.command(&["check", "--clear"]));
    assert_eq!(host.await_check(0), "fit: 1 GPU");
}

#[test]
fn a_clearance_reaches_the_node_and_spares_a_later_fault() {
    let server = Server::start(&[]);
    let mut host = started(&server.url);
    host.nvml("0.field.145", "1");
    host.await_check(1);
    await_fault(&server, "code", "remap_failed");
    stdout(&mut server.command(&["clear", "n1"]));
    assert_eq!(host.await_check(0), "fit: 2 GPUs");

    host.nvml("1.field.145", "1");
    host.await_check(1);
    // A new stream is given the clearance again, and the second state shows that its first answer has come.
    host.agent = None;
    host.start(&server.url);
    for _ in 0..2 {
        let now = Time::now();
        let is_newer =
            format!("SELECT count() FROM heartbeats WHERE heard_at > fromUnixTimestamp64Micro({})", now.micros());
        eventually("a heartbeat", || (server.sql(&is_newer).unwrap().trim() != "0").then_some(()));
    }
    let expected = format!("unfit: inspect_hardware: GPU {} row_remap (remap_failed)", GPUS[1]);
    assert_eq!(host.check(), (1, expected), "{}", fs::read_to_string(host.path("state/status.json")).unwrap());
}

#[test]
fn the_drivers_recovery_action_comes_and_goes() {
    let host = started(NO_SERVER);
    host.nvml("0.field.144", "1");
    eventually("a need that can wait", || host.check().1.contains("when convenient, reset_gpu").then_some(()));
    assert_eq!(host.check().0, 0);
    host.nvml("0.field.230", "2");
    assert!(host.await_check(1).starts_with("unfit: reboot_node"));
    host.await_state("the need", |state| state.gpus[0].recovery_action() == Action::RebootNode);
    host.nvml("0.field.230", "0");
    host.nvml("0.field.144", "0");
    host.await_state("a clean bill", |state| state.gpus[0].recovery_action() == Action::None);
    assert_eq!(host.check(), (0, "fit: 2 GPUs".into()));
}

#[test]
fn an_upgrade_is_neither_blocked_nor_a_loss_and_is_noticed() {
    let server = Server::start(&[]);
    let host = started(&server.url);
    host.await_polls();
    assert!(host.nvml_calls("shutdown") >= 2, "an idle node's driver is let go between polls");

    host.nvml("0.pids", "4242");
    host.await_polls();
    let attachments = host.nvml_calls("init");
    host.await_polls();
    assert_eq!(host.nvml_calls("init"), attachments, "a busy node's driver is held, for its events");
    eventually("the node to be known", || server.json(&["nodes"]).pop());
    stdout(&mut server.command(&["maintenance", "n1", "--for", "1h"]));
    host.await_source("nvml", "absent", "maintenance");
    assert_eq!((probes(&host), host.nvml_calls("shutdown")), (0, attachments));
    host.load_driver("575.57.08");
    host.await_state("the new driver", |state| state.driver_version == "575.57.08");
    assert_eq!(host.nvml_calls("init"), attachments);

    fs::remove_dir_all(host.path("sys/module/nvidia")).unwrap();
    stdout(&mut server.command(&["maintenance", "n1", "--end"]));
    let state = host.await_source("nvml", "absent", "not loaded");
    assert_eq!((state.gpu_count, &*state.driver_version, host.nvml_calls("init")), (Some(2), "", attachments));
    host.load_driver("580.65.06");
    assert_eq!(host.await_source("nvml", "active", "2 GPUs").driver_version, "580.65.06");
    host.nvml("event", &format!("0 {XID_EVENT} 31 5"));
    let fault = await_fault(&server, "xid", 31);
    assert_eq!([&fault["driver_version"], &fault["details"]["gpu_instance"]], ["580.65.06", "5"]);
    assert_eq!(stored(&server, "kind"), ["illegal_address"]);
}

#[test]
fn a_job_that_prints_an_xid_condemns_nothing() {
    let server = Server::start(&[]);
    let host = started(&server.url);
    let lost = "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.\n";
    append(
        &host.path("logs/slurm-5.out"),
        &format!("{lost}RuntimeError: CUDA error: uncorrectable ECC error encountered\n"),
    );
    await_fault(&server, "kind", "ecc_uncorrectable");
    host.await_polls();
    assert_eq!(host.check(), (0, "fit: 2 GPUs".into()));
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn an_xid_that_both_the_kernel_and_nvml_report_is_one_fault() {
    let server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    let mut journal = Journal::create(&host.path("journal"));
    journal.kernel("Linux version 6.8.0-test");
    host.start(&server.url);
    host.await_source("journal", "active", "");

    journal.kernel("NVRM: Xid (PCI:0000:3b:00): 48, pid=7, name=train, An uncorrectable double bit error was detected");
    host.nvml("event", &format!("0 {XID_EVENT} 48"));
    host.nvml("0.ecc", "9 2");
    assert_eq!(host.await_check(1), format!("unfit: reset_gpu: GPU {} ecc_uncorrectable (Xid 48)", GPUS[0]));
    host.await_polls();
    // Faults leave the node in order, so this one marks the end of those that the kernel's line silenced.
    host.nvml("event", &format!("1 {XID_EVENT} 8"));
    await_fault(&server, "xid", 8);
    assert_eq!(stored(&server, "xid"), ["48", "8"]);
    let fault = await_fault(&server, "xid", 48);
    assert_eq!([&fault["source"], &fault["gpu_uuid"], &fault["gpu_model"]], ["kernel", "GPU-0", "NVIDIA H100"]);
    assert_eq!((&fault["count"], &fault["driver_version"]), (&1.into(), &"570.86.15".into()));

    journal.kernel(
        "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)",
    );
    host.await_check(0);
}
