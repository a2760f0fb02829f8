//! Both daemons' settings, from their structs' comments and default values.

use std::{fs, mem::take};

use toml::Value;

use super::{assert_current, table};
use crate::commands::{agent, serve};

/// A table's name, and the file and the struct that define it.
type Source = (&'static str, &'static str, &'static str);

const AGENT: [Source; 4] = [
    ("", "agent/src/config/mod.rs", "Config"),
    ("credentials", "proto/src/client/credentials.rs", "Credentials"),
    ("privacy", "agent/src/delivery/privacy.rs", "PrivacyConfig"),
    ("host", "agent/src/config/host.rs", "HostConfig"),
];
const AGGREGATOR: [Source; 7] = [
    ("", "aggregator/src/config.rs", "Config"),
    ("access", "aggregator/src/access/mod.rs", "AccessConfig"),
    ("receiver", "aggregator/src/notify/config.rs", "ReceiverConfig"),
    ("engine", "aggregator/src/embedded/mod.rs", "EngineConfig"),
    ("clickhouse", "aggregator/src/config.rs", "ClickHouseConfig"),
    ("clickhouse.cluster", "aggregator/src/store/layout.rs", "Cluster"),
    ("retention", "aggregator/src/store/schema.rs", "Retention"),
];

const OPENING: &str = "# Settings

Generated from the code. Both daemons run with no settings, and `--config FILE` names a TOML file.

- A [flag](commands.md) beats its variable, which beats the file. A relative path is taken from the working folder.
- An unknown key or a bad value is an error that names its line. `--check-config` can run beside a live daemon.
- SIGHUP or `systemctl reload` takes on the settings marked ↻, all or none. The log names any other that has changed.
- `FAULTLINE_LOG` is `error`, `warn`, `info` or `debug`.
";

/// Each field's key and comment.
fn fields(file: &str, name: &str) -> Vec<(String, String)> {
    let source = fs::read_to_string(format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let body = source.split_once(&format!("pub struct {name} {{\n")).unwrap().1.split_once("\n}").unwrap().0;
    let (mut fields, mut comment, mut attributes) = (Vec::new(), String::new(), String::new());
    for line in body.lines().map(str::trim) {
        if let Some(words) = line.strip_prefix("///") {
            comment += words;
        } else if line.starts_with('#') {
            attributes += line;
        } else {
            let (comment, attributes) = (take(&mut comment), take(&mut attributes));
            let declared = line.trim_start_matches("pub ").split(':').next().unwrap();
            let key = attributes.split('"').nth(1).filter(|_| attributes.contains("rename")).unwrap_or(declared);
            fields.extend((attributes != "#[serde(skip)]").then(|| (key.to_owned(), comment)));
        }
    }
    fields
}

fn daemon(title: &str, sources: &[Source], defaults: &Value, reloadable: &[&str]) -> String {
    let mark = |key: &str| if reloadable.contains(&key) { " ↻" } else { "" };
    let mut text = format!("\n## {title}\n");
    for &(name, file, item) in sources {
        let path = |key: &str| format!("{name}.{key}").trim_start_matches('.').to_owned();
        let own = fields(file, item).into_iter().filter(|(key, _)| sources.iter().all(|it| it.0 != path(key)));
        let rows = own.map(|(key, meaning)| {
            assert!(!meaning.is_empty(), "{item}::{key} needs a comment, or a table of its own here");
            let default = path(&key).split('.').try_fold(defaults, |value, key| value.get(key)).map(Value::to_string);
            let default = default.filter(|it| it != "[]" && it != "{}").map(|it| format!("`{it}`"));
            [format!("`{key}`{}", mark(&path(&key))), default.unwrap_or_default(), meaning]
        });
        match name {
            "" => {}
            "receiver" => text += &format!("\n### `[[{name}]]`{}\n", mark(name)),
            _ => text += &format!("\n### `[{name}]`{}\n", mark(name)),
        }
        text += &table(["Key", "Default", "Meaning"], rows);
    }
    text
}

#[test]
fn the_reference_of_settings_is_current() {
    let of_agent = Value::try_from(faultline_agent::Config::default()).unwrap();
    let of_aggregator = Value::try_from(faultline_aggregator::Config::default()).unwrap();
    let agent = daemon("The agent", &AGENT, &of_agent, agent::RELOADABLE);
    let aggregator = daemon("The aggregator", &AGGREGATOR, &of_aggregator, serve::RELOADABLE);
    assert_current("settings.md", &[OPENING, &agent, &aggregator].concat());
}
