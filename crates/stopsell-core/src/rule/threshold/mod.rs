//! The rule kind `threshold`: blocks a key for a fixed duration once its recent errors reach a threshold.
//!
//! The lazy replay path evaluates these rules with the same [`Trigger`], [`Recovery`] and [`Trip`] as the state does.

mod conditions;
mod config;
mod quota;
mod recovery;
mod rule;
mod scoped;
mod search;
mod sliding_counter;
mod state;
mod trigger;

use std::sync::Arc;

pub use self::conditions::{Distinct, RecentDistinctValues, TimesUsual};
use self::config::ThresholdKeys;
pub(super) use self::config::ThresholdSpec;
pub use self::quota::MaxBlocked;
pub use self::recovery::{Backoff, PreviousBlock, Recovery};
pub use self::rule::{ThresholdRule, Trip};
pub use self::scoped::{ProviderHotelRule, ProviderRule};
pub use self::trigger::{Trigger, WindowCounts};
use super::kind::RuleKind;
use super::search::{SearchContext, TuningProperties};
use super::{BlockingRule, Wiring};
use crate::error::Result;

impl RuleKind for ThresholdSpec {
    type Keys = ThresholdKeys;

    const NAME: &str = "threshold";
    const TUNING: TuningProperties = TuningProperties {
        complexity: 0,
        is_searched_by_default: true,
        grid_definitions: &["When", "TimesUsual", "Backoff"],
        unprefixed_key: Some("when"),
        ..TuningProperties::DEFAULT
    };

    fn build(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>> {
        Ok(Arc::new(self.to_rule(wiring)?))
    }

    fn search(context: &mut dyn SearchContext) -> Result<()> {
        search::search_threshold_rules(context)
    }

    fn format_family_name(scopes: &[String]) -> String {
        // Other combinations share one frontier, since each additional scope would double their number.
        if scopes.len() > 1 && scopes != ["provider", "provider-hotel"] {
            return "several scopes".to_owned();
        }
        scopes.join(" + ")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::config::codes::CONFLICTING_SETTINGS;
    use crate::error::ErrorKind;
    use crate::rule::testing::{build_attempt, build_rule, deliver_outcome};
    use crate::units::SECOND;

    #[test]
    fn config_and_state_layout_match_the_stored_format() {
        let text = "
            scope: provider
            when:
              { errors: 3, error_rate: 25%, transactions: 4, consecutive_errors: 2, within: 1s, last: 9,
                distinct: { hotel: 2 }, times_usual: { factor: 3, over: 2s } }
            block_for: 3s
            backoff: { factor: 1.5, max: 4s, reset_after: 5s }
            probation: 1
            max_blocked: ";
        for (limit, expected_limit) in [("50%", json!({ "share": 0.5 })), ("2", json!({ "keys": 2 }))] {
            let rule = build_rule(&format!("{text}{limit}")).unwrap();
            let expected = json!({
                "within": 1_000_000,
                "last": 9,
                "errors": 3,
                "error_rate": 0.25,
                "transactions": 4,
                "consecutive_errors": 2,
                "distinct": [["hotel", 2]],
                "times_usual": [3.0, 2_000_000],
                "block_for": 3_000_000,
                "backoff": [1.5, 4_000_000, 5_000_000],
                "probation": 1,
                "max_blocked": expected_limit,
            });
            assert_eq!(rule.config(), Some(expected));
            assert_eq!(rule.state_layout(), "threshold");
        }
    }

    #[test]
    fn error_on_probation_blocks_again() {
        let rule = build_rule("{ scope: provider, when: { errors: 2 }, block_for: 10s, probation: 1 }").unwrap();
        let mut state = rule.start();
        state.add_key(&["a"]);
        assert!(deliver_outcome(&mut *state, 0, SECOND, true).is_empty());
        assert_eq!(deliver_outcome(&mut *state, 0, 2 * SECOND, true)[0].end, Some(12 * SECOND));
        assert!(!state.would_allow(&build_attempt(0, 12 * SECOND)));
        assert_eq!(deliver_outcome(&mut *state, 0, 13 * SECOND, true)[0].cause, "probation");
    }

    #[test]
    fn rule_that_can_never_trip_is_a_conflict() {
        for when in ["{ errors: 3, last: 2 }", "{ errors: 3, distinct: { provider: 2 } }"] {
            let error = build_rule(&format!("{{ scope: provider, when: {when}, block_for: 1m }}")).err().unwrap();
            assert_eq!((error.code(), error.kind()), (CONFLICTING_SETTINGS, ErrorKind::Conflict));
        }
    }
}
