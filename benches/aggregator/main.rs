//! Measures the aggregator, with its ClickHouse and the load on one machine.
//!
//! usage: cargo bench --bench aggregator -- [fleet [NODES]] [ingest [FAULTS]] [queries [FAULTS]] [storage]
//!
//! With BENCH_DATA, `queries` keeps its store in that folder, and fills it only once.

mod fleet;
mod ingest;
mod load;
mod queries;
mod storage;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

type Benchmark = (&'static str, fn(u32), u32);

const BENCHMARKS: [Benchmark; 4] = [
    ("fleet", fleet::run, 10_000),
    ("ingest", ingest::run, 1_000_000),
    ("queries", queries::run, 10_000_000),
    ("storage", storage::run, 40),
];

fn main() {
    let most_files = getrlimit(Resource::RLIMIT_NOFILE).unwrap().1;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    for (name, run, default_size) in BENCHMARKS {
        let place = words.iter().position(|word| word == name);
        if place.is_some() || words.is_empty() {
            let size = place.and_then(|place| words.get(place + 1)?.parse().ok()).unwrap_or(default_size);
            println!("\n== {name} {size}");
            run(size);
        }
    }
}
