//! The log's unit: a marker, a length, a checksum and one protobuf [`Frame`].

use std::collections::BTreeMap;

use prost::Message;

use super::disk::Medium;

/// Its first byte is never part of UTF-8, so text from a log cannot pose as a frame.
const MARKER: [u8; 4] = *b"\xf5FLT";
const HEADER_BYTES: usize = 12;
const SEARCH_BYTES: usize = 64 << 10;

/// Counts of what was discarded or missed, by reason.
pub type Losses = BTreeMap<String, u64>;

/// What a record is worth when the spool is full, least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub enum Class {
    Sample = 0,
    /// A fault like an earlier one that is still waiting.
    Repeat = 1,
    /// A node state that says nothing new.
    Heartbeat = 2,
    /// A changed node state, or a job's presence.
    Inventory = 3,
    Fault = 4,
    CriticalFault = 5,
}

/// Something to deliver.
#[derive(Clone, PartialEq, Message)]
pub struct Record {
    /// Set by the spool.
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    #[prost(enumeration = "Class", tag = "2")]
    pub class: i32,
    /// A later record with the same subject makes this one needless.
    #[prost(fixed64, optional, tag = "3")]
    pub subject: Option<u64>,
    /// A record is a repeat if an earlier one has the same likeness.
    #[prost(fixed64, optional, tag = "4")]
    pub likeness: Option<u64>,
    #[prost(bytes = "vec", tag = "5")]
    pub body: Vec<u8>,
}

impl Record {
    /// Its share of the log, with room for its fields.
    pub fn bytes(&self) -> u64 {
        self.body.len() as u64 + 40
    }
}

/// Where a source stands. No value means that the source is forgotten.
#[derive(Clone, PartialEq, Message)]
pub struct Checkpoint {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes = "vec", optional, tag = "2")]
    pub value: Option<Vec<u8>>,
}

/// What becomes durable together.
#[derive(Clone, PartialEq, Message)]
pub struct Frame {
    /// No record in an earlier frame has a higher sequence.
    #[prost(uint64, tag = "1")]
    pub follows: u64,
    #[prost(uint64, tag = "2")]
    pub acknowledged: u64,
    #[prost(message, repeated, tag = "3")]
    pub records: Vec<Record>,
    #[prost(message, repeated, tag = "4")]
    pub checkpoints: Vec<Checkpoint>,
    #[prost(btree_map = "string, uint64", tag = "5")]
    pub losses: BTreeMap<String, u64>,
}

impl Frame {
    pub fn to_bytes(&self) -> Vec<u8> {
        let length = self.encoded_len();
        let mut bytes = Vec::with_capacity(HEADER_BYTES + length);
        bytes.extend(MARKER);
        bytes.extend((length as u32).to_le_bytes());
        bytes.extend([0; 4]);
        self.encode_raw(&mut bytes);
        let checksum = crc32fast::hash(&bytes[HEADER_BYTES..]);
        bytes[8..HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }
}

pub enum Piece {
    Frame(Frame),
    /// Bytes that are no frame, up to the next marker.
    Damage,
    /// The start of a last frame, as a crash in the middle of a write leaves.
    Torn,
}

/// The pieces of a log from `offset` to `end`. What cannot be read counts as damage.
pub struct Pieces<'a> {
    pub medium: &'a dyn Medium,
    /// Where the next piece starts.
    pub offset: u64,
    pub end: u64,
}

impl Iterator for Pieces<'_> {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        if self.offset >= self.end {
            return None;
        }
        let piece = self.read();
        if matches!(piece, Piece::Frame(_)) {
            return Some(piece);
        }
        self.offset = self.next_marker();
        Some(if self.offset < self.end { Piece::Damage } else { piece })
    }
}

impl Pieces<'_> {
    fn read(&mut self) -> Piece {
        let Some(room) = (self.end - self.offset).checked_sub(HEADER_BYTES as u64) else { return Piece::Torn };
        let mut header = [[0; 4]; 3];
        if self.medium.read(self.offset, header.as_flattened_mut()).is_err() || header[0] != MARKER {
            return Piece::Damage;
        }
        let length = u32::from_le_bytes(header[1]);
        if u64::from(length) > room {
            return Piece::Torn;
        }
        let start = self.offset + HEADER_BYTES as u64;
        let mut payload = vec![0; length as usize];
        // An empty payload has the checksum zero, which a marker before unwritten blocks would match.
        if length == 0
            || self.medium.read(start, &mut payload).is_err()
            || crc32fast::hash(&payload) != u32::from_le_bytes(header[2])
        {
            return Piece::Damage;
        }
        let Ok(frame) = Frame::decode(payload.as_slice()) else { return Piece::Damage };
        self.offset = start + u64::from(length);
        Piece::Frame(frame)
    }

    fn next_marker(&self) -> u64 {
        let mut block = vec![0; SEARCH_BYTES];
        for start in (self.offset + 1..self.end).step_by(SEARCH_BYTES - MARKER.len()) {
            let block = &mut block[..(self.end - start).min(SEARCH_BYTES as u64) as usize];
            if self.medium.read(start, block).is_ok()
                && let Some(found) = memchr::memmem::find(block, &MARKER)
            {
                return start + found as u64;
            }
        }
        self.end
    }
}
