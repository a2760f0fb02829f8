//! Reads rule files, and refuses a bad one with its file and line.

use std::{io, ops::Range, path::PathBuf};

use faultline_proto::{Kind, Vendor};
use serde::Deserialize;
use toml::Spanned;

use super::{
    Draft, Rules,
    classification::{KindEntry, Override},
    rule::{Rule, Scope},
    tables::{TABLES, Table},
};

const FORMAT_VERSION: u32 = 1;

pub const BUILT_IN: [(&str, &str); 11] = [
    ("nvidia-kernel.toml", include_str!("../../rules/nvidia-kernel.toml")),
    ("amd-kernel.toml", include_str!("../../rules/amd-kernel.toml")),
    ("cuda.toml", include_str!("../../rules/cuda.toml")),
    ("rocm.toml", include_str!("../../rules/rocm.toml")),
    ("collectives.toml", include_str!("../../rules/collectives.toml")),
    ("frameworks.toml", include_str!("../../rules/frameworks.toml")),
    ("kernel-libraries.toml", include_str!("../../rules/kernel-libraries.toml")),
    ("crashes.toml", include_str!("../../rules/crashes.toml")),
    ("fabric.toml", include_str!("../../rules/fabric.toml")),
    ("host-kernel.toml", include_str!("../../rules/host-kernel.toml")),
    ("host-job.toml", include_str!("../../rules/host-job.toml")),
];

/// A rule file that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("cannot read rules from {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{file}:{line}: {problem}")]
    Invalid { file: String, line: usize, problem: String },
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    version: Option<Spanned<u32>>,
    /// For the rules that give none.
    scope: Option<Scope>,
    vendor: Option<Vendor>,
    rule: Vec<Spanned<Rule>>,
    kind: Vec<KindEntry>,
    r#override: Vec<Spanned<Override>>,
}

/// Where a rule is written.
pub struct Origin<'a> {
    file: &'a str,
    text: &'a str,
    span: Range<usize>,
}

impl Origin<'_> {
    /// Points at `key` if this table has it, and otherwise at the table.
    fn error(&self, key: &str, problem: String) -> RuleError {
        let (before, table) = self.text.split_at(self.text.floor_char_boundary(self.span.start));
        let mut own_lines = table.lines().skip(1).take_while(|line| !line.starts_with("[["));
        let offset = own_lines
            .position(|line| line.split('=').next().is_some_and(|start| !key.is_empty() && start.trim() == key));
        let line = 1 + before.matches('\n').count() + offset.map_or(0, |offset| offset + 1);
        RuleError::Invalid { file: self.file.to_owned(), line, problem }
    }
}

impl Draft {
    /// Lays a file over those before it, and returns its rules' ids with where each is written.
    pub fn add<'a>(&mut self, file: &'a str, text: &'a str) -> Result<Vec<(String, Origin<'a>)>, RuleError> {
        let text = text.trim_start_matches('\u{feff}');
        let origin = |span| Origin { file, text, span };
        let parsed: File = toml::from_str(text)
            .map_err(|error| origin(error.span().unwrap_or_default()).error("", error.message().replace('\n', "; ")))?;
        if let Some(version) = parsed.version.filter(|version| *version.get_ref() != FORMAT_VERSION) {
            return Err(origin(version.span()).error("", format!("this release reads only version {FORMAT_VERSION}")));
        }
        for entry in parsed.kind {
            let known = self.kinds.iter().position(|known| known.name == entry.name).map(|at| self.kinds.remove(at));
            self.kinds.push(known.into_iter().fold(entry, KindEntry::or));
        }
        let mut added: Vec<(String, Origin)> = Vec::new();
        for rule in parsed.rule {
            let (origin, mut rule) = (origin(rule.span()), rule.into_inner());
            if added.iter().any(|(id, _)| *id == rule.id) {
                return Err(origin.error("id", format!("rule {:?} is defined twice", rule.id)));
            }
            (rule.scope, rule.vendor) = (rule.scope.or(parsed.scope), rule.vendor.or(parsed.vendor));
            rule.codes = rule.table.as_deref().and_then(Table::find);
            added.push((rule.id.clone(), origin));
            self.rules.retain(|known| known.id != rule.id);
            self.rules.push(rule);
        }
        for entry in parsed.r#override {
            self.check_override(entry.get_ref()).map_err(|(key, problem)| origin(entry.span()).error(key, problem))?;
            self.overrides.push(entry.into_inner());
        }
        Ok(added)
    }

    fn check_override(&self, entry: &Override) -> Result<(), (&'static str, String)> {
        let is_code = |code: &str| {
            TABLES.iter().any(|table| table.named(code).is_some())
                || self.rules.iter().any(|rule| rule.code.as_deref() == Some(code))
        };
        match (&entry.rule, &entry.code, entry.xid) {
            (Some(id), None, None) if self.rules.iter().all(|rule| rule.id != *id) => {
                Err(("rule", format!("no rule is named {id:?}; `faultline rules` lists them")))
            }
            (None, Some(code), None) if !is_code(code) => {
                Err(("code", format!("no table or rule has the code {code:?}")))
            }
            (Some(_), None, None) | (None, Some(_), None) | (None, None, Some(_)) => Ok(()),
            _ => Err(("", "an override names exactly one of rule, code and xid".to_owned())),
        }
    }

    pub fn built_in() -> Self {
        let mut draft = Self { kinds: Kind::ALL.iter().copied().map(KindEntry::built_in).collect(), ..Self::default() };
        for (file, text) in BUILT_IN {
            draft.add(file, text).expect("the built-in rules are fixed and tested");
        }
        draft
    }
}

impl Rules {
    /// The built-in rules with these files, by name and text, laid over them. Each added rule has to pass `test`.
    pub(crate) fn layered<'a>(
        files: impl IntoIterator<Item = (&'a str, &'a str)>,
        test: impl Fn(&Self, &Rule) -> Result<(), (&'static str, String)>,
    ) -> Result<Self, RuleError> {
        let mut files = files.into_iter().peekable();
        if files.peek().is_none() {
            return Ok(Self::builtin());
        }
        let mut draft = Draft::built_in();
        let mut added = Vec::new();
        for (file, text) in files {
            added.extend(draft.add(file, text)?);
        }
        for rule in &mut draft.rules {
            rule.is_the_sites = added.iter().any(|added| added.0 == rule.id);
        }
        let blame = |id: &str, (key, problem): (&str, String)| {
            let origin = added.iter().rfind(|added| added.0 == id).map(|added| &added.1);
            origin.map(|origin| origin.error(key, format!("rule {id:?}: {problem}")))
        };
        let is_added = |rule: &&Rule| rule.is_the_sites;
        if let Some(error) = draft.rules.iter().filter(is_added).find_map(|rule| blame(&rule.id, rule.check().err()?)) {
            return Err(error);
        }
        let rules = draft.compile();
        let failed = rules.0.rules.iter().filter(is_added).find_map(|rule| blame(&rule.id, test(&rules, rule).err()?));
        failed.map_or(Ok(rules), Err)
    }
}
