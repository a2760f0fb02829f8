//! An operator's word, which is stored as history.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use faultline_proto::{
    AcknowledgeAlertRequest, AcknowledgeAlertResponse, Acknowledgement, ClearGpuRequest, ClearGpuResponse, Clearance,
    Event, FaultFilter, GetAlertRequest, GpuHealth, Maintenance, NodeState, RetireNodesRequest, RetireNodesResponse,
    Retirement, SetMaintenanceRequest, SetMaintenanceResponse, Time, limits, parse, text::clip,
};
use tonic::Status;

use super::alerts::get_alert;
use crate::{App, troubles::Troubles};

const MOST_NODES: usize = 20_000;
const MOST_REASON_BYTES: usize = 1000;
const LONGEST_MAINTENANCE: Duration = Duration::from_secs(366 * 24 * 3600);
const NAMES_SHOWN: usize = 5;

pub async fn set_maintenance(
    app: &App,
    request: SetMaintenanceRequest,
    by: String,
) -> Result<SetMaintenanceResponse, Status> {
    let (duration, reason) = (Duration::from_secs(request.duration_seconds), checked_reason(request.reason)?);
    if duration > LONGEST_MAINTENANCE {
        return Err(Status::invalid_argument("maintenance lasts a year at most; retire a node that will not return"));
    }
    let nodes = known_nodes(app, request.nodes).await?;
    let now = Time::now();
    let window = |node| Maintenance {
        time: Some(now),
        node,
        until: Some(now + duration),
        reason: reason.clone(),
        by: by.clone(),
    };
    let windows: Vec<_> = nodes.into_iter().map(window).collect();
    record(app, windows.iter().cloned().map(Event::Maintenance).collect()).await?;
    Ok(SetMaintenanceResponse { windows })
}

pub async fn retire_nodes(app: &App, request: RetireNodesRequest, by: String) -> Result<RetireNodesResponse, Status> {
    let reason = checked_reason(request.reason)?;
    let nodes = known_nodes(app, request.nodes).await?;
    let time = Some(Time::now());
    let retirements: Vec<_> =
        nodes.into_iter().map(|node| Retirement { time, node, reason: reason.clone(), by: by.clone() }).collect();
    record(app, retirements.iter().cloned().map(Event::Retire).collect()).await?;
    Ok(RetireNodesResponse { retirements })
}

pub async fn clear_gpu(app: &App, request: ClearGpuRequest, by: String) -> Result<ClearGpuResponse, Status> {
    let reason = checked_reason(request.reason)?;
    let gpu = find_gpu(app, clip(request.gpu.trim(), 2 * limits::NAME_BYTES)).await?;
    let clearance = Clearance { time: Some(Time::now()), reason, by, ..gpu };
    record(app, vec![Event::Clear(clearance.clone())]).await?;
    Ok(ClearGpuResponse { clearance: Some(clearance) })
}

pub async fn acknowledge_alert(
    app: &App,
    request: AcknowledgeAlertRequest,
    by: String,
) -> Result<AcknowledgeAlertResponse, Status> {
    let AcknowledgeAlertRequest { id, note, withdraw } = request;
    let alert = get_alert(app, GetAlertRequest { id, started: None }).await?.alert.unwrap_or_default();
    if !alert.is_firing() {
        return Err(Status::failed_precondition("that alert has resolved, so there is nothing to acknowledge"));
    }
    if Troubles::is_own_alert(&alert) {
        let why = "an alert about the store cannot be acknowledged, since that would be kept in the store";
        return Err(Status::failed_precondition(why));
    }
    // A node's clock can be ahead, and the word must come after the start.
    let time = alert.starts_at.map(|start| start + Duration::from_micros(1)).max(Some(Time::now()));
    let word = Acknowledgement { time, alert_id: alert.id, note: checked_reason(note)?, by, withdrawn: withdraw };
    record(app, vec![Event::Acknowledgement(word.clone())]).await?;
    Ok(AcknowledgeAlertResponse { acknowledgement: Some(word) })
}

pub(super) fn checked_reason(reason: String) -> Result<String, Status> {
    if reason.len() > MOST_REASON_BYTES {
        return Err(Status::invalid_argument(format!("a reason or a note is {MOST_REASON_BYTES} bytes at most")));
    }
    Ok(reason)
}

/// Waits for the alerts to follow, so that the operator's next command shows the effect.
async fn record(app: &App, events: Vec<Event>) -> Result<(), Status> {
    app.record(events).await?;
    app.evaluator.settle().await;
    Ok(())
}

