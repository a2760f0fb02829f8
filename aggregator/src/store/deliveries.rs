//! What each receiver is owed and was told.

use std::collections::HashSet;

use clickhouse::Row;
use faultline_proto::{Alert, Delivery, DeliveryState, Time};
use serde::{Deserialize, Serialize};

use super::{Error, Result, Store, TIME, conditions::Conditions, from_json, micros, to_json};

/// One change of one alert, on its way to one receiver.
#[derive(Debug, Clone, Default)]
pub struct DeliveryRecord {
    pub id: String,
    pub receiver: String,
    /// The alert as the receiver is told it.
    pub alert: Alert,
    pub state: DeliveryState,
    /// It rises from each of an alert's records to the next.
    pub queued: Time,
    pub attempted: Option<Time>,
    pub attempts: u32,
    pub error: String,
    /// An earlier record announced this alert, and none has ended it.
    pub follows_another: bool,
    /// The digest that it is part of, for a receiver that keeps an incident for each.
    pub digest: String,
}

impl From<&DeliveryRecord> for Delivery {
    fn from(record: &DeliveryRecord) -> Self {
        Self {
            alert_id: record.alert.id.clone(),
            alert_name: record.alert.name.clone(),
            alert_status: record.alert.status().to_string(),
            receiver: record.receiver.clone(),
            state: record.state.into(),
            time: record.attempted.or(Some(record.queued)),
            attempts: record.attempts,
            error: record.error.clone(),
        }
    }
}

#[derive(Row, Serialize, Deserialize)]
struct DeliveryRow {
    alert_id: String,
    receiver: String,
    id: String,
    alert_name: String,
    alert_status: String,
    state: String,
    queued_at: i64,
    attempted_at: Option<i64>,
    attempts: u32,
    error: String,
    follows_another: bool,
    digest: String,
    alert: String,
    precedence: u64,
}

impl DeliveryRow {
    fn new(record: &DeliveryRecord, now: Time) -> Self {
        Self {
            alert_id: record.alert.id.clone(),
            receiver: record.receiver.clone(),
            id: record.id.clone(),
            alert_name: record.alert.name.clone(),
            alert_status: record.alert.status().to_string(),
            state: record.state.to_string(),
            queued_at: micros(record.queued),
            attempted_at: record.attempted.map(micros),
            attempts: record.attempts,
            error: record.error.clone(),
            follows_another: record.follows_another,
            digest: record.digest.clone(),
            alert: to_json(&record.alert),
            precedence: u64::from(record.state == DeliveryState::Delivered) << 63 | micros(now).unsigned_abs(),
        }
    }

    fn into_record(self) -> Result<DeliveryRecord> {
        Ok(DeliveryRecord {
            alert: from_json(&self.alert)?,
            state: self.state.parse().map_err(|error| Error::Unreadable(format!("{error}")))?,
            id: self.id,
            receiver: self.receiver,
            queued: Time::from_micros(self.queued_at),
            attempted: self.attempted_at.map(Time::from_micros),
            attempts: self.attempts,
            error: self.error,
            follows_another: self.follows_another,
            digest: self.digest,
        })
    }
}

impl Store {
    pub async fn put_deliveries(&self, records: &[DeliveryRecord]) -> Result<()> {
        let now = Time::now();
        self.insert("deliveries", records.iter().map(|record| DeliveryRow::new(record, now))).await
    }

    /// The latest `limit` records, newest first. An empty `alert_id` means every alert.
    pub async fn deliveries(&self, alert_id: &str, limit: usize) -> Result<Vec<DeliveryRecord>> {
        let order = format!("ifNull(attempted_at, queued_at) DESC, queued_at DESC, receiver, id LIMIT {limit}");
        self.deliveries_where(Conditions::default().equal("alert_id", alert_id), &order).await
    }

    /// What a restart needs, oldest first: the pending records, and each alert's latest one for each receiver,
    /// unless that is from before `since` and nothing is to follow it. Nothing follows the alerts named `endless`.
    pub async fn live_deliveries(&self, since: Time, endless: &[&str]) -> Result<Vec<DeliveryRecord>> {
        let clause = format!(
            "state = 'pending' OR ((alert_status = 'firing' AND alert_name NOT IN ? OR queued_at >= {TIME})
                AND (receiver, id) GLOBAL IN
                (SELECT receiver, argMax(id, queued_at) FROM deliveries FINAL GROUP BY alert_id, receiver))"
        );
        let conditions = Conditions::default().and(clause, [endless.into(), micros(since).into()]);
        self.deliveries_where(conditions, "queued_at").await
    }

    /// Which of these alerts any receiver has a record of.
    pub async fn alerts_with_deliveries(&self, ids: Vec<&str>) -> Result<HashSet<String>> {
        let mut known = HashSet::new();
        for ids in ids.chunks(2000) {
            let query = self.client().query("SELECT DISTINCT alert_id FROM deliveries WHERE alert_id IN ?").bind(ids);
            known.extend(query.fetch_all::<String>().await?);
        }
        Ok(known)
    }

    async fn deliveries_where(&self, conditions: Conditions, order: &str) -> Result<Vec<DeliveryRecord>> {
        let sql = format!("SELECT ?fields FROM deliveries FINAL WHERE {conditions} ORDER BY {order}");
        let rows: Vec<DeliveryRow> = conditions.bind(self.client().query(&sql)).fetch_all().await?;
        rows.into_iter().map(DeliveryRow::into_record).collect()
    }
}
