//! The task that feeds the timeline and publishes its alerts.

use std::{mem, time::Duration};

use faultline_correlate::{Record, Timeline, TooLate};
use faultline_proto::{GpuHealth, Time};
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    SharedTimeline,
    publish::Publisher,
    rebuild::{Schedule, rebuild},
};
use crate::{
    store::{self, Scope, Store},
    troubles::{Trouble, Troubles, Unevaluated},
};

/// The least time between steps. A slow step is followed by a rest as long as itself, up to the second.
const STEP_EVERY: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(500)];
/// With this many records waiting, a step starts at once.
const MOST_WAITING: usize = 100_000;
/// A replay that takes longer goes on behind a server that is already taking reports and paging.
pub const START_PATIENCE: Duration = Duration::from_secs(5);

pub enum Message {
    Records(Vec<Record>, Vec<Unevaluated>),
    Settle(oneshot::Sender<()>),
}

struct Rebuilding {
    task: AbortOnDropHandle<store::Result<(Timeline, Scope)>>,
    from: Time,
    started: Instant,
    /// The oldest event observed since it started, which it may or may not have read.
    oldest_meanwhile: Option<Time>,
    /// Those who asked to settle, and need no more than this rebuild.
    waiting: Vec<oneshot::Sender<()>>,
    too_late: Vec<Unevaluated>,
}

#[derive(Default)]
struct Metrics {
    events: Counter,
    late_events: Counter,
    rebuilds: Counter,
    rebuild_errors: Counter,
    evaluated_at: Gauge,
}

pub struct Task {
    store: Store,
    publisher: Publisher,
    troubles: Troubles,
    timeline: SharedTimeline,
    gpu_health: watch::Sender<Option<Vec<GpuHealth>>>,
    metrics: Metrics,
    records: Vec<Record>,
    /// The doubts that those records raise, and the doubts of records that need a rebuild.
    unevaluated: Vec<Unevaluated>,
    too_late: Vec<Unevaluated>,
    waiting: Vec<oneshot::Sender<()>>,
    schedule: Schedule,
    rebuilding: Option<Rebuilding>,
    /// How much of stored history has been replayed.
    replayed: Option<Scope>,
    /// Where the first replay starts, and when it did.
    start: (Time, Instant),
}

impl Task {
    pub fn new(
        store: Store,
        publisher: Publisher,
        troubles: Troubles,
        timeline: SharedTimeline,
        gpu_health: watch::Sender<Option<Vec<GpuHealth>>>,
        registry: &mut Registry,
    ) -> Self {
        let metrics = Metrics::default();
        for (name, help, counter) in [
            ("rules_events", "Events given to the alert rules", &metrics.events),
            ("rules_late_events", "Events so late that history had to be read from the store", &metrics.late_events),
            ("rules_rebuilds", "Times that the alert rules read history from the store", &metrics.rebuilds),
            ("rules_rebuild_errors", "Failed attempts to read history from the store", &metrics.rebuild_errors),
        ] {
            registry.register(name, help, counter.clone());
        }
        let help = "When the alert rules last ran on whole history";
        registry.register("rules_evaluated_timestamp_seconds", help, metrics.evaluated_at.clone());
        let schedule = Schedule::new(Instant::now());
        let (records, unevaluated, too_late, waiting, rebuilding, replayed) = Default::default();
        Self {
            store,
            publisher,
            troubles,
            timeline,
            gpu_health,
            metrics,
            records,
            unevaluated,
            too_late,
            waiting,
            schedule,
            rebuilding,
            replayed,
            start: (Time::default(), Instant::now()),
        }
    }

