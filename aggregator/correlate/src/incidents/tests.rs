use faultline_proto::{Blame, Event, Incident, Kind, Time};
use serde_json::{Value, json};

use super::*;
use crate::history::History;

const GPU: &str = "0000:3b:00.0";
const OTHER_GPU: &str = "0000:5e:00.0";

fn at(seconds: i64) -> Time {
    Time::from_seconds(1_800_000_000 + seconds)
}

fn with(mut line: Value, keys: Value) -> Value {
    line.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    line
}

fn logged(seconds: i64, node: &str, kind: &str) -> Value {
    json!({"type": "fault", "time": at(seconds), "node": node, "kind": kind, "source": "kernel", "pci": GPU})
}

fn printed(seconds: i64, node: &str, job: &str, kind: &str) -> Value {
    json!({"type": "fault", "time": at(seconds), "node": node, "kind": kind, "source": "job", "job": {"id": job}})
}

fn history(lines: &[Value]) -> History {
    let node =
        |name| json!({"type": "node", "time": at(-9000), "node": name, "gpu_model": "H100", "driver_version": "570"});
    let lines = ["a", "b", "c"].map(node).into_iter().chain(lines.iter().cloned());
    lines.map(|line| serde_json::from_value::<Event>(line).unwrap()).collect()
}

fn incidents(lines: &[Value]) -> Vec<Incident> {
    let history = history(lines);
    history.incidents(&history.verdicts(&Default::default(), Some(at(900_000))), &Default::default(), None)
}

/// Each incident's kind, blame and number of faults, and the node that it counts against.
fn told(lines: &[Value]) -> Vec<(Kind, Blame, u64, String)> {
    let tell = |incident: Incident| {
        let cause = incident.cause.clone().unwrap();
        let node = if incident.counts_against_node { cause.node.clone() } else { String::new() };
        (cause.kind(), incident.blame(), incident.fault_count, node)
    };
    incidents(lines).into_iter().map(tell).collect()
}

fn roles(lines: &[Value]) -> Vec<Role> {
    let mut grouping = Grouping::default();
    let faults = history(lines)
        .events()
        .filter_map(|it| if let Event::Fault(fault) = it { Some(fault) } else { None })
        .collect::<Vec<_>>();
    faults.iter().map(|fault| grouping.observe(fault).role).collect()
}

#[test]
fn a_lost_gpu_and_its_jobs_echoes_are_one_incident_with_one_victim() {
    let lines = [
        logged(0, "a", "firmware_error"),
        logged(9, "a", "gpu_lost"),
        printed(11, "a", "7", "launch_failure"),
        printed(12, "b", "7", "collective_error"),
        printed(1500, "c", "7", "collective_timeout"),
    ];
    assert_eq!(told(&lines), [(Kind::GpuLost, Blame::Hardware, 5, "a".into())]);
    assert_eq!(roles(&lines), [Role::Cause, Role::Echo, Role::Echo, Role::Echo, Role::Echo]);
    let incident = incidents(&lines).remove(0);
    assert_eq!((incident.time, incident.last_time), (Some(at(0)), Some(at(1500))));
    assert_eq!(
        Vec::from_iter(incident.victims.iter().map(|it| (&*it.job.as_ref().unwrap().id, &*it.node))),
        [("7", "a")]
    );
}

#[test]
fn a_timeout_belongs_to_its_cause_for_as_long_as_it_says_that_it_waited() {
    let lines = |timeout_ms: &str| {
        let timeout =
            with(printed(2400, "b", "7", "collective_timeout"), json!({"details": {"timeout_ms": timeout_ms}}));
        [printed(0, "a", "7", "gpu_lost"), timeout]
    };
    assert_eq!((told(&lines("2400000")).len(), roles(&lines("2400000"))[1]), (1, Role::Echo));
    assert_eq!((told(&lines("600000")).len(), roles(&lines("600000"))[1]), (2, Role::Cause));
}

#[test]
fn printed_text_blames_no_hardware_and_counts_against_no_node() {
    for source in ["job", "journal"] {
        let of_a_job = with(printed(0, "a", "7", "gpu_lost"), json!({"source": source}));
        let of_nobody = with(logged(9000, "a", "gpu_lost"), json!({"source": source}));
        assert_eq!(
            told(&[of_a_job, of_nobody]),
            vec![(Kind::GpuLost, Blame::Unknown, 1, String::new()); 2],
            "{source}"
        );
    }
}

#[test]
fn two_jobs_bugs_on_one_node_are_two_and_the_drivers_record_of_one_is_no_third() {
    let lines = [
        logged(0, "a", "illegal_address"),
        printed(1, "a", "1", "illegal_address"),
        printed(90, "a", "2", "device_assert"),
    ];
    assert_eq!(
        Vec::from_iter(told(&lines).into_iter().map(|it| (it.1, it.2))),
        [(Blame::Application, 2), (Blame::Application, 1)]
    );
    assert_eq!(roles(&lines), [Role::Cause, Role::Repeat, Role::Cause]);
}

#[test]
fn a_neighbours_gpu_is_an_incident_of_its_own() {
    let anothers = with(logged(0, "a", "ecc_uncorrectable"), json!({"job": {"id": "1"}}));
    let lines = [anothers, printed(2, "a", "2", "illegal_address")];
    assert_eq!(Vec::from_iter(told(&lines).into_iter().map(|it| it.1)), [Blame::Hardware, Blame::Application]);
    assert_eq!(roles(&lines), [Role::Cause; 2]);
}

