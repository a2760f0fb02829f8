//! Pieces of sentences that alerts share.

use std::{collections::BTreeMap, time::Duration};

use faultline_proto::text::{counted, shortened};

/// The most that a sentence shows of a name from outside.
const NAME_BYTES: usize = 80;

/// Each distinct value with how often it came, commonest first.
pub fn ranked<T: Ord>(values: impl IntoIterator<Item = T>) -> Vec<(T, usize)> {
    let mut counts = BTreeMap::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_insert(0) += 1);
    let mut ranked: Vec<_> = counts.into_iter().collect();
    ranked.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    ranked
}

/// As in "a", "a and b" and "a, b, c and 4 more".
pub fn listed<T: AsRef<str>>(names: impl IntoIterator<Item = T>, shown: usize) -> String {
    let mut names = names.into_iter();
    let mut parts: Vec<String> = names.by_ref().take(shown).map(|name| name.as_ref().to_owned()).collect();
    match names.count() {
        0 => {}
        rest => parts.push(format!("{rest} more")),
    }
    match parts.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
        None => String::new(),
    }
}

/// As in "r01 (3), r02 (1) and 2 more".
pub fn listed_with_counts(ranked: &[(&str, usize)], shown: usize) -> String {
    listed(ranked.iter().map(|(name, count)| format!("{} ({count})", short(name))), shown)
}

pub fn short(name: &str) -> String {
    shortened(name, NAME_BYTES).into_owned()
}

/// A name from outside, as one word of a command.
pub fn shell_word(name: &str) -> String {
    shlex::try_quote(name).map_or_else(|_| "NAME".to_owned(), Into::into)
}

/// A number with about as many digits as a reader can use.
pub fn rounded(value: f64) -> String {
    match value {
        ..0.005 => "0".to_owned(),
        ..0.095 => format!("{value:.2}"),
        ..9.95 => format!("{value:.1}").trim_end_matches(".0").to_owned(),
        _ => format!("{value:.0}"),
    }
}

pub fn percent(share: f64) -> String {
    format!("{}%", rounded(share * 100.0))
}

/// A span in its largest fitting unit, rounded up.
pub fn spoken(span: Duration) -> String {
    match span.as_secs().max(1) {
        seconds @ ..120 => counted(seconds, "second"),
        seconds @ ..7200 => counted(seconds.div_ceil(60), "minute"),
        seconds @ ..172_800 => counted(seconds.div_ceil(3600), "hour"),
        seconds => counted(seconds.div_ceil(86_400), "day"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_read_as_english() {
        assert_eq!(listed(["a"], 3), "a");
        assert_eq!(listed(["a", "b"], 3), "a and b");
        assert_eq!(listed(["a", "b", "c", "d"], 2), "a, b and 2 more");
    }

    #[test]
    fn numbers_keep_the_digits_that_matter() {
        assert_eq!([0.0, 0.034, 0.61, 2.0, 9.97, 25.4].map(rounded), ["0", "0.03", "0.6", "2", "10", "25"]);
    }
}
