//! Rejects a `log.count` column that holds running totals instead of counts for each interval.

use foldhash::HashMap;
use stopsell_core::declare_codes;
use stopsell_core::error::bail;
use stopsell_core::format::quote_text;

use super::evidence::{SIGNIFICANCE_LEVEL, is_negligible};
use super::{CheckContext, CheckResult};

declare_codes! {
    /// The `log.count` column rises in too many successive rows of a series for a coincidence, and almost never falls,
    /// so it is a cumulative counter. Each row would count all earlier transactions again. Export the increase in each
    /// interval or, if the column already holds that, set `log.count.cumulative: false`.
    CUMULATIVE_COUNTS = "cumulative_counts";
}

/// How the count of one series changes between consecutive timestamps.
#[derive(Default)]
struct SeriesTrend {
    previous_count: Option<u64>,
    increase_count: u64,
    decrease_count: u64,
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, .. } = context;
    let Some(columns) = source.count.as_ref().filter(|columns| !columns.is_declared_non_cumulative) else {
        return Ok(None);
    };
    // With an error count, an input row is stored as a success row and an error row, which both have its counts.
    let has_error_counts = columns.partial.is_some();
    // A profile combines several series if a column that separates them is not read. Their sum is cumulative too.
    let mut trends_by_profile = HashMap::<u32, SeriesTrend>::default();
    let mut counts_by_profile = HashMap::<u32, u64>::default();
    context.visit_chunks(|log, scan| {
        for tied_rows in log.rows.chunk_by(|left, right| left.time == right.time) {
            for row in tied_rows.iter().filter(|row| !has_error_counts || !row.is_error()) {
                let [success_count, error_count] = scan.multiplicities.get_outcome_counts(row).map(u64::from);
                *counts_by_profile.entry(row.profile()).or_default() +=
                    if has_error_counts { success_count + error_count } else { success_count };
            }
            for (profile, count) in counts_by_profile.drain() {
                let trend = trends_by_profile.entry(profile).or_default();
                if let Some(previous_count) = trend.previous_count.replace(count) {
                    trend.increase_count += u64::from(count > previous_count);
                    trend.decrease_count += u64::from(count < previous_count);
                }
            }
        }
    })?;
    let increase_count: u64 = trends_by_profile.values().map(|trend| trend.increase_count).sum();
    let decrease_count: u64 = trends_by_profile.values().map(|trend| trend.decrease_count).sum();
    // `n` independent counts are in ascending order with a probability of `1 / n!`. A counter falls only at a reset.
    let log_probability: f64 =
        trends_by_profile.values().map(|trend| -libm::lgamma(trend.increase_count as f64 + 1.0)).sum();
    if log_probability <= SIGNIFICANCE_LEVEL.ln() && is_negligible(decrease_count as f64, increase_count as f64) {
        bail!(
            CUMULATIVE_COUNTS,
            "{}: column {} almost never decreases, so it holds running totals, and each row would count the earlier \
             transactions again; export the increase in each interval or, if the column already holds that, set \
             `log.count.cumulative: false`",
            log.title,
            quote_text(&columns.total)
        );
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::CountColumns;
    use crate::test_support::TestLog;

    #[test]
    fn significant_increases_are_cumulative_unless_declared_otherwise() {
        let get_error_code = |row_count, is_declared_non_cumulative| {
            let mut log = TestLog::new("provider,status,calls", (1..=row_count).map(|count| format!("a,ok,{count}")));
            log.source.count = Some(CountColumns { total: "calls".into(), partial: None, is_declared_non_cumulative });
            log.get_error_code()
        };
        assert_eq!(get_error_code(11, false), Some(CUMULATIVE_COUNTS));
        assert_eq!(get_error_code(8, false), None);
        assert_eq!(get_error_code(11, true), None);
    }
}
