//! The evidence for a recommendation, which takes further searches and replays once the recommendation is known.

use stopsell_core::error::Result;
use stopsell_core::format::format_exact_percent;
use stopsell_core::rule::search::Objective;
use stopsell_core::units::Fraction;

use super::Tuner;
use super::feature_gains::{FeatureGain, compute_feature_gains};
use super::runner::TrialRunner;
use super::selection::list_reported_budgets;
use super::sensitivity::{SensitivityStep, compute_sensitivity};
use super::trial::Trial;
use super::tuning_log::{ForecastSettings, TuningLog};

/// Each alternative budget repeats the search, which a report is worth only on a log of at most this many rows.
const MAX_ROWS_FOR_ALTERNATIVE_BUDGETS: usize = 500_000;

/// What the result of a search is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResultUsage {
    /// Only the recommendation is read, as in a fold.
    Selection,
    Metrics,
    Report,
}

#[derive(Default)]
pub struct RecommendationAnalysis {
    pub feature_gains: Vec<FeatureGain>,
    pub sensitivity: Vec<SensitivityStep>,
    /// Reported budgets other than the user's, each with the trial that a search for that budget recommends.
    pub alternatives: Vec<(f64, Option<Trial>)>,
}

impl Tuner<'_> {
    pub(super) fn analyze_recommendation(
        &self,
        runner: &TrialRunner<'_>,
        forecast_settings: Option<&ForecastSettings>,
        recommended_index: Option<usize>,
    ) -> Result<RecommendationAnalysis> {
        let _span = tracing::debug_span!("analysis").entered();
        let mut analysis = RecommendationAnalysis::default();
        let has_report = self.result_usage == ResultUsage::Report;
        // On a large log the analysis takes about as long as the search, so it is done only for a report.
        let is_large_log = !runner.summary.fits_one_shard();
        if self.result_usage == ResultUsage::Selection || is_large_log && !has_report {
            return Ok(analysis);
        }
        if let Some(index) = recommended_index {
            // In shards, each further search would take another dozen rounds.
            if let TuningLog::Whole(_) = runner.log {
                analysis.feature_gains = compute_feature_gains(runner, forecast_settings, index)?;
            }
            let mut rule_set = runner.trials[index].rule_set.clone();
            if is_large_log {
                // With guards, each step would be a replay of its own.
                rule_set.guards = Default::default();
            }
            analysis.sensitivity = compute_sensitivity(runner, forecast_settings.is_some(), &rule_set)?;
        }
        if has_report && runner.summary.row_count <= MAX_ROWS_FOR_ALTERNATIVE_BUDGETS {
            for budget in list_reported_budgets(self.objective) {
                if !matches!(self.objective, Objective::Budget(user_budget) if user_budget == budget) {
                    analysis.alternatives.push((budget, self.recommend_for_budget(runner, forecast_settings, budget)?));
                }
            }
        }
        Ok(analysis)
    }

    fn recommend_for_budget(
        &self,
        runner: &TrialRunner<'_>,
        forecast_settings: Option<&ForecastSettings>,
        budget: f64,
    ) -> Result<Option<Trial>> {
        let budget = Fraction::parse_share(&format_exact_percent(budget))?;
        let mut tuner = Tuner { objective: Objective::Budget(budget.to_f64()), ..self.clone() };
        tuner.config.budget = Some(budget);
        let mut runner = runner.restart(&tuner);
        if tuner.grid.is_none() {
            tuner.search_each_kind(&mut runner)?;
        }
        Ok(tuner.recommend_trial(&mut runner, forecast_settings)?.map(|index| runner.trials.swap_remove(index)))
    }
}
