//! How much a group of nodes has been in service.

use std::time::Duration;

use faultline_proto::Time;
use serde::{Deserialize, Serialize};

use crate::{span::in_days, time_series::TimeSeries};

/// How many changes are kept in any case, and how many more for each day. A fleet that scales by the minute has more.
const CHANGES_KEPT: f64 = 2000.0;
const CHANGES_KEPT_A_DAY: f64 = 96.0;

/// The count from a moment on, and the totals until then.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Reading {
    pub nodes: u32,
    pub gpus: u64,
    pub node_days: f64,
    pub gpu_hours: f64,
}

impl Reading {
    fn carried(self, span: Duration) -> Self {
        let days = in_days(span);
        Self {
            node_days: self.node_days + days * f64::from(self.nodes),
            gpu_hours: self.gpu_hours + days * 24.0 * self.gpus as f64,
            ..self
        }
    }
}

/// Totals are exact, but for a period that starts or ends among changes that were too many to keep.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Usage {
    past: TimeSeries<Reading>,
    first_change: Option<Time>,
    kept: u32,
    changed: Time,
    latest: Reading,
}

impl Usage {
    pub fn nodes(&self) -> u32 {
        self.latest.nodes
    }

    /// Adds a node for a `step` of 1, and removes it for -1.
    pub fn change(&mut self, now: Time, step: i32, gpus: u32) {
        let age = now.since(*self.first_change.get_or_insert(now));
        if now > self.changed && f64::from(self.kept) < CHANGES_KEPT + CHANGES_KEPT_A_DAY * in_days(age) {
            self.past.push(self.changed, self.latest);
            self.kept += 1;
        }
        self.latest = self.latest.carried(now.since(self.changed));
        self.latest.nodes = self.latest.nodes.saturating_add_signed(step);
        self.latest.gpus = self.latest.gpus.saturating_add_signed(i64::from(step) * i64::from(gpus));
        self.changed = now;
    }

    pub fn at(&self, time: Time) -> Reading {
        if time >= self.changed {
            return self.latest.carried(time.since(self.changed));
        }
        let next = self.past.since(time + Duration::from_micros(1)).next();
        let (end, after) = next.unwrap_or((self.changed, &self.latest));
        let Some((start, before)) = self.past.at(time) else { return *after };
        let part = time.since(start).div_duration_f64(end.since(start));
        Reading {
            node_days: before.node_days + part * (after.node_days - before.node_days),
            gpu_hours: before.gpu_hours + part * (after.gpu_hours - before.gpu_hours),
            ..*before
        }
    }

    pub fn node_days(&self, from: Time, to: Time) -> f64 {
        (self.at(to).node_days - self.at(from).node_days).max(0.0)
    }

    pub fn gpu_hours(&self, from: Time, to: Time) -> f64 {
        (self.at(to).gpu_hours - self.at(from).gpu_hours).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::span::days;

    #[test]
    fn a_node_that_comes_and_goes_by_the_minute_is_counted_for_half_the_time() {
        let (mut usage, start) = (Usage::default(), Time::from_seconds(1_767_225_600));
        for minute in 0..60 * 24 * 60 {
            usage.change(start + Duration::from_mins(minute), if minute % 2 == 0 { 1 } else { -1 }, 8);
        }
        assert!(
            (usage.gpu_hours(start + Duration::from_mins(1), start + Duration::from_mins(5)) - 16.0 / 60.0).abs()
                < 1e-9
        );
        assert!((usage.node_days(start + days(1), start + days(51)) - 25.0).abs() < 0.001);
    }
}
