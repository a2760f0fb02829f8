//! The names that log rotation gives.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const COMPRESSED: [&str; 6] = ["gz", "bz2", "xz", "zst", "lz4", "zip"];

pub fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| COMPRESSED.iter().any(|known| extension == *known))
}

/// The path before rotation, if this one can be nothing but rotated: it ends in a small number, a date or `.old`.
pub fn unrotated(path: &Path) -> Option<PathBuf> {
    without_suffix(path, is_surely_rotated)
}

/// The same for a long number too, which may as well be a job's id.
pub fn original(path: &Path) -> Option<PathBuf> {
    without_suffix(path, |mark, suffix| {
        let is_epoch = mark == b'-' && suffix.len() == 10;
        is_surely_rotated(mark, suffix) || ((mark == b'.' || is_epoch) && is_number(suffix))
    })
}

fn is_surely_rotated(mark: u8, suffix: &[u8]) -> bool {
    match (mark, suffix) {
        (b'.', b"old") => true,
        (b'.', number) if number.len() <= 3 => is_number(number),
        (b'.' | b'-', date) => {
            let digits = date.iter().filter(|byte| byte.is_ascii_digit()).count();
            date.starts_with(b"20") && digits >= 8 && date.iter().all(|byte| b"0123456789-_T:".contains(byte))
        }
        _ => false,
    }
}

fn is_number(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

fn without_suffix(path: &Path, is_suffix: impl Fn(u8, &[u8]) -> bool) -> Option<PathBuf> {
    let name = path.file_name()?.as_bytes();
    let start = (1..name.len()).find(|start| is_suffix(name[*start], &name[start + 1..]))?;
    Some(path.with_file_name(OsStr::from_bytes(&name[..start])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_names_are_told_from_job_ids() {
        for rotated in ["a.log.1", "a.log-20260103", "a.log.20260103-101500", "a.log.2026-01-03", "a.log.old"] {
            assert_eq!(unrotated(Path::new(rotated)), Some("a.log".into()), "{rotated}");
        }
        for plain in ["a.log", "slurm-20260103.out", "rank-1", ".1"] {
            assert_eq!(original(Path::new(plain)), None, "{plain}");
        }
        let either = Path::new("job.out.81234");
        assert_eq!((unrotated(either), original(either)), (None, Some("job.out".into())));
    }
}
