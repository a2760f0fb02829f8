//! `/drivers`: each version's rollout, its rates by GPU model, the evidence against it, and the gate.

mod gate;

use std::collections::BTreeMap;

use faultline_correlate::ratio_in_words;
use faultline_model::attributes::{DRIVER, LIBRARIES};
use faultline_proto::{
    DriverStats, DriverVerdict, EvidenceTrail, Kind, ListDriversRequest, Time, Vendor, WorkloadVersion,
};
use maud::{Markup, Render, html};

use crate::{
    service::Queries,
    web::{
        chart::{self, Series},
        layout::{Answer, page},
        links,
        params::Params,
        parts::{self, Tone, card, empty, link, mono},
        period::Period,
        units, words,
    },
};

const MOST_TRAILS: usize = 4;
const ROLLOUT_STEPS: u32 = 240;

pub async fn show(queries: Queries, params: Params) -> Answer {
    let period = Period { until: Time::now(), ..params.period("30d")? };
    // Left to their default, the ratios are the alerts' and the gate's.
    let (by, since) = (params.or("by", DRIVER), (params.or("since", "30d") != "30d").then_some(period.since));
    let answer = queries.list_drivers(ListDriversRequest { since, by: by.to_owned() }).await?;
    let (drivers, gate) = (&answer.drivers, gate::show(&queries, &params, &answer.drivers).await?);
    let mut by_model = BTreeMap::<&str, Vec<&DriverStats>>::new();
    for stats in drivers {
        by_model.entry(&stats.gpu_model).or_default().push(stats);
    }
    let mut by_model = Vec::from_iter(by_model);
    by_model.sort_by_key(|(_, versions)| !versions.iter().any(|stats| stats.verdict() == DriverVerdict::Worse));
    let (since, most) =
        (params.or("since", "30d"), chart::interval_axis(drivers.iter().filter_map(|stats| stats.rate)));
    let body = html! {
        (parts::heading("Drivers", "Whether a version fails more than the others on comparable nodes", parts::periods(&params, "30d", &["7d", "30d", "90d"])))
        @if answer.attributes.len() > 1 {
            div { nav.tabs aria-label="Attribute" { @for name in &answer.attributes {
                a href=(params.changed(&[("by", name), ("baseline", ""), ("candidate", "")])) aria-current=[(name == by).then_some("true")] {
                    (name) @if answer.alerting_attributes.contains(name) { " " (parts::badge(Tone::Bad, "alert")) }
                }
            } } }
        }
        @if LIBRARIES.contains(&by) {
            (card("Within each workload", "These never page", workloads(&answer.workloads)))
        } @else if drivers.is_empty() {
            section.card { (empty(&format!("No {by} version is known yet"), html! {
                "Agents report the driver that is loaded. If yours are running, " code { "faultline doctor" } " on a node says what it can read."
            })) }
        } @else {
            (gate)
            @for (model, versions) in by_model {
                (card(if model.is_empty() { "Unknown model" } else { model }, "Separate faults per 1,000 GPU-hours, with 95% intervals", rates(&versions, most, since)))
            }
            (card("Evidence against a version", "It rises with each fault beyond the version's share", evidence(drivers)))
            (card("Rollout", "Nodes on each version", rollouts(drivers, period)))
            p.muted { "Faults count once if they repeat on a node within 7 days, come together, or come from one workload. A version is judged over all its GPU models." }
        }
    };
    page(&queries, &params, "/drivers", "Drivers", body)
}

fn workloads(rows: &[WorkloadVersion]) -> Markup {
    if rows.is_empty() {
        return empty(
            "No job is known to have used it",
            "A version is read from a job's libraries and from NCCL's banner.",
        );
    }
    let rows = rows.iter().map(|row| {
        let share = 100.0 * row.failures as f64 / row.attempts.max(1) as f64;
        let failed = format!("{} of {}", words::count(row.failures), words::count(row.attempts));
        [row.workload.render(), mono(&row.version), failed.render(), format!("{share:.0}%").render()]
    });
    parts::table([("Workload", "grow"), ("Version", ""), ("Failed", "number"), ("Share", "number wide")], rows)
}

fn version_name(version: &str) -> &str {
    if version.is_empty() { "unknown" } else { version }
}

/// Faults and nodes can be filtered by the driver alone.
fn linked(stats: &DriverStats, path: &str, more: &[(&str, &str)], label: impl Render) -> Markup {
    let filter = [("driver", stats.driver_version.as_str())].into_iter().chain(more.iter().copied());
    if stats.driver_version.is_empty() { label.render() } else { link(&links::with(path, filter), label) }
}

fn latest(trail: &EvidenceTrail) -> f64 {
    trail.points.last().map_or(0.0, |point| point.value)
}

