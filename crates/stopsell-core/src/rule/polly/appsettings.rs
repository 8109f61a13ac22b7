//! Reads and writes the options of a Polly breaker in `appsettings.json`.

use std::path::Path;

use serde_json::json;

use super::config::{PollySpec, TimeSpan};
use crate::config::{Node, yaml};
use crate::error::Result;
use crate::rule::Wiring;
use crate::rule::kind::RuleKind;
use crate::rule::spec::{NativeConfig, build_map, build_provider_rule_set, find_maps, select_sole_breaker};

/// A section with any of these keys, in any letter case, holds a breaker's options.
const OPTION_KEYS: [&str; 4] = ["FailureRatio", "MinimumThroughput", "SamplingDuration", "BreakDuration"];
const SECTION_SEPARATOR: &str = ":";
/// .NET's limit on the depth of a JSON configuration.
const MAX_SECTION_DEPTH: usize = 64;

/// `None` for a file that is not JSON, or has no breaker options.
pub(super) fn import_settings_file(path: &Path, text: &str) -> Result<Option<Node>> {
    // .NET allows comments and trailing commas. They are replaced by spaces, which preserves line numbers.
    let mut json = text.to_owned();
    if json_strip_comments::strip(&mut json).is_err() || !json.trim_start().starts_with('{') {
        return Ok(None);
    }
    let is_option =
        |key: &Node| key.as_text().is_some_and(|key| OPTION_KEYS.iter().any(|name| name.eq_ignore_ascii_case(key)));
    let has_options = |map: &Node| map.content().as_entries().iter().any(|(key, _)| is_option(key));
    let sections = find_maps(&yaml::parse_document(path, json)?, &has_options);
    let sections = sections.into_iter().map(|(keys, options)| (keys.join(SECTION_SEPARATOR), options)).collect();
    let Some((section, options)) = select_sole_breaker(path, sections)? else { return Ok(None) };
    let constants = json!({ "Section": (!section.is_empty()).then_some(section) });
    let settings = build_map(&options, options.content().as_entries().to_vec(), &constants);
    Ok(Some(build_provider_rule_set(PollySpec::NAME, &settings)))
}

pub(super) fn export_settings(spec: &PollySpec) -> NativeConfig {
    let rule = spec.to_rule(Wiring::default());
    let options = json!({
        "FailureRatio": rule.failure_ratio,
        "MinimumThroughput": rule.minimum_throughput,
        "SamplingDuration": TimeSpan(rule.sampling_duration).format_for_dotnet(),
        "BreakDuration": TimeSpan(rule.break_duration).format_for_dotnet(),
    });
    let keys = spec.section.as_deref().unwrap_or("CircuitBreaker").rsplitn(MAX_SECTION_DEPTH, SECTION_SEPARATOR);
    let document = keys.fold(options, |value, key| json!({ key: value }));
    NativeConfig { program: "Polly", file_name: "best.appsettings.json", text: format!("{document:#}\n") }
}
