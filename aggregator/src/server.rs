//! Starts the aggregator's parts in order, and stops them in reverse.

use std::{net::SocketAddr, time::Duration};

use faultline_proto::{
    Time,
    admin_service_server::{self, AdminServiceServer},
    ingest_service_server::{self, IngestServiceServer},
    limits,
    query_service_server::{self, QueryServiceServer},
};
use prometheus_client::registry::Registry;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    App, Config,
    access::{Access, Listeners},
    config::Loaded,
    embedded::Embedded,
    evaluate::Evaluator,
    ingest::{self, Fanout, Ingest, Writer, metrics::Metrics},
    judge::{Judge, Sources},
    metrics,
    notify::Notifier,
    roster::Roster,
    service::Api,
    store::{self, PeerPosition, Store},
    tasks::Tasks,
    troubles::{
        Troubles,
        watch::{self, DamageWatch},
    },
    web,
};

/// Each of the two stages of shutdown gets this long.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// A running aggregator.
pub struct Aggregator {
    app: App,
    access: Access,
    configured_addresses: (SocketAddr, SocketAddr),
    grpc_url: String,
    dashboard_url: String,
    /// The listeners. They stop first, while the workers finish what was already taken in.
    front: Tasks,
    workers: Tasks,
    engine: Option<Embedded>,
}

impl Aggregator {
    /// `shutdown` is cancelled if a worker crashes, since an aggregator that went on without it would never alert.
    pub async fn start(config: &Config, shutdown: CancellationToken) -> anyhow::Result<Self> {
        let Loaded { access, external_store, .. } = config.load()?;
        let listeners = Listeners::bind(config.listen, config.http)?;
        let (grpc, http) = listeners.addresses();
        let (grpc_url, dashboard_url) = (url(access.scheme(), grpc), url(access.scheme(), http));
        let (store, engine) = match external_store {
            Some(store) => (store, None),
            None => {
                let engine = Embedded::start(&config.data_dir()?.join("clickhouse"), &config.engine).await?;
                (engine.store(), Some(engine))
            }
        };
        let links = config.external_url.as_ref().unwrap_or(&dashboard_url).trim_end_matches('/');
        let ((app, registry, metrics), workers) = start_when_up(&store, config, links).await?;

        let front = Tasks::default();
        let crashed = workers.crashed();
        front.spawn_until_stopped(async move {
            crashed.cancelled().await;
            shutdown.cancel();
        });
        let patience = Duration::from_secs(config.silent_after_seconds.get().into());
        front.spawn_until_stopped(ingest::watch_for_silence(
            app.store.clone(),
            app.roster.clone(),
            app.writer.clone(),
            patience,
        ));
        let api = Api::new(app.clone(), front.stopping());
        let pages = web::router(api.clone()).merge(metrics::router(app.clone(), registry));
        let services = services(&app, api, metrics, patience, &front).await?;
        listeners.serve(access.clone(), services, pages, &front);
        tracing::info!("serving gRPC on {grpc_url} and the dashboard on {dashboard_url}");
        let configured_addresses = (config.listen, config.http);
        Ok(Self { app, access, configured_addresses, grpc_url, dashboard_url, front, workers, engine })
    }

    pub fn grpc_url(&self) -> &str {
        &self.grpc_url
    }

    pub fn dashboard_url(&self) -> &str {
        &self.dashboard_url
    }

    /// Takes on new credentials and receivers: both, or on an error neither.
    pub fn reload(&self, config: &Config) -> anyhow::Result<()> {
        let (listen, http) = self.configured_addresses;
        let Loaded { access, receivers, .. } = Config { listen, http, ..config.clone() }.load()?;
        self.access.replace(access);
        self.app.notifier.reload(receivers);
        Ok(())
    }

    /// Returns once the alerts reflect all that has been acknowledged.
    pub async fn settle(&self) {
        self.app.evaluator.settle().await;
        self.app.judge.settle().await;
    }

    /// A number that rises for as long as ingest is not stuck.
    pub fn progress(&self) -> impl Fn() -> u64 + Send + use<> {
        let writer = self.app.writer.clone();
        move || writer.turns()
    }

