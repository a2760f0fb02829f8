//! Where one value stands. The table of versions and the rollout gate both ask here, and only an alert makes it worse.

use faultline_proto::{RateRatio, Time, Vendor};

use super::{
    cases::{Case, Cases, Charge},
    cells::Cells,
    contest::Contest,
    evidence::NOTABLE,
    neighbours::could_be_one_rack,
    notices::Notices,
    tally::{Record, Tally},
    text::{counts, how_much, names, ratio_in_words, rounded_up},
};
use crate::{
    census::{AttributeId, DRIVERS, Topic, ValueId},
    words::{listed, short},
};

/// The ratio to rule out, unless another is stated.
pub const DEFAULT_RATIO: f64 = 2.0;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CompareError {
    #[error(
        "no node has reported {attribute:?} as an attribute; the known ones are {known}. A label other than image and \
         batch counts once it is named with --test-label"
    )]
    UnknownAttribute { attribute: String, known: String },
    #[error("no node has run {attribute} {version:?}; {known}")]
    UnknownVersion { attribute: String, version: String, known: String },
    #[error("the baseline and the candidate are the same version")]
    SameVersion,
    #[error("{0} and {1} drivers are never compared with each other")]
    DifferentVendors(Vendor, Vendor),
    #[error("the ratio to rule out must be above 1 and at most 1000, not {0}")]
    Ratio(f64),
}

/// What the version test knows at one moment.
pub struct Findings<'a> {
    pub(super) record: Record<'a>,
    pub(super) cells: &'a Cells,
    pub(super) cases: &'a Cases,
    pub(super) notices: &'a Notices,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Charged,
    /// Not enough for an alert, and too much for a pass.
    StandsOut,
    RuledOut,
    TooFewFaults,
}

pub struct Standing {
    pub outcome: Outcome,
    pub summary: String,
    pub ratio: Option<RateRatio>,
    pub overall: Contest,
    /// Each kind with any episode, the most suspicious first.
    pub kinds: Vec<Contest>,
}

