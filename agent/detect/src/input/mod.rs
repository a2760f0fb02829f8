//! Saved logs, as people save them.

mod journal;
mod unpack;

use std::{
    collections::VecDeque,
    io::{self, Read},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use faultline_proto::{Ending, Fault, NodeState};

use crate::{Calendar, Detector, Rules};

const READ_BYTES: usize = 128 << 10;
/// Where faults are dense, less is read at once, so that they are still in the processor's cache when they are given.
const DENSE_READ_BYTES: usize = 8 << 10;
const DENSE_FAULTS: usize = 16;
/// Enough of a file's start to tell its format.
const SNIFFED_BYTES: u64 = 512;

type Input<'a> = Box<dyn Read + 'a>;

/// What a saved log tells.
#[derive(Debug, Clone, PartialEq)]
pub enum Found {
    /// A fault in its final state.
    Fault(Box<Fault>),
    /// A driver was loaded.
    Driver(Box<NodeState>),
}

/// Reads a saved log to its end, in bounded memory. What came before an error is given before the error.
pub struct Scan<'a> {
    rules: &'a Rules,
    input: Option<Input<'a>>,
    detector: Detector,
    buffer: Vec<u8>,
    is_dense: bool,
    ready: VecDeque<io::Result<Found>>,
}

impl<'a> Scan<'a> {
    /// `input` may be gzip or zstd, UTF-16, and any of `journalctl`'s output. Ids come from `identity`.
    pub fn new(rules: &'a Rules, identity: &str, input: impl Read + 'a, calendar: Calendar) -> io::Result<Self> {
        let mut input: Input<'a> = Box::new(input);
        for layer in [unpack::layer, unpack::layer, decode, journal::layer] {
            let mut start = Vec::new();
            // An error here comes again on the next read, after the bytes that came before it.
            let failure = input.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start).err();
            let rest: Input<'a> = if let Some(error) = failure { Box::new(Failed(Some(error))) } else { input };
            input = layer(&start.clone(), Box::new(io::Cursor::new(start).chain(rest)))?;
        }
        let detector = Detector::for_saved_log(identity, calendar);
        Ok(Self {
            rules,
            input: Some(input),
            detector,
            buffer: vec![0; READ_BYTES],
            is_dense: false,
            ready: VecDeque::new(),
        })
    }

    pub fn with_endings(self) -> Self {
        Self { detector: self.detector.with_endings(), ..self }
    }

    /// How each attempt in the log ended, once it has been read.
    pub fn endings(&mut self) -> Vec<Ending> {
        self.detector.take_endings(None)
    }
}

impl Iterator for Scan<'_> {
    type Item = io::Result<Found>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            let room = if self.is_dense { DENSE_READ_BYTES } else { READ_BYTES };
            let (faults, failure) = match self.input.as_mut()?.read(&mut self.buffer[..room]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(length @ 1..) => {
                    self.detector.append(self.rules, &self.buffer[..length]);
                    (self.detector.take_closed(), None)
                }
                end => {
                    self.input = None;
                    (self.detector.finish(self.rules), end.err())
                }
            };
            self.is_dense = faults.len() >= DENSE_FAULTS;
            self.ready.extend(self.detector.take_loads().into_iter().map(|state| Ok(Found::Driver(state.into()))));
            self.ready.extend(faults.into_iter().map(|fault| Ok(Found::Fault(fault.into()))).chain(failure.map(Err)));
        }
        self.ready.pop_front()
    }
}

fn decode<'a>(_: &[u8], input: Input<'a>) -> io::Result<Input<'a>> {
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)))
}

struct Failed(Option<io::Error>);

impl Read for Failed {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

/// A reader over a function that appends the next piece of text, and says when there is no more.
struct Converted<F> {
    next: F,
    pending: io::Cursor<Vec<u8>>,
}

fn converted<'a>(next: impl FnMut(&mut Vec<u8>) -> io::Result<bool> + 'a) -> Input<'a> {
    Box::new(Converted { next, pending: io::Cursor::default() })
}

impl<F: FnMut(&mut Vec<u8>) -> io::Result<bool>> Read for Converted<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.pending.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            self.pending.set_position(0);
            self.pending.get_mut().clear();
            if !(self.next)(self.pending.get_mut())? && self.pending.get_ref().is_empty() {
                return Ok(0);
            }
        }
    }
}