/// Refuses the whole list if any name is unknown, since a mistyped one would leave the real node unprotected.
async fn known_nodes(app: &App, names: Vec<String>) -> Result<Vec<String>, Status> {
    if !(1..=MOST_NODES).contains(&names.len()) {
        return Err(Status::invalid_argument(format!("name 1 to {MOST_NODES} nodes")));
    }
    if !names.iter().all(|name| (1..=limits::NAME_BYTES).contains(&name.len())) {
        return Err(Status::invalid_argument(format!("a node's name is 1 to {} bytes", limits::NAME_BYTES)));
    }
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    let (events, needs) = (app.store.latest_node_events(&names, None).await?, app.evaluator.gpu_health());
    let known: HashSet<&str> = events.iter().map(Event::node).chain(needs.iter().map(|gpu| &*gpu.node)).collect();
    let unknown: Vec<&str> = names.iter().map(String::as_str).filter(|name| !known.contains(name)).collect();
    match unknown.split_at(unknown.len().min(NAMES_SHOWN)) {
        ([], _) => Ok(names),
        (shown, []) => Err(unknown_nodes(&shown.join(", "))),
        (shown, others) => Err(unknown_nodes(&format!("{} or {} more", shown.join(", "), others.len()))),
    }
}

fn unknown_nodes(names: &str) -> Status {
    Status::not_found(format!("no node is named {names}, so nothing was changed; `faultline nodes` lists them"))
}

/// Reads a UUID, a serial number, NODE, NODE/PCI, NODE/INDEX or NODE/COMPONENT.
async fn find_gpu(app: &App, name: &str) -> Result<Clearance, Status> {
    let (node, slot) = name.split_once('/').map_or((name, None), |(node, slot)| (node, Some(slot)));
    if node.is_empty() {
        return Err(Status::invalid_argument("name a GPU by its UUID, NODE/INDEX or NODE/PCI, or a whole NODE"));
    }
    let (mut needs, events) = (app.evaluator.gpu_health(), app.store.latest_node_events(&[node.into()], None).await?);
    if let Some(gpu) = needs.iter().find(|gpu| gpu.gpu_uuid == name) {
        return Ok(clearance(&gpu.node, &gpu.pci, name));
    }
    needs.retain(|gpu| gpu.node == node);
    if events.is_empty() && needs.is_empty() {
        let unknown = || Status::not_found(format!("{node:?} is no known node, and no GPU's UUID or serial number"));
        let (gpu, mut places) = app.store.board(name).await?.ok_or_else(unknown)?;
        let place = places.pop().ok_or_else(unknown)?;
        if place.until.is_some() {
            let why = format!("that GPU is no longer in {}, and its address there stands for another", place.node);
            return Err(Status::failed_precondition(why));
        }
        return Ok(clearance(&place.node, &place.pci, &gpu.uuid));
    }
    let Some(slot) = slot else { return Ok(clearance(node, "", "")) };
    let state = events.iter().find_map(|event| if let Event::Node(state) = event { Some(state) } else { None });
    if let Some(found) = in_slot(node, slot, state, &needs) {
        return Ok(found);
    }
    if !slot.is_empty() && needs.iter().any(|need| need.component == slot) {
        return Ok(Clearance { component: slot.into(), ..clearance(node, "", "") });
    }
    // With no inventory, a repeat offender is known only from its faults.
    let filter =
        FaultFilter { nodes: vec![node.into()], pci: parse::pci(slot).unwrap_or_default(), ..FaultFilter::default() };
    if !filter.pci.is_empty() && !app.store.faults(&filter, None, 1).await?.is_empty() {
        return Ok(clearance(node, &filter.pci, ""));
    }
    let slots =
        state.iter().flat_map(|state| &state.gpus).map(|gpu| &*gpu.pci).chain(needs.iter().map(|gpu| &*gpu.pci));
    let slots = slots.chain(needs.iter().map(|need| &*need.component));
    let slots = Vec::from_iter(slots.filter(|pci| !pci.is_empty()).collect::<BTreeSet<_>>());
    let hint = if slots.is_empty() { "name the node alone".into() } else { format!("it has {}", slots.join(", ")) };
    Err(Status::not_found(format!("{node} has no GPU {slot:?}; {hint}")))
}

fn in_slot(node: &str, slot: &str, state: Option<&NodeState>, needs: &[GpuHealth]) -> Option<Clearance> {
    let (pci, index) = (parse::pci(slot), slot.parse::<u32>().ok());
    let mut listed = state.into_iter().flat_map(|state| &state.gpus).filter(|gpu| !gpu.pci.is_empty());
    let listed = listed.find(|gpu| pci.as_ref() == Some(&gpu.pci) || (index.is_some() && gpu.index == index));
    let needy =
        || needs.iter().find(|gpu| pci.as_ref() == Some(&gpu.pci)).map(|gpu| clearance(node, &gpu.pci, &gpu.gpu_uuid));
    listed.map(|gpu| clearance(node, &gpu.pci, &gpu.uuid)).or_else(needy)
}

fn clearance(node: &str, pci: &str, uuid: &str) -> Clearance {
    Clearance { node: node.into(), pci: pci.into(), gpu_uuid: uuid.into(), ..Clearance::default() }
}
