//! A real agent on a made-up host: its own /proc and /sys, and NVML's stand-in.

use std::{
    cell::RefCell,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use faultline_proto::NodeState;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Journal, Process, Server, eventually, faultline, json_lines, stdout};

pub const GPUS: [&str; 2] = ["0000:3b:00.0", "0000:3c:00.0"];
/// For a test that needs no aggregator. Nothing listens on port 1.
pub const NO_SERVER: &str = "http://127.0.0.1:1";

static STAND_IN: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libstand_in_nvml.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/devices/stand_in_nvml.rs");
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    stdout(rustc.args(["--edition=2024", "--crate-type=cdylib", "-Cstrip=symbols", source, "-o"]).arg(&library));
    library
});

pub struct Host {
    pub agent: Option<Process>,
    pub node: &'static str,
    /// More lines for the `[host]` section.
    pub settings: String,
    folder: TempDir,
}

impl Host {
    pub fn bare() -> Self {
        let host = Self { agent: None, node: "n1", settings: String::new(), folder: TempDir::new().unwrap() };
        for name in ["sys/bus/pci/devices", "logs", "journal"] {
            fs::create_dir_all(host.path(name)).unwrap();
        }
        host.write("proc/sys/kernel/osrelease", "6.8.0-test");
        host.write("proc/sys/kernel/random/boot_id", "11111111-1111-1111-1111-111111111111");
        host.write("proc/uptime", "1000.00 0.00");
        // A journal with no entries.
        host.write("journal/idle.journal", "");
        host
    }

    /// Two healthy GPUs, with some old errors.
    pub fn with_nvidia_gpus() -> Self {
        Self::with_nvidia(GPUS.len())
    }

    pub fn with_nvidia(count: usize) -> Self {
        let mut host = Self::bare();
        host.settings = format!("nvml_library = {:?}\n", *STAND_IN);
        host.load_driver("570.86.15");
        host.nvml("count", &count.to_string());
        for index in 0..count {
            host.plug_in(&format!("0000:{:x}:00.0", 0x3b + index), "0x10de", "0x030200", "nvidia");
            let (bus, uuid) = ((0x3b + index).to_string(), format!("GPU-{index}"));
            for (name, text) in [
                ("bus", &*bus),
                ("uuid", &*uuid),
                ("name", "NVIDIA H100"),
                ("serial", "1650000000000"),
                ("vbios", "96.00.74.00.01"),
                ("temperature", "41"),
                ("milliwatts", "70500"),
                ("utilization", "12"),
                ("memory", "80000 100"),
                ("ecc", "9 1"),
                ("pcie_replays", "4"),
                ("field.143", "1"),
                ("field.230", "0"),
            ] {
                host.nvml(&format!("{index}.{name}"), text);
            }
        }
        host
    }

    /// Puts a device with a link of 16 lanes under a port of its own.
    pub fn plug_in(&self, pci: &str, vendor: &str, class: &str, driver: &str) {
        let port = format!("devices/pci0000:00/0000:00:{}.0", &pci[5..7]);
        self.write(&format!("sys/{port}/max_link_width"), "16\n");
        let lanes = [("max_link_width", "16"), ("current_link_width", "16")];
        for (name, text) in [("vendor", vendor), ("class", class), ("config", "a live device")].into_iter().chain(lanes)
        {
            self.write(&format!("sys/{port}/{pci}/{name}"), format!("{text}\n"));
        }
        symlink(format!("../../../{port}/{pci}"), self.path(&slot(pci, ""))).unwrap();
        self.bind(pci, Some(driver));
    }

    pub fn bind(&self, pci: &str, driver: Option<&str>) {
        let link = self.path(&slot(pci, "/driver"));
        match driver {
            Some(driver) => {
                symlink(format!("../../drivers/{driver}"), self.path("draft-link")).unwrap();
                fs::rename(self.path("draft-link"), link).unwrap();
            }
            None => fs::remove_file(link).unwrap(),
        }
    }

    /// Stops the agent, and starts another boot that is this old.
    pub fn reboot(&mut self, boot_id: &str, seconds: u32) {
        self.agent = None;
        self.write("proc/sys/kernel/random/boot_id", boot_id);
        self.write("proc/uptime", format!("{seconds}.00 0.00"));
    }

    /// A real journal, whose entries are of this host's boot.
    pub fn journal(&self) -> Journal {
        let mut journal = Journal::create(&self.path("journal"));
        journal.boot_id = fs::read_to_string(self.path("proc/sys/kernel/random/boot_id")).unwrap().replace('-', "");
        journal
    }

    /// Lets NVML answer this many more polls, and waits until the next one is held up.
    pub fn allow_polls(&self, count: usize) {
        let allowed = fs::read_to_string(self.path("nvml/polls"))
            .map_or(self.nvml_calls("poll") + 1, |text| text.parse().unwrap());
        self.nvml("polls", &(allowed + count).to_string());
        eventually("the polls", || (self.nvml_calls("poll") > allowed + count).then_some(()));
    }

    pub fn load_driver(&self, version: &str) {
        self.nvml("driver", version);
        self.write("sys/module/nvidia/version", version);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// In one step, as the agent may be reading.
    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(self.path("draft"), text).unwrap();
        fs::rename(self.path("draft"), path).unwrap();
    }

    pub fn nvml(&self, name: &str, answer: &str) {
        self.write(&format!("nvml/{name}"), answer);
    }

    pub fn nvml_calls(&self, call: &str) -> usize {
        fs::read_to_string(self.path("nvml/calls")).unwrap_or_default().lines().filter(|line| *line == call).count()
    }

