//! The agent's Prometheus endpoint.

use std::sync::Arc;

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use faultline_model::needs::{Fitness, part_of};
use faultline_proto::SourceState;
use prometheus_client::{
    encoding::prometheus_text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::net::TcpListener;

use crate::{node::Status, pipeline::Pipeline, sources::files::Files};

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels<const N: usize> = [(&'static str, String); N];

pub async fn serve(listener: TcpListener, pipeline: Arc<Pipeline>, files: Arc<Files>) {
    let scrape = move || async move {
        let text = tokio::task::spawn_blocking(move || render(&pipeline, &files)).await.unwrap_or_default();
        ([(CONTENT_TYPE, TEXT_FORMAT)], text)
    };
    if let Err(error) = axum::serve(listener, Router::new().route("/metrics", get(scrape))).await {
        tracing::error!("cannot serve metrics: {error}");
    }
}

fn render(pipeline: &Pipeline, files: &Files) -> String {
    let gauge = |value: u64| {
        let gauge = Gauge::<i64>::default();
        gauge.set(value.try_into().unwrap_or(i64::MAX));
        gauge
    };
    let (state, needs) = pipeline.state_and_needs();
    let status = Status { stale_at: state.at(), state, needs };
    let fitness = Family::<Labels<1>, Gauge>::default();
    for answer in [Fitness::Fit, Fitness::Unfit, Fitness::Unknown] {
        fitness.get_or_create(&[("fitness", answer.to_string())]).set((answer == status.fitness().0).into());
    }
    let needs = Family::<Labels<4>, Gauge>::default();
    for need in &status.needs {
        let part = part_of(need).to_owned();
        let (kind, action, severity) =
            (need.kind().to_string(), need.action().to_string(), need.severity().to_string());
        needs.get_or_create(&[("part", part), ("kind", kind), ("action", action), ("severity", severity)]).inc();
    }
    let state = status.state;
    let faults = Family::<Labels<2>, Counter>::default();
    for ((kind, source), count) in pipeline.fault_counts() {
        faults.get_or_create(&[("kind", kind.to_string()), ("source", source.to_string())]).inc_by(count);
    }
    let sources = Family::<Labels<1>, Gauge>::default();
    for source in state.sources.iter().filter(|source| source.state() != SourceState::Absent) {
        sources.get_or_create(&[("source", source.name.clone())]).set((source.state() == SourceState::Active).into());
    }
    let losses = Family::<Labels<1>, Counter>::default();
    for (reason, count) in state.losses {
        losses.get_or_create(&[("reason", reason)]).inc_by(count);
    }
    let (followed, read_bytes) = files.totals();
    let read = Counter::<u64>::default();
    read.inc_by(read_bytes);
    let backlog = pipeline.outbox.spool().backlog_bytes();

    let mut registry = Registry::with_prefix("faultline_agent");
    registry.register("fitness", "Whether `faultline check` gives this answer", fitness);
    registry.register("needs", "What the node's parts need now", needs);
    registry.register("faults", "Faults found", faults);
    registry.register("source_up", "Whether a source that the node has can be read", sources);
    registry.register("losses", "What was discarded or missed", losses);
    registry.register("logs_followed", "Log files being followed", gauge(followed));
    registry.register("log_read_bytes", "Bytes read from log files", read);
    registry.register("spool_backlog_bytes", "Bytes waiting to be delivered", gauge(backlog));
    registry.register(
        "last_delivery_timestamp_seconds",
        "When an aggregator last acknowledged a batch",
        gauge(pipeline.outbox.last_delivery().map_or(0, |time| time.seconds().unsigned_abs())),
    );
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, &registry);
    text
}
