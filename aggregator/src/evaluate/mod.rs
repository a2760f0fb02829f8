//! Runs the alert rules on stored history.
//!
//! One task feeds the timeline and publishes its alerts. History that the timeline cannot take
//! is read from the store into a second timeline. That replaces the first only once it is whole,
//! so a half-replayed state is never published. Until then, `publish` lets only new needs through.

mod checkpoints;
mod publish;
mod rebuild;
mod task;

use std::sync::Arc;

use faultline_correlate::{Engine, Record, Timeline, alert_types::AlertType};
use faultline_proto::{Event, GpuHealth};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use publish::Publisher;
use task::{Message, START_PATIENCE, Task};
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

use crate::{
    notify::Notifier,
    roster::Roster,
    store::Store,
    tasks::{Tasks, off_the_runtime},
    troubles::{Trouble, Troubles, Unevaluated},
};

const QUEUED_BATCHES: usize = 32;

#[derive(Clone)]
pub struct Evaluator {
    messages: mpsc::Sender<Message>,
    timeline: SharedTimeline,
    troubles: Troubles,
    /// Unset until the history that it follows from has been replayed.
    gpu_health: watch::Receiver<Option<Vec<GpuHealth>>>,
}

impl Evaluator {
    /// Replays stored history from the saved checkpoint, then follows what it is given.
    pub async fn start(
        store: Store,
        notifier: Notifier,
        roster: Roster,
        troubles: Troubles,
        test_labels: &[String],
        metrics: &mut Registry,
        tasks: &Tasks,
    ) -> anyhow::Result<Self> {
        let (messages, inbox) = mpsc::channel(QUEUED_BATCHES);
        let (health_sender, gpu_health) = watch::channel(None);
        let resumed = checkpoints::resume(&store, test_labels).await;
        let (start, timeline) = (resumed.floor(), SharedTimeline(Arc::new(Mutex::new(resumed))));
        let mut firing = store.firing_alerts().await?;
        firing.retain(|alert| !AlertType::is_sent_once(&alert.name));
        let publisher = Publisher::new(notifier, roster, troubles.clone(), firing);
        let task = Task::new(store.clone(), publisher, troubles.clone(), timeline.clone(), health_sender, metrics);
        tasks.spawn_until_stopped(task.run(start, inbox));
        let evaluator = Self { messages, timeline, troubles, gpu_health };
        tasks.spawn_until_stopped(checkpoints::keep_saved(store, evaluator.clone()));
        if tokio::time::timeout(START_PATIENCE, evaluator.settle()).await.is_err() {
            tracing::info!("stored history is still being replayed; alerts will follow");
        }
        Ok(evaluator)
    }

    /// Takes events that are durable, or that an agent will send until they are, in any order and with repeats. It waits when it is far behind.
    pub async fn observe(&self, mut events: Vec<Event>, unevaluated: Vec<Unevaluated>) {
        events.retain(Event::is_for_the_rules);
        if !events.is_empty() {
            // The task ends only at shutdown, and the next start reads these from the store.
            self.messages
                .send(Message::Records(events.into_iter().map(Record::slim).collect(), unevaluated))
                .await
                .ok();
        }
    }

    /// Returns once everything observed so far has been evaluated and published.
    pub async fn settle(&self) {
        let (sender, settled) = oneshot::channel();
        if self.messages.send(Message::Settle(sender)).await.is_ok() {
            settled.await.ok();
        }
    }

    /// The GPUs that need action now.
    pub fn gpu_health(&self) -> Vec<GpuHealth> {
        self.gpu_health.borrow().clone().unwrap_or_default()
    }

    /// The same, of one node.
    pub fn needs_of(&self, node: &str) -> Vec<GpuHealth> {
        let all = self.gpu_health.borrow();
        let all = all.as_deref().unwrap_or_default();
        let own = &all[all.partition_point(|need| need.node.as_str() < node)..];
        own.iter().take_while(|need| need.node == node).cloned().collect()
    }

    /// Asks the rules' present state a question.
    pub async fn read<T: Send + 'static>(&self, ask: impl FnOnce(&Engine) -> T + Send + 'static) -> Result<T, Status> {
        if self.troubles.has(Trouble::Replaying) {
            return Err(Status::unavailable("stored history is still being replayed; try again shortly"));
        }
        Ok(self.timeline.with(|timeline| ask(timeline.engine())).await)
    }
}

#[derive(Clone)]
struct SharedTimeline(Arc<Mutex<Timeline>>);

impl SharedTimeline {
    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&mut Timeline) -> T + Send + 'static) -> T {
        let timeline = self.0.clone();
        off_the_runtime(move || work(&mut timeline.lock())).await
    }
}
