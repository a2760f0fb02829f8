//! Every decision about alerts and their messages. It does no I/O, and is told the time.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    mem,
    sync::Arc,
    time::Duration,
};

use faultline_proto::{Alert, AlertStatus, Time};

use super::{
    delivery_log::{Interest, RECENT},
    filter::Mutes,
    outbox::Outbox,
    pace::Wait,
    payload::Message,
    receiver::{Failure, Receiver},
};
use crate::store::deliveries::DeliveryRecord;

/// History comes in pieces, and the next piece may end an alert that fires after this one.
const AWAIT_MORE_HISTORY: Duration = Duration::from_secs(3);

/// An alert's id, and when it began.
type EpisodeKey = (String, Option<Time>);

#[derive(Default)]
pub(super) struct Dispatcher {
    /// Each alert's latest episode.
    alerts: HashMap<String, Alert>,
    earlier: BTreeMap<EpisodeKey, Alert>,
    unsaved_alerts: HashMap<String, Alert>,
    unsaved_earlier: BTreeMap<EpisodeKey, Alert>,
    /// The stored alerts may be out of date until the rules have spoken.
    has_heard_rules: bool,
    /// Alerts that began long ago and have only just appeared.
    doubted: HashMap<String, Wait>,
    imports_under_way: usize,
    after_import: Wait,
    pub mutes: Mutes,
    receivers: Vec<Arc<Receiver>>,
    /// By name. An outbox outlives its receiver, which may be configured again.
    outboxes: BTreeMap<String, Outbox>,
}

/// What the store has yet to see.
#[derive(Default)]
pub(super) struct Unsaved {
    pub alerts: Vec<Alert>,
    /// Episodes that another has followed.
    pub earlier: Vec<Alert>,
    pub records: Vec<DeliveryRecord>,
}

impl Dispatcher {
    /// Takes the stored firing alerts, and the stored records oldest first.
    pub fn restore(alerts: Vec<Alert>, records: Vec<DeliveryRecord>) -> Self {
        let alerts = alerts.into_iter().map(|alert| (alert.id.clone(), alert)).collect();
        let mut dispatcher = Self { alerts, ..Self::default() };
        for record in records {
            dispatcher.outbox(&record.receiver).log.restore(record);
        }
        dispatcher
    }

    fn outbox(&mut self, name: &str) -> &mut Outbox {
        self.outboxes.entry(name.to_owned()).or_insert_with(|| Outbox::new(name))
    }

    pub fn receivers(&self) -> &[Arc<Receiver>] {
        &self.receivers
    }

    pub fn set_receivers(&mut self, receivers: Vec<Arc<Receiver>>) {
        for receiver in &receivers {
            self.outbox(&receiver.name).reset();
        }
        self.receivers = receivers;
    }

    /// Takes every episode that the rules know. Returns the alerts that have begun or ceased to fire.
    pub fn publish(&mut self, mut alerts: Vec<Alert>, now: Time) -> Vec<Alert> {
        self.has_heard_rules = true;
        alerts.sort_by_key(|alert| Reverse((alert.is_firing(), alert.starts_at)));
        let mut seen = HashSet::new();
        let earlier = alerts.extract_if(.., |alert| !seen.insert(alert.id.clone())).collect();
        self.keep_earlier(earlier, now);
        let listed: HashSet<&str> = alerts.iter().map(|alert| alert.id.as_str()).collect();
        let unlisted = self.alerts.extract_if(|id, _| !listed.contains(id.as_str())).map(|(_, alert)| alert);
        let withdrawn: Vec<Alert> = unlisted.filter(Alert::is_firing).collect();
        let mut turned: Vec<Alert> = withdrawn.into_iter().map(|alert| ended(alert, now)).collect();
        self.unsaved_alerts.extend(turned.iter().map(|alert| (alert.id.clone(), alert.clone())));
        alerts.retain(|alert| self.alerts.get(&alert.id) != Some(alert));
        for alert in alerts {
            if self.alerts.get(&alert.id).is_some_and(Alert::is_firing) != alert.is_firing() {
                turned.push(alert.clone());
                if alert.is_firing() && is_old(&alert, now) {
                    self.doubted.insert(alert.id.clone(), Wait::new(now, AWAIT_MORE_HISTORY));
                }
            }
            self.unsaved_alerts.insert(alert.id.clone(), alert.clone());
            self.alerts.insert(alert.id.clone(), alert);
        }
        turned
    }

    fn keep_earlier(&mut self, episodes: Vec<Alert>, now: Time) {
        let known = mem::take(&mut self.earlier);
        for episode in episodes.into_iter().rev() {
            let key = (episode.id.clone(), episode.starts_at);
            if known.get(&key) != Some(&episode) {
                self.outboxes.values_mut().for_each(|outbox| outbox.log.end_episode(&episode, now));
                self.unsaved_earlier.insert(key.clone(), episode.clone());
            }
            self.earlier.insert(key, episode);
        }
    }

    /// The episodes of an alert that are known here, which the store may not have yet.
    pub fn episodes(&self, id: &str) -> Vec<Alert> {
        let latest = self.alerts.get(id).filter(|_| self.has_heard_rules).or(self.unsaved_alerts.get(id));
        let earlier = self.earlier.range((id.to_owned(), None)..).map(|(_, episode)| episode);
        latest.into_iter().chain(earlier.take_while(|episode| episode.id == id)).cloned().collect()
    }

