//! When a receiver may next be tried.

use std::time::Duration;

use faultline_proto::Time;

use super::{payload::Format, receiver::Failure};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// The longest that alerts should queue for messages of their own.
const LONGEST_QUEUE: Duration = Duration::from_secs(5);
/// What a message is taken to cost a receiver that has been quick so far, or has not been tried.
const LEAST_COST: Duration = Duration::from_millis(50);
/// So few messages always go singly.
const LEAST_CAPACITY: usize = 3;

/// A stretch of waiting. It is over if the clock steps back before its start.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Wait {
    from: Time,
    length: Duration,
}

impl Wait {
    pub fn new(from: Time, length: Duration) -> Self {
        Self { from, length }
    }

    pub fn lasts_at(self, now: Time) -> bool {
        (self.from..self.from + self.length).contains(&now)
    }
}

#[derive(Debug, Default)]
pub(super) struct Pace {
    failures: u32,
    backoff: Wait,
    /// What the receiver asked for, or its rate limit.
    pause: Wait,
    /// How long its recent messages took, with any pause that it asked for.
    cost: Duration,
}

impl Pace {
    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    pub fn is_paused(&self, now: Time) -> bool {
        self.pause.lasts_at(now)
    }

    /// How many messages the receiver takes in a few seconds.
    pub fn capacity(&self, format: Format) -> usize {
        let each = (self.cost + format.spacing()).max(LEAST_COST);
        (LONGEST_QUEUE.div_duration_f64(each) as usize).max(LEAST_CAPACITY)
    }

    /// A new message does not wait out the backoff, since the trouble may lie in an older message.
    pub fn allows(&self, attempts: u32, now: Time) -> bool {
        !self.is_paused(now) && (attempts == 0 || !self.backoff.lasts_at(now))
    }

    pub fn record(&mut self, failure: Option<&Failure>, format: Format, took: Duration, now: Time) {
        let asked = failure.and_then(|failure| failure.retry_after).unwrap_or_default();
        self.pause = Wait::new(now, asked.max(format.spacing()));
        self.cost = (took + asked).max(self.cost * 7 / 8);
        if failure.is_some_and(|failure| !failure.is_final) {
            let longest = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.failures)).min(LONGEST_RETRY);
            self.backoff = Wait::new(now, longest.mul_f64(0.5 + fastrand::f64() / 2.0));
            self.failures = self.failures.saturating_add(1);
        } else {
            (self.failures, self.backoff) = (0, Wait::default());
        }
    }
}
