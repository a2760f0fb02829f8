//! Turns a match into a new fold, or adds it to the one that it belongs to.

use faultline_proto::{Action, Fault, Kind, Source, Vendor};

use super::{
    Position, Reading, Stream,
    trace::{ANY, Lead, Stacking, Trace},
};
use crate::{
    ending::Sighted,
    fold::{Fold, Mark, Observation, Place, is_the_hosts},
    line::{self, Author, cursor},
    matching::Match,
    rules::{Role, STACK_RULE, Scope},
    stack::Call,
};

/// A job has few kinds of fault at once. A node has a few for each GPU, and a saved log may hold many nodes.
const MOST_JOB_FOLDS: usize = 16;
const MOST_KERNEL_FOLDS: usize = 256;

impl Stream {
    pub(super) fn report<'a>(&mut self, reading: &Reading<'a>, matched: Match<'a>, text: &'a str) {
        let (rules, rule, mut header) = (reading.rules, matched.rule, reading.message.header);
        let is_crash = rule.id == STACK_RULE;
        let is_led = self.is_led(header.writer, ANY);
        let trace = self.trace(header.writer, is_crash || is_led || rule.after.is_some());
        let lead = trace.lead.take_if(|lead| is_crash || lead.name == ANY || rule.after.as_ref() == Some(&lead.name));
        let calls = if is_crash { std::mem::take(&mut trace.calls) } else { trace.take_traceback() };
        let scope = lead.as_ref().filter(|_| is_crash).map_or(rule.scope(), |lead| lead.scope);
        let is_gpus = !is_the_hosts(matched.evidence.kind);
        let on_line = || line::pci(text).or(lead.as_ref().and_then(|lead| lead.pci));
        let pci = matched.pci.or_else(|| (scope == Scope::Kernel && is_gpus).then(on_line)?);
        // In the kernel's lines the process is the one named, and never the one that passed the line on.
        let named = match scope {
            Scope::Kernel => cursor::number_after(text, "pid="),
            // A prefix that is not known can hide a worker's own.
            Scope::Job => header.pid.or_else(|| cursor::number_after(text.get(..matched.start)?, " pid=")),
        };
        header.pid = matched.pid.or(lead.as_ref().and_then(|lead| lead.pid)).or(named).filter(|pid| *pid != 0);
        header.rank = header.rank.or(lead.as_ref().and_then(|lead| lead.rank)).or(matched.rank);
        let place = Place { part: matched.part(), ..self.place(scope, &header, pci) };
        let mark = (self.source.is_none() && scope == Scope::Kernel).then(|| Mark {
            section: self.sections.number ^ header.file,
            text: xxhash_rust::xxh3::xxh3_64(reading.message.body.as_bytes()),
        });
        let seen = Observation { matched, header, text, place, moment: self.moment(reading), mark };
        if (seen.matched.evidence.kind, seen.matched.class.action) == (Kind::GpuReset, Some(Action::None)) {
            let is_over =
                |fold: &&mut Fold| fold.place.may_be(place) && fold.place.pci.is_some() && fold.fault.rule != rule.id;
            self.folds.open_mut().filter(is_over).for_each(|fold| fold.has_ended = true);
        }

        let joins = self.folds.join(&seen, rules, reading.position.time_is_shared);
        if !joins && seen.matched.evidence.role == Role::Echo {
            return;
        }
        if !joins {
            let most = if self.source.is_some_and(|source| source != Source::Kernel) {
                MOST_JOB_FOLDS
            } else {
                MOST_KERNEL_FOLDS
            };
            self.folds.begin(self.new_fault(reading, &seen), &seen, most);
        }
        let assumed = self.assumed_vendor().filter(|_| is_gpus || seen.matched.vendor.is_some());
        let (Some(fold), Some(trace)) = (self.folds.latest(), self.traces.last_mut()) else { return };
        let adopts = !joins || fold.yields_to(&seen.matched, rules);
        if adopts {
            fold.adopt(&seen, rules);
            lead.into_iter().for_each(|lead| take_lead(fold, lead, text));
        }
        // Only AMD's stack borrows the other's words.
        let is_sure = scope == Scope::Kernel || is_crash || seen.matched.vendor == Some(Vendor::Amd);
        if !joins || fold.vendor_is_assumed && (is_sure || fold.fault.vendor() == Vendor::Unspecified) {
            let vendor = if is_sure { seen.matched.vendor } else { assumed.or(seen.matched.vendor) };
            fold.fault.set_vendor(vendor.unwrap_or_default());
            fold.vendor_is_assumed = !is_sure && vendor != Some(Vendor::Amd) && (is_gpus || vendor.is_some());
        }
        if !joins && scope == Scope::Kernel && is_gpus {
            self.hosts.describe(header.host, pci, &mut fold.fault);
        }
        fold.absorb(&seen, rules, self.calendar.as_ref());
        let evidence = seen.matched.evidence;
        if let Some(sighted) = self.sighted.as_mut().filter(|_| evidence.role != Role::Echo && fold.is_fault()) {
            sighted.extend(Sighted::of(&fold.fault, evidence.kind, (reading.position.start, reading.part)));
        }
        let serial = fold.serial;
        trace.fold = Some(serial);
        take_stack(fold, trace, &seen, calls, adopts);
        if !header.program.is_empty() && rule.counts != Some(false) {
            self.expect_repeats(header.host, serial);
        }
    }

    fn new_fault(&self, reading: &Reading<'_>, seen: &Observation<'_>) -> Fault {
        let Position { start, line, line_is_known, .. } = reading.position;
        let part = if reading.part == 0 { String::new() } else { format!("-{}", reading.part) };
        let source = match seen.place.scope {
            Scope::Kernel if self.is_kernels(&seen.header) => Source::Kernel,
            Scope::Kernel if seen.header.author == Author::Service => Source::Journal,
            _ if seen.header.program.is_empty() => Source::Job,
            _ => Source::Journal,
        };
        Fault {
            id: self.id(start) + &part,
            source: self.source.unwrap_or(source).into(),
            line: line_is_known.then_some(line + 1),
            ..Fault::default()
        }
    }
}

fn take_lead(fold: &mut Fold, lead: Lead, text: &str) {
    for (key, value) in &lead.details {
        fold.add_detail(key, value);
    }
    lead.excerpt.lines().filter(|line| !text.contains(line)).for_each(|line| fold.quote(line, 0));
}

/// Gives the fold the stack that came before the observation, or has it await the one that comes after.
fn take_stack(fold: &mut Fold, trace: &mut Trace, seen: &Observation<'_>, calls: Vec<Call>, adopts: bool) {
    let has_users = |calls: &[Call]| calls.iter().any(Call::is_users);
    let is_better =
        adopts || has_users(&calls) && !has_users(&fold.calls) && seen.matched.evidence.kind == fold.evidence.kind;
    let takes = !calls.is_empty() && (fold.calls.is_empty() || is_better);
    if takes {
        fold.calls = calls;
    }
    // A first-hand report's stack is the GPU's own, which beats any that the host printed.
    if adopts
        && !takes
        && seen.matched.evidence.role == Role::Origin
        && seen.matched.evidence.kind != Kind::DeviceAssert
    {
        fold.calls.clear();
    }
    let is_crash = seen.matched.rule.id == STACK_RULE;
    trace.restart(match (takes && is_crash || fold.calls.is_empty(), is_crash) {
        (true, _) => Stacking::Into(fold.serial),
        (false, true) => Stacking::Settled,
        (false, false) => Stacking::Nothing,
    });
}
