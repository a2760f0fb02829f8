//! Runs the agent: its threads, its heartbeat, its state files and its metrics.

mod agent;
mod heartbeat;
pub mod local;
mod metrics;
mod state_files;
mod state_writer;

pub use self::agent::Agent;
