//! Durable ingest with the alert rules running, against inserting the same rows straight into the same ClickHouse.

use std::{thread, time::Instant};

use faultline_aggregator::store::Retention;
use faultline_proto::{Event, ReportRequest, SetMaintenanceRequest, Time};
use futures_util::future::join_all;

use crate::{
    load,
    support::{Server, block_on},
};

const NODES: u32 = 20;
const BATCH: u32 = 1000;
const DIRECT_BATCH: usize = 50_000;

pub fn run(faults: u32) {
    let server = Server::start(&[]);
    server.import((0..NODES).map(|node| Event::Node(load::state(node, Time::now()))));

    let store = server.store("baseline");
    block_on(store.migrate(Retention::default(), None)).unwrap();
    let rows = Vec::from_iter((0..faults).map(|number| load::crash(number, number / BATCH % NODES, Time::now())));
    let started = Instant::now();
    // With two writers, neither ClickHouse nor its client waits for the other.
    thread::scope(|scope| {
        for half in rows.chunks(rows.len().div_ceil(2)) {
            scope.spawn(|| {
                for rows in half.chunks(DIRECT_BATCH) {
                    block_on(store.insert_fault_rows(rows, &[])).unwrap();
                }
            });
        }
    });
    let direct = f64::from(faults) / started.elapsed().as_secs_f64();
    // Its merges must not be charged to the other side.
    block_on(server.login("baseline").client(None).unwrap().query("DROP DATABASE baseline SYNC").execute()).unwrap();

    let mut batches = vec![Vec::new(); NODES as usize];
    for (faults, node) in rows.chunks(BATCH as usize).zip((0..NODES as usize).cycle()) {
        batches[node].push(ReportRequest {
            node: faults[0].node.clone(),
            faults: faults.to_vec(),
            ..Default::default()
        });
    }
    let started = Instant::now();
    server.call(async |connection| {
        let streams = batches.into_iter().map(async |batches| {
            let mut answers = connection.ingest().report(tokio_stream::iter(batches)).await.unwrap().into_inner();
            while answers.message().await.unwrap().is_some() {}
        });
        join_all(streams).await;
        // An operator's word returns once the rules have caught up.
        let word = SetMaintenanceRequest { nodes: vec![load::node_name(0)], ..Default::default() };
        connection.admin().set_maintenance(word).await.unwrap();
    });
    let (ingested, mib) = (started.elapsed(), load::anonymous_mib(server.process.pid()));
    let through = f64::from(faults) / ingested.as_secs_f64();
    println!("straight into ClickHouse: {direct:.0} faults/s");
    println!("through the aggregator:   {through:.0} faults/s, {:.2} of that", through / direct);
    let stored_at = Time::now();
    while load::judged_until(&server) < stored_at {
        // An import has the verdicts brought up to date at once.
        server.import([]);
    }
    let judged = (started.elapsed() - ingested).as_secs_f64();
    assert_eq!(server.sql("SELECT count() FROM faults FINAL").unwrap().trim(), faults.to_string());
    println!("the aggregator then holds {mib} MiB, and has stored every job's verdict {judged:.0} s later");
}
