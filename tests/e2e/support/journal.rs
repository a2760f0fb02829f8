//! Writes real journal files with systemd-journal-remote.

use std::{
    io::Write,
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use faultline_proto::Time;

const WRITER: &str = "/usr/lib/systemd/systemd-journal-remote";

pub struct Journal {
    writer: Child,
    /// 32 hexadecimal digits. It starts as this machine's, and a test changes it to stage a reboot.
    pub boot_id: String,
    /// How long ago the next entries were written.
    pub age: Duration,
    entries: u64,
}

impl Journal {
    #[track_caller]
    pub fn create(folder: &Path) -> Self {
        let mut command = Command::new(WRITER);
        command.arg("--output").arg(folder.join("system.journal")).arg("-").stdin(Stdio::piped()).stderr(Stdio::null());
        let writer = command.spawn().expect("systemd-journal-remote is needed");
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim().replace('-', "");
        Self { writer, boot_id, age: Duration::ZERO, entries: 0 }
    }

    pub fn kernel(&mut self, message: &str) {
        self.entry(&[
            ("_TRANSPORT", "kernel"),
            ("SYSLOG_IDENTIFIER", "kernel"),
            ("PRIORITY", "3"),
            ("MESSAGE", message),
        ]);
    }

    /// No value may hold a line break.
    pub fn entry(&mut self, fields: &[(&str, &str)]) {
        self.entries += 1;
        let (now, boot_id) = ((Time::now() - self.age).micros(), &self.boot_id);
        let mut text =
            format!("__REALTIME_TIMESTAMP={now}\n__MONOTONIC_TIMESTAMP={}\n_BOOT_ID={boot_id}\n", self.entries);
        text.extend(fields.iter().map(|(name, value)| format!("{name}={value}\n")));
        self.writer.stdin.as_ref().unwrap().write_all((text + "\n").as_bytes()).unwrap();
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.writer.wait().unwrap();
    }
}
