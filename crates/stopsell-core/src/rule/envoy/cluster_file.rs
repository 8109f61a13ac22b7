//! Reads and writes the outlier detection of an Envoy cluster, alone or inside a bootstrap or CDS file.

use std::path::Path;

use serde_json::{Value, json};

use super::config::EnvoySpec;
use crate::config::{Node, NodeContent, emit, serialize_spec, yaml};
use crate::error::Result;
use crate::rule::Wiring;
use crate::rule::breaker::reject_unsupported_settings;
use crate::rule::kind::RuleKind;
use crate::rule::search::NativeSearchSpace;
use crate::rule::spec::{NativeConfig, build_map, build_provider_rule_set, find_maps, select_sole_breaker};
use crate::units::{SECOND, Span};

/// `None` for a file that has no cluster.
pub(super) fn import_cluster(path: &Path, text: &str) -> Result<Option<Node>> {
    let Ok(root) = yaml::parse_document(path, text.to_owned()) else { return Ok(None) };
    let root = convert_keys_to_snake_case(&root);
    let find_clusters = |key: &str| find_maps(&root, &|map| map.get_child(key).is_some());
    // Without outlier detection anywhere, the file's cluster has it turned off.
    let clusters =
        ["outlier_detection", "load_assignment"].into_iter().map(find_clusters).find(|clusters| !clusters.is_empty());
    let get_name = |cluster: &Node| Some(cluster.get_child("name")?.as_text()?.to_owned());
    let clusters =
        clusters.into_iter().flatten().map(|(keys, cluster)| (get_name(&cluster).unwrap_or(keys.join(".")), cluster));
    let Some((_, cluster)) = select_sole_breaker(path, clusters.collect())? else { return Ok(None) };
    check_replayable_cluster(&cluster).map_err(|error| cluster.locate_error(error))?;

    let detection = cluster.get_child("outlier_detection");
    let detection = detection.unwrap_or_else(|| Node::from_json(&serialize_spec(&EnvoySpec::default().to_disabled())));
    let mut entries = detection.resolve_entries()?;
    entries.iter_mut().for_each(|(_, value)| *value = flatten_duration(value));
    // An empty `Percent` message is 0.
    let panic_threshold = (cluster
        .get_child("common_lb_config")
        .and_then(|config| config.get_child("healthy_panic_threshold")))
    .map(|percent| {
        if percent.is_map() {
            percent.get_child("value").map_or(json!(0), |value| value.to_json())
        } else {
            percent.to_json()
        }
    });
    let constants =
        serialize_spec(&json!({ "healthy_panic_threshold": panic_threshold, "hosts": count_static_hosts(&cluster) }));
    Ok(Some(build_provider_rule_set(EnvoySpec::NAME, &build_map(&detection, entries, &constants))))
}

fn check_replayable_cluster(cluster: &Node) -> Result<()> {
    let has_value = |key: &str, default: &str| {
        let is_overridden =
            |map: &Node| map.get_child(key).is_some_and(|value| value.as_text().is_some_and(|text| text != default));
        !find_maps(cluster, &is_overridden).is_empty()
    };
    let has_health_checks = cluster.get_child("health_checks").is_some_and(|checks| !checks.as_list().is_empty());
    reject_unsupported_settings(&[
        (
            "health_checks",
            has_health_checks,
            "active checks eject and return hosts, and an access log does not record them",
        ),
        ("priority", has_value("priority", "0"), "failover between priority levels is not modelled"),
        (
            "fail_traffic_on_panic",
            has_value("fail_traffic_on_panic", "false"),
            "panic mode is modelled as using every host",
        ),
    ])
}

/// `None` if service discovery supplies the hosts.
fn count_static_hosts(cluster: &Node) -> Option<usize> {
    let is_static = cluster
        .get_child("type")
        .is_none_or(|name| name.as_text().is_some_and(|name| name.eq_ignore_ascii_case("static")));
    let endpoints = find_maps(&cluster.get_child("load_assignment")?, &|map| map.get_child("endpoint").is_some());
    Some(endpoints.len()).filter(|count| is_static && *count > 0)
}

/// Protobuf's JSON mapping also accepts `outlierDetection` and `consecutive5xx`.
fn convert_keys_to_snake_case(node: &Node) -> Node {
    let convert_key = |key: &Node| {
        let Some(text) = key.as_text() else { return key.clone() };
        let split_word = |character: char| {
            character.is_ascii_uppercase().then_some('_').into_iter().chain([character.to_ascii_lowercase()])
        };
        key.with_content(NodeContent::Text(
            String::from_iter(text.chars().flat_map(split_word)).replace("e5xx", "e_5xx"),
        ))
    };
    match node.content() {
        NodeContent::List(items) => {
            node.with_content(NodeContent::List(items.iter().map(convert_keys_to_snake_case).collect()))
        }
        NodeContent::Map(entries) => node.with_content(NodeContent::Map(
            entries.iter().map(|(key, value)| (convert_key(key), convert_keys_to_snake_case(value))).collect(),
        )),
        _ => node.clone(),
    }
}

/// Rewrites `{ seconds: 1, nanos: 500000000 }` as text. Any other value is unchanged.
fn flatten_duration(value: &Node) -> Node {
    let format_field = |(key, unit)| Some(format!("{}{unit}", value.get_child(key)?.as_text()?));
    let text: String = [("seconds", "s"), ("nanos", "ns")].into_iter().filter_map(format_field).collect();
    if text.is_empty() { value.clone() } else { value.with_content(NodeContent::Text(text)) }
}

/// Protobuf's JSON mapping has no unit but seconds.
pub(super) fn format_protobuf_duration(span: Span) -> Value {
    format!("{}s", span as f64 / SECOND as f64).into()
}

pub(super) fn export_cluster(spec: &EnvoySpec) -> NativeConfig {
    let rule = spec.to_rule(Wiring::default());
    let mut detection =
        serialize_spec(&EnvoySpec { healthy_panic_threshold: None, hosts: None, istio: None, ..spec.clone() });
    detection["interval"] = format_protobuf_duration(rule.interval);
    detection["base_ejection_time"] = format_protobuf_duration(rule.base_ejection_time);
    detection["max_ejection_time"] = format_protobuf_duration(rule.max_ejection_time);
    let load_balancer = json!({ "common_lb_config": { "healthy_panic_threshold": { "value": rule.panic_threshold } } });
    let text =
        format!("outlier_detection:\n{}{}", emit::format_block(&detection, 2), emit::format_block(&load_balancer, 0));
    NativeConfig { program: "Envoy", file_name: "best.envoy.yaml", text }
}
