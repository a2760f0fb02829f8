//! With no credentials set up, the kernel says who a loopback caller is.

use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use tempfile::TempDir;

use crate::support::{Server, error_line, node_state, stdout};

const STRANGER: u32 = 61010;

fn as_stranger(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir("/").uid(STRANGER).gid(STRANGER);
    command
}

/// The body, and then the status.
fn curl(arguments: &[&str]) -> String {
    stdout(as_stranger("/usr/bin/curl").args(["--silent", "--write-out", "%{http_code}"]).args(arguments))
}

#[test]
#[ignore = "needs root, and curl"]
fn another_user_is_refused_on_both_ports_and_by_the_engine() {
    // The build folder may be closed to other users.
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let [binary, history] = ["faultline", "history.jsonl"].map(|name| folder.path().join(name));
    stdout(Command::new("install").arg(env!("CARGO_BIN_EXE_faultline")).arg(&binary));
    fs::write(&history, r#"{"type":"node","time":"2026-01-01T00:00:00Z","node":"n2"}"#).unwrap();
    fs::set_permissions(&history, Permissions::from_mode(0o644)).unwrap();

    let server = Server::start(&[]);
    let words = [
        &["faults"][..],
        &["export"],
        &["mute", "alertname=*", "--for", "1h"],
        &["clear", "n1"],
        &["import", history.to_str().unwrap()],
    ];
    for arguments in words {
        let refusal = error_line(as_stranger(&binary).args(arguments).env("FAULTLINE_SERVER", &server.url));
        assert!(refusal.contains(&format!("usermod -aG faultline {STRANGER}")), "{arguments:?}: {refusal}");
    }
    let page = |path| format!("{}{path}", server.dashboard_url);
    for arguments in [&[&*page("/")][..], &[&page("/faults")], &[&page("/"), "--interface", "127.0.0.2"]] {
        let answer = curl(arguments);
        assert!(answer.ends_with("403") && answer.contains("group faultline"), "{answer}");
    }
    assert!(curl(&[&page("/healthz")]).ends_with("200") && curl(&[&page("/metrics")]).ends_with("200"));
    assert_eq!((server.get("/").0, server.json(&["nodes"]).len(), server.json(&["mute"]).len()), (200, 0, 0));

    let engine = fs::read_to_string(server.data_dir().join("clickhouse/url")).unwrap();
    for parameters in ["", "user=default", "session_id=a", "max_sessions_for_user=0", "profile=default"] {
        for query in ["SELECT 1", "SYSTEM STOP LISTEN HTTP"] {
            let answer = curl(&[&format!("{engine}/?{parameters}"), "--data", query]);
            assert!(answer.contains("USER_SESSION_LIMIT_EXCEEDED"), "{parameters}, {query}: {answer}");
        }
    }
    assert_eq!(server.sql("SELECT 1").unwrap(), "1\n");
}

#[test]
fn an_operators_word_says_whose_it_is() {
    let server = Server::start(&[]);
    server.import([faultline_proto::Event::Node(node_state("n1", "570.86.15"))]);
    for word in [&["maintenance", "n1", "--for", "1h"][..], &["clear", "n1"], &["retire", "n1"]] {
        stdout(&mut server.command(word));
    }
    let me = stdout(Command::new("id").arg("-un")).trim().to_owned();
    assert_eq!(server.json(&["mute", "node=n1", "--for", "1h"])[0]["by"], *me);
    let history = crate::support::json_lines(&stdout(&mut server.command(&["export"])));
    for word in ["maintenance", "clear", "retire"] {
        assert_eq!(history.iter().find(|line| line["type"] == word).expect(word)["by"], *me, "{word}");
    }
    assert_eq!(server.get("/nodes/n1").1.matches(&format!("by {me}")).count(), 3);
}
