//! The settings of the `log:` section that describe one column each.

use schemars::JsonSchema;
use serde::Deserialize;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::config::codes::{CONFLICTING_SETTINGS, INVALID_SETTING, MISSING_SETTING};
use stopsell_core::config::{
    ColumnName, DurationOrZero, ListedValue, OrderedMap, ValueOrMap, ZoneName, deserialize_some,
};
use stopsell_core::error::{Error, Result, ResultExt, bail};
use stopsell_core::filter::Filter;
use stopsell_core::format::quote_text;
use stopsell_core::parse::time::TimeFormat;
use stopsell_core::parse::value::{MatchKind, OutcomeClasses, ValueMatcher};
use stopsell_log::preset::{CANCELLED_STATUS, LATENCY_COLUMN, STATUS_COLUMN};
use stopsell_log::source::{
    CountColumns, DecisionConfig, ExchangeRates, LatencyFormat, LatencySource, OutcomeConfig, PartialCountColumn,
    RefundPolicy, RevenueConfig, UnlistedOutcomePolicy,
};

use super::source_values::{FromFileName, LatencyUnit, MoneyAmount, RateOrColumn};

pub fn into_column_name(column: Option<ColumnName>) -> Option<String> {
    column.map(|column| column.0)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "TimeColumn")]
pub struct TimeSpec {
    pub column: Option<ColumnName>,
    /// A second column, where the first holds only the date.
    pub time_of_day: Option<ColumnName>,
    /// A strftime pattern, or `unix_s`, `unix_ms`, `unix_us` or `unix_ns`.
    pub format: Option<TimeFormat>,
    /// The zone of times with no offset, such as `Europe/Madrid`. The default is UTC.
    pub zone: Option<ZoneName>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ProviderColumn")]
pub struct ProviderSpec {
    pub column: Option<ColumnName>,
    /// Each file holds one provider, and is named after it.
    pub from: Option<FromFileName>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "NamedColumn")]
pub struct ColumnSpec {
    pub column: Option<ColumnName>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RevenueColumn")]
pub struct RevenueSpec {
    pub column: Option<ColumnName>,
    /// The one currency that the column is in, or that `rates` convert it to.
    pub currency: Option<String>,
    /// Only rows that match every column listed earn revenue. The amounts of the others are prices.
    only: Option<Filter>,
    /// What one unit of each currency is worth, with the `column` that names a row's currency if its name doesn't say
    /// so. Or else a column that holds each row's rate.
    rates: Option<ValueOrMap<ColumnName, OrderedMap<String, RateOrColumn>>>,
    /// The largest valid amount. A larger one is treated as empty.
    max: Option<MoneyAmount>,
    /// What a negative amount does to the revenue.
    refunds: Option<RefundPolicy>,
}

impl RevenueSpec {
    pub fn build_revenue_config(&self) -> Result<RevenueConfig> {
        let exchange_rates = match &self.rates {
            None => None,
            Some(ValueOrMap::Value(column)) => Some(ExchangeRates::ByRow(column.0.clone())),
            Some(ValueOrMap::Map(OrderedMap(entries))) => Some(parse_currency_rates(entries).with_path("rates")?),
        };
        let only = self.only.clone().unwrap_or_default();
        Ok(RevenueConfig {
            only,
            exchange_rates,
            max_amount: self.max.as_ref().map(|max| max.0),
            refunds: self.refunds,
        })
    }
}

fn parse_currency_rates(entries: &[(String, RateOrColumn)]) -> Result<ExchangeRates> {
    let mut column = None;
    let mut rates = Vec::new();
    for (key, RateOrColumn(value)) in entries {
        match value.parse::<f64>() {
            _ if key == "column" => column = Some(value.clone()),
            Ok(rate) if rate > 0.0 && rate.is_finite() => rates.push((key.trim().to_owned(), rate)),
            _ => Err(Error::from_code(
                INVALID_SETTING,
                format!("{} is not a rate above 0, such as 1.08", quote_text(value)),
            ))
            .with_path(key)?,
        }
    }
    if rates.is_empty() {
        bail!(MISSING_SETTING, "`rates` needs a rate for each currency, as in `{{ EUR: 1.08, GBP: 1.27 }}`");
    }
    Ok(ExchangeRates::ByCurrency { column, rates })
}

/// It needs either `column` or `end`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "LatencyColumn", extend("not" = { "required": ["column", "end"] }))]
pub struct LatencySpec {
    column: Option<ColumnName>,
    /// The unit of its numbers. Intervals, such as `00:00:01.5`, need none.
    unit: Option<LatencyUnit>,
    /// A column with the time at which each transaction ended.
    end: Option<ColumnName>,
    /// The latency of a row whose cell is empty.
    default: Option<DurationOrZero>,
}

impl LatencySpec {
    pub fn set_preset_defaults(&mut self) {
        if self.end.is_none() {
            self.column.get_or_insert_with(|| ColumnName(LATENCY_COLUMN.to_owned()));
        }
    }

