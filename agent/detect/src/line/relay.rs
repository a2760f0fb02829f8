//! What tools put before the lines that they gather: grep the file, and pdsh, clush and talosctl the host.

use super::{
    cursor::Cursor,
    header::{Author, Header, is_name},
    stamp::Stamp,
};

const LOG_ENDINGS: [&str; 8] = ["log", "out", "err", "txt", "json", "jsonl", "stdout", "stderr"];
const LOG_NAMES: [&str; 6] = ["messages", "syslog", "dmesg", "stdout", "stderr", "log"];
/// With a number after it, each of these is a device, a program or a counter, and no host.
const NO_HOSTS: [&str; 36] = [
    "python",
    "pid",
    "tid",
    "rank",
    "step",
    "epoch",
    "iter",
    "iteration",
    "batch",
    "layer",
    "task",
    "thread",
    "process",
    "job",
    "test",
    "line",
    "error",
    "fold",
    "trial",
    "run",
    "stage",
    "cuda",
    "gfx",
    "nvme",
    "nvidia",
    "nvidia-nvswitch",
    "dm",
    "md",
    "loop",
    "nbd",
    "eth",
    "ib",
    "bond",
    "card",
    "sr",
    "slurmstepd",
];
/// Starts of lines that follow nothing but a relay's prefix.
const RELAYED: [&str; 6] = ["[rank", "NVRM: ", "amdgpu ", "kern:", "Traceback (", "nvidia-nvswitch"];

pub fn read<'a>(header: &mut Header<'a>, cursor: &mut Cursor<'a>) {
    if header.author != Author::Unknown || !cursor.peek().is_some_and(|byte| is_name(byte) || byte == b'/') {
        return;
    }
    if let Some(file) = cursor.attempt(file) {
        header.file = xxhash_rust::xxh3::xxh3_64(file.as_bytes());
        header.add_to_writer(file);
    }
    if let Some(host) = cursor.attempt(host) {
        header.set_host(host);
        header.add_to_writer(host);
    }
}

/// `file:` or `file:12:`, and `file-12-` before a line of context.
fn file<'a>(cursor: &mut Cursor<'a>) -> Option<&'a str> {
    let start = cursor.0;
    let path = cursor.take_while(|byte| is_name(byte) || byte == b'/');
    if cursor.peek() == Some(b':') && is_log(path) {
        cursor.skip(":");
        let mut ahead = *cursor;
        if ahead.number().is_some() && ahead.skip(":") {
            // NCCL's `host:pid:tid [gpu]`.
            let mut nccl = ahead;
            (nccl.number().is_none() || !nccl.skip(" [")).then_some(())?;
            *cursor = ahead;
        }
        // `a.out: message` is a program that names itself, where srun pads its label and Python indents.
        let is_a_program = matches!(cursor.0.as_bytes(), [b' ', next, ..] if *next != b' ' && !next.is_ascii_digit());
        return (!is_a_program).then_some(path);
    }
    let end =
        memchr::memchr_iter(b'-', path.as_bytes()).find(|end| path[..*end].contains('.') && is_log(&path[..*end]))?;
    cursor.0 = &start[end + 1..];
    let numbered = cursor.attempt(|cursor| cursor.number().and_then(|_| cursor.expect("-")));
    // Without a line's number this may as well be the middle of a name.
    (numbered.is_some() || end + 1 == path.len()).then_some(&path[..end])
}

fn is_log(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).trim_end_matches(".gz");
    // Rotation adds `.1` or `-20260301`, and PBS names its logs `.o1234`.
    let stem = name.trim_end_matches(|end: char| end.is_ascii_digit());
    let is_pbs = stem.len() < name.len() && (stem.ends_with(".o") || stem.ends_with(".e"));
    let stem = stem.trim_end_matches(['.', '-']);
    is_pbs || LOG_NAMES.contains(&stem) || stem.rsplit_once('.').is_some_and(|(_, end)| LOG_ENDINGS.contains(&end))
}

/// `host: `. Programs name themselves in the same way, so the name or what follows it has to show that it is a host.
fn host<'a>(cursor: &mut Cursor<'a>) -> Option<&'a str> {
    let name = cursor.take_while(is_name);
    cursor.expect(": ")?;
    let mut rest = *cursor;
    let is_stamped = |rest: &mut Cursor<'_>| {
        rest.skip("[");
        rest.spaces();
        Stamp::parse(rest).is_some() || Stamp::uptime(rest).is_some() && rest.skip("]")
    };
    let is_word = name.starts_with(|first: char| first.is_ascii_lowercase())
        && !["kernel", "kern", "user", "daemon", "error", "warning", "info", "message", "time"].contains(&name)
        && !is_numbered_thing(name)
        && !is_log(name);
    let is_relayed = is_word && (RELAYED.iter().any(|start| rest.0.starts_with(start)) || is_stamped(&mut rest));
    (is_relayed || is_host(name)).then_some(name)
}

/// Whether a word alone is likelier a host's name than anything else, as `gpu031`, `worker-1` and `10.0.0.7` are.
pub fn is_host(name: &str) -> bool {
    let first = name.split('.').next().unwrap_or(name);
    let digits = first.bytes().filter(u8::is_ascii_digit).count();
    let is_plain = name.bytes().all(|byte| is_name(byte) && byte != b'_');
    let is_numbered = digits >= 2 || digits == 1 && first.contains('-');
    name.parse::<std::net::Ipv4Addr>().is_ok()
        || is_plain
            && is_numbered
            && name.starts_with(|first: char| first.is_ascii_lowercase())
            && !is_numbered_thing(name)
}

fn is_numbered_thing(name: &str) -> bool {
    let stem = &name[..name.find(|first: char| first.is_ascii_digit()).unwrap_or(name.len())];
    NO_HOSTS.contains(&stem.trim_end_matches(['-', '.'])) || name.starts_with("slurmstepd-") || name.ends_with(".py")
}
