//! The rollout gate: one candidate value against one baseline.

use std::collections::BTreeSet;

use faultline_proto::{
    CanaryPlan, CompareDriversRequest, CompareDriversResponse, ComparedDriver, Estimate, KindComparison,
    RolloutDecision, Time, text::counted,
};

use super::{
    contest::Contest,
    plan::plans,
    standing::{CompareError, DEFAULT_RATIO, Findings, Outcome, Standing},
    tally::{Record, is_a_rack},
    text::rounded_up,
};
use crate::{
    census::{AttributeId, DRIVERS, GroupId, ModelId, ValueId},
    words::{listed, short},
};

const LEAST_RACKS: u64 = 3;

/// One value, on the models that have had both.
struct Side {
    value: ValueId,
    groups: Vec<GroupId>,
    shown: ComparedDriver,
    unlabelled: usize,
    unattributed: usize,
    blind: usize,
}

impl Findings<'_> {
    /// The gate's answer, but for its fingerprints.
    pub fn compare(&self, request: &CompareDriversRequest) -> Result<CompareDriversResponse, CompareError> {
        let (census, ratio) = (self.record.census, request.ratio.unwrap_or(DEFAULT_RATIO));
        if !(ratio > 1.0 && ratio <= 1000.0) {
            return Err(CompareError::Ratio(ratio));
        }
        let attribute = self.attribute(&request.by)?;
        let (old, new) = self.find_pair(attribute, &request.baseline, &request.candidate)?;
        let asked = request.since.unwrap_or_default();
        let since = asked.max(census.values[old].first_seen).max(census.values[new].first_seen);
        let (baseline, candidate) = (self.side(old, new, since), self.side(new, old, since));
        let Standing { outcome, mut summary, ratio: observed, overall, kinds } =
            self.standing(new, Some(old), ratio, asked);

        let mut plan = Vec::new();
        if outcome != Outcome::Charged && candidate.groups.is_empty() {
            summary = format!("No GPU model has had both {} and {}.", census.name(new), census.name(old));
        } else if outcome == Outcome::TooFewFaults {
            plan = plans(&overall, ratio, [&baseline.groups, &candidate.groups], self.record);
            summary = format!("{summary} {}", wait(&plan, candidate.shown.nodes, &overall));
        }
        let decision = match outcome {
            Outcome::Charged => RolloutDecision::Worse,
            Outcome::RuledOut => RolloutDecision::Pass,
            Outcome::StandsOut | Outcome::TooFewFaults => RolloutDecision::Undecided,
        };
        let present = plan.iter().find(|plan| plan.nodes == candidate.shown.nodes);
        Ok(CompareDriversResponse {
            attribute: census.attributes[attribute].name.to_string(),
            decision: decision.into(),
            summary,
            ratio,
            observed_ratio: observed.as_ref().map(|it| Estimate { value: it.value, low: it.low, high: it.high }),
            observed_kind: observed.map(|it| it.kind).unwrap_or_default(),
            ruled_out_ratio: overall.least_ruled_out(|_| 0.0).filter(|_| outcome != Outcome::Charged),
            node_days_needed: present.map(|plan| plan.days * plan.nodes as f64),
            kinds: kinds.iter().map(kind_comparison).collect(),
            warnings: self.warnings(&baseline, &candidate),
            baseline: Some(baseline.shown),
            candidate: Some(candidate.shown),
            plan,
            new_fingerprints: Vec::new(),
        })
    }

    fn find_pair(
        &self,
        attribute: AttributeId,
        baseline: &str,
        candidate: &str,
    ) -> Result<(ValueId, ValueId), CompareError> {
        let census = self.record.census;
        let about = &census.attributes[attribute];
        let named = |version: &str| {
            let ids = Vec::from_iter(census.values_named(attribute, version));
            let known = match listed(about.values.iter().rev().map(|&it| short(&census.values[it].text)), 8) {
                none if none.is_empty() => "no version is known yet".to_owned(),
                some => format!("the known versions are {some}"),
            };
            let (attribute, version) = (short(&about.name).to_owned(), short(version).to_owned());
            if ids.is_empty() { Err(CompareError::UnknownVersion { attribute, version, known }) } else { Ok(ids) }
        };
        if baseline == candidate {
            return Err(CompareError::SameVersion);
        }
        let (olds, news) = (named(baseline)?, named(candidate)?);
        let vendor = |id: ValueId| census.values[id].vendor.unwrap_or_default();
        let mut pairs = olds.iter().flat_map(|&old| news.iter().map(move |&new| (old, new)));
        pairs
            .find(|&(old, new)| vendor(old) == vendor(new))
            .ok_or(CompareError::DifferentVendors(vendor(olds[0]), vendor(news[0])))
    }

    fn side(&self, value: ValueId, other: ValueId, since: Time) -> Side {
        let Record { episodes, census, fleet, now } = self.record;
        let (about, is_shared) = (&census.values[value], |model: ModelId| census.find_group(model, other).is_some());
        let groups = Vec::from_iter(about.groups.iter().copied().filter(|&it| is_shared(census.groups[it].model)));
        let nodes = about.nodes.ones().filter(|&id| census.members[id].model.is_some_and(is_shared));
        let racks = Vec::from_iter(nodes.map(|id| fleet.nodes()[id].state.as_ref()?.rack()));
        let shown = ComparedDriver {
            value: about.text.to_string(),
            driver_version: if about.attribute == DRIVERS { about.text.to_string() } else { String::new() },
            nodes: racks.len() as u64,
            racks: racks.iter().flatten().collect::<BTreeSet<_>>().len() as u64,
            node_days: census.node_days(&groups, since, now),
            episodes: episodes.of_every_kind(since).filter(|(_, it)| it.is_on(value) && is_shared(it.model)).count()
                as u64,
        };
        let unattributed =
            episodes.unattributed_since(since).filter(|(model, values)| is_shared(*model) && values.contains(&value));
        Side {
            value,
            unlabelled: racks.iter().filter(|rack| rack.is_none()).count(),
            unattributed: unattributed.count(),
            blind: about.nodes.ones().filter(|&id| census.members[id].is_blind).count(),
            groups,
            shown,
        }
    }

    fn warnings(&self, baseline: &Side, candidate: &Side) -> Vec<String> {
        let census = self.record.census;
        let (old, new) = (census.name(baseline.value), census.name(candidate.value));
        let mut warnings = Vec::new();
        if (1..LEAST_RACKS).contains(&candidate.shown.racks) && !is_a_rack(candidate.value, census) {
            let racks = counted(candidate.shown.racks, "rack");
            warnings.push(format!(
                "The candidate is in only {racks}, so its faults could be a rack's. Spread it over {LEAST_RACKS} or more."
            ));
        }
        if let unlabelled @ 1.. = baseline.unlabelled + candidate.unlabelled {
            let nodes = counted(baseline.shown.nodes + candidate.shown.nodes, "node");
            warnings.push(format!(
                "The rack label is missing on {unlabelled} of {nodes}, so racks are guessed from names, and an alert \
                 takes more faults. Start agents with --label rack=NAME."
            ));
        }
        let untested = |side: &Side| {
            let groups = census.values[side.value].groups.iter().filter(|group| !side.groups.contains(group));
            let groups = groups.map(|&group| &census.groups[group]).filter(|group| group.installed > 0);
            listed(groups.map(|group| census.models[group.model].shown()), 4)
        };
        for (models, missing) in [(untested(baseline), &new), (untested(candidate), &old)] {
            if !models.is_empty() {
                warnings.push(format!("This says nothing about {models}, where no node has had {missing}."));
            }
        }
        for (side, name) in [(baseline, &old), (candidate, &new)].into_iter().filter(|(side, _)| side.blind > 0) {
            warnings.push(format!(
                "The kernel's log is not read on {} with {name}. Such nodes are compared only with each other.",
                counted(side.blind, "node")
            ));
        }
        if candidate.unattributed > 0 {
            let faults = counted(candidate.unattributed, "fault");
            warnings.push(format!("Left out for naming no workload: {faults} of a job's kind on {new}."));
        }
        warnings
    }
}

