//! Writes faults, so that of all the rows of an id only the highest revision shows.
//!
//! The table is in time order, and FINAL chooses only among rows of the same time and id. So a write looks for its
//! ids at other times, and adds a row with `is_moved` at each time that lost. The order of steps survives any crash:
//!
//! 1. A key enters `fault_times` before its row can exist, so no row is overlooked. It may never get its row.
//! 2. A moved row is written with the winner, or after it, so no fault is ever hidden altogether.
//! 3. Where aggregators share the store, each looks again after writing. Of two that race, the later sees both rows.

use std::collections::{HashMap, HashSet};

use clickhouse::Row;
use faultline_model::revision;
use faultline_proto::Fault;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Result, Store,
    conditions::Conditions,
    fault_row::{FaultRow, Key},
    micros,
};

/// Bounds one query's text.
const KEYS_PER_QUERY: usize = 10_000;

#[derive(Row, Serialize)]
struct TimeRow {
    id_hash: u64,
    time: i64,
}

/// What decides among the rows of one key: the precedence, and then whether it is a moved row.
type Standing = (u128, bool);

impl Store {
    pub async fn insert_faults(&self, faults: &[Fault]) -> Result<()> {
        if faults.is_empty() {
            return Ok(());
        }
        let ids = || faults.iter().map(|fault| fault.id.as_str());
        let times = faults.iter().map(|fault| TimeRow { id_hash: id_hash(&fault.id), time: micros(fault.at()) });
        // The look-up may or may not find these new keys, which `moves` counts either way.
        let moves = async { self.moves(faults, &self.possible_keys(ids()).await?).await };
        let (_, moves) = tokio::try_join!(self.insert("fault_times", times), moves)?;
        self.insert_fault_rows(faults, &moves).await?;
        if self.is_shared {
            let moves = self.moves(faults, &self.possible_keys(ids()).await?).await?;
            self.insert_fault_rows(&[], &moves).await?;
        }
        Ok(())
    }

    /// The bare insert, which is also what benchmarks compare ingest with.
    pub async fn insert_fault_rows(&self, faults: &[Fault], moves: &[(Key, u128)]) -> Result<()> {
        let origin = self.next_origin();
        let moved = moves.iter().map(|((time, id), precedence)| FaultRow::moved((*time, id), *precedence, origin));
        self.insert("faults", faults.iter().map(|fault| FaultRow::new(fault, origin)).chain(moved)).await
    }

    /// Every key at which one of these ids can have a row.
    pub(super) async fn possible_keys(&self, ids: impl IntoIterator<Item = &str>) -> Result<Vec<Key>> {
        let mut ids: Vec<(u64, &str)> = ids.into_iter().map(|id| (id_hash(id), id)).collect();
        ids.sort_unstable();
        ids.dedup();
        // ClickHouse splits one string far faster than it parses a long list.
        let hashes: String = ids.iter().map(|(hash, _)| format!("{hash} ")).collect();
        let sql = "SELECT DISTINCT id_hash, time FROM fault_times
            WHERE id_hash IN (SELECT toUInt64(arrayJoin(splitByChar(' ', ?))))";
        let times: Vec<(u64, i64)> = self.client().query(sql).bind(hashes.trim_end()).fetch_all().await?;
        let keys = times.into_iter().flat_map(|(hash, time)| {
            let alike = ids[ids.partition_point(|id| id.0 < hash)..].iter().take_while(move |id| id.0 == hash);
            alike.map(move |(_, id)| (time, (*id).to_owned()))
        });
        Ok(keys.collect())
    }

    /// The keys that must be hidden once `faults` are stored, each with the winner's precedence.
    async fn moves(&self, faults: &[Fault], known: &[Key]) -> Result<Vec<(Key, u128)>> {
        let own = || faults.iter().map(|fault| (micros(fault.at()), fault.id.as_str()));
        let disputed = disputed_keys(own().chain(known.iter().map(|(time, id)| (*time, id.as_str()))));
        if disputed.is_empty() {
            return Ok(Vec::new());
        }
        let mut standings: HashMap<Key, Standing> = disputed.iter().map(|key| (key.clone(), (0, false))).collect();
        let mut weigh = |key: Key, standing: Standing| {
            standings.entry(key).and_modify(|top| *top = standing.max(*top));
        };
        for keys in disputed.chunks(KEYS_PER_QUERY) {
            let at = Conditions::default().at(keys);
            let sql = format!("SELECT time, id, precedence, is_moved FROM faults WHERE {at}");
            let rows: Vec<(i64, String, u128, u8)> = at.bind(self.client().query(&sql)).fetch_all().await?;
            rows.into_iter().for_each(|(time, id, precedence, moved)| weigh((time, id), (precedence, moved != 0)));
        }
        faults
            .iter()
            .for_each(|fault| weigh((micros(fault.at()), fault.id.clone()), (revision::precedence(fault), false)));
        Ok(losers(standings))
    }
}

fn id_hash(id: &str) -> u64 {
    xxh3_64(id.as_bytes())
}

/// The keys of the ids that have more than one time.
fn disputed_keys<'a>(keys: impl Iterator<Item = (i64, &'a str)>) -> Vec<Key> {
    let (mut first_times, mut disputed) = (HashMap::with_capacity(keys.size_hint().0), HashSet::new());
    for (time, id) in keys {
        let first = *first_times.entry(id).or_insert(time);
        if first != time {
            disputed.extend([(first, id), (time, id)]);
        }
    }
    disputed.into_iter().map(|(time, id)| (time, id.to_owned())).collect()
}

/// A key with no row yet loses too, as an insert that timed out can still arrive.
fn losers(standings: HashMap<Key, Standing>) -> Vec<(Key, u128)> {
    let shown: Vec<(Key, u128)> =
        standings.into_iter().filter(|(_, (_, is_moved))| !is_moved).map(|(key, (top, _))| (key, top)).collect();
    let mut winners = HashMap::<&str, u128>::new();
    for ((_, id), precedence) in &shown {
        let best = winners.entry(id).or_default();
        *best = (*precedence).max(*best);
    }
    let beaten = shown.iter().filter(|((_, id), precedence)| *precedence < winners[id.as_str()]);
    beaten.map(|(key, _)| (key.clone(), winners[key.1.as_str()])).collect()
}
