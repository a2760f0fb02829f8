//! Each run of a pod's containers, which is a life, as an ending with no outcome. It does no I/O.

use std::time::Duration;

use faultline_proto::{Blame, Ending, Failure, FailureRole, Fault, Job, Kind, Member, Severity, Time};
use nix::sys::signal::Signal;

use super::{
    join::Part,
    pod::{COMPLETED, Exit, Interruption, Pod},
};

/// Clocks differ, and the API gives whole seconds.
pub const LAST_WORDS: Duration = Duration::from_secs(60);
const MOST_FAILURES: usize = 12;

/// The pod's present life, after the one before it if that still shows. They have no id or job yet.
pub fn lives(namespace: &str, part: &Part<'_>) -> Vec<Ending> {
    let pod = part.pod;
    let main = pod.containers.first().cloned().unwrap_or_default();
    let life = |restarts, started, exits: Vec<(&str, &Exit)>, end: Option<(Time, String)>, stopped: Option<Time>| {
        let id = format!("{namespace}/{}", pod.name);
        let failures = exits.iter().filter(|(_, exit)| exit.code != 0).take(MOST_FAILURES);
        let failures = Vec::from_iter(failures.map(|(container, exit)| {
            let job = Job { id: id.clone(), attempt: Some(restarts), container: (*container).into(), ..Job::default() };
            failure(part, job, exit, stopped)
        }));
        let (node, since) = (pod.node.clone(), Some(pod.created));
        let member = Member {
            id,
            node,
            rank: part.rank,
            since,
            until: None,
            restarts,
            gpu_count: pod.gpu_count,
            uid: pod.uid.clone(),
        };
        let (time, state) = end.unwrap_or((pod.created, String::new()));
        let lost_nodes = Vec::from_iter((state == "NodeLost").then(|| pod.node.clone()));
        let nodes = vec![pod.node.clone()];
        Ending {
            time: Some(time),
            started,
            state,
            nodes,
            lost_nodes,
            failures,
            members: vec![member],
            ..Ending::default()
        }
    };
    let previous = main.previous_exit.as_ref().zip(main.restarts.checked_sub(1)).map(|(exit, restarts)| {
        life(restarts, exit.started, vec![(&main.name, exit)], Some((exit.time, state_of(exit))), None)
    });
    let mut exits = Vec::from_iter(pod.containers.iter().filter_map(|it| Some((&*it.name, it.exit.as_ref()?))));
    exits.sort_by_key(|(_, exit)| exit.time);
    let stopped = pod.interruption.as_ref().map(|it| it.time);
    let present = life(main.restarts, main.started, exits.clone(), end(pod, &exits), stopped);
    previous.into_iter().chain([present]).collect()
}

/// When and how the present life ended, if it has.
fn end(pod: &Pod, exits: &[(&str, &Exit)]) -> Option<(Time, String)> {
    let main = pod.containers.first().and_then(|main| main.exit.as_ref());
    // Another container's exit ends the pod's work only if nothing will restart it.
    let failed = exits.iter().map(|&(_, exit)| exit).find(|exit| exit.code != 0 && pod.finished.is_some());
    let own = match (pod.finished, main) {
        (Some((time, true)), _) => Some((time, COMPLETED.to_owned())),
        (Some((time, false)), _) => Some(failed.map_or((time, "Failed".into()), |exit| (exit.time, state_of(exit)))),
        (None, main) => main.map(|exit| (exit.time, state_of(exit))),
    };
    match (own, &pod.interruption) {
        // Deleting what has already ended changes nothing.
        (Some(own), Some(it))
            if it.state == super::pod::DELETED && (own.0 < it.time || own.1 == COMPLETED && own.0 <= it.time) =>
        {
            Some(own)
        }
        (_, Some(Interruption { time, state })) => Some((*time, (*state).into())),
        (own, None) => own,
    }
}

fn state_of(exit: &Exit) -> String {
    match (exit.code, &*exit.reason) {
        (0, _) => COMPLETED,
        (_, "") => "Error",
        (_, reason) => reason,
    }
    .into()
}

fn failure(part: &Part<'_>, job: Job, exit: &Exit, stopped: Option<Time>) -> Failure {
    let (time, node) = (Some(exit.time), part.pod.node.clone());
    let mut fault = Fault { time, last_time: time, count: 1, node, rank: part.rank, ..Fault::default() };
    let is_out_of_memory = exit.reason == "OOMKilled";
    if is_out_of_memory {
        fault.set_kind(Kind::HostOutOfMemory);
        fault.set_blame(Blame::Application);
        fault.set_severity(Severity::Warning);
        fault.code = exit.reason.clone();
        fault.summary = format!("The container {} of {} was killed for want of memory.", job.container, job.id);
    }
    fault.job = Some(job);
    let was_stopped = stopped.is_some_and(|stopped| stopped <= exit.time) && !is_out_of_memory;
    let role = if was_stopped { FailureRole::Stopped } else { FailureRole::Own };
    // Runtimes report a signal as 128 and its number.
    let signal = exit.code.checked_sub(128).and_then(|number| Signal::try_from(number).ok());
    Failure {
        fault: Some(fault),
        role: role.into(),
        fatal: true,
        exit_code: Some(exit.code),
        signal: signal.map(|signal| signal.as_str().to_owned()).unwrap_or_default(),
        ..Failure::default()
    }
}
