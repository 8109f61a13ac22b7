//! The YAML settings of Envoy's outlier detection, with Envoy's names and defaults.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::istio::check_istio_can_express;
use super::rule::{EnvoyRule, RateDetector, StreakDetector};
use crate::column_role::ColumnRole;
use crate::config::codes::CONFLICTING_SETTINGS;
use crate::config::{Duration, DurationOrZero, PositiveCount};
use crate::error::{Error, ErrorKind, Result};
use crate::rule::Wiring;
use crate::rule::breaker::{check_range, reject_unsupported_settings};
use crate::units::{MILLISECOND, SECOND, format_span};

/// The `outlier_detection` of an Envoy cluster. The providers are its hosts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Envoy")]
pub(in crate::rule) struct EnvoySpec {
    pub consecutive_5xx: Option<u32>,
    pub enforcing_consecutive_5xx: Option<u32>,
    pub consecutive_gateway_failure: Option<u32>,
    pub enforcing_consecutive_gateway_failure: Option<u32>,
    pub interval: Option<Duration>,
    pub base_ejection_time: Option<Duration>,
    pub max_ejection_time: Option<Duration>,
    pub max_ejection_percent: Option<u32>,
    pub always_eject_one_host: Option<bool>,
    pub success_rate_minimum_hosts: Option<u32>,
    pub success_rate_request_volume: Option<u32>,
    pub success_rate_stdev_factor: Option<u32>,
    pub enforcing_success_rate: Option<u32>,
    pub failure_percentage_threshold: Option<u32>,
    pub failure_percentage_minimum_hosts: Option<u32>,
    pub failure_percentage_request_volume: Option<u32>,
    pub enforcing_failure_percentage: Option<u32>,
    /// From the cluster's `common_lb_config`, in percent.
    pub healthy_panic_threshold: Option<f64>,
    /// The size of the cluster. The default is the number of providers that have had a call.
    pub hosts: Option<PositiveCount>,
    /// Whether Istio configures the cluster. `tune` then searches and writes only the settings of a `DestinationRule`.
    pub istio: Option<bool>,

    // These can be replayed only at their defaults.
    pub split_external_local_origin_errors: Option<bool>,
    pub max_ejection_time_jitter: Option<DurationOrZero>,
    pub detect_degraded_hosts: Option<bool>,
    pub monitors: Option<Value>,

    // These change no decision without `split_external_local_origin_errors` or an active health check.
    pub consecutive_local_origin_failure: Option<u32>,
    pub enforcing_consecutive_local_origin_failure: Option<u32>,
    pub enforcing_local_origin_success_rate: Option<u32>,
    pub enforcing_failure_percentage_local_origin: Option<u32>,
    pub successful_active_health_check_uneject_host: Option<bool>,
}

impl EnvoySpec {
    pub(super) fn is_istio(&self) -> bool {
        self.istio == Some(true)
    }

    /// Applies the defaults, and checks nothing.
    pub(super) fn to_rule(&self, wiring: Wiring) -> EnvoyRule {
        let base_ejection_time = self.base_ejection_time.map_or(30 * SECOND, |duration| duration.0);
        // The hosts of a cluster differ only in the provider. If the scope has none, all of its keys are one cluster.
        let host_column_index = wiring.scope.iter().position(|column| ColumnRole::Provider.matches(column));
        let mut cluster_columns = wiring.scope.clone();
        cluster_columns.retain(|column| host_column_index.is_some() && !ColumnRole::Provider.matches(column));
        EnvoyRule {
            wiring,
            host_column_index,
            cluster_columns,
            consecutive_5xx: StreakDetector {
                limit: self.consecutive_5xx.unwrap_or(5),
                enforcing_percent: self.enforcing_consecutive_5xx.unwrap_or(100),
            },
            consecutive_gateway_failure: StreakDetector {
                limit: self.consecutive_gateway_failure.unwrap_or(5),
                enforcing_percent: self.enforcing_consecutive_gateway_failure.unwrap_or(0),
            },
            success_rate: RateDetector {
                threshold: self.success_rate_stdev_factor.unwrap_or(1900),
                min_host_count: self.success_rate_minimum_hosts.unwrap_or(5),
                min_call_count: self.success_rate_request_volume.unwrap_or(100),
                enforcing_percent: self.enforcing_success_rate.unwrap_or(if self.is_istio() { 0 } else { 100 }),
            },
            failure_percentage: RateDetector {
                threshold: self.failure_percentage_threshold.unwrap_or(85),
                min_host_count: self.failure_percentage_minimum_hosts.unwrap_or(5),
                min_call_count: self.failure_percentage_request_volume.unwrap_or(50),
                enforcing_percent: self.enforcing_failure_percentage.unwrap_or(0),
            },
            interval: self.interval.map_or(10 * SECOND, |duration| duration.0),
            base_ejection_time,
            max_ejection_time: self
                .max_ejection_time
                .map_or(base_ejection_time.max(300 * SECOND), |duration| duration.0),
            max_ejection_percent: self.max_ejection_percent.unwrap_or(10),
            always_ejects_one_host: self.always_eject_one_host.unwrap_or(false),
            // Envoy truncates it to a whole percentage.
            panic_threshold: self
                .healthy_panic_threshold
                .map_or(if self.is_istio() { 0 } else { 50 }, |percent| percent as u32),
            host_count: self.hosts.map(|count| count.0),
        }
    }

    pub(super) fn build_rule(&self, wiring: Wiring) -> Result<EnvoyRule> {
        reject_unsupported_settings(&[
            (
                "split_external_local_origin_errors",
                self.split_external_local_origin_errors == Some(true),
                "a status does not show where an error originated",
            ),
            (
                "max_ejection_time_jitter",
                self.max_ejection_time_jitter.is_some_and(|jitter| jitter.0 > 0),
                "it is random",
            ),
            (
                "detect_degraded_hosts",
                self.detect_degraded_hosts == Some(true),
                "a log has no `x-envoy-degraded` header",
            ),
            ("monitors", self.monitors.is_some(), "extensions are not modelled"),
        ])?;
        for (key, percent) in [
            ("enforcing_consecutive_5xx", self.enforcing_consecutive_5xx.map(f64::from)),
            ("enforcing_consecutive_gateway_failure", self.enforcing_consecutive_gateway_failure.map(f64::from)),
            ("enforcing_success_rate", self.enforcing_success_rate.map(f64::from)),
            ("enforcing_failure_percentage", self.enforcing_failure_percentage.map(f64::from)),
            ("failure_percentage_threshold", self.failure_percentage_threshold.map(f64::from)),
            ("max_ejection_percent", self.max_ejection_percent.map(f64::from)),
            ("healthy_panic_threshold", self.healthy_panic_threshold),
        ] {
            percent.map_or(Ok(()), |percent| {
                check_range(key, (0.0..=100.0).contains(&percent), "from 0 to 100", percent)
            })?;
        }
        let rule = self.to_rule(wiring);
        check_range("interval", rule.interval >= MILLISECOND, "at least 1ms", format_span(rule.interval))?;
        if rule.max_ejection_time < rule.base_ejection_time {
            let message = "`max_ejection_time` must be at least `base_ejection_time`";
            return Err(Error::from_code(CONFLICTING_SETTINGS, message).with_default_kind(ErrorKind::Conflict));
        }
        if self.is_istio() {
            check_istio_can_express(self, &rule)?;
        }
        Ok(rule)
    }
}
