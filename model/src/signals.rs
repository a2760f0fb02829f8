//! Linux's signals as launchers, shells and schedulers spell them, and whom a death by each one blames.

use faultline_proto::Blame;

/// Each with its number, and how the C library's description of it begins.
const SIGNALS: [(i32, &str, &str); 18] = [
    (1, "SIGHUP", "Hangup"),
    (2, "SIGINT", "Interrupt"),
    (3, "SIGQUIT", "Quit"),
    (4, "SIGILL", "Illegal instruction"),
    (5, "SIGTRAP", "Trace/breakpoint trap"),
    (6, "SIGABRT", "Abort"),
    (7, "SIGBUS", "Bus error"),
    (8, "SIGFPE", "Floating"),
    (9, "SIGKILL", "Killed"),
    (10, "SIGUSR1", "User defined signal 1"),
    (11, "SIGSEGV", "Segmentation fault"),
    (12, "SIGUSR2", "User defined signal 2"),
    (13, "SIGPIPE", "Broken pipe"),
    (14, "SIGALRM", "Alarm clock"),
    (15, "SIGTERM", "Terminated"),
    (24, "SIGXCPU", "CPU time limit exceeded"),
    (25, "SIGXFSZ", "File size limit exceeded"),
    (31, "SIGSYS", "Bad system call"),
];

pub fn name(number: i32) -> Option<&'static str> {
    SIGNALS.iter().find(|signal| signal.0 == number).map(|signal| signal.1)
}

/// Takes `11`, `SIGSEGV` or `Segmentation fault (core dumped)`.
pub fn parse(text: &str) -> Option<&'static str> {
    let is_it = |(number, name, description): &&(i32, &str, &str)| {
        text.parse() == Ok(*number) || text == *name || text.starts_with(description)
    };
    SIGNALS.iter().find(is_it).map(|signal| signal.1)
}

/// The signal behind an exit code, which Python gives as its negative and a shell as 128 more.
pub fn of_exit_code(code: i32) -> Option<&'static str> {
    name(if code < 0 { code.checked_neg()? } else { code - 128 })
}

/// A process brings only these on itself. Anyone can have sent the others.
pub fn blame(signal: &str) -> Blame {
    if matches!(signal, "SIGSEGV" | "SIGFPE" | "SIGABRT") { Blame::Application } else { Blame::Unknown }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_one_name() {
        let names = [parse("11"), parse("SIGSEGV"), parse("Segmentation fault (core dumped)")];
        assert_eq!(names, [Some("SIGSEGV"); 3]);
        assert_eq!([-9, 137, 9, 255, i32::MIN].map(of_exit_code), [Some("SIGKILL"), Some("SIGKILL"), None, None, None]);
    }
}
