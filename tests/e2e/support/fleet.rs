//! A real aggregator with its ClickHouse, and real agents.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use faultline_aggregator::store::{Login, Store};
use faultline_proto::{
    Event, ImportHistoryRequest, ReportRequest, ReportResponse, Time,
    client::{Connection, Credentials},
};
use serde_json::Value;
use tempfile::TempDir;
use tonic::Status;

use super::{Process, block_on, eventually, faultline, get, http_client, json_lines, stdout};

/// Fetched before any test's clock starts.
static ENGINE: LazyLock<String> = LazyLock::new(|| {
    std::env::var("FAULTLINE_ENGINE")
        .unwrap_or_else(|_| stdout(faultline().args(["engine", "fetch"])).trim().to_owned())
});

pub struct Server {
    pub process: Process,
    pub url: String,
    pub dashboard_url: String,
    flags: Vec<String>,
    folder: TempDir,
}

impl Server {
    /// The ClickHouse library that tests run.
    pub fn engine() -> &'static str {
        &ENGINE
    }

    #[track_caller]
    pub fn start(flags: &[&str]) -> Self {
        Self::with_config("", flags)
    }

    #[track_caller]
    pub fn with_config(toml: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("aggregator.toml"), toml).unwrap();
        Self::in_folder(folder, flags)
    }

    /// Serves the folder's `data`, with the settings in its `aggregator.toml`.
    #[track_caller]
    pub fn in_folder(folder: TempDir, flags: &[&str]) -> Self {
        let flags: Vec<String> = flags.iter().map(|flag| (*flag).to_owned()).collect();
        let (process, url, dashboard_url) = serve(folder.path(), "127.0.0.1:0", "127.0.0.1:0", &flags);
        Self { process, url, dashboard_url, flags, folder }
    }

    /// Kills it if it is running, and starts it on the same data and ports.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.kill();
        let address = |url: &str| url.split_once("//").unwrap().1.to_owned();
        self.process = serve(self.folder.path(), &address(&self.url), &address(&self.dashboard_url), &self.flags).0;
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder.path().join("aggregator.toml")
    }

    /// A client command that talks to this aggregator.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = faultline();
        command.args(arguments).env("FAULTLINE_SERVER", &self.url);
        command
    }

    /// What a client command prints with `--json`.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Vec<Value> {
        json_lines(&stdout(self.command(arguments).arg("--json")))
    }

    /// Makes gRPC calls.
    pub fn call<T>(&self, calls: impl AsyncFnOnce(Connection) -> T) -> T {
        block_on(async { calls(Connection::new(&self.url, &Credentials::default()).unwrap()).await })
    }

    /// Sends one batch as an agent would, and waits for its acknowledgement.
    pub fn report(&self, mut batch: ReportRequest) -> Result<ReportResponse, Status> {
        batch.sent_at.get_or_insert_with(Time::now);
        self.call(async |connection| {
            let mut answers = connection.ingest().report(tokio_stream::once(batch)).await?.into_inner();
            answers.message().await?.ok_or_else(|| Status::aborted("no acknowledgement"))
        })
    }

    #[track_caller]
    pub fn import(&self, events: impl IntoIterator<Item = Event>) {
        let request = ImportHistoryRequest { events: events.into_iter().map(Into::into).collect() };
        self.call(async |connection| connection.admin().import_history(request).await).unwrap();
    }

    /// Returns once the alerts and verdicts reflect these history lines.
    pub fn import_lines(&self, lines: impl IntoIterator<Item = impl std::fmt::Display>) {
        stdout(self.command(&["import"]).arg(super::history_file(lines).path()));
    }

    /// A store in the embedded ClickHouse, to write to directly.
    pub fn store(&self, database: &str) -> Store {
        Store::from(self.login(database).client(None).unwrap())
    }

    pub fn login(&self, database: &str) -> Login {
        let (url, password) = (self.engine_file("url"), self.engine_file("password"));
        Login { url, database: database.into(), user: "faultline".into(), password }
    }

    fn engine_file(&self, name: &str) -> String {
        fs::read_to_string(self.data_dir().join("clickhouse").join(name)).unwrap()
    }

    /// Runs SQL on the embedded ClickHouse as its read-only user.
    pub fn sql(&self, query: &str) -> Result<String, String> {
        self.sql_as("reader", "reader-password", query)
    }

    #[track_caller]
    pub fn sql_as_owner(&self, query: &str) -> String {
        self.sql_as("faultline", "password", query).unwrap()
    }

    fn sql_as(&self, user: &str, password_file: &str, query: &str) -> Result<String, String> {
        let read = |name| self.engine_file(name);
        block_on(async {
            let request = http_client().post(read("url") + "/?database=faultline");
            let response =
                request.basic_auth(user, Some(read(password_file))).body(query.to_owned()).send().await.unwrap();
            if response.status().is_success() {
                Ok(response.text().await.unwrap())
            } else {
                Err(response.text().await.unwrap())
            }
        })
    }

    /// The status and body of a page.
    pub fn get(&self, path: &str) -> (u16, String) {
        get(&format!("{}{path}", self.dashboard_url))
    }
}

#[track_caller]
fn serve(folder: &Path, grpc: &str, http: &str, flags: &[String]) -> (Process, String, String) {
    let mut command = faultline();
    command.args(["serve", "--listen", grpc, "--http", http]).args(flags).env("FAULTLINE_ENGINE", Server::engine());
    command.arg("--data-dir").arg(folder.join("data")).arg("--config").arg(folder.join("aggregator.toml"));
    // A port that was just given up can be in another test's use for a moment.
    eventually("the aggregator's ports", || {
        let mut process = Process::spawn(&mut command);
        let line = eventually("the aggregator to start", || {
            let is_final = |line: &&str| {
                line.ends_with('\n') && (line.contains("serving gRPC") || line.starts_with("faultline: "))
            };
            process.output().split_inclusive('\n').find(is_final).map(str::to_owned)
        });
        if line.contains("cannot listen on") {
            process.wait();
            return None;
        }
        assert!(line.contains("serving gRPC"), "{line}");
        let mut urls = line.split_whitespace().filter(|word| word.starts_with("http")).map(str::to_owned);
        Some((process, urls.next().unwrap(), urls.next().unwrap()))
    })
}

/// An agent that watches the folder `logs`, and a journal folder that starts empty.
pub struct Agent {
    pub process: Process,
    command: Command,
    folder: TempDir,
}

impl Agent {
    #[track_caller]
    pub fn start(server_url: &str, node: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let [logs, journal] = ["logs", "journal"].map(|name| folder.path().join(name));
        [&logs, &journal].into_iter().for_each(|path| fs::create_dir(path).unwrap());
        // It would otherwise find the jobs of tests that run beside it.
        let config = folder.path().join("agent.toml");
        fs::write(&config, "host.discover_jobs = false\n").unwrap();
        let mut command = faultline();
        command.env("FAULTLINE_CONFIG", config).args(["agent", "--server", server_url, "--node", node]).args(flags);
        command.arg("--state-dir").arg(folder.path().join("state"));
        command.arg("--watch").arg(logs.join("*")).arg("--journal-dir").arg(journal);
        Self { process: Process::spawn(&mut command), command, folder }
    }

    /// Kills it if it is running, and starts it on the same folders.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
    }

    /// The path of a watched log.
    pub fn log(&self, name: &str) -> PathBuf {
        self.folder.path().join("logs").join(name)
    }

    pub fn journal_dir(&self) -> PathBuf {
        self.folder.path().join("journal")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.path().join("state")
    }
}
