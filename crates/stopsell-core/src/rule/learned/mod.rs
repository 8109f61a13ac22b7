//! The rule kind `learned`: a logistic model of a key's probability of failing.
//!
//! The model has features at several *levels*: the key, each column of its scope alone, and the whole system. Each
//! level keeps [`evidence`] that decays exponentially at several half-lives.

mod config;
mod evidence;
mod rule;
mod search;
mod state;

use std::sync::Arc;

pub(super) use self::config::LearnedSpec;
pub use self::rule::LearnedRule;
use super::kind::RuleKind;
use super::search::{SearchContext, TuningProperties};
use super::spec::SingleKey;
use super::{BlockingRule, Wiring};
use crate::error::{Result, ResultExt};

impl RuleKind for LearnedSpec {
    type Keys = SingleKey<Self>;

    const NAME: &str = "learned";
    const TUNING: TuningProperties = TuningProperties {
        complexity: 4,
        needs_whole_log: true,
        // The budget guard effectively raises the cut-off, and cannot lower it. So the cut-off starts low, and
        // comparing several would add only variance.
        guarded_budget_multiplier: Some(2.5),
        fitted_settings: &["base_rate", "intercept", "half_lives", "weights", "classes"],
        ..TuningProperties::DEFAULT
    };

    fn build(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>> {
        Ok(Arc::new(self.to_rule(wiring).with_path(Self::NAME)?))
    }

    fn search(context: &mut dyn SearchContext) -> Result<()> {
        search::search_learned_rules(context)
    }

    fn format_family_name(_scopes: &[String]) -> String {
        Self::NAME.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::rule::testing::{build_attempt, build_rule, deliver_outcome};

    const RULE: &str = "
        scope: provider
        learned:
          cut_off: 0.5
          base_rate: 10%
          intercept: -2
          half_lives: [1s, 2s, 3s, 4s]
          weights:
            key: { rate: [1, 0, 0, 0], outage: [0, 0, 0, 0] }
            all: { rate: [0, 0, 0, 0], outage: [0, 0, 0, 0] }
          classes: { timeout: 2 }";

    #[test]
    fn config_and_state_layout_match_the_stored_format() {
        let rule = build_rule(RULE).unwrap();
        let zeros = [0.0; 4];
        let expected = json!({
            "half_lives": [1_000_000, 2_000_000, 3_000_000, 4_000_000],
            "base_rate": 0.1,
            "intercept": -2.0,
            "weights": [[[1.0, 0.0, 0.0, 0.0], zeros], [zeros, zeros]],
            "cut_off": 0.5,
            "judge_new_keys": false,
            "classes": [["timeout", 2.0]],
        });
        assert_eq!(rule.config(), Some(expected));
        assert_eq!(rule.state_layout(), r#"["learned",[1000000,2000000,3000000,4000000],["timeout"]]"#);
    }

    #[test]
    fn key_is_blocked_once_its_odds_exceed_the_limit() {
        // After `n` errors the odds are `exp(-2) * (4 + 10 * n) / 4`: 0.47, then 0.81. The limit is `1/9 + 0.5`.
        let rule = build_rule(RULE).unwrap();
        let mut state = rule.start();
        state.add_key(&["a"]);
        for expected in [true, false] {
            deliver_outcome(&mut *state, 0, 1, true);
            assert_eq!(state.would_allow(&build_attempt(0, 2)), expected);
        }
    }
}
