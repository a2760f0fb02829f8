//! NVML in another container.

use super::host::{Host, NO_SERVER};
use crate::support::{Process, faultline};

#[test]
fn a_listening_probe_is_used_while_it_answers_and_ends_when_its_library_is_stale() {
    let mut host = Host::with_nvidia_gpus();
    host.settings += &format!("nvml_socket = {:?}", host.path("nvml.sock"));
    let remote = Host::with_nvidia_gpus();
    remote.nvml("0.uuid", "GPU-remote");
    host.start(NO_SERVER);
    let await_uuid = |uuid: &str| host.await_state(uuid, |state| state.gpus.iter().any(|gpu| gpu.uuid == uuid));
    await_uuid("GPU-0");

    let mut command = faultline();
    command.args(["probe", "--listen"]).arg(host.path("nvml.sock")).env("STAND_IN_NVML", remote.path("nvml"));
    let mut listener = Process::spawn(&mut command);
    await_uuid("GPU-remote");
    remote.nvml("driver", "error 18");
    assert_eq!(listener.wait().code(), Some(2));
    assert!(listener.output().contains("no NVML that works"), "{}", listener.output());
    await_uuid("GPU-0");
}
