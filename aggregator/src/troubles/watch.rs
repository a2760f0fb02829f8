//! Looks for the troubles that no write or replay would report.

use std::time::Duration;

use faultline_proto::Time;
use tokio::time::{Instant, sleep};

use super::{Trouble, Troubles};
use crate::store::{self, DamagedPart, Store};

pub const INTERVAL: Duration = Duration::from_secs(2);
/// Tables up to this size are checked at start, which takes a moment.
const SMALL_TABLE_BYTES: u64 = 64 << 20;
/// The embedded store is checked whole this often, for the damage that no query meets.
const CHECK_EVERY: Duration = Duration::from_secs(24 * 3600);
/// A check rests this many times as long as it took.
const REST: u32 = 9;

pub async fn ping(store: &Store, troubles: &Troubles) -> bool {
    let answer = store.ping().await;
    match &answer {
        Ok(()) => troubles.end(Trouble::Unreachable, Time::now()),
        Err(error) => troubles.raise(Trouble::Unreachable, error, Time::now()),
    }
    answer.is_ok()
}

/// Finds damaged parts. In the embedded store it also sets them aside, since one fails every query that meets it.
pub struct DamageWatch {
    store: Store,
    troubles: Troubles,
    /// What the last check found, and has not been set aside.
    in_use: Vec<DamagedPart>,
    reported: Vec<DamagedPart>,
    errors_seen: Option<u64>,
    checked: Instant,
    rested: Instant,
}

impl DamageWatch {
    /// Looks once, so that damage is known before anything is concluded from the store.
    pub async fn start(store: Store, troubles: Troubles) -> Self {
        let ((in_use, reported, errors_seen), now) = (Default::default(), Instant::now());
        let mut watch = Self { store, troubles, in_use, reported, errors_seen, checked: now, rested: now };
        for outcome in [watch.report().await, watch.check(SMALL_TABLE_BYTES).await] {
            if let Err(error) = outcome {
                tracing::warn!("cannot look for damage to the store: {error}");
            }
        }
        watch
    }

    pub async fn run(mut self) {
        loop {
            sleep(INTERVAL).await;
            let outcome = if self.is_check_due().await { self.check(u64::MAX).await } else { Ok(()) };
            if let Err(error) = outcome.and(self.report().await) {
                tracing::debug!("cannot look for damage to the store: {error}");
            }
        }
    }

    async fn is_check_due(&self) -> bool {
        if Instant::now() < self.rested || self.troubles.has(Trouble::Unreachable) {
            return false;
        }
        let errors = self.store.damage_errors().await.ok();
        let has_met_damage = errors > Some(0) && errors != self.errors_seen;
        let is_failing = self.troubles.has(Trouble::Unreadable) || self.troubles.has(Trouble::Unwritable);
        let is_routine = !self.store.is_shared() && self.checked.elapsed() > CHECK_EVERY;
        has_met_damage || is_failing || is_routine || !self.in_use.is_empty()
    }

    async fn check(&mut self, most_bytes: u64) -> store::Result<()> {
        let (started, errors) = (Instant::now(), self.store.damage_errors().await.ok());
        let found = self.store.check_tables(most_bytes).await;
        self.checked = Instant::now();
        self.rested = self.checked + started.elapsed() * REST;
        (self.in_use, self.errors_seen) = (found?, errors);
        if self.in_use.is_empty() || self.store.is_shared() {
            self.report().await.ok();
            return Ok(());
        }
        // The trouble is raised first, lest a replay without the part pass for a whole one.
        self.troubles.set_damage([&self.reported[..], &self.in_use].concat());
        while let Some(part) = self.in_use.last() {
            self.store.set_aside(part).await?;
            self.in_use.pop();
        }
        self.report().await
    }

    async fn report(&mut self) -> store::Result<()> {
        let set_aside = self.store.parts_set_aside().await;
        let known = || self.reported.iter().filter(|part| part.set_aside_at.is_some()).cloned().collect();
        let parts = [set_aside.clone().unwrap_or_else(|_| known()), self.in_use.clone()].concat();
        for DamagedPart { table, name, set_aside_at } in parts.iter().filter(|part| !self.reported.contains(part)) {
            let place = set_aside_at.as_ref().map(|path| format!(", and is set aside in {path}"));
            tracing::error!("part {name} of the table {table} is damaged{}", place.unwrap_or_default());
        }
        self.troubles.set_damage(parts.clone());
        self.reported = parts;
        set_aside.map(drop)
    }
}
