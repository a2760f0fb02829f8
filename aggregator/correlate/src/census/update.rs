//! Keeps the census up as nodes change.

use faultline_model::{attributes, source};
use faultline_proto::{NodeState, Time, Vendor};

use super::{
    Census,
    member::{Held, Member},
    values::{Attribute, AttributeId, Group, GroupId, Model, ModelId, Value, toggle},
};
use crate::fleet::{Node, NodeId};

/// A node of a further attribute, or of a further pair of model and value, counts as not having that attribute.
pub const MOST_ATTRIBUTES: usize = 32;
pub const MOST_GROUPS_AN_ATTRIBUTE: usize = 2000;
const MOST_MODELS: usize = 2000;

impl Census {
    /// Takes a node as it is now, and gives the groups that it joined or left.
    pub fn update(&mut self, id: NodeId, node: &Node, now: Time) -> Vec<GroupId> {
        if id >= self.members.len() {
            self.members.resize(id + 1, Member::default());
        }
        let before = self.members[id].clone();
        let after = self.member(&before, node, now);
        if after == before {
            return Vec::new();
        }
        self.count(id, &before, &after, -1, now);
        self.count(id, &after, &before, 1, now);
        let only_in = |one: &Member, other: &Member| {
            let groups = one.held().filter_map(|held| held.group);
            groups.filter(|&group| other.held().all(|held| held.group != Some(group))).collect::<Vec<_>>()
        };
        let moved = [only_in(&before, &after), only_in(&after, &before)].concat();
        self.members[id] = after;
        moved
    }

    /// Forgets a node that has long been gone, so that another can have its id.
    pub fn forget(&mut self, id: NodeId) {
        self.members[id] = Member::default();
    }

    fn member(&mut self, before: &Member, node: &Node, now: Time) -> Member {
        let state = node.state.as_deref();
        let model = state.and_then(|state| self.model_named(before.model, state));
        let mut all = Vec::from_iter(before.held.iter().map(|held| Held { group: None, ..*held }));
        let (mut upgraded, mut has_driver) = (before.upgraded, false);
        if let Some((state, model)) = state.zip(model).filter(|_| !node.gone) {
            for (name, text) in attributes::of(state, &self.labels) {
                let Some(attribute) = self.attribute_named(name) else { continue };
                let Some(group) = self.group_of(model, attribute, &text, now) else { continue };
                let (value, is_driver) = (self.groups[group].value, self.attributes[attribute].is_driver());
                let new = Held { value, since: now, group: Some(group), is_first: true };
                match all.iter_mut().find(|held| self.values[held.value].attribute == attribute) {
                    None => all.push(new),
                    Some(held) if held.value == value => held.group = new.group,
                    Some(held) => {
                        *held = Held { is_first: false, ..new };
                        upgraded = if is_driver { Some(now) } else { upgraded };
                    }
                }
                has_driver |= is_driver;
            }
        }
        let gpus = state.map_or(0, |state| state.gpu_count.unwrap_or(state.gpus.len() as u32));
        let (in_service, is_present) = (node.is_in_service(), !node.gone);
        let is_blind = in_service && !state.is_none_or(source::reads_kernel_log);
        Member { in_service, is_blind, upgraded, model, is_present, has_driver, gpus, held: all.into() }
    }

    /// Adds a node for a `step` of 1 and removes it for -1, leaving alone what it has in common with `other`.
    fn count(&mut self, id: NodeId, member: &Member, other: &Member, step: i32, now: Time) {
        if member.in_service {
            self.in_service = self.in_service.saturating_add_signed(step);
            toggle(&mut self.serving, id);
        }
        if member.is_blind {
            toggle(&mut self.blind, id);
        }
        if let Some(model) = member.model.filter(|_| member.is_present).map(|model| &mut self.models[model]) {
            toggle(&mut model.nodes, id);
            if member.in_service && !member.has_driver {
                model.without_driver.change(now, step, member.gpus);
            }
        }
        let serves_alike = (member.in_service, member.gpus) == (other.in_service, other.gpus);
        for held in member.held().filter(|held| !serves_alike || !other.held.contains(held)) {
            let Some(group) = held.group.map(|group| &mut self.groups[group]) else { continue };
            group.installed = group.installed.saturating_add_signed(step);
            if member.in_service {
                group.usage.change(now, step, member.gpus);
            }
            let value = &mut self.values[held.value];
            value.from_the_start = value.from_the_start.saturating_add_signed(if held.is_first { step } else { 0 });
            if !other.has(held.value) {
                let live = &mut self.attributes[value.attribute].live;
                *live -= usize::from(value.installed > 0);
                value.toggle(id, now);
                *live += usize::from(value.installed > 0);
            }
        }
    }

    fn model_named(&mut self, remembered: Option<ModelId>, state: &NodeState) -> Option<ModelId> {
        let (vendor, name) = match remembered.map(|model| &self.models[model]) {
            Some(model) if state.gpu_model.is_empty() && !model.name.is_empty() => (model.vendor, &*model.name),
            Some(model) if state.vendor() == Vendor::Unspecified => (model.vendor, state.gpu_model.as_str()),
            _ => (state.vendor(), state.gpu_model.as_str()),
        };
        let known = self.models.iter().position(|model| model.vendor == vendor && *model.name == *name);
        if known.is_some() || self.models.len() >= MOST_MODELS {
            return known;
        }
        let (groups, nodes, without_driver) = Default::default();
        self.models.push(Model { vendor, name: name.into(), groups, nodes, without_driver });
        Some(self.models.len() - 1)
    }

    fn attribute_named(&mut self, name: &str) -> Option<AttributeId> {
        let known = self.find_attribute(name);
        if known.is_some() || self.attributes.len() >= MOST_ATTRIBUTES {
            return known;
        }
        self.attributes.push(Attribute { name: name.into(), values: Vec::new(), live: 0, groups: 0 });
        Some(self.attributes.len() - 1)
    }

    fn group_of(&mut self, model: ModelId, attribute: AttributeId, text: &str, now: Time) -> Option<GroupId> {
        let value = self.find_value(attribute, self.models[model].vendor, text);
        let known = value.and_then(|value| self.find_group(model, value));
        if known.is_some() || self.attributes[attribute].groups >= MOST_GROUPS_AN_ATTRIBUTE {
            return known;
        }
        let value = value.unwrap_or_else(|| {
            let vendor = self.attributes[attribute].is_driver().then_some(self.models[model].vendor);
            self.attributes[attribute].values.push(self.values.len());
            self.values.push(Value::new(attribute, vendor, text, now));
            self.values.len() - 1
        });
        let id = self.groups.len();
        self.groups.push(Group { model, value, installed: 0, usage: Default::default() });
        self.attributes[attribute].groups += 1;
        self.models[model].groups.push(id);
        self.values[value].groups.push(id);
        Some(id)
    }
}
