//! Runs one vendor's probe under a deadline, and never more than one.

use std::{
    io::{self, Read, Write},
    os::{
        fd::AsFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use faultline_proto::Vendor;
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::Signal,
};

use crate::protocol::{Message, Outcome, Reading, Request, Trouble, XidEvent};

const MESSAGE_BYTES: usize = 256 << 10;
const MAX_GPUS: usize = 128;
const MAX_EVENTS: usize = 256;
const TIME_TO_LEAVE: Duration = Duration::from_secs(3);
const TIME_TO_DIE: Duration = Duration::from_millis(500);

/// What one poll found, which is a part of the GPUs if it failed on the way.
#[derive(Debug)]
pub struct Poll {
    pub outcome: Outcome,
    pub driver_version: Option<String>,
    pub attaching_took: Duration,
    pub readings: Vec<Reading>,
    pub lost: Vec<u32>,
    pub denied: Vec<u32>,
    pub xids: Vec<XidEvent>,
}

impl From<Outcome> for Poll {
    fn from(outcome: Outcome) -> Self {
        let (readings, lost, denied, xids) = Default::default();
        Self { outcome, driver_version: None, attaching_took: Duration::ZERO, readings, lost, denied, xids }
    }
}

enum Silence {
    Late,
    Ended,
}

pub struct Supervisor {
    deadline: Duration,
    /// A child whose input is closed has been killed, and is kept only until it can be reaped.
    child: Option<Child>,
    unread: Vec<u8>,
}

impl Supervisor {
    pub fn new(deadline: Duration) -> Self {
        Self { deadline, child: None, unread: Vec::new() }
    }

    /// Whether a probe holds the driver and listens for events.
    pub fn is_listening(&self) -> bool {
        self.child.as_ref().is_some_and(|child| child.stdin.is_some())
    }

    pub fn poll(&mut self, request: &Request) -> Poll {
        let until = Instant::now() + self.deadline;
        if let Err(trouble) = self.ask(request) {
            return Outcome::Failed(trouble).into();
        }
        let mut poll = Poll::from(Outcome::Library);
        let mut asking = None;
        let silence = loop {
            match self.receive(until) {
                Ok(Message::Done(outcome)) => return Poll { outcome, ..poll },
                Ok(Message::Attached { driver_version, took }) => {
                    (poll.driver_version, poll.attaching_took) = (driver_version, took);
                }
                Ok(Message::Asking(index)) => asking = Some(index),
                Ok(Message::Gpu(reading)) if poll.readings.len() < MAX_GPUS => poll.readings.push(*reading),
                Ok(Message::Lost(index)) if poll.lost.len() < MAX_GPUS => poll.lost.push(index),
                Ok(Message::Denied(index)) if poll.denied.len() < MAX_GPUS => poll.denied.push(index),
                Ok(Message::Xid(event)) if poll.xids.len() < MAX_EVENTS => poll.xids.push(event),
                Ok(_) => {}
                Err(silence) => break silence,
            }
        };
        let library = if request.vendor == Vendor::Amd { "ROCm SMI" } else { "NVML" };
        let subject = asking.map(|index| format!(" while reading GPU {index}")).unwrap_or_default();
        let reason = match (silence, self.kill()) {
            (Silence::Late, _) => format!("{library} hung{subject}: no answer in {:?}", self.deadline),
            (Silence::Ended, status) => format!("{library} crashed{subject}: {}", ending(status)),
        };
        let remedy = "Read the kernel log for the cause. The probe is tried again by itself.";
        Poll { outcome: Outcome::Failed(Trouble::new(reason, remedy)), ..poll }
    }

    /// Waits for events. Gives the Xids among them, or nothing if there was no event at all.
    pub fn listen(&mut self, mut until: Instant) -> Option<Vec<XidEvent>> {
        let mut heard: Option<Vec<XidEvent>> = None;
        while heard.as_ref().is_none_or(|xids| xids.len() < MAX_EVENTS) {
            match self.receive(until) {
                Ok(Message::Xid(event)) => heard.get_or_insert_default().push(event),
                Ok(_) => drop(heard.get_or_insert_default()),
                Err(Silence::Late) => break,
                Err(Silence::Ended) => {
                    self.kill();
                    return heard.or(Some(Vec::new()));
                }
            }
            until = until.min(Instant::now() + Duration::from_millis(10));
        }
        heard
    }

    /// Has the probe let go of the driver and end.
    pub fn release(&mut self) {
        if self.child.as_mut().and_then(|child| child.stdin.take()).is_some() {
            let until = Instant::now() + TIME_TO_LEAVE;
            while self.receive(until).is_ok() {}
            self.kill();
        }
    }

    fn ask(&mut self, request: &Request) -> Result<(), Trouble> {
        if let Some(input) = self.child.as_mut().and_then(|child| child.stdin.as_mut())
            && input.write_all(b"\n").is_ok()
        {
            return Ok(());
        }
        if self.child.is_some() && self.kill().is_none() {
            return Err(Trouble::still_stuck());
        }
        self.spawn(request).map_err(|error| {
            Trouble::new(format!("cannot start the probe: {error}"), "Let the agent start a process of its own.")
        })
    }

    fn spawn(&mut self, request: &Request) -> io::Result<()> {
        let line = serde_json::to_string(request)? + "\n";
        // This path still leads to the running executable after a package has replaced it.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("faultline").arg("probe").process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        self.unread.clear();
        let child = self.child.insert(command.spawn()?);
        child.stdin.as_mut().map_or(Ok(()), |input| input.write_all(line.as_bytes()))
    }

    /// Gives nothing if the child is stuck where not even SIGKILL reaches it.
    fn kill(&mut self) -> Option<ExitStatus> {
        let child = self.child.as_mut()?;
        child.stdin = None;
        let _ = child.kill();
        let until = Instant::now() + TIME_TO_DIE;
        let mut pause = Duration::from_millis(1);
        while Instant::now() < until {
            if let Ok(Some(status)) = child.try_wait() {
                self.child = None;
                return Some(status);
            }
            thread::sleep(pause);
            pause *= 2;
        }
        None
    }

    fn receive(&mut self, until: Instant) -> Result<Message, Silence> {
        let output = self.child.as_mut().and_then(|child| child.stdout.as_mut()).ok_or(Silence::Ended)?;
        loop {
            while let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let message = serde_json::from_slice(&self.unread[..end]);
                self.unread.drain(..=end);
                if let Ok(message) = message {
                    return Ok(message);
                }
            }
            if self.unread.len() > MESSAGE_BYTES {
                self.unread.clear();
            }
            let left = until.checked_duration_since(Instant::now()).ok_or(Silence::Late)?;
            let timeout = PollTimeout::try_from(left + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX);
            if poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)], timeout) == Ok(1) {
                let mut buffer = [0; 4096];
                match output.read(&mut buffer) {
                    Ok(0) | Err(_) => return Err(Silence::Ended),
                    Ok(count) => self.unread.extend_from_slice(&buffer[..count]),
                }
            }
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.release();
    }
}

fn ending(status: Option<ExitStatus>) -> String {
    let signal = status.and_then(|status| Signal::try_from(status.signal()?).ok());
    signal.map(|signal| signal.to_string()).or(status.map(|status| status.to_string())).unwrap_or("no status".into())
}
