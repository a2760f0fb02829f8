//! The alert about faults that stand out and have another explanation.

use std::collections::BTreeMap;

use faultline_proto::{Alert, Severity, text::counted};
use serde::{Deserialize, Serialize};

use super::parts::{COUNTED_ONCE, bare_alert, counts, examples};
use crate::{
    alerts::LISTED,
    census::{Census, DRIVERS, ModelId, Topic, ValueId},
    versions::{placebo::Placebo, tally::Tally},
    words::{listed, ranked},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doubt {
    AlreadyWorse,
    ModelOrDriver,
}

impl Doubt {
    /// What follows "but".
    pub fn clause(self) -> &'static str {
        match self {
            Self::AlreadyWorse => "they already did before they got it",
            Self::ModelOrDriver => {
                "nearly all nodes of their GPU model run it, so the model could as well be the cause"
            }
        }
    }
}

/// One topic's part of the alert.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Remark {
    pub doubt: Doubt,
    sentence: String,
    nodes: Vec<String>,
    fault_ids: Vec<String>,
}

impl Remark {
    fn new(doubt: Doubt, tally: &Tally, sentence: String) -> Self {
        let (nodes, fault_ids) = examples(tally);
        Self {
            doubt,
            sentence: format!("{}: {sentence}", tally.topic.kind().map_or("All kinds", |it| it.name())),
            nodes,
            fault_ids,
        }
    }
}

pub fn already_worse(tally: &Tally, placebo: &Placebo) -> Remark {
    let sentence = format!(
        "it had {}. But in the 28 days before it appeared, the same nodes already had {} of the {} {} on comparable \
         nodes.",
        counts(tally.hits.len(), tally.draws.len(), tally.expected()),
        placebo.on_its_nodes,
        placebo.on_its_nodes + placebo.on_comparable,
        placebo.topic,
    );
    Remark::new(Doubt::AlreadyWorse, tally, sentence)
}

pub fn model_or_driver(tally: &Tally, model: ModelId, census: &Census) -> Remark {
    let sentence = format!(
        "{} on its {}, which is more than other GPU models have. But {} of the {} {} nodes run it, which leaves too \
         few like them to compare with.",
        counted(tally.hits.len(), "fault"),
        counted(census.values[tally.value].installed, "node"),
        census.installed(census.find_group(model, tally.value).as_slice()),
        census.installed(&Vec::from_iter(census.groups_by(model, DRIVERS))),
        census.models[model].shown(),
    );
    Remark::new(Doubt::ModelOrDriver, tally, sentence)
}

pub fn inconclusive(
    value: ValueId,
    model: ModelId,
    first: Topic,
    remarks: &BTreeMap<Topic, Remark>,
    census: &Census,
) -> Alert {
    let mut alert =
        bare_alert("Inconclusive", Severity::Info, value, ("gpu_model", &census.models[model].name), census);
    alert.labels.insert("kind".to_owned(), first.name().to_owned());
    let (name, model) = (census.name(value), census.models[model].shown());
    let (doubt, advice) = if remarks.values().all(|remark| remark.doubt == Doubt::AlreadyWorse) {
        (Doubt::AlreadyWorse, format!("Look at these nodes' hardware, and try {name} on other racks."))
    } else {
        (Doubt::ModelOrDriver, format!("To find out, run another version on some {model} nodes, in several racks."))
    };
    let kinds = listed(remarks.keys().filter_map(|topic| topic.kind()).map(|kind| kind.name()), 4);
    let faults = if kinds.is_empty() { "faults".to_owned() } else { format!("{kinds} faults") };
    alert.summary = format!("Nodes of {model} with {name} have more {faults} than others, but {}.", doubt.clause());
    alert.advice = advice;
    alert.evidence = remarks.values().map(|remark| remark.sentence.clone()).chain([COUNTED_ONCE.to_owned()]).collect();
    let nodes = ranked(remarks.values().flat_map(|remark| &remark.nodes));
    alert.nodes = nodes.into_iter().take(LISTED).map(|(node, _)| node.clone()).collect();
    let fault_ids = ranked(remarks.values().flat_map(|remark| &remark.fault_ids));
    alert.fault_ids = fault_ids.into_iter().take(LISTED).map(|(id, _)| id.clone()).collect();
    alert
}
