//! What a line's prefixes say of it.

use serde::{Deserialize, Serialize};

use super::stamp::{Stamp, Style};

pub const LEVELS: [&str; 8] = ["ERROR", "INFO", "WARNING", "WARN", "DEBUG", "CRITICAL", "FATAL", "TRACE"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    /// No prefix tells, as in the output of `dmesg` and of most jobs.
    #[default]
    Unknown,
    Kernel,
    /// Any process that writes to syslog or the journal.
    Service,
    Job,
}

impl Author {
    /// A process can print anything, another writer's prefixes included.
    pub fn is_a_process(self) -> bool {
        matches!(self, Self::Service | Self::Job)
    }
}

/// Who wrote a line, and when.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Header<'a> {
    pub stamp: Option<Stamp>,
    /// Microseconds since boot, which syslog may give beside its date.
    pub uptime: Option<i64>,
    pub host: &'a str,
    /// A hash of the name of the file that grep took the line from, or zero.
    pub file: u64,
    pub author: Author,
    /// Syslog's name for the writer.
    pub program: &'a str,
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    pub gpu: Option<u32>,
    /// Syslog's "message repeated N times".
    pub repeats: Option<u32>,
    /// Tells apart writers whose lines interleave, from the prefixes that each puts on all its lines.
    pub writer: u64,
}

impl<'a> Header<'a> {
    pub fn add_to_writer(&mut self, name: &str) {
        self.writer = xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), self.writer);
    }

    pub(super) fn set_author(&mut self, author: Author) {
        if !self.author.is_a_process() {
            self.author = author;
        }
    }

    /// The kernel has no pid, so a `kernel` that has one is a process which took that name.
    pub(super) fn set_program(&mut self, program: &'a str, pid: Option<u32>) {
        let is_kernel = matches!(program, "kernel" | "vmunix") && pid.is_none_or(|pid| pid == 0);
        if self.program.is_empty() || !self.author.is_a_process() {
            self.program = program;
        }
        self.set_author(if is_kernel { Author::Kernel } else { Author::Service });
    }

    /// Syslog's host is where a service's line was written, whatever host the line goes on to name.
    pub(super) fn set_host(&mut self, host: &'a str) {
        if self.host.is_empty() || self.author != Author::Service {
            self.host = host;
        }
    }

    pub(super) fn set_stamp(&mut self, stamp: Stamp) {
        if stamp.style == Style::Uptime {
            self.uptime = self.uptime.or(Some(stamp.micros));
        }
        // The outermost date is the collector's, which is the most trustworthy.
        if self.stamp.is_none_or(|known| known.style == Style::Uptime) {
            self.stamp = Some(stamp);
        }
    }
}

pub fn is_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
}
