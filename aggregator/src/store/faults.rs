//! Searches faults. FINAL picks each id's highest revision before any filter applies.

use std::collections::HashMap;

use faultline_proto::{Fault, FaultFilter, Time};

use super::{
    Detail, Result, Store, TIME,
    conditions::Conditions,
    fault_row::{FaultRow, Key},
    micros,
};

/// Bounds one query's text.
const MOST_KEYS: usize = 20_000;

/// The last fault of a page. The next page starts after it, whatever has arrived since.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PagePosition {
    pub time: Time,
    pub id: String,
}

impl Store {
    /// Up to `limit` faults, newest first.
    pub async fn faults(&self, filter: &FaultFilter, after: Option<&PagePosition>, limit: usize) -> Result<Vec<Fault>> {
        let (matching, mut faults) = (Conditions::from(filter), Vec::new());
        let (mut after, mut wanted) = (after.map(|last| (micros(last.time), last.id.clone())), limit);
        // Without FINAL a search can start at the newest row and stop early. Some that it finds have been revised.
        while faults.len() < limit {
            let mut unread = matching.clone().and("is_moved = 0", []);
            if let Some((time, id)) = after {
                let clause = format!("time <= {TIME} AND (time < {TIME} OR id < ?)");
                unread = unread.and(clause, [time.into(), time.into(), id.into()]);
            }
            let sql = format!("SELECT time, id FROM faults WHERE {unread} ORDER BY time DESC, id DESC LIMIT {wanted}");
            let mut keys: Vec<Key> = unread.bind(self.client().query(&sql)).fetch_all().await?;
            let is_last = keys.len() < wanted;
            keys.dedup();
            faults.extend(self.faults_at(&keys, matching.clone(), Detail::Whole).await?);
            if is_last {
                break;
            }
            (after, wanted) = (keys.pop(), (2 * wanted).min(MOST_KEYS));
        }
        faults.truncate(limit);
        Ok(faults)
    }

    pub async fn fault(&self, id: &str) -> Result<Option<Fault>> {
        Ok(self.faults_at(&self.possible_keys([id]).await?, Conditions::default(), Detail::Whole).await?.pop())
    }

    /// The faults that are at these keys and meet the conditions, in the order of the keys.
    pub(super) async fn faults_at(&self, keys: &[Key], conditions: Conditions, detail: Detail) -> Result<Vec<Fault>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let at = Conditions::default().at(keys);
        let sql = format!("SELECT ?fields FROM ({} PREWHERE {at} WHERE {conditions})", detail.faults());
        let rows: Vec<FaultRow> = conditions.bind(at.bind(self.client().query(&sql))).fetch_all().await?;
        let mut rows: HashMap<Key, FaultRow> = rows.into_iter().map(|row| (row.key(), row)).collect();
        keys.iter().filter_map(|key| rows.remove(key)).map(FaultRow::into_fault).collect()
    }
}
