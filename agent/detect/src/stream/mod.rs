//! Reads a stream's messages in order, and joins what the rules find in them into folds.
//!
//! Everything here depends only on the lines and the times given with them, never on how they were cut into reads.

mod folds;
mod frames;
mod hosts;
mod later;
mod notes;
mod report;
mod trace;

use faultline_proto::{NodeState, Source, Vendor};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use self::{
    folds::Folds,
    hosts::{Banner, Hosts},
    trace::Trace,
};
use crate::{
    fold::{Fold, Moment, Place, Written},
    line::{self, Author, Calendar, Header, Message, Stamp},
    matching::{Hits, Match},
    rules::{Doubt, Role, Rule, Rules, Scope},
    sections::Sections,
    stack,
};

/// How many lines are read in full after one that matters.
const FOLLOWING_LINES: u32 = 48;
/// Writers whose records may interleave.
const MOST_TRACES: usize = 64;
/// A line that is at least this long may have been wrapped.
const WRAPPED_BYTES: usize = 40;

/// Where and when a line is.
#[derive(Debug, Clone, Copy)]
pub struct Position {
    /// The line's offset, or a hash of its entry's cursor.
    pub start: u64,
    /// How many lines came before it, and whether they are all the file's.
    pub line: u64,
    pub line_is_known: bool,
    pub written: Option<Written>,
    /// Whether every reader is told the same time, as the journal's are.
    pub time_is_shared: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Stream {
    identity: u64,
    /// `None` for a saved log, whose lines may come from anywhere.
    source: Option<Source>,
    /// The vendor by the node's inventory, by the latest sign in the log, and by the log's wording.
    pub installed: Option<Vendor>,
    shown: Option<Vendor>,
    hinted: Option<Vendor>,
    #[serde(rename = "awake")]
    lines_to_read: u32,
    /// The latest time printed near here.
    clock: Option<Stamp>,
    /// Who wrote the latest line of a saved log that is not indented under another.
    #[serde(skip)]
    entry_author: Author,
    /// The writer that wrote last comes last.
    traces: Vec<Trace>,
    /// The end of a line whose error message may go on in the next.
    wrapped: Option<String>,
    /// The line before spoke of an error.
    #[serde(default)]
    follows_error: bool,
    /// The hosts whose latest line was a fault's, each with the fold's serial.
    #[serde(default)]
    repeatable: Vec<(u64, u64)>,
    #[serde(skip)]
    sections: Sections,
    hosts: Hosts,
    pub folds: Folds,
    /// The faults that the latest lines had a part in, if a job's ending is being read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sighted: Option<Vec<crate::ending::Sighted>>,
    #[serde(skip)]
    pub calendar: Option<Calendar>,
    /// The drivers that a saved log showed loading.
    #[serde(skip)]
    pub loads: Vec<NodeState>,
}

/// One message on its way through a stream.
struct Reading<'a> {
    rules: &'a Rules,
    message: Message<'a>,
    hits: Hits<'a>,
    position: Position,
    /// Which of its line's messages it is.
    part: u64,
}

impl Stream {
    pub fn new(identity: &str, source: Option<Source>) -> Self {
        Self { identity: xxh3_64(identity.as_bytes()), source, ..Self::default() }
    }

    /// Whether the next line must be read even if it holds no literal.
    pub fn reads_every_line(&self) -> bool {
        self.lines_to_read > 0 || self.sections.wants_next_line()
    }

    pub fn read_line(&mut self, rules: &Rules, bytes: &[u8], header: Header<'_>, position: Position) {
        if let Some(calendar) = &mut self.calendar
            && let Some(date) = self.sections.read(bytes)
        {
            self.folds.close_all_by(calendar);
            calendar.latest = date;
        }
        let host = self.sections.host.clone();
        let (mut part, continues) = (0, line::is_continuation(bytes));
        let mut header = Header { host: host.as_deref().unwrap_or(header.host), ..header };
        if self.source == Some(Source::Kernel) {
            header.author = Author::Kernel;
        } else if continues && self.source.is_none() && self.entry_author == Author::Service {
            header.author = Author::Service;
        }
        line::messages(bytes, header, &mut |message| {
            self.entry_author = if continues { self.entry_author } else { message.header.author };
            self.read(&Reading { rules, hits: Hits::new(rules, message.text), message, position, part });
            part += 1;
        });
        self.lines_to_read = self.lines_to_read.saturating_sub(1);
        if self.lines_to_read == 0 {
            (self.traces, self.wrapped, self.repeatable) = Default::default();
        }
    }

