//! The agent's settings.

mod host;

use std::{
    collections::BTreeMap,
    env,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use faultline_proto::{
    client::{Credentials, DEFAULT_SERVER},
    limits,
};
use serde::Deserialize;

pub use self::host::{HoldDriver, HostConfig};
use crate::delivery::privacy::PrivacyConfig;

/// Where an agent that runs as root or as a service keeps its state.
pub const SYSTEM_STATE_DIR: &str = "/var/lib/faultline-agent";

/// The agent's configuration file. docs/reference/settings.md is made from these comments.
#[derive(Debug, Clone, PartialEq, Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The aggregators. One is picked at random, and the next when it fails.
    pub servers: Vec<String>,
    /// This node's name, of up to 253 bytes with no spaces. By default it is the host's.
    pub node: Option<String>,
    /// Holds the spool, and the socket and status for `run` and `check`. By default it is systemd's `StateDirectory`,
    /// or `/var/lib/faultline-agent` for root, or `~/.local/state/faultline/agent`.
    pub state_dir: Option<PathBuf>,
    /// Patterns of logs to follow, beside those that running jobs write. The helper reads them too.
    pub watch: Vec<String>,
    /// Folders that other nodes see too, though their filesystem does not say so, as on its own file server.
    pub shared_dirs: Vec<PathBuf>,
    /// Whether to follow the journal.
    pub journal: bool,
    /// A folder of journal files, in place of the system's.
    pub journal_dir: Option<PathBuf>,
    /// Files or folders of the site's own rules.
    pub rules: Vec<PathBuf>,
    /// Up to 64 keys and values that describe the node, such as `rack`. The flag adds to them.
    pub labels: BTreeMap<String, String>,
    /// The node is autoscaled, and leaves the fleet at shutdown with no alert.
    pub ephemeral: bool,
    /// How often the node's state is repeated: 0.1 to 30.
    pub heartbeat_seconds: f64,
    /// How long a shutdown may spend delivering: 0 to 600. Keep the unit's `TimeoutStopSec` above it.
    pub drain_seconds: f64,
    /// The spool's cap, half of which is room for compaction: 1 to 1,024.
    pub spool_mebibytes: u32,
    /// An address for the agent's `/metrics`.
    pub metrics_listen: Option<SocketAddr>,
    /// Allows that address beyond loopback, with no TLS or authentication.
    pub insecure_metrics: bool,
    pub credentials: Credentials,
    pub privacy: PrivacyConfig,
    pub host: HostConfig,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            servers: vec![DEFAULT_SERVER.to_owned()],
            node: None,
            state_dir: None,
            watch: Vec::new(),
            shared_dirs: Vec::new(),
            journal: true,
            journal_dir: None,
            rules: Vec::new(),
            labels: BTreeMap::new(),
            ephemeral: false,
            heartbeat_seconds: limits::HEARTBEAT.as_secs_f64(),
            drain_seconds: 10.0,
            spool_mebibytes: 128,
            metrics_listen: None,
            insecure_metrics: false,
            credentials: Credentials::default(),
            privacy: PrivacyConfig::default(),
            host: HostConfig::default(),
        }
    }
}

impl Config {
    /// Checks the settings that need no other part of the agent to judge them.
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        ensure!(!self.servers.is_empty(), "servers must name an aggregator, such as {DEFAULT_SERVER}");
        let node = self.node_name();
        ensure!(
            is_name(&node) && !node.contains(char::is_whitespace),
            "{node:?} is not a node name: it needs 1 to {} bytes, with no spaces",
            limits::NAME_BYTES
        );
        ensure!(self.labels.len() <= limits::LABELS, "a node can have at most {} labels", limits::LABELS);
        for (key, value) in &self.labels {
            ensure!(
                is_name(key) && is_name(value),
                "the label {key:?} needs a key and a value of 1 to {} printable bytes",
                limits::NAME_BYTES
            );
        }
        let (heartbeat, drain, spool) = (self.heartbeat_seconds, self.drain_seconds, self.spool_mebibytes);
        let longest = limits::HEARTBEAT.as_secs_f64();
        ensure!((0.1..=longest).contains(&heartbeat), "heartbeat_seconds must be 0.1 to {longest}, not {heartbeat}");
        ensure!((0.0..=600.0).contains(&drain), "drain_seconds must be 0 to 600, not {drain}");
        ensure!((1..=1024).contains(&spool), "spool_mebibytes must be 1 to 1024, not {spool}");
        ensure!(self.journal || self.journal_dir.is_none(), "journal_dir is set, but the journal is turned off");
        if let Some(folder) = &self.journal_dir {
            folder.read_dir().with_context(|| format!("cannot read the journal folder {}", folder.display()))?;
        }
        if let Some(folder) = self.shared_dirs.iter().find(|folder| folder.is_relative()) {
            anyhow::bail!("shared_dirs must be absolute paths, not {}", folder.display());
        }
        if let Some(address) = self.metrics_listen {
            ensure!(
                address.ip().is_loopback() || self.insecure_metrics,
                "metrics on {address} would be open to the network: use a loopback address, or --insecure-metrics"
            );
        }
        self.host.validate()
    }

    pub fn node_name(&self) -> String {
        self.node.clone().unwrap_or_else(faultline_host::name)
    }

    pub(crate) fn heartbeat(&self) -> Duration {
        Duration::from_secs_f64(self.heartbeat_seconds)
    }
}

fn is_name(text: &str) -> bool {
    (1..=limits::NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control)
}

/// The state folder that systemd gave, or else the system's for root and the XDG one for anybody else.
pub fn default_state_dir() -> PathBuf {
    if let Some(given) =
        env::var_os("STATE_DIRECTORY").and_then(|list| env::split_paths(&list).find(|path| path.is_absolute()))
    {
        return given;
    }
    let xdg = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    match xdg.or_else(|| Some(env::home_dir()?.join(".local/state"))) {
        Some(home) if !nix::unistd::geteuid().is_root() => home.join("faultline/agent"),
        _ => Path::new(SYSTEM_STATE_DIR).to_owned(),
    }
}
