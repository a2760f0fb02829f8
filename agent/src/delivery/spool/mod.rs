//! The queue on disk, which also keeps each source's checkpoint.
//!
//! It is one append-only log of checksummed frames. A frame holds records together with the checkpoints that
//! follow from them, and is synced if it holds a fault. What each failure leaves behind:
//!
//! - **A crash or a power loss** takes whole frames off the end. Their sources stand before the lost records.
//! - **Damage** is skipped. If it held undelivered records, the checkpoints after it are not believed.
//! - **A failed write or sync** leaves the frame staged in memory, from where it is delivered. The next attempt
//!   writes it again from the last good end, since a failed sync cannot be retried.
//! - **A rewrite** drops what was delivered or shed, by way of a synced draft that replaces the log. It puts the
//!   checkpoints last, so that they too stand after the records that they cover.

mod disk;
mod frame;
mod recover;
mod shed;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, io, mem};

pub use self::{
    disk::Folder,
    frame::{Checkpoint, Class, Record},
};
use self::{
    disk::{Disk, Medium},
    frame::{Frame, Losses, Piece, Pieces},
    recover::{Checkpoints, recover},
    shed::{Plan, Verdict},
};

/// Above this much in memory, sources wait and routine records are shed.
const STAGED_BYTES: u64 = 2 << 20;
/// Above this much, anything is shed.
const STAGED_BYTES_AT_MOST: u64 = 8 << 20;

pub struct Spool {
    disk: Box<dyn Disk>,
    log: Box<dyn Medium>,
    /// For the log and its draft together.
    cap_bytes: u64,
    /// No frame before this offset holds an undelivered record.
    start: u64,
    end: u64,
    /// The log's size after the last rewrite, or attempt at one.
    rewritten_bytes: u64,
    /// The highest sequences given out, written to the log, and delivered.
    last_sequence: u64,
    written: u64,
    acknowledged: u64,
    checkpoints: Checkpoints,
    losses: Losses,
    /// The records and checkpoints that are not yet in the log.
    staged: Vec<Record>,
    staged_keys: BTreeSet<String>,
    /// Whether the log's name is known to be durable.
    name_synced: bool,
    /// Whether the log holds damage, which has been counted and awaits a rewrite.
    damaged: bool,
    /// Why the last write failed, until one succeeds.
    failure: Option<String>,
}

impl Spool {
    pub fn open(disk: impl Disk + 'static, cap_bytes: u64) -> io::Result<Self> {
        disk.discard_draft();
        let log = disk.open_log()?;
        let found = recover(Pieces { medium: &*log, offset: 0, end: log.size()? });
        log.truncate(found.end)?;
        let mut spool = Self {
            disk: Box::new(disk),
            log,
            cap_bytes,
            start: 0,
            end: found.end,
            rewritten_bytes: 0,
            last_sequence: found.last_sequence,
            written: found.last_sequence,
            acknowledged: found.acknowledged,
            checkpoints: found.checkpoints,
            losses: found.losses,
            staged: Vec::new(),
            staged_keys: found.rewound,
            name_synced: false,
            damaged: false,
            failure: None,
        };
        if found.damaged {
            spool.note_damage();
            spool.rewrite();
        }
        Ok(spool)
    }

