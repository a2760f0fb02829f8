//! Leader election, as Kubernetes' own controllers do it.
//!
//! Each write names the version that was read, so only one of two rivals succeeds. A lease has lapsed once it has been
//! seen unchanged for its duration, by this process's own clock.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{self as api, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{
    ROUND,
    trouble::{Trouble, in_time},
};

const NAME: &str = "faultline-kube";
const DURATION: Duration = Duration::from_secs(15);
/// A leader that cannot renew stops this long after its last renewal began, well before a rival may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

pub struct Lease {
    api: Api<api::Lease>,
    identity: String,
    /// The version last read, and since when it has been so.
    seen: (Option<String>, Instant),
    renewed: Instant,
    trouble: Trouble,
}

impl Lease {
    pub fn new(client: Client) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let identity = format!("{}_{:08x}", host.to_string_lossy(), fastrand::u32(..));
        let trouble = Trouble::new(format!("take the lease {}/{NAME}", client.default_namespace()));
        let now = Instant::now();
        Self { api: Api::default_namespaced(client), identity, seen: (None, now), renewed: now, trouble }
    }

    pub async fn acquire(&mut self) {
        tracing::info!("waiting for the lease {NAME}");
        while self.claim().await != Some(true) {
            sleep(ROUND / 2).await;
        }
        tracing::info!("leading, as {}", self.identity);
    }

    /// Returns once the lease may be another's.
    pub async fn keep(&mut self) {
        loop {
            let deadline = self.renewed + RENEW_DEADLINE;
            let renewal = async {
                sleep(ROUND).await;
                self.claim().await
            };
            if matches!(timeout_at(deadline, renewal).await, Err(_) | Ok(Some(false))) {
                return;
            }
        }
    }

    /// Spares the next leader its wait.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.api.get(NAME).await?;
            if lease.spec.get_or_insert_default().holder_identity.take().as_ref() == Some(&self.identity) {
                self.api.replace(NAME, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        timeout(ROUND, release).await.ok();
    }

    /// Whether it is ours now, if that could be learned.
    async fn claim(&mut self) -> Option<bool> {
        let claimed = in_time(self.try_to_claim()).await;
        self.trouble.note(claimed)
    }

    async fn try_to_claim(&mut self) -> kube::Result<bool> {
        let began = Instant::now();
        let mut lease = self.api.get_opt(NAME).await?.unwrap_or_default();
        if lease.metadata.resource_version != self.seen.0 {
            self.seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let old = lease.spec.take().unwrap_or_default();
        let holder = old.holder_identity.as_deref().unwrap_or_default();
        let is_ours = holder == self.identity;
        let duration = old.lease_duration_seconds.map_or(DURATION, |it| Duration::from_secs(it.unsigned_abs().into()));
        if !is_ours && !holder.is_empty() && self.seen.1.elapsed() < duration {
            return Ok(false);
        }
        let now = Some(MicroTime(k8s_openapi::jiff::Timestamp::now()));
        lease.metadata.name = Some(NAME.into());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            acquire_time: if is_ours { old.acquire_time } else { now.clone() },
            lease_transitions: Some(old.lease_transitions.map_or(0, |count| count.saturating_add((!is_ours).into()))),
            renew_time: now,
            ..LeaseSpec::default()
        });
        let written = match lease.metadata.resource_version {
            Some(_) => self.api.replace(NAME, &PostParams::default(), &lease).await,
            None => self.api.create(&PostParams::default(), &lease).await,
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => {
                written?;
                self.renewed = began;
                Ok(true)
            }
        }
    }
}
