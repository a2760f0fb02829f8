//! The pieces that pages are made of.

mod badges;
mod forms;
mod lists;

use std::collections::BTreeSet;

use faultline_proto::{Estimate, Time};
use maud::{Markup, Render, html};

pub use self::{
    badges::{Tone, badge, node_status, outcome, severity},
    forms::{Pages, chips, hidden, paged, period_fields, periods, select, tabs, text_field},
    lists::{alert_rows, fault_table, job_table, latest_faults, need_rows},
};
use super::{links, units, words};

/// The top of a page: what it is about, a line under that, and its controls.
pub fn heading(title: impl Render, under: impl Render, controls: impl Render) -> Markup {
    html! { div.heading { div { h1 { (title) } p { (under) } } (controls) } }
}

pub fn card(title: &str, aside: impl Render, body: Markup) -> Markup {
    html! { section.card { header { h2 { (title) } div { (aside) } } (body) } }
}

/// What is missing, and what to do about it.
pub fn empty(what: &str, advice: impl Render) -> Markup {
    html! { div.empty { strong { (what) } p { (advice) } } }
}

/// The one thing on a page to act on.
pub fn callout(tone: Tone, title: &str, advice: impl Render) -> Markup {
    let advice = advice.render();
    html! {
        @if !title.is_empty() || !advice.0.is_empty() {
            section.callout.(tone.class()) {
                h2 { "What to do" }
                @if !title.is_empty() { strong { (title) } }
                @if !advice.0.is_empty() { p { (advice) } }
            }
        }
    }
}

/// Faultline's own advice, which puts commands in backticks. It is not for text that can hold a job's words or paths.
pub fn prose(text: &str) -> Markup {
    let is_balanced = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_balanced {
            @for (index, piece) in text.split('`').enumerate() { @if index % 2 == 1 { code { (piece) } } @else { (piece) } }
        } @else { (text) }
    }
}

pub fn sentences(sentences: &[String]) -> Markup {
    html! { ul.sentences { @for sentence in sentences { li { (sentence) } } } }
}

pub fn catching_up() -> Markup {
    html! { aside.callout.warning role="status" { "The aggregator is still working through stored history, so this may be incomplete." } }
}

/// Labelled values. Those that are unknown are left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (label, value) in facts { @if !value.0.is_empty() { dt { (label) } dd { (value) } } } } }
}

pub fn tile(href: &str, label: &str, value: impl Render, note: impl Render) -> Markup {
    html! { a.tile href=(href) { span { (label) } strong { (value) } small { (note) } } }
}

pub fn button(href: &str, label: &str) -> Markup {
    html! { a.button href=(href) { (label) } }
}

pub fn link(href: &str, label: impl Render) -> Markup {
    html! { a href=(href) { (label) } }
}

pub fn node_link(name: &str) -> Markup {
    html! { @if !name.is_empty() { a.name href=(links::node(name)) { (name) } } }
}

/// Some nodes, as a wrapped row of links.
pub fn node_links(names: &[impl AsRef<str>]) -> Markup {
    const MOST: usize = 60;
    let names: BTreeSet<&str> = names.iter().map(AsRef::as_ref).collect();
    html! {
        div.chips {
            @for name in names.iter().take(MOST) { a.chip href=(links::node(name)) { (name) } }
            @if names.len() > MOST { span.muted { "and " (words::count(names.len() - MOST)) " more" } }
        }
    }
}

/// A GPU's address, which leads to the GPU where its UUID is known.
pub fn gpu_link(pci: &str, uuid: &str) -> Markup {
    html! { @if uuid.is_empty() { (mono(pci)) } @else { (link(&links::gpu(uuid), mono(if pci.is_empty() { uuid } else { pci }))) } }
}

pub fn mono(text: &str) -> Markup {
    html! { @if !text.is_empty() { span.mono { (text) } } }
}

pub fn maybe(value: Option<impl Render>) -> Markup {
    html! { @if let Some(value) = value { (value) } }
}

/// As in "3m ago", with the whole time on hover.
pub fn ago(time: Option<Time>) -> Markup {
    maybe(
        time.map(
            |time| html! { time datetime=(time) title={ (words::full_time(time)) " UTC" } { (units::ago(time)) } },
        ),
    )
}

pub fn when(time: Option<Time>) -> Markup {
    maybe(time.map(|time| html! { time datetime=(time) title=(units::ago(time)) { (words::full_time(time)) } }))
}

/// Text from a log. It can scroll, so a keyboard must be able to reach it.
pub fn log(label: &str, text: &str) -> Markup {
    html! { pre tabindex="0" role="group" aria-label=(label) { (text) } }
}

/// A column's title and classes: `number` aligns it right, and `wide` hides it where there is little room.
pub type Column<'a> = (&'a str, &'a str);

/// A column with nothing in it is left out.
pub fn table<const N: usize>(columns: [Column; N], rows: impl IntoIterator<Item = [Markup; N]>) -> Markup {
    let rows = Vec::from_iter(rows);
    let used: Vec<usize> = (0..N).filter(|&index| rows.iter().any(|row| !row[index].0.is_empty())).collect();
    let class = |index: usize| Some(columns[index].1).filter(|classes| !classes.is_empty());
    html! {
        div.scroll { table {
            thead { tr { @for &index in &used { th scope="col" class=[class(index)] { (columns[index].0) } } } }
            tbody { @for row in &rows { tr { @for &index in &used { td class=[class(index)] { (row[index]) } } } } }
        } }
    }
}

/// A rate, with its interval under it.
pub fn estimate(estimate: Estimate) -> Markup {
    let [value, low, high] = [estimate.value, estimate.low, estimate.high].map(units::number);
    html! { strong { (value) } p { small { (low) "–" (high) } } }
}
