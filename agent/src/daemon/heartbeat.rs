//! Reports the node's state, at each change and at each heartbeat.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use faultline_model::needs::Input;
use faultline_proto::{NodeState, Time};

use crate::{
    delivery::{outbox::state_record, uplink},
    pipeline::Pipeline,
    sources::{files::Files, host::HostWatcher, processes::Processes},
    workers::Pulse,
};

/// The least time between two states, however often things change.
const SPACING: Duration = Duration::from_millis(250);
/// How often it looks for what cannot report itself: a stuck mount, scan, adapter or spool.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub struct Heartbeat {
    pub pipeline: Arc<Pipeline>,
    pub files: Arc<Files>,
    pub processes: Arc<Processes>,
    pub host: Arc<HostWatcher>,
    pub interval: Duration,
}

impl Heartbeat {
    /// Returns once the pipeline has closed and the last state is spooled.
    pub fn run(self, pulse: &Pulse) {
        let (mut due, mut version, mut spooled) = (Instant::now(), 0, NodeState::default());
        loop {
            // At start-up this gives the sources a moment to say how they are.
            self.pipeline.sleep(SPACING.min(self.interval), |_| false);
            let pause = due.saturating_duration_since(Instant::now()).min(CHECK_INTERVAL);
            let wanted = &self.pipeline.state_is_wanted;
            self.pipeline.sleep(pause, |node| node.version() != version || wanted.load(Ordering::Relaxed));
            let is_last = self.pipeline.is_closed();
            version = self.check_sources();
            let mut state = NodeState { offline: is_last && self.pipeline.ephemeral, ..self.pipeline.state() };
            // That is for `doctor`. By the time that the aggregator could hear of a broken uplink, it is mended.
            state.sources.retain(|source| source.name != uplink::SOURCE);
            let changed = standing(&state) != spooled;
            if wanted.swap(false, Ordering::Relaxed) || changed || is_last || Instant::now() >= due {
                (due, spooled) = (Instant::now() + self.interval, standing(&state));
                self.pipeline.outbox.commit(vec![state_record(state, changed)], Vec::new());
            }
            if is_last {
                return;
            }
            pulse.beat();
        }
    }

    /// Gives the node's version afterwards.
    fn check_sources(&self) -> u64 {
        let statuses = [Some(self.files.status()), self.processes.stuck(), self.host.stuck()];
        let mut node = self.pipeline.node();
        statuses.into_iter().flatten().for_each(|status| node.set_source(status));
        node.apply(Input::Clock(Time::now()));
        node.version()
    }
}

/// A state without its times. A need that merely recurs is no news, and any other change raises its list's version.
fn standing(state: &NodeState) -> NodeState {
    let mut state = NodeState { time: None, ..state.clone() };
    state.needs.iter_mut().flat_map(|list| list.times_mut()).for_each(|time| *time = None);
    state
}
