//! Which of a receiver's waiting records make up its next message.
//!
//! The most urgent goes first. While more is waiting than the receiver takes in a few seconds, all the alerts of one
//! name, state and severity go together, as a digest.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use faultline_proto::{Alert, Severity, Time};

use super::{
    delivery_log::{DeliveryLog, Due, message_id},
    pace::{Pace, Wait},
    payload::{Format, Group, shared_node},
};
use crate::store::deliveries::DeliveryRecord;

/// A node's GPUs tend to fail together, so its message waits this long for the others.
const GATHER: Duration = Duration::from_millis(500);
/// Stragglers share a second message, this long after the first.
const GATHER_STRAGGLERS: Duration = Duration::from_secs(10);
/// What has waited this long lets only so many more urgent messages go ahead of it.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_AHEAD: u32 = 3;
/// Digests that follow each other this closely are about one storm, and so one incident.
const SAME_STORM: Duration = Duration::from_secs(30);

/// What the records of one message have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key<'a> {
    Alert(&'a str),
    Node(&'a str, Option<Severity>),
    Digest(&'a str),
}

impl<'a> Key<'a> {
    pub fn of(record: &'a DeliveryRecord, format: Format) -> Self {
        match shared_node(&record.alert) {
            _ if !record.digest.is_empty() => Self::Digest(&record.digest),
            Some(node) => Self::Node(node, format.parts_severities().then(|| record.alert.severity())),
            None => Self::Alert(&record.alert.id),
        }
    }

    fn group(self) -> Group {
        match self {
            Self::Alert(_) => Group::Alert,
            Self::Node(..) => Group::Node,
            Self::Digest(id) => Group::Digest(id.to_owned()),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// The nodes that have just had an announcement, and its severity.
    gathering: HashMap<String, (Wait, Severity)>,
    /// The latest digest of each name and severity.
    storms: HashMap<(String, Severity), (Wait, String)>,
    last_name: String,
    gone_ahead: u32,
    /// Set after the receiver refused a larger message, until nothing waits.
    most_alerts: Option<usize>,
}

impl Schedule {
    pub fn next<'a>(
        &mut self,
        log: &'a DeliveryLog,
        format: Format,
        pace: &Pace,
        now: Time,
    ) -> Option<(Group, Vec<&'a DeliveryRecord>)> {
        self.gathering.retain(|_, (wait, _)| wait.lasts_at(now));
        self.storms.retain(|_, (wait, _)| wait.lasts_at(now));
        if pace.is_paused(now) {
            return None;
        }
        let mut due: Vec<Due> = log.due().collect();
        self.most_alerts = self.most_alerts.filter(|_| !due.is_empty());
        let first = self.first(&due, format, pace, now)?;
        let key = Key::of(first, format);
        let (group, mut records): (Group, Vec<_>) = if format == Format::Alertmanager {
            due.sort_by_key(|it| it.urgency);
            (Group::Alert, due.iter().map(|it| it.record).collect())
        } else if let Some(digest) = self.digest(first, &due, format, pace, now) {
            digest
        } else {
            (key.group(), due.iter().map(|it| it.record).filter(|it| Key::of(it, format) == key).collect())
        };
        if let Group::Digest(_) = group {
            // Neighbours stay together, so that their names fold into ranges.
            records.sort_by_key(|record| (!record.alert.is_firing(), record.alert.labels.get("node")));
        }
        records.truncate(self.most_alerts.unwrap_or(usize::MAX));
        let alerts: Vec<&Alert> = records.iter().map(|record| &record.alert).collect();
        records.truncate(format.room(&group, &alerts));
        Some((group, records))
    }

    fn first<'a>(&mut self, due: &[Due<'a>], format: Format, pace: &Pace, now: Time) -> Option<&'a DeliveryRecord> {
        let is_ready = |it: &&Due| {
            pace.allows(it.record.attempts, now) && (format == Format::Alertmanager || !self.gathers(it.record, now))
        };
        // While attempts fail they take turns, so that a message which always fails blocks no other.
        let turn = |it: &Due| it.record.attempted.filter(|_| pace.is_failing());
        // Equally urgent names take turns too, so that a storm hides no other alert.
        let rank = |it: &&Due| (turn(it), it.urgency, it.record.alert.name == self.last_name, it.record.queued);
        let urgent = due.iter().filter(is_ready).min_by_key(rank)?.record;
        let oldest = due.iter().filter(is_ready).min_by_key(|it| (turn(it), it.record.queued))?.record;
        let is_passed_over = oldest.queued < urgent.queued && now.since(oldest.queued) > PATIENCE;
        self.gone_ahead = if is_passed_over && !pace.is_failing() { self.gone_ahead + 1 } else { 0 };
        let first = if self.gone_ahead > MOST_AHEAD {
            self.gone_ahead = 0;
            oldest
        } else {
            urgent
        };
        self.last_name.clone_from(&first.alert.name);
        Some(first)
    }

    fn gathers(&self, record: &DeliveryRecord, now: Time) -> bool {
        let Some(node) = shared_node(&record.alert) else { return false };
        let is_straggler = self.gathering.get(node).is_some_and(|&(_, told)| told >= record.alert.severity());
        Wait::new(record.queued, GATHER).lasts_at(now)
            || is_straggler && record.alert.is_firing() && !record.follows_another
    }

    /// The digest that `first` should be part of, if the pace demands one.
    fn digest<'a>(
        &mut self,
        first: &'a DeliveryRecord,
        due: &[Due<'a>],
        format: Format,
        pace: &Pace,
        now: Time,
    ) -> Option<(Group, Vec<&'a DeliveryRecord>)> {
        let sort = |it: &'a DeliveryRecord| (&it.alert.name, it.alert.status, it.alert.severity);
        // A receiver that keeps an incident for each group must hear of an alert's end in the group of its start.
        let can_join = |it: &DeliveryRecord| !format.keeps_groups() || it.digest.is_empty() && !it.follows_another;
        let messages = |records: &mut dyn Iterator<Item = &'a DeliveryRecord>| {
            records.map(|record| Key::of(record, format)).collect::<HashSet<_>>().len()
        };
        if !can_join(first) {
            return None;
        }
        let records = || due.iter().map(|it| it.record);
        let peers: Vec<_> = records().filter(|it| sort(it) == sort(first) && can_join(it)).collect();
        let storm = (first.alert.name.clone(), first.alert.severity());
        // What the last digest had no room for follows it. So does any straggler that would ring a phone of its own.
        let is_tail = self.storms.get(&storm).is_some_and(|(since_latest, _)| {
            format == Format::PagerDuty || format.keeps_groups() && !since_latest.lasts_at(first.queued)
        });
        let is_crowded = messages(&mut records()) > pace.capacity(format) && messages(&mut peers.iter().copied()) > 1;
        if !is_tail && !is_crowded {
            return None;
        }
        let new_id = || (Wait::default(), message_id([first.id.as_str(), "digest"]).replace("msg_", ""));
        let (wait, id) = self.storms.entry(storm).or_insert_with(new_id);
        *wait = Wait::new(now, SAME_STORM);
        Some((Group::Digest(id.clone()), peers))
    }

    pub fn delivered(&mut self, alert: &Alert, now: Time) {
        let Some(node) = shared_node(alert) else { return };
        if alert.is_firing() {
            let told = self.gathering.get(node).map_or(alert.severity(), |&(_, told)| told.max(alert.severity()));
            self.gathering.insert(node.to_owned(), (Wait::new(now, GATHER_STRAGGLERS), told));
        } else {
            self.gathering.remove(node);
        }
    }

    /// The receiver refused a message of this many alerts, and may take smaller ones.
    pub fn refused(&mut self, alerts: usize) {
        self.most_alerts = Some(alerts.div_ceil(2));
    }
}
