//! What canary, for how long, would settle a comparison.

use std::time::Duration;

use faultline_proto::CanaryPlan;

use super::{
    contest::{Contest, evidence_per_episode},
    tally::Record,
};
use crate::{
    census::{GroupId, Topic},
    span::days,
};

/// The fleet's rate of faults is taken from this long, since a young canary has seen few.
const USUAL: Duration = days(90);
/// No canary tells more than one of half the nodes.
const SHARES: [f64; 2] = [0.25, 0.5];

/// For the present canary and for larger ones, if the candidate is no worse. The groups are of the same models.
pub fn plans(overall: &Contest, ratio: f64, [baseline, candidate]: [&[GroupId]; 2], record: Record) -> Vec<CanaryPlan> {
    let Record { episodes, census, now, .. } = record;
    let (canary, groups) = (census.installed(candidate), [baseline, candidate].concat());
    let (nodes, node_days) = (census.installed(&groups), census.node_days(&groups, now - USUAL, now));
    let groups = Vec::from_iter(groups.iter().map(|&group| &census.groups[group]));
    let recent = episodes.since(Topic::All, now - USUAL);
    let count =
        recent.filter(|(_, it)| groups.iter().any(|group| it.model == group.model && it.is_on(group.value))).count();
    // The half keeps the answer finite before the first episode.
    let daily = (count as f64 + 0.5) / node_days * f64::from(nodes);
    let larger = SHARES.map(|share| (share * f64::from(nodes)) as u32).into_iter().filter(|&size| size > canary);
    let mut sizes =
        Vec::from_iter([canary].into_iter().chain(larger).filter(|size| (1..nodes).contains(size) && node_days > 0.0));
    sizes.dedup();
    let plan = |size: u32| {
        let share = f64::from(size) / f64::from(nodes);
        let evidence_a_day = |ratio| daily * evidence_per_episode(ratio, share);
        CanaryPlan {
            nodes: size.into(),
            share,
            days: (overall.lacking(ratio) / evidence_a_day(ratio)).ceil(),
            ruled_out_in_30_days: overall.least_ruled_out(|ratio| 30.0 * evidence_a_day(ratio)),
        }
    };
    sizes.into_iter().map(plan).collect()
}
