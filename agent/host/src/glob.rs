//! Patterns of paths, and the walk that finds what they match.

use std::{
    ffi::{OsStr, OsString},
    io::{self, ErrorKind},
    path::{self, Component, Path, PathBuf},
};

use anyhow::Context;
use globset::GlobSet;

use crate::{
    pattern,
    rotation::{is_compressed, original, unrotated},
};

/// How far `**` descends.
const DEPTH: usize = 16;

#[derive(Debug, Clone)]
enum Part {
    Name(OsString),
    Pattern(GlobSet),
    /// `**`
    Folders,
}

impl Part {
    fn matches(&self, name: &OsStr) -> bool {
        match self {
            Self::Name(own) => own == name,
            Self::Pattern(pattern) => pattern.is_match(name),
            Self::Folders => true,
        }
    }
}

/// An absolute pattern: a folder, and the parts below it.
#[derive(Debug, Clone)]
pub struct Glob {
    root: PathBuf,
    parts: Vec<Part>,
    /// Beside a job's own log, a name that adds a long number is more likely another job's than a rotation.
    is_one_jobs: bool,
}

pub trait Visitor {
    /// Is told of a folder before it is listed. Says whether to list it even when the file's name is known.
    fn enter(&mut self, folder: &Path) -> bool;
    fn file(&mut self, path: PathBuf);
}

impl Glob {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Self::read(text.trim()).with_context(|| format!("cannot use the pattern {text:?}"))
    }

    fn read(text: &str) -> anyhow::Result<Self> {
        pattern::refuse_what_only_a_shell_reads(text)?;
        let (mut root, mut parts) = (PathBuf::new(), Vec::new());
        // The working folder's name is no pattern.
        if !text.starts_with('/') {
            root = path::absolute(".")?;
        }
        for component in Path::new(text).components().filter(|component| *component != Component::CurDir) {
            let name = component.as_os_str().to_string_lossy();
            if name == "**" {
                parts.push(Part::Folders);
            } else if let Some(pattern) = pattern::compile(&name)? {
                parts.push(Part::Pattern(pattern));
            } else if parts.is_empty() {
                root.push(component);
            } else {
                parts.push(Part::Name(component.as_os_str().to_owned()));
            }
        }
        if matches!(parts.last(), Some(Part::Folders)) {
            parts.extend(pattern::compile("*")?.map(Part::Pattern));
        }
        let glob = if parts.is_empty() { Self::of_job(&root) } else { Self { root, parts, is_one_jobs: false } };
        Ok(Self { is_one_jobs: false, ..glob })
    }

    /// The log that a job writes.
    pub fn of_job(path: &Path) -> Self {
        let parts = path.file_name().map(|name| Part::Name(name.to_owned())).into_iter().collect();
        Self { root: path.parent().unwrap_or(path).to_owned(), parts, is_one_jobs: true }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.parts[..], [] | [Part::Name(_)])
    }

    pub fn matches(&self, path: &Path) -> bool {
        let Ok(rest) = path.strip_prefix(&self.root) else { return false };
        matches(&self.parts, &rest.components().map(Component::as_os_str).collect::<Vec<_>>())
    }

    /// Whether it matches the path, or did before that was rotated.
    pub fn covers(&self, path: &Path) -> bool {
        let before = || if self.is_one_jobs { unrotated(path) } else { original(path) };
        !is_compressed(path) && (self.matches(path) || before().is_some_and(|path| self.matches(&path)))
    }

    /// Visits what it covers. Only trouble with the root is an error, since others' private folders are usual.
    pub fn walk(&self, visitor: &mut impl Visitor) -> io::Result<()> {
        self.descend(&self.root, &self.parts, DEPTH, visitor)
    }

    fn descend(&self, folder: &Path, parts: &[Part], depth: usize, visitor: &mut impl Visitor) -> io::Result<()> {
        let Some((part, rest)) = parts.split_first() else { return Ok(()) };
        let wanted = visitor.enter(folder);
        if let Part::Name(name) = part {
            if !rest.is_empty() {
                return self.descend(&folder.join(name), rest, depth, visitor);
            }
            visitor.file(folder.join(name));
            if !wanted {
                return Ok(());
            }
        }
        let entries = match folder.read_dir() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied && matches!(part, Part::Name(_)) => return Ok(()),
            entries => entries?,
        };
        for entry in entries.map_while(Result::ok) {
            let (path, kind) = (entry.path(), entry.file_type()?);
            if rest.is_empty() {
                if !kind.is_dir() && self.covers(&path) {
                    visitor.file(path);
                }
            } else if matches!(part, Part::Folders) {
                // A link could lead in a circle.
                if kind.is_dir() && depth > 0 {
                    let _ = self.descend(&path, parts, depth - 1, visitor);
                }
            } else if !kind.is_file() && part.matches(&entry.file_name()) {
                let _ = self.descend(&path, rest, depth, visitor);
            }
        }
        if matches!(part, Part::Folders) { self.descend(folder, rest, depth, visitor) } else { Ok(()) }
    }
}

