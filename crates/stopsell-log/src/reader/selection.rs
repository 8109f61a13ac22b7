//! Selects the rows of one shard from each batch of a scan.

use std::ops::Range;

use stopsell_core::units::Period;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::convert::ConvertedBatch;
use crate::store::{MISSING_ID, RowClass};

/// Rows are counted and selected by their [`RowKey`] in this many hash buckets.
const HASH_BUCKET_COUNT: usize = 1 << 13;

/// A field whose rows are kept in one shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum RowKey {
    /// A row with no id is in no shard.
    Id,
    /// A row with no session is its own session.
    Session,
    Timestamp,
}

impl RowKey {
    pub(super) const ALL: [Self; 3] = [Self::Id, Self::Session, Self::Timestamp];

    /// `None` if the row has no such key.
    #[inline]
    pub(super) fn find_bucket(self, batch: &ConvertedBatch, row_index: usize) -> Option<usize> {
        let hash_time = |seed: u32| xxh3_64_with_seed(&batch.times[row_index].to_le_bytes(), seed.into());
        let hash = match self {
            Self::Id => *batch.id_hashes.get(row_index).filter(|hash| **hash != MISSING_ID)? as u64,
            Self::Session => match *batch.session_hashes.get(row_index)? {
                0 => hash_time(batch.tags[row_index]),
                session_hash => session_hash,
            },
            Self::Timestamp => hash_time(0),
        };
        Some(hash as usize % HASH_BUCKET_COUNT)
    }

    pub(super) fn get_noun(self) -> &'static str {
        match self {
            Self::Id => "`log.id`",
            Self::Session => "session",
            Self::Timestamp => "timestamp",
        }
    }
}

/// The stored rows that one pass keeps.
pub struct RowSelection {
    pub(super) predicate: RowPredicate,
    /// An upper bound of the number of rows.
    pub(super) row_count: u64,
}

pub(super) enum RowPredicate {
    /// Whether each profile is selected.
    Profiles(Vec<bool>),
    HashBuckets(RowKey, Range<usize>),
    Period(Period),
}

impl RowSelection {
    /// `is_selected` is indexed by profile. The profiles have at most `row_count` rows.
    pub fn from_profiles(is_selected: Vec<bool>, row_count: u64) -> Self {
        Self { predicate: RowPredicate::Profiles(is_selected), row_count }
    }

    /// The indices of the selected rows of `batch`, in ascending order.
    pub(super) fn select_rows(&self, batch: &ConvertedBatch) -> Vec<usize> {
        let is_selected = |row_index: usize, tag: u32| {
            RowClass::from_tag(tag).is_stored()
                && match &self.predicate {
                    RowPredicate::Profiles(is_selected) => {
                        is_selected.get((tag >> RowClass::BITS) as usize) == Some(&true)
                    }
                    RowPredicate::HashBuckets(key, buckets) => {
                        key.find_bucket(batch, row_index).is_some_and(|bucket| buckets.contains(&bucket))
                    }
                    RowPredicate::Period(period) => period.contains(batch.times[row_index]),
                }
        };
        let has_selected_tag = |row_index: &usize| {
            is_selected(*row_index, batch.tags[*row_index])
                || batch.error_tags.get(*row_index).is_some_and(|tag| is_selected(*row_index, *tag))
        };
        (0..batch.tags.len()).filter(has_selected_tag).collect()
    }
}
