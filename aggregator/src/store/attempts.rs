//! Stored verdicts.

use std::{cmp::Reverse, collections::HashMap};

use clickhouse::Row;
use faultline_correlate::incidents::Judged;
use faultline_proto::{JobVerdict, Kind, ListJobsRequest, Outcome, Time};
use serde::Deserialize;

use super::{
    Result, Store, TIME,
    attempt_row::{AttemptKey, AttemptOutline, AttemptRow},
    conditions::Conditions,
    from_json,
};

/// Bounds one query's text.
const MOST_KEYS: usize = 10_000;

/// The time and id of the last attempt of a page.
pub type AttemptPosition = (i64, u64);

#[derive(Row, Deserialize)]
struct JudgedRow {
    body: String,
    ids: Vec<String>,
    faults_from: Option<i64>,
    faults_until: Option<i64>,
}

impl Store {
    pub async fn insert_attempts(&self, rows: Vec<AttemptRow>) -> Result<()> {
        self.insert("attempts", rows).await
    }

    /// What is stored under these job ids.
    pub async fn attempt_outlines(&self, ids: &[String]) -> Result<HashMap<AttemptKey, AttemptOutline>> {
        // FINAL would merge all rows before it picked these few.
        let query = self.client().query("SELECT ?fields FROM attempts WHERE job_id IN ?").bind(ids);
        let mut rows: Vec<AttemptOutline> = query.fetch_all().await?;
        rows.sort_by_key(|row| row.version);
        let mut latest: HashMap<_, _> = rows.into_iter().map(|row| (row.key(), row)).collect();
        latest.retain(|_, row| row.is_removed == 0);
        Ok(latest)
    }

    /// Up to `limit` attempts, newest first. One that runs is in any period that it began before the end of.
    pub async fn attempts(
        &self,
        request: &ListJobsRequest,
        after: Option<AttemptPosition>,
        limit: usize,
    ) -> Result<Vec<(AttemptPosition, JobVerdict)>> {
        let matching = |is_running: bool| {
            let wanted =
                request.outcomes.is_empty() || request.outcomes().any(|it| (it == Outcome::Running) == is_running);
            let since = request.since.filter(|_| !is_running);
            let conditions = filter(request).and("is_running = ?", [u8::from(is_running).into()]);
            self.newest_attempts(conditions.during("time", since, request.until), after, if wanted { limit } else { 0 })
        };
        let (mut rows, running) = tokio::try_join!(matching(false), matching(true))?;
        rows.extend(running);
        rows.sort_by_key(|&(time, id, _)| Reverse((time, id)));
        rows.into_iter().take(limit).map(|(time, id, body)| Ok(((time, id), from_json(&body)?))).collect()
    }

    async fn newest_attempts(
        &self,
        matching: Conditions,
        mut after: Option<AttemptPosition>,
        limit: usize,
    ) -> Result<Vec<(i64, u64, String)>> {
        let (mut rows, mut wanted) = (Vec::new(), limit);
        // Without FINAL a search can start at the newest row and stop early. Some that it finds have been revised.
        while rows.len() < limit {
            let mut unread = matching.clone().and("is_removed = 0", []);
            if let Some((time, id)) = after {
                let clause = format!("time <= {TIME} AND (time < {TIME} OR id < ?)");
                unread = unread.and(clause, [time.into(), time.into(), id.into()]);
            }
            let sql =
                format!("SELECT time, id FROM attempts WHERE {unread} ORDER BY time DESC, id DESC LIMIT {wanted}");
            let keys: Vec<AttemptPosition> = unread.bind(self.client().query(&sql)).fetch_all().await?;
            if !keys.is_empty() {
                let at = Conditions::default().at_times(keys.iter().map(|key| key.0));
                let at = at.and("id IN ?", [keys.iter().map(|key| key.1).collect()]);
                let sql = format!("SELECT time, id, body FROM attempts FINAL PREWHERE {at} WHERE {unread}");
                rows.extend(unread.bind(at.bind(self.client().query(&sql))).fetch_all::<(i64, u64, String)>().await?);
            }
            if keys.len() < wanted {
                break;
            }
            (after, wanted) = (keys.last().copied(), (2 * wanted).min(MOST_KEYS));
        }
        Ok(rows)
    }

