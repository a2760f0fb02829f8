//! Finds GPU faults in log text. It is pure: bytes and times go in, and whole `Fault` snapshots come out.
//!
//! `detector` skips to the lines that hold a rule's literal, `line` unwraps them, `matching` applies the rules, and
//! `stream` joins what they find with stacks and earlier lines into one `fold` per root cause.

mod catalogue;
mod detector;
mod ending;
mod fold;
mod history;
mod input;
mod line;
mod literals;
mod mask;
mod matching;
mod pattern;
mod ranks;
#[cfg(test)]
mod rule_tests;
mod rules;
mod sections;
mod site;
mod stack;
mod stream;

pub use catalogue::RuleInfo;
pub use detector::{Detector, Entry};
pub use fold::Written;
pub use history::{History, Omissions};
pub use input::{Found, Scan};
pub use line::Calendar;
pub use mask::mask;
pub use rules::{RuleError, Rules};
