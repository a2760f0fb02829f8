//! A rule file's contents. docs/detection.md explains each key.

use std::sync::OnceLock;

use faultline_proto::{Action, Blame, Kind, Severity, Vendor};
use serde::{Deserialize, Serialize};

use super::{
    classification::{Classification, Role},
    tables::Table,
};
use crate::{literals::SHORTEST, pattern::Pattern};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    #[default]
    Job,
    Kernel,
}

/// Why a line may be no fault, though it reads as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// A healthy job prints it too, so it is a fault only once a line without doubt joins it.
    Tentative,
    /// It passes on an error whose cause is a few lines on.
    Relay,
    /// It shows that the cause of a relayed error was an orderly shutdown.
    Teardown,
    /// It counts only while a fault is in doubt, and ends the doubt.
    Confirms,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub id: String,
    pub scope: Option<Scope>,
    pub vendor: Option<Vendor>,
    pub role: Role,
    pub literals: Vec<String>,
    pub pattern: Option<String>,
    pub unless: Option<String>,
    /// The lead that must have come shortly before.
    pub after: Option<String>,
    /// The lead must not have named another GPU.
    pub same_gpu: bool,
    /// A lead's name, and for how many of its writer's lines it holds.
    pub opens: Option<String>,
    pub lines: Option<u32>,
    pub table: Option<String>,
    pub xid: Option<u32>,
    pub code: Option<String>,
    pub kind: Option<Kind>,
    pub severity: Option<Severity>,
    pub blame: Option<Blame>,
    pub action: Option<Action>,
    pub summary: Option<String>,
    pub advice: Option<String>,
    /// For a line that does not name its component.
    pub component: Option<String>,
    /// Kinds that this fault brings about, though they usually tell more than it does.
    pub explains: Vec<Kind>,
    pub doubt: Option<Doubt>,
    /// How often the line has to come before it is a fault.
    pub min_count: Option<u64>,
    /// The kinds that a note or a recovery applies to, if not all.
    pub kinds: Vec<Kind>,
    /// A note collects every value, and not only the first.
    pub collect: bool,
    /// The fault is never folded with one of another rule.
    pub alone: bool,
    /// The rule's classification lies over its code's.
    pub firm: bool,
    /// `false` for a record's later lines, which report the fault only when its first line is missing.
    pub counts: Option<bool>,
    pub matches: Vec<String>,
    pub rejects: Vec<String>,
    #[serde(skip)]
    pub codes: Option<&'static Table>,
    #[serde(skip)]
    pub is_the_sites: bool,
    #[serde(skip)]
    compiled: OnceLock<Compiled>,
}

#[derive(Debug, Default)]
pub struct Compiled {
    pub pattern: Option<Pattern>,
    pub unless: Option<Pattern>,
    /// The index and key of each named group.
    pub groups: Vec<(usize, String)>,
    /// Whether the pattern captures anything that decides the kind, or the fold that a line joins.
    pub has_keys: bool,
    /// Whether it captures a code that comes before the one in the line's message.
    pub names_code: bool,
}

/// Groups that are not details.
pub const KEYS: [&str; 9] = ["number", "name", "cause", "pid", "rank", "pci", "component", "port", "key"];
/// The rule that a stack satisfies, where others need a line.
pub const STACK_RULE: &str = "runtime-crash";

impl Rule {
    pub fn scope(&self) -> Scope {
        self.scope.unwrap_or_default()
    }

    pub fn class(&self) -> Classification {
        Classification { kind: self.kind, severity: self.severity, blame: self.blame, action: self.action }
    }

    /// Another rule's line would make up the count that this one asks for.
    pub fn stands_alone(&self) -> bool {
        self.alone || self.min_count.is_some()
    }

    /// Compiled on first use, since a node meets few of the rules in its life.
    pub fn compiled(&self) -> &Compiled {
        self.compiled.get_or_init(|| self.compile().expect("site rules are checked on loading, and the rest by tests"))
    }

    fn compile(&self) -> Result<Compiled, (&'static str, String)> {
        let build = |key, text: &Option<String>| {
            text.as_deref().map(Pattern::new).transpose().map_err(|reason| (key, format!("bad {key}: {reason}")))
        };
        let pattern = build("pattern", &self.pattern)?;
        let names = pattern.iter().flat_map(|pattern| pattern.regex.group_info().all_names());
        let groups: Vec<_> = names.filter_map(|(_, index, name)| Some((index, key(name?).to_owned()))).collect();
        let has_keys = groups.iter().any(|(_, key)| KEYS.contains(&key.as_str()));
        let names_code = groups.iter().any(|(_, key)| key == "name" || key == "cause");
        Ok(Compiled { pattern, unless: build("unless", &self.unless)?, groups, has_keys, names_code })
    }

    /// On failure, gives the key at fault and why.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        let is_fault = self.role >= Role::Wrapper;
        let needs_no_literal = self.id == STACK_RULE || self.role == Role::Ignore && self.pattern.is_some();
        let is_unfit = |literal: &String| literal.len() < SHORTEST || literal.contains(['\n', '\r']);
        let is_tied = [&self.pattern, &self.unless].into_iter().flatten().any(|text| Pattern::is_at_literal(text));
        let problems = [
            (self.id.is_empty(), "id", "it needs an id"),
            (self.literals.is_empty() && !needs_no_literal, "literals", "it needs literals to search for"),
            (self.literals.iter().any(is_unfit), "literals", "each literal must be at least 4 bytes of one line"),
            (self.table.is_some() && self.codes.is_none(), "table", "no table has that name"),
            (is_fault && self.kind.is_none() && self.table.is_none(), "kind", "it needs a kind or a table"),
            ((self.role == Role::Lead) != self.opens.is_some(), "opens", "a lead, and only a lead, opens a name"),
            (matches!(self.role, Role::Sign | Role::Hint) && self.vendor.is_none(), "role", "it needs a vendor"),
            (self.min_count.is_some() && !is_fault, "min_count", "only a fault has a count"),
            (self.min_count.is_some() && self.counts == Some(false), "min_count", "its lines must count"),
            (
                self.role == Role::Recovery && self.action.is_some_and(Action::is_for_the_node),
                "action",
                "a recovery asks nothing of the node",
            ),
            (
                is_tied && !is_fault && self.role != Role::Note,
                "pattern",
                r"only a fault's or a note's can begin with \G",
            ),
            (self.matches.is_empty(), "matches", "it needs a line that it matches"),
        ];
        match problems.into_iter().find(|problem| problem.0) {
            Some((_, key, problem)) => Err((key, problem.to_owned())),
            None => self.compile().map(drop),
        }
    }
}

/// A group's key. A pattern that captures one fact in several ways numbers the groups, as in `pid_2`.
fn key(group: &str) -> &str {
    group
        .rsplit_once('_')
        .filter(|(_, end)| end.len() == 1 && end.as_bytes()[0].is_ascii_digit())
        .map_or(group, |(key, _)| key)
}
