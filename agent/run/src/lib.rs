//! Runs a command with its output, signals and exit status passed through, and finds the faults in that output.

mod destination;
pub mod protocol;
mod relay;
mod report;
mod signals;

use std::{
    ffi::OsString,
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    sync::mpsc,
    thread,
};

use faultline_detect::Rules;
use faultline_proto::{Fault, Job};
use relay::Relay;
pub use signals::{be_witness, end_like};

/// Reads of output that can wait for the detector, of 64 KiB at most.
const QUEUED_READS: usize = 64;

pub struct Run {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// Where an agent may have its state. The first with a living agent is used.
    pub state_dirs: Vec<PathBuf>,
    /// Nothing for the built-in rules, which are then compiled while the command starts.
    pub rules: Option<Rules>,
}

pub struct Finished {
    pub status: ExitStatus,
    /// Why some of the command's output could not be written, which the command was not told.
    pub lost_output: Option<io::Error>,
    /// The first faults, but for those in output that the agent reads itself.
    pub faults: Vec<Fault>,
    pub faults_left_out: usize,
    /// What the agent calls the job, if it took the faults.
    pub job: Option<Job>,
    /// Why a running agent did not take a fault.
    pub refusal: Option<String>,
}

impl Run {
    /// Fails only if the command cannot be started. Must be called before the process has other threads.
    pub fn execute(self) -> io::Result<Finished> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        let relays = Relay::attach(&mut command)?;
        let streams = relays.iter().map(Relay::stream).collect::<io::Result<_>>()?;
        let (ended, end) = io::pipe()?;
        let mut forwarder = signals::Forwarder::spawn(command)?;
        let terminals: Vec<_> = relays.iter().filter_map(Relay::terminal).collect();
        let program = Path::new(&self.program).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let reporter = report::Reporter::new(self.state_dirs, program, streams);
        let (reads, to_detect) = mpsc::sync_channel(QUEUED_READS);
        let (status, lost_output) = thread::scope(|scope| {
            let mut copiers = Vec::new();
            for (stream, relay) in relays.into_iter().enumerate() {
                let (reads, ended) = (reads.clone(), ended.as_fd());
                copiers.push(scope.spawn(move || relay.run(ended, |bytes| drop(reads.send((stream, bytes.to_vec()))))));
            }
            drop(reads);
            let detector = scope.spawn(|| reporter.detect(self.rules, to_detect));
            let sender = scope.spawn(|| reporter.deliver());
            let status = forwarder.wait(|| terminals.iter().filter(|terminal| terminal.resize()).count() > 0);
            drop(end);
            // Whatever becomes of these two, the command's status is passed on.
            let _ = detector.join();
            reporter.close(status.as_ref().ok().copied());
            let _ = sender.join();
            (status, copiers.into_iter().find_map(|copier| copier.join().ok()?))
        });
        Ok(Finished { lost_output, ..reporter.finish(status?) })
    }
}
