//! Copy-and-truncate: a copy holds lines that were read already, and is no new log.

use std::{fs::File, io, path::Path, time::Instant};

use faultline_host::rotation::original;

use super::{
    follower::Follower,
    log,
    position::{self, ReadPosition},
    progress::Progress,
    stat::Stat,
};

/// How a rotated file stands to a stream that was cut off, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// It holds all that was read, and perhaps more.
    Continues,
    /// Lines that came between the copy and the truncation took the reader past its end.
    Overtaken,
}

impl Follower {
    /// Whether a rotated file must wait for its original: to be truncated, or for its truncation to be noticed.
    pub(super) fn may_be_copy(&mut self, path: &Path, file: &File, stat: &Stat, now: Instant) -> io::Result<bool> {
        let Some(stem) = original(path) else { return Ok(false) };
        let mut must_wait = self.detached.iter().any(|progress| progress.stem() == stem);
        let end = ReadPosition::at(file, stat.size)?;
        // The original may have been renamed since.
        for log in self.logs.values_mut().filter(|log| log.progress.stem() == stem) {
            if !log.progress.position.is_in(&log.file)? || (log.progress.path == stem && end.is_in(&log.file)?) {
                (must_wait, log.due) = (true, Some(now));
            }
        }
        Ok(must_wait)
    }

    /// Reads the rest of a cut-off stream from its copy. Gives the stream back if there is none.
    pub(super) fn continue_in_copy(&mut self, mut cut_off: Progress, now: Instant) -> Option<Progress> {
        self.search.ask_for_scan();
        let stem = cut_off.stem();
        let siblings = stem.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
        let rotated = siblings.map(|entry| entry.path()).filter(|path| original(path).as_ref() == Some(&stem));
        let copies = rotated.filter_map(|path| {
            let stat = Stat::of_path(&path).ok().filter(|stat| stat.is_regular)?;
            if self.logs.contains_key(&stat.id) || self.search.has_passed_over(&path, &stat) {
                return None;
            }
            let file = self.host.open(&path).ok()?;
            Some((fit(&cut_off, &file, &stat)?, stat, path, file))
        });
        let best = copies.min_by(|one, other| (&one.0, one.1.modified).cmp(&(&other.0, other.1.modified)));
        let Some((fit, stat, path, file)) = best else { return Some(cut_off) };
        if fit == Fit::Overtaken {
            let Ok(end) = ReadPosition::at(&file, stat.size) else { return Some(cut_off) };
            log::finish(&mut cut_off, &self.policy.rules, &*self.host, &mut self.found);
            cut_off.position = end;
        }
        (cut_off.inode, cut_off.born) = (stat.id.inode, stat.born);
        self.attach(cut_off, &path, file, stat, now);
        None
    }
}

fn fit(cut_off: &Progress, file: &File, stat: &Stat) -> Option<Fit> {
    if cut_off.position.is_in(file).ok()? {
        return Some(Fit::Continues);
    }
    // A copy of a later generation can start alike, but was written after the last line that was read.
    let is_earlier = stat.size < cut_off.position.offset && Some(stat.modified) < cut_off.last_written;
    (is_earlier && cut_off.first_line == Some(position::first_line(file).ok()?.0)).then_some(Fit::Overtaken)
}
