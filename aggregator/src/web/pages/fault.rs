//! `/faults/ID`: one fault, with its excerpt, its stack and its GPU's readings around that moment.

use std::time::Duration;

use axum::extract::Path;
use faultline_proto::{Fault, Frame, GetFaultRequest, Occurrence};
use maud::{Markup, Render, html};

use super::readings_around;
use crate::{
    service::Queries,
    web::{
        layout::{Answer, page},
        links,
        params::Params,
        parts::{self, card, link, maybe, mono},
        words,
    },
};

const AROUND: Duration = Duration::from_secs(1800);

pub async fn show(queries: Queries, Path(id): Path<String>, params: Params) -> Answer {
    let fault = queries.get_fault(GetFaultRequest { id }).await?.fault.unwrap_or_default();
    let readings = readings_around(&queries, &fault.node, &fault.pci, (fault.at(), "Fault"), AROUND).await?;
    let kind = words::kind(fault.kind());
    let job = fault.job.as_ref().filter(|job| !job.id.is_empty());
    let under =
        html! { @if !fault.node.is_empty() { "On " (parts::node_link(&fault.node)) " · " } (parts::ago(fault.time)) };
    let verdict = job.map(|job| parts::button(&links::job(job), "See the job's verdict"));
    let body = html! {
        (parts::heading(html! { (kind) (parts::severity(fault.severity())) }, under, maybe(verdict)))
        p.lead { (fault.summary) }
        (parts::callout(fault.severity().into(), words::action(fault.action()), parts::prose(&fault.advice)))
        div.split {
            div.stack {
                @if !fault.excerpt.is_empty() { (card("Excerpt", mono(&located(&fault.path, fault.line)), parts::log("Excerpt", &fault.excerpt))) }
                @if !fault.frames.is_empty() { (card("Stack", "Innermost first", stack(&fault.frames))) }
                (readings)
                @if fault.occurrences.len() > 1 { (card("Seen by", format!("{} of {}", fault.occurrences.len(), words::counted(fault.count, "occurrence")), occurrences(&fault.occurrences))) }
            }
            div.stack {
                (card("Where and when", "", whereabouts(&fault)))
                (card("Classification", "", classification(&fault)))
                @if !fault.details.is_empty() {
                    (card("Parsed from the log", "", parts::facts(fault.details.iter().map(|(name, value)| (&**name, mono(value))))))
                }
            }
        }
    };
    page(&queries, &params, "/faults", &words::dotted([&kind, &fault.node]), body)
}

fn located(path: &str, line: Option<impl std::fmt::Display>) -> String {
    line.filter(|_| !path.is_empty()).map_or_else(|| path.to_owned(), |line| format!("{path}:{line}"))
}

fn stack(frames: &[Frame]) -> Markup {
    html! {
        ol.frames { @for frame in frames { li.own[frame.user] {
            div.line { (mono(if frame.function.is_empty() { "??" } else { &frame.function })) @if frame.user { (parts::badge(parts::Tone::Info, "your code")) } }
            div.muted { (mono(&words::dotted([&located(&frame.file, frame.line), &frame.module]))) }
        } } }
    }
}

fn occurrences(occurrences: &[Occurrence]) -> Markup {
    let rows = occurrences.iter().map(|seen| {
        let gpu = if seen.pci.is_empty() { maybe(seen.gpu) } else { mono(&seen.pci) };
        [parts::when(seen.time), parts::node_link(&seen.node), maybe(seen.rank), gpu, maybe(seen.pid)]
    });
    parts::table([("Time", ""), ("Node", ""), ("Rank", "number"), ("GPU", "number wide"), ("Pid", "number wide")], rows)
}

fn whereabouts(fault: &Fault) -> Markup {
    let job = fault.job.clone().unwrap_or_default();
    let reporter = Some(&fault.reporter).filter(|&reporter| *reporter != fault.node);
    parts::facts([
        (
            "Time",
            html! { (parts::when(fault.time)) @if fault.time_estimated { div.muted { "Estimated from the file's age" } } },
        ),
        ("Latest", parts::when(fault.last_time.filter(|last| last.seconds() != fault.at().seconds()))),
        ("Occurrences", maybe((fault.count > 1).then(|| words::count(fault.count)))),
        ("Node", parts::node_link(&fault.node)),
        ("Read by", maybe(reporter.map(|reporter| parts::node_link(reporter)))),
        ("GPU", parts::gpu_link(&fault.pci, &fault.gpu_uuid)),
        ("Part", mono(&fault.component)),
        ("Model", fault.gpu_model.render()),
        ("Driver", mono(&fault.driver_version)),
        ("Job", maybe((!job.id.is_empty()).then(|| link(&links::job(&job), &job.id)))),
        ("Job name", job.name.render()),
        ("User", job.user.render()),
        ("Rank", maybe(fault.rank)),
        ("Pid", maybe(fault.pid)),
    ])
}

fn classification(fault: &Fault) -> Markup {
    let alike = links::with("/faults", [("fingerprint", &*fault.fingerprint), ("since", "365d")]);
    parts::facts([
        ("Blame", words::label(fault.blame().name()).render()),
        ("Code", mono(&fault.code)),
        ("Xid", maybe(fault.xid.filter(|xid| !fault.code.ends_with(&format!(" {xid}"))))),
        ("Source", words::label(fault.source().name()).render()),
        ("Rule", mono(&fault.rule)),
        ("Fingerprint", maybe((!fault.fingerprint.is_empty()).then(|| link(&alike, mono(&fault.fingerprint))))),
        ("Id", mono(&fault.id)),
    ])
}
