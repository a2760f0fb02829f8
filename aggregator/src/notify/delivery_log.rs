//! What one receiver has been told, and what it is owed.
//!
//! What is owed follows from comparing an alert's present state with its latest record here. So it does not
//! matter how often a state is published, or whether the aggregator restarted in between.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    mem,
    time::Duration,
};

use faultline_correlate::alert_types::AlertType;
use faultline_proto::{Alert, AlertStatus, DeliveryState, Severity, Time};
use xxhash_rust::xxh3::xxh3_128;

use super::payload::Format;
use crate::store::deliveries::DeliveryRecord;

/// An alert that began longer ago than this is history, unless it still fires.
pub(super) const RECENT: Duration = Duration::from_secs(15 * 60);
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);
/// Enough for every GPU of 10,000 nodes to fail and recover.
const MOST_PENDING: usize = 200_000;

/// How a receiver stands toward an alert that it has not heard of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Interest {
    Wanted,
    Muted,
    Unwanted,
}

/// An alert's oldest pending record.
#[derive(Debug, Clone, Copy)]
pub(super) struct Due<'a> {
    pub record: &'a DeliveryRecord,
    /// Lowest for a critical alert that fires, and highest for an end. It counts the records behind this one too.
    pub urgency: (bool, Reverse<Severity>),
}

#[derive(Debug, Default)]
pub(super) struct DeliveryLog {
    receiver: String,
    /// For each alert, the pending records and the latest one, oldest first.
    by_alert: BTreeMap<String, Vec<DeliveryRecord>>,
    /// The records that the store has yet to see, by id.
    unsaved: HashMap<String, DeliveryRecord>,
}

impl DeliveryLog {
    pub fn new(receiver: &str) -> Self {
        Self { receiver: receiver.to_owned(), ..Self::default() }
    }

    /// Takes a stored record. They must come oldest first.
    pub fn restore(&mut self, record: DeliveryRecord) {
        self.by_alert.entry(record.alert.id.clone()).or_default().push(record);
    }

    /// Queues whatever the receiver is owed about this alert.
    pub fn reconcile(&mut self, alert: &Alert, interest: Interest, format: Format, now: Time) {
        let open = self.latest(&alert.id).filter(|record| record.alert.is_firing());
        match (open.map(|record| (record.state, record.alert.severity())), alert.is_firing()) {
            (None, true) => self.open(alert.clone(), interest, now),
            (None, false) if self.came_and_went(alert, now) && interest != Interest::Unwanted => {
                self.open(Alert { status: AlertStatus::Firing.into(), ends_at: None, ..alert.clone() }, interest, now);
                self.close(alert, now);
            }
            (None, false) => {}
            (Some(_), false) => self.close(alert, now),
            (Some((DeliveryState::Muted, _)), true) if interest == Interest::Wanted => {
                self.amend_latest(&alert.id, |record| {
                    record.state = DeliveryState::Pending;
                    record.alert = Alert { trail: None, acknowledgement: None, ..alert.clone() };
                    record.queued = record.queued.max(now);
                });
            }
            (Some((_, told)), true) if interest == Interest::Wanted && alert.severity() > told => {
                if format.parts_severities() {
                    self.close(&Alert { ends_at: Some(now), ..alert.clone() }, now);
                }
                self.open(alert.clone(), interest, now);
            }
            (Some((DeliveryState::Delivered, _)), true) if format == Format::PagerDuty => self.acknowledge(alert, now),
            (Some(_), true) => {}
        }
    }

    /// Passes an acknowledgement on, so that the receiver stops escalating. One alert's is not a whole digest's.
    fn acknowledge(&mut self, alert: &Alert, now: Time) {
        let told = self.latest(&alert.id).filter(|told| told.alert.acknowledgement.is_none() && told.digest.is_empty());
        if let Some(told) = told.filter(|_| alert.acknowledgement.is_some()) {
            let acknowledged = Alert { acknowledgement: alert.acknowledgement.clone(), ..told.alert.clone() };
            self.append(acknowledged, DeliveryState::Pending, now);
        }
    }

