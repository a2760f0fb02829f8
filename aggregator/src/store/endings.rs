//! What witnesses know of how jobs ended.

use clickhouse::Row;
use faultline_correlate::verdict::ids_of;
use faultline_proto::{Ending, Outcome};
use serde::Serialize;

use super::{Result, Store, conditions::Conditions, from_json, micros, to_json};

#[derive(Row, Serialize)]
struct EndingRow {
    job_id: String,
    id: String,
    revision: u64,
    other_ids: Vec<String>,
    time: i64,
    body: String,
}

impl Store {
    pub async fn insert_endings(&self, endings: &[Ending]) -> Result<()> {
        let rows = endings.iter().map(|ending| {
            let job_id = ending.job.as_ref().map(|job| job.id.clone()).unwrap_or_default();
            EndingRow {
                id: ending.id.clone(),
                revision: ending.revision,
                other_ids: ids_of(ending).filter(|id| *id != job_id).map(str::to_owned).collect(),
                job_id,
                time: micros(ending.time.unwrap_or_default()),
                body: to_json(ending),
            }
        });
        self.insert("job_endings", rows).await
    }

    /// The latest `limit` endings of the jobs that go by any of these ids.
    pub async fn job_endings(&self, ids: &[String], limit: usize) -> Result<Vec<Ending>> {
        let sql = "SELECT DISTINCT job_id FROM job_endings WHERE arrayExists(other -> other IN ?, other_ids)";
        let mut own: Vec<String> = self.client().query(sql).bind(ids).fetch_all().await?;
        own.extend_from_slice(ids);
        let sql = format!("SELECT body FROM job_endings FINAL WHERE job_id IN ? ORDER BY time DESC LIMIT {limit}");
        let bodies: Vec<String> = self.client().query(&sql).bind(own).fetch_all().await?;
        bodies.iter().map(|body| from_json(body)).collect()
    }

    /// One reporter's endings of these jobs, or with none named those that say that their job still runs.
    pub async fn reported_endings(&self, reporter: &str, ids: &[String]) -> Result<Vec<Ending>> {
        let conditions = Conditions::default().and("JSONExtractString(body, 'reporter') = ?", [reporter.into()]);
        let conditions = match ids {
            [] => conditions.equal("JSONExtractString(body, 'outcome')", Outcome::Running.name()),
            ids => conditions.among("job_id", ids),
        };
        let sql = format!("SELECT body FROM job_endings FINAL WHERE {conditions}");
        let bodies: Vec<String> = conditions.bind(self.client().query(&sql)).fetch_all().await?;
        bodies.iter().map(|body| from_json(body)).collect()
    }
}
