//! Gives the command each signal exactly once, and ends as it ended.
//!
//! A terminal, Slurm and systemd signal every process of a job, and a second SIGTERM often means "do not checkpoint".
//! The kernel does not say whether a signal was for one process or many, so an idle witness stands beside the command.
//! A signal that the witness got too has reached the command already, and any other is passed on.
#![allow(unsafe_code)]

use std::{
    io::{self, Read, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitCode, ExitStatus, Stdio},
    ptr,
};

use nix::{
    libc,
    sys::{
        prctl,
        resource::{Resource, setrlimit},
        signal::{self, SigHandler, SigSet, SigmaskHow, Signal},
    },
    unistd::{Pid, getpgid, getpgrp},
};

const PASSED_ON: [Signal; 13] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGCONT, SIGURG, SIGXCPU, SIGWINCH, SIGPWR]
};
/// How long a scheduler may take to get from one of a job's processes to the next.
const WITNESS_WAITS_NANOS: i64 = 100_000_000;

fn handled() -> SigSet {
    PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect()
}

pub struct Forwarder {
    command: Child,
    witness: Option<Child>,
}

impl Forwarder {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        // SAFETY: no handler is installed. If SIGCHLD were ignored, the command's status would be thrown away.
        unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let inherited = handled().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: both are single system calls, which is safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                // SIGKILL cannot be caught and passed on.
                prctl::set_pdeathsig(Signal::SIGKILL)?;
                Ok(inherited.thread_set_mask()?)
            });
        }
        let command = command.spawn()?;
        // Under another name, so that signalling Faultline by name does not pass for signalling the job.
        let mut witness = Command::new("/proc/self/exe");
        witness.arg0("signal-witness").args(["run", "--witness"]);
        let witness = witness.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok();
        Ok(Self { command, witness })
    }

    /// `resize` says whether the command has a terminal whose size it must now look at again.
    pub fn wait(&mut self, resize: impl Fn() -> bool) -> io::Result<ExitStatus> {
        let pid = Pid::from_raw(self.command.id().cast_signed());
        loop {
            if let Some(status) = self.command.try_wait()? {
                if let Some(mut witness) = self.witness.take() {
                    let _ = witness.kill().and_then(|()| witness.wait());
                }
                return Ok(status);
            }
            let signal = handled().wait()?;
            let is_resized = signal == Signal::SIGWINCH && resize();
            if signal != Signal::SIGCHLD
                && (!self.was_witnessed(signal) || is_resized || getpgid(Some(pid)) != Ok(getpgrp()))
            {
                let _ = signal::kill(pid, signal);
            }
        }
    }

    fn was_witnessed(&mut self, signal: Signal) -> bool {
        let Some(Child { stdin: Some(question), stdout: Some(answer), .. }) = &mut self.witness else { return false };
        let mut seen = [0];
        question.write_all(&[signal as u8]).and_then(|()| answer.read_exact(&mut seen)).is_ok() && seen == [1]
    }
}

/// Says of each signal's number on standard input whether that signal came. They are blocked from birth.
pub fn be_witness() -> io::Result<()> {
    let mut asked = [0];
    while io::stdin().read(&mut asked)? == 1 {
        let wanted = SigSet::from(Signal::try_from(i32::from(asked[0]))?);
        let patience = libc::timespec { tv_sec: 0, tv_nsec: WITNESS_WAITS_NANOS };
        // SAFETY: the set and the time are live, and no details are asked for.
        let seen = unsafe { libc::sigtimedwait(wanted.as_ref(), ptr::null_mut(), &patience) } > 0;
        io::stdout().write_all(&[seen.into()])?;
        io::stdout().flush()?;
    }
    Ok(())
}

pub fn unblock_in(command: &mut Command) {
    let blocked = handled();
    // SAFETY: it is a single system call, which is safe between fork and exec.
    unsafe { command.pre_exec(move || Ok(blocked.thread_unblock()?)) };
}

/// Dies of the signal that the command died of, or gives its exit code.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        // A core of this process could overwrite the command's.
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0).and(prctl::set_dumpable(false));
        // SAFETY: no handler is installed.
        let _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
        let _ = SigSet::from(signal).thread_unblock().and(signal::raise(signal));
    }
    ExitCode::from(status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8)
}
