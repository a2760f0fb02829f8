//! Everything that commands print: tables and prose for people, JSON Lines and CSV for programs.
//!
//! Text is made printable here, so callers pass what the logs said. Errors are bare `io::Error`s,
//! which lets `main` tell a closed pipe from a failure.

mod alert;
mod cell;
mod data;
mod fault;
mod listing;
mod prose;
mod table;
pub mod units;

use std::io::{self, Write};

pub use alert::alert_details;
pub use cell::{Cell, Tone};
pub use data::{json, json_line};
pub use fault::{fault_details, joined};
pub use listing::Listing;
pub use prose::{blank, bullets, facts, heading, line, note, pairs, paragraph, quote};
pub use table::{Column, Table};

/// For a command whose exit status is its answer, even to a reader that has stopped reading.
pub fn unless_unread(printed: io::Result<()>) -> io::Result<()> {
    printed.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Csv,
}

#[derive(clap::Args)]
pub struct FormatArgs {
    /// Print one JSON object a line
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long)]
    csv: bool,
}

impl FormatArgs {
    pub fn format(&self) -> Format {
        match (self.json, self.csv) {
            (true, _) => Format::Json,
            (_, true) => Format::Csv,
            _ => Format::Text,
        }
    }
}

/// Drops the colours unless this is a terminal that wants them, by NO_COLOR, CLICOLOR and CLICOLOR_FORCE.
fn print_styled(text: &str) -> io::Result<()> {
    match anstream::AutoStream::choice(&io::stdout()) {
        anstream::ColorChoice::Never => bytes(anstream::adapter::strip_str(text).to_string().as_bytes()),
        _ => bytes(text.as_bytes()),
    }
}

/// Prints as it is what holds no outside text, such as a completion script.
pub fn bytes(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes)?;
    stdout.flush()
}
