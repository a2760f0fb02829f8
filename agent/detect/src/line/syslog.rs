//! Syslog's prefixes, which tell the kernel's lines from those that any user can write.

use super::{
    cursor::Cursor,
    header::{Author, Header, LEVELS, is_name},
    pci::pci,
    stamp::{Stamp, Style},
};

const PRIORITIES: [&str; 11] =
    ["emerg", "alert", "crit", "err", "error", "warn", "warning", "notice", "info", "debug", "panic"];

/// Whether a time is in one of syslog's two forms: the old, or rsyslog's `2026-03-01T10:00:00.000000+00:00`.
pub fn is_its_time(stamp: Stamp, printed: &str) -> bool {
    let is_rsyslogs = || {
        let bytes = printed.as_bytes();
        stamp.style == Style::Utc && (bytes.len() == 25 || bytes.len() == 32 && bytes[19] == b'.') && bytes[10] == b'T'
    };
    matches!(stamp.style, Style::Syslog | Style::DayOnly) || is_rsyslogs()
}

/// `host program[pid]:`. After a time that jobs print too, two mere words are not taken for these.
pub fn after_time<'a>(header: &mut Header<'a>, cursor: &mut Cursor<'a>, is_syslogs_time: bool) {
    if !header.program.is_empty() {
        return;
    }
    let mut ahead = *cursor;
    ahead.spaces();
    let host = ahead.attempt(|ahead| {
        let host = ahead.take_while(is_name);
        (ahead.skip(" ") && !host.is_empty() && !LEVELS.contains(&host)).then_some(host)
    });
    // BusyBox and some templates add `facility.priority`.
    ahead.attempt(|ahead| {
        let (_, priority) = ahead.take_while(is_name).split_once('.')?;
        (PRIORITIES.contains(&priority) && ahead.spaces() > 0).then_some(())
    });
    let rest = ahead.0;
    let program = ahead.take_while(|byte| is_name(byte) || byte == b'/' || byte == b'@');
    let pid = ahead.attempt(|ahead| {
        ahead.expect("[")?;
        ahead.number().filter(|_| ahead.skip("]"))
    });
    // Where the host was cut out, a driver's `amdgpu 0000:c1:00.0:` has this shape, as has `CUDA error:`.
    let is_sure = is_syslogs_time
        && host.is_some_and(|host| !matches!(host, "CUDA" | "HIP" | "NCCL"))
        && !(program.len() == 4 && rest.get(..12).and_then(pci).is_some());
    let has_tag = !program.is_empty() && (ahead.skip(":") || program == "kernel" && ahead.skip(" "));
    if has_tag && (pid.is_some() || program == "kernel" || is_sure) {
        identify(header, host, program, pid);
        *cursor = ahead;
    } else if is_sure && rest.starts_with("last message repeated") {
        header.set_host(host.unwrap_or_default());
        cursor.0 = rest;
    } else if is_sure {
        // A user chooses the tag, and can choose one that is not read as a tag.
        header.set_author(Author::Service);
    }
}

fn identify<'a>(header: &mut Header<'a>, host: Option<&'a str>, program: &'a str, pid: Option<u32>) {
    if let Some(host) = host {
        header.set_host(host);
    }
    header.set_program(program, pid);
    header.pid = pid;
    header.add_to_writer(header.host);
    if pid.is_none() && header.author == Author::Service {
        header.add_to_writer(program);
    }
    header.writer ^= u64::from(pid.unwrap_or(0));
}

/// `<6>`, and in RFC 5424's form the fields that follow it.
pub fn priority<'a>(header: &mut Header<'a>, cursor: &mut Cursor<'a>) -> Option<()> {
    cursor.expect("<")?;
    let is_kernels = cursor.number()? < 8;
    cursor.expect(">")?;
    cursor.attempt(|cursor| {
        cursor.expect("1 ")?;
        let stamp = Stamp::parse(cursor)?;
        let [host, program, pid, _] = [(); 4].map(|()| cursor.expect(" ").map(|()| cursor.word()));
        cursor.expect(" ")?;
        while cursor.skip("[") {
            cursor.take_while(|byte| byte != b']');
            cursor.expect("]")?;
        }
        cursor.skip("-");
        header.set_stamp(stamp);
        identify(header, host.filter(|host| *host != "-"), program?, pid?.parse().ok());
        if !is_kernels {
            header.set_author(Author::Service);
        }
        Some(())
    });
    Some(())
}

/// What follows the facility in `dmesg -x`'s `kern  :warn  :` and Talos's `kern: warning:`.
pub fn level(header: &mut Header<'_>, facility: &str, cursor: &mut Cursor<'_>) -> Option<()> {
    cursor.spaces();
    cursor.expect(":")?;
    cursor.spaces();
    PRIORITIES.contains(&cursor.take_while(is_name)).then_some(())?;
    cursor.spaces();
    cursor.expect(":")?;
    if facility == "kern" {
        header.set_author(Author::Kernel);
    }
    Some(())
}
