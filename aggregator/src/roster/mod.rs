//! Each node as it is now, kept in memory and rebuilt from the store at start.
//!
//! It changes only once the store has, so a failed write leaves it as it was.

mod boots;
mod entry;
mod membership;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use faultline_proto::{Event, Fault, Retirement, Silence, Time, parse::short_host};
use parking_lot::{Mutex, MutexGuard};

pub use self::{entry::Entry, membership::Claim};
use crate::store::{self, Heartbeat, Store};

/// Retired nodes included. A further one is refused.
pub const MOST_NODES: usize = 250_000;

#[derive(Clone, Default)]
pub struct Roster(Arc<Mutex<BTreeMap<String, Entry>>>);

impl Roster {
    /// The nodes as the store has them.
    pub(crate) async fn load(store: &Store) -> store::Result<Self> {
        let (events, clearances, heartbeats) =
            tokio::try_join!(store.latest_node_events(&[], None), store.latest_clearances(), store.heartbeats())?;
        let (roster, now) = (Self::default(), Time::now());
        roster.update(&[events, clearances].concat(), &heartbeats);
        roster.entries().values_mut().for_each(|entry| entry.boots.resume(&entry.state, now));
        Ok(roster)
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        self.0.lock()
    }

    pub fn read<T>(&self, node: &str, read: impl FnOnce(&Entry) -> T) -> Option<T> {
        self.entries().get(node).filter(|entry| entry.state.time.is_some()).map(read)
    }

    /// Reads the nodes after `after` in order of name, until `read` has given `limit` answers.
    pub fn scan<T>(&self, after: &str, limit: usize, read: impl FnMut(&Entry) -> Option<T>) -> Vec<T> {
        let entries = self.entries();
        let entries = entries.range::<str, _>((Bound::Excluded(after), Bound::Unbounded)).map(|(_, entry)| entry);
        entries.filter(|entry| entry.state.time.is_some()).filter_map(read).take(limit).collect()
    }

    /// Notes contact from a node, stored or not. False if there is no room for another node.
    pub(crate) fn hear(&self, node: &str, now: Time) -> bool {
        let mut entries = self.entries();
        if let Some(entry) = entries.get_mut(node) {
            entry.heard_at = Some(now);
            return true;
        }
        entries.len() < MOST_NODES
    }

    /// Notes that a stream, which last spoke for the boot `speaks_for`, has brought this state,
    /// and writes into the state which other machines use its name.
    pub(crate) fn compare_boots(&self, heartbeat: &mut Heartbeat, speaks_for: &mut Option<String>, patience: Duration) {
        let mut entries = self.entries();
        let boots = &mut entries.entry(heartbeat.state.node.clone()).or_default().boots;
        if speaks_for.as_ref() != Some(&heartbeat.state.boot_id) {
            boots.connect(&heartbeat.state, heartbeat.heard_at);
            speaks_for.replace(heartbeat.state.boot_id.clone()).iter().for_each(|before| boots.disconnect(before));
        }
        boots.hear(heartbeat);
        heartbeat.state.other_boot_ids = boots.others(&heartbeat.state.boot_id, heartbeat.heard_at, patience);
    }

    /// A stream that spoke for this boot has ended.
    pub(crate) fn disconnect(&self, node: &str, boot_id: &str) {
        if let Some(entry) = self.entries().get_mut(node) {
            entry.boots.disconnect(boot_id);
        }
    }

    /// Gives each state the labels of its node's cluster.
    pub(crate) fn add_cluster_labels(&self, heartbeats: &mut [Heartbeat]) {
        let (entries, unclaimed) = (self.entries(), Claim::default());
        for Heartbeat { state, .. } in heartbeats {
            entries.get(&state.node).map_or(&unclaimed, |entry| &entry.claim).put_on(state);
        }
    }

    /// The states among `heartbeats` that belong in history.
    pub(crate) fn changes(&self, heartbeats: &[Heartbeat]) -> Vec<Event> {
        let entries = self.entries();
        let mut drafts: HashMap<&str, Entry> = HashMap::new();
        let mut changes = Vec::new();
        for Heartbeat { state, .. } in heartbeats {
            let draft =
                drafts.entry(&state.node).or_insert_with(|| entries.get(&state.node).cloned().unwrap_or_default());
            if draft.is_changed_by(state) {
                let change = Event::Node(state.clone());
                draft.take(&change);
                changes.push(change);
            }
            draft.take_heartbeat(state);
        }
        changes
    }

    /// Takes in what has been stored.
    pub(crate) fn update(&self, events: &[Event], heartbeats: &[Heartbeat]) {
        let mut entries = self.entries();
        for event in events.iter().filter(|event| !event.node().is_empty()) {
            if entries.len() < MOST_NODES || entries.contains_key(event.node()) {
                entries.entry(event.node().to_owned()).or_default().take(event);
            }
        }
        for heartbeat @ Heartbeat { heard_at, state } in heartbeats {
            let entry = entries.entry(state.node.clone()).or_default();
            entry.boots.hear(heartbeat);
            entry.heard_at = entry.heard_at.max(Some(*heard_at));
            entry.take_heartbeat(state);
        }
    }

    /// The nodes that have been quiet for `patience` and are not yet known to be silent.
    /// One that was retired while its agent still ran has left, and is no cause for an alert.
    pub(crate) fn silences(&self, now: Time, patience: Duration) -> Vec<Event> {
        self.scan("", usize::MAX, |entry| {
            let last_seen = entry.heard_at?.max(entry.state.at());
            let is_present = !entry.state.offline && entry.silent_at.max(entry.retired_at) < entry.state.time;
            let (time, node) = (last_seen + patience, &entry.state.node);
            (is_present && time <= now).then(|| match entry.retired_before(last_seen) {
                Some(word) => Event::Retire(Retirement { time: Some(time), ..word.clone() }),
                None => Event::Silence(Silence { time: Some(time), node: node.clone(), last_seen: Some(last_seen) }),
            })
        })
    }

    /// Completes a job's fault that one node reported of another, where that node's state then is known.
    pub(crate) fn describe_host(&self, fault: &mut Fault) {
        let entries = self.entries();
        let short_name = || entries.get(short_host(&fault.node));
        let long_name = || {
            let prefix = format!("{}.", fault.node);
            let mut matches = entries.range(prefix.clone()..).take_while(|(name, _)| name.starts_with(&prefix));
            matches.next().filter(|_| matches.next().is_none()).map(|(_, entry)| entry)
        };
        let host = entries.get(&fault.node).or_else(short_name).or_else(long_name);
        let Some(host) = host.filter(|host| host.state.time.is_some()) else { return };
        fault.node.clone_from(&host.state.node);
        if fault.driver_version.is_empty() && !fault.time_estimated && fault.at() >= host.changed_at {
            fault.driver_version.clone_from(&host.state.driver_version);
            fault.gpu_model.clone_from(&host.state.gpu_model);
        }
    }
}
