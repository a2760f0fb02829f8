//! What a file is, by `statx`.

use std::{fs::File, io, os::fd::AsFd, path::Path};

use faultline_proto::Time;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, StatxTimestamp, statx};

/// Tells open files apart. A device's number does not outlast its mount, so this is never stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: (u32, u32),
    pub inode: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Stat {
    pub id: FileId,
    pub is_regular: bool,
    pub is_deleted: bool,
    pub owner: u32,
    pub size: u64,
    pub modified: Time,
    pub changed: Time,
    pub born: Option<Time>,
}

impl Stat {
    pub fn of_path(path: &Path) -> io::Result<Self> {
        Self::read(CWD, path, AtFlags::empty())
    }

    /// Asks the server, since an NFS client would otherwise show the same size for up to a minute.
    pub fn of_file(file: &File) -> io::Result<Self> {
        Self::read(file, Path::new(""), AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC)
    }

    pub fn of_descriptor(descriptor: impl AsFd) -> io::Result<Self> {
        Self::read(descriptor, Path::new(""), AtFlags::EMPTY_PATH)
    }

    fn read(base: impl AsFd, path: &Path, flags: AtFlags) -> io::Result<Self> {
        let found = statx(base, path, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let time = |time: StatxTimestamp| {
            Time::from_micros(time.tv_sec.saturating_mul(1_000_000).saturating_add(i64::from(time.tv_nsec / 1000)))
        };
        Ok(Self {
            id: FileId { device: (found.stx_dev_major, found.stx_dev_minor), inode: found.stx_ino },
            is_regular: FileType::from_raw_mode(found.stx_mode.into()) == FileType::RegularFile,
            is_deleted: found.stx_nlink == 0,
            owner: found.stx_uid,
            size: found.stx_size,
            modified: time(found.stx_mtime),
            changed: time(found.stx_ctime),
            born: (found.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(found.stx_btime)),
        })
    }
}
