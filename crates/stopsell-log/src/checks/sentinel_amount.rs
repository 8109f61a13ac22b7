//! Finds amounts that stand for "unknown", which would make any lost revenue look small. A large amount is only large.

use std::collections::BTreeMap;

use stopsell_core::declare_codes;
use stopsell_core::error::bail;
use stopsell_core::format::{format_amount, format_count_with_noun};
use stopsell_core::units::{MONEY_SCALE, to_currency_units};

use super::evidence::{MIN_OBSERVATION_COUNT, SIGNIFICANCE_LEVEL, is_negligible};
use super::{CheckContext, CheckResult};
use crate::store::{Finding, Reading};

declare_codes! {
    /// The largest amount is the limit of a numeric field, such as `999999999` or `2147483647`, and has more digits
    /// than any other. It stands for an unknown amount. Set `log.revenue.max` to the largest valid amount: larger ones
    /// then count as empty.
    SENTINEL_AMOUNT = "sentinel_amount";
    /// A few amounts each exceed the sum of all the others, and have at least three more digits. It is an error only if
    /// the results depend on them. Set `log.revenue.max` to the largest valid amount.
    DOMINANT_AMOUNT = "dominant_amount";
}

/// Shorter runs of nines, such as 9,999, are ordinary prices.
const MIN_SENTINEL_DIGITS: u32 = 5;
/// Amounts with this many more digits are at least 100 times as large, and so over 6 powers of two apart.
const DOMINANT_EXTRA_DIGITS: u32 = 3;
const MIN_MAGNITUDE_GAP: u32 = 5;
const UNIT: u64 = MONEY_SCALE as u64;

/// Absolute amounts, in millionths.
#[derive(Clone, Copy)]
struct AmountGroup {
    count: usize,
    sum: u128,
    min: u64,
    max: u64,
}

impl AmountGroup {
    fn merge(self, other: Self) -> Self {
        let (min, max) = (self.min.min(other.min), self.max.max(other.max));
        Self { count: self.count + other.count, sum: self.sum + other.sum, min, max }
    }
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let summary = context.chunks.summarize_rows()?;
    let is_suspect = is_field_limit(summary.max_absolute_revenue) || has_magnitude_gap(summary.revenue_magnitude_mask);
    if context.source.revenue_config.max_amount.is_some() || !is_suspect {
        return Ok(None);
    }
    // By number of digits, and then by whether the amount is a field limit.
    let mut groups = BTreeMap::<(u32, bool), AmountGroup>::new();
    context.visit_chunks(|log, _| {
        for amount in log.rows.iter().map(|row| row.revenue().unsigned_abs()).filter(|amount| *amount > 0) {
            let single = AmountGroup { count: 1, sum: amount.into(), min: amount, max: amount };
            let entry = groups.entry((amount.ilog10(), is_field_limit(amount)));
            entry.and_modify(|group| *group = group.merge(single)).or_insert(single);
        }
    })?;
    let (keys, groups): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
    for split_index in 1..groups.len() {
        let merge_groups = |groups: &[AmountGroup]| groups.iter().copied().reduce(AmountGroup::merge);
        let Some((lower, upper)) = merge_groups(&groups[..split_index]).zip(merge_groups(&groups[split_index..]))
        else {
            continue;
        };
        let extra_digit_count = keys[split_index].0 - keys[split_index - 1].0;
        let is_sentinel = extra_digit_count > 0 && keys[split_index..].iter().all(|(_, is_limit)| *is_limit);
        let is_dominant = extra_digit_count >= DOMINANT_EXTRA_DIGITS
            && u128::from(upper.min) > lower.sum
            && is_negligible(upper.count as f64, lower.count as f64);
        if lower.count < MIN_OBSERVATION_COUNT || !(is_sentinel || is_dominant) {
            continue;
        }
        let format_units = |amount: u64| format_amount(to_currency_units(amount.into()));
        let message = format!(
            "{}: amounts reach {} in {}, and are at most {} in any other; set `log.revenue.max` to the largest \
             valid amount, and any larger one counts as empty",
            context.log.title,
            format_units(upper.max),
            format_count_with_noun(upper.count, "row"),
            format_units(lower.max)
        );
        // A real amount has exactly these digits with a probability of about one in the amount.
        if is_sentinel && (upper.max / UNIT + 1) as f64 * SIGNIFICANCE_LEVEL >= 1.0 {
            bail!(SENTINEL_AMOUNT, "{message}");
        }
        let code = if is_sentinel { SENTINEL_AMOUNT } else { DOMINANT_AMOUNT };
        return Ok(Some(Finding::with_reading(code, message, Reading::MaxAmount(lower.max))));
    }
    Ok(None)
}

/// Whether `amount` is all nines, or the limit of a 32-bit integer of units or of cents.
fn is_field_limit(amount: u64) -> bool {
    const INTEGER_LIMITS: [u64; 3] = [i32::MAX as u64, 1 << 31, u32::MAX as u64];
    let (units, cents) = (amount / UNIT, amount / (UNIT / 100));
    let digit_count = (units + 1).ilog10();
    digit_count >= MIN_SENTINEL_DIGITS
        && (units + 1 == 10_u64.pow(digit_count) && [0, 90, 99].contains(&(cents % 100))
            || INTEGER_LIMITS.iter().any(|limit| [limit * 100, *limit].contains(&cents)))
}

/// Whether [`MIN_MAGNITUDE_GAP`] consecutive zero bits lie between two set bits. Most logs have no such gap, which
/// saves the pass over their rows.
fn has_magnitude_gap(magnitude_mask: u64) -> bool {
    let mask = magnitude_mask.unbounded_shr(magnitude_mask.trailing_zeros());
    (0..mask.checked_ilog2().unwrap_or(0)).any(|bit| (mask >> bit).trailing_zeros() >= MIN_MAGNITUDE_GAP)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    fn create_log(amount: &str) -> TestLog {
        TestLog::new("provider,status,revenue", ["100"; 30].iter().chain([&amount]).map(|cell| format!("a,ok,{cell}")))
    }

    #[test]
    fn field_limit_requires_a_maximum() {
        for amount in ["999999", "9999999.99", "-999999999", "2147483647", "21474836.47", "4294967295"] {
            assert_eq!(create_log(amount).get_error_code(), Some(SENTINEL_AMOUNT), "{amount}");
        }
        let mut log = create_log("999999");
        log.source.revenue_config.max_amount = Some(1_000_000 * MONEY_SCALE);
        assert_eq!(log.get_error_code(), None);
    }

    #[test]
    fn other_large_amounts_have_at_most_a_second_reading() {
        assert_eq!(create_log("9999").list_finding_codes(), []);
        assert_eq!(create_log("85000").list_finding_codes(), []);
        assert_eq!(create_log("99999").list_finding_codes(), [SENTINEL_AMOUNT]);
        assert_eq!(create_log("1767225600").list_finding_codes(), [DOMINANT_AMOUNT]);
    }
}
