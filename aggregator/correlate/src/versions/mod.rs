//! The version test: whether a driver, a kernel, a firmware or a batch is behind some faults.
//! `docs/rollouts.md` describes it.

mod cases;
mod cells;
mod confounding;
mod contest;
mod episodes;
mod evidence;
mod gaps;
mod gate;
mod judge;
mod neighbours;
mod notices;
mod placebo;
mod plan;
mod standing;
mod stats;
mod takeover;
mod tally;
mod text;

use cases::Cases;
use cells::Cells;
use episodes::Episodes;
use faultline_model::attributes::DRIVER;
use faultline_proto::{Fault, Time};
use judge::Judge;
use notices::Notices;
use serde::{Deserialize, Serialize};
pub use standing::{CompareError, DEFAULT_RATIO, Findings};
pub use stats::rate_per_thousand;
use takeover::Takeovers;
use tally::Record;
pub use text::{ratio_in_words, rounded_up};

use crate::{
    alerts::Alerts,
    census::{Census, GroupId, Topic},
    conviction::{Conviction, Convictions},
    fleet::Fleet,
    sighting::Sighting,
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Versions {
    episodes: Episodes,
    cells: Cells,
    takeovers: Takeovers,
    cases: Cases,
    notices: Notices,
    /// These follow from the cases and notices, and are asked for at every event.
    convictions: Convictions,
    deadline: Option<Time>,
}

impl Versions {
    /// Takes the groups that a node has joined or left, which the census already reflects.
    pub fn groups_changed(&mut self, groups: &[GroupId], census: &Census, now: Time) {
        for &group in groups {
            self.takeovers.review(group, census, &self.episodes, now);
            if census.values[census.groups[group].value].vacated.is_some() {
                self.cells.prune(census.groups[group].value);
            }
        }
        self.schedule(census);
    }

    /// Takes the cause of an incident, which the census has not noted yet.
    pub fn observe(&mut self, seen: &Sighting, census: &Census, fleet: &Fleet, alerts: &mut Alerts) {
        let mut struck = Vec::new();
        for topic in Topic::of(seen.kind) {
            let Some(episode) = self.episodes.consider(topic, seen, census) else {
                // Only an episode of its own kind can be one of several kinds together.
                if topic.kind().is_some() { return } else { continue }
            };
            self.cells.weigh(topic, seen.time, episode, census);
            self.takeovers.count(topic, episode, census);
            self.cases.note_episode(topic, seen.time);
            struck.extend(episode.values().map(|value| (value, topic, episode.model)));
        }
        let mut judge = self.judge(census, fleet, alerts);
        struck.into_iter().for_each(|(value, topic, model)| judge.judge(value, topic, model));
        judge.rewrite();
        self.conclude(census);
    }

    pub fn convictions(&self) -> &Convictions {
        &self.convictions
    }

    /// What stands convicted of a fault, by the values that its node had then.
    pub fn conviction_of(&self, fault: &Fault, census: &Census, fleet: &Fleet) -> Option<&Conviction> {
        let id = fleet.id(&fault.node);
        let had = |name: &str| {
            if name == DRIVER && !fault.driver_version.is_empty() {
                return Some(fault.driver_version.as_str());
            }
            let charged = self.cases.0.keys().filter(|&&value| *census.attribute_of(value).name == *name);
            let mut values = charged.map(|&value| &census.values[value]);
            values.find(|value| id.is_some_and(|id| value.was_on(id, fault.at()))).map(|value| &*value.text)
        };
        self.convictions.against(fault.vendor(), fault.kind(), had)
    }

    /// For questions about it as of `now`.
    pub fn findings<'a>(&'a self, census: &'a Census, fleet: &'a Fleet, now: Time) -> Findings<'a> {
        let record = Record { episodes: &self.episodes, census, fleet, now };
        Findings { record, cells: &self.cells, cases: &self.cases, notices: &self.notices }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    pub fn wake(&mut self, census: &Census, fleet: &Fleet, alerts: &mut Alerts) {
        self.judge(census, fleet, alerts).rewrite();
        let record = Record { episodes: &self.episodes, census, fleet, now: alerts.now() };
        for value in self.cases.review(record, alerts) {
            self.cells.reset(value, record.now);
        }
        self.notices.review(census, alerts);
        self.conclude(census);
    }

    fn judge<'a>(&'a mut self, census: &'a Census, fleet: &'a Fleet, alerts: &'a mut Alerts) -> Judge<'a> {
        let Self { episodes, cells, takeovers, cases, notices, .. } = self;
        Judge {
            record: Record { episodes, census, fleet, now: alerts.now() },
            takeovers,
            cells,
            cases,
            notices,
            alerts,
        }
    }

    fn conclude(&mut self, census: &Census) {
        self.convictions = self.cases.convictions(census);
        self.schedule(census);
    }

    fn schedule(&mut self, census: &Census) {
        self.deadline = self.cases.deadline(census).into_iter().chain(self.notices.deadline(census)).min();
    }
}
