//! GPUs, through NVML's stand-in, the real ROCm SMI and a made-up /sys.

mod agreement;
mod amd;
mod fitness;
mod healthy;
pub mod host;
mod identity;
mod kernel;
mod nvidia;
mod parts;
mod ports;
mod remote;

use host::{Host, NO_SERVER};

use crate::support::{error_line, faultline};

#[test]
fn a_node_with_no_gpu_says_so_and_has_no_answer_without_its_agent() {
    let mut host = Host::bare();
    assert!(matches!(host.check(), (3, line) if line.starts_with("unknown: no agent is running")));
    host.start(NO_SERVER);
    let (_, sources) = host.doctor();
    for (name, state) in [("agent", "active"), ("nvml", "absent"), ("rocm", "absent"), ("jobs", "active")] {
        assert!(sources.iter().any(|source| source["name"] == name && source["state"] == state), "{name}: {sources:?}");
    }
    host.await_state("a count of none", |state| state.gpu_count == Some(0));
    host.agent = None;
    assert!(matches!(host.check(), (3, line) if line.starts_with("unknown: no agent is running")));
}

#[test]
fn doctor_looks_for_itself_when_no_agent_runs() {
    let mut host = Host::with_nvidia_gpus();
    let [_, flag, file] = host.agent_arguments(NO_SERVER);
    let doctor = |host: &Host| {
        let output =
            faultline().args(["doctor", &flag, &file]).env("STAND_IN_NVML", host.path("nvml")).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let (_, text) = doctor(&host);
    assert!(["2 GPUs through NVML", "GPU-1", "570.86.15"].iter().all(|fact| text.contains(fact)), "{text}");

    host.settings = "nvml_library = '/no/such/library.so'".into();
    host.agent_arguments(NO_SERVER);
    let (code, text) = doctor(&host);
    assert_eq!(code, Some(1));
    assert!(text.contains("cannot load /no/such/library.so") && text.contains("Correct host.nvml_library"), "{text}");
}

#[test]
fn a_bad_setting_is_named() {
    let mut host = Host::bare();
    host.settings = "poll_deadline_seconds = -1".into();
    let line = error_line(faultline().args(host.agent_arguments(NO_SERVER)));
    assert!(line.contains("host.poll_deadline_seconds must be"), "{line}");
}
