//! All that another store needs in order to give the same answers.

use std::collections::HashSet;

use faultline_proto::{Event, Time};
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::{Detail, Scope, tables::ONLY_EXPORTED};
use crate::store::{Result, Store, conditions::Conditions, fault_row::Key, samples::Resolution};

impl Store {
    /// The alert rules' history, oldest first, and then each other sort of event.
    pub async fn export(
        &self,
        since: Option<Time>,
        until: Option<Time>,
        with_readings: bool,
    ) -> Result<BoxStream<'static, Result<Event>>> {
        let moved = self.faults_moved_from_now(since, until).await?;
        let store = self.clone();
        let tables = stream::iter(ONLY_EXPORTED).flat_map(move |table| table.events(&store, since, until));
        let store = self.clone();
        let resolutions = [Resolution::Hourly, Resolution::Each].into_iter().filter(move |_| with_readings);
        let readings = stream::iter(resolutions).flat_map(move |resolution| store.readings(resolution, since, until));
        Ok(self.history(since, until, Detail::Whole, Scope::All).chain(moved).chain(tables).chain(readings).boxed())
    }

    /// A revision can take a fault from a page that is yet to be read to one that has been. So this gives, once it
    /// is first polled, the faults that have moved since this call.
    async fn faults_moved_from_now(
        &self,
        since: Option<Time>,
        until: Option<Time>,
    ) -> Result<BoxStream<'static, Result<Event>>> {
        let (store, start) = (self.clone(), self.seconds_ago(crate::store::INSERT_TIME).await?);
        let earlier = self.moves_since(start).await?;
        let moved = async move {
            let moves = store.moves_since(start).await?;
            let ids: HashSet<&str> = moves.difference(&earlier).map(|(_, id)| id.as_str()).collect();
            let mut faults = Vec::new();
            for id in ids {
                faults.extend(store.fault(id).await?);
            }
            faults.retain(|fault| fault.time >= since && until.is_none_or(|until| fault.at() < until));
            Result::<_>::Ok(stream::iter(faults).map(|fault| Ok(Event::Fault(fault))))
        };
        Ok(stream::once(moved).try_flatten().boxed())
    }

    async fn moves_since(&self, stored_at: u32) -> Result<HashSet<Key>> {
        let moves = Conditions::default().and("is_moved AND stored_at >= toDateTime(?)", [stored_at.into()]);
        let sql = format!("SELECT time, id FROM faults WHERE {moves}");
        Ok(moves.bind(self.client().query(&sql)).fetch_all::<Key>().await?.into_iter().collect())
    }
}
