//! What a cluster's controller asks and tells.

use std::time::Duration;

use faultline_correlate::history::check;
use faultline_model::needs::{Fitness, fitness};
use faultline_proto::{
    Event, GpuHealth, LabelNodesRequest, LabelNodesResponse, ListEndingsRequest, ListEndingsResponse,
    ListFitnessRequest, ListFitnessResponse, Membership, Need, NodeFitness, NodeLabels, NodeState, NodeStatus,
    RecordEndingsRequest, RecordEndingsResponse, Severity, Time, Witness, limits, text::clip,
};
use tonic::Status;

use super::fleet::Fleet;
use crate::{App, roster::Claim};

const MOST_PER_CALL: usize = 1000;

pub async fn list_fitness(app: &App, _: ListFitnessRequest) -> Result<ListFitnessResponse, Status> {
    let mut fleet = Fleet::now(app);
    let nodes = app.roster.scan("", usize::MAX, |entry| {
        let (node, state) = (fleet.judge(entry), &entry.state);
        let mut needs = Vec::from_iter(node.needs.iter().map(|need| as_need(need, state)));
        needs.sort_by_key(|need| std::cmp::Reverse((need.severity(), need.action())));
        let (fit, reason) = fitness(&needs, fleet.doubt(entry));
        let urgent = needs.iter().filter(|need| need.severity() == Severity::Critical);
        let Membership { cluster, labels_digest, .. } = state.membership.clone().unwrap_or_default();
        Some(NodeFitness {
            node: state.node.clone(),
            fit: (fit != Fitness::Unknown).then_some(fit == Fitness::Fit),
            reason,
            since: urgent.filter_map(|need| need.since).min(),
            retired: node.status() == NodeStatus::Retired,
            cluster,
            labels_digest,
        })
    });
    Ok(ListFitnessResponse { nodes })
}

/// The agent's own account of a need has its code too.
fn as_need(need: &GpuHealth, state: &NodeState) -> Need {
    let GpuHealth { pci, gpu_uuid, component, action, severity, kind, since, .. } = need.clone();
    let mut listed = state.needs.iter().flat_map(|list| &list.open);
    let own = listed.find(|own| (&own.pci, &own.component, own.kind) == (&pci, &component, kind));
    Need { pci, gpu_uuid, component, action, severity, kind, since, ..own.cloned().unwrap_or_default() }
}

pub async fn label_nodes(app: &App, request: LabelNodesRequest, by: String) -> Result<LabelNodesResponse, Status> {
    within_limit(request.nodes.len(), "nodes")?;
    let (now, mut events) = (Time::now(), Vec::new());
    for NodeLabels { node, cluster, labels, digest } in request.nodes {
        if cluster.len().max(digest.len()) > limits::NAME_BYTES {
            return Err(Status::invalid_argument(format!(
                "a cluster or digest is {} bytes at most",
                limits::NAME_BYTES
            )));
        }
        let known = app.roster.read(&node, |it| (it.status(now) != NodeStatus::Retired).then(|| it.state.clone()));
        let Some(mut state) = known.flatten() else { continue };
        let time = Some(now).max(state.membership.as_ref().and_then(|old| Some(old.time? + Duration::from_micros(1))));
        let membership = Membership { cluster, time, labels_digest: digest, label_keys: Vec::new(), by: by.clone() };
        Claim { membership: Some(membership), labels }.put_on(&mut state);
        // Any later time could end a silence, or hide a heartbeat that is on its way.
        state.time = Some(state.at() + Duration::from_micros(1));
        events.push(Event::Node(state));
    }
    app.record(events).await?;
    Ok(LabelNodesResponse {})
}

/// One job's unfit ending must not hold up every other's.
pub async fn record_endings(
    app: &App,
    request: RecordEndingsRequest,
    by: String,
) -> Result<RecordEndingsResponse, Status> {
    within_limit(request.endings.len(), "endings")?;
    let (now, mut events, mut refusals) = (Time::now(), Vec::new(), Vec::new());
    for mut ending in request.endings {
        if ending.witness() != Witness::Kubernetes {
            return Err(Status::invalid_argument("only Kubernetes' endings are recorded here; import any other"));
        }
        ending.by.clone_from(&by);
        let job = ending.job.as_ref().map_or("", |job| clip(&job.id, limits::NAME_BYTES)).to_owned();
        let mut event = Event::Ending(ending);
        match check::event(&mut event).and_then(|()| check::is_past(&event, now)) {
            Ok(()) => events.push(event),
            Err(reason) => refusals.push(format!("{job}: {reason}")),
        }
    }
    app.record(events).await?;
    Ok(RecordEndingsResponse { refusals })
}

pub async fn list_endings(app: &App, request: ListEndingsRequest) -> Result<ListEndingsResponse, Status> {
    within_limit(request.job_ids.len(), "jobs")?;
    Ok(ListEndingsResponse { endings: app.store.reported_endings(&request.reporter, &request.job_ids).await? })
}

fn within_limit(count: usize, what: &str) -> Result<(), Status> {
    if count > MOST_PER_CALL {
        return Err(Status::invalid_argument(format!("{count} {what} are over the limit of {MOST_PER_CALL}")));
    }
    Ok(())
}
