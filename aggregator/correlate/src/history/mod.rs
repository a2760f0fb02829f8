//! History as JSON Lines.

pub mod check;
mod complete;
mod line;
mod read;

use std::{collections::HashMap, io::BufRead, sync::Arc};

pub use complete::complete_fault;
use faultline_proto::{Alert, Event, Incident, NodeState, Time};
pub use read::{ReadError, read_events, unpacked};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    conviction::Convictions,
    engine::Engine,
    incidents::{self, Collector, Judged},
    log::{Key, Log, Record},
    silence::GATHERING,
    verdict::Records,
};

/// They are sorted in memory.
const MOST_EVENTS: usize = 20_000_000;
const MOST_BYTES: u64 = 16 << 30;

/// Events that were given in any order, held in the order in which the rules see them.
#[derive(Debug, Default)]
pub struct History {
    /// The labels that a backtest takes as attributes, beyond the usual ones.
    pub tested_labels: Vec<String>,
    log: Log,
    /// Each node's line for each instant, as the later of two replaces the earlier.
    node_lines: HashMap<(u64, Time), Key>,
    /// Repeats included.
    added: usize,
}

impl History {
    /// Adds every line of a file, which may be gzipped.
    pub fn read(&mut self, input: impl BufRead) -> Result<(), ReadError> {
        read_events(unpacked(input)?, |event| self.add(event))
    }

    /// Adds an event from outside, if there is room.
    pub fn add(&mut self, event: Event) -> Result<(), String> {
        self.added += 1;
        if self.added > MOST_EVENTS || self.log.bytes() as u64 > MOST_BYTES {
            return Err("it is past the limit of 20 million events or 16 GiB; take a shorter period at a time".into());
        }
        self.push(event);
        Ok(())
    }

    pub fn push(&mut self, mut event: Event) {
        let node_line = match &mut event {
            Event::Fault(fault) => {
                complete::identify(fault);
                None
            }
            Event::Node(state) => Some((xxh3_64(state.node.as_bytes()), state.at())),
            _ => None,
        };
        let record = Record::whole(event);
        if let Some(earlier) = node_line.and_then(|line| self.node_lines.insert(line, record.key())) {
            self.log.remove(earlier);
        }
        self.log.insert(record);
    }

    /// The number of distinct events.
    pub fn len(&self) -> usize {
        self.log.len()
    }

    pub fn len_until(&self, end: Time) -> usize {
        self.log.range(..).take_while(|record| record.time() <= end).count()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The times of the first and the last event.
    pub fn span(&self) -> Option<(Time, Time)> {
        Some((self.log.range(..).next()?.time(), self.log.last_key()?.time()))
    }

    /// The events, oldest first. A fault that no agent reported is completed from its kind and its node's line.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        let mut nodes = HashMap::<String, NodeState>::new();
        self.log.range(..).map(Record::event).map(move |mut event| {
            match &mut event {
                Event::Node(state) => {
                    let (gpu_model, driver_version) = (state.gpu_model.clone(), state.driver_version.clone());
                    let line = NodeState { vendor: state.vendor, gpu_model, driver_version, ..NodeState::default() };
                    nodes.insert(state.node.clone(), line);
                }
                Event::Fault(fault) if fault.reporter.is_empty() => complete_fault(fault, nodes.get(&fault.node)),
                _ => {}
            }
            event
        })
    }

    /// Puts the history through the rules as far as `until`, or to its end, and gives each alert's changes of state.
    pub fn backtest(&self, until: Option<Time>) -> Backtest {
        let mut engine = Engine::testing(&self.tested_labels);
        self.events_until(until).for_each(|event| engine.apply(&event));
        // An outage on the last line is still being gathered.
        let end = until.unwrap_or(engine.now() + GATHERING);
        engine.advance(end);
        Backtest { changes: engine.take_changes(), engine, end }
    }

    /// The verdict on each attempt, as of `until` or the last event, with what a backtest that far has convicted.
    pub fn verdicts(&self, convictions: &Convictions, until: Option<Time>) -> Vec<Judged> {
        let now = until.or(self.span().map(|(_, last)| last)).unwrap_or_default();
        Records::from_iter(self.events_until(until)).verdicts(convictions, now)
    }

    /// The incidents, oldest first.
    pub fn incidents(&self, verdicts: &[Judged], convictions: &Convictions, until: Option<Time>) -> Vec<Incident> {
        let mut collector = Collector::new(verdicts);
        for event in self.events_until(until) {
            if let Event::Fault(fault) = event {
                collector.observe(&fault);
            }
        }
        let mut incidents = collector.finish();
        incidents::place(&mut incidents, self.events_until(until).filter(Event::is_for_the_rules), convictions);
        incidents
    }

    fn events_until(&self, until: Option<Time>) -> impl Iterator<Item = Event> {
        self.events().take_while(move |event| until.is_none_or(|until| event.at() <= until))
    }
}

impl FromIterator<Event> for History {
    fn from_iter<T: IntoIterator<Item = Event>>(events: T) -> Self {
        let mut history = Self::default();
        events.into_iter().for_each(|event| history.push(event));
        history
    }
}

pub struct Backtest {
    /// Each alert as it was when it fired, changed severity or resolved, oldest first.
    pub changes: Vec<Arc<Alert>>,
    /// The state at `end`.
    pub engine: Engine,
    pub end: Time,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_that_passes_the_limit_is_refused_even_as_a_repeat() {
        let line = "{\"type\":\"retire\",\"time\":\"2026-01-01T00:00:00Z\",\"node\":\"n1\"}\n";
        let mut history = History { added: MOST_EVENTS - 2, ..History::default() };
        let refusal = history.read(line.repeat(5).as_bytes()).unwrap_err().to_string();
        assert!(refusal.starts_with("line 3: it is past the limit of 20 million events"), "{refusal}");
    }
}
