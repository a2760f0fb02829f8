//! What `faultline run` and the agent say to each other on the agent's local socket.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use faultline_host::framing;
use faultline_proto::{Ending, Fault, Job};
use serde::{Deserialize, Serialize};

/// In the agent's state folder.
pub const SOCKET_FILE: &str = "agent.sock";
pub const PATIENCE: Duration = Duration::from_secs(3);

/// Where a stream of `faultline run` goes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    File(PathBuf),
    Journal,
    /// The pipe that its scheduler or container runtime gave the job.
    JobsOwnPipe,
    /// A program such as tee copies it to all of these.
    Copies(Vec<Destination>),
    Elsewhere,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Started {
        program: String,
    },
    Fault {
        program: String,
        destination: Destination,
        fault: Box<Fault>,
    },
    /// How one stream of output ended, or with no stream the command's exit status.
    Ended {
        program: String,
        stream: Option<Destination>,
        ending: Box<Ending>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Done(Receipt),
    Refused(String),
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Receipt {
    pub job: Option<Job>,
    /// The agent reads that output itself.
    pub is_read: bool,
}

pub fn ask(state_dir: &Path, question: &impl Serialize) -> io::Result<Receipt> {
    match framing::ask(&state_dir.join(SOCKET_FILE), question, PATIENCE)?.0 {
        Answer::Done(receipt) => Ok(receipt),
        Answer::Refused(reason) => Err(io::Error::other(reason)),
    }
}
