//! Servers that are down, new or behind a proxy. The engine has no Keeper, so a proxy stands in for replication.

use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use faultline_proto::{Event, GpuSample, Kind, ReportRequest, Time};

use super::{ClickHouse, PASSWORD, an_aggregator_on_each, cluster_grants, two_shards};
use crate::support::{Server, block_on, fault, http_client, node_state};

#[derive(Default)]
struct Traffic {
    /// Answers to give in place of ClickHouse's, the last first.
    failures: Vec<(StatusCode, &'static str)>,
    /// Each request's settings and statement.
    requests: Vec<String>,
}

/// Passes requests on, less what needs Keeper.
fn proxy(clickhouse: &ClickHouse) -> (String, Arc<Mutex<Traffic>>) {
    let (backend, traffic) = (clickhouse.url(), Arc::<Mutex<Traffic>>::default());
    let shared = traffic.clone();
    let router =
        Router::new().fallback(async move |method: Method, uri: Uri, mut headers: HeaderMap, mut body: Bytes| {
            if let Some((status, text)) = shared.lock().unwrap().failures.pop() {
                return (status, Bytes::from(text));
            }
            let text = String::from_utf8_lossy(&body).into_owned();
            shared.lock().unwrap().requests.push(format!("{uri} {text}"));
            if text.contains(" ON CLUSTER ") {
                let replica = "'/clickhouse/tables/{shard}/{database}/{table}', '{replica}'";
                let needing_keeper =
                    [" ON CLUSTER 'main'", "Replicated", &format!("{replica}, "), &format!("({replica})")];
                body = needing_keeper.iter().fold(text, |sql, words| sql.replace(words, "")).into();
            }
            headers.remove("content-length");
            headers.remove("transfer-encoding");
            let request = http_client().request(method, format!("{backend}{uri}")).headers(headers).body(body);
            let response = request.send().await.unwrap();
            (response.status(), response.bytes().await.unwrap())
        });
    block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        (url, traffic)
    })
}

#[test]
fn a_server_that_is_not_ready_is_waited_for_and_a_wrong_address_is_not() {
    let clickhouse = ClickHouse::start();
    let (url, traffic) = proxy(&clickhouse);
    let busy = StatusCode::SERVICE_UNAVAILABLE;
    traffic.lock().unwrap().failures = vec![(busy, ""), (busy, "no healthy upstream")];
    let server = Server::with_config(&clickhouse.settings(&url), &[]);
    assert!(server.process.output().contains("no healthy upstream; waiting for it"));
    server.import([Event::Fault(fault("f", "n1", Kind::Thermal))]);
    // Without it, ClickHouse Cloud can answer from a replica that has yet to see a write.
    assert!(traffic.lock().unwrap().requests.iter().all(|it| it.contains("select_sequential_consistency=1")));
    drop(server);

    traffic.lock().unwrap().failures = vec![(StatusCode::NOT_FOUND, "<h1>404 Not Found</h1>"); 10];
    assert!(clickhouse.refusal_of(&clickhouse.settings(&url)).contains("404 Not Found"));
}

#[test]
fn a_replica_that_is_down_stops_neither_a_start_nor_a_write() {
    for (replicas, has_quorum) in [(2, false), (3, true)] {
        let sockets: Vec<_> = (0..replicas).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let ports: Vec<_> = sockets.into_iter().map(|socket| socket.local_addr().unwrap().port()).collect();
        let login = format!("<user>aggregator</user><password>{PASSWORD}</password>");
        let replica = |port| format!("<replica><host>127.0.0.1</host><port>{port}</port>{login}</replica>");
        let shard = format!(
            "<internal_replication>true</internal_replication>{}",
            String::from_iter(ports.iter().map(replica))
        );
        let settings = format!(
            "<tcp_port>{}</tcp_port><remote_servers><main><shard>{shard}</shard></main></remote_servers>",
            ports[1]
        );
        let clickhouse = ClickHouse::with(&settings, &cluster_grants());
        clickhouse.sql("SYSTEM START LISTEN TCP");
        let (url, traffic) = proxy(&clickhouse);
        let settings = clickhouse.settings(&url) + "[clickhouse.cluster]\nname = 'main'\nreplicated = true\n";
        let mut server = Server::with_config(&settings, &[]);
        let first_start = std::mem::take(&mut traffic.lock().unwrap().requests);
        let mut ddl = first_start.iter().filter(|it| it.contains("ON CLUSTER")).peekable();
        assert!(ddl.peek().is_some() && ddl.all(|it| it.contains("distributed_ddl_output_mode=throw_only_active")));

        server.restart();
        server.import([Event::Fault(fault("f", "n1", Kind::Thermal))]);
        assert_eq!(server.json(&["faults"])[0]["id"], "f");
        let requests = &traffic.lock().unwrap().requests;
        assert_eq!(requests.iter().find(|it| it.contains("ON CLUSTER")), None);
        let insert = requests.iter().rfind(|it| it.contains("INSERT") && it.contains("faults")).unwrap();
        assert_eq!(insert.contains("insert_quorum=auto"), has_quorum, "{replicas} replicas");
    }
}

#[test]
fn a_server_that_joins_empty_gets_the_tables_as_they_stand() {
    let shards = two_shards();
    let [mut first, mut second] = an_aggregator_on_each(&shards);
    let definitions = |shard: &ClickHouse| {
        shard
            .sql("SELECT create_table_query FROM system.tables WHERE database = 'gpus' AND name != 'own' ORDER BY name")
    };
    shards[0].sql("CREATE TABLE gpus.own (a UInt8) ENGINE = Memory");
    [&mut first, &mut second].into_iter().for_each(|server| server.process.kill());
    let faults: Vec<_> = (0..20).map(|number| fault(&number.to_string(), "n1", Kind::Thermal)).collect();
    // Whether the aggregator is connected to the new server or to an old one.
    for server in [&mut first, &mut second] {
        shards[1].sql("DROP DATABASE gpus SYNC");
        server.restart();
        assert_eq!(definitions(&shards[1]), definitions(&shards[0]));
        assert_eq!(shards[1].sql("EXISTS gpus.own"), "0\n");
        let faults = faults.clone();
        let samples = vec![GpuSample { time: Some(Time::now()), ..Default::default() }];
        let states = vec![node_state("n1", "570")];
        server.report(ReportRequest { node: "n1".into(), faults, states, samples, ..Default::default() }).unwrap();
        assert_eq!(server.json(&["faults"]).len(), 20);
        server.process.kill();
    }
}
