//! A period's sums, from stored incidents and verdicts.

use clickhouse::{Row, RowOwned, RowRead};
use faultline_proto::{Blame, CrashLoop, InterruptedNode, Kind, LostTime, Time, WorkloadVersion};
use serde::Deserialize;

use super::{Result, Store, conditions::Conditions, fault_row::number_of};

type Period = (Time, Time);

#[derive(Debug, Row, Deserialize)]
pub struct InterruptionCount {
    pub gpu_model: String,
    pub driver_version: String,
    pub blame: String,
    pub kind: String,
    pub count: u64,
}

#[derive(Row, Deserialize)]
struct NodeRow {
    node: String,
    interruptions: u64,
    commonest: String,
    latest_model: String,
    latest_driver: String,
    latest: i64,
    latest_fault: String,
}

#[derive(Row, Deserialize)]
struct LoopRow {
    workload: String,
    latest_user: String,
    latest_kind: String,
    latest_blame: String,
    failures: u64,
    hours: f64,
    first: i64,
    latest: i64,
    latest_job: String,
}

impl Store {
    pub async fn interruption_counts(&self, period: Period) -> Result<Vec<InterruptionCount>> {
        let select = "SELECT gpu_model, driver_version, blame, kind, count() AS count FROM incidents FINAL";
        self.sums(select, period, "is_interruption GROUP BY ALL").await
    }

    /// The nodes that interrupted work most often.
    pub async fn worst_nodes(&self, period: Period, limit: usize) -> Result<Vec<InterruptedNode>> {
        let select = "SELECT node, count() AS interruptions,
            arraySort(pair -> (pair.2, pair.1), arrayZip(sumMap([toString(kind)], [1]).1, sumMap([toString(kind)], [1]).2))[-1].1 AS commonest,
            argMax(gpu_model, time) AS latest_model, argMax(driver_version, time) AS latest_driver,
            max(time) AS latest, argMax(fault_id, time) AS latest_fault FROM incidents FINAL";
        let rest = format!(
            "is_interruption AND counts_against_node GROUP BY node ORDER BY interruptions DESC, latest DESC, node LIMIT {limit}"
        );
        let node = |row: NodeRow| InterruptedNode {
            node: row.node,
            interruptions: row.interruptions,
            kind: number_of::<Kind>(&row.commonest),
            gpu_model: row.latest_model,
            driver_version: row.latest_driver,
            last_time: Some(Time::from_micros(row.latest)),
            fault_id: row.latest_fault,
        };
        Ok(self.sums(select, period, &rest).await?.into_iter().map(node).collect())
    }

    /// What the attempts that ended in a period lost: in all, and by blame, kind, user and suspect node. Each list has
    /// the `limit` largest. Several suspects share an attempt's hours.
    pub async fn lost_time(&self, period: Period, limit: usize) -> Result<[Vec<LostTime>; 5]> {
        let select = "SELECT toUInt8(part.1) AS list, toString(part.2) AS label, count() AS failures,
            sum(ifNull(gpu_hours_lost, 0) / part.3) AS hours, countIf(gpu_hours_lost IS NULL) FROM attempts FINAL
            ARRAY JOIN arrayConcat(
                [(0, '', 1), (1, toString(blame), 1), (2, toString(kind), 1), (3, toString(user), 1)],
                arrayMap(node -> (4, toString(node), length(suspect_nodes)), suspect_nodes)) AS part";
        let rest = format!(
            "is_running = 0 AND has_failed GROUP BY list, label ORDER BY list, hours DESC, failures DESC, label LIMIT {limit} BY list"
        );
        let mut lists = <[Vec<LostTime>; 5]>::default();
        for (list, name, attempts, gpu_hours, unmeasured) in
            self.sums::<(u8, String, u64, f64, u64)>(select, period, &rest).await?
        {
            lists[usize::from(list)].push(LostTime { name, attempts, gpu_hours, unmeasured });
        }
        Ok(lists)
    }

    /// The workloads that failed in one way at least `least` times, the costliest first.
    pub async fn crash_loops(&self, period: Period, least: u64, limit: usize) -> Result<Vec<CrashLoop>> {
        let select = "SELECT workload, argMax(user, time) AS latest_user, argMax(kind, time) AS latest_kind,
            argMax(blame, time) AS latest_blame, count() AS failures, sum(ifNull(gpu_hours_lost, 0)) AS hours,
            min(time) AS first, max(time) AS latest, argMax(job_id, time) AS latest_job FROM attempts FINAL";
        let rest = format!(
            "is_running = 0 AND has_failed AND workload != '' GROUP BY cluster, workload, manner HAVING failures >= {least}
            ORDER BY hours DESC, failures DESC, workload LIMIT {limit}"
        );
        let crash_loop = |row: LoopRow| CrashLoop {
            workload: row.workload,
            user: row.latest_user,
            kind: number_of::<Kind>(&row.latest_kind),
            blame: number_of::<Blame>(&row.latest_blame),
            failures: row.failures,
            gpu_hours_lost: row.hours,
            first_time: Some(Time::from_micros(row.first)),
            last_time: Some(Time::from_micros(row.latest)),
            job_id: row.latest_job,
        };
        Ok(self.sums(select, period, &rest).await?.into_iter().map(crash_loop).collect())
    }

    /// Up to `limit` rows, by workload and version. The workloads with the most versions and failures come first.
    pub async fn library_versions(&self, library: &str, period: Period, limit: usize) -> Result<Vec<WorkloadVersion>> {
        let conditions = Conditions::default().during("time", Some(period.0), Some(period.1));
        let sql = format!(
            "SELECT workload, libraries[?] AS library, count() AS total, countIf(has_failed) AS failures FROM attempts FINAL
            WHERE {conditions} AND is_running = 0 AND (has_failed OR outcome = 'succeeded') AND workload != '' AND library != ''
            GROUP BY workload, library
            ORDER BY count() OVER (PARTITION BY workload) DESC, sum(failures) OVER (PARTITION BY workload) DESC, workload, library
            LIMIT {limit}"
        );
        let rows = conditions.bind(self.client().query(&sql).bind(library)).fetch_all::<(String, String, u64, u64)>();
        let row = |(workload, version, attempts, failures)| WorkloadVersion { workload, version, attempts, failures };
        Ok(rows.await?.into_iter().map(row).collect())
    }

    async fn sums<R: RowOwned + RowRead>(&self, select: &str, (since, until): Period, rest: &str) -> Result<Vec<R>> {
        let period = Conditions::default().during("time", Some(since), Some(until));
        let sql = format!("{select} WHERE {period} AND {rest}");
        Ok(period.bind(self.client().query(&sql)).fetch_all().await?)
    }
}
