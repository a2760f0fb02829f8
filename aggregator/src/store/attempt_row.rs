//! A verdict as a row of the table `attempts`.

use clickhouse::Row;
use faultline_correlate::{incidents::Judged, verdict};
use faultline_proto::{Fault, JobVerdict, Outcome, Time};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{micros, to_json};

/// Whether it runs, its time as [`micros`], and a hash of its cluster, id and number.
pub type AttemptKey = (u8, i64, u64);

#[derive(Default, Row, Serialize)]
pub struct AttemptRow {
    is_running: u8,
    time: i64,
    id: u64,
    version: u64,
    is_removed: u8,
    job_id: String,
    other_ids: Vec<String>,
    cluster: String,
    attempt: Option<u32>,
    user: String,
    name: String,
    workload: String,
    outcome: &'static str,
    blame: &'static str,
    has_failed: bool,
    settled: bool,
    kind: &'static str,
    /// Equal for attempts that failed in the same way.
    manner: String,
    nodes: Vec<String>,
    suspect_nodes: Vec<String>,
    gpu_hours_lost: Option<f64>,
    libraries: Vec<(String, String)>,
    faults_from: Option<i64>,
    faults_until: Option<i64>,
    touches_from: i64,
    touches_until: i64,
    digest: u64,
    body: String,
}

/// Enough of a row to tell whether a new one differs, and what that affects.
#[derive(Debug, Clone, Row, Deserialize)]
pub struct AttemptOutline {
    is_running: u8,
    time: i64,
    id: u64,
    pub(super) version: u64,
    pub(super) is_removed: u8,
    job_id: String,
    has_failed: bool,
    settled: bool,
    touches_from: i64,
    touches_until: i64,
    pub digest: u64,
}

impl AttemptRow {
    /// Of two rows of one attempt, the one whose history was read later wins.
    pub fn new(Judged { verdict, ids, fault_times }: Judged, read_at: Time) -> Self {
        let verdict = verdict::brief(verdict);
        let (job, cause) = (verdict.job.clone().unwrap_or_default(), verdict.first_cause.as_ref());
        let is_running = verdict.outcome() == Outcome::Running;
        let time = if is_running { verdict.started.or(fault_times.map(|it| it.0)) } else { verdict.ended };
        let cause_time = cause.filter(|cause| !cause.id.is_empty()).map(Fault::at);
        let touched = fault_times.into_iter().flat_map(<[Time; 2]>::from).chain(cause_time);
        let touched = touched.chain(verdict.time.filter(|_| cause_time.is_some())).map(micros);
        let body = to_json(&verdict);
        Self {
            is_running: is_running.into(),
            time: micros(time.unwrap_or_default()),
            id: xxh3_64(to_json(&(&job.cluster, &job.id, job.attempt.unwrap_or_default())).as_bytes()),
            version: micros(read_at).unsigned_abs(),
            is_removed: 0,
            digest: xxh3_64(to_json(&(&body, &ids, fault_times)).as_bytes()),
            other_ids: ids.into_iter().filter(|id| *id != job.id).collect(),
            job_id: job.id,
            cluster: job.cluster,
            attempt: job.attempt,
            user: job.user,
            name: job.name,
            workload: job.workload,
            outcome: verdict.outcome().name(),
            blame: verdict.blame().name(),
            has_failed: verdict::has_failed(&verdict),
            settled: verdict.settled,
            kind: cause.map_or("", |cause| cause.kind().name()),
            manner: manner(&verdict),
            gpu_hours_lost: verdict.gpu_hours_lost,
            libraries: verdict.libraries.into_iter().collect(),
            faults_from: fault_times.map(|(first, _)| micros(first)),
            faults_until: fault_times.map(|(_, last)| micros(last)),
            touches_from: touched.clone().min().unwrap_or_default(),
            touches_until: touched.max().unwrap_or_default(),
            nodes: verdict.nodes.into_iter().map(|stay| stay.node).collect(),
            suspect_nodes: verdict.suspect_nodes,
            body,
        }
    }

    pub fn outline(&self) -> AttemptOutline {
        let Self {
            is_running,
            time,
            id,
            version,
            is_removed,
            has_failed,
            settled,
            touches_from,
            touches_until,
            digest,
            ..
        } = *self;
        let job_id = self.job_id.clone();
        AttemptOutline {
            is_running,
            time,
            id,
            version,
            is_removed,
            job_id,
            has_failed,
            settled,
            touches_from,
            touches_until,
            digest,
        }
    }
}

fn manner(verdict: &JobVerdict) -> String {
    match &verdict.first_cause {
        _ if !verdict::has_failed(verdict) => String::new(),
        Some(cause) => format!("{} {} {}", cause.kind(), cause.code, cause.fingerprint),
        None => format!("{} {} {}", verdict.outcome(), verdict.exit_code.unwrap_or_default(), verdict.signal),
    }
}

impl AttemptOutline {
    pub fn key(&self) -> AttemptKey {
        (self.is_running, self.time, self.id)
    }

    pub fn is_settled_failure(&self) -> bool {
        self.settled && self.has_failed
    }

    /// The period whose incidents the verdict has a say in.
    pub fn touches(&self) -> Option<(Time, Time)> {
        (self.touches_until > 0).then(|| (Time::from_micros(self.touches_from), Time::from_micros(self.touches_until)))
    }

    pub fn removal(self, read_at: Time) -> AttemptRow {
        let (Self { is_running, time, id, job_id, .. }, version) = (self, micros(read_at).unsigned_abs());
        AttemptRow { is_running, time, id, job_id, version, is_removed: 1, ..AttemptRow::default() }
    }
}
