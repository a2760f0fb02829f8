//! Keeps an engine true to history that arrives late, twice or revised.
//!
//! It holds recent events and some earlier states of the engine. A change to the past restores the last state before
//! it and replays from there. What is older than the events held is [`TooLate`], and the caller reads it from its
//! store into [`Timeline::rewound`].

use std::{
    ops::{Bound, RangeBounds},
    sync::Arc,
    time::Duration,
};

use faultline_proto::Time;

use crate::{
    checkpoint::Checkpoint,
    engine::Engine,
    log::{Key, Log, Record},
    span::days,
};

/// How far back the checkpoints reach.
pub(crate) const REACH: Duration = days(7);
/// An event this far ahead of the clock is taken at once, as clocks differ. A later one waits for its time.
const AHEAD: Duration = Duration::from_mins(1);
const CHECKPOINTS: usize = 12;
/// Cloning the engine costs about as much as replaying two events for each node, and at least this many.
const LEAST_EVENTS_APART: usize = 1000;
const MOST_BYTES: usize = 96 << 20;
pub(crate) const INSTANT: Duration = Duration::from_micros(1);
const DAWN: Time = Time::from_seconds(0);

/// An event from before those that the timeline holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TooLate(pub Time);

pub struct Timeline {
    /// Complete from `floor` on, which is the time of a checkpoint.
    log: Log,
    floor: Time,
    most_bytes: usize,
    /// Oldest first, and never empty.
    checkpoints: Vec<Checkpoint>,
    engine: Engine,
    applied: usize,
    /// Where the events that the engine has not seen begin.
    next: Bound<Key>,
    /// The earliest change to what the engine has already passed.
    changed: Option<Time>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self::with_memory(MOST_BYTES)
    }
}

/// It needs all events from the checkpoint's time on.
impl From<Checkpoint> for Timeline {
    fn from(checkpoint: Checkpoint) -> Self {
        Self::resumed(vec![checkpoint], MOST_BYTES)
    }
}

impl Timeline {
    /// A timeline that holds about this many bytes of events.
    pub fn with_memory(most_bytes: usize) -> Self {
        Self::from_the_start(&[], most_bytes)
    }

    /// A timeline whose version test takes these labels as attributes too.
    pub fn testing(labels: &[String]) -> Self {
        Self::from_the_start(labels, MOST_BYTES)
    }

    fn from_the_start(labels: &[String], most_bytes: usize) -> Self {
        Self::resumed(
            vec![Checkpoint { time: DAWN, applied: 0, engine: Arc::new(Engine::testing(labels)) }],
            most_bytes,
        )
    }

    /// A timeline that stands at or before `time`. It needs all events from its [`Self::floor`] on.
    pub fn rewound(&self, time: Time) -> Self {
        match self.checkpoints.partition_point(|checkpoint| checkpoint.time <= time) {
            0 => Self::from_the_start(self.engine.tested_labels(), self.most_bytes),
            count => Self::resumed(self.checkpoints[..count].to_vec(), self.most_bytes),
        }
    }

    fn resumed(checkpoints: Vec<Checkpoint>, most_bytes: usize) -> Self {
        let Checkpoint { time: floor, applied, engine } = checkpoints[checkpoints.len() - 1].clone();
        let (engine, next) = (Arc::unwrap_or_clone(engine), Bound::Included(Key::first_at(floor)));
        Self { log: Log::default(), floor, most_bytes, checkpoints, engine, applied, next, changed: None }
    }

    /// The latest state that it holds from no later than `time`, as of the last advance.
    pub fn checkpoint(&self, time: Time) -> Option<Checkpoint> {
        self.checkpoints.iter().rfind(|checkpoint| checkpoint.time <= time).cloned()
    }

    /// The earliest time that it can take.
    pub fn floor(&self) -> Time {
        self.floor
    }

