//! All SQL. Every write can be repeated without harm, because a timeout leaves its outcome unknown.

mod alerts;
mod attempt_row;
mod attempts;
mod boards;
mod changes;
mod checkpoints;
mod conditions;
mod connection;
mod damage;
pub mod deliveries;
mod endings;
mod error;
mod fault_row;
mod fault_writes;
mod faults;
mod history;
mod incidents;
mod jobs;
mod layout;
mod mutes;
mod nodes;
mod outline;
mod pages;
mod peers;
mod report;
mod rollups;
mod samples;
mod schema;
mod servers;
mod totals;
mod verdict;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering},
    },
    time::Duration,
};

use clickhouse::{Client, Row};
use faultline_proto::Time;
use futures_util::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;

pub use self::{
    attempt_row::AttemptRow,
    attempts::AttemptPosition,
    changes::{StoreTime, StoredChanges},
    checkpoints::SavedCheckpoint,
    connection::Login,
    damage::DamagedPart,
    error::{Error, Result},
    faults::PagePosition,
    history::{Detail, Scope},
    layout::{Cluster, is_plain_name},
    nodes::Heartbeat,
    peers::{PeerNews, PeerPosition},
    report::InterruptionCount,
    samples::Resolution,
    schema::Retention,
};

/// How long ClickHouse may work on one query.
pub const QUERY_TIME: Duration = Duration::from_secs(30);
const INSERT_TIME: Duration = Duration::from_secs(20);

/// The end of ClickHouse's `DateTime`, early in 2106.
pub const LATEST_TIME: Time = Time::from_seconds(u32::MAX as i64);

/// In SQL, a time that is bound as [`micros`].
const TIME: &str = "fromUnixTimestamp64Micro(toInt64(?))";

#[derive(Clone)]
pub struct Store {
    /// It changes when the embedded engine restarts on another port.
    client: watch::Receiver<Client>,
    /// Tells this process's rows from those of other aggregators.
    writer: u64,
    inserts: Arc<AtomicU64>,
    /// Whether other aggregators can be writing too.
    is_shared: bool,
    /// Whether a write waits for most of its shard's replicas. Known once the store is migrated.
    has_quorum: Arc<AtomicBool>,
    /// The rollups reflect all that was stored before this second. Zero is unknown.
    rolled_up_at: Arc<AtomicU32>,
}

impl Store {
    /// The embedded engine, which has no other writer.
    pub fn private(client: watch::Receiver<Client>) -> Self {
        Self {
            client,
            writer: fastrand::u64(..),
            inserts: Arc::default(),
            is_shared: false,
            has_quorum: Arc::default(),
            rolled_up_at: Arc::default(),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    fn client(&self) -> Client {
        self.client.borrow().clone()
    }

    /// The `writer` and `sequence` of an insert's rows, by which other aggregators follow this one.
    fn next_origin(&self) -> (u64, u64) {
        (self.writer, self.inserts.fetch_add(1, Ordering::Relaxed))
    }

    pub async fn ping(&self) -> Result<()> {
        Ok(tokio::time::timeout(INSERT_TIME, self.client().query("SELECT 1").execute()).await??)
    }

    /// Ends once the rows are durable. Each is made only as it is sent.
    fn insert<'s, R>(
        &'s self,
        table: &'s str,
        rows: impl IntoIterator<Item = R, IntoIter: Send + 's>,
    ) -> BoxFuture<'s, Result<()>>
    where
        R: for<'a> Row<Value<'a> = R> + Serialize + Send + Sync + 's,
    {
        let mut rows = rows.into_iter().peekable();
        let write = async move {
            if rows.peek().is_none() {
                return Ok(());
            }
            let mut client = self.client();
            if self.has_quorum.load(Ordering::Relaxed) {
                client.set_setting("insert_quorum", "auto");
            }
            let mut insert = client.insert::<R>(table).await?;
            for row in rows {
                insert.write(&row).await?;
            }
            insert.end().await
        };
        Box::pin(async { Ok(tokio::time::timeout(INSERT_TIME, write).await??) })
    }
}

impl From<Client> for Store {
    fn from(client: Client) -> Self {
        Self { is_shared: true, ..Self::private(watch::channel(client).1) }
    }
}

/// A time as a `DateTime64(6)`, within what every time column can hold.
fn micros(time: Time) -> i64 {
    time.micros().clamp(0, LATEST_TIME.micros())
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the API's types have only strings as keys")
}

fn from_json<T: DeserializeOwned>(body: &str) -> Result<T> {
    Ok(serde_json::from_str(body)?)
}
