//! Finds the files to follow, and recognises the ones that were renamed or copied.

use std::{
    fs::File,
    io::{self, ErrorKind},
    mem,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use faultline_host::{
    glob::{Glob, Visitor},
    rotation::{original, unrotated},
};
use faultline_proto::Time;

use super::{
    follower::Follower,
    log::Log,
    mounts::Reach,
    notifier::descriptor_path,
    position::{self, ReadPosition},
    progress::Progress,
    search::{DORMANT_AFTER, PassedOver, file_key},
    stat::Stat,
};

const MOST_ROTATED: usize = 10_000;
const RETRY_REFUSED: Duration = Duration::from_secs(60);

struct Scan<'a> {
    follower: &'a mut Follower,
    now: Instant,
    /// They come last, so that a copy can be compared with its original.
    rotated: Vec<PathBuf>,
}

impl Visitor for Scan<'_> {
    fn enter(&mut self, folder: &Path) -> bool {
        let follower = &mut *self.follower;
        let local = Stat::of_path(folder).is_ok_and(|stat| follower.search.reach(folder, &stat) == Reach::Local);
        let watched = local && follower.notifier.watch_folder(folder);
        follower.search.all_watched &= watched;
        watched || !follower.detached.is_empty()
    }

    fn file(&mut self, path: PathBuf) {
        let search = &mut self.follower.search;
        search.files_met = search.files_met.saturating_add(1);
        if original(&path).is_some() && self.rotated.len() < MOST_ROTATED {
            return self.rotated.push(path);
        }
        let since = search.last_scan.map(|(_, time)| time);
        self.follower.consider(&path, since, self.now);
    }
}

impl Follower {
    pub(super) fn scan(&mut self, now: Instant) {
        let (started, search) = (Time::now(), &mut self.search);
        (search.asked, search.all_watched, search.files_met) = (false, true, 0);
        self.logs.values_mut().for_each(|log| log.named = false);
        let (globs, jobs) =
            (search.globs.clone(), search.jobs.keys().map(|path| Glob::of_job(path)).collect::<Vec<_>>());
        let mut scan = Scan { follower: self, now, rotated: Vec::new() };
        for job in jobs {
            // A job's folder is often closed to the agent, and the helper opens its log all the same.
            let _ = job.walk(&mut scan);
        }
        let mut trouble = None;
        for glob in globs {
            if let Some(error) = glob.walk(&mut scan).err().filter(|error| error.kind() != ErrorKind::NotFound) {
                trouble = Some(format!("cannot list {}: {error}", glob.root().display()));
            }
        }
        for path in mem::take(&mut scan.rotated) {
            self.consider(&path, None, now);
        }
        self.health.set_trouble(trouble);
        self.notifier.end_scan();
        self.give_up_on_missing();
        let (search, logs, detached) = (&mut self.search, &self.logs, &self.detached);
        let in_use =
            |path: &PathBuf| logs.values().map(|log| &log.progress).chain(detached).any(|log| log.stem() == *path);
        search.jobs.retain(|path, (_, found_at)| found_at.is_some() || in_use(path));
        search.passed_over.retain(|_, (_, seen)| mem::take(seen));
        search.reaches.clear();
        search.newest.0 = search.newest.1;
        search.last_scan = Some((now, started));
    }

    /// Ends the detached logs whose files are gone, and keeps those that merely cannot be reached.
    fn give_up_on_missing(&mut self) {
        for mut progress in mem::take(&mut self.detached) {
            let wanted = self.search.covers(&progress.path);
            match self.stat(&progress.path) {
                _ if !wanted => self.end(progress, false),
                Ok(stat) if self.is_private(&progress.path, &stat, None) => {
                    progress.detector = None;
                    self.end(progress, false);
                }
                Ok(stat) if !progress.is_of(&progress.path, &stat) => self.end(progress, true),
                Err(error) if error.kind() == ErrorKind::NotFound => self.end(progress, true),
                _ => self.detached.push(progress),
            }
        }
    }

