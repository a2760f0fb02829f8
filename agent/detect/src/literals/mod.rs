//! Finds any of hundreds of literals, ignoring ASCII case, without looking at most bytes.
//!
//! A literal of 8 bytes holds four overlapping 5-byte grams, so probing every fourth position of a text against a
//! table of grams cannot miss it. Unlike the SIMD searchers, which give up beyond 64 literals, this keeps its speed
//! as rules are added.

mod grams;
mod prefilter;

use std::ops::ControlFlow;

pub use prefilter::Prefilter;

/// Shorter literals match too much to be worth searching for.
pub const SHORTEST: usize = 4;
/// A set whose literals are all this long is searched at full speed.
pub const FAST: usize = 8;

/// A byte for each slot takes fewer instructions to test than a bit. The default suits searches of single lines.
const SMALL: usize = 1 << 14;
const BUCKETS: usize = 1 << 11;
/// What healthy logs are full of. A literal is found by the part of it that is least like this.
const COMMON: &str = include_str!("../../rules/common-words.txt");
const LOWER_CASE: u64 = 0x2020_2020_2020_2020;

/// Where a gram sits in a literal.
#[derive(Clone, Copy)]
struct Gram {
    slot: u32,
    literal: u32,
    offset: u32,
    /// The literal's first bytes, which settle most candidates without a look at the rest.
    start: u32,
}

pub struct Literals<T, const SLOTS: usize = SMALL> {
    literals: Vec<(Box<[u8]>, T)>,
    multiplier: u64,
    stride: usize,
    occupied: Box<[bool; SLOTS]>,
    /// Sorted by slot, with the index at which each bucket of slots starts.
    grams: Vec<Gram>,
    buckets: Vec<u32>,
}

impl<T: Copy, const SLOTS: usize> Literals<T, SLOTS> {
    /// Literals under [`SHORTEST`] bytes are left out.
    pub fn new<'a>(literals: impl IntoIterator<Item = (&'a str, T)>) -> Self {
        let literals: Vec<(Box<[u8]>, T)> = literals
            .into_iter()
            .filter(|(text, _)| text.len() >= SHORTEST)
            .map(|(text, tag)| (text.as_bytes().into(), tag))
            .collect();
        let shortest = literals.iter().map(|(text, _)| text.len()).min().unwrap_or(FAST);
        let (width, stride) = match shortest {
            FAST.. => (5, 4),
            5.. => (4, 2),
            _ => (4, 1),
        };
        let multiplier = multiplier(width);
        let texts: Vec<&[u8]> = literals.iter().map(|(text, _)| &**text).collect();
        let mut grams = Vec::new();
        for (literal, (text, first)) in texts.iter().zip(rarest_grams(&texts, width, stride)).enumerate() {
            grams.extend((first..first + stride).map(|at| Gram {
                slot: slot::<SLOTS>(padded_word(&text[at..]), multiplier) as u32,
                literal: literal as u32,
                offset: at as u32,
                start: (padded_word(text) | LOWER_CASE) as u32,
            }));
        }
        grams.sort_by_key(|gram| gram.slot);
        let mut occupied: Box<[bool; SLOTS]> = vec![false; SLOTS].try_into().expect("the length is the type's");
        let mut buckets = vec![0; BUCKETS + 1];
        for gram in &grams {
            occupied[gram.slot as usize] = true;
            buckets[gram.slot as usize / (SLOTS / BUCKETS) + 1] += 1;
        }
        for bucket in 0..BUCKETS {
            buckets[bucket + 1] += buckets[bucket];
        }
        Self { literals, multiplier, stride, occupied, grams, buckets }
    }

    /// The start of a match in the first line of `text` that has one.
    pub fn find(&self, text: &[u8]) -> Option<usize> {
        self.search(text, &mut |start, _| ControlFlow::Break(start)).break_value()
    }

    /// Gives the start and the tag of every match.
    pub fn each(&self, text: &[u8], mut found: impl FnMut(usize, T)) {
        let _ = self.search(text, &mut |start, tag| {
            found(start, tag);
            ControlFlow::Continue(())
        });
    }

    fn search(&self, text: &[u8], found: &mut impl FnMut(usize, T) -> ControlFlow<usize>) -> ControlFlow<usize> {
        match self.stride {
            4 => self.search_by::<4>(text, found),
            2 => self.search_by::<2>(text, found),
            _ => self.search_by::<1>(text, found),
        }
    }

    fn search_by<const STRIDE: usize>(
        &self,
        text: &[u8],
        found: &mut impl FnMut(usize, T) -> ControlFlow<usize>,
    ) -> ControlFlow<usize> {
        const PROBES: usize = 8;
        let (occupied, multiplier) = (&*self.occupied, self.multiplier);
        let mut at = 0;
        while let Some(block) = text.get(at..at + (PROBES - 1) * STRIDE + 8) {
            for probe in 0..PROBES {
                let slot = slot::<SLOTS>(padded_word(&block[probe * STRIDE..][..8]), multiplier);
                if occupied[slot] {
                    self.verify(text, at + probe * STRIDE, slot, found)?;
                }
            }
            at += PROBES * STRIDE;
        }
        while at + SHORTEST <= text.len() {
            let slot = slot::<SLOTS>(padded_word(&text[at..]), multiplier);
            if occupied[slot] {
                self.verify(text, at, slot, found)?;
            }
            at += STRIDE;
        }
        ControlFlow::Continue(())
    }

    #[inline(never)]
    fn verify(
        &self,
        text: &[u8],
        at: usize,
        slot: usize,
        found: &mut impl FnMut(usize, T) -> ControlFlow<usize>,
    ) -> ControlFlow<usize> {
        let bucket = slot / (SLOTS / BUCKETS);
        let grams = &self.grams[self.buckets[bucket] as usize..self.buckets[bucket + 1] as usize];
        for gram in grams.iter().filter(|gram| gram.slot as usize == slot) {
            let Some(start) = at.checked_sub(gram.offset as usize) else { continue };
            if (padded_word(&text[start..]) | LOWER_CASE) as u32 != gram.start {
                continue;
            }
            let (literal, tag) = &self.literals[gram.literal as usize];
            let is_literal = |text: &[u8]| text == &**literal || text.eq_ignore_ascii_case(literal);
            if text.get(start..start + literal.len()).is_some_and(is_literal) {
                found(start, *tag)?;
            }
        }
        ControlFlow::Continue(())
    }
}

