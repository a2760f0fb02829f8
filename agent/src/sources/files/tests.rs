//! The follower on real files with the real detector, against a ledger of what was written.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io::Write,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    time::{Duration, Instant, SystemTime},
};

use faultline_proto::{Ending, Fault, Job, Time, Vendor};
use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::TempDir;

use super::*;
use crate::{PrivacyConfig, delivery::spool::Checkpoint, node::LogOrigin, pipeline::Policy};

/// Every log starts alike, as job logs do.
const BANNER: &str = "Starting training\n";
const FIRST: u32 = 1_000_000;

/// A line that is a fault of its own for each number.
fn line(number: u32) -> String {
    format!("NVRM: Xid (PCI:0000:3b:00): 31, pid={number}, name=python, Ch 00000008, intr 00000000. MMU Fault\n")
}

#[derive(Default)]
struct Stored {
    faults: BTreeMap<String, Fault>,
    checkpoints: BTreeMap<String, Vec<u8>>,
    /// The checkpoints as of the last fault, which is when the spool syncs.
    synced: BTreeMap<String, Vec<u8>>,
    losses: Vec<String>,
}

struct FakeHost {
    stored: Mutex<Stored>,
    policy: Arc<Policy>,
}

impl Host for FakeHost {
    fn node_name(&self) -> &str {
        "n1"
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        File::open(path)
    }

    fn policy(&self) -> Arc<Policy> {
        self.policy.clone()
    }

    fn vendor(&self) -> Vendor {
        Vendor::Unspecified
    }

    fn is_congested(&self) -> bool {
        false
    }

    fn attribute(&self, fault: &mut Fault, origin: &LogOrigin<'_>) {
        fault.job = origin.writer.map(|writer| writer.job.clone());
    }

    fn attribute_ending(&self, _: &mut Ending, _: &LogOrigin<'_>) -> bool {
        false
    }

    fn commit(&self, (faults, _): (Vec<Fault>, Vec<Ending>), checkpoints: Vec<Checkpoint>) {
        let stored = &mut *lock(&self.stored);
        for Checkpoint { key, value } in checkpoints {
            match value {
                Some(value) => stored.checkpoints.insert(key, value),
                None => stored.checkpoints.remove(&key),
            };
        }
        for fault in faults {
            stored.synced.clone_from(&stored.checkpoints);
            if stored.faults.get(&fault.id).is_none_or(|known| known.revision < fault.revision) {
                stored.faults.insert(fault.id.clone(), fault);
            }
        }
    }

    fn count_loss(&self, reason: &str) {
        lock(&self.stored).losses.push(reason.to_owned());
    }
}

struct Rig {
    folder: TempDir,
    host: Arc<FakeHost>,
    /// None while the agent is down.
    follower: Option<Follower>,
    remote: bool,
    now: Instant,
}

