//! Searches threshold rules, with durations scaled to the log's traffic.
//!
//! The stages are ordered by cost: single rules of each scope, single rules with filtered evidence, and sets of the
//! best of those. The best sets and the user's sets are then refined by hill climbing.

mod combinations;
mod neighborhood;
mod seeds;

use self::combinations::{MAX_RULE_COUNT, generate_extended_sets, generate_rule_pairs, select_component_rules};
use self::neighborhood::Neighborhood;
use self::seeds::SeedGenerator;
use super::ThresholdSpec;
use crate::error::Result;
use crate::rule::Kind;
use crate::rule::search::{CandidateRules, HillClimbOptions, SearchContext};
use crate::rule::spec::{RuleSpec, Scope};

const HILL_CLIMB_ROUND_COUNT: usize = 4;
/// The number of the user's sets from which a climb starts.
const MAX_REFINED_USER_SET_COUNT: usize = 8;

pub(super) fn search_threshold_rules(context: &mut dyn SearchContext) -> Result<()> {
    let neighborhood = Neighborhood::new(context)?;
    // The trials of single rules, grouped by scope and evidence filter.
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for scope in context.settings().scopes.clone() {
        groups.extend(search_single_rules(context, &scope, &neighborhood)?);
    }
    let objectives = context.settings().objectives.clone();
    let components = select_component_rules(context, &groups, &objectives);
    let pairs = generate_rule_pairs(context, &components, &objectives);
    let mut set_indices = context.evaluate_refinements("Combining rules", pairs)?;
    set_indices.extend(groups.concat());

    let options = HillClimbOptions {
        name: "sets of rules",
        round_count: HILL_CLIMB_ROUND_COUNT,
        objectives: &objectives,
        generate_neighbors: &|rules| neighborhood.generate_set_neighbors(rules),
    };
    let mut set_indices = context.run_hill_climb(set_indices, options)?;
    let extended_sets = generate_extended_sets(context, &set_indices, &components, &objectives);
    set_indices.extend(context.evaluate_refinements("Adding a rule", extended_sets)?);
    context.run_hill_climb(set_indices, options)?;
    refine_user_defined_sets(context, HillClimbOptions { name: "your rule sets", ..options })
}

fn to_single_rule_sets(rules: Vec<RuleSpec>) -> Vec<CandidateRules> {
    rules.into_iter().map(|rule| vec![rule]).collect()
}

/// Returns the trial indices, grouped by evidence filter. The first group has no filter.
fn search_single_rules(
    context: &mut dyn SearchContext,
    scope: &Scope,
    neighborhood: &Neighborhood,
) -> Result<Vec<Vec<usize>>> {
    let name = format!("{} rules", scope.to_columns().join("-"));
    let objectives = context.settings().objectives.clone();
    let seed_generator = SeedGenerator::new(context, scope, &neighborhood.durations)?;
    // Single rules are cheap to replay, so each round takes up to two steps.
    let generate_two_step_neighbors = |rules: &[RuleSpec]| {
        let neighbors = neighborhood.generate_neighbors(&rules[0]);
        let second_neighbors = neighbors.iter().flat_map(|rule| neighborhood.generate_neighbors(rule));
        to_single_rule_sets(second_neighbors.chain(neighbors.clone()).collect())
    };
    let options = HillClimbOptions {
        name: &name,
        round_count: HILL_CLIMB_ROUND_COUNT,
        objectives: &objectives,
        generate_neighbors: &generate_two_step_neighbors,
    };
    let seeds = to_single_rule_sets(seed_generator.generate_full_grid());
    let seed_indices = context.evaluate_seeds(&format!("Trying {name}"), seeds)?;
    let unfiltered_group = context.run_hill_climb(seed_indices, options)?;

    let mut base_rules = seed_generator.generate_reduced_grid();
    for objective in &objectives {
        if let Some(best_index) = context.find_best_trial_index(&unfiltered_group, *objective) {
            base_rules.extend(context.get_trial_rules(best_index));
        }
    }
    let rules_by_filter = neighborhood.generate_evidence_variants(&base_rules);
    let filtered_groups = search_evidence_filters(context, rules_by_filter, options)?;
    Ok([vec![unfiltered_group], filtered_groups].concat())
}

/// Evaluates and refines the rules of each evidence filter. Returns the trial indices of each filter.
fn search_evidence_filters(
    context: &mut dyn SearchContext,
    rules_by_filter: Vec<Vec<RuleSpec>>,
    options: HillClimbOptions<'_>,
) -> Result<Vec<Vec<usize>>> {
    // One sweep replays all of the rules. The calls in the loop only look up their trial indices.
    let stage = format!("Trying the evidence of {}", options.name);
    context.evaluate_refinements(&stage, to_single_rule_sets(rules_by_filter.concat()))?;
    let mut groups = Vec::new();
    for rules in rules_by_filter {
        groups.push(context.evaluate_refinements("", to_single_rule_sets(rules))?);
    }
    if groups.is_empty() {
        return Ok(groups);
    }
    let options = HillClimbOptions { round_count: options.round_count / 2, ..options };
    let trial_indices = context.run_hill_climb(groups.concat(), options)?;
    let get_wiring = |trial_index: &usize| context.get_trial_rules(*trial_index).remove(0).wiring;
    let group_wirings: Vec<_> = groups.iter().map(|group| group.first().map(get_wiring)).collect();
    for trial_index in trial_indices {
        let wiring = Some(get_wiring(&trial_index));
        if let Some(group_index) = group_wirings.iter().position(|group_wiring| *group_wiring == wiring) {
            groups[group_index].push(trial_index);
        }
    }
    Ok(groups)
}

/// Climbs separately from each of the user's best sets, which may be far from the optimum of the search.
fn refine_user_defined_sets(context: &mut dyn SearchContext, options: HillClimbOptions<'_>) -> Result<()> {
    let mut start_indices = context.list_user_defined_trials(Kind::new::<ThresholdSpec>(), 2 * MAX_RULE_COUNT);
    let compute_reduction = |trial_index: &usize| context.compute_error_reduction(*trial_index).unwrap_or(0.0);
    start_indices.sort_by(|left, right| compute_reduction(right).total_cmp(&compute_reduction(left)));
    start_indices.truncate(MAX_REFINED_USER_SET_COUNT);
    let objectives = &[context.settings().objective];
    for start_index in start_indices {
        // The first round ignores the budget, so that a set which exceeds it can move within it.
        let neighbors = (options.generate_neighbors)(&context.get_trial_rules(start_index));
        let neighbor_indices = context.evaluate_refinements(&format!("Refining {}", options.name), neighbors)?;
        let round_count = options.round_count - 1;
        context.run_hill_climb(neighbor_indices, HillClimbOptions { round_count, objectives, ..options })?;
    }
    Ok(())
}