/// The shift drops the bytes of a word that lie beyond the gram.
const fn multiplier(width: usize) -> u64 {
    0x9e37_79b9_7f4a_7c15 << (64 - 8 * width)
}

/// For each literal, where its `count` grams in a row start that other text is least likely to hold.
fn rarest_grams(literals: &[&[u8]], width: usize, count: usize) -> Vec<usize> {
    const SLOTS: usize = 1 << 16;
    let slots_of = |text: &[u8]| -> Vec<usize> {
        (0..=text.len() - width).map(|at| slot::<SLOTS>(padded_word(&text[at..]), multiplier(width))).collect()
    };
    let slots: Vec<Vec<usize>> = literals.iter().map(|text| slots_of(text)).collect();
    // A gram that many literals share, such as "error", is slow to verify and common in logs too.
    let mut costs = vec![0_u8; SLOTS];
    let shared = slots.iter().flatten().map(|slot| (*slot, 1));
    for (slot, cost) in shared.chain(slots_of(COMMON.as_bytes()).into_iter().map(|slot| (slot, 32))) {
        costs[slot] = costs[slot].saturating_add(cost);
    }
    let rarest = |(text, slots): (&&[u8], &Vec<usize>)| {
        // A run of letters is likelier in other text than one that joins two words.
        let cost = |(gram, slot): (&[u8], &usize)| usize::from(costs[*slot]) + 2 * usize::from(is_one_word(gram));
        let costs: Vec<usize> = text.windows(width).zip(slots).map(cost).collect();
        (0..=costs.len() - count).min_by_key(|start| costs[*start..start + count].iter().sum::<usize>()).unwrap_or(0)
    };
    literals.iter().zip(&slots).map(rarest).collect()
}

fn is_one_word(gram: &[u8]) -> bool {
    gram.trim_ascii().iter().all(u8::is_ascii_alphabetic)
}

#[inline(always)]
fn slot<const SLOTS: usize>(word: u64, multiplier: u64) -> usize {
    ((word | LOWER_CASE).wrapping_mul(multiplier) >> (64 - SLOTS.ilog2())) as usize
}

#[inline(always)]
fn padded_word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn finds_exactly_what_a_plain_search_finds(
            shortest in 4_usize..10,
            words in prop::collection::vec("[ab]{10,14}", 1..5),
            picks in prop::collection::vec((0_usize..5, "[abAB ]{0,9}"), 0..12),
        ) {
            let words: Vec<&str> = words.iter().enumerate().map(|(index, word)| &word[..(shortest + index).min(10)]).collect();
            let text: String = picks.iter().map(|(pick, gap)| format!("{gap}{}", words[pick % words.len()])).collect();
            let mut found = Vec::new();
            Literals::<_>::new(words.iter().copied().zip(0..)).each(text.as_bytes(), |start, tag| found.push((start, tag)));
            found.sort_unstable();
            let lower = text.to_lowercase();
            let every = (0..text.len()).flat_map(|start| (0..words.len()).map(move |tag| (start, tag)));
            let expected: Vec<_> = every.filter(|(start, tag)| lower[*start..].starts_with(words[*tag])).collect();
            prop_assert_eq!(found, expected);
        }
    }
}
