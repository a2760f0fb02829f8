//! What one writer has printed of a record that spans lines.

use std::collections::BTreeMap;

use faultline_proto::Vendor;
use serde::{Deserialize, Serialize};

use crate::{
    fold::quote,
    line::{Message, pci},
    matching::detail,
    rules::{Rule, Scope, number},
    stack::{self, Call, Owner, Printed},
};

/// The lead whose facts any fault may take, and the one that makes a stack a crash.
pub const ANY: &str = "any";
pub const CRASH: &str = "crash";

const LEAD_LINES: u32 = 4;
/// A writer's lines between two frames, or between a traceback and its error.
const FRAME_GAP: u32 = 12;
/// A runtime that is deeper than this under system frames did not cause the crash.
const CRASH_DEPTH: usize = 12;
/// Where a healthy thread spends its time inside a runtime.
const WAITING: [&str; 6] = ["wait", "poll", "loop", "sync", "yield", "gettime"];
/// A stack through one of these has crashed, even if the line that said so is missing.
const ABORTING: [&str; 2] = ["abort", "__GI_abort"];
const ABORT_DEPTH: usize = 6;

/// Facts that came before their fault.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Lead {
    pub name: String,
    pub scope: Scope,
    lines_left: u32,
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    pub pci: Option<u64>,
    pub details: BTreeMap<String, String>,
    pub excerpt: String,
}

/// What the frames that a writer prints are for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stacking {
    #[default]
    Nothing,
    /// A Python traceback, whose error is still to come.
    Traceback,
    /// A stack that may turn out to be a crash in a GPU runtime.
    Suspect,
    /// The stack of the fold with this serial.
    Into(u64),
    /// One that is of no further interest, as are the other threads' after it.
    Settled,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trace {
    #[serde(rename = "speaker")]
    pub writer: u64,
    pub lead: Option<Lead>,
    pub stacking: Stacking,
    pub calls: Vec<Call>,
    /// The serial of the fold that this writer last reported.
    pub fold: Option<u64>,
    lines_since_frame: u32,
}

impl Trace {
    pub fn new(writer: u64) -> Self {
        Self { writer, ..Self::default() }
    }

    pub fn follows(&self, lead: &str) -> bool {
        self.lead.as_ref().is_some_and(|known| known.name == lead)
    }

    /// Whether its lead has more lines left than a usual one starts with.
    pub fn has_long_lead(&self) -> bool {
        self.lead.as_ref().is_some_and(|lead| lead.lines_left > LEAD_LINES)
    }

    pub fn open(&mut self, rule: &Rule, message: &Message<'_>, captures: &[(&str, &str)]) {
        let name = rule.opens.as_deref().unwrap_or_default();
        let continues = self.follows(name) && (rule.after.is_some() || name == CRASH && self.calls.is_empty());
        if !continues {
            self.lead = Some(Lead { name: name.to_owned(), scope: rule.scope(), ..Lead::default() });
            if !matches!(self.stacking, Stacking::Into(_)) || name != CRASH {
                self.restart(Stacking::Nothing);
            }
        }
        let Some(lead) = &mut self.lead else { return };
        lead.lines_left = lead.lines_left.max(rule.lines.unwrap_or(LEAD_LINES));
        lead.pci = lead.pci.or_else(|| pci(message.text).filter(|_| rule.scope() == Scope::Kernel));
        for (key, value) in captures {
            lead.pid = lead.pid.or(number(value).filter(|_| *key == "pid"));
            lead.rank = lead.rank.or(number(value).filter(|_| *key == "rank"));
            lead.details.extend(detail(key, value));
        }
        quote(&mut lead.excerpt, message.text, 0);
    }

    pub fn restart(&mut self, stacking: Stacking) {
        self.stacking = stacking;
        self.calls.clear();
        self.lines_since_frame = 0;
    }

    /// Notes a line that is no frame.
    pub fn pass(&mut self, body: &str) {
        self.lines_since_frame = self.lines_since_frame.saturating_add(1);
        if let Some(lead) = &mut self.lead {
            lead.lines_left = lead.lines_left.saturating_sub(1);
        }
        self.lead.take_if(|lead| lead.lines_left == 0);
        let is_over = match self.stacking {
            Stacking::Nothing | Stacking::Settled => false,
            // An exception's message can go on for a line or two.
            Stacking::Traceback if is_exception(body) => {
                self.lines_since_frame = self.lines_since_frame.max(FRAME_GAP - 2);
                false
            }
            Stacking::Suspect if self.follows(CRASH) => false,
            _ => self.lines_since_frame > FRAME_GAP,
        };
        if is_over {
            self.restart(Stacking::Nothing);
        }
    }

    pub fn saw_frame(&mut self) {
        self.lines_since_frame = 0;
    }

    pub fn add_to_traceback(&mut self, printed: Printed<'_>) {
        if self.stacking != Stacking::Traceback || self.lines_since_frame >= FRAME_GAP - 2 {
            self.restart(Stacking::Traceback);
        }
        stack::push_inner(&mut self.calls, printed);
    }

    /// The traceback that a fault ends, innermost first.
    pub fn take_traceback(&mut self) -> Vec<Call> {
        let mut calls = if self.stacking == Stacking::Traceback { std::mem::take(&mut self.calls) } else { Vec::new() };
        calls.reverse();
        calls
    }

    /// Whose runtime crashed, once the innermost frame outside the system's libraries shows it.
    pub fn crashed_runtime(&mut self) -> Option<Vendor> {
        // With no signal the stack may be a live process's, so only its very top counts.
        let is_abort = |call: &Call| ABORTING.contains(&call.frame.function.as_str());
        let was_signalled = self.follows(CRASH) || self.calls.iter().any(is_abort);
        let is_systems = |call: &Call| matches!(call.owner, Owner::System | Owner::Unknown);
        let is_passed = |call: &Call| was_signalled && is_systems(call);
        let depth = self.calls.iter().position(|call| !is_passed(call)).unwrap_or(self.calls.len());
        let may_be_waiting = |call: &Call| {
            let function = call.frame.function.to_lowercase();
            function.is_empty() || WAITING.iter().any(|word| function.contains(word))
        };
        match self.calls.get(depth) {
            Some(call @ Call { owner: Owner::Runtime(vendor), .. }) if was_signalled || !may_be_waiting(call) => {
                return Some(*vendor);
            }
            // The latest frame's library may be on the next line.
            _ if depth + 1 >= self.calls.len() && depth < CRASH_DEPTH => {}
            _ if self.calls.len() < ABORT_DEPTH && self.calls.iter().all(is_systems) => {}
            _ => self.restart(Stacking::Settled),
        }
        None
    }
}

/// Whether a line starts as `module.SomeError: ` does.
fn is_exception(body: &str) -> bool {
    let name = body.split([':', ' ']).next().unwrap_or_default();
    ["Error", "Exception", "Interrupt", "Exit"].iter().any(|end| name.ends_with(end))
}
