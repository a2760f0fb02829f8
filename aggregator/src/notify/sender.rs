//! The tasks that carry out what the dispatcher decides.

use std::{mem, sync::Arc, time::Duration};

use faultline_proto::Time;
use tokio::time::{sleep, timeout};

use super::{Shared, dispatcher::Unsaved, payload::Message, receiver::Receiver};

/// How often the dispatcher is looked at for mutes and waits that have run out.
const TICK: Duration = Duration::from_secs(1);
/// The same for a receiver with messages waiting.
const BUSY_TICK: Duration = Duration::from_millis(50);
/// How long a request may still take at shutdown. One that is cut off is sent again after the restart.
const GRACE: Duration = Duration::from_secs(3);
/// ClickHouse dislikes a rapid run of small inserts.
const SAVE_SPACING: Duration = Duration::from_millis(100);
const SAVE_RETRY: Duration = Duration::from_secs(2);
/// How soon a mute that was made on another aggregator applies here.
const MUTE_REFRESH: Duration = Duration::from_secs(10);

/// Serves one receiver, so that no other waits for it.
pub(super) async fn deliver(shared: Arc<Shared>, name: String) {
    let (stopping, mut changed) = (shared.tasks.stopping(), shared.changed.subscribe());
    while !stopping.is_cancelled() {
        changed.mark_unchanged();
        let next = shared.dispatcher().begin(&name, Time::now());
        if let Some((receiver, message)) = next {
            tokio::select! {
                () = attempt(&shared, &receiver, &message) => {}
                () = async { stopping.cancelled().await; sleep(GRACE).await } => {}
            }
        } else {
            let tick = if shared.dispatcher().pending(&name) > 0 { BUSY_TICK } else { TICK };
            stopping.run_until_cancelled(timeout(tick, changed.changed())).await;
        }
    }
    save_at_shutdown(&shared).await;
}

async fn attempt(shared: &Shared, receiver: &Receiver, message: &Message) {
    let failure = receiver.send(message, &shared.dashboard_url).await.err();
    let (name, mut dispatcher) = (&receiver.name, shared.dispatcher());
    let was_failing = dispatcher.is_failing(name);
    let dropped = dispatcher.finish(receiver, failure.as_ref(), Time::now());
    match &failure {
        Some(failure) if dropped > 0 => {
            tracing::error!("receiver {name} refused a message, which is dropped: {}", failure.reason);
            shared.metrics.abandon(name, dropped);
        }
        Some(failure) if !was_failing => {
            tracing::warn!("receiver {name} is failing, and will be tried again: {}", failure.reason);
        }
        None if was_failing => tracing::info!("receiver {name} works again"),
        _ => {}
    }
    shared.metrics.attempt(name, failure.as_ref());
    shared.changed.send_replace(());
}

pub(super) async fn keep_time(shared: Arc<Shared>) {
    loop {
        sleep(TICK).await;
        for (name, count) in shared.update(|dispatcher, now| dispatcher.tidy(now)) {
            tracing::error!("gave up on {count} of the notices for receiver {name}");
            shared.metrics.abandon(&name, count);
        }
    }
}

pub(super) async fn follow_mutes(shared: Arc<Shared>) {
    loop {
        sleep(MUTE_REFRESH).await;
        let _turn = shared.muting.lock().await;
        match shared.store.mutes(Time::now()).await {
            Ok(mutes) => shared.dispatcher().mutes.replace(mutes),
            Err(error) => tracing::debug!("cannot read the mutes, so the known ones stay: {error:#}"),
        }
    }
}

pub(super) async fn keep_saving(shared: Arc<Shared>) {
    let (stopping, mut changed) = (shared.tasks.stopping(), shared.changed.subscribe());
    let mut was_failing = false;
    while stopping.run_until_cancelled(changed.changed()).await.is_some() {
        let error = save(&shared).await.err();
        if let Some(error) = error.as_ref().filter(|_| !was_failing) {
            tracing::warn!("cannot store alerts and deliveries yet: {error:#}");
        }
        was_failing = error.is_some();
        stopping.run_until_cancelled(sleep(if was_failing { SAVE_RETRY } else { SAVE_SPACING })).await;
    }
    save_at_shutdown(&shared).await;
}

async fn save_at_shutdown(shared: &Shared) {
    if let Err(error) = save(shared).await {
        tracing::warn!("cannot store the latest deliveries, so they may be repeated: {error:#}");
    }
}

/// Writes whatever the store has yet to see. What fails is kept for the next call.
pub(super) async fn save(shared: &Shared) -> anyhow::Result<()> {
    let _turn = shared.saving.lock().await;
    let unsaved = shared.dispatcher().take_unsaved();
    let mut taken = Taken { shared, unsaved };
    let Unsaved { alerts, earlier, records } = &taken.unsaved;
    tokio::try_join!(shared.store.put_alerts(alerts, earlier), shared.store.put_deliveries(records))?;
    drop(mem::take(&mut taken.unsaved));
    Ok(())
}

/// Hands back to the dispatcher what it still holds, since a save can be cancelled as well as fail.
struct Taken<'a> {
    shared: &'a Shared,
    unsaved: Unsaved,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.shared.dispatcher().keep_unsaved(mem::take(&mut self.unsaved));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::{
        notify::fixtures::{START, burst},
        store::{Login, Store},
    };

    #[tokio::test]
    async fn a_save_that_is_cancelled_loses_nothing() {
        let never_answers = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", never_answers.local_addr().unwrap());
        let login = Login { url, database: "db".into(), user: "user".into(), password: String::new() };
        let shared = Shared {
            store: Store::from(login.client(None).unwrap()),
            dashboard_url: String::new(),
            metrics: Default::default(),
            tasks: Default::default(),
            dispatcher: Default::default(),
            changed: tokio::sync::watch::Sender::new(()),
            served: Default::default(),
            saving: Default::default(),
            muting: Default::default(),
        };
        shared.dispatcher().publish(vec![burst("a")], START);
        assert!(save(&shared).now_or_never().is_none());
        assert_eq!(shared.dispatcher().take_unsaved().alerts, [burst("a")]);
    }
}
