//! One name's pattern, as a shell or Slurm's `--output` spells it.

use anyhow::{bail, ensure};
use globset::{GlobBuilder, GlobSet};

/// The letters after `%` that Slurm and LSF replace with a number, and those that they replace with any text.
const NUMBERS: &str = "AabIJjnrt";
const TEXTS: &str = "NSsux";

/// Nothing for a plain name.
pub fn compile(name: &str) -> anyhow::Result<Option<GlobSet>> {
    let translated = without_percents(name);
    if translated == name && !name.contains(['*', '?', '[', '{', '\\']) {
        return Ok(None);
    }
    ensure!(!name.contains("**"), "** must be a whole part of the path, as in logs/**/*.out");
    ensure!(name.matches('{').count() <= name.matches('}').count(), "braces must close, and may hold no slash");
    let glob = GlobBuilder::new(&translated)
        .empty_alternates(true)
        .build()
        .map_err(|error| anyhow::anyhow!("{}", error.kind()))?;
    // A file can have a percent sign or braces in its real name.
    let literal = GlobBuilder::new(&globset::escape(name)).backslash_escape(false).build()?;
    Ok(Some(GlobSet::builder().add(glob).add(literal).build()?))
}

fn without_percents(name: &str) -> String {
    let (mut glob, mut rest) = (String::new(), name);
    while let Some((before, after)) = rest.split_once('%') {
        let unpadded = after.trim_start_matches(|character: char| character.is_ascii_digit());
        let (wildcard, after) = match unpadded.chars().next() {
            Some(letter) if NUMBERS.contains(letter) => ("[0-9]*", &unpadded[1..]),
            Some(letter) if TEXTS.contains(letter) => ("?*", &unpadded[1..]),
            _ => ("%", after.strip_prefix('%').unwrap_or(after)),
        };
        glob.extend([before, wildcard]);
        rest = after;
    }
    glob + rest
}

/// A glob would take each of these for plain text, and match nothing.
pub fn refuse_what_only_a_shell_reads(text: &str) -> anyhow::Result<()> {
    let has = |parts: &[&str]| parts.iter().any(|part| text.contains(part));
    let after = |mark: char| text.split(mark).skip(1);
    let reason = if text.is_empty() {
        "it is empty"
    } else if text.starts_with(['\'', '"']) {
        "its quotes have become part of it"
    } else if text.split('/').any(|part| part.starts_with('~')) {
        "~ is not expanded: write the folder's whole path"
    } else if after('$').any(|rest| rest.starts_with(|next: char| next.is_ascii_alphabetic() || "{(_".contains(next))) {
        "a variable is not expanded: write its value, or *"
    } else if after('{').any(|rest| rest.split('}').next().is_some_and(|inside| inside.contains(".."))) {
        "a range in braces is not expanded: write [0-7], or *"
    } else if has(&["@(", "+(", "!(", "*(", "?("]) {
        "extended globs are not read: write {a,b} for a choice"
    } else if has(&["[[:"]) {
        "named classes are not read: write [0-9] or [a-z]"
    } else if has(&[",/", " /", ":/", ";/"]) {
        "it holds several paths: give one pattern at a time"
    } else {
        return Ok(());
    };
    bail!(reason)
}
