//! The kernel's small files, in /proc and /sys.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

const ATTRIBUTE_BYTES: u64 = 256 << 10;

pub fn bytes(path: impl AsRef<Path>, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(512);
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// An attribute's trimmed text, unless it is missing or empty.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    let bytes = bytes(path, ATTRIBUTE_BYTES).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// The rest of the first line that starts with the word or words `key`.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().filter_map(|line| line.strip_prefix(key)).find(|rest| rest.starts_with([' ', '\t'])).map(str::trim)
}

/// The names in a folder, which are none if it cannot be read.
pub fn names(folder: impl AsRef<Path>) -> impl Iterator<Item = String> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok())
}

/// The last part of where a link leads.
pub fn link_name(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_str()?.to_owned())
}
