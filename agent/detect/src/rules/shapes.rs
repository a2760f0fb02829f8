//! The rules that ignore a line by its shape alone. With no literals to pick them out, they meet every fault's line.

use std::sync::OnceLock;

use super::{Role, Rule, Scope};
use crate::pattern::{self, Regex};

/// Those of one scope.
pub struct Shapes {
    places: Vec<usize>,
    /// Clears most lines in one pass. `None` if the patterns are too large together.
    any: OnceLock<Option<Regex>>,
}

impl Shapes {
    pub fn new(rules: &[Rule], scope: Scope) -> Self {
        let is_shape = |rule: &Rule| rule.role == Role::Ignore && rule.literals.is_empty() && rule.scope() == scope;
        Self { places: (0..rules.len()).filter(|place| is_shape(&rules[*place])).collect(), any: OnceLock::new() }
    }

    /// The rules that a line may match.
    pub fn of_line<'r>(&'r self, rules: &'r [Rule], body: &str) -> impl Iterator<Item = &'r Rule> + use<'r> {
        let shapes = || self.places.iter().map(|place| &rules[*place]);
        let any = self.any.get_or_init(|| {
            pattern::compile_any(&Vec::from_iter(shapes().filter_map(|shape| shape.pattern.as_deref()))).ok()
        });
        let may_match = any.as_ref().is_none_or(|any| any.is_match(body.as_bytes()));
        shapes().filter(move |_| may_match)
    }
}
