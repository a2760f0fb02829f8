//! The one task that writes what agents report. Batches from all of them share each insert.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use faultline_proto::{Event, Time};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot},
    time::{Instant, sleep, timeout_at},
};
use tonic::Status;

use super::{Batch, Fanout, metrics::Metrics};
use crate::{
    store::{self, Heartbeat, Resolution, Store},
    tasks::Tasks,
    troubles::Trouble,
};

/// Every insert makes a part that ClickHouse must merge, so commits keep at least this far apart.
const URGENT_PACE: Duration = Duration::from_millis(50);
const ROUTINE_PACE: Duration = Duration::from_millis(500);
const RECORDS_PER_COMMIT: usize = 50_000;
/// Long enough for the embedded engine to restart without every agent having to reconnect.
const RETRY_TIME: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Longer than an agent waits before it sends again. With no report to try, a failure would never be seen to end.
const PROBE_AFTER: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Writer {
    /// Bounded by the permits that its entries hold, and by the limit on calls in progress.
    queue: mpsc::UnboundedSender<Queued>,
    fanout: Fanout,
    turns: Arc<AtomicU64>,
}

struct Queued {
    batch: Batch,
    waiter: Waiter,
}

/// Someone who waits for a batch, and the room that it holds if it is an agent's.
type Waiter = (oneshot::Sender<store::Result<()>>, Option<OwnedSemaphorePermit>);

struct Task {
    store: Store,
    fanout: Fanout,
    committed: mpsc::Sender<(Batch, Vec<Waiter>)>,
    metrics: Metrics,
    turns: Arc<AtomicU64>,
    is_failing: bool,
}

impl Writer {
    pub fn start(store: Store, fanout: Fanout, metrics: Metrics, tasks: &Tasks) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        let writer = Self { queue, fanout: fanout.clone(), turns: Arc::default() };
        let (committed, to_announce) = mpsc::channel(1);
        tasks.spawn_until_stopped(announce(fanout.clone(), to_announce));
        let task = Task { store, fanout, committed, metrics, turns: writer.turns.clone(), is_failing: false };
        tasks.spawn_until_stopped(task.run(queued));
        writer
    }

    pub async fn write(&self, batch: Batch) -> Result<(), Status> {
        self.enqueue(batch, None).await
    }

    /// Queues the batch at once, so that batches are written in the order of these calls. `room` is held until then.
    pub(super) fn enqueue(
        &self,
        mut batch: Batch,
        room: Option<OwnedSemaphorePermit>,
    ) -> impl Future<Output = Result<(), Status>> + use<> {
        self.fanout.doubt(&mut batch);
        let (done, outcome) = oneshot::channel();
        self.queue.send(Queued { batch, waiter: (done, room) }).ok();
        async move {
            let outcome = outcome.await.map_err(|_| Status::unavailable("the aggregator is stopping"))?;
            outcome.map_err(|error| Status::unavailable(error.to_string()))
        }
    }

    /// Rises for as long as the task is not stuck, even when it is idle or ClickHouse is down.
    pub fn turns(&self) -> u64 {
        self.turns.load(Ordering::Relaxed)
    }
}

