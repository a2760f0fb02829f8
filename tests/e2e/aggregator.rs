//! Ingest, storage and queries, through gRPC against a real ClickHouse.

use std::time::Duration;

use faultline_proto::*;
use nix::sys::signal::{Signal, kill};
use tonic::Code;

use crate::support::{Server, block_on, eventually, fault, http_client, node_state};

const HOUR: Duration = Duration::from_secs(3600);
const HOSTILE: &str = "x'); DROP TABLE faults; -- ? ?fields {a:String} \\ \0 \u{1b}[2J <b> \n é";

fn batch(node: &str, faults: Vec<Fault>) -> ReportRequest {
    ReportRequest { node: node.into(), faults, ..Default::default() }
}

fn heartbeat(state: NodeState) -> ReportRequest {
    ReportRequest { node: state.node.clone(), states: vec![state], ..Default::default() }
}

fn page(server: &Server, request: ListFaultsRequest) -> Result<ListFaultsResponse, tonic::Status> {
    server.call(async |connection| Ok(connection.query().list_faults(request).await?.into_inner()))
}

fn found(server: &Server, filter: FaultFilter) -> Vec<Fault> {
    page(server, ListFaultsRequest { filter: Some(filter), page_size: 1000, ..Default::default() }).unwrap().faults
}

fn ids(faults: &[Fault]) -> Vec<&str> {
    faults.iter().map(|fault| fault.id.as_str()).collect()
}

fn node(server: &Server, name: &str) -> GetNodeResponse {
    server
        .call(async |connection| connection.query().get_node(GetNodeRequest { node: name.into() }).await)
        .unwrap()
        .into_inner()
}

#[test]
fn a_fault_comes_back_whole_and_hostile_text_stays_text() {
    let server = Server::start(&[]);
    let text = || HOSTILE.to_owned();
    let job = Job {
        id: text(),
        cluster: text(),
        attempt: Some(0),
        user: text(),
        name: text(),
        workload: text(),
        step: text(),
        container: text(),
    };
    let sent = Fault {
        occurrences: vec![Occurrence { rank: Some(0), node: text(), ..Default::default() }],
        frames: vec![Frame { function: text(), line: Some(3), user: true, ..Default::default() }],
        details: [(text(), text())].into(),
        job: Some(job),
        xid: Some(31),
        line: Some(u64::MAX),
        summary: text(),
        excerpt: text(),
        advice: text(),
        driver_version: text(),
        ..fault(HOSTILE, HOSTILE, Kind::IllegalAddress)
    };
    server.report(batch(HOSTILE, vec![sent.clone()])).unwrap();
    server.report(batch("n1", vec![fault("other", "n1", Kind::IllegalAddress)])).unwrap();
    for filter in [
        FaultFilter { nodes: vec![text()], ..Default::default() },
        FaultFilter { job_id: text(), driver_versions: vec![text()], ..Default::default() },
        FaultFilter { text: HOSTILE.to_uppercase(), ..Default::default() },
    ] {
        assert!(filter.matches(&sent));
        assert_eq!(found(&server, filter), std::slice::from_ref(&sent));
    }
}

#[test]
fn the_highest_revision_wins_before_any_filter() {
    let server = Server::start(&[]);
    let first = fault("f", "n1", Kind::CollectiveTimeout);
    let long_ago = Some(Time::now() - 100 * HOUR);
    let second = Fault { revision: 2, count: 5, time: long_ago, ..fault("f", "n1", Kind::IllegalAddress) };
    for snapshot in [&first, &second, &first, &second, &first] {
        server.report(batch("n1", vec![snapshot.clone()])).unwrap();
    }
    assert_eq!(found(&server, FaultFilter::default()), [second]);
    assert_eq!(found(&server, FaultFilter { kinds: vec![Kind::CollectiveTimeout.into()], ..Default::default() }), []);
    assert_eq!(found(&server, FaultFilter { since: Some(Time::now() - HOUR), ..Default::default() }), []);

    let (groups, counts) = server.call(async |connection| {
        let groups = connection.query().group_faults(GroupFaultsRequest::default()).await.unwrap().into_inner().groups;
        (groups, connection.query().count_faults(CountFaultsRequest::default()).await.unwrap().into_inner().counts)
    });
    assert_eq!(
        groups.iter().map(|group| (group.kind(), group.faults, group.nodes)).collect::<Vec<_>>(),
        [(Kind::IllegalAddress, 1, 1)]
    );
    assert_eq!(
        counts.iter().map(|count| (count.kind(), count.faults)).collect::<Vec<_>>(),
        [(Kind::IllegalAddress, 1)]
    );
}

