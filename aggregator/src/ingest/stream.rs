//! One agent's stream of batches.

use std::{sync::Arc, time::Duration};

use faultline_correlate::history::check;
use faultline_proto::{
    Clearance, GpuHealth, Need, ReportRequest, ReportResponse, Time, ingest_service_server::IngestService,
};
use futures_util::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::{Batch, Writer, clock::Clock, metrics::Metrics};
use crate::{
    access::Caller,
    evaluate::Evaluator,
    roster::{MOST_NODES, Roster},
};

/// No more is read from a stream until one of these is durable, so a storm takes only its turn.
const BATCHES_IN_FLIGHT: usize = 4;
/// Encoded bytes that may wait for ClickHouse. Small batches have their own room, which no storm can fill.
const ROOM_BYTES: usize = 64 << 20;
const SMALL_BATCH_BYTES: usize = 64 << 10;
/// A fleet that connects at once is read so many at a time, as a report takes ten times the room once it is decoded.
const STREAMS_BEGINNING: usize = 1024;
/// A stream gives up its turn at its first answer, or after this long.
const TURN: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Ingest {
    roster: Roster,
    evaluator: Evaluator,
    writer: Writer,
    metrics: Metrics,
    room_for_small: Arc<Semaphore>,
    room_for_large: Arc<Semaphore>,
    turns_to_begin: Arc<Semaphore>,
    /// How long a quiet machine still counts as running.
    patience: Duration,
    stopping: CancellationToken,
}

struct Agent {
    ingest: Ingest,
    caller: Caller,
    node: Option<String>,
    /// That of its latest state.
    boot_id: Option<String>,
    clock: Clock,
    clearances_sent: Vec<Clearance>,
    /// Shared with each batch in flight.
    in_flight: Arc<()>,
}

impl Ingest {
    pub fn new(
        roster: Roster,
        evaluator: Evaluator,
        writer: Writer,
        metrics: Metrics,
        patience: Duration,
        stopping: CancellationToken,
    ) -> Self {
        let room = || Arc::new(Semaphore::new(ROOM_BYTES));
        let (room_for_small, room_for_large) = (room(), room());
        let turns_to_begin = Arc::new(Semaphore::new(STREAMS_BEGINNING));
        Self { roster, evaluator, writer, metrics, room_for_small, room_for_large, turns_to_begin, patience, stopping }
    }

    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Status> {
        let room = if bytes <= SMALL_BATCH_BYTES { &self.room_for_small } else { &self.room_for_large };
        room.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX)).map_err(|_| {
            self.metrics.batches_deferred.inc();
            Status::unavailable("the store is behind; send the batch again shortly")
        })
    }
}

#[tonic::async_trait]
impl IngestService for Ingest {
    type ReportStream = BoxStream<'static, Result<ReportResponse, Status>>;

    async fn report(&self, request: Request<Streaming<ReportRequest>>) -> Result<Response<Self::ReportStream>, Status> {
        let mut agent = Agent::new(self.clone(), Caller::of(request.extensions()));
        let batches = request.into_inner().take_until(self.stopping.clone().cancelled_owned());
        // A refusal takes its place in line, so that the batches before it are still acknowledged.
        let answers = batches.map(move |batch| {
            let admitted = batch.and_then(|batch| agent.admit(batch));
            async move { admitted?.await }
        });
        Ok(Response::new(in_turn(self.turns_to_begin.clone(), answers.buffered(BATCHES_IN_FLIGHT).boxed())))
    }
}

/// Holds a stream back until it has a turn.
fn in_turn<T: Send + 'static>(turns: Arc<Semaphore>, mut answers: BoxStream<'static, T>) -> BoxStream<'static, T> {
    let begun = async move {
        let _turn = turns.acquire().await;
        let first = tokio::time::timeout(TURN, answers.next()).await;
        stream::iter(first.ok().flatten()).chain(answers)
    };
    Box::pin(begun).flatten_stream().boxed()
}

impl Agent {
    fn new(ingest: Ingest, caller: Caller) -> Self {
        ingest.metrics.agents_connected.inc();
        Self {
            ingest,
            caller,
            node: None,
            boot_id: None,
            clock: Clock::default(),
            clearances_sent: Vec::new(),
            in_flight: Arc::default(),
        }
    }

