//! Nodes, GPUs and their readings.

use std::{
    collections::{HashMap, HashSet},
    slice,
    time::Duration,
};

use faultline_model::source;
use faultline_proto::{
    FaultFilter, GetGpuRequest, GetGpuResponse, GetNodeRequest, GetNodeResponse, GpuHealth, ListGpuMetricsRequest,
    ListGpuMetricsResponse, ListNodesRequest, ListNodesResponse, Node, NodeStatus, Severity, Time, parse, text::clip,
};
use tonic::Status;

use super::size;
use crate::{
    App,
    roster::Entry,
    store,
    troubles::{Doubts, Trouble},
};

const HOUR: Duration = Duration::from_secs(3600);
const COUNTING_TIME: Duration = Duration::from_secs(5);
const NODE_HISTORY_EVENTS: usize = 1000;
const READINGS_PER_GPU: u64 = 1000;

pub async fn list_nodes(app: &App, request: ListNodesRequest) -> Result<ListNodesResponse, Status> {
    let page_size = size("page_size", request.page_size, 1000, 20_000)?;
    let now = Time::now();
    let recent = FaultFilter {
        since: Some(now - 24 * HOUR),
        nodes: request.nodes.clone(),
        least_severity: Severity::Warning.into(),
        ..Default::default()
    };
    let recent_faults = recent_faults(app, &recent).await;
    let (wanted, mut fleet): (HashSet<_>, _) = (request.nodes.iter().collect(), Fleet::now(app));
    let mut nodes = app.roster.scan(&request.page_token, page_size + 1, |entry| {
        let name = &entry.state.node;
        if !wanted.is_empty() && !wanted.contains(name) {
            return None;
        }
        let node = fleet.judge(entry);
        (request.include_retired || node.status() != NodeStatus::Retired).then(|| {
            let mut state = entry.state.clone();
            if request.omit_gpus {
                state.gpus = Vec::new();
            }
            let recent_faults = recent_faults.as_ref().map(|counts| counts.get(name).copied().unwrap_or_default());
            Node { state: Some(state), recent_faults, ..node }
        })
    });
    let is_last = nodes.len() <= page_size;
    nodes.truncate(page_size);
    let last = nodes.last().and_then(|node| node.state.as_ref()).filter(|_| !is_last);
    Ok(ListNodesResponse { next_page_token: last.map(|state| state.node.clone()).unwrap_or_default(), nodes })
}

/// Nodes are listed without these when the store cannot say.
async fn recent_faults(app: &App, recent: &FaultFilter) -> Option<HashMap<String, u64>> {
    if app.troubles.has(Trouble::Unreachable) {
        return None;
    }
    let counts = tokio::time::timeout(COUNTING_TIME, app.store.fault_counts_by_node(recent)).await.ok()?;
    if let Err(error @ store::Error::Unreachable(_)) = &counts {
        app.troubles.raise(Trouble::Unreachable, error, Time::now());
    }
    counts.ok()
}

pub(crate) fn has_simulated_nodes(app: &App) -> bool {
    !app.roster.scan("", 1, |entry| entry.state.simulated.then_some(())).is_empty()
}

/// What decides the nodes' statuses at one moment.
pub(crate) struct Fleet {
    now: Time,
    doubts: Doubts,
    needs: HashMap<String, Vec<GpuHealth>>,
    storage_outages: HashMap<String, Vec<String>>,
}

impl Fleet {
    pub fn now(app: &App) -> Self {
        let (needs, storage_outages) = Default::default();
        let mut fleet = Self { now: Time::now(), doubts: app.troubles.doubts(), needs, storage_outages };
        for alert in app.notifier.firing("SharedStorageFailing") {
            for node in parse::hosts(&alert.node_ranges).map_or(alert.nodes, parse::Hosts::names) {
                fleet.storage_outages.entry(node).or_default().extend(alert.labels.get("component").cloned());
            }
        }
        for need in app.evaluator.gpu_health() {
            fleet.needs.entry(need.node.clone()).or_default().push(need);
        }
        fleet
    }

