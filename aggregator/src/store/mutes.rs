//! Mutes.

use clickhouse::Row;
use faultline_proto::{Mute, Time};
use serde::Serialize;

use super::{Result, Store, TIME, from_json, micros, to_json};

#[derive(Row, Serialize)]
struct MuteRow {
    id: String,
    ends_at: i64,
    ended: u8,
    body: String,
}

impl Store {
    /// Stores a mute. One whose end has come replaces what is stored under its id.
    pub async fn put_mute(&self, mute: &Mute) -> Result<()> {
        self.put_mutes(std::slice::from_ref(mute)).await
    }

    pub async fn put_mutes(&self, mutes: &[Mute]) -> Result<()> {
        let rows = mutes.iter().map(|mute| {
            let ends_at = mute.ends_at.unwrap_or_default();
            let ended = u8::from(ends_at <= Time::now());
            MuteRow { id: mute.id.clone(), ends_at: micros(ends_at), ended, body: to_json(mute) }
        });
        self.insert("mutes", rows).await
    }

    /// The mutes in force, the soonest to end first.
    pub async fn mutes(&self, now: Time) -> Result<Vec<Mute>> {
        let sql = format!("SELECT body FROM mutes FINAL WHERE ended = 0 AND ends_at > {TIME} ORDER BY ends_at, id");
        let bodies: Vec<String> = self.client().query(&sql).bind(micros(now)).fetch_all().await?;
        bodies.iter().map(|body| from_json(body)).collect()
    }
}
