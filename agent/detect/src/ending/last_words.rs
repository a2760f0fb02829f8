//! Recognises what schedulers, launchers and shells say at an end, by `rules/endings/last-words.toml`.

use std::{
    collections::BTreeMap,
    sync::{LazyLock, OnceLock},
};

use faultline_proto::{Blame, Kind, Outcome};
use serde::{Deserialize, Serialize};

use super::errors::Certainty;
use crate::{
    literals::Literals,
    pattern::{self, Regex},
};

/// What begins an error, or shows that a log begins in the middle of one.
const ERROR_LITERALS: [&str; 26] = [
    "most recent call last",
    ".py\", line ",
    "terminate called after",
    "(local_rank: ",
    "KeyboardInterrupt",
    "ChildFailedError",
    "RayTaskError",
    "ray.exceptions.",
    "RuntimeError",
    "ValueError",
    "TypeError",
    "KeyError",
    "IndexError",
    "NameError",
    "AttributeError",
    "AssertionError",
    "ImportError",
    "NotFoundError",
    "MemoryError",
    "TimeoutError",
    "ConnectionError",
    "PermissionError",
    "DistNetworkError",
    "DistStoreError",
    "OSError: ",
    "[Errno 2",
];
/// A shell's bare word has no line break before it at the start of a read.
const BARE_KILL: &str = "Killed";

/// The rule file says what each means.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Says {
    Stopped,
    Died,
    Stopping,
    Failed,
    Succeeded,
    Restarting,
    Starting,
    Error,
    FatalNext,
    IgnoredNext,
    Versions,
}

/// Who stopped a job, by how little doubt that leaves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stopper {
    /// A signal came, and nothing tells from whom.
    #[default]
    Unknown,
    /// One step was stopped, which also happens after one of its tasks has crashed.
    Step,
    Person,
    Scheduler,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub says: Says,
    literals: Vec<String>,
    pattern: Option<String>,
    #[serde(default)]
    pub by: Stopper,
    outcome: Option<Outcome>,
    /// Words on the line that give another outcome.
    #[serde(default)]
    reasons: BTreeMap<String, Outcome>,
    pub kind: Option<Kind>,
    pub blame: Option<Blame>,
    pub signal: Option<String>,
    pub certainty: Option<Certainty>,
    #[serde(default)]
    pub alone: bool,
    #[serde(default)]
    pub nested: bool,
    /// The exit code, the signal or the message may be on the next line.
    #[serde(default)]
    pub wraps: bool,
    /// What follows is the end of the job's log once more.
    #[serde(default)]
    pub quotes_log: bool,
    #[cfg_attr(not(test), expect(dead_code, reason = "the examples are for the tests"))]
    matches: Vec<String>,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

struct Table {
    entries: Vec<Entry>,
    /// An entry's literals carry its index.
    literals: Literals<Option<usize>, { 1 << 16 }>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        line: Vec<Entry>,
    }
    let text = include_str!("../../rules/endings/last-words.toml");
    let entries = toml::from_str::<File>(text).expect("the file is fixed and tested").line;
    let own = entries.iter().enumerate();
    let own = own.flat_map(|(index, entry)| entry.literals.iter().map(move |text| (text.as_str(), Some(index))));
    let literals = Literals::new(own.chain(ERROR_LITERALS.map(|text| (text, None))));
    Table { entries, literals }
});

/// Where the first line of `text` that may tell of an end has its literal.
pub fn find(text: &[u8]) -> Option<usize> {
    if text.starts_with(BARE_KILL.as_bytes()) {
        return Some(0);
    }
    TABLE.literals.find(text).map(|at| at + usize::from(text[at] == b'\n'))
}

/// A line that an entry matched.
pub struct LastWords<'a> {
    pub entry: &'static Entry,
    pub text: &'a str,
    groups: Vec<(&'static str, &'a str)>,
}

impl<'a> LastWords<'a> {
    /// `text` is the whole line, and `body` what follows its prefixes.
    pub fn of(text: &'a str, body: &'a str) -> Option<Self> {
        let table = &*TABLE;
        let mut tried = Vec::new();
        let bare = (body == BARE_KILL).then(|| format!("\n{body}\n"));
        table.literals.each(bare.as_deref().unwrap_or(text).as_bytes(), |_, index| tried.extend(index));
        tried.sort_unstable();
        tried.dedup();
        tried.into_iter().find_map(|index| {
            let entry = &table.entries[index];
            Some(Self { entry, text: body, groups: entry.groups(body)? })
        })
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        let is_it = |group: &str| group.strip_prefix(name).is_some_and(|end| end.is_empty() || end.starts_with('_'));
        self.groups.iter().find(|(group, _)| is_it(group)).map(|(_, value)| *value)
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        let reason = self.entry.reasons.iter().find(|(words, _)| self.text.contains(*words));
        reason.map(|(_, outcome)| *outcome).or(self.entry.outcome)
    }
}

impl Entry {
    fn groups<'a>(&'static self, body: &'a str) -> Option<Vec<(&'static str, &'a str)>> {
        let Some(pattern) = &self.pattern else { return Some(Vec::new()) };
        let regex = self.compiled.get_or_init(|| pattern::compile(pattern).expect("the pattern is fixed and tested"));
        let mut found = regex.create_captures();
        regex.captures(body.as_bytes(), &mut found);
        let names = regex.group_info().pattern_names(found.pattern()?).enumerate();
        Some(names.filter_map(|(index, name)| Some((name?, body.get(found.get_group(index)?.range())?))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{line, literals::FAST};

    #[test]
    fn every_example_is_found_and_goes_to_its_own_entry() {
        for entry in &TABLE.entries {
            assert!(entry.literals.iter().all(|text| text.len() >= FAST), "{:?}", entry.literals);
            assert!(!entry.matches.is_empty(), "{:?}", entry.literals);
            for example in &entry.matches {
                assert!(find(format!("step 1\n{example}\n").as_bytes()).is_some_and(|at| at >= 7), "{example}");
                line::messages(example.as_bytes(), line::Header::default(), &mut |message| {
                    let words = LastWords::of(message.text, message.body);
                    assert!(words.is_some_and(|words| std::ptr::eq(words.entry, entry)), "{example}");
                });
            }
        }
        assert!(ERROR_LITERALS.iter().all(|text| text.len() >= FAST));
    }
}
