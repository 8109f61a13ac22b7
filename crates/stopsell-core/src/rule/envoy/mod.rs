//! The rule kind `envoy`: the outlier detection of an Envoy cluster, which Istio also configures.

mod cluster_file;
mod config;
mod host;
mod istio;
mod rule;
mod search;
mod state;
mod sweep;

use std::path::Path;
use std::sync::Arc;

pub(super) use self::config::EnvoySpec;
use super::kind::RuleKind;
use super::search::{SearchContext, TuningProperties, search_native_breakers};
use super::spec::{NativeConfig, RuleSpec, SingleKey, get_sole_config};
use super::{BlockingRule, Wiring};
use crate::config::Node;
use crate::error::{Result, ResultExt};

impl RuleKind for EnvoySpec {
    type Keys = SingleKey<Self>;

    const NAME: &str = "envoy";
    const TUNING: TuningProperties =
        TuningProperties { needs_whole_log: true, ..TuningProperties::for_native_breaker(Self::NAME, &["Envoy"]) };

    fn build(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>> {
        Ok(Arc::new(self.build_rule(wiring).with_path(Self::NAME)?))
    }

    fn search(context: &mut dyn SearchContext) -> Result<()> {
        search_native_breakers::<Self>(context)
    }

    fn import_file(path: &Path, text: &str) -> Result<Option<Node>> {
        istio::import_destination_rule(path, text)?
            .map_or_else(|| cluster_file::import_cluster(path, text), |rules| Ok(Some(rules)))
    }

    fn export_config(rules: &[&RuleSpec], _providers: &[String]) -> Option<NativeConfig> {
        let spec: &Self = get_sole_config(rules)?;
        Some(if spec.is_istio() { istio::export_traffic_policy(spec) } else { cluster_file::export_cluster(spec) })
    }
}

#[cfg(test)]
mod tests {
    use crate::rule::testing::assert_decisions;

    const UNCAPPED: &str = "max_ejection_percent: 100, healthy_panic_threshold: 0";

    #[test]
    fn host_returns_at_a_sweep_and_each_ejection_is_longer_until_the_multiplier_decays() {
        let rule = format!("envoy: {{ consecutive_5xx: 1, base_ejection_time: 10s, {UNCAPPED} }}");
        assert_decisions(&rule, "1! 19# 20! 39# 40 61! 79# 80");
    }

    #[test]
    fn default_cap_stops_every_ejection_below_ten_hosts() {
        assert_decisions("envoy: { consecutive_5xx: 1, hosts: 9 }", "1! 2");
        assert_decisions("envoy: { consecutive_5xx: 1, hosts: 10 }", "1! 2#");
        assert_decisions("envoy: { consecutive_5xx: 1, hosts: 9, always_eject_one_host: true }", "1! 2#");
    }

    #[test]
    fn panic_mode_ignores_ejections() {
        assert_decisions("envoy: { consecutive_5xx: 1, max_ejection_percent: 100 }", "1:a 2:b! 3:b# 4:a! 5:a 6:b");
    }

    #[test]
    fn cap_resolves_simultaneous_failures_whatever_the_order_of_the_hosts() {
        let rule = "envoy: { consecutive_5xx: 1, max_ejection_percent: 50 }";
        assert_decisions(rule, "1:a! 1:b! 2:a# 2:b");
        assert_decisions(rule, "1:b! 1:a! 2:a# 2:b");
    }

    #[test]
    fn only_502_to_504_are_gateway_failures() {
        let rule = format!(
            "envoy: {{ consecutive_gateway_failure: 2, enforcing_consecutive_gateway_failure: 100, {UNCAPPED} }}"
        );
        assert_decisions(&rule, "1!502 2!500 3!503 4!504 5#");
    }

    #[test]
    fn sweep_ejects_with_no_further_outcome() {
        let rule = format!(
            "envoy: {{ enforcing_failure_percentage: 100, failure_percentage_threshold: 50, \
             failure_percentage_minimum_hosts: 2, failure_percentage_request_volume: 2, {UNCAPPED} }}"
        );
        assert_decisions(&rule, "1:a! 2:a 3:b 4:b 10:a# 11:b 39:a# 40:a");
    }
}
