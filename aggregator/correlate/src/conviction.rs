//! What the version test has found. Whatever asks "is it the driver?" asks here.

use std::{collections::BTreeSet, sync::Arc};

use faultline_model::attributes::{self, BOARD_PART, DRIVER, GSP_FIRMWARE, NIC_FIRMWARE, VBIOS};
use faultline_proto::{Blame, Kind, NodeState, Vendor};
use serde::{Deserialize, Serialize};

use crate::words::{shell_word, short};

/// Whether an attribute says what a node is made of or where it stands, so that no rollback can change it.
pub fn is_hardware(attribute: &str) -> bool {
    [BOARD_PART, "batch", "rack"].contains(&attribute)
}

/// A driver, or a value of another attribute, whose nodes fail more than comparable ones.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Conviction {
    pub attribute: Arc<str>,
    pub value: Arc<str>,
    /// Set for a driver, since two vendors can use one number.
    pub vendor: Option<Vendor>,
    /// What is on the same nodes and could as well be the cause, as in "kernel 6.8.0-52".
    pub also: Vec<String>,
    /// The kinds of fault that it is behind.
    pub kinds: BTreeSet<Kind>,
    /// False if faults only rose after an upgrade that left no nodes to compare with.
    pub is_proven: bool,
    /// False once the alert has resolved without clearing it, as after a rollback.
    pub is_firing: bool,
}

impl Conviction {
    /// As in "driver 580.65.06", or "driver 580.65.06 or kernel 6.8.0-52".
    pub fn name(&self) -> String {
        let own = format!("{} {}", short(&self.attribute), short(&self.value));
        [&[own], &self.also[..]].concat().join(" or ")
    }

    pub fn blame(&self) -> Blame {
        match &*self.attribute {
            DRIVER | VBIOS | GSP_FIRMWARE | NIC_FIRMWARE => Blame::Driver,
            attribute if is_hardware(attribute) => Blame::Hardware,
            _ => Blame::Environment,
        }
    }

    /// A sentence on why it is blamed.
    pub fn evidence(&self) -> String {
        match self.is_proven {
            true => format!("Nodes with {} have such faults more often than comparable nodes.", self.name()),
            false => format!("Such faults rose after the change to {}.", self.name()),
        }
    }

    /// Whether a rollback would help, so that its nodes' boards are not to be sent back.
    pub fn is_software(&self) -> bool {
        !is_hardware(&self.attribute)
    }

    /// A sentence on what to do about one of its faults.
    pub fn advice(&self) -> String {
        let by =
            if *self.attribute == *DRIVER { String::new() } else { format!(" --by {}", shell_word(&self.attribute)) };
        match is_hardware(&self.attribute) {
            true => format!("Have {} looked at as a whole, and see `faultline drivers{by}`.", self.name()),
            false => format!(
                "Move the node off {} before sending any board back, and see `faultline drivers{by}`.",
                self.name()
            ),
        }
    }
}

/// The convictions that stand. A rollback does not clear one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Convictions(pub(crate) Vec<Conviction>);

impl Convictions {
    pub fn iter(&self) -> impl Iterator<Item = &Conviction> {
        self.0.iter()
    }

    /// What stands convicted of this kind of fault on a node. `value_of` gives the node's value of an attribute at
    /// the time of the fault.
    pub fn against<'a>(
        &self,
        vendor: Vendor,
        kind: Kind,
        value_of: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<&Conviction> {
        let applies = |it: &&Conviction| {
            it.kinds.contains(&kind)
                && it.vendor.is_none_or(|own| own == vendor || [own, vendor].contains(&Vendor::Unspecified))
                && value_of(&it.attribute) == Some(&*it.value)
        };
        self.0.iter().filter(applies).max_by_key(|it| (it.is_proven, it.is_firing))
    }

    /// The same, of a node in a known state.
    pub fn on_node(&self, state: &NodeState, kind: Kind) -> Option<&Conviction> {
        self.0.first()?;
        let labels = Vec::from_iter(self.0.iter().map(|it| it.attribute.to_string()));
        let values = attributes::of(state, &labels);
        self.against(state.vendor(), kind, |name| values.get(name).map(AsRef::as_ref))
    }
}
