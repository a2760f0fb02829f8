//! A stream's open folds, and the snapshots that they owe.

use std::time::Duration;

use faultline_proto::{Fault, Time};
use serde::{Deserialize, Serialize};

use crate::{
    fold::{Fold, Observation, Relation, Written},
    line::Calendar,
    rules::{Role, Rules, Scope},
};

/// A file changed in the last day is read from its start, so for that long a fold may need sealing.
const KEPT: Duration = Duration::from_secs(24 * 3600);
/// A line is tried against this many of its place's latest folds, which is all that a live job's stream keeps.
const MOST_TRIED: usize = 16;
/// How long a relayed error is held back for the lines that give its cause.
const RELAY_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Folds {
    /// The latest to change comes last.
    #[expect(clippy::vec_box, reason = "a storm on several GPUs reorders them at every line")]
    open: Vec<Box<Fold>>,
    /// Those that ended before their last change was taken.
    #[expect(clippy::vec_box, reason = "they come from `open`")]
    closed: Vec<Box<Fold>>,
    begun: u64,
    /// The snapshots of folds whose dates go by a calendar that has since changed.
    #[serde(skip)]
    dated: Vec<Fault>,
}

impl Folds {
    /// Says whether an observation belongs to an open fold, and moves that to where [`Self::latest`] finds it.
    pub fn join(&mut self, seen: &Observation<'_>, rules: &Rules, time_is_shared: bool) -> bool {
        let (mut closest, mut index) = (Relation::Unrelated, 0);
        let near = self.open.iter().enumerate().rev().filter(|(_, fold)| fold.is_near(seen));
        for (age, (at, fold)) in near.enumerate() {
            if age >= MOST_TRIED && seen.mark.is_none() {
                break;
            } else if age >= MOST_TRIED && !fold.may_be_copied(seen) {
                continue;
            }
            let relation = fold.relation(seen, rules);
            if relation > closest {
                (closest, index) = (relation, at);
            }
            if closest >= Relation::Repeat {
                break;
            }
        }
        match closest {
            Relation::Unrelated => {}
            Relation::Late if seen.matched.evidence.role == Role::Echo => {}
            Relation::Late => {
                if !time_is_shared {
                    self.open[index].seal();
                    self.close(index);
                }
            }
            Relation::Consequence | Relation::Repeat => self.open[index..].rotate_left(1),
            Relation::Copy => {
                self.open[index].begin_copy();
                self.open[index..].rotate_left(1);
            }
        }
        closest >= Relation::Consequence
    }

    /// Opens a fold, first closing the stalest if `most` are open.
    pub fn begin(&mut self, fault: Fault, seen: &Observation<'_>, most: usize) {
        if self.open.len() >= most {
            self.close(0);
        }
        self.begun += 1;
        self.open.reserve_exact(1);
        self.open.push(Box::new(Fold::new(self.begun, fault, seen)));
    }

    fn close(&mut self, index: usize) {
        self.closed.extend(Some(self.open.remove(index)).filter(|fold| is_owed(fold)));
    }

    pub fn close_where(&mut self, has_ended: impl Fn(&Fold) -> bool) {
        self.closed.extend(self.open.extract_if(.., |fold| has_ended(fold)).filter(|fold| is_owed(fold)));
    }

    pub fn close_all_by(&mut self, calendar: &Calendar) {
        self.close_where(|_| true);
        self.dated = self.take_closed(Some(calendar));
    }

    pub fn latest(&mut self) -> Option<&mut Fold> {
        self.open.last_mut().map(Box::as_mut)
    }

    /// The few that changed last, latest first.
    pub fn recent(&mut self, scope: Scope) -> impl Iterator<Item = &mut Fold> {
        self.open.iter_mut().map(Box::as_mut).rev().take(16).filter(move |fold| fold.place.scope == scope)
    }

    pub fn open_mut(&mut self) -> impl Iterator<Item = &mut Fold> {
        self.open.iter_mut().map(Box::as_mut)
    }

    pub fn has_doubts(&self) -> bool {
        self.open.iter().rev().take(16).any(|fold| !fold.doubts.is_sure(fold.fault.count))
    }

    pub fn numbered(&mut self, serial: u64) -> Option<&mut Fold> {
        self.open.iter_mut().map(Box::as_mut).rfind(|fold| fold.serial == serial)
    }

    pub fn have_changed(&self) -> bool {
        !self.closed.is_empty() || self.open.iter().any(|fold| is_owed(fold))
    }

    pub fn take_closed(&mut self, calendar: Option<&Calendar>) -> Vec<Fault> {
        let mut closed = std::mem::take(&mut self.closed);
        closed.sort_by_key(|fold| fold.serial);
        let mut faults = std::mem::take(&mut self.dated);
        faults.extend(closed.into_iter().map(|mut fold| fold.last_snapshot(calendar)));
        faults
    }

    pub fn take_changed(&mut self, now: Time) -> Vec<Fault> {
        let mut faults = self.take_closed(None);
        let is_due = |fold: &Fold| {
            let is_fresh = matches!(fold.last.written, Some(Written::At(time)) if now.since(time) < RELAY_WAIT);
            is_owed(fold) && (fold.doubts.is_sure(fold.fault.count) || !is_fresh)
        };
        let mut changed: Vec<_> = self.open.iter_mut().filter(|fold| is_due(fold)).collect();
        changed.sort_by_key(|fold| fold.serial);
        for fold in changed {
            (fold.changed, fold.reported) = (false, Some(now));
            fold.doubts.settle();
            faults.push(fold.snapshot(None));
        }
        self.open
            .retain(|fold| fold.awaits_recovery() || fold.reported.is_none_or(|reported| now.since(reported) < KEPT));
        faults
    }
}

fn is_owed(fold: &Fold) -> bool {
    fold.changed && fold.is_fault()
}
