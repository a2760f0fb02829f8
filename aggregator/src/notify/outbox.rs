//! Turns one receiver's pending records into messages, one at a time.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use faultline_proto::{Alert, DeliveryState, Time};

use super::{
    delivery_log::{DeliveryLog, message_id},
    pace::{Pace, Wait},
    payload::{Format, Group, MOST_LISTED, Message},
    receiver::Failure,
    schedule::{Key, Schedule},
};
use crate::store::deliveries::DeliveryRecord;

const ALERTMANAGER_RENEWAL: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Outbox {
    pub log: DeliveryLog,
    pace: Pace,
    schedule: Schedule,
    sending: Option<Sending>,
    renewal: Wait,
    /// The alerts whose lease in Alertmanager is yet to be renewed in this round.
    to_renew: Vec<String>,
}

/// The message under way.
#[derive(Debug)]
struct Sending {
    began: Time,
    /// Each alert's record. A renewal has none.
    records: HashMap<String, String>,
    /// Its alerts could go in smaller messages.
    is_divisible: bool,
}

impl Outbox {
    pub fn new(receiver: &str) -> Self {
        Self {
            log: DeliveryLog::new(receiver),
            pace: Pace::default(),
            schedule: Schedule::default(),
            sending: None,
            renewal: Wait::default(),
            to_renew: Vec::new(),
        }
    }

    pub fn is_failing(&self) -> bool {
        self.pace.is_failing()
    }

    pub fn is_sending(&self, alert_id: &str) -> bool {
        self.sending.as_ref().is_some_and(|sending| sending.records.contains_key(alert_id))
    }

    /// Starts afresh with a receiver whose settings may have changed.
    pub fn reset(&mut self) {
        self.pace = Pace::default();
        self.log.retry_refused();
    }

    /// The message to send now, if any. [`Self::finish`] must follow.
    pub fn begin(&mut self, format: Format, present: &HashMap<String, Alert>, now: Time) -> Option<Message> {
        let Some((group, records)) = self.schedule.next(&self.log, format, &self.pace, now) else {
            return (format == Format::Alertmanager).then(|| self.renew(present, now)).flatten();
        };
        let message = Message {
            id: message_id(records.iter().map(|record| record.id.as_str())),
            news: records.iter().map(|record| record.alert.clone()).collect(),
            standing: self.standing(&group, &records, format),
            group,
        };
        let is_batch = format == Format::Alertmanager || matches!(message.group, Group::Digest(_));
        let records: HashMap<_, _> = records.iter().map(|it| (it.alert.id.clone(), it.id.clone())).collect();
        if let (Group::Digest(digest), true) = (&message.group, format.keeps_groups()) {
            records.keys().for_each(|alert_id| self.log.join_digest(alert_id, digest));
        }
        self.sending = Some(Sending { began: now, is_divisible: is_batch && records.len() > 1, records });
        Some(message)
    }

    /// The others of the group that were announced earlier and still fire.
    fn standing(&self, group: &Group, records: &[&DeliveryRecord], format: Format) -> Vec<Alert> {
        let keys: HashSet<Key> = match group {
            Group::Alert => return Vec::new(),
            Group::Digest(id) if format.keeps_groups() => [Key::Digest(id)].into(),
            _ => records.iter().map(|record| Key::of(record, format)).collect(),
        };
        let others = self.log.announced().filter(|record| keys.contains(&Key::of(record, format)));
        others.map(|record| record.alert.clone()).collect()
    }

    /// Sends what Alertmanager holds again, in today's words and under the labels that it knows.
    fn renew(&mut self, present: &HashMap<String, Alert>, now: Time) -> Option<Message> {
        if !self.pace.allows(1, now) {
            return None;
        }
        let announced = || self.log.announced().map(|record| &record.alert);
        if self.to_renew.is_empty() && !self.renewal.lasts_at(now) {
            self.renewal = Wait::new(now, ALERTMANAGER_RENEWAL);
            self.to_renew = announced().map(|alert| alert.id.clone()).collect();
        }
        let batch: HashSet<String> = self.to_renew.drain(self.to_renew.len().saturating_sub(MOST_LISTED)..).collect();
        let renewed = |told: &Alert| {
            let latest = present.get(&told.id).filter(|alert| alert.is_firing()).unwrap_or(told);
            Alert { severity: told.severity, labels: told.labels.clone(), starts_at: told.starts_at, ..latest.clone() }
        };
        let news: Vec<Alert> = announced().filter(|told| batch.contains(&told.id)).map(renewed).collect();
        let id = message_id([news.first()?.id.as_str(), &now.to_string()]);
        self.sending = Some(Sending { began: now, records: HashMap::new(), is_divisible: false });
        Some(Message { id, news, ..Message::default() })
    }

    /// Returns how many records it gave up on.
    pub fn finish(&mut self, format: Format, failure: Option<&Failure>, now: Time) -> usize {
        let Some(Sending { began, records, is_divisible }) = self.sending.take() else { return 0 };
        self.pace.record(failure, format, now.since(began), now);
        let state = match failure {
            None => DeliveryState::Delivered,
            Some(failure) if !failure.is_final => {
                // Alertmanager forgets its alerts when it restarts.
                (self.renewal, self.to_renew) = (Wait::default(), Vec::new());
                DeliveryState::Pending
            }
            Some(_) if is_divisible => {
                self.schedule.refused(records.len());
                DeliveryState::Pending
            }
            Some(_) => DeliveryState::Failed,
        };
        for (alert_id, id) in &records {
            self.log.amend(alert_id, id, |record| {
                record.attempts = record.attempts.saturating_add(1);
                record.attempted = Some(now);
                record.error = failure.map(|failure| failure.reason.clone()).unwrap_or_default();
                if state != DeliveryState::Pending {
                    record.state = state;
                }
                if state == DeliveryState::Delivered {
                    self.schedule.delivered(&record.alert, now);
                }
            });
        }
        if state == DeliveryState::Failed { records.len() } else { 0 }
    }
}
