//! Lines that a saved log holds twice, as a bug report does that prints kern.log, the journal and dmesg in turn.

use std::time::Duration;

use super::{Fold, Observation, observation::Gap};

/// How far two loggers' times for one line may differ.
const SKEW: Duration = Duration::from_secs(2);

impl Fold {
    pub(super) fn begins_copy(&self, seen: &Observation<'_>) -> bool {
        let Some((new, known)) = seen.mark.zip(self.copies.mark) else { return false };
        let (from_first, from_last) = (seen.moment.printed_gap(self.first), seen.moment.printed_gap(self.last));
        if new.section == known.section {
            // With no heading between them, a copy shows by its time going back to the start.
            let has_gone_back = matches!(from_last, Gap::Of(gap) if gap > SKEW) && self.first.is_before(self.last);
            return new.text == known.text && from_first == Gap::Of(Duration::ZERO) && has_gone_back;
        }
        // A copy may lack the start. What comes at the very end may instead go on from a log that was rotated.
        new.text == known.text && !matches!(from_first, Gap::Of(gap) if gap > SKEW)
            || seen.moment.is_between(self.first, self.last) && from_last > Gap::Of(SKEW)
    }

    /// Whether a copy of its lines could begin here, however many faults have come since.
    pub fn may_be_copied(&self, seen: &Observation<'_>) -> bool {
        seen.mark.zip(self.copies.mark).is_some_and(|(new, known)| {
            new.section != known.section || new.text == known.text && seen.moment.stamp == self.first.stamp
        })
    }

    pub fn begin_copy(&mut self) {
        (self.copies.count, self.has_ended) = (Some(0), false);
    }

    /// Counts a line of a copy, which adds only what the earlier ones lacked. Says whether the line is of one.
    pub(super) fn count_copied(&mut self, seen: &Observation<'_>, repeats: u64) -> bool {
        if let Some((known, new)) = self.copies.mark.as_mut().zip(seen.mark) {
            known.section = new.section;
        }
        let Some(count) = &mut self.copies.count else { return false };
        if self.last.is_before(seen.moment) && seen.moment.printed_gap(self.last) > Gap::Of(SKEW) {
            self.copies.count = None;
            return false;
        }
        *count = count.saturating_add(repeats);
        self.fault.count = self.fault.count.max(*count);
        // The dmesg of a bug report gives uptimes where its journal gave dates, and its later lines go by those.
        self.last.uptime = self.last.uptime.max(seen.moment.uptime);
        true
    }

    /// Counts syslog's word that the fold's latest line came again.
    pub fn repeat_last(&mut self, times: u64, moment: super::Moment) {
        match &mut self.copies.count {
            Some(count) => {
                *count = count.saturating_add(times);
                self.fault.count = self.fault.count.max(*count);
            }
            None => {
                self.fault.count = self.fault.count.saturating_add(times);
                self.extend_to(moment);
            }
        }
        self.touch();
    }
}