fn evidence(drivers: &[DriverStats]) -> Markup {
    // A version's evidence is repeated for each of its models.
    let trails: BTreeMap<(&str, Kind), (&DriverStats, &EvidenceTrail)> = drivers
        .iter()
        .flat_map(|stats| {
            stats.evidence.iter().filter_map(move |it| Some(((&*stats.value, it.kind()), (stats, it.trail.as_ref()?))))
        })
        .filter(|(_, (_, trail))| !trail.points.is_empty())
        .collect();
    let mut trails = Vec::from_iter(trails);
    trails.sort_by(|(_, (_, a)), (_, (_, b))| latest(b).total_cmp(&latest(a)));
    html! {
        @if trails.is_empty() { p.muted { "None has built up. Where a row says that there is too little data, that is not a clean bill." } }
        div.figures { @for &((version, kind), (stats, trail)) in trails.iter().take(MOST_TRAILS) {
            figure {
                figcaption {
                    @let what = if kind == Kind::Unspecified { "All kinds".to_owned() } else { words::kind(kind) };
                    span.title { (linked(stats, "/faults", &[("kind", kind.name()), ("since", "30d")], format!("{what} on {version}"))) }
                    @if latest(trail) >= trail.threshold { (parts::badge(Tone::Bad, "past the threshold")) }
                    @else { span { (units::number(latest(trail))) " of " (units::number(trail.threshold)) } }
                }
                (chart::evidence(trail, None, Time::now(), 120))
            }
        } }
    }
}

fn rollouts(drivers: &[DriverStats], period: Period) -> Markup {
    let mut by_version = BTreeMap::<(Vendor, &str), Vec<&DriverStats>>::new();
    for stats in drivers {
        by_version.entry((stats.vendor(), &stats.value)).or_default().push(stats);
    }
    let nodes_at = |models: &[&DriverStats], time| -> u64 {
        let latest = models.iter().filter_map(|stats| stats.rollout.iter().rfind(|point| point.time <= Some(time)));
        latest.map(|point| point.nodes).sum()
    };
    let step = period.until.since(period.since) / ROLLOUT_STEPS;
    let rows = by_version.iter().map(|(&(vendor, version), models)| {
        let now: u64 = models.iter().map(|stats| stats.nodes).sum();
        let past = (0..ROLLOUT_STEPS)
            .map(|index| period.since + step * index)
            .map(|time| (time, nodes_at(models, time) as f64));
        (vendor, models[0], now, Series::stepped(version, past.chain([(period.until, now as f64)]).collect()))
    });
    let rows: Vec<_> = rows.collect();
    let most_of = |vendor: Vendor| {
        let points = rows.iter().filter(|row| row.0 == vendor).flat_map(|(.., series)| &series.points);
        points.map(|&(_, nodes)| nodes).fold(0.0, f64::max)
    };
    let rows = rows.iter().map(|(vendor, stats, now, series)| {
        let label = html! {
            (linked(stats, "/nodes", &[], mono(version_name(&stats.value)))) " "
            small.muted.wide { (vendor.name().to_uppercase()) }
        };
        [label, chart::rollout(series, period, most_of(*vendor)), words::count(*now).render()]
    });
    chart::strips(period, rows)
}

fn rates(versions: &[&DriverStats], most: f64, since: &str) -> Markup {
    let columns = [
        ("Version", "wraps"),
        ("Nodes", "number wide"),
        ("GPU-hours", "number wider"),
        ("Faults", "number wide"),
        ("Rate", "number"),
        ("", "plot"),
    ];
    let rows = versions.iter().map(|stats| {
        let (tone, verdict) = match stats.verdict() {
            DriverVerdict::Worse => (Tone::Bad, "worse"),
            DriverVerdict::NoEvidence => (Tone::Good, "not twice as bad"),
            DriverVerdict::TooLittleData | DriverVerdict::Unspecified => (Tone::Quiet, "too little data"),
        };
        let ratio = stats.ratio.as_ref().map(|it| ratio_in_words(it.value, it.low, it.high));
        [
            html! {
                div.line { (linked(stats, "/faults", &[("since", since)], mono(version_name(&stats.value)))) span title=(stats.summary) { (parts::badge(tone, verdict)) } }
                @if let Some(ratio) = ratio { p { small { (ratio) } } }
            },
            words::count(stats.nodes).render(),
            units::number(stats.gpu_hours.round()).render(),
            words::count(stats.episodes).render(),
            parts::maybe(stats.rate.map(parts::estimate)),
            parts::maybe(stats.rate.map(|rate| chart::interval(rate, most))),
        ]
    });
    html! {
        div.fixed { (parts::table(columns, rows)) }
        @for stats in versions.iter().filter(|stats| stats.verdict() != DriverVerdict::NoEvidence) {
            p.muted { (mono(version_name(&stats.value))) ": " (stats.summary) }
        }
    }
}
