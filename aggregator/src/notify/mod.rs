//! Stores alerts, and delivers them to receivers.
//!
//! The [`dispatcher`] decides, and the tasks in [`sender`] act: one for each receiver, and one that writes to the store.
//! A message is sent without waiting for the store, and marked delivered afterwards. So an outage of ClickHouse
//! holds up no page, and a crash can repeat a message but cannot lose one: the alerts follow from history again.

mod config;
mod delivery_log;
mod dispatcher;
mod filter;
#[cfg(test)]
mod fixtures;
mod labels;
mod matcher;
mod metrics;
mod outbox;
mod pace;
mod payload;
mod receiver;
mod schedule;
mod sender;
mod setting;
mod signing;

use std::{collections::HashSet, sync::Arc};

use faultline_correlate::alert_types::{ALERT_TYPES, Course};
use faultline_proto::{Alert, AlertStatus, Delivery, DeliveryState, Mute, Severity, Time};
use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::registry::Registry;
use tokio::sync::watch;

pub use self::config::ReceiverConfig;
pub(crate) use self::{config::Receivers, filter::check_mute};
use self::{
    dispatcher::{Dispatcher, Unsaved},
    metrics::Metrics,
    payload::Message,
    receiver::Receiver,
};
use crate::{
    store::{self, Store, deliveries::DeliveryRecord},
    tasks::Tasks,
};

const TEST_ALERT: &str = "TestAlert";

#[derive(Clone)]
pub(crate) struct Notifier(Arc<Shared>);

struct Shared {
    store: Store,
    dashboard_url: String,
    metrics: Metrics,
    tasks: Tasks,
    dispatcher: Mutex<Dispatcher>,
    /// Signals that the dispatcher may have something to send or to store.
    changed: watch::Sender<()>,
    /// The receivers that have a task.
    served: Mutex<HashSet<String>>,
    /// Held while writing, so that an older state never lands after a newer one.
    saving: tokio::sync::Mutex<()>,
    /// Held while reading or changing the mutes, for the same reason.
    muting: tokio::sync::Mutex<()>,
}

impl Shared {
    fn dispatcher(&self) -> MutexGuard<'_, Dispatcher> {
        self.dispatcher.lock()
    }

    /// Changes the dispatcher, and queues what follows from that.
    fn update<T>(&self, change: impl FnOnce(&mut Dispatcher, Time) -> T) -> T {
        let (mut dispatcher, now) = (self.dispatcher(), Time::now());
        let result = change(&mut dispatcher, now);
        dispatcher.reconcile(now);
        self.metrics.survey(&dispatcher);
        self.changed.send_replace(());
        result
    }
}

impl Notifier {
    /// `dashboard_url` has no final slash. An alert's page is `/alerts/ID` under it.
    pub async fn start(
        store: Store,
        receivers: Receivers,
        dashboard_url: String,
        metrics: &mut Registry,
        tasks: &Tasks,
    ) -> anyhow::Result<Self> {
        let endless: Vec<&str> = ALERT_TYPES.iter().filter(|it| it.course == Course::Once).map(|it| it.name).collect();
        let records = store.live_deliveries(Time::now() - delivery_log::RECENT, &endless).await?;
        let mut dispatcher = Dispatcher::restore(store.firing_alerts().await?, records);
        dispatcher.mutes.replace(store.mutes(Time::now()).await?);
        let notifier = Self(Arc::new(Shared {
            store,
            dashboard_url,
            metrics: Metrics::register(metrics),
            tasks: tasks.clone(),
            dispatcher: Mutex::new(dispatcher),
            changed: watch::Sender::new(()),
            served: Mutex::default(),
            saving: tokio::sync::Mutex::default(),
            muting: tokio::sync::Mutex::default(),
        }));
        notifier.reload(receivers);
        tasks.spawn(sender::keep_saving(notifier.0.clone()));
        tasks.spawn_until_stopped(sender::keep_time(notifier.0.clone()));
        tasks.spawn_until_stopped(sender::follow_mutes(notifier.0.clone()));
        Ok(notifier)
    }

    /// Takes every alert that the rules know, with its earlier episodes, each time that any of them changes.
    /// It stores what differs, resolves a stored alert that is no longer among them, and sends what is owed.
    pub async fn publish(&self, alerts: Vec<Alert>) {
        for alert in self.0.update(|dispatcher, now| dispatcher.publish(alerts, now)) {
            let summary = faultline_proto::text::printable(&alert.summary);
            tracing::info!("alert {} {} is {}: {summary}", alert.name, alert.id, alert.status());
        }
        // If this fails, the task that saves tries again and says why.
        let _ = sender::save(&self.0).await;
    }

