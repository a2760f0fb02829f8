//! What a log has told so far of one attempt's end.

use std::{collections::BTreeMap, time::Duration};

use faultline_model::{attributes::LIBRARIES, is_often_survived, signals};
use faultline_proto::{Blame, Kind, Outcome, Time, limits::NAME_BYTES, parse, text::clip};
use serde::{Deserialize, Serialize};

use super::{
    deaths::{Death, Deaths, Row},
    error::{Error, Line, Place},
    errors::{Certainty, Meaning, Role},
    failures::Failures,
    last_words::{LastWords, Says, Stopper},
    pace::News,
    process::Process,
    tracebacks::Tracebacks,
    work::{self, Bars, ENOUGH, Work},
};

const MOST_NODES: usize = 64;
/// The progress after a requeue that shows the next attempt, with an error to follow it and without.
const RESUMED: u32 = 3;
const SURELY_RESUMED: u32 = 20;
/// More progress than a step makes between Slurm's signal and its end.
const LONG_AFTER_A_SIGNAL: u32 = 500;
/// Longer than Slurm lets a job go on after its signal, and shorter than it keeps a requeued one waiting.
const REQUEUE: Duration = Duration::from_secs(100);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stop {
    pub by: Stopper,
    pub outcome: Option<Outcome>,
    pub signal: Option<String>,
    pub place: Place,
    may_resume: bool,
}

/// What launchers and schedulers have said since the job last worked.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Reports {
    pub deaths: Deaths,
    pub stop: Option<Stop>,
    pub has_failed: bool,
    pub has_succeeded: bool,
    pub lost_nodes: Vec<String>,
    /// So far only single tasks have ended, whose peers can take a few more steps.
    are_alone: bool,
    /// The launcher is quoting the log, so nothing that follows is new work.
    is_quoting: bool,
    awaits_status: bool,
    work: u32,
    progress: u32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Account {
    pub tracebacks: Tracebacks,
    pub failures: Failures,
    pub reports: Reports,
    pub job_id: String,
    pub nodes: Vec<String>,
    #[serde(default)]
    pub libraries: BTreeMap<String, String>,
    /// A launcher runs the ranks, so srun's tasks are not they.
    pub is_nested: bool,
    pub has_one_node: bool,
    /// When the job was last seen to work.
    pub worked: Option<Time>,
    /// The last line of work said that the job was done, or going on.
    went_on: bool,
    bars: Bars,
    #[serde(skip)]
    pub news: News,
}

impl Account {
    /// Whether the next line matters even if it holds no literal.
    pub fn is_awake(&self) -> bool {
        !self.tracebacks.is_empty() || !self.failures.open.is_empty() || self.reports.tell_of_an_end()
    }

    /// Whether this line is the first of the next attempt, in a log that attempts append to.
    pub fn is_over_before(&self, line: &Line<'_>, is_backlog: bool) -> bool {
        let Some(stop) = self.reports.stop.as_ref().filter(|stop| stop.by == Stopper::Scheduler) else { return false };
        let progress = if stop.may_resume { self.reports.progress } else { 0 };
        let says =
            LastWords::of(line.text, line.body).map(|words| words.entry.says).filter(|says| *says != Says::Versions);
        let is_trouble = says.is_some() || line.sighted.is_some() || line.body.starts_with("Traceback");
        // A backlog's times do not show the wait in the queue.
        let is_work = || Bars::default().work(line.prefix, line.body).is_some_and(|work| work != Work::Other);
        let has_waited =
            is_backlog || line.place.time.zip(stop.place.time).is_some_and(|(now, then)| now.since(then) > REQUEUE);
        says == Some(Says::Starting)
            || stop.may_resume && has_waited && says.is_none() && is_work()
            || progress >= if is_trouble { RESUMED } else { SURELY_RESUMED }
    }

    /// When the scheduler ended the attempt, which later lines do not move.
    pub fn stopped_at(&self) -> Option<Time> {
        self.reports.stop.as_ref().filter(|stop| stop.by == Stopper::Scheduler)?.place.time
    }

    pub fn read(&mut self, line: &Line<'_>) {
        if std::mem::take(&mut self.reports.awaits_status) && self.read_status(line.body) {
            return;
        }
        if let Some(row) = self.reports.deaths.row(line) {
            match row {
                Row::Death(death) => {
                    self.is_nested = true;
                    self.died(death, false);
                }
                Row::Traceback(process) => self.tracebacks.foretell(line, Some((Certainty::Dead, process))),
                Row::Nothing => {}
            }
        } else if let Some(words) = LastWords::of(line.text, line.body).filter(|words| applies(words, line)) {
            match words.entry.says {
                Says::Versions => self.note_libraries(&words),
                _ => self.hear(&words, line),
            }
        } else if !self.tracebacks.read(line) {
            self.read_other(line);
        }
        self.take_errors();
    }

