//! Headless Chromium, driven over WebDriver.

use std::{env, path::PathBuf, process::Command};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{PATIENCE, Process, block_on, http_client};

const FLAGS: [&str; 7] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    session_url: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub const TAB: char = '\u{e004}';
    pub const ENTER: char = '\u{e007}';

    pub fn start() -> Self {
        let profile = TempDir::new().unwrap();
        let mut driver = Process::spawn(Command::new("chromedriver").arg("--port=0"));
        let line = driver.wait_for_line("started successfully on port");
        let port = line.rsplit(' ').next().unwrap().trim_end_matches('.');
        let mut flags = Vec::from(FLAGS.map(str::to_owned));
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium cannot use its sandbox as root.
        flags.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wanted = json!({
            "goog:chromeOptions": { "binary": on_path("chromium"), "args": flags },
            "goog:loggingPrefs": { "browser": "WARNING" },
            "timeouts": { "implicit": PATIENCE.as_millis() as u64 },
        });
        let url = format!("http://127.0.0.1:{port}/session");
        let session = request(Method::POST, &url, json!({ "capabilities": { "alwaysMatch": wanted } })).unwrap();
        Self {
            session_url: format!("{url}/{}", session["sessionId"].as_str().unwrap()),
            _driver: driver,
            _profile: profile,
        }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        request(Method::POST, &format!("{}/{path}", self.session_url), body.clone())
            .unwrap_or_else(|error| panic!("{body}: {error}"))
    }

    #[track_caller]
    fn element(&self, xpath: &str) -> String {
        let found = self.post("element", json!({ "using": "xpath", "value": xpath }));
        format!("element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    pub fn open(&self, url: &str) {
        self.post("url", json!({ "url": url }));
    }

    #[track_caller]
    pub fn click(&self, xpath: &str) {
        self.post(&format!("{}/click", self.element(xpath)), json!({}));
    }

    /// What a person sees in an element, once there is one.
    #[track_caller]
    pub fn text(&self, xpath: &str) -> String {
        let url = format!("{}/{}/text", self.session_url, self.element(xpath));
        request(Method::GET, &url, Value::Null).unwrap().as_str().unwrap().to_owned()
    }

    /// Replaces what a field holds.
    #[track_caller]
    pub fn fill(&self, xpath: &str, text: &str) {
        let field = self.element(xpath);
        self.post(&format!("{field}/clear"), json!({}));
        self.post(&format!("{field}/value"), json!({ "text": text }));
    }

    pub fn press(&self, keys: &[char]) {
        let strokes =
            keys.iter().flat_map(|key| ["keyDown", "keyUp"].map(|stroke| json!({ "type": stroke, "value": key })));
        self.post(
            "actions",
            json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) }] }),
        );
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    pub fn emulate_width(&self, pixels: u32) {
        let screen = json!({ "width": pixels, "height": 800, "deviceScaleFactor": 1, "mobile": true });
        self.post("goog/cdp/execute", json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": screen }));
    }

    /// The console's warnings and errors so far.
    pub fn complaints(&self) -> Vec<String> {
        let log = self.post("se/log", json!({ "type": "browser" }));
        log.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Killing the driver alone would leave the browser running.
        request(Method::DELETE, &self.session_url, Value::Null).ok();
    }
}

fn on_path(program: &str) -> PathBuf {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
        .expect("chromium is on PATH")
}

fn request(method: Method, url: &str, body: Value) -> anyhow::Result<Value> {
    block_on(async {
        let request = http_client().request(method, url);
        let response = if body.is_null() { request } else { request.body(body.to_string()) }.send().await?;
        let (status, text) = (response.status(), response.text().await?);
        anyhow::ensure!(status.is_success(), "{text}");
        Ok(serde_json::from_str::<Value>(&text)?["value"].take())
    })
}
