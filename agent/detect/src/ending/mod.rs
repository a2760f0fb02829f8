//! Reads how a job ended from its log: tracebacks, signals, and what its launcher and the scheduler said last.
//!
//! It sleeps until a line holds one of its literals or a fault, and then reads every line until the job has shown
//! that it went on working. Its memory is bounded, and it changes nothing of the faults that are found beside it.

mod account;
mod conclude;
mod deaths;
mod error;
mod errors;
mod failures;
mod last_words;
mod pace;
mod process;
mod tracebacks;
mod work;

use std::time::Duration;

use faultline_proto::{Ending, Time, text::clip};
use memchr::{memchr_iter, memchr2, memrchr2};
use serde::{Deserialize, Serialize};

pub use self::error::Sighted;
use self::{
    account::Account,
    error::{Line, Place, quote},
    pace::{News, Pace},
    process::Process,
};
use crate::line::{self, Author, Calendar, Header, Message, Stamp, cursor::Cursor};

/// Of a line that was passed over.
const KEPT_BYTES: usize = 1024;
/// The earlier attempts in one log that wait to be taken.
const MOST_ENDED: usize = 16;
/// What the scheduler writes of a job that has gone arrives within this.
const LAST_LINES: Duration = Duration::from_secs(10);

/// Whole lines of a log, or its last line.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub bytes: &'a [u8],
    pub offset: u64,
    /// How many lines came before, if the log was read from its start.
    pub lines: Option<u64>,
    /// When they were written, and whether that is only their file's last change.
    pub written: Option<(Time, bool)>,
    /// Gives a saved log's lines their times.
    pub calendar: Option<&'a Calendar>,
    /// The faults in them, in order.
    pub sighted: &'a [Sighted],
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Reader {
    account: Account,
    /// Where the attempt starts, which names its ending, and how far it has been read, which is its revision.
    start: u64,
    end: u64,
    order: u64,
    time: Option<Time>,
    time_estimated: bool,
    /// The last line, if it was passed over, and when it was written. It is not masked, and so not saved.
    #[serde(skip)]
    passed: Option<(Vec<u8>, Option<Time>)>,
    #[serde(skip)]
    last_words: String,
    /// When the job's last process went.
    closed: Option<Time>,
    ended: Vec<(u64, Ending)>,
    pace: Pace,
}

impl Reader {
    pub fn read(&mut self, text: Text<'_>) {
        let Text { bytes, offset, .. } = text;
        if self.end == 0 {
            (self.start, self.end) = (offset, offset);
        }
        if self.closed.zip(text.written).is_some_and(|(closed, (written, _))| written > closed + LAST_LINES) {
            self.begin_attempt(text.calendar);
        }
        let (mut at, mut lines, mut sighted) = (0, text.lines, text.sighted);
        while at < bytes.len() {
            if !self.account.is_awake() {
                let fault = sighted.first().map(|next| next.start.0.saturating_sub(offset + at as u64) as usize);
                let rest = &bytes[at..fault.map_or(bytes.len(), |fault| bytes.len().min(at + fault))];
                let hit =
                    last_words::find(rest).map(|hit| memrchr2(b'\n', b'\r', &rest[..hit]).map_or(0, |end| end + 1));
                let passed = &rest[..hit.unwrap_or(rest.len())];
                self.pass(passed, &text);
                at += passed.len();
                if at == bytes.len() {
                    break;
                }
                lines = lines.map(|lines| lines + memchr_iter(b'\n', passed).count() as u64);
            }
            let length = memchr2(b'\n', b'\r', &bytes[at..]).unwrap_or(bytes.len() - at);
            let (start, mut part) = (offset + at as u64, 0);
            if length > 0 {
                self.read_passed(text.calendar);
                line::messages(&bytes[at..at + length], Header::default(), &mut |message| {
                    let reached = sighted.partition_point(|next| next.start <= (start, part));
                    self.read_message(&message, &text, (start, lines), sighted[..reached].last());
                    (sighted, part) = (&sighted[reached..], part + 1);
                });
            }
            sighted = &sighted[sighted.partition_point(|next| next.start.0 <= start)..];
            lines = lines.map(|lines| lines + u64::from(bytes.get(at + length) == Some(&b'\n')));
            at += length + 1;
        }
        self.end = self.end.max(offset + bytes.len() as u64);
        self.pace.add(std::mem::take(&mut self.account.news).max(News::Lines));
    }

    /// Keeps the last of the lines that are not read, which may be the job's last words.
    fn pass(&mut self, passed: &[u8], text: &Text<'_>) {
        let passed = passed.trim_ascii_end();
        if !passed.is_empty() {
            // Each write's last line shows when the job still made progress.
            if self.passed.as_ref().is_some_and(|(_, time)| *time != text.written.map(|(time, _)| time)) {
                self.read_passed(text.calendar);
            }
            let line = &passed[memrchr2(b'\n', b'\r', passed).map_or(0, |end| end + 1)..];
            let (kept, time) = self.passed.get_or_insert_default();
            line[..line.len().min(KEPT_BYTES)].clone_into(kept);
            *time = text.written.map(|(time, _)| time);
            self.time_estimated = text.written.is_some_and(|(_, is_estimated)| is_estimated);
        }
    }

