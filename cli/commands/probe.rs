//! `faultline probe`.

use std::{path::PathBuf, process::ExitCode};

#[derive(clap::Args)]
#[command(after_help = "The agent starts this by itself. To see what it finds:\n  faultline doctor")]
pub struct Args {
    /// Run NVML for an agent in another container, whose host.nvml_socket names this
    #[arg(long, value_name = "SOCKET")]
    listen: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Some(socket) = args.listen else { return faultline_probe::serve().map(|()| ExitCode::SUCCESS) };
    faultline_probe::listen(&socket).map(|()| ExitCode::SUCCESS)
}
