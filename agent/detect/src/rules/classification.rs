//! What a line means, as rules, codes, kinds and a site's overrides each say.

use faultline_model::KindExt;
use faultline_proto::{Action, Blame, Kind, Severity};
use serde::{Deserialize, Serialize};

/// What a matching line does. From `Wrapper` on it is a fault, and a later role tells more about the cause.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Keeps the line from being a fault.
    Ignore,
    /// Shows whose GPUs the job has.
    Sign,
    /// Suggests a vendor, if nothing shows one.
    Hint,
    /// States a driver's version, a GPU's identity or a boot.
    Banner,
    /// Holds facts for a fault on a later line.
    Lead,
    /// Adds facts to the fault before it.
    Note,
    /// Says that the earlier faults of its GPU or component are over.
    Recovery,
    /// Counts toward an earlier fault, and is nothing alone.
    Echo,
    /// A fault that any other nearby explains.
    Wrapper,
    /// A fault that an earlier one explains.
    Symptom,
    #[default]
    Cause,
    /// The first-hand report of a fault that other lines relay.
    Origin,
}

/// What a fault means. A code's classification lies over its rule's, which lies over its kind's.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Classification {
    pub kind: Option<Kind>,
    pub severity: Option<Severity>,
    pub blame: Option<Blame>,
    pub action: Option<Action>,
}

impl Classification {
    pub fn or(self, under: Self) -> Self {
        Self {
            kind: self.kind.or(under.kind),
            severity: self.severity.or(under.severity),
            blame: self.blame.or(under.blame),
            action: self.action.or(under.action),
        }
    }
}

/// The defaults of a kind, which a site's file may change.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KindEntry {
    pub name: Kind,
    pub severity: Option<Severity>,
    pub blame: Option<Blame>,
    pub action: Option<Action>,
    pub summary: Option<String>,
    pub advice: Option<String>,
    /// In job output, the kinds that make this one an echo. `["other"]` stands for all.
    pub explained_by: Option<Vec<Kind>>,
}

impl KindEntry {
    pub fn built_in(name: Kind) -> Self {
        let info = name.info();
        Self {
            name,
            severity: Some(info.severity),
            blame: Some(info.blame),
            action: Some(info.action),
            summary: Some(info.summary.to_owned()),
            advice: Some(info.advice.to_owned()),
            explained_by: Some(info.explained_by.to_vec()),
        }
    }

    pub fn class(&self) -> Classification {
        Classification { kind: Some(self.name), severity: self.severity, blame: self.blame, action: self.action }
    }

    pub fn or(self, under: Self) -> Self {
        let Classification { severity, blame, action, .. } = self.class().or(under.class());
        let (summary, advice) = (self.summary.or(under.summary), self.advice.or(under.advice));
        Self {
            name: self.name,
            severity,
            blame,
            action,
            summary,
            advice,
            explained_by: self.explained_by.or(under.explained_by),
        }
    }
}

/// A site's word on one rule, code or Xid.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Override {
    pub rule: Option<String>,
    pub code: Option<String>,
    pub xid: Option<u32>,
    pub kind: Option<Kind>,
    pub severity: Option<Severity>,
    pub blame: Option<Blame>,
    pub action: Option<Action>,
    pub advice: Option<String>,
    pub ignore: bool,
}

impl Override {
    pub fn class(&self) -> Classification {
        Classification { kind: self.kind, severity: self.severity, blame: self.blame, action: self.action }
    }
}
