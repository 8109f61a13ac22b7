//! The search for a breaker that another program runs. It varies only settings of the user's present configuration.

use super::breaker::{HILL_CLIMB_ROUND_COUNT, select_open_durations};
use super::{CandidateRules, HillClimbOptions, SearchContext};
use crate::error::Result;
use crate::rule::Kind;
use crate::rule::kind::RuleKind;
use crate::rule::spec::RuleSpec;
use crate::units::Span;

/// The search space of a kind. Each method keeps the settings of `self` that it does not vary.
pub(in crate::rule) trait NativeSearchSpace: RuleKind + Default {
    /// Configs that stay open for about `open_duration`. Their number must not depend on `self`.
    fn generate_seeds(&self, open_duration: Span) -> Vec<Self>;

    /// The configs that differ by one step of one setting.
    fn generate_neighbors(&self) -> Vec<Self>;

    /// A config that never blocks.
    fn to_disabled(&self) -> Self;
}

/// Evaluates the breaker turned off and the seeds, and then climbs from the best of those and the present settings.
pub(in crate::rule) fn search_native_breakers<Config: NativeSearchSpace>(
    context: &mut dyn SearchContext,
) -> Result<()> {
    let mut trial_indices = context.list_user_defined_trials(Kind::new::<Config>(), usize::MAX);
    trial_indices
        .retain(|index| context.get_trial_rules(*index).iter().all(|rule| rule.get_config::<Config>().is_some()));
    // The program's defaults stand in for the present settings if the scenario has none.
    let present_rules = match (trial_indices.first(), context.settings().default_scopes.first()) {
        (Some(index), _) => context.get_trial_rules(*index),
        (None, Some(scope)) => vec![RuleSpec::new(Some(scope), Config::default())],
        (None, None) => return Ok(()),
    };
    let Some(scope) = present_rules.first().and_then(|rule| rule.wiring.scope.as_ref()) else { return Ok(()) };
    let mut seeds = vary_all_rules(&present_rules, |config: &Config| vec![config.to_disabled()]);
    seeds.push(present_rules.clone());
    for open_duration in select_open_durations(context, scope)? {
        seeds.extend(vary_all_rules(&present_rules, |config: &Config| config.generate_seeds(open_duration)));
    }
    let name = format!("{} settings", Config::NAME);
    trial_indices.extend(context.evaluate_seeds(&format!("Trying {name}"), seeds)?);
    let options = HillClimbOptions {
        name: &name,
        round_count: HILL_CLIMB_ROUND_COUNT,
        objectives: &context.settings().objectives.clone(),
        generate_neighbors: &vary_each_rule::<Config>,
    };
    context.run_hill_climb(trial_indices, options).map(drop)
}

/// Candidate `i` has variant `i` of every rule.
fn vary_all_rules<Config: RuleKind>(
    rules: &[RuleSpec],
    generate_variants: impl Fn(&Config) -> Vec<Config>,
) -> Vec<CandidateRules> {
    let mut candidates: Vec<CandidateRules> = Vec::new();
    for rule in rules {
        let variants = rule.get_config().map_or_default(&generate_variants);
        candidates.resize_with(variants.len(), Vec::new);
        candidates.iter_mut().zip(variants).for_each(|(candidate, config)| candidate.push(rule.with_config(config)));
    }
    candidates
}

/// Each candidate replaces one of `rules` with a neighbor.
fn vary_each_rule<Config: NativeSearchSpace>(rules: &[RuleSpec]) -> Vec<CandidateRules> {
    let mut candidates = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        for config in rule.get_config().map_or_default(Config::generate_neighbors) {
            candidates.push([&rules[..index], &[rule.with_config(config)], &rules[index + 1..]].concat());
        }
    }
    candidates
}
