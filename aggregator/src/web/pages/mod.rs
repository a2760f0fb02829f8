//! A file per view. Each asks the query functions, and lays out their answers.

pub mod alert;
pub mod alerts;
pub mod drivers;
pub mod fault;
pub mod faults;
pub mod fleet;
pub mod gpu;
pub mod job;
pub mod jobs;
pub mod node;
pub mod nodes;
pub mod report;
pub mod search;
pub mod vendor_report;

use std::{sync::LazyLock, time::Duration};

use faultline_proto::{
    Fault, FaultFilter, GpuSample, ListFaultsRequest, ListGpuMetricsRequest, ListNodesRequest, Node, NodeState,
    NodeStatus, Time,
};
use maud::{Markup, html};
use tonic::Status;

use super::{chart, parts, period::Period};
use crate::service::Queries;

/// Every node, without its list of GPUs.
async fn all_nodes(queries: &Queries, include_retired: bool) -> Result<Vec<Node>, Status> {
    let mut request = ListNodesRequest { include_retired, omit_gpus: true, page_size: 20_000, ..Default::default() };
    let mut nodes = Vec::new();
    loop {
        let page = queries.list_nodes(request.clone()).await?;
        nodes.extend(page.nodes);
        if page.next_page_token.is_empty() {
            return Ok(nodes);
        }
        request.page_token = page.next_page_token;
    }
}

async fn newest_faults(queries: &Queries, filter: FaultFilter, page_size: u32) -> Result<Vec<Fault>, Status> {
    let request = ListFaultsRequest { filter: Some(filter), page_size, ..Default::default() };
    Ok(queries.list_faults(request).await?.faults)
}

/// A card of one GPU's readings, or with no `pci` of all the node's, on each side of a labelled moment.
async fn readings_around(
    queries: &Queries,
    node: &str,
    pci: &str,
    moment: (Time, &str),
    margin: Duration,
) -> Result<Markup, Status> {
    if node.is_empty() {
        return Ok(html! {});
    }
    let (time, _) = moment;
    let period = Period { since: time - margin, until: Time::now().clamp(time, time + margin) };
    let readings = queries
        .list_gpu_metrics(ListGpuMetricsRequest { node: node.to_owned(), pci: pci.to_owned(), ..readings_in(period) })
        .await?;
    let title = if pci.is_empty() { "The node's GPUs around that moment" } else { "The GPU around that moment" };
    Ok(parts::card(title, parts::mono(pci), chart::reading_charts(&readings, period, Some(moment))))
}

/// The last reading of a board, or of each board that a node has held, whatever period a page shows.
async fn last_readings(queries: &Queries, node: &str, gpu_uuid: &str) -> Result<Vec<GpuSample>, Status> {
    let (node, gpu_uuid) = (node.to_owned(), gpu_uuid.to_owned());
    let request = ListGpuMetricsRequest { node, gpu_uuid, latest: true, ..Default::default() };
    Ok(queries.list_gpu_metrics(request).await?.samples)
}

/// Asks for about as many readings as a chart has room for.
fn readings_in(period: Period) -> ListGpuMetricsRequest {
    let step_seconds = period.step(300).try_into().unwrap_or(u32::MAX);
    ListGpuMetricsRequest { since: Some(period.since), until: Some(period.until), step_seconds, ..Default::default() }
}

fn state(node: &Node) -> &NodeState {
    static UNKNOWN: LazyLock<NodeState> = LazyLock::new(NodeState::default);
    node.state.as_ref().unwrap_or(&UNKNOWN)
}

/// Statuses, from the one that most needs a person.
const BY_URGENCY: [NodeStatus; 8] = [
    NodeStatus::NeedsAction,
    NodeStatus::Silent,
    NodeStatus::Blind,
    NodeStatus::Unknown,
    NodeStatus::Maintenance,
    NodeStatus::Healthy,
    NodeStatus::Imported,
    NodeStatus::Retired,
];

fn urgency(node: &Node) -> usize {
    BY_URGENCY.iter().position(|&status| status == node.status()).unwrap_or(BY_URGENCY.len())
}
