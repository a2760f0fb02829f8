//! Which filesystems are remote, learnt without touching any of them, since touching one can hang.

use std::{
    ffi::OsString,
    fs,
    os::unix::ffi::OsStringExt,
    path::{Component, Path, PathBuf},
};

use procfs_core::process::MountInfo;

const SHARED: [&str; 17] = [
    "afs",
    "autofs",
    "beegfs",
    "ceph",
    "cifs",
    "dvs",
    "gfs2",
    "glusterfs",
    "gpfs",
    "lustre",
    "nfs",
    "nfs4",
    "ocfs2",
    "panfs",
    "pvfs2",
    "smb3",
    "wekafs",
];
const POLLED: [&str; 7] =
    ["9p", "fuse", "fuseblk", "fuse.fuse-overlayfs", "fuse.gocryptfs", "fuse.grpcfuse", "virtiofs"];
const MOST_LINKS: usize = 40;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Reach {
    #[default]
    Local,
    /// It is this node's alone, but inotify may miss writes to it.
    Polled,
    /// Other nodes read and write it.
    Shared,
}

struct Mount {
    device: (u32, u32),
    point: PathBuf,
    reach: Reach,
}

#[derive(Default)]
pub struct Mounts(Vec<Mount>);

impl Mounts {
    pub fn read() -> Self {
        Self::parse(&String::from_utf8_lossy(&fs::read("/proc/self/mountinfo").unwrap_or_default()))
    }

    fn parse(table: &str) -> Self {
        let mount = |line: &str| {
            let mount = MountInfo::from_line(line).ok()?;
            let (major, minor) = mount.majmin.split_once(':')?;
            let point = unescape(mount.mount_point.to_str()?);
            let reach = match mount.fs_type.as_str() {
                kind if POLLED.contains(&kind) => Reach::Polled,
                kind if SHARED.contains(&kind) || kind.starts_with("fuse.") => Reach::Shared,
                _ => Reach::Local,
            };
            Some(Mount { device: (major.parse().ok()?, minor.parse().ok()?), point, reach })
        };
        Self(table.lines().filter_map(mount).collect())
    }

    pub fn reach(&self, device: (u32, u32)) -> Reach {
        self.0.iter().find(|mount| mount.device == device).map_or(Reach::Local, |mount| mount.reach)
    }

    /// The remote mount that an absolute path leads into, by way of any local links.
    pub fn remote_point(&self, path: &Path) -> Option<PathBuf> {
        let mut path = path.to_owned();
        'links: for _ in 0..MOST_LINKS {
            let (mut walked, mut components) = (PathBuf::new(), path.components());
            while let Some(component) = components.next() {
                if component == Component::ParentDir {
                    walked.pop();
                    continue;
                }
                walked.push(component);
                let mount = self.0.iter().rfind(|mount| mount.point == walked && walked.parent().is_some());
                if mount.is_some_and(|mount| mount.reach != Reach::Local) {
                    return Some(walked);
                }
                if let Ok(target) = walked.read_link() {
                    path = walked.parent()?.join(target).join(components.as_path());
                    continue 'links;
                }
            }
            break;
        }
        None
    }
}

/// The table writes a space as `\040`, and its parser leaves that.
fn unescape(text: &str) -> PathBuf {
    let mut pieces = text.split('\\');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(3).unwrap_or(("", piece));
        bytes.extend(u8::from_str_radix(code, 8));
        bytes.extend(rest.as_bytes());
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_into_a_remote_mount_is_resolved_without_touching_the_mount() {
        let mounts = Mounts::parse(
            "25 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
             40 25 0:52 / /no\\040such/home rw - nfs4 filer:/home rw\n",
        );
        let local = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/no such/x/../home/ada", local.path().join("link")).unwrap();
        assert_eq!(mounts.remote_point(&local.path().join("link/job.out")), Some("/no such/home".into()));
        assert_eq!(mounts.remote_point(&local.path().join("job.out")), None);
        assert_eq!([mounts.reach((8, 1)), mounts.reach((0, 52))], [Reach::Local, Reach::Shared]);
    }
}
