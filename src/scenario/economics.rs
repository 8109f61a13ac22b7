//! The `economics:` section.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use stopsell_core::config::codes::{CONFLICTING_SETTINGS, INVALID_SETTING};
use stopsell_core::config::keyword::keyword;
use stopsell_core::config::{ColumnName, ListedValue, OrderedMap, Scalar, Share, ValueOrMap, parse_number, scalar};
use stopsell_core::error::{Error, Result, ResultExt, bail};
use stopsell_core::format::quote_text;
use stopsell_core::units::Fraction;

use crate::metrics::Economics;
use crate::metrics::pricing::{MarginColumn, MarginUnit, PricingConfig};

/// The key in `error_cost` that applies to every unlisted value.
const DEFAULT_COST_KEY: &str = "otherwise";
/// The key in `error_cost` that names the column. With a number, it is a listed value like any other.
const COLUMN_KEY: &str = "by";
/// Replaces a column of margins where a single value is needed, as in the first passes of a search.
const NOMINAL_MARGIN: f64 = 0.1;

/// The cost of errors and the margin on revenue.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Economics")]
pub struct EconomicsSpec {
    /// What one error costs, or a cost for each value of the column `by`, with `otherwise` for the rest. The default
    /// column is the outcome.
    error_cost: ValueOrMap<ErrorCost, ErrorCostMap>,
    /// The share of revenue that is profit, or the column that holds it. The default is 100%.
    margin: Option<ValueOrMap<MarginShorthand, MarginSpec>>,
    /// The share of blocked customers who book something else instead. The default is 0%.
    recapture: Option<Share>,
    /// The currency label that follows amounts in reports.
    currency: Option<String>,
}

#[derive(Clone, Copy)]
struct ErrorCost(f64);

impl Scalar for ErrorCost {
    const NAME: &str = "Cost";

    fn parse(text: &str) -> Result<Self> {
        match parse_number(text)? {
            cost @ ..0.0 => bail!(INVALID_SETTING, "a cost must be at least 0, got {cost}"),
            cost => Ok(Self(cost)),
        }
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "number", "minimum": 0 })
    }
}
scalar!(ErrorCost);

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
struct ErrorCostMap(#[schemars(schema_with = "build_error_cost_map_schema")] OrderedMap<ListedValue, CostOrColumn>);

fn build_error_cost_map_schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "properties": { COLUMN_KEY: generator.subschema_for::<CostOrColumn>() },
        "additionalProperties": generator.subschema_for::<ErrorCost>(),
    })
}

/// A value in [`ErrorCostMap`]. Only [`COLUMN_KEY`] accepts a column.
enum CostOrColumn {
    Cost(ErrorCost),
    Column(ColumnName),
}

impl Scalar for CostOrColumn {
    const NAME: &str = "CostOrColumn";

    fn parse(text: &str) -> Result<Self> {
        match parse_number(text) {
            Ok(_) => ErrorCost::parse(text).map(Self::Cost),
            Err(_) => ColumnName::parse(text).map(Self::Column),
        }
    }

    fn build_schema() -> Schema {
        json_schema!({ "anyOf": [<ErrorCost as Scalar>::build_schema(), { "type": "string", "minLength": 1 }] })
    }
}
scalar!(CostOrColumn);

/// A margin for each row.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "MarginColumn")]
struct MarginSpec {
    column: ColumnName,
    /// Whether the column holds 0.12, 12, or the profit itself. The default is `share`.
    unit: Option<MarginUnit>,
    /// The margin of a row whose cell is empty.
    default: Option<Share>,
}

impl MarginSpec {
    /// Sets `pricing.margin`, and returns the nominal margin.
    fn build(self, pricing: &mut PricingConfig) -> f64 {
        let unit = self.unit.unwrap_or(MarginUnit::Share);
        pricing.margin = Some(MarginColumn { column: self.column.0, unit, has_default: self.default.is_some() });
        self.default.map_or(NOMINAL_MARGIN, |default| default.0.to_f64())
    }
}

