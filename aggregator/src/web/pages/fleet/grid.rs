//! A square for each node, by rack. In a large fleet only the nodes in trouble keep theirs.

use std::collections::BTreeMap;

use faultline_proto::{Node, NodeStatus};
use maud::{Markup, html};

use crate::web::{
    links,
    pages::{BY_URGENCY, state, urgency},
    parts::{Tone, empty},
    words::{self, count, counted},
};

/// Above this many nodes, healthy ones are counted and not drawn.
const MOST_DRAWN_WHOLE: usize = 1200;
const MOST_RACKS: usize = 140;
const MOST_IN_RACK: usize = 48;
/// A group this large, such as the nodes with no rack, takes a whole row.
const LARGE_RACK: usize = 64;

pub fn racks(nodes: &[Node]) -> Markup {
    if nodes.is_empty() {
        return empty("No node is in the fleet", html! { "Start " code { "faultline agent" } " on each one." });
    }
    let mut racks = BTreeMap::<&str, Vec<&Node>>::new();
    for node in nodes {
        racks.entry(state(node).rack().unwrap_or_default()).or_default().push(node);
    }
    let whole = nodes.len() <= MOST_DRAWN_WHOLE;
    let (mut drawn, healthy): (Vec<_>, Vec<_>) =
        racks.iter().partition(|(_, nodes)| whole || nodes.iter().any(|it| is_troubled(it)));
    drawn.sort_by_key(|(name, _)| name.is_empty());
    if !whole {
        drawn.sort_by_key(|(_, nodes)| nodes.iter().map(|node| urgency(node)).min());
    }
    let undrawn = if whole { 0 } else { drawn.len().saturating_sub(MOST_RACKS) };
    html! {
        div.racks { @for (name, nodes) in &drawn[..drawn.len() - undrawn] { (rack(name, nodes, whole)) } }
        @if undrawn > 0 { p { a href="/nodes" { (counted(undrawn, "more rack")) " in trouble" } } }
        @if !healthy.is_empty() {
            details {
                summary { (counted(healthy.len(), "rack")) " with no trouble" }
                div.chips { @for (name, _) in healthy { a.chip href=(rack_link(name)) { (rack_name(name)) } } }
            }
        }
        (legend(nodes, whole))
        @if racks.keys().eq([&""]) { p.legend { span { "Start agents with " code { "--label rack=NAME" } " to group them." } } }
    }
}

fn is_troubled(node: &Node) -> bool {
    !matches!(node.status(), NodeStatus::Healthy | NodeStatus::Imported)
}

fn rack_name(name: &str) -> &str {
    if name.is_empty() { "No rack" } else { name }
}

fn rack_link(name: &str) -> String {
    links::with("/nodes", [("rack", name)])
}

fn rack(name: &str, nodes: &[&Node], whole: bool) -> Markup {
    let mut drawn: Vec<&Node> = nodes.iter().copied().filter(|node| whole || is_troubled(node)).collect();
    if !whole {
        drawn.sort_by_key(|node| urgency(node));
        drawn.truncate(MOST_IN_RACK);
    }
    html! {
        div.rack.large[drawn.len() > LARGE_RACK] {
            a href=(rack_link(name)) { (rack_name(name)) }
            div {
                @for node in &drawn { (square(node)) }
                @if drawn.len() < nodes.len() { small { "of " (count(nodes.len())) } }
            }
        }
    }
}

fn sign(status: NodeStatus) -> &'static str {
    match status {
        NodeStatus::NeedsAction => "!",
        NodeStatus::Silent => "×",
        NodeStatus::Blind | NodeStatus::Unknown => "?",
        NodeStatus::Maintenance => "M",
        NodeStatus::Healthy | NodeStatus::Retired | NodeStatus::Imported | NodeStatus::Unspecified => "",
    }
}

fn square(node: &Node) -> Markup {
    let (name, status, faulted) = (&state(node).node, node.status(), node.recent_faults() > 0);
    let faults = if faulted { format!("{} in 24h", counted(node.recent_faults(), "fault")) } else { String::new() };
    let title = words::dotted([name, &words::label(status.name()), &faults]);
    html! {
        // The keyboard stops at trouble, and reaches the other nodes by way of their rack.
        a.cell.(Tone::from(status).class()) href=(links::node(name)) title=(title) aria-label=(title) tabindex=[(!is_troubled(node)).then_some("-1")] {
            @if faulted && !is_troubled(node) { "•" } @else { (sign(status)) }
        }
    }
}

fn legend(nodes: &[Node], whole: bool) -> Markup {
    let tally = BY_URGENCY.map(|status| (status, nodes.iter().filter(|node| node.status() == status).count()));
    html! {
        div.legend {
            @for (status, total) in tally.into_iter().filter(|&(_, total)| total > 0) {
                a href=(links::with("/nodes", [("status", status.name())])) {
                    i.cell.(Tone::from(status).class()) aria-hidden="true" { (sign(status)) }
                    (words::label(status.name())) " " (count(total))
                }
            }
            @if whole && nodes.iter().any(|node| node.recent_faults() > 0 && !is_troubled(node)) {
                span { i.cell.good aria-hidden="true" { "•" } "Healthy, with faults in the last 24h" }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use faultline_proto::NodeState;

    use super::*;

    fn fleet(size: usize, status: impl Fn(usize) -> NodeStatus) -> Vec<Node> {
        let node = |index| {
            let labels = [("rack".to_owned(), format!("r{}", index / 8))].into();
            let state = NodeState { node: format!("n{index}"), labels, ..NodeState::default() };
            Node { state: Some(state), status: status(index).into(), ..Node::default() }
        };
        (0..size).map(node).collect()
    }

    #[test]
    fn ten_thousand_nodes_show_only_their_trouble() {
        let nodes = fleet(10_000, |index| if index == 9001 { NodeStatus::NeedsAction } else { NodeStatus::Healthy });
        let grid = racks(&nodes).into_string();
        assert_eq!(grid.matches("href=\"/nodes/").count(), 1);
        assert!(grid.contains("/nodes/n9001") && grid.contains("1,249 racks with no trouble"));
    }

    #[test]
    fn a_fleet_wide_outage_stays_a_small_page_with_the_worst_first() {
        let nodes = fleet(10_000, |index| if index == 9001 { NodeStatus::NeedsAction } else { NodeStatus::Silent });
        let grid = racks(&nodes).into_string();
        assert!(grid.len() < 200_000 && grid.contains("/nodes/n9001") && grid.contains("1,110 more racks in trouble"));
    }
}
