//! A bounded set of a job's ranks.

use serde::{Deserialize, Serialize};

const MOST_RANKS: u32 = 1 << 17;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Ranks(Vec<u32>);

impl Ranks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn insert(&mut self, rank: u32) {
        if rank < MOST_RANKS {
            let word = rank as usize / 32;
            self.0.resize(self.0.len().max(word + 1), 0);
            self.0[word] |= 1 << (rank % 32);
        }
    }

    pub fn contains(&self, rank: u32) -> bool {
        self.0.get(rank as usize / 32).is_some_and(|word| word >> (rank % 32) & 1 != 0)
    }

    /// As `0-138,140`. `None` if there are no ranks or they take more than `bytes`, since a part would mislead.
    pub fn ranges(&self, bytes: usize) -> Option<String> {
        let (mut text, mut rank) = (String::new(), 0);
        while let Some(first) = (rank..self.0.len() as u32 * 32).find(|rank| self.contains(*rank)) {
            rank = (first..).find(|rank| !self.contains(*rank))?;
            text += &if rank == first + 1 { format!(",{first}") } else { format!(",{first}-{}", rank - 1) };
            if text.len() > bytes {
                return None;
            }
        }
        text.get(1..).map(str::to_owned)
    }
}