    /// Notes the last line before those that are read.
    pub fn read_before(&mut self, prefix: &str, body: &str, time: Option<Time>) {
        if let Some(work) = self.bars.work(prefix, body) {
            self.note_work(work, time);
        }
    }

    fn note_libraries(&mut self, words: &LastWords<'_>) {
        let named =
            LIBRARIES.into_iter().filter_map(|name| Some((name.to_owned(), clip(words.get(name)?, 32).to_owned())));
        self.libraries.extend(named);
    }

    fn note_work(&mut self, work: Work, time: Option<Time>) {
        self.went_on = work == Work::GoingOn;
        self.worked = time.filter(|_| work == Work::Progress).or(self.worked);
    }

    /// A saved log's traceback has no time, so it takes that of the next line which has.
    pub fn date(&mut self, time: Time) {
        let open = self.failures.open.iter_mut().map(|known| &mut known.error.place);
        let deaths = self.reports.deaths.all.iter_mut().map(|death| &mut death.place);
        open.chain(deaths).for_each(|place| _ = place.time.get_or_insert(time));
    }

    fn read_other(&mut self, line: &Line<'_>) {
        if line.sighted.is_some() {
            let mut error = Error::new(line, "", line.body, Vec::new());
            let is_mild = error.meaning.role == Role::Echo || is_often_survived(error.meaning.kind);
            error.certainty = if is_mild { Certainty::Caught } else { Certainty::Unknown };
            error.aborts = true;
            if !work::says_it_goes_on(line.body) {
                self.tracebacks.finished.push(error);
            }
        } else if let Some(work) = self.bars.work(line.prefix, line.body).filter(|_| !self.reports.is_quoting) {
            if work != Work::Other {
                self.tracebacks.finish_held();
                self.take_errors();
                self.note_work(work, line.place.time);
            }
            self.count(work, line.writer);
        }
    }

    fn count(&mut self, work: Work, writer: u64) {
        let reports = &mut self.reports;
        if !reports.tell_of_an_end() {
            if self.failures.worked(work, writer) {
                self.news.raise(News::Errors);
            }
            return;
        }
        reports.progress = reports.progress.saturating_add(u32::from(work == Work::Progress));
        let worth = work.worth(Certainty::Reported, true);
        reports.work = reports.work.saturating_add(if reports.are_alone { worth * 3 / 5 } else { worth });
        // A job can go on for a while after the scheduler's signal, as it does to save a checkpoint.
        let has_no_sequel = |stop: &Stop| {
            let is_step_over = !reports.deaths.all.is_empty() || reports.progress >= LONG_AFTER_A_SIGNAL;
            stop.by == Stopper::Scheduler || has_reason(stop.outcome) && !is_step_over
        };
        if reports.work >= ENOUGH && !reports.stop.as_ref().is_some_and(has_no_sequel) {
            self.go_on();
        }
    }

    /// Everything so far has been survived.
    fn go_on(&mut self) {
        self.failures.survive_where(true, |_| true);
        if let Some(death) = self.reports.deaths.all.iter().find(|death| death.was_struck()) {
            self.failures.survived = Some(death.as_error().into());
        }
        self.reports = Reports::default();
        self.news.raise(News::End);
    }

    pub fn take_errors(&mut self) {
        let mut errors = std::mem::take(&mut self.tracebacks.finished);
        errors.sort_by_key(|error| error.place.order);
        for error in errors {
            let follows = |stop: &Stop| stop.place.order < error.place.order && !self.awaits_a_tasks_output(stop);
            let is_late = self.reports.stop.as_ref().is_some_and(follows);
            if error.meaning.role == Role::Launcher || error.meaning.ends_job || error.certainty == Certainty::Reported
            {
                self.report(false);
                self.reports.has_failed = true;
            }
            match error.meaning.role {
                Role::Harmless | Role::Launcher => {}
                Role::Interrupt => self.stop(Stopper::Person, Some(Outcome::Cancelled), None, error.place, false),
                _ if is_late && error.meaning.kind != Kind::HostOutOfMemory => {}
                _ => {
                    self.news.raise(if error.certainty >= Certainty::Likely { News::End } else { News::Errors });
                    self.reports.has_succeeded &= error.certainty < Certainty::Likely;
                    self.failures.add(error);
                }
            }
        }
    }

    /// srun can tell of a task's exit, and stop its step, before it has passed on that task's last words.
    fn awaits_a_tasks_output(&self, stop: &Stop) -> bool {
        stop.by == Stopper::Step
            && self.reports.deaths.all.iter().any(|death| death.is_task && death.exited())
            && self.failures.open.iter().all(|known| known.error.meaning.role == Role::Echo)
    }

