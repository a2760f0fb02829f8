//! Every example of a configuration file, in deploy/ and in the manual.

use std::fs;

use tempfile::TempDir;

use super::{code_blocks, in_repository};
use crate::support::{Server, faultline, stdout};

/// A folder that stands for /etc/faultline, with all that the examples name in it.
fn installation() -> TempDir {
    let etc = TempDir::new().unwrap();
    stdout(
        faultline()
            .args(["credentials", "init", "--host", "head.example", "--node", "gpu001", "--dir"])
            .arg(etc.path()),
    );
    let path = |name: &str| etc.path().join(name);
    fs::rename(path("nodes/gpu001"), path("agent")).unwrap();
    fs::rename(path("tokens/viewer"), path("agent/token")).unwrap();
    fs::write(path("aggregator/clickhouse-password"), "password\n").unwrap();
    fs::write(path("aggregator/slack-url"), "https://chat.example/hook\n").unwrap();
    fs::create_dir(path("rules.d")).unwrap();
    etc
}

#[track_caller]
fn assert_loads(etc: &TempDir, daemon: &str, text: &str) {
    let file = etc.path().join("example.toml");
    fs::write(&file, text.replace("/etc/faultline", etc.path().to_str().unwrap())).unwrap();
    let command: &[&str] = if daemon == "agent" { &["agent"] } else { &["serve", "--engine", Server::engine()] };
    stdout(faultline().args(command).arg("--check-config").arg("--config").arg(file));
}

#[test]
fn the_packaged_files_load_as_they_are_and_with_every_setting_turned_on() {
    let etc = installation();
    for daemon in ["agent", "aggregator"] {
        let text = fs::read_to_string(in_repository(&format!("deploy/{daemon}.toml"))).unwrap();
        assert_loads(&etc, daemon, &text);
        // Prose has a space after its `#`, and a setting has none.
        let turned_on =
            text.lines().map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
        let turned_on = turned_on.collect::<Vec<_>>().join("\n").replace("http://127.0.0.1", "https://127.0.0.1");
        assert!(turned_on.contains("\ncert_file") || turned_on.contains("\ntls_cert_file"));
        assert_loads(&etc, daemon, &turned_on);
    }
}

#[test]
fn the_examples_in_the_manual_load() {
    let etc = installation();
    for page in ["docs/alerts.md", "docs/operating.md"] {
        assert_loads(&etc, "aggregator", &code_blocks(page, "toml")[0]);
    }
}