impl Rig {
    fn new(remote: bool) -> Self {
        let privacy = PrivacyConfig { exclude_paths: vec!["private*".into()], ..PrivacyConfig::default() };
        let policy = Arc::new(Policy::load(&Config { privacy, ..Config::default() }).unwrap());
        let host = Arc::new(FakeHost { stored: Mutex::default(), policy });
        Self { folder: TempDir::new().unwrap(), host, follower: None, remote, now: Instant::now() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn append(&self, name: &str, text: &str) -> File {
        let mut file = OpenOptions::new().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file
    }

    /// Starts the agent if it is down.
    fn follower(&mut self) -> &mut Follower {
        self.follower.get_or_insert_with(|| {
            let shared = self.remote.then(|| self.folder.path().to_owned());
            let mut follower = Follower::new(self.host.clone(), Arc::default(), shared.into_iter().collect());
            follower.watch(Glob::parse(&format!("{}/*.log", self.folder.path().display())).unwrap());
            for (key, value) in &lock(&self.host.stored).checkpoints {
                follower.resume(Progress { key: key.clone(), ..serde_json::from_slice(value).unwrap() });
            }
            follower
        })
    }

    fn round(&mut self, later: Duration) {
        self.now += later;
        let now = self.now;
        self.follower().round(now);
    }

    fn settle(&mut self) {
        (0..8).for_each(|_| self.round(Duration::from_secs(8)));
    }

    fn faults(&self) -> Vec<Fault> {
        let mut faults: Vec<_> = lock(&self.host.stored).faults.values().cloned().collect();
        faults.sort_by_key(|fault| fault.pid);
        faults
    }

    /// Each fault's number and count, once all is read.
    fn found(&mut self) -> Vec<(u32, u64)> {
        self.settle();
        self.faults().iter().map(|fault| (fault.pid.unwrap_or_default(), fault.count)).collect()
    }
}

#[derive(Debug, Clone)]
enum Step {
    /// Writes a fault this often, but for the last bytes, which wait for the next step on that log.
    Write {
        count: u64,
        held_back: usize,
    },
    Noise(usize),
    Rename,
    CopyAndTruncate {
        read_between: bool,
    },
    Truncate,
    Delete,
    Round(u64),
    Kill,
    LosePower,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (1..4u64, prop_oneof![Just(0), 0..90usize]).prop_map(|(count, held_back)| Step::Write { count, held_back }),
        1 => (0..3000usize).prop_map(Step::Noise),
        2 => Just(Step::Rename),
        2 => any::<bool>().prop_map(|read_between| Step::CopyAndTruncate { read_between }),
        1 => Just(Step::Truncate),
        1 => Just(Step::Delete),
        6 => (0..3000u64).prop_map(Step::Round),
        2 => Just(Step::Kill),
        1 => Just(Step::LosePower),
    ]
}

struct Model {
    rig: Rig,
    ledger: Vec<(u32, u64)>,
    /// Each log's open file, and the rest of its last line.
    writers: [(File, String); 2],
    /// Held so that no inode is used again within one tick of the clock that gives birth times.
    deleted: Vec<File>,
}

impl Model {
    fn take(&mut self, log: usize, step: &Step) {
        let (name, rig) = (format!("{log}.log"), &mut self.rig);
        let (file, rest) = &mut self.writers[log];
        let mut end_line = |file: &mut File| file.write_all(std::mem::take(rest).as_bytes()).unwrap();
        let shift = |rig: &Rig| {
            for older in (1..40).rev().filter(|older| rig.path(&format!("{name}.{older}")).exists()) {
                fs::rename(rig.path(&format!("{name}.{older}")), rig.path(&format!("{name}.{}", older + 1))).unwrap();
            }
            rig.path(&format!("{name}.1"))
        };
        match *step {
            Step::Write { count, held_back } => {
                end_line(file);
                let number = FIRST + self.ledger.len() as u32;
                self.ledger.push((number, count));
                let mut text = line(number).repeat(count as usize);
                // Half of a repeat cannot be told from a new fault, and is reported as one if it stays that way.
                *rest = text.split_off(text.len() - if count == 1 { held_back } else { 0 });
                file.write_all(text.as_bytes()).unwrap();
            }
            Step::Noise(lines) => {
                end_line(file);
                file.write_all("step 1 loss 0.25 and nothing amiss\n".repeat(lines).as_bytes()).unwrap();
            }
            Step::Rename => {
                fs::rename(rig.path(&name), shift(rig)).unwrap();
                let mut renamed = std::mem::replace(file, rig.append(&name, BANNER));
                end_line(&mut renamed);
            }
            Step::CopyAndTruncate { read_between } => {
                end_line(file);
                fs::copy(rig.path(&name), shift(rig)).unwrap();
                if read_between {
                    rig.round(Duration::from_secs(1));
                }
                file.set_len(0).unwrap();
                file.write_all(BANNER.as_bytes()).unwrap();
            }
            Step::Truncate => {
                end_line(file);
                rig.settle();
                file.set_len(0).unwrap();
                file.write_all(BANNER.as_bytes()).unwrap();
            }
            Step::Delete => {
                rig.settle();
                fs::remove_file(rig.path(&name)).unwrap();
                end_line(file);
                self.deleted.push(std::mem::replace(file, rig.append(&name, BANNER)));
                rig.settle();
            }
            Step::Round(millis) => rig.round(Duration::from_millis(millis)),
            Step::Kill => rig.follower = None,
            Step::LosePower => {
                rig.follower = None;
                let stored = &mut *lock(&rig.host.stored);
                stored.checkpoints.clone_from(&stored.synced);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(96, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_fault_is_found_once_through_rotations_and_crashes(
        remote in any::<bool>(),
        steps in prop::collection::vec((0..2usize, step()), 0..40),
    ) {
        let rig = Rig::new(remote);
        let writers = ["0.log", "1.log"].map(|name| (rig.append(name, BANNER), String::new()));
        let mut model = Model { rig, ledger: Vec::new(), writers, deleted: Vec::new() };
        steps.iter().for_each(|(log, step)| model.take(*log, step));
        (0..2).for_each(|log| model.take(log, &Step::Noise(0)));
        prop_assert_eq!(model.rig.found(), model.ledger);
    }
}

#[test]
fn reading_again_with_no_checkpoints_doubles_nothing() {
    let mut rig = Rig::new(false);
    rig.append("a.log", &line(1));
    rig.settle();
    fs::write(rig.path("a.log"), line(2)).unwrap();
    rig.settle();
    fs::rename(rig.path("a.log"), rig.path("a.log.1")).unwrap();
    rig.follower = None;
    lock(&rig.host.stored).checkpoints.clear();
    assert_eq!(rig.found(), [(1, 1), (2, 1)]);
}

#[test]
fn a_rerun_that_prints_the_same_is_another_fault() {
    let mut rig = Rig::new(false);
    for _ in 0..3 {
        fs::write(rig.path("a.log"), BANNER).unwrap();
        rig.settle();
        rig.append("a.log", &line(1));
        rig.settle();
    }
    assert_eq!(rig.found(), [(1, 1); 3]);
}

#[test]
fn only_a_backlog_has_an_estimated_time_and_an_old_file_is_read_from_its_end() {
    let mut rig = Rig::new(false);
    let hours_ago = |hours: u64| SystemTime::now() - Duration::from_secs(hours * 3600);
    let modified = hours_ago(2);
    rig.append("recent.log", &line(1)).set_modified(modified).unwrap();
    rig.append("old.log", &line(2)).set_modified(hours_ago(25)).unwrap();
    rig.settle();
    rig.append("old.log", &line(3));
    rig.append("recent.log", &line(4));
    assert_eq!(rig.found(), [(1, 1), (3, 1), (4, 1)]);
    let faults = rig.faults();
    assert_eq!(faults.iter().map(|fault| fault.time_estimated).collect::<Vec<_>>(), [true, false, false]);
    assert_eq!(faults[0].time, Some(Time::from(modified)));
}

#[test]
fn a_remote_files_holes_and_stale_sizes_are_waited_out() {
    let mut rig = Rig::new(true);
    let file = File::create(rig.path("a.log")).unwrap();
    let first = [BANNER, &line(1)].concat();
    file.write_all_at(BANNER.as_bytes(), 0).unwrap();
    file.write_all_at(line(2).as_bytes(), first.len() as u64).unwrap();
    rig.round(Duration::ZERO);
    rig.round(Duration::from_secs(1));
    file.write_all_at(first.as_bytes(), 0).unwrap();
    rig.settle();
    file.set_len(first.len() as u64).unwrap();
    rig.round(Duration::from_secs(6));
    file.write_all_at(line(2).as_bytes(), first.len() as u64).unwrap();
    assert_eq!(rig.found(), [(1, 1), (2, 1)]);
}

#[test]
fn excluded_logs_are_not_read_even_by_a_link_and_pipes_are_not_opened() {
    let mut rig = Rig::new(false);
    rig.append("private.log", &line(1));
    std::os::unix::fs::symlink(rig.path("private.log"), rig.path("link.log")).unwrap();
    nix::unistd::mkfifo(&rig.path("pipe.log"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    rig.append("public.log", &line(2));
    assert_eq!(rig.found(), [(2, 1)]);
}

#[test]
fn a_jobs_log_is_taken_up_after_a_restart_whatever_its_name() {
    let mut rig = Rig::new(false);
    let path = rig.folder.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9.err"));
    fs::write(&path, BANNER).unwrap();
    let job = Job { id: "7".into(), ..Job::default() };
    rig.follower().follow(path.clone(), Writer { job, rank: None, local: true });
    rig.settle();
    rig.follower = None;
    fs::write(&path, [BANNER, &line(1)].concat()).unwrap();
    assert_eq!(rig.found(), [(1, 1)]);
    assert_eq!(rig.faults()[0].job_id(), "7");
}

#[test]
fn a_log_removed_while_the_agent_was_down_is_counted_and_forgotten() {
    let mut rig = Rig::new(false);
    rig.append("a.log", BANNER);
    rig.settle();
    rig.follower = None;
    fs::remove_file(rig.path("a.log")).unwrap();
    rig.settle();
    let stored = lock(&rig.host.stored);
    assert_eq!((&stored.losses, stored.checkpoints.len()), (&vec!["log_gaps".to_owned()], 0));
}

#[test]
fn a_resubmitted_job_that_writes_the_same_file_has_its_own_fault() {
    let mut rig = Rig::new(false);
    let path = rig.path("train.err");
    for id in ["1", "2"] {
        fs::write(&path, BANNER).unwrap();
        let job = Job { id: id.into(), ..Job::default() };
        rig.follower().follow(path.clone(), Writer { job, rank: None, local: true });
        rig.settle();
        rig.append("train.err", &line(1));
        rig.settle();
        rig.follower().release(&path);
        rig.round(Duration::from_secs(3600));
        assert!(rig.follower().logs.is_empty());
    }
    let mut jobs: Vec<_> = rig.faults().iter().map(|fault| fault.job_id().to_owned()).collect();
    jobs.sort();
    assert_eq!(jobs, ["1", "2"]);
}

#[test]
fn a_shared_log_that_starts_anew_is_not_blamed_on_the_last_job() {
    let mut rig = Rig::new(true);
    rig.append("train.log", BANNER);
    let (path, job) = (rig.path("train.log"), Job { id: "1".into(), ..Job::default() });
    rig.follower().follow(path.clone(), Writer { job, rank: None, local: true });
    rig.settle();
    fs::write(path, line(1)).unwrap();
    assert_eq!(rig.found(), [(1, 1)]);
    assert_eq!(rig.faults()[0].job, None);
}

#[test]
fn a_copy_that_the_reader_had_overtaken_is_not_read_again() {
    let mut rig = Rig::new(false);
    rig.append("a.log", &[BANNER, &line(1)].concat());
    fs::copy(rig.path("a.log"), rig.path("a.log.1")).unwrap();
    rig.append("a.log.1", "").set_modified(SystemTime::now() - Duration::from_secs(1)).unwrap();
    rig.append("a.log", &line(2));
    rig.settle();
    fs::write(rig.path("a.log"), line(3)).unwrap();
    assert_eq!(rig.found(), [(1, 1), (2, 1), (3, 1)]);
}

#[test]
fn a_copy_with_a_long_number_is_read_on_and_not_again() {
    let mut rig = Rig::new(false);
    rig.append("a.log", &format!("{BANNER}{}", line(FIRST)));
    rig.settle();
    rig.append("a.log", &line(FIRST + 1));
    fs::copy(rig.path("a.log"), rig.path("a.log.1234")).unwrap();
    fs::write(rig.path("a.log"), "").unwrap();
    assert_eq!(rig.found(), [(FIRST, 1), (FIRST + 1, 1)]);
}

#[test]
fn more_logs_than_can_be_open_blind_the_agent_to_none() {
    let mut rig = Rig::new(false);
    rig.follower().most_logs = 8;
    for number in 0..20 {
        rig.append(&format!("{number}.log"), &format!("{BANNER}{}50%\r", line(FIRST + number)));
    }
    let job = Job { id: "7".into(), ..Job::default() };
    rig.round(Duration::ZERO);
    rig.append("live.out", &line(FIRST + 20));
    let path = rig.path("live.out");
    rig.follower().follow(path, Writer { job, rank: None, local: true });
    rig.round(Duration::from_secs(1));
    assert!(rig.faults().iter().any(|fault| fault.job_id() == "7"), "a running job's log comes first");

    (0..10).for_each(|_| rig.settle());
    for number in 0..20 {
        rig.append(&format!("{number}.log"), &line(FIRST + 21 + number));
    }
    (0..10).for_each(|_| rig.settle());
    assert_eq!(rig.found(), (0..41).map(|number| (FIRST + number, 1)).collect::<Vec<_>>());
    assert!(rig.follower().logs.len() <= 9);
    assert_eq!(lock(&rig.host.stored).losses, [""; 0]);
}
