//! The things that nodes are counted by: GPU models, and the values of attributes.

use std::{sync::Arc, time::Duration};

use faultline_model::attributes::DRIVER;
use faultline_proto::{Time, Vendor};
use serde::{Deserialize, Serialize};

use super::usage::Usage;
use crate::{fleet::NodeId, span::days, time_series::TimeSeries, words::short};

pub type ModelId = usize;
pub type AttributeId = usize;
pub type ValueId = usize;
pub type GroupId = usize;
/// A bit for each [`NodeId`].
pub type NodeSet = fixedbitset::FixedBitSet;

/// How long it is known which nodes had a value.
const MOVES_REMEMBERED: Duration = days(31);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Model {
    pub vendor: Vendor,
    pub name: Arc<str>,
    /// Of every attribute.
    pub groups: Vec<GroupId>,
    /// Those that are not gone.
    pub nodes: NodeSet,
    /// Of its nodes in service whose driver is unknown.
    pub without_driver: Usage,
}

impl Model {
    pub fn shown(&self) -> String {
        if self.name.is_empty() { "an unnamed model".into() } else { short(&self.name) }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attribute {
    pub name: Arc<str>,
    /// Oldest first.
    pub values: Vec<ValueId>,
    /// How many of them some node has now.
    pub live: usize,
    pub(super) groups: usize,
}

impl Attribute {
    pub fn is_driver(&self) -> bool {
        *self.name == *DRIVER
    }
}

/// One version of a driver, a kernel or a firmware, or one batch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Value {
    pub attribute: AttributeId,
    /// Set for a driver, since two vendors can use one number.
    pub vendor: Option<Vendor>,
    pub text: Arc<str>,
    pub first_seen: Time,
    /// One for each model that has had it.
    pub groups: Vec<GroupId>,
    /// Including nodes that are silent or in maintenance.
    pub nodes: NodeSet,
    pub installed: u32,
    /// How many of them never had another value.
    pub(super) from_the_start: u32,
    /// Since when no node has had it.
    pub vacated: Option<Time>,
    /// Each time that a node gained or lost it.
    moves: TimeSeries<NodeId>,
}

impl Value {
    pub(super) fn new(attribute: AttributeId, vendor: Option<Vendor>, text: &str, first_seen: Time) -> Self {
        let (groups, nodes, installed, from_the_start, vacated, moves) = Default::default();
        Self {
            attribute,
            vendor,
            text: text.into(),
            first_seen,
            groups,
            nodes,
            installed,
            from_the_start,
            vacated,
            moves,
        }
    }

    /// Whether it came with its nodes, and was not rolled out to them.
    pub fn is_static(&self) -> bool {
        2 * self.from_the_start > self.installed
    }

    /// From when [`Self::nodes_from`] is right.
    pub fn known_since(&self) -> Time {
        self.moves.complete_since()
    }

    /// Which nodes had it, at moments from `start` on that are asked in order.
    pub fn nodes_from(&self, start: Time) -> PastNodes<impl Iterator<Item = (Time, &NodeId)>> {
        let mut nodes = self.nodes.clone();
        self.moves.since(start).for_each(|(_, &id)| toggle(&mut nodes, id));
        PastNodes { nodes, moves: self.moves.since(start).peekable() }
    }

    pub fn was_on(&self, id: NodeId, time: Time) -> bool {
        let later = self.moves.since(time).filter(|&(moved, &other)| other == id && moved > time);
        self.nodes.contains(id) != (later.count() % 2 == 1)
    }

    /// Gives it to a node that lacks it, or takes it from one that has it.
    pub(super) fn toggle(&mut self, id: NodeId, now: Time) {
        self.installed = if self.nodes.contains(id) { self.installed - 1 } else { self.installed + 1 };
        toggle(&mut self.nodes, id);
        self.vacated = (self.installed == 0).then_some(now);
        self.moves.forget_before(now - MOVES_REMEMBERED);
        self.moves.push(now, id);
    }
}

pub struct PastNodes<Moves: Iterator> {
    nodes: NodeSet,
    moves: std::iter::Peekable<Moves>,
}

impl<'a, Moves: Iterator<Item = (Time, &'a NodeId)>> PastNodes<Moves> {
    pub fn at(&mut self, time: Time) -> &NodeSet {
        while let Some((_, &id)) = self.moves.next_if(|&(moved, _)| moved <= time) {
            toggle(&mut self.nodes, id);
        }
        &self.nodes
    }
}

pub(super) fn toggle(nodes: &mut NodeSet, id: NodeId) {
    nodes.grow(id + 1);
    nodes.toggle(id);
}

/// The nodes of one model that have one value.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Group {
    pub model: ModelId,
    pub value: ValueId,
    /// Including nodes that are silent or in maintenance.
    pub installed: u32,
    /// Of the nodes in service.
    pub usage: Usage,
}
