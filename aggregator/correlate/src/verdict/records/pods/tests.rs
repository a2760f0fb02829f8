use faultline_proto::{
    Action, Blame, Ending, Event, Failure, FailureRole, Fault, Job, JobVerdict, Kind, Member, Outcome, Severity,
    Source, Time, Witness,
};

use crate::{conviction::Convictions, verdict::Records};

fn at(seconds: i64) -> Option<Time> {
    Some(Time::from_seconds(1_800_000_000 + seconds))
}

fn job(id: &str, attempt: u32) -> Option<Job> {
    Some(Job { id: id.into(), attempt: Some(attempt), ..Job::default() })
}

/// An attempt that began at `since` and failed 1,000 seconds later, as the controller tells it. Pod N is on node N.
fn failed_run(name: &str, attempt: u32, since: i64, pods: u32) -> Vec<Event> {
    let whole = Ending {
        id: format!("{name}/{attempt}"),
        job: job(name, attempt),
        witness: Witness::Kubernetes.into(),
        started: at(since),
        time: at(since + 1000),
        state: "Error".into(),
        ..Ending::default()
    };
    let life = |rank: u32| {
        let (node, rank) = (format!("n{rank}"), Some(rank));
        let fault = Some(Fault { node: node.clone(), rank, source: Source::Job.into(), ..Fault::default() });
        let (id, uid) = (format!("ns/p-{node}"), format!("uid-{since}-{node}"));
        Ending {
            id: format!("{name}/{uid}"),
            failures: vec![Failure { fault, role: FailureRole::Own.into(), exit_code: Some(1), ..Failure::default() }],
            members: vec![Member {
                id,
                uid,
                node,
                rank,
                since: at(since),
                until: at(since + 1060),
                ..Member::default()
            }],
            ..whole.clone()
        }
    };
    let end = Ending { outcome: Outcome::Failed.into(), exit_code: Some(1), ..whole.clone() };
    (0..pods).map(life).chain([end]).map(Event::Ending).collect()
}

fn crash(node: &str, seconds: i64, kind: Kind, path: &str) -> Fault {
    Fault {
        id: format!("{node} {seconds}"),
        time: at(seconds),
        last_time: at(seconds),
        count: 1,
        kind: kind.into(),
        source: Source::Job.into(),
        blame: Blame::Application.into(),
        severity: Severity::Warning.into(),
        node: node.into(),
        reporter: node.into(),
        path: path.into(),
        job: job(&format!("ns/p-{node}"), 0),
        ..Fault::default()
    }
}

fn verdicts(runs: &[Vec<Event>], faults: Vec<Fault>) -> Vec<JobVerdict> {
    let records = Records::from_iter(runs.concat().into_iter().chain(faults.into_iter().map(Event::Fault)));
    records.verdicts(&Convictions::default(), at(9000).unwrap()).into_iter().map(|it| it.verdict).collect()
}

/// Each attempt as `JOB ATTEMPT CAUSE`.
fn causes(verdicts: &[JobVerdict]) -> Vec<String> {
    let line = |it: &JobVerdict| {
        let (job, cause) = (it.job.clone().unwrap(), it.first_cause.as_ref().map_or("-", |cause| cause.kind().name()));
        format!("{} {} {cause}", job.id, job.attempt.unwrap())
    };
    verdicts.iter().map(line).collect()
}

#[test]
fn a_lost_gpu_names_its_pod_and_makes_victims_of_those_that_said_nothing() {
    let lost = Fault {
        source: Source::Kernel.into(),
        blame: Blame::Hardware.into(),
        severity: Severity::Critical.into(),
        action: Action::RebootNode.into(),
        job: None,
        ..crash("n2", 990, Kind::GpuLost, "")
    };
    let verdicts = verdicts(&[failed_run("ns/train", 0, 0, 4)], vec![lost]);
    assert_eq!(causes(&verdicts), ["ns/train 0 gpu_lost"]);
    let (cause, victims) = (verdicts[0].first_cause.as_ref().unwrap(), &verdicts[0].victims);
    assert_eq!((cause.rank, &*cause.details["pod"], verdicts[0].victim_count), (Some(2), "ns/p-n2", 3));
    let mut victims = Vec::from_iter(victims.iter().map(|seen| (seen.rank.unwrap(), &*seen.node)));
    victims.sort_unstable();
    assert_eq!(victims, [(0, "n0"), (1, "n1"), (3, "n3")]);
    assert!(!verdicts[0].summary.contains("p-n2"));
}

#[test]
fn a_reused_pod_name_is_told_apart_by_its_logs_uid_or_else_by_time() {
    let runs = [failed_run("ns/train", 0, 0, 1), failed_run("ns/train", 1, 1002, 1)];
    let faults = vec![
        crash("n0", 1001, Kind::IllegalAddress, "/var/log/pods/ns_p-n0_uid-0-n0/main/0.log"),
        crash("n0", 2000, Kind::OutOfMemory, ""),
        crash("n0", 8000, Kind::DeviceAssert, ""),
    ];
    let expected = ["ns/p-n0 0 device_assert", "ns/train 0 illegal_address", "ns/train 1 out_of_memory"];
    assert_eq!(causes(&verdicts(&runs, faults)), expected);
}

#[test]
fn a_shared_pods_crash_is_in_each_of_its_jobs() {
    let runs = [failed_run("ns/cluster", 0, 0, 1), failed_run("ns/guest", 0, 0, 1)];
    let verdicts = verdicts(&runs, vec![crash("n0", 999, Kind::OutOfMemory, "")]);
    assert_eq!(causes(&verdicts), ["ns/cluster 0 out_of_memory", "ns/guest 0 out_of_memory"]);
}
