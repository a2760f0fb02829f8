//! What `check` and `doctor` ask of the agent on their own node.

use std::{
    io::{self, ErrorKind},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use faultline_host::{framing, process};
use faultline_model::source::VENDORS;
use faultline_proto::{NodeState, Time};
use faultline_run::protocol::{self, PATIENCE, SOCKET_FILE};

use super::state_files::{self, STATUS};
use crate::{
    config::Config,
    node::Status,
    sources::{
        access::Access,
        devices::{self, bus},
        journal,
        local_socket::Request,
        processes,
    },
};

fn connect(state_dir: &Path) -> io::Result<()> {
    framing::connect(&state_dir.join(SOCKET_FILE)).map(drop)
}

/// Whether an agent is running with its state in this folder.
pub fn is_running(state_dir: &Path) -> bool {
    connect(state_dir).is_ok()
}

/// Gives the agent an operator's word that a GPU, or every GPU, is healthy.
pub fn clear(state_dir: &Path, gpu: &str) -> anyhow::Result<()> {
    connect(state_dir).with_context(|| format!("no agent is running with its state in {}", state_dir.display()))?;
    let asked = Time::now();
    protocol::ask(state_dir, &Request::Clear { gpu: gpu.into() })?;
    // A `check` that follows must not get the answer from before.
    let until = Instant::now() + PATIENCE;
    while Instant::now() < until && status(state_dir).is_ok_and(|status| status.state.at() <= asked) {
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// What the running agent last said, or why there is nothing to go by.
pub fn status(state_dir: &Path) -> Result<Status, String> {
    connect(state_dir).map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
            format!("no agent is running with its state in {}", state_dir.display())
        }
        _ => format!("cannot reach the agent in {}: {error}", state_dir.display()),
    })?;
    let status: Status = state_files::load(&state_dir.join(STATUS)).map_err(|error| match error.kind() {
        ErrorKind::NotFound => "the agent has not reported yet".to_owned(),
        _ => format!("cannot read the agent's {STATUS}: {error}"),
    })?;
    if Time::now() > status.stale_at {
        return Err(format!("the agent has not reported for {} s", Time::now().since(status.state.at()).as_secs()));
    }
    Ok(status)
}

/// Looks at the journal, the GPUs and the helper directly, for a node with no agent.
pub fn survey(config: &Config) -> anyhow::Result<Status> {
    let host = &config.host;
    host.validate()?;
    let mut state = NodeState { time: Some(Time::now()), ..NodeState::default() };
    state.kernel_release = process::kernel_release(&host.proc_root).unwrap_or_default();
    state.sources.push(journal::status(config.journal_dir.as_deref()));
    for vendor in VENDORS {
        let (source, poll) = devices::survey(host, vendor);
        if state.gpus.is_empty() && !poll.readings.is_empty() {
            let module = bus::module(&host.sys_root, &host.proc_root, vendor);
            state.driver_version = module.and_then(|module| module.version).or(poll.driver_version).unwrap_or_default();
        }
        state.sources.push(source);
        state.gpus.extend(poll.readings.into_iter().map(|reading| reading.gpu));
    }
    state.sources.push(crate::sources::host::look(&host.sys_root).status);
    let access = Access::new(host, &[])?;
    let helper = access.status();
    state.sources.extend([processes::status(host, access.sees_all(&helper)), helper]);
    Ok(Status { state, needs: Vec::new(), stale_at: Time::now() })
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_stuck_agents_last_word_is_not_believed() {
        let folder = tempfile::tempdir().unwrap();
        let _agent = UnixListener::bind(folder.path().join(SOCKET_FILE)).unwrap();
        let state = NodeState { time: Some(Time::now() - Duration::from_secs(100)), ..NodeState::default() };
        let stale = Status { state, needs: Vec::new(), stale_at: Time::now() - Duration::from_secs(10) };
        state_files::replace(folder.path(), STATUS, &state_files::encode(&stale).unwrap(), 0o644, false).unwrap();
        assert!(status(folder.path()).unwrap_err().starts_with("the agent has not reported for 1"));
    }
}
