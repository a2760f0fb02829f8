//! One open log: when to look at it, and what to make of what it holds.

use std::{
    fs::File,
    io,
    time::{Duration, Instant},
};

use faultline_detect::{Detector, Rules, Written};
use faultline_proto::{Ending, Fault, Source, Time, Vendor};
use nix::sys::inotify::WatchDescriptor;

use super::{
    host::Host,
    position::{self, WINDOW},
    progress::Progress,
    stat::Stat,
};
use crate::{
    node::LogOrigin,
    sources::stream::{Found, POLL_INTERVAL, StreamClock},
};

/// A log that inotify does not cover is polled this rarely once it is quiet.
pub const SLOWEST_POLL: Duration = Duration::from_secs(5);
/// So that one log's storm starves no other.
const CHUNKS_A_TURN: usize = 16;
/// Lines found longer than this after the last look have only an estimated time.
const LIVE: Duration = Duration::from_secs(60);
/// How long a remote file may show a stale size, or NULs where data is on its way.
const REMOTE_PATIENCE: Duration = Duration::from_secs(3);

/// What one round of reading shares.
pub struct Round<'a> {
    pub host: &'a dyn Host,
    pub rules: &'a Rules,
    pub vendor: Vendor,
    pub now: Instant,
    pub found: &'a mut Found,
    pub buffer: &'a mut [u8],
    pub read_bytes: u64,
}

#[derive(PartialEq)]
pub enum Outcome {
    Read,
    /// The file no longer holds what was read of it.
    Rewritten,
}

pub struct Log {
    pub progress: Progress,
    pub file: File,
    pub stat: Stat,
    pub remote: bool,
    pub watch: Option<WatchDescriptor>,
    /// When to look next, unless inotify says so first.
    pub due: Option<Instant>,
    /// When it was last known to hold nothing unread.
    pub caught_up: Option<Time>,
    /// When it last grew, or lost its last name.
    pub active: Instant,
    /// Whether the last scan found it.
    pub named: bool,
    pub unsaved: bool,
    clock: StreamClock,
    /// Since when a remote file has looked wrong.
    doubted: Option<Instant>,
    /// NULs before this offset have been waited for long enough.
    trusted_up_to: u64,
}

impl Log {
    pub fn new(progress: Progress, file: File, stat: Stat, remote: bool, now: Instant) -> Self {
        Self {
            progress,
            file,
            stat,
            remote,
            watch: None,
            due: Some(now),
            caught_up: None,
            active: now,
            named: true,
            unsaved: true,
            clock: StreamClock::new(stat.modified.min(Time::now()), now),
            doubted: None,
            trusted_up_to: 0,
        }
    }

    /// Whether it has something to report within seconds.
    pub fn has_open_faults(&self) -> bool {
        self.progress.detector.as_ref().is_some_and(|detector| !detector.is_idle() || detector.ending_is_due().0)
    }

    /// Whether it has an ending to report some time.
    pub fn has_open_ending(&self) -> bool {
        self.progress.detector.as_ref().is_some_and(|detector| detector.ending_is_due().1)
    }

    pub fn has_unread_bytes(&self) -> bool {
        self.progress.position.offset < self.stat.size
    }

    /// Reads for one turn, and sets when the next is due.
    pub fn read(&mut self, round: &mut Round<'_>) -> io::Result<Outcome> {
        let (now, looked) = (round.now, Time::now());
        let before = std::mem::replace(&mut self.stat, Stat::of_file(&self.file)?);
        if self.stat.is_deleted != before.is_deleted {
            self.active = now;
        }
        let untouched = self.stat.size == self.progress.position.offset && self.stat.modified == before.modified;
        let settled = untouched && self.caught_up.is_some() && self.doubted.is_none() && self.watch.is_none();
        self.due = Some(now + POLL_INTERVAL);
        if !settled {
            if !self.identify(round)? {
                self.rest(now, looked);
                return Ok(Outcome::Read);
            }
            let written = self.written();
            for _ in 0..CHUNKS_A_TURN {
                match self.read_chunk(round, written)? {
                    None if self.is_patient(now) => return Ok(Outcome::Read),
                    None => return Ok(Outcome::Rewritten),
                    Some(0) if self.has_unread_bytes() => return Ok(Outcome::Read),
                    Some(_) => self.doubted = None,
                }
                if !self.has_unread_bytes() || round.found.is_full() {
                    break;
                }
            }
        }
        if self.has_unread_bytes() {
            self.due = Some(now);
        } else {
            self.rest(now, looked);
        }
        Ok(Outcome::Read)
    }

    fn rest(&mut self, now: Instant, looked: Time) {
        let interval = (now.saturating_duration_since(self.active) / 2).clamp(POLL_INTERVAL, SLOWEST_POLL);
        self.due = self.watch.is_none().then_some(now + interval);
        self.caught_up = Some(looked);
    }

