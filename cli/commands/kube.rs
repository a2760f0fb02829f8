//! `faultline kube`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Context;
use faultline_kube::{Hold, Settings};

use crate::{client::ServerArgs, daemon};

const EXAMPLES: &str = "Examples:
  faultline kube --kubeconfig admin.conf --taint --dry-run
  faultline kube --server https://faultline:7440 --cordon --max-out 5";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The cluster to work on. ~/.kube/config is never read unasked [default: KUBECONFIG, or else the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Cordon unfit nodes, and uncordon them once they are fit
    #[arg(long, conflicts_with = "taint")]
    cordon: bool,
    /// Taint unfit nodes with faultline/gpu-unfit:NoSchedule until they are fit
    #[arg(long)]
    taint: bool,
    /// Print what would be done to nodes, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// The share of nodes with agents that may be held out, rounded down but at least one
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = percent, allow_negative_numbers = true)]
    max_out: f64,
    #[command(flatten)]
    server: ServerArgs,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("expected a percentage from 0 to 100")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    daemon::init_logging();
    let hold = args.cordon.then_some(Hold::Cordon).or(args.taint.then_some(Hold::Taint));
    let settings = Settings { hold, max_out_percent: args.max_out, dry_run: args.dry_run };
    args.server.call(async |aggregator| {
        let kubernetes = faultline_kube::connect(args.kubeconfig.as_deref()).await.context("cannot find a cluster")?;
        faultline_kube::run(settings, kubernetes, aggregator, daemon::shutdown_token()?).await;
        Ok(ExitCode::SUCCESS)
    })
}
