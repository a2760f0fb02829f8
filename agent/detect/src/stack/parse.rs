//! Recognises a line of a stack in any of the formats that GPU jobs print.

use crate::line::cursor::{Cursor, contains, split};

/// A frame as printed.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Printed<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub line: Option<u32>,
    pub module: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StackLine<'a> {
    /// A frame of a Python traceback, which comes outermost first and before its error.
    Caller(Printed<'a>),
    /// A frame of a stack that comes innermost first, with its number if it has one.
    Callee(Printed<'a>, Option<u32>),
    /// Where the previous frame is.
    Place(Printed<'a>),
}

pub fn parse(body: &str) -> Option<StackLine<'_>> {
    let mut cursor = Cursor(body);
    let particular = match cursor.peek()? {
        b'F' => python(body),
        b'#' => debugger(cursor),
        b'=' => sanitizer(cursor),
        b'[' => bracketed(cursor),
        b'0'..=b'9' => numbered(cursor).or_else(|| windows(cursor)),
        b'@' | b'P' if cursor.skip("@") || cursor.skip("PC: @") => at_sign(cursor),
        b'f' if cursor.skip("frame #") => torch(cursor),
        b'f' if cursor.skip("from /") => Some(StackLine::Place(Printed { module: cursor.0, ..Printed::default() })),
        b'a' if cursor.skip("at ") => Some(located(cursor.0)).filter(|at| at.line.is_some()).map(StackLine::Place),
        _ => None,
    };
    particular.or_else(|| match *body.as_bytes().last()? {
        b']' if contains(body, "[0x") => glibc(body).map(|frame| StackLine::Callee(frame, None)),
        b')' => julia_native(body),
        _ => kernel(body).or_else(|| pytest(body)),
    })
}

/// `file:line`, with any column dropped. What has no line is a module if it looks like one.
fn located(place: &str) -> Printed<'_> {
    let strip = |text| -> Option<(&str, u32)> {
        let (file, number) = str::rsplit_once(text, ':')?;
        Some((file, number.parse().ok()?))
    };
    match strip(place).map(|last| strip(last.0).unwrap_or(last)) {
        Some(("???", _)) => Printed::default(),
        Some((file, line)) => Printed { file, line: Some(line), ..Printed::default() },
        None => Printed { module: place, ..Printed::default() },
    }
}

/// `File "a.py", line 3, in f`, and IPython's `File a.py:3, in f(x)`.
fn python(body: &str) -> Option<StackLine<'_>> {
    let rest = body.strip_prefix("File ")?;
    let Some((file, rest)) = split(rest, ", line ") else {
        let (place, function) = split(rest, ", in ")?;
        return Some(StackLine::Caller(Printed { function, ..located(place) }));
    };
    let mut cursor = Cursor(rest);
    let frame = Printed { file: file.trim_matches(['"', '\\']), line: Some(cursor.number()?), ..Printed::default() };
    // Without the comma it is faulthandler's, which prints the innermost first.
    Some(if cursor.skip(" in ") {
        StackLine::Callee(Printed { function: cursor.word(), ..frame }, None)
    } else {
        cursor.skip(", in ");
        StackLine::Caller(Printed { function: cursor.word(), ..frame })
    })
}

/// `a.py:3: in f`, and rich's `a.py:3 in f`.
fn pytest(body: &str) -> Option<StackLine<'_>> {
    let mut cursor = Cursor(body);
    let place = cursor.word().trim_end_matches(':');
    cursor.expect(" in ")?;
    Some(Printed { function: cursor.0, ..located(place) }).filter(|at| at.file.ends_with(".py")).map(StackLine::Caller)
}