    fn read_passed(&mut self, calendar: Option<&Calendar>) {
        let Some((bytes, written)) = self.passed.take() else { return };
        line::messages(&bytes, Header::default(), &mut |message| {
            if let Some((prefix, body)) = parts(&message) {
                let time = written.or_else(|| calendar?.time(message.header.stamp?));
                self.account.read_before(prefix, body, time);
                (self.time, self.last_words) = (time.or(self.time), body.to_owned());
            }
        });
    }

    fn read_message(
        &mut self,
        message: &Message<'_>,
        text: &Text<'_>,
        at: (u64, Option<u64>),
        sighted: Option<&Sighted>,
    ) {
        let Some((prefix, body)) = parts(message) else { return };
        let printed = || text.calendar?.time(message.header.stamp.or_else(|| slurms_time(body))?);
        let time = text.written.map(|(time, _)| time).or_else(printed);
        self.order += 1;
        let line = Line {
            text: message.text,
            prefix,
            body,
            writer: message.header.writer,
            process: Process::writing(message, prefix),
            place: Place { order: self.order, line: at.1.map(|lines| lines + 1), time },
            sighted,
        };
        if self.account.is_over_before(&line, self.time_estimated) {
            self.end = self.end.max(at.0);
            self.begin_attempt(text.calendar);
        }
        let had_tracebacks = !self.account.tracebacks.is_empty();
        self.account.read(&line);
        if had_tracebacks || !self.account.tracebacks.is_empty() {
            self.account.news.raise(if self.account.tracebacks.holds_fatal() { News::End } else { News::Errors });
        }
        time.inspect(|time| self.account.date(*time));
        self.time = time.or(self.time);
        self.time_estimated = text.written.is_some_and(|(_, is_estimated)| is_estimated);
        if body.bytes().any(|byte| byte.is_ascii_alphabetic()) {
            clip(body, KEPT_BYTES).clone_into(&mut self.last_words);
        }
    }

    pub fn close(&mut self, time: Time) {
        self.closed = Some(time);
        self.pace.add(News::End);
    }

    /// What is read from here on belongs to the job's next attempt.
    fn begin_attempt(&mut self, calendar: Option<&Calendar>) {
        if self.ended.len() >= MOST_ENDED {
            self.ended.remove(0);
        }
        // An attempt that was over before its log was watched would take the time of the next.
        if self.end > self.start && !self.time_estimated {
            let ending = self.snapshot(calendar);
            self.ended.push(ending);
        }
        *self = Self { start: self.end, end: self.end, ended: std::mem::take(&mut self.ended), ..Self::default() };
    }

    fn snapshot(&mut self, calendar: Option<&Calendar>) -> (u64, Ending) {
        self.read_passed(calendar);
        self.pace.was_sent();
        let ending = Ending {
            revision: self.end - self.start,
            time: self.account.stopped_at().or(self.time),
            time_estimated: self.time_estimated,
            last_words: quote(&self.last_words),
            ..conclude::conclude(self.account.clone())
        };
        (self.start, ending)
    }

    /// The endings that are due, each with where its attempt starts. With no time, all that have changed.
    pub fn take(&mut self, now: Option<Time>, calendar: Option<&Calendar>) -> Vec<(u64, Ending)> {
        let mut endings = std::mem::take(&mut self.ended);
        if now.map_or(self.pace.has_news(), |now| self.pace.is_due(now)) {
            endings.push(self.snapshot(calendar));
        }
        endings
    }

    pub fn has_news(&self) -> bool {
        !self.ended.is_empty() || self.pace.has_news()
    }

    /// Whether an ending will be due within seconds.
    pub fn is_pressing(&self) -> bool {
        !self.ended.is_empty() || self.pace.is_pressing()
    }
}

/// A job's message as its prefixes and the rest, with a logger's `file.py:12] ` among the prefixes.
fn parts<'a>(message: &Message<'a>) -> Option<(&'a str, &'a str)> {
    let Message { text, body, header } = *message;
    (header.author != Author::Kernel && header.program != "faultline" && !body.starts_with("faultline: "))
        .then_some(())?;
    let start = body.as_ptr().addr().saturating_sub(text.as_ptr().addr()).min(text.len());
    let logger = clip(body, 160).split_once("] ").filter(|(place, _)| {
        place.rsplit_once(".py:").is_some_and(|(file, line)| line.parse::<u32>().is_ok() && !file.contains(['[', ':']))
    });
    let rest = logger.map_or(body, |(place, _)| body[place.len() + 1..].trim_start());
    Some((text.get(..start + body.len() - rest.len())?, rest))
}

/// Slurm's lines have their time in the middle.
fn slurms_time(body: &str) -> Option<Stamp> {
    Stamp::parse(&mut Cursor(body.split_once(" CANCELLED AT ")?.1))
}
