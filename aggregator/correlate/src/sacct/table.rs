//! sacct's tables: with any delimiter or in columns, and with whichever fields were asked for.

use std::{
    io::{BufRead, Read},
    time::Duration,
};

use faultline_proto::{Ending, Time, text::clip};
use jiff::civil::DateTime;

use super::{
    Context,
    row::{self, Row},
    unreadable,
};

const LINE_BYTES: u64 = 1 << 20;
const IDS: [&str; 2] = ["jobid", "jobidraw"];
/// A user chooses what is in these, which can be the delimiter.
const FREE_TEXT: [&str; 6] = ["jobname", "submitline", "comment", "constraints", "admincomment", "workdir"];

pub fn is_start(text: &str) -> bool {
    let Some(line) = text.lines().find(|line| !line.trim().is_empty() && !is_preamble(line)) else { return false };
    let words = || line.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    let is_header = words().any(|word| IDS.contains(&&*word.to_ascii_lowercase()) || word == "ExitCode");
    let is_row = line.contains('|') && words().any(|word| word.len() > 4 && row::state(word) == Ok(word));
    !line.trim_start().starts_with('{') && (is_header || is_row)
}

/// What ends up in the file beside the table: a pasted command, or sacct's warnings.
fn is_preamble(line: &str) -> bool {
    line.starts_with("sacct: ") || line.starts_with('#') || line.contains("$ sacct")
}

enum Layout {
    Delimited(char),
    /// Where each column starts, in characters.
    Columns(Vec<usize>),
}

struct Header {
    line: String,
    names: Vec<String>,
    layout: Layout,
}

pub fn read(
    mut input: impl BufRead,
    context: &Context,
    mut take: impl FnMut(Ending) -> Result<(), String>,
) -> Result<(), String> {
    let (mut header, mut job, mut bytes) = (None::<Header>, None::<(u64, Row)>, Vec::new());
    let mut finish = |job: Option<(u64, Row)>| match job {
        Some((number, row)) => {
            let taken = row.ending(context).and_then(|ending| ending.map_or(Ok(()), &mut take));
            taken.map_err(|problem| format!("line {number}: {problem}"))
        }
        None => Ok(()),
    };
    for number in 1.. {
        bytes.clear();
        let refuse = |problem: String| format!("line {number}: {problem}");
        match input.by_ref().take(LINE_BYTES).read_until(b'\n', &mut bytes).map_err(unreadable)? as u64 {
            0 => break,
            LINE_BYTES => return Err(refuse("it is over 1 MiB".into())),
            _ => {}
        }
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_end_matches(['\n', '\r']);
        match &mut header {
            _ if line.trim().is_empty() || is_preamble(line) => {}
            None => header = Some(Header::of(line).map_err(refuse)?),
            // Several days' tables are often joined.
            Some(header) if line == header.line => {}
            Some(header) if line.bytes().all(|byte| b"- ".contains(&byte)) => header.rule_off(line),
            Some(header) => {
                let row = header.row(line, context).map_err(refuse)?;
                let own = if row.id.is_empty() { &row.raw_id } else { &row.id };
                match (own.split_once('.'), &mut job) {
                    (Some((id, _)), Some((_, job))) if job.id == id || job.raw_id == id => job.add_step(row),
                    (Some(_), _) => {}
                    (None, _) => finish(job.replace((number, row)))?,
                }
            }
        }
    }
    finish(job)
}

impl Header {
    fn of(line: &str) -> Result<Self, String> {
        let delimiter =
            line.chars().find(|character| !character.is_ascii_alphanumeric() && !"\" _".contains(*character));
        let names: Vec<&str> = match delimiter {
            Some(delimiter) => line.split(delimiter).collect(),
            None => line.split_whitespace().collect(),
        };
        let names = Vec::from_iter(names.iter().map(|name| name.trim_matches([' ', '"']).to_ascii_lowercase()));
        let has = |wanted: &[&str]| names.iter().any(|name| wanted.contains(&name.as_str()));
        if line.contains('\r') {
            return Err("its lines end in carriage returns alone; save it with line feeds".into());
        } else if !has(&IDS) {
            return Err("sacct's table needs its header, and the column JobID or JobIDRaw; leave out --noheader".into());
        } else if !has(&["state", "exitcode"]) {
            return Err("sacct's table needs the column State".into());
        }
        Ok(Self { line: line.into(), names, layout: delimiter.map_or(Layout::Columns(Vec::new()), Layout::Delimited) })
    }

    /// The dashes under a header show where its columns are.
    fn rule_off(&mut self, dashes: &str) {
        if let Layout::Columns(starts) = &mut self.layout {
            let is_start =
                |at: &usize| dashes.as_bytes()[*at] == b'-' && (*at == 0 || dashes.as_bytes()[at - 1] == b' ');
            *starts = (0..dashes.len()).filter(is_start).collect();
        }
    }

