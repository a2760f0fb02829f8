//! The frame around every page, and the page that says what went wrong.

use std::sync::LazyLock;

use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use faultline_proto::{Time, text::printable};
use maud::{DOCTYPE, Markup, html};
use tonic::{Code, Status};
use xxhash_rust::xxh3::xxh3_64;

use super::{ICON, STYLE, params::Params, parts, words};
use crate::service::Queries;

const SECTIONS: [(&str, &str); 7] = [
    ("/", "Fleet"),
    ("/alerts", "Alerts"),
    ("/drivers", "Drivers"),
    ("/faults", "Faults"),
    ("/jobs", "Jobs"),
    ("/nodes", "Nodes"),
    ("/report", "Report"),
];

static ASSETS_VERSION: LazyLock<u64> = LazyLock::new(|| xxh3_64([STYLE, ICON].concat().as_bytes()));

pub type Answer = Result<Response, Problem>;

/// `section` is the path of the tab that the page belongs under.
pub fn page(queries: &Queries, params: &Params, section: &str, title: &str, body: Markup) -> Answer {
    let unused = params.unused();
    let body = html! {
        @if !unused.is_empty() {
            aside.callout.warning role="status" { "This page has no filter named " (unused.join(" or ")) ", so it is not applied." }
        }
        (body)
    };
    Ok(frame(section, title, queries.has_simulated_nodes(), &queries.troubles(), body).into_response())
}

fn frame(section: &str, title: &str, simulated: bool, troubles: &[&str], body: Markup) -> Html<String> {
    let versioned = |path| format!("{path}?v={:x}", *ASSETS_VERSION);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) " · Faultline" }
                link rel="icon" href=(versioned("/icon.svg"));
                link rel="stylesheet" href=(versioned("/style.css"));
            }
            body {
                a.skip href="#main" { "Skip to content" }
                header.top { div {
                    a.brand href="/" { img src=(versioned("/icon.svg")) alt="" width="22" height="22"; "Faultline" }
                    nav aria-label="Sections" {
                        @for (path, name) in SECTIONS {
                            a href=(path) aria-current=[(path == section).then_some("page")] { (name) }
                        }
                    }
                    form action="/search" role="search" {
                        input type="search" name="q" placeholder="Node, job, user, GPU or text" accesskey="k"
                            aria-label="Go to a node, job, GPU or fault, or search for text" required;
                    }
                } }
                @if simulated {
                    aside.simulated { strong { "Simulated fleet." } " Nodes marked as simulated, and their faults, are made up." }
                }
                @if !troubles.is_empty() {
                    aside.trouble role="status" { strong { "These pages may be incomplete: " } (troubles.join("; ")) "." }
                }
                main #main { (body) }
                footer { "Faultline " (env!("CARGO_PKG_VERSION")) " · Times are UTC · As of " (words::full_time(Time::now())) }
            }
        }
    };
    // Escaping leaves the controls with which a log could hide or reorder text.
    Html(page.into_string().lines().map(printable).collect::<Vec<_>>().join("\n"))
}

pub struct Problem(Status);

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, title, advice) = match self.0.code() {
            Code::NotFound => (
                StatusCode::NOT_FOUND,
                "Not found",
                "It may be misspelt, not reported yet, or older than what is kept.",
            ),
            Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => {
                (StatusCode::BAD_REQUEST, "That has a mistake", "Change it, or go back.")
            }
            Code::PermissionDenied => {
                (StatusCode::FORBIDDEN, "Not allowed", "Go back, or ask whoever runs this aggregator for the right.")
            }
            Code::DeadlineExceeded => {
                (StatusCode::GATEWAY_TIMEOUT, "That took too long", "Try a shorter period or a narrower filter.")
            }
            Code::Unavailable | Code::ResourceExhausted => (
                StatusCode::SERVICE_UNAVAILABLE,
                "Not available just now",
                "Reload in a moment. Agents keep their faults until they are stored.",
            ),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "Something went wrong", "The aggregator's log may say more."),
        };
        let body = html! {
            section.card.welcome {
                h1 { (title) }
                p.lead { (words::sentence(self.0.message())) }
                p { (advice) }
                p { (parts::button("/", "Go to the fleet")) }
            }
        };
        (status, frame("", title, false, &[], body)).into_response()
    }
}

/// For the part of a page that only some callers may see.
pub async fn permitted<T>(query: impl Future<Output = Result<T, Status>>) -> Result<Option<T>, Status> {
    match query.await {
        Err(status) if status.code() == Code::PermissionDenied => Ok(None),
        result => result.map(Some),
    }
}

/// For what a page can do without.
pub fn found<T>(result: Result<T, Status>) -> Result<Option<T>, Status> {
    match result {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        result => result.map(Some),
    }
}
