//! The statistics of the training rows that a search can request.

use std::sync::Arc;

use derive_more::{Add, AddAssign, Sub, Sum};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::rule::{BlockingRule, Wiring};
use crate::units::{Span, Time};

/// Statistics of the training rows: the scored transactions before the split, without retries of errors. A search has
/// no access to the holdout. It must be deterministic and propagate every error: in shards, an error suspends it, and
/// it runs again when the shards have computed the result.
pub trait TrainingData {
    /// The mean time between transactions of the key that has the median error, with keys sorted by traffic.
    fn estimate_interarrival_time(&self, wiring: &Wiring) -> Result<Span>;

    /// The most frequent outcome values of errors, most frequent first. Empty if there is only one.
    fn find_common_error_classes(&self) -> Result<Vec<String>>;

    /// For each outcome value, the rows whose key's previous row was an error with that value. A value may repeat.
    fn count_outcomes_after_errors(&self, wiring: &Wiring) -> Result<Vec<(String, OutcomeCounts)>>;

    /// The time of the training row at `index`, if there is one.
    fn find_row_time(&self, index: usize) -> Result<Option<Time>>;

    fn count_outcomes_before(&self, time: Time) -> Result<OutcomeCounts>;

    fn count_outcomes_by_key(&self, wiring: &Wiring, split_time: Time) -> Result<CountsByKey<'_>>;

    /// Each distinct value of `column`, descending, with the rows whose value is at least that.
    fn accumulate_outcomes_by_score(&self, column: &str)
    -> Result<Box<dyn Iterator<Item = (f64, OutcomeCounts)> + '_>>;

    /// The metrics of blocking the rows `blocked` out of the rows `total`.
    fn compute_effect(&self, total: OutcomeCounts, blocked: OutcomeCounts) -> BlockingEffect;

    /// The benefit of blocking the rows `blocked` out of the rows `total`, per unit of lost revenue.
    fn compute_efficiency(&self, total: OutcomeCounts, blocked: OutcomeCounts) -> f64;

    /// The negative logarithm of an upper bound on the probability that rows drawn at random from `total` have as many
    /// errors as `subset`. With sessions, only the first visible error of each counts.
    fn compute_neg_log_p_value(&self, total: OutcomeCounts, subset: OutcomeCounts) -> f64;

    /// Replays `rule`, and returns its [features](crate::rule::RuleState::features) for a sample of the attempts that
    /// is stratified by outcome. Blocked attempts are sampled too.
    fn collect_samples(&self, rule: Arc<dyn BlockingRule>) -> Result<Vec<TrainingSample>>;

    /// Fits the log-odds of an error on the output of [`Self::collect_samples`], which it sorts. `None` if the fit
    /// fails.
    fn fit_logistic_regression(&self, samples: &mut [TrainingSample]) -> Option<LogisticFit>;
}

/// The totals of a set of rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Add, AddAssign, Sub, Sum, Serialize, Deserialize)]
pub struct OutcomeCounts {
    pub row_count: u64,
    pub error_count: u64,
    /// The revenue of the successes, in millionths of the currency.
    pub revenue: i128,
    #[serde(default, skip_serializing_if = "MarginalEffect::is_zero")]
    pub marginal_effect: MarginalEffect,
}

/// The additive approximation of the session forecast for blocking a set of rows. It is zero without a session model.
/// Amounts are in millionths of the currency.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Add, AddAssign, Sub, Sum, Serialize, Deserialize)]
#[serde(from = "MarginalEffectTuple", into = "MarginalEffectTuple")]
pub struct MarginalEffect {
    /// The calls that a session depended on: those to its chosen provider, and its first visible error.
    pub decisive_call_count: u32,
    /// The decisive calls that are the first visible error of their session.
    pub failed_session_count: u32,
    /// In millionths of a session, net of the failures at other providers.
    pub avoided_failed_sessions: i64,
    /// Net of the revenue that other providers recover.
    pub lost_revenue: i128,
    /// The cost of the errors at per-row prices, minus that at the nominal price.
    pub extra_error_cost: i128,
    /// The lost profit at per-row margins, minus that at the nominal margin.
    pub extra_lost_profit: i128,
}

/// The serialized form of a [`MarginalEffect`], of which a sharded search stores one for each row.
type MarginalEffectTuple = (u32, u32, i64, i128, i128, i128);

impl From<MarginalEffectTuple> for MarginalEffect {
    fn from(fields: MarginalEffectTuple) -> Self {
        Self {
            decisive_call_count: fields.0,
            failed_session_count: fields.1,
            avoided_failed_sessions: fields.2,
            lost_revenue: fields.3,
            extra_error_cost: fields.4,
            extra_lost_profit: fields.5,
        }
    }
}

impl From<MarginalEffect> for MarginalEffectTuple {
    fn from(effect: MarginalEffect) -> Self {
        (
            effect.decisive_call_count,
            effect.failed_session_count,
            effect.avoided_failed_sessions,
            effect.lost_revenue,
            effect.extra_error_cost,
            effect.extra_lost_profit,
        )
    }
}

impl MarginalEffect {
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl OutcomeCounts {
    /// `None` if there are no rows.
    pub fn error_rate(self) -> Option<f64> {
        (self.row_count > 0).then(|| self.error_count as f64 / self.row_count as f64)
    }

    /// The errors beyond the number that `base_rate` predicts.
    pub fn compute_excess_errors(self, base_rate: f64) -> f64 {
        self.error_count as f64 - base_rate * self.row_count as f64
    }
}

/// The totals of each key, by key index.
pub struct CountsByKey<'a> {
    pub all_rows: Vec<OutcomeCounts>,
    pub before_split: Vec<OutcomeCounts>,
    /// Returns a key's value in each scope column.
    pub get_key_values: Box<dyn Fn(usize) -> Vec<&'a str> + 'a>,
}

/// The metrics that objectives are defined on. A metric is `None` if it is undefined.
#[derive(Debug, Clone, Copy)]
pub struct BlockingEffect {
    pub error_reduction: Option<f64>,
    pub lost_revenue_share: Option<f64>,
    pub net_value: Option<f64>,
}

/// The outcome of an attempt, and the rule's features before it.
#[derive(Debug, PartialEq, PartialOrd)]
pub struct TrainingSample {
    pub is_error: bool,
    pub features: Vec<f32>,
}

/// The model `log_odds = intercept + weights · features`.
#[derive(Debug)]
pub struct LogisticFit {
    pub intercept: f64,
    pub weights: Vec<f64>,
}