#[test]
fn a_gpu_that_goes_on_complaining_has_failed_once() {
    let under = |workload: &str, line| with(line, json!({"job": {"id": workload, "workload": workload}}));
    let count = |second| told(&[logged(0, "a", "gpu_hang"), second]).len();
    assert_eq!(count(logged(3000, "a", "gpu_hang")), 1);
    assert_eq!(count(logged(4000, "a", "gpu_hang")), 2);
    assert_eq!(count(with(logged(600, "a", "gpu_hang"), json!({"pci": OTHER_GPU}))), 2);
    assert_eq!(count(under("next", logged(600, "a", "gpu_hang"))), 2);
}

#[test]
fn jobs_that_land_on_a_dead_gpu_are_its_victims() {
    let lines = [
        logged(0, "a", "gpu_lost"),
        printed(20_000, "a", "1", "init_failure"),
        printed(40_000, "a", "2", "init_failure"),
    ];
    assert_eq!(told(&lines), [(Kind::GpuLost, Blame::Hardware, 3, "a".into())]);
    assert_eq!(incidents(&lines)[0].victims.len(), 2);
}

#[test]
fn wear_stops_nothing_and_hides_no_failure() {
    let lines = [logged(0, "a", "ecc_correctable"), logged(5, "a", "thermal"), logged(9, "a", "gpu_lost")];
    assert_eq!(told(&lines), [(Kind::GpuLost, Blame::Hardware, 1, "a".into())]);
    assert_eq!(roles(&lines), [Role::Cause; 3]);
}

#[test]
fn an_incident_knows_what_its_node_was() {
    let window = json!({"type": "maintenance", "time": at(-60), "node": "a", "until": at(60)});
    let upgrade = json!({"type": "node", "time": at(100), "node": "a", "gpu_model": "H100", "driver_version": "580"});
    let found = incidents(&[window, logged(0, "a", "gpu_lost"), upgrade, logged(9000, "a", "gpu_lost")]);
    let facts = found.iter().map(|it| (it.in_maintenance, &*it.cause.as_ref().unwrap().driver_version));
    assert_eq!(Vec::from_iter(facts), [(true, "570"), (false, "580")]);
}

#[test]
fn a_convicted_driver_is_blamed_whether_or_not_a_job_was_hit() {
    let line = json!([{"attribute": "driver", "value": "570", "kinds": [Kind::GpuLost], "also": [], "is_proven": true, "is_firing": true}]);
    let convictions = serde_json::from_value(line).unwrap();
    let history =
        history(&[logged(0, "a", "gpu_lost"), logged(0, "b", "gpu_lost"), printed(1, "b", "7", "launch_failure")]);
    let found = history.incidents(&history.verdicts(&convictions, None), &convictions, None);
    assert_eq!(Vec::from_iter(found.iter().map(Incident::blame)), [Blame::Driver; 2]);
}

#[test]
fn a_fault_that_its_job_outlived_and_an_exceptions_echoes_are_no_interruptions() {
    let ending = |job: &str, keys| with(json!({"type": "ending", "id": job, "time": at(60), "job": {"id": job}}), keys);
    let error = json!({"fault": {"kind": "exception", "blame": "application", "time": at(9), "rank": 1}, "role": "own", "fatal": true});
    let found = incidents(&[
        printed(0, "a", "1", "out_of_memory"),
        ending("1", json!({"witness": "sacct", "outcome": "succeeded"})),
        printed(10, "b", "2", "collective_error"),
        ending("2", json!({"witness": "run", "outcome": "failed", "failures": [error]})),
    ]);
    let facts = found.iter().map(|it| (it.cause.as_ref().unwrap().kind(), it.survived, is_interruption(it)));
    assert_eq!(Vec::from_iter(facts), [(Kind::OutOfMemory, true, false), (Kind::Exception, false, false)]);
}

#[test]
fn every_harmful_fault_is_in_one_incident_and_no_verdict_is_contradicted() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let line = |_| {
            let (time, node) = (random.i64(0..4000), random.choice(["a", "b", "c"]).unwrap());
            let (kind, job) = (random.choice(Kind::ALL).unwrap().name(), random.u8(..3).to_string());
            if random.bool() { logged(time, node, kind) } else { printed(time, node, &job, kind) }
        };
        let history = history(&Vec::from_iter((0..12).map(line)));
        let verdicts = history.verdicts(&Default::default(), Some(at(900_000)));
        let incidents = history.incidents(&verdicts, &Default::default(), None);
        let harmful =
            history.events().filter(|it| matches!(it, Event::Fault(fault) if crate::roles::is_harmful(fault)));
        assert_eq!(incidents.iter().map(|it| it.fault_count).sum::<u64>(), harmful.count() as u64, "seed {seed}");
        for Judged { verdict, .. } in verdicts.iter().filter(|it| it.verdict.blame() == Blame::Hardware) {
            let cause = &verdict.first_cause.as_ref().unwrap().id;
            let incident = incidents.iter().find(|it| it.fault_ids.contains(cause)).unwrap();
            assert!(
                incident.blame() == Blame::Hardware && incident.victims.iter().any(|it| it.job == verdict.job),
                "seed {seed}"
            );
        }
    }
}