#[test]
fn pages_neither_skip_nor_repeat_while_faults_arrive() {
    let server = Server::start(&[]);
    let time = Some(Time::now() - HOUR);
    let faults: Vec<_> =
        (0..25).rev().map(|n| Fault { time, ..fault(&format!("f{n:02}"), "n1", Kind::Thermal) }).collect();
    server.report(batch("n1", faults.clone())).unwrap();
    let (mut seen, mut page_token) = (Vec::new(), String::new());
    loop {
        let answer = page(&server, ListFaultsRequest { page_size: 5, page_token, filter: None }).unwrap();
        server.report(batch("n1", vec![fault(&format!("new{}", seen.len()), "n1", Kind::Power)])).unwrap();
        seen.extend(answer.faults);
        page_token = answer.next_page_token;
        if page_token.is_empty() {
            break;
        }
    }
    assert_eq!(ids(&seen), ids(&faults));
    for request in [
        ListFaultsRequest { page_token: "nonsense".into(), ..Default::default() },
        ListFaultsRequest { page_size: 1001, ..Default::default() },
        ListFaultsRequest {
            filter: Some(FaultFilter { kinds: vec![999], ..Default::default() }),
            ..Default::default()
        },
    ] {
        assert_eq!(page(&server, request).unwrap_err().code(), Code::InvalidArgument);
    }
}

#[test]
fn a_follower_sees_each_revision_once() {
    let server = Server::start(&[]);
    let filter = Some(FaultFilter { nodes: vec!["n1".into()], ..Default::default() });
    let mut stream = server
        .call(async |connection| connection.query().follow_faults(FollowFaultsRequest { filter }).await)
        .unwrap()
        .into_inner();
    let first = fault("f", "n1", Kind::GpuHang);
    let second = Fault { revision: 2, ..first.clone() };
    server.report(batch("n2", vec![fault("elsewhere", "n2", Kind::GpuHang)])).unwrap();
    for snapshot in [&first, &first, &second] {
        server.report(batch("n1", vec![snapshot.clone()])).unwrap();
    }
    let mut next = || block_on(stream.message()).unwrap().unwrap().fault.unwrap();
    assert_eq!([next(), next()], [first, second]);
}

#[test]
fn a_bad_record_is_refused_alone_and_an_oversized_batch_whole() {
    let server = Server::start(&[]);
    let good = || fault("good", "n1", Kind::Thermal);
    let faults = vec![
        Fault { id: String::new(), ..good() },
        Fault { id: "timeless".into(), time: None, ..good() },
        Fault { id: "ancient".into(), time: Some(Time::from_seconds(i64::MIN)), ..good() },
        Fault { id: "huge".into(), excerpt: "x".repeat(limits::RECORD_BYTES), ..good() },
        fault("another node's", "n2", Kind::GpuLost),
        Fault { id: "newer kind".into(), kind: 999, ..good() },
        good(),
    ];
    let answer = server.report(ReportRequest { states: vec![node_state("n2", "1")], ..batch("n1", faults) }).unwrap();
    assert_eq!(answer.refusals.len(), 6, "{:#?}", answer.refusals);
    let stored = found(&server, FaultFilter::default());
    assert_eq!(stored.iter().map(|fault| fault.kind()).collect::<Vec<_>>(), [Kind::Thermal, Kind::Other]);

    let too_many = server.report(batch("n1", vec![good(); limits::BATCH_RECORDS + 1])).unwrap_err();
    assert_eq!(too_many.message(), "a batch of 5001 records is over the limit of 5000");
    let too_large = vec![Fault { excerpt: "x".repeat(limits::MESSAGE_BYTES), ..good() }];
    assert_eq!(server.report(batch("n1", too_large)).unwrap_err().code(), Code::OutOfRange);
}

#[test]
fn a_clock_that_is_days_off_is_corrected() {
    let server = Server::start(&[]);
    let (before, wrong) = (Time::now(), Time::now() - 72 * HOUR);
    let late = Fault { time: Some(wrong - HOUR), ..fault("f", "n1", Kind::Thermal) };
    server.report(ReportRequest { sent_at: Some(wrong), ..batch("n1", vec![late]) }).unwrap();
    let stored = found(&server, FaultFilter::default())[0].at() + HOUR;
    assert!(before - Duration::from_secs(1) <= stored && stored <= Time::now(), "{stored}");
}

