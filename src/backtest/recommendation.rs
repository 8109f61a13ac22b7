//! Decides whether to adopt a rule set, keep the current one, or measure more. Every output shows this decision.

use serde::Serialize;

use super::verdict::{Criterion, LimitStatus, RankingEntry};
use super::{Backtest, ExpectationStatus};
use crate::metrics::{Interval, Metric};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Adopt,
    Keep,
    MeasureMore,
}

/// Why an [`Action`] is recommended. The subject is the candidate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    SignificantGain,
    BaselineOverLimit,
    /// The candidate is a breaker that is turned off, because a search found no setting with a benefit.
    NoUsefulSetting,
    /// A search found no rule set, or only the baseline.
    NoCandidate,
    NoBenefit,
    OverLimit,
    /// The baseline has a larger error reduction and a smaller loss.
    Dominated,
    NoGain,
    /// The log cannot evaluate the candidate or the baseline.
    NotEvaluable,
    InconclusiveLimit,
    NoInterval,
    NotSignificant,
    /// On the holdout, the candidate blocks nothing or exceeds the budget that it met in training.
    NotConfirmed,
    ProductionDiffers,
    WorseThanExpected,
}

impl Reason {
    fn to_action(self) -> Action {
        match self {
            Self::SignificantGain | Self::BaselineOverLimit | Self::NoUsefulSetting => Action::Adopt,
            Self::NoCandidate | Self::NoBenefit | Self::OverLimit | Self::Dominated | Self::NoGain => Action::Keep,
            _ => Action::MeasureMore,
        }
    }
}

/// The indices are those of a backtest's rule sets.
#[derive(Debug, Clone, Copy)]
pub struct Recommendation {
    pub action: Action,
    pub reason: Reason,
    pub criterion: Criterion,
    pub candidate_index: usize,
    /// `None` if the candidate is compared with no rule.
    pub baseline_index: Option<usize>,
    /// Whether the candidate already runs, and has no alternative.
    pub is_candidate_current: bool,
    /// The rule set to run, or to measure. `None` if no rule set is better than no rule.
    pub recommended_index: Option<usize>,
}

/// `gain_interval` is that of the candidate's objective minus the baseline's.
fn compare_entries(candidate: RankingEntry, baseline: RankingEntry, gain_interval: Option<Interval>) -> Reason {
    if !candidate.is_valid || !baseline.is_valid {
        return Reason::NotEvaluable;
    }
    let is_baseline_acceptable = baseline.limit_status != LimitStatus::Violated;
    let is_dominated =
        baseline.error_reduction > candidate.error_reduction && baseline.lost_share < candidate.lost_share;
    match (candidate.limit_status, gain_interval) {
        _ if !candidate.has_benefit => Reason::NoBenefit,
        _ if is_dominated => Reason::Dominated,
        (LimitStatus::Violated, _) => Reason::OverLimit,
        _ if is_baseline_acceptable && candidate.objective_value <= baseline.objective_value => Reason::NoGain,
        (LimitStatus::Inconclusive, _) => Reason::InconclusiveLimit,
        _ if !is_baseline_acceptable => Reason::BaselineOverLimit,
        (_, None) => Reason::NoInterval,
        (_, Some(interval)) if interval.low <= 0.0 => Reason::NotSignificant,
        _ => Reason::SignificantGain,
    }
}

impl Recommendation {
    /// The recommendation of `run`, `compare` and `audit`. Its candidate is the best rule set that the evidence does not
    /// reject, or else the best one.
    pub fn from_backtest(backtest: &Backtest) -> Self {
        let verdict = &backtest.verdict;
        let decide = |candidate_index, baseline_index| {
            Self::decide(backtest, verdict.criterion, &verdict.entries, candidate_index, baseline_index)
        };
        let candidate_indices = verdict.ranking.iter().copied().filter(|index| Some(*index) != verdict.current_index);
        let recommendations = candidate_indices.map(|index| decide(index, verdict.current_index));
        recommendations
            .min_by_key(|recommendation| recommendation.action == Action::Keep)
            .unwrap_or_else(|| decide(backtest.baseline_index, None).into_review(backtest))
    }

    /// The recommendation of `tune`, which selected `candidate_index` in training. `criterion` is that of the search.
    pub fn from_holdout(
        holdout: &Backtest,
        criterion: Criterion,
        candidate_index: Option<usize>,
        baseline_index: Option<usize>,
    ) -> Self {
        let build_entry =
            |(index, result)| RankingEntry::new(result, criterion, Some(index) == baseline_index, &holdout.log_summary);
        let entries: Vec<_> = holdout.set_results.iter().enumerate().map(build_entry).collect();
        let Some(candidate_index) = candidate_index.filter(|index| Some(*index) != baseline_index) else {
            let review = Self::decide(holdout, criterion, &entries, holdout.baseline_index, None);
            let entry = entries[holdout.baseline_index];
            let recommended_index =
                (entry.has_benefit || !entry.is_valid || may_have_benefit(holdout, holdout.baseline_index, criterion))
                    .then_some(holdout.baseline_index);
            let (action, reason) = (Action::Keep, Reason::NoCandidate);
            return Self { action, reason, is_candidate_current: true, recommended_index, ..review };
        };
        let recommendation = Self::decide(holdout, criterion, &entries, candidate_index, baseline_index);
        let blocks_nothing = holdout.set_results[candidate_index].get_blocked_counts().row_count == 0;
        let is_baseline_better = baseline_index.is_some_and(|index| {
            entries[index].is_qualified() && entries[index].objective_value >= entries[candidate_index].objective_value
        });
        match recommendation.reason {
            Reason::NoBenefit if holdout.set_results[candidate_index].rule_set.is_disabled() && !is_baseline_better => {
                let (action, reason) = (Action::Adopt, Reason::NoUsefulSetting);
                Self { action, reason, recommended_index: Some(candidate_index), ..recommendation }
            }
            Reason::OverLimit if !is_baseline_better => recommendation.into_doubt(Reason::NotConfirmed),
            Reason::NoBenefit if blocks_nothing && !is_baseline_better => {
                recommendation.into_doubt(Reason::NotConfirmed)
            }
            _ => recommendation,
        }
    }