    /// Up to `limit` verdicts that have a say in a period's incidents.
    pub async fn attempts_touching(&self, (since, until): (Time, Time), limit: usize) -> Result<Vec<Judged>> {
        let touching = Conditions::default().during("touches_until", Some(since.max(Time::from_micros(1))), None);
        let touching = touching.during("touches_from", None, Some(until));
        let sql = format!(
            "SELECT body, arrayPushFront(other_ids, job_id) AS ids, faults_from, faults_until FROM attempts FINAL
            WHERE time GLOBAL IN (SELECT time FROM attempts WHERE {touching}) AND {touching} ORDER BY time, id LIMIT {limit}"
        );
        let query = touching.bind(touching.bind(self.client().query(&sql)));
        let mut rows = query.fetch::<JudgedRow>()?;
        let mut verdicts = Vec::new();
        while let Some(JudgedRow { body, ids, faults_from: first, faults_until: last }) = rows.next().await? {
            let fault_times = first.map(Time::from_micros).zip(last.map(Time::from_micros));
            verdicts.push(Judged { verdict: from_json(&body)?, ids: ids.into_iter().collect(), fault_times });
        }
        Ok(verdicts)
    }

    /// Up to `limit` ids that are this name in some namespace.
    pub async fn namespaced_ids(&self, name: &str, limit: usize) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT DISTINCT arrayJoin(arrayPushFront(other_ids, job_id)) AS named FROM attempts
            WHERE endsWith(named, ?) ORDER BY named LIMIT {limit}"
        );
        Ok(self.client().query(&sql).bind(format!("/{name}")).fetch_all().await?)
    }

    pub async fn unsettled_jobs(&self) -> Result<Vec<String>> {
        Ok(self.client().query("SELECT DISTINCT job_id FROM attempts FINAL WHERE NOT settled").fetch_all().await?)
    }

    /// The jobs that ended on any of these nodes in a period, other than by succeeding, and perhaps a few more.
    pub async fn jobs_ended_on(&self, nodes: &[String], (since, until): (Time, Time)) -> Result<Vec<String>> {
        let conditions = Conditions::default().and("is_running = 0 AND outcome != 'succeeded'", []);
        let conditions = conditions.and("arrayExists(node -> node IN ?, nodes)", [nodes.into()]);
        self.job_ids(conditions.during("time", Some(since), Some(until))).await
    }

    /// The jobs whose first cause is of any of these kinds, and perhaps a few more.
    pub async fn jobs_caused_by(&self, kinds: impl Iterator<Item = Kind>) -> Result<Vec<String>> {
        self.job_ids(Conditions::default().and("kind IN ?", [kinds.map(Kind::name).collect()])).await
    }

    async fn job_ids(&self, conditions: Conditions) -> Result<Vec<String>> {
        let sql = format!("SELECT DISTINCT job_id FROM attempts WHERE is_removed = 0 AND {conditions}");
        Ok(conditions.bind(self.client().query(&sql)).fetch_all().await?)
    }
}

fn filter(request: &ListJobsRequest) -> Conditions {
    let mut conditions = Conditions::default()
        .among("user", &request.users)
        .among("outcome", request.outcomes().map(Outcome::name))
        .among("blame", request.blames().map(|blame| blame.name()))
        .equal("cluster", &request.cluster);
    if !request.nodes.is_empty() {
        conditions = conditions.and("arrayExists(node -> node IN ?, nodes)", [request.nodes.as_slice().into()]);
    }
    if !request.text.is_empty() {
        let names = ["job_id", "arrayStringConcat(other_ids, '\\n')", "name", "workload", "user"];
        let found = names.map(|name| format!("positionCaseInsensitiveUTF8({name}, ?) > 0"));
        conditions =
            conditions.and(format!("({})", found.join(" OR ")), vec![request.text.as_str().into(); found.len()]);
    }
    conditions
}
