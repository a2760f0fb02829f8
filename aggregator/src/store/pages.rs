//! Reads a table of any size in the order of a key, by one short query for each page.
//!
//! ClickHouse breaks off a result that is not read for 30 seconds, as do the proxies before it. So a page is taken
//! whole, and no query is open while the reader is slow.

use clickhouse::{RowOwned, RowRead};
use faultline_proto::Time;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::store::{Result, Store, conditions::Conditions};

const PAGE_BYTES: u64 = 8 << 20;
/// Rows differ a thousandfold in size, so a page's length follows from the last one's.
const FIRST_PAGE_ROWS: usize = 1024;
const MOST_PAGE_ROWS: usize = 32_768;

pub trait PagedRow: RowOwned + RowRead + Send + 'static {
    /// Its value of each part of the key, as ClickHouse would print it.
    fn place(&self) -> Vec<String>;
}

/// A time as part of [`PagedRow::place`].
pub fn time_text(time: Time) -> String {
    time.timestamp().strftime("%F %T%.f").to_string()
}

#[derive(Clone)]
pub struct Paged {
    pub columns: String,
    /// A query with no WHERE.
    pub source: String,
    pub conditions: Conditions,
    /// No two rows may be equal in all of these.
    pub key: &'static [&'static str],
}

/// Where a page starts, and how many rows to ask for.
struct Next(Option<Vec<String>>, usize);

impl Store {
    pub(in crate::store) fn paged<R: PagedRow>(&self, query: Paged) -> BoxStream<'static, Result<R>> {
        let store = self.clone();
        let pages = fetched_ahead(Next(None, FIRST_PAGE_ROWS), move |next| page(store.clone(), query.clone(), next));
        pages.map_ok(|rows| stream::iter(rows).map(Ok)).try_flatten().boxed()
    }
}

/// Pages, of which the next is fetched while one is being read. `fetch` gives one, and where the next starts.
pub fn fetched_ahead<Start, Page: Send + 'static, Fetching>(
    first: Start,
    fetch: impl Fn(Start) -> Fetching + Send + 'static,
) -> BoxStream<'static, Result<Page>>
where
    Start: Send + 'static,
    Fetching: Future<Output = Result<(Page, Option<Start>)>> + Send + 'static,
{
    let fetch = move |start| AbortOnDropHandle::new(tokio::spawn(fetch(start)));
    let pages = stream::try_unfold((Some(fetch(first)), fetch), |(fetching, fetch)| async move {
        let Some(fetching) = fetching else { return Ok(None) };
        let (page, next) = crate::tasks::joined(fetching).await?;
        Ok(Some((page, (next.map(&fetch), fetch))))
    });
    pages.boxed()
}

async fn page<R: PagedRow>(store: Store, query: Paged, Next(after, limit): Next) -> Result<(Vec<R>, Option<Next>)> {
    let Paged { columns, source, mut conditions, key } = query;
    if let Some(place) = after {
        conditions = conditions.after(key, &place);
    }
    let sql = format!("SELECT {columns} FROM ({source} WHERE {conditions}) ORDER BY {} LIMIT {limit}", key.join(", "));
    // A page of a table that is in another order sorts all of it. Small blocks bound the memory for large rows.
    let client = store.client().with_setting("max_execution_time", "0").with_setting("max_block_size", "4096");
    let mut cursor = conditions.bind(client.query(&sql)).fetch::<R>()?;
    let mut rows = Vec::new();
    while let Some(row) = cursor.next().await? {
        rows.push(row);
        if cursor.decoded_bytes() > 2 * PAGE_BYTES {
            break;
        }
    }
    let bytes = cursor.decoded_bytes().max(1);
    let is_last = rows.len() < limit && bytes <= 2 * PAGE_BYTES;
    let fitting = (rows.len() as u64 * PAGE_BYTES / bytes) as usize;
    let next = rows.last().filter(|_| !is_last).map(|row| Next(Some(row.place()), fitting.clamp(1, MOST_PAGE_ROWS)));
    Ok((rows, next))
}
