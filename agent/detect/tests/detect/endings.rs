//! What holds for the reading of any ending. `tests/e2e/endings` has the verdicts that they come to.

use std::time::Duration;

use faultline_detect::{Detector, Rules, Written};
use faultline_proto::{Ending, Fault, Outcome, Source, Time};

const CRASH: &str = "step 1 loss 0.5\nstep 2 loss 0.4\n\
    [rank1]: Traceback (most recent call last):\n\
    [rank1]:   File \"/work/train.py\", line 9, in <module>\n\
    [rank1]:     fetch()\n\
    [rank1]: ValueError: no data at s3://ada:hunter2@store/x\n\
    [rank0]: RuntimeError: CUDA error: an illegal memory access was encountered\n\
    Killed\n\
    E0301 10:00:00.000000 41 api.py:826] failed (exitcode: 1) local_rank: 1 (pid: 44) of binary: python\n";
const CAUGHT: &str = "Traceback (most recent call last):\n  File \"/work/data.py\", line 3, in load\n\
    OSError: truncated image\nstep 7 loss 0.3\n";

fn at(seconds: i64) -> Time {
    Time::from_seconds(1_800_000_000 + seconds)
}

fn reader() -> Detector {
    Detector::new("log", Source::Job).with_endings()
}

fn read(rules: &Rules, mut detector: Detector, text: &str, piece: usize) -> (Vec<Fault>, Vec<Ending>) {
    for (index, bytes) in text.as_bytes().chunks(piece).enumerate() {
        detector.feed(rules, (index * piece) as u64, bytes, Written::At(at(0)));
    }
    (detector.finish(rules), detector.take_endings(None))
}

#[test]
fn an_ending_is_the_same_however_its_log_is_cut_and_changes_no_fault() {
    let (rules, text) = (Rules::builtin(), [CAUGHT, CRASH].concat());
    let whole = read(&rules, reader(), &text, text.len());
    assert_eq!(whole.1[0].outcome(), Outcome::Failed);
    for piece in [1, 7, 64, 300] {
        assert_eq!(read(&rules, reader(), &text, piece), whole, "in pieces of {piece}");
    }
    assert_eq!(read(&rules, Detector::new("log", Source::Job), &text, 64), (whole.0, Vec::new()));
}

#[test]
fn a_reader_that_is_saved_at_any_line_comes_to_the_same_ending_and_keeps_no_secret() {
    let rules = Rules::builtin();
    let (mut detector, mut offset) = (reader(), 0);
    for line in CRASH.split_inclusive('\n') {
        let saved = serde_json::to_string(&detector).unwrap();
        assert!(!saved.contains("hunter2"), "{saved}");
        detector = serde_json::from_str(&saved).unwrap();
        detector.feed(&rules, offset, line.as_bytes(), Written::At(at(0)));
        offset += line.len() as u64;
    }
    // A line that was passed over is not saved, and so neither is the progress that it showed.
    let unsaved = Ending { worked: None, ..read(&rules, reader(), CRASH, 4096).1.remove(0) };
    assert_eq!(detector.take_endings(None), [unsaved]);
}

#[test]
fn thousands_of_ranks_with_errors_of_their_own_leave_a_small_state_and_a_small_ending() {
    let (rules, mut text) = (Rules::builtin(), String::new());
    for rank in 0..3000 {
        text += &format!("[rank{rank}]:   File \"/work/{rank}.py\", line {rank}, in <module>\n");
        text += &format!("[rank{rank}]: Rank{rank}Error: {}\n", "long ".repeat(100));
        text += &format!("srun: error: node{rank}: task {rank}: Segmentation fault\n");
    }
    let mut detector = reader();
    detector.feed(&rules, 0, text.as_bytes(), Written::At(at(0)));
    assert!(serde_json::to_vec(&detector).unwrap().len() < 64 << 10);
    let ending = detector.take_endings(None).remove(0);
    assert!(serde_json::to_vec(&ending).unwrap().len() < 32 << 10);
    let first = ending.failures[0].fault.as_ref().unwrap();
    assert_eq!((first.rank, first.node.as_str()), (Some(0), "node0"));
}

#[test]
fn a_job_that_prints_tracebacks_all_day_sends_few_endings_and_its_crash_at_once() {
    let (rules, mut detector, mut offset, mut sent) = (Rules::builtin(), reader(), 0, Vec::new());
    let mut print = |text: &str, time: Time| {
        detector.feed(&rules, offset, text.as_bytes(), Written::At(time));
        offset += text.len() as u64;
        detector.take_endings(Some(time))
    };
    (0..1440).for_each(|tick| sent.extend(print(CAUGHT, at(tick * 5))));
    assert!(sent.len() < 40 && sent.iter().all(|ending| ending.id == sent[0].id), "{}", sent.len());
    assert!(sent.windows(2).all(|pair| pair[0].revision < pair[1].revision));
    print(CRASH, at(7200));
    assert_eq!(print("", at(7200) + Duration::from_secs(2))[0].outcome(), Outcome::Failed);
}

#[test]
fn each_attempt_that_appends_to_a_log_has_its_own_ending() {
    let preempted = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-01T10:00:00 DUE TO PREEMPTION ***\n";
    let text = [preempted, "step 0 loss 0.6\n", CRASH].concat();
    let endings = read(&Rules::builtin(), reader(), &text, 50).1;
    assert_eq!(Vec::from_iter(endings.iter().map(Ending::outcome)), [Outcome::Preempted, Outcome::Failed]);
    assert_ne!(endings[0].id, endings[1].id);
}
