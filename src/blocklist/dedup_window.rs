//! The fingerprints of the latest rows that a job has counted, so that exports may overlap.

use std::num::NonZeroU64;
use std::path::Path;

use serde::{Deserialize, Serialize};
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::format::{format_count_with_noun, format_rfc3339};
use stopsell_core::units::Time;
use stopsell_log::store::{Log, Row};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::runner::get_blocked_rows;

stopsell_core::declare_codes! {
    /// The export has rows older than the state file's deduplication window, which holds at least the latest 300,000
    /// rows. They are assumed to have been counted, and are skipped. Export a shorter period to avoid this warning.
    EXPIRED_ROWS = "expired_rows";
}

/// The window holds at least this many rows, so that a late row can be distinguished from a duplicate.
const MIN_RETAINED_ROWS: usize = 300_000;

#[derive(Default, Serialize, Deserialize)]
pub struct DedupWindow {
    /// Rows at or before this time have been evicted, and are assumed to have been counted.
    evicted_through: Option<Time>,
    /// A sorted multiset: identical rows each have an entry.
    fingerprints: Vec<RowFingerprint>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct RowFingerprint {
    time: Time,
    /// Covers only the provider, hotel and outcome class, so that it depends neither on the rules nor on an amount that
    /// a later export may amend.
    #[serde(with = "postcard::fixint::le")]
    hash: u64,
    /// Covers `log.id`, the provider and the hotel. It is stored apart: see [`DedupWindow::list_id_hashes`].
    #[serde(skip)]
    id_hash: Option<NonZeroU64>,
}

/// A row of the export that no counted row has matched so far.
struct UnmatchedRow {
    fingerprint: RowFingerprint,
    /// An index into the export's rows, followed by its blocked rows.
    index: usize,
}

/// Some of an export's rows, in time order.
#[derive(Default)]
pub struct RowSubset {
    pub row_indices: Vec<usize>,
    /// The rows that `log.decision` records as blocked.
    pub blocked_rows: Vec<Row>,
}

/// The result of [`DedupWindow::deduplicate_rows`].
pub struct DedupResult {
    pub new_rows: RowSubset,
    /// The rows that an earlier run has counted.
    pub counted_rows: RowSubset,
    /// The export has every row at or after this time that an earlier run has counted.
    pub complete_from: Time,
    /// The number of rows at or before `watermark`.
    expired_row_count: usize,
    watermark: Option<Time>,
}

impl DedupResult {
    /// The warning about expired rows, if there are any.
    pub fn to_warning(&self, state_path: &Path) -> Option<Diagnostic> {
        let watermark = self.watermark.filter(|_| self.expired_row_count > 0)?;
        let message = format!(
            "skipped {} at or before {}: older than the deduplication window of {}",
            format_count_with_noun(self.expired_row_count, "row"),
            format_rfc3339(watermark),
            state_path.display()
        );
        Some(Diagnostic::warning(EXPIRED_ROWS, message))
    }
}

impl DedupWindow {
    /// An empty window that treats every row at or before `watermark` as counted.
    pub fn from_watermark(watermark: Time) -> Self {
        Self { evicted_through: Some(watermark), fingerprints: Vec::new() }
    }