    /// The state as of the last advance.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn insert(&mut self, record: Record) -> Result<(), TooLate> {
        if record.time() < self.floor {
            return Err(TooLate(record.time()));
        }
        if let Some(key) = self.log.insert(record)
            && (!self.unseen().contains(&key) || key.time() < self.engine.now())
        {
            self.changed = Some(self.changed.map_or(key.time(), |changed| changed.min(key.time())));
        }
        Ok(())
    }

    /// Takes the events that the timeline which this one replaces had been given meanwhile.
    pub fn absorb(&mut self, replaced: Self) {
        replaced.log.into_records().for_each(|record| self.insert(record).unwrap_or_default());
    }

    /// Brings the engine up to the present. It says whether anything happened.
    pub fn advance(&mut self, now: Time) -> bool {
        self.run(now + AHEAD, now)
    }

    /// Brings the engine up to just before a time, from which more events are yet to be inserted.
    pub fn advance_before(&mut self, time: Time) {
        self.run(time - INSTANT, time - INSTANT);
    }

    fn unseen(&self) -> impl RangeBounds<Key> + use<> {
        (self.next, Bound::Unbounded)
    }

    fn run(&mut self, last_event: Time, now: Time) -> bool {
        let is_replay = self.changed.take().inspect(|&changed| self.restore(changed)).is_some();
        let before = self.applied;
        let mut previous = self.engine.now();
        let due: Vec<&Record> = self.log.range(self.unseen()).take_while(|it| it.time() <= last_event).collect();
        for (to_go, record) in (1..=due.len()).rev().zip(due) {
            let time = record.time();
            // Late data is mostly just a little late, so the checkpoints crowd toward the end.
            let apart = (2 * self.engine.nodes()).max(LEAST_EVENTS_APART).max(to_go);
            if time > previous && self.applied >= self.checkpoints[self.checkpoints.len() - 1].applied + apart {
                self.engine.take_changes();
                self.checkpoints.push(Checkpoint {
                    time,
                    applied: self.applied,
                    engine: Arc::new(self.engine.clone()),
                });
                thin(&mut self.checkpoints, self.floor);
            }
            self.engine.apply(&record.event());
            (previous, self.applied, self.next) = (time, self.applied + 1, Bound::Excluded(record.key()));
        }
        let is_due = self.engine.deadline().is_some_and(|deadline| deadline <= now);
        self.engine.advance(now);
        self.engine.take_changes();
        self.trim(now);
        is_replay || is_due || before != self.applied
    }

    fn restore(&mut self, changed: Time) {
        self.checkpoints.retain(|checkpoint| checkpoint.time <= changed);
        let Checkpoint { time, applied, engine } = &self.checkpoints[self.checkpoints.len() - 1];
        (self.engine, self.applied) = (Engine::clone(engine), *applied);
        self.next = Bound::Included(Key::first_at(*time));
    }

    fn trim(&mut self, now: Time) {
        // While there is little history, all of it is kept, and nothing is ever too late.
        while self.checkpoints.get(1).is_some_and(|second| second.time + REACH <= now)
            && (self.checkpoints[0].time < self.floor || self.log.bytes() > self.most_bytes / 8)
        {
            self.checkpoints.remove(0);
            self.raise_floor(self.checkpoints[0].time);
        }
        while self.log.bytes() > self.most_bytes {
            if let Some(next) = self.checkpoints.iter().find(|checkpoint| checkpoint.time > self.floor) {
                self.raise_floor(next.time);
            } else if self.applied > self.checkpoints[self.checkpoints.len() - 1].applied {
                let (time, engine) = (self.engine.now() + INSTANT, Arc::new(self.engine.clone()));
                self.checkpoints.push(Checkpoint { time, applied: self.applied, engine });
                self.raise_floor(time);
                thin(&mut self.checkpoints, self.floor);
            } else {
                break;
            }
        }
        // What is left waits for its time. The furthest of it goes, to be read from the store again.
        while self.log.bytes() > 2 * self.most_bytes
            && let Some(furthest) = self.log.last_key()
            && furthest.time() > now + AHEAD
        {
            self.log.remove(furthest);
        }
    }

    fn raise_floor(&mut self, time: Time) {
        self.floor = self.floor.max(time);
        let dropped: Vec<Key> = self.log.range(..Key::first_at(self.floor)).map(Record::key).collect();
        dropped.into_iter().for_each(|key| self.log.remove(key));
    }
}

/// Keeps checkpoints dense near the present and sparse in the past, so that a replay is never much longer than
/// the lateness that caused it. The oldest, the newest and the one at the floor stay.
fn thin(checkpoints: &mut Vec<Checkpoint>, floor: Time) {
    if checkpoints.len() <= CHECKPOINTS {
        return;
    }
    let newest = checkpoints[checkpoints.len() - 1].applied;
    let gap_left = |index: usize| {
        let (before, after) = (checkpoints[index - 1].applied, checkpoints[index + 1].applied);
        (after - before) as f64 / (newest - after + LEAST_EVENTS_APART) as f64
    };
    let removable = (1..checkpoints.len() - 1).filter(|&index| checkpoints[index].time != floor);
    if let Some(index) = removable.min_by(|&a, &b| gap_left(a).total_cmp(&gap_left(b))) {
        checkpoints.remove(index);
    }
}
