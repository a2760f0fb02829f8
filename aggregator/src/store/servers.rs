//! The servers that hold the database: where DDL goes, and what a server that has joined a cluster lacks.

use clickhouse::{Client, sql::Identifier};

use super::{Cluster, Result};

/// With fewer replicas, a majority is all of them, and one that is down would stop every write.
const LEAST_REPLICAS_FOR_A_QUORUM: u64 = 3;

pub(super) struct Servers<'a> {
    /// The server at `clickhouse.url`, in the database.
    pub client: Client,
    pub database: String,
    pub cluster: Option<&'a Cluster>,
}

impl Servers<'_> {
    /// For what must work before the database exists.
    fn outside(&self) -> Client {
        self.client.clone().with_database("system")
    }

    /// Looking first means that a user who was given a database needs no right to make one.
    pub async fn ensure_database(&self) -> Result<()> {
        let exists = self.outside().query("EXISTS DATABASE ?").bind(Identifier(&self.database));
        if exists.fetch_one::<u8>().await? == 0 { self.create_database().await } else { Ok(()) }
    }

    async fn create_database(&self) -> Result<()> {
        self.define_as(&self.outside(), &format!("CREATE DATABASE IF NOT EXISTS `{}`", self.database)).await
    }

    /// Runs DDL that is written for one server wherever it is needed.
    pub async fn define(&self, statement: &str) -> Result<()> {
        self.define_as(&self.client, statement).await
    }

    async fn define_as(&self, client: &Client, statement: &str) -> Result<()> {
        let Some(cluster) = self.cluster else { return Ok(client.query_raw(statement).execute().await?) };
        for statement in cluster.statements(&self.database, statement) {
            self.on_each(client, &statement).await?;
        }
        Ok(())
    }

    async fn on_each(&self, client: &Client, statement: &str) -> Result<()> {
        // A replica that is down takes the statement from Keeper's queue when it returns.
        let client = client.clone().with_setting("distributed_ddl_output_mode", "throw_only_active");
        let others = self.cluster.iter().flat_map(|cluster| &cluster.servers).map(|url| client.clone().with_url(url));
        // This server is last, so that what it has is a sign that all have it.
        for server in others.chain([client.clone()]).collect::<Vec<_>>() {
            server.query_raw(statement).execute().await?;
        }
        Ok(())
    }

    /// Gives each server that is up those of our tables and views that another has.
    ///
    /// They are copied as they stand. The migrations would not do, as a replica must match its table's present form.
    pub async fn equip_new_servers(&self, is_ours: impl Fn(&str) -> bool) -> Result<()> {
        let Some(cluster) = self.cluster else { return Ok(()) };
        let client = self.outside().with_setting("skip_unavailable_shards", "1");
        let everywhere = |table| format!("clusterAllReplicas('{}', system.{table})", cluster.name);
        let sql = format!("SELECT countIf(name = 'system'), countIf(name = ?) FROM {}", everywhere("databases"));
        let (servers, with_database): (u64, u64) = client.query(&sql).bind(&self.database).fetch_one().await?;
        if with_database < servers {
            self.create_database().await?;
        }
        let sql = format!(
            "SELECT name, argMax(create_table_query, metadata_modification_time) FROM {} WHERE database = ?
            GROUP BY name HAVING count() < {servers} ORDER BY any(engine) LIKE '%View', any(engine) = 'Distributed', name",
            everywhere("tables")
        );
        let lacking: Vec<(String, String)> = client.query(&sql).bind(&self.database).fetch_all().await?;
        let lacking: Vec<_> = lacking.iter().filter(|(name, _)| is_ours(name.trim_end_matches("_local"))).collect();
        if !lacking.is_empty() {
            tracing::info!("making {} tables and views on the servers that lack them", lacking.len());
        }
        for (name, definition) in lacking {
            if let Some(statement) = cluster.repeatable(name, definition) {
                self.on_each(&self.client, &statement).await?;
            }
        }
        Ok(())
    }

    /// Whether a write can wait for most of its shard's replicas, and still succeed with one of them down.
    pub async fn allow_a_quorum(&self) -> Result<bool> {
        let Some(cluster) = self.cluster.filter(|cluster| cluster.replicated) else { return Ok(false) };
        let sql = "SELECT min(replicas)
            FROM (SELECT count() AS replicas FROM system.clusters WHERE cluster = ? GROUP BY shard_num)";
        Ok(self.client.query(sql).bind(&cluster.name).fetch_one::<u64>().await? >= LEAST_REPLICAS_FOR_A_QUORUM)
    }
}