fn matches(parts: &[Part], names: &[&OsStr]) -> bool {
    match (parts.split_first(), names.split_first()) {
        (None, None) => true,
        (Some((Part::Folders, rest)), Some((_, deeper))) => matches(rest, names) || matches(parts, deeper),
        (Some((part, rest)), Some((name, deeper))) => part.matches(name) && matches(rest, deeper),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    impl Visitor for Vec<PathBuf> {
        fn enter(&mut self, _: &Path) -> bool {
            true
        }

        fn file(&mut self, path: PathBuf) {
            self.push(path);
        }
    }

    fn covers(pattern: &str, name: &str) -> bool {
        Glob::parse(&format!("/logs/{pattern}")).unwrap().covers(&Path::new("/logs").join(name))
    }

    #[test]
    fn patterns_are_read_as_a_shell_and_as_slurm_read_them() {
        for (pattern, covered, other) in [
            ("*.{out,err}", "a.err", "a.log"),
            ("{train,eval}/job{,-*}.out", "eval/job.out", "test/job.out"),
            ("slurm-%j.out", "slurm-81234.out", "slurm-.out"),
            ("%u/%x-%A_%4a.{out,err}", "ada/sweep-81_0007.err", "ada/sweep-81.err"),
            ("%J.%N.%s.%t.log", "81.0.n001.batch.3.log", "notes.log"),
            ("100%%-%j", "100%-7", "100-7"),
            ("rank[!0].log", "rank1.log", "rank0.log"),
            ("job.out\r", "job.out", "job.err"),
            ("job.out", "job.out.1234", "job.out.1234.gz"),
            ("*.out", "job.out-1767225600", "job.out-7"),
            ("a%20b/{x}.log", "a%20b/{x}.log", "ab/y.log"),
            (r"\*.log", "*.log", "a.log"),
        ] {
            assert_eq!([covered, other].map(|name| covers(pattern, name)), [true, false], "{pattern}");
        }
        assert!(!Glob::of_job(Path::new("/logs/job.out")).covers(Path::new("/logs/job.out.81234")));
    }

    #[test]
    fn what_would_silently_match_nothing_is_refused_by_name() {
        for (pattern, named) in [
            ("~/logs/*.out", "~"),
            ("/scratch/$USER/*.out", "variable"),
            ("/logs/rank{0..7}.log", "range"),
            ("/logs/*.@(out|err)", "{a,b}"),
            ("/logs/[[:digit:]].log", "[0-9]"),
            ("/a/*.out,/b/*.out", "one pattern"),
            ("/a/*.out /b/*.out", "one pattern"),
            ("'/logs/*.out'", "quotes"),
            ("/logs/**.out", "**"),
            ("/{a,b/c}/*.out", "slash"),
            ("/logs/[a.out", "unclosed"),
            ("", "empty"),
        ] {
            let error = Glob::parse(pattern).unwrap_err().root_cause().to_string();
            assert!(error.contains(named), "{pattern}: {error}");
        }
    }

    #[test]
    fn a_walk_finds_logs_and_their_rotations_at_any_depth_despite_a_loop() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("a/b")).unwrap();
        std::os::unix::fs::symlink(root.path(), root.path().join("a/loop")).unwrap();
        for name in ["x.log", "x.log.1", "x.log.2.gz", "x.txt", "a/b/y.log"] {
            fs::write(root.path().join(name), "").unwrap();
        }
        let mut found = Vec::new();
        Glob::parse(&format!("{}/**/*.log", root.path().display())).unwrap().walk(&mut found).unwrap();
        found.sort();
        assert_eq!(found, ["a/b/y.log", "x.log", "x.log.1"].map(|name| root.path().join(name)));
    }
}
