//! Cuts a stream into lines, skipping those that hold no rule's literal.

use std::time::Duration;

use faultline_model::revision;
use faultline_proto::{Ending, Fault, NodeState, Source, Time, Vendor};
use memchr::{memchr, memchr_iter, memchr2, memrchr2};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{
    ending::{self, Text},
    fold::Written,
    line::{self, Calendar, ESCAPE, Header},
    mask,
    rules::Rules,
    stream::{Position, Stream},
};

/// A longer line is read in pieces of this size, each overlapping the next.
const LINE_BYTES: usize = 16 << 10;
const OVERLAP_BYTES: usize = 512;
/// How long a line may stay unfinished before it is reported as it stands.
const UNFINISHED_WAIT: Duration = Duration::from_millis(200);
const STATE_VERSION: u32 = 1;

/// One journal entry.
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    pub cursor: &'a str,
    pub time: Time,
    /// It can hold many lines.
    pub message: &'a [u8],
    /// The process that wrote it, unless the kernel did.
    pub pid: Option<u32>,
}

/// The state of one stream. It serialises to any self-describing format, and refuses another version's state.
///
/// A fault's id is a hash of the stream's identity and then where the fault starts. Its revision and count follow from
/// the lines absorbed, so any two readers of the same bytes agree.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Detector {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    stream: Stream,
    /// The offset after the last byte fed.
    end: u64,
    /// The lines before the next one, which are all the file's only if it was read from its start.
    lines: u64,
    began_at_start: bool,
    written: Option<Written>,
    /// The bytes before `end` that no line break has ended yet.
    #[serde(serialize_with = "masked")]
    partial: Vec<u8>,
    /// Since when `partial` has held a literal, until it is reported.
    #[serde(skip)]
    waiting: Waiting,
    /// The pieces so far of a line that a container runtime split, and where the first began.
    #[serde(serialize_with = "masked")]
    pieces: Vec<u8>,
    pieces_start: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ending: Option<Box<ending::Reader>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Waiting {
    #[default]
    Unchecked,
    Since(Time),
    Done,
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        STATE_VERSION => Ok(STATE_VERSION),
        other => Err(de::Error::custom(format!("detector state has version {other}, not {STATE_VERSION}"))),
    }
}

fn masked<S: Serializer>(text: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    if text.is_empty() { text.serialize(serializer) } else { mask::overwrite(text).serialize(serializer) }
}

impl Detector {
    /// `identity` must name the stream and its generation alike for every reader, since ids come from it.
    pub fn new(identity: &str, source: Source) -> Self {
        Self::of(Stream::new(identity, Some(source)))
    }

    pub(crate) fn for_saved_log(identity: &str, calendar: Calendar) -> Self {
        let mut stream = Stream::new(identity, None);
        stream.calendar = Some(calendar);
        Self::of(stream)
    }

    fn of(stream: Stream) -> Self {
        Self {
            version: STATE_VERSION,
            stream,
            end: 0,
            lines: 0,
            began_at_start: true,
            written: None,
            partial: Vec::new(),
            waiting: Waiting::Unchecked,
            pieces: Vec::new(),
            pieces_start: 0,
            ending: None,
        }
    }

    /// Has it read how its job ends, too.
    pub fn with_endings(mut self) -> Self {
        (self.ending, self.stream.sighted) = (Some(Box::default()), Some(Vec::new()));
        self
    }

    /// The endings that have changed and are due. With no time, all that have changed, as when the job is over.
    pub fn take_endings(&mut self, now: Option<Time>) -> Vec<Ending> {
        let taken = self.ending.as_mut().map(|reader| reader.take(now, self.stream.calendar.as_ref()));
        let named = |(start, ending)| Ending { id: self.stream.id(start) + "-end", ..ending };
        taken.into_iter().flatten().map(named).collect()
    }

    /// Whether [`Self::take_endings`] has one to give within seconds, and whether at all, until more is fed.
    pub fn ending_is_due(&self) -> (bool, bool) {
        self.ending.as_ref().map_or((false, false), |reader| (reader.is_pressing(), reader.has_news()))
    }

    /// The job's processes have gone, so its ending is due, and what is written much later is its next attempt's.
    pub fn job_has_left(&mut self, time: Time) {
        self.ending.iter_mut().for_each(|reader| reader.close(time));
    }

