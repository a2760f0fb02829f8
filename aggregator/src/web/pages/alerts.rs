//! `/alerts`: those that fire, and those that have resolved.

use faultline_proto::{Alert, ListAlertsRequest};
use maud::{Markup, html};

use crate::{
    service::Queries,
    web::{
        layout::{Answer, page},
        params::Params,
        parts::{self, card, empty},
        words,
    },
};

const PAGE: usize = 50;
const MOST: u32 = 10_000;

pub async fn show(queries: Queries, params: Params) -> Answer {
    let period = params.period("30d")?;
    let (since, until) = (Some(period.since), (!params.get("until").is_empty()).then_some(period.until));
    let request = ListAlertsRequest { since, until, limit: MOST, earlier_episodes: true, ..Default::default() };
    let alerts = queries.list_alerts(request).await?.alerts;
    let mut choices: Vec<_> = alerts.iter().map(|alert| (alert.name.as_str(), words::alert(&alert.name))).collect();
    choices.push(("", "All"));
    choices.sort();
    choices.dedup();
    let name = params.get("name");
    let chosen = alerts.iter().filter(|alert| name.is_empty() || alert.name == name).cloned();
    let (firing, resolved): (Vec<_>, Vec<_>) = chosen.partition(|alert| alert.is_firing());
    let nothing_firing = empty(
        "Nothing is firing",
        html! { "To see that an alert would reach you, run " code { "faultline test-alert" } "." },
    );
    let nothing_resolved = empty("None resolved in this period", "Choose a longer period to look further back.");
    let tally = format!("{} firing · {} resolved", words::count(firing.len()), words::count(resolved.len()));
    let body = html! {
        (parts::heading("Alerts", tally, parts::maybe((choices.len() > 2 || !name.is_empty()).then(|| parts::tabs(&params, "name", name, &choices)))))
        @if alerts.len() == MOST as usize { p.muted { "These are the first " (words::count(MOST)) ". Choose a shorter period to see the others." } }
        (card("Firing", "", list(&params, "page", &firing, nothing_firing)?))
        (card("Resolved", parts::periods(&params, "30d", &["24h", "7d", "30d", "365d"]), html! {
            form.filters.even action="/alerts" { (parts::period_fields(&params, "30d")) (parts::hidden(&params, &["name"])) button { "Show" } }
            (list(&params, "resolved_page", &resolved, nothing_resolved)?)
        }))
    };
    page(&queries, &params, "/alerts", "Alerts", body)
}

fn list(params: &Params, page_name: &str, alerts: &[Alert], when_empty: Markup) -> Result<Markup, tonic::Status> {
    let (shown, pager) = parts::paged(params, page_name, alerts, PAGE)?;
    Ok(if alerts.is_empty() {
        when_empty
    } else {
        html! { (parts::alert_rows(shown)) (pager) }
    })
}
