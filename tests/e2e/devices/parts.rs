//! The kernel's lines about the rest of the node: its adapters, drives, memory and shared filesystems.

use super::host::{Host, await_fault, firing, stored};
use crate::support::{Server, eventually, faultline, get, stdout};

const FIT: &str = "fit: 2 GPUs";
const ADAPTER: &str = "mlx5_core 0000:9e:00.0";

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_broken_part_is_named_by_check_nodes_the_page_and_the_metrics() {
    let server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    let mut journal = host.journal();
    for harmless in [
        &format!("{ADAPTER}: Port module event: module 0, Cable unplugged"),
        &format!("{ADAPTER}: mlx5_pcie_event:301:(pid 9): Detected insufficient power on the PCIe slot (27W)."),
        "EDAC MC0: 1 CE memory read error on DIMM_A1 (channel:1 slot:0 page:0x1a2b offset:0x0 grain:32)",
        "operation not supported error, dev nvme0n1, sector 8 op 0x9:(WRITE_ZEROES) flags 0x800",
        "I/O error, dev sr0, sector 0 op 0x0:(READ) flags 0x80700",
    ] {
        journal.kernel(harmless);
    }
    let arguments = host.agent_arguments(&server.url);
    host.start_with(faultline().args(arguments).args(["--metrics-listen", "127.0.0.1:0"]));
    let url = host.agent.as_mut().unwrap().wait_for_line("metrics are at").rsplit(' ').next().unwrap().to_owned();
    let all_say = |answer: &str, status: &str| {
        assert!(get(&url).1.contains(&format!("faultline_agent_fitness{{fitness=\"{answer}\"}} 1\n")));
        eventually(status, || (server.json(&["nodes"]).first()?["status"] == status).then_some(()));
    };
    host.await_answer(0, FIT);
    all_say("fit", "healthy");

    let sick = format!("{ADAPTER}: poll_health:803:(pid 0): device's health compromised - reached miss count");
    for (line, action, part, kind) in [
        (&*sick, "reboot_node", "0000:9e:00.0", "network"),
        ("efa 0000:4f:00.0 rdmap79s0: Admin queue is closed", "reboot_node", "0000:4f:00.0", "network"),
        ("critical medium error, dev nvme1n1, sector 8 op 0x0:(READ)", "inspect_hardware", "nvme1n1", "storage"),
        ("EDAC MC1: 1 UE memory read error on DIMM_B2 (page:0x2)", "inspect_hardware", "DIMM_B2", "host_hardware"),
    ] {
        journal.kernel(line);
        let answer = host.await_check(1);
        assert!(answer.starts_with(&format!("unfit: {action}: {part} {kind}")), "{answer}");
        all_say("unfit", "needs_action");
        let need = format!("needs{{part=\"{part}\",kind=\"{kind}\",action=\"{action}\",severity=\"critical\"}} 1\n");
        assert!(get(&url).1.contains(&need), "{}", get(&url).1);
        assert!(stdout(&mut server.command(&["nodes", "--json"])).contains(part));
        assert!(server.get("/nodes/n1").1.contains(part));
        if line == sick {
            journal.kernel(&format!("{ADAPTER}: mlx5_health_try_recover:343:(pid 9): health recovery succeeded"));
        } else {
            stdout(&mut host.command(&["check", "--clear", part]));
        }
        host.await_answer(0, FIT);
        all_say("fit", "healthy");
    }
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_shared_filesystems_outage_is_one_alert_and_drains_nobody() {
    let server = Server::start(&[]);
    let unmounted = |volume: &str| {
        format!("Error=MMFS_SYSTEM_UNMOUNT, ID=0x1, Tag=1: Unrecoverable file system operation error. Volume {volume}")
    };
    let mut nodes = ["n1", "n2"].map(|name| {
        let mut host = Host::with_nvidia_gpus();
        let mut journal = host.journal();
        let mut syslog = |uid: &str, message: &str| {
            let origin = [("_UID", uid), ("_PID", "900"), ("_EXE", "/usr/lpp/mmfs/bin/mmfsd"), ("MESSAGE", message)];
            journal.entry(&[&[("_TRANSPORT", "syslog"), ("SYSLOG_IDENTIFIER", "mmfs")], &origin[..]].concat());
        };
        syslog("1000", &unmounted("forged"));
        syslog("0", "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.");
        syslog("0", &unmounted("work"));
        journal.kernel("nfs: server files1 not responding, still trying");
        journal.kernel(
            "LustreError: 167-0: scratch-OST0003-osc-ffff88: This client was evicted by scratch-OST0003; in progress",
        );
        let arguments = host.agent_arguments(&server.url);
        host.start_with(faultline().args(arguments).args(["--node", name]));
        (host, journal)
    });
    eventually("both nodes' faults", || (stored(&server, "kind").len() == 10).then_some(()));
    eventually("an alert for each filesystem", || {
        (firing(&server, "SharedStorageFailing", "component") == ["files1", "scratch", "work"]).then_some(())
    });
    nodes.iter().for_each(|(host, _)| host.await_answer(0, FIT));
    eventually("healthy nodes", || {
        server.json(&["nodes"]).iter().all(|node| node["status"] == "healthy").then_some(())
    });
    assert_eq!(firing(&server, "GpuNeedsAction", "node"), [""; 0]);

    let mounted = "[I] Command: successful mount work";
    nodes[0].1.entry(&[("_UID", "0"), ("_EXE", "/usr/lpp/mmfs/bin/mmfsd"), ("MESSAGE", mounted)]);
    let recovered = await_fault(&server, "details/outcome", "succeeded");
    assert_eq!([&recovered["node"], &recovered["component"], &recovered["source"]], ["n1", "work", "kernel"]);
}
