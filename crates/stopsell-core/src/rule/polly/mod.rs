//! The rule kind `polly`: the circuit breaker strategy of Polly v8.

mod appsettings;
mod config;
mod rule;
mod search;
mod state;

use std::path::Path;
use std::sync::Arc;

pub(super) use self::config::PollySpec;
use super::kind::RuleKind;
use super::search::{SearchContext, TuningProperties, search_native_breakers};
use super::spec::{NativeConfig, RuleSpec, SingleKey, get_sole_config};
use super::{BlockingRule, Wiring};
use crate::config::Node;
use crate::error::{Result, ResultExt};

impl RuleKind for PollySpec {
    type Keys = SingleKey<Self>;

    const NAME: &str = "polly";
    const TUNING: TuningProperties = TuningProperties::for_native_breaker(Self::NAME, &["Polly"]);

    fn build(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>> {
        Ok(Arc::new(self.build_rule(wiring).with_path(Self::NAME)?))
    }

    fn search(context: &mut dyn SearchContext) -> Result<()> {
        search_native_breakers::<Self>(context)
    }

    fn import_file(path: &Path, text: &str) -> Result<Option<Node>> {
        appsettings::import_settings_file(path, text)
    }

    fn export_config(rules: &[&RuleSpec], _providers: &[String]) -> Option<NativeConfig> {
        get_sole_config(rules).map(appsettings::export_settings)
    }
}

#[cfg(test)]
mod tests {
    use crate::rule::testing::assert_decisions;

    const RULE: &str = "polly: { FailureRatio: 0.5, MinimumThroughput: 2, SamplingDuration: 10s, BreakDuration: 5s }";

    #[test]
    fn only_a_failure_opens_and_the_probe_goes_at_the_end_of_the_break() {
        assert_decisions(RULE, "0! 1 2! 6.9# 7+1 7.5# 9");
    }

    #[test]
    fn bucket_is_dropped_whole_when_its_start_is_a_full_duration_old() {
        assert_decisions(RULE, "0 0.9! 1# 5.9 20 20.9 30! 31");
    }

    #[test]
    fn older_call_decides_the_half_open_state() {
        assert_decisions(RULE, "0+8 1! 2! 7+9 7.5# 8.5");
    }
}
