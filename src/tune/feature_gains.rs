//! Attributes the benefit of the recommended rule set to its optional features, by searching again without each.

use std::collections::BTreeSet;

use stopsell_core::error::Result;
use stopsell_core::rule::search::RuleFeature;
use stopsell_core::rule_set::RuleSet;

use super::Tuner;
use super::runner::TrialRunner;
use super::selector::Selector;
use super::top_candidates::{forecast_trials, select_trials_to_forecast};
use super::trial::TrialOrigin;
use super::tuning_log::ForecastSettings;

/// The best error reduction in training within the budget, among the rule sets with and without a feature.
pub struct FeatureGain {
    pub feature: RuleFeature,
    pub reduction_with: f64,
    pub reduction_without: f64,
}

pub(super) fn list_features(rule_set: &RuleSet) -> BTreeSet<RuleFeature> {
    let rule_features = rule_set.rules.iter().flat_map(|rule| rule.list_search_features());
    rule_features.chain((rule_set.rules.len() > 1).then_some(RuleFeature::MULTIPLE_RULES)).collect()
}

/// The gains that exceed the tie tolerance, largest first. They are measured among unguarded trials, so they exclude the
/// guard's effect. Empty if the recommended rule set is user-defined.
pub(super) fn compute_feature_gains(
    runner: &TrialRunner<'_>,
    forecast_settings: Option<&ForecastSettings>,
    recommended_index: usize,
) -> Result<Vec<FeatureGain>> {
    let recommended = &runner.trials[recommended_index];
    let unguarded = match recommended.origin {
        TrialOrigin::Guarded(unguarded_index) => &runner.trials[unguarded_index],
        _ => recommended,
    };
    let selector = runner.selector.with_forecast_basis(forecast_settings.map(|settings| settings.basis));
    let mut gains = Vec::new();
    for feature in list_features(&recommended.rule_set).into_iter().filter(|_| !unguarded.is_user_defined()) {
        let Some(reduction_with) = find_best_reduction(runner, selector, feature, true) else { continue };
        let has_gain_over = |reduction: f64| reduction_with * selector.compute_tie_ratio(recommended) > reduction;
        let mut reduction_without = find_best_reduction(runner, selector, feature, false);
        // The search refined only its best sets, so it may never have tried a good set that lacks the feature.
        if runner.tuner.grid.is_none() && reduction_without.is_none_or(has_gain_over) {
            let kinds = vec![recommended.get_kind()];
            let tuner = Tuner { excluded_feature: Some(feature), kinds, ..runner.tuner.clone() };
            let mut runner = runner.restart(&tuner);
            runner.settings.objectives = vec![tuner.objective];
            tuner.search_each_kind(&mut runner)?;
            if forecast_settings.is_some() {
                let finalists = select_trials_to_forecast(&runner);
                forecast_trials(&mut runner, finalists)?;
            }
            let reductions =
                reduction_without.into_iter().chain(find_best_reduction(&runner, selector, feature, false));
            reduction_without = reductions.reduce(f64::max);
        }
        if let Some(reduction_without) = reduction_without.filter(|reduction| has_gain_over(*reduction)) {
            gains.push(FeatureGain { feature, reduction_with, reduction_without });
        }
    }
    gains.sort_by(|left, right| left.reduction_without.total_cmp(&right.reduction_without));
    Ok(gains)
}

fn find_best_reduction(
    runner: &TrialRunner<'_>,
    selector: Selector<'_>,
    feature: RuleFeature,
    has_feature: bool,
) -> Option<f64> {
    let trials = &runner.trials;
    let indices = (0..trials.len()).filter(|&index| {
        !trials[index].has_added_guards() && list_features(&trials[index].rule_set).contains(&feature) == has_feature
    });
    selector
        .compute_error_reduction(&trials[selector.find_best_trial_index(trials, indices, runner.settings.objective)?])
}
