use faultline_proto::{Blame, Ending, GetJobRequest, JobPresence, JobVerdict, NodeState, Outcome, Time};
use serde_json::{Value, json};

use super::*;

fn at(seconds: i64) -> Time {
    Time::from_seconds(1_800_000_000 + seconds)
}

fn stay(job: Value, node: &str, (first, last): (i64, i64)) -> JobPresence {
    let processes = json!([{"pcis": ["0000:01:00.0", "0000:02:00.0"]}, {"pcis": ["0000:02:00.0"]}]);
    let line =
        json!({"job": job, "node": node, "first_seen": at(first), "last_seen": at(last), "processes": processes});
    serde_json::from_value(line).unwrap()
}

fn ending(job: Value, witness: &str, outcome: &str, time: i64) -> Ending {
    let id = format!("{witness}{time}{job}");
    serde_json::from_value(json!({"id": id, "job": job, "witness": witness, "outcome": outcome, "time": at(time)}))
        .unwrap()
}

fn row(outcome: &str, (start, end): (i64, i64)) -> Ending {
    let row = ending(json!({"id": "7"}), "sacct", outcome, end);
    Ending { started: Some(at(start)), nodes: vec!["a".into(), "b".into()], gpu_count: Some(16), ..row }
}

fn crash(id: &str, time: i64) -> faultline_proto::Fault {
    let line = json!({"id": time.to_string(), "time": at(time), "node": "a", "kind": "illegal_address", "source": "job",
        "blame": "application", "path": "rank.err", "job": {"id": id}});
    serde_json::from_value(line).unwrap()
}

/// Each attempt's number, and how many stays, faults and endings it has.
fn shapes(records: JobRecords) -> Vec<(Option<u32>, [usize; 3])> {
    let shape = |it: Attempt| (it.job.attempt, [it.stays.len(), it.reports.len(), it.endings.len()]);
    records.attempts().into_iter().map(shape).collect()
}

#[test]
fn accountings_rows_are_attempts_whether_or_not_it_numbers_them() {
    let endings = vec![row("succeeded", (100, 900)), row("preempted", (0, 100)), row("preempted", (0, 100))];
    let records = JobRecords { endings, faults: vec![crash("7", 50)], ..JobRecords::default() };
    assert_eq!(shapes(records), [(Some(0), [2, 1, 1]), (Some(1), [2, 0, 1])]);
}

#[test]
fn what_names_no_attempt_goes_by_its_time() {
    let stays = vec![stay(json!({"id": "7"}), "a", (0, 90)), stay(json!({"id": "7", "attempt": 1}), "b", (130, 900))];
    let endings = vec![
        ending(json!({"id": "7"}), "log", "preempted", 100),
        ending(json!({"id": "7", "attempt": 0}), "epilog", "unknown", 140),
        ending(json!({"id": "7"}), "log", "failed", 901),
    ];
    let records = JobRecords { stays, endings, faults: vec![crash("7", 900)] };
    assert_eq!(shapes(records), [(Some(0), [1, 0, 2]), (Some(1), [1, 1, 1])]);
}

#[test]
fn an_id_that_is_used_again_is_another_job() {
    let first = json!({"id": "7", "attempt": 0});
    let stays = vec![stay(first.clone(), "a", (0, 90)), stay(first.clone(), "a", (900_000, 900_090))];
    let endings = vec![ending(first, "epilog", "succeeded", 95)];
    assert_eq!(shapes(JobRecords { stays, endings, faults: Vec::new() }).len(), 2);
}

#[test]
fn only_an_endings_highest_revision_counts() {
    let failed = ending(json!({"id": "7"}), "log", "failed", 500);
    let taken_back = Ending { revision: 2, outcome: 0, time: Some(at(400)), ..failed.clone() };
    let attempts = JobRecords { endings: vec![failed, taken_back.clone()], ..JobRecords::default() }.attempts();
    assert_eq!(attempts[0].endings, [taken_back]);
}

