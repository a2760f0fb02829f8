//! The output modes of `journalctl` that spread an entry over many lines: `export`, `verbose` and `json-pretty`.
//! Each entry becomes one line of the `json` mode, followed by enough empty lines to keep the line numbers.

use std::io::{self, BufRead, BufReader, Read};

use memchr::memmem;
use serde_json::{Map, Value};

use super::{Input, converted};

/// The rest of a longer field is dropped.
const FIELD_BYTES: u64 = 1 << 20;
const MOST_LINES: usize = 100_000;
const WANTED: [&str; 7] =
    ["__REALTIME_TIMESTAMP", "_HOSTNAME", "_PID", "_TRANSPORT", "SYSLOG_IDENTIFIER", "_COMM", "MESSAGE"];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Export,
    Verbose,
    Pretty,
}

pub fn layer<'a>(start: &[u8], input: Input<'a>) -> io::Result<Input<'a>> {
    let first_line = start.split(|byte| *byte == b'\n').find(|line| !line.starts_with(b"-- ")).unwrap_or_default();
    let mode = if first_line.starts_with(b"__CURSOR=") || first_line.starts_with(b"__REALTIME_TIMESTAMP=") {
        Mode::Export
    } else if is_verbose_heading(first_line) {
        Mode::Verbose
    } else if first_line.trim_ascii() == b"{"
        && memmem::find(start, b"\n\t\"").is_some()
        && memmem::find(start, b"\" : ").is_some()
    {
        Mode::Pretty
    } else {
        return Ok(input);
    };
    let (mut input, mut entry, mut line) = (BufReader::new(input), Entry::default(), Vec::new());
    Ok(converted(move |text| {
        line.clear();
        if input.by_ref().take(FIELD_BYTES).read_until(b'\n', &mut line)? == 0 {
            entry.write(text);
            return Ok(false);
        }
        if !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
        }
        let content = line.trim_ascii_end();
        let begins = match mode {
            Mode::Export => content.is_empty(),
            Mode::Verbose => is_verbose_heading(content),
            Mode::Pretty => content == b"{",
        };
        if begins || entry.lines >= MOST_LINES {
            entry.write(text);
        }
        entry.lines += 1;
        match mode {
            Mode::Export => entry.read_export(content, &mut input)?,
            Mode::Verbose => entry.read_verbose(&String::from_utf8_lossy(content), begins),
            Mode::Pretty => entry.read_pretty(&String::from_utf8_lossy(content)),
        }
        Ok(true)
    }))
}

/// `Sun 2026-03-01 10:00:00.000000 UTC [s=…;i=…]`.
fn is_verbose_heading(line: &[u8]) -> bool {
    !line.starts_with(b" ") && memmem::find(line, b" [s=").is_some() && line.trim_ascii_end().ends_with(b"]")
}

#[derive(Default)]
struct Entry {
    fields: Map<String, Value>,
    message: Vec<u8>,
    /// Whether the next lines may go on with the message.
    in_message: bool,
    lines: usize,
}

impl Entry {
    fn set(&mut self, key: &str, value: &[u8]) {
        self.in_message = key == "MESSAGE";
        if self.in_message {
            self.message = value.to_vec();
        } else if WANTED.contains(&key) || key == "time" {
            self.fields.insert(key.to_owned(), String::from_utf8_lossy(&value[..value.len().min(256)]).into());
        }
    }

    fn extend_message(&mut self, more: &[u8]) {
        if self.in_message && self.message.len() < FIELD_BYTES as usize {
            self.message.extend_from_slice(more);
        }
    }

    fn read_export(&mut self, line: &[u8], input: &mut impl BufRead) -> io::Result<()> {
        if let Some(equals) = memchr::memchr(b'=', line) {
            self.set(&String::from_utf8_lossy(&line[..equals]), &line[equals + 1..]);
        } else if !line.is_empty() {
            // A value that is not plain text follows its length.
            let (mut length, mut value) = ([0; 8], Vec::new());
            input.read_exact(&mut length)?;
            let mut field = input.by_ref().take(u64::from_le_bytes(length).saturating_add(1));
            field.by_ref().take(FIELD_BYTES).read_to_end(&mut value)?;
            io::copy(&mut field, &mut io::sink())?;
            self.lines += memchr::memchr_iter(b'\n', &value).count();
            self.set(&String::from_utf8_lossy(line), &value);
        }
        Ok(())
    }

    fn read_verbose(&mut self, line: &str, is_heading: bool) {
        let field =
            line.strip_prefix("    ").filter(|field| !field.starts_with(' ')).and_then(|field| field.split_once('='));
        match field {
            _ if is_heading => self.set("time", line.as_bytes()),
            Some((key, value)) => self.set(key, value.as_bytes()),
            None => self.extend_message(format!("\n{}", line.strip_prefix("            ").unwrap_or(line)).as_bytes()),
        }
    }

    fn read_pretty(&mut self, line: &str) {
        let line = line.trim().trim_end_matches(',');
        if let Some((key, value)) = line.split_once(" : ") {
            self.set(key.trim_matches('"'), serde_json::from_str::<String>(value).unwrap_or_default().as_bytes());
        } else if let Ok(byte) = line.parse() {
            self.extend_message(&[byte]);
        }
    }

    /// A long message takes several lines, so that each stays within what the detector reads whole.
    fn write(&mut self, text: &mut Vec<u8>) {
        let Self { mut fields, message, mut lines, .. } = std::mem::take(self);
        for line in String::from_utf8_lossy(&message).lines() {
            fields.insert("MESSAGE".to_owned(), line.into());
            text.extend(serde_json::to_vec(&fields).unwrap_or_default());
            text.push(if lines > 0 { b'\n' } else { b'\r' });
            lines = lines.saturating_sub(1);
        }
        text.resize(text.len() + lines, b'\n');
    }
}
