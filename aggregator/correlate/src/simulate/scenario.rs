//! A fleet's story, with its truth.

use faultline_proto::Event;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::world::{Version, World};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Truth {
    Innocent,
    /// Innocent, but the new version's nodes do fail more.
    Misleading,
    /// These versions cause faults, and an alert whose name ends so should say it.
    Guilty(&'static str, &'static [Version]),
}

pub struct Scenario {
    pub name: &'static str,
    pub description: &'static str,
    pub truth: Truth,
    build: fn(&mut World),
}

impl Scenario {
    pub(super) const fn new(
        name: &'static str,
        description: &'static str,
        truth: Truth,
        build: fn(&mut World),
    ) -> Self {
        Self { name, description, truth, build }
    }

    /// One run, in the shortest form of history and in no order.
    pub fn events(&self, nodes: usize, seed: u64) -> Vec<Event> {
        self.world(nodes, seed).events().collect()
    }

    pub(super) fn world(&self, nodes: usize, seed: u64) -> World {
        let mut world = World::new(nodes, xxh3_64_with_seed(self.name.as_bytes(), seed));
        (self.build)(&mut world);
        world
    }
}