    /// The checkpoints whose keys start with `prefix`.
    pub fn checkpoints<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a Vec<u8>)> {
        self.checkpoints.iter().filter(move |(key, _)| key.starts_with(prefix))
    }

    /// Queues records and moves checkpoints, in one step.
    pub fn commit(&mut self, records: Vec<Record>, checkpoints: Vec<Checkpoint>) {
        let held = self.staged_bytes();
        for mut record in records {
            if held > if record.class() <= Class::Heartbeat { STAGED_BYTES } else { STAGED_BYTES_AT_MOST } {
                self.count_loss(record.class().loss(), 1);
                continue;
            }
            self.last_sequence += 1;
            record.sequence = self.last_sequence;
            self.staged.push(record);
        }
        for Checkpoint { key, value } in checkpoints {
            match value {
                Some(value) => self.checkpoints.insert(key.clone(), value),
                None => self.checkpoints.remove(&key),
            };
            self.staged_keys.insert(key);
        }
        self.flush();
    }

    /// The oldest undelivered records, up to a size and a number. One that is larger comes alone.
    pub fn peek(&mut self, most_bytes: u64, most_records: usize) -> Vec<Record> {
        if self.skip_delivered() {
            self.note_damage();
        }
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for record in self.undelivered() {
            bytes += record.bytes();
            if !batch.is_empty() && (bytes > most_bytes || batch.len() == most_records) {
                break;
            }
            batch.push(record);
        }
        batch
    }

    /// Forgets the records up to `sequence`. The next frame says so: until then a crash only sends them again.
    pub fn acknowledge(&mut self, sequence: u64) {
        self.acknowledged = self.acknowledged.max(sequence);
        self.staged.retain(|record| record.sequence > sequence);
        if self.acknowledged >= self.written && self.end > self.cap_bytes / 64 + 2 * self.checkpoint_bytes() {
            self.rewrite();
        }
    }

    pub fn count_loss(&mut self, reason: &str, count: u64) {
        *self.losses.entry(reason.to_owned()).or_default() += count;
    }

    pub fn losses(&self) -> &Losses {
        &self.losses
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// At most how much is left to deliver.
    pub fn backlog_bytes(&self) -> u64 {
        self.staged_bytes() + if self.acknowledged < self.written { self.end - self.start } else { 0 }
    }

    /// Whether half of the way to shedding is used up.
    pub fn is_crowded(&self) -> bool {
        self.backlog_bytes() > self.cap_bytes / 4
    }

    /// Whether the disk refuses writes, and memory holds all that it should.
    pub fn is_blocked(&self) -> bool {
        self.staged_bytes() > STAGED_BYTES
    }

    fn staged_bytes(&self) -> u64 {
        self.staged.iter().map(Record::bytes).sum()
    }

    fn checkpoint_bytes(&self) -> u64 {
        self.checkpoints.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum()
    }

    fn pieces(&self) -> Pieces<'_> {
        Pieces { medium: &*self.log, offset: self.start, end: self.end }
    }

    fn undelivered(&self) -> impl Iterator<Item = Record> {
        let written = self.pieces().flat_map(|piece| match piece {
            Piece::Frame(frame) => frame.records,
            Piece::Damage | Piece::Torn => Vec::new(),
        });
        written.chain(self.staged.iter().cloned()).filter(|record| record.sequence > self.acknowledged)
    }

    /// Moves `start` up to the first undelivered record, and says whether it passed any damage.
    fn skip_delivered(&mut self) -> bool {
        let (mut pieces, mut start, mut damaged) = (self.pieces(), self.start, false);
        while let Some(piece) = pieces.next() {
            match piece {
                Piece::Frame(frame) if frame.records.iter().any(|record| record.sequence > self.acknowledged) => break,
                Piece::Frame(_) => {}
                Piece::Damage | Piece::Torn => damaged = true,
            }
            start = pieces.offset;
        }
        self.start = start;
        damaged
    }

    fn frame<'a>(&self, follows: u64, keys: impl IntoIterator<Item = &'a String>) -> Frame {
        let checkpoint = |key: &String| Checkpoint { key: key.clone(), value: self.checkpoints.get(key).cloned() };
        Frame {
            follows,
            acknowledged: self.acknowledged,
            records: Vec::new(),
            checkpoints: keys.into_iter().map(checkpoint).collect(),
            losses: self.losses.clone(),
        }
    }

    fn flush(&mut self) {
        let mut frame = self.frame(self.written, &self.staged_keys);
        frame.records = mem::take(&mut self.staged);
        match self.append(&frame) {
            Ok(bytes) => self.note_written(self.end + bytes),
            Err(error) => {
                self.staged = frame.records;
                self.note_failure(&error);
            }
        }
        let is_full = self.end > (self.cap_bytes / 2).max(self.rewritten_bytes + self.cap_bytes / 8);
        if is_full || (self.damaged && self.failure.is_none()) {
            self.rewrite();
        }
    }

    fn append(&mut self, frame: &Frame) -> io::Result<u64> {
        if frame == &Frame::default() {
            return Ok(0);
        }
        if self.failure.is_some() {
            self.log.truncate(self.end)?;
        }
        let bytes = frame.to_bytes();
        self.log.write(self.end, &bytes)?;
        // Anything less than a fault is not worth a sync every few seconds on a training node.
        if self.failure.is_some() || frame.records.iter().any(|record| record.class() >= Class::Fault) {
            self.log.sync()?;
            if !self.name_synced {
                self.disk.sync()?;
                self.name_synced = true;
            }
        }
        Ok(bytes.len() as u64)
    }

    fn note_written(&mut self, end: u64) {
        (self.end, self.written) = (end, self.last_sequence);
        self.staged.clear();
        self.staged_keys.clear();
        if self.failure.take().is_some() {
            tracing::info!("the spool can be written again");
        }
    }

    fn note_failure(&mut self, error: &io::Error) {
        if self.failure.replace(error.to_string()).is_none() {
            tracing::error!("cannot write the spool, so reports wait in memory: {error}");
        }
    }

    fn note_damage(&mut self) {
        if !mem::replace(&mut self.damaged, true) {
            tracing::warn!("a part of the spool is damaged, and is skipped");
            self.count_loss("spool_damage", 1);
        }
    }

    fn rewrite(&mut self) {
        if self.pieces().any(|piece| !matches!(piece, Piece::Frame(_))) {
            self.note_damage();
        }
        match self.write_draft() {
            Ok((draft, end, losses)) => {
                if losses != self.losses {
                    tracing::warn!("the spool is full, so its least important records were dropped");
                }
                (self.log, self.start, self.losses, self.damaged) = (draft, 0, losses, false);
                self.name_synced = self.disk.sync().is_ok();
                self.note_written(end);
            }
            Err(error) => {
                self.disk.discard_draft();
                tracing::debug!("cannot compact the spool: {error}");
            }
        }
        self.rewritten_bytes = self.end;
    }

    /// Replaces the log, and gives the new one with its size and the losses that it records.
    fn write_draft(&self) -> io::Result<(Box<dyn Medium>, u64, Losses)> {
        let draft = self.disk.create_draft()?;
        let mut end = 0;
        let mut write = |frame: &Frame| {
            let (start, bytes) = (end, frame.to_bytes());
            end += bytes.len() as u64;
            draft.write(start, &bytes)
        };
        let budget = (self.cap_bytes * 3 / 8).saturating_sub(self.checkpoint_bytes()).max(self.cap_bytes / 8);
        let mut plan = Plan::new(|| self.undelivered(), budget);
        let mut last = self.frame(self.last_sequence, self.checkpoints.keys());
        let (mut frame, mut frame_bytes) = (Frame::default(), 0);
        for record in self.undelivered() {
            match plan.judge(&record) {
                Verdict::Superseded => {}
                Verdict::Shed(class) => *last.losses.entry(class.loss().to_owned()).or_default() += 1,
                Verdict::Keep => {
                    let follows = record.sequence;
                    frame_bytes += record.bytes();
                    frame.records.push(record);
                    if frame_bytes > (self.cap_bytes / 32).min(256 << 10) {
                        write(&mem::replace(&mut frame, Frame { follows, ..Frame::default() }))?;
                        frame_bytes = 0;
                    }
                }
            }
        }
        for frame in [&frame, &last].into_iter().filter(|frame| **frame != Frame::default()) {
            write(frame)?;
        }
        draft.sync()?;
        self.disk.promote_draft()?;
        Ok((draft, end, last.losses))
    }
}
