//! What has been stored since verdicts and incidents were last brought up to date.

use clickhouse::Row;
use faultline_correlate::conviction::Convictions;
use faultline_proto::Time;
use serde::Serialize;

use super::{INSERT_TIME, Result, Store, to_json};

/// A row's `stored_at` is taken at the start of its insert, on a server whose clock can differ a little.
const MARGIN_SECONDS: u64 = 2 * INSERT_TIME.as_secs();

/// A moment by ClickHouse's clock, in seconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct StoreTime(u32);

#[derive(Row, Serialize)]
struct MarkRow {
    one: u8,
    time: u32,
    convictions: String,
}

pub struct StoredChanges {
    /// The jobs with faults, endings or stays.
    pub jobs: Vec<String>,
    /// The times of each node's first and last own fault or other event.
    pub nodes: Vec<(String, Time, Time)>,
    /// Periods that hold all the faults.
    pub fault_periods: Vec<(Time, Time)>,
    /// The earliest event that is no fault.
    pub first_event: Option<Time>,
}

impl Store {
    pub async fn time(&self) -> Result<StoreTime> {
        Ok(StoreTime(self.client().query("SELECT toUInt32(now())").fetch_one().await?))
    }

    pub async fn judged_until(&self) -> Result<(StoreTime, Convictions)> {
        let sql = "SELECT time, convictions FROM judged_until ORDER BY time DESC LIMIT 1";
        let (time, convictions) = self.client().query(sql).fetch_optional::<(u32, String)>().await?.unwrap_or_default();
        // Those of another release may be unreadable, and then the verdicts that they could touch are reached again.
        Ok((StoreTime(time), serde_json::from_str(&convictions).unwrap_or_default()))
    }

    pub async fn set_judged_until(&self, StoreTime(time): StoreTime, convictions: &Convictions) -> Result<()> {
        self.insert("judged_until", vec![MarkRow { one: 1, time, convictions: to_json(convictions) }]).await
    }

    pub async fn changes_since(&self, StoreTime(time): StoreTime) -> Result<StoredChanges> {
        let new = format!("stored_at >= toDateTime({})", u64::from(time).saturating_sub(MARGIN_SECONDS));
        let client = self.client().with_setting("max_execution_time", "0");
        let ids = async |table: &str| {
            let sql = format!("SELECT DISTINCT job_id FROM {table} WHERE {new} AND job_id != ''");
            client.query(&sql).fetch_all::<String>().await
        };
        let nodes = async |table: &str, only: &str| -> Result<Vec<(String, Time, Time)>> {
            let sql = format!("SELECT node, min(time), max(time) FROM {table} WHERE {new} AND {only} GROUP BY node");
            let rows: Vec<(String, i64, i64)> = client.query(&sql).fetch_all().await?;
            let timed = |(node, first, last)| (node, Time::from_micros(first), Time::from_micros(last));
            Ok(rows.into_iter().map(timed).collect())
        };
        let sql = format!(
            "SELECT min(time), max(greatest(time, last_time)) FROM faults WHERE {new} GROUP BY toStartOfHour(time)"
        );
        let periods: Vec<(i64, i64)> = client.query(&sql).fetch_all().await?;
        let events = nodes("node_history", "node != ''").await?;
        Ok(StoredChanges {
            jobs: [ids("faults").await?, ids("job_endings").await?, ids("job_nodes").await?].concat(),
            first_event: events.iter().map(|(_, first, _)| *first).min(),
            nodes: [events, nodes("faults", "source NOT IN ('job', 'journal')").await?].concat(),
            fault_periods: periods
                .into_iter()
                .map(|(first, last)| (Time::from_micros(first), Time::from_micros(last)))
                .collect(),
        })
    }
}
