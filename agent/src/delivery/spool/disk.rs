//! Where the spool's bytes are kept. Tests put a disk here that fills up and loses power.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

/// The name carries the format's version, so that no release takes another's log for damage.
const LOG: &str = "log.v1";
const DRAFT: &str = "draft.v1";
/// An agent that was just killed may hold the lock for a moment more.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub trait Medium: Send {
    fn size(&self) -> io::Result<u64>;
    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

pub trait Disk: Send {
    fn open_log(&self) -> io::Result<Box<dyn Medium>>;
    /// An empty file, to replace the log.
    fn create_draft(&self) -> io::Result<Box<dyn Medium>>;
    /// Makes the draft the log, in one step.
    fn promote_draft(&self) -> io::Result<()>;
    fn discard_draft(&self);
    /// Makes the files' names durable.
    fn sync(&self) -> io::Result<()>;
}

/// A private folder, which one process holds at a time.
pub struct Folder {
    path: PathBuf,
    handle: File,
}

impl Folder {
    pub fn lock(path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        File::open(path.join(".."))?.sync_all()?;
        let handle = File::open(path)?;
        let started = Instant::now();
        loop {
            match handle.try_lock() {
                Ok(()) => return Ok(Self { path: path.to_owned(), handle }),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_PATIENCE => {
                    return Err(io::Error::other("another agent is using it"));
                }
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    fn open(&self, name: &str, truncate: bool) -> io::Result<Box<dyn Medium>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(truncate).mode(0o600);
        Ok(Box::new(options.open(self.path.join(name))?))
    }
}

impl Disk for Folder {
    fn open_log(&self) -> io::Result<Box<dyn Medium>> {
        self.open(LOG, false)
    }

    fn create_draft(&self) -> io::Result<Box<dyn Medium>> {
        self.open(DRAFT, true)
    }

    fn promote_draft(&self) -> io::Result<()> {
        fs::rename(self.path.join(DRAFT), self.path.join(LOG))
    }

    fn discard_draft(&self) {
        // One that stays is emptied by the next rewrite.
        let _ = fs::remove_file(self.path.join(DRAFT));
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }
}

impl Medium for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(bytes, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
