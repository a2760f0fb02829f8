//! The fields of a journal entry that say who wrote it.

use faultline_host::owner::Owner;

const OWN_UNITS: [&str; 3] = ["faultline-agent.service", "faultline-aggregator.service", "faultline-helper.service"];
/// These log the commands that they run.
const LAUNCHERS: [&str; 6] = ["systemd", "sudo", "pkexec", "CRON", "CROND", "crond"];
const GPFS_PROGRAMS: &str = "/usr/lpp/mmfs/";
const GPFS_UNIT: &str = "gpfs.service";

/// One entry. A field that it lacks is empty.
#[derive(Default)]
pub struct Fields {
    pub message: Vec<u8>,
    transport: String,
    unit: String,
    invocation: String,
    container: String,
    identifier: String,
    command: String,
    command_line: String,
    program: String,
    cgroup: String,
    pid: String,
    uid: String,
    dumped_cgroup: String,
    dumped_pid: String,
    dumped_uid: String,
}

impl Fields {
    /// Takes one `NAME=value`.
    pub fn set(&mut self, field: &[u8]) {
        let Some(equals) = memchr::memchr(b'=', field) else { return };
        let value = &field[equals + 1..];
        let slot = match &field[..equals] {
            b"MESSAGE" => return value.clone_into(&mut self.message),
            b"_TRANSPORT" => &mut self.transport,
            b"_SYSTEMD_UNIT" => &mut self.unit,
            b"_SYSTEMD_INVOCATION_ID" => &mut self.invocation,
            b"CONTAINER_ID" => &mut self.container,
            b"SYSLOG_IDENTIFIER" => &mut self.identifier,
            b"_COMM" => &mut self.command,
            b"_EXE" => &mut self.program,
            b"_CMDLINE" => &mut self.command_line,
            b"_SYSTEMD_CGROUP" => &mut self.cgroup,
            b"_PID" => &mut self.pid,
            b"_UID" => &mut self.uid,
            b"COREDUMP_CGROUP" => &mut self.dumped_cgroup,
            b"COREDUMP_PID" => &mut self.dumped_pid,
            b"COREDUMP_UID" => &mut self.dumped_uid,
            _ => return,
        };
        *slot = String::from_utf8_lossy(&value[..value.len().min(1024)]).into_owned();
    }

    /// Only journald can set this field, whatever a client calls itself.
    pub fn is_kernel(&self) -> bool {
        self.transport == "kernel"
    }

    /// Whether GPFS's own daemon wrote it. A user can choose the identifier, and even a set-user-id program's name,
    /// and a container's root can choose the path.
    pub fn is_gpfs(&self) -> bool {
        let is_the_hosts = || match Owner::from_cgroup(&self.cgroup) {
            Some(Owner::Unit { name }) => !name.starts_with("user@"),
            owner => owner.is_none(),
        };
        self.uid == "0" && (self.unit == GPFS_UNIT || self.program.starts_with(GPFS_PROGRAMS)) && is_the_hosts()
    }

    /// Whether Faultline wrote it: its log quotes faults. What `faultline run` passes on is the job's.
    pub fn is_own(&self) -> bool {
        let by_name = self.command == "faultline" && self.command_line.split(' ').nth(1) != Some("run");
        !self.is_kernel() && (by_name || OWN_UNITS.contains(&self.unit.as_str()))
    }

    /// Whether it is of a sort that quotes commands, such as a search for a fault's words.
    pub fn quotes_commands(&self) -> bool {
        match self.transport.as_str() {
            "audit" => true,
            "journal" | "syslog" => LAUNCHERS.contains(&self.identifier.as_str()) || self.command == "systemd",
            _ => false,
        }
    }

    /// Whether it reports another process's crash. Any client can set those fields, so the unit must vouch for them.
    pub fn is_core_dump(&self) -> bool {
        self.unit.starts_with("systemd-coredump@") && !self.dumped_pid.is_empty()
    }

    pub fn pid(&self) -> Option<u32> {
        if self.is_core_dump() { &self.dumped_pid } else { &self.pid }.parse().ok()
    }

    pub fn uid(&self) -> Option<u32> {
        if self.is_core_dump() { &self.dumped_uid } else { &self.uid }.parse().ok()
    }

    pub fn cgroup(&self) -> Option<String> {
        let cgroup = if self.is_core_dump() { &self.dumped_cgroup } else { &self.cgroup };
        if !cgroup.is_empty() {
            return Some(cgroup.clone());
        }
        (!self.unit.is_empty() && !self.is_core_dump()).then(|| format!("/system.slice/{}", self.unit))
    }

    /// Names the stream that it belongs to within its boot: the kernel's, GPFS's, or one run of one service.
    pub fn stream(&self) -> String {
        if self.is_kernel() {
            return "kernel".to_owned();
        }
        if self.is_gpfs() {
            return "gpfs".to_owned();
        }
        let names = [&self.invocation, &self.unit, &self.identifier, &self.command];
        let name = names.into_iter().find(|name| !name.is_empty()).map_or("", String::as_str);
        format!("service/{name}/{}", self.container)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(fields: &[&str]) -> Fields {
        let mut entry = Fields::default();
        fields.iter().for_each(|field| entry.set(field.as_bytes()));
        entry
    }

    #[test]
    fn a_client_cannot_pose_as_the_kernel_or_as_another_process() {
        let forged = entry(&["_TRANSPORT=journal", "SYSLOG_IDENTIFIER=kernel", "_PID=7", "COREDUMP_PID=1"]);
        assert_ne!(forged.stream(), entry(&["_TRANSPORT=kernel"]).stream());
        assert_eq!(forged.pid(), Some(7));
    }

    #[test]
    fn only_the_hosts_root_speaks_for_gpfs() {
        let daemon = "_EXE=/usr/lpp/mmfs/bin/mmfsd";
        assert!(entry(&["_UID=0", daemon]).is_gpfs());
        assert!(entry(&["_UID=0", "_EXE=/usr/bin/logger", "_SYSTEMD_UNIT=gpfs.service"]).is_gpfs());
        assert!(!entry(&["_UID=1000", daemon]).is_gpfs());
        assert!(!entry(&["_UID=0", "_EXE=/usr/bin/su", "_COMM=mmfsd", "SYSLOG_IDENTIFIER=mmfs"]).is_gpfs());
        assert!(!entry(&["_UID=0", daemon, &format!("_SYSTEMD_CGROUP=/docker/{}", "ab".repeat(32))]).is_gpfs());
    }

    #[test]
    fn a_launchers_own_line_is_told_from_the_output_of_what_it_ran() {
        assert!(entry(&["_TRANSPORT=journal", "_COMM=systemd"]).quotes_commands());
        assert!(entry(&["_TRANSPORT=syslog", "SYSLOG_IDENTIFIER=sudo"]).quotes_commands());
        assert!(!entry(&["_TRANSPORT=stdout", "SYSLOG_IDENTIFIER=sudo"]).quotes_commands());
    }

    #[test]
    fn the_daemons_are_our_own_and_a_wrapped_job_is_not() {
        assert!(entry(&["_SYSTEMD_UNIT=faultline-aggregator.service"]).is_own());
        assert!(entry(&["_COMM=faultline", "_CMDLINE=/usr/bin/faultline up"]).is_own());
        assert!(!entry(&["_COMM=faultline", "_CMDLINE=/usr/bin/faultline run -- train"]).is_own());
        assert!(!entry(&["_SYSTEMD_UNIT=faultline-trial.service"]).is_own());
    }
}
