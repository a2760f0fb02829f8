//! A file of history, line by line.

use std::io::{self, BufRead, BufReader, Read};

use faultline_proto::Event;
use flate2::bufread::MultiGzDecoder;

use super::line;

const LINE_BYTES: u64 = 1 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("line {number}: {problem}")]
    Line { number: u64, problem: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What a file holds, whether or not it is gzipped.
pub fn unpacked<'a>(mut input: impl BufRead + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let is_packed = input.fill_buf()?.starts_with(&GZIP_MAGIC);
    Ok(if is_packed { Box::new(BufReader::new(MultiGzDecoder::new(input))) } else { Box::new(input) })
}

/// Gives each event to `take`. It stops at the first that is unfit or is refused.
pub fn read_events(
    mut input: impl BufRead,
    mut take: impl FnMut(Event) -> Result<(), String>,
) -> Result<(), ReadError> {
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        let refuse = |problem| ReadError::Line { number, problem };
        match input.by_ref().take(LINE_BYTES).read_until(b'\n', &mut bytes)? as u64 {
            0 => break,
            LINE_BYTES if !bytes.ends_with(b"\n") => return Err(refuse("it is over 1 MiB".to_owned())),
            _ => {}
        }
        let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes).trim_ascii();
        if !text.is_empty() {
            line::parse(text).and_then(&mut take).map_err(refuse)?;
        }
    }
    Ok(())
}
