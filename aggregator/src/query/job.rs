//! One job's verdict, worked out afresh.

use faultline_correlate::verdict;
use faultline_proto::{GetJobRequest, GetJobResponse, JobVerdict, limits};
use tonic::Status;

use crate::{App, judge::Sources};

const NAMESPACES_NAMED: usize = 5;

pub async fn get_job(app: &App, request: GetJobRequest) -> Result<GetJobResponse, Status> {
    let id = checked_id(&request)?;
    let mut verdicts = attempts(app, id).await?;
    if verdicts.is_empty()
        && let Some(id) = in_its_namespace(app, id).await?
    {
        verdicts = attempts(app, &id).await?;
    }
    if verdicts.is_empty() {
        return Err(never_seen(id));
    }
    let mut verdict = verdict::lead(verdicts, &request)
        .ok_or_else(|| Status::not_found(format!("job {id:?} is known, but not in that cluster or attempt")))?;
    if let Some(cause) = verdict.first_cause.as_mut().filter(|cause| !cause.id.is_empty() && cause.excerpt.is_empty()) {
        cause.excerpt = app.store.fault(&cause.id).await?.map(|whole| whole.excerpt).unwrap_or_default();
    }
    Ok(GetJobResponse { verdict: Some(verdict) })
}

/// Answers as [`get_job`] does whether there is such a job, without the work of its verdict.
pub async fn find_job(app: &App, request: GetJobRequest) -> Result<GetJobResponse, Status> {
    let id = checked_id(&request)?;
    let is_known = app.store.has_job(&all_ids(app, id).await?).await?;
    is_known.then(GetJobResponse::default).ok_or_else(|| never_seen(id))
}

fn checked_id(GetJobRequest { id, cluster, .. }: &GetJobRequest) -> Result<&str, Status> {
    if !(1..=4 * limits::NAME_BYTES).contains(&id.trim().len()) || cluster.len() > limits::NAME_BYTES {
        return Err(Status::invalid_argument("a job's id cannot be empty, and neither it nor its cluster that long"));
    }
    Ok(id)
}

fn never_seen(id: &str) -> Status {
    Status::not_found(format!("no agent has seen job {id:?} use a GPU, log a fault or end"))
}

/// Every id under which the job's faults can be stored.
pub(super) async fn all_ids(app: &App, id: &str) -> Result<Vec<String>, Status> {
    let mut ids = verdict::spellings(id);
    ids.extend(in_its_namespace(app, id).await?);
    Ok(sources(app).with_other_ids(&ids).await?.0)
}

/// The id of a pod or a workload whose namespace was left out.
async fn in_its_namespace(app: &App, name: &str) -> Result<Option<String>, Status> {
    let name = name.trim();
    if name.contains('/') || !name.starts_with(|first: char| first.is_ascii_lowercase()) {
        return Ok(None);
    }
    let mut ids = app.store.namespaced_ids(name, NAMESPACES_NAMED).await?;
    if ids.len() > 1 {
        return Err(Status::invalid_argument(format!("several namespaces have that name: {}", ids.join(", "))));
    }
    Ok(ids.pop())
}

fn sources(app: &App) -> Sources {
    Sources { store: app.store.clone(), roster: app.roster.clone() }
}

async fn attempts(app: &App, id: &str) -> Result<Vec<JobVerdict>, Status> {
    let sources = sources(app);
    let convictions = app.evaluator.read(|engine| engine.convictions().clone()).await.ok();
    for id in verdict::spellings(id) {
        let found = sources.judge(std::slice::from_ref(&id), convictions.clone().unwrap_or_default()).await?;
        let mut verdicts = Vec::from_iter(found.into_iter().flat_map(|it| it.judged).map(|it| it.verdict));
        // An id can be one job's own and another's alias, as in two clusters.
        if verdicts.iter().any(|verdict| has_id(verdict, &id)) {
            verdicts.retain(|verdict| has_id(verdict, &id));
        }
        for verdict in verdicts.iter_mut().filter(|verdict| convictions.is_none() && verdict.first_cause.is_some()) {
            (verdict.provisional, verdict.settled) = (true, false);
            verdict.evidence.push("Provisional: the version test is still replaying stored history.".into());
        }
        if !verdicts.is_empty() {
            return Ok(verdicts);
        }
    }
    Ok(Vec::new())
}

fn has_id(verdict: &JobVerdict, id: &str) -> bool {
    verdict.job.as_ref().is_some_and(|job| job.id == id)
}