    fn hear(&mut self, words: &LastWords<'_>, line: &Line<'_>) {
        let entry = words.entry;
        self.is_nested |= entry.nested;
        if let Some(id) = words.get("job").or(words.get("step")) {
            clip(id, NAME_BYTES).clone_into(&mut self.job_id);
        }
        let process = Process {
            rank: words.number("rank"),
            task: words.get("task").and_then(|tasks| tasks.split([',', '-']).next()?.parse().ok()),
            local_rank: words.number("local_rank"),
            pid: words.number("pid"),
            node: clip(words.get("node").unwrap_or_default(), NAME_BYTES).to_owned(),
        };
        self.saw_node(&process.node);
        if !matches!(entry.says, Says::FatalNext | Says::IgnoredNext | Says::Stopping) {
            self.tracebacks.discard(line);
            self.tracebacks.finish_held();
            self.take_errors();
        }
        match entry.says {
            Says::Versions => {}
            Says::Stopped => self.hear_stop(words, line.place),
            Says::Died => self.hear_death(words, process, line),
            Says::Stopping => self.hear_stopping(words, line.place),
            Says::Failed => {
                self.failures.revive(&process);
                self.report(false);
                self.reports.has_failed = true;
            }
            Says::Succeeded if self.reports.has_failed || self.reports.stop.is_some() => {}
            Says::Succeeded => {
                self.failures.survive_where(false, |known| known.error.certainty < Certainty::Dead);
                self.report(false);
                self.reports.has_succeeded = self.failures.open.is_empty();
            }
            Says::Restarting => self.go_on(),
            Says::Starting => self.has_one_node = words.get("nodes") == Some("1"),
            Says::Error => self.hear_error(words, process, line),
            Says::FatalNext => {
                let process = Process { local_rank: process.local_rank, ..line.process.clone() };
                self.tracebacks.foretell(line, Some((Certainty::Dead, process)));
            }
            Says::IgnoredNext => self.tracebacks.foretell(line, None),
        }
    }

    fn hear_stop(&mut self, words: &LastWords<'_>, place: Place) {
        let signal = words.get("signal").and_then(signals::parse);
        let (by, outcome) = match (signal, words.outcome()) {
            (Some("SIGINT"), _) => (Stopper::Person, Some(Outcome::Cancelled)),
            (_, outcome) if words.get("job").is_some() => (Stopper::Scheduler, outcome),
            (_, outcome) => (words.entry.by, outcome),
        };
        let may_resume =
            matches!(outcome, Some(Outcome::Preempted | Outcome::NodeFailure)) || words.text.contains("REQUEUE");
        self.stop(by, outcome, signal, place, may_resume);
        let lost =
            words.get("nodes").and_then(|nodes| parse::hosts(nodes).ok()).map(parse::Hosts::names).unwrap_or_default();
        for node in lost.into_iter().take(MOST_NODES.saturating_sub(self.reports.lost_nodes.len())) {
            if !self.reports.lost_nodes.contains(&node) {
                self.saw_node(&node);
                self.reports.lost_nodes.push(node);
            }
        }
    }

    /// A launcher stops the rest when one has failed, or passes on a signal that it got.
    fn hear_stopping(&mut self, words: &LastWords<'_>, place: Place) {
        words.number("pid").into_iter().for_each(|pid| self.reports.deaths.stopping(pid));
        if words.get("signal") == Some("SIGINT") {
            self.stop(Stopper::Person, Some(Outcome::Cancelled), None, place, false);
        } else if self.reports.stop.is_none() {
            self.report(false);
            self.reports.has_failed = true;
        }
    }

    fn stop(&mut self, by: Stopper, outcome: Option<Outcome>, signal: Option<&str>, place: Place, may_resume: bool) {
        self.report(false);
        let new = Stop { by, outcome, signal: signal.map(str::to_owned), place, may_resume };
        let stop = self.reports.stop.get_or_insert(new);
        if !has_reason(stop.outcome) && (by > stop.by || has_reason(outcome)) {
            stop.outcome = outcome;
        }
        (stop.by, stop.may_resume) = (stop.by.max(by), stop.may_resume || may_resume);
    }

