//! Faults counted over time, by node and by fingerprint.

use std::collections::HashMap;

use clickhouse::Row;
use faultline_proto::{Blame, FaultCount, FaultFilter, FaultGroup, Kind, Severity, Time};
use serde::Deserialize;

use super::{
    Result, Store,
    conditions::Conditions,
    fault_row::{Key, number_of},
    rollups::{GROUP_COLUMNS, GROUP_KEY, RolledUp},
};

const HOUR_SECONDS: u32 = 3600;

#[derive(Row, Deserialize)]
struct GroupRow {
    group_key: String,
    id: String,
    time: i64,
    first: i64,
    last: i64,
    total: u64,
    versions: Vec<String>,
}

impl Store {
    /// Up to `limit` groups, most recently seen first.
    pub async fn fault_groups(&self, filter: &FaultFilter, limit: usize) -> Result<Vec<FaultGroup>> {
        self.groups(Conditions::from(filter), self.rolled_up(filter).await?, limit).await
    }

    /// Up to `limit` groups that a driver version has had and another never has, most recently seen first.
    pub async fn groups_only_on(&self, version: &str, other: &str, limit: usize) -> Result<Vec<FaultGroup>> {
        let sql = format!(
            "SELECT fingerprint FROM faults FINAL WHERE driver_version IN ? AND fingerprint != '' GROUP BY fingerprint
            HAVING countIf(driver_version = ?) = 0 ORDER BY max(time) DESC LIMIT {limit}"
        );
        let only: Vec<String> =
            self.client().query(&sql).bind([version, other].as_slice()).bind(other).fetch_all().await?;
        if only.is_empty() {
            return Ok(Vec::new());
        }
        self.groups(
            Conditions::default().among("fingerprint", only).equal("driver_version", version),
            RolledUp::default(),
            limit,
        )
        .await
    }

    async fn groups(&self, conditions: Conditions, rolled_up: RolledUp, limit: usize) -> Result<Vec<FaultGroup>> {
        let conditions = rolled_up.exclude(conditions);
        let or_rollups = |columns| match rolled_up.is_empty() {
            true => String::new(),
            false => format!("UNION ALL SELECT {columns} FROM fault_day_groups FINAL WHERE {}", rolled_up.rows()),
        };
        let sql = format!(
            "SELECT group_key, argMax(latest_id, latest_time) AS id, max(latest_time) AS time,
                min(first_seen) AS first, max(last_seen) AS last, sum(faults) AS total,
                arraySort(groupUniqArrayArray(20)(driver_versions)) AS versions
            FROM (SELECT {GROUP_KEY}, {GROUP_COLUMNS} FROM faults FINAL WHERE {conditions} GROUP BY group_key {})
            GROUP BY group_key ORDER BY last DESC, group_key LIMIT {limit}",
            or_rollups("group_key, latest_id, latest_time, first_seen, last_seen, faults, driver_versions")
        );
        let rows: Vec<GroupRow> = conditions.bind(self.client().query(&sql)).fetch_all().await?;
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        // Distinct nodes cost the most, so they are counted only for the groups that are shown.
        let shown = Conditions::default().among("group_key", rows.iter().map(|row| &row.group_key));
        let sql = format!(
            "SELECT group_key, uniqExact(hash) FROM (
                SELECT {GROUP_KEY}, cityHash64(node) AS hash FROM faults FINAL WHERE {conditions} AND node != '' {}
            ) WHERE {shown} GROUP BY group_key",
            or_rollups("group_key, arrayJoin(node_hashes)")
        );
        let nodes = shown.bind(conditions.bind(self.client().query(&sql))).fetch_all::<(String, u64)>();
        let keys: Vec<Key> = rows.iter().map(|row| (row.time, row.id.clone())).collect();
        let at = Conditions::default().at(&keys);
        let sql = format!("SELECT id, kind, severity, blame, summary FROM faults FINAL PREWHERE {at}");
        let latest = at.bind(self.client().query(&sql)).fetch_all::<(String, String, String, String, String)>();
        let (nodes, latest) = tokio::try_join!(nodes, latest)?;
        let nodes: HashMap<String, u64> = nodes.into_iter().collect();
        let mut latest: HashMap<_, _> = latest.into_iter().map(|row| (row.0.clone(), row)).collect();
        let groups = rows.into_iter().map(|row| {
            let (_, kind, severity, blame, summary) = latest.remove(&row.id).unwrap_or_default();
            FaultGroup {
                nodes: nodes.get(&row.group_key).copied().unwrap_or_default(),
                fingerprint: row.group_key,
                kind: number_of::<Kind>(&kind),
                severity: number_of::<Severity>(&severity),
                blame: number_of::<Blame>(&blame),
                summary,
                latest_fault_id: row.id,
                first_seen: Some(Time::from_micros(row.first)),
                last_seen: Some(Time::from_micros(row.last)),
                faults: row.total,
                driver_versions: row.versions,
            }
        });
        Ok(groups.collect())
    }

    /// Up to `limit` counts by bucket and kind, oldest first.
    pub async fn fault_counts(&self, filter: &FaultFilter, step_seconds: u32, limit: usize) -> Result<Vec<FaultCount>> {
        let is_in_hours = step_seconds.is_multiple_of(HOUR_SECONDS);
        let rolled_up = if is_in_hours { self.rolled_up(filter).await? } else { RolledUp::default() };
        let conditions = rolled_up.exclude(Conditions::from(filter));
        let bucket = |time| format!("toInt64(intDiv(toUnixTimestamp({time}), {step_seconds}) * {step_seconds})");
        let mut counts = format!(
            "SELECT {} AS bucket, kind, count() AS total FROM faults FINAL WHERE {conditions} GROUP BY bucket, kind",
            bucket("time")
        );
        if !rolled_up.is_empty() {
            counts += &format!(
                " UNION ALL SELECT {}, entry.kind, entry.faults FROM fault_days FINAL ARRAY JOIN counts AS entry WHERE {}",
                bucket("entry.hour"),
                rolled_up.rows()
            );
        }
        let sql = format!(
            "SELECT bucket, kind, sum(total) FROM ({counts}) GROUP BY bucket, kind ORDER BY bucket, kind LIMIT {limit}"
        );
        let rows: Vec<(i64, String, u64)> = conditions.bind(self.client().query(&sql)).fetch_all().await?;
        let counts = rows.into_iter().map(|(bucket, kind, faults)| FaultCount {
            time: Some(Time::from_seconds(bucket)),
            kind: number_of::<Kind>(&kind),
            faults,
        });
        Ok(counts.collect())
    }

    pub async fn fault_counts_by_node(&self, filter: &FaultFilter) -> Result<HashMap<String, u64>> {
        let conditions = Conditions::from(filter);
        let sql = format!("SELECT node, count() FROM faults FINAL WHERE {conditions} GROUP BY node");
        Ok(conditions.bind(self.client().query(&sql)).fetch_all::<(String, u64)>().await?.into_iter().collect())
    }
}
