//! `/jobs`: each attempt with its outcome and blame, under the filters of `faultline jobs`.

use faultline_proto::{Blame, ListJobsRequest, Outcome};
use maud::{Markup, html};

use crate::{
    service::Queries,
    web::{
        layout::{Answer, page},
        params::Params,
        parts::{self, Pages, empty, link},
        words,
    },
};

const DEFAULT_SPAN: &str = "24h";
const PAGE: u32 = 50;

pub async fn show(queries: Queries, params: Params) -> Answer {
    let (period, pages) = (params.period(DEFAULT_SPAN)?, Pages::of(&params));
    let request = ListJobsRequest {
        since: Some(period.since),
        until: (!params.get("until").is_empty()).then_some(period.until),
        users: params.list("user"),
        outcomes: params.names::<Outcome>("outcome")?.into_iter().map(Into::into).collect(),
        blames: params.names::<Blame>("blame")?.into_iter().map(Into::into).collect(),
        nodes: params.hosts("node")?,
        cluster: params.get("cluster").to_owned(),
        text: params.get("q").to_owned(),
        page_size: params.parse("limit")?.unwrap_or(PAGE),
        page_token: pages.token(),
    };
    let answer = queries.list_jobs(request).await?;
    let under = format!("Those that ended since {}, or still run", words::full_time(period.since));
    let body = html! {
        (parts::heading("Jobs", under, parts::periods(&params, DEFAULT_SPAN, &["1h", "24h", "7d", "30d", "365d"])))
        @if answer.catching_up { (parts::catching_up()) }
        section.card { (form(&params)) (parts::chips(&params, &["cluster", "limit"])) }
        section.card {
            @if answer.verdicts.is_empty() {
                (empty("No jobs match", html! {
                    "Try " (link(&params.changed(&[("since", "365d"), ("until", "")]), "the last year")) ", or " (link("/jobs", "fewer filters"))
                    ". For jobs from before the agents started, give " code { "faultline import" } " the output of " code { "sacct" } "."
                }))
            } @else { (parts::job_table(&answer.verdicts)) (pages.links(&answer.next_page_token)) }
        }
    };
    page(&queries, &params, "/jobs", "Jobs", body)
}

fn form(params: &Params) -> Markup {
    let choice = |name: &'static str| (name, words::label(name));
    html! {
        form.filters action="/jobs" {
            (parts::text_field(params, "q", "Text", "Id, name, workload or user"))
            (parts::text_field(params, "user", "User", "Any"))
            (parts::select(params, "outcome", "Outcome", Outcome::ALL.iter().map(|it| choice(it.name()))))
            (parts::select(params, "blame", "Blame", Blame::ALL.iter().map(|it| choice(it.name()))))
            (parts::text_field(params, "node", "Node", "n[01-16]"))
            (parts::period_fields(params, DEFAULT_SPAN))
            (parts::hidden(params, &["cluster", "limit"]))
            button { "Filter" }
        }
    }
}
