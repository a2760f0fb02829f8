//! Faultline's gRPC API, and the vocabulary that its agent and aggregator share.
//!
//! One set of types serves the wire, memory and JSON. In JSON an unknown value is left out,
//! an enumeration is its lower-case name, and a time is RFC 3339.

pub mod client;
mod codec;
pub mod files;
mod filter;
mod history;
pub mod limits;
mod names;
pub mod parse;
pub mod text;
mod time;
mod vocabulary;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/faultline.v1.rs"));
}

pub use generated::{history_event::Event, *};
pub use names::UnknownName;
pub use time::Time;

/// The encoded descriptors of the API, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
