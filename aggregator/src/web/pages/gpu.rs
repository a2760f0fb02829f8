//! `/gpus/UUID`: one GPU, in whichever slots it has been.

use axum::extract::Path;
use faultline_proto::{
    FaultFilter, GetGpuRequest, GetNodeRequest, Gpu, GpuPlacement, GpuSample, ListGpuMetricsRequest,
};
use maud::{Markup, Render, html};

use super::{last_readings, newest_faults, readings_in, state};
use crate::{
    service::Queries,
    web::{
        actions, chart,
        layout::{Answer, found, page, permitted},
        links,
        params::Params,
        parts::{self, Tone, card, maybe, mono},
        units, words,
    },
};

const MOST_FAULTS: u32 = 10;

pub async fn show(queries: Queries, Path(uuid): Path<String>, params: Params) -> Answer {
    let period = params.period("24h")?;
    let answer = queries.get_gpu(GetGpuRequest { gpu_uuid: uuid.clone() }).await?;
    let (gpu, slot) = (answer.gpu.unwrap_or_default(), answer.placements.last().cloned().unwrap_or_default());
    let uuid = gpu.uuid.clone();
    let request = ListGpuMetricsRequest { gpu_uuid: uuid.clone(), ..readings_in(period) };
    let own = FaultFilter { gpu_uuid: uuid.clone(), ..FaultFilter::default() };
    let (node, faults, readings, latest) = tokio::try_join!(
        async { found(queries.get_node(GetNodeRequest { node: slot.node.clone() }).await) },
        permitted(newest_faults(&queries, own, MOST_FAULTS)),
        queries.list_gpu_metrics(request),
        last_readings(&queries, "", &uuid),
    )?;
    let node = node.and_then(|answer| answer.node).unwrap_or_default();
    let is_in_place = slot.until.is_none() && slot.missing_since.is_none();
    let is_of_its_slot = |pci: &str| slot.until.is_none() && pci == slot.pci;
    let need = node.needs.iter().find(|it| it.gpu_uuid == uuid || (it.gpu_uuid.is_empty() && is_of_its_slot(&it.pci)));
    let title = html! {
        (if gpu.model.is_empty() { "GPU" } else { &gpu.model })
        @if let Some(need) = need { (parts::badge(need.severity().into(), "needs_action")) }
        @if slot.until.is_some() { (parts::badge(Tone::Quiet, "removed")) }
        @if state(&node).simulated { (parts::badge(Tone::Info, "simulated")) }
    };
    let under = html! { (if is_in_place { "In " } else { "Last seen in " }) (parts::node_link(&slot.node)) " at " (mono(&slot.pci)) };
    let all_faults = links::with("/faults", [("gpu", &*uuid), ("since", "365d"), ("view", "list")]);
    let body = html! {
        (parts::heading(title, under, parts::button(&format!("{}/report", links::gpu(&uuid)), "Report for the vendor")))
        @if let Some(need) = need { (parts::callout(need.severity().into(), words::action(need.action()), &need.reason)) }
        div.split {
            div.stack {
                @if let Some(faults) = &faults { (parts::latest_faults(faults, &all_faults)) }
                (card("Readings", parts::periods(&params, "24h", &["1h", "24h", "7d", "30d"]), chart::reading_charts(&readings, period, None)))
            }
            div.stack {
                (actions::card(&queries, need.map(|need| actions::clear_form(&need.node, need.part()))))
                (card("Identity", "", identity(&gpu, if is_in_place { &state(&node).driver_version } else { "" })))
                @if let Some(sample) = latest.last() { (card("Counters", parts::ago(sample.time), counters(sample))) }
                (card("Where it has been", "", html! {
                    ul.rows { @for slot in answer.placements.iter().rev() { li {
                        div.line { (parts::node_link(&slot.node)) (mono(&slot.pci)) }
                        p { (stay(slot)) }
                        @if !slot.replaced_by.is_empty() { p { (parts::link(&links::gpu(&slot.replaced_by), "Its successor")) } }
                    } } }
                }))
            }
        }
    };
    page(&queries, &params, "/nodes", &words::dotted([&slot.node, &slot.pci]), body)
}

/// As in "From 2026-01-03 10:15:00 to 2026-02-01 09:00:00".
pub(super) fn stay(slot: &GpuPlacement) -> String {
    let from = format!("From {}", words::full_time(slot.since.or(slot.first_seen).unwrap_or_default()));
    match (slot.until, slot.missing_since) {
        (Some(until), _) => format!("{from} to {}", words::full_time(until)),
        (None, Some(since)) => format!("{from}, and missing since {}", words::full_time(since)),
        (None, None) => from,
    }
}

fn identity(gpu: &Gpu, driver_version: &str) -> Markup {
    parts::facts([
        ("Serial", mono(&gpu.serial)),
        ("UUID", mono(&gpu.uuid)),
        ("Vendor", gpu.vendor().name().to_uppercase().render()),
        ("VBIOS", mono(&gpu.vbios)),
        ("Part number", mono(&gpu.board_part)),
        ("Memory", maybe(gpu.memory_total_bytes.map(units::bytes))),
        ("Driver", mono(driver_version)),
        ("MIG instances", maybe((!gpu.mig_uuids.is_empty()).then_some(gpu.mig_uuids.len()))),
    ])
}

/// Each running total by name.
pub(super) fn totals(sample: &GpuSample) -> impl Iterator<Item = (&str, u64)> {
    let ecc = [("ecc_correctable", sample.ecc_correctable), ("ecc_uncorrectable", sample.ecc_uncorrectable)];
    let ecc = ecc.into_iter().filter_map(|(name, count)| Some((name, count?)));
    ecc.chain(sample.counters.iter().map(|(name, &count)| (name.as_str(), count)))
}

fn counters(sample: &GpuSample) -> Markup {
    html! {
        @if totals(sample).next().is_none() { p.muted { "This GPU reports none." } }
        @else { (parts::table([("Counter", "grow"), ("Total", "number")], totals(sample).map(|(name, count)| [mono(name), words::count(count).render()]))) }
    }
}