    /// Takes text whose faults have been read, and how many lines came before it.
    fn read_ending(&mut self, bytes: &[u8], offset: u64, lines: u64) {
        let (Some(reader), Some(sighted)) = (&mut self.ending, &mut self.stream.sighted) else { return };
        let written = self.written.map(|written| match written {
            Written::At(time) => (time, false),
            Written::Before(time) => (time, true),
        });
        let (lines, calendar) = (self.began_at_start.then_some(lines), self.stream.calendar.as_ref());
        reader.read(Text { bytes, offset, lines, written, calendar, sighted: &std::mem::take(sighted) });
    }

    /// The vendor of the node's GPUs, which settles whose "CUDA" and "NCCL" a job means. An unknown one is ignored.
    pub fn set_vendor(&mut self, vendor: Vendor) {
        if vendor != Vendor::Unspecified {
            self.stream.installed = Some(vendor);
        }
    }

    /// Absorbs the bytes at `offset`, cut anywhere. Bytes already absorbed are skipped.
    pub fn feed(&mut self, rules: &Rules, offset: u64, bytes: &[u8], written: Written) {
        if offset > self.end {
            self.end_line(rules);
            (self.end, self.began_at_start) = (offset, false);
        }
        let seen = usize::try_from(self.end - offset).unwrap_or(usize::MAX);
        if let Some(bytes) = bytes.get(seen..).filter(|bytes| !bytes.is_empty()) {
            self.written = Some(written);
            self.append(rules, bytes);
        }
    }

    /// Absorbs a journal entry.
    pub fn entry(&mut self, rules: &Rules, entry: Entry<'_>) {
        let Entry { cursor, time, message, pid } = entry;
        let header = Header { pid, writer: pid.map_or(0, u64::from), ..Header::default() };
        let lines = message.split(|byte| matches!(byte, b'\n' | b'\r'));
        for (index, line) in (0..).zip(lines.flat_map(|line| line.chunks(LINE_BYTES))) {
            if self.stream.reads_every_line() || is_candidate(rules, line) {
                let start = xxhash_rust::xxh3::xxh3_64_with_seed(cursor.as_bytes(), index);
                let written = Some(Written::At(time));
                let position =
                    Position { start, line: self.lines, line_is_known: false, written, time_is_shared: true };
                self.stream.read_line(rules, line, header, position);
            }
            if self.ending.is_some() {
                // Entries have no offsets. The first one's time stands in, so that a stream begun anew has a new ending.
                let offset = if self.end == 0 { time.micros().unsigned_abs() / 1000 } else { self.end };
                self.stream.sighted.iter_mut().flatten().for_each(|sighted| sighted.start.0 = offset);
                (self.end, self.written, self.began_at_start) =
                    (offset + line.len() as u64 + 1, Some(Written::At(time)), false);
                self.read_ending(line, offset, 0);
            }
        }
        self.lines += 1;
    }

    /// Takes the faults that are new or have changed, and lets go of folds that have long been idle.
    /// Call it after each read, and every 200 ms or so unless [`Self::is_idle`].
    pub fn poll(&mut self, rules: &Rules, now: Time) -> Vec<Fault> {
        let mut faults = self.stream.folds.take_changed(now);
        self.waiting = match self.waiting {
            Waiting::Unchecked if is_candidate(rules, &self.partial) => Waiting::Since(now),
            Waiting::Since(since) if now.since(since) < UNFINISHED_WAIT => Waiting::Since(since),
            Waiting::Since(_) => {
                faults.extend(self.preview(rules, now));
                Waiting::Done
            }
            Waiting::Unchecked | Waiting::Done => Waiting::Done,
        };
        faults
    }

    /// The faults as they would be if the unfinished line ended here, at a revision that the whole line outranks.
    fn preview(&self, rules: &Rules, now: Time) -> impl Iterator<Item = Fault> + use<> {
        let mut ahead = Self { ending: None, ..self.clone() };
        ahead.end_line(rules);
        // Only a fault that begins on this line is sure to be replaced, since its id will be the same. A message that
        // is cut short reads as `other`, and its whole might join an earlier fault.
        let id = self.stream.id(self.end - self.partial.len() as u64);
        let faults = ahead.stream.folds.take_changed(now).into_iter().filter(move |fault| fault.id.starts_with(&id));
        faults
            .filter(|fault| fault.kind() != faultline_proto::Kind::Other)
            .map(|fault| Fault { revision: revision::before_line_ends(fault.revision), ..fault })
    }