impl Findings<'_> {
    /// The attributes that nodes have reported, the driver first.
    pub(super) fn attributes(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.record.census.attributes.iter().map(|it| it.name.to_string()));
        names[DRIVERS + 1..].sort_unstable();
        names
    }

    /// No name means the driver.
    pub(super) fn attribute(&self, name: &str) -> Result<AttributeId, CompareError> {
        let found = if name.is_empty() { Some(DRIVERS) } else { self.record.census.find_attribute(name) };
        let known = || listed(self.attributes(), 12);
        found.ok_or_else(|| CompareError::UnknownAttribute { attribute: short(name).to_owned(), known: known() })
    }

    /// Against a baseline, or else against all other values.
    pub(super) fn standing(
        &self,
        value: ValueId,
        baseline: Option<ValueId>,
        to_rule_out: f64,
        since: Time,
    ) -> Standing {
        let Record { episodes, census, .. } = self.record;
        let contest = |topic| Contest::new(episodes, topic, value, baseline, since);
        let (overall, kinds) = (contest(Topic::All), episodes.kinds().map(|kind| contest(Topic::Kind(kind))));
        let mut kinds = Vec::from_iter(kinds.filter(|it| it.len() > 0).map(|it| (it.evidence_of_worse(), it)));
        kinds.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        let kinds = Vec::from_iter(kinds.into_iter().map(|(_, contest)| contest));
        let others = baseline.map_or("comparable nodes".to_owned(), |it| format!("those with {}", census.name(it)));
        if let Some((summary, ratio)) = self.charged(value, baseline, since, &others) {
            return Standing { outcome: Outcome::Charged, summary, ratio, overall, kinds };
        }

        let (name, ratio) = (census.name(value), overall.ratio());
        let so_far = match &ratio {
            None => format!("Nodes with {name} have had no fault to compare with {others}, nor have those."),
            some => format!("Nodes with {name} have {}.", how_much(Topic::All, some.as_ref(), &others)),
        };
        let stopping = contest(Topic::Stopping);
        let contests = [kinds.first(), Some(&overall), Some(&stopping)];
        let (outcome, verdict) = if let Some(how) = self.what_stands_out(value, contests) {
            (Outcome::StandsOut, how)
        } else if overall.lacking(to_rule_out) <= 0.0 {
            (Outcome::RuledOut, format!("It is not {to_rule_out} times worse."))
        } else {
            let known = match overall.least_ruled_out(|_| 0.0).filter(|&least| least < 100.0) {
                Some(least) => format!("It is not {} times worse, but there", rounded_up(least)),
                None => "There".to_owned(),
            };
            (Outcome::TooFewFaults, format!("{known} have been too few faults to rule out {to_rule_out} times."))
        };
        let is_silent = ratio.is_none() && outcome == Outcome::StandsOut;
        let summary = if is_silent { verdict } else { format!("{so_far} {verdict}") };
        Standing { outcome, summary, ratio, overall, kinds }
    }

    /// The finding and its ratio, if an alert stands against the value.
    fn charged(
        &self,
        value: ValueId,
        baseline: Option<ValueId>,
        since: Time,
        others: &str,
    ) -> Option<(String, Option<RateRatio>)> {
        let Record { episodes, census, .. } = self.record;
        let (named, case @ Case { headline, also, .. }) = self.cases.against(value)?;
        let against = |baseline| Contest::new(episodes, *headline, value, baseline, since.max(case.since)).ratio();
        let ratio = against(baseline);
        // Of two bad versions, the better is a step forward.
        if baseline.and_then(|it| self.cases.against(it)).is_some() && ratio.as_ref().is_some_and(|it| it.value <= 1.0)
        {
            return None;
        }
        if case.charge == Charge::Suspect || ratio.is_none() {
            return Some((case.finding.clone(), ratio));
        }
        let mut summary =
            format!("Nodes with {} have {}.", census.name(value), how_much(*headline, ratio.as_ref(), others));
        if let Some(all) = baseline.and_then(|_| against(None)).filter(|all| Some(all) != ratio.as_ref()) {
            summary += &format!(" Against all other versions it is {}.", ratio_in_words(all.value, all.low, all.high));
        }
        if !also.is_empty() {
            summary += &format!(" It is not yet clear which of {} is the cause.", names(named, also, census));
        }
        Some((summary, ratio))
    }

    fn what_stands_out(&self, value: ValueId, contests: [Option<&Contest>; 3]) -> Option<String> {
        let record @ Record { census, .. } = self.record;
        if let Some((topic, doubt)) = self.notices.doubt(value) {
            return Some(format!("Its nodes have more {topic} than others, but {}.", doubt.clause()));
        }
        let in_all = contests.into_iter().flatten().find(|it| it.evidence_of_worse() >= NOTABLE);
        let lately = || self.cells.of(value).find(|(_, cell)| cell.evidence.value() >= NOTABLE).map(|(topic, _)| topic);
        let tally = Tally::new(value, in_all.map(|contest| contest.topic).or_else(lately)?, record);
        let counts = match in_all {
            Some(contest) => counts(contest.hits(), contest.len(), contest.expected()),
            None => format!("in the last 30 days, {}", counts(tally.hits.len(), tally.draws.len(), tally.expected())),
        };
        let why = match tally.companions().into_iter().find(|&other| self.cases.0.contains_key(&other)) {
            Some(other) => format!("Most were on nodes with {}, against which an alert stands", census.name(other)),
            None if tally.hits.len() < 3 => "That is not enough for an alert".to_owned(),
            None if !tally.is_widespread(census) => "Most were in one rack, or from one user".to_owned(),
            None if could_be_one_rack(&tally, record) => {
                "With no rack labels, one rack's trouble could look like this".to_owned()
            }
            None => "That is not enough for an alert".to_owned(),
        };
        Some(format!("Its {} stand out: {counts}. {why}.", tally.topic))
    }
}