    /// Why the lack of a need would not show that the node is fit.
    pub fn doubt(&self, entry: &Entry) -> Option<String> {
        let state = &entry.state;
        match entry.status(self.now) {
            NodeStatus::Retired => Some("it is retired".to_owned()),
            NodeStatus::Maintenance => Some("it is in maintenance".to_owned()),
            NodeStatus::Silent => Some("its agent has stopped reporting".to_owned()),
            NodeStatus::Imported => Some("no agent has reported for it".to_owned()),
            _ if !state.doubt.is_empty() => Some(state.doubt.clone()),
            // An older agent states no doubt of its own.
            _ => source::doubt(&state.sources).or_else(|| self.doubts.of(&state.node).map(str::to_owned)),
        }
    }

    /// A node's status and what is behind it. An operator's word outranks a need, and a need outranks any doubt.
    pub fn judge(&mut self, entry: &Entry) -> Node {
        let name = &entry.state.node;
        let own = entry.status(self.now);
        let listed = || if own == NodeStatus::Retired { Vec::new() } else { entry.listed_needs() };
        let needs = self.needs.remove(name).unwrap_or_else(listed);
        let (status, doubt) = match own {
            NodeStatus::Retired | NodeStatus::Maintenance => (own, None),
            _ if !needs.is_empty() => (NodeStatus::NeedsAction, None),
            NodeStatus::Silent => (own, None),
            NodeStatus::Imported => (own, self.doubts.of_all),
            // What `check` calls unknown on the node is never healthy here.
            NodeStatus::Healthy if !entry.state.doubt.is_empty() => (own, Some(entry.state.doubt.as_str())),
            _ => (own, self.doubts.of(name)),
        };
        Node {
            status: doubt.map_or(status, |_| NodeStatus::Unknown).into(),
            reason: doubt.unwrap_or_default().to_owned(),
            needs,
            silent: own == NodeStatus::Silent,
            storage_outages: self.storage_outages.remove(name).unwrap_or_default(),
            maintenance_until: entry.maintenance_until(self.now),
            ..Node::default()
        }
    }
}

pub async fn get_node(app: &App, request: GetNodeRequest) -> Result<GetNodeResponse, Status> {
    let one = ListNodesRequest { nodes: vec![request.node.clone()], include_retired: true, ..Default::default() };
    let history = app.store.node_events(slice::from_ref(&request.node), None, None, NODE_HISTORY_EVENTS);
    let (listed, history) = tokio::join!(list_nodes(app, one), history);
    let Some(node) = listed?.nodes.pop() else {
        return Err(Status::not_found(format!("no node {:?} has reported", clip(&request.node, 80))));
    };
    Ok(GetNodeResponse { node: Some(node), history: history?.into_iter().map(Into::into).collect() })
}

pub async fn get_gpu(app: &App, request: GetGpuRequest) -> Result<GetGpuResponse, Status> {
    match app.store.board(request.gpu_uuid.trim()).await? {
        Some((gpu, placements)) => Ok(GetGpuResponse { gpu: Some(gpu), placements }),
        None => Err(Status::not_found(format!("no node has reported a GPU {:?}", clip(&request.gpu_uuid, 80)))),
    }
}

pub async fn list_gpu_metrics(app: &App, mut request: ListGpuMetricsRequest) -> Result<ListGpuMetricsResponse, Status> {
    if request.node.is_empty() && request.gpu_uuid.is_empty() {
        return Err(Status::invalid_argument("name a node or a gpu_uuid"));
    }
    parse::spell_pci(&mut request.pci);
    if request.latest {
        return Ok(ListGpuMetricsResponse { samples: app.store.latest_samples(&request).await?, step_seconds: 0 });
    }
    let until = *request.until.get_or_insert_with(Time::now);
    let since = *request.since.get_or_insert(until - HOUR);
    let step = until.since(since).as_secs().div_ceil(READINGS_PER_GPU).max(request.step_seconds.into()).max(1);
    let is_rolled_up = step >= HOUR.as_secs() || Time::now().since(since) > app.sample_retention;
    let step = if is_rolled_up { step.next_multiple_of(HOUR.as_secs()) } else { step };
    request.step_seconds = step.try_into().map_err(|_| Status::invalid_argument("that period or step is too long"))?;
    Ok(ListGpuMetricsResponse { samples: app.store.samples(&request).await?, step_seconds: request.step_seconds })
}
