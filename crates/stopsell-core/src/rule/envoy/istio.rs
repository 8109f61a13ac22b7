//! Reads and writes the `outlierDetection` of an Istio `DestinationRule`, which Istio translates to Envoy's.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::cluster_file::format_protobuf_duration;
use super::config::EnvoySpec;
use super::rule::EnvoyRule;
use crate::config::codes::CONFLICTING_SETTINGS;
use crate::config::{Duration, Node, SpanIndex, deserialize_spec, emit, serialize_spec, yaml};
use crate::error::{Error, ErrorKind, Result};
use crate::rule::Wiring;
use crate::rule::breaker::reject_unsupported_settings;
use crate::rule::kind::RuleKind;
use crate::rule::search::NativeSearchSpace;
use crate::rule::spec::{NativeConfig, build_provider_rule_set, find_maps, select_sole_breaker};

const RESOURCE_KIND: &str = "DestinationRule";
const DETECTION_KEY: &str = "outlierDetection";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct OutlierDetection {
    consecutive_5xx_errors: Option<u32>,
    consecutive_gateway_errors: Option<u32>,
    interval: Option<Duration>,
    base_ejection_time: Option<Duration>,
    max_ejection_percent: Option<u32>,
    min_health_percent: Option<u32>,
    consecutive_errors: Option<Value>,
    split_external_local_origin_errors: Option<bool>,
    /// It has no effect without `splitExternalLocalOriginErrors`.
    #[serde(rename = "consecutiveLocalOriginFailures")]
    _consecutive_local_origin_failures: Option<u32>,
}

impl OutlierDetection {
    fn into_spec(self) -> Result<EnvoySpec> {
        reject_unsupported_settings(&[
            (
                "consecutiveErrors",
                self.consecutive_errors.is_some(),
                "its effect depends on Istio's version; set `consecutiveGatewayErrors` or `consecutive5xxErrors`",
            ),
            (
                "splitExternalLocalOriginErrors",
                self.split_external_local_origin_errors == Some(true),
                "a status does not show where an error originated",
            ),
        ])?;
        Ok(EnvoySpec {
            consecutive_5xx: self.consecutive_5xx_errors,
            consecutive_gateway_failure: self.consecutive_gateway_errors,
            enforcing_consecutive_gateway_failure: self.consecutive_gateway_errors.map(|_| 100),
            interval: self.interval,
            base_ejection_time: self.base_ejection_time,
            // Istio cannot tell 0 from an unset field.
            max_ejection_percent: self.max_ejection_percent.filter(|percent| *percent > 0),
            healthy_panic_threshold: self.min_health_percent.map(f64::from),
            istio: Some(true),
            ..EnvoySpec::default()
        })
    }
}

/// `None` for a file that has no `DestinationRule` and no `trafficPolicy`.
pub(super) fn import_destination_rule(path: &Path, text: &str) -> Result<Option<Node>> {
    let has_kind = |map: &Node| map.get_child("kind").is_some_and(|kind| kind.as_text() == Some(RESOURCE_KIND));
    let is_resource = |map: &Node| has_kind(map) || map.get_child("trafficPolicy").is_some();
    let mut resources = Vec::new();
    for document in yaml::split_documents(path, text, &[RESOURCE_KIND, DETECTION_KEY])? {
        let root = yaml::parse_document(path, document)?;
        resources.extend(find_maps(&root, &is_resource).into_iter().map(|(_, resource)| resource));
    }
    if resources.is_empty() {
        return Ok(None);
    }
    let mut breakers = Vec::new();
    for resource in &resources {
        let name = resource.get_child("metadata").and_then(|metadata| metadata.get_child("name"));
        let mut specs = Vec::new();
        collect_detections(resource, &mut specs)?;
        // Subsets and ports often repeat one policy.
        specs.dedup();
        breakers.extend(
            specs
                .into_iter()
                .map(|spec| (name.as_ref().and_then(Node::as_text).unwrap_or(DETECTION_KEY).to_owned(), spec)),
        );
    }
    let disabled_spec = EnvoySpec { istio: Some(true), ..EnvoySpec::default() }.to_disabled();
    let spec = select_sole_breaker(path, breakers)?.map_or(disabled_spec, |(_, spec)| spec);
    let settings = Node::from_json(&serialize_spec(&spec)).with_key_path(&path.display().to_string());
    Ok(Some(build_provider_rule_set(EnvoySpec::NAME, &settings)))
}

/// Appends each policy in `node`, including those of its subsets and ports.
fn collect_detections(node: &Node, specs: &mut Vec<EnvoySpec>) -> Result<()> {
    if let Some(detection) = node.get_child(DETECTION_KEY) {
        let settings: OutlierDetection = deserialize_spec(&detection, &mut SpanIndex::default())?;
        specs.push(settings.into_spec().map_err(|error| detection.locate_error(error))?);
    }
    let values = node.content().as_entries().iter().map(|(_, value)| value);
    values.chain(node.content().as_items()).try_for_each(|child| collect_detections(child, specs))
}

pub(super) fn check_istio_can_express(spec: &EnvoySpec, rule: &EnvoyRule) -> Result<()> {
    let settings = [
        ("enforcing_consecutive_5xx", !rule.consecutive_5xx.enforcing_percent.is_multiple_of(100)),
        (
            "enforcing_consecutive_gateway_failure",
            !rule.consecutive_gateway_failure.enforcing_percent.is_multiple_of(100),
        ),
        ("enforcing_success_rate", rule.success_rate.enforcing_percent > 0),
        ("enforcing_failure_percentage", rule.failure_percentage.enforcing_percent > 0),
        ("max_ejection_time", spec.max_ejection_time.is_some()),
        ("max_ejection_percent", rule.max_ejection_percent == 0),
        ("always_eject_one_host", rule.always_ejects_one_host),
    ];
    let Some((key, _)) = settings.into_iter().find(|(_, is_inexpressible)| *is_inexpressible) else { return Ok(()) };
    let error = Error::from_code(
        CONFLICTING_SETTINGS,
        format!("`istio` is set, but Istio cannot express this value of `{key}`"),
    );
    Err(error.with_path(key).with_default_kind(ErrorKind::Conflict))
}

pub(super) fn export_traffic_policy(spec: &EnvoySpec) -> NativeConfig {
    let rule = spec.to_rule(Wiring::default());
    let detection = json!({
        "consecutive5xxErrors": rule.consecutive_5xx.get_enforced_limit(),
        "consecutiveGatewayErrors": rule.consecutive_gateway_failure.get_enforced_limit(),
        "interval": format_protobuf_duration(rule.interval),
        "baseEjectionTime": format_protobuf_duration(rule.base_ejection_time),
        "maxEjectionPercent": rule.max_ejection_percent,
        "minHealthPercent": rule.panic_threshold,
    });
    let text = format!("trafficPolicy:\n  {DETECTION_KEY}:\n{}", emit::format_block(&detection, 4));
    NativeConfig { program: "Istio", file_name: "best.istio.yaml", text }
}
