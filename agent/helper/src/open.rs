//! Opens a log so that a link leads nowhere that its maker could not go, and a FIFO or a device is never opened.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Component, Path, PathBuf},
};

use faultline_host::process::Credentials;
use nix::{
    libc,
    sys::statfs::{DEBUGFS_MAGIC, PROC_SUPER_MAGIC, SYSFS_MAGIC, TRACEFS_MAGIC, fstatfs},
    unistd::geteuid,
};

use crate::impersonate;

const MAX_LINKS: usize = 40;

fn denied(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, reason)
}

/// Opens a log that a process of this user's writes.
pub fn as_user(path: &Path, user: &Credentials) -> io::Result<File> {
    if impersonate::is_possible() {
        return impersonate::as_user(user, || exactly(&fs::canonicalize(path)?));
    }
    if !impersonate::is_ordinary() {
        return Err(denied("it cannot be opened as its user without CAP_SETUID and CAP_SETGID"));
    }
    by_name(path)
}

/// Opens a log that is known only by its name: as the maker of any link on the way, or else as its owner.
pub fn by_name(path: &Path) -> io::Result<File> {
    let (real, link_maker) = resolve(path)?;
    let owner = fs::symlink_metadata(&real)?.uid();
    match link_maker {
        Some(maker) if impersonate::is_possible() => as_user(path, &Credentials::of_user(maker)),
        Some(maker) if maker != owner => Err(denied("it is one user's link to another's file")),
        None if impersonate::is_possible() && owner != geteuid().as_raw() => {
            impersonate::as_user(&Credentials::of_user(owner), || exactly(&real)).or_else(|_| exactly(&real))
        }
        _ => exactly(&real),
    }
}

/// Opens what a process has open, which may have no name outside its container.
pub fn through_descriptor(link: &Path, user: &Credentials) -> io::Result<File> {
    let place = locate(link, 0)?;
    if impersonate::is_possible() { impersonate::as_user(user, || reopen(&place)) } else { reopen(&place) }
}

/// Opens a path that has no link in it, even if one is put there meanwhile.
fn exactly(real: &Path) -> io::Result<File> {
    let place = locate(real, libc::O_NOFOLLOW)?;
    if fs::read_link(own_link(&place))? != real {
        return Err(io::Error::new(ErrorKind::NotFound, "it moved while it was being opened"));
    }
    reopen(&place)
}

/// Finds a file without opening it, which for a FIFO or a device would have effects.
fn locate(path: &Path, flags: i32) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH | flags).open(path)
}

fn reopen(place: &File) -> io::Result<File> {
    let is_kernels =
        [PROC_SUPER_MAGIC, SYSFS_MAGIC, DEBUGFS_MAGIC, TRACEFS_MAGIC].contains(&fstatfs(place)?.filesystem_type());
    if is_kernels || !place.metadata()?.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
    }
    // Not waiting for a lease keeps the open from blocking, and changes nothing in reading a regular file.
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(own_link(place))
}

fn own_link(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// The path with no links, and the user who made one on the way, unless that was root or this process's user.
fn resolve(path: &Path) -> io::Result<(PathBuf, Option<u32>)> {
    let (mut real, mut ahead) = (PathBuf::new(), std::path::absolute(path)?);
    let (mut maker, mut links) = (None, 0);
    loop {
        let mut parts = ahead.components();
        let Some(part) = parts.next() else { return Ok((real, maker)) };
        let mut rest = parts.as_path().to_owned();
        match part {
            Component::ParentDir => drop(real.pop()),
            Component::CurDir => {}
            _ => real.push(part),
        }
        let entry = fs::symlink_metadata(&real)?;
        if entry.is_symlink() {
            links += 1;
            if links > MAX_LINKS {
                return Err(io::Error::from_raw_os_error(libc::ELOOP));
            }
            if ![0, geteuid().as_raw()].contains(&entry.uid()) && *maker.get_or_insert(entry.uid()) != entry.uid() {
                return Err(denied("it leads through the links of two users"));
            }
            rest = fs::read_link(&real)?.join(rest);
            real.pop();
        }
        ahead = rest;
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Read, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn links_are_followed_to_regular_files_only() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        fs::create_dir(at("logs")).unwrap();
        fs::write(at("logs/job.out"), "text").unwrap();
        symlink("logs/../logs", at("latest")).unwrap();
        let mut text = String::new();
        by_name(&at("latest/job.out")).unwrap().read_to_string(&mut text).unwrap();
        assert_eq!(text, "text");

        nix::unistd::mkfifo(&at("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        symlink("fifo", at("to-fifo")).unwrap();
        for name in ["fifo", "to-fifo", "logs"] {
            assert_eq!(by_name(&at(name)).unwrap_err().kind(), ErrorKind::InvalidInput, "{name}");
        }
        symlink("loop", at("loop")).unwrap();
        assert_eq!(by_name(&at("loop")).unwrap_err().raw_os_error(), Some(libc::ELOOP));
    }
}
