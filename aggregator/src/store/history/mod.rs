//! The history that alerts follow from, as one stream in time order.

mod export;
mod faults;
mod tables;

use faultline_model::Trust;
use faultline_proto::{Event, Kind, Source, Time};
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use self::tables::NODE_HISTORY;
use super::{Result, Store, conditions::Conditions};

type Events = BoxStream<'static, Result<Event>>;

/// How much of each fault to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Whole,
    /// Without `excerpt` and `frames`.
    Brief,
    /// Without `excerpt`, `frames`, `occurrences`, `advice` and `path`.
    Slim,
}

/// Which faults to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    /// Without what was only printed. Nodes' needs follow from the rest alone.
    Nodes,
}

/// In SQL, the sources that can give a node's own word. A row that hides a moved fault has the empty one.
fn is_of_a_node() -> String {
    let sources = Source::ALL.iter().chain([&Source::Unspecified]);
    let sources = sources.filter(|source| Trust::of(**source, Kind::Other, false).is_the_nodes());
    format!("source IN ('{}')", sources.map(|source| source.name()).collect::<Vec<_>>().join("', '"))
}

impl Detail {
    pub(super) fn faults(self) -> &'static str {
        match self {
            Self::Whole => "SELECT * FROM faults FINAL",
            Self::Brief => "SELECT * REPLACE ('' AS excerpt, '' AS frames) FROM faults FINAL",
            Self::Slim => {
                "SELECT * REPLACE ('' AS excerpt, '' AS frames, '' AS occurrences, '' AS advice, '' AS path) FROM faults FINAL"
            }
        }
    }
}

impl Store {
    /// About how many faults there are from a time on, in all and in [`Scope::Nodes`].
    pub async fn history_length(&self, since: Time) -> Result<(u64, u64)> {
        let period = Conditions::default().during("time", Some(since), None);
        let sql = format!("SELECT count(), countIf({}) FROM faults WHERE {period}", is_of_a_node());
        Ok(period.bind(self.client().query(&sql)).fetch_one().await?)
    }

    /// Events from `since` and before `until`, oldest first, with a node's line before its faults of the same instant.
    /// Each node's latest earlier event of each type comes first, under its own time.
    /// No query is open while the reader is slow.
    pub fn history(&self, since: Option<Time>, until: Option<Time>, detail: Detail, scope: Scope) -> Events {
        let store = self.clone();
        let earlier = async move {
            let events = if since.is_some() { store.latest_node_events(&[], since).await? } else { Vec::new() };
            Result::<_>::Ok(stream::iter(events).map(Ok))
        };
        let faults = self.faults_in_order(since, until, detail, scope);
        stream::once(earlier).try_flatten().chain(merged(NODE_HISTORY.events(self, since, until), faults)).boxed()
    }
}

/// Two streams in time order as one. An error comes at once, and a tie goes to the first.
fn merged(first: Events, second: Events) -> Events {
    let (mut streams, mut heads) = ([first.fuse(), second.fuse()], [None, None]);
    let merged = stream::poll_fn(move |context| {
        for (stream, head) in streams.iter_mut().zip(&mut heads).filter(|(_, head)| head.is_none()) {
            *head = std::task::ready!(stream.poll_next_unpin(context));
        }
        let time = |head: &&mut Option<Result<Event>>| Some(head.as_ref()?.as_ref().ok()?.at());
        heads.iter_mut().filter(|head| head.is_some()).min_by_key(time).and_then(Option::take).into()
    });
    merged.boxed()
}
