//! Counts of alerts and messages. Labels are the names of receivers and rules, so they are few.

use std::collections::HashMap;

use faultline_proto::Alert;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{dispatcher::Dispatcher, receiver::Failure};

type ByReceiver = [(&'static str, String); 1];
type ByTwo = [(&'static str, String); 2];

#[derive(Default)]
pub(super) struct Metrics {
    firing: Family<ByTwo, Gauge>,
    counts: Mutex<HashMap<ByTwo, i64>>,
    attempts: Family<ByTwo, Counter>,
    abandoned: Family<ByReceiver, Counter>,
    pending: Family<ByReceiver, Gauge>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("alerts_firing", "Alerts that fire now", metrics.firing.clone());
        registry.register("delivery_attempts", "Requests to receivers, by outcome", metrics.attempts.clone());
        registry.register("deliveries_abandoned", "Notices that will never arrive", metrics.abandoned.clone());
        registry.register("deliveries_pending", "Notices that wait for a receiver", metrics.pending.clone());
        metrics
    }

    /// A counter that exists before its first rise lets `increase` see that rise.
    pub fn introduce(&self, receiver: &str) {
        for outcome in ["delivered", "failed"] {
            self.attempts.get_or_create(&attempt_labels(receiver, outcome)).inc_by(0);
        }
        self.abandon(receiver, 0);
    }

    pub fn attempt(&self, receiver: &str, failure: Option<&Failure>) {
        let outcome = if failure.is_some() { "failed" } else { "delivered" };
        self.attempts.get_or_create(&attempt_labels(receiver, outcome)).inc();
    }

    pub fn abandon(&self, receiver: &str, count: usize) {
        self.abandoned.get_or_create(&[("receiver", receiver.to_owned())]).inc_by(count as u64);
    }

    /// Sets the gauges without ever emptying them, as a scrape may come at any moment.
    pub fn survey(&self, dispatcher: &Dispatcher) {
        let mut counts = self.counts.lock();
        counts.values_mut().for_each(|count| *count = 0);
        for alert in dispatcher.firing() {
            *counts.entry(alert_labels(alert)).or_default() += 1;
        }
        for (labels, count) in counts.iter() {
            self.firing.get_or_create(labels).set(*count);
        }
        for (name, pending) in dispatcher.backlogs() {
            self.pending.get_or_create(&[("receiver", name.to_owned())]).set(pending as i64);
        }
    }
}

fn attempt_labels(receiver: &str, outcome: &str) -> ByTwo {
    [("receiver", receiver.to_owned()), ("outcome", outcome.to_owned())]
}

fn alert_labels(alert: &Alert) -> ByTwo {
    [("alert", alert.name.clone()), ("severity", alert.severity().to_string())]
}
