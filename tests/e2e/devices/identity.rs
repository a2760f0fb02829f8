//! The centre believes what a node knows of itself, and tells machines apart.

use std::{fs, process::Command};

use super::host::{GPUS, Host, NO_SERVER, await_status, firing, stored};
use crate::support::{Process, Server, append, eventually, faultline, stdout};

/// Has the driver ask for a reboot, which only a reboot or an operator's word takes back.
fn break_gpu(host: &Host, index: usize) {
    host.nvml(&format!("{index}.field.230"), "2");
    host.await_state("the need", |state| {
        state.needs.iter().flat_map(|list| &list.open).any(|it| it.pci == GPUS[index])
    });
}

fn await_firing(server: &Server, name: &str, label: &str, values: &[&str]) {
    eventually(&format!("{name} for {values:?}"), || (firing(server, name, label) == values).then_some(()));
}

fn start_as(host: &mut Host, name: &str, url: &str) {
    let arguments = host.agent_arguments(url);
    host.start_with(faultline().args(arguments).args(["--node", name]));
}

#[test]
fn a_restored_store_learns_the_needs_from_the_node_and_every_clearance_reaches_it() {
    let mut server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    host.start(&server.url);
    await_status(&server, "n1", "healthy");
    server.process.terminate();
    let backup = host.path("backup");
    stdout(Command::new("cp").arg("-a").args([&server.data_dir(), &backup]));
    server.restart();
    (0..2).for_each(|index| break_gpu(&host, index));
    await_firing(&server, "GpuNeedsAction", "pci", &GPUS);

    server.process.terminate();
    fs::remove_dir_all(server.data_dir()).unwrap();
    fs::rename(backup, server.data_dir()).unwrap();
    server.restart();
    eventually("the node's own word", || {
        let status = server.json(&["nodes"]).first()?["status"].clone();
        assert_ne!(status, "healthy");
        (status == "needs_action").then_some(())
    });
    await_firing(&server, "GpuNeedsAction", "pci", &GPUS);

    host.agent = None;
    for pci in GPUS {
        stdout(&mut server.command(&["clear", &format!("n1/{pci}")]));
    }
    server.restart();
    host.start(&server.url);
    host.await_answer(0, "fit: 2 GPUs");
    await_firing(&server, "GpuNeedsAction", "pci", &[]);
}

#[test]
fn what_check_calls_unknown_is_unknown_at_the_centre() {
    let server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    fs::remove_dir_all(host.path("sys/module/nvidia")).unwrap();
    host.start(&server.url);
    let reason = "the nvidia driver is not loaded for 2 NVIDIA GPUs";
    host.await_answer(3, &format!("unknown: {reason}"));
    eventually("the reason", || (await_status(&server, "n1", "unknown")["reason"] == reason).then_some(()));
    host.load_driver("570.86.15");
    await_status(&server, "n1", "healthy");
}

#[test]
fn two_machines_with_one_name_clash_and_keep_their_own_needs() {
    let server = Server::start(&[]);
    let (mut broken, mut twin) = (Host::with_nvidia_gpus(), Host::with_nvidia_gpus());
    broken.start(&server.url);
    break_gpu(&broken, 0);
    await_firing(&server, "GpuNeedsAction", "pci", &GPUS[..1]);
    twin.reboot("22222222-2222-2222-2222-222222222222", 1000);
    (0..2).for_each(|index| twin.nvml(&format!("{index}.uuid"), &format!("GPU-twin-{index}")));
    twin.start(&server.url);
    await_firing(&server, "NodeNameClash", "node", &["n1"]);
    twin.await_answer(0, "fit: 2 GPUs");
    assert_eq!(firing(&server, "GpuNeedsAction", "pci"), GPUS[..1]);
    await_status(&server, "n1", "needs_action");
}

#[test]
fn a_renamed_node_delivers_its_spool_and_keeps_its_needs() {
    let server = Server::start(&[]);
    let mut host = Host::with_nvidia_gpus();
    start_as(&mut host, "old", NO_SERVER);
    break_gpu(&host, 1);
    host.agent.as_mut().map(Process::terminate);
    start_as(&mut host, "new", &server.url);
    await_firing(&server, "GpuNeedsAction", "node", &["new"]);
    assert_eq!(stored(&server, "node"), ["new"]);
}

#[test]
fn clones_of_one_state_folder_keep_their_faults_apart() {
    let server = Server::start(&[]);
    let mut host = Host::bare();
    let (log, start) = (host.path("logs/job.out"), "RuntimeError: CUDA error: device-side assert triggered\n\n");
    append(&log, start);
    start_as(&mut host, "image", &server.url);
    eventually("the image's own fault", || (stored(&server, "node") == ["image"]).then_some(()));
    host.agent.as_mut().map(Process::terminate);
    stdout(Command::new("cp").arg("-a").args([host.path("state"), host.path("image")]));

    for (name, error) in [("a", "out of memory"), ("b", "an illegal instruction was encountered")] {
        fs::remove_dir_all(host.path("state")).unwrap();
        stdout(Command::new("cp").arg("-a").args([host.path("image"), host.path("state")]));
        // The same inode and the same offset on both.
        fs::write(&log, format!("{start}RuntimeError: CUDA error: {error}\n")).unwrap();
        host.reboot(&name.repeat(8), 1000);
        start_as(&mut host, name, &server.url);
        eventually("the clone's fault", || stored(&server, "node").contains(&name.to_owned()).then_some(()));
        host.agent.as_mut().map(Process::terminate);
    }
    assert_eq!(stored(&server, "kind"), ["device_assert", "illegal_instruction", "out_of_memory"]);
}
