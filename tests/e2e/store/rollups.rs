//! Totals from the daily rollups, against the same totals read fault by fault.

use std::time::Duration;

use fastrand::Rng;
use faultline_proto::{
    CountFaultsRequest, Event, Fault, FaultCount, FaultFilter, FaultGroup, GroupFaultsRequest, Kind, Time,
};

use super::{ClickHouse, an_aggregator_on_each, two_shards};
use crate::support::{Server, eventually, fault};

const DAY: u64 = 86_400;

/// Revisions of the same hundred ids, which differ in all that is counted. One fingerprint belongs to each round alone.
fn revise(server: &Server, random: &mut Rng, start: Time, revision: u64, count: usize) {
    let faults = (0..count).map(|_| {
        let time = start + Duration::from_micros(random.u64(..10 * DAY * 1_000_000));
        let (id, node) = (random.u8(..100).to_string(), format!("n{}", random.u8(..12)));
        Event::Fault(Fault {
            revision,
            time: Some(time),
            last_time: Some(time + Duration::from_secs(random.u64(..DAY))),
            fingerprint: ["a", "b", "", &format!("round{revision}")][random.usize(..4)].into(),
            driver_version: ["", "570", "580"][random.usize(..3)].into(),
            ..fault(&id, &node, [Kind::Thermal, Kind::Power][random.usize(..2)])
        })
    });
    server.import(faults.collect::<Vec<_>>());
}

fn totals(server: &Server, filter: FaultFilter) -> (Vec<FaultCount>, Vec<FaultGroup>) {
    server.call(async |connection| {
        let (mut queries, filter) = (connection.query(), Some(filter));
        let counts = queries.count_faults(CountFaultsRequest { filter: filter.clone(), step_seconds: 7200 }).await;
        let groups = queries.group_faults(GroupFaultsRequest { filter, limit: 4 }).await;
        (counts.unwrap().into_inner().counts, groups.unwrap().into_inner().groups)
    })
}

/// Naming every kind selects the same faults, and cannot use the rollups.
fn agrees(server: &Server, start: Time) -> [bool; 2] {
    let days = |tenths: u64| Some(start + Duration::from_secs(tenths * DAY / 10));
    [(None, None), (days(13), days(87))].map(|(since, until)| {
        let period = FaultFilter { since, until, ..Default::default() };
        let plain =
            totals(server, FaultFilter { kinds: vec![Kind::Thermal.into(), Kind::Power.into()], ..period.clone() });
        assert!(!plain.0.is_empty() && plain.1.len() > 2);
        totals(server, period) == plain
    })
}

fn rollups_agree_with_faults(mut server: Server, stores: &[ClickHouse], suffix: &str) {
    let (mut random, start) = (Rng::with_seed(7), Time::now() - Duration::from_secs(12 * DAY));
    let alter = |table: &str, change: &str| {
        let statement = format!("ALTER TABLE gpus.{table}{suffix} {change} SETTINGS mutations_sync = 1");
        stores.iter().for_each(|store| drop(store.sql(&statement)));
    };
    let newest = || stores[0].sql("SELECT max(complete_at) FROM gpus.checkpoints WHERE edition LIKE 'fault_days%'");
    for revision in 1..=3 {
        revise(&server, &mut random, start, revision, if revision == 1 { 150 } else { 2 });
        assert_eq!(agrees(&server, start), [true; 2], "with days that have changed");
        revise(&server, &mut random, start, revision, 60);
        server.process.kill();
        // An hour passes.
        alter("faults", "UPDATE stored_at = stored_at - 3600 WHERE 1");
        let mark = format!("SELECT edition, complete_at - 3600 FROM gpus.checkpoints{suffix}");
        let before = newest();
        for store in stores {
            let marks = store.sql(&format!("{mark} FORMAT Values"));
            store.sql(&format!("TRUNCATE TABLE gpus.checkpoints{suffix}"));
            store.sql(&format!("INSERT INTO gpus.checkpoints{suffix} (edition, complete_at) VALUES {marks}"));
        }
        eventually("another second", || (stores[0].sql("SELECT toDateTime(now() - 60, 'UTC')") > before).then_some(()));
        server.restart();
        eventually("a pass", || (newest() > before).then_some(()));
        assert_eq!(agrees(&server, start), [true; 2], "with every day rolled up");
    }
    // The rollups were indeed used, since they miss what is done behind their back.
    alter("faults", "DELETE WHERE node = 'n1'");
    assert_eq!(agrees(&server, start), [false; 2]);
    // A day is not used once one of its faults may have expired.
    alter("fault_days", "UPDATE expires_at = now() WHERE 1");
    assert_eq!(agrees(&server, start), [true; 2]);
}

#[test]
fn through_revisions_and_late_faults_on_one_server() {
    let store = ClickHouse::start();
    rollups_agree_with_faults(Server::with_config(&store.settings(&store.url()), &[]), &[store], "");
}

#[test]
fn and_over_two_shards() {
    let shards = two_shards();
    let [server, _] = an_aggregator_on_each(&shards);
    rollups_agree_with_faults(server, &shards, "_local");
}