    pub async fn stop(self) -> anyhow::Result<()> {
        let crashed = self.workers.crashed();
        for tasks in [self.front, self.workers] {
            if timeout(DRAIN_TIME, tasks.stop()).await.is_err() {
                tracing::warn!("stopping with work unfinished; it will be taken up again at the next start");
            }
        }
        if let Some(engine) = self.engine {
            engine.stop().await;
        }
        anyhow::ensure!(!crashed.is_cancelled(), "one of the aggregator's tasks crashed");
        Ok(())
    }
}

fn url(scheme: &str, mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    format!("{scheme}://{address}")
}

/// Waits for a ClickHouse that is merely down. One that refuses is an error.
async fn start_when_up(store: &Store, config: &Config, links: &str) -> anyhow::Result<(Parts, Tasks)> {
    let mut has_warned = false;
    loop {
        let workers = Tasks::default();
        match start_parts(store.clone(), config, links, &workers).await {
            Err(error) if error.downcast_ref().is_some_and(store::Error::is_outage) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("{error}; waiting for it");
                }
                workers.stop().await;
                sleep(watch::INTERVAL).await;
            }
            parts => return Ok((parts?, workers)),
        }
    }
}

type Parts = (App, Registry, Metrics);

async fn start_parts(store: Store, config: &Config, links: &str, workers: &Tasks) -> anyhow::Result<Parts> {
    store.migrate(config.retention, config.clickhouse.cluster.as_ref()).await?;
    let mut registry = Registry::with_prefix("faultline");
    let metrics = Metrics::register(&mut registry);
    let troubles = Troubles::at_start(Time::now());
    workers.spawn_until_stopped(DamageWatch::start(store.clone(), troubles.clone()).await.run());
    workers.spawn_until_stopped(store.clone().keep_rolled_up(config.retention));
    let peers = PeerPosition::now();
    let roster = Roster::load(&store).await?;
    let notifier =
        Notifier::start(store.clone(), config.load()?.receivers, links.to_owned(), &mut registry, workers).await?;
    let evaluator = Evaluator::start(
        store.clone(),
        notifier.clone(),
        roster.clone(),
        troubles.clone(),
        &config.test_labels,
        &mut registry,
        workers,
    )
    .await?;
    let sources = Sources { store: store.clone(), roster: roster.clone() };
    let judge = Judge::start(sources, evaluator.clone(), notifier.clone(), &mut registry, workers);
    let fanout = Fanout::new(roster.clone(), evaluator.clone(), judge.clone(), troubles.clone());
    if store.is_shared() {
        workers.spawn_until_stopped(fanout.clone().follow_peers(store.clone(), peers));
    }
    let writer = Writer::start(store.clone(), fanout.clone(), metrics.clone(), workers);
    let sample_retention = Duration::from_secs(86_400) * config.retention.sample_days.get().into();
    let app = App { store, evaluator, judge, notifier, roster, writer, fanout, troubles, sample_retention };
    Ok((app, registry, metrics))
}

async fn services(app: &App, api: Api, metrics: Metrics, patience: Duration, tasks: &Tasks) -> anyhow::Result<Routes> {
    let (reporter, health) = tonic_health::server::health_reporter();
    report_health(&reporter, true).await;
    let (store, troubles) = (app.store.clone(), app.troubles.clone());
    tasks.spawn_until_stopped(async move {
        loop {
            sleep(watch::INTERVAL).await;
            report_health(&reporter, watch::ping(&store, &troubles).await).await;
        }
    });
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(faultline_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let ingest =
        Ingest::new(app.roster.clone(), app.evaluator.clone(), app.writer.clone(), metrics, patience, tasks.stopping());
    Ok(Routes::new(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(IngestServiceServer::new(ingest).max_decoding_message_size(limits::MESSAGE_BYTES))
        .add_service(
            QueryServiceServer::new(api.clone())
                .max_decoding_message_size(limits::MESSAGE_BYTES)
                .max_encoding_message_size(limits::RESPONSE_BYTES),
        )
        .add_service(AdminServiceServer::new(api).max_decoding_message_size(limits::MESSAGE_BYTES)))
}

async fn report_health(reporter: &HealthReporter, store_is_up: bool) {
    let status = if store_is_up { ServingStatus::Serving } else { ServingStatus::NotServing };
    let names =
        [ingest_service_server::SERVICE_NAME, query_service_server::SERVICE_NAME, admin_service_server::SERVICE_NAME];
    for name in names.into_iter().chain([""]) {
        reporter.set_service_status(name, status).await;
    }
}