    /// Starts the detector, and says whether there is one. The stream is named by its first line, so that
    /// must be whole, unless it already shows a fault.
    fn identify(&mut self, round: &Round<'_>) -> io::Result<bool> {
        if self.progress.detector.is_some() {
            return Ok(true);
        }
        let first_line = match self.progress.first_line {
            Some(known) => known,
            None => match position::first_line(&self.file)? {
                (line, false) if self.shows_fault(round.rules)? => line,
                (_, false) => return Ok(false),
                (line, true) => line,
            },
        };
        self.progress.first_line = Some(first_line);
        self.progress.detector =
            Some(Box::new(Detector::new(&self.progress.identity(first_line), Source::Job).with_endings()));
        Ok(true)
    }

    fn shows_fault(&self, rules: &Rules) -> io::Result<bool> {
        let mut trial = Detector::new("", Source::Job);
        trial.feed(rules, 0, position::fill(&self.file, 0, &mut [0; WINDOW])?, Written::At(Time::now()));
        Ok(!trial.finish(rules).is_empty())
    }

    /// A file server's clock can be off, so its word is held between our last look and now.
    fn written(&self) -> Written {
        let (now, modified) = (Time::now(), self.stat.modified);
        match self.caught_up.filter(|looked| now.since(*looked) < LIVE) {
            Some(looked) => Written::At(modified.max(looked - Duration::from_secs(1)).min(now)),
            None => Written::Before(modified.min(now)),
        }
    }

    /// Says how many bytes it took, or nothing if the file was rewritten.
    fn read_chunk(&mut self, round: &mut Round<'_>, written: Written) -> io::Result<Option<usize>> {
        let position = self.progress.position;
        let Some(mut chunk) = position.read(&self.file, self.stat.size, round.buffer)? else { return Ok(None) };
        if self.remote && position.offset >= self.trusted_up_to {
            match memchr::memchr(0, chunk.fresh()) {
                Some(0) if !self.is_patient(round.now) => self.trusted_up_to = self.stat.size,
                Some(hole) => chunk.truncate(hole),
                None => {}
            }
        }
        let length = chunk.fresh().len();
        if let Some(detector) = self.progress.detector.as_mut().filter(|_| length > 0) {
            detector.set_vendor(round.vendor);
            detector.feed(round.rules, position.offset, chunk.fresh(), written);
            self.progress.position.advance(&chunk);
            self.progress.last_written = Some(self.stat.modified);
            let (Written::At(time) | Written::Before(time)) = written;
            (self.clock, self.active, self.unsaved) = (StreamClock::new(time, round.now), round.now, true);
            round.read_bytes += length as u64;
            self.poll(round);
        }
        Ok(Some(length))
    }

    /// Whether a remote file that looks wrong should be given more time.
    fn is_patient(&mut self, now: Instant) -> bool {
        let patient = self.remote && now < *self.doubted.get_or_insert(now) + REMOTE_PATIENCE;
        self.doubted = self.doubted.filter(|_| patient);
        patient
    }

    pub fn poll(&mut self, round: &mut Round<'_>) {
        let Some(detector) = &mut self.progress.detector else { return };
        let faults = detector.poll(round.rules, self.clock.time(round.now));
        // In the middle of a backlog, what looks like an end is none.
        let is_behind = self.progress.position.offset < self.stat.size && self.caught_up.is_none();
        let endings = if is_behind { Vec::new() } else { detector.take_endings(Some(Time::now())) };
        self.unsaved |= !faults.is_empty() || !endings.is_empty();
        report(&self.progress, (faults, endings), round.host, round.found);
    }

    /// Starts again from the file's start, and gives the generation that was cut off.
    pub fn restart(&mut self, now: Instant) -> Progress {
        (self.due, self.trusted_up_to, self.unsaved) = (Some(now), 0, true);
        self.progress.restart()
    }
}

/// Ends a stream, and reports what it still held.
pub fn finish(progress: &mut Progress, rules: &Rules, host: &dyn Host, found: &mut Found) {
    let held = progress.detector.take().map(|mut detector| (detector.finish(rules), detector.take_endings(None)));
    report(progress, held.unwrap_or_default(), host, found);
}

fn report(progress: &Progress, (faults, endings): (Vec<Fault>, Vec<Ending>), host: &dyn Host, found: &mut Found) {
    let origin = LogOrigin { path: &progress.path, shared: progress.shared, writer: progress.writer.as_deref() };
    for mut fault in faults {
        host.attribute(&mut fault, &origin);
        found.add(fault);
    }
    for mut ending in endings {
        if host.attribute_ending(&mut ending, &origin) {
            found.add_ending(ending);
        }
    }
}
