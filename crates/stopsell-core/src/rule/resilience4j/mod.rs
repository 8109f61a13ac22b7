//! The rule kind `resilience4j`: the circuit breaker of resilience4j 2.4.0.

mod config;
mod inheritance;
mod profiles;
mod rule;
mod scalars;
mod search;
mod spring;
mod state;

use std::path::Path;
use std::sync::Arc;

pub(super) use self::config::Resilience4jSpec;
pub use self::rule::{Resilience4jRule, SlidingWindow, WaitGrowth};
use super::kind::RuleKind;
use super::search::{SearchContext, TuningProperties, search_breakers};
use super::spec::SingleKey;
use super::{BlockingRule, Wiring};
use crate::config::Node;
use crate::error::{Result, ResultExt};

impl RuleKind for Resilience4jSpec {
    type Keys = SingleKey<Self>;

    const NAME: &str = "resilience4j";
    const TUNING: TuningProperties = TuningProperties {
        grid_definitions: &["Resilience4j"],
        unprefixed_key: Some(Self::NAME),
        ..TuningProperties::DEFAULT
    };

    fn build(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>> {
        Ok(Arc::new(self.to_rule(wiring).with_path(Self::NAME)?))
    }

    fn search(context: &mut dyn SearchContext) -> Result<()> {
        search_breakers(context, search::generate_seeds, search::generate_neighbors)
    }

    fn import_file(path: &Path, text: &str) -> Result<Option<Node>> {
        spring::import_application_file(path, text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::rule::testing::{build_attempt, build_rule, deliver_outcome};
    use crate::units::SECOND;

    #[test]
    fn config_and_state_layout_match_the_stored_format() {
        let rule = build_rule(
            "{ scope: provider, resilience4j: { slidingWindowType: TIME_BASED, slidingWindowSize: 20, \
             waitDurationInOpenState: 5s, enableExponentialBackoff: true, exponentialBackoffMultiplier: 2, \
             exponentialMaxWaitDurationInOpenState: 40s } }",
        )
        .unwrap();
        let expected = json!({
            "slidingWindowType": "TIME_BASED",
            "slidingWindowSize": 20,
            "minimumNumberOfCalls": 100,
            "failureRateThreshold": 50.0,
            "slowCallRateThreshold": 100.0,
            "slowCallDurationThreshold": 60_000_000,
            "waitDurationInOpenState": 5_000_000,
            "permittedNumberOfCallsInHalfOpenState": 10,
            "exponentialBackoffMultiplier": 2.0,
            "exponentialMaxWaitDurationInOpenState": 40_000_000,
            "automaticTransitionFromOpenToHalfOpenEnabled": false,
        });
        assert_eq!(rule.config(), Some(expected));
        assert_eq!(rule.state_layout(), "resilience4j");
    }

    #[test]
    fn breaker_opens_at_the_failure_rate_and_closes_after_a_successful_probe() {
        let rule = build_rule(
            "{ scope: provider, resilience4j: { slidingWindowSize: 2, permittedNumberOfCallsInHalfOpenState: 1 } }",
        )
        .unwrap();
        let mut state = rule.start();
        state.add_key(&["a"]);
        assert!(deliver_outcome(&mut *state, 0, SECOND, true).is_empty());
        assert_eq!(deliver_outcome(&mut *state, 0, 2 * SECOND, false)[0].end, Some(62 * SECOND));
        assert!(!state.would_allow(&build_attempt(0, 62 * SECOND)));
        state.went(&build_attempt(0, 63 * SECOND));
        assert!(!state.would_allow(&build_attempt(0, 64 * SECOND)));
        deliver_outcome(&mut *state, 0, 65 * SECOND, false);
        assert!(state.would_allow(&build_attempt(0, 66 * SECOND)));
    }
}
