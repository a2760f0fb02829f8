//! The tables whose rows hold an event as JSON, in the column `body`.

use clickhouse::Row;
use faultline_proto::{Event, Time};
use futures_util::{StreamExt, stream::BoxStream};
use serde::Deserialize;

use crate::store::pages::{Paged, PagedRow};
use crate::store::{Result, Store, conditions::Conditions, from_json};

pub struct Table {
    name: &'static str,
    /// The order of reading. No two rows may be equal in all of these, once FINAL has chosen.
    key: &'static [&'static str],
    /// When a row's event begins and ends.
    period: (&'static str, &'static str),
    event: fn(&str) -> Result<Event>,
}

/// In time order, with a node's line before all else of its instant.
pub const NODE_HISTORY: Table = Table {
    name: "node_history",
    key: &["time", "type != 'node'", "node", "digest"],
    period: ("time", "time"),
    event: from_json,
};

/// What an export holds beside the alert rules' history and the readings. Each is read in the order of its sorting key.
pub const ONLY_EXPORTED: &[Table] = &[
    Table {
        name: "mutes",
        key: &["id"],
        period: ("parseDateTime64BestEffortOrZero(JSONExtractString(body, 'starts_at'), 6, 'UTC')", "ends_at"),
        event: |body| from_json(body).map(Event::Mute),
    },
    Table {
        name: "job_nodes",
        key: &["job_id", "cluster", "attempt", "step", "container", "node", "first_seen"],
        period: ("first_seen", "last_seen"),
        event: |body| from_json(body).map(Event::Stay),
    },
    Table {
        name: "job_endings",
        key: &["job_id", "id"],
        period: ("time", "time"),
        event: |body| from_json(body).map(Event::Ending),
    },
];

#[derive(Row, Deserialize)]
struct BodyRow {
    place: Vec<String>,
    body: String,
}

impl PagedRow for BodyRow {
    fn place(&self) -> Vec<String> {
        self.place.clone()
    }
}

impl Table {
    /// The events that last into the period.
    pub fn events(&self, store: &Store, since: Option<Time>, until: Option<Time>) -> BoxStream<'static, Result<Event>> {
        let Self { name, key, period: (start, end), event } = *self;
        let place: Vec<_> = key.iter().map(|part| format!("CAST({part}, 'String')")).collect();
        let query = Paged {
            columns: format!("[{}] AS place, body", place.join(", ")),
            source: format!("SELECT * FROM {name} FINAL"),
            conditions: Conditions::default().during(end, since, None).during(start, None, until),
            key,
        };
        store.paged(query).map(move |row: Result<BodyRow>| event(&row?.body)).boxed()
    }
}