    /// Waits until whatever was changed has been polled and acted on.
    pub fn await_polls(&self) {
        let before = self.nvml_calls("poll");
        eventually("three more polls", || (self.nvml_calls("poll") >= before + 3).then_some(()));
    }

    /// Writes the agent's settings, and gives its arguments.
    pub fn agent_arguments(&self, server_url: &str) -> [String; 3] {
        let at = |name| format!("{:?}", self.path(name));
        let deadline = if self.settings.contains("poll_deadline") { "" } else { "poll_deadline_seconds = 60" };
        let sys = if self.settings.contains("sys_root") { String::new() } else { format!("sys_root = {}", at("sys")) };
        let settings = format!(
            "servers = [{server_url:?}]\nnode = {:?}\nheartbeat_seconds = 1\nstate_dir = {}\nwatch = [{}]\n\
             journal_dir = {}\n[host]\nproc_root = {}\nhelper_socket = {}\npod_log_dir = {}\n{sys}\n{deadline}\n\
             poll_interval_seconds = 0.1\njob_scan_interval_seconds = 0.05\n{}",
            self.node,
            at("state"),
            at("logs/*"),
            at("journal"),
            at("proc"),
            at("helper/helper.sock"),
            at("log/pods"),
            self.settings,
        );
        self.write("agent.toml", settings);
        ["agent".into(), "--config".into(), self.path("agent.toml").display().to_string()]
    }

    /// Kills the agent if there is one, and waits until a new one has looked at the GPUs.
    pub fn start(&mut self, server_url: &str) {
        let mut command = faultline();
        self.start_with(command.args(self.agent_arguments(server_url)));
    }

    pub fn start_with(&mut self, command: &mut Command) {
        self.agent = None;
        let _ = fs::remove_file(self.path("state/status.json"));
        self.agent = Some(Process::spawn(command.env("STAND_IN_NVML", self.path("nvml"))));
        self.await_state("the first poll", |state| {
            ["nvml", "rocm", "helper", "journal"]
                .iter()
                .all(|name| state.sources.iter().any(|source| source.name == *name))
        });
    }

    #[track_caller]
    pub fn await_state(&self, what: &str, holds: impl Fn(&NodeState) -> bool) -> NodeState {
        let state = || faultline_agent::local::status(&self.path("state")).ok().map(|status| status.state);
        eventually(what, || state().filter(&holds))
    }

    #[track_caller]
    pub fn await_source(&self, name: &str, state: &str, reason: &str) -> NodeState {
        self.await_state(&format!("{name} to be {state}: {reason}"), |node| {
            let mut sources = node.sources.iter();
            sources
                .any(|source| source.name == name && source.state().name() == state && source.reason.contains(reason))
        })
    }

    /// A command that finds this host's agent.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = faultline();
        command.args(arguments).env("FAULTLINE_STATE_DIR", self.path("state"));
        command
    }

    pub fn check(&self) -> (i32, String) {
        let output = self.command(&["check"]).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap().trim_end().to_owned())
    }

    #[track_caller]
    pub fn await_check(&self, code: i32) -> String {
        eventually(&format!("check to exit {code}"), || Some(self.check()).filter(|(exit, _)| *exit == code)).1
    }

    #[track_caller]
    pub fn await_answer(&self, code: i32, line: &str) {
        let last = RefCell::new(None);
        let _on_failure = Explain(&last);
        eventually(&format!("check to say {line}"), || {
            let answer = self.check();
            last.replace(Some(answer.clone()));
            (answer.0 == code && answer.1 == line).then_some(())
        });
    }

    pub fn doctor(&self) -> (i32, Vec<Value>) {
        let output = self.command(&["doctor", "--json"]).output().unwrap();
        (output.status.code().unwrap(), json_lines(&String::from_utf8(output.stdout).unwrap()))
    }
}

struct Explain<'a>(&'a RefCell<Option<(i32, String)>>);

impl Drop for Explain<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("check last said {:?}", self.0.borrow());
        }
    }
}

/// A file of the device at this address.
pub fn slot(pci: &str, file: &str) -> String {
    format!("sys/bus/pci/devices/{pci}{file}")
}

/// The stored fault with this value under this key.
#[track_caller]
pub fn await_fault(server: &Server, key: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    eventually(&format!("a fault whose {key} is {value}"), || {
        server.json(&["faults"]).into_iter().find(|fault| fault.pointer(&format!("/{key}")) == Some(&value))
    })
}

/// One value of every stored fault, sorted.
pub fn stored(server: &Server, key: &str) -> Vec<String> {
    let text = |fault: &Value| match fault.pointer(&format!("/{key}")) {
        Some(Value::String(text)) => text.clone(),
        other => other.map(Value::to_string).unwrap_or_default(),
    };
    let mut values: Vec<_> = server.json(&["faults"]).iter().map(text).collect();
    values.sort();
    values
}

/// The value of one label of each firing alert with this name, sorted.
pub fn firing(server: &Server, name: &str, label: &str) -> Vec<String> {
    let alerts = server.json(&["alerts"]);
    let open = alerts.iter().filter(|alert| alert["name"] == name && alert["status"] == "firing");
    let mut values = Vec::from_iter(open.map(|alert| alert["labels"][label].as_str().unwrap_or_default().to_owned()));
    values.sort();
    values
}

#[track_caller]
pub fn await_status(server: &Server, node: &str, status: &str) -> Value {
    eventually(&format!("{node} to be {status}"), || {
        server.json(&["nodes"]).into_iter().find(|row| row["node"] == node && row["status"] == status)
    })
}
