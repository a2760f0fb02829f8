//! Turns a fleet's fault history into alerts.
//!
//! Everything here is pure and works in event time, so equal history gives equal alerts. An [`Engine`] takes events
//! in order. A [`Timeline`] takes them in any order and with repeats, and replays its engine as needed.

pub mod alert_types;
pub mod alerts;
mod burst;
mod census;
mod checkpoint;
pub mod conviction;
mod engine;
pub mod fleet;
pub mod health;
pub mod history;
pub mod incidents;
mod log;
pub mod placements;
mod replay;
mod roles;
pub mod sacct;
mod sighting;
mod silence;
pub mod simulate;
mod span;
mod time_series;
mod timeline;
pub mod verdict;
mod versions;
mod words;

pub use census::InService;
pub use checkpoint::Checkpoint;
pub use engine::Engine;
pub use log::Record;
pub use replay::Replay;
pub use timeline::{Timeline, TooLate};
pub use versions::{CompareError, DEFAULT_RATIO, Findings, rate_per_thousand, ratio_in_words, rounded_up};
