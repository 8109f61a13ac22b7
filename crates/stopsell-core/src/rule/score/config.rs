//! The YAML settings of a score rule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::ColumnName;

/// Blocks each transaction whose score, from your own model, is above a cut-off.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Score")]
pub(in crate::rule) struct ScoreSpec {
    /// The column that holds the score.
    pub column: ColumnName,
    /// The highest score that is allowed.
    pub above: f64,
}