    /// Queues an alert that has no end, unless it is already here.
    pub fn send_once(&mut self, alert: &Alert, interest: Interest, now: Time) {
        if self.latest(&alert.id).is_none() {
            self.open(alert.clone(), interest, now);
        }
    }

    /// Takes an episode that ended unseen, as the alert fired again. Its end is owed, and then the new start.
    pub fn end_episode(&mut self, episode: &Alert, now: Time) {
        if self.latest(&episode.id).is_some_and(|told| told.alert.is_firing() && told.alert.starts_at < episode.ends_at)
        {
            self.close(episode, now);
        }
    }

    /// Takes back the announcement of a newly muted alert, if nothing about it has gone out.
    pub fn withhold(&mut self, alert_id: &str) {
        let is_unsent = |record: &DeliveryRecord| is_pending(record) && record.alert.is_firing();
        if self.latest(alert_id).is_some_and(|record| is_unsent(record) && !record.follows_another) {
            self.amend_latest(alert_id, |record| record.state = DeliveryState::Muted);
        }
    }

    /// Whether it fired and resolved a moment ago, between two looks.
    fn came_and_went(&self, alert: &Alert, now: Time) -> bool {
        alert.starts_at > Some(now - RECENT)
            && self.latest(&alert.id).is_none_or(|record| alert.starts_at > record.alert.ends_at)
    }

    fn open(&mut self, mut alert: Alert, interest: Interest, now: Time) {
        alert.acknowledgement = None;
        match interest {
            Interest::Wanted => self.append(alert, DeliveryState::Pending, now),
            Interest::Muted => self.append(alert, DeliveryState::Muted, now),
            Interest::Unwanted => {}
        }
    }

    /// Whoever heard of an alert hears of its end, under the same labels, whatever the mutes and filters now say.
    fn close(&mut self, alert: &Alert, now: Time) {
        let Some(open) = self.latest(&alert.id) else { return };
        let state = if open.state == DeliveryState::Muted { DeliveryState::Muted } else { DeliveryState::Pending };
        let ended = Alert {
            status: AlertStatus::Resolved.into(),
            severity: open.alert.severity,
            labels: open.alert.labels.clone(),
            starts_at: open.alert.starts_at,
            ends_at: alert.ends_at.or(Some(now)).max(open.alert.starts_at),
            ..alert.clone()
        };
        self.append(ended, state, now);
    }

    fn append(&mut self, mut alert: Alert, state: DeliveryState, now: Time) {
        (alert.trail, alert.job_evidence) = (None, Vec::new());
        let previous = self.latest(&alert.id);
        let same_episode = previous.filter(|record| record.alert.starts_at == alert.starts_at);
        let start = alert.starts_at.unwrap_or_default().to_string();
        let before = same_episode.map_or("", |record| &record.id);
        let open = previous.filter(|record| record.alert.is_firing());
        let record = DeliveryRecord {
            id: message_id([&alert.id, &start, alert.status().name(), alert.severity().name(), before]),
            receiver: self.receiver.clone(),
            queued: previous.map_or(now, |record| now.max(record.queued + Duration::from_micros(1))),
            follows_another: open.is_some(),
            digest: open.map(|record| record.digest.clone()).unwrap_or_default(),
            state,
            alert,
            ..DeliveryRecord::default()
        };
        self.unsaved.insert(record.id.clone(), record.clone());
        self.restore(record);
    }

    fn latest(&self, alert_id: &str) -> Option<&DeliveryRecord> {
        self.by_alert.get(alert_id)?.last()
    }

    fn amend_latest(&mut self, alert_id: &str, change: impl FnOnce(&mut DeliveryRecord)) {
        if let Some(id) = self.latest(alert_id).map(|record| record.id.clone()) {
            self.amend(alert_id, &id, change);
        }
    }

    pub fn amend(&mut self, alert_id: &str, id: &str, change: impl FnOnce(&mut DeliveryRecord)) {
        if let Some(record) = self.by_alert.get_mut(alert_id).into_iter().flatten().rfind(|record| record.id == id) {
            change(record);
            self.unsaved.insert(record.id.clone(), record.clone());
        }
    }

