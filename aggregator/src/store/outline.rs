//! The little that queries over the whole fleet need of an event.

use faultline_model::attributes;
use faultline_proto::{Event, NodeState};

use super::to_json;

/// An event's history line with only what says whether its node is in service, and as what.
pub(super) fn outline(event: &Event) -> String {
    let Event::Node(state) = event else { return to_json(event) };
    let NodeState { time, vendor, gpu_count, offline, ephemeral, .. } = *state;
    let (node, gpu_model, driver_version) = (state.node.clone(), state.gpu_model.clone(), state.driver_version.clone());
    let labels = Vec::from_iter(state.labels.keys().cloned());
    let attributes =
        attributes::of(state, &labels).into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let rest = NodeState::default();
    to_json(&Event::Node(NodeState {
        time,
        node,
        vendor,
        gpu_model,
        gpu_count,
        driver_version,
        offline,
        ephemeral,
        attributes,
        ..rest
    }))
}
