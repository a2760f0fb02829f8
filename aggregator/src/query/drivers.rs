//! Versions side by side, and the rollout gate.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use faultline_correlate::{CompareError, conviction::Conviction};
use faultline_model::attributes::{DRIVER, LIBRARIES};
use faultline_proto::{
    Action, Blame, CompareDriversRequest, CompareDriversResponse, Fault, ListDriversRequest, ListDriversResponse,
    NewFingerprint, Time,
};
use tonic::Status;

use crate::App;

/// The most recently seen new crashes that are looked through.
const FINGERPRINTS_READ: usize = 10_000;
const FINGERPRINTS_SHOWN: usize = 20;
const MONTH: Duration = Duration::from_secs(30 * 86_400);
const MOST_ROWS: usize = 1000;

pub async fn list_drivers(app: &App, request: ListDriversRequest) -> Result<ListDriversResponse, Status> {
    let library = LIBRARIES.into_iter().find(|library| library.eq_ignore_ascii_case(request.by.trim()));
    let (now, since) = (Time::now(), request.since);
    let request = if library.is_some() { ListDriversRequest::default() } else { request };
    let mut answer = app.evaluator.read(move |engine| engine.versions(now).list(&request)).await?.map_err(refusal)?;
    answer.attributes.extend(LIBRARIES.map(str::to_owned));
    if let Some(library) = library {
        answer.drivers.clear();
        answer.workloads = app.store.library_versions(library, (since.unwrap_or(now - MONTH), now), MOST_ROWS).await?;
    }
    Ok(answer)
}

pub async fn compare_drivers(app: &App, request: CompareDriversRequest) -> Result<CompareDriversResponse, Status> {
    let asked = request.clone();
    let answer = app.evaluator.read(move |engine| engine.versions(Time::now()).compare(&asked)).await?;
    let mut answer = answer.map_err(refusal)?;
    // A stored fault names its driver, and no other attribute.
    if answer.attribute == DRIVER && !request.omit_fingerprints {
        answer.new_fingerprints = new_fingerprints(app, request).await?;
    }
    Ok(answer)
}

/// Puts what the version test has found in place of the advice that a fault came with, which may be to return a board.
pub async fn with_convictions(app: &App, faults: Vec<Fault>) -> Vec<Fault> {
    let (mut faults, found) = convictions_of(app, faults).await;
    for (fault, conviction) in faults.iter_mut().zip(found) {
        if let Some(conviction) = conviction {
            let is_hardwares = fault.blame() == Blame::Hardware || fault.action() == Action::InspectHardware;
            let kept = if conviction.is_software() && is_hardwares { "" } else { &fault.advice };
            fault.advice = format!("{} {} {kept}", conviction.evidence(), conviction.advice()).trim_end().to_owned();
        }
    }
    faults
}

/// What stands convicted of each fault. Nothing does while history is being replayed.
pub async fn convictions_of(app: &App, faults: Vec<Fault>) -> (Vec<Fault>, Vec<Option<Conviction>>) {
    let faults = Arc::new(faults);
    let asked = Arc::clone(&faults);
    let found = app.evaluator.read(move |engine| asked.iter().map(|it| engine.conviction_of(it).cloned()).collect());
    let found = found.await.unwrap_or_default();
    (Arc::unwrap_or_clone(faults), found)
}

fn refusal(error: CompareError) -> Status {
    match error {
        CompareError::UnknownAttribute { .. } | CompareError::UnknownVersion { .. } => {
            Status::not_found(error.to_string())
        }
        _ => Status::invalid_argument(error.to_string()),
    }
}

/// The crashes that the candidate has had and the baseline, in all stored history, has not.
async fn new_fingerprints(app: &App, request: CompareDriversRequest) -> Result<Vec<NewFingerprint>, Status> {
    let mut groups = app.store.groups_only_on(&request.candidate, &request.baseline, FINGERPRINTS_READ).await?;
    groups.retain(|group| group.last_seen >= request.since);
    groups.sort_by_key(|group| Reverse((group.nodes, group.faults)));
    let shown = groups.into_iter().take(FINGERPRINTS_SHOWN).map(|group| NewFingerprint {
        fingerprint: group.fingerprint,
        kind: group.kind,
        faults: group.faults,
        nodes: group.nodes,
        summary: group.summary,
    });
    Ok(shown.collect())
}
