//! The dashboard: pages of HTML and SVG with no script, drawn from the same queries as the API.

mod actions;
mod chart;
mod layout;
mod pages;
mod params;
mod parts;
mod period;
pub mod units;
mod words;

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use tonic::Status;

use crate::{links, service::Api};

const STYLE: &str =
    concat!(include_str!("assets/base.css"), include_str!("assets/parts.css"), include_str!("assets/charts.css"),);
const ICON: &str = include_str!("assets/icon.svg");

const LEAST_REFRESH_SECONDS: u32 = 10;

/// Were a job's markup ever to reach a page unescaped, it could still run nothing and fetch nothing.
const POLICY: &str =
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) fn router(api: Api) -> Router {
    Router::new()
        .route("/", get(pages::fleet::show))
        .route("/alerts", get(pages::alerts::show))
        .route("/alerts/{id}", get(pages::alert::show))
        .route("/drivers", get(pages::drivers::show))
        .route("/faults", get(pages::faults::show))
        .route("/faults/{*id}", get(pages::fault::show))
        .route("/jobs", get(pages::jobs::show))
        .route("/jobs/{*id}", get(pages::job::show))
        .route("/nodes", get(pages::nodes::show))
        .route("/nodes/{name}", get(pages::node::show))
        .route("/nodes/{name}/report", get(pages::vendor_report::of_node))
        .route("/gpus/{uuid}", get(pages::gpu::show))
        .route("/gpus/{uuid}/report", get(pages::vendor_report::of_gpu))
        .route("/report", get(pages::report::show))
        .route("/search", get(pages::search::go))
        .merge(actions::router())
        .route("/style.css", get(async || asset("text/css; charset=utf-8", STYLE)))
        .route("/icon.svg", get(async || asset("image/svg+xml", ICON)))
        .fallback(async || layout::Problem::from(Status::not_found("there is no page at this address")))
        .layer(middleware::from_fn_with_state(api.clone(), limit_pages))
        .layer(middleware::map_response(with_headers))
        .with_state(api)
}

/// Holds the dashboard to the API's limits.
async fn limit_pages(State(api): State<Api>, request: Request, next: Next) -> layout::Answer {
    Ok(api.answer(async { Ok(next.run(request).await) }).await?)
}

/// Pages name an asset with a hash of it, so it can be cached for good.
fn asset(content_type: &'static str, body: &'static str) -> Response {
    ([(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "private, max-age=31536000")], body).into_response()
}

async fn with_headers(params: params::Params, mut response: Response) -> Response {
    // For a screen on a wall. Errors reload too, so that it recovers by itself.
    if let Ok(Some(seconds)) = params.parse::<u32>("refresh") {
        response.headers_mut().insert(header::REFRESH, seconds.max(LEAST_REFRESH_SECONDS).into());
    }
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
