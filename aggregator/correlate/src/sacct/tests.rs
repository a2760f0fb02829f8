use faultline_proto::{Blame, JobVerdict, Kind, Outcome};
use serde_json::json;

use super::*;
use crate::{
    conviction::Convictions,
    verdict::{JobRecords, Records},
};

const TABLE: &str = "\
JobID|JobIDRaw|User|JobName|State|ExitCode|Start|End|NodeList|AllocTRES
7|7|ada|a|b|COMPLETED|0:0|2026-03-01T10:00:00|2026-03-01T11:00:00|n[1-2]|cpu=8,gres/gpu:h100=4,gres/gpu=4
8_1|9|ada|sweep|FAILED|1:0|2026-03-01T10:00:00|2026-03-01T10:30:00|n1|gres/gpu:a100=2
8_1.batch|9.batch||batch|FAILED|1:0|2026-03-01T10:00:00|2026-03-01T10:30:00|n1|
8_1.0|9.0||python|OUT_OF_MEMORY|0:125|2026-03-01T10:00:00|2026-03-01T10:29:00|n1|
8_[2-5]|8|ada|sweep|PENDING|0:0|Unknown|Unknown|None assigned|
10|10|bob|x|CANCELLED by 1000|0:0|None|2026-03-01T10:00:00|None assigned|
11|11|bob|x|PREEMPTED|0:0|2026-03-01T10:00:00|2026-03-01T10:10:00|n3|
11|11|bob|x|FAILED|0:11|2026-03-01T10:20:00|2026-03-01T10:40:00|n4|
12+1|13|bob|x|NODE_FAIL|0:0|2026-03-01T10:00:00|2026-03-01T10:10:00|n5|
14|14|bob|x|FAILED|2:0|2026-03-01T10:00:00|2026-03-01T10:10:00|n5|
15|15|bob|x|RUNNING|0:0|2026-03-01T10:00:00|Unknown|n5|
";

fn saved() -> Time {
    "2026-03-01T12:00:00Z".parse::<jiff::Timestamp>().unwrap().into()
}

fn endings(file: impl AsRef<[u8]>) -> Result<Vec<Ending>, String> {
    assert!(is_sacct(file.as_ref()));
    let mut endings = Vec::new();
    let take = |ending| {
        endings.push(ending);
        Ok(())
    };
    read(file.as_ref(), &Context { zone: TimeZone::UTC, saved: saved() }, take)?;
    Ok(endings)
}

fn verdicts(endings: Vec<Ending>) -> Vec<JobVerdict> {
    let records = Records { jobs: JobRecords { endings, ..JobRecords::default() }, ..Records::default() };
    records.verdicts(&Convictions::default(), saved()).into_iter().map(|judged| judged.verdict).collect()
}

#[test]
fn accounting_alone_gives_every_attempt_an_outcome_and_blames_only_what_it_shows() {
    let all = verdicts(endings(TABLE).unwrap());
    let briefly = |it: &'_ JobVerdict| {
        (
            it.job.as_ref().unwrap().id.parse().unwrap(),
            it.outcome(),
            it.blame(),
            it.first_cause.as_ref().map(|cause| cause.kind()),
        )
    };
    let expected = [
        (10, Outcome::Cancelled, Blame::None, None),
        (11, Outcome::Preempted, Blame::None, None),
        (11, Outcome::Failed, Blame::Application, Some(Kind::Signal)),
        (13, Outcome::NodeFailure, Blame::Unknown, None),
        (14, Outcome::Failed, Blame::Unknown, None),
        (15, Outcome::Running, Blame::None, None),
        (7, Outcome::Succeeded, Blame::None, None),
        (9, Outcome::Failed, Blame::Application, Some(Kind::HostOutOfMemory)),
    ];
    assert_eq!(Vec::<(u32, _, _, _)>::from_iter(all.iter().map(briefly)), expected);
    assert_eq!(
        (all[2].signal.as_str(), all[4].exit_code, all[6].job.as_ref().unwrap().name.as_str()),
        ("SIGSEGV", Some(2), "a|b")
    );
    assert_eq!((all[7].gpu_hours_lost, all[7].aliases.join(" "), all[6].gpu_count), (Some(1.0), "8_1".into(), Some(4)));
}

