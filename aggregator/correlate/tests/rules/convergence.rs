//! Live evaluation, restarts, late and repeated delivery and `backtest` reach the same alerts.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use faultline_correlate::{
    Checkpoint, Engine, Record, Replay, Timeline, TooLate, history::History, simulate::Scenario,
};
use faultline_model::Trusted;
use faultline_proto::{Alert, Event, Kind, Maintenance, NodeState, Silence, Source, Time};

use crate::story::{DAY, at};

/// An aggregator without its network: a store, and a timeline that falls back on it.
struct Aggregator {
    store: Vec<Event>,
    timeline: Timeline,
    gap: Option<Time>,
    rebuilds: usize,
}

impl Aggregator {
    fn new(memory: usize) -> Self {
        Self { store: Vec::new(), timeline: Timeline::with_memory(memory), gap: None, rebuilds: 0 }
    }

    fn deliver(&mut self, event: &Event) {
        self.store.push(event.clone());
        if let Err(TooLate(time)) = self.timeline.insert(Record::slim(event.clone())) {
            self.gap = Some(self.gap.map_or(time, |gap| gap.min(time)));
        }
    }

    fn rebuild(&mut self, from: Time) {
        self.timeline = self.timeline.rewound(from);
        let floor = self.timeline.floor();
        let stored: History = self.store.iter().filter(|event| event.at() >= floor).cloned().collect();
        for (index, event) in stored.events().enumerate() {
            if index % 100 == 0 {
                self.timeline.advance_before(event.at());
            }
            self.timeline.insert(Record::slim(event)).unwrap();
        }
        self.rebuilds += 1;
    }

    fn settle(&mut self, now: Time) -> Vec<Alert> {
        if let Some(gap) = self.gap.take() {
            self.rebuild(gap);
        }
        self.timeline.advance(now);
        alerts(self.timeline.engine())
    }
}

fn alerts(engine: &Engine) -> Vec<Alert> {
    engine.alerts().map(|alert| Alert::clone(alert)).collect()
}

/// A regression, with silences, maintenance and broken GPUs mixed in. Oldest first.
fn eventful_history(random: &mut Rng) -> Vec<Event> {
    let mut events = Scenario::named("novel").unwrap().events(600, random.u64(..));
    for _ in 0..20 {
        let (hour, node) = (random.f64() * 59.0 * DAY, format!("n{:04}", random.usize(..600)));
        events.push(Event::Silence(Silence { time: Some(at(hour)), node: node.clone(), last_seen: None }));
        let (time, until) = (Some(at(hour + 1.0)), Some(at(hour + 9.0)));
        events.push(Event::Maintenance(Maintenance { time, node, until, ..Default::default() }));
    }
    let mut events: Vec<Event> = events.into_iter().collect::<History>().events().collect();
    for event in &mut events {
        if let Event::Fault(fault) = event {
            fault.set_source(Source::Kernel);
            (fault.revision, fault.reporter) = (2, fault.node.clone());
        }
    }
    events
}

fn expected(events: &[Event]) -> Vec<Alert> {
    let expected = alerts(&events.iter().cloned().collect::<History>().backtest(Some(at(60.0 * DAY))).engine);
    let names: BTreeSet<&str> = expected.iter().map(|alert| alert.name.as_str()).collect();
    for name in ["DriverRegression", "FaultBurst", "GpuNeedsAction", "NodeSilent"] {
        assert!(names.contains(name), "the history should raise {name}");
    }
    expected
}

#[test]
fn live_evaluation_with_a_restart_midway_agrees_with_backtest() {
    let events = eventful_history(&mut Rng::with_seed(1));
    let mut aggregator = Aggregator::new(1 << 20);
    for (index, event) in events.iter().enumerate() {
        aggregator.timeline.advance(event.at() - Duration::from_secs(61));
        aggregator.deliver(event);
        if index == events.len() / 2 {
            aggregator.timeline = Timeline::default();
            aggregator.rebuild(Time::default());
        }
    }
    assert!(aggregator.settle(at(60.0 * DAY)) == expected(&events));
    assert_eq!(aggregator.rebuilds, 1);
}

