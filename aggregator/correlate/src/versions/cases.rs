//! The charges that stand against values, one for each, and when their alerts resolve.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use faultline_proto::{Kind, Time};
use serde::{Deserialize, Serialize};

use super::{
    contest::Contest,
    tally::{Record, is_rife},
};
use crate::{
    alerts::Alerts,
    census::{Census, Topic, ValueId},
    conviction::{Conviction, Convictions},
    span::days,
};

/// How long a page stays open at least, and how long the lesser alerts stay open with no new evidence.
pub const OPEN_FOR: Duration = days(14);
const RECHECKED: Duration = Duration::from_hours(6);
const RECOVERED_RATIO: f64 = 1.5;
/// How long no node must have had a value for its alerts to close.
const VACANT: Duration = Duration::from_hours(1);
pub const WITHDRAWN: &str = "no node has run this version for an hour";
pub const QUIET: &str = "there has been no new evidence for 14 days";
const UNRIVALLED: &str = "no nodes are left on other versions to compare with, which does not clear it";
const RECOVERED: &str = "its nodes no longer fail notably more than comparable ones";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Charge {
    /// Comparable nodes fail less.
    Regression,
    /// Faults rose after a takeover.
    Suspect,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Case {
    pub charge: Charge,
    /// The alert's label `kind`, and what its ratio is about.
    pub headline: Topic,
    /// All that it is held to cause.
    pub topics: BTreeSet<Topic>,
    /// What cannot be told from it.
    pub also: Vec<ValueId>,
    /// From when its ratio counts.
    pub since: Time,
    /// The alert's summary.
    pub finding: String,
    /// Set while the alert fires. A rollback resolves the alert, and does not clear the value.
    pub alert_id: Option<String>,
    pub review: Time,
    /// How long its ratio must be low for it to be cleared.
    pub probation: Duration,
    /// When the alert's text is to catch up with the episodes, and how long it may lag next time.
    pub rewrite: Option<Time>,
    pub lag: Duration,
}

impl Case {
    pub fn is_open(&self, charge: Charge) -> bool {
        self.charge == charge && self.alert_id.is_some()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cases(pub BTreeMap<ValueId, Case>);

impl Cases {
    /// The case that names a value, or else one that cannot tell it from the value that it names.
    pub fn against(&self, value: ValueId) -> Option<(ValueId, &Case)> {
        let own = self.0.get_key_value(&value);
        own.or_else(|| self.0.iter().find(|(_, case)| case.also.contains(&value))).map(|(&named, case)| (named, case))
    }

    pub fn convicted(&self) -> impl Iterator<Item = ValueId> {
        self.0.iter().filter(|(_, case)| case.charge == Charge::Regression).map(|(&value, _)| value)
    }

    /// Has the alerts whose figures an episode changes written again.
    pub fn note_episode(&mut self, topic: Topic, now: Time) {
        for case in self.0.values_mut().filter(|case| case.headline == topic && case.alert_id.is_some()) {
            case.rewrite.get_or_insert(now + case.lag);
        }
    }

    /// Drops a charge, and resolves its alert.
    pub fn dismiss(&mut self, value: ValueId, reason: &str, alerts: &mut Alerts) {
        if let Some(id) = self.0.remove(&value).and_then(|case| case.alert_id) {
            alerts.resolve_because(&id, reason);
        }
    }

    pub fn deadline(&self, census: &Census) -> Option<Time> {
        let open = self.0.iter().filter(|(_, case)| case.alert_id.is_some());
        open.flat_map(|(&value, case)| [Some(case.review), case.rewrite, withdrawal(value, census)]).flatten().min()
    }

    /// Resolves what is over, and gives the values whose evidence is to start over.
    pub fn review(&mut self, record: Record, alerts: &mut Alerts) -> Vec<ValueId> {
        let Record { episodes, census, now, .. } = record;
        let mut spent = Vec::new();
        self.0.retain(|&value, case| {
            let Some(alert_id) = &case.alert_id else { return true };
            let is_high = |&topic: &Topic| {
                let ratio = Contest::new(episodes, topic, value, None, now - case.probation).ratio();
                ratio.is_some_and(|ratio| ratio.value >= RECOVERED_RATIO)
            };
            let reason = if withdrawal(value, census).is_some_and(|time| time <= now) {
                Some(WITHDRAWN)
            } else if now < case.review {
                return true;
            } else if case.topics.iter().any(|&topic| is_rife(value, topic, census)) {
                None
            } else if case.charge == Charge::Suspect {
                Some(QUIET)
            } else if census.installed(&census.rivals(value)) == 0 {
                Some(UNRIVALLED)
            } else {
                (!case.topics.iter().any(is_high)).then_some(RECOVERED)
            };
            let Some(reason) = reason else {
                case.review = now + RECHECKED;
                return true;
            };
            alerts.resolve_because(alert_id, reason);
            (case.alert_id, case.rewrite) = (None, None);
            spent.extend([UNRIVALLED, RECOVERED].contains(&reason).then_some(value));
            [WITHDRAWN, UNRIVALLED].contains(&reason)
        });
        spent
    }

    pub fn convictions(&self, census: &Census) -> Convictions {
        let convictions = self.0.iter().map(|(&value, case)| Conviction {
            attribute: census.attribute_of(value).name.clone(),
            value: census.values[value].text.clone(),
            vendor: census.values[value].vendor,
            also: case.also.iter().map(|&other| census.name(other)).collect(),
            kinds: Kind::ALL.iter().copied().filter(|&kind| case.topics.iter().any(|it| it.covers(kind))).collect(),
            is_proven: case.charge == Charge::Regression,
            is_firing: case.alert_id.is_some(),
        });
        Convictions(convictions.collect())
    }
}

/// Long enough for 12 episodes at the rate that was seen. In less, a slow defect would be cleared by luck, and page again.
pub fn probation(episodes: usize, within: Duration) -> Duration {
    (within * 12 / episodes.max(1) as u32).clamp(OPEN_FOR, days(90))
}

/// When the alerts about a value that no node has resolve.
pub fn withdrawal(value: ValueId, census: &Census) -> Option<Time> {
    census.values[value].vacated.map(|since| since + VACANT)
}
