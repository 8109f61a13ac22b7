//! Selects fixed lists of keys.

use std::collections::BTreeSet;

use super::AlwaysSpec;
use crate::error::Result;
use crate::rule::search::{Candidate, CountsByKey, Objective, OutcomeCounts, SearchContext};
use crate::rule::spec::RuleSpec;

/// The maximum probability that any key with the base error rate is listed.
const FAMILYWISE_ERROR_RATE: f64 = 0.02;

/// Evaluates one list for each scope and objective.
///
/// A list overfits: one past incident is enough to list a key. So a validation list is also selected from the first two
/// thirds of the training rows, and the share of its error reduction that remains in the last third discounts the
/// benefit of the full list.
pub(super) fn search_fixed_lists(context: &mut dyn SearchContext) -> Result<()> {
    let settings = context.settings();
    let total = settings.training_counts;
    let split_time = context.find_row_time(total.row_count as usize * 2 / 3)?.unwrap_or(0);
    let total_before_split = context.count_outcomes_before(split_time)?;
    let mut candidates = Vec::new();
    for scope in &settings.scopes {
        let CountsByKey { all_rows, before_split, get_key_values } =
            context.count_outcomes_by_key(&settings.build_wiring(scope), split_time)?;
        let mut distinct_lists = BTreeSet::new();
        for &objective in &settings.objectives {
            let key_indices = select_keys(context, &all_rows, total, objective, &get_key_values);
            let mut keys: Vec<_> = key_indices.into_iter().map(&get_key_values).collect();
            keys.sort_unstable();
            if keys.is_empty() || !distinct_lists.insert(keys.clone()) {
                continue;
            }
            let validation_keys = select_keys(context, &before_split, total_before_split, objective, &get_key_values);
            let blocked_before = validation_keys.iter().map(|key| before_split[*key]).sum();
            let blocked_after = validation_keys.iter().map(|key| all_rows[*key] - before_split[*key]).sum();
            let reduction_before = context.compute_effect(total_before_split, blocked_before).error_reduction;
            let reduction_after = context.compute_effect(total - total_before_split, blocked_after).error_reduction;
            let retained_benefit_share = match (reduction_before, reduction_after) {
                (Some(before), Some(after)) if before > 0.0 => (after / before).clamp(0.0, 1.0),
                _ => 0.0,
            };
            let rule = RuleSpec::new(Some(scope), AlwaysSpec::from_keys(&keys));
            candidates.push(Candidate { retained_benefit_share, ..Candidate::new(vec![rule]) });
        }
    }
    context.evaluate_candidates("Trying fixed lists", candidates).map(drop)
}

/// Greedy knapsack selection, by benefit per unit of lost revenue, among the keys whose error rate is significantly
/// above that of `total` after a Bonferroni correction.
fn select_keys<'a>(
    context: &dyn SearchContext,
    key_counts: &[OutcomeCounts],
    total: OutcomeCounts,
    objective: Objective,
    get_key_values: impl Fn(usize) -> Vec<&'a str>,
) -> Vec<usize> {
    let tested_key_count = key_counts.iter().filter(|counts| counts.row_count > 0).count();
    let min_neg_log_p_value = (tested_key_count as f64 / FAMILYWISE_ERROR_RATE).ln();
    let is_significant = |key: &usize| context.compute_neg_log_p_value(total, key_counts[*key]) > min_neg_log_p_value;
    let compute_efficiency = |key: usize| context.compute_efficiency(total, key_counts[key]);
    let mut keys: Vec<usize> = (0..key_counts.len()).filter(is_significant).collect();
    keys.sort_by(|&left, &right| {
        let by_efficiency = compute_efficiency(right).total_cmp(&compute_efficiency(left));
        by_efficiency.then_with(|| get_key_values(left).cmp(&get_key_values(right)))
    });
    let mut blocked = OutcomeCounts::default();
    keys.retain(|&key| {
        let is_selected = match objective {
            Objective::Budget(budget) => {
                let effect = context.compute_effect(total, blocked + key_counts[key]);
                effect.lost_revenue_share.is_some_and(|share| share <= budget)
            }
            Objective::NetValue => context.compute_effect(total, key_counts[key]).net_value > Some(0.0),
        };
        if is_selected {
            blocked += key_counts[key];
        }
        is_selected
    });
    keys
}
