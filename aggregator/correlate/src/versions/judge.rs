//! Decides what evidence that is over the threshold comes to.

use std::time::Duration;

use super::{
    cases::{Case, Cases, Charge, OPEN_FOR, probation},
    cells::Cells,
    confounding,
    contest::Contest,
    episodes::RECENT,
    evidence::{Evidence, LEAST_THRESHOLD, NOTABLE, threshold},
    neighbours::{could_be_one_rack, could_rise_be_one_rack},
    notices::Notices,
    placebo::Placebo,
    takeover::{Takeovers, evidence_of_rise},
    tally::{Record, Tally, headline},
    text,
};
use crate::{
    alerts::Alerts,
    census::{DRIVERS, ModelId, Topic, ValueId},
};

/// With more episodes on a value than this, one more changes little, so its evidence is judged only once an hour.
const MANY_EPISODES: usize = 50;
/// For each time this many episodes are behind an alert's ratio, its text may lag by an hour.
const EPISODES_AN_HOUR_OF_LAG: usize = 300;

pub struct Judge<'a> {
    pub record: Record<'a>,
    pub takeovers: &'a Takeovers,
    pub cells: &'a mut Cells,
    pub cases: &'a mut Cases,
    pub notices: &'a mut Notices,
    pub alerts: &'a mut Alerts,
}

