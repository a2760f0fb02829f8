//! Joins an attempt's errors with its deaths, and gives the `Ending` that they come to.

use faultline_model::{Facts, KindExt, signals};
use faultline_proto::{Blame, Ending, FailureRole, Fault, Frame, Job, Kind, Occurrence, Outcome, Source, Witness};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    account::Account,
    deaths::Death,
    error::Error,
    errors::{Certainty, Role},
    failures::Failure,
    last_words::Stopper,
    process::Process,
};
use crate::{mask, ranks::Ranks, stack};

const MOST_FRAMES: usize = 12;
const MOST_SIGNALS: usize = 3;
const RANGES_BYTES: usize = 512;

pub fn conclude(mut account: Account) -> Ending {
    account.tracebacks.finish_all();
    account.take_errors();
    place_tasks(&mut account);
    add_signals(&mut account);
    explain_kills(&mut account.failures.open);
    settle(&mut account);
    let outcome = outcome(&account);
    let Account { failures, reports, .. } = &account;
    let deaths = &reports.deaths.all;

    let survived = failures.survived.iter().map(|error| Failure::of((**error).clone()));
    let survived = survived.map(|failure| faultline_proto::Failure { survived: true, ..describe(&failure, &[]) });
    let mut listed: Vec<_> = survived.chain(failures.open.iter().map(|failure| describe(failure, deaths))).collect();
    listed.extend(others(&account));
    let first = deaths.iter().find(|death| death.was_struck()).or(deaths.iter().find(|death| !death.was_stopped));
    let first = first.filter(|_| outcome == Outcome::Failed);
    Ending {
        job: (!account.job_id.is_empty()).then(|| Job { id: account.job_id.clone(), ..Job::default() }),
        witness: Witness::Log.into(),
        outcome: outcome.into(),
        exit_code: first.and_then(|death| death.exit_code),
        signal: first.and_then(|death| death.signal.clone()).unwrap_or_default(),
        nodes: account.nodes.clone(),
        lost_nodes: reports.lost_nodes.clone(),
        failures: listed,
        worked: account.worked,
        libraries: account.libraries.clone(),
        ..Ending::default()
    }
}

/// Gives each process the rank and the node that the launchers' lines imply.
fn place_tasks(account: &mut Account) {
    let Account { failures, reports, is_nested, has_one_node, .. } = account;
    let number = |process: &mut Process| {
        process.rank = process.rank.or(process.task.filter(|_| !*is_nested));
        process.rank = process.rank.or(process.local_rank.filter(|_| *has_one_node));
    };
    let deaths = &mut reports.deaths.all;
    deaths.iter_mut().for_each(|death| number(&mut death.process));
    for failure in &mut failures.open {
        for process in [&mut failure.error.process].into_iter().chain(&mut failure.others) {
            number(process);
            let is_same_child =
                |known: &Process| process.local_rank.is_some() && process.local_rank == known.local_rank;
            let mut alike = deaths.iter().map(|death| &death.process).filter(|known| known.may_be(process));
            let same = deaths.iter().map(|death| &death.process).find(|known| known.is(process));
            let only_child = || alike.find(|known| is_same_child(known)).filter(|_| !alike.any(is_same_child));
            if let Some(known) = same.or_else(only_child) {
                process.learn(known);
            }
            let beside = deaths.iter().find(|death| process.task.is_some() && death.process.task == process.task);
            process.learn(&Process {
                node: beside.map(|death| death.process.node.clone()).unwrap_or_default(),
                ..Process::default()
            });
            process.rank.inspect(|rank| failure.ranks.insert(*rank));
        }
    }
    // Under a launcher, a task's death is only that launcher's.
    if *is_nested && deaths.iter().any(|death| !death.is_task) {
        deaths.retain(|death| !death.is_task);
    }
}

