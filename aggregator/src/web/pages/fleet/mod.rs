//! `/`: what needs a person now, and how the fleet has been.

mod grid;

use std::{cmp::Reverse, collections::BTreeSet};

use faultline_proto::{Alert, AlertStatus, FaultFilter, GpuHealth, ListAlertsRequest, Node, NodeStatus, Severity};
use maud::{Markup, html};

use super::{all_nodes, state};
use crate::{
    service::Queries,
    web::{
        chart::{self, Buckets},
        layout::{Answer, page},
        params::Params,
        parts::{self, card, empty, link, tile},
        words::{count, counted},
    },
};

const MOST_ALERTS: usize = 6;
const MOST_ROWS: usize = 4;

pub async fn show(queries: Queries, params: Params) -> Answer {
    let buckets = Buckets::of(params.period("7d")?);
    let firing = ListAlertsRequest { status: AlertStatus::Firing.into(), limit: 10_000, ..Default::default() };
    let (nodes, alerts, counts) = tokio::try_join!(
        all_nodes(&queries, false),
        queries.list_alerts(firing),
        queries.count_faults(buckets.request(FaultFilter::default())),
    )?;
    let (alerts, counts) = (alerts.alerts, counts.counts);
    if nodes.is_empty() && alerts.is_empty() && counts.is_empty() {
        return page(&queries, &params, "/", "Fleet", welcome());
    }
    let mut needs: Vec<&GpuHealth> = nodes.iter().flat_map(|node| &node.needs).collect();
    needs.sort_by_key(|need| Reverse((need.severity, need.since)));
    let unseen: Vec<&Node> = nodes.iter().filter(|node| is_unseen(node)).collect();
    let faults = html! {
        @if counts.is_empty() {
            (empty("No faults in this period", "Choose a longer period to look further back."))
        } @else {
            (chart::fault_counts(&counts, buckets, &params.at("/faults")))
            p.legend { (buckets.legend()) }
        }
    };
    let body = html! {
        (parts::heading("Fleet", inventory(&nodes), ""))
        (tiles(&nodes, &alerts, needs.len(), unseen.len()))
        div.split.level {
            (open_alerts(&alerts))
            div.stack { (needing_action(&needs)) (blind_spots(&unseen)) }
        }
        (card("Faults by kind", parts::periods(&params, "7d", &["24h", "7d", "30d", "90d"]), faults))
        (card("Nodes by rack", link("/nodes", "List all nodes"), grid::racks(&nodes)))
    };
    page(&queries, &params, "/", "Fleet", body)
}

fn is_unseen(node: &Node) -> bool {
    node.has_status(NodeStatus::Silent) || node.has_status(NodeStatus::Blind)
}

fn inventory(nodes: &[Node]) -> String {
    let gpus: u64 = nodes.iter().filter_map(|node| state(node).gpu_count).map(u64::from).sum();
    let versions: BTreeSet<_> =
        nodes.iter().map(|node| &state(node).driver_version).filter(|it| !it.is_empty()).collect();
    [counted(nodes.len(), "node"), counted(gpus, "GPU"), counted(versions.len(), "driver version")].join(" · ")
}

fn tiles(nodes: &[Node], alerts: &[Alert], needs: usize, unseen: usize) -> Markup {
    let with_status = |status| nodes.iter().filter(|node| node.status() == status).count();
    let worst = alerts.iter().map(Alert::severity).max();
    let of_the_worst = alerts.iter().filter(|alert| Some(alert.severity()) == worst).count();
    let firing = worst.map(|worst: Severity| parts::badge(worst.into(), &format!("{} {worst}", count(of_the_worst))));
    let needy = nodes.iter().filter(|node| !node.needs.is_empty()).count();
    let silent = nodes.iter().filter(|node| node.silent).count();
    let unknown = Some(with_status(NodeStatus::Unknown)).filter(|unknown| *unknown > 0);
    let unknown = unknown.map(|unknown| format!(", and {} unknown", count(unknown))).unwrap_or_default();
    html! {
        div.tiles {
            (tile("/alerts", "Open alerts", count(alerts.len()), firing.unwrap_or(html! { "Nothing is firing" })))
            (tile("/nodes?status=needs_action", "Parts to act on", count(needs), if needy == 0 { "None is known".to_owned() } else { format!("on {}", counted(needy, "node")) }))
            (tile("/nodes?status=silent,blind", "Blind spots", count(unseen), format!("{} silent, {} blind", count(silent), count(unseen - silent))))
            (tile("/nodes?status=healthy", "Healthy nodes", count(with_status(NodeStatus::Healthy)), format!("of {}{unknown}", count(nodes.len()))))
        }
    }
}

fn more(href: &str, total: usize, shown: usize) -> Markup {
    parts::maybe((total > shown).then(|| link(href, format!("All {}", count(total)))))
}

fn open_alerts(alerts: &[Alert]) -> Markup {
    let body = match alerts {
        [] => empty("Nothing is firing", html! { "Earlier alerts are under " (link("/alerts", "Alerts")) "." }),
        _ => parts::alert_rows(&some_of_each(alerts)),
    };
    card("Open alerts", more("/alerts", alerts.len(), MOST_ALERTS), body)
}

/// A hundred GPUs that need a reset must not crowd out the driver that is behind them.
fn some_of_each(alerts: &[Alert]) -> Vec<Alert> {
    let mut seen = BTreeSet::new();
    let (mut chosen, others): (Vec<usize>, Vec<usize>) =
        (0..alerts.len()).partition(|&at| seen.insert(&alerts[at].name));
    chosen.extend(others);
    chosen.truncate(MOST_ALERTS);
    chosen.sort_unstable();
    chosen.into_iter().map(|at| alerts[at].clone()).collect()
}

fn needing_action(needs: &[&GpuHealth]) -> Markup {
    let body = match needs {
        [] => html! { p.muted { "No GPU or other part is known to need a reset, a reboot or an inspection." } },
        _ => parts::need_rows(needs.iter().copied().take(MOST_ROWS)),
    };
    card("Parts needing action", more("/nodes?status=needs_action", needs.len(), MOST_ROWS), body)
}

fn blind_spots(unseen: &[&Node]) -> Markup {
    let body = html! {
        @if unseen.is_empty() { p.muted { "No agent has gone quiet, and no source has failed." } } @else {
            ul.rows { @for node in unseen.iter().take(MOST_ROWS) {
                @let (state, is_silent) = (state(node), node.silent);
                li {
                    div.line { (parts::node_status(if is_silent { NodeStatus::Silent } else { NodeStatus::Blind })) (parts::node_link(&state.node)) }
                    @if is_silent { p { "Last heard from " (parts::ago(state.time)) } } @else {
                        @for source in state.failed_sources() { p.clamp { (source.name) ": " (source.reason) } }
                    }
                }
            } }
        }
    };
    card("Blind spots", more("/nodes?status=silent,blind", unseen.len(), MOST_ROWS), body)
}

fn welcome() -> Markup {
    html! {
        section.card.welcome {
            h1 { "No node has reported yet" }
            p.muted { "The aggregator is running. A node appears here a few seconds after its agent starts." }
            ol {
                li {
                    strong { "Start an agent on each GPU node" }
                    pre { "faultline agent --server URL" }
                    p.muted { "On this machine it needs no flag. For others, the aggregator needs " code { "--listen" } " and " code { "faultline credentials" } "." }
                }
                li { strong { "If a node stays away, ask it what it can observe" } pre { "faultline doctor" } }
                li { strong { "Or look around a simulated fleet first" } pre { "faultline up --demo" } }
            }
        }
    }
}
