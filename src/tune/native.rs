//! The recommendation for a breaker that another program runs, such as nginx. Such a program has no guards.

use stopsell_core::error::Result;
use stopsell_core::rule::search::TrainingData;
use stopsell_core::rule::spec::{NativeConfig, export_native_config};
use stopsell_core::rule::{Kind, Wiring};
use stopsell_core::rule_set::RuleSet;

use super::runner::TrialRunner;
use super::selector::Selector;
use super::top_candidates::forecast_trials;
use super::trial::Trial;

/// The kind of every rule of `rule_set`, if that kind's program can run the set as it is.
pub fn find_native_kind(rule_set: &RuleSet) -> Option<Kind> {
    let kind = rule_set.iter_specs().next()?.kind();
    let same_kind_count = rule_set.iter_specs().filter(|spec| spec.kind() == kind).count();
    (kind.tuning().is_native && same_kind_count == rule_set.rules.len() && rule_set.guards.is_empty()).then_some(kind)
}

/// The best significant trial. Failing that, the present settings if they meet the objective, and otherwise the breaker
/// turned off. Neither needs a significance test: one is no change, and the other is the test's null hypothesis.
pub fn recommend_native_trial(
    runner: &mut TrialRunner<'_>,
    selector: Selector<'_>,
    has_forecasts: bool,
) -> Result<Option<usize>> {
    let (trials, objective) = (&runner.trials, runner.settings.objective);
    let present_indices = (0..trials.len()).filter(|index| trials[*index].is_user_defined());
    let indices = present_indices.chain(selector.select_best(trials, objective, |_| true));
    let find_disabled =
        || trials.iter().position(|trial| trial.rule_set.is_disabled() && trial.disqualification.is_none());
    let best_index = selector.with_budget_margin(false).find_best_trial_index(trials, indices, objective);
    let recommended_index = best_index.or_else(find_disabled);
    if has_forecasts {
        forecast_trials(runner, recommended_index.into_iter().collect())?;
    }
    Ok(recommended_index)
}

/// The settings of `trial` in its program's syntax. `None` if no program can run it.
pub fn export_trial(runner: &TrialRunner<'_>, trial: &Trial) -> Result<Option<NativeConfig>> {
    if find_native_kind(&trial.rule_set).is_none() {
        return Ok(None);
    }
    let mut providers = Vec::new();
    if runner.summary.has_provider_column {
        let counts = runner.count_outcomes_by_key(&Wiring::provider(), runner.settings.training_period.to)?;
        providers.extend((0..counts.all_rows.len()).flat_map(&counts.get_key_values).map(str::to_owned));
        providers.sort();
    }
    Ok(export_native_config(&Vec::from_iter(trial.rule_set.iter_specs()), &providers))
}
