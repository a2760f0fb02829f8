//! Starts the engine, and starts it again whenever it ends or stops answering.

use std::{
    net::{Ipv4Addr, TcpListener},
    path::Path,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use clickhouse::Client;
use faultline_proto::text::clip;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, ChildStdin, Command},
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::{EngineConfig, Program, settings::Folder};
use crate::{store::Store, tasks::Tasks};

const SERVE_FOREVER: &str =
    "SYSTEM START LISTEN HTTP; SELECT sleepEachRow(1) FROM system.numbers SETTINGS max_block_size=1 FORMAT Null";
/// A large store loads its parts before it listens.
const START_TIME: Duration = Duration::from_secs(300);
/// A dying engine holds the folder for a moment, and a chosen port can be taken before it is used.
const START_ATTEMPTS: u32 = 10;
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const FAILED_CHECKS_BEFORE_RESTART: u32 = 3;

/// A supervised ClickHouse on loopback.
pub struct Embedded {
    client: watch::Receiver<Client>,
    tasks: Tasks,
}

struct Launcher {
    program: Program,
    folder: Folder,
    port: u16,
}

struct Process {
    child: Child,
    /// The engine ends when this closes. It is kept apart because waiting for the child would close it.
    _lifeline: Option<ChildStdin>,
    last_words: JoinHandle<String>,
    client: Client,
}

impl Embedded {
    pub async fn start(folder: &Path, config: &EngineConfig) -> anyhow::Result<Self> {
        let folder = Folder::prepare(folder, config.memory_mib)?;
        let launcher = Launcher { program: Program::obtain(config).await?, folder, port: config.port };
        let process = launcher.start().await?;
        let (sender, client) = watch::channel(process.client.clone());
        let tasks = Tasks::default();
        let stopping = tasks.stopping();
        tasks.spawn(async move {
            let mut process = process;
            stopping.run_until_cancelled(launcher.keep_running(&mut process, &sender)).await;
            process.child.kill().await.ok();
        });
        Ok(Self { client, tasks })
    }

    pub fn store(&self) -> Store {
        Store::private(self.client.clone())
    }

    pub async fn stop(&self) {
        self.tasks.stop().await;
    }
}

impl Launcher {
    async fn keep_running(&self, process: &mut Process, sender: &watch::Sender<Client>) {
        loop {
            let reason = process.failure().await;
            tracing::warn!("restarting the embedded ClickHouse: {reason}");
            *process = loop {
                match self.start().await {
                    Ok(process) => break process,
                    Err(error) => tracing::error!("{error:#}"),
                }
                sleep(CHECK_INTERVAL).await;
            };
            sender.send_replace(process.client.clone());
        }
    }

    async fn start(&self) -> anyhow::Result<Process> {
        let mut attempt = 1;
        loop {
            match self.start_once().await {
                Ok(process) => return Ok(process),
                Err(error) if attempt == START_ATTEMPTS || !may_pass(&error) => {
                    let program = self.program.path().display();
                    return Err(error.context(format!("the embedded ClickHouse ({program}) did not start")));
                }
                Err(_) => sleep(Duration::from_millis(100) * attempt).await,
            }
            attempt += 1;
        }
    }

    async fn start_once(&self) -> anyhow::Result<Process> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port))
            .and_then(|listener| Ok(listener.local_addr()?.port()))
            .with_context(|| format!("cannot listen on port {}", self.port))?;
        let login = self.folder.login(port);
        // This path still names the running program after an upgrade has replaced its file.
        let mut child = Command::new("/proc/self/exe")
            .arg0("faultline")
            .args(["engine", "host"])
            .arg(self.program.path())
            .args(["--", "--config-file=config.xml", "--listen_host=127.0.0.1"])
            .arg("--path")
            .arg(self.folder.path().join("data"))
            .args([format!("--http_port={port}"), format!("--query={SERVE_FOREVER}")])
            .current_dir(self.folder.path())
            .env_remove("NOTIFY_SOCKET")
            // Ctrl-C must reach the aggregator alone, which drains before it stops the engine.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let last_words = tokio::spawn(last_line(child.stderr.take()));
        let mut process = Process { _lifeline: child.stdin.take(), child, last_words, client: login.client(None)? };
        let deadline = Instant::now() + START_TIME;
        while !process.answers().await {
            if process.child.try_wait()?.is_some() {
                return Err(anyhow!(process.failure().await));
            }
            if Instant::now() > deadline {
                bail!("it did not answer in {} seconds", START_TIME.as_secs());
            }
            sleep(Duration::from_millis(25)).await;
        }
        self.folder.publish_address(&login);
        Ok(process)
    }
}

/// Codes 76 and 210 are a folder and a port in use.
fn may_pass(error: &anyhow::Error) -> bool {
    let text = format!("{error:#}");
    ["Code: 76.", "Code: 210.", "Address already in use", "SIGKILL"].iter().any(|sign| text.contains(sign))
}

impl Process {
    async fn answers(&self) -> bool {
        let store = Store::from(self.client.clone().with_database("system"));
        store.ping().await.is_ok()
    }

    /// Waits until the engine has ended, ending it if it stops answering, and says why.
    async fn failure(&mut self) -> String {
        let mut failed_checks = 0;
        while failed_checks < FAILED_CHECKS_BEFORE_RESTART {
            if let Ok(status) = tokio::time::timeout(CHECK_INTERVAL, self.child.wait()).await {
                let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
                let last_words = tokio::time::timeout(CHECK_INTERVAL, &mut self.last_words).await;
                return format!("it ended with {status}. {}", last_words.ok().and_then(Result::ok).unwrap_or_default());
            }
            failed_checks = if self.answers().await { 0 } else { failed_checks + 1 };
        }
        self.child.kill().await.ok();
        "it stopped answering".to_owned()
    }
}

async fn last_line(stderr: Option<tokio::process::ChildStderr>) -> String {
    let Some(stderr) = stderr else { return String::new() };
    let (mut lines, mut last) = (BufReader::new(stderr).split(b'\n'), String::new());
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        if !line.trim().is_empty() {
            last = clip(line.trim().trim_start_matches("faultline: "), 500).to_owned();
        }
    }
    last
}
