//! One label, and the values that a filter or a mute wants it to have.

use std::collections::BTreeSet;

use faultline_correlate::alert_types::{ALERT_TYPES, AlertType};
use faultline_proto::{Action, Alert, Blame, Kind, Outcome, Severity, UnknownName, Vendor, parse};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::labels::value_of;

#[derive(Debug, Clone)]
pub(super) struct Matcher {
    key: String,
    values: GlobSet,
}

impl Matcher {
    /// Refuses, by name, a key or a pattern that no alert could ever match.
    pub fn new(key: &str, patterns: &[String]) -> Result<Self, String> {
        let own = ALERT_TYPES.iter().flat_map(|it| it.labels.iter().copied());
        let keys: BTreeSet<&str> = own.chain(["alertname", "severity"]).collect();
        if !keys.contains(key) {
            return Err(UnknownName::new("label", key, &Vec::from_iter(keys)).to_string());
        }
        if patterns.is_empty() || patterns.iter().any(|pattern| pattern.trim().is_empty()) {
            return Err(format!("the label {key} has no value; * stands for any"));
        }
        let mut spelled = Vec::new();
        for pattern in patterns.iter().map(|pattern| pattern.trim()) {
            match key {
                "node" => spelled.extend(parse::hosts(pattern).map_err(|error| format!("node: {error}"))?.names()),
                "pci" => spelled.push(pci_pattern(pattern)?),
                _ => spelled.push(pattern.to_owned()),
            }
            if let Some((noun, known)) = known_values(key) {
                let values = compile(&[pattern.to_owned()])?;
                if !known.iter().any(|value| values.is_match(value)) {
                    return Err(UnknownName::new(noun, pattern, &known).to_string());
                }
            }
        }
        Ok(Self { key: key.to_owned(), values: compile(&spelled)? })
    }

    pub fn matches(&self, alert: &Alert) -> bool {
        value_of(alert, &self.key).is_some_and(|value| self.values.is_match(value))
    }

    /// Whether it could match an alert of this type that is at least this severe.
    pub fn can_match(&self, of: &AlertType, least: Severity) -> bool {
        match &*self.key {
            "alertname" => self.values.is_match(of.name),
            "severity" => {
                Severity::ALL.iter().any(|it| (least..=of.gravest).contains(it) && self.values.is_match(it.name()))
            }
            key => of.labels.contains(&key),
        }
    }
}

/// The values of the labels that have only so many, and what one is called.
fn known_values(key: &str) -> Option<(&'static str, Vec<&'static str>)> {
    fn names<T: Copy>(all: &[T], name: fn(T) -> &'static str) -> Vec<&'static str> {
        all.iter().copied().map(name).collect()
    }
    Some(match key {
        "alertname" => ("alert", ALERT_TYPES.iter().map(|it| it.name).collect()),
        "severity" => ("severity", names(Severity::ALL, Severity::name)),
        "kind" => ("kind", [names(Kind::ALL, Kind::name), vec!["all"]].concat()),
        "action" => ("action", names(Action::ALL, Action::name)),
        "vendor" => ("vendor", names(Vendor::ALL, Vendor::name)),
        "blame" => ("blame", names(Blame::ALL, Blame::name)),
        "outcome" => ("outcome", names(Outcome::ALL, Outcome::name)),
        "reason" => ("reason", vec!["no_heartbeat", "source_failed"]),
        _ => return None,
    })
}

/// An address in the spelling that alerts have, or the start of one before a `*`.
fn pci_pattern(pattern: &str) -> Result<String, String> {
    let refusal = || format!("{pattern:?} is not a PCI address such as 0000:3b:00.0");
    if !pattern.contains('*') {
        return parse::pci(pattern).ok_or_else(refusal);
    }
    if !pattern.bytes().all(|byte| byte.is_ascii_hexdigit() || b":.*".contains(&byte)) {
        return Err(refusal());
    }
    let pattern = pattern.to_ascii_lowercase();
    Ok(match pattern.find([':', '*']) {
        Some(2) => format!("0000:{pattern}"),
        Some(8) if pattern.starts_with("0000") => pattern[4..].to_owned(),
        _ => pattern,
    })
}

/// Only `*` is special, since a model's name or a mount may hold any other character.
fn compile(patterns: &[String]) -> Result<GlobSet, String> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let mut glob = String::new();
        for (index, literal) in pattern.split('*').enumerate() {
            glob.extend((index > 0 && !glob.ends_with('*')).then_some('*'));
            glob += &globset::escape(literal);
        }
        set.add(GlobBuilder::new(&glob).backslash_escape(false).build().map_err(|error| error.to_string())?);
    }
    set.build().map_err(|_| "there are too many patterns with a *".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notify::fixtures::burst;

    fn fits(key: &str, pattern: &str, value: &str) -> bool {
        let alert = Alert { labels: [(key.to_owned(), value.to_owned())].into(), ..burst("a") };
        Matcher::new(key, &[pattern.to_owned()]).unwrap().matches(&alert)
    }

    #[test]
    fn a_star_stands_for_any_run_of_characters_and_nothing_else_is_special() {
        for (pattern, value) in [
            ("n1", "n1"),
            ("n*", "n"),
            ("*-gpu-*7", "a-gpu-17"),
            ("a*b**c*d", "abcd"),
            ("/scratch*", "/scratch/a/b"),
            ("**/x", "a/x"),
            (r"{a,b}[c]?\", r"{a,b}[c]?\"),
        ] {
            assert!(fits("component", pattern, value), "{pattern} {value}");
        }
        for (pattern, value) in [("n1", "n10"), ("n*n", "n"), ("a*c*b*d", "abcd"), ("n?", "n1"), ("**/x", "x")] {
            assert!(!fits("component", pattern, value), "{pattern} {value}");
        }
    }

    #[test]
    fn nodes_and_addresses_are_taken_as_people_write_them() {
        assert!(fits("node", "n[001-016],login*", "n012") && fits("node", "n[001-016],login*", "login2"));
        assert!(!fits("node", "n[001-016]", "n0"));
        for pattern in ["3C:00.0", "00000000:3C:00.0", "PCI:0000:3c:00", "3C:*", "00000000:3C*", "*3C:00.0"] {
            assert!(fits("pci", pattern, "0000:3c:00.0") && !fits("pci", pattern, "0000:3d:00.0"), "{pattern}");
        }
    }

    #[test]
    fn what_could_never_match_is_refused_by_name() {
        for (key, pattern, complaint) in [
            ("alertnmae", "x", r#"unknown label "alertnmae"; did you mean alertname?"#),
            ("alertname", "GpuNeedAction", "did you mean GpuNeedsAction?"),
            ("alertname", "gpuneedsaction", "did you mean GpuNeedsAction?"),
            ("severity", "critcal", "did you mean critical?"),
            ("kind", "gpus_*", r#"unknown kind "gpus_*""#),
            ("vendor", "NVIDIA", "did you mean nvidia?"),
            ("pci", "GPU-3c", "is not a PCI address"),
            ("node", "n[1-", "never closed"),
            ("node", " ", "has no value"),
        ] {
            let error = Matcher::new(key, &[pattern.to_owned()]).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
