//! Loads a site's rule files, and tries each rule on its own examples.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use faultline_proto::Source;

use crate::{
    detector::Detector,
    fold::Written,
    line::{self, Header},
    matching::{Hits, Match},
    rules::{Role, Rule, RuleError, Rules},
};

impl Rules {
    /// The built-in rules with a site's files, or folders of `*.toml` files, laid over them in order.
    pub fn load(paths: &[PathBuf]) -> Result<Self, RuleError> {
        let mut files = Vec::new();
        for path in paths {
            let unreadable = |path: &Path, cause| RuleError::Unreadable { path: path.to_owned(), cause };
            for file in rule_files(path).map_err(|cause| unreadable(path, cause))? {
                let text = read(&file).map_err(|cause| unreadable(&file, cause))?;
                files.push((file.display().to_string(), text));
            }
        }
        Self::with_site(files.iter().map(|(file, text)| (file.as_str(), text.as_str())))
    }

    /// As [`Self::load`], given each file's name and text.
    pub(crate) fn with_site<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, RuleError> {
        Self::layered(files, Self::try_examples)
    }

    pub(crate) fn try_examples(&self, rule: &Rule) -> Result<(), (&'static str, String)> {
        let wrong =
            |examples: &[String], wanted| examples.iter().find(|text| applies(self, rule, text) != wanted).cloned();
        match (wrong(&rule.matches, true), wrong(&rule.rejects, false)) {
            (Some(text), _) => Err(("matches", format!("it does not match {text:?}"))),
            (_, Some(text)) => Err(("rejects", format!("it matches {text:?}, which it must reject"))),
            _ => Ok(()),
        }
    }
}

fn read(file: &Path) -> io::Result<String> {
    String::from_utf8(faultline_proto::files::read_up_to(file, 1)?).map_err(|_| io::Error::other("it is not UTF-8"))
}

fn rule_files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
    files.sort();
    Ok(files)
}

/// Whether a rule does its work on an example, which for a fault means that the example yields one from this rule.
fn applies(rules: &Rules, rule: &Rule, example: &str) -> bool {
    if rule.role < Role::Wrapper {
        let mut applies = false;
        line::messages(example.as_bytes(), Header::default(), &mut |message| {
            let hits = Hits::new(rules, message.text);
            let start = hits.rules.iter().find(|hit| hit.0.id == rule.id).map(|hit| hit.1);
            let text = if rule.role == Role::Ignore { message.body } else { message.text };
            applies |=
                start.or(rule.literals.is_empty().then_some(0)).is_some_and(|start| rule.accepts_at(text, start));
        });
        return applies;
    }
    // A rule that needs other lines is tried for what its own line matches.
    if rule.doubt.is_some() || rule.min_count.is_some() {
        let mut applies = false;
        line::messages(example.as_bytes(), Header::default(), &mut |message| {
            let hits = Hits::new(rules, message.text);
            applies |= Match::best(rules, &hits, &message, |_| true).is_some_and(|matched| matched.rule.id == rule.id);
        });
        return applies;
    }
    let mut detector = Detector::new("example", Source::Job);
    detector.feed(rules, 0, example.as_bytes(), Written::At(Default::default()));
    detector.finish(rules).iter().any(|fault| fault.rule == rule.id)
}
