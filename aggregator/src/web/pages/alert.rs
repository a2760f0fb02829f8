//! `/alerts/ID`, where a webhook's link leads: what is wrong, what to do, and why Faultline thinks so.

use std::time::Duration;

use axum::extract::Path;
use faultline_proto::{
    Alert, AlertStatus, Delivery, DeliveryState, Fault, GetAlertRequest, GetAlertResponse, GetFaultRequest,
    ListDeliveriesRequest, Mute, Time, parse::fold_hosts,
};
use futures_util::future::try_join_all;
use maud::{Markup, Render, html};
use tonic::Status;

use super::{faults, readings_around};
use crate::{
    service::Queries,
    web::{
        actions,
        chart::{self, Buckets},
        layout::{Answer, found, page, permitted},
        links,
        params::Params,
        parts::{self, Tone, card, link, mono},
        period::Period,
        words,
    },
};

const MOST_FAULTS: usize = 10;
const EPISODES_OPEN: usize = 5;
const HOUR: Duration = Duration::from_secs(3600);

pub async fn show(queries: Queries, Path(id): Path<String>, params: Params) -> Answer {
    let request = GetAlertRequest { id: id.clone(), started: params.parse("started")?.map(Time::from_micros) };
    let GetAlertResponse { alert, episodes, mutes } = queries.get_alert(request).await?;
    let alert = alert.unwrap_or_default();
    let related = related_faults(&alert);
    let (chart, readings, faults, deliveries) = tokio::try_join!(
        evidence_chart(&queries, &alert, &related),
        readings(&queries, &alert),
        permitted(cited_faults(&queries, &alert)),
        queries.list_deliveries(ListDeliveriesRequest { alert_id: id, limit: 20 }),
    )?;
    let (name, resolved) = (words::alert(&alert.name), alert.status() == AlertStatus::Resolved);
    let title = html! {
        (name) @if resolved { (parts::badge(Tone::Good, "resolved")) } @else { (parts::severity(alert.severity())) }
    };
    let under = html! {
        "Started " (parts::ago(alert.starts_at)) @if resolved { " · Resolved " (parts::ago(alert.ends_at)) } @else { " · Still firing" }
    };
    let by = alert.labels.get("attribute").map_or("", String::as_str);
    let compare = (alert.name.starts_with("Driver") || !by.is_empty())
        .then(|| parts::button(&links::with("/drivers", [("by", by)]), "Compare versions"));
    let nodes = if alert.node_ranges.is_empty() { fold_hosts(&alert.nodes) } else { alert.node_ranges.clone() };
    let body = html! {
        (parts::heading(title, under, parts::maybe(compare)))
        p.lead { (alert.summary) }
        (parts::callout(if resolved { Tone::Quiet } else { alert.severity().into() }, if resolved { "Nothing now. While it fired:" } else { "" }, parts::prose(&alert.advice)))
        div.split {
            div.stack {
                (card("Evidence", "", html! { (chart) (parts::sentences(&[&alert.evidence[..], &alert.job_evidence].concat())) }))
                @if let Some(faults) = faults.filter(|faults| !faults.is_empty()) {
                    (card("Some faults behind it", link(&related.changed(&[("view", "list")]), "All that match"), parts::fault_table(&faults)))
                }
                (readings)
            }
            div.stack {
                @if alert.acknowledgement.is_some() || !mutes.is_empty() { (card("In hand", "", words_on(&alert, &mutes))) }
                (actions::card(&queries, forms(&alert, &mutes, &nodes)))
                (card("Details", "", details(&alert)))
                @if !nodes.is_empty() {
                    (card("Nodes", link(&links::with("/nodes", [("q", &*nodes)]), "List"), html! {
                        @if alert.node_ranges.is_empty() { (parts::node_links(&alert.nodes)) } @else { p { (mono(&nodes)) } }
                    }))
                }
                @if episodes.len() > 1 { (card("Each time that it fired", words::counted(episodes.len(), "time"), episode_rows(&episodes, &alert))) }
                (card("Deliveries", "", delivery_rows(&deliveries.deliveries)))
            }
        }
    };
    page(&queries, &params, "/alerts", name, body)
}

fn forms(alert: &Alert, mutes: &[Mute], nodes: &str) -> Vec<Markup> {
    let mut forms = Vec::from_iter(mutes.iter().map(|mute| actions::unmute_form(alert, mute)));
    if alert.is_firing() {
        forms.insert(0, actions::acknowledge_form(alert));
        forms.extend(mutes.is_empty().then(|| actions::mute_form(alert)));
        forms.extend((!nodes.is_empty()).then(|| actions::maintenance_form(nodes, alert.nodes.len() == 1)));
        let part = alert.labels.get("component").or(alert.labels.get("pci")).map_or("", String::as_str);
        let node = alert.labels.get("node").filter(|_| ["GpuNeedsAction", "RepeatOffender"].contains(&&*alert.name));
        forms.extend(node.map(|node| actions::clear_form(node, part)));
    }
    forms
}

/// What people have said of it.
fn words_on(alert: &Alert, mutes: &[Mute]) -> Markup {
    html! {
        ul.rows {
            @if let Some(word) = &alert.acknowledgement {
                li { div.line { strong { "Acknowledged " (words::by(&word.by)) } span.end { (parts::ago(word.time)) } } p { (word.note) } }
            }
            @for mute in mutes {
                li { div.line { strong { "Muted " (words::by(&mute.by)) } span.end { "ends " (parts::ago(mute.ends_at)) } } p { (mute.reason) } }
            }
        }
    }
}

