//! `/metrics` and `/healthz`. Labels come from closed sets, never from a node or a job.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{RawQuery, State},
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use faultline_proto::NodeStatus;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    App,
    ingest::metrics::{Labelled, add},
    query::fleet::Fleet,
    troubles::{Trouble, watch::ping},
};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// Agents name their own reasons, so the number of them is capped here.
const MOST_LOSS_REASONS: usize = 32;
const PING_TIME: Duration = Duration::from_secs(2);

/// The gauges that are measured at each scrape, and the registry of all metrics.
struct Monitor {
    app: App,
    registry: Registry,
    store_up: Gauge,
    troubles: Labelled<Gauge, 1>,
    nodes: Labelled<Gauge, 1>,
    needs: Labelled<Gauge, 2>,
    storage_outage_nodes: Gauge,
    agent_losses: Family<[(&'static str, String); 1], Gauge>,
}

pub(crate) fn router(app: App, mut registry: Registry) -> Router {
    let monitor = Monitor {
        store_up: add(&mut registry, "store_up", "Whether ClickHouse answers"),
        troubles: add(&mut registry, "store_trouble", "Whether the store, or reading it, has this problem"),
        nodes: add(&mut registry, "nodes", "Nodes by status"),
        needs: add(&mut registry, "fleet_needs", "GPUs and other parts that need action, by kind of fault and action"),
        storage_outage_nodes: add(&mut registry, "storage_outage_nodes", "Nodes that shared storage is failing"),
        agent_losses: add(&mut registry, "fleet_losses", "What the fleet's agents have discarded or missed, by reason"),
        app,
        registry,
    };
    Router::new().route("/metrics", get(scrape)).route("/healthz", get(health)).with_state(Arc::new(monitor))
}

impl Monitor {
    async fn measure(&self) {
        let app = &self.app;
        self.store_up.set((tokio::time::timeout(PING_TIME, ping(&app.store, &app.troubles)).await == Ok(true)).into());
        for trouble in Trouble::ALL {
            self.troubles.get_or_create(&[("problem", trouble.name())]).set(app.troubles.has(trouble).into());
        }
        let (mut fleet, mut losses) = (Fleet::now(app), BTreeMap::<String, u64>::new());
        let nodes = app.roster.scan("", usize::MAX, |entry| {
            for (reason, count) in &entry.state.losses {
                let is_plain =
                    reason.len() <= 64 && reason.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
                let fits = losses.len() < MOST_LOSS_REASONS || losses.contains_key(reason);
                let total = losses.entry(if is_plain && fits { reason } else { "other" }.to_owned()).or_default();
                *total = total.saturating_add(*count);
            }
            Some(fleet.judge(entry))
        });
        for status in NodeStatus::ALL {
            let count = nodes.iter().filter(|node| node.status() == *status).count();
            self.nodes.get_or_create(&[("status", status.name())]).set(count as i64);
        }
        let mut needs = BTreeMap::<_, i64>::new();
        for need in nodes.iter().flat_map(|node| &node.needs) {
            *needs.entry([("kind", need.kind().name()), ("action", need.action().name())]).or_default() += 1;
        }
        self.needs.clear();
        for (labels, count) in needs {
            self.needs.get_or_create(&labels).set(count);
        }
        self.storage_outage_nodes.set(nodes.iter().filter(|node| !node.storage_outages.is_empty()).count() as i64);
        self.agent_losses.clear();
        for (reason, total) in losses {
            self.agent_losses.get_or_create(&[("reason", reason)]).set(total.try_into().unwrap_or(i64::MAX));
        }
    }
}

async fn scrape(State(monitor): State<Arc<Monitor>>) -> impl IntoResponse {
    monitor.measure().await;
    let mut text = String::new();
    prometheus_client::encoding::prometheus_text::encode(&mut text, &monitor.registry).ok();
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], text)
}

/// A line for each trouble. `?ready` is for whatever routes agents, since an ailing aggregator still sends alerts.
async fn health(State(monitor): State<Arc<Monitor>>, RawQuery(query): RawQuery) -> (StatusCode, String) {
    let App { store, troubles, .. } = &monitor.app;
    let (answers, troubles) = (ping(store, troubles).await, troubles.all());
    let is_sound = match query.as_deref() {
        Some("ready") => answers,
        _ => troubles.iter().all(|trouble| *trouble == Trouble::Replaying),
    };
    let lines = is_sound.then_some("ok").into_iter().chain(troubles.into_iter().map(Trouble::reason));
    let status = if is_sound { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, lines.map(|line| format!("{line}\n")).collect())
}
