//! What verdicts rest on.

use faultline_correlate::verdict::Sought;
use faultline_proto::{Event, Fault, JobPresence};

use super::{Detail, Result, Store, TIME, conditions::Conditions, fault_row::Key, from_json, micros};

/// Bounds one query's text, and the excerpts that are in memory at once.
const KEYS_AT_ONCE: usize = 5000;

impl Store {
    /// Whether there is any record under these ids. The tables that are in the order of jobs are asked first.
    pub async fn has_job(&self, ids: &[String]) -> Result<bool> {
        for table in ["job_endings", "job_nodes", "faults FINAL"] {
            let sql = format!("SELECT 1 FROM {table} WHERE job_id IN ? LIMIT 1");
            if self.client().query(&sql).bind(ids).fetch_optional::<u8>().await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The latest `limit` stays under these ids, in any cluster and attempt.
    pub async fn job_stays(&self, ids: &[String], limit: usize) -> Result<Vec<JobPresence>> {
        let sql =
            format!("SELECT body FROM job_nodes FINAL WHERE job_id IN ? ORDER BY last_seen DESC, node LIMIT {limit}");
        let bodies: Vec<String> = self.client().query(&sql).bind(ids).fetch_all().await?;
        bodies.iter().map(|body| from_json(body)).collect()
    }

    /// The latest faults under these ids. Where there are too many, the ranks that only waited are left out.
    pub async fn job_faults(&self, ids: &[String], limit: usize) -> Result<Vec<Fault>> {
        let conditions = Conditions::default().and("job_id IN ?", [ids.into()]);
        self.faults_without_excerpts(conditions, "startsWith(kind, 'collective_'), time DESC", limit).await
    }

    /// What the nodes themselves reported. The gravest and latest are kept.
    pub async fn node_faults(&self, sought: &Sought, limit: usize) -> Result<Vec<Fault>> {
        let may_stand = "severity = 'critical' OR kind = 'gpu_reset' OR action = 'none' AND component != ''";
        let conditions = Conditions::default()
            .among("node", &sought.nodes)
            .and("source NOT IN ('job', 'journal')", [])
            .during("time", Some(sought.broken_since()), Some(sought.until))
            .and(format!("(last_time >= {TIME} OR {may_stand})"), [micros(sought.since).into()]);
        self.faults_without_excerpts(conditions, "severity != 'critical', severity != 'warning', time DESC", limit)
            .await
    }

    /// The nodes' latest `limit` events from `since` to the aftermath, and their last ones before.
    pub async fn events_around(&self, sought: &Sought, limit: usize) -> Result<Vec<Event>> {
        let nodes = Vec::from_iter(sought.nodes.iter().cloned());
        let (before, during) = tokio::try_join!(
            self.latest_node_events(&nodes, Some(sought.since)),
            self.node_events(&nodes, Some(sought.since), Some(sought.aftermath()), limit)
        )?;
        Ok([before, during].concat())
    }

    async fn faults_without_excerpts(&self, conditions: Conditions, order: &str, limit: usize) -> Result<Vec<Fault>> {
        let sql = format!("SELECT time, id FROM faults FINAL WHERE {conditions} ORDER BY {order} LIMIT {limit}");
        let mut keys: Vec<Key> = conditions.bind(self.client().query(&sql)).fetch_all().await?;
        keys.sort_unstable();
        let mut faults = Vec::with_capacity(keys.len());
        for keys in keys.chunks(KEYS_AT_ONCE) {
            let whole = self.faults_at(keys, Conditions::default(), Detail::Whole).await?;
            faults.extend(whole.into_iter().map(|fault| Fault { excerpt: String::new(), ..fault }));
        }
        Ok(faults)
    }
}
