//! What a cause's node was at the time.

use faultline_model::{KindExt, Trusted, attributes, kinds::Area};
use faultline_proto::{Event, Fault, Incident, NodeState};

use crate::{
    conviction::{Conviction, Convictions},
    fleet::Fleet,
    roles::is_self_evident,
};

/// What the version test holds against this cause on a node in this state. One that explains itself is spared.
pub fn convicted<'a>(cause: &Fault, state: Option<&NodeState>, convictions: &'a Convictions) -> Option<&'a Conviction> {
    convictions.iter().next().filter(|_| cause.kind().info().area != Area::Ending && !is_self_evident(cause))?;
    let labels = Vec::from_iter(state.into_iter().flat_map(|state| state.labels.keys().cloned()));
    let mut values = state.map(|state| attributes::of(state, &labels)).unwrap_or_default();
    if !cause.driver_version.is_empty() {
        values.insert(attributes::DRIVER, cause.driver_version.as_str().into());
    }
    let conviction = convictions.against(cause.vendor(), cause.kind(), |name| values.get(name).map(|value| &**value));
    // What a job prints never condemns hardware.
    conviction.filter(|it| it.is_software() || cause.trust().is_the_nodes())
}

/// Adds to each incident what follows from its node's history. Both lists are oldest first.
pub fn place(incidents: &mut [Incident], node_events: impl IntoIterator<Item = Event>, convictions: &Convictions) {
    let (mut fleet, mut events) = (Fleet::default(), node_events.into_iter().peekable());
    for incident in incidents {
        while let Some(event) = events.next_if(|event| event.time() <= incident.time) {
            fleet.observe(&event);
        }
        let Some(cause) = &mut incident.cause else { continue };
        let node = fleet.node(&cause.node);
        incident.in_maintenance = node.is_some_and(|node| node.maintenance_until > incident.time);
        let state = node.and_then(|node| node.state.as_deref());
        // The node's name for its model is the one that its hours are counted under.
        if let Some(state) = state.filter(|state| !state.gpu_model.is_empty()) {
            cause.gpu_model.clone_from(&state.gpu_model);
        }
        if let Some(state) = state.filter(|_| cause.driver_version.is_empty()) {
            cause.driver_version.clone_from(&state.driver_version);
        }
        let is_judged = incident.victims.iter().any(|victim| victim.outcome != 0);
        if let Some(conviction) = convicted(cause, state, convictions).filter(|it| it.is_proven && !is_judged) {
            incident.set_blame(conviction.blame());
        }
    }
}

#[cfg(test)]
mod tests {
    use faultline_proto::{Kind, Source};

    use super::*;

    #[test]
    fn a_bad_batch_is_blamed_only_for_what_its_node_reported() {
        let convictions = Convictions(vec![Conviction {
            attribute: "batch".into(),
            value: "b7".into(),
            vendor: None,
            also: Vec::new(),
            kinds: [Kind::EccUncorrectable].into(),
            is_proven: true,
            is_firing: true,
        }]);
        let state = NodeState { labels: [("batch".into(), "b7".into())].into(), ..NodeState::default() };
        let is_blamed = |source: Source| {
            let cause = Fault { kind: Kind::EccUncorrectable.into(), source: source.into(), ..Fault::default() };
            convicted(&cause, Some(&state), &convictions).is_some()
        };
        assert_eq!([Source::Kernel, Source::Job].map(is_blamed), [true, false]);
    }
}
