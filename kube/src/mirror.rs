//! A copy of the little that matters of every object of one kind, kept current by a watch.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Error, Event},
};
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use crate::{ROUND, trouble::Trouble};

/// How soon a custom resource that is not installed is looked for again.
const NOT_INSTALLED: Duration = Duration::from_secs(5);

/// A namespace, and a uid.
type Key = (String, String);

pub struct Mirror<T>(Mutex<Objects<T>>);

pub struct Objects<T> {
    /// Whether a whole list has been read. Until then, an absence means nothing.
    pub is_listed: bool,
    present: BTreeMap<Key, T>,
    /// Deleted objects as last seen, until someone takes them.
    pub deleted: Vec<(String, T)>,
    /// The namespaces in which something has changed, until someone takes them.
    pub changed: BTreeSet<String>,
}

impl<T: PartialEq> Objects<T> {
    pub fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a T> {
        let from = self.present.range((namespace.to_owned(), String::new())..);
        from.take_while(move |((its, _), _)| its == namespace).map(|(_, object)| object)
    }

    fn put(&mut self, key: Key, object: T) {
        if self.present.get(&key) != Some(&object) {
            self.changed.insert(key.0.clone());
            self.present.insert(key, object);
        }
    }

    fn remove(&mut self, key: Key, last: Option<T>) {
        let known = self.present.remove(&key);
        if let Some(object) = last.or(known) {
            self.changed.insert(key.0.clone());
            self.deleted.push((key.0, object));
        }
    }

    fn replace(&mut self, listed: BTreeMap<Key, T>) {
        let missed = Vec::from_iter(self.present.keys().filter(|key| !listed.contains_key(key)).cloned());
        missed.into_iter().for_each(|key| self.remove(key, None));
        listed.into_iter().for_each(|(key, object)| self.put(key, object));
        self.is_listed = true;
    }
}

impl<T: PartialEq> Mirror<T> {
    pub fn new() -> Self {
        Self(Mutex::new(Objects { is_listed: false, present: [].into(), deleted: Vec::new(), changed: [].into() }))
    }

    pub fn lock(&self) -> MutexGuard<'_, Objects<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Never returns. A watch that has expired is followed by a new list, which shows what was missed.
    pub async fn follow<K>(&self, what: &str, api: Api<K>, keep: impl Fn(&K) -> Option<T>)
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let key = |object: &K| (object.namespace().unwrap_or_default(), object.uid().unwrap_or_default());
        let mut events = pin!(watcher::watcher(api, watcher::Config::default()));
        let (mut listed, mut trouble) = (BTreeMap::new(), Trouble::new(format!("watch {what}")));
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => listed.extend(keep(&object).map(|kept| (key(&object), kept))),
                Ok(Event::InitDone) => self.lock().replace(std::mem::take(&mut listed)),
                Ok(Event::Apply(object)) => keep(&object).into_iter().for_each(|it| self.lock().put(key(&object), it)),
                Ok(Event::Delete(object)) => self.lock().remove(key(&object), keep(&object)),
                Err(Error::WatchError(status)) if status.code == 410 => tracing::info!("listing {what} again"),
                Err(
                    Error::InitialListFailed(kube::Error::Api(status))
                    | Error::WatchStartFailed(kube::Error::Api(status)),
                ) if status.code == 404 => {
                    self.lock().replace(BTreeMap::new());
                    sleep(NOT_INSTALLED).await;
                }
                Err(error) => {
                    trouble.note::<()>(Err(error.into()));
                    sleep(ROUND).await;
                }
            }
        }
    }
}
