//! Turns a node's long quiet into history.

use std::time::Duration;

use faultline_proto::{Time, limits};
use tokio::time::{Instant, sleep};

use super::{batch::Batch, writer::Writer};
use crate::{roster::Roster, store::Store};

/// Quiet means nothing while the aggregator itself cannot listen or store, so each such spell, like a start,
/// gives every node `patience` anew.
pub(crate) async fn watch_for_silence(store: Store, roster: Roster, writer: Writer, patience: Duration) {
    let interval = (patience / 4).min(Duration::from_secs(5));
    let mut listening_since = Instant::now();
    loop {
        let asleep_at = Instant::now();
        sleep(interval).await;
        let was_stalled = asleep_at.elapsed() > interval + patience / 2;
        if was_stalled || store.ping().await.is_err() {
            listening_since = Instant::now();
        }
        if listening_since.elapsed() < patience {
            continue;
        }
        for silences in roster.silences(Time::now(), patience).chunks(limits::BATCH_RECORDS) {
            if let Err(status) = writer.write(Batch { events: silences.to_vec(), ..Batch::default() }).await {
                tracing::warn!("cannot record that nodes are silent: {}", status.message());
            }
        }
    }
}
