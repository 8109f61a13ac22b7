//! Keeps only the earliest of the rows that share a value of `log.id`.

use rayon::prelude::*;

use crate::store::{Log, MISSING_ID, Row, ScanMetadata};

/// Sorts the rows by id and then by time. Content breaks ties, so that the input order cannot decide which row is kept.
pub fn sort_by_id(log: &mut Log, scan: &ScanMetadata) {
    let mut rows = std::mem::take(&mut log.rows);
    let profile_hashes = log.hash_profiles();
    let get_content = |row: &Row| {
        let profile_hash = profile_hashes[row.profile() as usize];
        let id_hashes = [log.get_session_hash(row), log.get_search_hash(row)];
        (row.time, profile_hash, row.revenue(), log.latency.get_for_row(row), row.amount(), id_hashes)
    };
    rows.par_sort_unstable_by(|left, right| {
        scan.get_id_hash(left).cmp(&scan.get_id_hash(right)).then_with(|| get_content(left).cmp(&get_content(right)))
    });
    log.rows = rows;
}

/// `log` must be in the order of [`sort_by_id`].
pub fn drop_duplicate_ids(log: &mut Log, scan: &ScanMetadata) {
    log.rows.dedup_by(|row, previous_row| {
        let id_hash = scan.get_id_hash(row);
        let is_duplicate = id_hash != MISSING_ID && id_hash == scan.get_id_hash(previous_row);
        log.dropped_row_counts[row.profile() as usize] += u64::from(is_duplicate);
        is_duplicate
    });
}

#[cfg(test)]
mod tests {
    use crate::test_support::TestLog;

    #[test]
    fn earliest_row_of_an_id_and_rows_without_id_are_kept() {
        let rows = [(9, "a,ok,1,r1"), (0, "a,ok,2,r1"), (1, "a,ok,3,"), (2, "a,ok,4,")];
        let mut log = TestLog::with_seconds("provider,status,revenue,id", rows.into_iter());
        log.source.id = Some("id".to_owned());
        assert_eq!(log.read_amounts(), [2_000_000, 3_000_000, 4_000_000]);
    }
}
