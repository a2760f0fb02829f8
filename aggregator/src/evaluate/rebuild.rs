//! Reading history from the store again: when to, and doing it.

use std::time::Duration;

use faultline_correlate::{Replay, Timeline};
use faultline_proto::Time;
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::Instant;

use crate::store::{self, Detail, Scope, Store};
use crate::tasks::off_the_runtime;

const CHUNK: usize = 4096;
/// An import comes in many batches, so a rebuild waits for a pause this long,
const PAUSE: Duration = Duration::from_secs(1);
/// but no longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// Rebuilds for late data rest this many times as long as they work.
const REST: u32 = 9;
/// In case a row of another aggregator was missed, the last week is read again this often,
const REFRESH: Duration = Duration::from_secs(1800);
/// with this much rest.
const REFRESH_REST: u32 = 99;
const REFRESH_REACH: Duration = Duration::from_secs(7 * 24 * 3600);
const RETRY: Duration = Duration::from_secs(3);

/// A history of so many faults takes seconds to replay.
const LONG: u64 = 200_000;

/// Reads into a rewound timeline all that it needs. With `needs_first` it may read only [`Scope::Nodes`], if that is
/// much quicker, and says which it did.
pub async fn rebuild(store: Store, timeline: Timeline, needs_first: bool) -> store::Result<(Timeline, Scope)> {
    let (faults, of_nodes) = store.history_length(timeline.floor()).await?;
    let is_long = faults >= LONG;
    let scope = if needs_first && is_long && of_nodes < faults / 4 { Scope::Nodes } else { Scope::All };
    let since = Some(timeline.floor()).filter(|&floor| floor > Time::default());
    let mut chunks = store.history(since, None, Detail::Slim, scope).try_chunks(CHUNK);
    let mut replay = off_the_runtime(move || Replay::new(timeline, Time::now(), is_long)).await;
    let mut next = chunks.next().await;
    while let Some(events) = next.transpose().map_err(|error| error.1)? {
        let applied = off_the_runtime(move || {
            replay.take(events, Time::now());
            replay
        });
        (replay, next) = tokio::join!(biased; applied, chunks.next());
    }
    Ok((off_the_runtime(|| replay.finish()).await, scope))
}

/// History that the timeline lacks.
#[derive(Debug, Clone, Copy)]
struct Gap {
    from: Time,
    first_noticed: Instant,
    last_noticed: Instant,
}

#[derive(Debug)]
pub struct Schedule {
    gap: Option<Gap>,
    rested: Instant,
    refresh: Instant,
    retry: Option<Instant>,
}

impl Schedule {
    pub fn new(now: Instant) -> Self {
        Self { gap: None, rested: now, refresh: now + REFRESH, retry: None }
    }

    pub fn notice_gap(&mut self, from: Time, now: Instant) {
        let gap = self.gap.get_or_insert(Gap { from, first_noticed: now, last_noticed: now });
        (gap.from, gap.last_noticed) = (gap.from.min(from), now);
    }

    pub fn has_gap(&self) -> bool {
        self.gap.is_some()
    }

    /// The time from which to rebuild, if one should start now. When someone waits, it neither pauses nor rests.
    pub fn take_due(&mut self, now: Instant, is_awaited: bool) -> Option<Time> {
        if self.retry.is_some_and(|retry| now < retry) {
            return None;
        }
        let due = |gap: &Gap| (gap.last_noticed + PAUSE).min(gap.first_noticed + LONGEST_WAIT).max(self.rested);
        match self.gap {
            Some(gap) if is_awaited || due(&gap) <= now => self.gap.take().map(|gap| gap.from),
            None if self.refresh <= now => Some(Time::now() - REFRESH_REACH),
            _ => None,
        }
    }

    pub fn succeeded(&mut self, took: Duration, now: Instant) {
        (self.rested, self.refresh) = (now + took * REST, now + REFRESH.max(took * REFRESH_REST));
        self.retry = None;
    }

    pub fn failed(&mut self, from: Time, now: Instant) {
        self.notice_gap(from, now);
        self.retry = Some(now + RETRY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn a_long_import_is_rebuilt_now_and_then_and_from_its_oldest_event() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start);
        let mut rebuilds = Vec::new();
        for second in 0..70 {
            let now = start + seconds(second);
            schedule.notice_gap(Time::from_seconds(1000 + second as i64), now);
            rebuilds.extend(schedule.take_due(now, false).map(Time::seconds));
        }
        assert_eq!(rebuilds, [1000, 1031]);
        assert_eq!(schedule.take_due(start + seconds(71), false), Some(Time::from_seconds(1062)));
    }

    #[test]
    fn rebuilds_rest_unless_someone_waits_and_a_failure_is_tried_again() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start);
        schedule.succeeded(seconds(10), start);
        schedule.notice_gap(Time::default(), start);
        assert_eq!(schedule.take_due(start + seconds(80), false), None);
        assert_eq!(schedule.take_due(start + seconds(80), true), Some(Time::default()));
        schedule.failed(Time::default(), start + seconds(81));
        assert_eq!(schedule.take_due(start + seconds(82), true), None);
        assert_eq!(schedule.take_due(start + seconds(90), false), Some(Time::default()));
    }
}
