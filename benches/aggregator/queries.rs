//! Queries, pages and a restart on 90 days of history, with a node for each 1,000 faults and a job for each 8.

use std::time::{Duration, Instant};

use faultline_proto::{Event, NodeState, Time};

use crate::{
    load,
    support::{Server, block_on},
};

const DAY: Duration = Duration::from_secs(86_400);
const DAYS: u32 = 90;
const REPEATS: u32 = 20;
/// A slow query is repeated less, and its slowest answer stands for the 95th percentile.
const TIME_PER_QUERY: Duration = Duration::from_secs(10);
/// Commands, and the dashboard's views.
const QUERIES: [&str; 30] = [
    "faults",
    "faults --since 90d",
    "faults --since 90d --node NODE",
    "faults --since 90d --kind ecc_correctable",
    "job JOB",
    "jobs",
    "jobs --since 90d --user user7 --blame hardware",
    "jobs --since 90d --node NODE",
    "jobs --since 90d --search JOB",
    "nodes",
    "nodes NODE",
    "nodes --json",
    "drivers",
    "alerts",
    "report",
    "/",
    "/?since=90d",
    "/drivers",
    "/faults",
    "/faults?since=90d",
    "/faults?q=step+NUMBER",
    "/faults/FAULT",
    "/nodes",
    "/nodes/NODE",
    "/gpus/GPU",
    "/jobs",
    "/jobs/JOB",
    "/search?q=JOB",
    "/alerts",
    "/report",
];

pub fn run(faults: u32) {
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("aggregator.toml"), "").unwrap();
    if let Some(kept) = std::env::var_os("BENCH_DATA") {
        std::fs::create_dir_all(&kept).unwrap();
        std::os::unix::fs::symlink(std::path::absolute(kept).unwrap(), folder.path().join("data")).unwrap();
    }
    let mut server = Server::in_folder(folder, &[]);
    if server.sql("SELECT count() FROM faults").unwrap() == "0\n" {
        fill(&server, faults);
    }
    server.sql_as_owner("TRUNCATE TABLE checkpoints");
    restart(&mut server, "with no checkpoint");
    while !server.process.output().contains("saved the alert rules' checkpoint") {
        std::thread::sleep(Duration::from_millis(500));
    }
    await_verdicts(&server);
    restart(&mut server, "from its checkpoint");
    await_verdicts(&server);
    add_attempts(&server, faults / 10);
    await_merges(&server);

    let [baseline, candidate, _] = load::DRIVERS;
    let compare = format!("drivers --compare {baseline} {candidate}");
    for query in QUERIES.into_iter().chain([compare.as_str()]) {
        time(query, |repeat| {
            // Each repeat asks about something else, so that no cache of ClickHouse's answers it.
            let number = faults / 2 + 1000 * repeat;
            let query = (query.replace("NODE", &load::node_name(repeat)))
                .replace("GPU", &load::gpu_uuid(repeat, 0))
                .replace("JOB", &(number / 8).to_string())
                .replace("FAULT", &load::crash(number, number % nodes(faults), Time::now()).id)
                .replace("NUMBER", &number.to_string());
            if query.starts_with('/') {
                return server.get(&query).0 == 200;
            }
            // Only 2 is an error. The rest are a comparison's answers.
            server.command(&Vec::from_iter(query.split(' '))).output().unwrap().status.code() != Some(2)
        });
    }
}

fn nodes(faults: u32) -> u32 {
    (faults / 1000).max(REPEATS)
}

fn restart(server: &mut Server, how: &str) {
    let started = Instant::now();
    server.restart();
    let serving = started.elapsed().as_secs_f64();
    while !server.command(&["drivers"]).output().unwrap().status.success() {
        std::thread::sleep(Duration::from_millis(200));
    }
    let (ready, mib) = (started.elapsed().as_secs_f64(), load::anonymous_mib(server.process.pid()));
    println!("restart {how}: serving after {serving:.1} s, alert rules ready after {ready:.1} s, holding {mib} MiB");
}

fn fill(server: &Server, faults: u32) {
    let (store, start, nodes) = (server.store("faultline"), Time::now() - DAYS * DAY, nodes(faults));
    for month in 0..DAYS / 30 {
        let rebooted = |node| NodeState { boot_id: month.to_string(), ..load::state(node, start + month * 30 * DAY) };
        block_on(store.insert_node_events(&(0..nodes).map(rebooted).map(Event::Node).collect::<Vec<_>>())).unwrap();
    }
    for node in 0..REPEATS {
        block_on(store.insert_samples(
            faultline_aggregator::store::Resolution::Each,
            &load::day_of_samples(node, Time::now() - DAY),
        ))
        .unwrap();
    }
    let gap = DAYS * DAY / faults;
    for first in (0..faults).step_by(50_000) {
        let rows =
            (first..faults.min(first + 50_000)).map(|number| load::crash(number, number % nodes, start + gap * number));
        block_on(store.insert_faults(&rows.collect::<Vec<_>>())).unwrap();
    }
    await_merges(server);
}

fn await_verdicts(server: &Server) {
    while load::judged_until(server) == Time::default() {
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// The aggregator judges only the last of what was stored behind its back. Copies stand for the earlier jobs.
fn add_attempts(server: &Server, least: u32) {
    let count = || server.sql("SELECT count() FROM attempts").unwrap().trim().parse::<u32>().unwrap();
    while count() < least {
        server.sql_as_owner(&format!(
            "INSERT INTO attempts SELECT * REPLACE (time - toIntervalSecond(rand() % (70 * 86400)) AS time, rand64() AS id,
                toString(rand()) AS job_id, toDateTime64(0, 6) AS touches_until) FROM attempts LIMIT {}",
            (least - count()).min(100_000)
        ));
    }
    println!("{} job attempts", count());
}

fn await_merges(server: &Server) {
    let client = server.login("faultline").client(None).unwrap();
    while block_on(client.query("SELECT count() FROM system.merges").fetch_one::<u64>()).unwrap() > 0 {
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn time(name: &str, mut query: impl FnMut(u32) -> bool) {
    let (mut times, first_started) = (Vec::new(), Instant::now());
    for repeat in (0..REPEATS).take_while(|_| first_started.elapsed() < TIME_PER_QUERY) {
        let started = Instant::now();
        if !query(repeat) {
            return println!("   failed  {name}");
        }
        times.push(started.elapsed());
    }
    times.sort();
    println!("{:6} ms  {name}", times[(times.len() * 95).div_ceil(100) - 1].as_millis());
}
