//! Slurm's accounting as admins save it: `sacct --parsable2` and its like, and `sacct --json`.

mod json;
mod row;
mod table;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use faultline_proto::{Ending, Time};
use jiff::tz::TimeZone;

pub use self::row::as_epilog;

/// Enough of a file's start to tell what it is.
pub const SNIFFED_BYTES: usize = 4096;

/// What the rows leave out.
#[derive(Debug, Clone)]
pub struct Context {
    /// sacct prints local times.
    pub zone: TimeZone,
    /// When it was saved, which is all that is known of the end of a row with no times.
    pub saved: Time,
}

impl Default for Context {
    fn default() -> Self {
        Self { zone: TimeZone::system(), saved: Time::now() }
    }
}

/// Whether a file that starts so is sacct's, even if it lacks something that [`read`] needs.
pub fn is_sacct(start: &[u8]) -> bool {
    let mut text = Vec::new();
    // A start can end in the middle of a character.
    let _ = decoded(start).read_to_end(&mut text);
    let text = String::from_utf8_lossy(&text);
    json::is_start(&text) || table::is_start(&text)
}

/// Gives the ending of each attempt that has run or was cancelled.
pub fn read(input: impl Read, context: &Context, take: impl FnMut(Ending) -> Result<(), String>) -> Result<(), String> {
    let mut input = decoded(input);
    let is_json = input.fill_buf().map_err(|error| error.to_string())?.trim_ascii_start().starts_with(b"{");
    if is_json { json::read(input, context, take) } else { table::read(input, context, take) }
}

fn decoded(input: impl Read) -> impl BufRead {
    BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input))
}

fn unreadable(error: io::Error) -> String {
    error.to_string()
}
