//! The rule kind `score`: a cut-off on a score that the user's model wrote to the log.

mod config;
mod rule;
mod search;
mod state;

use std::sync::Arc;

pub(super) use self::config::ScoreSpec;
pub use self::rule::ScoreRule;
use super::kind::RuleKind;
use super::search::{SearchContext, TuningProperties};
use super::spec::SingleKey;
use super::{BlockingRule, Wiring};
use crate::error::Result;

impl RuleKind for ScoreSpec {
    type Keys = SingleKey<Self>;

    const NAME: &str = "score";
    const REQUIRES_SCOPE: bool = false;
    const TUNING: TuningProperties = TuningProperties {
        complexity: 2,
        requires_score_column: true,
        grid_definitions: &["Score"],
        ..TuningProperties::DEFAULT
    };

    fn build(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>> {
        Ok(Arc::new(ScoreRule { wiring, column: self.column.0.clone(), above: self.above }))
    }

    fn search(context: &mut dyn SearchContext) -> Result<()> {
        search::search_cut_offs(context)
    }

    fn format_family_name(_scopes: &[String]) -> String {
        Self::NAME.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::rule::Attempt;
    use crate::rule::testing::build_rule;

    #[test]
    fn config_and_state_layout_match_the_stored_format() {
        let rule = build_rule("score: { column: risk, above: 0.5 }").unwrap();
        assert_eq!(rule.config(), Some(json!({ "column": "risk", "above": 0.5 })));
        assert_eq!(rule.state_layout(), "score");
    }

    #[test]
    fn only_scores_strictly_above_the_cut_off_are_blocked() {
        let rule = build_rule("score: { column: risk, above: 0.5 }").unwrap();
        let is_allowed = |score| rule.start().would_allow(&Attempt { key: 0, time: 0, score });
        assert_eq!([0.5, 0.51, f64::NAN].map(is_allowed), [true, false, true]);
    }
}
