//! Rejects a `log.id` column whose values do not identify transactions, before deduplication drops real rows.

use stopsell_core::declare_codes;
use stopsell_core::error::bail;
use stopsell_core::format::{format_count_with_noun, format_rfc3339, quote_text};

use super::evidence::MIN_OBSERVATION_COUNT;
use super::{CheckContext, CheckResult};
use crate::store::{MISSING_ID, Row, SESSION_TIMEOUT};

declare_codes! {
    /// Many rows have the `log.id` of a row that is over 30 minutes older, and either has another provider or hotel or
    /// shares that id with rows at many other times. They are different transactions, but would be dropped as
    /// duplicates. List a placeholder such as `0` under `log.missing`, or remove `log.id`.
    NON_UNIQUE_IDS = "non_unique_ids";
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, .. } = context;
    let Some(column) = &source.id else { return Ok(None) };
    let pair_hashes = log.hash_provider_hotel_pairs();
    let get_pair_hash = |row: &Row| pair_hashes[row.profile() as usize];
    let mut collision_count = 0;
    // The time of the earliest colliding row, and of the first row with its id.
    let mut first_collision = None;
    context.visit_chunks(|log, scan| {
        let id_groups = log.rows.chunk_by(|left, right| scan.get_id_hash(left) == scan.get_id_hash(right));
        for rows in id_groups.filter(|rows| rows.len() > 1 && scan.get_id_hash(&rows[0]) != MISSING_ID) {
            let first = &rows[0];
            // Within one visit, an id may be retried or fail over. Later, only a few updates of it can follow.
            let later_rows = &rows[rows.partition_point(|row| row.time - first.time <= SESSION_TIMEOUT)..];
            let is_placeholder =
                later_rows.chunk_by(|left, right| left.time == right.time).count() >= MIN_OBSERVATION_COUNT;
            for row in later_rows.iter().filter(|row| is_placeholder || get_pair_hash(row) != get_pair_hash(first)) {
                collision_count += 1;
                first_collision = first_collision.into_iter().chain([(row.time, first.time)]).min();
            }
        }
    })?;
    if collision_count >= MIN_OBSERVATION_COUNT
        && let Some((later_time, earlier_time)) = first_collision
    {
        bail!(
            NON_UNIQUE_IDS,
            "{}: column {}: {} would be dropped for having the id of an unrelated row, such as the row at {}, which \
             has the id of the row at {}; if a value stands for no id, list it under `log.missing`; if the column is \
             not an id, remove `log.id`",
            log.title,
            quote_text(column),
            format_count_with_noun(collision_count, "row"),
            format_rfc3339(later_time),
            format_rfc3339(earlier_time)
        );
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    fn create_log(rows: impl Iterator<Item = String>) -> TestLog {
        let mut log = TestLog::new("provider,status,id", rows);
        log.source.id = Some("id".to_owned());
        log
    }

    #[test]
    fn id_at_many_timestamps_is_a_placeholder() {
        let get_error_code = |row_count| create_log((0..row_count).map(|_| "a,ok,7".to_owned())).get_error_code();
        assert_eq!(get_error_code(30), Some(NON_UNIQUE_IDS));
        assert_eq!(get_error_code(5), None);
    }

    #[test]
    fn many_ids_reused_by_another_provider_are_rejected() {
        // Rows are an hour apart, and each id is used once by `a` and once by `b`.
        let get_error_code = |id_count| {
            create_log((0..id_count).flat_map(|id| [format!("a,ok,r{id}"), format!("b,ok,r{id}")])).get_error_code()
        };
        assert_eq!(get_error_code(20), Some(NON_UNIQUE_IDS));
        assert_eq!(get_error_code(2), None);
    }
}
