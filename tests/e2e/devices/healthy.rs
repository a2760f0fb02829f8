//! Ordinary nodes through a reset, a driver upgrade and a reboot, with their everyday noise.

use std::{
    fs,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use faultline_model::needs::Fitness;

use super::{
    amd,
    host::{Host, NO_SERVER, slot},
};
use crate::support::{Journal, eventually};

const NOISE: [&str; 8] = [
    "Linux version 6.8.0-test",
    "mce: [Hardware Error]: Machine check events logged",
    "EDAC MC0: 1 CE memory read error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0 (channel:1 slot:0 page:0x1a2b offset:0x0 grain:32)",
    "pcieport 0000:00:01.0: PCIe Bus Error: severity=Correctable, type=Physical Layer, (Receiver ID)",
    "mlx5_core 0000:19:00.0: Port module event: module 0, Cable unplugged",
    "mlx5_core 0000:19:00.0 ens1np0: Link down",
    "nvme nvme0: I/O tag 12 (100c) QID 3 timeout, completion polled",
    "I/O error, dev loop3, sector 0 op 0x0:(READ) flags 0x80700 phys_seg 1 prio class 0",
];

/// Lives through `story`, which fails if the node is unfit at any moment of it.
fn never_unfit(mut host: Host, story: impl FnOnce(&mut Host, &mut Journal)) {
    for (device, state, physical) in [("mlx5_0", "4: ACTIVE", "5: LinkUp"), ("mlx5_1", "1: DOWN", "3: Disabled")] {
        for (name, text) in
            [("state", state), ("phys_state", physical), ("link_layer", "InfiniBand"), ("rate", "400 Gb/sec (4X NDR)")]
        {
            host.write(&format!("sys/class/infiniband/{device}/ports/1/{name}"), format!("{text}\n"));
        }
    }
    let (mut journal, state_dir) = (host.journal(), host.path("state"));
    NOISE.iter().for_each(|line| journal.kernel(line));
    let (running, ended) = mpsc::channel::<()>();
    let watcher = thread::spawn(move || {
        while ended.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
            let answer = faultline_agent::local::status(&state_dir).map(|status| status.fitness());
            assert!(!matches!(answer, Ok((Fitness::Unfit, _))), "{answer:?}");
        }
    });
    story(&mut host, &mut journal);
    drop(running);
    watcher.join().unwrap();
}

