//! Puts tracebacks together, from writers whose lines interleave.
//!
//! An error is held back for a few lines, since its message can go on and a further error can be chained to it.

use faultline_proto::{Blame, Kind};
use serde::{Deserialize, Serialize};

use super::{
    error::{Error, Line, Place},
    errors::{self, Certainty, Meaning, Role},
    process::Process,
};
use crate::{
    line::cursor::{Cursor, contains, split},
    stack::{self, Call, StackLine},
};

const MOST_WRITERS: usize = 32;
/// The lines after an error's first that can be its message.
const MESSAGE_LINES: u32 = 6;
/// The source lines that a frame can show.
const SOURCE_LINES: u32 = 14;
/// Other writers' lines after which a writer has said all that it will.
const STALE_LINES: u64 = 400;
const CHAIN_SIGNS: [&str; 3] =
    ["During handling of the above exception", "The above exception was the direct cause", "Original Traceback"];
const TOP_FRAMES: [&str; 2] = ["<module>", "_run_module_as_main"];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Traceback {
    writer: u64,
    last_order: u64,
    /// The writer's lines since its last frame or error.
    gap: u32,
    /// Frames are being printed.
    is_open: bool,
    has_heading: bool,
    calls: Vec<Call>,
    certainty: Certainty,
    /// What a line before it said of the next error.
    foretold: Option<(Certainty, Process)>,
    is_ignored: bool,
    held: Option<Error>,
    /// The next error belongs with the held one.
    is_chained: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tracebacks {
    writers: Vec<Traceback>,
    /// Errors of which no more will be read.
    #[serde(skip)]
    pub finished: Vec<Error>,
}

impl Tracebacks {
    pub fn is_empty(&self) -> bool {
        self.writers.is_empty()
    }

    /// Whether an error that is still held looks to have ended its process.
    pub fn holds_fatal(&self) -> bool {
        self.writers.iter().filter_map(|known| known.held.as_ref()).any(|held| held.certainty >= Certainty::Likely)
    }

    /// Says whether the line is part of a traceback or an error.
    pub fn read(&mut self, line: &Line<'_>) -> bool {
        self.finish_where(|known| known.last_order + STALE_LINES < line.place.order);
        let body = line.body;
        if CHAIN_SIGNS.iter().any(|sign| body.starts_with(sign)) {
            let traceback = self.of(line);
            traceback.is_chained = true;
            traceback.open(true);
        } else if contains(body, "Traceback (most recent call last)") && !is_error_line(body) {
            self.begin(line).open(true);
        } else if let Some(frame) = stack::parse(body) {
            self.frame(line, frame);
            self.crash_in_runtime(line);
        } else if let Some((_, thrown)) = split(body, "terminate called after throwing an instance of ") {
            let mut error = Error::new(line, thrown.trim_matches(['\'', '"']), "", Vec::new());
            (error.certainty, error.aborts) = (Certainty::Dead, true);
            self.hold(line, error);
        } else if let Some(message) = body.strip_prefix("what():") {
            let thrown = self.of(line).held.take_if(|held| held.aborts && held.message.is_empty());
            let mut error = Error::new(line, thrown.as_ref().map_or("", |thrown| &thrown.name), message, Vec::new());
            (error.certainty, error.aborts) = (Certainty::Dead, true);
            thrown.inspect(|thrown| error.process.learn(&thrown.process));
            self.hold(line, error);
        } else if let Some((name, message)) = error_line(body, self.find(line).is_some_and(|known| known.is_open)) {
            self.error(line, name, message);
        } else {
            return self.other(line);
        }
        true
    }

    /// Takes an error that is whole on its line, and any stack that follows it.
    pub fn hold(&mut self, line: &Line<'_>, error: Error) {
        let traceback = self.begin(line);
        (traceback.held, traceback.is_open, traceback.is_chained) = (Some(error), false, false);
    }

    /// Says how the writer's next error ends its process, or with `None`, that it ends nothing.
    pub fn foretell(&mut self, line: &Line<'_>, fate: Option<(Certainty, Process)>) {
        let traceback = self.begin(line);
        (traceback.is_ignored, traceback.foretold) = (fate.is_none(), fate);
        traceback.open(false);
    }

    /// Drops the frames of a traceback whose last line was a launcher's.
    pub fn discard(&mut self, line: &Line<'_>) {
        self.finish_where(|known| {
            known.writer == line.writer && known.is_open && error_line(line.body, true).is_some()
        });
    }

    /// Finishes the errors to which nothing more is being added.
    pub fn finish_held(&mut self) {
        let awaits_none = self.writers.iter_mut().filter(|known| !known.is_open && !known.is_chained);
        self.finished.extend(awaits_none.filter_map(|known| known.held.take()));
        self.writers.retain(|known| known.is_open || known.is_chained);
    }

    /// The log ends here. A traceback that it cuts off still tells that something went wrong.
    pub fn finish_all(&mut self) {
        let is_cut_off = |known: &&mut Traceback| {
            known.is_open && !known.is_ignored && known.held.is_none() && !known.calls.is_empty()
        };
        for known in self.writers.iter_mut().filter(is_cut_off) {
            let mut meaning = errors::meaning("", "", &known.calls);
            if meaning == Meaning::default() && known.certainty >= Certainty::Likely {
                (meaning.role, meaning.blame) = (Role::Wrapper, Some(Blame::Unknown));
            } else if meaning.role != Role::Launcher {
                continue;
            }
            let (place, calls) =
                (Place { order: known.last_order, ..Place::default() }, std::mem::take(&mut known.calls));
            let message = "The log ends in the middle of a traceback.".into();
            known.held = Some(Error { place, meaning, message, calls, ..Error::default() });
        }
        self.finish_where(|_| true);
    }

    fn finish_where(&mut self, is_over: impl Fn(&Traceback) -> bool) {
        self.finished.extend(self.writers.extract_if(.., |known| is_over(known)).filter_map(|known| known.held));
    }

    fn find(&self, line: &Line<'_>) -> Option<&Traceback> {
        self.writers.iter().find(|known| known.writer == line.writer)
    }

    fn of(&mut self, line: &Line<'_>) -> &mut Traceback {
        let at = self.writers.iter().position(|known| known.writer == line.writer).unwrap_or_else(|| {
            if self.writers.len() >= MOST_WRITERS {
                // One that has had its error is the cheapest to let go.
                let spent = self.writers.iter().position(|known| !known.is_open).unwrap_or(MOST_WRITERS - 1);
                self.finished.extend(self.writers.remove(spent).held);
            }
            self.writers.push(Traceback { writer: line.writer, ..Traceback::default() });
            self.writers.len() - 1
        });
        let traceback = &mut self.writers[at];
        (traceback.last_order, traceback.gap) = (line.place.order, 0);
        traceback
    }

    /// The writer's traceback, rid of an earlier error that the coming one has nothing to do with.
    fn begin(&mut self, line: &Line<'_>) -> &mut Traceback {
        let traceback = self.of(line);
        let earlier = traceback.held.take_if(|_| !traceback.is_chained);
        if earlier.is_some() && traceback.foretold.is_none() && !traceback.is_open {
            traceback.is_ignored = false;
        }
        self.finished.extend(earlier);
        self.of(line)
    }

    fn frame(&mut self, line: &Line<'_>, frame: StackLine<'_>) {
        match frame {
            StackLine::Caller(printed) => {
                let traceback = self.begin(line);
                if !traceback.is_open {
                    traceback.open(false);
                }
                if traceback.calls.is_empty() && TOP_FRAMES.contains(&printed.function) {
                    traceback.certainty = Certainty::Likely;
                } else if traceback.calls.is_empty() && traceback.has_heading {
                    traceback.certainty = Certainty::Caught;
                    traceback.is_ignored |= printed.function == "__del__";
                }
                stack::push_inner(&mut traceback.calls, printed);
            }
            StackLine::Callee(printed, _) => {
                let held = self.find(line).is_some().then(|| self.of(line).held.as_mut()).flatten();
                if let Some(crash) = held.filter(|held| held.meaning.kind == Kind::Signal && held.name.is_empty())
                    && crash.calls.len() < stack::MOST_FRAMES
                {
                    crash.calls.insert(0, Call::new(printed));
                }
            }
            StackLine::Place(_) => {}
        }
    }

    /// A frame can show that a crash was in a GPU's runtime.
    fn crash_in_runtime(&mut self, line: &Line<'_>) {
        if line.sighted.is_some_and(|sighted| sighted.kind == Kind::RuntimeCrash) {
            let mut error = Error { certainty: Certainty::Dead, aborts: true, ..Error::new(line, "", "", Vec::new()) };
            let is_crash = |held: &mut Error| held.meaning.kind == Kind::Signal;
            if let Some(crash) = self.writers.iter_mut().rev().find_map(|known| known.held.take_if(is_crash)) {
                (error.place, error.meaning.signal) = (crash.place, crash.meaning.signal);
            }
            self.finished.push(error);
        }
    }

    fn error(&mut self, line: &Line<'_>, name: &str, message: &str) {
        // A message can quote another error on a line of its own.
        if let Some(known) = self.find(line).filter(|known| !known.is_open && !known.is_chained && known.gap < 2)
            && known.held.as_ref().is_some_and(|held| held.message.ends_with(':') || name.starts_with("nccl"))
        {
            self.other(line);
            return;
        }
        let traceback = self.begin(line);
        let mut error = Error::new(line, name, message, std::mem::take(&mut traceback.calls));
        error.certainty = if traceback.is_open { traceback.certainty } else { Certainty::Unknown };
        if is_uncaught(line.prefix) {
            error.certainty = Certainty::Dead;
        }
        if let Some((certainty, process)) = traceback.foretold.take() {
            error.certainty = error.certainty.max(certainty);
            error.process.learn(&process);
        }
        if let Some(earlier) = traceback.held.take() {
            error = earlier.followed_by(error);
        }
        if traceback.is_ignored || is_warning(line.prefix) {
            error.meaning.role = Role::Harmless;
        }
        traceback.is_chained = error.meaning.role == Role::Carrier;
        (traceback.held, traceback.is_open) = (Some(error), false);
    }

    /// A frame's source, an error's further line, or none of a traceback's business.
    fn other(&mut self, line: &Line<'_>) -> bool {
        // A message of many lines has its prefix once.
        let own = self.writers.iter().position(|known| known.writer == line.writer);
        let latest = || (0..self.writers.len()).max_by_key(|at| self.writers[*at].last_order);
        let Some(at) = own.or_else(|| latest().filter(|_| line.writer == 0)) else { return false };
        let traceback = &mut self.writers[at];
        traceback.gap += 1;
        if traceback.is_open && traceback.gap <= SOURCE_LINES {
            return own.is_some() && (line.prefix.ends_with("  ") || line.prefix.contains('│'));
        }
        match traceback.held.as_mut().filter(|_| traceback.gap <= MESSAGE_LINES) {
            Some(crash) if line.body.starts_with("Current thread") => crash.calls.clear(),
            Some(held) if held.meaning.role != Role::Harmless => held.continue_with(line),
            Some(_) => {}
            None => self.finished.extend(self.writers.remove(at).held),
        }
        false
    }
}

impl Traceback {
    fn open(&mut self, has_heading: bool) {
        (self.is_open, self.has_heading, self.certainty) = (true, has_heading, Certainty::Unknown);
        self.calls.clear();
    }
}

/// PyTorch puts this prefix, and no logger's after it, on an error that nothing caught.
fn is_uncaught(prefix: &str) -> bool {
    prefix.trim_end().strip_suffix("]:").and_then(|start| start.rsplit_once('[')).is_some_and(|(_, last)| {
        last.strip_prefix("rank").is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_digit()))
    })
}