/// gdb, gfortran, AddressSanitizer and systemd-coredump: `#3 0x1 in f (x=1) at a.c:3`.
fn debugger(mut cursor: Cursor<'_>) -> Option<StackLine<'_>> {
    cursor.expect("#")?;
    let index = cursor.number()?;
    (cursor.spaces() > 0).then_some(())?;
    let has_address = cursor.address().is_some();
    (has_address || contains(cursor.0, " (") || cursor.0.starts_with("<signal")).then_some(())?;
    cursor.spaces();
    cursor.skip("in ");
    Some(StackLine::Callee(described(cursor.0), Some(index)))
}

fn described(text: &str) -> Printed<'_> {
    let mut words = text.rsplitn(3, ' ');
    match (words.next(), words.next(), words.next()) {
        (Some(place), Some("at" | "from"), Some(function)) => Printed { function, ..located(place) },
        // `f (libx.so + 0x1)` and `f (libx.so+0x1)`.
        _ => match text.rsplit_once('(').and_then(|(function, rest)| Some((function, split(rest, "+")?))) {
            Some((function, (module, offset))) if offset.trim_ascii().starts_with("0x") => {
                Printed { function, module: module.trim_ascii(), ..Printed::default() }
            }
            _ => Printed { function: text, ..Printed::default() },
        },
    }
}

/// compute-sanitizer and cuda-memcheck, whose layout changes with each few releases.
fn sanitizer(mut cursor: Cursor<'_>) -> Option<StackLine<'_>> {
    cursor.expect("========= ")?;
    cursor.spaces();
    if cursor.skip("in ") {
        return Some(StackLine::Place(located(cursor.0)));
    }
    let index = cursor.skip("at ").then_some(0);
    (index.is_some() || cursor.skip("Host Frame:") || cursor.skip("Device Frame:")).then_some(())?;
    cursor.spaces();
    let frame = if cursor.address().is_some() {
        // `0x10 in a.cu:3:f(int)`.
        cursor.skip(" in ");
        let text = cursor.0;
        let mut ends = memchr::memchr_iter(b':', text.as_bytes());
        let end = ends
            .find(|end| *end > 1 && text.as_bytes()[end - 1].is_ascii_digit() && located(&text[..*end]).line.is_some());
        end.map_or(Printed { function: text, ..Printed::default() }, |end| Printed {
            function: &text[end + 1..],
            ..located(&text[..end])
        })
    } else if let Some((function, place)) = cursor.0.rsplit_once(" in ") {
        Printed { function, ..located(before_address(place)) }
    } else if cursor.0.starts_with(['/', '.']) || contains(cursor.0, ":\\") {
        // `libx.so (f + 0x1) [0x2]`.
        let text = before_address(cursor.0);
        let (module, function) = split(text, " (").unwrap_or((text, ""));
        Printed { function, module, ..Printed::default() }
    } else {
        Printed { function: cursor.0, ..Printed::default() }
    };
    Some(StackLine::Callee(frame, index))
}

fn before_address(text: &str) -> &str {
    split(text, "[0x").map_or(text, |(before, _)| before).trim_ascii()
}

/// `libx.so(f+0x1)[0x2]`.
fn glibc(text: &str) -> Option<Printed<'_>> {
    let text = before_address(text);
    let (module, function) = text.strip_suffix(')').and_then(|text| split(text, "(")).unwrap_or((text, ""));
    (!contains(module, " ")).then_some(Printed { function, module, ..Printed::default() })
}

