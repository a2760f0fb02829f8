//! The fabric's ports and the memory controllers, in a made-up /sys.

use std::{fs, os::unix::fs::symlink};

use super::host::{Host, NO_SERVER, await_fault, await_status, firing};
use crate::support::{Server, eventually, stdout};

const FIT: &str = "fit: 2 GPUs";

fn port(adapter: &str, file: &str) -> String {
    format!("sys/class/infiniband/{adapter}/ports/1/{file}")
}

pub fn plug_in_adapter(host: &Host, name: &str, pci: &str, driver: &str, is_cabled: bool) {
    host.plug_in(pci, "0x15b3", "0x020700", driver);
    let adapter = format!("sys/class/infiniband/{name}");
    let guid = format!("a088:c203:0000:00{}", &pci[5..7]);
    for (file, text) in [("node_guid", &*guid), ("board_id", "MT_0000000838"), ("fw_ver", "28.39.1002")] {
        host.write(&format!("{adapter}/{file}"), format!("{text}\n"));
    }
    symlink(format!("../../../bus/pci/devices/{pci}"), host.path(&format!("{adapter}/device"))).unwrap();
    let (state, rate) =
        if is_cabled { ("4: ACTIVE", "400 Gb/sec (4X NDR)") } else { ("1: DOWN", "10 Gb/sec (4X SDR)") };
    let counters = [("counters/link_downed", "2"), ("counters/symbol_error", "900")];
    for (file, text) in [("state", state), ("rate", rate), ("link_layer", "InfiniBand")].into_iter().chain(counters) {
        host.write(&port(name, file), format!("{text}\n"));
    }
}

#[test]
fn a_ports_trouble_shows_everywhere_and_one_that_was_never_cabled_nowhere() {
    let server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    for (index, is_cabled) in [true, true, false].into_iter().enumerate() {
        plug_in_adapter(&host, &format!("mlx5_{index}"), &format!("0000:9{index}:00.0"), "mlx5_core", is_cabled);
    }
    host.nvml("0.part", "692-2G520-0200-000");
    host.nvml("0.gsp", "570.86.15");
    host.start(&server.url);
    let state = host.await_source("host", "active", "2 of 3 fabric ports active");
    let attributes = ["kernel", "vbios", "board_part", "gsp_firmware", "nic_firmware"].map(|it| &state.attributes[it]);
    assert_eq!(attributes, ["6.8.0-test", "96.00.74.00.01", "692-2G520-0200-000", "570.86.15", "28.39.1002"]);
    await_status(&server, "n1", "healthy");

    for (file, bad, good, code) in [
        ("state", "1: DOWN", Some("4: ACTIVE"), "port_down"),
        ("state", "2: INIT", Some("4: ACTIVE"), "port_down"),
        ("rate", "200 Gb/sec (2X NDR)", Some("400 Gb/sec (4X NDR)"), "port_slow"),
        ("counters/symbol_error", "1021", None, "port_link_errors"),
        ("counters/link_downed", "5", None, "port_flapping"),
    ] {
        host.write(&port("mlx5_1", file), bad);
        host.await_answer(1, &format!("unfit: inspect_hardware: mlx5_1/1 network ({code})"));
        let fault = await_fault(&server, "code", code);
        assert_eq!([&fault["component"], &fault["kind"], &fault["blame"]], ["mlx5_1/1", "network", "hardware"]);
        eventually("the alert", || (firing(&server, "GpuNeedsAction", "component") == ["mlx5_1/1"]).then_some(()));
        assert!(await_status(&server, "n1", "needs_action").to_string().contains("mlx5_1/1"));
        match good {
            Some(good) => host.write(&port("mlx5_1", file), good),
            None => assert_eq!(stdout(&mut server.command(&["clear", "n1/mlx5_1/1"])), "Cleared mlx5_1/1 on n1.\n"),
        }
        host.await_answer(0, FIT);
        await_status(&server, "n1", "healthy");
    }
}

#[test]
fn efa_goes_by_its_carrier_and_a_virtual_function_is_left_out() {
    let mut host = Host::with_nvidia_gpus();
    plug_in_adapter(&host, "rdmap79s0", "0000:4f:00.0", "efa", true);
    plug_in_adapter(&host, "mlx5_9", "0000:99:00.0", "mlx5_core", true);
    host.write("sys/class/infiniband/mlx5_9/device/physfn", "");
    let carrier = "sys/class/infiniband/rdmap79s0/device/net/ens65/carrier";
    let unanswered = "sys/class/infiniband/rdmap79s0/hw_counters/no_completion_cmds";
    host.write(carrier, "1");
    host.write(unanswered, "4");
    host.start(NO_SERVER);
    host.await_source("host", "active", "1 of 1 fabric port active");
    fs::remove_dir_all(host.path("sys/class/infiniband/mlx5_9")).unwrap();
    host.write(carrier, "0");
    host.await_answer(1, "unfit: inspect_hardware: rdmap79s0/1 network (port_down)");
    host.write(carrier, "1");
    host.await_answer(0, FIT);
    host.write(unanswered, "5");
    host.await_answer(1, "unfit: inspect_hardware: rdmap79s0/1 network (port_link_errors)");
}

#[test]
fn a_dimm_is_named_when_its_count_rises_and_old_errors_are_a_baseline() {
    let mut host = Host::with_nvidia_gpus();
    let controller =
        |host: &Host, file: &str, text| host.write(&format!("sys/devices/system/edac/mc/mc0/{file}"), text);
    for (file, text) in [("dimm3/dimm_label", "DIMM_B2"), ("dimm3/dimm_ue_count", "1"), ("ue_count", "1")] {
        controller(&host, file, text);
    }
    host.start(NO_SERVER);
    host.await_source("host", "active", "EDAC's counts");
    host.await_polls();
    host.await_answer(0, FIT);
    controller(&host, "dimm3/dimm_ue_count", "2");
    controller(&host, "ue_count", "2");
    host.await_answer(1, "unfit: inspect_hardware: DIMM_B2 host_hardware (edac_uncorrected)");
}

#[test]
fn an_adapter_that_does_not_answer_makes_the_node_unknown() {
    let mut host = Host::bare();
    host.settings = "poll_deadline_seconds = 2".into();
    plug_in_adapter(&host, "mlx5_0", "0000:90:00.0", "mlx5_core", true);
    host.start(NO_SERVER);
    host.await_answer(0, "fit: 0 GPUs");
    // Opening a pipe with no writer blocks, as a read does when the firmware hangs.
    nix::unistd::mkfifo(&host.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    fs::rename(host.path("pipe"), host.path(&port("mlx5_0", "state"))).unwrap();
    host.await_answer(3, "unknown: host failed: a network adapter does not answer");
}
