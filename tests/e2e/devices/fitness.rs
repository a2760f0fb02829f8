//! What `check` says of each polled state, beside the like state for which it says the opposite.

use std::{fs, thread};

use super::{
    amd,
    host::{GPUS, Host, NO_SERVER, slot},
};
use crate::support::eventually;

const FIT: &str = "fit: 2 GPUs";
const NO_PERMISSION: &str = "error 4";

/// A file of the host's, what it holds on a fit node, what it holds on an unfit one, and what that one needs.
type Case = (String, &'static str, &'static str, &'static str, &'static str);

/// The cases mostly wait, so they share the time.
fn judge(cases: Vec<Case>, gpu: &str, host: impl Fn() -> Host + Sync) {
    thread::scope(|scope| {
        for cases in cases.chunks(2) {
            let host = &host;
            scope.spawn(move || {
                let mut host = host();
                cases.iter().for_each(|(file, fit, ..)| host.write(file, fit));
                host.start(NO_SERVER);
                for (file, fit, unfit, action, reason) in cases {
                    host.write(file, fit);
                    host.await_polls();
                    host.await_answer(0, FIT);
                    host.write(file, unfit);
                    host.await_answer(1, &format!("unfit: {action}: GPU {gpu} {reason}"));
                    host.write(file, fit);
                    if *fit == NO_PERMISSION {
                        host.command(&["check", "--clear", "3B:00.0"]).output().unwrap();
                        assert_eq!(host.check(), (0, FIT.into()));
                    }
                }
            });
        }
    });
}

#[test]
fn nvidias_states_drain_as_the_driver_means_them() {
    let nvml = |name: &str| format!("nvml/0.{name}");
    let cases = vec![
        (nvml("field.230"), "3", "1", "reset_gpu", "gpu_reset (reset_required)"),
        (nvml("field.230"), "5", "7", "reboot_node", "gpu_reset (reboot_required)"),
        (nvml("field.230"), "0", "6", "reset_gpu", "gpu_reset (reset_required)"),
        // The fabric's state, status, health mask and, from R580, its summary.
        (nvml("fabric"), "3 0 2", "3 0 1", "reset_gpu", "interconnect (fabric_degraded)"),
        (nvml("fabric"), "3 0 0 1", "3 0 0 2", "reset_gpu", "interconnect (fabric_unhealthy)"),
        (nvml("fabric"), "3 0 0 0", "3 0 0 3", "reset_gpu", "interconnect (fabric_degraded)"),
        (nvml("fabric"), "3 0 0", "1 0 0", "reboot_node", "interconnect (fabric_manager_down)"),
        (nvml("fabric"), "3 0 0", "2 0 0", "reboot_node", "interconnect (fabric_manager_down)"),
        (slot(GPUS[0], "/current_link_width"), "16", "4", "inspect_hardware", "pcie_error (pcie_link_narrow)"),
        (nvml("sram_threshold"), NO_PERMISSION, "1", "inspect_hardware", "ecc_uncorrectable (sram_threshold_exceeded)"),
    ];
    judge(cases, GPUS[0], || {
        let host = Host::with_nvidia_gpus();
        host.nvml("0.pids", "4242");
        host
    });
}

#[test]
fn a_narrow_link_while_idle_or_in_a_narrow_slot_and_having_no_fabric_are_no_faults() {
    let mut host = Host::with_nvidia_gpus();
    host.nvml("0.fabric", "0 0 0");
    host.write(&slot(GPUS[0], "/current_link_width"), "4");
    host.write(&slot(GPUS[1], "/current_link_width"), "8");
    host.write(&slot(GPUS[1], "/../max_link_width"), "8");
    host.nvml("1.pids", "4242");
    host.start(NO_SERVER);
    host.await_polls();
    assert_eq!(host.check(), (0, FIT.into()));
}

#[test]
fn a_gpu_that_is_away_for_two_polls_is_unknown_and_for_three_unfit() {
    let doubt = format!("unknown: GPU {} gpu_missing, not yet confirmed", GPUS[1]);
    let mut host = Host::with_nvidia_gpus();
    host.start(NO_SERVER);
    host.allow_polls(0);
    // The bus is read before the poll that is held up.
    host.write(&slot(GPUS[1], "/config"), [0xff; 64]);
    host.allow_polls(1);
    host.write(&slot(GPUS[1], "/config"), "a live device");
    host.allow_polls(1);
    host.await_answer(3, &doubt);
    host.allow_polls(1);
    host.await_answer(0, FIT);

    host.nvml("count", "1");
    host.allow_polls(2);
    host.await_answer(3, &doubt);
    host.allow_polls(1);
    host.await_answer(1, &format!("unfit: reboot_node: GPU {} gpu_lost (gpu_missing)", GPUS[1]));

    host.reboot("2", 60);
    fs::remove_file(host.path(&slot(GPUS[1], ""))).unwrap();
    host.nvml("polls", &(host.nvml_calls("poll") + 1).to_string());
    host.start(NO_SERVER);
    assert_eq!(host.check(), (3, doubt));
}