    /// Adds the rows of `log` at or before `list_time` to the window, and separates those that are new.
    pub fn deduplicate_rows(&mut self, log: &Log, list_time: Time) -> DedupResult {
        let watermark = self.evicted_through;
        let pair_hashes = log.hash_provider_hotel_pairs();
        let hash_row =
            |row: &Row, value: i64| xxh3_64_with_seed(&value.to_le_bytes(), pair_hashes[row.profile() as usize]);
        let (rows, blocked_rows) = (&log.rows[..log.count_rows_through(list_time)], get_blocked_rows(log, list_time));
        let row_count = rows.len() + blocked_rows.len();
        let mut new_rows = Vec::with_capacity(row_count);
        for (index, row) in rows.iter().chain(blocked_rows).enumerate().filter(|(_, row)| Some(row.time) > watermark) {
            let hash = hash_row(row, if index < rows.len() { row.is_error().into() } else { -1 });
            let id_hash = log.get_id_hash(row).and_then(|id_hash| NonZeroU64::new(hash_row(row, id_hash as i64)));
            new_rows.push(UnmatchedRow { fingerprint: RowFingerprint { time: row.time, hash, id_hash }, index });
        }
        let expired_row_count = row_count - new_rows.len();
        let hash_with_revenue = |index: usize| {
            rows.get(index).filter(|row| row.revenue() != 0).map(|row| hash_row(row, row.revenue() << 1))
        };
        let latest_absent_time = self.insert_new_rows(&mut new_rows, hash_with_revenue);
        self.evict_oldest(MIN_RETAINED_ROWS.max(2 * row_count));

        let mut is_new = vec![false; row_count];
        new_rows.iter().for_each(|row| is_new[row.index] = true);
        let [new_rows, counted_rows] = [true, false].map(|selects_new| RowSubset {
            row_indices: (0..rows.len()).filter(|index| is_new[*index] == selects_new).collect(),
            blocked_rows: (blocked_rows.iter().zip(&is_new[rows.len()..]))
                .filter_map(|(row, is_new)| (*is_new == selects_new).then_some(*row))
                .collect(),
        });
        // Evicted rows cannot be compared, so the export is assumed to be complete as far back as it goes.
        let complete_from = match (latest_absent_time, watermark) {
            (Some(time), _) => time + 1,
            (None, Some(watermark)) => rows.first().map_or(watermark + 1, |row| row.time.min(watermark + 1)),
            (None, None) => Time::MIN,
        };
        DedupResult { new_rows, counted_rows, complete_from, expired_row_count, watermark }
    }

    /// Removes the counted rows from `rows`, and inserts the rest. Returns the time of the latest counted row that
    /// `rows` lacks. `hash_with_revenue` gives the hash that earlier releases stored for a row that has revenue.
    fn insert_new_rows(
        &mut self,
        rows: &mut Vec<UnmatchedRow>,
        hash_with_revenue: impl Fn(usize) -> Option<u64>,
    ) -> Option<Time> {
        let mut counted_rows = self.fingerprints.clone();
        let get_content =
            |row: &RowFingerprint, has_id: bool| (row.id_hash.is_some() == has_id).then_some((row.time, row.hash));
        remove_matches(rows, |row| row.fingerprint.id_hash, &mut counted_rows, |counted| counted.id_hash);
        // Two rows are compared by content unless both have an id.
        for (has_id, counted_has_id) in [(false, false), (true, false), (false, true)] {
            let get_key = |row: &UnmatchedRow| get_content(&row.fingerprint, has_id);
            remove_matches(rows, get_key, &mut counted_rows, |counted| get_content(counted, counted_has_id));
        }
        let get_stored_key = |row: &UnmatchedRow| Some((row.fingerprint.time, hash_with_revenue(row.index)?));
        remove_matches(rows, get_stored_key, &mut counted_rows, |counted| get_content(counted, false));
        self.fingerprints.extend(rows.iter().map(|row| row.fingerprint));
        // The stable sort merges sorted runs in linear time.
        self.fingerprints.sort();
        counted_rows.last().map(|counted| counted.time)
    }

    /// The id hash of each row. They follow the window in the stored format, whose earlier versions lack them.
    pub fn list_id_hashes(&self) -> Vec<Option<NonZeroU64>> {
        self.fingerprints.iter().map(|fingerprint| fingerprint.id_hash).collect()
    }

    pub fn set_id_hashes(&mut self, id_hashes: Vec<Option<NonZeroU64>>) {
        self.fingerprints.iter_mut().zip(id_hashes).for_each(|(fingerprint, id_hash)| fingerprint.id_hash = id_hash);
    }

    /// Keeps the latest `retained_count` rows, and any other row with the same timestamp as one of them.
    fn evict_oldest(&mut self, retained_count: usize) {
        let Some(first_retained_index) = self.fingerprints.len().checked_sub(retained_count) else { return };
        let first_retained_time = self.fingerprints[first_retained_index].time;
        let evicted_count = self.fingerprints.partition_point(|fingerprint| fingerprint.time < first_retained_time);
        if evicted_count > 0 {
            self.evicted_through = Some(self.fingerprints[evicted_count - 1].time);
            self.fingerprints.drain(..evicted_count);
        }
    }

