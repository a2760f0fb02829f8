//! `faultline serve`.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use faultline_aggregator::{Aggregator, Config, notify::ReceiverConfig};
use tokio::signal::unix::Signal;
use tokio_util::sync::CancellationToken;

use crate::{
    config::{self, AccessArgs, AtStart},
    daemon, output,
};

/// The settings that [`Aggregator::reload`] applies.
pub const RELOADABLE: &[&str] = &["access", "receiver"];

const EXAMPLES: &str = "Examples:
  faultline serve --webhook https://hooks.example.com/gpu
  faultline serve --clickhouse https://db.example.com:8443 --clickhouse-user faultline";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    common: CommonArgs,
    /// A TOML file of settings. SIGHUP reloads its receivers and credentials
    #[arg(long, env = "FAULTLINE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the settings and the files that they name, and exit
    #[arg(long)]
    check_config: bool,
    /// A ClickHouse server's HTTP address, in place of the embedded one
    #[arg(long, env = "FAULTLINE_CLICKHOUSE", hide_env_values = true, value_name = "URL")]
    clickhouse: Option<String>,
    /// The database on that server [default: faultline]
    #[arg(long, env = "FAULTLINE_CLICKHOUSE_DATABASE", value_name = "NAME")]
    clickhouse_database: Option<String>,
    /// The user on that server [default: default]
    #[arg(long, env = "FAULTLINE_CLICKHOUSE_USER", value_name = "NAME")]
    clickhouse_user: Option<String>,
    /// A file with that user's password, in place of FAULTLINE_CLICKHOUSE_PASSWORD
    #[arg(long, env = "FAULTLINE_CLICKHOUSE_PASSWORD_FILE", value_name = "FILE")]
    clickhouse_password_file: Option<PathBuf>,
    /// The dashboard's address as people reach it, for the links in messages
    #[arg(long, env = "FAULTLINE_EXTERNAL_URL", value_name = "URL")]
    external_url: Option<String>,
    #[command(flatten)]
    access: AccessArgs,
}

/// The flags that `up` takes too.
#[derive(clap::Args)]
pub struct CommonArgs {
    /// Where data is kept [default: ~/.local/share/faultline]
    #[arg(long, env = "FAULTLINE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The gRPC address [default: 127.0.0.1:7440]
    #[arg(long, env = "FAULTLINE_LISTEN", value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// The address of the dashboard and /metrics [default: 127.0.0.1:7441]
    #[arg(long, env = "FAULTLINE_HTTP", value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,
    /// Send alerts here, as well as to the file's receivers. Repeatable
    #[arg(long, env = "FAULTLINE_WEBHOOK", hide_env_values = true, value_name = "URL")]
    webhook: Vec<String>,
    /// Test this label as a version too, as image and batch are. Repeatable
    #[arg(long, env = "FAULTLINE_TEST_LABEL", value_name = "KEY", value_delimiter = ',')]
    test_label: Vec<String>,
    /// The libchdb.so or `clickhouse` binary to run as the embedded ClickHouse
    #[arg(long, env = "FAULTLINE_ENGINE", value_name = "FILE")]
    engine: Option<PathBuf>,
    /// Fail if no engine is installed, rather than fetch one
    #[arg(long, env = "FAULTLINE_NO_DOWNLOAD", value_parser = clap::builder::FalseyValueParser::new())]
    no_download: bool,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.replacen("localhost:", "127.0.0.1:", 1)
        .parse()
        .map_err(|_| "expected an IP address and a port, as in 127.0.0.1:7440")
}

impl CommonArgs {
    pub fn apply(&self, config: &mut Config) {
        config.data_dir = self.data_dir.clone().or(config.data_dir.take());
        config.listen = self.listen.unwrap_or(config.listen);
        config.http = self.http.unwrap_or(config.http);
        config.receivers.extend(self.webhook.iter().map(|url| ReceiverConfig::webhook(url)));
        config.test_labels.extend(self.test_label.iter().cloned());
        config.engine.path = self.engine.clone().or(config.engine.path.take());
        config.engine.download &= !self.no_download;
    }
}

impl Args {
    fn load(&self) -> anyhow::Result<Config> {
        let mut config: Config = config::load(self.config.as_deref())?;
        self.common.apply(&mut config);
        self.access.apply(&mut config.access);
        config.external_url = self.external_url.clone().or(config.external_url);
        let clickhouse = &mut config.clickhouse;
        clickhouse.url = self.clickhouse.clone().or(clickhouse.url.take());
        clickhouse.database = self.clickhouse_database.as_ref().unwrap_or(&clickhouse.database).clone();
        clickhouse.user = self.clickhouse_user.as_ref().unwrap_or(&clickhouse.user).clone();
        clickhouse.password_file = self.clickhouse_password_file.clone().or(clickhouse.password_file.take());
        Ok(config)
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.load()?;
    if args.check_config {
        config.check()?;
        output::line("The configuration is valid.")?;
        return Ok(ExitCode::SUCCESS);
    }
    let at_start = AtStart::read(args.config.as_deref(), RELOADABLE)?;
    run_daemon(async |shutdown| {
        let reloads = daemon::reload_requests()?;
        let start = Aggregator::start(&config, shutdown.clone());
        let Some(aggregator) = shutdown.run_until_cancelled(start).await.transpose()? else {
            return Ok(());
        };
        daemon::announce_ready(aggregator.progress());
        shutdown.run_until_cancelled(reload_on_request(&args, &at_start, &aggregator, reloads)).await;
        aggregator.stop().await
    })
}

/// Runs a daemon that stops when its token is cancelled.
pub fn run_daemon(daemon: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>) -> anyhow::Result<ExitCode> {
    daemon::init_logging();
    daemon::raise_open_file_limit();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async { daemon(daemon::shutdown_token()?).await });
    // Work that outlasted the drain must not hold up the exit.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn reload_on_request(args: &Args, at_start: &AtStart<'_>, aggregator: &Aggregator, mut requests: Signal) {
    while requests.recv().await.is_some() {
        daemon::reload(at_start, async { aggregator.reload(&args.load()?) }).await;
    }
}
