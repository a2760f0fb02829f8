//! Controls that choose a view. All are links or GET forms, so the address always holds the view.

use faultline_proto::Time;
use maud::{Markup, html};
use tonic::Status;

use super::button;
use crate::web::{params::Params, words};

const ALMOST_A_SECOND: std::time::Duration = std::time::Duration::from_micros(999_999);
/// Bounds an address's length.
const PAGES_BACK: usize = 30;

/// Links that set one parameter. Each choice is a value and its label.
pub fn tabs(params: &Params, name: &str, current: &str, choices: &[(&str, &str)]) -> Markup {
    html! {
        nav.tabs aria-label={ "Choose " (name) } {
            @for &(value, label) in choices {
                a href=(params.changed(&[(name, value)])) aria-current=[(value == current).then_some("true")] { (label) }
            }
        }
    }
}

pub fn periods(params: &Params, default: &str, spans: &[&str]) -> Markup {
    let current = params.get("until").is_empty().then(|| params.or("since", default));
    html! {
        nav.tabs aria-label="Period" {
            @for &span in spans {
                a href=(params.changed(&[("since", span), ("until", "")])) aria-current=[(Some(span) == current).then_some("true")] { (span) }
            }
            @if let Ok(period) = params.period(default) {
                @let [since, until] = [period.since, period.until + ALMOST_A_SECOND].map(|time| Time::from_seconds(time.seconds()).to_string());
                @let is_pinned = params.get("since") == since && params.get("until") == until;
                a href=(params.changed(&[("since", &since), ("until", &until)])) aria-current=[is_pinned.then_some("true")]
                    title="A link to this period that stays the same" { (if is_pinned { "Pinned" } else { "Pin" }) }
            }
        }
    }
}

pub fn period_fields(params: &Params, default: &str) -> Markup {
    html! { (text_field(params, "since", "From (UTC)", default)) (text_field(params, "until", "Until", "now")) }
}

/// The pages of a list that the API gives by token. `after` holds the tokens that led to this one.
pub struct Pages<'a> {
    params: &'a Params,
    tokens: Vec<String>,
}

impl<'a> Pages<'a> {
    pub fn of(params: &'a Params) -> Self {
        Self { params, tokens: params.list("after") }
    }

    pub fn token(&self) -> String {
        self.tokens.last().cloned().unwrap_or_default()
    }

    pub fn links(&self, next_token: &str) -> Markup {
        let to = |tokens: &[String], label| button(&self.params.changed(&[("after", &tokens.join(","))]), label);
        let kept = &self.tokens[self.tokens.len().saturating_sub(PAGES_BACK)..];
        html! {
            div.pager {
                @if self.tokens.len() > 1 { (to(&[], "Newest")) }
                @if let Some((_, earlier)) = self.tokens.split_last() { (to(earlier, "Newer")) }
                @if !next_token.is_empty() { (to(&[kept, &[next_token.to_owned()]].concat(), "Older")) }
            }
        }
    }
}

pub fn text_field(params: &Params, name: &str, label: &str, placeholder: &str) -> Markup {
    html! { label { span { (label) } input type="text" name=(name) value=(params.get(name)) placeholder=(placeholder); } }
}

/// Each choice is a value and its label. A value that is in the address is always among them.
pub fn select<'a>(
    params: &Params,
    name: &str,
    label: &str,
    choices: impl IntoIterator<Item = (&'a str, String)>,
) -> Markup {
    let (current, choices) = (params.get(name), Vec::from_iter(choices));
    let is_offered = current.is_empty() || choices.iter().any(|(value, _)| *value == current);
    html! {
        label {
            span { (label) }
            select name=(name) {
                option value="" { "Any" }
                @if !is_offered { option selected { (current) } }
                @for (value, text) in choices { option value=(value) selected[value == current] { (text) } }
            }
        }
    }
}

/// Carries through a form the parameters for which it has no field.
pub fn hidden(params: &Params, names: &[&str]) -> Markup {
    html! { @for name in names { @if !params.get(name).is_empty() { input type="hidden" name=(name) value=(params.get(name)); } } }
}

/// Shows the filters for which there is no field, each as a link that removes it.
pub fn chips(params: &Params, names: &[&str]) -> Markup {
    let given: Vec<_> = names.iter().filter(|name| !params.get(name).is_empty()).collect();
    html! {
        @if !given.is_empty() {
            div.chips {
                @for name in given {
                    a.chip href=(params.changed(&[(name, "")])) title="Remove this filter" {
                        (words::label(name)) ": " (params.get(name)) " ×"
                    }
                }
            }
        }
    }
}

/// The page of `items` that the parameter `name` asks for, and the links to its neighbours.
pub fn paged<'a, T>(params: &Params, name: &str, items: &'a [T], size: usize) -> Result<(&'a [T], Markup), Status> {
    let pages = items.len().div_ceil(size).max(1);
    let page = params.parse::<usize>(name)?.unwrap_or(1).clamp(1, pages);
    let to = |page: usize, label| button(&params.changed(&[(name, &page.to_string())]), label);
    let pager = html! {
        div.pager {
            @if pages > 1 { span.muted { "Page " (page) } }
            @if page > 1 { (to(page - 1, "Previous")) }
            @if page < pages { (to(page + 1, "Next")) }
        }
    };
    Ok((items.chunks(size).nth(page - 1).unwrap_or_default(), pager))
}