    /// Queues alerts that have no end for the receivers that ask for them.
    pub fn send_once(&mut self, alerts: &[Alert], now: Time) {
        for receiver in &self.receivers {
            let Some(outbox) = self.outboxes.get_mut(&receiver.name) else { continue };
            alerts
                .iter()
                .for_each(|alert| outbox.log.send_once(alert, interest(receiver, alert, &self.mutes, now), now));
        }
    }

    pub fn begin_import(&mut self) {
        self.imports_under_way += 1;
    }

    pub fn end_import(&mut self, now: Time) {
        self.imports_under_way -= 1;
        self.after_import = Wait::new(now, AWAIT_MORE_HISTORY);
    }

    /// Queues what each receiver is owed.
    pub fn reconcile(&mut self, now: Time) {
        if !self.has_heard_rules {
            return;
        }
        self.doubted.retain(|_, wait| wait.lasts_at(now));
        let is_importing = self.imports_under_way > 0 || self.after_import.lasts_at(now);
        for receiver in &self.receivers {
            let Some(outbox) = self.outboxes.get_mut(&receiver.name) else { continue };
            let open = outbox.log.open_records().map(|record| &record.alert);
            let unknown = open.filter(|alert| !self.alerts.contains_key(&alert.id));
            let withdrawn: Vec<Alert> = unknown.map(|alert| ended(alert.clone(), now)).collect();
            for alert in self.alerts.values().chain(&withdrawn) {
                let in_doubt = self.doubted.contains_key(&alert.id) || (is_importing && is_old(alert, now));
                let interest = if in_doubt { Interest::Unwanted } else { interest(receiver, alert, &self.mutes, now) };
                if interest == Interest::Muted && !outbox.is_sending(&alert.id) {
                    outbox.log.withhold(&alert.id);
                }
                outbox.log.reconcile(alert, interest, receiver.format, now);
            }
        }
    }

    /// Returns how many records each receiver's delivery log gave up on.
    pub fn tidy(&mut self, now: Time) -> Vec<(String, usize)> {
        let counts = self.outboxes.iter_mut().map(|(name, outbox)| (name.clone(), outbox.log.tidy(now)));
        counts.filter(|(_, count)| *count > 0).collect()
    }

    /// The message that this receiver should get now. [`Self::finish`] must follow.
    pub fn begin(&mut self, name: &str, now: Time) -> Option<(Arc<Receiver>, Message)> {
        let receiver = self.receivers.iter().find(|receiver| receiver.name == name)?;
        let message = self.outboxes.get_mut(name)?.begin(receiver.format, &self.alerts, now)?;
        Some((receiver.clone(), message))
    }

    /// Returns how many records it gave up on.
    pub fn finish(&mut self, receiver: &Receiver, failure: Option<&Failure>, now: Time) -> usize {
        self.outbox(&receiver.name).finish(receiver.format, failure, now)
    }

    pub fn is_failing(&self, name: &str) -> bool {
        self.outboxes.get(name).is_some_and(Outbox::is_failing)
    }

    pub fn pending(&self, name: &str) -> usize {
        self.outboxes.get(name).map_or(0, |outbox| outbox.log.pending().count())
    }

    /// How much waits for each receiver. Nothing waits for one that is no longer configured.
    pub fn backlogs(&self) -> impl Iterator<Item = (&str, usize)> {
        let is_configured = |name: &str| self.receivers.iter().any(|receiver| receiver.name == name);
        self.outboxes.keys().map(move |name| (name.as_str(), if is_configured(name) { self.pending(name) } else { 0 }))
    }

    pub fn firing(&self) -> impl Iterator<Item = &Alert> {
        self.alerts.values().filter(|alert| alert.is_firing())
    }

    pub fn take_unsaved(&mut self) -> Unsaved {
        Unsaved {
            alerts: mem::take(&mut self.unsaved_alerts).into_values().collect(),
            earlier: mem::take(&mut self.unsaved_earlier).into_values().collect(),
            records: self.outboxes.values_mut().flat_map(|outbox| outbox.log.take_unsaved()).collect(),
        }
    }

    /// Takes back what could not be stored, except where it has changed since.
    pub fn keep_unsaved(&mut self, unsaved: Unsaved) {
        for alert in unsaved.alerts {
            self.unsaved_alerts.entry(alert.id.clone()).or_insert(alert);
        }
        for episode in unsaved.earlier {
            self.unsaved_earlier.entry((episode.id.clone(), episode.starts_at)).or_insert(episode);
        }
        for record in unsaved.records {
            self.outbox(&record.receiver).log.keep_unsaved(record);
        }
    }
}

fn interest(receiver: &Receiver, alert: &Alert, mutes: &Mutes, now: Time) -> Interest {
    if !receiver.filter.admits(alert) {
        Interest::Unwanted
    } else if mutes.of(alert, now).next().is_some() {
        Interest::Muted
    } else {
        Interest::Wanted
    }
}

fn is_old(alert: &Alert, now: Time) -> bool {
    alert.starts_at <= Some(now - RECENT)
}

fn ended(alert: Alert, now: Time) -> Alert {
    Alert { status: AlertStatus::Resolved.into(), ends_at: Some(now).max(alert.starts_at), ..alert }
}

#[cfg(test)]
mod tests;