fn reboot(host: &mut Host, journal: &mut Journal) {
    journal.boot_id = "2".repeat(32);
    host.reboot(&journal.boot_id, 40);
    NOISE.iter().for_each(|line| journal.kernel(line));
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn an_h100_node_is_never_unfit_and_is_fit_after_each() {
    const FIT: &str = "fit: 8 GPUs";
    let gpus = || (0..8).map(|index| format!("0000:{:x}:00.0", 0x3b + index));
    let all =
        |host: &Host, name: &str, answer: &str| (0..8).for_each(|gpu| host.nvml(&format!("{gpu}.{name}"), answer));
    // The GPUs wait for Fabric Manager for many polls.
    let join_fabric = |host: &Host| {
        (0..2).for_each(|_| host.await_polls());
        assert_eq!(host.check().0, 3);
        all(host, "fabric", "3 0 170");
        host.await_answer(0, FIT);
    };
    let host = Host::with_nvidia(8);
    (7..11).for_each(|bus| host.plug_in(&format!("0000:{bus:02x}:00.0"), "0x10de", "0x068000", "nvidia-nvswitch"));
    all(&host, "fabric", "3 0 170");
    all(&host, "sram_threshold", "error 4");
    host.write(&slot("0000:3c:00.0", "/current_link_width"), "8");
    never_unfit(host, |host, journal| {
        journal.kernel("NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  570.86.15  Release Build");
        journal.kernel(
            "nvidia-nvswitch0: SXid (PCI:0000:07:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error (First)",
        );
        journal.kernel("NVRM: Xid (PCI:0000:3d:00): 31, pid=7, name=train, Ch 00000008, intr 00000000. MMU Fault");
        journal.kernel("NVRM: GPU0 _kgspRpcRecvPoll: GSP RM heartbeat timed out");
        host.start(NO_SERVER);
        host.await_answer(0, FIT);

        host.allow_polls(0);
        host.nvml("count", "7");
        host.allow_polls(2);
        for (name, answer) in [("count", "8"), ("7.ecc", "0 0"), ("7.pcie_replays", "0"), ("7.fabric", "2 0 0")] {
            host.nvml(name, answer);
        }
        fs::remove_file(host.path("nvml/polls")).unwrap();
        join_fabric(host);

        host.nvml("driver", "error 18");
        host.await_source("nvml", "failed", "different versions");
        host.write("sys/module/nvidia/initstate", "going\n");
        gpus().for_each(|pci| host.bind(&pci, None));
        fs::remove_dir_all(host.path("sys/module/nvidia")).unwrap();
        journal.kernel("nvidia-nvlink: Unregistered Nvlink Core, major device number 234");
        host.await_answer(3, "unknown: the nvidia driver is not loaded for 8 NVIDIA GPUs");
        host.write("sys/module/nvidia/initstate", "coming\n");
        host.load_driver("580.65.06");
        all(host, "fabric", "1 0 0");
        all(host, "ecc", "0 0");
        gpus().for_each(|pci| host.bind(&pci, Some("nvidia")));
        journal.kernel("NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build");
        host.write("sys/module/nvidia/initstate", "live\n");
        join_fabric(host);

        reboot(host, journal);
        all(host, "fabric", "2 0 0");
        host.start(NO_SERVER);
        join_fabric(host);
    });
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn an_mi300_node_is_never_unfit_and_is_fit_after_each() {
    const FIT: &str = "fit: 2 GPUs";
    const UNLOADED: &str = "unknown: the amdgpu driver is not loaded for 2 AMD GPUs";
    let line = |gpu: usize, text: &str| format!("amdgpu {}: amdgpu: {text}", amd::GPUS[gpu]);
    let count = |host: &Host, text: &str| (0..2).for_each(|gpu| host.write(&amd::attribute(gpu, "ras/aca_umc"), text));
    let load = |host: &Host, journal: &mut Journal| {
        host.await_answer(3, UNLOADED);
        count(host, "ue: 0\nce: 0\nde: 0\n");
        for (gpu, pci) in amd::GPUS.iter().enumerate() {
            journal.kernel(&line(gpu, "RAS INFO: ras initialized successfully, hardware ability[7f7f] ras_mask[7f7f]"));
            journal.kernel(&line(gpu, "SECUREDISPLAY: securedisplay ta ucode is not available"));
            host.bind(pci, Some("amdgpu"));
        }
        host.write("sys/module/amdgpu/initstate", "live\n");
        host.await_answer(0, FIT);
    };
    let unload = |host: &Host| {
        host.write("sys/module/amdgpu/initstate", "coming\n");
        amd::GPUS.iter().for_each(|pci| host.bind(pci, None));
    };
    let host = amd::host_with_amd_gpus();
    for gpu in 0..2 {
        host.write(&amd::attribute(gpu, "class"), "0x120000\n");
        host.write(&amd::attribute(gpu, "product_name"), "AMD Instinct MI300X\n");
        fs::remove_file(host.path(&amd::attribute(gpu, "ras/umc_err_count"))).unwrap();
    }
    count(&host, "ue: 0\nce: 3\nde: 0\n");
    never_unfit(host, |host, journal| {
        journal.kernel(&line(0, "1 new correctable hardware errors detected in umc block"));
        journal.kernel(&line(1, "1 new deferred hardware errors detected in umc block"));
        journal.kernel("amdgpu: Runlist is getting oversubscribed. Expect reduced ROCm performance.");
        host.start(NO_SERVER);
        host.await_answer(0, FIT);

        // The whole hive resets.
        journal.kernel(&line(0, "GPU reset begin!"));
        (0..2).for_each(|gpu| journal.kernel(&line(gpu, "GPU mode1 reset")));
        count(host, "Query currently inaccessible\n");
        host.await_check(3);
        (0..2).for_each(|gpu| journal.kernel(&line(gpu, "GPU reset succeeded, trying to resume")));
        (0..2).for_each(|gpu| journal.kernel(&line(gpu, "GPU reset(1) succeeded!")));
        count(host, "ue: 0\nce: 4\nde: 1\n");
        host.write(&amd::attribute(1, "ras/aca_umc"), "ue: 1\nce: 4\nde: 1\n");
        eventually("the rises to be judged", || {
            let saved = fs::read_to_string(host.path("state/host.json")).ok()?;
            (saved.contains(r#""ras_umc_uncorrectable":1"#) && saved.contains(r#""waiting":[]"#)).then_some(())
        });
        host.await_answer(0, FIT);

        unload(host);
        host.write("sys/module/amdgpu/version", "6.12.12\n");
        load(host, journal);
        host.await_state("the new driver", |state| state.driver_version == "6.12.12");

        reboot(host, journal);
        unload(host);
        host.start(NO_SERVER);
        load(host, journal);
    });
}
