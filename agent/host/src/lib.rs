//! What the agent, the helper, the probe and `run` share. The privileged helper links it, so it knows no faults.

pub mod files;
pub mod framing;
pub mod glob;
pub mod owner;
mod pattern;
pub mod pci;
pub mod process;
pub mod rotation;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// After one thread's panic, the others must still be able to finish.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn name() -> String {
    nix::unistd::gethostname().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}
