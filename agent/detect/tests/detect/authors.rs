//! Only the kernel's own lines speak for a node, whatever a user writes to syslog.

use faultline_detect::Found;
use faultline_proto::{Action, Source};

use crate::{found, only, scan};

const LOST: &str = "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.";

#[test]
fn the_kernels_lines_are_known_in_every_form() {
    for prefix in [
        "",
        "[   12.000000] ",
        "2026-03-01T10:00:00,000001+00:00 ",
        "Mar  1 10:00:00 n1 kernel: [   12.000000] ",
        "Mar  1 10:00:00 n1 kern.warn kernel: ",
        "2026-03-01T10:00:00.000001+00:00 n1 kernel: ",
        "<4>1 2026-03-01T10:00:00Z n1 kernel - - - ",
        "kern  :warn  : [   12.000000] ",
        "n01: [   12.000000] ",
    ] {
        assert_eq!(only(format!("{prefix}{LOST}")).source(), Source::Kernel, "{prefix}");
    }
}

#[test]
fn a_users_line_is_never_the_kernels() {
    let long_entry = format!("Mar  1 10:00:00 n1 alice[42]: a\n{0:30}b\n{0:30}Mar  1 10:00:00 n1 kernel: ", "");
    for prefix in [
        "Mar  1 10:00:00 n1 alice[42]: ",
        "Mar  1 10:00:00 n1 alice: ",
        "Mar  1 10:00:00 n1 ",
        "Mar  1 10:00:00 n1 a b (c): ",
        "Mar  1 10:00:00 n1 kernel[42]: ",
        "Mar  1 10:00:00 n1 alice[42]: kernel: ",
        "Mar  1 10:00:00 n1 alice[42]: 3,9,95,-;",
        "Mar  1 10:00:00 n1 alice[42]: x#012Mar  1 10:00:00 n2 kernel: ",
        "2026-03-01T10:00:00.000001+00:00 n1 alice: ",
        "<13>1 2026-03-01T10:00:00Z n1 kernel - - - ",
        &long_entry,
    ] {
        assert_eq!(only(format!("{prefix}{LOST}")).source(), Source::Journal, "{prefix}");
    }
    let entry =
        |transport| format!(r#"{{"_TRANSPORT":"{transport}","SYSLOG_IDENTIFIER":"kernel","MESSAGE":"{LOST}"}}"#);
    assert_eq!(only(entry("kernel")).source(), Source::Kernel);
    assert_eq!(only(entry("syslog")).source(), Source::Journal);
    assert_eq!(only(format!("Mar  1 10:00:00 n1 alice[42]: {}", entry("kernel"))).source(), Source::Journal);
    assert_eq!(only(format!("[rank3]: {LOST}")).source(), Source::Job);
}

#[test]
fn a_users_line_changes_no_fault_of_the_kernels_and_loads_no_driver() {
    let line = |tag: &str, text: &str| format!("Mar  1 10:00:00 n1 {tag}: {text}\n");
    let reboot =
        "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)";
    let faults = scan(line("kernel", "NVRM: Xid (PCI:0000:3b:00): 31, pid=7, x") + &line("alice", reboot));
    assert_eq!((faults[0].source(), faults[0].action()), (Source::Kernel, Action::RestartJob));

    let load = "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.86.15  Release Build";
    assert!(matches!(found(line("kernel", load).as_bytes()).unwrap()[..], [Found::Driver(_)]));
    assert_eq!(found(line("alice[42]", load).as_bytes()).unwrap(), []);
}
