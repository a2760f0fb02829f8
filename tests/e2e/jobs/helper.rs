//! The privileged helper, as it is deployed: a user of its own with four capabilities, beside an agent with none.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown, lchown, symlink},
    path::PathBuf,
    process::Command,
};

use super::{CRASH, STEP, process_of};
use crate::{
    devices::host::{Host, NO_SERVER, await_fault, stored},
    support::{Process, Proxy, Server, append, error_line, faultline},
};

const AGENT: u32 = 61001;
const HELPER: u32 = 61002;
const OWNER: u32 = 61003;
const STRANGER: u32 = 61004;
const CAPABILITIES: &str = "+dac_read_search,+sys_ptrace,+setuid,+setgid";

fn host() -> Host {
    let host = Host::bare();
    fs::set_permissions(host.path(""), Permissions::from_mode(0o755)).unwrap();
    // The build folder may be closed to other users.
    let (built, shared) = (env!("CARGO_BIN_EXE_faultline"), host.path("faultline"));
    if fs::hard_link(built, &shared).is_err() {
        assert!(Command::new("cp").arg(built).arg(shared).status().unwrap().success());
    }
    for (name, uid) in [("state", AGENT), ("helper", HELPER)] {
        fs::create_dir(host.path(name)).unwrap();
        chown(host.path(name), Some(uid), Some(uid)).unwrap();
    }
    host
}

fn as_user(host: &Host, uid: u32, capabilities: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args([format!("--reuid={uid}"), format!("--regid={uid}"), "--clear-groups".into()]);
    command.args([format!("--inh-caps={capabilities}"), format!("--ambient-caps={capabilities}")]);
    command.arg(host.path("faultline"));
    command
}

/// The aggregator lets in this test's user, whose proxy it is, and not the agent's.
fn start_agent(host: &mut Host, server: &Server) -> Proxy {
    let (proxy, mut command) = (Proxy::start(&server.url), as_user(host, AGENT, "-all"));
    host.start_with(command.args(host.agent_arguments(&proxy.url)));
    proxy
}

fn start_helper(host: &Host, allowed: u32) -> Process {
    let [_, flag, file] = host.agent_arguments(NO_SERVER);
    let mut command = as_user(host, HELPER, CAPABILITIES);
    let mut helper = Process::spawn(command.args(["helper", "--allow-user", &allowed.to_string(), &flag, &file]));
    helper.wait_for_line("listening");
    helper
}

fn private_file(host: &Host, name: &str, uid: u32, text: &str) -> PathBuf {
    host.write("private", text);
    fs::set_permissions(host.path("private"), Permissions::from_mode(0o600)).unwrap();
    chown(host.path("private"), Some(uid), Some(uid)).unwrap();
    fs::create_dir_all(host.path(name).parent().unwrap()).unwrap();
    fs::rename(host.path("private"), host.path(name)).unwrap();
    host.path(name)
}

fn await_denials(host: &Host, count: u64) {
    host.await_state("denials", |state| state.losses.get("logs_denied") == Some(&count));
}

#[test]
#[ignore = "needs root"]
fn private_logs_are_read_as_their_user_and_no_link_leads_further() {
    let server = Server::start(&[]);
    let mut host = host();
    let _helper = start_helper(&host, AGENT);
    let _proxy = start_agent(&mut host, &server);
    host.await_source("helper", "active", "");

    let secret =
        private_file(&host, "elsewhere/secret", STRANGER, "RuntimeError: CUDA error: device-side assert triggered\n");
    symlink(&secret, host.path("link")).unwrap();
    lchown(host.path("link"), Some(OWNER), Some(OWNER)).unwrap();
    fs::rename(host.path("link"), host.path("logs/slurm-1.out")).unwrap();
    await_denials(&host, 1);
    let inherited = private_file(&host, "elsewhere/inherited", STRANGER, "RuntimeError: CUDA error: out of memory\n");
    process_of(OWNER, &host, 10, STEP, &[], Some(&inherited));
    await_denials(&host, 2);

    let log = private_file(&host, "home/job.err", OWNER, "");
    chown(host.path("home"), Some(OWNER), Some(OWNER)).unwrap();
    fs::set_permissions(host.path("home"), Permissions::from_mode(0o700)).unwrap();
    process_of(OWNER, &host, 11, STEP, &[], Some(&log));
    append(&log, CRASH);
    await_fault(&server, "job/id", "81234");
    private_file(&host, "logs/slurm-2.out", OWNER, CRASH);
    await_fault(&server, "job/id", "2");
    assert_eq!(stored(&server, "kind"), ["illegal_address"; 2]);
}

#[test]
#[ignore = "needs root"]
fn with_no_helper_of_its_own_the_agent_reads_what_it_can_and_counts_the_rest() {
    let server = Server::start(&[]);
    let mut host = host();
    let _proxy = start_agent(&mut host, &server);
    host.await_source("helper", "absent", "private logs are not read");
    private_file(&host, "logs/slurm-1.out", OWNER, CRASH);
    await_denials(&host, 1);
    append(&host.path("logs/slurm-2.out"), CRASH);
    await_fault(&server, "job/id", "2");

    let _helper = start_helper(&host, STRANGER);
    host.await_source("helper", "failed", "not user 61001");
    assert_eq!(stored(&server, "job/id"), ["2"]);
    let mut clear = as_user(&host, STRANGER, "-all");
    assert!(error_line(clear.args(["check", "--clear", "--state-dir"]).arg(host.path("state"))).contains("only root"));
}

#[test]
fn the_helper_names_a_user_that_does_not_exist() {
    let line = error_line(faultline().args(["helper", "--allow-user", "no-such-user"]));
    assert!(line.contains("no user is named \"no-such-user\""), "{line}");
}
