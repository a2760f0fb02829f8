//! Starts and watches real processes. Everything listens on loopback, on a port of the system's choosing.

mod fleet;
mod journal;
mod process;
mod proxy;
mod records;
mod webhook;

use std::{
    fs::OpenOptions,
    io::Write,
    path::Path,
    process::Command,
    sync::LazyLock,
    time::{Duration, Instant},
};

pub use fleet::{Agent, Server};
pub use journal::Journal;
pub use process::Process;
pub use proxy::{Link, Proxy};
pub use records::{fault, history_file, node_state};
use serde_json::Value;
pub use webhook::{Answer, RETRY_AFTER_SECONDS, SECRET, Webhook};

/// Long enough for a loaded machine. A passing test never waits for it, and a shorter one makes a failure show sooner.
pub static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(std::env::var("TEST_PATIENCE_SECONDS").map_or(90, |seconds| seconds.parse().unwrap()))
});
const POLL: Duration = Duration::from_millis(50);

/// The binary under test, free of the caller's settings.
pub fn faultline() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_faultline"));
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if (text.starts_with("FAULTLINE_") && text != "FAULTLINE_ENGINE") || text == "NOTIFY_SOCKET" {
            command.env_remove(name);
        }
    }
    command
}

/// A command's standard output. It must succeed.
#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?} ended with {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The one line with which a command fails.
#[track_caller]
pub fn error_line(command: &mut Command) -> String {
    let mut process = Process::spawn(command);
    assert_eq!(process.wait().code(), Some(2), "{}", process.output());
    let output = process.output();
    assert_eq!(output.lines().count(), 1, "{output}");
    output
}

#[track_caller]
pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

/// Waits until `check` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + *PATIENCE;
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(POLL);
    }
}

/// Runs a gRPC or HTTP call on the runtime that all tests share.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
        faultline_aggregator::crypto::provider();
        tokio::runtime::Runtime::new().unwrap()
    });
    RUNTIME.block_on(future)
}

/// An HTTP client that ignores the caller's proxy.
pub fn http_client() -> reqwest::Client {
    faultline_aggregator::crypto::provider();
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// The status and body of a page.
pub fn get(url: &str) -> (u16, String) {
    block_on(async {
        let response = http_client().get(url).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    })
}

pub fn append(path: &Path, text: &str) {
    OpenOptions::new().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}
