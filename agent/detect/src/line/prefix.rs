//! What launchers and loggers put before a message. Prefixes stack in any order.

use super::{
    cursor::{Cursor, contains, number_after},
    header::{Author, Header, LEVELS, is_name},
    relay,
    stamp::{Stamp, Style},
    syslog,
};

const MOST_PREFIXES: usize = 12;

impl<'a> Header<'a> {
    /// Reads the prefixes of `line`, and returns the message that follows them.
    pub fn read(&mut self, line: &'a str) -> &'a str {
        let mut cursor = Cursor(line);
        relay::read(self, &mut cursor);
        for _ in 0..MOST_PREFIXES {
            cursor.spaces();
            let mut header = *self;
            if cursor.attempt(|cursor| header.prefix(cursor)).is_none() {
                break;
            }
            *self = header;
        }
        cursor.0.trim_end_matches([' ', '|', '│'])
    }

    fn prefix(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        match cursor.peek()? {
            b'[' => self.bracket(cursor),
            b'(' => self.worker(cursor),
            b'|' | b'>' => (cursor.skip("|") || cursor.skip(">")).then_some(()),
            b'<' => syslog::priority(self, cursor),
            first => {
                let start = cursor.0;
                if let Some(stamp) = Stamp::parse(cursor) {
                    let printed = &start[..start.len() - cursor.0.len()];
                    cursor.skip(":");
                    self.set_stamp(stamp);
                    syslog::after_time(self, cursor, syslog::is_its_time(stamp, printed));
                    return Some(());
                }
                let numbered = |cursor: &mut Cursor<'a>| first.is_ascii_digit().then(|| self.numbered(cursor))?;
                cursor.attempt(numbered).or_else(|| self.named(cursor))
            }
        }
    }

    fn bracket(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        cursor.expect("[")?;
        let inside = cursor.take_while(|byte| byte != b']' && byte != b'[');
        cursor.expect("]")?;
        let mut text = Cursor(inside.trim_ascii());
        // These number a stack's frames.
        if text.0.starts_with("0x") || text.0.bytes().all(|byte| byte.is_ascii_digit()) && !cursor.0.starts_with("<std")
        {
            return None;
        }
        if text.skip("rank") || text.skip("Rank ") {
            self.rank = text.number().or(self.rank);
            self.set_author(Author::Job);
            self.add_to_writer(inside);
        } else if cursor.skip("<stderr>") || cursor.skip("<stdout>") {
            self.rank = self.rank.or(number_after(inside, ",").or_else(|| text.number()));
            self.add_to_writer(inside);
        } else if text.skip("default") || text.skip("pod/") {
            self.add_to_writer(inside);
        } else if let Some(stamp) = Stamp::parse(&mut text).or_else(|| text.attempt(Stamp::uptime)) {
            self.set_stamp(stamp);
            syslog::after_time(self, cursor, false);
        } else if let Some((host, pid)) = process(&mut text).filter(|(host, _)| !is_source_file(host)) {
            self.set_host(host);
            self.pid = Some(pid);
        }
        cursor.skip(":");
        Some(())
    }

    /// `(Worker_TP0 pid=12)`, as Ray and vLLM print.
    fn worker(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        let inside = cursor.take_while(|byte| byte != b')');
        cursor.expect(")")?;
        self.pid = Some(number_after(inside, "pid=")?);
        self.rank = self.rank.or(number_after(inside, " rank="));
        self.set_author(Author::Job);
        self.add_to_writer(inside);
        Some(())
    }

    /// srun's `7: `, grep's `7:`, or a record of /dev/kmsg.
    fn numbered(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        let label = cursor.digits();
        if cursor.skip(",") {
            cursor.number().and_then(|_| cursor.expect(","))?;
            let micros = cursor.digits().parse().ok()?;
            cursor.expect(",")?;
            cursor.take_while(|byte| byte != b';');
            cursor.expect(";")?;
            self.set_stamp(Stamp { style: Style::Uptime, micros });
            self.set_program("kernel", None);
            return Some(());
        }
        cursor.expect(":")?;
        match cursor.peek() {
            Some(b' ') | None if !is_rust_frame(cursor.0.trim_ascii()) => {
                self.rank = self.rank.or(Some(label.parse().ok()?));
                self.add_to_writer(label);
                Some(())
            }
            Some(b'[' | b'A'..=b'Z') => Some(()),
            _ => None,
        }
    }

    fn named(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        let start = *cursor;
        let name = cursor.take_while(|byte| is_name(byte) || byte == b'/');
        match (name, cursor.peek()) {
            ("", _) => cursor.expect("│"),
            ("kernel", Some(b':')) => {
                self.set_program(name, None);
                cursor.expect(":")
            }
            ("time", Some(b'=')) => cursor.expect("="),
            ("E", Some(b' ')) => cursor.expect("  "),
            ("stdout" | "stderr", Some(b' ')) => {
                cursor.expect(" F").or_else(|| cursor.expect(" P")).map(|()| self.set_author(Author::Job))
            }
            ("kern" | "user" | "daemon", Some(b' ' | b':')) => syslog::level(self, name, cursor),
            ("message", Some(b' ')) => {
                cursor.expect(" repeated ")?;
                self.repeats = cursor.number();
                cursor.expect(" times: [")
            }
            (_, Some(b' ')) if LEVELS.contains(&name) => Some(()),
            (_, Some(b' ')) => {
                // Compose's `name | `.
                cursor.spaces();
                cursor.expect("|").map(|()| self.add_to_writer(name))
            }
            (_, Some(b':')) if cursor.0.starts_with(": ") => None,
            (_, Some(b':')) => {
                // NCCL's `host:pid:tid [gpu]`.
                *cursor = start;
                let (host, pid) = process(cursor)?;
                cursor.expect(":").and_then(|()| cursor.number()).and_then(|_| cursor.expect(" ["))?;
                self.set_host(host);
                (self.pid, self.gpu) = (Some(pid), cursor.number());
                cursor.expect("]")
            }
            _ => None,
        }
    }
}

/// `host:pid`.
fn process<'a>(cursor: &mut Cursor<'a>) -> Option<(&'a str, u32)> {
    let host = cursor.take_while(is_name);
    cursor.expect(":")?;
    let pid = cursor.number().filter(|_| matches!(cursor.peek(), None | Some(b':')))?;
    (host.bytes().any(|byte| byte.is_ascii_alphabetic()) && host != "pid" && host != "tid").then_some((host, pid))
}