    pub fn build(self) -> Result<LatencySource> {
        let (name, format) = match (self.column, self.end, self.unit) {
            (Some(column), None, unit) => (column.0, unit.map_or(LatencyFormat::Interval, |unit| unit.0)),
            (None, Some(end), None) => (end.0, LatencyFormat::EndTime),
            (None, Some(_), Some(_)) => bail!(CONFLICTING_SETTINGS, "`end` is a column of times, which have no `unit`"),
            _ => bail!(INVALID_SETTING, "`latency` needs either `column` or `end`"),
        };
        Ok(LatencySource::Column { name, format, default: self.default.map(|default| default.0) })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "CountColumns")]
pub struct CountSpec {
    /// How many transactions a row stands for.
    total: ColumnName,
    /// How many of them were errors, in a log with no outcome column.
    errors: Option<ColumnName>,
    /// How many of them were successes, instead of `errors`.
    successes: Option<ColumnName>,
    /// `false` says that counts which only ever rise are not running totals.
    #[schemars(extend("enum" = [false]))]
    cumulative: Option<bool>,
}

impl CountSpec {
    pub fn build(spec: ValueOrMap<ColumnName, Self>) -> Result<CountColumns> {
        match spec {
            ValueOrMap::Value(total) => {
                Ok(CountColumns { total: total.0, partial: None, is_declared_non_cumulative: false })
            }
            ValueOrMap::Map(Self { cumulative: Some(true), .. }) => {
                bail!(
                    INVALID_SETTING,
                    "`cumulative` must be `false`: running totals cannot be replayed; export the increase in \
                     each interval"
                )
            }
            ValueOrMap::Map(Self { errors: Some(_), successes: Some(_), .. }) => {
                bail!(CONFLICTING_SETTINGS, "`count` takes either `errors` or `successes`, and not both")
            }
            ValueOrMap::Map(Self { total, errors, successes, cumulative }) => Ok(CountColumns {
                total: total.0,
                partial: (into_column_name(errors).map(PartialCountColumn::Errors))
                    .or(into_column_name(successes).map(PartialCountColumn::Successes)),
                is_declared_non_cumulative: cumulative.is_some(),
            }),
        }
    }
}

/// With only one of `success` and `error`, every unlisted value is in the opposite class.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Outcome")]
pub struct OutcomeSpec {
    /// The default is the column `outcome`.
    column: Option<ColumnName>,
    // In these lists, a bare `null` is a value: the empty cell.
    /// Names for groups of values, which the lists and rules then use. The first that matches a cell counts.
    classes: Option<OrderedMap<String, Vec<ListedValue>>>,
    /// Values that are successes.
    #[serde(default, deserialize_with = "deserialize_some")]
    success: Option<Vec<ListedValue>>,
    /// Values that are errors.
    #[serde(default, deserialize_with = "deserialize_some")]
    error: Option<Vec<ListedValue>>,
    /// Values that are neither, whose rows are excluded.
    #[serde(default, deserialize_with = "deserialize_some")]
    ignore: Option<Vec<ListedValue>>,
    /// The class of an unlisted value.
    otherwise: Option<UnlistedOutcomePolicy>,
}

impl OutcomeSpec {
    /// A 5xx is an error. A cancellation is ignored, unless a list names it or `ignore` is empty.
    pub fn with_preset_defaults(mut self) -> Self {
        self.column.get_or_insert_with(|| ColumnName(STATUS_COLUMN.to_owned()));
        if self.success.is_none() {
            self.error.get_or_insert_with(|| vec![ListedValue("5xx".to_owned())]);
        }
        let cancelled = ListedValue(CANCELLED_STATUS.to_string());
        let is_listed =
            [&self.success, &self.error, &self.ignore].into_iter().flatten().any(|list| list.contains(&cancelled));
        if !is_listed && self.ignore.as_ref().is_none_or(|list| !list.is_empty()) {
            self.ignore.get_or_insert_default().push(cancelled);
        }
        self
    }

    pub fn build(self) -> Result<OutcomeConfig> {
        let build_class = |(name, values): (String, Vec<ListedValue>)| {
            (name, ValueMatcher::new(&ListedValue::to_strings(&values), true))
        };
        let outcomes = OutcomeConfig {
            column: into_column_name(self.column).unwrap_or(ColumnRole::Outcome.name().to_owned()),
            success: self.success.as_deref().map(ListedValue::to_strings),
            error: self.error.as_deref().map(ListedValue::to_strings),
            ignore: self.ignore.as_deref().map(ListedValue::to_strings).unwrap_or_default(),
            classes: OutcomeClasses(self.classes.into_iter().flat_map(|classes| classes.0).map(build_class).collect()),
            otherwise: self.otherwise,
        };
        let mut scored_outcomes = outcomes.success.iter().chain(&outcomes.error).flatten().peekable();
        if scored_outcomes.peek().is_none() {
            bail!(MISSING_SETTING, "`outcome` needs a list under `success`, `error` or both");
        }
        let ignored = ValueMatcher::new(&outcomes.ignore, true);
        if let Some(value) = scored_outcomes.find(|value| ignored.classify_match(value) == Some(MatchKind::Exact)) {
            bail!(
                CONFLICTING_SETTINGS,
                "{} is listed under `ignore` and also as a success or an error",
                quote_text(value)
            );
        }
        Ok(outcomes)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Decision")]
pub struct DecisionSpec {
    /// The default is the column `decision`.
    column: Option<ColumnName>,
    /// The values of calls that were blocked, and so have no outcome or latency. The default is `blocked`.
    blocked: Option<Vec<ListedValue>>,
    /// The values of calls that were made only because of `let_through`. The default is `sampled`.
    sampled: Option<Vec<ListedValue>>,
}

impl DecisionSpec {
    pub fn build(self) -> Result<DecisionConfig> {
        let list_values = |values: Option<Vec<ListedValue>>, default: &str| {
            values.map_or_else(|| vec![default.to_owned()], |values| ListedValue::to_strings(&values))
        };
        let (blocked, sampled) = (list_values(self.blocked, "blocked"), list_values(self.sampled, "sampled"));
        let blocked_matcher = ValueMatcher::new(&blocked, true);
        if let Some(value) = sampled.iter().find(|value| blocked_matcher.matches(value)) {
            bail!(CONFLICTING_SETTINGS, "{} is listed under both `blocked` and `sampled`", quote_text(value));
        }
        Ok(DecisionConfig { column: into_column_name(self.column).unwrap_or("decision".to_owned()), blocked, sampled })
    }
}
