//! Nodes and their GPUs over time.

use clickhouse::Row;
use faultline_proto::{Event, NodeState, Time};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{Result, Store, conditions::Conditions, from_json, micros, outline::outline, to_json};

/// A node's latest state, and when an aggregator received it.
#[derive(Debug, Clone, PartialEq)]
pub struct Heartbeat {
    pub heard_at: Time,
    pub state: NodeState,
}

#[derive(Row, Serialize)]
struct EventRow {
    node: String,
    time: i64,
    #[serde(rename = "type")]
    sort: &'static str,
    digest: u64,
    body: String,
    outline: String,
    writer: u64,
    sequence: u64,
}

#[derive(Row, Serialize)]
struct HeartbeatRow {
    node: String,
    heard_at: i64,
    body: String,
    writer: u64,
    sequence: u64,
}

#[derive(Row, Serialize)]
struct GpuRow {
    gpu_uuid: String,
    time: i64,
    node: String,
    pci: String,
    body: String,
}

impl Store {
    /// Stores history other than faults.
    pub async fn insert_node_events(&self, events: &[Event]) -> Result<()> {
        let (writer, sequence) = self.next_origin();
        let rows = events.iter().map(|event| {
            let body = to_json(event);
            let (node, time) = (event.node().to_owned(), micros(event.at()));
            let (sort, digest) = (event.type_name(), xxh3_64(body.as_bytes()));
            EventRow { node, time, sort, digest, body, outline: outline(event), writer, sequence }
        });
        let gpus = events.iter().flat_map(gpu_rows);
        tokio::try_join!(self.insert("node_history", rows), self.insert("gpu_history", gpus)).map(drop)
    }

    pub async fn insert_heartbeats(&self, heartbeats: &[&Heartbeat]) -> Result<()> {
        let (writer, sequence) = self.next_origin();
        let rows = heartbeats.iter().map(|Heartbeat { heard_at, state }| HeartbeatRow {
            node: state.node.clone(),
            heard_at: micros(*heard_at),
            body: to_json(state),
            writer,
            sequence,
        });
        self.insert("heartbeats", rows).await
    }

    /// Each node's latest heartbeat.
    pub async fn heartbeats(&self) -> Result<Vec<Heartbeat>> {
        let mut rows = self.client().query("SELECT heard_at, body FROM heartbeats FINAL").fetch::<(i64, String)>()?;
        let mut heartbeats = Vec::new();
        while let Some((heard_at, body)) = rows.next().await? {
            heartbeats.push(Heartbeat { heard_at: Time::from_micros(heard_at), state: from_json(&body)? });
        }
        Ok(heartbeats)
    }

    /// Each node's latest event of each type before `until`, oldest first. No names means every node.
    pub async fn latest_node_events(&self, nodes: &[String], until: Option<Time>) -> Result<Vec<Event>> {
        self.latest_of_each_type("body", nodes, until).await
    }

    /// The latest clearance of each part of each node.
    pub async fn latest_clearances(&self) -> Result<Vec<Event>> {
        let sql = "SELECT argMax(body, (time, digest)) FROM node_history WHERE type = 'clear' GROUP BY node,
            JSONExtractString(body, 'pci'), JSONExtractString(body, 'gpu_uuid'), JSONExtractString(body, 'component')";
        self.fetch_events(sql, &Conditions::default()).await
    }

    pub(super) async fn latest_of_each_type(
        &self,
        column: &str,
        nodes: &[String],
        until: Option<Time>,
    ) -> Result<Vec<Event>> {
        let conditions = Conditions::default().among("node", nodes).during("time", None, until).and("node != ''", []);
        let sql = format!(
            "SELECT argMax({column}, (time, digest)) FROM node_history WHERE {conditions}
            GROUP BY node, type ORDER BY max(time), type != 'node', node"
        );
        self.fetch_events(&sql, &conditions).await
    }

    /// The nodes' latest `limit` events in a period, oldest first.
    pub async fn node_events(
        &self,
        nodes: &[String],
        since: Option<Time>,
        until: Option<Time>,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let conditions = Conditions::default().among("node", nodes).during("time", since, until);
        let sql = format!("SELECT body FROM node_history FINAL WHERE {conditions} ORDER BY time DESC LIMIT {limit}");
        let mut events = self.fetch_events(&sql, &conditions).await?;
        events.reverse();
        Ok(events)
    }

    pub(super) async fn fetch_events(&self, sql: &str, conditions: &Conditions) -> Result<Vec<Event>> {
        let bodies: Vec<String> = conditions.bind(self.client().query(sql)).fetch_all().await?;
        bodies.iter().map(|body| from_json(body)).collect()
    }
}

fn gpu_rows(event: &Event) -> Vec<GpuRow> {
    let Event::Node(state) = event else { return Vec::new() };
    let rows = state.gpus.iter().filter(|gpu| !gpu.uuid.is_empty()).map(|gpu| GpuRow {
        gpu_uuid: gpu.uuid.clone(),
        time: micros(state.at()),
        node: state.node.clone(),
        pci: gpu.pci.clone(),
        body: to_json(gpu),
    });
    rows.collect()
}
