//! Copies one of a command's streams to where it would have gone.

use std::{
    fs::File,
    io::{self, ErrorKind, IsTerminal, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    process::{Command, Stdio},
};

use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    pty::{Winsize, openpty},
    sys::termios::{OutputFlags, tcgetattr},
};

use crate::signals;

const READ_BYTES: usize = 64 << 10;
/// The most that a pipe can hold, and so the most that an ended command can have left in it.
const LEFT_BEHIND_BYTES: usize = 1 << 20;

pub struct Relay {
    from: File,
    to: File,
}

/// A terminal and its stand-in, which the command writes to.
pub struct Terminal {
    real: File,
    stand_in: File,
}

impl Relay {
    /// Streams that lead to one place share a relay, which keeps their order.
    pub fn attach(command: &mut Command) -> io::Result<Vec<Self>> {
        let own = |stream: BorrowedFd<'_>| stream.try_clone_to_owned().map(File::from);
        let (output, errors) = (own(io::stdout().as_fd())?, own(io::stderr().as_fd())?);
        let identity = |file: &File| file.metadata().map(|file| (file.dev(), file.ino()));
        let is_one_place = identity(&output)? == identity(&errors)?;
        let (errors, errors_input) = Self::new(errors)?;
        command.stderr(errors_input.try_clone()?);
        if is_one_place {
            command.stdout(errors_input);
            return Ok(vec![errors]);
        }
        let (output, output_input) = Self::new(output)?;
        command.stdout(output_input);
        Ok(vec![errors, output])
    }

    /// A terminal is stood in for by another, so that the command keeps its colours and its line buffering.
    fn new(to: File) -> io::Result<(Self, OwnedFd)> {
        let pair = tcgetattr(&to).and_then(|mut settings| {
            // The real terminal will do that.
            settings.output_flags.remove(OutputFlags::OPOST);
            let pair = openpty(size_of_window(&to).as_ref(), &settings)?;
            for end in [&pair.master, &pair.slave] {
                fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
            }
            Ok((pair.master, pair.slave))
        });
        let (from, input) = pair.or_else(|_| io::pipe().map(|(from, input)| (from.into(), input.into())))?;
        Ok((Self { from: from.into(), to }, input))
    }

    pub fn terminal(&self) -> Option<Terminal> {
        self.to.is_terminal().then_some(())?;
        Some(Terminal { real: self.to.try_clone().ok()?, stand_in: self.from.try_clone().ok()? })
    }

    pub fn stream(&self) -> io::Result<File> {
        self.to.try_clone()
    }

    /// Copies until the stream closes, or until `ended` does and what was written by then has been copied.
    /// Gives the error if some of it could not be written.
    pub fn run(mut self, ended: BorrowedFd<'_>, mut copied: impl FnMut(&[u8])) -> Option<io::Error> {
        let mut buffer = vec![0; READ_BYTES];
        let (mut after_end, mut failure) = (0, None);
        loop {
            let mut ready = [self.from.as_fd(), ended].map(|end| PollFd::new(end, PollFlags::POLLIN));
            if poll(&mut ready, PollTimeout::NONE).is_err() {
                continue;
            }
            let [_, has_ended] = ready.each_ref().map(|end| end.any().unwrap_or(true));
            // Asked again, since the last output can have come between the looks at the two.
            let has_more = !has_ended || poll(&mut ready[..1], PollTimeout::ZERO) != Ok(0);
            if !has_more || after_end > LEFT_BEHIND_BYTES {
                self.hand_on();
                return failure;
            }
            let count = match self.from.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                // A terminal's end is an error.
                Ok(0) | Err(_) => return failure,
                Ok(count) => count,
            };
            after_end += if has_ended { count } else { 0 };
            let outcome = self.write(&buffer[..count]);
            copied(&buffer[..count]);
            // The command gets its SIGPIPE. A full disk, though, would not have killed it.
            match outcome {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return failure,
                outcome => failure = failure.or(outcome.err()),
            }
        }
    }

    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.to.write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    let _ = poll(&mut [PollFd::new(self.to.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// What the command left running in the background still has somewhere to write.
    fn hand_on(self) {
        let mut cat = Command::new("cat");
        signals::unblock_in(&mut cat);
        let _ = cat.stdin(self.from).stdout(self.to).stderr(Stdio::null()).spawn();
    }
}

impl Terminal {
    #[allow(unsafe_code)]
    pub fn resize(&self) -> bool {
        // SAFETY: the request reads one `Winsize`.
        size_of_window(&self.real)
            .is_some_and(|size| unsafe { libc::ioctl(self.stand_in.as_raw_fd(), libc::TIOCSWINSZ, &size) } == 0)
    }
}

#[allow(unsafe_code)]
fn size_of_window(terminal: &File) -> Option<Winsize> {
    let mut size = Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request writes one `Winsize`.
    (unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &mut size) } == 0).then_some(size)
}
