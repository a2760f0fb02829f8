//! Finds the jobs on this node, and their logs.

mod describe;
mod granted;
mod scanner;
mod schedulers;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use faultline_host::lock;
use faultline_model::source::JOBS;
use faultline_proto::{Job, SourceStatus, Time};

use self::scanner::Scanner;
use super::{access::Access, files::Files};
use crate::{
    config::HostConfig,
    delivery::outbox::job_record,
    node::{Writer, jobs::JobChange},
    pipeline::Pipeline,
};

const SCANS_PER_HELPER_CHECK: u32 = 15;
const SCAN_IS_STUCK: Duration = Duration::from_secs(120);

pub struct Processes {
    pipeline: Arc<Pipeline>,
    access: Arc<Access>,
    files: Arc<Files>,
    scanner: Mutex<Scanner>,
    /// When the search for jobs that is under way began.
    scan_began: Mutex<Option<Instant>>,
}

impl Processes {
    pub fn new(pipeline: Arc<Pipeline>, access: Arc<Access>, files: Arc<Files>) -> Self {
        let scanner = Mutex::new(Scanner::new(pipeline.clone(), access.clone()));
        Self { pipeline, access, files, scanner, scan_began: Mutex::default() }
    }

    pub fn run(&self) {
        let interval = Duration::from_secs_f64(self.pipeline.host.job_scan_interval_seconds);
        let mut helper_checked: Option<Instant> = None;
        while !self.pipeline.is_closed() {
            if helper_checked.is_none_or(|checked| checked.elapsed() >= interval * SCANS_PER_HELPER_CHECK) {
                helper_checked = Some(Instant::now());
                self.check_helper();
            }
            *lock(&self.scan_began) = Some(Instant::now());
            let logs = lock(&self.scanner).scan();
            *lock(&self.scan_began) = None;
            self.announce(logs);
            self.pipeline.sleep(interval, |_| false);
        }
    }

    /// The source's status if its thread cannot give one itself.
    pub fn stuck(&self) -> Option<SourceStatus> {
        lock(&self.scan_began).filter(|began| began.elapsed() > SCAN_IS_STUCK).map(|_| {
            let remedy = "Look for processes in state D, and for a mount that hangs.";
            SourceStatus::failed(JOBS, "the search for jobs is stuck on a process", remedy)
        })
    }

    /// The job of a `faultline run`, and whether what that job's first process prints is followed already.
    pub fn adopt(&self, pid: u32, program: &str) -> (Option<Job>, bool) {
        let found = lock(&self.scanner).adopt(pid, program);
        self.announce(found.logs);
        (found.job, found.output_is_followed)
    }

    fn announce(&self, logs: Vec<(PathBuf, Writer)>) {
        logs.into_iter().for_each(|(path, writer)| self.files.follow(path, writer));
        let changes = self.pipeline.node().jobs.changes(&self.pipeline.name, Time::now());
        for change in changes {
            match change {
                JobChange::Presence(presence) if self.pipeline.policy().privacy.excludes_job(presence.job.as_ref()) => {
                }
                JobChange::Presence(presence) => self.pipeline.outbox.commit(vec![job_record(*presence)], Vec::new()),
                JobChange::Told(ending) => self.pipeline.commit_endings(vec![*ending]),
                JobChange::WritersLeft(path, time) => self.files.writers_left(path, time),
                JobChange::LogEnded(path) => {
                    self.access.forget_writer(&path);
                    self.files.release(path);
                }
            }
        }
    }

    fn check_helper(&self) {
        let helper = self.access.status();
        let sees_all = self.access.sees_all(&helper);
        lock(&self.scanner).set_sees_all(sees_all);
        let jobs = status(&self.pipeline.host, sees_all);
        let mut node = self.pipeline.node();
        node.set_source(jobs);
        node.set_source(helper);
    }
}

pub fn status(config: &HostConfig, sees_all: bool) -> SourceStatus {
    if !config.discover_jobs {
        SourceStatus::absent(JOBS, "host.discover_jobs is off", "")
    } else if !config.proc_root.join("1").exists() && config.proc_root == Path::new("/proc") {
        let remedy = "Put the agent's user in the group that /proc's gid= option names.";
        SourceStatus::failed(JOBS, "/proc hides other users' processes", remedy)
    } else if sees_all {
        SourceStatus::active(JOBS, "every user's jobs, ranks and logs are found")
    } else {
        SourceStatus::active(JOBS, "jobs are found, but without the helper other users' ranks and logs are not")
    }
}