    /// Whether [`Self::poll`] has nothing to report until more is fed.
    pub fn is_idle(&self) -> bool {
        !self.stream.folds.have_changed() && (self.partial.is_empty() || self.waiting == Waiting::Done)
    }

    /// Ends the stream, and takes what [`Self::poll`] has not yet given.
    pub fn finish(&mut self, rules: &Rules) -> Vec<Fault> {
        self.end_line(rules);
        self.stream.folds.close_where(|_| true);
        self.take_closed()
    }

    pub(crate) fn take_closed(&mut self) -> Vec<Fault> {
        self.stream.folds.take_closed(self.stream.calendar.as_ref())
    }

    pub(crate) fn take_loads(&mut self) -> Vec<NodeState> {
        std::mem::take(&mut self.stream.loads)
    }

    pub(crate) fn append(&mut self, rules: &Rules, mut bytes: &[u8]) {
        self.waiting = Waiting::Unchecked;
        while !self.partial.is_empty() && !bytes.is_empty() {
            let room = &bytes[..bytes.len().min(LINE_BYTES - self.partial.len())];
            let taken = memchr2(b'\n', b'\r', room).map_or(room.len(), |end| end + 1);
            let mut partial = std::mem::take(&mut self.partial);
            partial.extend_from_slice(&bytes[..taken]);
            (bytes, self.end) = (&bytes[taken..], self.end + taken as u64);
            if partial.len() == LINE_BYTES || matches!(partial.last(), Some(b'\n' | b'\r')) {
                let rest = self.read_windows(rules, &partial, self.end - partial.len() as u64);
                partial = rest.to_vec();
            }
            self.partial = partial;
        }
        if !bytes.is_empty() {
            self.partial = self.read_windows(rules, bytes, self.end).to_vec();
            self.end += bytes.len() as u64;
        }
    }

    fn end_line(&mut self, rules: &Rules) {
        let line = std::mem::take(&mut self.partial);
        if !line.is_empty() && (self.is_reading() || is_candidate(rules, &line)) {
            self.read_line(rules, &line, self.end - line.len() as u64);
        }
        let pieces = std::mem::take(&mut self.pieces);
        if !pieces.is_empty() {
            self.read_whole_line(rules, &pieces, self.pieces_start);
        }
        if !line.is_empty() {
            self.read_ending(&line, self.end - line.len() as u64, self.lines);
        }
    }