/// Open MPI's `[ 3] libx.so(f+0x1)[0x2]`, Julia's `[3] f(x)` and Kokkos's `[0x1] f()`.
fn bracketed(mut cursor: Cursor<'_>) -> Option<StackLine<'_>> {
    cursor.expect("[")?;
    cursor.spaces();
    let index = if cursor.address().is_some() { None } else { Some(cursor.number()?) };
    cursor.expect("]")?;
    cursor.spaces();
    // Julia numbers this line by its process.
    (!cursor.0.starts_with("signal ")).then_some(())?;
    let frame = if contains(cursor.0, "[0x") { glibc(cursor.0)? } else { described(cursor.0) };
    Some(StackLine::Callee(frame, index))
}

/// Rust's `3: 0x1 - f`, UCX's `3 0x1 f()  a.c:3`, and where gdb stopped: `0x1 in f () from libx.so`.
fn numbered(mut cursor: Cursor<'_>) -> Option<StackLine<'_>> {
    if cursor.address().is_some() {
        return cursor.expect(" in ").map(|()| StackLine::Callee(described(cursor.0), Some(0)));
    }
    let index = Some(cursor.number()?);
    let is_rust = cursor.skip(":");
    (cursor.spaces() > 0).then_some(())?;
    let has_address = cursor.address().is_some();
    let frame = if is_rust {
        cursor.skip(" - ");
        Printed { function: cursor.0, ..Printed::default() }
    } else if has_address {
        let (function, place) = cursor.0.rsplit_once("  ").unwrap_or((cursor.0, ""));
        Printed { function, ..located(place) }
    } else {
        contains(cursor.0, "[0x").then(|| glibc(cursor.0))??
    };
    Some(StackLine::Callee(frame, index))
}

/// `00007FF0 x.dll!f [a.cpp @ 3]`.
fn windows(mut cursor: Cursor<'_>) -> Option<StackLine<'_>> {
    (cursor.hex().len() >= 16).then_some(())?;
    cursor.skip(" <unknown symbol address>");
    let (module, rest) = split(cursor.0.trim_ascii(), "!")?;
    let (function, place) = rest.rsplit_once(" [").unwrap_or((rest, ""));
    let (file, line) = split(place, " @ ").filter(|(file, _)| !file.starts_with('<')).unwrap_or_default();
    Some(StackLine::Callee(Printed { function, module, file, line: Cursor(line).number() }, None))
}

/// Abseil's `@ 0x1  64  f()`, and Julia's `@ Module a.jl:3`.
fn at_sign(mut cursor: Cursor<'_>) -> Option<StackLine<'_>> {
    cursor.spaces();
    if cursor.address().is_none() {
        let place = cursor.0.trim_end_matches(" [inlined]").rsplit(' ').next()?;
        return Some(located(place)).filter(|at| at.line.is_some()).map(StackLine::Place);
    }
    cursor.spaces();
    cursor.digits();
    cursor.skip("(unknown)");
    Some(StackLine::Callee(Printed { function: cursor.0, ..Printed::default() }, None))
}

/// `f at libx.so (unknown line)`.
fn julia_native(body: &str) -> Option<StackLine<'_>> {
    let (function, module) = split(body.strip_suffix(" (unknown line)")?, " at ")?;
    Some(StackLine::Callee(Printed { function, module, ..Printed::default() }, None))
}

/// `3: f() + 0x1 (0x2 in libx.so)`, after `frame #`.
fn torch(mut cursor: Cursor<'_>) -> Option<StackLine<'_>> {
    let index = cursor.number();
    cursor.expect(": ")?;
    let (function, module) = cursor.0.rsplit_once(" in ").unwrap_or((cursor.0, ""));
    Some(StackLine::Callee(Printed { function, module: module.trim_end_matches(')'), ..Printed::default() }, index))
}

/// `RIP: 0010:f+0x1/0x2 [module]`, or a call trace's frame. One marked `?` is stale, and is not matched.
fn kernel(body: &str) -> Option<StackLine<'_>> {
    let mut cursor = Cursor(body);
    let is_top = ["RIP: 0010:", "RIP: e030:", "RIP: ", "pc : ", "IP: "].iter().any(|label| cursor.skip(label));
    // Old kernels print the address first.
    while cursor.skip("[<") {
        cursor.hex();
        cursor.skip(">]");
        cursor.spaces();
    }
    let function = cursor.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'.');
    cursor.expect("+").and_then(|()| cursor.address()).and_then(|()| cursor.expect("/"))?;
    cursor.address()?;
    let module = if cursor.skip(" [") { cursor.take_while(|byte| byte != b']' && byte != b' ') } else { "vmlinux" };
    Some(StackLine::Callee(Printed { function, module, ..Printed::default() }, is_top.then_some(0)))
}

/// A function's name, free of arguments, template arguments, offsets and Rust's symbol hash.
pub fn plain_function(printed: &str) -> String {
    let text = before_address(printed);
    let text = split(text, "+0x").or_else(|| split(text, " + 0x")).map_or(text, |(name, _)| name).trim_ascii();
    let is_hash = |end: &str| end.len() == 16 && end.bytes().all(|byte| byte.is_ascii_hexdigit());
    let text = text.rsplit_once("::h").filter(|(_, end)| is_hash(end)).map_or(text, |(name, _)| name);
    let text = text.strip_prefix("void ").unwrap_or(text).trim_start_matches("(anonymous namespace)::");
    if ["??", "n/a", "(unknown", "<unknown", "unknown function", "0x"].iter().any(|unknown| text.starts_with(unknown)) {
        return String::new();
    }
    let (mut name, mut depth, mut rest) = (String::with_capacity(text.len()), 0_u32, text);
    while let Some(at) = memchr::memchr3(b'<', b'>', b'(', rest.as_bytes()) {
        let (before, bracket) = (&rest[..at], rest.as_bytes()[at]);
        rest = &rest[at + 1..];
        if depth == 0 {
            name.push_str(before);
        }
        // Rust's `<T as Trait>::f` and Python's `<module>` are names, not arguments.
        let is_name = depth == 0 && (name.is_empty() || name.ends_with([':', '.']));
        match bracket {
            b'(' if depth == 0 && rest.starts_with("anonymous namespace)::") => rest = &rest[22..],
            b'(' if depth == 0 => rest = "",
            b'<' if is_name => name.push('<'),
            b'<' => depth += 1,
            b'>' if depth == 0 => name.push('>'),
            b'>' => depth -= 1,
            _ => {}
        }
    }
    name.push_str(if depth == 0 { rest } else { "" });
    name.truncate(name.trim_ascii_end().len());
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_gives_function_file_line_and_module() {
        for (line, expected) in [
            (r#"File "/w/a.py", line 3, in step"#, "step|/w/a.py|3|"),
            ("File ~/w/a.py:3, in Net.step(self, x)", "Net.step|~/w/a.py|3|"),
            ("tests/a.py:3: in step", "step|tests/a.py|3|"),
            ("#2  0x00007f01 in ns::step<int>(int) (x=1) at /w/a.cc:3", "ns::step|/w/a.cc|3|"),
            ("#0  0x00007f01 in ?? () from /lib/libx.so", "||0|/lib/libx.so"),
            ("#1  0x00007f01 step (libx.so.1 + 0x1f)", "step||0|libx.so.1"),
            ("frame #1: ns::step(int) + 0x9 (0x7f01 in /lib/libx.so)", "ns::step||0|/lib/libx.so"),
            ("[ 4] /lib/libx.so(step+0x1c)[0x7f01]", "step||0|/lib/libx.so"),
            ("3 0x0000007f01 step()  /w/a.c:3", "step|/w/a.c|3|"),
            ("7:     0x55b1 - <a::B<T> as c::D>::step::h0123456789abcdef", "<a::B as c::D>::step||0|"),
            ("at ./src/a.rs:3:9", "|./src/a.rs|3|"),
            ("=========     at step(float *)+0x70 in /w/a.cu:3", "step|/w/a.cu|3|"),
            ("=========     at 0x70 in /w/a.cu:3:ns::step(float *)", "ns::step|/w/a.cu|3|"),
            ("=========     Host Frame:/lib/libx.so (step + 0x1) [0x2]", "step||0|/lib/libx.so"),
            ("@     0x7f01        128  ns::step()", "ns::step||0|"),
            ("@ Main ~/w/a.jl:3 [inlined]", "|~/w/a.jl|3|"),
            (r"00007FFA0000000100007FFA00000000 x.dll!step [C:\w\a.cpp @ 3]", r"step|C:\w\a.cpp|3|x.dll"),
            ("RIP: 0010:step+0x4a/0x6a0 [amdgpu]", "step||0|amdgpu"),
        ] {
            let Some(StackLine::Caller(frame) | StackLine::Callee(frame, _) | StackLine::Place(frame)) = parse(line)
            else {
                panic!("not read: {line}")
            };
            let Printed { function, file, line, module } = frame;
            assert_eq!(format!("{}|{file}|{}|{module}", plain_function(function), line.unwrap_or(0)), expected);
        }
    }
}
