//! Decides what each node should have. It does no I/O.

use std::collections::HashMap;

use faultline_proto::NodeFitness;

use super::node::{Condition, Hold, Node};
use crate::Settings;

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Mark(Condition),
    TakeOut(Hold),
    PutBack,
    /// It is unfit, and stays in because this many are out already.
    LeaveIn(usize),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Change<'a> {
    pub node: &'a Node,
    /// What the node needs, or why that is unknown.
    pub why: String,
    pub steps: Vec<Step>,
}

/// The nodes that are not as they should be, the longest unfit first.
pub fn plan<'a>(nodes: &'a [Node], fleet: &HashMap<&str, &NodeFitness>, settings: &Settings) -> Vec<Change<'a>> {
    let watched = |node: &Node| fleet.get(&*node.name).copied().filter(|it| !it.retired);
    let with_agents = nodes.iter().filter_map(watched).count();
    let most_out = ((with_agents as f64 * settings.max_out_percent / 100.0) as usize).max(1);
    // A node that is being put back counts until it is seen to be back.
    let mut out = nodes.iter().filter(|node| node.is_held()).count();

    let mut nodes = Vec::from_iter(nodes.iter().map(|node| (node, watched(node))));
    nodes.sort_by_key(|(node, it)| (it.is_none_or(|it| it.fit != Some(false)), it.map(|it| it.since), &node.name));
    let changes = nodes.into_iter().filter_map(|(node, fitness)| {
        let (fit, why) = match fitness {
            Some(fitness) => (fitness.fit, fitness.reason.as_str()),
            None if node.condition.is_some() => (None, "no agent reports for this node"),
            None => return None,
        };
        let condition = condition(fit, why);
        let mut steps = Vec::from_iter((node.condition.as_ref() != Some(&condition)).then_some(Step::Mark(condition)));
        match (settings.hold, fit) {
            (Some(_), Some(true)) if node.is_held() || node.is_annotated => steps.push(Step::PutBack),
            // Another's cordon is theirs to lift.
            (Some(Hold::Cordon), Some(false)) if node.is_unschedulable => {}
            (Some(_), Some(false)) if node.is_held() => {}
            (Some(_), Some(false)) if out >= most_out => steps.push(Step::LeaveIn(most_out)),
            (Some(hold), Some(false)) => {
                out += 1;
                steps.push(Step::TakeOut(hold));
            }
            _ => {}
        }
        (!steps.is_empty()).then(|| Change { node, why: why.into(), steps })
    });
    changes.collect()
}

/// With no word from the aggregator, no node is known to be fit, and none to be mended.
pub fn plan_without_aggregator(nodes: &[Node]) -> Vec<Change<'_>> {
    const WHY: &str = "the aggregator cannot say";
    let fit = nodes.iter().filter(|node| node.condition.as_ref().is_some_and(|condition| condition.status == "False"));
    fit.map(|node| Change { node, why: WHY.into(), steps: vec![Step::Mark(condition(None, WHY))] }).collect()
}

fn condition(fit: Option<bool>, why: &str) -> Condition {
    let (status, reason, message) = match fit {
        Some(false) => ("True", "GpuNeedsAction", why.to_owned()),
        Some(true) if why.is_empty() => ("False", "GpusAreFit", "Faultline finds the GPUs fit for jobs".to_owned()),
        Some(true) => ("False", "GpusAreFit", format!("Faultline finds the GPUs fit for jobs; {why}")),
        None => ("Unknown", "GpusAreUnseen", why.to_owned()),
    };
    Condition { status: status.into(), reason: reason.into(), message }
}

#[cfg(test)]
mod tests {
    use faultline_proto::Time;

    use super::*;

    /// Each node is its fitness (`+`, `-` or `?`) and its state: `.` free, `h` held or `c` cordoned by another.
    /// Later nodes have been unfit for longer.
    fn holds(fleet: &str, hold: Option<Hold>, max_out_percent: f64) -> Vec<(String, Step)> {
        let (nodes, fitness): (Vec<_>, Vec<_>) = (0..)
            .zip(fleet.split(' '))
            .map(|(number, it)| {
                let (is_unschedulable, is_annotated) = (!it.ends_with('.'), it.ends_with('h'));
                let fit = (!it.starts_with('?')).then(|| it.starts_with('+'));
                let (name, since) = (number.to_string(), Some(Time::from_seconds(100 - number)));
                let fitness = NodeFitness { node: name.clone(), fit, since, ..Default::default() };
                (Node { name, is_unschedulable, is_annotated, ..Default::default() }, fitness)
            })
            .unzip();
        let fleet = fitness.iter().map(|it| (&*it.node, it)).collect();
        let changes = plan(&nodes, &fleet, &Settings { hold, max_out_percent, dry_run: false });
        changes.iter().filter_map(|change| Some((change.node.name.clone(), change.steps.get(1)?.clone()))).collect()
    }

    #[test]
    fn the_cap_rounds_down_to_at_least_one_and_the_longest_unfit_go_first() {
        let out = Step::TakeOut(Hold::Taint);
        let [one, two] = [10.0, 59.0].map(|percent| holds("-. -. -. +. +.", Some(Hold::Taint), percent));
        assert_eq!(one, [("2".into(), out.clone()), ("1".into(), Step::LeaveIn(1)), ("0".into(), Step::LeaveIn(1))]);
        assert_eq!(two, [("2".into(), out.clone()), ("1".into(), out), ("0".into(), Step::LeaveIn(2))]);
    }

    #[test]
    fn freeing_is_never_capped_and_makes_room_only_once_done() {
        let steps = holds("+h +h -.", Some(Hold::Cordon), 0.0);
        assert_eq!(steps, [("2".into(), Step::LeaveIn(1)), ("1".into(), Step::PutBack), ("0".into(), Step::PutBack)]);
    }

    #[test]
    fn it_never_acts_on_unknown_on_anothers_cordon_or_unasked() {
        assert_eq!(holds("?. ?h +c -c", Some(Hold::Cordon), 100.0), []);
        assert_eq!(holds("-. +h", None, 100.0), []);
    }
}
