//! The lists that several pages show.

use faultline_proto::{Alert, AlertStatus, Fault, GpuHealth, JobVerdict, parse::fold_hosts};
use maud::{Markup, Render, html};

use super::{Tone, ago, badge, card, gpu_link, link, maybe, mono, node_link, outcome, severity, table, when};
use crate::web::{links, units, words};

pub fn alert_rows(alerts: &[Alert]) -> Markup {
    html! {
        ul.rows {
            @for alert in alerts {
                @let resolved = alert.status() == AlertStatus::Resolved;
                li {
                    div.line {
                        @if resolved { (badge(Tone::Quiet, "resolved")) } @else { (severity(alert.severity())) }
                        a.title href=(links::episode(alert)) { (words::alert(&alert.name)) }
                        span.end { (ago(if resolved { alert.ends_at } else { alert.starts_at })) }
                    }
                    p { (alert.summary) }
                    @if let Some(word) = &alert.acknowledgement {
                        p { (badge(Tone::Info, "acknowledged")) " " (words::dotted([&words::by(&word.by), &word.note])) }
                    }
                }
            }
        }
    }
}

pub fn need_rows<'a>(needs: impl IntoIterator<Item = &'a GpuHealth>) -> Markup {
    html! {
        ul.rows {
            @for need in needs {
                li {
                    div.line {
                        (badge(need.severity().into(), words::action(need.action())))
                        (node_link(&need.node))
                        span.end { (ago(need.since)) }
                    }
                    p {
                        @if need.fault_id.is_empty() { (need.reason) } @else { (link(&links::fault(&need.fault_id), words::kind(need.kind()))) }
                        @if !need.component.is_empty() { " on " (mono(&need.component)) }
                        @else if !need.pci.is_empty() { " on " (gpu_link(&need.pci, &need.gpu_uuid)) }
                    }
                }
            }
        }
    }
}

/// A card of a node's or a GPU's faults, which leads to `all` of them.
pub fn latest_faults(faults: &[Fault], all: &str) -> Markup {
    match faults {
        [] => card("Latest faults", "", html! { p.muted { "None has been reported." } }),
        _ => card("Latest faults", link(all, "All"), fault_table(faults)),
    }
}

pub fn fault_table<'a>(faults: impl IntoIterator<Item = &'a Fault>) -> Markup {
    let columns =
        [("Fault", "grow"), ("Node", ""), ("Job", "wide"), ("Driver", "wider"), ("Blame", "wider"), ("Time", "wide")];
    let rows = faults.into_iter().map(|fault| {
        let job = fault.job.as_ref().filter(|job| !job.id.is_empty());
        let what = html! {
            div.line {
                a.title href=(links::fault(&fault.id)) { (words::kind(fault.kind())) }
                (severity(fault.severity()))
                @if fault.count > 1 { span.muted { "×" (words::count(fault.count)) } }
            }
            p.clamp { span.narrow { (ago(fault.time)) } (fault.summary) }
        };
        [
            what,
            node_link(&fault.node),
            maybe(job.map(|job| html! { a.name href=(links::job(job)) { (job.id) } })),
            mono(&fault.driver_version),
            words::label(fault.blame().name()).render(),
            when(fault.time),
        ]
    });
    table(columns, rows)
}

/// A row for each attempt.
pub fn job_table(verdicts: &[JobVerdict]) -> Markup {
    let columns = [
        ("Job", "grow"),
        ("Outcome", ""),
        ("Blame", "wide"),
        ("User", "wide"),
        ("Look at", "wider"),
        ("GPU-hours lost", "number wide"),
        ("Ended", "wider"),
    ];
    let rows = verdicts.iter().map(|verdict| {
        let job = verdict.job.clone().unwrap_or_default();
        let attempt = job.attempt.filter(|number| *number > 0).map(|number| format!("attempt {number}"));
        let lost = verdict.gpu_hours_lost.map(units::number);
        let what = html! {
            div.line {
                a.title href=(links::job(&job)) { (verdict.aliases.first().unwrap_or(&job.id)) }
                span.muted { (words::dotted([job.name.as_str(), attempt.as_deref().unwrap_or_default()])) }
            }
            p.narrow { (words::dotted([&job.user, &lost.as_ref().map(|it| format!("{it} GPU-hours lost")).unwrap_or_default()])) }
            p.clamp { (verdict.summary) }
        };
        let suspects = fold_hosts(&verdict.suspect_nodes);
        [
            what,
            outcome(verdict.outcome()),
            words::label(verdict.blame().name()).render(),
            maybe((!job.user.is_empty()).then(|| link(&links::with("/jobs", [("user", &*job.user), ("since", "7d")]), &job.user))),
            maybe((!suspects.is_empty()).then(|| html! { a.name href=(links::with("/nodes", [("q", &*suspects)])) { (suspects) } })),
            maybe(lost),
            when(verdict.ended),
        ]
    });
    table(columns, rows)
}
