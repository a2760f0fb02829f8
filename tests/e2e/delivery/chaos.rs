//! Numbered faults, a seeded schedule of failures, and a ledger kept outside the processes under test.
//!
//! CHAOS_FAULTS, CHAOS_FAILURES and CHAOS_SEED make the run longer, or another.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File, OpenOptions},
    io::Write,
    os::unix::fs::FileExt,
    path::Path,
    process::Command,
};

use faultline_proto::{FaultFilter, ListFaultsRequest};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{FIRST, line};
use crate::support::{Agent, Link, Proxy, Server, eventually};

/// Every log starts alike, as job logs do.
const BANNER: &str = "Starting training\n";
/// A copy that is read with no position counts as a new file, so the spool is damaged on one node and logs are
/// copied on the other.
const DAMAGED: usize = 0;
const COPIED: usize = 1;

#[derive(Debug, Clone, Copy)]
enum Failure {
    KillAgent,
    StopAgent,
    KillAggregator,
    KillClickHouse,
    FreezeClickHouse,
    Partition,
    LostAcknowledgement,
    TornSpool,
    CorruptSpool,
    AgentCannotWrite,
    ClickHouseCannotWrite,
    Rename,
    CopyAndTruncate,
    Delete,
    /// It takes 30 seconds to be noticed, so only a long run has it.
    HalfOpen,
}

use Failure::*;

const QUICK: [Failure; 14] = [
    KillAgent,
    StopAgent,
    KillAggregator,
    KillClickHouse,
    FreezeClickHouse,
    Partition,
    LostAcknowledgement,
    TornSpool,
    CorruptSpool,
    AgentCannotWrite,
    ClickHouseCannotWrite,
    Rename,
    CopyAndTruncate,
    Delete,
];

struct Fleet {
    agents: [Agent; 2],
    server: Server,
    proxy: Proxy,
    /// Each node's open log.
    logs: [File; 2],
    /// Each fault's number, and how often it was written.
    ledger: BTreeMap<u64, u64>,
    random: fastrand::Rng,
    faults_a_burst: usize,
    rotations: u32,
}

fn create_log(path: &Path) -> File {
    let mut file = OpenOptions::new().create(true).append(true).open(path).unwrap();
    file.write_all(BANNER.as_bytes()).unwrap();
    file
}

/// Makes a process's writes fail as on a full disk, or lets them succeed again. It may have died of that.
fn limit_writes(pid: Pid, limit: &str) {
    Command::new("prlimit").args([format!("--pid={pid}"), format!("--fsize={limit}:")]).output().unwrap();
}

impl Fleet {
    fn next_fault(&mut self, count: u64) -> (u64, String) {
        let number = FIRST + self.ledger.len() as u64;
        self.ledger.insert(number, count);
        (number, (line(number) + "\n").repeat(count as usize))
    }

    fn burst(&mut self) {
        for _ in 0..self.faults_a_burst {
            let (count, node) = (self.random.u64(1..4), self.random.usize(..2));
            let text = self.next_fault(count).1 + "step 1 loss 0.25\n";
            self.logs[node].write_all(text.as_bytes()).unwrap();
        }
    }

    /// Writes one fault in two parts, with a rotation or a deletion between them.
    fn write_around(&mut self, node: usize, interruption: impl FnOnce(&Path)) -> u64 {
        let ((number, text), path) = (self.next_fault(1), self.agents[node].log("job.log"));
        let (start, rest) = text.split_at(self.random.usize(..text.len()));
        self.logs[node].write_all(start.as_bytes()).unwrap();
        interruption(&path);
        std::mem::replace(&mut self.logs[node], create_log(&path)).write_all(rest.as_bytes()).unwrap();
        number
    }

    /// Whether a fault is stored, or nothing while ClickHouse is down.
    fn is_stored(&self, number: u64) -> Option<bool> {
        let filter = Some(FaultFilter { text: format!("pid={number}"), ..FaultFilter::default() });
        let request = ListFaultsRequest { filter, ..ListFaultsRequest::default() };
        let page = self.server.call(async |connection| connection.query().list_faults(request).await).ok()?;
        Some(!page.into_inner().faults.is_empty())
    }

    fn wait_until_stored(&self, number: u64) {
        eventually(&format!("fault {number}"), || self.is_stored(number).filter(|stored| *stored));
    }

    /// Sends one more fault from a node, which arrives after all that the node had read.
    fn flush(&mut self, node: usize) {
        let (number, text) = self.next_fault(1);
        self.logs[node].write_all(text.as_bytes()).unwrap();
        self.wait_until_stored(number);
    }

    /// Writes a burst, and waits until the node has spooled something of it.
    fn burst_into_spool(&mut self, node: usize) {
        self.burst();
        let (number, text) = self.next_fault(1);
        self.logs[node].write_all(text.as_bytes()).unwrap();
        let (spool, mark) = (self.agents[node].state_dir().join("spool/log.v1"), format!("pid={number}"));
        eventually("the spool to fill", || {
            String::from_utf8_lossy(&fs::read(&spool).ok()?).contains(&mark).then_some(())
        });
    }

    fn click_house(&self) -> Pid {
        eventually("ClickHouse", || self.is_stored(FIRST).and_then(|_| self.server.process.children().pop()))
    }

    fn damage_spool(&mut self, damage: impl FnOnce(&File, u64, &mut fastrand::Rng)) {
        self.proxy.set(Link::Cut);
        self.burst_into_spool(DAMAGED);
        self.agents[DAMAGED].process.kill();
        let spool = OpenOptions::new().write(true).open(self.agents[DAMAGED].state_dir().join("spool/log.v1")).unwrap();
        damage(&spool, self.random.u64(..spool.metadata().unwrap().len()), &mut self.random);
        self.proxy.set(Link::Whole);
        self.agents[DAMAGED].restart();
    }

