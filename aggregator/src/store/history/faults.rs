//! A period's faults, in the order of time and id.

use std::time::Duration;

use faultline_proto::{Event, Time};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Detail, Events, Scope, is_of_a_node};
use crate::store::{
    Result, Store,
    conditions::Conditions,
    fault_row::FaultRow,
    pages::{Paged, PagedRow, fetched_ahead, time_text},
};

/// The rows of a span of time that is read at once.
const SPAN_ROWS: usize = 32_768;
const INSTANT: Duration = Duration::from_micros(1);

impl Store {
    /// ClickHouse takes four times as long over a sorted page as over an unsorted span of time. But a span's size
    /// is known only in rows, so only slim faults are read by spans.
    pub(super) fn faults_in_order(
        &self,
        since: Option<Time>,
        until: Option<Time>,
        detail: Detail,
        scope: Scope,
    ) -> Events {
        if detail != Detail::Slim {
            return self.fault_pages(since, until, detail, scope);
        }
        let store = self.clone();
        let spans = fetched_ahead(since.unwrap_or_default(), move |start| store.clone().span(start, until, scope));
        spans.try_flatten().boxed()
    }

    fn fault_pages(&self, since: Option<Time>, until: Option<Time>, detail: Detail, scope: Scope) -> Events {
        let rows = self.paged(Paged {
            columns: "?fields".into(),
            source: detail.faults().to_owned() + &prewhere(scope),
            conditions: Conditions::default().during("time", since, until),
            key: &["time", "id"],
        });
        rows.map(|row: Result<FaultRow>| row?.into_fault().map(Event::Fault)).boxed()
    }

    /// The faults of the span that starts here, and where the next one does.
    async fn span(self, start: Time, until: Option<Time>, scope: Scope) -> Result<(Events, Option<Time>)> {
        let (rest, prewhere) = (Conditions::default().during("time", Some(start), until), prewhere(scope));
        let sql = format!("SELECT time FROM faults{prewhere} WHERE {rest} ORDER BY time LIMIT 1 OFFSET {SPAN_ROWS}");
        let end = rest.bind(self.client().query(&sql)).fetch_optional::<i64>().await?.map(Time::from_micros);
        if end.is_some_and(|end| end <= start) {
            // This instant alone has more.
            let next = Some(start + INSTANT);
            return Ok((self.fault_pages(Some(start), next, Detail::Slim, scope), next));
        }
        let span = Conditions::default().during("time", Some(start), end.or(until));
        let sql = format!("SELECT ?fields FROM ({}{prewhere} WHERE {span})", Detail::Slim.faults());
        let (mut rows, mut faults) = (span.bind(self.client().query(&sql)).fetch::<FaultRow>()?, Vec::new());
        while let Some(row) = rows.next().await? {
            faults.push(Box::new(row.into_fault()?));
        }
        faults.sort_by(|one, other| (one.time, &one.id).cmp(&(other.time, &other.id)));
        Ok((stream::iter(faults).map(|fault| Ok(Event::Fault(*fault))).boxed(), end))
    }
}

fn prewhere(scope: Scope) -> String {
    match scope {
        Scope::All => String::new(),
        Scope::Nodes => format!(" PREWHERE {}", is_of_a_node()),
    }
}

impl PagedRow for FaultRow {
    fn place(&self) -> Vec<String> {
        let (time, id) = self.key();
        vec![time_text(Time::from_micros(time)), id]
    }
}
