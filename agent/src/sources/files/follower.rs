//! Follows a set of logs, one round at a time. `discovery` says which files they are.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use faultline_host::glob::Glob;
use faultline_proto::Time;
use nix::sys::resource::{Resource, getrlimit};

use super::{
    health::Health,
    host::Host,
    log::{self, Log, Outcome, Round, SLOWEST_POLL},
    notifier::{Change, Notifier},
    progress::Progress,
    search::{DORMANT_AFTER, Search},
    stat::FileId,
};
use crate::{
    delivery::outbox::{forget, save},
    node::Writer,
    pipeline::Policy,
    sources::stream::{Found, POLL_INTERVAL, SAVE_INTERVAL},
};

const BUFFER_BYTES: usize = 64 << 10;
/// How long a quiet log is still read once it is deleted, and once no pattern covers it.
const DRAIN_DELETED: Duration = Duration::from_secs(30);
const DRAIN_UNNAMED: Duration = Duration::from_secs(600);
/// For each thread.
const MOST_LOGS: u64 = 10_000;
const MOST_RETIRED: usize = 256;
/// A truncation that is noticed this soon after a job was found is that job's own start.
const JOB_START: Duration = Duration::from_secs(10);

pub struct Follower {
    pub(super) host: Arc<dyn Host>,
    pub(super) health: Arc<Health>,
    pub(super) policy: Arc<Policy>,
    pub(super) notifier: Notifier,
    pub(super) search: Search,
    pub(super) logs: HashMap<FileId, Box<Log>>,
    /// Logs whose files are yet to be found, after a restart or an error.
    pub(super) detached: Vec<Progress>,
    /// The last logs that no pattern covers any more. A resubmitted job often writes the same file.
    pub(super) retired: VecDeque<Progress>,
    pub(super) found: Found,
    /// The keys of checkpoints to forget.
    pub(super) ended: Vec<String>,
    /// Set by a change that a crash must not undo.
    pub(super) must_save: bool,
    pub(super) most_logs: usize,
    /// The round in which no log could make room for another.
    pub(super) crowded_at: Option<Instant>,
    saved: Instant,
    endings_asked: Instant,
    last_round: Time,
    buffer: Vec<u8>,
}

impl Follower {
    pub fn new(host: Arc<dyn Host>, health: Arc<Health>, shared_dirs: Vec<PathBuf>) -> Self {
        Self {
            policy: host.policy(),
            host,
            health,
            notifier: Notifier::new(),
            search: Search::new(shared_dirs),
            logs: HashMap::new(),
            detached: Vec::new(),
            retired: VecDeque::new(),
            found: Found::default(),
            ended: Vec::new(),
            must_save: false,
            most_logs: most_logs(),
            crowded_at: None,
            saved: Instant::now(),
            endings_asked: Instant::now(),
            last_round: Time::now(),
            buffer: vec![0; BUFFER_BYTES],
        }
    }

    pub fn watch(&mut self, glob: Glob) {
        self.search.globs.push(glob);
        self.search.ask_for_scan();
    }

    pub fn resume(&mut self, mut progress: Progress) {
        progress.take_over(self.host.node_name());
        if let Some(writer) = &progress.writer {
            self.search.jobs.insert(progress.stem(), (Writer::clone(writer), None));
        }
        self.detached.push(progress);
    }

    pub fn follow(&mut self, path: PathBuf, writer: Writer) {
        if self.search.jobs.get(&path).is_some_and(|(known, _)| known.job.id != writer.job.id) {
            self.release(&path);
        }
        self.search.jobs.insert(path, (writer, Some(Instant::now())));
        self.search.ask_for_scan();
    }

    /// Ends a job's claim on a log, so that what comes next is neither blamed on it nor folded into its faults.
    pub fn release(&mut self, path: &Path) {
        self.search.jobs.remove(path);
        for log in self.logs.values_mut().filter(|log| log.progress.writer.is_some() && log.progress.stem() == path) {
            log::finish(&mut log.progress, &self.policy.rules, &*self.host, &mut self.found);
            (log.progress.writer, log.unsaved) = (None, true);
        }
    }

