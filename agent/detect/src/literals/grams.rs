//! A set of 5-byte grams in any case, tried at every fourth position of a text. It fits a processor's first cache.

use super::{LOWER_CASE, padded_word};

pub const GRAM_BYTES: usize = 5;
pub const STRIDE: usize = 4;
/// The bytes that one word of answers covers.
pub const WORD_BYTES: usize = 64 * STRIDE;

const WORDS: usize = 1 << 12;
/// A hash's highest bits pick a word, and each five after them one of two bits of it.
const WORD_SHIFT: u32 = 32 - WORDS.ilog2();
const BIT_SHIFTS: [u32; 2] = [WORD_SHIFT - 5, WORD_SHIFT - 10];
const MULTIPLIERS: [u32; 2] = [0x9e37_79b1, 0x85eb_ca6b];

type Block = [u8; WORD_BYTES + STRIDE];

pub struct Grams {
    bits: Box<[u32; WORDS]>,
    #[cfg(target_arch = "x86_64")]
    has_avx2: bool,
}

impl Grams {
    pub fn new() -> Self {
        Self {
            bits: Box::new([0; _]),
            #[cfg(target_arch = "x86_64")]
            has_avx2: is_x86_feature_detected!("avx2"),
        }
    }

    /// The gram is the word's lowest bytes.
    pub fn insert(&mut self, gram: u64) {
        let (word, bits) = place(gram);
        self.bits[word] |= bits;
    }

    /// Fills `words` with a bit for each position that may hold a gram, the first lowest. The last may overhang the text.
    pub fn probe(&self, text: &[u8], words: &mut [u64]) {
        #[cfg(target_arch = "x86_64")]
        #[allow(unsafe_code)]
        if self.has_avx2 {
            // SAFETY: the processor has AVX2.
            return unsafe { avx2::probe(self, text, words) };
        }
        self.probe_with(text, words, |block| self.probe_each(64, |at| padded_word(&block[at..][..8])));
    }

    #[inline(always)]
    fn probe_with(&self, text: &[u8], words: &mut [u64], probe_block: impl Fn(&Block) -> u64) {
        for (index, word) in words.iter_mut().enumerate() {
            let text = &text[index * WORD_BYTES..];
            *word = match text.first_chunk() {
                Some(block) => probe_block(block),
                None => self.probe_each((text.len() / STRIDE).min(64), |at| padded_word(&text[at..])),
            };
        }
    }

    #[inline(always)]
    fn probe_each(&self, count: usize, gram_at: impl Fn(usize) -> u64) -> u64 {
        let places = (0..count).rev().map(|probe| place(gram_at(probe * STRIDE)));
        places.fold(0, |found, (word, bits)| found << 1 | u64::from(self.bits[word] & bits == bits))
    }
}

#[inline(always)]
fn place(gram: u64) -> (usize, u32) {
    let [first, second] = [gram | LOWER_CASE, (gram | LOWER_CASE) >> 8].map(|bytes| bytes as u32);
    let hash = first.wrapping_mul(MULTIPLIERS[0]).wrapping_add(second.wrapping_mul(MULTIPLIERS[1]));
    ((hash >> WORD_SHIFT) as usize, 1 << (hash >> BIT_SHIFTS[0] & 31) | 1 << (hash >> BIT_SHIFTS[1] & 31))
}

/// The same, eight positions at a time.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{BIT_SHIFTS, Block, Grams, LOWER_CASE, MULTIPLIERS, WORD_SHIFT, WORDS};

    #[target_feature(enable = "avx2")]
    pub fn probe(grams: &Grams, text: &[u8], words: &mut [u64]) {
        grams.probe_with(text, words, |block| probe_block(&grams.bits, block));
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn probe_block(bits: &[u32; WORDS], block: &Block) -> u64 {
        let mut found = 0;
        for part in 0..8 {
            let hashed = |skip: usize| {
                // SAFETY: the slice is as long as the load.
                let bytes = unsafe { _mm256_loadu_si256(block[32 * part + skip..][..32].as_ptr().cast()) };
                let lower = _mm256_or_si256(bytes, _mm256_set1_epi32(LOWER_CASE as i32));
                _mm256_mullo_epi32(lower, _mm256_set1_epi32(MULTIPLIERS[skip] as i32))
            };
            let hash = _mm256_add_epi32(hashed(0), hashed(1));
            let indexes = _mm256_srli_epi32::<{ WORD_SHIFT as i32 }>(hash);
            // SAFETY: the shift leaves each index below `WORDS`.
            let words = unsafe { _mm256_i32gather_epi32::<4>(bits.as_ptr().cast(), indexes) };
            let to_sign = |bits| _mm256_sllv_epi32(words, _mm256_andnot_si256(bits, _mm256_set1_epi32(31)));
            let first = to_sign(_mm256_srli_epi32::<{ BIT_SHIFTS[0] as i32 }>(hash));
            let second = to_sign(_mm256_srli_epi32::<{ BIT_SHIFTS[1] as i32 }>(hash));
            found |= (_mm256_movemask_ps(_mm256_castsi256_ps(_mm256_and_si256(first, second))) as u64) << (8 * part);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_processor_finds_the_same() {
        let (mut grams, mut random) = (Grams::new(), fastrand::Rng::with_seed(1));
        (0..50_000).for_each(|_| grams.insert(random.u64(..)));
        for _ in 0..100 {
            let block: Block = std::array::from_fn(|_| random.u8(..));
            let mut words = [0];
            grams.probe(&block, &mut words);
            assert!(words != [0] && words == [grams.probe_each(64, |at| padded_word(&block[at..]))]);
        }
    }
}
