//! Folds that are not yet reported, since their lines so far may be harmless.

use serde::{Deserialize, Serialize};

use crate::rules::{Doubt, Rule};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Doubts {
    /// The count at which the fold becomes a fault.
    needed: u64,
    /// Relayed errors that no teardown has accounted for, and the lines that they have yet to restate themselves in.
    relays: u32,
    restatements: u32,
}

impl Doubts {
    pub fn new() -> Self {
        Self { needed: u64::MAX, ..Self::default() }
    }

    /// Weighs one more line. `has_same_code` says that it names the error that the fold already has.
    pub fn weigh(&mut self, rule: &Rule, has_same_code: bool) {
        match rule.doubt {
            Some(Doubt::Tentative) => {}
            Some(Doubt::Relay) => {
                self.relays = self.relays.saturating_add(1);
                self.restatements = self.restatements.saturating_add(1);
            }
            Some(Doubt::Teardown) => self.relays = self.relays.saturating_sub(1),
            None if has_same_code && self.restatements > 0 => self.restatements -= 1,
            None | Some(Doubt::Confirms) => self.needed = self.needed.min(rule.min_count.unwrap_or(0)),
        }
    }

    /// What has been reported cannot be taken back.
    pub fn settle(&mut self) {
        self.needed = 0;
    }

    pub fn is_sure(&self, count: u64) -> bool {
        count >= self.needed && self.needed < u64::MAX
    }

    pub fn is_fault(&self, count: u64) -> bool {
        self.is_sure(count) || self.relays > 0
    }
}
