//! Other users' processes and logs, through the helper if there is one and with the agent's own rights if not.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use faultline_helper::{
    Inspection, Inspector, missing_capabilities, open_by_name,
    protocol::{Answer, Question},
};
use faultline_host::{framing, lock};
use faultline_model::source::HELPER;
use faultline_proto::SourceStatus;

use crate::config::HostConfig;

const INSPECT_PATIENCE: Duration = Duration::from_secs(3);
const OPEN_PATIENCE: Duration = Duration::from_secs(30);

pub struct Access {
    socket: PathBuf,
    own: Inspector,
    /// The process that writes each discovered log.
    writers: Mutex<BTreeMap<PathBuf, u32>>,
}

impl Access {
    pub fn new(config: &HostConfig, watch: &[String]) -> anyhow::Result<Self> {
        Ok(Self {
            socket: config.helper_socket.clone(),
            own: Inspector::new(&config.folders(), watch)?,
            writers: Mutex::default(),
        })
    }

    pub fn status(&self) -> SourceStatus {
        match self.ask(&Question::Hello, INSPECT_PATIENCE) {
            Ok(Some((Answer::Hello { missing }, _))) if missing.is_empty() => {
                SourceStatus::active(HELPER, "other users' jobs and logs are read through it")
            }
            Ok(Some((Answer::Hello { missing }, _))) => SourceStatus::failed(
                HELPER,
                format!("it lacks {}", missing.join(", ")),
                "Start it from its systemd unit.",
            ),
            Ok(None) if missing_capabilities().is_empty() => {
                SourceStatus::absent(HELPER, "none is running, and the agent has its privileges itself", "")
            }
            Ok(None) => SourceStatus::absent(
                HELPER,
                format!("nothing listens at {}, so other users' private logs are not read", self.socket.display()),
                "Start faultline-helper.service.",
            ),
            Ok(Some(_)) => SourceStatus::failed(HELPER, "its answer makes no sense", "Restart it."),
            Err(error) => SourceStatus::failed(HELPER, error.to_string(), "Check its --allow-user, and restart it."),
        }
    }

    /// Whether every user's processes can be inspected, given the helper's status.
    pub fn sees_all(&self, helper: &SourceStatus) -> bool {
        helper.state() == faultline_proto::SourceState::Active || missing_capabilities().is_empty()
    }

    /// `find_gpu` asks for a search of the process's open files for a GPU.
    pub fn inspect(&self, pid: u32, find_gpu: bool) -> io::Result<Inspection> {
        match self.ask(&Question::Inspect { pid, find_gpu }, INSPECT_PATIENCE) {
            Ok(Some((Answer::Inspection(inspection), _))) => Ok(*inspection),
            // Whatever made the helper hang would do the same here.
            Err(error) if error.kind() == ErrorKind::TimedOut => Err(error),
            _ => self.own.inspect(pid, find_gpu),
        }
    }

    pub fn remember_writer(&self, path: &Path, pid: u32) {
        lock(&self.writers).insert(path.to_owned(), pid);
    }

    pub fn forget_writer(&self, path: &Path) {
        lock(&self.writers).remove(path);
    }

    pub fn is_watched(&self, path: &Path) -> bool {
        self.own.is_watched(path)
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        let path = &std::path::absolute(path)?;
        let writer = lock(&self.writers).get(path).copied();
        let question = Question::Open { path: path.to_owned(), writer };
        match self.ask(&question, OPEN_PATIENCE) {
            Ok(Some((Answer::Opened, Some(file)))) => Ok(file),
            Ok(Some((Answer::Failed { errno, reason }, _))) => {
                Err(io::Error::new(io::Error::from_raw_os_error(errno).kind(), reason))
            }
            Err(error) if error.kind() == ErrorKind::TimedOut => Err(error),
            _ => self.own.open(path, writer).unwrap_or_else(|| open_by_name(path)),
        }
    }

    /// Nothing if there is no helper.
    fn ask(&self, question: &Question, patience: Duration) -> io::Result<Option<(Answer, Option<File>)>> {
        match framing::ask(&self.socket, question, patience) {
            Ok((Answer::Refused(reason), _)) => Err(io::Error::other(reason)),
            Ok(answer) => Ok(Some(answer)),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
