//! Faultline's node daemon, in the order that data flows.
//!
//! ```text
//! sources                     pipeline                   delivery
//! journal ──────┐
//! files ────────┤
//! devices ──────┼─ node (one pure model, one lock) ─ privacy ─ spool ─ uplink
//! host ─────────┤
//! processes ────┤
//! local socket ─┘
//! ```
//!
//! `daemon` starts the threads, and reports the node's state. A source that reads text runs its own detectors,
//! and commits their faults together with its checkpoint.

mod config;
mod daemon;
mod delivery;
pub mod node;
mod pipeline;
mod sources;
mod workers;

pub use self::{
    config::{Config, HoldDriver, HostConfig, SYSTEM_STATE_DIR, default_state_dir},
    daemon::{Agent, local},
    delivery::privacy::PrivacyConfig,
    node::Status,
};
