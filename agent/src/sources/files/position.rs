//! A position in a file, which notices when the file no longer holds what led up to it.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// How much is remembered of a file's start, and of what precedes the position.
pub const WINDOW: usize = 256;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct ReadPosition {
    pub offset: u64,
    head: u64,
    recent: u64,
}

/// The bytes after a position, together with the window before it.
pub struct Chunk<'a> {
    bytes: &'a [u8],
    behind: usize,
}

impl Chunk<'_> {
    pub fn fresh(&self) -> &[u8] {
        &self.bytes[self.behind..]
    }

    pub fn truncate(&mut self, length: usize) {
        self.bytes = &self.bytes[..self.behind + length];
    }
}

impl ReadPosition {
    pub fn at(file: &File, offset: u64) -> io::Result<Self> {
        let mut window = [0; WINDOW];
        let window = &mut window[..offset.min(WINDOW as u64) as usize];
        let head = xxh3_64(fill(file, 0, window)?);
        Ok(Self { offset, head, recent: xxh3_64(fill(file, offset - window.len() as u64, window)?) })
    }

    pub fn is_in(&self, file: &File) -> io::Result<bool> {
        Ok(self.read(file, self.offset, &mut [0; WINDOW])?.is_some())
    }

    /// Reads on, up to the offset `end`. Gives nothing if the file was cut or rewritten.
    pub fn read<'a>(&self, file: &File, end: u64, buffer: &'a mut [u8]) -> io::Result<Option<Chunk<'a>>> {
        let behind = self.offset.min(WINDOW as u64) as usize;
        if behind > 0 && xxh3_64(fill(file, 0, &mut buffer[..behind])?) != self.head {
            return Ok(None);
        }
        // One read takes the window and what follows, so that a truncation cannot slip in between.
        let length = (behind as u64 + end.saturating_sub(self.offset)).min(buffer.len() as u64) as usize;
        let bytes = fill(file, self.offset - behind as u64, &mut buffer[..length])?;
        let intact = behind == 0 || bytes.get(..behind).is_some_and(|window| xxh3_64(window) == self.recent);
        Ok(intact.then_some(Chunk { bytes, behind }))
    }

    pub fn advance(&mut self, chunk: &Chunk<'_>) {
        let window = chunk.bytes.len().min(WINDOW);
        if chunk.behind < WINDOW {
            self.head = xxh3_64(&chunk.bytes[..window]);
        }
        self.recent = xxh3_64(&chunk.bytes[chunk.bytes.len() - window..]);
        self.offset += chunk.fresh().len() as u64;
    }
}

/// A hash of a file's first line, or of as much of it as fits the window, and whether that is all there yet.
pub fn first_line(file: &File) -> io::Result<(u64, bool)> {
    let mut window = [0; WINDOW];
    let start = fill(file, 0, &mut window)?;
    let end = memchr::memchr(b'\n', start);
    Ok((xxh3_64(&start[..end.unwrap_or(start.len())]), end.is_some() || start.len() == WINDOW))
}

/// Reads until the buffer is full or the file ends.
pub fn fill<'a>(file: &File, offset: u64, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read_at(&mut buffer[filled..], offset + filled as u64) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(&buffer[..filled])
}
