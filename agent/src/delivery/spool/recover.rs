//! Reads the log at start-up.

use std::collections::{BTreeMap, BTreeSet};

use super::frame::{Losses, Piece, Pieces};

pub type Checkpoints = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
pub struct Recovered {
    /// The end of the last whole frame.
    pub end: u64,
    pub last_sequence: u64,
    pub acknowledged: u64,
    pub checkpoints: Checkpoints,
    pub losses: Losses,
    pub damaged: bool,
    /// The keys whose last entry in the log is not to be believed.
    pub rewound: BTreeSet<String>,
}

/// A damaged stretch of the log.
struct Gap {
    checkpoints_before: Checkpoints,
    /// The highest sequence that it can have held, once a frame follows it.
    reaches: Option<u64>,
}

pub fn recover(mut pieces: Pieces<'_>) -> Recovered {
    let mut found = Recovered::default();
    let mut gap: Option<Gap> = None;
    let mut in_gap = false;
    while let Some(piece) = pieces.next() {
        let frame = match piece {
            Piece::Frame(frame) => frame,
            Piece::Torn => break,
            Piece::Damage => {
                gap.get_or_insert_with(|| Gap { checkpoints_before: found.checkpoints.clone(), reaches: None });
                (found.damaged, in_gap) = (true, true);
                continue;
            }
        };
        if let Some(gap) = gap.as_mut().filter(|_| in_gap && frame.follows > found.last_sequence) {
            gap.reaches = Some(frame.follows);
        }
        in_gap = false;
        found.end = pieces.offset;
        found.acknowledged = found.acknowledged.max(frame.acknowledged);
        let last = frame.records.last().map_or(frame.follows, |record| record.sequence);
        found.last_sequence = found.last_sequence.max(last).max(found.acknowledged);
        found.losses.extend(frame.losses);
        for checkpoint in frame.checkpoints {
            match checkpoint.value {
                Some(value) => found.checkpoints.insert(checkpoint.key, value),
                None => found.checkpoints.remove(&checkpoint.key),
            };
        }
    }
    // Undelivered records were destroyed, so the sources go back to where they can be read again.
    if let Some(gap) = gap.filter(|gap| gap.reaches > Some(found.acknowledged)) {
        let later = std::mem::replace(&mut found.checkpoints, gap.checkpoints_before);
        found.rewound = later.into_keys().chain(found.checkpoints.keys().cloned()).collect();
    }
    found
}
