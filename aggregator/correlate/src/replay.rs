//! Reads stored history, in order of time and each event once, into a timeline.

use faultline_proto::{Event, Time};

use crate::{
    checkpoint::Checkpoint,
    engine::Engine,
    log::{Key, Record},
    timeline::{INSTANT, REACH, Timeline},
};

pub struct Replay {
    timeline: Timeline,
    distant: Option<DistantPast>,
}

/// A timeline would pack, sort and unpack these events only to drop them, so they go straight to an engine.
struct DistantPast {
    engine: Engine,
    applied: usize,
    end: Time,
    /// The latest instant's events, of which more may come.
    instant: Vec<Event>,
}

impl Replay {
    /// `timeline` is new or rewound. A short history is better kept whole, as nothing is then ever too late.
    pub fn new(timeline: Timeline, now: Time, is_long: bool) -> Self {
        let (start, end) = (timeline.checkpoint(timeline.floor()), now - REACH);
        let distant = start.filter(|start| is_long && start.time < end).map(|start| DistantPast {
            engine: Engine::clone(&start.engine),
            applied: start.applied,
            end,
            instant: Vec::new(),
        });
        Self { timeline, distant }
    }

    /// Those from before the timeline's floor are passed over, as its checkpoint has them.
    pub fn take(&mut self, events: Vec<Event>, now: Time) {
        let reached = events.last().map(|event| event.at().min(now));
        for event in events {
            match &mut self.distant {
                _ if event.at() < self.timeline.floor() => {}
                Some(distant) if event.at() < distant.end => distant.take(event),
                _ => {
                    self.leave_distant_past();
                    self.timeline.insert(Record::slim(event)).unwrap_or_default();
                }
            }
        }
        match (&mut self.distant, reached) {
            (Some(distant), _) => drop(distant.engine.take_changes()),
            (None, Some(time)) => self.timeline.advance_before(time),
            (None, None) => {}
        }
    }

    pub fn finish(mut self) -> Timeline {
        self.leave_distant_past();
        self.timeline
    }

    fn leave_distant_past(&mut self) {
        let Some(mut distant) = self.distant.take() else { return };
        distant.apply_instant();
        let DistantPast { mut engine, applied, end, .. } = distant;
        engine.advance(end - INSTANT);
        engine.take_changes();
        self.timeline = Checkpoint { time: end, applied, engine: engine.into() }.into();
    }
}

impl DistantPast {
    fn take(&mut self, event: Event) {
        if self.instant.first().is_some_and(|first| first.at().micros() != event.at().micros()) {
            self.apply_instant();
        }
        self.instant.push(event);
    }

    fn apply_instant(&mut self) {
        self.instant.sort_by_cached_key(Key::of);
        self.applied += self.instant.len();
        self.instant.drain(..).for_each(|event| self.engine.apply(&event));
    }
}
