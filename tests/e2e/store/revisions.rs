//! Revisions of one fault that disagree on its time, against a simple model.

use std::{collections::BTreeMap, thread, time::Duration};

use fastrand::Rng;
use faultline_proto::{
    CountFaultsRequest, Fault, FaultFilter, GetFaultRequest, Kind, ListFaultsRequest, ReportRequest, Time,
};

use super::{an_aggregator_on_each, two_shards};
use crate::support::{Server, fault};

const IDS: usize = 25;

fn random_batch(random: &mut Rng, start: Time) -> Vec<Fault> {
    let snapshots = (0..12).map(|_| {
        let (revision, time) = (random.u64(1..6), Some(start + Duration::from_secs(random.u64(..5))));
        let kind = [Kind::Thermal, Kind::Power][revision as usize % 2];
        Fault { revision, time, last_time: time, ..fault(&format!("f{}", random.usize(..IDS)), "n1", kind) }
    });
    snapshots.collect()
}

fn listed(server: &Server, filter: FaultFilter) -> Vec<Fault> {
    let mut request = ListFaultsRequest { filter: Some(filter), page_size: 4, ..Default::default() };
    server.call(async |connection| {
        let mut faults = Vec::new();
        loop {
            let page = connection.query().list_faults(request.clone()).await.unwrap().into_inner();
            faults.extend(page.faults);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return faults;
            }
        }
    })
}

/// Sends each server its batches at the same moment as the others. Gives the winners, newest first.
fn send_revisions(servers: &[Server]) -> Vec<Fault> {
    let (mut random, start) = (Rng::with_seed(1), Time::from_seconds(Time::now().seconds() - 3600));
    let mut sent = Vec::new();
    for _ in 0..8 {
        thread::scope(|scope| {
            for server in servers {
                let faults = random_batch(&mut random, start);
                sent.extend(faults.clone());
                scope.spawn(|| {
                    server.report(ReportRequest { node: "n1".into(), faults, ..Default::default() }).unwrap()
                });
            }
        });
    }
    sent.sort_by_key(faultline_model::revision::precedence);
    let by_id: BTreeMap<_, _> = sent.into_iter().map(|fault| (fault.id.clone(), fault)).collect();
    let mut winners: Vec<_> = by_id.into_values().collect();
    winners.sort_by(|a, b| (b.time, &b.id).cmp(&(a.time, &a.id)));
    winners
}

#[track_caller]
fn assert_shows(server: &Server, winners: &[Fault]) {
    assert_eq!(listed(server, FaultFilter::default()), winners);
    let thermal: Vec<_> = winners.iter().filter(|fault| fault.kind() == Kind::Thermal).cloned().collect();
    assert_eq!(listed(server, FaultFilter { kinds: vec![Kind::Thermal.into()], ..Default::default() }), thermal);
    server.call(async |connection| {
        let counts = connection.query().count_faults(CountFaultsRequest::default()).await.unwrap().into_inner().counts;
        assert_eq!(counts.iter().map(|count| count.faults).sum::<u64>(), winners.len() as u64);
        for winner in winners {
            let found = connection.query().get_fault(GetFaultRequest { id: winner.id.clone() }).await.unwrap();
            assert_eq!(found.into_inner().fault.as_ref(), Some(winner));
        }
    });
}

#[test]
fn one_aggregator_shows_each_fault_once_at_its_winning_time() {
    let servers = [Server::start(&[])];
    let winners = send_revisions(&servers);
    assert_shows(&servers[0], &winners);
    assert_eq!(servers[0].sql("SELECT count() FROM v1_faults").unwrap().trim(), winners.len().to_string());
}

#[test]
fn so_do_two_that_race_over_two_shards_before_and_after_merges() {
    let shards = two_shards();
    let servers = an_aggregator_on_each(&shards);
    let winners = send_revisions(&servers);
    assert_shows(&servers[0], &winners);
    shards.iter().for_each(|shard| drop(shard.sql("OPTIMIZE TABLE gpus.faults_local FINAL")));
    assert_shows(&servers[1], &winners);
    assert_eq!(shards[0].sql("SELECT count() FROM gpus.v1_faults").trim(), winners.len().to_string());
    for view in shards[0].sql("SHOW TABLES FROM gpus LIKE 'v1_%'").lines() {
        shards[0].sql(&format!("SELECT * FROM gpus.{view}"));
    }
}