    pub(super) fn stat(&self, path: &Path) -> io::Result<Stat> {
        match Stat::of_path(path) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied && self.search.writer(path).is_some() => {
                Stat::of_file(&self.host.open(path)?)
            }
            result => result,
        }
    }

    pub(super) fn is_private(&self, path: &Path, stat: &Stat, file: Option<&File>) -> bool {
        let privacy = &self.policy.privacy;
        privacy.excludes_uid(stat.owner)
            || privacy.excludes_path(path)
            || privacy.excludes_job(self.search.writer(path).map(|writer| &writer.job))
            || file
                .and_then(|file| descriptor_path(file).read_link().ok())
                .is_some_and(|path| privacy.excludes_path(&path))
    }

    /// Takes note of a path that a pattern covers. It was last known to be otherwise at `since`.
    pub(super) fn consider(&mut self, path: &Path, since: Option<Time>, now: Instant) {
        self.health.note_read(0);
        let Some(stat) = self.stat(path).ok().filter(|stat| stat.is_regular) else { return };
        self.search.newest.1 = self.search.newest.1.max(Some(stat.modified));
        if self.logs.contains_key(&stat.id) {
            return self.recognise(path, &stat, now);
        }
        if self.search.own_output.contains(&stat.id) || self.is_private(path, &stat, None) {
            return;
        }
        let earlier = self.search.passed_over.remove(&file_key(path, &stat)).map(|(reason, _)| reason);
        // A file newer than all that were here is new, even by a clock that is days ahead of the file server's.
        let is_newest = earlier.is_none() && self.search.newest.0.is_some_and(|newest| stat.modified > newest);
        let is_old = Time::now().since(stat.modified) > DORMANT_AFTER && !is_newest;
        let (is_a_jobs, was_refused) =
            (self.search.writer(path).is_some(), matches!(earlier, Some(PassedOver::Refused { .. })));
        let can_wait = match &earlier {
            Some(PassedOver::Refused { changed, at }) if *changed == stat.changed && now < *at + RETRY_REFUSED => true,
            Some(PassedOver::SetAside { size, modified, .. }) => {
                (*modified, *size) == (stat.modified, stat.size) && !is_a_jobs
            }
            Some(PassedOver::Dormant { size }) if *size != stat.size => false,
            _ if is_old && !self.detached.iter().any(|progress| progress.is_of(path, &stat)) => {
                return self.search.note_dormant(path, &stat);
            }
            _ => false,
        };
        // A running job's log waits for nothing. Any other waits until the open ones have been read.
        if can_wait || !(self.make_room(now) || is_a_jobs) {
            return earlier.into_iter().for_each(|reason| self.search.pass_over(path, &stat, reason));
        }
        match self.open(path, earlier, since, now) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                if !was_refused {
                    tracing::warn!("cannot follow {}: {error}", path.display());
                    // The node counts denials.
                    if error.kind() != ErrorKind::PermissionDenied {
                        self.host.count_loss("logs_not_followed");
                    }
                }
                self.search.pass_over(path, &stat, PassedOver::Refused { changed: stat.changed, at: now });
            }
            _ => {}
        }
    }

    fn recognise(&mut self, path: &Path, stat: &Stat, now: Instant) {
        let known = &self.logs[&stat.id].progress.path;
        let moved = known != path && !self.stat(known).is_ok_and(|other| other.id == stat.id);
        let Some(log) = self.logs.get_mut(&stat.id) else { return };
        log.named = true;
        if moved {
            (log.progress.path, log.unsaved) = (path.to_owned(), true);
        }
        if let Some(writer) = self.search.writer(path).filter(|writer| log.progress.writer.as_deref() != Some(writer)) {
            (log.progress.writer, log.unsaved) = (Some(Box::new(writer.clone())), true);
        }
        if (stat.size, stat.modified) != (log.stat.size, log.stat.modified) {
            log.due = Some(now);
        }
    }

    fn open(&mut self, path: &Path, earlier: Option<PassedOver>, since: Option<Time>, now: Instant) -> io::Result<()> {
        let file = self.host.open(path)?;
        let stat = Stat::of_file(&file)?;
        if self.logs.contains_key(&stat.id) || self.is_private(path, &stat, Some(&file)) {
            return Ok(());
        }
        if let Some(index) = self.detached.iter().position(|progress| progress.is_of(path, &stat)) {
            let progress = self.detached.swap_remove(index);
            self.attach(progress, path, file, stat, now);
            return Ok(());
        }
        let retired = self.retired.iter().position(|progress| progress.is_of(path, &stat));
        let (known, dormant_size) = match earlier {
            Some(PassedOver::SetAside { progress, .. }) => (Some(*progress), None),
            Some(PassedOver::Dormant { size }) => (None, Some(size)),
            _ => (None, None),
        };
        if let Some(progress) = retired.and_then(|index| self.retired.remove(index)).or(known) {
            self.attach(progress, path, file, stat, now).caught_up = since;
            return Ok(());
        }
        if self.may_be_copy(path, &file, &stat, now)? {
            self.search.retry_soon();
            return Ok(());
        }
        let shared = self.search.reach(path, &stat) == Reach::Shared;
        let mut progress = Progress::new(path, &stat, shared, self.host.node_name());
        let mut since = stat.born.map_or(since.filter(|since| stat.modified >= *since), Some).filter(|time| {
            // A rotated file's lines may be far older than the file.
            *time >= self.search.started && unrotated(path).is_none()
        });
        if let Some(size) = dormant_size.filter(|_| stat.size > 0) {
            since = self.search.last_scan.map(|(_, time)| time.max(stat.modified));
            if size > 0 && position::fill(&file, size - 1, &mut [0])? == b"\n" {
                progress.position = ReadPosition::at(&file, size)?;
            }
        }
        if dormant_size.is_some_and(|size| size > 0) && progress.position.offset == 0 {
            // It was rewritten, perhaps by a daily job that prints the same as yesterday. Any reader knows the day.
            progress.generation = stat.modified.seconds().unsigned_abs() / DORMANT_AFTER.as_secs() * 1_000_000;
            progress.forget_first_lines();
        }
        self.attach(progress, path, file, stat, now).caught_up = since;
        Ok(())
    }

    pub(super) fn attach(
        &mut self,
        mut progress: Progress,
        path: &Path,
        file: File,
        stat: Stat,
        now: Instant,
    ) -> &mut Log {
        progress.path = path.to_owned();
        progress.writer = self.search.writer(path).cloned().map(Box::new).or(progress.writer);
        let remote = self.search.reach(path, &stat) != Reach::Local;
        let mut log = Log::new(progress, file, stat, remote, now);
        log.watch = if remote { None } else { self.notifier.watch_log(&log.file, stat.id) };
        self.must_save = true;
        self.logs.entry(stat.id).insert_entry(Box::new(log)).into_mut()
    }
}
