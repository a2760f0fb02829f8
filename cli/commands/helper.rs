//! `faultline helper`.

use std::{path::PathBuf, process::ExitCode};

use faultline_agent::Config;
use faultline_helper::{Helper, Settings};

use crate::{config, daemon};

const EXAMPLES: &str = "Examples:
  faultline helper --allow-user faultline-agent
  faultline helper --allow-user faultline-agent --config /etc/faultline/agent.toml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The agent's user, by name or number. Only it and root are answered
    #[arg(long, env = "FAULTLINE_ALLOW_USER", value_name = "USER")]
    allow_user: String,
    /// The agent's settings, from which `watch` and `[host]` are taken
    #[arg(long, env = "FAULTLINE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to listen [default: /run/faultline-helper/helper.sock]
    #[arg(long, env = "FAULTLINE_HELPER_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Also open the logs that match, beside those that running jobs write
    #[arg(long, env = "FAULTLINE_WATCH", value_name = "GLOB")]
    watch: Vec<String>,
    /// Where the host's /proc is [default: /proc]
    #[arg(long, value_name = "DIR")]
    proc_root: Option<PathBuf>,
    /// Where the kubelet keeps logs [default: /var/log/pods]
    #[arg(long, value_name = "DIR")]
    pod_log_dir: Option<PathBuf>,
    /// Where Docker keeps containers [default: /var/lib/docker/containers]
    #[arg(long, value_name = "DIR")]
    docker_container_dir: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    daemon::init_logging();
    let Config { mut host, watch, .. } = config::load(args.config.as_deref())?;
    host.helper_socket = args.socket.unwrap_or(host.helper_socket);
    host.proc_root = args.proc_root.unwrap_or(host.proc_root);
    host.pod_log_dir = args.pod_log_dir.unwrap_or(host.pod_log_dir);
    host.docker_container_dir = args.docker_container_dir.unwrap_or(host.docker_container_dir);
    let watch = if args.watch.is_empty() { watch } else { args.watch };
    host.validate()?;
    let settings = Settings { folders: host.folders(), socket: host.helper_socket, allow_user: args.allow_user, watch };
    let helper = Helper::bind(&settings)?;
    daemon::announce_ready(|| 0);
    tracing::info!("listening at {}", settings.socket.display());
    helper.serve();
    Ok(ExitCode::SUCCESS)
}
