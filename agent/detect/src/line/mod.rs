//! From a line's bytes to the messages in it: colours, JSON envelopes, escaped line breaks and prefixes.

pub mod cursor;
mod header;
mod pci;
mod prefix;
mod relay;
mod stamp;
mod syslog;

use std::borrow::Cow;

pub use header::{Author, Header};
pub use pci::{hex_digits, pci, pci_name};
pub use relay::is_host;
use serde_json::{Map, Value};
pub use stamp::{Calendar, Stamp, Style};

use self::cursor::{Cursor, contains};

pub const ESCAPE: u8 = 0x1b;
/// How far envelopes may nest, as Docker's JSON around a service's own.
const MOST_ENVELOPES: u8 = 3;
/// What is left of an escape character after syslog, a terminal or a serialiser has had it.
const SPELLED_ESCAPES: [&str; 8] = ["\x1b", "#033", "^[", "\\u001b", "\\x1b", "\\033", "␛", "\u{fffd}"];

/// One line of one writer.
#[derive(Debug, Clone, Copy)]
pub struct Message<'a> {
    pub header: Header<'a>,
    /// With its prefixes, so that a misread prefix cannot hide a fault.
    pub text: &'a str,
    pub body: &'a str,
}

/// Gives each message in a line.
pub fn messages(line: &[u8], header: Header<'_>, each: &mut dyn FnMut(Message<'_>)) {
    let text = std::str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed);
    // Text that was pasted from a web page is indented with no-break spaces.
    let text = if memchr::memchr(0xa0, line).is_some() { Cow::Owned(text.replace('\u{a0}', " ")) } else { text };
    unwrap(text.trim_start_matches(['\u{feff}', '\0', '\x1e']), header, MOST_ENVELOPES, each);
}

/// The time at the start of a line, and who wrote it.
pub fn heading(line: &[u8]) -> (Option<Stamp>, Author) {
    let start = line[..line.len().min(128)].utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let (start, mut header) = (without_colours(start), Header::default());
    header.read(&start);
    (header.stamp, header.author)
}

/// Whether a line is indented as `journalctl` indents the later lines of one entry.
pub fn is_continuation(line: &[u8]) -> bool {
    line.starts_with(&[b' '; 16])
}

fn unwrap(text: &str, header: Header<'_>, depth: u8, each: &mut dyn FnMut(Message<'_>)) {
    let (text, mut header) = (without_colours(text), header);
    let body = header.read(&text);
    let json = body.strip_prefix("data: ").unwrap_or(body);
    if depth == 0 {
        each(Message { header, text: &text, body });
    } else if let Some(Ok(object)) = json.starts_with("{\"").then(|| serde_json::from_str::<Map<_, _>>(json)) {
        unwrap_json(&object, header, depth - 1, each);
    } else if let Some(lines) = unescaped(body) {
        lines.split('\n').for_each(|line| unwrap(line, header, 0, each));
    } else {
        each(Message { header, text: &text, body });
    }
}

