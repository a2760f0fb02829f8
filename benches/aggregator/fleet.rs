//! A fleet's steady load, and its return after the aggregator is killed. Each node has a connection of its own.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use faultline_proto::{
    ReportRequest, Time,
    client::{Connection, Credentials},
    limits::HEARTBEAT,
};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    load::{self, anonymous_mib, cpu_seconds},
    support::{Server, block_on},
};

#[derive(Default)]
struct Counts {
    connected: AtomicU32,
    faults_made: AtomicU32,
    faults_acknowledged: AtomicU32,
}

pub fn run(nodes: u32) {
    let (mut server, counts) = (Server::start(&[]), Arc::<Counts>::default());
    let _agents: JoinSet<()> =
        block_on(async { (0..nodes).map(|node| agent(server.url.clone(), node, counts.clone())).collect() });
    let mut peak_mib = 0;
    let mut watch = |server: &Server, is_done: &dyn Fn() -> bool| {
        let started = Instant::now();
        while !is_done() {
            assert!(started.elapsed() < 10 * HEARTBEAT, "the fleet did not settle");
            peak_mib = peak_mib.max(anonymous_mib(server.process.pid()));
            sleep(Duration::from_millis(100));
        }
        started.elapsed().as_secs_f64()
    };
    let all_connected = || counts.connected.load(Relaxed) == nodes;
    println!("all connected and acknowledged in {:.1} s", watch(&server, &all_connected));

    let processes = [server.process.pid(), server.process.children()[0]];
    let (before, end) = (processes.map(cpu_seconds), Instant::now() + 2 * HEARTBEAT);
    let seconds = watch(&server, &|| Instant::now() > end);
    for ((name, pid), before) in ["aggregator", "ClickHouse"].into_iter().zip(processes).zip(before) {
        let share = 100.0 * (cpu_seconds(pid) - before) / seconds;
        println!("steady: {name} uses {share:.0}% of a core and {} MiB", anonymous_mib(pid));
    }

    server.restart();
    println!("after kill -9, all back in {:.1} s", watch(&server, &all_connected));
    watch(&server, &|| counts.faults_acknowledged.load(Relaxed) == 2 * nodes);
    let stored = server.sql("SELECT count() FROM faults FINAL").unwrap();
    println!(
        "{} faults made, {} stored; the aggregator's peak was {peak_mib} MiB",
        counts.faults_made.load(Relaxed),
        stored.trim()
    );
    assert_eq!(stored.trim(), (2 * nodes).to_string());
}

/// Reports at once on each connection, and then at each heartbeat. It has a fault at first, and another when cut off.
async fn agent(url: String, node: u32, counts: Arc<Counts>) {
    let new_fault = || load::crash(counts.faults_made.fetch_add(1, Relaxed), node, Time::now());
    let (mut unacknowledged, mut was_cut_off) = (vec![new_fault()], false);
    let connection = Connection::new(&url, &Credentials::default()).unwrap();
    loop {
        let (batches, outgoing) = mpsc::channel(1);
        let mut is_connected = false;
        if let Ok(mut answers) =
            connection.ingest().report(ReceiverStream::new(outgoing)).await.map(tonic::Response::into_inner)
        {
            loop {
                let state = load::state(node, Time::now());
                let (samples, faults) = (load::samples(&state), unacknowledged.clone());
                let batch = ReportRequest {
                    node: state.node.clone(),
                    sent_at: state.time,
                    states: vec![state],
                    samples,
                    faults,
                    ..Default::default()
                };
                if batches.send(batch).await.is_err() || !matches!(answers.message().await, Ok(Some(_))) {
                    break;
                }
                counts.faults_acknowledged.fetch_add(std::mem::take(&mut unacknowledged).len() as u32, Relaxed);
                let pause = if is_connected { HEARTBEAT } else { HEARTBEAT.mul_f32(fastrand::f32()) };
                counts.connected.fetch_add(u32::from(!std::mem::replace(&mut is_connected, true)), Relaxed);
                if tokio::time::timeout(pause, answers.message()).await.is_ok() {
                    break;
                }
            }
        }
        if is_connected {
            counts.connected.fetch_sub(1, Relaxed);
            unacknowledged.extend((!std::mem::replace(&mut was_cut_off, true)).then(new_fault));
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(1000..3000))).await;
    }
}