impl Judge<'_> {
    /// Evidence against a value rises only with an episode on it, so only then is there anything to decide.
    pub fn judge(&mut self, value: ValueId, topic: Topic, model: ModelId) {
        let record @ Record { census, now, .. } = self.record;
        let cell = self.cells.get(value, topic);
        let [own, crude] = [cell.map(|cell| &cell.evidence), cell.and_then(|cell| cell.crude.as_ref())];
        let tests = [own.map_or(1.0, Evidence::value), self.rise(value, topic), crude.map_or(1.0, Evidence::value)];
        let page = self.cases.0.get(&value).filter(|case| case.is_open(Charge::Regression));
        if tests.iter().all(|&it| it < LEAST_THRESHOLD) || page.is_some_and(|case| case.topics.contains(&topic)) {
            return;
        }
        let (is_paged, threshold) = (page.is_some(), threshold(value, census));
        let over @ [is_worse, has_risen, stands_out] = tests.map(|evidence| evidence >= threshold);
        let judged = &mut self.cells.entry(value, topic, census).judged;
        if !over.contains(&true) || judged.is_some_and(|(before, until)| before == over && now < until) {
            return;
        }
        let tally = Tally::new(value, topic, record);
        *judged = (tally.hits.len() > MANY_EPISODES).then(|| (over, now + Duration::from_hours(1)));
        if !tally.is_widespread(census) {
            return;
        }
        if is_paged {
            if is_worse || has_risen {
                self.widen(value, topic);
            }
        } else if is_worse && self.try_to_convict(&tally, model, threshold) {
        } else if has_risen {
            self.suspect(&tally);
        } else if stands_out && !is_worse && self.could_be_the_model(&tally, model) {
            self.notices.add((value, model), topic, text::model_or_driver(&tally, model, census), census, self.alerts);
        }
    }

    /// Brings the alerts whose text is due up to date.
    pub fn rewrite(&mut self) {
        let due = self.cases.0.iter().filter(|(_, case)| case.rewrite.is_some_and(|time| time <= self.record.now));
        Vec::from_iter(due.map(|(&value, _)| value)).into_iter().for_each(|value| self.write(value));
    }

    fn rise(&self, value: ValueId, topic: Topic) -> f64 {
        evidence_of_rise(&self.takeovers.of(value, topic, self.record.census, self.record.now))
    }

    /// Holds a value that is charged already to cause one more topic, with no further alert.
    fn widen(&mut self, value: ValueId, topic: Topic) {
        // One bad kind lifts the evidence on all kinds too.
        if topic.kind().is_some() || headline(value, topic, self.record) == topic {
            self.cases.0.entry(value).and_modify(|case| case.topics.extend([topic]));
        }
    }

    /// Says whether the episodes are now accounted for, by this value or by another.
    fn try_to_convict(&mut self, tally: &Tally, model: ModelId, threshold: f64) -> bool {
        let (record, &Tally { value, topic, .. }) = (self.record, tally);
        let overlaps = |&other: &ValueId| other != value && tally.hits.iter().any(|episode| episode.is_on(other));
        let mut convicted = Vec::from_iter(self.cases.convicted().filter(overlaps));
        if !convicted.is_empty() {
            let left = confounding::case_given(value, &convicted, topic, record);
            if left.value() < threshold {
                // Or what it borrowed from the convicted would page once their episodes were forgotten.
                self.cells.replace(value, topic, left, record.now);
                return true;
            }
        }
        if could_be_one_rack(tally, record) {
            return false;
        }
        if let Some(placebo) = Placebo::objection(tally, record) {
            self.notices.add((value, model), topic, text::already_worse(tally, &placebo), record.census, self.alerts);
            return false;
        }
        let mistaken = Vec::from_iter(convicted.extract_if(.., |&mut other| self.is_explained(other, value)));
        let mut suspects = confounding::suspects(tally, &convicted, record);
        suspects.retain(|it| !mistaken.contains(it));
        let (&named, also) = suspects.split_first().unwrap_or((&value, &[]));

        let reason = format!("the faults turned out to follow {}", record.census.name(named));
        let is_overtaken = |other: &ValueId| {
            self.cases.0.get(other).is_some_and(|case| case.charge == Charge::Suspect && case.topics.contains(&topic))
        };
        let overtaken = Vec::from_iter(tally.companions().into_iter().filter(is_overtaken));
        for other in mistaken.into_iter().chain(overtaken).filter(|&other| other != named) {
            self.cases.dismiss(other, &reason, self.alerts);
        }
        self.cases.0.values_mut().for_each(|case| case.also.retain(|&other| other != named));
        self.charge(Charge::Regression, named, also, topic);
        true
    }

    /// Whether what a convicted value was seen to do vanishes once another is allowed for.
    fn is_explained(&self, convicted: ValueId, by: ValueId) -> bool {
        let strongest = |given: &[ValueId]| {
            let topics = self.cases.0[&convicted].topics.iter();
            topics.map(|&topic| confounding::evidence_given(convicted, given, topic, self.record)).fold(0.0, f64::max)
        };
        strongest(&[by]) < NOTABLE && strongest(&[]) >= NOTABLE
    }

    fn suspect(&mut self, tally: &Tally) {
        let (record @ Record { census, now, .. }, &Tally { value, topic, .. }) = (self.record, tally);
        if let Some(case) = self.cases.0.get_mut(&value).filter(|case| case.is_open(Charge::Suspect)) {
            case.review = now + OPEN_FOR;
            return self.widen(value, topic);
        }
        let companions = tally.companions();
        let is_charged = |other| {
            let case = self.cases.0.get(other).filter(|case| case.alert_id.is_some());
            let overlaps = |own: &Topic| own.kind().zip(topic.kind()).is_none_or(|(one, other)| one == other);
            case.is_some_and(|case| case.also.contains(&value) || case.topics.iter().any(overlaps))
        };
        let models = self.takeovers.of(value, topic, census, now);
        if companions.iter().any(is_charged) || could_rise_be_one_rack(tally, &models, record) {
            return;
        }
        let others = companions.into_iter().filter(|&other| self.rise(other, topic) >= NOTABLE);
        let mut suspects = Vec::from_iter([value].into_iter().chain(others));
        suspects.sort_by_key(|&it| census.values[it].attribute != DRIVERS);
        self.charge(Charge::Suspect, suspects[0], &suspects[1..], topic);
    }

    /// Whether the driver has nearly all of this model's nodes, and most other nodes of its vendor are of other models.
    fn could_be_the_model(&self, tally: &Tally, model: ModelId) -> bool {
        let census = self.record.census;
        let installed = |model| census.installed(&Vec::from_iter(census.groups_by(model, DRIVERS)));
        let own = |model| census.installed(census.find_group(model, tally.value).as_slice());
        let others = (0..census.models.len())
            .filter(|&it| it != model && census.models[it].vendor == census.models[model].vendor);
        5 * own(model) > 4 * installed(model)
            && others.map(|it| installed(it) - own(it)).sum::<u32>() > installed(model) - own(model)
            && tally.is_unmatched()
            && self.cases.against(tally.value).is_none()
    }

    fn charge(&mut self, charge: Charge, value: ValueId, also: &[ValueId], topic: Topic) {
        let record @ Record { census, now, .. } = self.record;
        let earlier = self.cases.0.get(&value).filter(|case| case.charge == charge).map(|case| case.since);
        let since = earlier.unwrap_or(census.values[value].first_seen.max(now - RECENT));
        if charge == Charge::Regression {
            let reason = "the evidence grew into a critical alert";
            self.cases.dismiss(value, reason, self.alerts);
            self.notices.close(value, reason, self.alerts);
        }
        let headline = if charge == Charge::Regression { headline(value, topic, record) } else { topic };
        let topics = [headline, topic.kind().map_or(headline, Topic::Kind)].into();
        let (finding, alert_id, rewrite, lag) = Default::default();
        let (also, review) = (also.to_vec(), now + OPEN_FOR);
        let probation = probation(Tally::new(value, topic, record).hits.len(), now.since(since).min(RECENT));
        let case = Case { charge, headline, topics, also, since, finding, alert_id, review, probation, rewrite, lag };
        self.cases.0.insert(value, case);
        self.write(value);
    }

    /// Fires a case's alert, or replaces its text.
    fn write(&mut self, value: ValueId) {
        let record @ Record { episodes, census, now, .. } = self.record;
        let Some(case) = self.cases.0.get_mut(&value) else { return };
        let (topic, is_new) = (case.headline, case.alert_id.is_none());
        case.rewrite = None;
        let models = self.takeovers.of(value, topic, census, now);
        let is_comparable = match case.charge {
            Charge::Regression => census.installed(&census.rivals(value)) > 0,
            Charge::Suspect => !models.is_empty(),
        };
        if !is_new && (!is_comparable || census.values[value].installed == 0) {
            return;
        }
        let tally = Tally::new(value, topic, record);
        case.lag = Duration::from_secs(3600) * (tally.draws.len() / EPISODES_AN_HOUR_OF_LAG).min(24) as u32;
        let alert = match case.charge {
            Charge::Suspect => text::suspect(&tally, &case.also, &models, record),
            Charge::Regression => {
                case.also.retain(|&other| is_new || !confounding::clears(value, other, &[], topic, record));
                let ratio = Contest::new(episodes, topic, value, None, case.since).ratio();
                let trail = self.cells.get(value, topic).map(|cell| cell.trail(now - RECENT, threshold(value, census)));
                faultline_proto::Alert { trail, ..text::regression(&tally, case, ratio, record) }
            }
        };
        (case.finding, case.alert_id) = (alert.summary.clone(), Some(alert.id.clone()));
        self.alerts.fire(alert);
    }
}
