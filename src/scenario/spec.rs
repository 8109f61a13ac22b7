//! The top-level keys of a scenario file, and the JSON Schema that is derived from them.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde_json::{Value, json};
use stopsell_core::config::schema::LenientSchema;
use stopsell_core::config::{OrderedMap, PeriodSpec, ValueOrMap};
use stopsell_core::filter::Filter;
use stopsell_core::rule_set::spec::RuleSetSpec;
use stopsell_log::checks::CheckLevel;

use super::economics::EconomicsSpec;
use super::evaluation::{FallbackSpec, GateSpec};
use super::grid::add_grid_definitions;
use super::source::LogSpec;
use super::tuning::TuneSpec;

/// A log, the rule sets to replay over it, and how to evaluate them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Scenario")]
pub struct ScenarioSpec {
    /// The name that reports show. The default is the file's stem.
    pub name: Option<String>,
    /// Where the log is, and what its columns mean.
    pub log: LogSpec,
    /// The period that is scored. Earlier rows only warm the rules up.
    pub period: Option<PeriodSpec>,
    /// The rows that are scored. Other rows are replayed but not scored.
    pub score_only: Option<Filter>,
    /// What blocked customers do instead. With it, lost revenue is a forecast.
    pub fallback: Option<FallbackSpec>,
    /// The cost of errors and the margin on revenue, for net value.
    pub economics: Option<EconomicsSpec>,
    /// Each entry is the path of a rule file, or an inline rule set.
    pub rule_sets: Option<Vec<ValueOrMap<String, RuleSetSpec>>>,
    /// The name of the rule set that the others are compared with. The default is the first.
    pub baseline: Option<String>,
    /// The limits that `stopsell compare` checks for each rule set.
    pub gates: Option<Vec<GateSpec>>,
    /// The severity of each diagnostic code: `allow`, `warn` or `deny`.
    pub checks: Option<OrderedMap<String, CheckLevel>>,
    /// What `stopsell tune` searches.
    pub tune: Option<TuneSpec>,
}

/// The JSON Schema of scenario and rule files.
pub fn generate_schema() -> Value {
    let mut generator = SchemaSettings::draft2020_12().with_transform(LenientSchema).into_generator();
    let scenario = generator.subschema_for::<ScenarioSpec>();
    let rule_set = generator.subschema_for::<RuleSetSpec>();
    let mut definitions = generator.take_definitions(true);
    add_grid_definitions(&mut definitions);
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A stopsell scenario or rule file",
        "if": { "required": ["rules"] },
        "then": rule_set,
        "else": scenario,
        "$defs": definitions,
    })
}
