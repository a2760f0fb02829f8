//! Keeps each day's faults rolled up, so that a long period's totals need not read every fault.
//!
//! A materialized view would count each revision. So a day is rolled up again from its winners whenever it has changed,
//! and until then queries read its faults. The answer is the same either way.

use std::{collections::BTreeSet, sync::atomic::Ordering, time::Duration};

use faultline_proto::{FaultFilter, Time};
use tokio::time::{Instant, sleep};

use super::{Result, Retention, Store, conditions::Conditions};

const DAY: u32 = 86_400;
const EVERY: Duration = Duration::from_secs(120);
/// A pass rests at least this many times as long as it took.
const REST: u32 = 19;
/// Longer than any row takes to become visible after its `stored_at`.
const IN_FLIGHT: Duration = Duration::from_secs(60);

/// Faults with no fingerprint are alike only in their kind and severity.
pub(super) const GROUP_KEY: &str = "if(fingerprint = '', concat(kind, '/', severity), fingerprint) AS group_key";
/// The columns of `fault_day_groups` but the key, the days' and the nodes', from faults grouped by that key.
pub(super) const GROUP_COLUMNS: &str = "argMax(id, time) AS latest_id, max(time) AS latest_time,
    min(time) AS first_seen, max(last_time) AS last_seen, count() AS faults,
    groupUniqArrayIf(20)(driver_version, driver_version != '') AS driver_versions";

/// The days of a period that need not be read fault by fault, each with its `made_at`. Oldest first.
#[derive(Default)]
pub(super) struct RolledUp(Vec<(u32, u32)>);

impl RolledUp {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In SQL, their rows of either table.
    pub fn rows(&self) -> String {
        let (days, made): (Vec<u32>, Vec<u32>) = self.0.iter().copied().unzip();
        format!("toUInt32(made_at) >= transform(toUInt32(day), {days:?}, {made:?}, toUInt32({}))", u32::MAX)
    }

    /// Narrows a search of faults to the other days.
    pub fn exclude(&self, conditions: Conditions) -> Conditions {
        self.0.chunk_by(|a, b| a.0 + DAY == b.0).fold(conditions, |conditions, run| {
            let (start, end) = (run[0].0, run[run.len() - 1].0 + DAY);
            conditions.and(format!("(time < toDateTime({start}) OR time >= toDateTime({end}))"), [])
        })
    }
}

impl Store {
    /// None unless the filter is only a period.
    pub(super) async fn rolled_up(&self, filter: &FaultFilter) -> Result<RolledUp> {
        let FaultFilter { since, until, .. } = *filter;
        let complete_at = self.rolled_up_at.load(Ordering::Relaxed);
        let day = Duration::from_secs(DAY.into());
        let is_long = until.unwrap_or_else(Time::now).since(since.unwrap_or_default()) > 2 * day;
        if complete_at == 0 || !is_long || *filter != (FaultFilter { since, until, ..Default::default() }) {
            return Ok(RolledUp::default());
        }
        let whole = Conditions::default().during("day", since, until.map(|until| until - day));
        let sql = format!(
            "SELECT day, made_at FROM fault_days FINAL WHERE {whole} AND expires_at > now() + {}
            AND day GLOBAL NOT IN ({}) ORDER BY day",
            IN_FLIGHT.as_secs(),
            days_changed_since(complete_at)
        );
        Ok(RolledUp(whole.bind(self.client().query(&sql)).fetch_all().await?))
    }

    pub async fn keep_rolled_up(self, retention: Retention) {
        loop {
            let started = Instant::now();
            match self.roll_up(retention.fault_days()).await {
                Ok(days) => tracing::debug!("rolled up the faults of {days} days"),
                Err(error) => tracing::debug!("cannot roll up faults, so queries read them all: {error}"),
            }
            sleep(EVERY.max(started.elapsed() * REST)).await;
        }
    }

    /// Rolls up the days that have changed, and says how many there were.
    async fn roll_up(&self, kept_days: u16) -> Result<usize> {
        // Under another retention, every day has another expiry.
        let (edition, client) = (format!("fault_days/{kept_days}"), self.client());
        let sql = "SELECT max(complete_at) FROM checkpoints WHERE edition = ?";
        let complete_at: u32 = client.query(sql).bind(&edition).fetch_one().await?;
        self.rolled_up_at.store(complete_at, Ordering::Relaxed);
        let made_at = self.seconds_ago(IN_FLIGHT).await?;
        let mut days = BTreeSet::from_iter(client.query(&days_changed_since(complete_at)).fetch_all::<u32>().await?);
        if complete_at == 0 {
            days.extend(client.query("SELECT day FROM fault_days").fetch_all::<u32>().await?);
        }
        // A shard must not roll up its own share of a day.
        let client = client.with_setting("parallel_distributed_insert_select", "0").with_setting("max_threads", "1");
        let client = client.with_setting("max_execution_time", "0");
        for day in &days {
            let faults = format!("faults FINAL WHERE time >= toDateTime({day}) AND time < toDateTime({day}) + {DAY}");
            let groups = format!(
                "INSERT INTO fault_day_groups
                (group_key, latest_id, latest_time, first_seen, last_seen, faults, driver_versions, node_hashes, day, made_at)
                SELECT {GROUP_KEY}, {GROUP_COLUMNS}, groupUniqArrayIf(cityHash64(node), node != ''), {day}, {made_at}
                FROM {faults} GROUP BY group_key"
            );
            let counts = format!(
                "INSERT INTO fault_days (day, made_at, expires_at, counts)
                SELECT {day}, {made_at}, min(oldest) + toIntervalDay({kept_days}), groupArray((hour, kind, total))
                FROM (
                    SELECT toStartOfHour(time) AS hour, kind, count() AS total, min(stored_at) AS oldest
                    FROM {faults} GROUP BY hour, kind
                )"
            );
            // The day's row is last, as it retires the groups that are older.
            client.query(&groups).execute().await?;
            client.query(&counts).execute().await?;
        }
        if !days.is_empty() {
            let sql = "INSERT INTO checkpoints (edition, complete_at) VALUES (?, ?)";
            client.query(sql).bind(&edition).bind(made_at).execute().await?;
            self.rolled_up_at.store(made_at, Ordering::Relaxed);
        }
        Ok(days.len())
    }
}

/// The rows that hide a moved fault count too.
fn days_changed_since(stored_at: u32) -> String {
    format!("SELECT DISTINCT toStartOfDay(time) FROM faults WHERE stored_at >= toDateTime({stored_at})")
}
