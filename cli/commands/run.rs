//! `faultline run`.

use std::{ffi::OsString, io::ErrorKind, path::PathBuf, process::ExitCode};

use faultline_detect::Rules;
use faultline_proto::text::counted;
use faultline_run::{Finished, Run};

use super::check::LocalAgent;
use crate::output;

const EXAMPLES: &str = "Faults go to this node's agent, unless it reads the output already, and are listed on standard
error when the command ends. The exit status is the command's, or 127 if there is no such command.

Examples:
  faultline run -- python train.py --epochs 3
  faultline run --quiet -- ./benchmark > results.csv";

/// As a shell exits.
const NOT_FOUND: u8 = 127;
const NOT_EXECUTABLE: u8 = 126;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    agent: LocalAgent,
    /// A file of the site's own rules, or a folder of them
    #[arg(long, env = "FAULTLINE_RULES", value_name = "PATH", value_delimiter = ',')]
    rules: Vec<PathBuf>,
    /// Add nothing to the command's output
    #[arg(long, short)]
    quiet: bool,
    /// Be the signal witness of the `faultline run` that started this process
    #[arg(long, hide = true)]
    witness: bool,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", required_unless_present = "witness", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut words = args.command.into_iter();
    let Some(program) = words.next().filter(|_| !args.witness) else {
        return Ok(faultline_run::be_witness().map(|()| ExitCode::SUCCESS)?);
    };
    let rules = (!args.rules.is_empty()).then(|| Rules::load(&args.rules)).transpose()?;
    let run = Run { program: program.clone(), arguments: words.collect(), state_dirs: args.agent.candidates(), rules };
    match run.execute() {
        Ok(finished) => {
            if !args.quiet {
                summarise(&finished);
            }
            match &finished.lost_output {
                Some(error) if finished.status.success() => {
                    anyhow::bail!("some of the command's output was lost: {error}")
                }
                Some(error) => output::note(format!("faultline: some of the command's output was lost: {error}")),
                None => {}
            }
            Ok(faultline_run::end_like(finished.status))
        }
        Err(error) => {
            output::note(format!("faultline: cannot run {}: {error}", program.display()));
            Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }))
        }
    }
}

/// Quotes none of the job's own words, so that a later scan of this log finds no fault twice.
fn summarise(finished: &Finished) {
    for fault in &finished.faults {
        let times = if fault.count > 1 { format!(" {} times", fault.count) } else { String::new() };
        let (kind, blame, action) = (fault.kind(), fault.blame(), fault.action());
        output::note(
            format!("faultline: {kind}{times} (blame: {blame}, action: {action}). {}", fault.advice).trim_end(),
        );
    }
    if finished.faults_left_out > 0 {
        output::note(format!("faultline: and about {} more", counted(finished.faults_left_out, "fault")));
    }
    if let Some(refusal) = &finished.refusal {
        output::note(format!("faultline: the agent did not take every fault: {refusal}"));
    } else if let Some(job) = &finished.job {
        output::note(format!("faultline: for the verdict, run `faultline job {}`", job.id));
    }
}
