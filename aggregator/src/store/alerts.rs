//! Each alert's present state, and its episodes that have ended.

use clickhouse::Row;
use faultline_proto::{Alert, AlertStatus, ListAlertsRequest, Time};
use serde::Serialize;

use super::{Result, Store, TIME, conditions::Conditions, from_json, micros, to_json};

const BY_URGENCY: &str = "status != 'firing', severity != 'critical', severity != 'warning', starts_at DESC, id";

#[derive(Row, Serialize)]
struct AlertRow {
    id: String,
    name: String,
    status: &'static str,
    severity: &'static str,
    starts_at: i64,
    ends_at: Option<i64>,
    labels: Vec<(String, String)>,
    summary: String,
    body: String,
    updated_at: i64,
}

impl Store {
    /// Takes alerts' latest episodes, and those that another has followed.
    pub async fn put_alerts(&self, latest: &[Alert], earlier: &[Alert]) -> Result<()> {
        let updated_at = micros(Time::now());
        let row = |alert: &Alert| AlertRow {
            id: alert.id.clone(),
            name: alert.name.clone(),
            status: alert.status().name(),
            severity: alert.severity().name(),
            starts_at: micros(alert.starts_at.unwrap_or_default()),
            ends_at: alert.ends_at.map(micros),
            labels: alert.labels.clone().into_iter().collect(),
            summary: alert.summary.clone(),
            body: to_json(alert),
            updated_at,
        };
        let ended = earlier.iter().chain(latest).filter(|alert| alert.ends_at.is_some());
        let (latest, ended) = (latest.iter().map(row), ended.map(row));
        tokio::try_join!(self.insert("alerts", latest), self.insert("alert_episodes", ended)).map(drop)
    }

    /// Up to `limit` of the alerts asked for: firing first, then by severity, then newest first.
    pub async fn alerts(&self, wanted: &ListAlertsRequest, limit: usize) -> Result<Vec<Alert>> {
        self.alerts_where("alerts", conditions(wanted), BY_URGENCY, limit).await
    }

    /// The same of every episode that has ended.
    pub async fn ended_episodes(&self, wanted: &ListAlertsRequest, limit: usize) -> Result<Vec<Alert>> {
        self.alerts_where("alert_episodes", conditions(wanted), BY_URGENCY, limit).await
    }

    pub async fn firing_alerts(&self) -> Result<Vec<Alert>> {
        let firing = ListAlertsRequest { status: AlertStatus::Firing.into(), ..ListAlertsRequest::default() };
        self.alerts(&firing, u32::MAX as usize).await
    }

    /// One alert's present state, and then up to `limit` of its ended episodes, the last written first.
    pub async fn episodes(&self, id: &str, limit: usize) -> Result<Vec<Alert>> {
        let of = |table| {
            let conditions = Conditions::default().and("id = ?", [id.into()]);
            self.alerts_where(table, conditions, "updated_at DESC, starts_at DESC", limit)
        };
        let (latest, ended) = tokio::try_join!(of("alerts"), of("alert_episodes"))?;
        Ok([latest, ended].concat())
    }

    async fn alerts_where(&self, table: &str, conditions: Conditions, order: &str, limit: usize) -> Result<Vec<Alert>> {
        let sql = format!("SELECT body FROM {table} FINAL WHERE {conditions} ORDER BY {order} LIMIT {limit}");
        let bodies: Vec<String> = conditions.bind(self.client().query(&sql)).fetch_all().await?;
        bodies.iter().map(|body| from_json(body)).collect()
    }
}

fn conditions(wanted: &ListAlertsRequest) -> Conditions {
    let conditions = Conditions::default().equal("status", wanted.status().name()).among("name", &wanted.names);
    let conditions = conditions.during("starts_at", None, wanted.until);
    match wanted.since {
        Some(since) => conditions.and(format!("(ends_at IS NULL OR ends_at >= {TIME})"), [micros(since).into()]),
        None => conditions,
    }
}
