//! The errors that no work has followed yet, with those that are alike taken as one.

use faultline_proto::Kind;
use serde::{Deserialize, Serialize};

use super::{
    error::Error,
    errors::{Certainty, Role},
    process::Process,
    work::{ENOUGH, Work},
};
use crate::ranks::Ranks;

const MOST_ERRORS: usize = 6;
const MOST_ECHOES: usize = 3;
const MOST_LISTED: usize = 16;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Failure {
    /// The first of them.
    pub error: Error,
    pub others: Vec<Process>,
    pub ranks: Ranks,
    work: u32,
}

impl Failure {
    pub fn of(error: Error) -> Self {
        let mut ranks = Ranks::default();
        error.process.rank.inspect(|rank| ranks.insert(*rank));
        Self { error, others: Vec::new(), ranks, work: 0 }
    }

    pub fn involves(&self, process: &Process) -> bool {
        process.rank.is_some_and(|rank| self.ranks.contains(rank))
            || [&self.error.process].into_iter().chain(&self.others).any(|known| known.is(process))
    }

    fn join(&mut self, mut error: Error) {
        // Of a rank that went on after it and one that died of it, the second is the one to name.
        let is_surer = self.error.certainty == Certainty::Caught && error.certainty >= Certainty::Likely;
        if error.place.order < self.error.place.order || is_surer && !error.calls.is_empty() {
            std::mem::swap(&mut self.error, &mut error);
        }
        let first = &mut self.error;
        (first.certainty, first.aborts) = (first.certainty.max(error.certainty), first.aborts || error.aborts);
        [&first.process, &error.process].iter().filter_map(|seen| seen.rank).for_each(|rank| self.ranks.insert(rank));
        if first.process.may_be(&error.process) {
            first.process.learn(&error.process);
            if first.calls.is_empty() && !error.calls.is_empty() {
                (first.name, first.message, first.calls) = (error.name, error.message, error.calls);
            }
        } else if self.others.len() < MOST_LISTED && !self.others.iter().any(|known| known.may_be(&error.process)) {
            self.others.push(error.process);
        }
        self.work = 0;
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Failures {
    /// In the order seen.
    pub open: Vec<Failure>,
    /// The last error of the job's own that it went on after.
    pub survived: Option<Box<Error>>,
    /// Its launcher had reported it, and so it is not what a later exit is about.
    was_restarted: bool,
    progress_since: u32,
}

impl Failures {
    pub fn add(&mut self, error: Error) {
        if let Some(known) = self.open.iter_mut().find(|known| known.error.is_like(&error)) {
            known.join(error);
        } else {
            let is_echo = error.meaning.role == Role::Echo;
            let is_rival = |known: &Failure| (known.error.meaning.role == Role::Echo) == is_echo;
            if self.open.iter().filter(|known| is_rival(known)).count()
                >= if is_echo { MOST_ECHOES } else { MOST_ERRORS }
            {
                let is_weaker = |known: &Failure| {
                    known.error.certainty == Certainty::Caught && known.error.fault_id.is_empty()
                        || known.error.certainty < error.certainty.min(Certainty::Likely)
                };
                let weaker = self.open.iter().rposition(|known| is_rival(known) && is_weaker(known));
                match weaker {
                    Some(at) => _ = self.open.remove(at),
                    // Slurm tells of its OOM killer last of all.
                    None if error.meaning.kind == Kind::HostOutOfMemory
                        && self.open.len() <= MOST_ERRORS + MOST_ECHOES => {}
                    None => return,
                }
            }
            self.open.push(Failure::of(error));
        }
        self.open.sort_by_key(|known| known.error.place.order);
    }

    /// Counts a line of work, and says whether any error is now survived.
    pub fn worked(&mut self, work: Work, writer: u64) -> bool {
        self.progress_since = self.progress_since.saturating_add(u32::from(work == Work::Progress));
        for known in &mut self.open {
            let is_same_writer = writer == known.error.writer || writer == 0 || known.error.writer == 0;
            known.work += work.worth(known.error.certainty, is_same_writer);
        }
        self.survive_where(false, |known| known.work >= ENOUGH)
    }

    pub fn survive_where(&mut self, was_restarted: bool, is_survived: impl Fn(&Failure) -> bool) -> bool {
        let survived: Vec<Failure> = self.open.extract_if(.., |known| is_survived(known)).collect();
        let has_any = !survived.is_empty();
        if let Some(own) = survived.into_iter().find(|known| known.error.meaning.role != Role::Echo) {
            (self.survived, self.was_restarted, self.progress_since) = (Some(own.error.into()), was_restarted, 0);
        }
        has_any
    }

    /// A process has exited. Its peers can have taken a few more steps since its uncaught error, or flushed a buffer.
    pub fn revive(&mut self, process: &Process) {
        const FEW_STEPS: u32 = 20;
        let has_own = self.open.iter().any(|known| known.error.meaning.role != Role::Echo);
        let is_its = |error: &mut Box<Error>| error.certainty >= Certainty::Likely && error.process.may_be(process);
        if !has_own
            && !self.was_restarted
            && self.progress_since < FEW_STEPS
            && let Some(error) = self.survived.take_if(is_its)
        {
            self.add(*error);
        }
    }
}
