//! Follows the journal in its own order, so that a boot's last entries come before the next boot's first.

mod access;
mod binding;
mod entry;
mod streams;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use faultline_host::process;
use faultline_model::source;
use faultline_proto::{SourceState, SourceStatus, Time};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use self::access::status;
use self::{
    binding::{Journal, Stamp},
    entry::Fields,
    streams::Streams,
};
use super::stream::{POLL_INTERVAL, ROUND_SPACING, SAVE_INTERVAL};
use crate::{
    config::Config,
    delivery::outbox::save,
    pipeline::Pipeline,
    workers::{Pulse, Workers},
};

const POSITION_KEY: &str = "journal/v1/position";
const ENTRIES_A_ROUND: usize = 512;
/// It also bounds how long a stop takes to be noticed.
const IDLE_WAIT: Duration = Duration::from_millis(500);
const ACCESS_INTERVAL: Duration = Duration::from_secs(10);
/// An open journal does not notice a folder that was made later, as when storage becomes persistent.
const REOPEN_INTERVAL: Duration = Duration::from_secs(300);
/// How long old entries wait for the first poll, which says whose GPU they tell of and whether it has recovered.
const WAIT_FOR_GPUS: Duration = Duration::from_secs(5);
/// How long the last entries of a backlog get to become a fault, before the journal counts as read.
const WAIT_FOR_LAST_FAULT: Duration = Duration::from_secs(1);
const FIRST_LOOK_BACK: Duration = Duration::from_secs(24 * 3600);

/// The last entry that was read.
#[derive(Clone, Serialize, Deserialize)]
struct Position {
    cursor: String,
    boot: String,
    realtime_micros: u64,
    monotonic_micros: u64,
}

impl Position {
    /// A cursor changes when its entry is flushed from memory to disk, and these do not.
    fn is(&self, entry: &Stamp) -> bool {
        (self.realtime_micros, self.monotonic_micros) == (entry.realtime_micros, entry.monotonic_micros)
            && self.boot == boot_name(entry.boot)
    }

    /// Whether an entry surely came no later than this. The wall clock alone cannot say, since it can step back.
    fn covers(&self, entry: &Stamp, running_boot: &str) -> bool {
        let boot = boot_name(entry.boot);
        let earlier =
            if boot == self.boot { entry.monotonic_micros <= self.monotonic_micros } else { boot != running_boot };
        earlier && entry.realtime_micros <= self.realtime_micros
    }
}

fn boot_name(boot: u128) -> String {
    format!("{boot:032x}")
}

pub fn spawn(pipeline: Arc<Pipeline>, workers: &Workers, config: &Config) -> io::Result<()> {
    let (folder, ephemeral) = (config.journal_dir.clone(), config.ephemeral);
    let (pulse, stop) = (workers.pulse(), workers.stop.clone());
    workers.spawn("journal", move || {
        let mut reader = Reader {
            position: pipeline.outbox.saved(POSITION_KEY).pop().map(|(_, position)| position),
            streams: Streams::restore(&pipeline),
            pipeline: &pipeline,
            running_boot: process::boot_id(Path::new("/proc")).unwrap_or_default(),
            folder,
            read_up_to: None,
            unsaved_since: None,
            gap_counted: false,
            pulse,
            stop,
        };
        reader.run();
        if ephemeral {
            reader.streams.keep_boot(&pipeline.policy().rules, None);
        }
        reader.commit();
    })
}

struct Reader<'a> {
    pipeline: &'a Pipeline,
    folder: Option<PathBuf>,
    running_boot: String,
    streams: Streams<'a>,
    position: Option<Position>,
    /// Set while reading from the head because this position was not found.
    read_up_to: Option<Position>,
    unsaved_since: Option<Instant>,
    gap_counted: bool,
    pulse: Pulse,
    stop: CancellationToken,
}

