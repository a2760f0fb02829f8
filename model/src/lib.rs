//! The decisions that the agent and the aggregator must make alike. Nothing here does I/O or reads a clock.

pub mod attributes;
mod facts;
pub mod kinds;
pub mod needs;
pub mod revision;
mod roles;
pub mod signals;
pub mod source;
mod subject;
mod trust;
pub mod xid;

pub use facts::Facts;
pub use kinds::KindExt;
pub use needs::Needs;
pub use roles::{is_echo, is_often_survived};
pub use subject::Subject;
pub use trust::{Trust, Trusted};