    /// Has a log's ending sent once what is left in it has been read.
    pub fn writers_left(&mut self, path: &Path, time: Time) {
        let now = Instant::now();
        // A short job can be over before its log has been found.
        if now >= self.search.next_scan() {
            self.scan(now);
        }
        let is_it = |log: &Log| log.progress.writer.is_some() && log.progress.stem() == path;
        for id in Vec::from_iter(self.logs.iter().filter(|(_, log)| is_it(log)).map(|(id, _)| *id)) {
            self.serve(id, !self.host.is_congested(), now);
            let detector = self.logs.get_mut(&id).and_then(|log| log.progress.detector.as_mut());
            detector.into_iter().for_each(|detector| detector.job_has_left(time));
        }
    }

    /// Does what is due, and says when to come back at the latest.
    pub fn round(&mut self, now: Instant) -> Instant {
        let started = Time::now();
        self.apply_policy();
        self.take_changes(now);
        if now >= self.search.next_scan() {
            self.scan(now);
        }
        let congested = self.host.is_congested();
        // Polls that are nearly due come along, so that many quiet logs share one wake-up.
        let is_due =
            |log: &Log| log.due.is_some_and(|due| due <= now + (now - log.active.min(now)).min(SLOWEST_POLL) / 4);
        let asks_for_endings = now >= self.endings_asked + SLOWEST_POLL / 5;
        if asks_for_endings {
            self.endings_asked = now;
        }
        let is_busy = |log: &Log| is_due(log) || log.has_open_faults() || (asks_for_endings && log.has_open_ending());
        let busy = self.logs.iter().filter(|(_, log)| is_busy(log));
        for (id, read) in busy.map(|(id, log)| (*id, is_due(log) && !congested)).collect::<Vec<_>>() {
            self.serve(id, read, now);
            if self.found.is_full() {
                self.commit(now);
            }
        }
        self.retire(now);
        if self.must_save || !self.found.is_empty() || now >= self.saved + SAVE_INTERVAL {
            self.commit(now);
        }
        self.last_round = started;
        self.health.note_round(self.logs.len());
        let mut next = self.search.next_scan().min(now + SLOWEST_POLL);
        for log in self.logs.values_mut() {
            match log.due {
                Some(due) => next = next.min(if congested { now + POLL_INTERVAL } else { due }),
                None => log.caught_up = Some(started),
            }
            if log.has_open_faults() {
                next = next.min(now + POLL_INTERVAL);
            }
        }
        next
    }

    /// Makes every log due, for a last look.
    pub fn look_again(&mut self, now: Instant) {
        self.search.ask_for_scan();
        self.logs.values_mut().for_each(|log| log.due = Some(now));
    }

    /// Saves every position. With `for_good` it first ends every stream, as nothing will take them up again.
    pub fn close(&mut self, for_good: bool) {
        for log in self.logs.values_mut().filter(|_| for_good) {
            log::finish(&mut log.progress, &self.policy.rules, &*self.host, &mut self.found);
            log.unsaved = true;
        }
        self.commit(Instant::now());
    }

    fn apply_policy(&mut self) {
        let policy = self.host.policy();
        if Arc::ptr_eq(&policy, &mem::replace(&mut self.policy, policy.clone())) {
            return;
        }
        let private =
            self.logs.iter().filter(|(_, log)| self.is_private(&log.progress.path, &log.stat, Some(&log.file)));
        for id in private.map(|(id, _)| *id).collect::<Vec<_>>() {
            let key = self.close_log(id).map(|log| log.progress.key);
            self.ended.extend(key);
        }
        self.search.ask_for_scan();
    }

    fn take_changes(&mut self, now: Instant) {
        for change in self.notifier.changes() {
            match change {
                Change::Log(id) => self.logs.get_mut(&id).into_iter().for_each(|log| log.due = Some(now)),
                Change::File(path) if self.search.covers(&path) => {
                    self.consider(&path, Some(self.last_round), now);
                }
                Change::File(_) => {}
                Change::Folders => self.search.ask_for_scan(),
                Change::Overflow => self.look_again(now),
            }
        }
    }

