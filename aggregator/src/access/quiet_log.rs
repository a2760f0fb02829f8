//! Warnings that anyone on the network can cause, and so must not be able to flood the log with.

use std::{
    fmt,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

pub struct QuietLog {
    period: Duration,
    /// When the last line was written, and how many have been held back since.
    state: Mutex<(Option<Instant>, u64)>,
}

impl QuietLog {
    pub const fn every(period: Duration) -> Self {
        Self { period, state: Mutex::new((None, 0)) }
    }

    pub fn warn(&self, message: fmt::Arguments<'_>) {
        match self.pass(Instant::now()) {
            None => {}
            Some(0) => tracing::warn!("{message}"),
            Some(held) => tracing::warn!("{message} (and {held} more since the last such line)"),
        }
    }

    /// How many were held back before this one, if it is to be written.
    fn pass(&self, now: Instant) -> Option<u64> {
        let (written, held) = &mut *self.state.lock();
        if written.is_some_and(|written| now < written + self.period) {
            *held += 1;
            return None;
        }
        *written = Some(now);
        Some(std::mem::take(held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_held_back_is_counted_in_the_next_line() {
        let (log, start) = (QuietLog::every(Duration::from_secs(10)), Instant::now());
        let passed = [0, 1, 9, 10, 11, 60].map(|second| log.pass(start + Duration::from_secs(second)));
        assert_eq!(passed, [Some(0), None, None, Some(2), None, Some(1)]);
    }
}