    /// Sends alerts that have no end, such as `JobFailed`, to the receivers that ask for them. Each id goes once,
    /// however often it is given. After an error, give them again.
    pub async fn announce(&self, mut alerts: Vec<Alert>) -> store::Result<()> {
        let receivers = self.0.dispatcher().receivers().to_vec();
        alerts.retain(|alert| receivers.iter().any(|receiver| receiver.filter.admits(alert)));
        if alerts.is_empty() {
            return Ok(());
        }
        let known = self.0.store.alerts_with_deliveries(alerts.iter().map(|alert| &*alert.id).collect()).await?;
        alerts.retain(|alert| !known.contains(&alert.id));
        alerts.iter_mut().for_each(|alert| alert.set_status(AlertStatus::Firing));
        self.0.update(|dispatcher, now| dispatcher.send_once(&alerts, now));
        Ok(())
    }

    /// An alert's episodes as far as they are known here. A message can outrun the store, and its link must work.
    pub fn episodes(&self, id: &str) -> Vec<Alert> {
        self.0.dispatcher().episodes(id)
    }

    pub fn firing(&self, name: &str) -> Vec<Alert> {
        self.0.dispatcher().firing().filter(|alert| alert.name == name).cloned().collect()
    }

    /// The mutes in force that hold this alert back.
    pub fn mutes_of(&self, alert: &Alert) -> Vec<Mute> {
        self.0.dispatcher().mutes.of(alert, Time::now()).cloned().collect()
    }

    pub fn reload(&self, Receivers(receivers): Receivers) {
        let mut served = self.0.served.lock();
        for receiver in receivers.iter().filter(|receiver| served.insert(receiver.name.clone())) {
            self.0.metrics.introduce(&receiver.name);
            self.0.tasks.spawn(sender::deliver(self.0.clone(), receiver.name.clone()));
        }
        self.0.update(|dispatcher, _| dispatcher.set_receivers(receivers));
    }

    /// While this is held and for a moment after, an alert that began long ago is not announced,
    /// since the history still to come may end it.
    pub fn importing(&self) -> Importing {
        self.0.dispatcher().begin_import();
        Importing(self.0.clone())
    }

    /// Stores a new or ended mute, and applies it at once.
    pub async fn put_mute(&self, mute: Mute) -> store::Result<()> {
        let _turn = self.0.muting.lock().await;
        self.0.store.put_mute(&mute).await?;
        self.0.update(|dispatcher, _| dispatcher.mutes.put(mute));
        Ok(())
    }

    pub fn receiver_names(&self) -> Vec<String> {
        self.0.dispatcher().receivers().iter().map(|receiver| receiver.name.clone()).collect()
    }

    /// Sends one test message to each of these receivers, past their filters and the mutes.
    pub async fn test(&self, names: &[String]) -> Vec<Delivery> {
        let mut receivers = self.0.dispatcher().receivers().to_vec();
        receivers.retain(|receiver| names.contains(&receiver.name));
        let alert = test_alert(Time::now());
        // The message links to the alert's page, so the alert is stored first, as one that is over.
        let over = Alert { status: AlertStatus::Resolved.into(), ends_at: alert.starts_at, ..alert.clone() };
        self.save(Unsaved { alerts: vec![over], ..Unsaved::default() }).await;
        let records = join_all(receivers.iter().map(|receiver| self.test_one(receiver, &alert))).await;
        let deliveries = records.iter().map(Delivery::from).collect();
        self.save(Unsaved { records, ..Unsaved::default() }).await;
        deliveries
    }

    async fn save(&self, unsaved: Unsaved) {
        self.0.update(|dispatcher, _| dispatcher.keep_unsaved(unsaved));
        let _ = sender::save(&self.0).await;
    }

    async fn test_one(&self, receiver: &Receiver, alert: &Alert) -> DeliveryRecord {
        let id = delivery_log::message_id([alert.id.as_str()]);
        let message = Message { id: id.clone(), news: vec![alert.clone()], ..Message::default() };
        let failure = receiver.send(&message, &self.0.dashboard_url).await.err();
        self.0.metrics.attempt(&receiver.name, failure.as_ref());
        DeliveryRecord {
            id,
            receiver: receiver.name.clone(),
            alert: alert.clone(),
            queued: alert.starts_at.unwrap_or_default(),
            state: if failure.is_some() { DeliveryState::Failed } else { DeliveryState::Delivered },
            attempts: 1,
            attempted: Some(Time::now()),
            error: failure.map(|failure| failure.reason).unwrap_or_default(),
            ..DeliveryRecord::default()
        }
    }
}

/// An import that is under way.
#[must_use]
pub(crate) struct Importing(Arc<Shared>);

impl Drop for Importing {
    fn drop(&mut self) {
        self.0.dispatcher().end_import(Time::now());
    }
}

fn test_alert(now: Time) -> Alert {
    Alert {
        id: format!("{:016x}", fastrand::u64(..)),
        name: TEST_ALERT.into(),
        status: AlertStatus::Firing.into(),
        severity: Severity::Info.into(),
        starts_at: Some(now),
        summary: "This is a test of Faultline's alert delivery. Nothing is wrong.".into(),
        ..Alert::default()
    }
}
