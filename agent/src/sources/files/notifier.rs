//! inotify, for the folders and files that allow it.

use std::{
    collections::HashMap,
    fs::File,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    path::{Path, PathBuf},
};

use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

use super::stat::FileId;

/// Reads of its queue in one round, so that a writer cannot keep it draining for ever.
const READS_A_ROUND: usize = 256;

pub enum Change {
    /// An open log was written, moved or unlinked.
    Log(FileId),
    /// A file in a watched folder was written, or was given this name.
    File(PathBuf),
    /// A folder came or went.
    Folders,
    Overflow,
}

pub struct Notifier {
    inotify: Option<Inotify>,
    logs: HashMap<WatchDescriptor, FileId>,
    /// Each with whether the present scan has come by.
    folders: HashMap<WatchDescriptor, (PathBuf, bool)>,
}

impl Notifier {
    pub fn new() -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC);
        let inotify = inotify.inspect_err(|error| tracing::warn!("cannot use inotify, so logs are polled: {error}"));
        Self { inotify: inotify.ok(), logs: HashMap::new(), folders: HashMap::new() }
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Watches the file itself, whatever becomes of its name.
    pub fn watch_log(&mut self, file: &File, id: FileId) -> Option<WatchDescriptor> {
        let flags = Flags::IN_MODIFY | Flags::IN_ATTRIB;
        let watch = self.inotify.as_ref()?.add_watch(&descriptor_path(file), flags).ok()?;
        self.logs.insert(watch, id);
        Some(watch)
    }

    pub fn watch_folder(&mut self, folder: &Path) -> bool {
        let flags = Flags::IN_CREATE | Flags::IN_MOVED_TO | Flags::IN_MODIFY | Flags::IN_MOVE_SELF | Flags::IN_ONLYDIR;
        let watch = self.inotify.as_ref().and_then(|inotify| inotify.add_watch(folder, flags).ok());
        watch.map(|watch| self.folders.insert(watch, (folder.to_owned(), true))).is_some()
    }

    pub fn unwatch(&mut self, watch: WatchDescriptor) {
        self.logs.remove(&watch);
        self.folders.remove(&watch);
        // The kernel has dropped it already if its file is gone.
        let _ = self.inotify.as_ref().map(|inotify| inotify.rm_watch(watch));
    }

    /// Lets go of the folders that the scan did not come by.
    pub fn end_scan(&mut self) {
        let unseen = self.folders.iter_mut().filter_map(|(watch, (_, seen))| (!std::mem::take(seen)).then_some(*watch));
        for watch in unseen.collect::<Vec<_>>() {
            self.unwatch(watch);
        }
    }

    /// What has changed since the last call, each change once.
    pub fn changes(&self) -> impl Iterator<Item = Change> + use<> {
        let reads = (0..READS_A_ROUND).map_while(|_| self.inotify.as_ref()?.read_events().ok());
        let events: std::collections::HashSet<_> =
            reads.flatten().map(|event| (event.wd, event.mask, event.name)).collect();
        let changes = events.into_iter().filter_map(|(watch, mask, name)| {
            if mask.contains(Flags::IN_Q_OVERFLOW) {
                return Some(Change::Overflow);
            }
            if let Some(id) = self.logs.get(&watch) {
                return Some(Change::Log(*id));
            }
            let (folder, _) = self.folders.get(&watch)?;
            Some(match name.filter(|_| !mask.contains(Flags::IN_ISDIR)) {
                Some(name) => Change::File(folder.join(name)),
                None => Change::Folders,
            })
        });
        changes.collect::<Vec<_>>().into_iter()
    }
}

pub fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
