//! Fleets in which five attributes roll out on their own schedules, and two more come with the boards.

use faultline_model::attributes::{BOARD_PART, DRIVER, KERNEL, NIC_FIRMWARE, VBIOS};
use faultline_proto::Kind;

use super::{
    background::{CHATTY, COMMON, JOBS, RATES},
    scenario::{
        Scenario,
        Truth::{Guilty, Innocent},
    },
    world::{CANARY, HOUR, RACK_NODES, ROLLOUT, Version, World, normal},
};

const IMAGE: &str = "image";
const BATCH: &str = "batch";
const ROLLING: [&str; 5] = [DRIVER, KERNEL, VBIOS, NIC_FIRMWARE, IMAGE];
const RELEASES: [&str; 8] = ["1.0", "1.1", "2.0", "2.1", "3.0", "3.1", "4.0", "4.1"];
const BATCHES: [&str; 10] = ["b0", "b1", "b2", "b3", "b4", "b5", "b6", "b7", "b8", "b9"];
const BAD_KERNEL: Version = (KERNEL, "6.8.0-52");
const BAD_VBIOS: Version = (VBIOS, "96.00.99.00.0D");
const BAD_BATCH: Version = (BATCH, "b2");
const PAGE: &str = "Regression";
/// With the common and the rare kind, ten kinds that are not chatty.
const MINOR: [Kind; 8] = {
    use Kind::*;
    [GpuHang, GpuReset, FirmwareError, Interconnect, InitFailure, RowRemap, PcieError, Thermal]
};
const MINOR_RATE: f64 = 0.3;

pub const WITH_ATTRIBUTES: &[Scenario] = &[
    Scenario::new("rollouts", "Each attribute on its own schedule", Innocent, |world| harmless(world, |_| 1.0)),
    Scenario::new("joint", "Driver, kernel and image always go out together", Innocent, |world| {
        world.end = 4.0 * ROLLOUT;
        furnish(world, &[DRIVER, KERNEL, IMAGE]);
        schedule(world, &[DRIVER, KERNEL, IMAGE]);
        world.add_background(1.0, |_, _, _, _| 1.0);
    }),
    Scenario::new("many-kinds", "Eight more kinds of fault", Innocent, |world| {
        world.end = 4.0 * ROLLOUT;
        furnish(world, &[]);
        world.add_faults(&with_minor_kinds(), 1.0, |_, _, _, _| 1.0);
    }),
    Scenario::new("rack-lemons", "Three nodes with 10 faults a day each", Innocent, |world| {
        harmless(world, |_| 1.0);
        world.add_lemons(world.canary(0.1));
    }),
    Scenario::new("hot-rack", "One rack fails 5 times more", Innocent, |world| {
        let rack = world.racks[0];
        harmless(world, |node| if node / RACK_NODES == rack { 5.0 } else { 1.0 });
    }),
    Scenario::new("uneven", "Batches differ by about 20%", Innocent, |world| {
        let factors = BATCHES.map(|_| (0.2 * normal(&mut world.random)).exp());
        let nodes = world.machines.len();
        harmless(world, |node| factors[node * BATCHES.len() / nodes]);
    }),
    Scenario::new("no-labels", "No rack labels, and a rack fails node by node over 2 days", Innocent, |world| {
        world.has_rack_labels = false;
        harmless(world, |_| 1.0);
        world.add_rack_trouble(2.0);
    }),
    Scenario::new("driver", "A driver", Guilty(PAGE, &[CANARY]), |world| bad_canaries(world, &[CANARY])),
    Scenario::new("kernel", "A kernel", Guilty(PAGE, &[BAD_KERNEL]), |world| bad_canaries(world, &[BAD_KERNEL])),
    Scenario::new("vbios", "A VBIOS", Guilty(PAGE, &[BAD_VBIOS]), |world| bad_canaries(world, &[BAD_VBIOS])),
    Scenario::new("batch", "A batch that turns bad", Guilty(PAGE, &[BAD_BATCH]), |world| {
        furnish(world, &[]);
        fail_with(world, &[BAD_BATCH]);
    }),
    Scenario::new("new-batch", "A batch that arrives bad", Guilty(PAGE, &[BAD_BATCH]), |world| {
        furnish(world, &[]);
        world.machines.iter_mut().filter(|it| it.has(BAD_BATCH, 0.0)).for_each(|machine| machine.arrives = ROLLOUT);
        fail_with(world, &[BAD_BATCH]);
    }),
    Scenario::new("unlabelled", "A driver, with no rack labels", Guilty(PAGE, &[CANARY]), |world| {
        world.has_rack_labels = false;
        bad_canaries(world, &[CANARY]);
    }),
    Scenario::new(
        "shared",
        "A kernel that shares 4 of its 5 racks with a new driver",
        Guilty(PAGE, &[BAD_KERNEL]),
        |world| {
            furnish(world, &[DRIVER, KERNEL]);
            let (racks, count) = (world.racks.clone(), world.racks.len() / 10);
            world.upgrade(&world.nodes_of(&racks[..count]), BAD_KERNEL, ROLLOUT..ROLLOUT + HOUR);
            world.upgrade(&world.nodes_of(&racks[count / 5..count + count / 5]), CANARY, ROLLOUT..ROLLOUT + HOUR);
            fail_with(world, &[BAD_KERNEL]);
        },
    ),
    Scenario::new(
        "two",
        "A driver and a kernel, on racks of their own choosing",
        Guilty(PAGE, &[CANARY, BAD_KERNEL]),
        |world| {
            bad_canaries(world, &[CANARY, BAD_KERNEL]);
        },
    ),
    Scenario::new("ten-kinds", "A driver with 3 times the faults over ten kinds", Guilty(PAGE, &[CANARY]), |world| {
        ten_kinds(world, CANARY, false);
    }),
    Scenario::new(
        "ten-kinds-chatty",
        "The same, beside a chatty kind that stays as it was",
        Guilty(PAGE, &[CANARY]),
        |world| {
            ten_kinds(world, CANARY, true);
        },
    ),
    Scenario::new(
        "ten-kinds-kernel",
        "A kernel with 3 times the faults over ten kinds",
        Guilty(PAGE, &[BAD_KERNEL]),
        |world| {
            ten_kinds(world, BAD_KERNEL, false);
        },
    ),
];

