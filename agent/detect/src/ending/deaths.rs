//! The processes whose end a launcher or a shell has reported, and where they ran.

use faultline_model::signals;
use serde::{Deserialize, Serialize};

use super::{
    error::{Line, Place},
    process::Process,
};
use crate::{line::cursor::number_after, ranks::Ranks};

const MOST_DEATHS: usize = 64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Death {
    pub process: Process,
    pub place: Place,
    pub exit_code: Option<i32>,
    pub signal: Option<String>,
    /// It died after someone had begun to stop it.
    pub was_stopped: bool,
    /// It is one of srun's tasks, and may be a launcher itself.
    pub is_task: bool,
}

impl Death {
    pub fn ended_with(&mut self, exit_code: Option<i32>, signal: Option<&str>) {
        self.signal = signal.and_then(signals::parse).or(exit_code.and_then(signals::of_exit_code)).map(str::to_owned);
        self.exit_code = exit_code.filter(|code| *code >= 0);
    }

    /// Whether a signal ended it that no launcher sends first.
    pub fn was_struck(&self) -> bool {
        !self.was_stopped
            && self.signal.as_deref().is_some_and(|name| !["SIGTERM", "SIGHUP", "SIGPIPE"].contains(&name))
    }

    pub fn exited(&self) -> bool {
        !self.was_stopped && self.signal.is_none()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Deaths {
    pub all: Vec<Death>,
    /// Every rank that torchrun's tables list, and every task that srun does.
    pub ranks: Ranks,
    pub tasks: Ranks,
    /// Some were left out of `all`.
    pub overflowed: bool,
    /// The latest processes that a launcher has begun to stop.
    stopping: Vec<u32>,
    /// The entry of torchrun's table that is being read.
    entry: Process,
}

/// What a line of torchrun's table completes.
pub enum Row {
    Death(Death),
    /// The traceback that follows is this process's.
    Traceback(Process),
    Nothing,
}

impl Deaths {
    pub fn stopping(&mut self, pid: u32) {
        if self.stopping.len() >= MOST_DEATHS {
            self.stopping.remove(0);
        }
        self.stopping.push(pid);
    }

    /// Once the list is full, only those that can be the first cause get a place.
    pub fn add(&mut self, mut death: Death, is_wanted: bool) {
        death.was_stopped |=
            death.signal.is_some() && death.process.pid.is_some_and(|pid| self.stopping.contains(&pid));
        death.process.rank.inspect(|rank| self.ranks.insert(*rank));
        if let Some(known) = self.all.iter_mut().find(|known| known.process.is(&death.process)) {
            known.process.learn(&death.process);
            known.exit_code = known.exit_code.or(death.exit_code);
            known.signal = known.signal.take().or(death.signal);
        } else if self.all.len() < MOST_DEATHS / 2 || self.all.len() < MOST_DEATHS && (is_wanted || death.was_struck())
        {
            self.all.push(death);
        } else {
            self.overflowed = true;
        }
    }

    /// Reads a line of the table that follows torchrun's `ChildFailedError`, if it is one.
    pub fn row(&mut self, line: &Line<'_>) -> Option<Row> {
        let (key, value) = line.body.split_once(':')?;
        let value = value.trim();
        let first_word = value.split(' ').next().unwrap_or_default();
        match key.trim_end() {
            "host" if key.ends_with(' ') => {
                let node = faultline_proto::text::clip(first_word, faultline_proto::limits::NAME_BYTES).to_owned();
                self.entry = Process { node, ..Process::default() };
            }
            "rank" => {
                self.entry.local_rank = Some(number_after(value, "(local_rank: ")?);
                (self.entry.rank, self.entry.task) = (first_word.parse().ok(), line.process.task);
            }
            "exitcode" => {
                self.entry.pid = Some(number_after(value, "(pid: ")?);
                let mut death = Death { process: self.entry.clone(), place: line.place, ..Death::default() };
                death.ended_with(first_word.parse().ok(), None);
                return Some(Row::Death(death));
            }
            "traceback" if first_word == "Traceback" => return Some(Row::Traceback(std::mem::take(&mut self.entry))),
            "traceback" | "error_file" => {}
            "time" if key.ends_with(' ') => {}
            _ => return None,
        }
        Some(Row::Nothing)
    }
}
