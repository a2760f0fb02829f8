//! Tells one rack's trouble from a version's where nodes have no rack label.
//!
//! A rack's nodes mostly have neighbouring names, and its trouble mostly comes all at once. So the evidence must
//! outlast the loss of the worst run of names, and of the worst day. The more that part stands out, the more must
//! be left.

use std::{collections::HashMap, time::Duration};

use faultline_proto::Time;

use super::{
    episodes::{Episode, RECENT},
    evidence::{Draw, Evidence, threshold},
    takeover::{BeforeAndAfter, evidence_of_rise},
    tally::{Record, Tally},
};
use crate::{
    census::{ModelId, ValueId},
    fleet::NodeId,
    span::days,
};

/// The sizes of rack that are tried.
const RACKS: [usize; 3] = [10, 20, LARGEST_RACK];
const LARGEST_RACK: usize = 40;
const TROUBLE: Duration = days(1);
/// The evidence that must be left in any case.
const LEFT: f64 = 10.0;

pub fn could_be_one_rack(tally: &Tally, record: Record) -> bool {
    let Some(names) = Names::if_unlabelled(tally, record) else { return false };
    let rests_on = |left: Vec<Draw>, part: f64| {
        let lost = tally.hits.len() - left.iter().filter(|draw| draw.is_hit).count();
        let evidence = Evidence::of(tally.value, tally.topic, record.now - RECENT, left, record.census).value();
        evidence < needed(tally, lost, part, record)
    };
    let rests_on_run = |run: Run| {
        let left = tally.draws.iter().filter(|(_, episode)| !run.has(episode)).filter_map(|&(draw, _)| {
            let kept = Some(draw.chance * run.part_left(draw.model)).filter(|&kept| kept > 0.0)?;
            Some(Draw { chance: kept / (kept + 1.0 - draw.chance), ..draw })
        });
        rests_on(left.collect(), run.part)
    };
    let age = record.now.since(record.census.values[tally.value].first_seen).clamp(TROUBLE, RECENT);
    rests_on(without_the_worst_day(tally, record), TROUBLE.div_duration_f64(age))
        || names.worst_runs(tally, record).any(rests_on_run)
        // Names say nothing about a canary that could be one rack. But a bad version is bad from the start, and stays so.
        || (names.are_one_run() && halves(tally, record).into_iter().any(|half| rests_on(half, 0.5)))
}

/// The same question of a rise after a takeover.
pub fn could_rise_be_one_rack(tally: &Tally, models: &[BeforeAndAfter], record: Record) -> bool {
    let Some(names) = Names::if_unlabelled(tally, record) else { return false };
    names.worst_runs(tally, record).any(|run| {
        let lost = Vec::from_iter(tally.draws.iter().filter(|(_, episode)| run.has(episode)).map(|&(draw, _)| draw));
        let left = models.iter().map(|it| {
            let lost = lost.iter().filter(|draw| draw.model == it.model && draw.time >= it.time).count() as u32;
            let node_days_after = it.node_days_after * run.part_left(it.model);
            BeforeAndAfter { episodes_after: it.episodes_after.saturating_sub(lost), node_days_after, ..*it }
        });
        evidence_of_rise(&Vec::from_iter(left)) < needed(tally, lost.len(), run.part, record)
    })
}

/// The evidence that must be left without this many hits, which fell in this part of the nodes or of the time.
/// It is how much better a trouble of that part's own explains them than chance does.
fn needed(tally: &Tally, lost: usize, part: f64, record: Record) -> f64 {
    let (all, lost) = (tally.hits.len() as f64, lost as f64);
    let term = |count: f64, part: f64| if count > 0.0 { count * (count / (all * part)).ln() } else { 0.0 };
    let gain = if lost > all * part { (term(lost, part) + term(all - lost, 1.0 - part)).exp() } else { 1.0 };
    // The worst of several parts stands out a little by chance.
    (gain * part).clamp(LEFT, threshold(tally.value, record.census))
}

/// The value's nodes in the order of their names, each with its place among all nodes.
struct Names(Vec<(usize, NodeId)>);

