//! What anyone may read of a process. None of it takes the process's memory lock, so none of it hangs with a GPU.

use std::{ffi::CString, path::Path, time::Duration};

use nix::unistd::{Uid, User, getgrouplist};

use crate::files;

/// The kernel's `USER_HZ`, which is the same on every architecture that has GPUs.
const TICKS_PER_SECOND: u64 = 100;
const FLAG_KERNEL_THREAD: u64 = 0x0020_0000;

#[derive(Debug, Clone, PartialEq)]
pub struct Stat {
    pub name: String,
    pub parent: u32,
    start_ticks: u64,
}

impl Stat {
    /// Nothing for a process that is dead, or is the kernel's.
    pub fn read(proc_root: &Path, pid: u32) -> Option<Self> {
        Self::parse(&files::text(proc_root.join(format!("{pid}/stat")))?)
    }

    fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_whitespace().take(20).collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        let is_alive = !matches!(*fields.first()?, "Z" | "X") && number(6)? & FLAG_KERNEL_THREAD == 0;
        is_alive.then_some(Self {
            name: name.to_owned(),
            parent: number(1)?.try_into().ok()?,
            start_ticks: number(19)?,
        })
    }

    pub fn age(&self, proc_root: &Path) -> Duration {
        uptime(proc_root)
            .saturating_sub(Duration::from_millis(self.start_ticks.saturating_mul(1000 / TICKS_PER_SECOND)))
    }
}

/// Whose rights a file is opened with.
#[derive(Debug, Clone, PartialEq)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Credentials {
    /// The real ids, which a set-user-id program does not change.
    pub fn of_process(proc_root: &Path, pid: u32) -> Option<Self> {
        let status = files::text(proc_root.join(format!("{pid}/status")))?;
        let ids =
            |key| files::field(&status, key).unwrap_or_default().split_whitespace().filter_map(|id| id.parse().ok());
        Some(Self { uid: ids("Uid:").next()?, gid: ids("Gid:").next()?, groups: ids("Groups:").collect() })
    }

    pub fn of_user(uid: u32) -> Self {
        const NO_GROUP: u32 = 65534;
        let Ok(Some(user)) = User::from_uid(Uid::from_raw(uid)) else {
            return Self { uid, gid: NO_GROUP, groups: Vec::new() };
        };
        let groups = CString::new(user.name).ok().and_then(|name| getgrouplist(&name, user.gid).ok());
        Self { uid, gid: user.gid.as_raw(), groups: groups.into_iter().flatten().map(|gid| gid.as_raw()).collect() }
    }
}

pub fn uptime(proc_root: &Path) -> Duration {
    let seconds = files::text(proc_root.join("uptime")).and_then(|text| text.split(' ').next()?.parse().ok());
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or_default()
}

pub fn kernel_release(proc_root: &Path) -> Option<String> {
    files::text(proc_root.join("sys/kernel/osrelease"))
}

/// The boot's id in the journal's spelling, which has no dashes.
pub fn boot_id(proc_root: &Path) -> Option<String> {
    Some(files::text(proc_root.join("sys/kernel/random/boot_id"))?.replace('-', ""))
}

pub fn user_name(uid: u32) -> String {
    User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_can_hold_brackets_and_spaces() {
        let stat = Stat::parse("7 (a) Z (b) S 3 7 7 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1 0 250 0 0").unwrap();
        assert_eq!(stat, Stat { name: "a) Z (b".into(), parent: 3, start_ticks: 250 });
        assert_eq!(Stat::parse("2 (kthreadd) S 0 0 0 0 -1 2129984 0 0 0 0 0 0 0 0 20 0 1 0 1 0 0"), None);
    }
}