/// A process that died of a signal and had said nothing is a failure of its own.
fn add_signals(account: &mut Account) {
    let Account { failures, reports, .. } = account;
    let open = &mut failures.open;
    for death in reports.deaths.all.iter().filter(|death| death.was_struck()) {
        let is_its_report = |known: &&mut Failure| known.error.meaning.signal == death.signal;
        if let Some(known) = open.iter_mut().find(is_its_report) {
            if known.error.process.may_be(&death.process) {
                known.error.process.learn(&death.process);
            } else {
                known.others.push(death.process.clone());
            }
            known.error.certainty = Certainty::Reported;
        } else if !open.iter().any(|known| known.error.certainty > Certainty::Caught && known.involves(&death.process))
            && open.iter().filter(|known| known.error.meaning.kind == Kind::Signal).count() < MOST_SIGNALS
        {
            open.push(Failure::of(death.as_error()));
        }
    }
    open.sort_by_key(|known| known.error.place.order);
    // A watchdog, or an exception that nothing catches in C++, ends its process with an abort.
    if let Some(at) = open.iter().position(|known| known.error.aborts) {
        let order = open[at].error.place.order;
        let is_its_abort = |known: &mut Failure| {
            known.error.meaning.signal.as_deref() == Some("SIGABRT") && known.error.place.order > order
        };
        if let Some(abort) = open.extract_if(.., is_its_abort).collect::<Vec<_>>().first() {
            open[at].error.certainty = Certainty::Reported;
            if open[at].error.process.may_be(&abort.error.process) {
                open[at].error.process.learn(&abort.error.process);
            }
        }
    }
}

/// An OOM killer's report explains a SIGKILL, and the SIGKILL tells whom it struck and when.
fn explain_kills(open: &mut Vec<Failure>) {
    let is_killers = |known: &Failure| known.error.meaning.kind == Kind::HostOutOfMemory && known.error.name.is_empty();
    let is_kill = |known: &Failure| known.error.meaning.signal.as_deref() == Some("SIGKILL");
    let Some(at) = open.iter().position(is_killers) else { return };
    let mut report = open.remove(at);
    let others: Vec<Failure> = open.extract_if(.., |known| is_killers(known) || is_kill(known)).collect();
    for Failure { mut error, .. } in others {
        if error.process.may_be(&report.error.process) || error.place.order < report.error.place.order {
            error.process.learn(&Process { node: report.error.process.node.clone(), ..Process::default() });
            report.error.process.node.clear();
            error.process.learn(&report.error.process);
            report.error.process = error.process;
        }
        report.error.certainty = report.error.certainty.max(error.certainty);
        report.error.meaning.signal = Some("SIGKILL".into());
        if error.place.order < report.error.place.order {
            report.error.place = error.place;
        }
    }
    open.push(report);
    open.sort_by_key(|known| known.error.place.order);
}

