//! The `faultline` binary.

mod client;
mod commands;
mod config;
mod daemon;
mod demo;
mod output;
mod parse;
#[cfg(test)]
mod reference;

use std::{io, process::ExitCode};

use anyhow::anyhow;
use clap::{Parser, error::ErrorKind};
use faultline_proto::text::printable;

/// The system's allocator takes a quarter of the aggregator's time in a flood.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The exit status of any command that could not do its work. 1 and 3 are answers, not errors.
const EXIT_ERROR: u8 = 2;

/// Finds GPU faults across a fleet, and says whether the code, the driver or the hardware caused them
#[derive(Parser)]
#[command(name = "faultline", version, after_help = "Try it on a simulated fleet:\n  faultline up --demo")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    match read_arguments().and_then(|cli| cli.command.run()) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("faultline: {}", printable(&format!("{error:#}")));
            ExitCode::from(EXIT_ERROR)
        }
    }
}

/// A value that cannot be used is an error like any other, in one line. Other mistakes get the usage too.
fn read_arguments() -> anyhow::Result<Cli> {
    Cli::try_parse().map_err(|error| match error.kind() {
        ErrorKind::ValueValidation => {
            let text = error.to_string();
            anyhow!("{}", text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: "))
        }
        _ => error.exit(),
    })
}

/// Whether the reader of standard output has gone, as `head` does. Any other broken pipe has a context.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().count() == 1
        && error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// This program as it was started, for commands that the user can paste.
fn program_name() -> String {
    std::env::args_os().next().map_or("faultline".to_owned(), |name| name.to_string_lossy().into_owned())
}