    fn admit(
        &mut self,
        report: ReportRequest,
    ) -> Result<impl Future<Output = Result<ReportResponse, Status>> + use<>, Status> {
        let (now, sequence, node) = (Time::now(), report.sequence, report.node.clone());
        self.identify(&node, now)?;
        if let Some(sent_at) = report.sent_at {
            self.set_clock(&node, sent_at, now);
        }
        let bytes = report.encoded_len();
        let room = self.ingest.reserve(bytes)?;
        let (mut batch, refusals) = Batch::of_report(report, self.clock, now)?;
        // An agent fills a batch if it can, so this holds however far its clock is off.
        if bytes <= SMALL_BATCH_BYTES && !batch.heartbeats.is_empty() {
            batch.drained.push((node.clone(), now));
        }
        for heartbeat in &mut batch.heartbeats {
            self.ingest.roster.compare_boots(heartbeat, &mut self.boot_id, self.ingest.patience);
        }
        if let Some(first) = refusals.first() {
            self.ingest.metrics.records_refused.inc_by(refusals.len() as u64);
            tracing::warn!("refused {} of {node}'s records; {first}", refusals.len());
        }
        let (clearances, needs) = (self.new_clearances(&node), self.unlisted_needs(&node));
        let written = self.ingest.writer.enqueue(batch, Some(room));
        let (roster, in_flight) = (self.ingest.roster.clone(), self.in_flight.clone());
        Ok(async move {
            written.await?;
            drop(in_flight);
            let now = Time::now();
            let until = roster.read(&node, |entry| entry.maintenance_until(now)).flatten();
            let maintenance_seconds_left = until.map_or(0, |until| until.since(now).as_secs().max(1));
            Ok(ReportResponse { sequence, refusals, maintenance_seconds_left, clearances, needs })
        })
    }

    fn new_clearances(&mut self, node: &str) -> Vec<Clearance> {
        let known = self.ingest.roster.read(node, |entry| entry.clearances.clone()).unwrap_or_default();
        let unsent = known.iter().filter(|clearance| !self.clearances_sent.contains(clearance));
        let for_the_agent = |clearance: &Clearance| Clearance {
            time: clearance.time.map(|time| self.clock.as_shown(time)),
            ..clearance.clone()
        };
        let unsent = unsent.map(for_the_agent).collect();
        self.clearances_sent = known;
        unsent
    }

    /// A board keeps its need when it is moved, and when its node starts with an empty state folder.
    fn unlisted_needs(&self, node: &str) -> Vec<Need> {
        let mut needs = self.ingest.evaluator.needs_of(node);
        needs.retain(|need| need.follows_the_board);
        if needs.is_empty() {
            return Vec::new();
        }
        let listed = self.ingest.roster.read(node, |entry| entry.listed_needs()).unwrap_or_default();
        needs.retain(|need| listed.iter().all(|own| (&own.pci, own.action) != (&need.pci, need.action)));
        let for_the_agent = |need: GpuHealth| Need {
            since: need.since.map(|time| self.clock.as_shown(time)),
            last_time: need.last_time.map(|time| self.clock.as_shown(time)),
            pci: need.pci,
            gpu_uuid: need.gpu_uuid,
            action: need.action,
            severity: need.severity,
            kind: need.kind,
            summary: need.reason,
            fault_id: need.fault_id,
            ..Need::default()
        };
        needs.into_iter().map(for_the_agent).collect()
    }

    fn identify(&mut self, node: &str, now: Time) -> Result<(), Status> {
        check::name("node", node)
            .map_err(|reason| Status::invalid_argument(format!("the batch is refused: {reason}")))?;
        self.caller.may_report_as(node)?;
        if self.node.get_or_insert_with(|| node.to_owned()) != node {
            return Err(Status::invalid_argument("a stream speaks for one node"));
        }
        if !self.ingest.roster.hear(node, now) {
            return Err(Status::resource_exhausted(format!("this aggregator already knows {MOST_NODES} nodes")));
        }
        Ok(())
    }

    fn set_clock(&mut self, node: &str, sent_at: Time, now: Time) {
        let before = self.clock.behind_seconds();
        self.clock.observe(sent_at, now, Arc::strong_count(&self.in_flight) > 1);
        let behind = self.clock.behind_seconds();
        if behind != before && behind != 0 {
            let direction = if behind > 0 { "slow" } else { "fast" };
            tracing::warn!("{node}'s clock is {} seconds {direction}, so its times are corrected", behind.abs());
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.ingest.metrics.agents_connected.dec();
        if let Some((node, boot_id)) = self.node.as_ref().zip(self.boot_id.as_ref()) {
            self.ingest.roster.disconnect(node, boot_id);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_says_nothing_keeps_others_waiting_for_one_turn() {
        let (turns, started) = (Arc::new(Semaphore::new(1)), Instant::now());
        let mut mute = in_turn(turns.clone(), stream::pending::<u8>().boxed());
        assert_eq!(mute.next().now_or_never(), None);
        tokio::spawn(async move { mute.next().await });
        let answers: Vec<u8> = in_turn(turns.clone(), stream::iter([1, 2]).boxed()).collect().await;
        assert_eq!((answers, started.elapsed(), turns.available_permits()), (vec![1, 2], TURN, 1));
    }
}
