//! A file per command, which parses, wires and prints.

mod acknowledge;
pub mod agent;
mod alerts;
mod backtest;
mod check;
mod clear;
mod completions;
mod credentials;
mod deliveries;
mod doctor;
mod drivers;
mod engine;
mod export;
mod faults;
mod helper;
mod import;
mod job;
mod job_ended;
mod jobs;
mod kube;
mod maintenance;
mod man;
mod mute;
mod nodes;
mod probe;
mod report;
mod retire;
mod rules;
mod run;
mod scan;
pub mod serve;
mod test_alert;
mod up;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the aggregator and this machine's agent together, with no configuration
    Up(up::Args),
    /// Run the aggregator
    Serve(serve::Args),
    /// Run the node daemon
    Agent(agent::Args),
    /// Run the Kubernetes controller
    Kube(kube::Args),
    /// Explain saved logs, with no server
    Scan(scan::Args),
    /// Run a job, pass its output and exit status through, and report its faults
    Run(run::Args),
    /// List faults, or follow them live
    Faults(faults::Args),
    /// Say how a job ended, and why
    Job(job::Args),
    /// List jobs with their outcomes and blames
    Jobs(jobs::Args),
    /// Show the fleet's health
    Nodes(nodes::Args),
    /// Compare driver versions
    Drivers(drivers::Args),
    /// List alerts
    Alerts(alerts::Args),
    /// Summarise a period's interruptions, lost GPU-hours and crash loops
    Report(report::Args),
    /// Print history as JSON Lines
    Export(export::Args),
    /// Store history from JSON Lines, or from Slurm's sacct
    Import(import::Args),
    /// Report how a job ended, from a table of sacct's form on standard input
    JobEnded(job_ended::Args),
    /// Put history through the alert rules, with no server
    Backtest(backtest::Args),
    /// Take nodes out of service for a while
    Maintenance(maintenance::Args),
    /// Remove nodes from the fleet
    Retire(retire::Args),
    /// Declare a GPU or another part healthy
    Clear(clear::Args),
    /// Tell others that you have an alert in hand
    #[command(visible_alias = "ack")]
    Acknowledge(acknowledge::Args),
    /// Hold back alerts' messages by label
    Mute(mute::Args),
    /// Show what was sent to which receiver
    Deliveries(deliveries::Args),
    /// Send a test message to the receivers
    TestAlert(test_alert::Args),
    /// Show what this node can observe, and why not
    Doctor(doctor::Args),
    /// Say whether this node is fit for jobs: exit 0 fit, 1 unfit, 3 unknown
    Check(check::Args),
    /// List or check detection rules
    Rules(rules::Args),
    /// Make a certificate authority, certificates and tokens
    Credentials(credentials::Args),
    /// Run the agent's privileged helper
    Helper(helper::Args),
    /// Print a shell's completions
    Completions(completions::Args),
    /// Print the manual page
    Man(man::Args),
    /// Read the GPUs for the agent that started this process
    #[command(hide = true)]
    Probe(probe::Args),
    /// Fetch the embedded ClickHouse, or run it alone
    Engine(engine::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Up(args) => up::run(args),
            Self::Serve(args) => serve::run(args),
            Self::Agent(args) => agent::run(args),
            Self::Kube(args) => kube::run(args),
            Self::Scan(args) => scan::run(args),
            Self::Run(args) => run::run(args),
            Self::Faults(args) => faults::run(args),
            Self::Job(args) => job::run(args),
            Self::Jobs(args) => jobs::run(args),
            Self::Nodes(args) => nodes::run(args),
            Self::Drivers(args) => drivers::run(args),
            Self::Alerts(args) => alerts::run(args),
            Self::Report(args) => report::run(args),
            Self::Export(args) => export::run(args),
            Self::Import(args) => import::run(args),
            Self::JobEnded(args) => job_ended::run(args),
            Self::Backtest(args) => backtest::run(args),
            Self::Maintenance(args) => maintenance::run(args),
            Self::Retire(args) => retire::run(args),
            Self::Clear(args) => clear::run(args),
            Self::Acknowledge(args) => acknowledge::run(args),
            Self::Mute(args) => mute::run(args),
            Self::Deliveries(args) => deliveries::run(args),
            Self::TestAlert(args) => test_alert::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Check(args) => check::run(args),
            Self::Rules(args) => rules::run(args),
            Self::Credentials(args) => credentials::run(args),
            Self::Helper(args) => helper::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Man(args) => man::run(args),
            Self::Probe(args) => probe::run(args),
            Self::Engine(args) => engine::run(args),
        }
    }
}
