//! Keeps the stored verdicts and incidents true to stored history.
//!
//! Both only follow from history, so nothing here needs to survive a crash. One task takes what has changed, reads
//! what that can affect, puts it through the pure rules, and writes what came out differently. Once a minute it notes
//! in the store how far it has come, and a start takes up whatever was stored after that.

mod announcement;
mod changes;
mod incidents;
mod load;
mod task;
mod verdicts;

use std::{collections::HashMap, sync::Arc, time::Duration};

use faultline_proto::{Ending, Event, Fault, JobPresence, Time};
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::registry::Registry;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

pub use self::load::Sources;
use self::{changes::Changes, task::Task};
use crate::{evaluate::Evaluator, notify::Notifier, tasks::Tasks};

/// Lists say that they are incomplete once a change has waited this long.
const BEHIND: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Judge(Arc<Shared>);

struct Shared {
    waiting: Mutex<Waiting>,
    /// Someone waits, so the task is not to rest.
    hurry: Notify,
    /// The number of the last round that ended.
    done: watch::Sender<u64>,
}

#[derive(Default)]
struct Waiting {
    changes: Changes,
    /// When to look again at each job whose verdict has not settled.
    reviews: HashMap<String, Time>,
    /// The number of the last round that began.
    round: u64,
    /// When the oldest change came that no round has taken, and the oldest that one is working on.
    since: [Option<Instant>; 2],
}

impl Judge {
    pub fn start(
        sources: Sources,
        evaluator: Evaluator,
        notifier: Notifier,
        metrics: &mut Registry,
        tasks: &Tasks,
    ) -> Self {
        let waiting = Mutex::new(Waiting { since: [Some(Instant::now()), None], ..Waiting::default() });
        let shared = Arc::new(Shared { waiting, hurry: Notify::new(), done: watch::Sender::new(0) });
        tasks.spawn_until_stopped(Task::new(shared.clone(), sources, evaluator, notifier, metrics).run());
        Self(shared)
    }

    /// Takes note of records that are now durable.
    pub fn notice(&self, faults: &[Fault], events: &[Event], stays: &[JobPresence], endings: &[Ending]) {
        let waiting = &mut *self.0.waiting();
        faults.iter().for_each(|fault| waiting.changes.add_fault(fault));
        events.iter().for_each(|event| waiting.changes.add_event(event.node(), event.at()));
        endings.iter().filter_map(|ending| ending.job.as_ref()).for_each(|job| waiting.changes.add_job(&job.id));
        // Each heartbeat extends the stays of every running job, and those have their reviews.
        let jobs = stays.iter().filter_map(|stay| stay.job.as_ref());
        jobs.filter(|job| !waiting.reviews.contains_key(&job.id)).for_each(|job| waiting.changes.add_job(&job.id));
        if !waiting.changes.is_empty() {
            waiting.since[0].get_or_insert_with(Instant::now);
        }
    }

    /// Waits until all that it has been told of is reflected, and says whether that came in time.
    pub async fn catch_up(&self, patience: Duration) -> bool {
        let round = {
            let waiting = self.0.waiting();
            waiting.round + u64::from(waiting.since[0].is_some())
        };
        let mut done = self.0.done.subscribe();
        if *done.borrow() < round {
            self.0.hurry.notify_one();
        }
        tokio::time::timeout(patience, done.wait_for(|done| *done >= round)).await.is_ok()
    }

    /// Waits a while for that, and for what the version test has found by now.
    pub async fn settle(&self) {
        self.0.waiting().since[0].get_or_insert_with(Instant::now);
        self.catch_up(BEHIND).await;
    }

    pub fn is_behind(&self) -> bool {
        self.0.waiting().since.iter().flatten().any(|since| since.elapsed() > BEHIND)
    }
}

impl Shared {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock()
    }
}
