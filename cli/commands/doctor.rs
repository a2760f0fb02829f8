//! `faultline doctor`.

use std::{io, path::PathBuf, process::ExitCode};

use faultline_agent::{Config, Status, local};
use faultline_model::needs::brief;
use faultline_proto::{SourceState, SourceStatus};

use super::check::LocalAgent;
use crate::{
    config,
    output::{self, Cell, Column, Table, Tone},
};

const EXAMPLES: &str = "It asks the running agent. With none it looks for itself, with your rights.
It exits 1 if a source has failed.

Examples:
  faultline doctor
  faultline doctor --config /etc/faultline/agent.toml --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    agent: LocalAgent,
    /// The agent's settings
    #[arg(long, env = "FAULTLINE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// With no agent, look at the journal files in this folder [default: the system's journal]
    #[arg(long, env = "FAULTLINE_JOURNAL_DIR", value_name = "DIR")]
    journal_dir: Option<PathBuf>,
    /// Print one JSON object for each source
    #[arg(long)]
    json: bool,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let mut config: Config = config::load(args.config.as_deref())?;
    config.journal_dir = args.journal_dir.or(config.journal_dir);
    args.agent.state_dir = args.agent.state_dir.or(config.state_dir.clone());
    let folder = args.agent.folder();
    let (mut status, agent) = match local::status(&folder) {
        Ok(status) => (status, SourceStatus::active("agent", format!("its state is in {}", folder.display()))),
        Err(reason) => {
            let agent = if local::is_running(&folder) {
                SourceStatus::failed("agent", reason, "Read its log with `journalctl -u faultline-agent`.")
            } else {
                SourceStatus::absent("agent", reason, "Start faultline-agent.service, or run `faultline up`.")
            };
            (local::survey(&config)?, agent)
        }
    };
    let is_agents = agent.state() == SourceState::Active;
    status.state.sources.insert(0, agent);
    let printed =
        if args.json { status.state.sources.iter().try_for_each(output::json) } else { print(&status, is_agents) };
    output::unless_unread(printed)?;
    Ok(if status.state.failed_sources().next().is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn print(status: &Status, is_agents: bool) -> io::Result<()> {
    let state = &status.state;
    let mut sources = Table::new([Column::new("source"), Column::new("state"), Column::new("reason").wrap()]);
    for source in &state.sources {
        let shown = Cell::from(source.state().name());
        let shown = match source.state() {
            SourceState::Active => shown.tone(Tone::Good),
            SourceState::Failed => shown.tone(Tone::Bad),
            _ => shown,
        };
        sources.push([source.name.as_str().into(), shown, source.reason.as_str().into()]);
    }
    sources.print()?;
    let remedies = state.sources.iter().filter(|source| !source.remedy.is_empty());
    section("Remedies", remedies.map(|source| format!("{}: {}", source.name, source.remedy)).collect())?;
    if !state.gpus.is_empty() {
        output::blank()?;
        let mut gpus = Table::new(["gpu", "pci", "model", "uuid"].map(Column::new));
        for gpu in &state.gpus {
            gpus.push([
                Cell::maybe(gpu.index),
                gpu.pci.as_str().into(),
                gpu.model.as_str().into(),
                gpu.uuid.as_str().into(),
            ]);
        }
        gpus.print()?;
    }
    section("Needs", status.needs.iter().map(|need| format!("{}. {}", brief(need), need.summary)).collect())?;
    section("Discarded or missed", state.losses.iter().map(|(reason, count)| format!("{reason}: {count}")).collect())?;
    output::blank()?;
    let (fitness, reason) = status.fitness();
    let fitness = if is_agents { format!("{fitness}: {reason}") } else { String::new() };
    output::facts([
        ("Driver", state.driver_version.as_str().into()),
        ("Kernel", state.kernel_release.as_str().into()),
        ("Check", fitness.into()),
    ])
}

fn section(title: &str, items: Vec<String>) -> io::Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    output::heading(title)?;
    output::bullets(items)
}
