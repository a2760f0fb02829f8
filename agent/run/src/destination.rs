//! Where a stream ends up, so that the agent can tell whether it reads that output itself.

use std::{
    fs::{self, File},
    os::{
        fd::AsRawFd,
        unix::fs::{FileTypeExt, MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use faultline_host::{files, process::Stat};

use crate::protocol::Destination;

/// Programs that pass every line on. A filter such as grep may drop a fault, which nobody would then report.
const COPIERS: [&str; 3] = ["tee", "cat", "ts"];
const MOST_COPIERS_IN_A_ROW: usize = 4;
const MAX_ANCESTORS: usize = 32;
/// How long a pipe's reader gets to take what is in it, which shows that it has opened its own files.
const TIME_TO_READ: Duration = Duration::from_millis(500);

/// Is asked once something has been written, as in `faultline run ... | tee job.log`.
pub fn of(stream: &File) -> Destination {
    let (is_pipe, until) =
        (stream.metadata().is_ok_and(|file| file.file_type().is_fifo()), Instant::now() + TIME_TO_READ);
    while is_pipe && rustix::io::ioctl_fionread(stream).is_ok_and(|unread| unread > 0) && Instant::now() < until {
        thread::sleep(Duration::from_millis(5));
    }
    of_link(Path::new(&format!("/proc/self/fd/{}", stream.as_raw_fd())), MOST_COPIERS_IN_A_ROW)
}

/// `link` is a descriptor's, in /proc.
fn of_link(link: &Path, copiers_left: usize) -> Destination {
    let (Ok(file), Ok(target)) = (fs::metadata(link), fs::read_link(link)) else { return Destination::Elsewhere };
    let journal =
        std::env::var("JOURNAL_STREAM").is_ok_and(|stream| stream == format!("{}:{}", file.dev(), file.ino()));
    match file.file_type() {
        kind if kind.is_file() => Destination::File(target),
        _ if journal => Destination::Journal,
        kind if (kind.is_fifo() || target.starts_with("/dev/pts")) && is_inherited(&target) => Destination::JobsOwnPipe,
        kind if kind.is_fifo() && copiers_left > 0 => match copier_of(&target) {
            Some(folder) => {
                Destination::Copies(outputs(&folder).map(|link| of_link(&link, copiers_left - 1)).collect())
            }
            None => Destination::Elsewhere,
        },
        _ => Destination::Elsewhere,
    }
}

/// The folder of descriptors of the copier whose input this pipe is.
fn copier_of(pipe: &Path) -> Option<PathBuf> {
    let proc_root = Path::new("/proc");
    files::names(proc_root).filter_map(|name| name.parse::<u32>().ok()).find_map(|pid| {
        let folder = proc_root.join(format!("{pid}/fd"));
        let is_copier = || Stat::read(proc_root, pid).is_some_and(|stat| COPIERS.contains(&&*stat.name));
        (fs::read_link(folder.join("0")).ok()? == pipe && is_copier()).then_some(folder)
    })
}

/// Its standard output, and the files that it opened to write. A link's mode is its descriptor's.
fn outputs(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let is_written = |link: &PathBuf| link.symlink_metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0);
    files::names(folder).filter(|name| name != "0" && name != "2").map(|name| folder.join(name)).filter(is_written)
}

/// Whether the job's first process, whose parent is its scheduler's or no one's, has this stream too.
fn is_inherited(link: &Path) -> bool {
    let (mut pid, proc_root) = (std::process::id(), Path::new("/proc"));
    for _ in 0..MAX_ANCESTORS {
        let parent = Stat::read(proc_root, pid).map(|stat| stat.parent);
        match parent.filter(|parent| Stat::read(proc_root, *parent).is_some_and(|stat| stat.name != "slurmstepd")) {
            Some(parent) => pid = parent,
            None => break,
        }
    }
    [1, 2].iter().any(|descriptor| fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).is_ok_and(|its| its == link))
}
