//! Which slot held a GPU board when, from its nodes' states in time order.

use std::collections::{HashMap, HashSet};

use faultline_proto::{Gpu, GpuPlacement, NodeState, Time};

/// A boot in which a node first listed a board, or the board that replaced it.
#[derive(Debug, Clone)]
pub struct Boot {
    pub node: String,
    pub id: String,
    /// When the node last listed its GPUs before it, and when it first did in it.
    pub after: Option<Time>,
    pub reported: Time,
    /// The kernel can log a fault before the agent has started, and that is already the new board's.
    pub first_fault: Option<Time>,
}

impl Boot {
    pub fn at_moves(uuid: &str, states: &[&NodeState]) -> Vec<Self> {
        let stays = placements(uuid, states, &[]);
        let is_a_move = |time| stays.iter().any(|stay| stay.first_seen == time || stay.until == time);
        let (mut boots, mut last_lists) = (Vec::new(), HashMap::new());
        for &state in states.iter().filter(|state| !state.gpus.is_empty()) {
            let before = last_lists.insert(&state.node, state);
            let is_new = !state.boot_id.is_empty() && before.is_none_or(|before| before.boot_id != state.boot_id);
            if is_new && is_a_move(state.time) {
                let (node, id, after) = (state.node.clone(), state.boot_id.clone(), before.map(NodeState::at));
                boots.push(Self { node, id, after, reported: state.at(), first_fault: None });
            }
        }
        boots
    }
}

/// The board's stays, oldest first.
pub fn placements(uuid: &str, states: &[&NodeState], boots: &[Boot]) -> Vec<GpuPlacement> {
    let mut stays = Vec::<GpuPlacement>::new();
    let mut used_slots = HashSet::new();
    for state in states {
        let boot = boots.iter().find(|boot| boot.node == state.node && boot.reported == state.at());
        let began = boot.and_then(|boot| boot.first_fault).or(state.time);
        let is_here = |stay: &GpuPlacement, gpu: &Gpu| stay.node == state.node && stay.pci == gpu.pci;
        let known = || state.gpus.iter().filter(|gpu| !gpu.uuid.is_empty());
        let own = known().find(|gpu| gpu.uuid == uuid);
        if let Some(stay) = stays.last_mut().filter(|stay| stay.until.is_none()) {
            let successor = known().find(|gpu| gpu.uuid != uuid && is_here(stay, gpu));
            if successor.is_some() || own.is_some_and(|gpu| !is_here(stay, gpu)) {
                (stay.until, stay.replaced_by) = (began, successor.map(|gpu| gpu.uuid.clone()).unwrap_or_default());
            } else if stay.node == state.node {
                // A state with no GPU at all may be an agent's that cannot see them yet.
                let is_missing = own.is_none() && known().next().is_some();
                stay.missing_since = stay.missing_since.or(state.time.filter(|_| is_missing)).filter(|_| own.is_none());
            }
        }
        if let Some(gpu) = own {
            if stays.last().is_none_or(|stay| stay.until.is_some()) {
                let has_a_past = !stays.is_empty() || used_slots.contains(&(&*state.node, &*gpu.pci));
                let (node, pci, since) = (state.node.clone(), gpu.pci.clone(), began.filter(|_| has_a_past));
                stays.push(GpuPlacement { node, pci, first_seen: state.time, since, ..GpuPlacement::default() });
            }
            stays.last_mut().into_iter().for_each(|stay| ran_under(stay, state));
        }
        used_slots.extend(known().map(|gpu| (&*state.node, &*gpu.pci)));
    }
    stays
}

fn ran_under(stay: &mut GpuPlacement, state: &NodeState) {
    if !state.driver_version.is_empty() {
        stay.driver_versions.retain(|version| *version != state.driver_version);
        stay.driver_versions.push(state.driver_version.clone());
    }
    stay.kernel_release.clone_from(&state.kernel_release);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each state is a node, a boot, and the boards in its slots.
    fn states(lines: &[(&str, &str, &[&str])]) -> Vec<NodeState> {
        let gpu = |(slot, uuid): (usize, &&str)| Gpu { pci: slot.to_string(), uuid: (*uuid).into(), ..Gpu::default() };
        let state = |(second, (node, boot, boards)): (i64, &(&str, &str, &[&str]))| NodeState {
            time: Some(Time::from_seconds(10 * second)),
            node: (*node).into(),
            boot_id: (*boot).into(),
            driver_version: format!("d{second}"),
            gpus: boards.iter().enumerate().map(gpu).collect(),
            ..NodeState::default()
        };
        (1..).zip(lines).map(state).collect()
    }

    fn spans(stays: &[GpuPlacement]) -> Vec<[Option<i64>; 3]> {
        stays.iter().map(|stay| [stay.since, stay.until, stay.missing_since].map(|it| it.map(Time::seconds))).collect()
    }

    #[test]
    fn a_stay_ends_when_the_slot_or_the_board_is_seen_with_another_and_not_when_it_is_merely_unlisted() {
        let states = states(&[
            ("n1", "a", &["x", "old"]),
            ("n1", "a", &["x"]),
            ("n1", "b", &["x", "spare"]),
            ("n2", "c", &["old"]),
            ("n2", "d", &[]),
        ]);
        let states = Vec::from_iter(&states);
        let old = placements("old", &states, &[]);
        assert_eq!(spans(&old), [[None, Some(30), Some(20)], [Some(40), None, None]]);
        assert_eq!((&*old[0].replaced_by, &old[0].driver_versions[..]), ("spare", &["d1".to_owned()][..]));
        assert_eq!(spans(&placements("spare", &states, &[])), [[Some(30), None, None]]);
    }

    #[test]
    fn a_fault_of_the_new_boot_is_the_new_boards_even_before_the_agent_has_started() {
        let states = states(&[("n1", "a", &["old"]), ("n1", "b", &["spare"])]);
        let states = Vec::from_iter(&states);
        let mut boots = Boot::at_moves("old", &states);
        let swap = boots.iter_mut().find(|boot| boot.id == "b").unwrap();
        swap.first_fault = Some(Time::from_seconds(17));
        assert_eq!(spans(&placements("old", &states, &boots)), [[None, Some(17), None]]);
        assert_eq!(spans(&placements("spare", &states, &boots)), [[Some(17), None, None]]);
    }
}