    /// Notes what the lines after some that were not read need to know of them, latest first.
    pub fn skip<'a>(&mut self, mut lines: impl Iterator<Item = &'a [u8]>) {
        let Some(last) = lines.next() else { return };
        self.follows_error = speaks_of_error(last);
        let author;
        // A fault's own line often has no time, and the line before it has.
        (self.clock, author) = line::heading(last);
        if !line::is_continuation(last) {
            self.entry_author = author;
        } else if let Some(first) = lines.find(|line| !line::is_continuation(line)) {
            self.entry_author = line::heading(first).1;
        }
    }

    /// Whether a line in the kernel's words is to be taken as the kernel's.
    fn is_kernels(&self, header: &Header<'_>) -> bool {
        self.source.map_or(!header.author.is_a_process(), |source| source == Source::Kernel)
    }

    fn read(&mut self, reading: &Reading<'_>) {
        let Reading { rules, message, hits, .. } = reading;
        self.clock = message.header.stamp.or(self.clock);
        let wrapped = self.wrapped.take();
        let follows_error = std::mem::replace(&mut self.follows_error, speaks_of_error(message.text.as_bytes()));
        if !self.repeatable.is_empty() {
            self.read_repeats(reading);
        }
        let mut matched = None;
        // Faultline's own log quotes the faults that it has found.
        if !hits.rules.is_empty() && message.header.program != "faultline" {
            self.read_signs(reading);
            self.read_banners(reading);
            self.read_leads(reading);
            let applies = |rule: &Rule| self.allows(rule, &message.header) && self.is_led_on_gpu(rule, message);
            // A name alone and far indented is a compiler's suggestion, unless a console wrapped it off an error.
            let is_wrapped = follows_error && message.text.starts_with(' ') && !message.body.contains(' ');
            let message = if is_wrapped { &Message { text: message.body, ..*message } } else { message };
            matched = Match::best(rules, hits, message, applies).map(|matched| (matched, message.text));
        }
        if let Some((matched, text)) = matched {
            if matched.lacks_code() && message.text.len() >= WRAPPED_BYTES {
                let end = crate::matching::around(message.text, message.text.len(), 240);
                self.wrapped = Some(crate::mask(&message.text[end]).into_owned());
            }
            self.report(reading, matched, text);
        } else if let Some(frame) = stack::parse(message.body) {
            self.read_frame(reading, frame);
        } else {
            if let Some(start) = wrapped {
                self.read_wrapped(reading, &start);
            }
            if let Some(trace) = self.find_trace(message.header.writer).map(|at| &mut self.traces[at]) {
                trace.pass(message.body);
                self.lines_to_read = if trace.has_long_lead() { self.lines_to_read.max(2) } else { self.lines_to_read };
            }
        }
        self.read_notes(reading);
        if message.header.program != "faultline" {
            self.read_recoveries(reading);
        }
    }

    fn allows(&self, rule: &Rule, header: &Header<'_>) -> bool {
        let is_kernels = self.source.map_or(header.author == Author::Kernel, |source| source == Source::Kernel);
        (rule.scope() == Scope::Kernel || !is_kernels)
            && rule.after.as_deref().is_none_or(|lead| self.is_led(header.writer, lead))
            && (rule.doubt != Some(Doubt::Confirms) || self.folds.has_doubts())
    }

    fn is_led_on_gpu(&self, rule: &Rule, message: &Message<'_>) -> bool {
        let leads = || self.traces[self.find_trace(message.header.writer)?].lead.as_ref()?.pci;
        !rule.same_gpu || leads().zip(line::pci(message.text)).is_none_or(|(leads, own)| leads == own)
    }

    fn is_led(&self, writer: u64, lead: &str) -> bool {
        self.find_trace(writer).is_some_and(|at| self.traces[at].follows(lead))
    }

    /// A line with no prefix continues the latest record, since a message of many lines has its prefix once.
    fn find_trace(&self, writer: u64) -> Option<usize> {
        self.traces.iter().rposition(|trace| writer == 0 || trace.writer == writer)
    }

    /// The writer's trace, which becomes the latest. Asking for it shows that the line matters.
    fn trace(&mut self, writer: u64, continues: bool) -> &mut Trace {
        self.lines_to_read = FOLLOWING_LINES;
        let own = |traces: &[Trace]| traces.iter().rposition(|trace| trace.writer == writer);
        match if continues { self.find_trace(writer) } else { own(&self.traces) } {
            Some(at) => {
                let last = self.traces.len() - 1;
                self.traces.swap(at, last);
            }
            None => {
                if self.traces.len() >= MOST_TRACES {
                    // One that awaits nothing is the cheapest to forget.
                    let is_spent = |trace: &Trace| trace.calls.is_empty() && trace.lead.is_none();
                    self.traces.swap_remove(self.traces.iter().position(is_spent).unwrap_or(0));
                }
                self.traces.push(Trace::new(writer));
            }
        }
        let last = self.traces.len() - 1;
        &mut self.traces[last]
    }

    fn read_signs(&mut self, reading: &Reading<'_>) {
        let (text, before) = (reading.message.text, self.assumed_vendor());
        let vendor = |role, known: Option<Vendor>| {
            let mut news = reading.hits.with_role(role).filter(|rule| rule.vendor != known);
            news.find(|rule| rule.accepts(text)).and_then(|rule| rule.vendor).or(known)
        };
        let had_no_sign = self.shown.is_none();
        (self.shown, self.hinted) = (vendor(Role::Sign, self.shown), vendor(Role::Hint, self.hinted));
        let Some(vendor) = self.assumed_vendor().filter(|vendor| Some(*vendor) != before) else { return };
        // A log's first sign speaks for all of it. A later one may be another job's, and speaks for what is near.
        let reach = if had_no_sign && self.shown.is_some() { usize::MAX } else { usize::from(self.lines_to_read > 0) };
        for fold in self.folds.recent(Scope::Job).take(reach) {
            if fold.vendor_is_assumed && fold.fault.vendor() != vendor {
                fold.fault.set_vendor(vendor);
                fold.vendor_is_assumed = vendor != Vendor::Amd;
                fold.touch();
            }
        }
    }

    fn assumed_vendor(&self) -> Option<Vendor> {
        self.installed.or(self.shown).or(self.hinted)
    }

    fn read_banners(&mut self, reading: &Reading<'_>) {
        let Message { header, text, .. } = reading.message;
        // A job that prints a banner says nothing of its node's driver.
        let rules = reading.hits.with_role(Role::Banner).filter(|_| self.is_kernels(&header));
        for (rule, facts) in rules.filter_map(|rule| Some((rule, rule.captures(text)?))).collect::<Vec<_>>() {
            let time = self.moment(reading).time(self.calendar.as_ref());
            let banner = Banner { host: header.host, vendor: rule.vendor, pci: line::pci(text), facts: &facts, time };
            if banner.is_boot() || banner.is_load() {
                let place = self.place(Scope::Kernel, &header, None);
                let is_over = |fold: &Fold| {
                    (fold.place.scope, fold.place.channel) == (Scope::Kernel, place.channel)
                        && (banner.is_boot() || Some(fold.fault.vendor()) == banner.vendor)
                };
                match self.source {
                    Some(_) => self.folds.close_where(is_over),
                    // A saved log may yet hold a copy of their lines.
                    None => self.folds.open_mut().filter(|fold| is_over(fold)).for_each(|fold| fold.has_ended = true),
                }
            }
            self.loads.extend(self.hosts.learn(&banner).filter(|_| self.source.is_none()));
        }
    }

    fn read_leads(&mut self, reading: &Reading<'_>) {
        let message = &reading.message;
        for rule in reading.hits.with_role(Role::Lead) {
            if let Some(captures) = self.allows(rule, &message.header).then(|| rule.captures(message.text)).flatten() {
                self.trace(message.header.writer, rule.after.is_some()).open(rule, message, &captures);
            }
        }
    }

    /// Tries a line as the rest of the one before, whether it was broken inside a word or at a space.
    fn read_wrapped(&mut self, reading: &Reading<'_>, start: &str) {
        for gap in ["", " "] {
            let text = [start, gap, reading.message.body].concat();
            let (message, hits) =
                (Message { text: &text, body: &text, ..reading.message }, Hits::new(reading.rules, &text));
            let matched = Match::best(reading.rules, &hits, &message, |rule| self.allows(rule, &message.header));
            if let Some(matched) = matched.filter(|matched| matched.has_code()) {
                let header = Header { repeats: Some(0), ..message.header };
                return self.report(
                    &Reading { message: Message { header, ..message }, hits, ..*reading },
                    matched,
                    &text,
                );
            }
        }
    }

    fn moment(&self, reading: &Reading<'_>) -> Moment {
        let Position { written, line, time_is_shared, .. } = reading.position;
        let Header { stamp, uptime, .. } = reading.message.header;
        let is_printed = !time_is_shared;
        Moment {
            written,
            stamp: stamp.filter(|_| is_printed),
            nearby: self.clock.filter(|_| is_printed),
            uptime: uptime.filter(|_| is_printed),
            line,
        }
    }

    pub fn id(&self, start: u64) -> String {
        format!("{:016x}{start:016x}", self.identity)
    }

    fn place(&self, scope: Scope, header: &Header<'_>, pci: Option<u64>) -> Place {
        // Syslog may give a host's short name where another tool gives its whole one.
        let host = faultline_proto::parse::short_host(header.host);
        let channel = match scope {
            // A job's own lines name many hosts, and all of them are in one job.
            Scope::Job if header.program.is_empty() && pci.is_none() => None,
            Scope::Job => Some(xxh3_64_with_seed(header.program.as_bytes(), xxh3_64(host.as_bytes()))),
            Scope::Kernel if host.is_empty() => Some(header.file).filter(|file| *file != 0),
            Scope::Kernel => Some(xxh3_64_with_seed(b"", xxh3_64(host.as_bytes()))),
        };
        let is_quoted = scope == Scope::Kernel && self.source.is_none() && !self.is_kernels(header);
        Place { scope, channel, pci, part: None, is_quoted }
    }
}

fn speaks_of_error(line: &[u8]) -> bool {
    let starts = |at: usize| [&b"Error:"[..], b"ERROR ", b"Exception:"].iter().any(|word| line[at..].starts_with(word));
    memchr::memchr_iter(b'E', line).any(starts)
}