    /// The times of the rows in ascending order, or the watermark if the window is empty.
    pub fn iter_times(&self) -> impl DoubleEndedIterator<Item = Time> {
        let watermark = self.evicted_through.filter(|_| self.fingerprints.is_empty());
        watermark.into_iter().chain(self.fingerprints.iter().map(|fingerprint| fingerprint.time))
    }
}

/// Pairs each item of `left` with an item of `right` that has the same key, and removes both. An item with no key stays.
fn remove_matches<Left, Right, Key: Ord>(
    left: &mut Vec<Left>,
    get_left_key: impl Fn(&Left) -> Option<Key>,
    right: &mut Vec<Right>,
    get_right_key: impl Fn(&Right) -> Option<Key>,
) {
    fn sort_keys<Item, Key: Ord>(items: &[Item], get_key: impl Fn(&Item) -> Option<Key>) -> Vec<(Key, usize)> {
        let mut keys = Vec::from_iter(items.iter().zip(0..).filter_map(|(item, index)| Some((get_key(item)?, index))));
        keys.sort();
        keys
    }
    if !right.iter().any(|item| get_right_key(item).is_some()) || !left.iter().any(|item| get_left_key(item).is_some())
    {
        return;
    }
    let (mut keeps_left, mut keeps_right) = (vec![true; left.len()], vec![true; right.len()]);
    let mut right_keys = sort_keys(right, get_right_key).into_iter().peekable();
    for (key, left_index) in sort_keys(left, get_left_key) {
        while right_keys.next_if(|(right_key, _)| *right_key < key).is_some() {}
        if let Some((_, right_index)) = right_keys.next_if(|(right_key, _)| *right_key == key) {
            (keeps_left[left_index], keeps_right[right_index]) = (false, false);
        }
    }
    let (mut keeps_left, mut keeps_right) = (keeps_left.into_iter(), keeps_right.into_iter());
    left.retain(|_| keeps_left.next() == Some(true));
    right.retain(|_| keeps_right.next() == Some(true));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a time, a hash and an id hash or 0. Its hash with revenue is 100 more. Returns the new rows' indices.
    fn insert_rows(window: &mut DedupWindow, rows: &[(Time, u64, u64)]) -> Vec<usize> {
        let mut new_rows = Vec::from_iter(rows.iter().zip(0..).map(|(&(time, hash, id), index)| UnmatchedRow {
            fingerprint: RowFingerprint { time, hash, id_hash: NonZeroU64::new(id) },
            index,
        }));
        window.insert_new_rows(&mut new_rows, |index| Some(rows[index].1 + 100));
        new_rows.iter().map(|row| row.index).collect()
    }

    #[test]
    fn late_row_and_extra_copy_are_new() {
        let mut window = DedupWindow::default();
        insert_rows(&mut window, &[(2, 7, 0), (2, 7, 0), (3, 7, 0)]);
        assert_eq!(insert_rows(&mut window, &[(1, 7, 0), (2, 7, 0), (2, 7, 0), (2, 7, 0), (3, 7, 0)]), [0, 3]);
    }

    #[test]
    fn ids_decide_only_if_both_rows_have_one() {
        let mut window = DedupWindow::default();
        insert_rows(&mut window, &[(1, 7, 1), (2, 7, 0), (3, 7, 3)]);
        assert_eq!(insert_rows(&mut window, &[(1, 7, 9), (2, 7, 2), (3, 7, 0), (4, 8, 1)]), [0]);
    }

    #[test]
    fn row_that_was_stored_with_its_revenue_is_counted() {
        let mut window = DedupWindow::default();
        insert_rows(&mut window, &[(1, 107, 0)]);
        assert_eq!(insert_rows(&mut window, &[(1, 7, 0), (1, 7, 0)]), [1]);
    }

    #[test]
    fn eviction_never_splits_a_timestamp() {
        let mut window = DedupWindow::default();
        insert_rows(&mut window, &[(1, 7, 0), (2, 7, 0), (2, 8, 0), (3, 7, 0)]);
        window.evict_oldest(2);
        assert_eq!((window.evicted_through, Vec::from_iter(window.iter_times())), (Some(1), vec![2, 2, 3]));
    }
}