    fn hear_death(&mut self, words: &LastWords<'_>, mut process: Process, line: &Line<'_>) {
        let is_task = process.task.is_some();
        for range in words.get("task").into_iter().flat_map(|tasks| tasks.split(',')) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            if let (Ok(first), Ok(last)) = (first.parse::<u32>(), last.parse::<u32>()) {
                (first..=last).take(1 << 12).for_each(|task| self.reports.deaths.tasks.insert(task));
            }
        }
        // The writer is the launcher, which shares only its task and its node with the process.
        process.learn(&Process { task: line.process.task, node: line.process.node.clone(), ..Process::default() });
        process.rank = process.rank.or(line.process.rank.filter(|_| line.prefix.contains("[rank: ")));
        let mut death = Death { process, place: line.place, is_task, ..Death::default() };
        death.ended_with(words.number("code"), words.get("signal"));
        self.reports.awaits_status = words.entry.wraps && death.signal.is_none();
        self.reports.is_quoting |= words.entry.quotes_log;
        self.died(death, words.entry.alone);
    }

    fn died(&mut self, mut death: Death, is_alone: bool) {
        self.saw_node(&death.process.node);
        if death.signal.as_deref() == Some("SIGINT") {
            self.stop(Stopper::Person, Some(Outcome::Cancelled), None, death.place, false);
        }
        death.was_stopped = self.reports.stop.is_some();
        if death.exited() {
            self.failures.revive(&death.process);
        }
        self.report(is_alone);
        self.reports.has_failed |= !death.was_stopped;
        let is_wanted = self.failures.open.iter().any(|known| known.error.process.is(&death.process));
        self.reports.deaths.add(death, is_wanted);
    }

    /// Open MPI gives a process's exit code or signal on the line after its rank.
    fn read_status(&mut self, body: &str) -> bool {
        let after = |label| body.split_once(label)?.1.split_whitespace().next();
        let (code, signal) = (after("Exit code:").and_then(|code| code.parse().ok()), after("signal "));
        let death = self.reports.deaths.all.last_mut().filter(|_| code.is_some() || signal.is_some());
        death.map(|death| death.ended_with(code, signal)).is_some()
    }

    fn hear_error(&mut self, words: &LastWords<'_>, process: Process, line: &Line<'_>) {
        let entry = words.entry;
        let signal = words.get("signal").and_then(signals::parse).map(str::to_owned).or(entry.signal.clone());
        let message = words.get("message").unwrap_or(if signal.is_some() { "" } else { line.body });
        let mut error = Error::new(line, words.get("name").unwrap_or_default(), message, Vec::new());
        if entry.kind.is_some() || !error.meaning.is_specific() {
            let kind = entry.kind.unwrap_or(Kind::Exception);
            if error.meaning.kind != kind {
                error.fault_id.clear();
            }
            let role = if entry.blame == Some(Blame::Unknown) { Role::Wrapper } else { Role::Own };
            error.meaning = Meaning { role, kind, blame: entry.blame, signal, ends_job: false };
        }
        error.certainty = entry.certainty.unwrap_or(Certainty::Likely);
        if !process.node.is_empty() {
            error.process = process;
        }
        // Slurm tells of an OOM kill when the step ends, however long ago it was.
        let outlived_a_kill =
            self.failures.survived.as_ref().is_some_and(|it| it.meaning.signal.as_deref() == Some("SIGKILL"));
        let is_old_kill = error.meaning.kind == Kind::HostOutOfMemory
            && words.get("step").is_some()
            && (self.went_on || self.reports.has_succeeded || outlived_a_kill)
            && self.failures.open.is_empty()
            && !self.reports.has_failed;
        if is_old_kill {
            self.failures.survived = Some(error.into());
            self.news.raise(News::End);
        } else if error.meaning.kind == Kind::Signal || entry.wraps {
            self.tracebacks.hold(line, error);
            self.news.raise(News::End);
        } else {
            self.tracebacks.finished.push(error);
        }
    }

    /// A launcher has spoken, so the count of the work that would undo its word begins anew.
    fn report(&mut self, is_alone: bool) {
        let reports = &mut self.reports;
        reports.are_alone = is_alone && (reports.are_alone || !reports.tell_of_an_end());
        (reports.work, reports.progress, reports.has_succeeded) = (0, 0, false);
        self.news.raise(News::End);
    }

    fn saw_node(&mut self, node: &str) {
        if !node.is_empty() && self.nodes.len() < MOST_NODES && !self.nodes.iter().any(|known| known == node) {
            self.nodes.push(node.to_owned());
        }
    }
}

impl Reports {
    fn tell_of_an_end(&self) -> bool {
        self.has_failed || self.has_succeeded || self.stop.is_some()
    }
}

impl Death {
    pub fn as_error(&self) -> Error {
        let meaning = Meaning { kind: Kind::Signal, signal: self.signal.clone(), ..Meaning::default() };
        Error {
            process: self.process.clone(),
            place: self.place,
            meaning,
            certainty: Certainty::Reported,
            ..Error::default()
        }
    }
}

fn has_reason(outcome: Option<Outcome>) -> bool {
    matches!(outcome, Some(Outcome::TimeLimit | Outcome::Preempted | Outcome::NodeFailure))
}

/// A failed check that names a GPU's fault is that fault, and not just an abort.
fn applies(words: &LastWords<'_>, line: &Line<'_>) -> bool {
    words.entry.kind != Some(Kind::Signal) || line.sighted.is_none()
}
