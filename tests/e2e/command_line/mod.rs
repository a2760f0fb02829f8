//! The commands that query, as people and scripts use them.

mod other_clients;

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    process::{Command, Stdio},
    time::Duration,
};

use faultline_proto::{Event, Fault, Kind, ReportRequest, Time};
use nix::pty::{Winsize, openpty};
use serde_json::json;

use crate::{
    dashboard::story,
    support::{Process, Server, error_line, fault, faultline, json_lines, stdout},
};

/// What a command shows on a terminal of this width.
fn on_terminal(command: Command, columns: u16) -> String {
    let size = Winsize { ws_row: 50, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = openpty(&size, None).unwrap();
    // With no controlling terminal, it cannot take the size of the one that runs the tests.
    let mut detached = Command::new("setsid");
    detached.arg("--wait").arg(command.get_program()).args(command.get_args());
    detached.env_clear().env("TERM", "xterm").env("PATH", std::env::var_os("PATH").unwrap());
    detached.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut child = detached.stdout(terminal.slave).stderr(Stdio::null()).spawn().unwrap();
    drop(detached);
    let mut shown = Vec::new();
    // A terminal ends with an error, not with the end of a file.
    File::from(terminal.master).read_to_end(&mut shown).ok();
    assert!(child.wait().unwrap().success());
    String::from_utf8(shown).unwrap()
}

#[test]
fn faults_are_paged_filtered_and_kept_as_text_in_every_format() {
    let (server, now) = (Server::start(&[]), Time::now());
    let summary = format!("=cmd|'/c calc'!A1 \x1b[2J\n{}end", "long ".repeat(40));
    let old = |index: u64| Fault {
        time: Some(now - Duration::from_secs(3600 + 60 * index)),
        last_time: None,
        ..fault(&format!("f{index}"), &format!("node{:02}", index % 20), Kind::GpuHang)
    };
    let hostile =
        Fault { summary: summary.clone(), excerpt: summary.clone(), ..fault("hostile", "login", Kind::GpuLost) };
    server.import((0..2345).map(old).chain([hostile]).map(Event::Fault));

    let ids = |arguments: &[&str]| -> Vec<String> {
        server.json(&[&["faults"], arguments].concat()).iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect()
    };
    assert_eq!(
        ids(&["--kind", "gpu_hang", "--limit", "2100"]),
        Vec::from_iter((0..2100).map(|index| format!("f{index}")))
    );
    assert_eq!(ids(&["--limit", "99999999999999999999999"]).len(), 2346);
    assert_eq!(
        ids(&["--since", "90m", "--node", "node[01-02]", "--node", "login"]),
        ["hostile", "f1", "f2", "f21", "f22"]
    );
    assert_eq!(stdout(&mut server.command(&["faults", "--job", "none"])), "");
    assert_eq!(server.json(&["faults", "--group"])[1]["faults"], 2345);
    assert!(error_line(&mut server.command(&["faults", "no-such-id"])).contains("no-such-id"));

    assert_eq!(server.json(&["faults", "hostile"])[0]["summary"], summary);
    let newest = ["faults", "--limit", "3"];
    let csv = stdout(server.command(&newest).arg("--csv"));
    assert!(csv.lines().count() == 4 && csv.contains(",'=cmd|"), "{csv}");
    let [piped, full] = [&newest[..], &["faults", "hostile"]].map(|arguments| stdout(&mut server.command(arguments)));
    assert!(piped.lines().count() == 4 && piped.contains("long end") && full.contains("│ long"), "{piped}{full}");
    assert!(![csv, piped, full].concat().contains('\x1b'));

    assert!(on_terminal(server.command(&newest), 80).contains("\x1b["));
    let mut without_colour = server.command(&newest);
    without_colour.env("NO_COLOR", "1");
    let shown = on_terminal(without_colour, 80);
    assert!(!shown.contains('\x1b') && shown.contains('…'), "{shown}");
    assert!(shown.lines().count() == 4 && shown.lines().all(|line| line.chars().count() <= 80), "{shown}");

    for format in [&[][..], &["--json"], &["--csv"], &["--full"]] {
        let mut command = server.command(&["faults", "--limit", "all"]);
        let mut child = command.args(format).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{format:?}: {output:?}");
    }
}

#[test]
fn following_gives_each_revision_once_and_outlives_a_restart() {
    let mut server = Server::start(&[]);
    let send = |server: &Server, fault: Fault| {
        server.report(ReportRequest { node: "n1".into(), faults: vec![fault], ..Default::default() }).unwrap();
    };
    let before = fault("before", "n1", Kind::GpuLost);
    send(&server, before.clone());
    let mut follower = Process::spawn(&mut server.command(&["faults", "--follow", "--json", "--kind", "gpu_lost"]));
    follower.wait_for_line("before");
    send(&server, fault("unwanted", "n1", Kind::Thermal));
    send(&server, before.clone());
    send(&server, Fault { revision: 2, count: 77, ..before });
    send(&server, fault("live", "n1", Kind::GpuLost));
    follower.wait_for_line("live");

    follower.signal(nix::sys::signal::Signal::SIGSTOP);
    server.restart();
    send(&server, fault("missed", "n1", Kind::GpuLost));
    follower.signal(nix::sys::signal::Signal::SIGCONT);
    follower.wait_for_line("Following again");
    send(&server, fault("after", "n1", Kind::GpuLost));
    follower.wait_for_line("after");

    let output: String = follower.output().split_inclusive('\n').filter(|line| line.starts_with('{')).collect();
    let seen: Vec<_> = json_lines(&output).iter().map(|fault| json!([fault["id"], fault["revision"]])).collect();
    assert_eq!(json!(seen), json!([["before", 1], ["before", 2], ["live", 1], ["missed", 1], ["after", 1]]));
}

#[test]
fn nodes_alerts_and_the_report_tell_the_fleets_story() {
    let server = story::told();
    let text = |arguments: &[&str]| stdout(&mut server.command(arguments));

    let blind = server.json(&["nodes", "--status", "blind"]);
    let fields = ["node", "status", "driver_version", "labels", "losses"].map(|key| &blind[0][key]);
    assert_eq!(json!(fields), json!(["n050", "blind", "570.86.15", {"rack": "r10"}, {"spool_full": 3}]));
    assert_eq!((blind.len(), &blind[0]["sources"][0]["state"]), (1, &json!("failed")));
    assert!(text(&["nodes"]).contains("journal failed: permission denied; lost: spool_full=3"));
    assert!(text(&["nodes", "n050"]).contains("Join the group systemd-journal."));
    assert_eq!(text(&["nodes", "--driver", story::BAD_DRIVER, "--names"]), "n[000-007]\n");
    let lost = text(&["nodes", "n000"]);
    assert!(lost.contains("reboot_node") && lost.contains("88°C") && lost.contains("(simulated)"), "{lost}");

    let alert = server.json(&["alerts", "--name", "DriverRegression"]).remove(0);
    let shown = text(&["alerts", alert["id"].as_str().unwrap()]);
    for words in [&alert["summary"], &alert["evidence"][0], &alert["advice"]] {
        assert!(
            shown.contains(words.as_str().unwrap()) && text(&["alerts"]).contains(words.as_str().unwrap()),
            "{shown}"
        );
    }

    // Seven GPUs were lost, on a driver that stands convicted, in 100 GPUs' week.
    let report = server.json(&["report", "--since", "7d"]).remove(0);
    assert_eq!(report["total"]["interruptions"], 7);
    assert!((report["total"]["gpu_hours"].as_f64().unwrap() - 100.0 * 168.0).abs() < 5.0, "{report}");
    assert_eq!(
        json!([report["by_driver"][0]["name"], report["by_blame"][0]["name"]]),
        json!([story::BAD_DRIVER, "driver"])
    );
    assert_eq!(report["worst_nodes"][0]["node"], "n000");
    let latest = server.json(&["faults", report["worst_nodes"][0]["fault_id"].as_str().unwrap()]).remove(0);
    assert_eq!(json!([latest["node"], latest["time"]]), json!(["n000", report["worst_nodes"][0]["last_time"]]));
    assert!(text(&["report"]).contains("7 interruptions in 16,"));
    assert!(text(&["report", "--csv"]).contains("\nblame,driver,7,"));
}

#[test]
fn a_mistyped_kind_gets_a_suggestion() {
    let output = faultline().args(["faults", "--kind", "gpu_lsot"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("a similar value exists: 'gpu_lost'"), "{output:?}");
}

#[test]
fn a_full_disk_under_standard_output_is_an_error_and_not_a_panic() {
    for arguments in [&["agent", "--check-config"][..], &["serve", "--check-config", "--engine", Server::engine()]] {
        let output = faultline().args(arguments).stdout(File::create("/dev/full").unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("No space left"), "{output:?}");
    }
}

#[test]
fn every_command_has_an_example_and_a_manual_page() {
    let (help, pages) = (stdout(faultline().arg("--help")), tempfile::tempdir().unwrap());
    stdout(faultline().args(["man", "--dir"]).arg(pages.path()));
    let listed = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap().lines();
    let names = listed.filter(|line| !line.starts_with("   ")).map(|line| line.split_whitespace().next().unwrap());
    for name in names.filter(|&name| name != "help") {
        let help = stdout(faultline().args([name, "--help"]));
        assert!(help.split_once("Options:").unwrap().1.contains(&format!("faultline {name}")), "{name} has no example");
        assert!(pages.path().join(format!("faultline-{name}.1")).is_file(), "{name} has no page");
    }
    assert!(stdout(faultline().args(["man", "faults"])).contains(".TH faultline-faults 1"));
}

#[test]
fn bash_completes_commands_and_kinds() {
    let complete = |words: &str| {
        let script = format!(
            "source <(\"$0\" completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _faultline faultline \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[*]}}\""
        );
        stdout(Command::new("bash").args(["-c", &script]).arg(faultline().get_program()))
    };
    assert_eq!(complete("faultline fau"), "faults\n");
    assert_eq!(complete("faultline faults --kind gpu_l"), "gpu_lost\n");
}
