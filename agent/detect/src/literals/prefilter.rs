//! Finds the first line of a buffer that holds any of a thousand literals. Healthy text spends its time here.
//!
//! Mispredicted branches cost more than the probes do, so it works in stages. The first has no branch: it probes
//! every fourth position, and sets a bit for each gram that some literal has. The second tries those few places as
//! whole 8-byte windows, and almost none is left for the third, which compares the literal.

use super::{
    FAST, LOWER_CASE, Literals, SHORTEST,
    grams::{GRAM_BYTES, Grams, STRIDE, WORD_BYTES},
    multiplier, padded_word, rarest_grams,
};

/// The words of bits that are filled before any is looked at.
const WORDS: usize = 32;
/// A site's literal that is too short for a window gets a pass of its own, if there are no more than this.
const MOST_SHORT: usize = 4;

pub struct Prefilter {
    grams: Grams,
    window_bits: Bits,
    /// Sorted by the window's bytes.
    windows: Vec<Window>,
    short: Short,
    /// Every four bytes in a row of every literal.
    pieces: Bits,
    /// The shortest literal's length, up to a window's.
    shortest: usize,
}

struct Window {
    bytes: u64,
    offset: usize,
    literal: Box<[u8]>,
}

enum Short {
    Few(Vec<Box<[u8]>>),
    Many(Literals<()>),
}

impl Prefilter {
    pub fn new<'a>(literals: impl Iterator<Item = &'a str>) -> Self {
        let mut literals: Vec<&str> = literals.filter(|text| text.len() >= SHORTEST).collect();
        literals.sort_unstable();
        literals.dedup();
        let (mut pieces, shortest) = (Bits::new(), literals.iter().map(|text| text.len()).fold(FAST, usize::min));
        literals.iter().flat_map(|text| text.as_bytes().windows(4)).for_each(|piece| pieces.insert(padded_word(piece)));
        let (long, short): (Vec<&str>, Vec<&str>) = literals.into_iter().partition(|text| text.len() >= FAST);
        let long: Vec<&[u8]> = long.into_iter().map(str::as_bytes).collect();
        let mut grams = Grams::new();
        let (mut window_bits, mut windows) = (Bits::new(), Vec::new());
        for (literal, offset) in long.iter().zip(rarest_grams(&long, GRAM_BYTES, STRIDE)) {
            let bytes = padded_word(&literal[offset..]);
            (0..STRIDE).for_each(|at| grams.insert(bytes >> (8 * at)));
            window_bits.insert(bytes);
            windows.push(Window { bytes: bytes | LOWER_CASE, offset, literal: (*literal).into() });
        }
        windows.sort_by_key(|window| window.bytes);
        let short = match short.len() {
            ..=MOST_SHORT => Short::Few(short.iter().map(|text| text.as_bytes().into()).collect()),
            _ => Short::Many(Literals::new(short.into_iter().map(|text| (text, ())))),
        };
        Self { grams, window_bits, windows, short, pieces, shortest }
    }

    /// The start of a match in the first line of `text` that has one.
    pub fn find(&self, text: &[u8]) -> Option<usize> {
        let long = self.find_long(text);
        let until = |found: Option<usize>| &text[..found.map_or(text.len(), |at| text.len().min(at + FAST))];
        let earlier = |known: Option<usize>, new: Option<usize>| known.into_iter().chain(new).min();
        match &self.short {
            Short::Few(literals) => {
                literals.iter().fold(long, |at, literal| earlier(at, find_short(until(at), literal)))
            }
            Short::Many(literals) => earlier(long, literals.find(until(long))),
        }
    }

    fn find_long(&self, text: &[u8]) -> Option<usize> {
        let mut words = [0; WORDS];
        for start in (0..text.len()).step_by(WORDS * WORD_BYTES) {
            let words = &mut words[..(text.len() - start).div_ceil(WORD_BYTES).min(WORDS)];
            self.grams.probe(&text[start..], words);
            // Most words are empty, and a branch on each would often be mispredicted.
            let mut filled = words.iter().rev().fold(0_u64, |filled, word| filled << 1 | u64::from(*word != 0));
            while filled != 0 {
                let index = filled.trailing_zeros() as usize;
                let word = &mut words[index];
                let at = start + index * WORD_BYTES + STRIDE * word.trailing_zeros() as usize;
                *word &= *word - 1;
                filled ^= u64::from(*word == 0) << index;
                if let Some(found) = self.around(text, at) {
                    return Some(found);
                }
            }
        }
        None
    }

    /// Tries the windows that hold the gram at `at`.
    #[inline(always)]
    fn around(&self, text: &[u8], at: usize) -> Option<usize> {
        let near = at.checked_sub(STRIDE - 1).and_then(|first| text[first..].first_chunk::<{ STRIDE - 1 + FAST }>());
        let is_near =
            |near: &[u8; _]| (0..STRIDE).fold(false, |is, at| is | self.window_bits.has(padded_word(&near[at..])));
        if near.is_none_or(is_near) { self.compare(text, at) } else { None }
    }

    #[cold]
    fn compare(&self, text: &[u8], at: usize) -> Option<usize> {
        (at.saturating_sub(STRIDE - 1)..=at).find_map(|at| {
            let bytes = padded_word(&text[at..]) | LOWER_CASE;
            self.window_bits.has(bytes).then_some(())?;
            let windows = &self.windows[self.windows.partition_point(|window| window.bytes < bytes)..];
            windows.iter().take_while(|window| window.bytes == bytes).find_map(|Window { offset, literal, .. }| {
                let start = at.checked_sub(*offset)?;
                text.get(start..start + literal.len())?.eq_ignore_ascii_case(literal).then_some(start)
            })
        })
    }

    /// Whether a literal could run from the end of `before` into the start of `after`, were nothing between them.
    #[inline]
    pub fn may_join(&self, before: [u8; FAST - 1], after: [u8; FAST - 1]) -> bool {
        let joined = u128::from(padded_word(&before)) | u128::from(padded_word(&after)) << (8 * before.len());
        let is_piece = |at: usize| self.pieces.has(u64::from((joined >> (8 * at)) as u32));
        // It would hold a piece that spans the gap, and a whole window of pieces around that.
        let has_window = || {
            let pieces = (0..=2 * before.len() - 4).fold(0_u32, |pieces, at| pieces | u32::from(is_piece(at)) << at);
            let windows = (1..=self.shortest - 4).fold(pieces, |starts, later| starts & pieces >> later);
            (windows & ((1 << before.len()) - 1)) >> (FAST - self.shortest) != 0
        };
        (FAST - 4..FAST - 1).fold(false, |is, at| is | is_piece(at)) && has_window()
    }
}

