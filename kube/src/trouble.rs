//! Failures that the next round will try again.

use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, timeout};

const DEADLINE: Duration = Duration::from_secs(30);
const REMINDER: Duration = Duration::from_secs(60);

pub async fn in_time<T, E: Into<anyhow::Error>>(call: impl Future<Output = Result<T, E>>) -> anyhow::Result<T> {
    timeout(DEADLINE, call).await.ok().context("no answer came in time")?.map_err(Into::into)
}

/// Logs one activity's failures, once a minute at most.
pub struct Trouble {
    activity: String,
    logged: Option<Instant>,
}

impl Trouble {
    pub fn new(activity: impl Into<String>) -> Self {
        Self { activity: activity.into(), logged: None }
    }

    pub fn note<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        if self.logged.is_none_or(|logged| logged.elapsed() > REMINDER) {
            self.logged = Some(Instant::now());
            tracing::warn!("cannot {}: {}", self.activity, error.root_cause());
        }
        None
    }
}