    /// Puts an alert's next record in a digest, with those that follow it up to the alert's end.
    pub fn join_digest(&mut self, alert_id: &str, digest: &str) {
        let pending = self.by_alert.get_mut(alert_id).into_iter().flatten().filter(|it| is_pending(it));
        for record in pending {
            digest.clone_into(&mut record.digest);
            self.unsaved.insert(record.id.clone(), record.clone());
            if !record.alert.is_firing() {
                break;
            }
        }
    }

    pub fn pending(&self) -> impl Iterator<Item = &DeliveryRecord> {
        self.by_alert.values().flatten().filter(|record| is_pending(record))
    }

    /// Each alert's oldest pending record, so that its end never overtakes its start.
    pub fn due(&self) -> impl Iterator<Item = Due<'_>> {
        self.by_alert.values().filter_map(|records| {
            let pending = || records.iter().filter(|record| is_pending(record));
            let urgency = pending().map(|it| (!it.alert.is_firing(), Reverse(it.alert.severity()))).min()?;
            Some(Due { record: pending().next()?, urgency })
        })
    }

    /// The latest records of the alerts whose end is still to be told.
    pub fn open_records(&self) -> impl Iterator<Item = &DeliveryRecord> {
        self.by_alert.values().filter_map(|records| records.last()).filter(|record| awaits_end(record))
    }

    /// Those of the alerts that the receiver knows to be firing.
    pub fn announced(&self) -> impl Iterator<Item = &DeliveryRecord> {
        self.open_records().filter(|record| record.state == DeliveryState::Delivered)
    }

    /// Gives refused announcements another chance, as new settings may have mended the cause.
    pub fn retry_refused(&mut self) {
        let was_refused = |record: &DeliveryRecord| record.state == DeliveryState::Failed && record.alert.is_firing();
        self.by_alert.retain(|_, records| {
            !records.last().is_some_and(|record| was_refused(record) && !record.follows_another)
                || records.iter().any(is_pending)
        });
    }

    /// Forgets what no decision needs, and gives up on what is too old or too much. Returns how many it gave up.
    pub fn tidy(&mut self, now: Time) -> usize {
        let mut pending: Vec<&DeliveryRecord> = self.pending().collect();
        pending.sort_unstable_by_key(|record| record.queued);
        let too_old = pending.partition_point(|record| now.since(record.queued) > GIVE_UP_AFTER);
        pending.truncate(too_old.max(pending.len().saturating_sub(MOST_PENDING)));
        let dropped: Vec<_> = pending.iter().map(|record| (record.alert.id.clone(), record.id.clone())).collect();
        for (index, (alert_id, id)) in dropped.iter().enumerate() {
            let why = if index < too_old { "given up after 3 days" } else { "given up, as too many were waiting" };
            self.amend(alert_id, id, |record| {
                record.state = DeliveryState::Failed;
                record.error = if record.error.is_empty() { why.into() } else { format!("{why}: {}", record.error) };
            });
        }
        self.by_alert.retain(|_, records| {
            let latest = records
                .pop()
                .filter(|record| is_pending(record) || awaits_end(record) || now.since(record.queued) < RECENT);
            records.retain(is_pending);
            records.extend(latest);
            !records.is_empty()
        });
        dropped.len()
    }

    pub fn take_unsaved(&mut self) -> impl Iterator<Item = DeliveryRecord> + use<> {
        mem::take(&mut self.unsaved).into_values()
    }

    /// Takes back a record that could not be stored, unless it has changed since.
    pub fn keep_unsaved(&mut self, record: DeliveryRecord) {
        self.unsaved.entry(record.id.clone()).or_insert(record);
    }
}

fn is_pending(record: &DeliveryRecord) -> bool {
    record.state == DeliveryState::Pending
}

fn awaits_end(record: &DeliveryRecord) -> bool {
    record.alert.is_firing() && !AlertType::is_sent_once(&record.alert.name)
}

pub(super) fn message_id<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    format!("msg_{:032x}", xxh3_128(parts.into_iter().collect::<Vec<_>>().join("\0").as_bytes()))
}
