//! Counts the nodes by GPU model, attributes and recent faults. These counts are the denominator of every rate.

mod member;
mod recent;
mod update;
mod usage;
mod values;

use std::sync::Arc;

use faultline_model::attributes::DRIVER;
use faultline_proto::{Kind, Time, Vendor};
pub use member::Member;
use recent::RecentFaults;
pub use recent::Topic;
use serde::{Deserialize, Serialize};
pub use update::{MOST_ATTRIBUTES, MOST_GROUPS_AN_ATTRIBUTE};
pub use usage::Usage;
pub use values::{Attribute, AttributeId, Group, GroupId, Model, ModelId, NodeSet, Value, ValueId};

use crate::{fleet::NodeId, words::short};

/// The driver is an attribute before any node reports one.
pub const DRIVERS: AttributeId = 0;

/// The time that one GPU model was in service on one driver: not silent, retired or in maintenance.
#[derive(Debug, Clone, PartialEq)]
pub struct InService {
    pub vendor: Vendor,
    pub gpu_model: Arc<str>,
    /// Empty where it is unknown.
    pub driver_version: Arc<str>,
    pub node_days: f64,
    pub gpu_hours: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Census {
    /// The labels that the site has named as attributes.
    pub labels: Vec<String>,
    pub models: Vec<Model>,
    pub attributes: Vec<Attribute>,
    pub values: Vec<Value>,
    pub groups: Vec<Group>,
    /// By [`NodeId`].
    pub members: Vec<Member>,
    /// How many nodes are in service, and which.
    pub in_service: u32,
    serving: NodeSet,
    blind: NodeSet,
    recent: RecentFaults,
}

impl Default for Census {
    fn default() -> Self {
        let attributes = vec![Attribute { name: DRIVER.into(), values: Vec::new(), live: 0, groups: 0 }];
        let (labels, models, values, groups, members, in_service, serving, blind, recent) = Default::default();
        Self { labels, models, attributes, values, groups, members, in_service, serving, blind, recent }
    }
}

impl Census {
    /// Takes a node out of the risk sets that a fault takes it out of.
    pub fn note_fault(&mut self, id: NodeId, kind: Kind, now: Time) {
        self.recent.note(id, kind, now);
    }

    /// Returns to the risk sets the nodes whose faults are long enough ago.
    pub fn expire(&mut self, now: Time) {
        self.recent.expire(now);
    }

    pub fn last_fault(&self, id: NodeId, kind: Kind) -> Option<Time> {
        self.recent.last(id, kind)
    }

    pub fn is_at_risk(&self, id: NodeId, topic: Topic) -> bool {
        self.serving.contains(id) && !self.recent.cooling(topic).contains(id)
    }

    /// The nodes in service that have had no such fault for 7 days.
    pub fn at_risk(&self, topic: Topic) -> NodeSet {
        let mut nodes = self.serving.clone();
        nodes.difference_with(self.recent.cooling(topic));
        nodes
    }

    /// The other nodes at risk that are like this one: of its model, as lately repaired or not, and as blind or not.
    pub fn peers(&self, id: NodeId, model: ModelId, topic: Topic) -> NodeSet {
        let mut nodes = self.at_risk(topic);
        nodes.intersect_with(&self.models[model].nodes);
        for marked in [self.recent.repaired(), &self.blind] {
            if marked.contains(id) {
                nodes.intersect_with(marked);
            } else {
                nodes.difference_with(marked);
            }
        }
        if nodes.contains(id) {
            nodes.remove(id);
        }
        nodes
    }

    /// The nodes in service in these groups.
    pub fn serving(&self, groups: &[GroupId]) -> u32 {
        groups.iter().map(|&group| self.groups[group].usage.nodes()).sum()
    }

    pub fn installed(&self, groups: &[GroupId]) -> u32 {
        groups.iter().map(|&group| self.groups[group].installed).sum()
    }

    pub fn node_days(&self, groups: &[GroupId], since: Time, until: Time) -> f64 {
        groups.iter().fold(0.0, |sum, &group| sum + self.groups[group].usage.node_days(since, until))
    }

    /// The nodes in service on a driver version, of any vendor.
    pub fn serving_version(&self, version: &str) -> u32 {
        self.values_named(DRIVERS, version).map(|value| self.serving(&self.values[value].groups)).sum()
    }

    /// A model's groups by one attribute.
    pub fn groups_by(&self, model: ModelId, attribute: AttributeId) -> impl Iterator<Item = GroupId> {
        let groups = self.models[model].groups.iter().copied();
        groups.filter(move |&group| self.values[self.groups[group].value].attribute == attribute)
    }

    /// The groups of a value's GPU models that have other values of its attribute.
    pub fn rivals(&self, value: ValueId) -> Vec<GroupId> {
        let Value { attribute, groups, .. } = &self.values[value];
        let groups = groups.iter().flat_map(|&group| self.groups_by(self.groups[group].model, *attribute));
        groups.filter(|&group| self.groups[group].value != value).collect()
    }

    pub fn attribute_of(&self, value: ValueId) -> &Attribute {
        &self.attributes[self.values[value].attribute]
    }

    /// As in "kernel 6.8.0-52".
    pub fn name(&self, value: ValueId) -> String {
        format!("{} {}", short(&self.attribute_of(value).name), short(&self.values[value].text))
    }

    pub fn find_attribute(&self, name: &str) -> Option<AttributeId> {
        self.attributes.iter().position(|attribute| *attribute.name == *name)
    }

    /// There are several only where two vendors' drivers have one number.
    pub fn values_named(&self, attribute: AttributeId, text: &str) -> impl Iterator<Item = ValueId> {
        self.attributes[attribute].values.iter().rev().copied().filter(move |&id| *self.values[id].text == *text)
    }

    pub fn find_value(&self, attribute: AttributeId, vendor: Vendor, text: &str) -> Option<ValueId> {
        self.values_named(attribute, text).find(|&id| self.values[id].vendor.is_none_or(|own| own == vendor))
    }

    /// The group of this model with this value, if any node has been in it.
    pub fn find_group(&self, model: ModelId, value: ValueId) -> Option<GroupId> {
        self.values[value].groups.iter().copied().find(|&group| self.groups[group].model == model)
    }

    /// The time in service of each GPU model on each driver.
    pub fn time_in_service(&self, since: Time, until: Time) -> Vec<InService> {
        let parts = self.models.iter().enumerate().flat_map(|(id, model)| {
            let groups = self.groups_by(id, DRIVERS).map(|group| &self.groups[group]);
            let known = groups.map(|group| (self.values[group.value].text.clone(), &group.usage));
            known.chain([(Arc::default(), &model.without_driver)]).map(|(driver_version, usage)| InService {
                vendor: model.vendor,
                gpu_model: model.name.clone(),
                driver_version,
                node_days: usage.node_days(since, until),
                gpu_hours: usage.gpu_hours(since, until),
            })
        });
        parts.filter(|part| part.node_days > 0.0).collect()
    }
}
