//! One question and one answer over a Unix socket, each a line of JSON. An answer can carry a descriptor.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io::{self, BufRead, BufReader, ErrorKind, IoSlice, IoSliceMut, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::{
            fs::{FileTypeExt, OpenOptionsExt, PermissionsExt},
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use nix::{
    libc,
    sys::socket::{
        AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixAddr, getsockopt,
        recvmsg, sendmsg, socket, sockopt::PeerCredentials,
    },
};
use serde::{Serialize, de::DeserializeOwned};

use crate::lock;

const LINE_BYTES: u64 = 256 << 10;
const CALLERS_PER_USER: usize = 32;
const CALLERS: usize = 96;
const CALLER_PATIENCE: Duration = Duration::from_secs(2);

/// Who is calling, by the kernel's word.
#[derive(Debug, Clone, Copy)]
pub struct Caller {
    /// Zero if the process is in a namespace that cannot be seen from here.
    pub pid: u32,
    pub uid: u32,
}

/// Acts on a short name for `path`, since a socket's address holds only 108 bytes.
fn by_short_name<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (Some(folder), Some(name), 100..) = (path.parent(), path.file_name(), path.as_os_str().len()) else {
        return act(path);
    };
    let folder = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(folder)?;
    act(&PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}

/// Fails at once, rather than wait, if the listener's queue is full.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    by_short_name(path, |path| Ok(nix::sys::socket::connect(socket.as_raw_fd(), &UnixAddr::new(path)?)?))?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false)?;
    Ok(stream)
}

/// Listens for anyone, in place of a socket that a dead process left behind.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) && connect(path).is_err() {
        fs::remove_file(path)?;
    }
    let listener = by_short_name(path, |path| UnixListener::bind(path))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
    Ok(listener)
}

pub fn ask<A: DeserializeOwned>(
    path: &Path,
    question: &impl Serialize,
    patience: Duration,
) -> io::Result<(A, Option<File>)> {
    let mut stream = connect(path)?;
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))?;
    stream.write_all(&line(question)?)?;
    let mut first = [0];
    let file = receive(&stream, &mut first).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, format!("no answer in {patience:?}")),
        _ => error,
    })?;
    Ok((read_line(first.chain(&stream))?, file))
}

/// Answers each caller on a thread of its own, until `carry_on` says no.
pub fn serve<Q: DeserializeOwned, A: Serialize>(
    listener: &UnixListener,
    carry_on: impl Fn() -> bool,
    answer: impl Fn(Caller, io::Result<Q>) -> (A, Option<File>) + Send + Sync + 'static,
) {
    let (answer, busy) = (Arc::new(answer), Arc::new(Mutex::new(BTreeMap::<u32, usize>::new())));
    for stream in listener.incoming().take_while(|_| carry_on()) {
        let Ok((peer, stream)) = stream.and_then(|stream| Ok((getsockopt(&stream, PeerCredentials)?, stream))) else {
            thread::sleep(Duration::from_millis(100));
            continue;
        };
        let caller = Caller { pid: peer.pid().unsigned_abs(), uid: peer.uid() };
        let Some(permit) = Permit::take(&busy, caller.uid) else { continue };
        let answer = Arc::clone(&answer);
        let _ = thread::Builder::new().name("caller".into()).spawn(move || {
            let _permit = permit;
            stream.set_read_timeout(Some(CALLER_PATIENCE))?;
            stream.set_write_timeout(Some(CALLER_PATIENCE))?;
            let (answer, file) = answer(caller, read_line(&stream));
            send(&stream, &line(&answer)?, file)
        });
    }
}

/// Leave to be answered, which is rationed, so that no user can crowd out the rest.
struct Permit {
    busy: Arc<Mutex<BTreeMap<u32, usize>>>,
    uid: u32,
}

impl Permit {
    fn take(busy: &Arc<Mutex<BTreeMap<u32, usize>>>, uid: u32) -> Option<Self> {
        let mut callers = lock(busy);
        let is_free =
            callers.values().sum::<usize>() < CALLERS && callers.get(&uid).is_none_or(|n| *n < CALLERS_PER_USER);
        is_free.then(|| {
            *callers.entry(uid).or_default() += 1;
            Self { busy: Arc::clone(busy), uid }
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut callers = lock(&self.busy);
        callers.entry(self.uid).and_modify(|count| *count -= 1);
        callers.retain(|_, count| *count > 0);
    }
}

fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

fn read_line<T: DeserializeOwned>(stream: impl Read) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(stream.take(LINE_BYTES)).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

fn send(mut stream: &UnixStream, line: &[u8], file: Option<File>) -> io::Result<()> {
    let descriptors = file.as_ref().map(|file| [file.as_raw_fd()]);
    let rights = descriptors.as_ref().map(|descriptors| ControlMessage::ScmRights(descriptors));
    let sent =
        sendmsg::<()>(stream.as_raw_fd(), &[IoSlice::new(line)], rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?;
    stream.write_all(&line[sent..])
}

#[allow(unsafe_code)]
fn receive(stream: &UnixStream, first: &mut [u8; 1]) -> io::Result<Option<File>> {
    let (mut space, mut buffers) = (nix::cmsg_space!([RawFd; 1]), [IoSliceMut::new(first)]);
    let message = recvmsg::<()>(stream.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let mut received = Vec::new();
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(descriptors) = control {
            // SAFETY: the kernel has just made these descriptors, and nothing else owns them.
            received.extend(descriptors.into_iter().map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) }));
        }
    }
    if message.bytes == 0 {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "it hung up without an answer"));
    }
    Ok(received.pop().map(File::from))
}