impl Reader<'_> {
    fn run(&mut self) {
        self.pipeline.sleep(WAIT_FOR_GPUS, |node| node.has_looked());
        loop {
            let mut status = status(self.folder.as_deref());
            // A user who may not read the system's entries can still read their own.
            let opened = binding::api().filter(|_| status.state() != SourceState::Absent);
            match opened.map(|api| self.follow(Journal::open(api, self.folder.as_deref())?, &status)) {
                Some(Ok(())) if !self.stop.is_cancelled() => continue,
                Some(Err(error)) => {
                    status = SourceStatus::failed(source::JOURNAL, format!("cannot be read: {error}"), "")
                }
                _ => {}
            }
            let is_awaited = self.folder.is_some() && status.state() == SourceState::Absent;
            self.pipeline.node().set_source(status);
            let paused = Instant::now();
            while paused.elapsed() < if is_awaited { IDLE_WAIT } else { ACCESS_INTERVAL / 2 } {
                if self.stop.is_cancelled() {
                    return;
                }
                self.pulse.beat();
                thread::sleep(IDLE_WAIT);
            }
        }
    }

    /// Returns when it is time to stop, or to open the journal anew.
    fn follow(&mut self, mut journal: Journal, access: &SourceStatus) -> io::Result<()> {
        self.seek(&mut journal)?;
        let (opened, mut checked, mut announced, mut caught_up) = (Instant::now(), Instant::now(), false, None);
        loop {
            self.pulse.beat();
            let (started, stopping) = (Instant::now(), self.stop.is_cancelled());
            let (congested, rules) = (self.pipeline.outbox.is_congested(), &self.pipeline.policy().rules);
            let read = if congested { 0 } else { self.read(&mut journal)? };
            let more = read == ENTRIES_A_ROUND;
            self.streams.poll(rules);
            // Until the backlog is read, the node is not known to be fit. A failure is known at once.
            if !announced && (access.state() == SourceState::Failed || !(more || congested)) {
                let waited = caught_up.get_or_insert_with(Instant::now).elapsed();
                announced = self.streams.is_idle() || waited >= WAIT_FOR_LAST_FAULT;
                if announced {
                    self.pipeline.node().set_source(access.clone());
                }
            }
            let waited = self.unsaved_since.map_or(Duration::ZERO, |since| since.elapsed());
            let found = &self.streams.found;
            if found.is_full() || waited > SAVE_INTERVAL || (!found.is_empty() && (!more || waited > POLL_INTERVAL)) {
                self.commit();
            }
            if more {
                journal.wait(Duration::ZERO)?;
                continue;
            }
            if stopping || opened.elapsed() > REOPEN_INTERVAL {
                return Ok(());
            }
            if checked.elapsed() > ACCESS_INTERVAL {
                checked = Instant::now();
                if status(self.folder.as_deref()) != *access {
                    return Ok(());
                }
            }
            if read > 0 || congested {
                thread::sleep(ROUND_SPACING.saturating_sub(started.elapsed()));
            }
            journal.wait(if self.streams.is_idle() { IDLE_WAIT } else { POLL_INTERVAL })?;
        }
    }

    fn seek(&mut self, journal: &mut Journal) -> io::Result<()> {
        let Some(position) = &self.position else {
            return match self.folder {
                Some(_) => journal.seek_head(),
                None => journal.seek_time(first_start().micros().max(0).unsigned_abs()),
            };
        };
        if journal.seek_cursor(&position.cursor).is_ok() && journal.advance()? && position.is(&journal.stamp()?) {
            return Ok(());
        }
        // Where a stale cursor leads cannot be trusted: it can be past the end, for good.
        if !std::mem::replace(&mut self.gap_counted, true) {
            tracing::warn!("the journal no longer holds the last entry read, so some entries may have been missed");
            self.pipeline.count_loss("journal_gaps");
        }
        self.read_up_to = Some(position.clone());
        journal.seek_head()
    }

    /// Reads one round of entries, and says how many there were.
    fn read(&mut self, journal: &mut Journal) -> io::Result<usize> {
        let (policy, vendor) = (self.pipeline.policy(), self.pipeline.node().vendor().unwrap_or_default());
        for count in 0..ENTRIES_A_ROUND {
            if !journal.advance()? {
                return Ok(count);
            }
            let mut fields = Fields::default();
            let entry =
                journal.fields(|field| fields.set(field)).and_then(|()| Ok((journal.stamp()?, journal.cursor()?)));
            let Ok((stamp, cursor)) = entry else {
                self.pipeline.count_loss("journal_unreadable_entries");
                continue;
            };
            if self.read_up_to.as_ref().is_some_and(|position| position.covers(&stamp, &self.running_boot)) {
                continue;
            }
            let (boot, time) = (boot_name(stamp.boot), Time::from_micros(stamp.realtime_micros.cast_signed()));
            if self.position.as_ref().is_none_or(|position| position.boot != boot) {
                self.streams.keep_boot(&policy.rules, Some(&boot));
            }
            if fields.is_kernel() {
                self.pipeline.node().note_kernel_line(time, &boot, &fields.message);
            }
            let private = !fields.is_kernel() && fields.uid().is_some_and(|uid| policy.privacy.excludes_uid(uid));
            if !private && !fields.is_own() && !fields.quotes_commands() {
                self.streams.absorb(&policy.rules, vendor, &boot, &cursor, time, &fields);
            }
            let Stamp { realtime_micros, monotonic_micros, .. } = stamp;
            self.position = Some(Position { cursor, boot, realtime_micros, monotonic_micros });
            self.unsaved_since.get_or_insert_with(Instant::now);
            self.gap_counted = false;
        }
        Ok(ENTRIES_A_ROUND)
    }

    fn commit(&mut self) {
        let mut checkpoints = self.streams.checkpoints();
        checkpoints.extend(self.position.as_ref().map(|position| save(POSITION_KEY.to_owned(), position)));
        self.pipeline.commit(self.streams.found.take(), checkpoints);
        self.unsaved_since = None;
    }
}

/// A new agent reads this whole boot, since a GPU that was lost last week is still lost, and at least a day.
fn first_start() -> Time {
    Time::now() - (process::uptime(Path::new("/proc")) + Duration::from_secs(60)).max(FIRST_LOOK_BACK)
}
