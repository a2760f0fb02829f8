//! Export and import, at sizes and paces that take many pages.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
    time::Duration,
};

use faultline_proto::{
    Action, Blame, Event, ExportHistoryRequest, Fault, GpuSample, Job, JobPresence, Kind, NodeState, Severity, Source,
    Time, limits,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::Code;

use crate::support::{Process, Server, error_line, eventually, fault, faultline, json_lines, node_state, stdout};

const HOUR: Duration = Duration::from_secs(3600);
/// More than the first page of any table.
const MANY: u64 = 1100;

fn at(time: Time, fault: Fault) -> Event {
    Event::Fault(Fault { time: Some(time), last_time: Some(time), ..fault })
}

/// Faults of one instant, which together outgrow a page and every buffer on the way to a reader.
fn bulk(time: Time, excerpt_bytes: usize) -> impl Iterator<Item = Event> {
    let bulky =
        move |number| Fault { excerpt: "x".repeat(excerpt_bytes), ..fault(&format!("'{number}"), "n9", Kind::Other) };
    (0..MANY).map(move |number| at(time, bulky(number)))
}

fn store(server: &Server, events: impl Iterator<Item = Event>, per_request: usize) {
    events.collect::<Vec<_>>().chunks(per_request).for_each(|events| server.import(events.to_vec()));
}

/// Job 7 crashes on n1 as n2 loses a GPU, which only its stay on n2 ties together.
fn story(start: Time) -> impl Iterator<Item = Event> {
    let job = |id: String| Some(Job { id, ..Job::default() });
    let stay = move |id, node: &str| {
        let (first_seen, last_seen) = (Some(start), Some(start + HOUR));
        Event::Stay(JobPresence { job: job(id), node: node.into(), first_seen, last_seen, ..Default::default() })
    };
    let (severity, blame, action) = (Severity::Critical.into(), Blame::Hardware.into(), Action::RebootNode.into());
    let lost = Fault { severity, blame, action, pci: "0000:3b:00.0".into(), ..fault("lost", "n2", Kind::GpuLost) };
    let (source, blame) = (Source::Job.into(), Blame::Application.into());
    let crash = Fault { job: job("7".into()), source, blame, ..fault("crash", "n1", Kind::IllegalAddress) };
    let state = move |node: &str| Event::Node(NodeState { time: Some(start), ..node_state(node, "570") });
    let reading = move |time, celsius: u64| GpuSample {
        time: Some(time),
        node: "n1".into(),
        pci: "0000:3b:00.0".into(),
        temperature_celsius: Some(celsius as f32 / 10.0),
        counters: [("pcie_replays".to_owned(), celsius)].into(),
        ..Default::default()
    };
    let many = (0..MANY).flat_map(move |number| {
        let reading = Event::Reading(reading(start + Duration::from_secs(number), number));
        [stay(format!("a\\'?{}", number / 2), ["n1", "é"][number as usize % 2]), state(&format!("m{number}")), reading]
    });
    let old_hour = Time::from_seconds(start.seconds() / 3600 * 3600) - 30 * 24 * HOUR;
    let others = [state("n1"), state("n2"), stay("7".into(), "n1"), stay("7".into(), "n2")];
    let faults = [at(start + HOUR, lost), at(start + HOUR + Duration::from_secs(1), crash)];
    many.chain(others).chain(faults).chain([Event::HourlyReading(reading(old_hour, 415))])
}

fn of_type<'a>(export: &'a str, name: &str) -> Vec<&'a str> {
    let start = format!("{{\"type\":\"{name}\"");
    export.lines().filter(|line| line.starts_with(&start)).collect()
}

