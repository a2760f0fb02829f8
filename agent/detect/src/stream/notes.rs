//! Adds the facts on a line to the fault before it.

use super::{Reading, Stream};
use crate::{
    fold::{Fold, Place, is_the_hosts},
    line::{self, Message},
    rules::{Role, Rule, Scope, number},
};

/// After this many occurrences a fold has all the facts that it is going to get.
const NOTED_COUNT: u64 = 64;

impl Stream {
    pub(super) fn read_notes(&mut self, reading: &Reading<'_>) {
        let Message { header, text, .. } = reading.message;
        let is_wanted =
            self.lines_to_read > 0 && self.folds.latest().is_some_and(|fold| fold.fault.count <= NOTED_COUNT);
        let mut pci = None;
        for &(rule, start) in reading.hits.rules.iter().filter(|(rule, _)| is_wanted && rule.role == Role::Note) {
            let scope = rule.scope();
            let Some(serial) = self.find_trace(header.writer).and_then(|at| self.traces[at].fold) else { return };
            let place = self.place(
                scope,
                &header,
                (scope == Scope::Kernel).then(|| *pci.get_or_insert_with(|| line::pci(text))).flatten(),
            );
            let is_subject = |fold: &&mut Fold| {
                let is_its_own = match scope {
                    Scope::Job => fold.serial == serial,
                    Scope::Kernel => fold.place.may_be(place),
                };
                let is_for_any_gpu =
                    rule.kinds.is_empty() && (scope == Scope::Job || !is_the_hosts(fold.evidence.kind));
                is_its_own && (is_for_any_gpu || rule.kinds.contains(&fold.evidence.kind))
            };
            if let Some(fold) = self.folds.recent(scope).find(is_subject).filter(|fold| fold.fault.count <= NOTED_COUNT)
            {
                take_note(fold, rule, text, start, place);
            }
        }
    }
}

fn take_note(fold: &mut Fold, rule: &Rule, text: &str, start: usize, place: Place) {
    let Some(captures) = rule.captures_at(text, start) else { return };
    let mut is_news = fold.place.pci.is_none() && place.pci.is_some();
    fold.place.pci = fold.place.pci.or(place.pci);
    for (key, value) in captures {
        let mut fill = |field: &mut Option<u32>, value: Option<u32>| {
            is_news |= field.is_none() && value.is_some();
            *field = field.or(value);
        };
        match key {
            "pid" => fill(&mut fold.fault.pid, number(value).filter(|pid| *pid != 0)),
            "rank" => fill(&mut fold.fault.rank, number(value)),
            _ if rule.collect => is_news |= fold.collect(key, value),
            _ => is_news |= fold.add_detail(key, value),
        }
    }
    if is_news {
        fold.quote_once(text);
        fold.touch();
    }
}
