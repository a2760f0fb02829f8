//! What to do about a convicted value.

use faultline_proto::text::counted;

use super::parts::names;
use crate::{
    census::{Census, ValueId},
    conviction::is_hardware,
    versions::tally::{Record, Tally},
    words::{listed, shell_word, short},
};

const NODES_NAMED: usize = 5;

pub fn on_a_regression(value: ValueId, also: &[ValueId], record: Record) -> String {
    let census = record.census;
    let (all, name) = (Vec::from_iter([value].into_iter().chain(also.iter().copied())), names(value, also, census));
    let changeable = Vec::from_iter(all.iter().copied().filter(|&it| !is_hardware(&census.attribute_of(it).name)));
    match (changeable.as_slice(), also) {
        ([], _) => format!("Keep important jobs off the nodes of {name}, and have them looked at as a whole."),
        (_, []) => format!(
            "Stop rolling out {name}, move its nodes to {}, and see whether the faults stop. Send no board back for \
             these faults until then.",
            fallback(value, census)
        ),
        _ => experiment(&all, &changeable, record),
    }
}

/// Deals out the nodes that have all the suspects, so that each part is spread over the racks and loses one suspect.
fn experiment(all: &[ValueId], changeable: &[ValueId], Record { census, fleet, .. }: Record) -> String {
    let has_all = |&id: &usize| all.iter().all(|&value| census.values[value].nodes.contains(id));
    let mut nodes =
        Vec::from_iter(census.values[all[0]].nodes.ones().filter(has_all).map(|id| &*fleet.nodes()[id].name));
    alphanumeric_sort::sort_str_slice(&mut nodes);
    // Where a suspect cannot be changed, one part stays as it is.
    let parts = changeable.len() + usize::from(changeable.len() < all.len());
    let steps = changeable.iter().enumerate().filter(|&(part, _)| part < nodes.len()).map(|(part, &value)| {
        let own = Vec::from_iter(nodes.iter().skip(part).step_by(parts).map(|name| short(name)));
        format!("{} ({}) to {}", counted(own.len(), "node"), listed(own, NODES_NAMED), fallback(value, census))
    });
    let stop = format!("Stop rolling out {}.", names(changeable[0], &changeable[1..], census));
    match Vec::from_iter(steps).join(", and ") {
        steps if steps.is_empty() => stop,
        steps => format!("{stop} To find out which it is, change one thing on each node: move {steps}."),
    }
}

/// The commonest other value on its models.
fn fallback(value: ValueId, census: &Census) -> String {
    let rivals = census.rivals(value).into_iter().map(|group| &census.groups[group]);
    match rivals.max_by_key(|group| group.installed) {
        Some(group) => census.name(group.value),
        None => format!("another {}", short(&census.attribute_of(value).name)),
    }
}

pub fn listing(tally: &Tally, census: &Census) -> String {
    let (attribute, value) = (census.attribute_of(tally.value), &census.values[tally.value].text);
    let kind = tally.topic.kind().map(|kind| format!(" --kind {kind}")).unwrap_or_default();
    match attribute.is_driver() {
        true => format!("`faultline faults{kind} --driver {} --since 30d` lists the faults.", shell_word(value)),
        false => format!("`faultline drivers --by {}` compares them all.", shell_word(&attribute.name)),
    }
}