#[test]
fn inventory_readings_and_history_survive_kill_9() {
    let mut server = Server::start(&[]);
    let start = Time::from_seconds(Time::now().seconds() / 3600 * 3600) - 3 * HOUR;
    let state = |hours, driver| NodeState { time: Some(start + HOUR * hours), ..node_state("n1", driver) };
    let sample = |minutes: u32, celsius| GpuSample {
        time: Some(start + Duration::from_secs(60) * minutes),
        gpu_uuid: "GPU-n1".into(),
        temperature_celsius: Some(celsius),
        counters: [("pcie_replays".into(), minutes.into())].into(),
        ..Default::default()
    };
    let report = ReportRequest {
        states: vec![state(0, "570"), state(1, "570"), state(2, "580"), state(3, "580")],
        samples: vec![sample(1, 60.0), sample(2, 70.0), sample(61, 50.0)],
        ..batch("n1", vec![Fault { time: Some(start + HOUR), ..fault("f", "n1", Kind::Thermal) }])
    };
    server.report(report.clone()).unwrap();
    server.report(ReportRequest { states: Vec::new(), ..report }).unwrap();
    let moved = NodeState { gpus: state(0, "").gpus, ..node_state("n2", "580") };
    server.report(heartbeat(moved)).unwrap();
    server.restart();

    let n1 = node(&server, "n1");
    assert_eq!(n1.node.unwrap().state, Some(state(3, "580")));
    assert_eq!(n1.history, [state(0, "570"), state(2, "580")].map(|state| Event::Node(state).into()));
    server.call(async |connection| {
        let mut query = connection.query();
        let gpu = query.get_gpu(GetGpuRequest { gpu_uuid: "GPU-n1".into() }).await.unwrap().into_inner();
        assert_eq!(gpu.placements.iter().map(|slot| &slot.node).collect::<Vec<_>>(), ["n1", "n2"]);
        for (step_seconds, expected) in
            [(60, vec![(60.0, 1), (70.0, 2), (50.0, 61)]), (3600, vec![(70.0, 2), (50.0, 61)])]
        {
            let request = ListGpuMetricsRequest {
                gpu_uuid: "GPU-n1".into(),
                since: Some(start),
                step_seconds,
                ..Default::default()
            };
            let samples = query.list_gpu_metrics(request).await.unwrap().into_inner().samples;
            let readings =
                samples.iter().map(|sample| (sample.temperature_celsius.unwrap(), sample.counters["pcie_replays"]));
            assert_eq!((readings.collect::<Vec<_>>(), samples[0].power_watts), (expected, None));
        }
        let request =
            ExportHistoryRequest { since: Some(start + HOUR), until: Some(start + 3 * HOUR), omit_readings: true };
        let events = query.export_history(request).await.unwrap().into_inner().message().await.unwrap().unwrap().events;
        let events: Vec<_> =
            events.into_iter().flat_map(|event| event.event).map(|event| (event.type_name(), event.at())).collect();
        assert_eq!(events, [("node", start), ("fault", start + HOUR), ("node", start + 2 * HOUR)]);
    });
}

#[test]
fn a_quiet_node_becomes_silent_and_returns() {
    let server = Server::with_config("silent_after_seconds = 1", &[]);
    server.report(heartbeat(node_state("n1", "570"))).unwrap();
    eventually("silence", || (node(&server, "n1").node?.status() == NodeStatus::Silent).then_some(()));
    server.report(heartbeat(node_state("n1", "570"))).unwrap();
    let history = node(&server, "n1").history.into_iter().flat_map(|event| event.event);
    assert_eq!(history.take(3).map(|event| event.type_name()).collect::<Vec<_>>(), ["node", "silence", "node"]);
}

#[test]
fn the_embedded_engine_is_private_restarts_and_dies_with_its_aggregator() {
    let mut server = Server::start(&[]);
    server.report(batch("n1", vec![fault("before", "n1", Kind::Thermal)])).unwrap();
    assert_eq!(server.sql("SELECT id FROM faults").unwrap(), "before\n");
    assert!(server.sql("TRUNCATE TABLE faults").is_err());
    let url = std::fs::read_to_string(server.data_dir().join("clickhouse/url")).unwrap();
    for query in ["SELECT id FROM faultline.faults", "SELECT * FROM file('password', LineAsString)"] {
        let anonymous = http_client().post(&url).body(query);
        let answer = block_on(async { anonymous.send().await.unwrap().text().await.unwrap() });
        assert!(answer.contains("USER_SESSION_LIMIT_EXCEEDED"), "{answer}");
    }

    kill(server.process.children()[0], Signal::SIGKILL).unwrap();
    eventually("the engine to restart", || server.report(batch("n1", vec![fault("after", "n1", Kind::Thermal)])).ok());
    assert_eq!(ids(&found(&server, FaultFilter::default())), ["after", "before"]);

    let engine = server.process.children()[0];
    server.process.kill();
    let is_running =
        || std::fs::read_to_string(format!("/proc/{engine}/status")).is_ok_and(|status| !status.contains("zombie"));
    eventually("the engine to end", || (!is_running()).then_some(()));
}
