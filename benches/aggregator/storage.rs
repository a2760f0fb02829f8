//! Bytes on disk for a day of a node's readings.

use faultline_proto::Time;

use crate::{
    load,
    support::{Server, block_on},
};

pub fn run(nodes: u32) {
    let server = Server::start(&[]);
    let (store, midnight) =
        (server.store("faultline"), Time::from_seconds((Time::now().seconds() / 86_400 - 1) * 86_400));
    for node in 0..nodes {
        block_on(
            store.insert_samples(faultline_aggregator::store::Resolution::Each, &load::day_of_samples(node, midnight)),
        )
        .unwrap();
    }
    let faults: Vec<_> = (0..nodes * 1000).map(|number| load::crash(number, number % nodes, Time::now())).collect();
    block_on(store.insert_faults(&faults)).unwrap();
    let client = server.login("faultline").client(None).unwrap();
    for (table, units, unit) in [
        ("gpu_samples", nodes, "node-day"),
        ("gpu_samples_hourly", nodes, "node-day"),
        ("faults", nodes * 1000, "fault"),
        ("fault_times", nodes * 1000, "fault"),
    ] {
        block_on(client.query(&format!("OPTIMIZE TABLE {table} FINAL")).execute()).unwrap();
        let size = client.query("SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND table = ?").bind(table);
        println!("{table}: {} bytes a {unit}", block_on(size.fetch_one::<u64>()).unwrap() / u64::from(units));
    }
}
