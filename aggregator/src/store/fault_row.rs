//! A fault as a row of the table `faults`.

use std::{str::FromStr, sync::LazyLock};

use clickhouse::Row;
use faultline_model::revision;
use faultline_proto::{Action, Blame, Fault, Job, Kind, Severity, Source, Time, Vendor};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Result, from_json, micros, to_json};

/// A fault's time, as [`micros`], and its id.
pub type Key = (i64, String);

static NO_JOB: LazyLock<Job> = LazyLock::new(Job::default);

/// A row that is to be written borrows its text.
#[derive(Default, Row, Serialize, Deserialize)]
pub(super) struct FaultRow<Text = String> {
    id: Text,
    revision: u64,
    precedence: u128,
    is_moved: u8,
    time: i64,
    last_time: i64,
    time_estimated: bool,
    count: u64,
    occurrences: String,
    kind: Text,
    vendor: Text,
    code: Text,
    xid: Option<u32>,
    severity: Text,
    blame: Text,
    action: Text,
    summary: Text,
    advice: Text,
    fingerprint: Text,
    source: Text,
    path: Text,
    line: Option<u64>,
    node: Text,
    pci: Text,
    gpu_uuid: Text,
    gpu_model: Text,
    reporter: Text,
    driver_version: Text,
    pid: Option<u32>,
    rank: Option<u32>,
    job_id: Text,
    job_cluster: Text,
    job_attempt: Option<u32>,
    job_user: Text,
    job_name: Text,
    job_workload: Text,
    job_step: Text,
    job_container: Text,
    details: Vec<(Text, Text)>,
    frames: String,
    excerpt: Text,
    rule: Text,
    component: Text,
    writer: u64,
    sequence: u64,
}

impl<'a> FaultRow<&'a str> {
    pub fn new(fault: &'a Fault, (writer, sequence): (u64, u64)) -> Self {
        let job = fault.job.as_ref().unwrap_or(&NO_JOB);
        Self {
            id: &fault.id,
            revision: fault.revision,
            precedence: revision::precedence(fault),
            is_moved: 0,
            time: micros(fault.at()),
            last_time: micros(fault.last_at()),
            time_estimated: fault.time_estimated,
            count: fault.count,
            occurrences: list_to_json(&fault.occurrences),
            kind: fault.kind().name(),
            vendor: fault.vendor().name(),
            code: &fault.code,
            xid: fault.xid,
            severity: fault.severity().name(),
            blame: fault.blame().name(),
            action: fault.action().name(),
            summary: &fault.summary,
            advice: &fault.advice,
            fingerprint: &fault.fingerprint,
            source: fault.source().name(),
            path: &fault.path,
            line: fault.line,
            node: &fault.node,
            pci: &fault.pci,
            gpu_uuid: &fault.gpu_uuid,
            gpu_model: &fault.gpu_model,
            reporter: &fault.reporter,
            driver_version: &fault.driver_version,
            pid: fault.pid,
            rank: fault.rank,
            job_id: &job.id,
            job_cluster: &job.cluster,
            job_attempt: job.attempt,
            job_user: &job.user,
            job_name: &job.name,
            job_workload: &job.workload,
            job_step: &job.step,
            job_container: &job.container,
            details: fault.details.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect(),
            frames: list_to_json(&fault.frames),
            excerpt: &fault.excerpt,
            rule: &fault.rule,
            component: &fault.component,
            writer,
            sequence,
        }
    }

    /// Hides the rows at a key whose precedence is lower.
    pub fn moved((time, id): (i64, &'a str), precedence: u128, (writer, sequence): (u64, u64)) -> Self {
        Self { id, time, precedence, is_moved: 1, writer, sequence, ..Self::default() }
    }
}

impl FaultRow {
    pub fn key(&self) -> Key {
        (self.time, self.id.clone())
    }

    pub fn is_moved(&self) -> bool {
        self.is_moved != 0
    }

    pub fn origin(&self) -> (u64, u64) {
        (self.writer, self.sequence)
    }

    pub fn into_fault(self) -> Result<Fault> {
        let job = Job {
            id: self.job_id,
            cluster: self.job_cluster,
            attempt: self.job_attempt,
            user: self.job_user,
            name: self.job_name,
            workload: self.job_workload,
            step: self.job_step,
            container: self.job_container,
        };
        Ok(Fault {
            id: self.id,
            revision: self.revision,
            time: Some(Time::from_micros(self.time)),
            last_time: Some(Time::from_micros(self.last_time)),
            time_estimated: self.time_estimated,
            count: self.count,
            occurrences: list_from_json(&self.occurrences)?,
            kind: number_of::<Kind>(&self.kind),
            vendor: number_of::<Vendor>(&self.vendor),
            code: self.code,
            xid: self.xid,
            severity: number_of::<Severity>(&self.severity),
            blame: number_of::<Blame>(&self.blame),
            action: number_of::<Action>(&self.action),
            summary: self.summary,
            advice: self.advice,
            fingerprint: self.fingerprint,
            source: number_of::<Source>(&self.source),
            path: self.path,
            line: self.line,
            node: self.node,
            pci: self.pci,
            gpu_uuid: self.gpu_uuid,
            gpu_model: self.gpu_model,
            reporter: self.reporter,
            driver_version: self.driver_version,
            pid: self.pid,
            rank: self.rank,
            job: (job != Job::default()).then_some(job),
            details: self.details.into_iter().collect(),
            frames: list_from_json(&self.frames)?,
            excerpt: self.excerpt,
            rule: self.rule,
            component: self.component,
        })
    }
}

/// An enumeration's number, from its stored name.
pub(super) fn number_of<E: FromStr + Into<i32>>(name: &str) -> i32 {
    if name.is_empty() { 0 } else { name.parse::<E>().map_or(0, E::into) }
}

fn list_to_json<T: Serialize>(list: &[T]) -> String {
    if list.is_empty() { String::new() } else { to_json(&list) }
}

fn list_from_json<T: DeserializeOwned>(json: &str) -> Result<Vec<T>> {
    if json.is_empty() { Ok(Vec::new()) } else { from_json(json) }
}
