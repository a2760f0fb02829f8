//! The compiled rule set. The rules themselves are the data files in `rules/`.

mod classification;
mod load;
mod rule;
mod shapes;
mod tables;

use std::sync::{Arc, LazyLock};

pub use classification::{Classification, KindEntry, Override, Role};
use faultline_proto::Kind;
#[cfg(test)]
pub use load::BUILT_IN;
pub use load::RuleError;
pub use rule::{Doubt, KEYS, Rule, STACK_RULE, Scope};
pub use tables::{Code, TABLES, Table, number};

use self::shapes::Shapes;
use crate::{
    literals::{FAST, Literals, Prefilter},
    sections::HEADINGS,
};

/// Text that makes a line worth reading though no rule names it: stacks, and envelopes that hide their contents.
const STRUCTURE: [&str; 9] = [
    "\", line ",
    "Traceback (",
    "#0  0x00",
    "#1  0x00",
    "#0  hip::",
    "#0  rocr::",
    "\"MESSAGE\":[",
    " stderr P ",
    " stdout P ",
];

/// The built-in rules and a site's own. Clones share one compiled set.
#[derive(Clone)]
pub struct Rules(Arc<Compiled>);

struct Compiled {
    rules: Vec<Rule>,
    kinds: Vec<KindEntry>,
    overrides: Vec<Override>,
    job_shapes: Shapes,
    kernel_shapes: Shapes,
    prefilter: Prefilter,
    overrides_kinds: bool,
    every: Literals<Hit, { 1 << 16 }>,
}

/// What a literal in a line stands for.
#[derive(Clone, Copy)]
pub enum Hit {
    Rule(usize),
    Message(&'static Table, &'static Code),
}

#[derive(Default)]
struct Draft {
    rules: Vec<Rule>,
    kinds: Vec<KindEntry>,
    overrides: Vec<Override>,
}

impl Draft {
    fn compile(self) -> Rules {
        let Self { rules, mut kinds, overrides } = self;
        kinds.sort_by_key(|entry| entry.name);
        let literals = || {
            let numbered = rules.iter().enumerate();
            numbered.flat_map(|(index, rule)| rule.literals.iter().map(move |text| (text.as_str(), index)))
        };
        // The other roles matter only near a fault, where every line is read anyway.
        let is_candidate = |(text, index): &(&str, usize)| match rules[*index].role {
            Role::Ignore | Role::Note | Role::Hint => false,
            Role::Sign | Role::Echo => text.len() >= FAST,
            _ => rules[*index].after.is_none(),
        };
        let prefilter =
            Prefilter::new(literals().filter(is_candidate).map(|(text, _)| text).chain(STRUCTURE).chain(HEADINGS));
        let overrides_kinds = overrides.iter().any(|entry| entry.kind.is_some());
        let worded = tables::TABLES.iter().filter(|table| table.codes.iter().any(|code| code.names().next().is_some()));
        let messages =
            worded.flat_map(|table| table.codes.iter().map(move |code| (code.message, Hit::Message(table, code))));
        let every = Literals::new(literals().map(|(text, index)| (text, Hit::Rule(index))).chain(messages));
        let (job_shapes, kernel_shapes) = (Shapes::new(&rules, Scope::Job), Shapes::new(&rules, Scope::Kernel));
        Rules(Arc::new(Compiled {
            rules,
            kinds,
            overrides,
            job_shapes,
            kernel_shapes,
            prefilter,
            overrides_kinds,
            every,
        }))
    }
}

impl Rules {
    /// The built-in rules, compiled once in a process.
    pub fn builtin() -> Self {
        static BUILT_IN: LazyLock<Rules> = LazyLock::new(|| Draft::built_in().compile());
        BUILT_IN.clone()
    }

    /// Where the first literal that is worth a closer look starts.
    pub(crate) fn prefilter(&self, text: &[u8]) -> Option<usize> {
        self.0.prefilter.find(text)
    }

    pub(crate) fn may_join(&self, before: [u8; FAST - 1], after: [u8; FAST - 1]) -> bool {
        self.0.prefilter.may_join(before, after)
    }

    /// Whether the site gives any rule or code another kind.
    pub(crate) fn overrides_kinds(&self) -> bool {
        self.0.overrides_kinds
    }

    pub(crate) fn hits(&self, text: &str, found: impl FnMut(usize, Hit)) {
        self.0.every.each(text.as_bytes(), found);
    }

    pub(crate) fn all(&self) -> &[Rule] {
        &self.0.rules
    }

    pub(crate) fn kinds(&self) -> &[KindEntry] {
        &self.0.kinds
    }

    pub(crate) fn rule(&self, index: usize) -> &Rule {
        &self.0.rules[index]
    }

    pub(crate) fn named(&self, id: &str) -> Option<&Rule> {
        self.0.rules.iter().find(|rule| rule.id == id)
    }

    /// The rules with no literals that may ignore this line.
    pub(crate) fn shapes(&self, scope: Scope, body: &str) -> impl Iterator<Item = &Rule> + use<'_> {
        let shapes = if scope == Scope::Job { &self.0.job_shapes } else { &self.0.kernel_shapes };
        shapes.of_line(&self.0.rules, body)
    }

    pub(crate) fn overrides(&self) -> &[Override] {
        &self.0.overrides
    }

    /// Every kind has an entry, and one that is not known counts as `other`.
    pub(crate) fn entry(&self, kind: Kind) -> &KindEntry {
        let kinds = &self.0.kinds;
        let kind = if kind == Kind::Unspecified { Kind::Other } else { kind };
        &kinds[kinds.partition_point(|entry| entry.name < kind)]
    }

    /// Whether, in job output, a fault of kind `effect` near one of kind `cause` is only its echo.
    pub(crate) fn explains(&self, cause: Kind, effect: Kind) -> bool {
        let causes = self.entry(effect).explained_by.as_deref().unwrap_or_default();
        cause != Kind::Other && causes.iter().any(|known| *known == cause || *known == Kind::Other)
    }
}