/// Decides which errors the launcher's report is about, and whose they were.
fn settle(account: &mut Account) {
    let Account { failures, reports, .. } = account;
    let (open, deaths) = (&mut failures.open, &reports.deaths.all);
    let is_own = |known: &Failure| matches!(known.error.meaning.role, Role::Own | Role::Carrier);
    let mut has_ended = reports.has_failed;
    if open.iter().any(is_own) {
        let wrappers: Vec<_> = open.extract_if(.., |known| known.error.meaning.role == Role::Wrapper).collect();
        has_ended |= wrappers.iter().any(|known| known.error.certainty >= Certainty::Likely);
    }
    let is_sure = open.iter().any(|known| is_own(known) && known.error.certainty >= Certainty::Likely);
    let has_exited = |process: &Process| {
        deaths.is_empty() || deaths.iter().any(|death| !death.was_stopped && death.process.may_be(process))
    };
    for known in open.iter_mut().filter(|known| has_ended && !is_sure && has_exited(&known.error.process)) {
        known.error.certainty = known.error.certainty.max(Certainty::Likely);
    }

    // With no prefix to name it, an error is that of the one process which exited and did not just echo.
    let echoes: Vec<&Failure> = open.iter().filter(|known| known.error.meaning.role == Role::Echo).collect();
    let exits =
        deaths.iter().filter(|death| death.exited() && !echoes.iter().any(|echo| echo.involves(&death.process)));
    let exits: Vec<&Process> = exits.map(|death| &death.process).collect();
    let is_one_of_many =
        reports.deaths.overflowed || reports.deaths.tasks.len() > 1 && deaths.iter().any(|death| death.is_task);
    let is_fatal = |known: &&mut Failure| is_own(known) && known.error.certainty >= Certainty::Likely;
    if let Some(Failure { error: Error { process, meaning, .. }, .. }) = open.iter_mut().find(is_fatal)
        && (process.rank.is_none() && meaning.signal.is_none() || meaning.kind == Kind::Signal && exits.len() == 1)
    {
        match exits.iter().filter(|exit| exit.may_be(process)).collect::<Vec<_>>().as_slice() {
            [only] if !is_one_of_many => process.learn(only),
            [first, rest @ ..] if rest.iter().all(|other| other.node == first.node) => {
                process.learn(&Process { node: first.node.clone(), ..Process::default() });
            }
            _ => {}
        }
    }

    // A signal from nobody in particular is the cause only when there is no other.
    let unexplained = reports.stop.as_ref().is_none_or(|stop| stop.by == Stopper::Unknown)
        && !open.iter().any(|known| is_own(known) && known.error.certainty >= Certainty::Likely)
        && !deaths.iter().any(Death::exited);
    let told =
        reports.stop.as_ref().map(|stop| Death { signal: stop.signal.clone(), place: stop.place, ..Death::default() });
    let sent = deaths.iter().find(|death| !death.was_stopped && !death.was_struck()).cloned().or(told);
    open.extend(sent.filter(|_| unexplained).map(|death| Failure::of(death.as_error())));
}

fn outcome(account: &Account) -> Outcome {
    let reports = &account.reports;
    let has_crashed = || {
        let is_crash =
            |known: &Failure| known.error.meaning.role != Role::Echo && known.error.certainty >= Certainty::Likely;
        account.failures.open.iter().any(is_crash)
    };
    match reports.stop.as_ref().map(|stop| (stop.by, stop.outcome.unwrap_or(Outcome::Failed))) {
        Some((Stopper::Step, Outcome::Cancelled)) if has_crashed() || died_first(account) => Outcome::Failed,
        Some((Stopper::Person, _)) if died_first(account) => Outcome::Failed,
        Some((_, outcome)) => outcome,
        None if reports.has_failed => Outcome::Failed,
        None if reports.has_succeeded => Outcome::Succeeded,
        None => Outcome::Unspecified,
    }
}

fn died_first(account: &Account) -> bool {
    account.reports.deaths.all.iter().any(|death| death.exited() || death.was_struck())
}

fn occurrence(process: &Process) -> Occurrence {
    Occurrence { rank: process.rank, pid: process.pid, node: process.node.clone(), ..Occurrence::default() }
}

