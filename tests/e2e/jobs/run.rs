//! `faultline run`.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, Stdio},
};

use nix::sys::signal::{Signal, killpg};

use super::CRASH;
use crate::{
    devices::host::{Host, await_fault, stored},
    support::{Process, Server, eventually},
};

fn run(host: &Host, script: &str) -> Command {
    let mut command = host.command(&["run", "--", "sh", "-c", script]);
    command.env("CRASH", CRASH).current_dir(host.path(""));
    command
}

#[test]
fn input_output_and_status_pass_through() {
    let host = Host::bare();
    let bytes: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
    host.write("input", &bytes);
    let output = run(&host, r"cat; printf 'a\r\377' >&2; exit 7")
        .stdin(File::open(host.path("input")).unwrap())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(7), &b"a\r\xff"[..]));
    assert!(output.stdout == bytes);
    assert_eq!(run(&host, "kill -SEGV $$").status().unwrap().signal(), Some(Signal::SIGSEGV as i32));
    assert_eq!(host.command(&["run", "--", "no-such-command"]).output().unwrap().status.code(), Some(127));
}

#[test]
fn streams_that_share_a_file_keep_their_order() {
    let mut job =
        Process::spawn(run(&Host::bare(), "for n in $(seq 200); do echo o$n; echo e$n >&2; done").current_dir("/"));
    job.wait();
    assert_eq!(job.output(), (1..=200).map(|n| format!("o{n}\ne{n}\n")).collect::<String>());
}

#[test]
fn a_terminal_stays_a_terminal() {
    let host = Host::bare();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = run(&host, "test -t 1 && echo terminal");
    assert!(command.stdout(terminal.slave).status().unwrap().success());
    let mut shown = [0; 10];
    File::from(terminal.master).read_exact(&mut shown).unwrap();
    assert_eq!(&shown, b"terminal\r\n");
}

#[test]
fn a_closed_pipe_reaches_the_command() {
    let host = Host::bare();
    let mut job = run(&host, "exec yes").stdout(Stdio::piped()).spawn().unwrap();
    drop(job.stdout.take());
    assert_eq!(job.wait().unwrap().signal(), Some(Signal::SIGPIPE as i32));
}

#[test]
fn output_lost_to_a_full_disk_is_not_a_success() {
    let host = Host::bare();
    let output = run(&host, "echo result").stdout(File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("output was lost: No space left"));
}

#[test]
fn what_is_left_in_the_background_neither_holds_the_exit_nor_loses_its_output() {
    let host = Host::bare();
    let mut command = run(&host, "exec 3<&0; (read -r line <&3; echo \"$line\") &");
    let mut job = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = job.stdin.take().unwrap();
    assert!(job.wait().unwrap().success());
    input.write_all(b"late\n").unwrap();
    assert_eq!(std::io::read_to_string(job.stdout.unwrap()).unwrap(), "late\n");
}

#[test]
fn each_signal_arrives_once_whether_it_is_for_the_wrapper_or_the_whole_group() {
    let host = Host::bare();
    let script = "exec 2>&-; trap 'echo usr2' USR2; trap 'echo usr1' USR1; trap 'exit 9' TERM; echo ready
                  while :; do (trap '' USR2; exec sleep 0.02) & wait $!; done";
    let mut job = Process::spawn(run(&host, script).process_group(0));
    job.wait_for_line("ready");
    job.signal(Signal::SIGUSR1);
    job.wait_for_line("usr1");
    killpg(job.pid(), Signal::SIGUSR2).unwrap();
    job.wait_for_line("usr2");
    assert_eq!(job.terminate().code(), Some(9));
    assert_eq!(job.output(), "ready\nusr1\nusr2\n");
}

#[test]
fn killing_the_wrapper_kills_the_command() {
    let host = Host::bare();
    let mut job = Process::spawn(&mut run(&host, "echo pid $$; exec sleep 600"));
    let status = format!("/proc/{}/status", &job.wait_for_line("pid")[4..]);
    job.kill();
    eventually("the command to die", || {
        fs::read_to_string(&status).map_or(true, |text| text.contains("zombie")).then_some(())
    });
}

#[test]
fn with_no_agent_faults_are_only_printed() {
    let host = Host::bare();
    let output = run(&host, "printf %s \"$CRASH\" >&2; exit 1").output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(errors.starts_with(&format!("{CRASH}faultline: illegal_address")), "{errors}");
    assert_eq!(errors.lines().count(), 2, "{errors}");
    let quiet = host.command(&["run", "--quiet", "--", "printf", "%s", CRASH]).output().unwrap();
    assert_eq!((&*quiet.stdout, &*quiet.stderr), (CRASH.as_bytes(), &b""[..]));
}

#[test]
fn the_agent_takes_faults_unless_it_reads_the_output_itself() {
    let server = Server::start(&[]);
    let mut host = Host::bare();
    host.start(&server.url);
    let watched = File::create(host.path("logs/slurm-9.out")).unwrap();
    run(&host, "printf %s \"$CRASH\" >&2").stderr(watched).status().unwrap();
    await_fault(&server, "job/id", "9");
    assert_eq!(fs::read_to_string(host.path("logs/slurm-9.out")).unwrap(), CRASH);

    let output =
        run(&host, "echo 'RuntimeError: CUDA error: out of memory'").env("SLURM_JOB_ID", "666").output().unwrap();
    let fault = await_fault(&server, "kind", "out_of_memory");
    assert_eq!([&fault["source"], &fault["node"], &fault["job"]["name"]], ["job", "n1", "sh"]);
    let id = fault["job"]["id"].as_str().unwrap();
    assert!(id.starts_with("run-") && String::from_utf8_lossy(&output.stderr).contains(&format!("faultline job {id}")));
    assert_eq!(stored(&server, "kind"), ["illegal_address", "out_of_memory"]);
}

#[test]
fn a_crash_that_is_copied_to_a_watched_file_counts_once_and_one_that_is_not_is_kept() {
    let server = Server::start(&[]);
    let mut host = Host::bare();
    host.start(&server.url);
    let pipelines = [
        ("an illegal memory access was encountered", "| tee logs/a.out"),
        ("device-side assert triggered", "2>&1 | cat | tee unwatched logs/b.out"),
        ("out of memory", "| tee unwatched"),
        ("an illegal instruction was encountered", "| grep -c loss > logs/c.out"),
    ];
    for (error, pipeline) in pipelines {
        let script = format!("\"$0\" run -- echo 'RuntimeError: CUDA error: {error}' {pipeline}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_faultline")]).current_dir(host.path(""));
        shell.env("FAULTLINE_STATE_DIR", host.path("state")).output().unwrap();
    }
    let kinds = ["device_assert", "illegal_address", "illegal_instruction", "out_of_memory"];
    kinds.iter().for_each(|kind| drop(await_fault(&server, "kind", *kind)));
    assert_eq!(stored(&server, "kind"), kinds);
}
