//! Answers the agent's questions.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::net::UnixListener,
    path::PathBuf,
};

use anyhow::Context;
use faultline_host::framing::{self, Caller};
use nix::{libc, unistd::User};

use crate::{
    Folders, impersonate,
    inspect::Inspector,
    open,
    protocol::{Answer, Question},
};

pub struct Settings {
    pub socket: PathBuf,
    pub folders: Folders,
    /// The agent's user, by name or number. No one else is answered, but root.
    pub allow_user: String,
    pub watch: Vec<String>,
}

pub struct Helper {
    listener: UnixListener,
    agent_uid: u32,
    inspector: Inspector,
}

impl Helper {
    pub fn bind(settings: &Settings) -> anyhow::Result<Self> {
        let Settings { socket, folders, allow_user, watch } = settings;
        let by_name = || User::from_name(allow_user).ok().flatten().map(|user| user.uid.as_raw());
        let agent_uid =
            allow_user.parse().ok().or_else(by_name).with_context(|| format!("no user is named {allow_user:?}"))?;
        let inspector = Inspector::new(folders, watch)?;
        let listener = socket.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| framing::listen(socket));
        let listener = listener.with_context(|| format!("cannot listen at {}", socket.display()))?;
        for capability in impersonate::missing_capabilities() {
            tracing::warn!("without {capability}, some users' jobs or logs cannot be read");
        }
        Ok(Self { listener, agent_uid, inspector })
    }

    /// Answers for as long as the process lives.
    pub fn serve(self) {
        let Self { listener, agent_uid, inspector } = self;
        let answer = move |caller: Caller, question: io::Result<Question>| match question {
            _ if ![0, agent_uid].contains(&caller.uid) => {
                (Answer::Refused(format!("it answers user {agent_uid}, and not user {}", caller.uid)), None)
            }
            Ok(question) => answer(&inspector, question).unwrap_or_else(|error| (failure(&error), None)),
            Err(error) => (Answer::Refused(format!("it cannot read the question: {error}")), None),
        };
        framing::serve(&listener, || true, answer);
    }
}

fn answer(inspector: &Inspector, question: Question) -> io::Result<(Answer, Option<File>)> {
    Ok(match question {
        Question::Hello => (Answer::Hello { missing: impersonate::missing_capabilities() }, None),
        Question::Inspect { pid, find_gpu } => (Answer::Inspection(inspector.inspect(pid, find_gpu)?.into()), None),
        Question::Open { path, writer } => match inspector.open(&path, writer) {
            Some(file) => (Answer::Opened, Some(file?)),
            None if inspector.is_watched(&path) => (Answer::Opened, Some(open::by_name(&path)?)),
            None => (Answer::NotALog, None),
        },
    })
}

fn failure(error: &io::Error) -> Answer {
    let errno = error.raw_os_error().unwrap_or(match error.kind() {
        ErrorKind::PermissionDenied => libc::EACCES,
        ErrorKind::NotFound => libc::ENOENT,
        _ => libc::EINVAL,
    });
    Answer::Failed { errno, reason: error.to_string() }
}
