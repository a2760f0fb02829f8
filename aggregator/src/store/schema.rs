//! Migrations and retention.

use std::{collections::HashMap, num::NonZeroU16, sync::atomic::Ordering};

use super::{Cluster, Error, INSERT_TIME, Result, Store, layout, servers::Servers};

macro_rules! migrations {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("migrations/", $name, ".sql")))),+] };
}

/// A released migration is never edited. Each statement can be repeated, since a crash or a second
/// aggregator can run it again before it is recorded.
const MIGRATIONS: &[(&str, &str)] = &migrations![
    "001_faults",
    "002_nodes",
    "003_gpu_samples",
    "004_job_nodes",
    "005_alerts",
    "006_deliveries",
    "007_mutes",
    "008_views",
    "009_checkpoints",
    "010_components",
    "011_episodes",
    "012_verdicts",
    "013_fault_days",
    "014_serials"
];

const CREATE_MIGRATIONS: &str =
    "CREATE TABLE IF NOT EXISTS migrations (name String, applied_at DateTime('UTC') DEFAULT now())
    ENGINE = ReplacingMergeTree ORDER BY name SETTINGS fsync_after_insert = 1, fsync_part_directory = 1";

/// The `[retention]` table of the configuration.
#[derive(Debug, Clone, Copy, serde::Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// Faults and jobs, from when they were stored, so that imported history is kept too.
    pub fault_days: NonZeroU16,
    /// GPUs' readings.
    pub sample_days: NonZeroU16,
    /// Each hour's highest readings. Over 10,000 days counts as 10,000, here and above.
    pub hourly_sample_days: NonZeroU16,
}

impl Default for Retention {
    fn default() -> Self {
        let days = |days| NonZeroU16::new(days).unwrap_or(NonZeroU16::MIN);
        Self { fault_days: days(400), sample_days: days(14), hourly_sample_days: days(400) }
    }
}

impl Retention {
    /// Further off than this, an expiry would wrap around ClickHouse's `DateTime`.
    const LONGEST_DAYS: u16 = 10_000;

    pub(super) fn fault_days(self) -> u16 {
        self.fault_days.get().min(Self::LONGEST_DAYS)
    }
}

impl Store {
    /// Brings the database up to date, making it if need be.
    pub async fn migrate(&self, retention: Retention, cluster: Option<&Cluster>) -> Result<()> {
        let client = self.client();
        let servers = Servers { database: client.database().unwrap_or_default().to_owned(), client, cluster };
        servers.migrate().await?;
        servers.apply(retention).await?;
        self.has_quorum.store(servers.allow_a_quorum().await?, Ordering::Relaxed);
        Ok(())
    }

    /// A write that changes nothing.
    pub async fn try_writing(&self) -> Result<()> {
        let again = self.client().query("INSERT INTO migrations (name) VALUES (?)").bind(MIGRATIONS[0].0);
        Ok(tokio::time::timeout(INSERT_TIME, again.execute()).await??)
    }
}

impl Servers<'_> {
    /// It runs no DDL on a database that is up to date, since on a cluster that would wait for every server.
    async fn migrate(&self) -> Result<()> {
        self.ensure_database().await?;
        let earlier = self.engines().await?.remove("migrations");
        if earlier.as_ref().is_some_and(|engine| engine.starts_with("Distributed") != self.cluster.is_some()) {
            return Err(Error::OtherLayout);
        }
        let own = MIGRATIONS.iter().flat_map(|(_, sql)| statements(sql)).chain([CREATE_MIGRATIONS.to_owned()]);
        let own: Vec<String> = own.filter_map(|statement| Some(layout::subject(&statement)?.1.to_owned())).collect();
        match self.equip_new_servers(|name| own.iter().any(|own| own == name)).await {
            Err(error) if earlier.is_some() => tracing::warn!("a new server may lack tables: {error}"),
            outcome => outcome?,
        }
        if !self.engines().await?.contains_key("migrations") {
            self.define(CREATE_MIGRATIONS).await?;
        }
        let applied: Vec<String> = self.client.query("SELECT DISTINCT name FROM migrations").fetch_all().await?;
        if let Some(unknown) = applied.iter().find(|name| MIGRATIONS.iter().all(|(known, _)| known != name)) {
            return Err(Error::NewerSchema(unknown.clone()));
        }
        let pending: Vec<_> = MIGRATIONS.iter().filter(|(name, _)| !applied.iter().any(|done| done == name)).collect();
        for (name, sql) in pending {
            for statement in statements(sql) {
                self.define(&statement).await?;
            }
            self.client.query("INSERT INTO migrations (name) VALUES (?)").bind(name).execute().await?;
        }
        Ok(())
    }

    async fn apply(&self, retention: Retention) -> Result<()> {
        let engines = self.engines().await?;
        for (table, column, days) in [
            ("faults", "stored_at", retention.fault_days),
            // Expiry is lazy, and a fault must not outlast the way to find it.
            ("fault_times", "stored_at", retention.fault_days.saturating_add(30)),
            ("fault_days", "made_at", retention.fault_days.saturating_add(30)),
            ("fault_day_groups", "made_at", retention.fault_days.saturating_add(30)),
            ("job_nodes", "stored_at", retention.fault_days),
            ("job_endings", "stored_at", retention.fault_days),
            ("attempts", "stored_at", retention.fault_days),
            ("incidents", "stored_at", retention.fault_days),
            ("gpu_samples", "time", retention.sample_days),
            ("gpu_samples_hourly", "time", retention.hourly_sample_days),
        ] {
            let table = if self.cluster.is_some() { format!("{table}_local") } else { table.to_owned() };
            let ttl = format!("TTL {column} + toIntervalDay({})", days.get().min(Retention::LONGEST_DAYS));
            if !engines.get(&table).is_some_and(|engine| engine.contains(&ttl)) {
                self.define(&format!("ALTER TABLE {table} MODIFY {ttl}")).await?;
            }
        }
        Ok(())
    }

    async fn engines(&self) -> Result<HashMap<String, String>> {
        let sql = "SELECT name, engine_full FROM system.tables WHERE database = currentDatabase()";
        Ok(self.client.query(sql).fetch_all::<(String, String)>().await?.into_iter().collect())
    }
}

/// A statement ends with a semicolon at the end of a line.
fn statements(sql: &str) -> Vec<String> {
    let code: Vec<&str> = sql.lines().filter(|line| !line.trim_start().starts_with("--")).collect();
    let code = code.join("\n") + "\n";
    code.split(";\n").map(str::trim).filter(|statement| !statement.is_empty()).map(str::to_owned).collect()
}