    fn serve(&mut self, id: FileId, read: bool, now: Instant) {
        let Some(log) = self.logs.get_mut(&id) else { return };
        let (host, rules, found) = (&*self.host, &self.policy.rules, &mut self.found);
        let mut round =
            Round { host, rules, vendor: host.vendor(), now, found, buffer: &mut self.buffer, read_bytes: 0 };
        let was_behind = log.caught_up.is_none() || log.has_unread_bytes();
        let outcome = if read { log.read(&mut round) } else { Ok(Outcome::Read) };
        log.poll(&mut round);
        self.health.note_read(round.read_bytes);
        match outcome {
            Ok(Outcome::Read) => {}
            Ok(Outcome::Rewritten) => {
                let cut_off = log.restart(now);
                let (stem, shared) = (log.progress.stem(), log.progress.shared);
                self.must_save = true;
                // A shared log that starts anew is most likely another job's, on any node.
                let found_at = self.search.jobs.get(&stem).and_then(|(_, found_at)| *found_at);
                if shared && found_at.is_some_and(|found_at| now > found_at + JOB_START) {
                    self.release(&stem);
                }
                if let Some(cut_off) = self.continue_in_copy(cut_off, now) {
                    self.end(cut_off, was_behind);
                }
            }
            // On NFS this is also how deletion shows. The next scan tells which it was.
            Err(error) => {
                tracing::debug!("cannot read {}: {error}", log.progress.path.display());
                self.must_save = true;
                self.commit(now);
                let progress = self.close_log(id).map(|log| log.progress);
                self.detached.extend(progress);
                self.search.retry_soon();
            }
        }
    }

    fn retire(&mut self, now: Instant) {
        let is_over = |log: &Log| {
            let patience = match (log.stat.is_deleted, log.named) {
                (true, _) => DRAIN_DELETED,
                (false, false) => DRAIN_UNNAMED,
                (false, true) if Time::now().since(log.stat.modified) > DORMANT_AFTER => DRAIN_UNNAMED,
                (false, true) => DORMANT_AFTER,
            };
            now > log.active + patience && log.due.is_none_or(|due| due > now)
        };
        let quiet = self.logs.iter().filter(|(_, log)| now > log.active + DRAIN_DELETED && is_over(log));
        for id in quiet.map(|(id, _)| *id).collect::<Vec<_>>() {
            if let Some(log) = self.close_log(id) {
                if log.named || log.stat.is_deleted {
                    self.search.note_dormant(&log.progress.path, &log.stat);
                } else {
                    self.retired.truncate(MOST_RETIRED - 1);
                    self.retired.push_front(Progress { detector: None, ..log.progress.clone() });
                }
                self.end(log.progress, false);
            }
        }
    }

    pub(super) fn close_log(&mut self, id: FileId) -> Option<Box<Log>> {
        let log = self.logs.remove(&id)?;
        log.watch.into_iter().for_each(|watch| self.notifier.unwatch(watch));
        Some(log)
    }

    /// Ends a stream. It leaves a gap if it may have held more than was read.
    pub(super) fn end(&mut self, mut progress: Progress, gap: bool) {
        if gap {
            tracing::info!("{} was cut or removed, perhaps with lines unread", progress.path.display());
            self.host.count_loss("log_gaps");
        }
        log::finish(&mut progress, &self.policy.rules, &*self.host, &mut self.found);
        self.ended.push(progress.key);
    }

    fn commit(&mut self, now: Instant) {
        let mut checkpoints: Vec<_> = self.ended.drain(..).map(forget).collect();
        for log in self.logs.values_mut().filter(|log| log.unsaved) {
            log.unsaved = false;
            checkpoints.push(save(log.progress.key.clone(), &log.progress));
        }
        if !checkpoints.is_empty() || !self.found.is_empty() {
            self.host.commit(self.found.take(), checkpoints);
        }
        (self.saved, self.must_save) = (now, false);
    }
}

/// Half of the descriptors are left for running jobs' logs, other mounts and the rest of the agent.
fn most_logs() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(MOST_LOGS, |(allowed, _)| MOST_LOGS.min(allowed / 2)) as usize
}
