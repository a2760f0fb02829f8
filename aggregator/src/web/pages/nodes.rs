//! `/nodes`: every node, those in trouble first.

use std::{cmp::Reverse, collections::BTreeSet};

use faultline_proto::{Node, NodeStatus, parse::fold_hosts};
use maud::{Markup, html};

use super::{BY_URGENCY, all_nodes, state, urgency};
use crate::{
    service::Queries,
    web::{
        actions,
        layout::{Answer, page},
        params::Params,
        parts::{self, Tone, empty, link, maybe, mono},
        words,
    },
};

const PAGE: usize = 100;

pub async fn show(queries: Queries, params: Params) -> Answer {
    let statuses = params.names::<NodeStatus>("status")?;
    let nodes = all_nodes(&queries, statuses.contains(&NodeStatus::Retired)).await?;
    let names = BTreeSet::from_iter([params.hosts("q")?, params.hosts("node")?].concat());
    // One name can be a part of many.
    let part = names.first().filter(|_| names.len() == 1 && !params.get("q").contains('[')).map(|it| it.to_lowercase());
    let is_named = |name: &String| {
        names.is_empty() || names.contains(name) || part.as_ref().is_some_and(|part| name.to_lowercase().contains(part))
    };
    let has_status = |node: &Node| statuses.is_empty() || statuses.iter().any(|status| node.has_status(*status));
    let wanted = ["rack", "driver", "model"].map(|name| params.get(name));
    let is_chosen = |node: &&Node| has_status(node) && is_named(&state(node).node) && matches(node, wanted);
    let mut chosen: Vec<&Node> = nodes.iter().filter(is_chosen).collect();
    let few = (chosen.len() < nodes.len() && chosen.len() <= PAGE)
        .then(|| fold_hosts(chosen.iter().map(|it| &state(it).node)));
    chosen.sort_by_key(|node| (urgency(node), Reverse(node.recent_faults)));
    let (shown, pager) = parts::paged(&params, "page", &chosen, PAGE)?;
    let columns = [
        ("Node", "grow"),
        ("Status", ""),
        ("GPUs", "wider"),
        ("Driver", "wide"),
        ("Rack", "wider"),
        ("Faults in 24h", "number wide"),
        ("Last seen", "number wider"),
    ];
    let under = format!("{} of {}", words::count(chosen.len()), words::counted(nodes.len(), "node"));
    let body = html! {
        (parts::heading("Nodes", under, ""))
        @if nodes.is_empty() {
            section.card { (empty("No node has reported yet", html! { "Start " code { "faultline agent --server URL" } " on each one." })) }
        } @else {
            section.card { (form(&params, &nodes)) }
            section.card {
                @if chosen.is_empty() { (empty("No nodes match", html! { (link("/nodes", "Show them all")) "." })) }
                @else { (parts::table(columns, shown.iter().map(|node| row(node)))) (pager) }
            }
            (actions::card(&queries, [actions::maintenance_form(&few.unwrap_or_default(), false)]))
        }
    };
    page(&queries, &params, "/nodes", "Nodes", body)
}

/// `wanted` is a rack, a driver and a model, each of which can be empty.
fn matches(node: &Node, wanted: [&str; 3]) -> bool {
    let state = state(node);
    let values = [state.rack().unwrap_or_default(), &state.driver_version, &state.gpu_model];
    wanted.into_iter().zip(values).all(|(wanted, value)| wanted.is_empty() || wanted == value)
}

fn form<'a>(params: &Params, nodes: &'a [Node]) -> Markup {
    let choices = |value: fn(&'a Node) -> &'a str| {
        let values: BTreeSet<&str> = nodes.iter().map(value).filter(|value| !value.is_empty()).collect();
        values.into_iter().map(|value| (value, value.to_owned()))
    };
    let statuses = BY_URGENCY.map(|status| (status.name(), words::label(status.name())));
    html! {
        form.filters action="/nodes" {
            (parts::text_field(params, "q", "Name", "A part of it, or n[01-16]"))
            (parts::select(params, "status", "Status", statuses.into_iter().chain([("silent,blind", "Silent or blind".to_owned())])))
            (parts::select(params, "model", "GPU model", choices(|node| &state(node).gpu_model)))
            (parts::select(params, "driver", "Driver", choices(|node| &state(node).driver_version)))
            (parts::text_field(params, "rack", "Rack", "Any"))
            button { "Filter" }
        }
    }
}

fn row(node: &Node) -> [Markup; 7] {
    let state = state(node);
    let lost = state.losses.values().fold(0u64, |sum, &count| sum.saturating_add(count));
    let name = html! {
        div.line { (parts::node_link(&state.node)) @if state.simulated { small.muted { "simulated" } } }
        @if !node.reason.is_empty() { p { (words::sentence(&node.reason)) } }
        @for need in &node.needs { p { (words::action(need.action())) ": " (words::kind(need.kind())) " " (mono(need.part())) } }
        @if node.silent && node.status() != NodeStatus::Silent { p { "Its agent has stopped reporting." } }
        @if !node.storage_outages.is_empty() { p { "Shared storage is failing it: " (node.storage_outages.join(", ")) } }
        @for source in state.failed_sources() { p.clamp { (source.name) ": " (source.reason) } }
        @if lost > 0 { p { (parts::badge(Tone::Quiet, &format!("{} discarded or missed", words::count(lost)))) } }
    };
    [
        name,
        parts::node_status(node.status()),
        maybe(state.gpu_count.filter(|&count| count > 0).map(|count| format!("{count} × {}", state.gpu_model))),
        mono(&state.driver_version),
        maybe(state.rack()),
        maybe(node.recent_faults.map(words::count)),
        parts::ago(state.time),
    ]
}
