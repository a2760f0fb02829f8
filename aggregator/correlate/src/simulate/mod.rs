//! Seeded fleets whose truth is known, to measure how often the rules are right.
//!
//! Each run has 30 days of warm-up, and the rest is scored.

mod attributes;
mod background;
mod drivers;
mod scenario;
mod score;
mod world;

pub use attributes::WITH_ATTRIBUTES;
pub use drivers::DRIVERS_ALONE;
pub use scenario::{Scenario, Truth};
pub use score::Score;
pub use world::{NEW_DRIVER, OLD_DRIVERS};

impl Scenario {
    pub fn named(name: &str) -> Option<&'static Self> {
        DRIVERS_ALONE.iter().chain(WITH_ATTRIBUTES).find(|scenario| scenario.name == name)
    }
}