#[test]
fn a_table_is_the_same_however_it_was_saved() {
    let plain = TABLE.replace("a|b", "ab");
    let quoted = plain.lines().map(|line| format!("\"{}\"\n", line.replace('|', "\",\""))).collect::<String>();
    let utf16 = Vec::from_iter(format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes));
    let texts = [
        plain.replace('\n', "|\n"),
        plain.replace('\n', "\r\n"),
        plain.replace('|', "\t"),
        format!("\u{feff}\n{plain}\n"),
        quoted,
    ];
    for file in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(endings(&file), endings(&plain), "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn the_default_table_has_no_times_and_still_gives_outcomes() {
    let table = "\
JobID           JobName      State ExitCode 
------------ ---------- ---------- -------- 
7                  a b  OUT_OF_ME+    0:125 
7.batch           batch OUT_OF_ME+    0:125 
8                 train CANCELLED+      0:0 
";
    let read = endings(table).unwrap();
    assert_eq!(
        Vec::from_iter(read.iter().map(|it| (it.outcome(), it.time_estimated))),
        [(Outcome::Failed, true), (Outcome::Cancelled, true)]
    );
}

#[test]
fn a_table_that_cannot_be_read_says_what_to_change() {
    for (table, hint) in [
        ("7|FAILED|1:0\n", "leave out --noheader"),
        ("JobID|User\n7|ada\n", "needs the column State"),
        ("JobID|State|End\n7|FAILED|Ystday 10:00\n", "line 2: its end \"Ystday 10:00\" is no time"),
        ("JobID,State,NodeList\n7,FAILED,n[1,3]\n", "line 2: it has 4 fields"),
        ("JobID|State\n7|FIALED\n", "no state of a Slurm job"),
        ("JobID|JobIDRaw|State\n7_1|9.03E+02|FAILED\n", "\"9.03E+02\" is no JobIDRaw of 7_1"),
        ("JobID|JobIDRaw|State\nTotal|1804|\n", "\"Total\" is no id"),
        ("JobID|State|User\r7|FAILED|ada\r", "carriage returns"),
    ] {
        assert!(endings(table).unwrap_err().contains(hint), "{:?}", endings(table));
    }
}

#[test]
fn old_and_new_json_give_what_the_table_does() {
    let table = "JobID|JobIDRaw|User|State|ExitCode|Start|End|NodeList|AllocTRES\n8_1|9|ada|FAILED|3:0|1772359200|1772361000|n1|gres/gpu=2\n";
    let job = |state, task, code| {
        json!({"job_id": 9, "array": {"job_id": 8, "task_id": task}, "het": {"job_id": 0, "job_offset": null}, "user": "ada",
            "state": {"current": state}, "exit_code": {"return_code": code}, "time": {"start": 1772359200, "end": 1772361000},
            "nodes": "n1", "tres": {"allocated": [{"type": "cpu", "count": 8}, {"type": "gres", "name": "gpu", "count": 2}]}})
    };
    let flagged = |number| json!({"set": true, "infinite": false, "number": number});
    let old = json!({"meta": {}, "errors": [], "jobs": [job(json!("FAILED"), json!(1), json!(3))]});
    let new = json!({"jobs": [job(json!(["FAILED"]), flagged(1), flagged(3))], "warnings": []});
    assert_eq!(
        endings(format!("{old:#}\n{new}\n")).unwrap(),
        [endings(table).unwrap(), endings(table).unwrap()].concat()
    );
    assert!(!is_sacct(br#"{"type":"node","node":"JobID"}"#));
}
