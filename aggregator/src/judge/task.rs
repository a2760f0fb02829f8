//! The task that works through the changes, round by round.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use faultline_correlate::{conviction::Convictions, verdict::Sought};
use faultline_proto::Time;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio::time::{Instant, timeout};

use super::{Shared, Sources, changes::Changes, incidents, verdicts::Verdicts};
use crate::{evaluate::Evaluator, notify::Notifier, store::StoreTime};

/// The least and the most time between rounds. Within those, it rests this many times as long as it worked.
const PAUSE: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(10)];
const REST: u32 = 9;
const RETRY: Duration = Duration::from_secs(3);
const MARK_EVERY: Duration = Duration::from_secs(60);
const NODES_AT_ONCE: usize = 5000;
const DAY_SECONDS: i64 = 86_400;

pub(super) struct Task {
    shared: Arc<Shared>,
    sources: Sources,
    evaluator: Evaluator,
    notifier: Notifier,
    /// How far the store says that this has come, and when it was told. Unset at the start and after a failure.
    mark: Option<(StoreTime, Instant)>,
    /// Those that the stored verdicts were reached with.
    convictions: Convictions,
    judged_at: Gauge,
}

impl Task {
    pub fn new(
        shared: Arc<Shared>,
        sources: Sources,
        evaluator: Evaluator,
        notifier: Notifier,
        metrics: &mut Registry,
    ) -> Self {
        let judged_at = Gauge::default();
        let help = "When stored verdicts and incidents last reflected all history";
        metrics.register("verdicts_updated_timestamp_seconds", help, judged_at.clone());
        Self { shared, sources, evaluator, notifier, mark: None, convictions: Convictions::default(), judged_at }
    }

    pub async fn run(mut self) {
        let mut is_failing = false;
        loop {
            let started = Instant::now();
            match self.round().await {
                Ok(()) => is_failing = false,
                Err(error) => {
                    if !mem::replace(&mut is_failing, true) {
                        tracing::warn!("cannot bring verdicts and incidents up to date, and will try again: {error:#}");
                    }
                    self.mark = None;
                    tokio::time::sleep(RETRY).await;
                }
            }
            timeout((started.elapsed() * REST).clamp(PAUSE[0], PAUSE[1]), self.shared.hurry.notified()).await.ok();
        }
    }

    async fn round(&mut self) -> anyhow::Result<()> {
        let (store, began) = (self.sources.store.clone(), Time::now());
        let is_marking = self.mark.is_none_or(|(_, at)| at.elapsed() >= MARK_EVERY);
        let is_due =
            |waiting: &super::Waiting| waiting.since[0].is_some() || waiting.reviews.values().any(|due| *due <= began);
        if !is_marking && !is_due(&self.shared.waiting()) {
            return Ok(());
        }
        let next_mark = if is_marking { Some(store.time().await?) } else { None };
        let (round, mut changes) = self.take(began);
        // It fails only while the rules replay stored history.
        let convictions = loop {
            match self.evaluator.read(|engine| engine.convictions().clone()).await {
                Ok(convictions) => break convictions,
                Err(_) => tokio::time::sleep(PAUSE[0]).await,
            }
        };
        match self.mark {
            None => {
                let mark;
                (mark, self.convictions) = store.judged_until().await?;
                changes.add_stored(store.changes_since(mark).await?);
                changes.jobs.extend(store.unsettled_jobs().await?);
            }
            // Another aggregator may have died before it could judge what it stored.
            Some((mark, _)) if is_marking && store.is_shared() => changes.add_stored(store.changes_since(mark).await?),
            Some(_) => {}
        }
        self.add_affected(&mut changes, &convictions).await?;

        let (shared, sources, notifier) = (&*self.shared, &self.sources, &self.notifier);
        let verdicts =
            Verdicts { shared, sources, notifier, convictions: &convictions, is_recovering: self.mark.is_none() };
        verdicts.update(changes.jobs, &mut changes.periods).await?;
        incidents::update(&store, changes.periods, &convictions).await?;

        if let Some(mark) = next_mark {
            store.set_judged_until(mark, &convictions).await?;
            self.mark = Some((mark, Instant::now()));
        }
        self.convictions = convictions;
        self.judged_at.set(began.seconds());
        self.shared.waiting().since[1] = None;
        self.shared.done.send_replace(round);
        Ok(())
    }

    fn take(&self, now: Time) -> (u64, Changes) {
        let waiting = &mut *self.shared.waiting();
        let mut changes = mem::take(&mut waiting.changes);
        changes.jobs.extend(waiting.reviews.iter().filter(|(_, due)| **due <= now).map(|(id, _)| id.clone()));
        waiting.since = [None, waiting.since[1].or(waiting.since[0])];
        waiting.round += 1;
        (waiting.round, changes)
    }

    /// Adds the verdicts and incidents that can change though nothing of their own has.
    async fn add_affected(&self, changes: &mut Changes, convictions: &Convictions) -> anyhow::Result<()> {
        // One node's late news must not make every other's past be read again.
        let mut by_day = BTreeMap::<i64, (Vec<String>, Time, Time)>::new();
        for (node, (first, last)) in changes.nodes.drain() {
            let (nodes, since, until) =
                by_day.entry(first.seconds() / DAY_SECONDS).or_insert((Vec::new(), first, last));
            (*since, *until) = (first.min(*since), last.max(*until));
            nodes.push(node);
        }
        for (nodes, first, last) in by_day.into_values() {
            for nodes in nodes.chunks(NODES_AT_ONCE) {
                changes
                    .jobs
                    .extend(self.sources.store.jobs_ended_on(nodes, Sought::ends_affected_by(first, last)).await?);
            }
        }
        let [before, now] = [&self.convictions, convictions]
            .map(|all| Vec::from_iter(all.iter().map(|it| (it.name(), it.is_proven, &it.kinds))));
        let changed = before.iter().chain(&now).filter(|it| before.contains(it) != now.contains(it));
        let kinds: BTreeSet<_> = changed.flat_map(|(.., kinds)| kinds.iter().copied()).collect();
        if !kinds.is_empty() {
            changes.jobs.extend(self.sources.store.jobs_caused_by(kinds.iter().copied()).await?);
            let periods = self.sources.store.incident_periods(kinds.into_iter()).await?;
            periods.into_iter().for_each(|period| changes.periods.add(period));
        }
        Ok(())
    }
}
