//! The aggregator's settings.

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU32,
    path::PathBuf,
};

use anyhow::{Context, ensure};
use serde::Deserialize;
use url::Url;

use crate::{
    access::{Access, AccessConfig},
    embedded::{EngineConfig, Program},
    notify::{ReceiverConfig, Receivers},
    store::{Cluster, Login, Retention, Store, is_plain_name},
};

const PASSWORD_VARIABLE: &str = "FAULTLINE_CLICKHOUSE_PASSWORD";

#[derive(Clone, Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Holds the embedded ClickHouse. By default it is systemd's `StateDirectory`, or `~/.local/share/faultline`.
    pub data_dir: Option<PathBuf>,
    /// The gRPC address.
    pub listen: SocketAddr,
    /// The address of the dashboard and `/metrics`.
    pub http: SocketAddr,
    /// The dashboard's address as people reach it, for the links in messages.
    pub external_url: Option<String>,
    /// How long a node may be quiet before it counts as silent.
    pub silent_after_seconds: NonZeroU32,
    /// The labels to test as versions, beside `image` and `batch`.
    pub test_labels: Vec<String>,
    pub clickhouse: ClickHouseConfig,
    pub engine: EngineConfig,
    pub retention: Retention,
    pub access: AccessConfig,
    #[serde(rename = "receiver", skip_serializing)]
    pub receivers: Vec<ReceiverConfig>,
}

/// An external server. With no `url` the embedded engine is used.
#[derive(Clone, Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClickHouseConfig {
    /// A server's HTTP address, in place of the embedded one.
    pub url: Option<String>,
    /// The database, which is made if need be.
    pub database: String,
    /// The user to log in as.
    pub user: String,
    /// A file that holds the password. Without it, `FAULTLINE_CLICKHOUSE_PASSWORD` is read.
    pub password_file: Option<PathBuf>,
    /// The authorities that may vouch for an `https://` server, in place of the system's.
    pub ca_file: Option<PathBuf>,
    pub cluster: Option<Cluster>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: None,
            listen: (Ipv4Addr::LOCALHOST, 7440).into(),
            http: (Ipv4Addr::LOCALHOST, 7441).into(),
            external_url: None,
            silent_after_seconds: const { NonZeroU32::new(180).unwrap() },
            test_labels: Vec::new(),
            clickhouse: ClickHouseConfig::default(),
            engine: EngineConfig::default(),
            retention: Retention::default(),
            access: AccessConfig::default(),
            receivers: Vec::new(),
        }
    }
}

impl Default for ClickHouseConfig {
    fn default() -> Self {
        Self {
            url: None,
            database: "faultline".into(),
            user: "default".into(),
            password_file: None,
            ca_file: None,
            cluster: None,
        }
    }
}

/// The settings that name other files, with those files read.
pub(crate) struct Loaded {
    pub access: Access,
    pub receivers: Receivers,
    pub external_store: Option<Store>,
}

impl Config {
    /// Reads every file that the settings name. It opens no port and takes no lock.
    pub fn check(&self) -> anyhow::Result<()> {
        if self.load()?.external_store.is_none() {
            Program::find(&self.engine)?;
        }
        Ok(())
    }

    pub(crate) fn load(&self) -> anyhow::Result<Loaded> {
        if let Some(url) = &self.external_url {
            http_url(url).context("external_url must be like https://faultline.example.com")?;
        }
        ensure!(
            self.clickhouse.cluster.is_none() || self.clickhouse.url.is_some(),
            "clickhouse.cluster needs clickhouse.url"
        );
        Ok(Loaded {
            access: Access::load(&self.access, self.listen, self.http)?,
            receivers: Receivers::load(&self.receivers)?,
            external_store: self.clickhouse.url.as_deref().map(|url| self.clickhouse.store(url)).transpose()?,
        })
    }

    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        let xdg = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|base| base.is_absolute());
        let default = xdg.or_else(|| Some(env::home_dir()?.join(".local/share"))).map(|base| base.join("faultline"));
        let from_systemd = env::var_os("STATE_DIRECTORY").and_then(|folders| env::split_paths(&folders).next());
        self.data_dir
            .clone()
            .or(from_systemd)
            .or(default)
            .context("there is no home folder to keep data in; give --data-dir")
    }
}

impl ClickHouseConfig {
    fn store(&self, url: &str) -> anyhow::Result<Store> {
        // The text is never repeated in an error, as it may hold a password.
        let url = http_url(url).context("the ClickHouse address must be like http://host:8123 or https://host:8443")?;
        ensure!(
            url.username().is_empty() && url.password().is_none() && url.query().is_none(),
            "the ClickHouse address must hold no user, password or query; use --clickhouse-user, \
             --clickhouse-database, and --clickhouse-password-file or {PASSWORD_VARIABLE}"
        );
        for name in self.cluster.iter().map(|cluster| &cluster.name).chain([&self.database]) {
            ensure!(
                is_plain_name(name),
                "{name:?} cannot name a ClickHouse database or cluster: use letters, digits, _ and -"
            );
        }
        let mut servers = self.cluster.iter().flat_map(|cluster| &cluster.servers);
        ensure!(
            servers.all(|server| http_url(server).is_some_and(|server| server.scheme() == url.scheme())),
            "each of clickhouse.cluster.servers must be an {} address, as clickhouse.url is",
            url.scheme()
        );
        let password = match (&self.password_file, env::var(PASSWORD_VARIABLE)) {
            (Some(path), _) => fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?,
            (None, variable) => variable.unwrap_or_default(),
        };
        let password = password.trim_end_matches(['\r', '\n']).to_owned();
        let login = Login { url: url.into(), database: self.database.clone(), user: self.user.clone(), password };
        let mut client = login.client(self.ca_file.as_deref())?;
        // Writes read back earlier ones, so a query must see all that was acknowledged.
        if self.cluster.as_ref().is_some_and(|cluster| cluster.replicated) {
            // Replicas copy each other in their own time, so everyone uses the same one of each shard while it is up.
            client.set_setting("load_balancing", "in_order");
            client.set_setting("prefer_localhost_replica", "0");
        } else {
            // For ClickHouse Cloud, whose tables are always replicated. Elsewhere it has no effect.
            client.set_setting("select_sequential_consistency", "1");
        }
        Ok(Store::from(client))
    }
}

fn http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host())
}