    fn decide(
        backtest: &Backtest,
        criterion: Criterion,
        entries: &[RankingEntry],
        candidate_index: usize,
        baseline_index: Option<usize>,
    ) -> Self {
        let gain_interval = backtest.get_gain_interval(candidate_index, baseline_index, criterion.objective);
        let baseline = baseline_index.map_or(RankingEntry::NO_RULE, |index| entries[index]);
        let reason = compare_entries(entries[candidate_index], baseline, gain_interval);
        let action = reason.to_action();
        let recommended_index = if action == Action::Keep {
            baseline_index.filter(|index| baseline.has_benefit || may_have_benefit(backtest, *index, criterion))
        } else {
            Some(candidate_index)
        };
        Self {
            action,
            reason,
            criterion,
            candidate_index,
            baseline_index,
            is_candidate_current: false,
            recommended_index,
        }
    }

    fn into_doubt(self, reason: Reason) -> Self {
        Self { action: Action::MeasureMore, reason, recommended_index: Some(self.candidate_index), ..self }
    }

    /// Converts the comparison of a live rule set with no rule: the rule set is kept where it would be adopted.
    fn into_review(self, backtest: &Backtest) -> Self {
        let review = Self { is_candidate_current: true, ..self };
        let result = &backtest.set_results[self.candidate_index];
        match self.reason {
            _ if !backtest.differences().is_empty() => review.into_doubt(Reason::ProductionDiffers),
            Reason::NotEvaluable | Reason::NoBenefit | Reason::OverLimit => review.into_doubt(self.reason),
            _ if is_worse_than_expected(backtest) => review.into_doubt(Reason::WorseThanExpected),
            // The intervals of an audit are its bounds, and an exact value has none.
            Reason::NoInterval if backtest.audit.is_some() && !result.has_bounds() => {
                Self { action: Action::Keep, reason: Reason::SignificantGain, ..review }
            }
            Reason::SignificantGain => Self { action: Action::Keep, ..review },
            _ => review,
        }
    }
}

/// Whether the bounds of a rule set's objective reach above 0. An estimate alone is no reason to remove a rule set.
fn may_have_benefit(backtest: &Backtest, index: usize, criterion: Criterion) -> bool {
    backtest.set_results[index].bounds(criterion.objective).is_some_and(|bounds| bounds.high > 0.0)
}

/// Whether an audit found a smaller benefit or a larger loss than the earlier result gave.
fn is_worse_than_expected(backtest: &Backtest) -> bool {
    let Some(expected) = backtest.audit.as_ref().and_then(|audit| audit.expected_metrics.as_ref()) else {
        return false;
    };
    let result = backtest.baseline();
    [backtest.log_summary.get_benefit_metric(), Metric::LostRevenueShare].into_iter().any(|metric| {
        expected.compare_with_actual(metric, result.get(metric), result.bounds(metric))
            == Some(ExpectationStatus::Worse)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_entry(error_reduction: f64, lost_share: f64) -> RankingEntry {
        let has_benefit = error_reduction > 0.0;
        RankingEntry {
            objective_value: error_reduction,
            has_benefit,
            error_reduction,
            lost_share,
            ..RankingEntry::NO_RULE
        }
    }

    #[test]
    fn adoption_requires_significant_gain() {
        let compare = |interval| compare_entries(build_entry(0.3, 0.01), build_entry(0.2, 0.01), interval);
        let intervals = [Some(Interval { low: 0.05, high: 0.15 }), Some(Interval { low: -0.05, high: 0.25 }), None];
        assert_eq!(intervals.map(compare), [Reason::SignificantGain, Reason::NotSignificant, Reason::NoInterval]);
    }

    #[test]
    fn baseline_over_a_limit_loses_to_a_lower_value_unless_it_dominates() {
        let baseline = RankingEntry { limit_status: LimitStatus::Violated, ..build_entry(0.2, 0.03) };
        assert_eq!(compare_entries(build_entry(0.1, 0.01), baseline, None), Reason::BaselineOverLimit);
        assert_eq!(compare_entries(build_entry(0.1, 0.04), baseline, None), Reason::Dominated);
        let undecided = RankingEntry { limit_status: LimitStatus::Inconclusive, ..baseline };
        assert_eq!(compare_entries(build_entry(0.1, 0.01), undecided, None), Reason::NoGain);
    }

    #[test]
    fn significant_gain_is_not_adopted_without_benefit_validity_and_limits() {
        let candidate = build_entry(0.3, 0.01);
        let compare =
            |candidate| compare_entries(candidate, build_entry(0.2, 0.01), Some(Interval { low: 0.05, high: 0.15 }));
        let candidates = [
            RankingEntry { has_benefit: false, ..candidate },
            RankingEntry { is_valid: false, ..candidate },
            RankingEntry { limit_status: LimitStatus::Violated, ..candidate },
            RankingEntry { limit_status: LimitStatus::Inconclusive, ..candidate },
        ];
        let expected = [Reason::NoBenefit, Reason::NotEvaluable, Reason::OverLimit, Reason::InconclusiveLimit];
        assert_eq!(candidates.map(compare), expected);
    }
}