#[test]
fn an_export_to_a_reader_that_pauses_gives_an_empty_store_the_same_answers() {
    let (old, new, folder) = (Server::start(&[]), Server::start(&[]), TempDir::new().unwrap());
    let start = Time::from_seconds(Time::now().seconds()) - 3 * HOUR;
    store(&old, story(start), limits::BATCH_RECORDS);
    store(&old, bulk(start, 24_000), 150);
    old.import([]);
    old.json(&["mute", "node=n2", "--for", "1d"]);
    let ended = old.json(&["mute", "node=n1", "--for", "1d"]).remove(0);
    stdout(&mut old.command(&["mute", "--end", ended["id"].as_str().unwrap()]));

    let mut export = old.command(&["export"]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut reader, mut text) = (BufReader::new(export.stdout.take().unwrap()), String::new());
    reader.read_line(&mut text).unwrap();
    // With no query open, no timeout can end the export. `EXPORT_PAUSE_SECONDS=65` tries that in earnest.
    let open = "SELECT count() FROM system.processes WHERE query LIKE '%faults FINAL%' AND query_id != queryID()";
    eventually("no query to be open", || (old.sql_as_owner(open) == "0\n").then_some(()));
    let pause = std::env::var("EXPORT_PAUSE_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    std::thread::sleep(Duration::from_secs(pause));
    reader.read_to_string(&mut text).unwrap();
    assert!(export.wait().unwrap().success());
    for (name, count) in [("fault", MANY + 2), ("node", MANY + 2), ("stay", MANY + 2), ("reading", MANY), ("mute", 2)] {
        assert_eq!(of_type(&text, name).len() as u64, count, "{name}");
    }
    assert!(of_type(&text, "hourly_reading")[0].contains("41.5"));

    let path = folder.path().join("export.jsonl");
    fs::write(&path, &text).unwrap();
    stdout(new.command(&["import"]).arg(&path));
    let verdict = new.json(&["job", "7"]);
    assert_eq!((&verdict[0]["blame"], new.json(&["mute"]).len()), (&json!("hardware"), 1));
    for command in [&["job", "7"][..], &["alerts"], &["mute"], &["nodes", "--status", "needs_action"]] {
        assert_eq!(new.json(command), old.json(command), "{command:?}");
    }
    assert_eq!(new.json(&["nodes", "n2"])[0]["status"], "needs_action");
    let again = stdout(&mut new.command(&["export"]));
    let is_kept = |line: &&str| !line.starts_with(r#"{"type":"import""#);
    assert!(again.lines().filter(is_kept).eq(text.lines().filter(is_kept)));
    assert!(json_lines(of_type(&again, "import")[0])[0]["by"].is_string());

    let since = (start + HOUR / 2).to_string();
    let recent = stdout(&mut new.command(&["export", "--no-readings", "--since", &since]));
    let counts = ["fault", "node", "stay", "reading", "hourly_reading"].map(|name| of_type(&recent, name).len() as u64);
    assert_eq!(counts, [2, MANY + 2, MANY + 2, 0, 0]);
}

#[test]
fn stalled_exports_give_way_and_a_fault_that_moves_behind_a_reader_is_not_missed() {
    let (server, start) = (Server::start(&[]), Time::now() - HOUR);
    store(&server, bulk(start, 60_000), 60);
    server.import([at(Time::now(), fault("moves", "n1", Kind::Other))]);
    let export = || {
        server.call(async |connection| {
            let mut stream = connection.query().export_history(ExportHistoryRequest::default()).await?.into_inner();
            stream.message().await?;
            Ok::<_, tonic::Status>(stream)
        })
    };
    let mut stalled: Vec<_> = (0..8).map(|_| export().unwrap()).collect();
    let mut admitted = eventually("a turn", || export().ok());
    server.import([at(start - HOUR, Fault { revision: 2, ..fault("moves", "n1", Kind::Other) })]);
    let ids = |stream: &mut tonic::Streaming<faultline_proto::ExportHistoryResponse>| {
        server.call(async |_| {
            let mut ids = Vec::new();
            while let Some(message) = stream.message().await? {
                let events = message.events.into_iter().filter_map(|event| event.event);
                ids.extend(events.filter_map(|event| if let Event::Fault(it) = event { Some(it.id) } else { None }));
            }
            Ok::<_, tonic::Status>(ids)
        })
    };
    let failure = stalled.iter_mut().find_map(|stream| ids(stream).err());
    assert_eq!(failure.expect("part of an export must not pass for the whole").code(), Code::ResourceExhausted);
    drop(stalled);
    assert_eq!(ids(&mut admitted).unwrap().last().unwrap(), "moves");
}

#[test]
fn an_import_with_a_line_from_the_future_stores_nothing_and_names_the_line() {
    let (server, folder) = (Server::start(&[]), TempDir::new().unwrap());
    let line = |number: u64, time: Time| json!({"type": "retire", "time": time, "node": format!("n{number}")});
    let good = (0..6000).map(|number| line(number, Time::now()));
    let lines: Vec<String> = good.chain([line(0, Time::now() + 72 * HOUR)]).map(|it| it.to_string()).collect();
    let path = folder.path().join("history.jsonl");
    fs::write(&path, lines.join("\n")).unwrap();
    let error = error_line(server.command(&["import"]).arg(&path));
    assert!(error.contains("line 6001: its time") && error.contains("is in the future"), "{error}");
    assert_eq!(server.json(&["export"]), [Value::Null; 0]);
}

#[test]
#[ignore = "needs nginx"]
fn import_and_export_work_through_nginx_with_its_default_limits() {
    let (server, folder) = (Server::start(&[]), TempDir::new().unwrap());
    let [plain, strict] =
        [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|it| it.local_addr().unwrap());
    let pass = format!("location / {{ grpc_pass {}; }}", server.url.replace("http://", "grpc://"));
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path .;"));
    // The default of 1,000 requests on a connection would take most of a gigabyte to reach.
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {} keepalive_requests 6;
            server {{ listen {plain} http2; {pass} }}
            server {{ listen {strict} http2; client_max_body_size 100k; {pass} }} }}",
        folders.join(" ")
    );
    fs::write(folder.path().join("nginx.conf"), settings).unwrap();
    let _nginx =
        Process::spawn(Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()));
    eventually("nginx", || TcpStream::connect(strict).ok());
    let path = folder.path().join("history.jsonl");
    fs::write(&path, bulk(Time::now(), 6000).map(|event| format!("{}\n", json!(event))).collect::<String>()).unwrap();
    let through = |proxy, command| {
        let mut client = faultline();
        client.args([command, "--server", &format!("http://{proxy}")]);
        client
    };
    assert!(error_line(through(strict, "import").arg(&path)).contains("refused the request as too large"));
    stdout(through(plain, "import").arg(&path));
    assert_eq!(of_type(&stdout(&mut through(plain, "export")), "fault").len() as u64, MANY);
}
