//! Combines single threshold rules into candidate sets.

use foldhash::HashMap;

use crate::rule::search::{CandidateRules, Objective, SearchContext};

pub(super) const MAX_RULE_COUNT: usize = 3;
/// A rule is a component if it is the best of its group at one of these shares of a budget.
const COMPONENT_BUDGET_SHARES: [f64; 4] = [0.15, 0.4, 0.7, 1.0];
/// The rules of a set often block the same transactions, so the sum of their costs may reach this multiple of a budget.
const MAX_COMBINED_BUDGET_MULTIPLIER: f64 = 1.2;
/// The best set at this share of a budget is also extended, since it leaves room for another rule.
const EXTENDED_SET_BUDGET_SHARE: f64 = 0.7;
/// The most combinations of two families of rules that are tried for one objective.
const COMBINATION_QUOTA: usize = 30;

/// A single rule that may be added to a set.
pub(super) struct ComponentRule {
    trial_index: usize,
    group_index: usize,
}

/// `groups` has the trial indices of single rules, grouped by scope and evidence filter.
pub(super) fn select_component_rules(
    context: &dyn SearchContext,
    groups: &[Vec<usize>],
    objectives: &[Objective],
) -> Vec<ComponentRule> {
    let partial_budgets =
        objectives.iter().flat_map(|objective| COMPONENT_BUDGET_SHARES.map(|share| objective.scale_budget(share)));
    let mut components: Vec<ComponentRule> = Vec::new();
    for objective in partial_budgets.chain([context.settings().objective]) {
        for (group_index, group) in groups.iter().enumerate() {
            if let Some(trial_index) = context.find_best_trial_index(group, objective)
                && components.iter().all(|component| component.trial_index != trial_index)
            {
                components.push(ComponentRule { trial_index, group_index });
            }
        }
    }
    components
}

/// The most promising pairs of components from different groups.
pub(super) fn generate_rule_pairs(
    context: &dyn SearchContext,
    components: &[ComponentRule],
    objectives: &[Objective],
) -> Vec<CandidateRules> {
    let mut pairs = Vec::new();
    for left in components {
        let partners = components.iter().filter(|right| left.group_index < right.group_index);
        pairs.extend(partners.map(|right| [left.trial_index, right.trial_index]));
    }
    objectives.iter().flat_map(|objective| select_top_combinations(context, &pairs, *objective)).collect()
}

/// The best of `set_indices`, each extended by one component.
pub(super) fn generate_extended_sets(
    context: &dyn SearchContext,
    set_indices: &[usize],
    components: &[ComponentRule],
    objectives: &[Objective],
) -> Vec<CandidateRules> {
    let extend_best_sets = |objective: &Objective| {
        let pairs: Vec<_> = [*objective, objective.scale_budget(EXTENDED_SET_BUDGET_SHARE)]
            .into_iter()
            .filter_map(|objective| context.find_best_trial_index(set_indices, objective))
            .filter(|set_index| context.get_trial_rules(*set_index).len() < MAX_RULE_COUNT)
            .flat_map(|set_index| components.iter().map(move |component| [set_index, component.trial_index]))
            .collect();
        select_top_combinations(context, &pairs, *objective)
    };
    objectives.iter().flat_map(extend_best_sets).collect()
}

/// Ranks `pairs` of trial indices by the sum of their objective values, which assumes that they never block the same
/// transaction. Returns the concatenated rules of the best pairs.
fn select_top_combinations(
    context: &dyn SearchContext,
    pairs: &[[usize; 2]],
    objective: Objective,
) -> Vec<CandidateRules> {
    let estimate_value = |pair: &[usize; 2]| -> Option<f64> {
        let cost: f64 = pair.iter().map(|index| context.compute_lost_revenue_share(*index)).sum();
        let unconstrained_objective = match objective {
            Objective::Budget(budget) if cost > MAX_COMBINED_BUDGET_MULTIPLIER * budget => return None,
            Objective::Budget(_) => Objective::Budget(f64::INFINITY),
            Objective::NetValue => objective,
        };
        pair.iter().map(|index| context.compute_objective_value(*index, unconstrained_objective)).sum()
    };
    let mut ranked_pairs: Vec<(f64, [usize; 2])> =
        pairs.iter().filter_map(|pair| Some((estimate_value(pair)?, *pair))).collect();
    ranked_pairs.sort_by(|left, right| right.0.total_cmp(&left.0));
    // Similar rules have the highest sums but also overlap most, so each pair of families has its own quota.
    let mut count_by_families = HashMap::<[String; 2], usize>::default();
    ranked_pairs.retain(|(_, pair)| {
        let count = count_by_families.entry(pair.map(|index| context.get_frontier_label(index))).or_default();
        *count += 1;
        *count <= COMBINATION_QUOTA
    });
    ranked_pairs.into_iter().map(|(_, pair)| pair.map(|index| context.get_trial_rules(index)).concat()).collect()
}
