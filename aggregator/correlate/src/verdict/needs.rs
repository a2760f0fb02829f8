//! What the nodes needed, by the same rules as their health.

use std::{borrow::Cow, collections::BTreeMap};

use faultline_model::{Facts, Needs, Trust, Trusted, needs::Input};
use faultline_proto::{Action, Event, Fault, Source};

use crate::roles::is_harmful;

/// Of these faults, oldest first, those whose need neither a later one nor any of `events` has met.
pub(super) fn unmet<'a>(faults: impl IntoIterator<Item = &'a Fault>, events: &[&Event]) -> Vec<&'a Fault> {
    let mut by_node = BTreeMap::<&str, Vec<&Fault>>::new();
    faults.into_iter().for_each(|fault| by_node.entry(&fault.node).or_default().push(fault));
    let of_node = |(node, mut faults): (&str, Vec<&'a Fault>)| {
        let needs = replay(&faults, events.iter().copied().filter(|event| event.node() == node));
        faults.retain(|fault| needs.open().iter().any(|need| need.fault_id == fault.id));
        faults
    };
    by_node.into_iter().flat_map(of_node).collect()
}

/// What is left to do after these faults of one node.
pub(super) fn remedy<'a>(faults: impl Iterator<Item = &'a Fault> + Clone) -> Action {
    let needed = unmet(faults.clone(), &[]).into_iter().filter(|fault| is_harmful(fault));
    let misconfigured = faults.filter(|fault| is_harmful(fault) && fault.action() == Action::FixEnvironment);
    needed.chain(misconfigured).map(Fault::action).max().unwrap_or(Action::RestartJob)
}

fn replay<'a>(faults: &[&Fault], events: impl Iterator<Item = &'a Event>) -> Needs {
    let (mut needs, mut boot, mut events) = (Needs::default(), "", events.peekable());
    for fault in faults.iter().map(Some).chain([None]) {
        while let Some(event) = events.next_if(|event| fault.is_none_or(|fault| event.at() <= fault.at())) {
            match event {
                Event::Node(state) if !state.offline => {
                    boot = &state.boot_id;
                    needs.apply(Input::Boot(boot));
                    needs.apply(Input::Slots(&state.gpus));
                    state.needs.iter().for_each(|list| _ = needs.apply(Input::Listed(list)));
                }
                Event::Clear(clearance) => _ = needs.apply(Input::Cleared(clearance)),
                Event::Retire(_) => needs = Needs::default(),
                _ => {}
            }
        }
        let Some(mut fault) = fault.map(|fault| Cow::Borrowed(*fault)) else { break };
        // Imported history takes no node out of service, but it does tell what the node needed then.
        if fault.trust() == Trust::Assumed {
            fault.to_mut().set_source(Source::Kernel);
        }
        if fault.boot_id().is_none() && !boot.is_empty() {
            fault.to_mut().set_boot_id(boot);
        }
        needs.apply(Input::Fault(&fault));
    }
    needs
}
