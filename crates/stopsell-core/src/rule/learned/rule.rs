//! The [`BlockingRule`] of a learned rule, and its logistic model.

use serde_json::{Value, json};

use super::state::LearnedState;
use crate::config::codes::INVALID_SETTING;
use crate::error::{Result, bail};
use crate::format::{format_percent, quote_text};
use crate::rule::{BlockingRule, RuleState, Wiring};
use crate::units::{Period, Span};

/// The number of half-lives at which each level keeps evidence.
pub(super) const HALF_LIFE_COUNT: usize = 4;
/// The features are `rate` and `outage`, in that order.
pub(super) const FEATURES_PER_HALF_LIFE: usize = 2;
pub(super) const MAX_ERROR_WEIGHT: f64 = 4.0;
const MAX_ERROR_CLASSES: usize = 100;

/// The names of the first and the last level.
pub(super) const KEY_LEVEL: &str = "key";
pub(super) const SYSTEM_LEVEL: &str = "all";

/// One level's weights, by feature and then by half-life.
pub(super) type LevelWeights = [[f64; HALF_LIFE_COUNT]; FEATURES_PER_HALF_LIFE];

/// Blocks a key while its estimated odds of failing exceed a limit that grows with its revenue per success.
#[derive(Debug, Clone)]
pub struct LearnedRule {
    pub(super) wiring: Wiring,
    pub(super) model: LogisticModel,
}

#[derive(Debug, Clone)]
pub(super) struct LogisticModel {
    pub half_lives: [Span; HALF_LIFE_COUNT],
    pub base_rate: f64,
    pub intercept: f64,
    /// In the order of [`list_level_names`].
    pub weights: Vec<LevelWeights>,
    /// A key with average revenue is blocked when its odds exceed the base odds by more than this.
    pub cut_off: f64,
    /// Whether a key with no history is scored by the other levels. Otherwise it is allowed.
    pub judges_new_keys: bool,
    /// The weight of an error of each class. Any other error has weight 1.
    pub class_weights: Vec<(String, f64)>,
    pub fitted_on: Option<Period>,
}

impl LogisticModel {
    /// The highest odds of failing at which a key is allowed. The limit starts at the base odds, since blocking a key
    /// at the base rate would not reduce the error rate.
    #[inline]
    pub(super) fn compute_max_odds(&self, relative_revenue: f64) -> f64 {
        self.base_rate / (1.0 - self.base_rate) + self.cut_off * relative_revenue
    }
}

pub(super) fn format_odds_as_probability(odds: f64) -> String {
    format_percent(odds / (1.0 + odds))
}

/// [`KEY_LEVEL`], then each column if `scope` has several, then [`SYSTEM_LEVEL`].
pub(super) fn list_level_names(scope: &[String]) -> Vec<&str> {
    let columns = scope.iter().map(String::as_str).filter(|_| scope.len() > 1);
    [KEY_LEVEL].into_iter().chain(columns).chain([SYSTEM_LEVEL]).collect()
}

impl LearnedRule {
    pub(super) fn new(wiring: Wiring, model: LogisticModel) -> Result<Self> {
        let LogisticModel { base_rate, cut_off, ref class_weights, .. } = model;
        if !(base_rate > 0.0 && base_rate < 1.0) {
            bail!(INVALID_SETTING, "`base_rate` must be above 0% and below 100%, got {}", format_percent(base_rate));
        }
        if cut_off.is_nan() || cut_off <= 0.0 {
            bail!(INVALID_SETTING, "`cut_off` must be above zero, got {cut_off}");
        }
        if class_weights.len() > MAX_ERROR_CLASSES {
            bail!(INVALID_SETTING, "`classes` takes at most {MAX_ERROR_CLASSES} outcomes, got {}", class_weights.len());
        }
        for (class, weight) in class_weights {
            if !(0.0..=MAX_ERROR_WEIGHT).contains(weight) {
                let class = quote_text(class);
                bail!(
                    INVALID_SETTING,
                    "`classes` takes weights from 0 to {MAX_ERROR_WEIGHT}, got {weight} for {class}"
                );
            }
        }
        Ok(Self { wiring, model })
    }
}

impl BlockingRule for LearnedRule {
    fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    fn describe(&self) -> String {
        let max_probability = format_odds_as_probability(self.model.compute_max_odds(1.0));
        format!(
            "blocks a {} while a learned model estimates its failure probability above {max_probability}, a limit that \
             rises with its revenue",
            self.wiring.format_key_noun()
        )
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(LearnedState::new(self))
    }

    fn partition(&self) -> Option<&[String]> {
        Some(&[])
    }

    fn error_classes(&self) -> Vec<&str> {
        self.model.class_weights.iter().map(|(class, _)| class.as_str()).collect()
    }

    fn config(&self) -> Option<Value> {
        let model = &self.model;
        Some(json!({
            "half_lives": model.half_lives,
            "base_rate": model.base_rate,
            "intercept": model.intercept,
            "weights": model.weights,
            "cut_off": model.cut_off,
            "judge_new_keys": model.judges_new_keys,
            "classes": model.class_weights,
        }))
    }

    // The evidence stays valid under new weights or a new cut-off, but not under new half-lives or classes.
    fn state_layout(&self) -> String {
        json!(["learned", self.model.half_lives, self.error_classes()]).to_string()
    }

    fn summarize(&self) -> String {
        format!("learned, cut_off {}", self.model.cut_off)
    }

    fn judges_new_keys(&self) -> bool {
        self.model.judges_new_keys
    }

    fn fitted_on(&self) -> Option<Period> {
        self.model.fitted_on
    }
}
