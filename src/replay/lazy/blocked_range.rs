//! The traffic that a block covers, and a cache of it that rules with the same `block_for` share.
//!
//! A block from a checkpoint at time `now` to `block_end` covers the key's calls with `now < start <= block_end`.
//! That range depends only on the checkpoint and the duration, and not on earlier blocks, so it can be shared.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::evidence::{Checkpoints, Cursor};

/// The effect of one block on its key.
#[derive(Clone)]
pub struct BlockedRange {
    /// The blocked positions in the traffic.
    pub positions: Range<u32>,
    /// The cursor before the first outcome that is known after the block ends.
    pub evidence_start: Cursor,
}

/// For one block duration, the [`BlockedRange`] of each checkpoint, packed into two words. It is filled on demand.
pub struct BlockedRangeCache(Vec<[AtomicU64; 2]>);

impl BlockedRangeCache {
    pub fn new(checkpoints: &Checkpoints) -> Self {
        Self(checkpoints.entries.iter().map(|_| Default::default()).collect())
    }

    /// A word of 0 means not computed: a real one is never 0, because the error that tripped the block precedes both
    /// the range and the cursor. Threads that race store equal values, so relaxed ordering is enough.
    #[inline]
    pub fn get_or_compute(&self, checkpoint_index: usize, compute: impl FnOnce() -> BlockedRange) -> BlockedRange {
        let words = &self.0[checkpoint_index];
        let [packed_positions, packed_cursor] = [0, 1].map(|word_index| words[word_index].load(Ordering::Relaxed));
        if packed_positions != 0 && packed_cursor != 0 {
            let evidence_start = Cursor { position: (packed_cursor >> 32) as u32, error_count: packed_cursor as u32 };
            return BlockedRange {
                positions: (packed_positions >> 32) as u32..packed_positions as u32,
                evidence_start,
            };
        }
        let blocked_range = compute();
        words[0].store(
            u64::from(blocked_range.positions.start) << 32 | u64::from(blocked_range.positions.end),
            Ordering::Relaxed,
        );
        words[1].store(
            u64::from(blocked_range.evidence_start.position) << 32
                | u64::from(blocked_range.evidence_start.error_count),
            Ordering::Relaxed,
        );
        blocked_range
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_range_is_unpacked_without_recomputing() {
        let cache = BlockedRangeCache(vec![Default::default()]);
        let evidence_start = Cursor { position: 7, error_count: 2 };
        cache.get_or_compute(0, || BlockedRange { positions: 3..9, evidence_start });
        let cached = cache.get_or_compute(0, || unreachable!("the range is cached"));
        assert_eq!((cached.positions, cached.evidence_start), (3..9, evidence_start));
    }
}
