//! Finds the faults in a command's output, and takes them to the agent without ever making the command wait for it.

use std::{
    collections::BTreeMap,
    fs::File,
    io::ErrorKind,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::{
        Condvar, Mutex, OnceLock, PoisonError,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use faultline_detect::{Detector, Rules, Written};
use faultline_host::lock;
use faultline_model::signals;
use faultline_proto::{Ending, Fault, Job, Outcome, Source, Time, Vendor};

use crate::{
    Finished, destination,
    protocol::{self, Destination, Question},
};

const POLL_EVERY: Duration = Duration::from_millis(200);
const RETRY_EVERY: Duration = Duration::from_secs(5);
/// How long the command's exit may be held up by an agent that is slow to answer.
const LAST_CALLS: Duration = Duration::from_secs(3);
const MAX_UNSENT: usize = 256;
const MAX_SHOWN: usize = 20;

pub struct Reporter {
    state_dirs: Vec<PathBuf>,
    program: String,
    started: Time,
    /// Each with where it leads, from its first fault on.
    streams: Vec<(File, OnceLock<Destination>)>,
    queue: Mutex<Queue>,
    filled: Condvar,
}

#[derive(Default)]
struct Queue {
    /// The latest revision of each fault, with its stream.
    unsent: BTreeMap<String, (usize, Fault)>,
    /// Each with its stream, but for the exit status.
    endings: Vec<(Option<usize>, Ending)>,
    shown: Vec<Fault>,
    left_out: usize,
    job: Option<Job>,
    refusal: Option<String>,
    closed_at: Option<Instant>,
}

impl Queue {
    fn is_late(&self) -> bool {
        self.closed_at.is_some_and(|closed| closed.elapsed() > LAST_CALLS)
    }
}

fn ending_of(status: ExitStatus) -> Ending {
    let signal = status.signal().and_then(signals::name).or(status.code().and_then(signals::of_exit_code));
    let outcome = match signal {
        _ if status.success() => Outcome::Succeeded,
        Some("SIGINT") => Outcome::Cancelled,
        _ => Outcome::Failed,
    };
    Ending {
        id: format!("{:032x}", fastrand::u128(..)),
        time: Some(Time::now()),
        outcome: outcome.into(),
        exit_code: status.code(),
        signal: signal.unwrap_or_default().into(),
        ..Ending::default()
    }
}

impl Reporter {
    pub fn new(state_dirs: Vec<PathBuf>, program: String, streams: Vec<File>) -> Self {
        let streams = streams.into_iter().map(|stream| (stream, OnceLock::new())).collect();
        Self { state_dirs, program, started: Time::now(), streams, queue: Mutex::default(), filled: Condvar::new() }
    }

    pub fn detect(&self, rules: Option<Rules>, reads: Receiver<(usize, Vec<u8>)>) {
        let rules = rules.unwrap_or_else(Rules::builtin);
        let is_loaded = |(module, _): &(&str, Vendor)| Path::new("/sys/module").join(module).exists();
        let (_, vendor) =
            [("nvidia", Vendor::Nvidia), ("amdgpu", Vendor::Amd)].into_iter().find(is_loaded).unwrap_or_default();
        let start = |_| {
            let mut detector = Detector::new(&format!("run {:032x}", fastrand::u128(..)), Source::Job).with_endings();
            detector.set_vendor(vendor);
            (detector, 0)
        };
        let mut streams: Vec<(Detector, u64)> = self.streams.iter().map(start).collect();
        loop {
            let is_idle = streams.iter().all(|(detector, _)| detector.is_idle());
            match reads.recv_timeout(if is_idle { Duration::MAX } else { POLL_EVERY }) {
                Ok((stream, bytes)) => {
                    let (detector, offset) = &mut streams[stream];
                    detector.feed(&rules, *offset, &bytes, Written::At(Time::now()));
                    *offset += bytes.len() as u64;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            for (stream, (detector, _)) in streams.iter_mut().enumerate() {
                self.note(stream, detector.poll(&rules, Time::now()));
            }
        }
        for (stream, (detector, _)) in streams.iter_mut().enumerate() {
            self.note(stream, detector.finish(&rules));
            lock(&self.queue).endings.extend(detector.take_endings(None).into_iter().map(|it| (Some(stream), it)));
        }
    }

    fn note(&self, stream: usize, faults: Vec<Fault>) {
        for fault in faults {
            let mut queue = lock(&self.queue);
            let is_new = !queue.unsent.contains_key(&fault.id);
            if let Some(shown) = queue.shown.iter_mut().find(|shown| shown.id == fault.id) {
                shown.clone_from(&fault);
            } else if queue.shown.len() < MAX_SHOWN {
                queue.shown.push(fault.clone());
            } else if is_new && fault.count == 1 {
                queue.left_out += 1;
            }
            if !is_new || queue.unsent.len() < MAX_UNSENT {
                queue.unsent.insert(fault.id.clone(), (stream, fault));
                self.filled.notify_one();
            } else if queue.job.is_some() {
                queue.refusal = Some(format!("more than {MAX_UNSENT} were waiting for it"));
            }
        }
    }

    pub fn deliver(&self) {
        let _ = self.ask(&Question::Started { program: self.program.clone() });
        self.deliver_faults();
        let endings = std::mem::take(&mut lock(&self.queue).endings);
        for (stream, ending) in endings {
            if lock(&self.queue).is_late() {
                return;
            }
            let (program, has_failed) = (self.program.clone(), ending.outcome() == Outcome::Failed);
            let stream = stream.map(|stream| self.destination(stream));
            if let Ok(receipt) = self.ask(&Question::Ended { program, stream, ending: ending.into() })
                && has_failed
                && !receipt.is_read
            {
                lock(&self.queue).job = receipt.job;
            }
        }
    }

    fn destination(&self, stream: usize) -> Destination {
        let (file, leads_to) = &self.streams[stream];
        leads_to.get_or_init(|| destination::of(file)).clone()
    }

    /// Hands faults over until [`Self::close`]. An agent that is away is tried again, as it may be restarting.
    fn deliver_faults(&self) {
        let mut is_last_try = false;
        loop {
            let is_idle = |queue: &mut Queue| queue.unsent.is_empty() && queue.closed_at.is_none();
            let mut queue = self.filled.wait_while(lock(&self.queue), is_idle).unwrap_or_else(PoisonError::into_inner);
            let is_late = queue.is_late();
            is_last_try |= queue.closed_at.is_some();
            let Some((id, (stream, fault))) = queue.unsent.pop_first().filter(|_| !is_late) else { return };
            drop(queue);
            let (program, destination) = (self.program.clone(), self.destination(stream));
            let outcome = self.ask(&Question::Fault { program, destination, fault: fault.clone().into() });
            let mut queue = lock(&self.queue);
            match outcome {
                Ok(receipt) if receipt.is_read => queue.shown.retain(|shown| shown.id != id),
                Ok(receipt) => queue.job = receipt.job,
                Err(Some(error)) if error.kind() == ErrorKind::Other => queue.refusal = Some(error.to_string()),
                Err(error) if is_last_try => return queue.refusal = error.map(|error| error.to_string()),
                Err(_) => {
                    queue.unsent.entry(id).or_insert((stream, fault));
                    drop(self.filled.wait_timeout_while(queue, RETRY_EVERY, |queue| queue.closed_at.is_none()));
                }
            }
        }
    }

    /// The error is empty if there is no agent.
    fn ask(&self, question: &Question) -> Result<protocol::Receipt, Option<std::io::Error>> {
        let mut answers = self.state_dirs.iter().map(|folder| protocol::ask(folder, question));
        let is_absent =
            |error: &std::io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
        answers.find(|answer| !answer.as_ref().is_err_and(is_absent)).ok_or(None)?.map_err(Some)
    }

    pub fn close(&self, status: Option<ExitStatus>) {
        let mut queue = lock(&self.queue);
        queue.endings.extend(status.map(|status| (None, Ending { started: Some(self.started), ..ending_of(status) })));
        queue.closed_at = Some(Instant::now());
        self.filled.notify_one();
    }

    pub fn finish(self, status: ExitStatus) -> Finished {
        let Queue { shown, left_out, job, refusal, .. } =
            self.queue.into_inner().unwrap_or_else(PoisonError::into_inner);
        Finished {
            status,
            lost_output: None,
            faults_left_out: if shown.is_empty() { 0 } else { left_out },
            faults: shown,
            job,
            refusal,
        }
    }
}