fn describe(failure: &Failure, deaths: &[Death]) -> faultline_proto::Failure {
    let Failure { error, others, ranks, .. } = failure;
    let Error { process, meaning, .. } = error;
    let (info, is_echo) = (meaning.kind.info(), meaning.role == Role::Echo);
    let death = deaths.iter().find(|death| death.process.is(process));
    let signal = meaning.signal.clone().or(death.and_then(|death| death.signal.clone())).unwrap_or_default();
    let usual = match meaning.kind {
        _ if is_echo => Blame::Unknown,
        Kind::Signal => signals::blame(&signal),
        _ => info.blame,
    };
    let users = error.calls.iter().rfind(|call| call.is_users()).map(|call| &call.frame);
    let location = users.filter(|frame| frame.line.is_some()).map(|frame| format!("{}:{}", frame.file, frame.line()));
    let details = [
        ("exception", error.name.clone()),
        ("message", error.message.clone()),
        ("location", mask(&location.unwrap_or_default()).into_owned()),
        ("chained", error.chained.clone()),
        ("signal", meaning.signal.clone().unwrap_or_default()),
    ];
    let calls: Vec<_> = error.calls.iter().rev().cloned().collect();
    let identity = format!("{}|{}|{signal}|{}", meaning.kind, error.name, stack::identity(&calls));
    let mut fault = Fault {
        id: error.fault_id.clone(),
        time: error.place.time,
        count: ranks.len().max(others.len() as u32 + 1).into(),
        occurrences: [process]
            .into_iter()
            .chain(others)
            .map(occurrence)
            .filter(|seen| *seen != Occurrence::default())
            .collect(),
        kind: meaning.kind.into(),
        severity: info.severity.into(),
        blame: meaning.blame.unwrap_or(usual).into(),
        summary: Some(error.said())
            .filter(|said| !said.is_empty())
            .unwrap_or_else(|| format!("A process died of {signal}.")),
        fingerprint: format!("{:016x}", xxh3_64(identity.as_bytes())),
        source: Source::Job.into(),
        line: error.place.line,
        node: process.node.clone(),
        pid: process.pid,
        rank: process.rank,
        details: details
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| (key.into(), value))
            .collect(),
        frames: frames(&calls),
        ..Fault::default()
    };
    if is_echo {
        ranks.ranges(RANGES_BYTES).into_iter().for_each(|ranges| fault.set_waiting_ranks(ranges));
    }
    if ranks.len() as usize > fault.occurrences.len() {
        fault.set_rank_count(ranks.len());
    }
    faultline_proto::Failure {
        fault: Some(fault),
        role: if is_echo { FailureRole::Echo } else { FailureRole::Own }.into(),
        fatal: error.certainty >= Certainty::Likely,
        local_rank: process.local_rank,
        exit_code: death.and_then(|death| death.exit_code),
        signal,
        survived: false,
    }
}

/// The innermost frames, and the user's own among them.
fn frames(calls: &[stack::Call]) -> Vec<Frame> {
    let users = calls.iter().position(stack::Call::is_users);
    let kept = calls.iter().enumerate().filter(|(index, _)| *index < MOST_FRAMES || Some(*index) == users);
    let masked = |text: &str| mask(text).into_owned();
    kept.map(|(index, stack::Call { frame, .. })| Frame {
        function: masked(&frame.function),
        file: masked(&frame.file),
        module: masked(&frame.module),
        line: frame.line,
        user: Some(index) == users,
    })
    .collect()
}

/// The processes that only a launcher tells of: those that exited without a word, and those that it stopped.
fn others(account: &Account) -> impl Iterator<Item = faultline_proto::Failure> {
    let deaths = &account.reports.deaths;
    let is_silent = |death: &&Death| !account.failures.open.iter().any(|known| known.involves(&death.process));
    let (exited, stopped): (Vec<&Death>, Vec<&Death>) =
        deaths.all.iter().filter(is_silent).partition(|death| death.exited());
    let listed: &Ranks = if account.is_nested || deaths.tasks.is_empty() { &deaths.ranks } else { &deaths.tasks };
    [(FailureRole::Own, exited), (FailureRole::Stopped, stopped)].into_iter().filter_map(move |(role, deaths)| {
        let first = deaths.first();
        let process = first.map(|death| death.process.clone()).unwrap_or_default();
        let mut fault = Fault {
            time: first.and_then(|death| death.place.time),
            line: first.and_then(|death| death.place.line),
            occurrences: deaths
                .iter()
                .map(|death| occurrence(&death.process))
                .filter(|seen| *seen != Occurrence::default())
                .collect(),
            source: Source::Job.into(),
            node: process.node,
            pid: process.pid,
            rank: process.rank,
            ..Fault::default()
        };
        if role == FailureRole::Stopped {
            listed.ranges(RANGES_BYTES).into_iter().for_each(|ranges| fault.set_waiting_ranks(ranges));
        }
        (first.is_some() || !fault.details.is_empty()).then(|| faultline_proto::Failure {
            fault: Some(fault),
            role: role.into(),
            fatal: true,
            local_rank: process.local_rank,
            exit_code: first.and_then(|death| death.exit_code),
            signal: first.and_then(|death| death.signal.clone()).unwrap_or_default(),
            survived: false,
        })
    })
}
