//! `faultline agent`.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use clap::builder::BoolishValueParser;
use faultline_agent::{Agent, Config};
use tokio::signal::unix::{SignalKind, signal};

use crate::{client::CredentialArgs, config, daemon, output, parse};

/// The settings that [`Agent::reload`] applies.
pub const RELOADABLE: &[&str] = &["servers", "credentials", "rules", "labels", "privacy"];

const EXAMPLES: &str = "Examples:
  faultline agent --server http://127.0.0.1:7440 --watch '/scratch/logs/slurm-*.out' --label rack=r01
  faultline agent --config /etc/faultline/agent.toml --check-config";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A TOML file of settings, over which variables and flags win
    #[arg(long, env = "FAULTLINE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the settings, rules and credentials, and exit
    #[arg(long)]
    check_config: bool,
    /// An aggregator's gRPC address. Give several to fail over [default: http://127.0.0.1:7440]
    #[arg(long = "server", env = "FAULTLINE_SERVER", value_name = "URL", value_delimiter = ',')]
    servers: Vec<String>,
    /// This node's name [default: the host's]
    #[arg(long, env = "FAULTLINE_NODE", value_name = "NAME")]
    node: Option<String>,
    /// Where the spool is kept [default: /var/lib/faultline-agent for root, else ~/.local/state/faultline/agent]
    #[arg(long, env = "FAULTLINE_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Follow the logs that match. Quote it, so that the shell does not expand it
    #[arg(long, env = "FAULTLINE_WATCH", value_name = "GLOB")]
    watch: Vec<String>,
    /// A folder that other nodes see too. NFS, Lustre, GPFS and the like need not be named
    #[arg(long = "shared-dir", env = "FAULTLINE_SHARED_DIR", value_name = "DIR")]
    shared_dirs: Vec<PathBuf>,
    /// Follow the journal files in this folder [default: the system's journal]
    #[arg(long, env = "FAULTLINE_JOURNAL_DIR", value_name = "DIR")]
    journal_dir: Option<PathBuf>,
    /// Describe this node. The label `rack` tells a rack's trouble from a driver's
    #[arg(long = "label", env = "FAULTLINE_LABEL", value_name = "KEY=VALUE", value_parser = parse::label, value_delimiter = ',')]
    labels: Vec<(String, String)>,
    /// A file of the site's own rules, or a folder of them
    #[arg(long, env = "FAULTLINE_RULES", value_name = "PATH", value_delimiter = ',')]
    rules: Vec<PathBuf>,
    /// This node is autoscaled: flush at shutdown, and leave the fleet without an alert
    #[arg(long, env = "FAULTLINE_EPHEMERAL", value_parser = BoolishValueParser::new())]
    ephemeral: bool,
    /// Serve Prometheus metrics at /metrics on this address, such as 127.0.0.1:7442
    #[arg(long, env = "FAULTLINE_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<SocketAddr>,
    /// Allow metrics beyond loopback, where they have neither TLS nor authentication
    #[arg(long, env = "FAULTLINE_INSECURE_METRICS", value_parser = BoolishValueParser::new())]
    insecure_metrics: bool,
    #[command(flatten)]
    credentials: CredentialArgs,
}

impl Args {
    fn settings(&self) -> anyhow::Result<Config> {
        let mut config: Config = config::load(self.config.as_deref())?;
        replace_if_given(&mut config.servers, &self.servers);
        replace_if_given(&mut config.watch, &self.watch);
        replace_if_given(&mut config.shared_dirs, &self.shared_dirs);
        replace_if_given(&mut config.rules, &self.rules);
        config.node = self.node.clone().or(config.node);
        config.state_dir = self.state_dir.clone().or(config.state_dir);
        config.journal_dir = self.journal_dir.clone().or(config.journal_dir);
        config.journal |= self.journal_dir.is_some();
        config.metrics_listen = self.metrics_listen.or(config.metrics_listen);
        config.labels.extend(self.labels.iter().cloned());
        config.ephemeral |= self.ephemeral;
        config.insecure_metrics |= self.insecure_metrics;
        self.credentials.apply(&mut config.credentials)?;
        Ok(config)
    }
}

fn replace_if_given<T: Clone>(setting: &mut Vec<T>, given: &[T]) {
    if !given.is_empty() {
        *setting = given.to_vec();
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    daemon::init_logging();
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(4).enable_all().build()?;
    let result = runtime.block_on(serve(args));
    // A name lookup or a disk that hangs must not hold up the exit.
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

async fn serve(args: Args) -> anyhow::Result<()> {
    if args.check_config {
        Agent::check(&args.settings()?)?;
        output::line("The configuration is valid.")?;
        return Ok(());
    }
    let (mut reloads, stop) = (daemon::reload_requests()?, daemon::shutdown_token()?);
    // With a handler, a limit on file sizes is a failed write like a full disk, and not the end.
    let _file_too_large = signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?;
    daemon::raise_open_file_limit();
    let at_start = config::AtStart::read(args.config.as_deref(), RELOADABLE)?;
    let agent = Agent::start(args.settings()?, stop)?;
    daemon::announce_ready(agent.progress());
    loop {
        tokio::select! {
            () = agent.stopping() => return agent.finished().await,
            _ = reloads.recv() => daemon::reload(&at_start, async { agent.reload(&args.settings()?) }).await,
        }
    }
}
