//! `faultline engine`.

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use faultline_aggregator::embedded::{self, Embedded, EngineConfig};

use crate::{daemon, output};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  faultline engine fetch")]
pub struct Args {
    #[command(subcommand)]
    task: Task,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Print the path of the pinned library, fetching it into the user's cache if need be
    Fetch,
    /// Run the embedded ClickHouse alone, to query a backup or to share it between aggregators
    Run {
        /// The aggregator's data folder
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
        /// Its HTTP port on loopback, which is written to DIR/clickhouse/url [default: a free one]
        #[arg(long)]
        port: Option<u16>,
        /// The libchdb.so or `clickhouse` binary to run
        #[arg(long, env = "FAULTLINE_ENGINE", value_name = "FILE")]
        engine: Option<PathBuf>,
    },
    /// Be ClickHouse, until standard input closes
    #[command(hide = true)]
    Host {
        program: PathBuf,
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.task {
        Task::Host { program, arguments } => embedded::host::run(&program, arguments)?,
        Task::Fetch => output::line(logged(embedded::fetch())?.display())?,
        Task::Run { data_dir, port, engine } => logged(async {
            let shutdown = daemon::shutdown_token()?;
            let config = EngineConfig { path: engine, port: port.unwrap_or_default(), ..Default::default() };
            let folder = data_dir.join("clickhouse");
            if let Some(engine) = shutdown.run_until_cancelled(Embedded::start(&folder, &config)).await.transpose()? {
                tracing::info!("ClickHouse is up; its address and passwords are in {}", folder.display());
                shutdown.cancelled().await;
                engine.stop().await;
            }
            Ok(())
        })?,
    }
    Ok(ExitCode::SUCCESS)
}

fn logged<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    daemon::init_logging();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