impl EconomicsSpec {
    pub fn build(self, has_fallback: bool) -> Result<(Economics, PricingConfig)> {
        if has_fallback && self.recapture.is_some() {
            let message =
                "`fallback` already forecasts who books elsewhere, so `recapture` would count them twice; remove it";
            return Err(Error::from_code(CONFLICTING_SETTINGS, message).with_path("recapture"));
        }
        let mut pricing = PricingConfig::default();
        let error_cost = build_error_costs(self.error_cost, &mut pricing).with_path("error_cost")?;
        let margin = match self.margin {
            Some(ValueOrMap::Value(MarginShorthand::Share(share))) => share.to_f64(),
            Some(ValueOrMap::Value(MarginShorthand::Column(column))) => {
                MarginSpec { column, unit: None, default: None }.build(&mut pricing)
            }
            Some(ValueOrMap::Map(column)) => column.build(&mut pricing),
            None => 1.0,
        };
        let recapture = self.recapture.map_or(0.0, |recapture| recapture.0.to_f64());
        Ok((Economics { error_cost, margin, recapture, currency: self.currency }, pricing))
    }
}

/// Sets the error costs of `pricing`, and returns the nominal cost: that of `otherwise`, or else the mean cost.
fn build_error_costs(setting: ValueOrMap<ErrorCost, ErrorCostMap>, pricing: &mut PricingConfig) -> Result<f64> {
    let entries = match setting {
        ValueOrMap::Value(cost) => vec![(ListedValue(DEFAULT_COST_KEY.to_owned()), CostOrColumn::Cost(cost))],
        ValueOrMap::Map(ErrorCostMap(OrderedMap(entries))) => entries,
    };
    let mut costs = Vec::new();
    for (ListedValue(key), entry) in entries {
        match entry {
            CostOrColumn::Cost(ErrorCost(cost)) => costs.push((key, cost)),
            CostOrColumn::Column(ColumnName(column)) if key == COLUMN_KEY => pricing.error_cost_column = Some(column),
            CostOrColumn::Column(ColumnName(text)) => {
                let message = format!("{} is not a number; only `{COLUMN_KEY}` takes a column", quote_text(&text));
                return Err(Error::from_code(INVALID_SETTING, message).with_path(&key));
            }
        }
    }
    if costs.is_empty() {
        bail!(
            INVALID_SETTING,
            "`error_cost` must be a cost, or a map with a cost for each outcome or each value of `by`"
        );
    }
    let mean = costs.iter().map(|(_, cost)| cost).sum::<f64>() / costs.len() as f64;
    let default_cost = costs.extract_if(.., |(value, _)| value == DEFAULT_COST_KEY).last().map(|(_, cost)| cost);
    pricing.error_costs = costs;
    pricing.has_default_cost = default_cost.is_some();
    Ok(default_cost.unwrap_or(mean))
}

/// A share, or a column's name, which starts with a letter.
enum MarginShorthand {
    Share(Fraction),
    Column(ColumnName),
}

impl Scalar for MarginShorthand {
    const NAME: &str = "Margin";

    fn parse(text: &str) -> Result<Self> {
        if text.trim().starts_with(char::is_alphabetic) {
            return Ok(Self::Column(ColumnName(text.trim().to_owned())));
        }
        Fraction::parse_share(text).map(Self::Share)
    }

    fn build_schema() -> Schema {
        json_schema!({ "anyOf": [<Share as Scalar>::build_schema(), { "type": "string", "pattern": "^[A-Za-z]" }] })
    }
}
scalar!(MarginShorthand);

keyword!(
    MarginUnit,
    "a unit of margins",
    [("share", Self::Share), ("percent", Self::Percent), ("amount", Self::Amount)]
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nominal_error_cost_is_the_default_cost_or_else_the_mean() {
        let compute_nominal_cost = |costs: [(&str, f64); 2]| {
            let costs =
                costs.map(|(outcome, cost)| (ListedValue(outcome.to_owned()), CostOrColumn::Cost(ErrorCost(cost))));
            build_error_costs(ValueOrMap::Map(ErrorCostMap(OrderedMap(costs.into()))), &mut PricingConfig::default())
                .unwrap()
        };
        assert_eq!(compute_nominal_cost([("timeout", 10.0), ("otherwise", 4.0)]), 4.0);
        assert_eq!(compute_nominal_cost([("timeout", 10.0), ("sold_out", 4.0)]), 7.0);
    }
}