    fn fields(&self, line: &str) -> Result<Vec<String>, String> {
        let mut fields: Vec<String> = match &self.layout {
            Layout::Columns(starts) => {
                let ends = starts.iter().skip(1).copied().chain([usize::MAX]);
                let column =
                    |(start, end): (&usize, usize)| line.as_bytes().iter().take(end).skip(*start).copied().collect();
                starts
                    .iter()
                    .zip(ends)
                    .map(column)
                    .map(|bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into())
                    .collect()
            }
            // sacct quotes nothing, and a spreadsheet that has saved its table does.
            Layout::Delimited(delimiter @ (',' | ';' | '\t')) => {
                let mut reader = csv::ReaderBuilder::new()
                    .delimiter(*delimiter as u8)
                    .has_headers(false)
                    .from_reader(line.as_bytes());
                reader
                    .records()
                    .flatten()
                    .next()
                    .map(|record| record.iter().map(Into::into).collect())
                    .unwrap_or_default()
            }
            Layout::Delimited(delimiter) => line.split(*delimiter).map(Into::into).collect(),
        };
        let free = FREE_TEXT.iter().find_map(|name| self.names.iter().position(|own| own == name));
        if let (Layout::Delimited('|'), Some(at), Some(extra @ 1..)) =
            (&self.layout, free, fields.len().checked_sub(self.names.len()))
        {
            let text = fields[at..=at + extra].join("|");
            fields.splice(at..=at + extra, [text]);
        }
        match fields.len() == self.names.len() {
            true => Ok(fields),
            false => Err(format!(
                "it has {} fields, and the header {}; use sacct --parsable2",
                fields.len(),
                self.names.len()
            )),
        }
    }

    fn row(&self, line: &str, context: &Context) -> Result<Row, String> {
        let fields = self.fields(line)?;
        let get = |names: &[&str]| {
            let known = names.iter().filter_map(|name| self.names.iter().position(|own| own == name));
            known.map(|at| fields[at].trim()).find(|value| !value.is_empty()).unwrap_or_default()
        };
        let time = |name| time(get(&[name]), context).map_err(|problem| format!("its {name} {problem}"));
        let (id, raw_id) = (get(&["jobid"]), get(&["jobidraw"]));
        // Only the steps' names are harmless to lose.
        if let Some(cut) = [id, raw_id].iter().find(|id| id.ends_with('+') && !id.contains(['.', '['])) {
            return Err(format!("the id {cut:?} was cut to fit its column; use sacct --parsable2"));
        }
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let is_id = |text: &str| is_number(text.split(['_', '+', '.']).next().unwrap_or_default());
        // Only a step's raw id is more than a number.
        let is_raw_id = if id.is_empty() || id.contains(['.', '[']) { is_id(raw_id) } else { is_number(raw_id) };
        if !(is_id(id) || id.is_empty() && is_raw_id) {
            return Err(format!("{:?} is no id of a Slurm job", clip(if id.is_empty() { raw_id } else { id }, 40)));
        } else if !raw_id.is_empty() && !is_raw_id {
            return Err(format!("{:?} is no JobIDRaw of {id}", clip(raw_id, 40)));
        }
        let (exit_code, signal) = get(&["exitcode"]).split_once(':').unzip();
        let (start, end, elapsed) = (time("start")?, time("end")?, elapsed(get(&["elapsedraw", "elapsed"])));
        Ok(Row {
            id: id.into(),
            raw_id: raw_id.into(),
            cluster: get(&["cluster"]).into(),
            user: get(&["user", "uid"]).into(),
            name: get(&["jobname"]).into(),
            state: row::state(get(&["state"]))?,
            exit_code: exit_code.and_then(|code| code.parse().ok()),
            signal: signal.and_then(|signal| signal.parse().ok()),
            submitted: time("submit")?,
            start: start.or(end.zip(elapsed.filter(|time| !time.is_zero())).map(|(end, elapsed)| end - elapsed)),
            end: end.or(start.zip(elapsed).map(|(start, elapsed)| start + elapsed)),
            nodes: get(&["nodelist"]).into(),
            failed_node: get(&["failednode"]).into(),
            gpus: gpus(get(&["alloctres", "allocgres", "reqtres"])),
            restarts: get(&["restarts"]).parse().ok(),
            struck_step: None,
        })
    }
}

fn time(text: &str, context: &Context) -> Result<Option<Time>, String> {
    if matches!(text, "" | "Unknown" | "None" | "N/A" | "NONE" | "0") {
        return Ok(None);
    }
    let local = || context.zone.to_timestamp(text.parse::<DateTime>().ok()?).ok().map(Time::from);
    let zoned = || text.parse::<jiff::Timestamp>().ok().map(Time::from);
    let seconds = text.parse::<u32>().ok().map(|seconds| Time::from_seconds(seconds.into()));
    let problem = || format!("{:?} is no time such as 2026-01-31T09:00:00; unset SLURM_TIME_FORMAT", clip(text, 40));
    seconds.or_else(zoned).or_else(local).map(Some).ok_or_else(problem)
}

/// `[days-][hours:]minutes:seconds`, or seconds.
fn elapsed(text: &str) -> Option<Duration> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let seconds =
        clock.split(':').take(3).try_fold(0, |sum, part| Some(sum * 60 + u64::from(part.parse::<u32>().ok()?)))?;
    Some(Duration::from_secs(u64::from(days.parse::<u16>().ok()?) * 86_400 + seconds))
}

/// From `gres/gpu=8`, or where only their types are counted, from `gres/gpu:h100=8`.
fn gpus(resources: &str) -> Option<u32> {
    let counts = resources.split(',').filter_map(|entry| {
        let (name, count) = entry.rsplit_once(['=', ':'])?;
        Some((name.trim_start_matches("gres/"), count.parse::<u32>().ok()?))
    });
    let typed = || {
        counts.clone().filter(|(name, _)| name.starts_with("gpu:")).map(|(_, count)| count).reduce(u32::saturating_add)
    };
    counts.clone().find(|(name, _)| *name == "gpu").map(|(_, count)| count).or_else(typed)
}
