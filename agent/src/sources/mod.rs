//! Everything that looks at the outside world. Each source has a thread of its own, and can hang alone.

pub mod access;
mod attribution;
pub mod devices;
pub mod files;
pub mod host;
pub mod journal;
pub mod local_socket;
pub mod processes;
mod stream;
