//! The `scope` setting of a rule.

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use crate::config::{ColumnName, Scalar, ValueOrList, build_choices_schema, parse_choice, scalar};
use crate::error::Result;
use crate::rule::Wiring;

/// The columns whose values make a key. A single word must be a preset, so that a typo is reported at once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Scope(ValueOrList<PresetScope, ScopeColumns>);

// The length limit also stops `LenientSchema` from accepting one column name as a list.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
struct ScopeColumns(#[schemars(length(max = 1000))] Vec<ColumnName>);

#[derive(Debug, Clone, Copy, PartialEq)]
enum PresetScope {
    Provider,
    ProviderHotel,
}

const PRESET_SCOPES: [(&str, PresetScope); 2] =
    [("provider", PresetScope::Provider), ("provider-hotel", PresetScope::ProviderHotel)];

impl Scalar for PresetScope {
    const NAME: &str = "UsualScope";

    fn parse(text: &str) -> Result<Self> {
        parse_choice(text, "a scope (other columns go in a list, as in `[provider, country]`)", &PRESET_SCOPES)
    }

    fn build_schema() -> Schema {
        build_choices_schema(&PRESET_SCOPES)
    }
}
scalar!(PresetScope, |scope| PRESET_SCOPES[*scope as usize].0);

impl Scope {
    pub const PROVIDER: Self = Self(ValueOrList::Value(PresetScope::Provider));
    pub const PROVIDER_HOTEL: Self = Self(ValueOrList::Value(PresetScope::ProviderHotel));

    /// The key columns.
    pub fn to_columns(&self) -> Vec<String> {
        match &self.0 {
            ValueOrList::Value(PresetScope::Provider) => Wiring::provider().scope,
            ValueOrList::Value(PresetScope::ProviderHotel) => Wiring::provider_hotel().scope,
            ValueOrList::List(ScopeColumns(columns)) => columns.iter().map(|column| column.0.clone()).collect(),
        }
    }
}
