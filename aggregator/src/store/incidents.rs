//! Stored incidents, and the history that they follow from.

use std::collections::HashMap;

use clickhouse::Row;
use faultline_correlate::incidents::is_interruption;
use faultline_proto::{Event, Fault, Incident, Kind, Time};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{Detail, Result, Store, conditions::Conditions, fault_row::FaultRow, micros, to_json};

#[derive(Default, Row, Serialize)]
struct IncidentRow {
    time: i64,
    id: String,
    version: u64,
    is_removed: u8,
    last_time: i64,
    fault_id: String,
    kind: &'static str,
    blame: &'static str,
    node: String,
    gpu_model: String,
    driver_version: String,
    is_interruption: bool,
    counts_against_node: bool,
    digest: u64,
    body: String,
}

/// The incidents that were stored for a period when they were read.
pub struct StoredIncidents {
    /// From the first one's start to the last one's end.
    pub span: Option<(Time, Time)>,
    digests: HashMap<(i64, String), u64>,
    version: u64,
}

impl Store {
    /// Those that reach into a period.
    pub async fn incidents_during(&self, (since, until): (Time, Time)) -> Result<StoredIncidents> {
        let version = micros(Time::now()).unsigned_abs();
        let during = Conditions::default().during("last_time", Some(since), None).during("time", None, Some(until));
        let sql = format!(
            "SELECT time, id, last_time, digest FROM incidents FINAL
            WHERE time GLOBAL IN (SELECT time FROM incidents WHERE {during}) AND {during}"
        );
        let rows: Vec<(i64, String, i64, u64)> =
            during.bind(during.bind(self.client().query(&sql))).fetch_all().await?;
        let (first, last) = (rows.iter().map(|row| row.0).min(), rows.iter().map(|row| row.2).max());
        let digests = rows.into_iter().map(|(time, id, _, digest)| ((time, id), digest)).collect();
        Ok(StoredIncidents { span: first.map(Time::from_micros).zip(last.map(Time::from_micros)), digests, version })
    }

    /// Writes only what differs.
    pub async fn replace_incidents(&self, mut stored: StoredIncidents, incidents: Vec<Incident>) -> Result<()> {
        let version = stored.version;
        let rows = incidents.into_iter().map(|incident| row(incident, version));
        let mut rows =
            Vec::from_iter(rows.filter(|row| stored.digests.remove(&(row.time, row.id.clone())) != Some(row.digest)));
        let removal = |(time, id)| IncidentRow { time, id, version, is_removed: 1, ..IncidentRow::default() };
        rows.extend(stored.digests.into_keys().map(removal));
        self.insert("incidents", rows).await
    }

    /// Periods in which all the incidents of these kinds begin.
    pub async fn incident_periods(&self, kinds: impl Iterator<Item = Kind>) -> Result<Vec<(Time, Time)>> {
        let sql = "SELECT min(time), max(time) FROM incidents WHERE kind IN ? GROUP BY toStartOfHour(time)";
        let rows: Vec<(i64, i64)> =
            self.client().query(sql).bind(Vec::from_iter(kinds.map(Kind::name))).fetch_all().await?;
        Ok(rows.into_iter().map(|(first, last)| (Time::from_micros(first), Time::from_micros(last))).collect())
    }

    /// About how many faults a period has.
    pub async fn fault_total(&self, (since, until): (Time, Time)) -> Result<u64> {
        let period = Conditions::default().during("time", Some(since), Some(until));
        let sql = format!("SELECT count() FROM faults WHERE {period}");
        Ok(period.bind(self.client().query(&sql)).fetch_one().await?)
    }

    /// Gives a period's faults, oldest first, for as long as `each` wants more. It says whether that was all.
    pub async fn each_fault(&self, (since, until): (Time, Time), mut each: impl FnMut(&Fault) -> bool) -> Result<bool> {
        let period = Conditions::default().during("time", Some(since), Some(until));
        let sql = format!("SELECT ?fields FROM ({} WHERE {period}) ORDER BY time, id", Detail::Slim.faults());
        let client = self.client().with_setting("max_execution_time", "0");
        let mut rows = period.bind(client.query(&sql)).fetch::<FaultRow>()?;
        while let Some(row) = rows.next().await? {
            if !each(&row.into_fault()?) {
                return Ok(false);
            }
            tokio::task::consume_budget().await;
        }
        Ok(true)
    }

    /// The outlines of these nodes' events in a period, after each one's latest earlier one of each type.
    pub async fn node_outlines(&self, nodes: &[String], (since, until): (Time, Time)) -> Result<Vec<Event>> {
        let period = Conditions::default().among("node", nodes).during("time", Some(since), Some(until));
        let sql = format!(
            "SELECT outline FROM node_history FINAL WHERE {period} ORDER BY time, type != 'node', node, digest"
        );
        let earlier = self.latest_of_each_type("outline", nodes, Some(since));
        let (mut events, during) = tokio::try_join!(earlier, self.fetch_events(&sql, &period))?;
        events.extend(during);
        Ok(events)
    }
}

fn row(incident: Incident, version: u64) -> IncidentRow {
    let body = to_json(&incident);
    let (blame, is_interruption) = (incident.blame().name(), is_interruption(&incident));
    let cause = incident.cause.unwrap_or_default();
    IncidentRow {
        time: micros(incident.time.unwrap_or_default()),
        id: incident.id,
        version,
        is_removed: 0,
        last_time: micros(incident.last_time.unwrap_or_default()),
        kind: cause.kind().name(),
        blame,
        fault_id: cause.id,
        node: cause.node,
        gpu_model: cause.gpu_model,
        driver_version: cause.driver_version,
        is_interruption,
        counts_against_node: incident.counts_against_node,
        digest: xxh3_64(body.as_bytes()),
        body,
    }
}
