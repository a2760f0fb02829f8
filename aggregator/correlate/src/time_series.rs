//! A bounded list in time order, whose clones share all but its newest part.

use std::{collections::VecDeque, sync::Arc};

use faultline_proto::Time;
use serde::{Deserialize, Serialize};

const CHUNK: usize = 256;

/// It keeps at least the latest `KEPT` items.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TimeSeries<T, const KEPT: usize = 40_000> {
    /// None is empty.
    chunks: VecDeque<Arc<Vec<(Time, T)>>>,
}

impl<T, const KEPT: usize> Default for TimeSeries<T, KEPT> {
    fn default() -> Self {
        Self { chunks: VecDeque::new() }
    }
}

impl<T: Clone, const KEPT: usize> TimeSeries<T, KEPT> {
    pub fn push(&mut self, time: Time, item: T) {
        match self.chunks.back_mut().filter(|chunk| chunk.len() < CHUNK) {
            Some(chunk) => Arc::make_mut(chunk).push((time, item)),
            None => self.chunks.push_back(Arc::new(vec![(time, item)])),
        }
        if self.chunks.len() > KEPT.div_ceil(CHUNK) + 1 {
            self.chunks.pop_front();
        }
    }

    /// Drops most of what is before `time`.
    pub fn forget_before(&mut self, time: Time) {
        while self.chunks.front().is_some_and(|chunk| chunk[chunk.len() - 1].0 < time) {
            self.chunks.pop_front();
        }
    }

    /// From when it has dropped nothing for lack of room.
    pub fn complete_since(&self) -> Time {
        if self.chunks.len() > KEPT.div_ceil(CHUNK) { self.chunks[0][0].0 } else { Time::default() }
    }

    /// The items from `start` on, oldest first.
    pub fn since(&self, start: Time) -> impl Iterator<Item = (Time, &T)> {
        let first = self.chunks.partition_point(|chunk| chunk[chunk.len() - 1].0 < start);
        let chunks = self.chunks.range(first..);
        let items = chunks.flat_map(move |chunk| &chunk[chunk.partition_point(|&(time, _)| time < start)..]);
        items.map(|(time, item)| (*time, item))
    }

    /// The latest item that is not after `time`.
    pub fn at(&self, time: Time) -> Option<(Time, &T)> {
        let chunk = &self.chunks[self.chunks.partition_point(|chunk| chunk[0].0 <= time).checked_sub(1)?];
        let (time, item) = &chunk[chunk.partition_point(|&(at, _)| at <= time) - 1];
        Some((*time, item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_items_across_chunks_and_forgets_the_oldest() {
        let mut series = TimeSeries::<_, 1000>::default();
        (0..5000).for_each(|second| series.push(Time::from_seconds(second * 2), second));
        assert_eq!(series.since(Time::from_seconds(8001)).count(), 999);
        assert_eq!(series.at(Time::from_seconds(8001)).map(|(_, &item)| item), Some(4000));
        assert!(series.since(Time::default()).count() <= 1000 + 2 * CHUNK);
        assert!(series.at(Time::from_seconds(5)).is_none());
    }
}