    fn suffer(&mut self, failure: Failure) {
        let node = self.random.usize(..2);
        self.rotations += 1;
        let rotated = format!("job.log-{}", 20_260_000 + self.rotations);
        self.burst();
        match failure {
            KillAgent | StopAgent => {
                if matches!(failure, StopAgent) {
                    self.agents[node].process.wait_for_line("watching the node");
                    assert!(self.agents[node].process.terminate().success());
                }
                self.agents[node].process.kill();
                self.burst();
                self.agents[node].restart();
            }
            KillAggregator => {
                self.server.process.kill();
                self.burst();
                self.server.restart();
            }
            KillClickHouse => {
                kill(self.click_house(), Signal::SIGKILL).unwrap();
                self.burst();
            }
            FreezeClickHouse => {
                let engine = self.click_house();
                kill(engine, Signal::SIGSTOP).unwrap();
                self.burst_into_spool(node);
                // The agent gives up on an insert that then succeeds.
                self.proxy.set(Link::Cut);
                kill(engine, Signal::SIGCONT).unwrap();
                self.proxy.set(Link::Whole);
            }
            Partition => {
                self.proxy.set(Link::Cut);
                self.burst_into_spool(node);
                self.proxy.set(Link::Whole);
            }
            LostAcknowledgement => {
                self.flush(node);
                self.proxy.set(Link::OneWay);
                self.burst_into_spool(node);
                self.proxy.set(Link::Whole);
            }
            HalfOpen => {
                self.proxy.set(Link::HalfOpen);
                self.burst();
                (0..2).for_each(|node| self.flush(node));
                self.proxy.set(Link::Whole);
            }
            TornSpool => self.damage_spool(|spool, at, _| spool.set_len(at).unwrap()),
            CorruptSpool => self.damage_spool(|spool, at, random| {
                let garbage: Vec<_> = (0..random.usize(1..4096)).map(|_| random.u8(..)).collect();
                spool.write_all_at(&garbage, at).unwrap();
            }),
            AgentCannotWrite => {
                self.agents[node].process.wait_for_line("watching the node");
                limit_writes(self.agents[node].process.pid(), "0");
                self.burst();
                self.flush(node);
                limit_writes(self.agents[node].process.pid(), "unlimited");
            }
            ClickHouseCannotWrite => {
                let engine = self.click_house();
                limit_writes(engine, "0");
                self.burst_into_spool(node);
                limit_writes(engine, "unlimited");
            }
            Rename => {
                self.write_around(node, |path| fs::rename(path, path.with_file_name(rotated)).unwrap());
                self.burst();
            }
            CopyAndTruncate => {
                fs::copy(self.agents[COPIED].log("job.log"), self.agents[COPIED].log(&rotated)).unwrap();
                self.logs[COPIED].set_len(0).unwrap();
                self.logs[COPIED].write_all(BANNER.as_bytes()).unwrap();
                self.burst();
            }
            Delete => {
                self.flush(node);
                let number = self.write_around(node, |path| fs::remove_file(path).unwrap());
                self.wait_until_stored(number);
                self.burst();
            }
        }
    }
}

fn setting(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn no_fault_is_lost_doubled_or_inflated() {
    let (faults, failures) = (setting("CHAOS_FAULTS", 600), setting("CHAOS_FAILURES", QUICK.len()));
    let mut random = fastrand::Rng::with_seed(setting("CHAOS_SEED", 1) as u64);
    let mut schedule: Vec<_> = QUICK.into_iter().cycle().take(failures).collect();
    schedule.extend([HalfOpen].repeat(failures / 100));
    random.shuffle(&mut schedule);

    let server = Server::start(&[]);
    let proxy = Proxy::start(&server.url);
    let agents = ["n1", "n2"].map(|node| Agent::start(&proxy.url, node, &[]));
    let logs = [0, 1].map(|node| create_log(&agents[node].log("job.log")));
    let faults_a_burst = faults.div_ceil(2 * failures);
    let mut fleet =
        Fleet { agents, server, proxy, logs, ledger: BTreeMap::new(), random, faults_a_burst, rotations: 0 };
    for failure in &schedule {
        println!("{} faults written; {failure:?}", fleet.ledger.len());
        fleet.suffer(*failure);
    }

    (0..2).for_each(|node| fleet.flush(node));
    // A fault that never comes fails here, and one that comes twice or too often fails below.
    let written: u64 = fleet.ledger.values().sum();
    let query = format!("SELECT sum(most) >= {written} FROM (SELECT max(count) AS most FROM faults GROUP BY pid)");
    eventually("every fault", || fleet.server.sql(&query).is_ok_and(|text| text == "1\n").then_some(()));
    fleet.agents.iter_mut().for_each(|agent| assert!(agent.process.terminate().success()));
    let mut stored = BTreeMap::<u64, Vec<u64>>::new();
    for fault in fleet.server.json(&["faults", "--limit", &(2 * fleet.ledger.len()).to_string()]) {
        stored.entry(fault["pid"].as_u64().unwrap_or_default()).or_default().push(fault["count"].as_u64().unwrap());
    }
    let wrong: Vec<_> = stored
        .iter()
        .filter(|(number, counts)| fleet.ledger.get(number).map(|count| vec![*count]).as_ref() != Some(counts))
        .collect();
    assert!(wrong.is_empty(), "{} are doubled or miscounted, such as {:?}", wrong.len(), &wrong[..wrong.len().min(5)]);
    assert_eq!(stored.len(), fleet.ledger.len());
    println!("{} faults in {written} lines came through {} failures", stored.len(), schedule.len());
}
