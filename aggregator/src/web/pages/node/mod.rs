//! `/nodes/NAME`: one node's health, GPUs, sources and past.

mod history;

use axum::extract::Path;
use faultline_proto::{
    FaultFilter, GetNodeRequest, GpuSample, ListGpuMetricsRequest, Node, NodeState, NodeStatus, SourceState,
};
use maud::{Markup, Render, html};

use super::{last_readings, newest_faults, readings_in, state};
use crate::{
    service::Queries,
    web::{
        actions, chart,
        layout::{Answer, page, permitted},
        links,
        params::Params,
        parts::{self, Tone, card, link, maybe, mono},
        units, words,
    },
};

pub async fn show(queries: Queries, Path(name): Path<String>, params: Params) -> Answer {
    let period = params.period("24h")?;
    let request = ListGpuMetricsRequest { node: name.clone(), ..readings_in(period) };
    let (answer, faults, readings, latest) = tokio::try_join!(
        queries.get_node(GetNodeRequest { node: name.clone() }),
        permitted(newest_faults(&queries, FaultFilter { nodes: vec![name.clone()], ..Default::default() }, 10)),
        queries.list_gpu_metrics(request),
        last_readings(&queries, &name, ""),
    )?;
    let node = answer.node.unwrap_or_default();
    let state = state(&node);
    let title = html! { (name) (parts::node_status(node.status())) @if state.simulated { (parts::badge(Tone::Info, "simulated")) } };
    let gpus = state.gpu_count.filter(|&count| count > 0).map(|count| format!("{count} × {}", state.gpu_model));
    let under = html! { (words::dotted([&gpus.unwrap_or_default(), "Last heard from "])) (parts::ago(state.time)) };
    let maintenance = match node.maintenance_until {
        Some(_) => actions::end_maintenance_form(&name),
        None => actions::maintenance_form(&name, true),
    };
    let links = html! {
        div.line {
            (parts::button(&links::with("/jobs", [("node", &*name), ("since", "7d")]), "Its jobs"))
            (parts::button(&format!("{}/report", links::node(&name)), "Report for the vendor"))
        }
    };
    let all_faults = links::with("/faults", [("node", &*name), ("since", "365d"), ("view", "list")]);
    let body = html! {
        (parts::heading(title, under, links))
        (advice(&node))
        @if !state.gpus.is_empty() { (card("GPUs", html! { @if let Some(last) = latest.last() { "Read " (parts::ago(last.time)) } }, gpu_table(&node, &latest))) }
        div.split {
            div.stack {
                @if let Some(faults) = &faults { (parts::latest_faults(faults, &all_faults)) }
                (card("Readings", parts::periods(&params, "24h", &["1h", "24h", "7d", "30d"]), chart::reading_charts(&readings, period, None)))
            }
            div.stack {
                @if !node.needs.is_empty() { (card("Needs action", "", parts::need_rows(&node.needs))) }
                (actions::card(&queries, actions::clear_forms(&node.needs).chain([maintenance])))
                (card("Details", "", details(&node)))
                @if !state.sources.is_empty() { (card("Sources", "", sources(state))) }
                @if !state.losses.is_empty() {
                    (card("Discarded or missed", "", parts::facts(state.losses.iter().map(|(why, &count)| (&**why, words::count(count).render())))))
                }
                (card("History", "", history::changes(&answer.history)))
            }
        }
    };
    page(&queries, &params, "/nodes", &name, body)
}

fn advice(node: &Node) -> Markup {
    let state = state(node);
    match (node.needs.iter().max_by_key(|need| (need.severity, need.action)), state.failed_sources().next()) {
        (Some(need), _) => parts::callout(need.severity().into(), words::action(need.action()), &need.reason),
        _ if node.status() == NodeStatus::Silent => parts::callout(
            Tone::Warning,
            "Check the node and its agent",
            parts::prose(
                "Silence says nothing of its GPUs. If the node is up, see `systemctl status faultline-agent`. If it is gone for good, use `faultline retire`.",
            ),
        ),
        _ if node.status() == NodeStatus::Unknown => {
            parts::callout(Tone::Warning, "Its health is unknown", words::sentence(&node.reason))
        }
        (_, Some(source)) => {
            parts::callout(Tone::Warning, &format!("Fix the {} source", source.name), parts::prose(&source.remedy))
        }
        _ => html! {},
    }
}

fn gpu_table(node: &Node, samples: &[GpuSample]) -> Markup {
    let unread = GpuSample::default();
    let columns = [
        ("#", "wide"),
        ("Address", ""),
        ("Serial", "wider"),
        ("Temp.", "number"),
        ("Power", "number wide"),
        ("Busy", "number wide"),
        ("Memory", "number wider"),
        ("ECC corrected", "number wider"),
        ("ECC uncorrected", "number"),
    ];
    let rows = state(node).gpus.iter().map(|gpu| {
        let sample = samples.iter().rfind(|it| (&it.pci, &it.gpu_uuid) == (&gpu.pci, &gpu.uuid)).unwrap_or(&unread);
        let with_unit = |value: Option<f32>, unit| maybe(value.map(|value| format!("{value:.0}{unit}")));
        let need = node.needs.iter().find(|need| need.pci == gpu.pci);
        let need = need.map(|need| parts::badge(need.severity().into(), words::action(need.action())));
        [
            maybe(gpu.index),
            html! { div.line { (parts::gpu_link(&gpu.pci, &gpu.uuid)) (maybe(need)) } },
            mono(&gpu.serial),
            with_unit(sample.temperature_celsius, " °C"),
            with_unit(sample.power_watts, " W"),
            with_unit(sample.utilization_percent, "%"),
            maybe(sample.memory_used_bytes.map(units::bytes)),
            maybe(sample.ecc_correctable.map(words::count)),
            maybe(sample.ecc_uncorrectable.map(words::count)),
        ]
    });
    parts::table(columns, rows)
}

fn details(node: &Node) -> Markup {
    let state = state(node);
    let own = [
        ("In maintenance until", parts::when(node.maintenance_until)),
        ("Driver", mono(&state.driver_version)),
        ("Kernel", mono(&state.kernel_release)),
        ("Agent", mono(&state.agent_version)),
        ("Faults in 24h", maybe(node.recent_faults.map(words::count))),
        ("Failing storage", node.storage_outages.join(", ").render()),
    ];
    let others = state.attributes.iter().filter(|(name, _)| *name != faultline_model::attributes::KERNEL);
    let attributes = others.map(|(name, value)| (name.as_str(), mono(value)));
    let labels = state.labels.iter().map(|(name, value)| match name.as_str() {
        "rack" => ("Rack", link(&links::with("/nodes", [("rack", &**value)]), value)),
        name => (name, value.render()),
    });
    parts::facts(own.into_iter().chain(attributes).chain(labels))
}

fn sources(state: &NodeState) -> Markup {
    let tone = |state| match state {
        SourceState::Active => Tone::Good,
        SourceState::Failed => Tone::Bad,
        SourceState::Absent | SourceState::Unspecified => Tone::Quiet,
    };
    html! {
        ul.rows { @for source in &state.sources { li {
            div.line { strong { (source.name) } span.end { (parts::badge(tone(source.state()), source.state().name())) } }
            p { (source.reason) }
            @if !source.remedy.is_empty() { p { (parts::prose(&source.remedy)) } }
        } } }
    }
}