fn kind_comparison(contest: &Contest) -> KindComparison {
    KindComparison {
        kind: contest.topic.kind().unwrap_or_default().into(),
        baseline_episodes: (contest.len() - contest.hits()) as u64,
        candidate_episodes: contest.hits() as u64,
        expected_episodes: contest.expected(),
    }
}

fn wait(plans: &[CanaryPlan], canary: u64, overall: &Contest) -> String {
    let Some(best) = plans.last() else {
        return "Deciding takes nodes of one GPU model on both at once.".to_owned();
    };
    let about = if overall.len() == 0 { "at least" } else { "about" };
    let option = |plan: &CanaryPlan| {
        let own = if plan.nodes == canary { "its " } else { "" };
        format!("{} on {own}{}", counted(plan.days as u64, "more day"), counted(plan.nodes, "node"))
    };
    let options = Vec::from_iter(plans.iter().filter(|plan| [canary, best.nodes].contains(&plan.nodes)).map(option));
    let sooner = best.ruled_out_in_30_days.filter(|&ratio| best.days > 30.0 && ratio < 100.0).map(|ratio| {
        format!(" 30 more days on {} should rule out {} times.", counted(best.nodes, "node"), rounded_up(ratio))
    });
    format!("If it is no worse, that takes {about} {}.{}", options.join(", or "), sooner.unwrap_or_default())
}
