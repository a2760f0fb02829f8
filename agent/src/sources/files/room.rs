//! With more logs than can be open, the quietest make room, and are taken up again when they change.

use std::time::Instant;

use super::{follower::Follower, log::Log, progress::Progress, search::PassedOver};

/// One in this many logs is set aside at once, so that a flood of new files costs few searches.
const SHARE_SET_ASIDE: usize = 4;

impl Follower {
    /// Says whether another log can be opened now. If not, the next scan comes soon.
    pub(super) fn make_room(&mut self, now: Instant) -> bool {
        if self.logs.len() >= self.most_logs && self.crowded_at != Some(now) {
            let is_quiet = |log: &Log| {
                log.caught_up.is_some()
                    && log.due.is_none_or(|due| due > now)
                    && !log.has_open_faults()
                    && log.progress.writer.is_none()
            };
            let quiet = self.logs.iter().filter(|(_, log)| is_quiet(log));
            let mut quiet: Vec<_> = quiet.map(|(id, log)| (log.stat.modified, *id)).collect();
            quiet.sort_unstable_by_key(|(modified, _)| *modified);
            for (modified, id) in quiet.into_iter().take(self.most_logs.div_ceil(SHARE_SET_ASIDE)) {
                let Some(mut log) = self.close_log(id) else { continue };
                let detector = log.progress.detector.take();
                let progress = Box::new(log.progress.clone());
                self.search.pass_over(
                    &log.progress.path,
                    &log.stat,
                    PassedOver::SetAside { size: log.stat.size, modified, progress },
                );
                self.end(Progress { detector, ..log.progress }, false);
            }
        }
        let has_room = self.logs.len() < self.most_logs;
        if !has_room {
            self.crowded_at = Some(now);
            self.search.ask_for_scan();
        }
        has_room
    }
}
