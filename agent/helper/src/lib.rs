//! The privileged helper. It has no network, parses no log, and hands over only facts and read-only descriptors.
//!
//! An agent with no helper runs the same [`Inspector`] with its own rights.

mod container;
mod impersonate;
mod inspect;
mod libraries;
mod open;
pub mod protocol;
mod server;

use std::path::PathBuf;

pub use self::{
    container::Container,
    impersonate::missing_capabilities,
    inspect::{HET_GROUP_ID, Inspection, Inspector, Output, is_stepd_program},
    open::by_name as open_by_name,
    server::{Helper, Settings},
};

/// Where the host keeps what is inspected.
#[derive(Debug, Clone)]
pub struct Folders {
    pub proc_root: PathBuf,
    pub pod_log_dir: PathBuf,
    pub docker_container_dir: PathBuf,
}