#[test]
fn a_gpu_without_a_driver_is_unfit_unless_it_is_a_guests_and_no_driver_at_all_is_unknown() {
    let mut host = Host::with_nvidia_gpus();
    host.nvml("count", "1");
    host.bind(GPUS[1], Some("vfio-pci"));
    host.start(NO_SERVER);
    host.await_polls();
    assert_eq!(host.check(), (0, "fit: 1 GPU".into()));
    host.bind(GPUS[1], None);
    host.await_answer(1, &format!("unfit: reboot_node: GPU {} init_failure (gpu_unbound)", GPUS[1]));

    let mut host = Host::with_nvidia_gpus();
    GPUS.iter().for_each(|pci| host.bind(pci, None));
    fs::remove_dir_all(host.path("sys/module/nvidia")).unwrap();
    host.start(NO_SERVER);
    assert_eq!(host.check(), (3, "unknown: the nvidia driver is not loaded for 2 NVIDIA GPUs".into()));
}

#[test]
fn a_gpu_node_is_unknown_until_it_has_a_journal() {
    let mut host = Host::with_nvidia_gpus();
    fs::remove_file(host.path("journal/idle.journal")).unwrap();
    host.start(NO_SERVER);
    assert!(matches!(host.check(), (3, line) if line.starts_with("unknown: the kernel's log is not read")));
    host.write("journal/idle.journal", "");
    host.await_answer(0, FIT);
}

#[test]
fn before_hopper_fabric_manager_must_be_seen_to_run_beside_nvswitches() {
    let mut host = Host::with_nvidia_gpus();
    host.plug_in("0000:07:00.0", "0x10de", "0x068000", "nvidia-nvswitch");
    host.write("proc/2/comm", "kthreadd\n");
    host.write("proc/900/stat", "900 (nv-fabricmanage) S 1 900 900 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1 0 250");
    host.start(NO_SERVER);
    host.await_polls();
    assert_eq!(host.check(), (0, FIT.into()));
    fs::remove_dir_all(host.path("proc/900")).unwrap();
    host.await_answer(
        1,
        &format!("unfit: reboot_node: GPU {} interconnect (fabric_manager_down), and 1 more", GPUS[0]),
    );
}

#[test]
fn an_nvlink_event_alone_warns_and_the_driver_is_let_go_for_a_reset() {
    let mut host = Host::with_nvidia_gpus();
    host.nvml("1.pids", "4242");
    host.nvml("0.field.230", "error 3");
    host.start(NO_SERVER);
    host.nvml("event", "0 8 145");
    eventually("the event's fault", || {
        fs::read_to_string(host.path("state/host.json")).ok().filter(|saved| saved.contains("\"xid\":145"))
    });
    host.await_polls();
    assert_eq!((host.check(), host.nvml_calls("shutdown")), ((0, FIT.into()), 0));

    host.nvml("event", "0 8 119");
    host.await_answer(1, &format!("unfit: reset_gpu: GPU {} firmware_error (Xid 119)", GPUS[0]));
    eventually("a poll that lets go", || (host.nvml_calls("shutdown") >= 2).then_some(()));
    // This driver does not announce `nvidia-smi -r`.
    host.nvml("0.ecc", "0 0");
    host.await_answer(0, FIT);
}

#[test]
fn mi300s_counters_are_read_and_deferred_errors_only_warn() {
    let mut host = amd::host_with_amd_gpus();
    let count = |host: &Host, counts: &str| host.write(&amd::attribute(1, "ras/aca_umc"), counts);
    fs::remove_file(host.path(&amd::attribute(1, "ras/umc_err_count"))).unwrap();
    count(&host, "ue: 0\nce: 0\nde: 0\n");
    host.start(NO_SERVER);
    count(&host, "ue: 0\nce: 0\nde: 1\n");
    let is_reported = |saved: &String| saved.contains(r#""told":[{"#) && saved.contains(r#""code":"ras_umc_deferred""#);
    eventually("the deferred error", || fs::read_to_string(host.path("state/host.json")).ok().filter(is_reported));
    assert_eq!(host.check(), (0, FIT.into()));
    count(&host, "ue: 1\nce: 0\nde: 1\n");
    host.await_answer(1, &format!("unfit: reset_gpu: GPU {} ecc_uncorrectable (ras_umc_uncorrectable)", amd::GPUS[1]));
}
