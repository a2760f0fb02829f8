//! Sends the spool to an aggregator, one batch at a time, and trims it at each acknowledgement.

use std::{sync::Arc, time::Duration};

use faultline_proto::{
    ReportRequest, ReportResponse, SourceStatus, Time,
    client::{Connection, Credentials, SettingsError},
};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use super::outbox::Outbox;

pub const SOURCE: &str = "uplink";
/// An aggregator whose store is slow takes its time. Past this, another may do better.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
const RETRY_WHILE_DRAINING: Duration = Duration::from_millis(500);

pub type Servers = Vec<(String, Connection)>;

pub fn servers(addresses: &[String], credentials: &Credentials) -> Result<Servers, SettingsError> {
    addresses.iter().map(|server| Ok((server.clone(), Connection::new(server, credentials)?))).collect()
}

/// Is told what the uplink learns.
pub trait Listener: Send + Sync {
    fn uplink_is(&self, status: SourceStatus);
    fn aggregator_said(&self, answer: &ReportResponse);
    /// A stream that had worked has ended.
    fn stream_ended(&self);
}

pub struct Uplink {
    pub node: String,
    pub outbox: Arc<Outbox>,
    pub listener: Arc<dyn Listener>,
    pub servers: watch::Receiver<Servers>,
    /// Cancelled once nothing more will be spooled.
    pub draining: CancellationToken,
    /// Whether a drain goes on trying, because the spool will not outlive the node.
    pub ephemeral: bool,
}

struct Stream {
    batches: mpsc::Sender<ReportRequest>,
    answers: Streaming<ReportResponse>,
}

impl Uplink {
    /// Returns during a drain, once the spool is empty or no server answers.
    pub async fn run(mut self) {
        // A fleet spreads itself over the servers.
        let mut turn = fastrand::usize(..1 << 16);
        let (mut stream, mut failures, mut retry) = (None, 0, FIRST_RETRY);
        while let Some(batch) = self.wait_for_batch(&mut stream).await {
            if self.servers.has_changed().unwrap_or(false) {
                stream = None;
            }
            let servers = self.servers.borrow_and_update().clone();
            let (address, connection) = &servers[turn % servers.len()];
            let last_attempt = self.draining.is_cancelled() && !self.ephemeral;
            let had_stream = stream.is_some();
            let Err(status) = self.deliver(connection, &mut stream, batch).await else {
                self.listener.uplink_is(SourceStatus::active(SOURCE, format!("reporting to {address}")));
                (failures, retry) = (0, FIRST_RETRY);
                continue;
            };
            if had_stream {
                self.listener.stream_ended();
            }
            (stream, turn, failures) = (None, turn + 1, failures + 1);
            let reason = connection.explain(&status);
            tracing::debug!("cannot report: {reason}");
            if failures % servers.len() != 0 {
                continue;
            }
            self.listener.uplink_is(SourceStatus::failed(SOURCE, reason, "reports wait in the spool; retrying"));
            if last_attempt {
                return;
            }
            self.back_off(retry).await;
            retry = (retry * 2).min(LONGEST_RETRY);
        }
    }

    async fn wait_for_batch(&self, stream: &mut Option<Stream>) -> Option<ReportRequest> {
        loop {
            let draining = self.draining.is_cancelled();
            let batch = self.with_outbox(Outbox::next_batch).await?;
            if batch.is_some() || draining {
                return batch;
            }
            let closed = async {
                match stream.as_mut() {
                    Some(stream) => drop(stream.answers.message().await),
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = self.outbox.filled.notified() => {}
                () = self.draining.cancelled() => {}
                () = closed => {
                    *stream = None;
                    self.listener.stream_ended();
                }
            }
        }
    }

    async fn deliver(
        &self,
        connection: &Connection,
        stream: &mut Option<Stream>,
        batch: ReportRequest,
    ) -> Result<(), Status> {
        let sequence = batch.sequence;
        let batch = speaking_for(&self.node, batch);
        let answer = timeout(ANSWER_TIMEOUT, exchange(connection, stream, batch))
            .await
            .map_err(|_| Status::deadline_exceeded("a batch was not acknowledged in time"))??;
        if answer.sequence != sequence {
            return Err(Status::internal("the aggregator acknowledged another batch"));
        }
        if let Some(first) = answer.refusals.first() {
            tracing::warn!("the aggregator refused {} of a batch's records: {first}", answer.refusals.len());
        }
        self.listener.aggregator_said(&answer);
        self.with_outbox(move |outbox| outbox.acknowledge(sequence, answer.refusals.len())).await;
        Ok(())
    }

    async fn back_off(&self, longest: Duration) {
        if self.draining.is_cancelled() {
            return sleep(RETRY_WHILE_DRAINING).await;
        }
        let mut servers = self.servers.clone();
        tokio::select! {
            () = sleep(longest.mul_f64(0.25 + 0.75 * fastrand::f64())) => {}
            () = self.draining.cancelled() => {}
            Ok(()) = servers.changed() => {}
        }
    }

    async fn with_outbox<T: Send + 'static>(&self, work: impl FnOnce(&Outbox) -> T + Send + 'static) -> Option<T> {
        let outbox = self.outbox.clone();
        tokio::task::spawn_blocking(move || work(&outbox)).await.ok()
    }
}

/// What was spooled before the node was renamed would otherwise be refused, as another node's.
fn speaking_for(node: &str, mut batch: ReportRequest) -> ReportRequest {
    let ReportRequest { faults, states, samples, jobs, endings, .. } = &mut batch;
    for fault in faults.iter_mut().filter(|fault| fault.reporter != node) {
        let before = std::mem::replace(&mut fault.reporter, node.to_owned());
        let names = fault.occurrences.iter_mut().map(|occurrence| &mut occurrence.node).chain([&mut fault.node]);
        names.filter(|name| **name == before).for_each(|name| node.clone_into(name));
    }
    let names = (states.iter_mut().map(|state| &mut state.node))
        .chain(samples.iter_mut().map(|sample| &mut sample.node))
        .chain(jobs.iter_mut().map(|presence| &mut presence.node))
        .chain(endings.iter_mut().map(|ending| &mut ending.reporter));
    names.for_each(|name| node.clone_into(name));
    ReportRequest { node: node.to_owned(), ..batch }
}

async fn exchange(
    connection: &Connection,
    stream: &mut Option<Stream>,
    batch: ReportRequest,
) -> Result<ReportResponse, Status> {
    let stream = match stream {
        Some(stream) => stream,
        None => {
            let (batches, queue) = mpsc::channel(1);
            let answers = connection.ingest().report(ReceiverStream::new(queue)).await?.into_inner();
            stream.insert(Stream { batches, answers })
        }
    };
    // If the stream has ended, its answer says why.
    let _ = stream.batches.send(ReportRequest { sent_at: Some(Time::now()), ..batch }).await;
    stream.answers.message().await?.ok_or_else(|| Status::unavailable("the aggregator closed the stream"))
}
