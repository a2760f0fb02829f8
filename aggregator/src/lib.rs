//! Faultline's central service: ingest, storage, queries, alerts and the dashboard.

pub mod access;
mod config;
pub mod crypto;
pub mod embedded;
mod evaluate;
mod ingest;
mod judge;
mod links;
mod metrics;
pub mod notify;
mod query;
mod roster;
mod server;
mod service;
pub mod store;
mod tasks;
mod troubles;
pub mod web;

use faultline_proto::Event;
use tonic::Status;

pub use config::{ClickHouseConfig, Config};
pub use server::Aggregator;

/// What every request handler can reach.
#[derive(Clone)]
pub(crate) struct App {
    store: store::Store,
    evaluator: evaluate::Evaluator,
    judge: judge::Judge,
    notifier: notify::Notifier,
    roster: roster::Roster,
    writer: ingest::Writer,
    fanout: ingest::Fanout,
    troubles: troubles::Troubles,
    sample_retention: std::time::Duration,
}

impl App {
    /// Stores history, and returns once it is durable and the alert rules have been handed it.
    /// One unfit event refuses them all, by its number.
    async fn record(&self, events: Vec<Event>) -> Result<(), Status> {
        self.writer.write(ingest::Batch::of_history(events)?).await
    }
}