impl Task {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Queued>) {
        let mut last_commit = Instant::now();
        loop {
            self.turns.fetch_add(1, Ordering::Relaxed);
            let (mut batch, mut waiting, mut reported) = (Batch::default(), Vec::new(), Vec::new());
            let mut due = Instant::now() + Duration::from_secs(1);
            while batch.len() < RECORDS_PER_COMMIT {
                let Ok(next) = timeout_at(due, queue.recv()).await else { break };
                let Some(next) = next else { return };
                if next.waiter.1.is_some() {
                    reported.push(batch.faults.len()..batch.faults.len() + next.batch.faults.len());
                }
                batch.append(next.batch);
                waiting.push(next.waiter);
                due = last_commit + if batch.is_urgent() { URGENT_PACE } else { ROUTINE_PACE };
            }
            if waiting.is_empty() {
                if self.is_failing && last_commit.elapsed() > PROBE_AFTER {
                    last_commit = Instant::now();
                    let outcome = self.store.try_writing().await;
                    self.note(&outcome);
                }
                continue;
            }
            last_commit = Instant::now();
            let outcome = self.commit(&mut batch, reported).await;
            self.metrics.commit_seconds.observe(last_commit.elapsed().as_secs_f64());
            match outcome {
                Ok(()) => drop(self.committed.send((batch, waiting)).await),
                failure => answer(waiting, &failure),
            }
        }
    }

    /// `reported` says which of the faults are agents'.
    async fn commit(&mut self, batch: &mut Batch, mut reported: Vec<Range<usize>>) -> store::Result<()> {
        self.fanout.place_job_faults(batch);
        self.fanout.roster.add_cluster_labels(&mut batch.heartbeats);
        batch.events.extend(self.fanout.roster.changes(&batch.heartbeats));
        let give_up = Instant::now() + RETRY_TIME;
        loop {
            let outcome = self.insert(batch).await;
            self.note(&outcome);
            if outcome.is_ok() {
                break;
            }
            // An agent sends a fault until it is stored, so it is history to be, and its alert need not wait.
            let faults = reported.drain(..).flat_map(|range| &batch.faults[range]);
            self.fanout.evaluator.observe(faults.cloned().map(Event::Fault).collect(), Vec::new()).await;
            if Instant::now() > give_up {
                self.fanout.troubles.miss_reports(Time::now());
                return outcome;
            }
            sleep(RETRY_PAUSE).await;
        }
        self.metrics.count_stored(batch);
        self.fanout.roster.update(&batch.events, &batch.heartbeats);
        Ok(())
    }

    fn note(&mut self, outcome: &store::Result<()>) {
        self.turns.fetch_add(1, Ordering::Relaxed);
        let (troubles, now) = (&self.fanout.troubles, Time::now());
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        match outcome {
            Ok(()) if was_failing => {
                tracing::info!("reports are being stored again");
                [Trouble::DiskFull, Trouble::Unwritable].into_iter().for_each(|trouble| troubles.end(trouble, now));
            }
            Ok(()) => {}
            Err(error) => {
                let is_full = matches!(error, store::Error::DiskFull(_));
                troubles.raise(if is_full { Trouble::DiskFull } else { Trouble::Unwritable }, error, now);
                self.metrics.write_errors.inc();
                if !was_failing {
                    tracing::warn!("cannot store reports, so agents keep them for now: {error}");
                }
            }
        }
    }

    async fn insert(&self, batch: &Batch) -> store::Result<()> {
        let heartbeats = latest_of_each_node(&batch.heartbeats);
        let (faults, events, heartbeats, samples, hourly, jobs, endings, mutes) = tokio::join!(
            self.store.insert_faults(&batch.faults),
            self.store.insert_node_events(&batch.events),
            self.store.insert_heartbeats(&heartbeats),
            self.store.insert_samples(Resolution::Each, &batch.samples),
            self.store.insert_samples(Resolution::Hourly, &batch.hourly_samples),
            self.store.insert_job_presences(&batch.jobs),
            self.store.insert_endings(&batch.endings),
            self.store.put_mutes(&batch.mutes),
        );
        faults.and(events).and(heartbeats).and(samples).and(hourly).and(jobs).and(endings).and(mutes)
    }
}

/// Runs beside the next commit. A writer is answered only once the alert rules have its records.
async fn announce(fanout: Fanout, mut committed: mpsc::Receiver<(Batch, Vec<Waiter>)>) {
    while let Some((batch, waiting)) = committed.recv().await {
        fanout.announce(batch).await;
        answer(waiting, &Ok(()));
    }
}

fn answer(waiting: Vec<Waiter>, outcome: &store::Result<()>) {
    for (done, _room) in waiting {
        done.send(outcome.clone()).ok();
    }
}

fn latest_of_each_node(heartbeats: &[Heartbeat]) -> Vec<&Heartbeat> {
    let mut latest: Vec<_> = heartbeats.iter().collect();
    latest.sort_by_key(|heartbeat| std::cmp::Reverse((&heartbeat.state.node, heartbeat.state.time)));
    latest.dedup_by(|a, b| a.state.node == b.state.node);
    latest
}