impl Names {
    fn if_unlabelled(tally: &Tally, Record { census, fleet, .. }: Record) -> Option<Self> {
        if 2 * tally.hits.iter().filter(|episode| episode.rack.is_none()).count() <= tally.hits.len() {
            return None;
        }
        let (nodes, own) = (fleet.nodes(), &census.values[tally.value].nodes);
        let mut ids = Vec::from_iter((0..nodes.len()).filter(|&id| !nodes[id].gone));
        ids.sort_by(|&a, &b| alphanumeric_sort::compare_str(&nodes[a].name, &nodes[b].name));
        Some(Self(ids.into_iter().enumerate().filter(|&(_, id)| own.contains(id)).collect()))
    }

    /// From each node on, those that could share a rack of this size with it.
    fn runs(&self, rack: usize) -> impl Iterator<Item = &[(usize, NodeId)]> {
        let end = move |place| self.0.partition_point(|&(other, _)| other < place + rack);
        self.0.iter().enumerate().map(move |(start, &(place, _))| &self.0[start..end(place)])
    }

    /// Whether one rack could hold most of them.
    fn are_one_run(&self) -> bool {
        self.runs(LARGEST_RACK).any(|run| 2 * run.len() > self.0.len())
    }

    /// For each size of rack, the run with the most episodes. It holds half of the nodes at most.
    fn worst_runs<'a>(&self, tally: &Tally, record: Record<'a>) -> impl Iterator<Item = Run<'a>> {
        let mut hits = HashMap::<NodeId, usize>::new();
        tally.hits.iter().filter_map(|it| record.fleet.id(&it.node)).for_each(|id| *hits.entry(id).or_default() += 1);
        let runs = RACKS.map(|rack| {
            let runs = self.runs(rack).map(|run| &run[..run.len().min(self.0.len() / 2)]);
            let worst =
                runs.max_by_key(|run| (run.iter().filter_map(|(_, id)| hits.get(id)).sum::<usize>(), run.len()));
            let nodes = Vec::from_iter(worst.unwrap_or_default().iter().map(|&(_, id)| id));
            Run { part: nodes.len() as f64 / self.0.len().max(1) as f64, nodes, value: tally.value, record }
        });
        runs.into_iter()
    }
}

/// Some of a value's nodes, with neighbouring names.
struct Run<'a> {
    nodes: Vec<NodeId>,
    part: f64,
    value: ValueId,
    record: Record<'a>,
}

impl Run<'_> {
    fn has(&self, episode: &Episode) -> bool {
        self.record.fleet.id(&episode.node).is_some_and(|id| self.nodes.contains(&id))
    }

    /// The part of the value's nodes of this model that is outside it.
    fn part_left(&self, model: ModelId) -> f64 {
        let census = self.record.census;
        let all = census.installed(census.find_group(model, self.value).as_slice());
        let inside = self.nodes.iter().filter(|&&id| census.members[id].model == Some(model)).count();
        1.0 - inside as f64 / f64::from(all.max(1))
    }
}

/// When an episode's node got the value, if it still has it.
fn installed(episode: &Episode, value: ValueId, Record { census, fleet, .. }: Record) -> Option<Time> {
    census.members[fleet.id(&episode.node)?].held().find(|held| held.value == value).map(|held| held.since)
}

/// The draws but for one rack's worth of the worst day. Faults right after a node's upgrade point at the upgrade, so
/// they stay.
fn without_the_worst_day(tally: &Tally, record: Record) -> Vec<Draw> {
    let is_sudden = |&&(draw, episode): &&(Draw, &Episode)| {
        draw.is_hit && installed(episode, tally.value, record).is_none_or(|since| draw.time > since + TROUBLE)
    };
    let times = Vec::from_iter(tally.draws.iter().filter(is_sudden).map(|(draw, _)| draw.time));
    let end = |start: usize| times.partition_point(|&time| time < times[start] + TROUBLE).min(start + LARGEST_RACK);
    let worst = (0..times.len()).map(|start| &times[start..end(start)]).max_by_key(|day| day.len()).unwrap_or_default();
    tally.draws.iter().map(|&(draw, _)| draw).filter(|draw| !worst.contains(&draw.time)).collect()
}

/// The draws of each half of the time for which the nodes that were hit have had the value.
fn halves(tally: &Tally, record: Record) -> [Vec<Draw>; 2] {
    let start = tally.hits.iter().filter_map(|episode| installed(episode, tally.value, record)).min();
    let start = start.unwrap_or_default().max(record.now - RECENT);
    let middle = start + record.now.since(start) / 2;
    tally.draws.iter().map(|&(draw, _)| draw).partition(|draw| draw.time <= middle).into()
}