    /// Reads the whole lines of `bytes`, which begin a line, and returns the rest.
    fn read_windows<'a>(&mut self, rules: &Rules, mut bytes: &'a [u8], mut offset: u64) -> &'a [u8] {
        let mut skipped: &[u8] = &[];
        loop {
            let window = &bytes[..bytes.len().min(LINE_BYTES)];
            let read = match memrchr2(b'\n', b'\r', window) {
                Some(last) => {
                    let lines = self.lines;
                    self.read_lines(rules, &window[..=last], offset, &mut skipped);
                    self.read_ending(&window[..=last], offset, lines);
                    last + 1
                }
                None if window.len() == LINE_BYTES => {
                    // What starts in the overlap is the next piece's to read.
                    let step = LINE_BYTES - OVERLAP_BYTES;
                    if rules.prefilter(window).is_some_and(|start| start < step) {
                        self.note_skipped(&mut skipped);
                        self.read_line(rules, window, offset);
                    }
                    self.read_ending(&window[..step], offset, self.lines);
                    step
                }
                None => {
                    self.note_skipped(&mut skipped);
                    return bytes;
                }
            };
            (bytes, offset) = (&bytes[read..], offset + read as u64);
        }
    }

    fn is_reading(&self) -> bool {
        self.stream.reads_every_line() || !self.pieces.is_empty()
    }

    fn note_skipped(&mut self, skipped: &mut &[u8]) {
        self.stream.skip(last_lines(std::mem::take(skipped)));
    }

    /// `text` ends with a line break. `skipped` holds the latest unread lines, until one that is read needs them.
    fn read_lines<'a>(&mut self, rules: &Rules, text: &'a [u8], offset: u64, skipped: &mut &'a [u8]) {
        let mut at = 0;
        while at < text.len() {
            if !self.is_reading() {
                let rest = &text[at..];
                let quiet = &rest[..first_candidate_line(rules, rest).unwrap_or(rest.len())];
                self.lines += bytecount::count(quiet, b'\n') as u64;
                if last_lines(quiet).all(line::is_continuation) {
                    self.note_skipped(skipped);
                }
                *skipped = quiet;
                at += quiet.len();
            }
            let Some(length) = memchr2(b'\n', b'\r', &text[at..]) else { return };
            if length > 0 {
                self.note_skipped(skipped);
                self.read_line(rules, &text[at..at + length], offset + at as u64);
            }
            self.lines += u64::from(text[at + length] == b'\n');
            at += length + 1;
        }
    }

    fn read_line(&mut self, rules: &Rules, line: &[u8], start: u64) {
        let Some((is_last, content)) = container_piece(line).filter(|piece| !piece.0 || !self.pieces.is_empty()) else {
            let pieces = std::mem::take(&mut self.pieces);
            if !pieces.is_empty() {
                self.read_whole_line(rules, &pieces, self.pieces_start);
            }
            return self.read_whole_line(rules, line, start);
        };
        if self.pieces.is_empty() {
            self.pieces_start = start;
        }
        self.pieces.extend_from_slice(if self.pieces.is_empty() { line } else { content });
        if is_last || self.pieces.len() >= LINE_BYTES {
            let pieces = std::mem::take(&mut self.pieces);
            self.read_whole_line(rules, &pieces, self.pieces_start);
        }
    }

    fn read_whole_line(&mut self, rules: &Rules, line: &[u8], start: u64) {
        let (line_is_known, written) = (self.began_at_start, self.written);
        let position = Position { start, line: self.lines, line_is_known, written, time_is_shared: false };
        self.stream.read_line(rules, line, Header::default(), position);
    }
}

/// Whether a line in the container runtimes' format, `TIME stderr P text`, is the last piece, and its text.
fn container_piece(line: &[u8]) -> Option<(bool, &[u8])> {
    (line.get(10) == Some(&b'T')).then_some(())?;
    let rest = &line[memchr(b' ', line)?..];
    match rest.strip_prefix(b" stderr ").or_else(|| rest.strip_prefix(b" stdout "))? {
        [tag @ (b'P' | b'F'), b' ', content @ ..] => Some((*tag == b'F', content)),
        _ => None,
    }
}

/// The lines that are not empty, from the last to the first.
fn last_lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = text.iter().rposition(|byte| !matches!(byte, b'\n' | b'\r'))? + 1;
        let line;
        (text, line) = text[..end].split_at(line_start(text, end));
        Some(line)
    })
}

fn line_start(text: &[u8], within: usize) -> usize {
    memrchr2(b'\n', b'\r', &text[..within]).map_or(0, |end| end + 1)
}

fn is_candidate(rules: &Rules, line: &[u8]) -> bool {
    first_candidate_line(rules, line).is_some()
}

/// Where the first line that holds a literal starts, even if colour codes break the literal up.
fn first_candidate_line(rules: &Rules, text: &[u8]) -> Option<usize> {
    let plain_hit = rules.prefilter(text).map(|at| line_start(text, at));
    let before = &text[..plain_hit.unwrap_or(text.len())];
    let (mut at, mut plain) = (0, Vec::new());
    for escape in memchr_iter(ESCAPE, before) {
        let end = escape + 1 + line::sequence_length(&before[escape + 1..]).unwrap_or(0);
        // With another code close by, the bytes beside this one are not the text's.
        let is_harmless = match (before[..escape].last_chunk(), before[end..].first_chunk()) {
            (Some(&[_, _, _, _, _, _, b'\n' | b'\r']), _) => true,
            (Some(left), Some(right)) => {
                !right.iter().fold(false, |has, byte| has | (*byte == ESCAPE)) && !rules.may_join(*left, *right)
            }
            _ => false,
        };
        if is_harmless || escape < at {
            continue;
        }
        let start = line_start(before, escape);
        at = memchr2(b'\n', b'\r', &before[escape..]).map_or(before.len(), |found| escape + found);
        line::strip_escapes(&before[start..at], &mut plain);
        if rules.prefilter(&plain).is_some() {
            return Some(start);
        }
    }
    plain_hit
}