fn is_source_file(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, end)| ["py", "c", "cc", "cpp", "cu", "h", "hpp", "rs", "go"].contains(&end))
}

/// Whether text after `7: ` is a frame of a Rust backtrace, and not the output of task 7.
fn is_rust_frame(text: &str) -> bool {
    let word = Cursor(text).word();
    let is_symbol = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') && word.len() == text.len();
    text.starts_with('<')
        || text.starts_with("0x") && contains(text, " - ")
        || is_symbol && !word.is_empty()
        || word.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
            && contains(word, "::")
            && !word.ends_with(':')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacked_prefixes_are_peeled_and_the_framework_names_the_rank() {
        for (line, host, rank, pid) in [
            (" 3: [rank25]:   boom now", "", Some(25), None),
            ("[1,4]<stderr>:boom now", "", Some(4), None),
            ("[4]<stderr>:boom now", "", Some(4), None),
            ("web-1  | (Worker pid=7) ERROR 03-01 10:00:00 [core.py:9] boom now", "", None, Some(7)),
            ("2026-03-01T10:00:00.1Z stderr F gpu7:41:44 [2] boom now", "gpu7", None, Some(41)),
            ("kern.log.1:Mar  1 10:00:00 gpu7 kernel: [  9.500000] boom now", "gpu7", None, None),
            ("[    9.500000] gpu7 train[41]: boom now", "gpu7", None, Some(41)),
            ("3,901,9500000,-;boom now", "", None, None),
            ("gpu7: [Sun Mar  1 10:00:00 2026] boom now", "gpu7", None, None),
            ("alpha: [    9.500000] boom now", "alpha", None, None),
            ("worker-1: [rank9]: boom now", "worker-1", Some(9), None),
            ("gpu031: boom now", "gpu031", None, None),
            ("10.0.0.7: kern:     err: [2026-03-01T10:00:00.1Z]: boom now", "10.0.0.7", None, None),
            ("run/a.out:12:[2026-03-01 10:00:00] gpu7:41:44 [2] boom now", "gpu7", None, Some(41)),
            ("slurm-7.err-13- 3: boom now", "", Some(3), None),
            ("logs/dmesg:gpu7: [    9.500000] boom now", "gpu7", None, None),
            ("login1.log:41:44 [2] boom now", "login1.log", None, Some(41)),
            ("<6>1 2026-03-01T10:00:00Z gpu7 train 41 - [a b=\"c\"] boom now", "gpu7", None, Some(41)),
            ("Mar  1 10:00:00 gpu7 user.notice train[41]: [gpu8:9] boom now", "gpu7", None, Some(9)),
            ("| E       [gpu7:00041] boom now | |", "gpu7", None, Some(41)),
        ] {
            let mut header = Header::default();
            assert_eq!(
                (header.read(line), header.host, header.rank, header.pid),
                ("boom now", host, rank, pid),
                "{line}"
            );
        }
    }

    #[test]
    fn a_message_is_not_taken_for_a_host() {
        for (time, message) in [
            ("2026-03-01 10:00:00 ", "CUDA error: boom"),
            ("2026-03-01T10:00:00.000001+00:00 ", "CUDA error: boom"),
            ("2026-03-01T10:00:00,000001+00:00 ", "nvme nvme0: boom"),
            ("Mar  1 10:00:00 ", "amdgpu 0000:c1:00.0: boom"),
            ("", "python3: /src/a.cc:9: boom"),
            ("", "step100: boom"),
            ("", "nvidia-nvswitch10: SXid boom"),
            ("", "logger.py:12: boom"),
        ] {
            let (line, mut header) = ([time, message].concat(), Header::default());
            assert_eq!((header.read(&line), header.host), (message, ""));
        }
    }
}