fn episode_rows(episodes: &[Alert], shown: &Alert) -> Markup {
    let rows = |episodes: &[Alert]| {
        html! {
            ul.rows { @for episode in episodes { li { div.line {
                @if episode.starts_at == shown.starts_at { strong { (parts::when(episode.starts_at)) } }
                @else { (link(&links::episode(episode), parts::when(episode.starts_at))) }
                span.end { (words::label(episode.status().name())) }
            } } } }
        }
    };
    let (latest, earlier) = episodes.split_at(episodes.len().min(EPISODES_OPEN));
    html! { (rows(latest)) @if !earlier.is_empty() { details { summary { (words::count(earlier.len())) " earlier" } (rows(earlier)) } } }
}

/// The address of the faults that the alert's labels pick out, around its time.
fn related_faults(alert: &Alert) -> Params {
    let starts_at = Time::from_seconds(alert.starts_at.unwrap_or_default().seconds());
    let (before, after) = match alert.name.as_str() {
        "FaultBurst" => (HOUR, HOUR),
        "GpuNeedsAction" | "NodeSilent" => (7 * 24 * HOUR, 24 * HOUR),
        _ => (30 * 24 * HOUR, 24 * HOUR),
    };
    let until = alert.ends_at.map(|end| Time::from_seconds(end.seconds()) + after).filter(|&until| until < Time::now());
    let label = |name| alert.labels.get(name).cloned().unwrap_or_default();
    let values = [
        ("since", (starts_at - before).to_string()),
        ("until", until.map(|until| until.to_string()).unwrap_or_default()),
        ("kind", Some(label("kind")).filter(|kind| kind != "all").unwrap_or_default()),
        ("driver", label("driver_version")),
        ("node", label("node")),
    ];
    Params::new("/faults", values)
}

async fn evidence_chart(queries: &Queries, alert: &Alert, related: &Params) -> Result<Markup, Status> {
    if let Some(trail) = alert.trail.as_ref().filter(|trail| !trail.points.is_empty()) {
        return Ok(html! {
            (chart::evidence(trail, alert.starts_at, alert.ends_at.unwrap_or_else(Time::now), 170))
            p.legend { "A fault on this version raises the evidence, and one on a comparable node lowers it. The scale is logarithmic." }
        });
    }
    // The labels of an alert that names no kind or node would select the whole fleet's faults.
    let filter = faults::filter(related).ok().filter(|it| !it.kinds.is_empty() || !it.nodes.is_empty());
    let Some(filter) = filter else { return Ok(html! {}) };
    let buckets =
        Buckets::of(Period { since: filter.since.unwrap_or_default(), until: filter.until.unwrap_or_else(Time::now) });
    let counts = queries.count_faults(buckets.request(filter)).await?.counts;
    Ok(
        html! { @if !counts.is_empty() { (chart::fault_counts(&counts, buckets, related)) p.legend { (buckets.legend()) } } },
    )
}

/// What the GPUs were doing before an alert about one node.
async fn readings(queries: &Queries, alert: &Alert) -> Result<Markup, Status> {
    let ([node], Some(starts_at)) = (&alert.nodes[..], alert.starts_at) else { return Ok(html! {}) };
    let pci = alert.labels.get("pci").map_or("", String::as_str);
    readings_around(queries, node, pci, (starts_at, "Alert"), HOUR).await
}

/// Leaves out those that retention has removed.
async fn cited_faults(queries: &Queries, alert: &Alert) -> Result<Vec<Fault>, Status> {
    let requests = alert.fault_ids.iter().take(MOST_FAULTS).map(|id| GetFaultRequest { id: id.clone() });
    let answers = try_join_all(requests.map(|request| async { found(queries.get_fault(request).await) })).await?;
    let mut faults: Vec<Fault> = answers.into_iter().filter_map(|answer| answer?.fault).collect();
    faults.sort_by_key(|fault| std::cmp::Reverse(fault.time));
    Ok(faults)
}

fn details(alert: &Alert) -> Markup {
    let labels = alert.labels.iter().map(|(name, value)| match name.as_str() {
        "node" => ("Node", parts::node_link(value)),
        "gpu_uuid" => ("GPU", link(&links::gpu(value), mono(value))),
        name => (name, mono(value)),
    });
    let own = [
        ("Started", parts::when(alert.starts_at)),
        ("Resolved", parts::when(alert.ends_at)),
        ("Severity", words::label(alert.severity().name()).render()),
        ("Id", mono(&alert.id)),
        ("alertname", mono(&alert.name)),
    ];
    parts::facts(own.into_iter().chain(labels))
}

fn delivery_rows(deliveries: &[Delivery]) -> Markup {
    if deliveries.is_empty() {
        return html! {
            p.muted { "Nothing was sent. Add a receiver with " code { "serve --webhook URL" } ". Info alerts are not sent by default." }
        };
    }
    let tone = |state| match state {
        DeliveryState::Delivered => Tone::Good,
        DeliveryState::Failed => Tone::Bad,
        DeliveryState::Pending => Tone::Warning,
        DeliveryState::Muted | DeliveryState::Unspecified => Tone::Quiet,
    };
    html! {
        ul.rows { @for delivery in deliveries { li {
            div.line {
                (parts::badge(tone(delivery.state()), delivery.state().name()))
                span.name { (delivery.receiver) }
                span.end { (parts::ago(delivery.time)) }
            }
            p { (words::dotted([&words::label(&delivery.alert_status), &words::counted(delivery.attempts, "attempt"), &delivery.error])) }
        } } }
    }
}
