//! The rules' state at one moment, from which history can be replayed.

use std::sync::Arc;

use faultline_proto::Time;
use serde::{Deserialize, Serialize};

use crate::engine::Engine;

/// The engine after every event before `time`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub(crate) time: Time,
    pub(crate) applied: usize,
    pub(crate) engine: Arc<Engine>,
}

impl Checkpoint {
    /// Names the code of the rules. Other code could have reached another state, so its checkpoints are of no use.
    pub const EDITION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("SOURCE_DIGEST"));

    pub fn time(&self) -> Time {
        self.time
    }

    /// How many events it spares a replay.
    pub fn events(&self) -> usize {
        self.applied
    }

    /// Rules that test other labels could have reached another state.
    pub fn tested_labels(&self) -> &[String] {
        self.engine.tested_labels()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        // Named, since the API's types leave out the fields that are empty.
        rmp_serde::to_vec_named(self).expect("MessagePack takes any key and value")
    }

    /// Reads what the same [`Self::EDITION`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        rmp_serde::from_slice(bytes).ok()
    }
}
