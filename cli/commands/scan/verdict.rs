//! `faultline scan --verdict`.

use std::io;

use faultline_correlate::verdict::judge_saved;
use faultline_proto::{Ending, Fault, Time, text::counted};

use crate::{commands::job, output};

/// A verdict rests on the last faults of each log.
const MOST_FAULTS: usize = 20_000;

/// What one job's logs have told.
#[derive(Default)]
pub struct JobLogs {
    faults: Vec<Fault>,
    endings: Vec<Ending>,
    earlier_attempts: Vec<Ending>,
}

impl JobLogs {
    pub fn add_fault(&mut self, fault: Fault) {
        if self.faults.len() >= MOST_FAULTS {
            let of_this_log = self.faults.iter().filter(|known| known.path == fault.path).count();
            let start = if of_this_log > MOST_FAULTS / 2 { self.faults.len() - of_this_log } else { 0 };
            self.faults.drain(start..start + MOST_FAULTS / 4);
        }
        self.faults.push(fault);
    }

    /// Takes the ending of each attempt in one log. The verdict is on the last.
    pub fn add_endings(&mut self, mut endings: Vec<Ending>) {
        self.endings.extend(endings.pop());
        if endings.len() > self.earlier_attempts.len() {
            self.earlier_attempts = endings;
        }
    }

    pub fn print(self, as_json: bool) -> io::Result<()> {
        let mut verdict = judge_saved(self.faults, self.endings, Time::now());
        if !self.earlier_attempts.is_empty() {
            let outcomes = Vec::from_iter(self.earlier_attempts.iter().map(|ending| ending.outcome().name()));
            verdict.evidence.push(format!(
                "The log holds {} too: {}.",
                counted(outcomes.len(), "earlier attempt"),
                outcomes.join(", ")
            ));
        }
        if as_json { output::json(&verdict) } else { job::print::print(&verdict) }
    }
}