#[test]
fn an_arrays_task_is_one_job_under_both_its_ids() {
    let task = |own: &str, shown: &str| Ending {
        aliases: vec![shown.into()],
        ..ending(json!({"id": own}), "sacct", "failed", 60)
    };
    let records = JobRecords {
        endings: vec![task("9", "7_1"), task("7_2", "7")],
        faults: vec![crash("7_1", 50)],
        stays: vec![stay(json!({"id": "9"}), "a", (0, 50))],
    };
    let verdicts = Records { jobs: records, ..Records::default() }.verdicts(&Convictions::default(), at(999));
    let named = verdicts
        .iter()
        .map(|it| (&*it.verdict.job.as_ref().unwrap().id, it.verdict.aliases.join(" "), it.fault_times.is_some()));
    assert_eq!(Vec::from_iter(named), [("7", "7_2".into(), false), ("9", "7_1".into(), true)]);
}

#[test]
fn a_step_stands_for_its_job() {
    for (spelling, job) in
        [("7.0", "7"), ("7.batch", "7"), (" 7_1.extern", "7_1"), ("7+1.0+2", "7+1"), ("a.service", "a.service")]
    {
        assert_eq!(spellings(spelling).last().unwrap(), job);
    }
}

fn verdict(attempt: u32, outcome: Outcome, blame: Blame) -> JobVerdict {
    let line = json!({"job": {"id": "7", "attempt": attempt}, "outcome": outcome.name(), "blame": blame.name()});
    serde_json::from_value(line).unwrap()
}

#[test]
fn a_requeued_job_leads_with_the_attempt_that_failed_and_lists_all() {
    let all = vec![
        verdict(0, Outcome::Preempted, Blame::None),
        verdict(1, Outcome::TimeLimit, Blame::Hardware),
        verdict(2, Outcome::Succeeded, Blame::None),
    ];
    let led = |verdicts: &[JobVerdict], attempt| {
        let chosen = lead(verdicts.to_vec(), &GetJobRequest { attempt, ..GetJobRequest::default() })?;
        Some((chosen.job?.attempt?, chosen.attempts.len()))
    };
    assert_eq!([None, Some(2), Some(3)].map(|attempt| led(&all, attempt)), [Some((1, 3)), Some((2, 3)), None]);
    assert_eq!(led(&[all[0].clone(), all[2].clone()], None), Some((2, 2)));
}

#[test]
fn gpu_hours_are_lost_by_a_failure_and_by_any_end_that_is_blamed() {
    let lost = |records: JobRecords, outcome, blame| {
        let mut verdict = verdict(0, outcome, blame);
        ends::add_cost(&records.attempts()[0], &mut verdict);
        verdict.gpu_hours_lost
    };
    let accounted = || JobRecords { endings: vec![row("failed", (0, 5400))], ..JobRecords::default() };
    assert_eq!(lost(accounted(), Outcome::Failed, Blame::Unknown), Some(24.0));
    assert_eq!(lost(accounted(), Outcome::TimeLimit, Blame::Hardware), Some(24.0));
    assert_eq!(lost(accounted(), Outcome::TimeLimit, Blame::None), None);
    assert_eq!(lost(accounted(), Outcome::Unknown, Blame::Unknown), None, "success is silent too");
    let stays = ["a", "b"].map(|node| stay(json!({"id": "7"}), node, (0, 1800))).into();
    assert_eq!(lost(JobRecords { stays, ..JobRecords::default() }, Outcome::Failed, Blame::Application), Some(2.0));
    let bare = JobRecords { faults: vec![crash("7", 0)], ..JobRecords::default() };
    assert_eq!(lost(bare, Outcome::Failed, Blame::Application), None, "unknown is not zero");
}

#[test]
fn a_verdict_settles_once_its_nodes_have_been_heard_or_given_up_on() {
    let attempt = JobRecords { endings: vec![row("failed", (-99, 0))], ..JobRecords::default() }.attempts().remove(0);
    let verdict = JobVerdict { ended: Some(at(0)), ..verdict(0, Outcome::Failed, Blame::Unknown) };
    let is_settled = |heard, now| {
        let latest = [("b".to_owned(), NodeState { time: Some(at(heard)), ..NodeState::default() })].into();
        ends::is_settled(&attempt, &verdict, &latest, at(now))
    };
    assert_eq!(
        [(5, 10), (5, 20), (-5, 200), (-5, 250)].map(|(heard, now)| is_settled(heard, now)),
        [false, true, false, true]
    );
}
