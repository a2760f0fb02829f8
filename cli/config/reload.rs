//! Tells which of a file's changes a reload leaves unapplied.

use std::{collections::BTreeMap, path::Path};

use toml::{Table, Value};

/// The settings in a daemon's file that it reads only when it starts, as they were then.
pub struct AtStart<'a> {
    path: Option<&'a Path>,
    reloadable: &'static [&'static str],
    settings: BTreeMap<String, Value>,
}

impl<'a> AtStart<'a> {
    /// `reloadable` are the top-level keys that a reload applies. Any other setting, present or future, is fixed.
    pub fn read(path: Option<&'a Path>, reloadable: &'static [&'static str]) -> anyhow::Result<Self> {
        let mut table: Table = super::load(path)?;
        table.retain(|key, _| !reloadable.contains(&key));
        let mut settings = BTreeMap::new();
        flatten("", table, &mut settings);
        Ok(Self { path, reloadable, settings })
    }

    /// The names of those that have since been changed, added or removed.
    pub fn changed(&self) -> anyhow::Result<Vec<String>> {
        let (then, now) = (&self.settings, Self::read(self.path, self.reloadable)?.settings);
        let mut names: Vec<String> = then.keys().chain(now.keys()).cloned().collect();
        names.retain(|name| then.get(name) != now.get(name));
        names.sort();
        names.dedup();
        Ok(names)
    }
}

fn flatten(prefix: &str, table: Table, settings: &mut BTreeMap<String, Value>) {
    for (key, value) in table {
        match value {
            Value::Table(inner) => flatten(&format!("{prefix}{key}."), inner, settings),
            value => drop(settings.insert(format!("{prefix}{key}"), value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_fixed_setting_that_differs_is_named_until_it_is_put_back() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let first = "a = 1\nb = 2\nlabels.x = 1\n[retention]\nfault_days = 400\nsample_days = 14\n";
        fs::write(&file, first).unwrap();
        let at_start = AtStart::read(Some(file.path()), &["labels"]).unwrap();
        fs::write(&file, "b = 2\nc = [3]\nlabels.x = 2\nretention = { fault_days = 30, sample_days = 14 }").unwrap();
        assert_eq!(at_start.changed().unwrap(), ["a", "c", "retention.fault_days"]);
        fs::write(&file, first).unwrap();
        assert!(at_start.changed().unwrap().is_empty());
    }
}