    /// The timeline lacks all history from `start` on.
    pub async fn run(mut self, start: Time, mut inbox: mpsc::Receiver<Message>) {
        self.start.0 = start;
        self.schedule.notice_gap(start, Instant::now());
        let mut next_step = Instant::now();
        loop {
            let rebuilt = async {
                match &mut self.rebuilding {
                    Some(rebuilding) => (&mut rebuilding.task).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                rebuilt = rebuilt => self.finish_rebuild(rebuilt.map_err(anyhow::Error::from).and_then(|it| Ok(it?))).await,
                () = tokio::time::sleep_until(next_step) => {}
                message = inbox.recv() => match message {
                    Some(Message::Records(records, unevaluated)) => {
                        self.unevaluated.extend(unevaluated);
                        self.records.extend(records);
                        if self.records.len() < MOST_WAITING {
                            continue;
                        }
                    }
                    Some(Message::Settle(sender)) => self.waiting.push(sender),
                    None => return,
                },
            }
            let started = Instant::now();
            self.step().await;
            next_step = Instant::now() + started.elapsed().clamp(STEP_EVERY[0], STEP_EVERY[1]);
        }
    }

    fn is_whole(&self) -> bool {
        self.replayed == Some(Scope::All)
    }

    async fn step(&mut self) {
        let records = mem::take(&mut self.records);
        self.metrics.events.inc_by(records.len() as u64);
        if let Some(rebuilding) = &mut self.rebuilding {
            rebuilding.oldest_meanwhile = records.iter().map(Record::time).chain(rebuilding.oldest_meanwhile).min();
        }
        let (is_whole, mut unevaluated) = (self.is_whole(), mem::take(&mut self.unevaluated));
        let (late, state) = self
            .timeline
            .with(move |timeline| {
                let late: Vec<TooLate> = records.into_iter().filter_map(|it| timeline.insert(it).err()).collect();
                let has_changed = timeline.advance(Time::now()) || !is_whole;
                let engine = timeline.engine();
                (late, has_changed.then(|| (engine.alerts().cloned().collect(), engine.gpu_health())))
            })
            .await;
        self.metrics.late_events.inc_by(late.len() as u64);
        if let Some(oldest) = late.iter().map(|late| late.0).min() {
            self.schedule.notice_gap(oldest, Instant::now());
            self.too_late.append(&mut unevaluated);
        }
        if self.is_whole() {
            self.metrics.evaluated_at.set(Time::now().seconds());
        }
        let alerts = state.map(|(alerts, gpu_health)| {
            self.gpu_health.send_replace(self.replayed.map(|_| gpu_health));
            alerts
        });
        drop(unevaluated);
        match alerts {
            Some(alerts) if self.is_whole() => self.publisher.publish(alerts).await,
            Some(alerts) if self.start.1.elapsed() > START_PATIENCE => {
                self.publisher.publish_before_replay(alerts, self.start.0).await;
            }
            _ => self.publisher.follow_store().await,
        }
        self.waiting.retain(|sender| !sender.is_closed());
        if self.rebuilding.is_none() {
            self.start_rebuild_if_due().await;
        }
        if self.is_whole() && !self.schedule.has_gap() && self.rebuilding.is_none() {
            self.waiting.drain(..).for_each(|sender| sender.send(()).unwrap_or_default());
        }
    }

    async fn start_rebuild_if_due(&mut self) {
        let is_awaited = !self.is_whole() || !self.waiting.is_empty();
        let Some(from) = self.schedule.take_due(Instant::now(), is_awaited) else { return };
        let rewound = self.timeline.with(move |timeline| timeline.rewound(from)).await;
        self.rebuilding = Some(Rebuilding {
            task: AbortOnDropHandle::new(tokio::spawn(rebuild(
                self.store.clone(),
                rewound,
                self.replayed.is_none() && from == Time::default(),
            ))),
            from,
            started: Instant::now(),
            oldest_meanwhile: None,
            waiting: mem::take(&mut self.waiting),
            too_late: mem::take(&mut self.too_late),
        });
    }

    async fn finish_rebuild(&mut self, outcome: anyhow::Result<(Timeline, Scope)>) {
        let Some(Rebuilding { from, started, oldest_meanwhile, mut waiting, mut too_late, .. }) =
            self.rebuilding.take()
        else {
            return;
        };
        let (mut rebuilt, scope) = match outcome {
            Ok(rebuilt) => rebuilt,
            Err(error) => {
                tracing::warn!("the alert rules could not read history, and will try again: {error:#}");
                self.metrics.rebuild_errors.inc();
                self.troubles.raise(Trouble::Unreadable, error, Time::now());
                self.schedule.failed(from, Instant::now());
                self.too_late.append(&mut too_late);
                return self.waiting.append(&mut waiting);
            }
        };
        let (floor, alerts, gpu_health) = self
            .timeline
            .with(move |timeline| {
                let floor = timeline.floor().max(rebuilt.floor());
                mem::swap(timeline, &mut rebuilt);
                timeline.absorb(rebuilt);
                timeline.advance(Time::now());
                (floor, timeline.engine().alerts().cloned().collect(), timeline.engine().gpu_health())
            })
            .await;
        self.metrics.rebuilds.inc();
        self.schedule.succeeded(started.elapsed(), Instant::now());
        if let Some(missed) = oldest_meanwhile.filter(|&oldest| oldest < floor) {
            self.schedule.notice_gap(missed, Instant::now());
        }
        self.replayed = Some(scope);
        self.gpu_health.send_replace(Some(gpu_health));
        self.troubles.know_needs();
        if scope == Scope::Nodes {
            self.schedule.notice_gap(from, Instant::now());
            return self.waiting.append(&mut waiting);
        }
        [Trouble::Replaying, Trouble::Unreadable].into_iter().for_each(|it| self.troubles.end(it, Time::now()));
        drop(too_late);
        self.publisher.publish(alerts).await;
        waiting.into_iter().for_each(|sender| sender.send(()).unwrap_or_default());
    }
}
