//! A GPU's page and its report for the vendor, which follow the board.

use serde_json::{Value, json};

use super::{ago, page};
use crate::support::Server;

const PCI: &str = "0000:3b:00.0";

fn node(minutes: u64, board: &str, driver: &str) -> Value {
    let gpus =
        json!([{"pci": PCI, "uuid": format!("GPU-{board}"), "serial": format!("SERIAL-{board}"), "model": "H100"}]);
    json!({"type": "node", "time": ago(minutes), "node": "n1", "boot_id": minutes.to_string(), "driver_version": driver, "gpus": gpus})
}

/// As the kernel logs it, with no UUID.
fn xid(minutes: u64, xid: u32, kind: &str) -> Value {
    json!({"type": "fault", "time": ago(minutes), "node": "n1", "source": "kernel", "pci": PCI, "xid": xid, "kind": kind,
        "excerpt": format!("NVRM: Xid (PCI:0000:3b:00): {xid}, at minute {minutes}")})
}

fn reading(minutes: u64, board: &str, errors: u64) -> Value {
    json!({"type": "reading", "time": ago(minutes), "node": "n1", "pci": PCI, "gpu_uuid": format!("GPU-{board}"), "ecc_uncorrectable": errors})
}

#[test]
fn the_decisive_fault_outlasts_a_late_agent_later_noise_a_reboot_and_a_swap() {
    let server = Server::start(&[]);
    server.import_lines([xid(5000, 48, "ecc_uncorrectable"), node(4990, "old", "550.54.15"), reading(4900, "old", 2)]);
    page(&server, "/gpus/GPU-old/report", &["48, at minute 5000", "!no fault", "Installed"]);

    let noise = (0..25).map(|it| xid(4800 - it, 92, "ecc_correctable"));
    server.import_lines(noise.chain([node(4000, "old", "550.54.15"), reading(3900, "old", 0)]));
    let report =
        page(&server, "/gpus/GPU-old/report", &["2 at its highest, and 0 since", "25 faults", "22 not quoted"]);
    assert!(report.find("48, at minute 5000").unwrap() < report.find("Xid 92").unwrap(), "{report}");

    server.import_lines([node(3000, "spare", "570.86.15"), xid(2000, 63, "row_remap")]);
    let pulled = ["48, at minute 5000", "Removed from", "550.54.15", "!Installed", "!570.86.15", "!Xid 63"];
    page(&server, "/gpus/GPU-old/report", &pulled);
    page(&server, "/gpus/GPU-spare/report", &["Installed", "Xid 63", "!Xid 48", "!550.54.15"]);
    page(&server, "/gpus/GPU-old", &["Last seen in", "Its successor", "!570.86.15"]);
    let report = page(&server, "/nodes/n1/report", &[]);
    let places = ["SERIAL-old", "Xid 48", "SERIAL-spare", "Xid 63"].map(|part| report.find(part).expect(part));
    assert!(places.is_sorted(), "{report}");
}

#[test]
fn a_counters_total_is_the_same_for_every_period() {
    let server = Server::start(&[]);
    server.import_lines([node(5000, "a", "550"), reading(4000, "a", 711), reading(200, "a", 733)]);
    for since in ["1h", "24h", "7d"] {
        let shown = page(&server, &format!("/gpus/GPU-a?since={since}"), &[]);
        let counters = shown.split_once("Total").unwrap().1;
        assert!(counters.contains(">733<"), "{since}: {counters}");
    }
}
