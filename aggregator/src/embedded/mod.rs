//! The private ClickHouse that an aggregator runs when it is given none.

mod fetch;
pub mod host;
mod locate;
mod settings;
mod supervise;

pub use fetch::fetch;
pub use locate::Program;
pub use supervise::Embedded;

use std::path::PathBuf;

const LIBRARY: &str = "libchdb.so";

/// The `[engine]` table of the configuration.
#[derive(Debug, Clone, serde::Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct EngineConfig {
    /// A libchdb library or a `clickhouse` binary, in place of a search.
    pub path: Option<PathBuf>,
    /// Whether the pinned library may be fetched when none is installed.
    pub download: bool,
    /// Its HTTP port on loopback. Zero picks a free one at each start.
    pub port: u16,
    /// The cap on its memory, past which a query fails.
    pub memory_mib: u32,
}

impl Default for EngineConfig {
    fn default() -> Self {
        Self { path: None, download: true, port: 0, memory_mib: 4096 }
    }
}
