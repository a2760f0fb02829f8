//! The rollout gate on the drivers page, with what would settle it.

use std::collections::BTreeSet;

use faultline_correlate::rounded_up;
use faultline_proto::{CompareDriversRequest, CompareDriversResponse, DriverStats, DriverVerdict, RolloutDecision};
use maud::{Markup, Render, html};
use tonic::{Code, Status};

use crate::{
    service::Queries,
    web::{
        params::Params,
        parts::{self, Tone, card},
        units, words,
    },
};

/// Nothing where no GPU model has had two versions.
pub async fn show(queries: &Queries, params: &Params, rows: &[DriverStats]) -> Result<Markup, Status> {
    let Some([baseline, candidate]) = likeliest_pair(rows) else { return Ok(html! {}) };
    let request = CompareDriversRequest {
        baseline: params.or("baseline", baseline).to_owned(),
        candidate: params.or("candidate", candidate).to_owned(),
        ratio: params.parse("ratio")?,
        by: params.get("by").to_owned(),
        since: None,
        omit_fingerprints: true,
    };
    let versions = BTreeSet::from_iter(rows.iter().map(|row| row.value.as_str()).filter(|value| !value.is_empty()));
    let select = |name: &str, current: &str| {
        html! { label { span { (words::label(name)) } select name=(name) {
            @for &version in &versions { option value=(version) selected[version == current] { (version) } }
        } } }
    };
    let form = html! {
        form.filters.even action="/drivers" {
            (parts::hidden(params, &["by", "since"]))
            (select("baseline", &request.baseline))
            (select("candidate", &request.candidate))
            (parts::text_field(params, "ratio", "Times worse to rule out", "2"))
            button { "Compare" }
        }
    };
    let answer = match queries.compare_drivers(request).await {
        Ok(answer) => decision(&answer),
        Err(refusal) if [Code::InvalidArgument, Code::NotFound].contains(&refusal.code()) => {
            html! { p { (words::sentence(refusal.message())) } }
        }
        Err(failure) => return Err(failure),
    };
    Ok(card("May the rollout go on?", "As faultline drivers --compare answers", html! { (form) (answer) }))
}

/// A version that is worse, or else a model's newest, against the commonest other one on that model.
fn likeliest_pair(rows: &[DriverStats]) -> Option<[&str; 2]> {
    let known = || rows.iter().filter(|row| !row.value.is_empty());
    let pairs = known().enumerate().filter_map(|(place, candidate)| {
        let is_rival = |row: &&DriverStats| row.gpu_model == candidate.gpu_model && row.value != candidate.value;
        let is_worse = candidate.verdict() == DriverVerdict::Worse;
        // Within a model, the rows are oldest first.
        let rivals = known().take(if is_worse { usize::MAX } else { place }).filter(is_rival);
        let baseline = rivals.max_by_key(|row| row.nodes)?;
        let appeared = candidate.rollout.iter().position(|point| point.nodes > 0);
        Some(((candidate.nodes > 0, is_worse, baseline.nodes > 0, appeared), [&*baseline.value, &*candidate.value]))
    });
    pairs.max_by_key(|&(rank, _)| rank).map(|(_, pair)| pair)
}

fn decision(answer: &CompareDriversResponse) -> Markup {
    let tone = match answer.decision() {
        RolloutDecision::Pass => Tone::Good,
        RolloutDecision::Worse => Tone::Bad,
        RolloutDecision::Undecided | RolloutDecision::Unspecified => Tone::Warning,
    };
    let days = format!("More days to rule out {} times", answer.ratio);
    let columns = [("Canary", "wraps"), (days.as_str(), "number wraps"), ("30 more days rule out", "number wraps")];
    let plans = answer.plan.iter().map(|plan| {
        [
            format!("{} ({:.0}%)", words::counted(plan.nodes, "node"), plan.share * 100.0).render(),
            units::number(plan.days).render(),
            parts::maybe(plan.ruled_out_in_30_days.map(|ratio| format!("{} times", rounded_up(ratio)))),
        ]
    });
    html! {
        p { (parts::badge(tone, answer.decision().name())) " " (answer.summary) }
        @if !answer.plan.is_empty() { (parts::table(columns, plans)) }
        @if !answer.warnings.is_empty() { div.muted { (parts::sentences(&answer.warnings)) } }
    }
}
