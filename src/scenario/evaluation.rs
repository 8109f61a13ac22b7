//! The settings that control evaluation: `fallback`, `gates` and `log.recorded_behind`.

use schemars::{JsonSchema, Schema, json_schema};
use serde::Deserialize;
use stopsell_core::config::codes::{CONFLICTING_SETTINGS, MISSING_SETTING};
use stopsell_core::config::keyword::keyword;
use stopsell_core::config::schema::require_any_key;
use stopsell_core::config::{
    ColumnName, PeriodSpec, Scalar, Share, Timestamp, ValueOrMap, deserialize_some, parse_number, scalar,
};
use stopsell_core::error::{Result, ResultExt, bail};
use stopsell_core::units::Fraction;

use super::Scenario;
use super::rule_sets::find_rule_set;
use crate::counterfactual::customers::{FallbackConfig, NoProviderPolicy};
use crate::counterfactual::live_rule_set::LiveRuleSet;
use crate::metrics::{Metric, MetricUnit};
use crate::score::gate::{Gate, GateBound, InconclusivePolicy};

/// What blocked customers do instead.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Fallback")]
pub struct FallbackSpec {
    /// The share of blocked customers who accept another provider, if one is available. By default it is
    /// estimated from the log's parallel searches, and without those, customers leave.
    accept: Option<Share>,
    /// The columns in which the other provider's offer must be the same. The default is the hotel, if there is one.
    same: Option<Vec<ColumnName>>,
    /// What happens to a request for which every provider is blocked. The default is `leave`.
    no_provider: Option<NoProviderPolicy>,
}

stopsell_core::keyword!(
    NoProviderPolicy,
    "an outcome of having no provider",
    [("leave", Self::Leave), ("error", Self::Error)]
);

impl FallbackSpec {
    pub fn build(self, defaults: FallbackConfig) -> FallbackConfig {
        let match_columns = self.same.map(|columns| columns.into_iter().map(|column| column.0).collect());
        FallbackConfig {
            accept_rate: self.accept.map(|share| share.0).or(defaults.accept_rate),
            match_columns: match_columns.or(defaults.match_columns),
            no_provider: self.no_provider.unwrap_or(defaults.no_provider),
        }
    }
}

/// The rule set that was live, and when.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RecordedBehind")]
pub struct RecordedBehindSpec {
    /// The name of one of the scenario's rule sets.
    rule_set: String,
    /// When the rule set was enabled. The default is before the log starts.
    from: Option<Timestamp>,
    /// When the rule set was disabled.
    to: Option<Timestamp>,
}

impl RecordedBehindSpec {
    pub(super) fn build(setting: ValueOrMap<String, Self>, scenario: &Scenario) -> Result<LiveRuleSet> {
        let Self { rule_set, from, to } = match setting {
            ValueOrMap::Value(rule_set) => Self { rule_set, from: None, to: None },
            ValueOrMap::Map(spec) => spec,
        };
        let rule_set = find_rule_set(&scenario.rule_sets, &rule_set)?.clone();
        Ok(LiveRuleSet { rule_set, period: PeriodSpec { from, to }.build(scenario.source.zone)? })
    }
}

/// Limits on one metric.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Gate", extend("anyOf" = require_any_key(&GateBound::ALL.map(GateBound::as_key))))]
pub struct GateSpec {
    metric: Metric,
    /// The limits must hold for each value of this column.
    each: Option<ColumnName>,
    // `deserialize_some` rejects an empty limit, which would otherwise disable the gate silently.
    /// The lowest value that passes.
    #[serde(default, deserialize_with = "deserialize_some")]
    min: Option<GateLimit>,
    /// The highest value that passes.
    #[serde(default, deserialize_with = "deserialize_some")]
    max: Option<GateLimit>,
    /// The lowest difference from the baseline that passes.
    #[serde(default, deserialize_with = "deserialize_some")]
    min_change: Option<GateLimit>,
    /// The highest difference from the baseline that passes.
    #[serde(default, deserialize_with = "deserialize_some")]
    max_change: Option<GateLimit>,
    /// How the gate counts if the log was recorded behind a live rule set, and a limit is within the metric's bounds.
    /// By default, it counts as not evaluated.
    if_inconclusive: Option<InconclusivePolicy>,
}

stopsell_core::keyword!(
    InconclusivePolicy,
    "the result of an inconclusive gate",
    [("pass", Self::Pass), ("fail", Self::Fail)]
);

impl GateSpec {
    /// One gate for each limit that it sets.
    pub fn build(self, has_economics: bool) -> Result<Vec<Gate>> {
        let metric = self.metric;
        if metric.needs_economics() && !has_economics {
            bail!(MISSING_SETTING, "`{}` needs an `economics` section", metric.key());
        }
        if metric == Metric::Blocks && self.each.is_some() {
            bail!(
                CONFLICTING_SETTINGS,
                "`each` does not apply to `blocks`, which cannot be split by a column; use `blocked`"
            );
        }
        if (metric.is_coverage_metric() || metric.is_incident_metric()) && self.each.is_some() {
            bail!(
                CONFLICTING_SETTINGS,
                "`each` does not apply to `{}`, which cannot be split by a column",
                metric.key()
            );
        }
        let group_column = self.each.map(|column| column.0);
        let mut gates = Vec::new();
        for (bound, limit) in GateBound::ALL.into_iter().zip([self.min, self.max, self.min_change, self.max_change]) {
            if let Some(limit) = limit {
                gates.push(Gate {
                    metric,
                    bound,
                    limit: limit.parse_for_metric(metric).with_path(bound.as_key())?,
                    group_column: group_column.clone(),
                    if_inconclusive: self.if_inconclusive,
                });
            }
        }
        if gates.is_empty() {
            bail!(MISSING_SETTING, "a gate needs `min`, `max`, `min_change` or `max_change`");
        }
        Ok(gates)
    }
}

fn list_metrics_by_key() -> Vec<(&'static str, Metric)> {
    Metric::ALL.iter().map(|metric| (metric.key(), *metric)).collect()
}

keyword!(Metric, "a metric", list_metrics_by_key());

/// An unparsed limit: a share or a number, depending on the unit of the gate's metric.
struct GateLimit(String);

impl GateLimit {
    fn parse_for_metric(&self, metric: Metric) -> Result<f64> {
        let text = self.0.trim();
        match text.strip_prefix('-') {
            _ if metric.unit() != MetricUnit::Share => parse_number(text),
            Some(magnitude) => Ok(0.0 - Fraction::parse_share(magnitude)?.to_f64()),
            None => Ok(Fraction::parse_share(text.strip_prefix('+').unwrap_or(text))?.to_f64()),
        }
    }
}

impl Scalar for GateLimit {
    const NAME: &str = "Limit";

    fn parse(text: &str) -> Result<Self> {
        Ok(Self(text.to_owned()))
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": ["number", "string"], "pattern": r"^[+-]?[\d_]*\.?\d+ *%?$" })
    }
}
scalar!(GateLimit);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limit_is_parsed_in_the_unit_of_its_metric() {
        let parse_limit = |text: &str, metric| GateLimit(text.to_owned()).parse_for_metric(metric).ok();
        assert_eq!(parse_limit("-25%", Metric::Recall), Some(-0.25));
        assert_eq!(parse_limit("+0.5", Metric::Recall), Some(0.5));
        assert_eq!(parse_limit("40", Metric::Blocks), Some(40.0));
        assert_eq!(parse_limit("40", Metric::Recall), None);
    }
}
