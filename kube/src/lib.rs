//! The Kubernetes controller. It tells the cluster which nodes are unfit and why jobs failed, and tells the
//! aggregator which pods make up a job and how it ended.
//!
//! It keeps no state of its own: each round compares what the two sides hold now, so either can restart.

mod events;
mod jobs;
mod lease;
mod mirror;
mod nodes;
mod trouble;

use std::{path::Path, time::Duration};

use anyhow::Context as _;
use faultline_proto::client::Connection;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client,
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use self::nodes::Hold;
use self::{lease::Lease, trouble::Trouble};

/// The pause between rounds.
const ROUND: Duration = Duration::from_secs(2);
/// The name under which the API server records what was written.
const MANAGER: &str = "faultline";

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// How an unfit node is kept from new pods, if at all.
    pub hold: Option<Hold>,
    pub max_out_percent: f64,
    /// Print what would be done, and write nothing.
    pub dry_run: bool,
}

/// What every part of the controller can reach.
struct Context {
    settings: Settings,
    kubernetes: Client,
    aggregator: Connection,
    /// Tells this cluster's nodes and jobs from those of others that share the aggregator.
    cluster: String,
}

impl Context {
    /// Calls the aggregator, with a deadline and an error that a person can read.
    async fn ask<T>(&self, call: impl Future<Output = tonic::Result<tonic::Response<T>>>) -> anyhow::Result<T> {
        let answer = async { call.await.map_err(|status| anyhow::anyhow!(self.aggregator.explain(&status))) };
        Ok(trouble::in_time(answer).await?.into_inner())
    }
}

/// Reads `kubeconfig`, or else `KUBECONFIG`, or else the pod's account.
/// `~/.kube/config` is never read: its current context could be any cluster.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let file = kubeconfig.map_or_else(Kubeconfig::from_env, |path| Kubeconfig::read_from(path).map(Some));
    let config = match file? {
        Some(file) => kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?,
        None => {
            kube::Config::incluster().ok().context("this is no pod with an account; give --kubeconfig or KUBECONFIG")?
        }
    };
    Ok(Client::try_from(config)?)
}

/// Runs until `shutdown`, working whenever it holds the lease.
pub async fn run(settings: Settings, kubernetes: Client, aggregator: Connection, shutdown: CancellationToken) {
    let Some(cluster) = shutdown.run_until_cancelled(cluster_id(&kubernetes)).await else { return };
    let mut lease = Lease::new(kubernetes.clone());
    let context = Context { settings, kubernetes, aggregator, cluster };
    let work = || async { tokio::join!(nodes::run(&context), jobs::run(&context)) };
    if settings.dry_run {
        tracing::info!("this is a dry run, which writes nothing");
        shutdown.run_until_cancelled(work()).await;
        return;
    }
    let lead = async {
        loop {
            lease.acquire().await;
            tokio::select! {
                biased;
                () = lease.keep() => tracing::warn!("lost the lease, and stopped working"),
                _ = work() => {}
            }
        }
    };
    shutdown.run_until_cancelled(lead).await;
    lease.release().await;
}

/// A cluster has no id, but its first namespace has one.
async fn cluster_id(kubernetes: &Client) -> String {
    let (namespaces, mut trouble) = (Api::<Namespace>::all(kubernetes.clone()), Trouble::new("reach Kubernetes"));
    loop {
        if let Some(namespace) = trouble.note(trouble::in_time(namespaces.get("kube-system")).await) {
            return namespace.metadata.uid.unwrap_or_default();
        }
        sleep(ROUND).await;
    }
}

fn time(time: &k8s_openapi::apimachinery::pkg::apis::meta::v1::Time) -> faultline_proto::Time {
    faultline_proto::Time::from_micros(time.0.as_microsecond())
}

/// Says what a dry run would do. A closed pipe is no reason to stop.
fn print(line: &str) {
    use std::io::Write;
    writeln!(std::io::stdout(), "{}", faultline_proto::text::printable(line)).ok();
}
