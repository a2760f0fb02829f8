//! What a follower looks for, what it has passed over, and when it looks next.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use faultline_host::{glob::Glob, rotation::unrotated};
use faultline_proto::Time;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    mounts::{Mounts, Reach},
    progress::Progress,
    stat::{FileId, Stat},
};
use crate::node::Writer;

/// A file that has not changed for this long is not opened, or is closed.
pub const DORMANT_AFTER: Duration = Duration::from_secs(24 * 3600);
const MOST_PASSED_OVER: usize = 100_000;
/// A scan waits this long for each file that the last one met, which holds it to about 0.1% of a core.
const SCAN_PAUSE_A_FILE: Duration = Duration::from_millis(4);
const POLLED_SCAN: Duration = Duration::from_secs(1);
const WATCHED_SCAN: Duration = Duration::from_secs(30);
const SLOWEST_SCAN: Duration = Duration::from_secs(60);

/// Why a file is not open.
pub enum PassedOver {
    Dormant {
        size: u64,
    },
    /// It was read to its end, and made room for a livelier log.
    SetAside {
        size: u64,
        modified: Time,
        progress: Box<Progress>,
    },
    Refused {
        changed: Time,
        at: Instant,
    },
}

pub struct Search {
    pub globs: Vec<Glob>,
    /// Each with when it was found, unless it is known only from a checkpoint.
    pub jobs: HashMap<PathBuf, (Writer, Option<Instant>)>,
    shared_dirs: Vec<PathBuf>,
    pub reaches: HashMap<(u32, u32), Reach>,
    /// Each with whether the present scan has come by.
    pub passed_over: HashMap<u64, (PassedOver, bool)>,
    /// What this process writes to, which must never be read.
    pub own_output: Vec<FileId>,
    pub started: Time,
    pub last_scan: Option<(Instant, Time)>,
    pub files_met: u32,
    /// The latest modification time met by the last scan, and by the present one.
    pub newest: (Option<Time>, Option<Time>),
    /// Whether inotify would tell of every new file.
    pub all_watched: bool,
    pub asked: bool,
}

impl Search {
    pub fn new(shared_dirs: Vec<PathBuf>) -> Self {
        let own_output = [Stat::of_descriptor(io::stdout()), Stat::of_descriptor(io::stderr())];
        Self {
            globs: Vec::new(),
            jobs: HashMap::new(),
            shared_dirs,
            reaches: HashMap::new(),
            passed_over: HashMap::new(),
            own_output: own_output.into_iter().flatten().map(|stat| stat.id).collect(),
            started: Time::now(),
            last_scan: None,
            files_met: 0,
            newest: (None, None),
            all_watched: true,
            asked: false,
        }
    }

    pub fn ask_for_scan(&mut self) {
        self.asked = true;
    }

    pub fn retry_soon(&mut self) {
        self.all_watched = false;
    }

    pub fn next_scan(&self) -> Instant {
        let Some((last, _)) = self.last_scan else { return Instant::now() - POLLED_SCAN };
        let pause = (SCAN_PAUSE_A_FILE * self.files_met).min(SLOWEST_SCAN);
        match (self.asked, self.all_watched) {
            (true, _) => last + pause / 20,
            (false, true) => last + pause.max(WATCHED_SCAN),
            (false, false) => last + pause.max(POLLED_SCAN),
        }
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.globs.iter().any(|glob| glob.covers(path)) || self.writer(path).is_some()
    }

    pub fn note_dormant(&mut self, path: &Path, stat: &Stat) {
        self.pass_over(path, stat, PassedOver::Dormant { size: stat.size });
    }

    pub fn has_passed_over(&self, path: &Path, stat: &Stat) -> bool {
        self.passed_over.contains_key(&file_key(path, stat))
    }

    pub fn pass_over(&mut self, path: &Path, stat: &Stat, reason: PassedOver) {
        if self.passed_over.len() < MOST_PASSED_OVER {
            self.passed_over.insert(file_key(path, stat), (reason, true));
        }
    }

    pub fn writer(&self, path: &Path) -> Option<&Writer> {
        self.jobs.get(path).or_else(|| self.jobs.get(&unrotated(path)?)).map(|(writer, _)| writer)
    }

    pub fn reach(&mut self, path: &Path, stat: &Stat) -> Reach {
        if self.shared_dirs.iter().any(|folder| path.starts_with(folder)) {
            return Reach::Shared;
        }
        *self.reaches.entry(stat.id.device).or_insert_with(|| Mounts::read().reach(stat.id.device))
    }
}

/// A new file can have an old one's inode. A birth time tells them apart, and failing that the path does.
pub fn file_key(path: &Path, stat: &Stat) -> u64 {
    let lifetime = stat.born.map_or_else(|| xxh3_64(path.as_os_str().as_encoded_bytes()), |born| born.micros() as u64);
    xxh3_64([stat.id.inode.to_le_bytes(), lifetime.to_le_bytes()].as_flattened())
}
