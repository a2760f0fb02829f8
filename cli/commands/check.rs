//! `faultline check`.

use std::{path::PathBuf, process::ExitCode};

use faultline_agent::{SYSTEM_STATE_DIR, default_state_dir, local};
use faultline_model::needs::Fitness;
use faultline_proto::Need;
use serde::Serialize;

use crate::output;

const EXAMPLES: &str = "Examples:
  faultline check
  faultline check --clear 0000:3b:00.0";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    agent: LocalAgent,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Declare a part healthy: a GPU by its PCI address, UUID or index, another part by its name, or all of them
    #[arg(long, value_name = "GPU", num_args = 0..=1, default_missing_value = "", conflicts_with = "json")]
    clear: Option<String>,
}

/// How a command finds the agent on its own node.
#[derive(clap::Args)]
pub struct LocalAgent {
    /// The agent's state folder [default: the system's agent's, or else this user's]
    #[arg(long, env = "FAULTLINE_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

impl LocalAgent {
    pub fn candidates(&self) -> Vec<PathBuf> {
        self.state_dir.clone().map_or_else(|| vec![SYSTEM_STATE_DIR.into(), default_state_dir()], |given| vec![given])
    }

    /// The folder of a running agent, or else the likeliest one.
    pub fn folder(&self) -> PathBuf {
        let mut candidates = self.candidates();
        let running = candidates.iter().position(|folder| local::is_running(folder));
        candidates.swap_remove(running.unwrap_or(0))
    }
}

#[derive(Serialize)]
struct Answer {
    fitness: Fitness,
    reason: String,
    needs: Vec<Need>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let folder = args.agent.folder();
    if let Some(gpu) = &args.clear {
        local::clear(&folder, gpu)?;
        output::line(if gpu.is_empty() { "Cleared every part.".into() } else { format!("Cleared {gpu}.") })?;
        return Ok(ExitCode::SUCCESS);
    }
    let ((fitness, reason), needs) = match local::status(&folder) {
        Ok(status) => (status.fitness(), status.needs),
        Err(reason) => ((Fitness::Unknown, reason), Vec::new()),
    };
    // The exit status is the answer, even if no one reads the line.
    let _ = if args.json {
        output::json(&Answer { fitness, reason, needs })
    } else {
        output::line(format!("{fitness}: {reason}"))
    };
    Ok(ExitCode::from(match fitness {
        Fitness::Fit => 0,
        Fitness::Unfit => 1,
        Fitness::Unknown => 3,
    }))
}