/// Gives every node its attributes, and a schedule to each rolling one but those `kept` for the scenario.
fn furnish(world: &mut World, kept: &[&str]) {
    let nodes = world.machines.len();
    for rack in 0..world.racks.len() {
        let old = ROLLING.map(|attribute| (attribute, RELEASES[world.random.usize(..2)]));
        let part = (BOARD_PART, ["p0", "p1"][world.random.usize(..2)]);
        for node in world.nodes_of(&[rack]) {
            let batch = (BATCH, BATCHES[node * BATCHES.len() / nodes]);
            let versions = old.into_iter().filter(|it| it.0 != DRIVER).chain([part, batch]);
            versions.for_each(|version| world.machines[node].install(0.0, version));
        }
    }
    ROLLING.into_iter().filter(|it| !kept.contains(it)).for_each(|attribute| schedule(world, &[attribute]));
}

/// Every 40 to 70 days a release goes to a tenth of the racks. After 10 to 20 days it goes on, over 15 days, to
/// between half and all of them.
fn schedule(world: &mut World, together: &[&'static str]) {
    let mut day = 5.0 + 45.0 * world.random.f64();
    for release in &RELEASES[2..] {
        let (mut racks, wait) = (world.racks.clone(), 10.0 + 10.0 * world.random.f64());
        world.random.shuffle(&mut racks);
        racks.truncate(world.random.usize(racks.len() / 2..=racks.len()));
        for (place, &rack) in racks.iter().enumerate() {
            let is_canary = place < world.racks.len() / 10;
            let day = day + if is_canary { 0.0 } else { wait + 15.0 * place as f64 / racks.len() as f64 };
            for node in if day < world.end { world.nodes_of(&[rack]) } else { Vec::new() } {
                together.iter().for_each(|&attribute| world.machines[node].install(day, (attribute, release)));
            }
        }
        day += 40.0 + 30.0 * world.random.f64();
    }
}

/// Three scored months, in which only a node's own `factor` changes its rate.
fn harmless(world: &mut World, factor: impl Fn(usize) -> f64) {
    world.end = 4.0 * ROLLOUT;
    furnish(world, &[]);
    world.add_background(5.0, |_, node, _, _| factor(node));
}

/// Each goes to a tenth of the racks, chosen anew.
fn roll_out(world: &mut World, versions: &[Version]) {
    furnish(world, &Vec::from_iter(versions.iter().map(|version| version.0)));
    for &version in versions {
        world.random.shuffle(&mut world.racks);
        world.upgrade(&world.canary(0.1), version, ROLLOUT..ROLLOUT + HOUR);
    }
}

fn bad_canaries(world: &mut World, versions: &[Version]) {
    roll_out(world, versions);
    fail_with(world, versions);
}

/// From the day of the rollout, any of these brings 20 times the common kind.
fn fail_with(world: &mut World, versions: &[Version]) {
    world.add_background(20.0, |kind, _, machine, day| {
        let is_bad = kind == COMMON && day >= ROLLOUT && versions.iter().any(|&version| machine.has(version, day));
        if is_bad { 20.0 } else { 1.0 }
    });
}

fn with_minor_kinds() -> Vec<(Kind, f64)> {
    RATES.into_iter().chain(MINOR.map(|kind| (kind, MINOR_RATE))).collect()
}

fn ten_kinds(world: &mut World, version: Version, is_chatty: bool) {
    roll_out(world, &[version]);
    let rates = Vec::from_iter(with_minor_kinds().into_iter().filter(|&(kind, _)| is_chatty || kind != CHATTY));
    let is_one_of_ten = |kind| ![CHATTY, JOBS].contains(&kind);
    world.add_faults(
        &rates,
        3.0,
        |kind, _, it, day| if is_one_of_ten(kind) && it.has(version, day) { 3.0 } else { 1.0 },
    );
}
