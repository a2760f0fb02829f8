//! `/report`: a period's interruptions and what failed jobs cost, as `faultline report` prints them.

use faultline_proto::{CrashLoop, GetReportRequest, InterruptedNode, InterruptionRate, Job, LostTime};
use maud::{Markup, Render, html};

use crate::{
    service::Queries,
    web::{
        chart,
        layout::{Answer, page},
        links,
        params::Params,
        parts::{self, card, empty, link, maybe, mono, tile},
        units, words,
    },
};

pub async fn show(queries: Queries, params: Params) -> Answer {
    let period = params.period("7d")?;
    let request = GetReportRequest { since: Some(period.since), until: Some(period.until), worst_nodes: 10 };
    let report = queries.get_report(request).await?;
    let (total, previous) = (report.total.unwrap_or_default(), report.previous.unwrap_or_default());
    let under = format!("From {} to {}", words::full_time(period.since), words::full_time(period.until));
    let rate = |part: &InterruptionRate| part.rate.map_or("–".to_owned(), |rate| units::number(rate.value));
    let before = |figure| {
        if previous.rate.is_some() {
            format!("{figure} the period before")
        } else {
            "Nothing earlier to compare with".to_owned()
        }
    };
    let faults = params.at("/faults");
    let filtered = |name, value: &str, label: Markup| link(&faults.changed(&[(name, value)]), label);
    let (lost, jobs) = (report.lost.unwrap_or_default(), params.at("/jobs"));
    let jobs_with = |name, value: &str, label: Markup| {
        link(&jobs.changed(&[(name, value), ("since", params.or("since", "7d"))]), label)
    };
    let body = html! {
        (parts::heading("Report", under, parts::periods(&params, "7d", &["24h", "7d", "30d", "90d"])))
        @if report.catching_up { (parts::catching_up()) }
        section.card { form.filters.even action="/report" { (parts::period_fields(&params, "7d")) button { "Show" } } }
        @if total.interruptions == 0 && total.rate.is_none() && lost.attempts == 0 {
            section.card { (empty("No GPU was in service in this period", "Start agents on the GPU nodes, or choose a longer period.")) }
        } @else {
            div.tiles {
                (tile(&faults.changed(&[]), "Interruptions", words::count(total.interruptions), before(words::count(previous.interruptions))))
                (tile("/drivers", "Per 1,000 GPU-hours", rate(&total), before(rate(&previous))))
                (tile("/nodes", "GPU-hours in service", units::number(total.gpu_hours.round()), before(units::number(previous.gpu_hours.round()))))
                (tile(&jobs.changed(&[("since", params.or("since", "7d"))]), "GPU-hours lost", lost.known_hours().map_or("Unknown".to_owned(), units::number), cost(&lost)))
            }
            div.halves {
                (losses("Lost by blame", &report.lost_by_blame, |name| jobs_with("blame", name, words::label(name).render())))
                (losses("Lost by first cause", &report.lost_by_kind, |name| words::kind(name.parse().unwrap_or_default()).render()))
                (losses("Lost by user", &report.lost_by_user, |name| jobs_with("user", name, name.render())))
                (losses("Lost by suspect node", &report.lost_by_node, |name| jobs_with("node", name, name.render())))
                (rates("By GPU model", &report.by_model, |name| name.render()))
                (rates("By driver version", &report.by_driver, |name| filtered("driver", name, mono(name))))
                (rates("By blame", &report.by_blame, |name| filtered("blame", name, words::label(name).render())))
                (rates("By kind", &report.by_kind, |name| filtered("kind", name, words::kind(name.parse().unwrap_or_default()).render())))
            }
            @if !report.crash_loops.is_empty() { (card("Crash loops", "One workload, failing in the same way", crash_loops(&report.crash_loops))) }
            @if !report.worst_nodes.is_empty() { (card("Worst nodes", "Leaving out what was the job's own doing", worst_nodes(&report.worst_nodes))) }
            p.muted { "An interruption is one event that stopped work, however many ranks, nodes and logs reported it." }
        }
    };
    page(&queries, &params, "/report", "Report", body)
}

fn cost(lost: &LostTime) -> String {
    let unmeasured = (lost.unmeasured > 0).then(|| format!(", {} of unknown size", words::count(lost.unmeasured)));
    format!("At most, by {}{}", words::counted(lost.attempts, "attempt"), unmeasured.unwrap_or_default())
}

fn losses(title: &str, parts: &[LostTime], name: impl Fn(&str) -> Markup) -> Markup {
    let rows = parts.iter().map(|part| {
        let name = if part.name.is_empty() {
            html! { span.muted { "Unknown" } }
        } else {
            name(&part.name)
        };
        [name, words::count(part.attempts).render(), maybe(part.known_hours().map(units::number))]
    });
    let columns = [("Name", "grow"), ("Attempts", "number"), ("GPU-hours", "number")];
    html! { @if !parts.is_empty() { (card(title, "", parts::table(columns, rows))) } }
}

fn crash_loops(loops: &[CrashLoop]) -> Markup {
    let columns = [
        ("Workload", "grow"),
        ("Cause", "wide"),
        ("Failures", "number"),
        ("GPU-hours", "number wide"),
        ("Latest", "number"),
    ];
    let rows = loops.iter().map(|it| {
        let latest = parts::ago(it.last_time);
        let job = Job { id: it.job_id.clone(), ..Job::default() };
        [
            it.workload.render(),
            words::kind(it.kind()).render(),
            words::count(it.failures).render(),
            maybe(it.known_hours().map(units::number)),
            if job.id.is_empty() { latest } else { link(&links::job(&job), latest) },
        ]
    });
    parts::table(columns, rows)
}

fn rates(title: &str, rates: &[InterruptionRate], name: impl Fn(&str) -> Markup) -> Markup {
    let most = chart::interval_axis(rates.iter().filter_map(|part| part.rate));
    let rows = rates.iter().map(|part| {
        [
            if part.name.is_empty() {
                html! { span.muted { "Unknown" } }
            } else {
                name(&part.name)
            },
            words::count(part.interruptions).render(),
            maybe(part.rate.map(|rate| units::number(rate.value))),
            maybe(part.rate.map(|rate| chart::interval(rate, most))),
        ]
    });
    let columns = [("Name", "wraps"), ("Count", "number"), ("Rate", "number"), ("95% interval", "plot")];
    html! { @if !rates.is_empty() { (card(title, "Per 1,000 GPU-hours", parts::table(columns, rows))) } }
}

fn worst_nodes(nodes: &[InterruptedNode]) -> Markup {
    let columns = [
        ("Node", ""),
        ("Count", "number"),
        ("Mostly", "wraps"),
        ("GPU model", "wider"),
        ("Driver", "wider"),
        ("Latest", "number wide"),
    ];
    let rows = nodes.iter().map(|node| {
        [
            parts::node_link(&node.node),
            words::count(node.interruptions).render(),
            words::kind(node.kind()).render(),
            node.gpu_model.render(),
            mono(&node.driver_version),
            link(&links::fault(&node.fault_id), parts::ago(node.last_time)),
        ]
    });
    parts::table(columns, rows)
}
