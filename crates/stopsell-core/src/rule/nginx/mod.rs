//! The rule kind `nginx`: the passive health checks of an nginx `upstream`, as of nginx 1.22.

mod config;
mod export;
mod import;
mod rule;
mod search;
mod state;
mod syntax;
mod upstream;

use std::path::Path;
use std::sync::Arc;

pub(super) use self::config::NginxSpec;
use super::kind::RuleKind;
use super::search::{SearchContext, TuningProperties, search_native_breakers};
use super::spec::{NativeConfig, RuleSpec, SingleKey};
use super::{BlockingRule, Wiring};
use crate::config::Node;
use crate::error::{ErrorKind, Result, ResultExt};

impl RuleKind for NginxSpec {
    type Keys = SingleKey<Self>;

    const NAME: &str = "nginx";
    const TUNING: TuningProperties = TuningProperties::for_native_breaker(Self::NAME, &["Nginx"]);

    fn build(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>> {
        Ok(Arc::new(self.build_rule(wiring).with_path(Self::NAME)?))
    }

    fn search(context: &mut dyn SearchContext) -> Result<()> {
        search_native_breakers::<Self>(context)
    }

    fn import_file(path: &Path, text: &str) -> Result<Option<Node>> {
        (import::import_config_file(path, text).map_err(|error| error.with_location(path.display())))
            .with_default_kind(ErrorKind::Settings)
    }

    fn export_config(rules: &[&RuleSpec], providers: &[String]) -> Option<NativeConfig> {
        export::export_upstreams(rules, providers)
    }
}

#[cfg(test)]
mod tests {
    use crate::rule::testing::assert_decisions;

    #[test]
    fn block_ends_on_a_whole_second_and_exactly_one_probe_goes() {
        assert_decisions("nginx: { fail_timeout: 2 }", "100.1! 102.9# 103+1 103.5# 104.5");
    }

    #[test]
    fn failures_accumulate_until_a_gap_longer_than_fail_timeout() {
        let rule = "nginx: { max_fails: 3, fail_timeout: 10s }";
        assert_decisions(rule, "100! 105 109! 115 118! 119#");
        assert_decisions(rule, "100! 109! 120 121! 122");
    }

    #[test]
    fn failure_of_a_call_in_flight_extends_the_block() {
        assert_decisions("nginx: { fail_timeout: 2s }", "100+2.5! 101! 104.5# 105");
    }

    #[test]
    fn max_fails_0_and_a_lone_server_never_block() {
        assert_decisions("nginx: { max_fails: 0 }", "100! 101! 102");
        assert_decisions("nginx: { upstream: 'upstream pay { server a; }' }", "100! 101! 102");
        assert_decisions("nginx: { upstream: 'upstream pay { server a; server b backup; }' }", "100! 101#");
    }
}
