//! One error of one process, and the line that it is read from.

use faultline_model::{KindExt, kinds::Stops};
use faultline_proto::{Blame, Fault, Kind, Severity, Source, Time, text::clip};
use serde::{Deserialize, Serialize};

use super::{
    errors::{self, Certainty, Meaning, Role},
    process::Process,
};
use crate::{mask, stack::Call};

const MESSAGE_BYTES: usize = 400;
/// Enough to hold whole any secret that begins within [`MESSAGE_BYTES`].
const MASKED_BYTES: usize = 2048;
const NAME_BYTES: usize = 120;

/// A line's part in a fault that the rules found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sighted {
    /// Where its line starts, and which of the line's messages it is.
    pub start: (u64, u64),
    pub fault_id: String,
    pub kind: Kind,
    pub blame: Blame,
}

impl Sighted {
    /// `kind` is the line's own, which is not the fault's if it only echoes that.
    pub fn of(fault: &Fault, kind: Kind, start: (u64, u64)) -> Option<Self> {
        let blame =
            if kind == fault.kind() && fault.blame() != Blame::Unspecified { fault.blame() } else { kind.info().blame };
        let is_the_jobs = fault.source() != Source::Kernel && fault.severity() != Severity::Info;
        (is_the_jobs && kind.info().stops != Stops::Nothing).then(|| Self {
            start,
            fault_id: fault.id.clone(),
            kind,
            blame,
        })
    }
}

/// Where a message is in its log.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Place {
    /// Counts the messages that were read.
    pub order: u64,
    pub line: Option<u64>,
    pub time: Option<Time>,
}

/// One message, taken apart.
pub struct Line<'a> {
    pub text: &'a str,
    pub prefix: &'a str,
    pub body: &'a str,
    pub writer: u64,
    pub process: Process,
    pub place: Place,
    pub sighted: Option<&'a Sighted>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Error {
    pub writer: u64,
    pub process: Process,
    pub place: Place,
    pub meaning: Meaning,
    pub certainty: Certainty,
    /// Its type, if it has one.
    pub name: String,
    pub message: String,
    /// The other end of its chain of errors, as a type and a message.
    pub chained: String,
    /// Outermost first.
    pub calls: Vec<Call>,
    /// The stored fault that stands for it.
    pub fault_id: String,
    /// A C++ exception or a runtime's own report, which an abort follows.
    pub aborts: bool,
}

/// Text that is safe to keep: secrets masked, and bounded.
pub fn quote(text: &str) -> String {
    faultline_proto::text::shortened(&mask(clip(text.trim(), MASKED_BYTES)), MESSAGE_BYTES).into_owned()
}

impl Error {
    pub fn new(line: &Line<'_>, name: &str, message: &str, calls: Vec<Call>) -> Self {
        let mut error = Self {
            writer: line.writer,
            process: line.process.clone(),
            place: line.place,
            meaning: errors::meaning(name, message, &calls),
            name: clip(&mask(name), NAME_BYTES).to_owned(),
            message: quote(message),
            calls,
            ..Self::default()
        };
        error.take_fault(line.sighted);
        error
    }

    /// Adds a further line of the message, which can tell what the first did not.
    pub fn continue_with(&mut self, line: &Line<'_>) {
        if self.message.is_empty() || self.message.ends_with(':') {
            self.message = quote(&format!("{} {}", self.message, line.body));
        }
        let further = errors::meaning(&self.name, line.body, &[]);
        if self.meaning == Meaning::default() {
            self.meaning = further;
        } else if self.meaning.kind == Kind::CollectiveError && matches!(further.kind, Kind::Network | Kind::Storage) {
            // NCCL's errors end with what lay under them.
            let role = if self.meaning.role == Role::Own { Role::Own } else { further.role };
            (self.meaning, self.chained) = (Meaning { role, ..further }, quote(line.body));
            self.fault_id.clear();
        }
        self.take_fault(line.sighted);
    }

    /// The rules know a GPU's faults better than an error's type tells them.
    fn take_fault(&mut self, sighted: Option<&Sighted>) {
        let Some(Sighted { fault_id, kind, blame, .. }) = sighted else { return };
        let is_echo = faultline_model::is_echo(*kind, *blame);
        let takes = match self.meaning.role {
            Role::Harmless | Role::Interrupt | Role::Launcher => false,
            Role::Own if self.meaning.is_specific() => self.fault_id.is_empty() && !is_echo,
            Role::Echo => !is_echo || self.fault_id.is_empty() && self.meaning.kind != Kind::Network,
            Role::Own | Role::Carrier | Role::Wrapper => true,
        };
        if takes {
            let role = if is_echo { Role::Echo } else { Role::Own };
            self.meaning = Meaning { role, kind: *kind, blame: Some(*blame), signal: None, ..self.meaning };
            self.fault_id.clone_from(fault_id);
        }
    }

    /// Joins the error that was raised while this one was handled, or that this one carried.
    pub fn followed_by(self, later: Self) -> Self {
        let keeps_earlier = match (self.meaning.role, later.meaning.role) {
            (_, Role::Interrupt | Role::Launcher) | (Role::Carrier | Role::Harmless, _) => false,
            (Role::Interrupt, _) | (Role::Own | Role::Echo, Role::Wrapper | Role::Harmless) => true,
            (Role::Own, Role::Echo) => self.meaning.is_specific() || later.meaning.kind == Kind::CollectiveError,
            (Role::Own, _) => self.meaning.is_specific(),
            (Role::Echo, _) => !later.meaning.is_specific(),
            (Role::Wrapper, _) => later.meaning.role == Role::Wrapper,
            (Role::Launcher, _) => true,
        };
        let (place, certainty) = (self.place, self.certainty.max(later.certainty));
        let (mut kept, other) = if keeps_earlier { (self, later) } else { (later, self) };
        if !other.meaning.is_specific() || kept.chained.is_empty() {
            kept.chained = other.said();
        }
        // A library's error has the user's frame only in the traceback that went on to the top.
        if !kept.calls.iter().any(Call::is_users) {
            kept.calls.splice(0..0, other.calls.into_iter().rfind(Call::is_users));
        }
        kept.process.learn(&other.process);
        kept.meaning.ends_job |= other.meaning.ends_job;
        Self { place, certainty, aborts: kept.aborts || other.aborts, ..kept }
    }

    /// As in `KeyError: 'label'`.
    pub fn said(&self) -> String {
        let parts = [self.name.as_str(), &self.message];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": ")
    }

    /// Whether another process, or a launcher's summary, tells of the same trouble.
    pub fn is_like(&self, other: &Self) -> bool {
        let innermost = |error: &Self| error.calls.last().map(|call| (call.frame.file.clone(), call.frame.line));
        let is_same_text = || {
            self.name == other.name
                && (self.message == other.message || innermost(self).is_some() && innermost(self) == innermost(other))
        };
        (self.meaning.role, self.meaning.kind, &self.meaning.signal)
            == (other.meaning.role, other.meaning.kind, &other.meaning.signal)
            && (self.meaning.role == Role::Echo
                || self.meaning.kind != Kind::Exception && self.fault_id == other.fault_id
                || is_same_text())
    }
}
