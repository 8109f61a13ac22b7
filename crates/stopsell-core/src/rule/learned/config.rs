//! The YAML settings of a learned rule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LearnedRule;
use super::rule::{HALF_LIFE_COUNT, LevelWeights, LogisticModel, list_level_names};
use crate::config::codes::{INVALID_SETTING, MISSING_SETTING, UNKNOWN_SETTING};
use crate::config::{Duration, OrderedMap, PeriodSpec, Share, Timestamp};
use crate::error::{Result, ResultExt, bail};
use crate::format::{format_choices, format_exact_percent, quote_text};
use crate::rule::Wiring;
use crate::units::{Fraction, Period};

/// A model of each key's probability of failing, as written by `stopsell tune`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Learned")]
pub(in crate::rule) struct LearnedSpec {
    /// The amount by which a key's odds of failing may exceed the base odds. A lower value blocks more.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub(super) cut_off: f64,
    /// The error rate of the training data.
    base_rate: Share,
    /// The log-odds of failing, before any evidence.
    intercept: f64,
    /// The half-lives at which evidence decays.
    #[schemars(length(equal = HALF_LIFE_COUNT))]
    half_lives: Vec<Duration>,
    /// The weights of each level: `key`, each column of the scope, and `all`.
    weights: OrderedMap<String, LevelSpec>,
    /// Whether a key with no history is scored by the other levels. By default such a key is allowed.
    judge_new_keys: Option<bool>,
    /// The weight of an error with each of these outcomes, from 0 to 4. Any other error has weight 1.
    classes: Option<OrderedMap<String, f64>>,
    /// The period of the training data, on which metrics are in-sample.
    fitted_on: Option<PeriodSpec>,
}

/// The weights of one level's features, for each half-life.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Level")]
struct LevelSpec {
    /// The weights of the decayed error rate.
    #[schemars(length(equal = HALF_LIFE_COUNT))]
    rate: Vec<f64>,
    /// The weights of the probability that the level is in an outage.
    #[schemars(length(equal = HALF_LIFE_COUNT))]
    outage: Vec<f64>,
}

impl LearnedSpec {
    pub(super) fn from_model(model: &LogisticModel, scope: &[String]) -> Self {
        let to_level_entry = |(name, [rate, outage]): (&str, &LevelWeights)| {
            (name.to_owned(), LevelSpec { rate: rate.to_vec(), outage: outage.to_vec() })
        };
        let to_period_spec = |period: Period| PeriodSpec {
            from: Some(Timestamp::from_time(period.from)),
            to: Some(Timestamp::from_time(period.to)),
        };
        Self {
            cut_off: model.cut_off,
            base_rate: Share(Fraction::parse_share(&format_exact_percent(model.base_rate)).unwrap_or_default()),
            intercept: model.intercept,
            half_lives: model.half_lives.map(Duration).to_vec(),
            weights: OrderedMap(list_level_names(scope).into_iter().zip(&model.weights).map(to_level_entry).collect()),
            judge_new_keys: model.judges_new_keys.then_some(true),
            classes: (!model.class_weights.is_empty()).then(|| OrderedMap(model.class_weights.clone())),
            fitted_on: model.fitted_on.map(to_period_spec),
        }
    }

    pub(super) fn to_rule(&self, wiring: Wiring) -> Result<LearnedRule> {
        let half_lives = to_half_life_array("half_lives", &self.half_lives).with_path("half_lives")?;
        let model = LogisticModel {
            cut_off: self.cut_off,
            base_rate: self.base_rate.0.to_f64(),
            intercept: self.intercept,
            half_lives: half_lives.map(|half_life| half_life.0),
            weights: self.collect_level_weights(&list_level_names(&wiring.scope)).with_path("weights")?,
            judges_new_keys: self.judge_new_keys.unwrap_or(false),
            class_weights: self.classes.clone().map(|classes| classes.0).unwrap_or_default(),
            fitted_on: self.fitted_on.as_ref().map(|period| period.build(None)).transpose().with_path("fitted_on")?,
        };
        LearnedRule::new(wiring, model)
    }

    fn collect_level_weights(&self, levels: &[&str]) -> Result<Vec<LevelWeights>> {
        let OrderedMap(entries) = &self.weights;
        if let Some((name, _)) = entries.iter().find(|(name, _)| !levels.contains(&name.as_str())) {
            bail!(
                UNKNOWN_SETTING,
                "{} is not a known key of `weights`; {}",
                quote_text(name),
                format_choices(name, levels)
            );
        }
        let find_weights = |level: &&str| {
            let Some((_, spec)) = entries.iter().find(|(name, _)| name == level) else {
                bail!(MISSING_SETTING, "{} is missing from `weights`", quote_text(level));
            };
            let rate = to_half_life_array("rate", &spec.rate).with_path(level)?;
            Ok([rate, to_half_life_array("outage", &spec.outage).with_path(level)?])
        };
        levels.iter().map(find_weights).collect()
    }
}

fn to_half_life_array<T: Copy>(setting: &str, values: &[T]) -> Result<[T; HALF_LIFE_COUNT]> {
    let Ok(array) = values.try_into() else {
        bail!(
            INVALID_SETTING,
            "`{setting}` needs {HALF_LIFE_COUNT} values, one for each half-life, got {}",
            values.len()
        );
    };
    Ok(array)
}
