//! The child process in which vendors' libraries run, since they can hang or crash.
//!
//! It reads a [`Request`] from standard input, and polls the GPUs then and at each further line.
//! It answers with a [`Message`] a line, and lets go of the driver when its input ends.

mod amdgpu;
mod nvidia_proc;
mod nvml;
mod protocol;
mod remote;
mod rocm;
mod supervisor;

use std::{
    fs::{File, TryLockError},
    io,
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use anyhow::Context;
use faultline_proto::Vendor;
use nix::sys::{
    resource::{Resource, setrlimit},
    signal::{Signal, raise},
};
pub use protocol::{Condition, Outcome, Reading, Request, Trouble, XidEvent};
use protocol::{Message, send};
pub use remote::listen;
pub use supervisor::{Poll, Supervisor};

/// How long a library gets to shut down once the agent has gone.
const TIME_TO_SHUT_DOWN: Duration = Duration::from_secs(2);

/// Is the probe, for the agent at the other end of standard input.
pub fn serve() -> anyhow::Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let request: Request = serde_json::from_str(&line).context("only `faultline agent` can start a probe")?;
    // A library that crashes at every poll must not fill the disk with cores.
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    let lock_file = request.lock_file.as_ref().and_then(|path| File::create(path).ok());
    if lock_file.as_ref().is_some_and(|file| !take_lock(file)) {
        send(&Message::Done(Outcome::Failed(Trouble::still_stuck())));
        return Ok(());
    }
    if remote::relay(&request) {
        return Ok(());
    }
    let polls = further_polls();
    match request.vendor {
        Vendor::Amd => send(&Message::Done(rocm::poll(&request))),
        _ => nvml::serve(&request, &polls),
    }
    Ok(())
}

/// Takes the lock that keeps a restarted agent from adding to a probe stuck in the driver. Fails if another has it.
fn take_lock(lock_file: &File) -> bool {
    for _ in 0..20 {
        if !matches!(lock_file.try_lock(), Err(TryLockError::WouldBlock)) {
            return true;
        }
        thread::sleep(Duration::from_millis(50));
    }
    false
}

fn further_polls() -> Receiver<()> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let _ = io::stdin().lines().map_while(Result::ok).try_for_each(|_| sender.send(()));
        drop(sender);
        thread::sleep(TIME_TO_SHUT_DOWN);
        // A library's exit handlers could hang too.
        let _ = raise(Signal::SIGKILL);
    });
    receiver
}
