//! Slurm's host ranges, as in `node[01-16,20],login1`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::limits::NAME_BYTES;

const MOST_HOSTS: usize = 20_000;

/// Node names in the order given, each once. Never empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hosts(Vec<String>);

impl Hosts {
    pub fn names(self) -> Vec<String> {
        self.0
    }

    /// The names of several arguments, each once.
    pub fn merge(lists: &[Self]) -> Vec<String> {
        distinct(lists.iter().flat_map(|list| list.0.iter().cloned()))
    }
}

/// Expands names and ranges that commas or spaces separate, to 20,000 names at most.
pub fn hosts(text: &str) -> Result<Hosts, String> {
    let mut names = Vec::new();
    let mut in_brackets = false;
    let patterns = text.split(|character: char| {
        in_brackets = character == '[' || (in_brackets && character != ']');
        !in_brackets && (character == ',' || character.is_whitespace())
    });
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        names.extend(expand(pattern, MOST_HOSTS - names.len())?);
    }
    if names.is_empty() {
        return Err("expected node names, such as node[01-16],login1".to_owned());
    }
    Ok(Hosts(distinct(names.into_iter())))
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}

fn expand(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while !rest.is_empty() {
        let (endings, after) = match rest.strip_prefix('[') {
            Some(inside) => {
                let (ranges, after) = inside.split_once(']').ok_or("a [ is never closed")?;
                (numbers(ranges)?, after)
            }
            None if rest.starts_with(']') => return Err("a ] has no [ before it".to_owned()),
            None => {
                let (literal, after) = rest.split_at(rest.find(['[', ']']).unwrap_or(rest.len()));
                (vec![literal.to_owned()], after)
            }
        };
        let longest = |names: &[String]| names.iter().map(String::len).max().unwrap_or(0);
        if names.len() * endings.len() > room {
            return Err(too_many());
        } else if longest(&names) + longest(&endings) > NAME_BYTES {
            return Err(format!("a node's name is at most {NAME_BYTES} bytes long"));
        }
        names = names.iter().flat_map(|name| endings.iter().map(move |ending| format!("{name}{ending}"))).collect();
        rest = after;
    }
    Ok(names)
}

fn numbers(ranges: &str) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (Some(low), Some(high)) = (number(first), number(last)) else {
            return Err(format!("{range:?} is not a number or a range such as 01-16"));
        };
        if low > high {
            return Err(format!("the range {range} runs backwards"));
        } else if high - low >= (MOST_HOSTS - numbers.len()) as u64 {
            return Err(too_many());
        }
        numbers.extend((low..=high).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}

fn number(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| digits.len() < 20 && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

fn too_many() -> String {
    format!("that names more than {MOST_HOSTS} nodes")
}

/// Writes names as ranges, which `hosts` and Slurm read back.
pub fn fold_hosts(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut families = BTreeMap::<(String, usize), BTreeSet<u64>>::new();
    for name in names {
        let name = name.as_ref();
        let stem = name.trim_end_matches(|character: char| character.is_ascii_digit());
        match number(&name[stem.len()..]) {
            Some(number) => families.entry((stem.to_owned(), name.len() - stem.len())).or_default().extend([number]),
            None => drop(families.entry((name.to_owned(), 0)).or_default()),
        }
    }
    let folded = families.iter().map(|((stem, width), numbers)| {
        let numbers: Vec<u64> = numbers.iter().copied().collect();
        let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first:0width$}-{last:0width$}"),
            _ => format!("{:0width$}", run[0]),
        });
        let runs = runs.collect::<Vec<_>>().join(",");
        if numbers.len() > 1 { format!("{stem}[{runs}]") } else { format!("{stem}{runs}") }
    });
    folded.collect::<Vec<_>>().join(",")
}

/// A host's name without its domain. An address has none.
pub fn short_host(name: &str) -> &str {
    let (first, _) = name.split_once('.').unwrap_or((name, ""));
    if first.bytes().all(|byte| byte.is_ascii_digit()) { name } else { first }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_loses_its_domain_and_an_address_stays_whole() {
        assert_eq!(["n1.site.org", "4u-n1.site", "n1", "10.0.0.1"].map(short_host), ["n1", "4u-n1", "n1", "10.0.0.1"]);
    }

    #[test]
    fn ranges_expand_as_in_slurm() {
        let expanded = |text| hosts(text).unwrap().0.join(" ");
        assert_eq!(expanded("node[08-10,12],login1 node09"), "node08 node09 node10 node12 login1");
        assert_eq!(expanded("n[9-10]"), "n9 n10");
        assert_eq!(expanded("r[1-2]n[1-2].hpc"), "r1n1.hpc r1n2.hpc r2n1.hpc r2n2.hpc");
    }

    #[test]
    fn a_bad_or_huge_range_is_refused_with_its_reason() {
        for (text, reason) in [
            ("n[1-", "never closed"),
            ("n1]", "no ["),
            ("n[3-1]", "backwards"),
            ("n[a-c]", "not a number"),
            ("n[]", "not a number"),
            ("n[0-9999999999999999999]", "more than"),
            ("r[1-200]n[1-200]", "more than"),
            ("a[1-20000],b", "more than"),
            (" , ", "expected node names"),
        ] {
            assert!(hosts(text).unwrap_err().contains(reason), "{text}");
        }
    }

    #[test]
    fn folded_names_read_back() {
        let names = ["login", "n9", "n01", "n02", "n03", "n07"];
        assert_eq!(fold_hosts(names), "login,n9,n[01-03,07]");
        assert_eq!(hosts(&fold_hosts(names)).unwrap().0, names);
    }
}
