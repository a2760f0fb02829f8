//! Lines that speak of a fault which may be far back: recoveries, and syslog's count of repeats.

use faultline_proto::Action;
use xxhash_rust::xxh3::xxh3_64;

use super::{FOLLOWING_LINES, Reading, Stream};
use crate::{
    fold::Place,
    line::{self, Author, Message, cursor},
    matching::Match,
    rules::{Role, Scope},
};

/// Hosts whose lines may interleave between a line and the count of its repeats.
const MOST_REPEATABLE: usize = 16;

impl Stream {
    pub(super) fn read_recoveries(&mut self, reading: &Reading<'_>) {
        let Message { header, text, .. } = reading.message;
        for rule in reading.hits.with_role(Role::Recovery) {
            let matched = Match::of_line(reading.rules, rule, &reading.hits, text, 0);
            let Some(matched) = matched.filter(|_| self.allows(rule, &header)) else { continue };
            let pci = line::pci(text).filter(|_| rule.scope() == Scope::Kernel && matched.part().is_none());
            let place = Place { part: matched.part(), ..self.place(rule.scope(), &header, pci) };
            let moment = self.moment(reading);
            for fold in self.folds.open_mut().filter(|fold| fold.place.may_be(place) && !fold.has_ended) {
                // A recovery settles what a reset would have, and nothing that needs a person.
                if (rule.kinds.is_empty() || rule.kinds.contains(&fold.evidence.kind))
                    && fold.place.part == place.part
                    && fold.fault.action() < Action::InspectHardware
                {
                    fold.place.pci = fold.place.pci.or(pci);
                    fold.recover(rule, text, moment);
                }
            }
        }
    }

    /// Counts "last message repeated N times". Any other line of its host becomes the last message.
    pub(super) fn read_repeats(&mut self, reading: &Reading<'_>) {
        let Message { header, body, .. } = reading.message;
        let host = xxh3_64(header.host.as_bytes());
        let Some(at) = self.repeatable.iter().position(|known| known.0 == host) else { return };
        let is_syslogs = header.author != Author::Service || header.program.contains("syslog");
        let times = is_syslogs.then(|| cursor::number_after(body, "last message repeated ")).flatten();
        let moment = self.moment(reading);
        match times.and_then(|times| Some((times, self.folds.numbered(self.repeatable[at].1)?))) {
            Some((times, fold)) => {
                fold.repeat_last(times.into(), moment);
                self.lines_to_read = FOLLOWING_LINES;
            }
            None => drop(self.repeatable.remove(at)),
        }
    }

    pub(super) fn expect_repeats(&mut self, host: &str, serial: u64) {
        if self.repeatable.len() >= MOST_REPEATABLE {
            self.repeatable.remove(0);
        }
        self.repeatable.push((xxh3_64(host.as_bytes()), serial));
    }
}
