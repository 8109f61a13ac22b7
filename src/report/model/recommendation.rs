//! The key `recommendation` of `result.json` and `tune.json`.

use serde::Serialize;
use stopsell_core::rule::search::Objective;

use super::backtest::BacktestModel;
use super::tuning::TuningModel;
use super::values::{IntervalBounds, Number};
use crate::backtest::Backtest;
use crate::backtest::recommendation::{Action, Reason, Recommendation};
use crate::backtest::verdict::Criterion;
use crate::metrics::{Interval, Metric};
use crate::report::recommendation::{describe_action, describe_reason};
use crate::report::tuning::headline::explain_missing_candidate;
use crate::report::{key_metrics, risk};
use crate::tune::Tuning;

#[derive(Serialize)]
pub struct RecommendationModel {
    pub action: Action,
    reason: Reason,
    /// The rule set to run, or to measure. `None` if no rule set is better than no rule.
    rule_set: Option<String>,
    /// The rule set whose gain is given.
    candidate: Option<String>,
    /// `None` if the gain is over no rule.
    baseline: Option<String>,
    pub title: String,
    pub explanation: String,
    /// `None` if the scored period is under a day, or the log cannot evaluate either rule set.
    gain_per_month: Option<Gain>,
    pub risk: Option<String>,
    /// `None` if `tune` had no rule set to evaluate on the holdout.
    #[serde(skip)]
    pub source: Option<Recommendation>,
}

impl RecommendationModel {
    /// A recommendation with no rule set to evaluate.
    pub const EMPTY: Self = Self {
        action: Action::Keep,
        reason: Reason::NoCandidate,
        rule_set: None,
        candidate: None,
        baseline: None,
        title: String::new(),
        explanation: String::new(),
        gain_per_month: None,
        risk: None,
        source: None,
    };

    pub fn new(model: &BacktestModel<'_>, recommendation: Recommendation) -> Self {
        let backtest = model.source;
        let get_name = |index: usize| model.rule_sets[index].name.to_owned();
        Self {
            action: recommendation.action,
            reason: recommendation.reason,
            rule_set: recommendation.recommended_index.map(get_name),
            candidate: Some(get_name(recommendation.candidate_index)),
            baseline: recommendation.baseline_index.map(get_name),
            title: describe_action(backtest, recommendation),
            explanation: describe_reason(backtest, recommendation),
            gain_per_month: key_metrics::compute_monthly_scale(backtest)
                .and_then(|scale| Gain::new(backtest, recommendation, scale)),
            risk: risk::describe_main_risk(model, recommendation),
            source: Some(recommendation),
        }
    }

    pub fn from_tuning(model: &TuningModel<'_>) -> Self {
        let mut recommendation = match &model.source.holdout_backtest {
            Some(holdout) => Self::new(&BacktestModel::new(holdout), decide_on_holdout(model.source, holdout)),
            None => Self { title: "Adopt no rule set".to_owned(), ..Self::EMPTY },
        };
        if recommendation.reason == Reason::NoCandidate {
            recommendation.explanation = explain_missing_candidate(model).to_owned();
        }
        recommendation
    }

    /// The title and the explanation.
    pub fn format_paragraph(&self) -> String {
        format!("{}. {}", self.title, self.explanation)
    }
}

/// The holdout has the scenario's rule sets, and then the selected one.
fn decide_on_holdout(tuning: &Tuning, holdout: &Backtest) -> Recommendation {
    let selection = &tuning.selection;
    let user_defined_count = holdout.set_results.len() - usize::from(selection.recommended_index.is_some());
    let baseline_index = (user_defined_count > 0).then_some(holdout.baseline_index);
    // The user-defined trials come first, so such a trial has the same index in the holdout.
    let candidate_index = selection.recommended_index.map(|index| index.min(user_defined_count));
    let objective = selection.get_benefit_metric();
    let criterion = match selection.objective {
        _ if tuning.is_default_budget => {
            Criterion::from_default_budget(objective, baseline_index.map(|index| &holdout.set_results[index]))
        }
        Objective::Budget(budget) => Criterion { objective, budget: Some(budget), has_gates: false, is_default: false },
        Objective::NetValue => {
            Criterion { objective: Metric::NetValue, budget: None, has_gates: false, is_default: false }
        }
    };
    Recommendation::from_holdout(holdout, criterion, candidate_index, baseline_index)
}

/// The candidate's totals minus the baseline's.
#[derive(Serialize)]
pub struct Gain {
    pub errors_avoided: Number,
    /// `None` unless failed sessions are the headline benefit.
    pub failed_sessions_avoided: Option<Number>,
    pub lost_revenue: Number,
    pub net_value: Option<Number>,
    pub net_value_interval: Option<IntervalBounds>,
}

impl Gain {
    /// Multiplies the totals of the scored period by `scale`. `None` if the log cannot evaluate either rule set.
    pub fn new(backtest: &Backtest, recommendation: Recommendation, scale: f64) -> Option<Self> {
        let Recommendation { candidate_index, baseline_index, .. } = recommendation;
        let get_value = |index: usize, metric| {
            Some(&backtest.set_results[index]).filter(|result| result.validity_issue.is_none())?.get(metric)
        };
        let compute_gain = |metric| {
            let baseline_value = baseline_index.map_or(Some(0.0), |index| get_value(index, metric))?;
            Some(Number((get_value(candidate_index, metric)? - baseline_value) * scale))
        };
        let failed_session_count = backtest.traffic.compute_total().failed_session_count as f64;
        let counts_sessions = backtest.log_summary.get_benefit_metric() == Metric::FailedSessionReduction;
        let interval = backtest.get_gain_interval(candidate_index, baseline_index, Metric::NetValue);
        Some(Self {
            errors_avoided: compute_gain(Metric::BlockedErrors)?,
            failed_sessions_avoided: compute_gain(Metric::FailedSessionReduction)
                .filter(|_| counts_sessions)
                .map(|reduction| Number(reduction.0 * failed_session_count)),
            lost_revenue: compute_gain(Metric::LostRevenue)?,
            net_value: compute_gain(Metric::NetValue),
            net_value_interval: interval
                .map(|Interval { low, high }| IntervalBounds(Interval { low: low * scale, high: high * scale })),
        })
    }
}
