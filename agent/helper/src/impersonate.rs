//! Does something to files with a user's rights and no others.
//!
//! Linux keeps credentials by thread, and it is the C library that spreads a change to all of them.
//! So the change is made by raw system calls, on a thread that ends with the work.
#![allow(unsafe_code)]

use std::{io, thread};

use faultline_host::{files, process::Credentials};
use nix::libc::{self, c_long};

const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
const CAP_DAC_OVERRIDE: u32 = 1;
const CAP_DAC_READ_SEARCH: u32 = 2;
const CAP_SETGID: u32 = 6;
const CAP_SETUID: u32 = 7;
const CAP_SYS_PTRACE: u32 = 19;

fn has(capability: u32) -> bool {
    static EFFECTIVE: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| {
        let status = files::text("/proc/self/status").unwrap_or_default();
        files::field(&status, "CapEff:").and_then(|bits| u64::from_str_radix(bits, 16).ok()).unwrap_or(0)
    });
    *EFFECTIVE >> capability & 1 == 1
}

pub fn missing_capabilities() -> Vec<String> {
    let needed = [
        ("CAP_DAC_READ_SEARCH", has(CAP_DAC_READ_SEARCH) || has(CAP_DAC_OVERRIDE)),
        ("CAP_SETGID", has(CAP_SETGID)),
        ("CAP_SETUID", has(CAP_SETUID)),
        ("CAP_SYS_PTRACE", has(CAP_SYS_PTRACE)),
    ];
    needed.into_iter().filter(|(_, is_had)| !is_had).map(|(name, _)| name.to_owned()).collect()
}

pub fn is_possible() -> bool {
    has(CAP_SETGID) && has(CAP_SETUID)
}

pub fn as_user<T: Send>(user: &Credentials, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || assume(user).and_then(|()| work()))?;
        worker.join().unwrap_or_else(|_| Err(io::Error::other("the thread that opens the file failed")))
    })
}

fn assume(user: &Credentials) -> io::Result<()> {
    let check = |status: c_long| if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
    let (header, no_capabilities) = ([CAPABILITY_VERSION_3, 0], [0u32; 6]);
    // SAFETY: each pointer is to as many integers as its call reads, and only this thread is affected.
    unsafe {
        check(libc::syscall(libc::SYS_setgroups, user.groups.len(), user.groups.as_ptr()))?;
        // These two never fail. They give the id that was in force, so a second call shows whether the first took.
        for (call, id) in [(libc::SYS_setfsgid, user.gid), (libc::SYS_setfsuid, user.uid)] {
            libc::syscall(call, c_long::from(id));
            if libc::syscall(call, c_long::from(id)) as u32 != id {
                return Err(io::Error::from_raw_os_error(libc::EPERM));
            }
        }
        check(libc::syscall(libc::SYS_capset, header.as_ptr(), no_capabilities.as_ptr()))
    }
}

/// Whether this process can read only what its user can.
pub fn is_ordinary() -> bool {
    !has(CAP_DAC_OVERRIDE) && !has(CAP_DAC_READ_SEARCH)
}
