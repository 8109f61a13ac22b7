//! Rejects a lenient read in which most rows were skipped.

use stopsell_core::declare_codes;
use stopsell_core::error::bail;
use stopsell_core::format::format_count;

use super::{CheckContext, CheckResult};

declare_codes! {
    /// The blocklist job skipped 10 or more rows for one cause, and more rows than it could read. That usually means a
    /// wrong setting under `log`, such as the time format, and continuing would lift every block. The message shows the
    /// first such row.
    TOO_MANY_SKIPPED_ROWS = "too_many_skipped_rows";
}

/// Fewer skipped rows are no evidence of a wrong setting.
const MIN_SKIPPED_ROWS: u64 = 10;

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { scan, .. } = context;
    if let Some(group) = scan.invalid_rows.find_largest_group()
        && group.row_count >= MIN_SKIPPED_ROWS
        && group.row_count > scan.transaction_count
    {
        bail!(
            TOO_MANY_SKIPPED_ROWS,
            "most rows cannot be read ({} skipped, {} read), such as {}",
            format_count(group.row_count),
            format_count(scan.transaction_count),
            group.example
        );
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn skipped_rows_must_outnumber_valid_rows() {
        let create_log = |valid_count: usize| {
            let rows = (0..10 + valid_count).map(|index| if index < 10 { "a,ok,invalid" } else { "a,ok,1" });
            TestLog::new("provider,status,revenue", rows)
        };
        assert_eq!(create_log(9).read_leniently().unwrap_err().code(), TOO_MANY_SKIPPED_ROWS);
        assert_eq!(create_log(10).read_leniently().unwrap().transactions(), 10);
    }
}