/// Looks for three of its bytes in a block at a time, which the compiler does with vectors.
fn find_short(text: &[u8], literal: &[u8]) -> Option<usize> {
    const BLOCK: usize = 128;
    let offsets = [0, literal.len() / 2, literal.len() - 1];
    let wanted = offsets.map(|at| literal[at] | 0x20);
    let is_at = |at: &usize| text.get(*at..at + literal.len()).is_some_and(|text| text.eq_ignore_ascii_case(literal));
    (0..text.len()).step_by(BLOCK).find_map(|start| {
        let may_be_here = match offsets.map(|at| text.get(start + at..).and_then(<[u8]>::first_chunk::<BLOCK>)) {
            [Some(a), Some(b), Some(c)] => {
                let differs =
                    |at: usize| (a[at] | 0x20) ^ wanted[0] | (b[at] | 0x20) ^ wanted[1] | (c[at] | 0x20) ^ wanted[2];
                (0..BLOCK).map(differs).fold(u8::MAX, u8::min) == 0
            }
            _ => true,
        };
        may_be_here.then(|| (start..text.len().min(start + BLOCK)).find(is_at))?
    })
}

/// A Bloom filter of up to 8 bytes in any case, whose two bits share a word.
struct Bits(Box<[u64; 1 << 12]>);

impl Bits {
    fn new() -> Self {
        Self(Box::new([0; _]))
    }

    #[inline(always)]
    fn place(bytes: u64) -> (usize, u64) {
        let hash = (bytes | LOWER_CASE).wrapping_mul(multiplier(8));
        ((hash >> 52) as usize, 1 << (hash >> 46 & 63) | 1 << (hash >> 40 & 63))
    }

    fn insert(&mut self, bytes: u64) {
        let (word, bits) = Self::place(bytes);
        self.0[word] |= bits;
    }

    #[inline(always)]
    fn has(&self, bytes: u64) -> bool {
        let (word, bits) = Self::place(bytes);
        self.0[word] & bits == bits
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_literal_may_join_wherever_it_is_cut_and_a_mere_piece_of_one_may_not() {
        for literal in ["Xid:", "oops-7", "fell off", "error) in kernel"] {
            let prefilter = Prefilter::new([literal].into_iter());
            let text = format!("#######{literal}#######").into_bytes();
            for cut in 8..7 + literal.len() {
                assert!(prefilter.may_join(*text[..cut].last_chunk().unwrap(), *text[cut..].first_chunk().unwrap()));
            }
        }
        assert!(!Prefilter::new(["error) in kernel"].into_iter()).may_join(*b"pid=12)", *b" INFO 1"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn finds_the_first_line_that_a_plain_search_finds(
            words in prop::collection::vec("[abc]{4,14}", 1..12),
            lines in prop::collection::vec((0_usize..60, 0_usize..700, "[abcABC ]{0,5}"), 0..12),
        ) {
            let line = |(pick, gap, end): &(usize, usize, String)| {
                format!("{}{}{end}", "x".repeat(*gap), words.get(*pick).map_or(String::new(), |word| word.to_uppercase()))
            };
            let text = lines.iter().map(line).collect::<Vec<_>>().join("\n");
            let found = Prefilter::new(words.iter().map(String::as_str)).find(text.as_bytes());
            let expected = text.to_lowercase().split('\n').position(|line| words.iter().any(|word| line.contains(word)));
            prop_assert_eq!(found.map(|at| text[..at].matches('\n').count()), expected);
        }
    }
}
