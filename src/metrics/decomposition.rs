//! Kitagawa's decomposition of a change in the error rate, over the values of one column.
//!
//! A value has the traffic share `w` and the error rate `r`, and the whole log has the rate `R`. With `mean` taken over
//! the two periods, the value contributes a rate effect `mean(w) × Δr` and a share effect `Δw × (mean(r) − mean(R))`.
//! Their sum over all values is `ΔR`. Subtracting `mean(R)` leaves that sum unchanged, because `Σ Δw = 0`, and gives no
//! effect to a value with an average rate that only gains or loses traffic.

use std::collections::BTreeSet;

use super::grouped_sums::SumsByValue;
use crate::replay::Counts;

/// The part of a change in the error rate that is due to the rows with one value.
#[derive(Debug, Clone, Copy)]
pub struct ValueContribution<'a> {
    pub value: &'a str,
    /// Before and after.
    pub counts: [Counts; 2],
    pub traffic_shares: [f64; 2],
    pub rate_effect: f64,
    pub share_effect: f64,
}

impl ValueContribution<'_> {
    pub fn compute_total(&self) -> f64 {
        self.rate_effect + self.share_effect
    }
}

/// The contribution of each value, in descending order of magnitude. Each of `periods` must have a row.
pub fn decompose_change(periods: [&SumsByValue<Counts>; 2]) -> Vec<ValueContribution<'_>> {
    let totals: [Counts; 2] = periods.map(|counts_by_value| counts_by_value.values().copied().sum());
    let mean_overall_rate = totals.iter().filter_map(|total| total.error_rate()).sum::<f64>() / 2.0;
    let values: BTreeSet<&String> = periods.into_iter().flat_map(SumsByValue::keys).collect();
    let mut contributions = Vec::from_iter(values.into_iter().map(|value| {
        let counts = periods.map(|counts_by_value| counts_by_value.get(value).copied().unwrap_or_default());
        let traffic_shares = [0, 1].map(|index| counts[index].row_count as f64 / totals[index].row_count as f64);
        // A value that is absent from one period has the other's rate there, so it has only a share effect.
        let [rate_before, rate_after] =
            [0, 1].map(|index| counts[index].error_rate().or(counts[1 - index].error_rate()).unwrap_or_default());
        let [share_before, share_after] = traffic_shares;
        ValueContribution {
            value,
            counts,
            traffic_shares,
            rate_effect: share_before.midpoint(share_after) * (rate_after - rate_before),
            share_effect: (share_after - share_before) * (rate_before.midpoint(rate_after) - mean_overall_rate),
        }
    }));
    contributions.sort_by(|left, right| right.compute_total().abs().total_cmp(&left.compute_total().abs()));
    contributions
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `(value, rate effect, share effect)` in basis points, from `(value, row_count, error_count)` in each period.
    fn compute_effects(periods: [&[(&str, u64, u64)]; 2]) -> Vec<(String, i64, i64)> {
        let periods: [SumsByValue<Counts>; 2] = periods.map(|rows| {
            rows.iter()
                .map(|&(value, row_count, error_count)| (value.into(), (row_count, error_count, 0).into()))
                .collect()
        });
        let round = |effect: f64| (effect * 1e4).round() as i64;
        let contributions = decompose_change(periods.each_ref()).into_iter();
        contributions.map(|part| (part.value.into(), round(part.rate_effect), round(part.share_effect))).collect()
    }

    #[test]
    fn traffic_that_moves_between_equal_rates_has_no_effect() {
        let effects = compute_effects([&[("a", 900, 18), ("b", 100, 2)], &[("a", 100, 2), ("b", 900, 18)]]);
        assert!(effects.iter().all(|(_, rate_effect, share_effect)| (*rate_effect, *share_effect) == (0, 0)));
    }

    #[test]
    fn new_value_has_only_a_share_effect() {
        // The overall rate goes from 1% to 7%.
        let effects = compute_effects([&[("a", 1000, 10)], &[("a", 900, 27), ("b", 100, 43)]]);
        assert_eq!(effects, [("b".into(), 0, 390), ("a".into(), 190, 20)]);
    }
}
