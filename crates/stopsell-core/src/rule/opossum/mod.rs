//! The rule kind `opossum`: the circuit breaker of opossum 10.0.0, for Node.js.

mod config;
mod rule;
mod search;
mod state;

use std::sync::Arc;

pub(super) use self::config::OpossumSpec;
use super::kind::RuleKind;
use super::search::{SearchContext, TuningProperties, search_native_breakers};
use super::spec::{NativeConfig, RuleSpec, SingleKey, get_sole_config};
use super::{BlockingRule, Wiring};
use crate::error::{Result, ResultExt};

impl RuleKind for OpossumSpec {
    type Keys = SingleKey<Self>;

    const NAME: &str = "opossum";
    const TUNING: TuningProperties = TuningProperties::for_native_breaker(Self::NAME, &["Opossum"]);

    fn build(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>> {
        Ok(Arc::new(self.build_rule(wiring).with_path(Self::NAME)?))
    }

    fn search(context: &mut dyn SearchContext) -> Result<()> {
        search_native_breakers::<Self>(context)
    }

    fn export_config(rules: &[&RuleSpec], _providers: &[String]) -> Option<NativeConfig> {
        get_sole_config(rules).map(Self::export_options)
    }
}

#[cfg(test)]
mod tests {
    use crate::rule::testing::assert_decisions;

    #[test]
    fn failure_rate_must_exceed_the_threshold_and_closing_keeps_the_counts() {
        assert_decisions("opossum: { resetTimeout: 2000 }", "0 1! 2! 4 5! 6#");
    }

    #[test]
    fn blocked_calls_dilute_the_failure_rate() {
        assert_decisions("opossum: { resetTimeout: 2000 }", "0! 1# 1.5# 2 3! 4");
    }

    #[test]
    fn older_success_closes_the_half_open_breaker_before_any_probe() {
        assert_decisions("opossum: { resetTimeout: 2000, errorThresholdPercentage: 40 }", "0+4 1! 5+9 6");
    }

    #[test]
    fn slow_call_fails_at_the_timeout_and_its_result_is_dropped() {
        assert_decisions("opossum: { timeout: 2000, resetTimeout: 1000 }", "0+3.5 2# 3+1.5 4# 5");
        assert_decisions(
            "opossum: { timeout: 2000, resetTimeout: 1000, errorThresholdPercentage: 0 }",
            "0+9 1+9 2.5# 3.5",
        );
        assert_decisions("opossum: { timeout: false }", "0+20 11");
    }
}
