//! Follows job logs through rotation, truncation and deletion.

mod copies;
mod discovery;
mod follower;
mod health;
mod host;
mod log;
mod mount_thread;
mod mounts;
mod notifier;
mod position;
mod progress;
mod room;
mod search;
mod stat;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, atomic::Ordering},
};

use anyhow::{Context, ensure};
use faultline_host::{glob::Glob, lock, rotation::is_compressed};
use faultline_model::source;
use faultline_proto::{SourceStatus, Time};

use self::{
    follower::Follower,
    health::Health,
    host::{Host, Live},
    mount_thread::MountThread,
    mounts::Mounts,
    progress::{KEY_PREFIX, Progress},
};
use super::access::Access;
use crate::{config::Config, node::Writer, pipeline::Pipeline, workers::Workers};

/// Mounts beyond these share the last thread.
const MOST_THREADS: usize = 32;

/// Parses the patterns to watch, and refuses a local folder that is there and cannot be listed.
pub fn globs(patterns: &[String]) -> anyhow::Result<Vec<Glob>> {
    let mounts = Mounts::read();
    let parse = |pattern: &String| {
        let glob = Glob::parse(pattern)?;
        ensure!(
            !is_compressed(Path::new(pattern)),
            "{pattern} names compressed files, which only `faultline scan` reads"
        );
        let is_remote = mounts.remote_point(glob.root()).is_some();
        ensure!(
            (!pattern.ends_with('/') || pattern.ends_with("**/")) && (is_remote || !Path::new(pattern).is_dir()),
            "{pattern} is a folder: watch a glob, such as '{}'",
            Path::new(pattern).join("*.log").display()
        );
        if is_remote {
            return Ok(glob);
        }
        match glob.root().read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                tracing::warn!("{} does not exist yet; waiting for it", glob.root().display());
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied && glob.is_literal() => {}
            listing => drop(listing.with_context(|| format!("cannot watch {}", glob.root().display()))?),
        }
        Ok(glob)
    };
    patterns.iter().map(parse).collect()
}

pub struct Files {
    host: Arc<dyn Host>,
    workers: Workers,
    config: Config,
    /// Each with the mount of its thread.
    globs: Vec<(Glob, Option<PathBuf>)>,
    threads: Mutex<Vec<MountThread>>,
}

impl Files {
    pub fn start(
        pipeline: Arc<Pipeline>,
        access: Arc<Access>,
        workers: Workers,
        config: &Config,
        globs: Vec<Glob>,
    ) -> io::Result<Self> {
        let (saved, mounts) = (pipeline.outbox.saved::<Progress>(KEY_PREFIX), Mounts::read());
        let globs = globs.into_iter().map(|glob| (glob.clone(), mounts.remote_point(glob.root()))).collect();
        let host = Arc::new(Live::new(pipeline, access));
        let mut files = Self { host, workers, config: config.clone(), globs, threads: Mutex::default() };
        let mut followers = BTreeMap::new();
        for (glob, mount) in &files.globs {
            followers.entry(mount.clone()).or_insert_with(|| files.follower()).watch(glob.clone());
        }
        for (key, progress) in saved {
            let follower = followers.entry(files.route(&progress.path, &mounts)).or_insert_with(|| files.follower());
            follower.resume(Progress { key, ..progress });
        }
        let spawn = |(mount, follower)| MountThread::spawn(mount, follower, &files.workers, config.ephemeral);
        files.threads = Mutex::new(followers.into_iter().map(spawn).collect::<io::Result<_>>()?);
        Ok(files)
    }

    pub fn follow(&self, path: PathBuf, writer: Writer) {
        self.order(&path.clone(), move |follower| follower.follow(path, writer));
    }

    pub fn writers_left(&self, path: PathBuf, time: Time) {
        self.order(&path.clone(), move |follower| follower.writers_left(&path, time));
    }

    pub fn release(&self, path: PathBuf) {
        self.order(&path.clone(), move |follower| follower.release(&path));
    }

    /// Has every thread look up, so that it notices a stop.
    pub fn wake(&self) {
        lock(&self.threads).iter().for_each(|thread| thread.order(|_| {}));
    }

    pub fn status(&self) -> SourceStatus {
        let threads = lock(&self.threads);
        if let Some(thread) = threads.iter().find(|thread| thread.health.is_stuck()) {
            let what = thread.mount.as_ref().map_or("a watched path".into(), |mount| mount.to_string_lossy());
            return SourceStatus::failed(source::FILES, format!("{what} does not answer"), "check its mount");
        }
        match threads.iter().find_map(|thread| thread.health.trouble()) {
            Some(trouble) => SourceStatus::failed(source::FILES, trouble, "let the agent's user list it"),
            None if !self.globs.is_empty() => SourceStatus::active(source::FILES, "following the watched logs"),
            None if self.config.host.discover_jobs => {
                SourceStatus::active(source::FILES, "following the logs of GPU jobs")
            }
            None => SourceStatus::absent(
                source::FILES,
                "no logs are watched",
                "give --watch, or turn on host.discover_jobs",
            ),
        }
    }

    /// How many logs are open, and how many bytes have been read.
    pub fn totals(&self) -> (u64, u64) {
        lock(&self.threads).iter().fold((0, 0), |(followed, bytes), MountThread { health, .. }| {
            (followed + health.followed.load(Ordering::Relaxed), bytes + health.read_bytes.load(Ordering::Relaxed))
        })
    }

    fn follower(&self) -> Follower {
        Follower::new(self.host.clone(), Arc::new(Health::default()), self.config.shared_dirs.clone())
    }

    /// A path goes with the pattern that covers it, so that no two threads read it.
    fn route(&self, path: &Path, mounts: &Mounts) -> Option<PathBuf> {
        match self.globs.iter().find(|(glob, _)| glob.covers(path)) {
            Some((_, mount)) => mount.clone(),
            None => mounts.remote_point(path),
        }
    }

    fn order(&self, path: &Path, order: impl FnOnce(&mut Follower) + Send + 'static) {
        let mount = self.route(path, &Mounts::read());
        let mut threads = lock(&self.threads);
        if threads.iter().all(|thread| thread.mount != mount) && (mount.is_none() || threads.len() < MOST_THREADS) {
            match MountThread::spawn(mount.clone(), self.follower(), &self.workers, self.config.ephemeral) {
                Ok(thread) => threads.push(thread),
                Err(error) => tracing::warn!("cannot start a thread for {}: {error}", path.display()),
            }
        }
        let last_remote = || threads.iter().rfind(|thread| thread.mount.is_some());
        if let Some(thread) = threads.iter().find(|thread| thread.mount == mount).or_else(last_remote) {
            thread.order(order);
        }
    }
}
