//! A probe in another container, which has the devices that the agent's lacks.
//!
//! The agent's own child passes bytes between the two, so its deadline holds as ever: killing that child closes the
//! socket, which ends the other probe too. If nothing answers, the child reads the kernel's files by itself.

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Write},
    net::Shutdown,
    os::{
        fd::OwnedFd,
        unix::{
            fs::PermissionsExt,
            net::{UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    path::Path,
    process::{self, Command},
    sync::mpsc,
    thread,
};

use anyhow::Context;

use crate::protocol::Request;

/// Set for the probes that [`listen`] starts.
const IS_REMOTE: &str = "FAULTLINE_PROBE_IS_REMOTE";
const GAVE_UP: i32 = 75;

/// Starts a probe for each connection. It fails once one cannot use NVML, so that its container is made afresh.
pub fn listen(socket: &Path) -> anyhow::Result<()> {
    fs::remove_file(socket).ok();
    let listener = UnixListener::bind(socket).with_context(|| format!("cannot listen at {}", socket.display()))?;
    // A request names the library to load.
    fs::set_permissions(socket, fs::Permissions::from_mode(0o600))?;
    let (failed, failure) = mpsc::channel();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let failed = failed.clone();
            thread::spawn(move || answer(stream).map_err(|error| failed.send(error).ok()));
        }
    });
    Err(failure.recv()?)
}

fn answer(stream: UnixStream) -> anyhow::Result<()> {
    let mut probe = Command::new("/proc/self/exe");
    probe.arg0("faultline").arg("probe").env(IS_REMOTE, "1");
    let status = probe.stdin(OwnedFd::from(stream.try_clone()?)).stdout(OwnedFd::from(stream)).status()?;
    anyhow::ensure!(
        status.code() != Some(GAVE_UP),
        "this container has no NVML that works with the loaded driver; if a restart does not bring one, check that \
         NVIDIA's runtime runs it"
    );
    Ok(())
}

/// In a probe that [`listen`] started, ends it with no answer.
pub fn give_up() {
    if env::var_os(IS_REMOTE).is_some() {
        process::exit(GAVE_UP);
    }
}

/// Has the other container answer for as long as the agent asks. False if it gave no answer at all.
pub fn relay(request: &Request) -> bool {
    let Some(socket) = request.socket.as_ref().filter(|_| !request.without_library) else { return false };
    let request = Request { socket: None, lock_file: Some(socket.with_extension("lock")), ..request.clone() };
    let ask = || {
        let mut stream = UnixStream::connect(socket).ok()?;
        writeln!(stream, "{}", serde_json::to_string(&request).ok()?).ok()?;
        let mut answers = BufReader::new(stream.try_clone().ok()?);
        (!answers.fill_buf().ok()?.is_empty()).then_some((stream, answers))
    };
    let Some((mut stream, answers)) = ask() else { return false };
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|_| writeln!(stream)).ok();
        stream.shutdown(Shutdown::Write).ok();
    });
    let pass_on = |line: Vec<u8>| io::stdout().write_all(&[&line[..], b"\n"].concat());
    answers.split(b'\n').map_while(Result::ok).try_for_each(pass_on).ok();
    true
}
