//! The agent's threads: whether they move, and whether one has died.

use std::{
    io,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use faultline_host::lock;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// Rises while a loop turns.
#[derive(Clone, Default)]
pub struct Pulse(Arc<AtomicU64>);

impl Pulse {
    pub fn beat(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub struct Workers {
    pub stop: CancellationToken,
    running: TaskTracker,
    last: TaskTracker,
    /// Each pulse, with its count when all were last seen to have risen.
    pulses: Arc<Mutex<Vec<(Pulse, u64)>>>,
    rounds: Arc<AtomicU64>,
    crashed: Arc<Mutex<Option<&'static str>>>,
}

impl Workers {
    pub fn new(stop: CancellationToken) -> Self {
        let (running, last) = Default::default();
        Self { stop, running, last, pulses: Arc::default(), rounds: Arc::default(), crashed: Arc::default() }
    }

    /// Starts a thread whose panic stops the agent, since an agent that went on without it would be blind.
    pub fn spawn(&self, name: &'static str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.spawn_in(&self.running, name, work)
    }

    /// The same for a thread that goes on until the others have ended, and that [`Self::last_ended`] waits for.
    pub fn spawn_last(&self, name: &'static str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.spawn_in(&self.last, name, work)
    }

    fn spawn_in(
        &self,
        group: &TaskTracker,
        name: &'static str,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let running = group.token();
        self.spawn_unawaited(name, move || {
            work();
            drop(running);
        })
    }

    /// The same for a thread that nothing waits for.
    pub fn spawn_unawaited(&self, name: &'static str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let workers = self.clone();
        let guarded = move || {
            if panic::catch_unwind(AssertUnwindSafe(work)).is_err() {
                *lock(&workers.crashed) = Some(name);
                workers.stop.cancel();
            }
        };
        thread::Builder::new().name(name.to_owned()).spawn(guarded).map(drop)
    }

    /// A pulse without which [`Self::progress`] stops.
    pub fn pulse(&self) -> Pulse {
        let pulse = Pulse::default();
        lock(&self.pulses).push((pulse.clone(), 0));
        pulse
    }

    /// Rises once every pulse has beaten again.
    pub fn progress(&self) -> u64 {
        let mut pulses = lock(&self.pulses);
        if pulses.iter().all(|(pulse, seen)| pulse.0.load(Ordering::Relaxed) > *seen) {
            pulses.iter_mut().for_each(|(pulse, seen)| *seen = pulse.0.load(Ordering::Relaxed));
            self.rounds.fetch_add(1, Ordering::Relaxed);
        }
        self.rounds.load(Ordering::Relaxed)
    }

    pub async fn ended(&self) {
        self.running.close();
        self.running.wait().await;
    }

    pub async fn last_ended(&self) {
        self.last.close();
        self.last.wait().await;
    }

    /// The thread that panicked, if any did.
    pub fn crashed(&self) -> Option<&'static str> {
        *lock(&self.crashed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_stops_the_agent_and_names_its_thread() {
        let workers = Workers::new(CancellationToken::new());
        workers.spawn_unawaited("journal", || panic!("a bug")).unwrap();
        workers.stop.cancelled().await;
        assert_eq!(workers.crashed(), Some("journal"));
    }

    #[test]
    fn progress_stops_when_any_one_loop_does() {
        let workers = Workers::new(CancellationToken::new());
        let (fast, slow) = (workers.pulse(), workers.pulse());
        (0..100).for_each(|_| fast.beat());
        slow.beat();
        assert_eq!(workers.progress(), 1);
        fast.beat();
        assert_eq!(workers.progress(), 1);
        slow.beat();
        assert_eq!(workers.progress(), 2);
    }
}