fn unwrap_json<'a>(
    object: &'a Map<String, Value>,
    mut header: Header<'a>,
    depth: u8,
    each: &mut dyn FnMut(Message<'_>),
) {
    let text = |keys: &[&str]| keys.iter().find_map(|key| object.get(*key)?.as_str());
    let number = |keys: &[&str]| {
        let value = keys.iter().find_map(|key| object.get(*key))?;
        value.as_u64().and_then(|number| number.try_into().ok()).or_else(|| value.as_str()?.parse().ok())
    };
    let journal_time = text(&["__REALTIME_TIMESTAMP"]).and_then(|micros| micros.parse().ok());
    let printed_time = || Stamp::parse(&mut Cursor(text(&["time", "timestamp", "@timestamp", "ts", "asctime"])?));
    header.stamp =
        header.stamp.or(journal_time.map(|micros| Stamp { style: Style::Utc, micros })).or_else(printed_time);
    if let Some(host) = text(&["_HOSTNAME", "hostname", "host"]) {
        header.set_host(host);
    }
    header.pid = number(&["_PID", "pid"]).or(header.pid);
    header.rank = number(&["rank"]).or(header.rank);
    // A client chooses its identifier, and cannot choose its transport.
    match (text(&["_TRANSPORT"]), text(&["SYSLOG_IDENTIFIER", "_COMM"])) {
        (Some("kernel"), _) => header.set_program("kernel", None),
        (Some(_), program) => {
            header.set_author(Author::Service);
            header.set_program(program.unwrap_or_default(), header.pid);
        }
        (None, Some(program)) => header.set_program(program, header.pid),
        (None, None) if matches!(text(&["stream"]), Some("stdout" | "stderr")) => header.set_author(Author::Job),
        (None, None) => {}
    }
    header.add_to_writer(header.host);
    header.writer ^= u64::from(header.pid.unwrap_or(0)) << 32 | u64::from(header.rank.unwrap_or(0));
    let mut lines = |text: &str| {
        text.split(['\n', '\r']).filter(|line| !line.is_empty()).for_each(|line| unwrap(line, header, depth, each));
    };
    match object.get("MESSAGE").or_else(|| object.get("log").filter(|log| log.is_string())) {
        // The journal gives a message that has control characters as bytes.
        Some(Value::Array(bytes)) => {
            let bytes: Vec<u8> = bytes.iter().filter_map(|byte| byte.as_u64()?.try_into().ok()).collect();
            lines(&String::from_utf8_lossy(&bytes));
        }
        Some(message) => lines(message.as_str().unwrap_or_default()),
        None => object.iter().for_each(|(key, value)| strings(key, value, &mut lines)),
    }
}

/// Every string that could be a message, since loggers do not agree on the keys.
fn strings(key: &str, value: &Value, each: &mut dyn FnMut(&str)) {
    match value {
        Value::String(text) if text.len() > 12 && !key.contains("time") => each(text),
        Value::Array(values) => values.iter().for_each(|value| strings(key, value, each)),
        Value::Object(object) => object.iter().for_each(|(key, value)| strings(key, value, each)),
        _ => {}
    }
}

/// Restores line breaks written as `\n` or as syslog's `#012`.
fn unescaped(text: &str) -> Option<String> {
    memchr::memchr2(b'\\', b'#', text.as_bytes())?;
    if contains(text, "#012") {
        return Some(text.replace("#012", "\n").replace("#011", "\t").replace("#015", "\n"));
    }
    contains(text, "\\n").then_some(())?;
    let mut restored = String::with_capacity(text.len());
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            None => restored.push(character),
            Some('n' | 'r') => restored.push('\n'),
            Some('t') => restored.push('\t'),
            Some(quoted @ ('\\' | '"' | '\'' | '/')) => restored.push(quoted),
            Some(code @ ('u' | 'x')) => restored.extend(['\\', code]),
            // No escape is spelled so, which makes this a Windows path.
            Some(_) => return None,
        }
    }
    Some(restored)
}

/// The length of a terminal's control sequence, given what follows its escape character.
pub fn sequence_length(bytes: &[u8]) -> Option<usize> {
    let parameters = bytes.strip_prefix(b"[")?;
    let length = parameters.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b';' | b'?'))?;
    parameters[length].is_ascii_alphabetic().then_some(length + 2)
}

/// Copies `line` to `plain` without its control sequences.
pub fn strip_escapes(line: &[u8], plain: &mut Vec<u8>) {
    plain.clear();
    let mut rest = line;
    while let Some(at) = memchr::memchr(ESCAPE, rest) {
        plain.extend_from_slice(&rest[..at]);
        rest = &rest[at + 1..];
        rest = &rest[sequence_length(rest).unwrap_or(0)..];
    }
    plain.extend_from_slice(rest);
}

fn without_colours(text: &str) -> Cow<'_, str> {
    let (mut plain, mut copied) = (String::new(), 0);
    for at in memchr::memchr_iter(b'[', text.as_bytes()) {
        let Some(length) = sequence_length(&text.as_bytes()[at..]).filter(|_| at >= copied) else { continue };
        let (before, sequence) = (&text[copied..at], &text[at..at + length]);
        let is_bare_colour = sequence.ends_with('m') && length > 2 && !text[at + length..].starts_with([']', 's']);
        let kept = SPELLED_ESCAPES.iter().find_map(|escape| before.strip_suffix(escape));
        if let Some(kept) = kept.or(is_bare_colour.then_some(before)) {
            plain.push_str(kept);
            copied = at + length;
        }
    }
    if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(plain + &text[copied..]) }
}
