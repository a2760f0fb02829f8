//! JSON Lines and CSV.

use std::io::{self, Write};

use faultline_proto::text::printable;
use serde::Serialize;

const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Prints one JSON object on one line.
pub fn json(record: &impl Serialize) -> io::Result<()> {
    let mut line = Vec::new();
    json_line(record, &mut line)?;
    super::bytes(&line)
}

/// Also escapes the controls that JSON allows and terminals obey.
pub fn json_line(record: &impl Serialize, into: &mut Vec<u8>) -> io::Result<()> {
    let start = into.len();
    serde_json::to_writer(&mut *into, record)?;
    if into[start..].iter().copied().fold(0, u8::max) > b'~' {
        for character in String::from_utf8_lossy(&into.split_off(start)).chars() {
            if printable(character.encode_utf8(&mut [0; 4])).starts_with(character) {
                write!(into, "{character}")?;
            } else {
                write!(into, "\\u{:04x}", u32::from(character))?;
            }
        }
    }
    into.push(b'\n');
    Ok(())
}

pub(super) fn csv_line<'a>(fields: impl Iterator<Item = &'a str>, into: &mut Vec<u8>) -> io::Result<()> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(256).from_writer(into);
    writer.write_record(fields.map(defused))?;
    writer.flush()
}

/// Puts an apostrophe before whatever a spreadsheet would run. In many locales they split at semicolons.
fn defused(field: &str) -> String {
    if field.parse::<f64>().is_ok_and(f64::is_finite) {
        return field.to_owned();
    }
    let parts = field.split(';').map(|part| match part.trim_start_matches([' ', '"']).starts_with(FORMULA_STARTS) {
        true => format!("'{part}"),
        false => part.to_owned(),
    });
    parts.collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_defused_and_numbers_are_not() {
        let mut line = Vec::new();
        csv_line(["=1+1", " @SUM(A1)", "a;+b", "-2.5", "-2+3", "say \"x\", y"].into_iter(), &mut line).unwrap();
        assert_eq!(String::from_utf8(line).unwrap(), "'=1+1,' @SUM(A1),a;'+b,-2.5,'-2+3,\"say \"\"x\"\", y\"\n");
    }

    #[test]
    fn json_holds_no_terminal_control_and_reads_back_equal() {
        let text = "é\u{9b}2J\u{7f}\u{202e}\x1b\\";
        let mut line = Vec::new();
        json_line(&text, &mut line).unwrap();
        let line = String::from_utf8(line).unwrap();
        assert_eq!(line, "\"é\\u009b2J\\u007f\\u202e\\u001b\\\\\"\n");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), text);
    }
}
