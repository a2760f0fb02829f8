//! `/search`: goes to whatever has that name or id, or else searches for it.

use axum::response::{IntoResponse, Redirect};
use faultline_proto::{
    FaultFilter, GetAlertRequest, GetFaultRequest, GetGpuRequest, Job, Kind, ListJobsRequest, Node, Time, parse,
};
use tonic::Status;

use super::{all_nodes, newest_faults, state};
use crate::{
    service::Queries,
    web::{
        layout::{Answer, permitted},
        links,
        params::{self, Params},
    },
};

const SPAN: &str = "30d";

pub async fn go(queries: Queries, params: Params) -> Answer {
    let text = params.get("q");
    let address = if text.is_empty() { "/faults".to_owned() } else { address_of(&queries, text).await? };
    Ok(Redirect::to(&address).into_response())
}

async fn address_of(queries: &Queries, text: &str) -> Result<String, Status> {
    let (nodes, by_id) = tokio::join!(all_nodes(queries, true), by_id(queries, text));
    let nodes = nodes?;
    if let Some(node) = nodes.iter().find(|node| state(node).node.eq_ignore_ascii_case(text)) {
        return Ok(links::node(&state(node).node));
    }
    if let Some(address) = by_id.or_else(|| by_form(&nodes, text)) {
        return Ok(address);
    }
    let now = Time::now();
    let since = params::time(SPAN, now).ok();
    let jobs = ListJobsRequest { text: text.to_owned(), since, page_size: 1, ..Default::default() };
    let alike = FaultFilter { fingerprint: text.to_owned(), since, ..Default::default() };
    let (jobs, alike) =
        tokio::try_join!(permitted(queries.list_jobs(jobs)), permitted(newest_faults(queries, alike, 1)))?;
    let is_fingerprint = text.len() == 16 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    Ok(if alike.is_some_and(|faults| !faults.is_empty()) || is_fingerprint {
        links::with("/faults", [("fingerprint", text), ("since", "365d")])
    } else if nodes.iter().any(|node| state(node).node.starts_with(text)) {
        links::with("/nodes", [("q", text)])
    } else if jobs.is_some_and(|jobs| !jobs.verdicts.is_empty()) {
        links::with("/jobs", [("q", text), ("since", SPAN)])
    } else {
        faults("q", text)
    })
}

async fn by_id(queries: &Queries, text: &str) -> Option<String> {
    let owned = || text.to_owned();
    let (job, gpu, fault, alert) = tokio::join!(
        queries.has_job(text),
        queries.get_gpu(GetGpuRequest { gpu_uuid: owned() }),
        queries.get_fault(GetFaultRequest { id: owned() }),
        queries.get_alert(GetAlertRequest { id: owned(), started: None }),
    );
    let places = [
        job.then(|| links::job(&Job { id: owned(), ..Job::default() })),
        gpu.ok().and_then(|answer| Some(links::gpu(&answer.gpu?.uuid))),
        fault.ok().map(|_| links::fault(text)),
        alert.ok().map(|_| links::alert(text)),
    ];
    places.into_iter().flatten().next()
}

/// What the text's form alone shows it to be.
fn by_form(nodes: &[Node], text: &str) -> Option<String> {
    let names = parse::hosts(text).map(parse::Hosts::names).unwrap_or_default();
    let names = std::collections::HashSet::<_>::from_iter(names.iter().map(String::as_str));
    let is_known = |node: &Node| names.contains(state(node).node.as_str());
    // A few words with a node's name among them are a text.
    let are_nodes = match text.contains('[') {
        true => nodes.iter().any(is_known),
        false => !names.is_empty() && nodes.iter().filter(|node| is_known(node)).count() == names.len(),
    };
    if are_nodes {
        Some(links::with("/nodes", [("q", text)]))
    } else if nodes.iter().any(|node| state(node).driver_version == text) {
        Some(faults("driver", text))
    } else if let Ok(kind) = parse::name::<Kind>(text) {
        Some(faults("kind", kind.name()))
    } else if params::time(text, Time::now()).is_ok_and(|time| time < Time::now() && time > Time::default()) {
        Some(links::with("/faults", [("since", text), ("view", "list")]))
    } else {
        parse::pci(text).map(|pci| faults("pci", &pci))
    }
}

fn faults(filter: &str, value: &str) -> String {
    links::with("/faults", [(filter, value), ("since", SPAN)])
}
