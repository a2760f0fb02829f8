//! Lengths of time.

use std::time::Duration;

pub const fn days(count: u64) -> Duration {
    Duration::from_hours(count * 24)
}

pub fn in_days(span: Duration) -> f64 {
    span.as_secs_f64() / days(1).as_secs_f64()
}
