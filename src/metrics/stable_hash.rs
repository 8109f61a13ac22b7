//! Content hashes of column values, keys and rows. Unlike dictionary codes, they are equal in every shard.

use std::sync::OnceLock;

use stopsell_core::column_role::ColumnRole;
use stopsell_log::store::{Log, NULL_LABEL_CODE};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The hash of a value, key or row.
///
/// The hash of a key is the wrapping sum of the hashes of its values, so one value can be substituted for another
/// without the rest being hashed again.
pub type StableHash = u64;

/// The hashes of the values of a log's label columns, computed on first use.
pub struct LabelHashes<'a> {
    pub log: &'a Log,
    pub provider_label_index: usize,
    /// Indexed by label, then by code.
    hashes_by_label: Vec<OnceLock<Vec<StableHash>>>,
}

impl<'a> LabelHashes<'a> {
    pub fn new(log: &'a Log) -> Self {
        let provider_label_index = log.find_label_index(ColumnRole::Provider.name()).unwrap_or_default();
        Self { log, provider_label_index, hashes_by_label: log.labels.iter().map(|_| OnceLock::new()).collect() }
    }

    /// The seed depends on the column name, so that equal text in two columns has different hashes.
    fn compute_seed(&self, label: usize) -> u64 {
        xxh3_64(self.log.labels[label].name.to_lowercase().as_bytes())
    }

    /// The hash that `text` has as a value of `label`, whether or not the log contains it.
    pub fn hash_text(&self, label: usize, text: &str) -> StableHash {
        xxh3_64_with_seed(text.as_bytes(), self.compute_seed(label))
    }

    /// The hashes of the values of `label`, indexed by code.
    #[inline]
    pub fn get_label_hashes(&self, label: usize) -> &[StableHash] {
        self.hashes_by_label[label].get_or_init(|| {
            let values = &self.log.labels[label].values;
            let seed = self.compute_seed(label);
            (0..values.len() as u32).map(|code| xxh3_64_with_seed(values.get(code), seed)).collect()
        })
    }

    #[inline]
    pub fn get_value_hash(&self, profile: u32, label: usize) -> StableHash {
        self.get_label_hashes(label)[self.log.get_label_code(profile, label) as usize]
    }

    #[inline]
    pub fn get_provider_hash(&self, profile: u32) -> StableHash {
        self.get_value_hash(profile, self.provider_label_index)
    }

    /// The hash of the values of `profile` in `labels`. `None` if any of them is empty.
    #[inline]
    pub fn hash_key(&self, profile: u32, labels: &[usize]) -> Option<StableHash> {
        labels.iter().try_fold(0, |key: StableHash, label| {
            (self.log.get_label_code(profile, *label) != NULL_LABEL_CODE)
                .then(|| key.wrapping_add(self.get_value_hash(profile, *label)))
        })
    }

    /// The hash of every field that a rule can read. It does not depend on the row order or on the split into shards.
    pub fn hash_row(&self, row_index: usize) -> StableHash {
        let row = &self.log.rows[row_index];
        let labels_hash = (0..self.log.labels.len())
            .fold(0, |sum: StableHash, label| sum.wrapping_add(self.get_value_hash(row.profile(), label)));
        let scores = self.log.get_score_columns().iter().map(|(_, scores)| scores[row.position as usize].to_bits());
        let session_hash = self.log.get_session_hash(row).unwrap_or_default();
        let fields = [row.time as u64, row.amount() as u64, session_hash].into_iter().chain(scores);
        fields.fold(labels_hash, |hash, field| xxh3_64_with_seed(&field.to_le_bytes(), hash))
    }
}
