//! The rule kind `gobreaker`: the circuit breaker of sony/gobreaker 2.4.0.

mod config;
mod go_source;
mod rule;
mod search;
mod state;

use std::sync::Arc;

pub(super) use self::config::GobreakerSpec;
use super::kind::RuleKind;
use super::search::{SearchContext, TuningProperties, search_native_breakers};
use super::spec::{NativeConfig, RuleSpec, SingleKey, get_sole_config};
use super::{BlockingRule, Wiring};
use crate::error::{Result, ResultExt};

impl RuleKind for GobreakerSpec {
    type Keys = SingleKey<Self>;

    const NAME: &str = "gobreaker";
    const TUNING: TuningProperties = TuningProperties::for_native_breaker(Self::NAME, &["Gobreaker", "ReadyToTrip"]);

    fn build(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>> {
        Ok(Arc::new(self.build_rule(wiring).with_path(Self::NAME)?))
    }

    fn search(context: &mut dyn SearchContext) -> Result<()> {
        search_native_breakers::<Self>(context)
    }

    fn export_config(rules: &[&RuleSpec], _providers: &[String]) -> Option<NativeConfig> {
        get_sole_config(rules).map(go_source::export_settings)
    }
}

#[cfg(test)]
mod tests {
    use crate::rule::testing::assert_decisions;

    #[test]
    fn breaker_is_half_open_strictly_after_the_timeout_and_needs_max_requests_successes() {
        let rule = "gobreaker: { MaxRequests: 2, Timeout: 5s, ReadyToTrip: { consecutive_failures: 2 } }";
        assert_decisions(rule, "0! 1 2! 3! 8# 9+2 10+2 10.5# 11.5# 13");
    }

    #[test]
    fn outcome_of_an_older_generation_is_dropped() {
        assert_decisions("gobreaker: { Timeout: 5s, ReadyToTrip: { consecutive_failures: 1 } }", "0+8! 1! 7+2 8.5# 10");
    }

    #[test]
    fn tumbling_window_restarts_at_the_first_event_after_its_end() {
        let rule = "gobreaker: { Interval: 10s, ReadyToTrip: { consecutive_failures: 2 } }";
        assert_decisions(rule, "9! 15! 24! 25#");
    }

    #[test]
    fn rolling_window_drops_the_failures_of_an_expired_bucket() {
        let rule = "gobreaker: { Interval: 10s, BucketPeriod: 5s, ReadyToTrip: { consecutive_failures: 3 } }";
        assert_decisions(rule, "4! 6! 11! 12! 13#");
    }
}
