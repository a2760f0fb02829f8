//! The aggregator's background tasks, and their end.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::task::JoinError;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// Tasks that stop together. Shutdown waits for each of them, up to a deadline.
#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
    crashed: CancellationToken,
}

impl Tasks {
    /// Starts a task that watches [`Self::stopping`] and then finishes its work.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let crashed = self.crashed();
        self.tracker
            .spawn(AssertUnwindSafe(task).catch_unwind().map(move |end| end.unwrap_or_else(|_| crashed.cancel())));
    }

    /// Starts a task that is simply dropped at shutdown.
    pub fn spawn_until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(self.stopping().run_until_cancelled_owned(task).map(drop));
    }

    pub fn stopping(&self) -> CancellationToken {
        self.stop.clone()
    }

    /// Cancelled when one of the tasks panics.
    pub fn crashed(&self) -> CancellationToken {
        self.crashed.clone()
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// Runs long work where it holds up no other task.
pub async fn off_the_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

/// A spawned task's value. Its panic goes on in the caller.
pub async fn joined<T>(task: impl Future<Output = Result<T, JoinError>>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_a_crash_and_an_end_is_not() {
        for panics in [false, true] {
            let tasks = Tasks::default();
            tasks.spawn(off_the_runtime(move || assert!(!panics)));
            tasks.stop().await;
            assert_eq!(tasks.crashed().is_cancelled(), panics);
        }
    }
}
