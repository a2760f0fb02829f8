//! The history that the rules replay, against a plain sorted query.

use std::time::Duration;

use faultline_aggregator::store::{Detail, Scope};
use faultline_proto::{Event, Fault, Kind, Time};
use futures_util::TryStreamExt;

use crate::support::{Server, block_on, fault};

#[test]
fn a_flood_is_replayed_once_and_in_order_through_moves_and_a_crowded_instant() {
    let server = Server::start(&[]);
    let (store, start) = (server.store("flood"), Time::now() - Duration::from_hours(1));
    block_on(store.migrate(Default::default(), None)).unwrap();
    // More faults share the tenth second than are read at once.
    let second = |number: u64| if number < 34_000 { 10 } else { number % 20 };
    let numbered = |number: u64, revision, second| {
        let time = Some(start + Duration::from_secs(second));
        Fault { revision, time, last_time: time, ..fault(&format!("f{number}"), "n1", Kind::Thermal) }
    };
    let mut faults = Vec::from_iter((0..36_000).map(|number| numbered(number, 1, second(number))));
    faults.extend((0..36_000).step_by(100).map(|number| numbered(number, 2, 3)));
    block_on(store.insert_faults(&faults)).unwrap();

    let history = || store.history(None, None, Detail::Slim, Scope::All);
    let line = |event| if let Event::Fault(fault) = event { fault.id + "\n" } else { String::new() };
    let replayed: String = block_on(async { history().map_ok(line).try_collect().await }).unwrap();
    assert_eq!(replayed.lines().count(), 36_000);
    assert!(replayed == server.sql_as_owner("SELECT id FROM flood.faults FINAL ORDER BY time, id"));
}