#[test]
fn a_restart_from_a_saved_checkpoint_agrees_with_backtest() {
    let mut events = eventful_history(&mut Rng::with_seed(4));
    let (time, node, driver_version) = (Some(at(1.0)), "of-no-vendor".into(), "1.0".into());
    events.push(Event::Node(NodeState { time, node, driver_version, ..Default::default() }));
    let mut aggregator = Aggregator::new(64 << 20);
    events.iter().for_each(|event| aggregator.deliver(event));
    let (end, expected) = (at(60.0 * DAY), expected(&events));
    aggregator.settle(end);
    let drivers = aggregator.timeline.engine().versions(end).list(&Default::default());

    let saved = aggregator.timeline.checkpoint(end).unwrap().to_bytes();
    assert!(Checkpoint::from_bytes(&saved[..saved.len() / 2]).is_none());
    let restored = Checkpoint::from_bytes(&saved).unwrap();
    assert!(restored.events() > events.len() / 2);
    aggregator.store.retain(|event| event.at() >= restored.time());
    aggregator.timeline = restored.into();
    aggregator.rebuild(end);
    assert!(aggregator.settle(end) == expected);
    assert!(aggregator.timeline.engine().versions(end).list(&Default::default()) == drivers);
}

#[test]
fn late_repeated_and_revised_delivery_agrees_with_backtest() {
    for (seed, memory) in [(2, 64 << 20), (3, 200 << 10)] {
        let mut random = Rng::with_seed(seed);
        let events = eventful_history(&mut random);
        let mut deliveries = Vec::new();
        for event in &events {
            let mut copies = vec![event.clone(); random.usize(1..3)];
            if let Event::Fault(fault) = event
                && random.usize(..5) == 0
            {
                let mut first_guess = fault.clone();
                first_guess.revision = 1;
                first_guess.set_kind(Kind::GpuHang);
                copies.push(Event::Fault(first_guess));
            }
            for copy in copies {
                let longest = [5, 3600, 12 * 86_400][random.usize(..3)];
                let delay = Duration::from_secs(random.u64(..longest));
                deliveries.push(((event.at() + delay).min(at(60.0 * DAY)), copy));
            }
        }
        deliveries.sort_by_key(|&(time, _)| time);
        let mut aggregator = Aggregator::new(memory);
        for batch in deliveries.chunks(deliveries.len() / 8) {
            batch.iter().for_each(|(_, event)| aggregator.deliver(event));
            aggregator.settle(batch[batch.len() - 1].0);
        }
        assert!(aggregator.settle(at(60.0 * DAY)) == expected(&events), "seed {seed}");
        assert_eq!(aggregator.rebuilds > 0, memory < 1 << 20);
    }
}

#[test]
fn a_revision_can_withdraw_an_alert_and_an_event_from_the_future_waits() {
    let fault = |node: usize, hour: f64, revision: u64, kind: Kind| {
        let (id, node, time) = (node.to_string(), format!("n{node}"), Some(at(hour)));
        Event::Fault(faultline_proto::Fault { id, node, time, revision, kind: kind.into(), ..Default::default() })
    };
    let mut aggregator = Aggregator::new(1 << 20);
    (0..3).for_each(|node| aggregator.deliver(&fault(node, 1.0, 1, Kind::GpuHang)));
    assert_eq!(aggregator.settle(at(0.9)), []);
    assert_eq!(aggregator.settle(at(1.1)).len(), 1);
    aggregator.deliver(&fault(2, 1.05, 2, Kind::GpuLost));
    assert_eq!(aggregator.settle(at(1.2)), []);
}

#[test]
fn a_replay_reaches_the_same_state_with_its_short_cut_and_the_same_needs_without_what_jobs_printed() {
    let mut random = Rng::with_seed(5);
    let mut events: Vec<Event> = eventful_history(&mut random).into_iter().collect::<History>().events().collect();
    for event in events.iter_mut().step_by(3) {
        if let Event::Fault(fault) = event {
            fault.set_source(Source::Job);
        }
    }
    // The store has its own order within an instant.
    random.shuffle(&mut events);
    events.sort_by_key(Event::at);
    let now = events[events.len() - 1].at();
    let replayed = |events: &[Event], is_long| {
        let mut replay = Replay::new(Timeline::default(), now, is_long);
        events.chunks(97).for_each(|chunk| replay.take(chunk.to_vec(), now));
        let mut timeline = replay.finish();
        timeline.advance(now);
        timeline
    };
    let (plain, short) = (replayed(&events, false), replayed(&events, true));
    assert!(short.floor() > plain.floor() && !plain.engine().gpu_health().is_empty());
    assert_eq!(alerts(short.engine()), alerts(plain.engine()));
    assert_eq!(
        short.engine().versions(now).list(&Default::default()),
        plain.engine().versions(now).list(&Default::default())
    );

    let all = events.len();
    events.retain(|event| !matches!(event, Event::Fault(fault) if !fault.trust().is_the_nodes()));
    assert!(events.len() < all);
    assert_eq!(replayed(&events, true).engine().gpu_health(), plain.engine().gpu_health());
}
