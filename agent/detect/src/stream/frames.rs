//! Gives each frame to the traceback, the suspected crash or the fault that it belongs to.

use super::{
    Reading, Stream,
    trace::{CRASH, Stacking},
};
use crate::{
    fold,
    line::Message,
    matching::Match,
    rules::STACK_RULE,
    stack::{self, Call, StackLine},
};

impl Stream {
    pub(super) fn read_frame(&mut self, reading: &Reading<'_>, frame: StackLine<'_>) {
        let Message { header, text, body } = reading.message;
        let (printed, index) = match frame {
            // TVM's crash handler prints native frames in Python's form.
            StackLine::Caller(printed) if !printed.file.ends_with(".py") && self.is_led(header.writer, CRASH) => {
                (printed, None)
            }
            StackLine::Caller(printed) => {
                let trace = self.trace(header.writer, false);
                trace.add_to_traceback(printed);
                return trace.saw_frame();
            }
            StackLine::Callee(printed, index) => (printed, index),
            StackLine::Place(printed) => (printed, None),
        };
        let is_place = matches!(frame, StackLine::Place(_));
        let is_debuggers_top =
            index == Some(0) && body.starts_with(['#', '0']) && !body.starts_with("0:") && !body.starts_with("0 ");
        if self.find_trace(header.writer).is_none() && !is_debuggers_top {
            return;
        }
        self.trace(header.writer, true).saw_frame();
        let Some(trace) = self.traces.last_mut() else { return };
        let begins = trace.follows(CRASH) || is_debuggers_top && trace.lead.is_none();
        if matches!(trace.stacking, Stacking::Nothing | Stacking::Traceback) && begins && !is_place {
            trace.restart(Stacking::Suspect);
        }
        // What came before was the program's own handler, and the crash is below.
        if trace.stacking == Stacking::Settled
            && trace.follows(CRASH)
            && printed.function.starts_with("<signal handler")
        {
            trace.restart(Stacking::Suspect);
        }
        let add = |calls: &mut Vec<Call>| match calls.last_mut() {
            Some(last) if is_place => {
                last.place(printed);
                true
            }
            _ => !is_place && stack::push(calls, printed),
        };
        match trace.stacking {
            Stacking::Into(serial) => {
                let Some(fold) = self.folds.numbered(serial) else { return };
                if index == Some(0) && fold.calls.len() > 1 {
                    return trace.restart(Stacking::Settled);
                }
                // gdb prints the top frame when it stops, and again in the backtrace.
                if index == Some(0) {
                    fold.calls.clear();
                }
                if add(&mut fold.calls) {
                    fold.quote(text, 0);
                    fold.touch();
                } else if fold.calls.len() > stack::MOST_FRAMES {
                    trace.restart(Stacking::Settled);
                }
            }
            Stacking::Suspect => {
                if index == Some(0) {
                    trace.calls.clear();
                }
                add(&mut trace.calls);
                let crash = trace.crashed_runtime().zip(reading.rules.named(STACK_RULE));
                match crash.and_then(|(vendor, rule)| Match::of_rule(reading.rules, rule, vendor)) {
                    Some(matched) => self.report(reading, matched, text),
                    None => trace.lead.iter_mut().for_each(|lead| fold::quote(&mut lead.excerpt, text, 0)),
                }
            }
            Stacking::Nothing | Stacking::Traceback | Stacking::Settled => {}
        }
    }
}
