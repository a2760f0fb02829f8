//! Fleets whose only attribute is the driver. A new one appears for the second of two months.

use faultline_model::attributes::DRIVER;
use faultline_proto::{Kind, Vendor};

use super::{
    background::{CHATTY, COMMON, JOBS, RARE},
    scenario::{
        Scenario,
        Truth::{self, Guilty, Innocent, Misleading},
    },
    world::{CANARY, HOUR, OLD_DRIVERS, RACK_NODES, ROLLOUT, World},
};

const PAGED: Truth = Guilty("Regression", &[CANARY]);
const NOVEL: Kind = Kind::FirmwareError;

pub const DRIVERS_ALONE: &[Scenario] = &[
    Scenario::new("steady", "A harmless canary on 10%", Innocent, |world| drop(harmless_canary(world))),
    Scenario::new("dominant", "One driver on 90%", Innocent, |world| {
        world.machines.iter_mut().for_each(|machine| machine.install(0.0, (DRIVER, OLD_DRIVERS[1])));
        harmless_canary(world);
    }),
    Scenario::new("rolling", "A harmless rolling upgrade over 20 days", Innocent, |world| {
        world.upgrade(&world.canary(1.0), CANARY, ROLLOUT..ROLLOUT + 20.0);
        world.add_background(1.0, |_, _, _, _| 1.0);
    }),
    Scenario::new("all", "A harmless upgrade of all nodes", Innocent, |world| regression(world, 1.0, COMMON, 1.0)),
    Scenario::new("lemons", "Three canary nodes with 300 faults each", Innocent, |world| {
        let nodes = harmless_canary(world);
        world.add_lemons(nodes);
    }),
    Scenario::new("crash-loop", "One job crash-looping over 64 canary nodes for 12 hours", Innocent, |world| {
        crash_loop(world, true);
    }),
    Scenario::new("nameless-loop", "The same, with no workload id", Innocent, |world| crash_loop(world, false)),
    Scenario::new("sweep", "One user's sweep on the canary: 50 runs a day for 3 weeks", Innocent, |world| {
        let nodes = harmless_canary(world);
        for (run, day) in world.moments(ROLLOUT + 2.0..ROLLOUT + 23.0, 50.0).into_iter().enumerate() {
            let (node, job) = (nodes[world.random.usize(..nodes.len())], world.job("sweeper", &format!("run{run}")));
            world.fault(day, node, JOBS, Some(job));
        }
    }),
    Scenario::new("model", "The new driver only on a model that fails 5 times more", Innocent, |world| {
        let nodes = world.canary(0.1);
        nodes.iter().for_each(|&node| world.machines[node].model = "B200");
        world.upgrade(&nodes, CANARY, ROLLOUT..ROLLOUT + HOUR);
        world.add_background(5.0, |_, _, machine, _| if machine.model == "B200" { 5.0 } else { 1.0 });
    }),
    Scenario::new("vendor", "Another vendor's nodes fail 5 times more", Innocent, |world| {
        for node in world.canary(0.3).into_iter().skip(world.canary(0.1).len()) {
            let machine = &mut world.machines[node];
            (machine.vendor, machine.model) = (Vendor::Amd, "MI300X");
            machine.install(0.0, (DRIVER, "6.10.5"));
        }
        world.upgrade(&world.canary(0.1), CANARY, ROLLOUT..ROLLOUT + HOUR);
        world.add_background(5.0, |_, _, machine, _| if machine.vendor == Vendor::Amd { 5.0 } else { 1.0 });
    }),
    Scenario::new("repaired", "Only repaired nodes get the new driver", Innocent, |world| {
        world.add_background(1.0, |_, _, _, _| 1.0);
        let serious = world.faults.iter().filter(|(_, _, kind, _)| [COMMON, RARE].contains(kind));
        let mut breakdowns = Vec::from_iter(serious.map(|&(day, node, ..)| (day, node)));
        breakdowns.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (day, node) in breakdowns.into_iter().filter(|&(day, _)| day > ROLLOUT) {
            if !world.machines[node].has(CANARY, f64::MAX) {
                world.machines[node].install(day + 6.0 * HOUR, CANARY);
            }
        }
    }),
    Scenario::new("rack", "A canary rack loses power", Innocent, |world| {
        let nodes = harmless_canary(world);
        let day = world.some_day();
        world.crash(day, nodes[..RACK_NODES].iter().copied(), COMMON, None);
    }),
    Scenario::new("burst", "A burst on 30% of the nodes, of all drivers", Innocent, |world| {
        harmless_canary(world);
        let (mut nodes, day) = (world.canary(1.0), world.some_day());
        world.random.shuffle(&mut nodes);
        world.crash(day, nodes[..nodes.len() * 3 / 10].iter().copied(), COMMON, None);
    }),
    Scenario::new("cooling", "No rack labels, and a canary rack fails node by node over 6 hours", Innocent, |world| {
        unlabelled_trouble(world, 0.1, 0.25);
    }),
    Scenario::new("slow-cooling", "The same over 5 days", Innocent, |world| unlabelled_trouble(world, 0.1, 5.0)),
    Scenario::new("only-rack", "The same over 2 days, in the canary's only rack", Innocent, |world| {
        unlabelled_trouble(world, 0.02, 2.0);
    }),
    Scenario::new("bad-racks", "Canary racks that were always 3 times worse", Misleading, |world| {
        let nodes = world.canary(0.1);
        world.upgrade(&nodes, CANARY, ROLLOUT..ROLLOUT + HOUR);
        world.add_background(3.0, |_, node, _, _| if nodes.contains(&node) { 3.0 } else { 1.0 });
    }),
    Scenario::new("common-20", "A common kind, 20 times", PAGED, |world| {
        regression(world, 0.1, COMMON, 20.0);
    }),
    Scenario::new("in-a-row", "The same on neighbouring nodes with no rack labels", PAGED, |world| {
        world.has_rack_labels = false;
        world.racks.sort_unstable();
        regression(world, 0.1, COMMON, 20.0);
    }),
    Scenario::new("common-5", "A common kind, 5 times", PAGED, |world| {
        regression(world, 0.1, COMMON, 5.0);
    }),
    Scenario::new("common-5-wide", "The same on a 30% canary", PAGED, |world| {
        regression(world, 0.3, COMMON, 5.0);
    }),
    Scenario::new("chatty-5", "A chatty kind, 5 times", PAGED, |world| {
        regression(world, 0.1, CHATTY, 5.0);
    }),
    Scenario::new("rare-5", "A rare kind, 5 times", PAGED, |world| regression(world, 0.1, RARE, 5.0)),
    Scenario::new("jobs-20", "A job's kind, 20 times, for every user", PAGED, |world| {
        regression(world, 0.1, JOBS, 20.0);
    }),
    Scenario::new("novel", "A new fault, once a node-day", PAGED, |world| {
        for node in harmless_canary(world) {
            world
                .moments(ROLLOUT + HOUR..world.end, 1.0)
                .into_iter()
                .for_each(|day| world.fault(day, node, NOVEL, None));
        }
    }),
    Scenario::new("all-20", "All nodes upgraded, a common kind, 20 times", Guilty("Suspect", &[CANARY]), |world| {
        regression(world, 1.0, COMMON, 20.0);
    }),
    Scenario::new("breaks", "The upgrade breaks each node that it touches", Guilty("Burst", &[CANARY]), |world| {
        for node in harmless_canary(world) {
            let upgraded = world.machines[node].changed();
            world.crash(upgraded, [node], NOVEL, None);
        }
    }),
];

fn harmless_canary(world: &mut World) -> Vec<usize> {
    regression(world, 0.1, COMMON, 1.0);
    world.canary(0.1)
}

/// Upgrades a share of the racks within an hour, to a driver that multiplies one kind's rate.
fn regression(world: &mut World, share: f64, bad_kind: Kind, ratio: f64) {
    world.upgrade(&world.canary(share), CANARY, ROLLOUT..ROLLOUT + HOUR);
    world.add_background(
        ratio,
        |kind, _, machine, day| if kind == bad_kind && machine.has(CANARY, day) { ratio } else { 1.0 },
    );
}

fn crash_loop(world: &mut World, is_named: bool) {
    let nodes = harmless_canary(world);
    let (start, job) = (world.some_day(), is_named.then(|| world.job("looper", "train")));
    for day in world.moments(start..start + 12.0 * HOUR, 24.0 * 12.0) {
        let node = nodes[world.random.usize(..nodes.len().min(64))];
        world.fault(day, node, JOBS, job.clone());
    }
}

fn unlabelled_trouble(world: &mut World, share: f64, days: f64) {
    world.has_rack_labels = false;
    regression(world, share, COMMON, 1.0);
    world.add_rack_trouble(days);
}
