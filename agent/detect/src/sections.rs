//! Headings in a saved log that speak for the lines under them: a bug report's, and those of `clush -b` and `dshbak`.

use std::sync::Arc;

use faultline_proto::Time;

use crate::line::{self, Stamp};

/// Text that every heading holds or follows closely.
pub const HEADINGS: [&str; 8] = [
    "---------------",
    "____________________",
    "nvidia-bug-report.sh Version",
    "/var/log/kern",
    "/var/log/messages",
    "/var/log/syslog",
    "/var/log/dmesg",
    "journalctl -b",
];
/// A report's date and host come within this many lines of its version.
const TITLE_LINES: u8 = 4;

#[derive(Debug, Clone, Default)]
pub struct Sections {
    /// Counts the logs that a report has begun to quote.
    pub number: u64,
    /// For the lines that name none.
    pub host: Option<Arc<str>>,
    expected: Expected,
}

#[derive(Debug, Clone, Default)]
enum Expected {
    #[default]
    Nothing,
    Hosts,
    RulerUnder(Arc<str>),
    Title(u8),
}

impl Sections {
    pub fn wants_next_line(&self) -> bool {
        !matches!(self.expected, Expected::Nothing)
    }

    /// Gives the date of a report, on the line that states it.
    pub fn read(&mut self, line: &[u8]) -> Option<Time> {
        let line = line.trim_ascii();
        let is_ruler = |byte: u8| line.first() == Some(&byte) && line.iter().all(|other| *other == byte);
        let text = || std::str::from_utf8(line).unwrap_or_default();
        match std::mem::take(&mut self.expected) {
            Expected::RulerUnder(hosts) if is_ruler(b'-') => self.host = Some(hosts),
            _ if is_ruler(b'-') && matches!(line.len(), 15 | 16) => self.expected = Expected::Hosts,
            Expected::Hosts => {
                // Hosts with the same output share a heading, as in `gpu[01-04] (4)`.
                let hosts = text().split(" (").next().unwrap_or_default();
                let first = hosts.replace('[', "");
                if hosts.len() <= 255 && line::is_host(first.split([',', ']']).next().unwrap_or_default()) {
                    self.expected = Expected::RulerUnder(hosts.into());
                }
            }
            Expected::Title(lines @ 1..) => {
                self.expected = Expected::Title(lines - 1);
                if let Some(uname) = text().strip_prefix("uname: ") {
                    self.host = uname.split(' ').nth(1).filter(|host| host.len() <= 255).map(Arc::from);
                }
                return text().strip_prefix("Date: ").and_then(Stamp::day_in);
            }
            _ if line.starts_with(b"nvidia-bug-report.sh Version") => self.expected = Expected::Title(TITLE_LINES),
            _ => {
                let names_a_log = line.starts_with(b"/var/log/") || line.starts_with(b"journalctl ");
                self.number += u64::from(is_ruler(b'_') || names_a_log && line.ends_with(b":"));
            }
        }
        None
    }
}
