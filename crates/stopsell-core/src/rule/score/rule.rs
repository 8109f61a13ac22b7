//! The [`BlockingRule`] of a score cut-off.

use serde_json::{Value, json};

use super::state::ScoreState;
use crate::config::codes::INVALID_SETTING;
use crate::error::{Result, bail};
use crate::rule::{BlockingRule, RuleState, Wiring};

/// Blocks each transaction whose score is above a cut-off. Each blocked transaction counts as one block.
#[derive(Debug, Clone)]
pub struct ScoreRule {
    /// The scope may be empty.
    pub wiring: Wiring,
    /// The column that holds the score. A transaction with an empty cell is never blocked.
    pub column: String,
    /// The highest score that is allowed.
    pub above: f64,
}

impl BlockingRule for ScoreRule {
    fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    fn describe(&self) -> String {
        format!("blocks a transaction whose {} is above {}", self.column, self.above)
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(ScoreState::new(self))
    }

    fn validate(&self) -> Result<()> {
        if !self.above.is_finite() {
            bail!(INVALID_SETTING, "`score.above` must be a finite number, got {}", self.above);
        }
        Ok(())
    }

    fn partition(&self) -> Option<&[String]> {
        None
    }

    fn config(&self) -> Option<Value> {
        Some(json!({ "column": self.column, "above": self.above }))
    }

    fn state_layout(&self) -> String {
        "score".to_owned()
    }

    fn summarize(&self) -> String {
        format!("{} above {}", self.column, self.above)
    }

    fn score_column(&self) -> Option<&str> {
        Some(&self.column)
    }
}
