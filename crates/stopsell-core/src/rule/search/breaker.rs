//! The complete search for a circuit breaker kind, which supplies only its seeds and neighbors.

use super::{CandidateRules, DURATION_GRID, HillClimbOptions, SearchContext, select_log_spaced};
use crate::error::Result;
use crate::rule::kind::RuleKind;
use crate::rule::spec::{RuleSpec, Scope};
use crate::units::Span;

const SEED_DURATION_COUNT: usize = 4;
pub(super) const HILL_CLIMB_ROUND_COUNT: usize = 3;

/// For each scope, evaluates the seeds and then climbs from the best of them.
///
/// `generate_seeds` is called with each of a few open-state durations that suit the scope's traffic.
/// `generate_neighbors` returns the configs that differ by one step of one setting.
pub(in crate::rule) fn search_breakers<Config: RuleKind>(
    context: &mut dyn SearchContext,
    generate_seeds: impl Fn(Span) -> Vec<Config>,
    generate_neighbors: impl Fn(&Config) -> Vec<Config>,
) -> Result<()> {
    let objectives = context.settings().objectives.clone();
    for scope in context.settings().scopes.clone() {
        let to_rules = |config: Config| vec![RuleSpec::new(Some(&scope), config)];
        let open_durations = select_open_durations(context, &scope)?;
        let name = format!("{} breakers", scope.to_columns().join("-"));
        let seeds = open_durations.into_iter().flat_map(&generate_seeds).map(to_rules).collect();
        let seed_indices = context.evaluate_seeds(&format!("Trying {name}"), seeds)?;
        let generate_neighbor_rules = |rules: &[RuleSpec]| -> Vec<CandidateRules> {
            rules.iter().filter_map(RuleSpec::get_config).flat_map(&generate_neighbors).map(to_rules).collect()
        };
        let options = HillClimbOptions {
            name: &name,
            round_count: HILL_CLIMB_ROUND_COUNT,
            objectives: &objectives,
            generate_neighbors: &generate_neighbor_rules,
        };
        context.run_hill_climb(seed_indices, options)?;
    }
    Ok(())
}

/// A few open-state durations that suit the traffic of `scope` and the log's clock.
pub(super) fn select_open_durations(context: &dyn SearchContext, scope: &Scope) -> Result<Vec<Span>> {
    let training_duration = context.settings().get_training_duration();
    let interarrival_time = context.estimate_interarrival_time(&context.settings().build_wiring(scope))?;
    let first_index = DURATION_GRID.partition_point(|duration| *duration < context.settings().clock_step);
    Ok(select_log_spaced(
        &DURATION_GRID[first_index.min(DURATION_GRID.len() - 1)..],
        interarrival_time.min(training_duration / 256),
        interarrival_time.saturating_mul(300).min(training_duration / 16),
        SEED_DURATION_COUNT,
    ))
}
