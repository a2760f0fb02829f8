//! What a person can do from a page: the forms, and where they post to.

use axum::{
    Router,
    body::Bytes,
    extract::Request,
    http::{HeaderMap, header},
    middleware::{self, Next},
    response::{IntoResponse, Redirect},
    routing::post,
};
use faultline_proto::{
    AcknowledgeAlertRequest, Alert, ClearGpuRequest, CreateMuteRequest, DeleteMuteRequest, GetAlertRequest, GpuHealth,
    Mute, SetMaintenanceRequest, parse,
};
use maud::{Markup, html};
use tonic::Status;

use super::{layout::Answer, links, params::Params, words};
use crate::{
    access::Right,
    service::{Api, Queries},
};

pub fn router() -> Router<Api> {
    Router::new()
        .route("/actions/acknowledge", post(acknowledge))
        .route("/actions/mute", post(mute))
        .route("/actions/unmute", post(unmute))
        .route("/actions/maintenance", post(maintenance))
        .route("/actions/clear", post(clear))
        .route_layer(middleware::from_fn(from_own_pages))
}

/// A browser sends its user's password, or comes from its user's own socket, whichever site made it post.
async fn from_own_pages(request: Request, next: Next) -> Answer {
    if !is_same_origin(request.headers()) {
        let why = "that was not sent from one of this dashboard's pages, so nothing was changed";
        return Err(Status::permission_denied(why).into());
    }
    Ok(next.run(request).await)
}

/// No page can forge these headers. Browsers send the first only over TLS and to this machine.
fn is_same_origin(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    match (text("sec-fetch-site"), text(header::ORIGIN.as_str())) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text("host")),
        (None, None) => false,
    }
}

fn go_to(address: &str) -> Answer {
    Ok(Redirect::to(address).into_response())
}

async fn acknowledge(queries: Queries, body: Bytes) -> Answer {
    let form = Params::posted(&body);
    let (id, note, withdraw) = (form.get("alert").into(), form.get("note").into(), !form.get("withdraw").is_empty());
    queries.acknowledge_alert(AcknowledgeAlertRequest { id, note, withdraw }).await?;
    go_to(&links::alert(form.get("alert")))
}

async fn mute(queries: Queries, body: Bytes) -> Answer {
    let form = Params::posted(&body);
    let request = GetAlertRequest { id: form.get("alert").into(), started: None };
    let alert = queries.get_alert(request).await?.alert.unwrap_or_default();
    // A mute's values are patterns, and its nodes are ranges.
    let exactly = |(key, value): (String, String)| {
        let pattern = if key == "node" { value } else { globset::escape(&value) };
        (key, pattern)
    };
    let labels = alert.labels.into_iter().filter(|(_, value)| !value.is_empty()).map(exactly);
    let labels = labels.chain([("alertname".to_owned(), alert.name)]).collect();
    let (duration_seconds, reason) = (seconds(&form)?, form.get("reason").into());
    queries.create_mute(CreateMuteRequest { labels, duration_seconds, reason }).await?;
    go_to(&links::alert(&alert.id))
}

async fn unmute(queries: Queries, body: Bytes) -> Answer {
    let form = Params::posted(&body);
    queries.delete_mute(DeleteMuteRequest { id: form.get("mute").into() }).await?;
    go_to(&links::alert(form.get("alert")))
}

async fn maintenance(queries: Queries, body: Bytes) -> Answer {
    let form = Params::posted(&body);
    let (nodes, duration_seconds, reason) = (form.hosts("nodes")?, seconds(&form)?, form.get("reason").into());
    let back = match &nodes[..] {
        [node] => links::node(node),
        _ => links::with("/nodes", [("q", form.get("nodes"))]),
    };
    queries.set_maintenance(SetMaintenanceRequest { nodes, duration_seconds, reason }).await?;
    go_to(&back)
}

async fn clear(queries: Queries, body: Bytes) -> Answer {
    let form = Params::posted(&body);
    let request = ClearGpuRequest { gpu: form.get("part").into(), reason: form.get("reason").into() };
    go_to(&links::node(&queries.clear_gpu(request).await?.clearance.unwrap_or_default().node))
}

fn seconds(form: &Params) -> Result<u64, Status> {
    let duration = form.read("for", parse::duration)?;
    duration.map(|duration| duration.as_secs()).ok_or_else(|| Status::invalid_argument("say for how long, as in 4h"))
}

/// A card of forms, for a caller who may use them.
pub fn card(queries: &Queries, forms: impl IntoIterator<Item = Markup>) -> Markup {
    let forms = Vec::from_iter(forms);
    html! {
        @if queries.caller.may(Right::Administer) && !forms.is_empty() {
            (super::parts::card("Act", "", html! { @for form in forms { (form) } }))
        }
    }
}

/// Each field is a name, a label and a first value. One with no label is hidden.
fn form(action: &str, button: &str, fields: &[(&str, &str, &str)]) -> Markup {
    html! {
        form.filters.action method="post" action={ "/actions/" (action) } aria-label=(button) {
            @for &(name, label, value) in fields {
                @if label.is_empty() { input type="hidden" name=(name) value=(value); } @else {
                    label.short[name == "for"] { span { (label) } input type="text" name=(name) value=(value); }
                }
            }
            button { (button) }
        }
    }
}

pub fn acknowledge_form(alert: &Alert) -> Markup {
    let (button, field) = match alert.acknowledgement {
        Some(_) => ("Withdraw the acknowledgement", ("withdraw", "", "yes")),
        None => ("Acknowledge", ("note", "Note", "")),
    };
    form("acknowledge", button, &[("alert", "", &alert.id), field])
}

pub fn mute_form(alert: &Alert) -> Markup {
    form("mute", "Mute", &[("alert", "", &alert.id), ("reason", "Reason", ""), ("for", "For", "4h")])
}

pub fn unmute_form(alert: &Alert, mute: &Mute) -> Markup {
    let button = format!("End the mute until {}", words::full_time(mute.ends_at.unwrap_or_default()));
    form("unmute", &button, &[("alert", "", &alert.id), ("mute", "", &mute.id)])
}

/// `nodes` can be changed unless the page is about one node.
pub fn maintenance_form(nodes: &str, is_fixed: bool) -> Markup {
    let nodes = ("nodes", if is_fixed { "" } else { "Nodes" }, nodes);
    form("maintenance", "Start maintenance", &[nodes, ("reason", "Reason", ""), ("for", "For", "4h")])
}

pub fn end_maintenance_form(node: &str) -> Markup {
    form("maintenance", "End maintenance", &[("nodes", "", node), ("for", "", "0")])
}

pub fn clear_form(node: &str, part: &str) -> Markup {
    let (name, what) = if part.is_empty() { (node.to_owned(), node) } else { (format!("{node}/{part}"), part) };
    form("clear", &format!("Clear {what}"), &[("part", "", &name), ("reason", "What was done", "")])
}

pub fn clear_forms(needs: &[GpuHealth]) -> impl Iterator<Item = Markup> {
    needs.iter().map(|need| clear_form(&need.node, need.part()))
}