fn is_warning(prefix: &str) -> bool {
    let is_glogs = |word: &str| word.len() == 5 && word.starts_with('W') && word[1..].parse::<u16>().is_ok();
    contains(prefix, "WARN") || prefix.split([' ', ':']).any(is_glogs)
}

fn is_error_line(body: &str) -> bool {
    error_line(body, false).is_some()
}

/// An error's type and message. After frames, the type need not have one of the usual endings.
fn error_line(body: &str, follows_frames: bool) -> Option<(&str, &str)> {
    let mut cursor = Cursor(body);
    let path = cursor.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.'));
    if path.ends_with("RayTaskError") && cursor.skip("(") {
        cursor.take_while(|byte| byte != b')');
        cursor.expect(")")?;
    }
    let name = &body[..body.len() - cursor.0.len()];
    (cursor.0.is_empty() || cursor.skip(":") && matches!(cursor.peek(), None | Some(b' '))).then_some(())?;
    let class = path.rsplit('.').next().unwrap_or(path).trim_start_matches('_');
    let is_usual =
        ["Error", "Exception", "KeyboardInterrupt"].iter().any(|end| class.ends_with(end)) && class != "Error";
    let is_class = class.starts_with(|first: char| first.is_ascii_uppercase())
        && class.bytes().any(|byte| byte.is_ascii_lowercase())
        && (path.contains('.') || class.bytes().filter(u8::is_ascii_uppercase).count() > 1);
    let is_old_style = path.contains('.') && (class.ends_with("error") || class == "timeout");
    (is_usual || follows_frames && (is_class || is_old_style) && !class.ends_with("Warning"))
        .then_some((name, cursor.0.trim_start()))
}
