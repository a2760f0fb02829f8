//! Compressed logs, and those that cannot be read as they are.

use std::io::{self, BufRead, BufReader, Read};

use flate2::read::MultiGzDecoder;
use ruzstd::decoding::{
    BlockDecodingStrategy, FrameDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError},
};

use super::{Input, converted};

/// Formats that would otherwise be read as text with no fault in it, and what unpacks each.
const REFUSED: [(&[u8], &str); 5] = [
    (b"\xfd7zXZ\0", "it is xz; pipe it through `xz -dc`"),
    (b"BZh91AY&SY", "it is bzip2; pipe it through `bzip2 -dc`"),
    (b"\x04\x22\x4d\x18", "it is lz4; pipe it through `lz4 -dc`"),
    (b"PK\x03\x04", "it is a zip archive; pipe it through `unzip -p`"),
    (b"LPKSHHRH", "it is a binary journal; pipe it through `journalctl -o json --file`"),
];

pub fn layer<'a>(start: &[u8], input: Input<'a>) -> io::Result<Input<'a>> {
    if let Some((_, remedy)) = REFUSED.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(io::Error::new(io::ErrorKind::Unsupported, *remedy));
    }
    Ok(match start {
        [0x1f, 0x8b, 0x08, ..] => Box::new(MultiGzDecoder::new(input)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => zstd(input),
        [1..0x80, 0, 1..0x80, 0, 1..0x80, 0, 1..0x80, 0, ..] => return Err(unmarked("LE")),
        [0, 1..0x80, 0, 1..0x80, 0, 1..0x80, 0, 1..0x80, ..] => return Err(unmarked("BE")),
        _ => input,
    })
}

fn unmarked(order: &str) -> io::Error {
    let remedy = format!("it is UTF-16 with no byte order mark; pipe it through `iconv -f UTF-16{order} -t UTF-8`");
    io::Error::new(io::ErrorKind::Unsupported, remedy)
}

/// Reads every frame, where the crate's own reader stops after one.
fn zstd(input: Input<'_>) -> Input<'_> {
    let (mut input, mut decoder, mut in_frame) = (BufReader::new(input), FrameDecoder::new(), false);
    let damaged =
        |error: FrameDecoderError| io::Error::new(io::ErrorKind::InvalidData, format!("bad zstd data: {error}"));
    converted(move |text| {
        if !in_frame {
            if input.fill_buf()?.is_empty() {
                return Ok(false);
            }
            match decoder.reset(&mut input) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                    return io::copy(&mut input.by_ref().take(length.into()), &mut io::sink()).map(|_| true);
                }
                result => result.map_err(damaged)?,
            }
        }
        in_frame = !decoder.decode_blocks(&mut input, BlockDecodingStrategy::UptoBlocks(1)).map_err(damaged)?;
        decoder.collect_to_writer(text).map(|_| true)
    })
}
