//! `faultline clear`.

use std::process::ExitCode;

use faultline_proto::{ClearGpuRequest, Event};

use crate::{client::ServerArgs, output};

const EXAMPLES: &str = "\
This resolves the GPU's GpuNeedsAction and RepeatOffender alerts. It changes nothing on the GPU, and its faults stay \
in history. At its agent's next heartbeat, `faultline check` on the node agrees.

Examples:
  faultline clear node-17/3 --reason reseated
  faultline clear node-17/0000:3b:00.0
  faultline clear node-17/mlx5_3/1
  faultline clear node-17";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A GPU's UUID or serial number, NODE/INDEX, NODE/PCI, NODE/COMPONENT, or NODE for all of its parts
    gpu: String,
    /// Why, for the GPU's history
    #[arg(long)]
    reason: Option<String>,
    /// Print what was recorded, as a line of history
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let request = ClearGpuRequest { gpu: args.gpu, reason: args.reason.unwrap_or_default() };
    let response = args.server.call(async |connection| Ok(connection.admin().clear_gpu(request).await?))?;
    let clearance = response.into_inner().clearance.unwrap_or_default();
    if args.json {
        output::json(&Event::Clear(clearance))?;
    } else if !clearance.component.is_empty() {
        output::line(format!("Cleared {} on {}.", clearance.component, clearance.node))?;
    } else if clearance.pci.is_empty() {
        output::line(format!("Cleared every part of {}.", clearance.node))?;
    } else {
        output::line(format!("Cleared GPU {} on {}.", clearance.pci, clearance.node))?;
    }
    Ok(ExitCode::SUCCESS)
}
