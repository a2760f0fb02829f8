//! Where jobs ran.

use clickhouse::Row;
use faultline_proto::JobPresence;
use serde::Serialize;

use super::{Result, Store, micros, to_json};

#[derive(Row, Serialize)]
struct PresenceRow {
    job_id: String,
    cluster: String,
    attempt: u32,
    step: String,
    container: String,
    node: String,
    first_seen: i64,
    last_seen: i64,
    body: String,
    writer: u64,
    sequence: u64,
}

impl Store {
    pub async fn insert_job_presences(&self, presences: &[JobPresence]) -> Result<()> {
        let (writer, sequence) = self.next_origin();
        let rows = presences.iter().map(|presence| {
            let job = presence.job.clone().unwrap_or_default();
            PresenceRow {
                job_id: job.id,
                cluster: job.cluster,
                attempt: job.attempt.unwrap_or_default(),
                step: job.step,
                container: job.container,
                node: presence.node.clone(),
                first_seen: micros(presence.first_seen.unwrap_or_default()),
                last_seen: micros(presence.last_seen.unwrap_or_default()),
                body: to_json(presence),
                writer,
                sequence,
            }
        });
        self.insert("job_nodes", rows).await
    }
}
