//! Regular expressions, set up for single lines that a literal has already picked out.

use regex_automata::{Anchored, Input, meta, util::syntax};

pub use regex_automata::meta::Regex;

/// The most that a pattern's lazily built automaton may take.
const CACHE_BYTES: usize = 512 << 10;

/// Ties a pattern to the place of its rule's literal, which spares the search for where it starts.
const AT_LITERAL: &str = r"\G";

/// A rule's expression.
#[derive(Debug)]
pub struct Pattern {
    pub regex: Regex,
    is_at_literal: bool,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let tied = text.strip_prefix(AT_LITERAL);
        Ok(Self { regex: compile(tied.unwrap_or(text))?, is_at_literal: tied.is_some() })
    }

    pub fn is_at_literal(text: &str) -> bool {
        text.starts_with(AT_LITERAL)
    }

    pub fn input<'t>(&self, text: &'t str, literal_start: usize) -> Input<'t> {
        let input = Input::new(text);
        if self.is_at_literal { input.range(literal_start.min(text.len())..).anchored(Anchored::Yes) } else { input }
    }

    pub fn is_match(&self, text: &str, literal_start: usize) -> bool {
        self.regex.is_match(self.input(text, literal_start))
    }
}

/// On failure, says what is wrong in one line.
pub fn compile(pattern: &str) -> Result<Regex, String> {
    compile_any(&[pattern])
}

/// One expression that matches where any of these does.
pub fn compile_any(patterns: &[&str]) -> Result<Regex, String> {
    // On a short line a search for literals costs more to start than it saves.
    let engines = meta::Config::new().auto_prefilter(false).utf8_empty(false).hybrid_cache_capacity(CACHE_BYTES);
    let syntax = syntax::Config::new().unicode(false).utf8(false);
    Regex::builder().configure(engines).syntax(syntax).build_many(patterns).map_err(|error| {
        match error.syntax_error() {
            // The lines before the last only draw the pattern.
            Some(error) => error.to_string().lines().last().unwrap_or_default().replace("error: ", ""),
            None => error.to_string(),
        }
    })
}
