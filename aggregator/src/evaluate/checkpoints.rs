//! Saves the rules' state now and then, so that a restart replays only recent history.

use std::time::Duration;

use faultline_correlate::{Checkpoint, Timeline};
use faultline_proto::Time;

use super::Evaluator;
use crate::store::{self, Store};
use crate::tasks::off_the_runtime;

const CHECK_EVERY: Duration = Duration::from_secs(60);
/// Longer than any stored row takes to reach the rules, from any aggregator.
const IN_FLIGHT: Duration = Duration::from_secs(60);
/// Revisions and agents' backlogs seldom reach further back, and each that does spoils the checkpoint.
const LEAST_AGE: Duration = Duration::from_secs(24 * 3600);
/// Fewer are replayed in a moment.
const LEAST_EVENTS_SPARED: u64 = 10_000;

/// A timeline at the saved checkpoint, or else at the start of history.
pub async fn resume(store: &Store, test_labels: &[String]) -> Timeline {
    let saved = store.checkpoint(true).await.unwrap_or_else(|error| {
        tracing::warn!("cannot read the alert rules' checkpoint, so all history is replayed: {error}");
        None
    });
    let checkpoint = off_the_runtime(|| Checkpoint::from_bytes(&saved?.state)).await;
    let Some(checkpoint) = checkpoint.filter(|it| it.tested_labels() == test_labels) else {
        return Timeline::testing(test_labels);
    };
    tracing::info!("the alert rules resume from their checkpoint of {}", checkpoint.time());
    checkpoint.into()
}

pub async fn keep_saved(store: Store, evaluator: Evaluator) {
    evaluator.settle().await;
    loop {
        if let Err(error) = save_if_worthwhile(&store, &evaluator).await {
            tracing::debug!("cannot save the alert rules' checkpoint: {error}");
        }
        tokio::time::sleep(CHECK_EVERY).await;
    }
}

async fn save_if_worthwhile(store: &Store, evaluator: &Evaluator) -> store::Result<()> {
    let latest_before = |time| evaluator.timeline.with(move |timeline| timeline.checkpoint(time));
    let is_better = |checkpoint: &Checkpoint, spared: u64| checkpoint.events() as u64 >= spared + LEAST_EVENTS_SPARED;
    let until = Time::now() - LEAST_AGE;
    if !latest_before(until).await.is_some_and(|checkpoint| is_better(&checkpoint, 0)) {
        return Ok(());
    }
    let spared = store.checkpoint(false).await?.map_or(0, |saved| saved.events);
    let complete_at = store.seconds_ago(IN_FLIGHT).await?;
    let until = store.oldest_stored_since(complete_at, until).await?.unwrap_or(until);
    // Settling can force a rebuild that was resting, so it comes only once there is something to save.
    if !latest_before(until).await.is_some_and(|checkpoint| is_better(&checkpoint, spared)) {
        return Ok(());
    }
    evaluator.settle().await;
    let Some(checkpoint) = latest_before(until).await else { return Ok(()) };
    let (state, checkpoint) = off_the_runtime(|| (checkpoint.to_bytes(), checkpoint)).await;
    store.save_checkpoint(&checkpoint, state, complete_at).await?;
    tracing::info!("saved the alert rules' checkpoint of {}", checkpoint.time());
    Ok(())
}
