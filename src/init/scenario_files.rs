//! Generates the scenario and the starter rules as commented YAML.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stopsell_core::config::emit;
use stopsell_core::format::{escape_unprintable, format_approximate_duration};
use stopsell_core::rule::search::{DURATION_GRID, select_log_spaced};
use stopsell_core::units::{MINUTE, Span, format_span};
use stopsell_log::source::FILE_NAME_COLUMN;

use super::InitOptions;
use super::customers::CustomerStatistics;
use super::inference::Inference;
use super::outcomes::OutcomeClassification;
use super::roles::InitRole;
use super::traffic::{ScopeTraffic, TrafficStatistics};
use crate::report::summary::describe_log;
use crate::score::log_summary::LogSummary;

/// The constants from which a starter rule's thresholds are derived.
struct StarterRuleParameters {
    scope: &'static str,
    key_noun: &'static str,
    error_threshold: u32,
    /// The window is this multiple of the typical interval between calls to one key.
    calls_per_window: i64,
    /// The rule's `error_rate` is `base + (1 - base) * error_rate_interpolation`, where `base` is the log's error rate.
    error_rate_interpolation: f64,
}

const PROVIDER_STARTER_RULE: StarterRuleParameters = StarterRuleParameters {
    scope: "provider",
    key_noun: "provider",
    error_threshold: 3,
    calls_per_window: 15,
    error_rate_interpolation: 0.3,
};
const PAIR_STARTER_RULE: StarterRuleParameters = StarterRuleParameters {
    scope: "provider-hotel",
    key_noun: "pair",
    error_threshold: 2,
    calls_per_window: 4,
    error_rate_interpolation: 0.5,
};

/// `log.path`, relative to the scenario's file.
pub fn build_path_setting(log_paths: &[PathBuf]) -> Value {
    let to_scenario_relative =
        |path: &PathBuf| Value::from(Path::new("..").join(path).components().collect::<PathBuf>().to_string_lossy());
    if let [log_path] = log_paths {
        to_scenario_relative(log_path)
    } else {
        log_paths.iter().map(to_scenario_relative).collect()
    }
}

/// The scenario's settings, without its rule sets.
pub fn build_scenario_config(log_paths: &[PathBuf], inference: &Inference, options: &InitOptions) -> Value {
    let Inference { roles, outcomes, decision_section, latency_section, .. } = inference;
    let mut log = json!({ "path": build_path_setting(log_paths) });
    for role in [
        InitRole::Time,
        InitRole::Outcome,
        InitRole::Provider,
        InitRole::Hotel,
        InitRole::Count,
        InitRole::Revenue,
        InitRole::Session,
        InitRole::Search,
        InitRole::Id,
    ] {
        if let Some(column) = roles.get_column_name(role) {
            log[role.name()] = column.into();
        }
    }
    if let Some(column) = roles.get_column_name(InitRole::TimeOfDay) {
        log["time"] = json!({ "column": log["time"], "time_of_day": column });
    }
    if roles.get_column_name(InitRole::Provider) == Some(FILE_NAME_COLUMN) {
        log["provider"] = json!({ "from": "file_name" });
    }
    if roles.get_column_name(InitRole::ErrorCount).is_some() || options.get_log_override("count").is_some() {
        log["count"] = json!({ "total": roles.get_column_name(InitRole::Count) });
        if let Some(column) = roles.get_column_name(InitRole::ErrorCount) {
            log["count"]["errors"] = column.into();
        }
    }
    if let Some(outcomes) = outcomes {
        log["outcome"] = build_outcome_section(log["outcome"].take(), outcomes);
    }
    for (key, section) in [("decision", decision_section), ("latency", latency_section)] {
        if let Some(section) = section {
            log[key] = section.clone();
        }
    }
    let mut scenario = json!({ "log": log });
    options.apply_overrides(&mut scenario);
    scenario
}

fn build_outcome_section(column: Value, outcomes: &OutcomeClassification) -> Value {
    let mut section = json!({ "column": column });
    if !outcomes.message_classes.is_empty() {
        section["classes"] =
            outcomes.message_classes.iter().map(|(name, template)| (name.clone(), json!([template]))).collect();
    }
    for (category, names) in outcomes.iter_category_lists() {
        if outcomes.unlisted_category == Some(category) {
            continue;
        }
        // The empty cell is listed as `null`.
        section[category.name()] = names.into_iter().map(|name| json!((!name.is_empty()).then_some(name))).collect();
    }
    section
}

/// The path and content of each generated file, the scenario first.
pub fn render_files(
    name: &str,
    settings: &Value,
    summary: &LogSummary,
    traffic: &TrafficStatistics,
    customers: &CustomerStatistics,
    has_live_rule: bool,
) -> Vec<(PathBuf, String)> {
    let mut rule_files = vec![(
        build_rule_path(name, &PROVIDER_STARTER_RULE),
        render_starter_rule(&PROVIDER_STARTER_RULE, &traffic.provider, traffic.effective_resolution, summary),
    )];
    if let Some(pair) = &traffic.pair {
        rule_files.push((
            build_rule_path(name, &PAIR_STARTER_RULE),
            render_starter_rule(&PAIR_STARTER_RULE, pair, traffic.effective_resolution, summary),
        ));
    }
    let rule_set_list: String =
        rule_files.iter().map(|(path, _)| format!("  - {}\n", emit::format_scalar(&format!("../{path}")))).collect();
    let fallback_comment = match customers.accept_estimate {
        Some(estimate) => format!(
            "# The share of blocked customers who accept another provider is estimated on each run. To set it:\n\
             # fallback: {{ accept: {}% }}\n\n",
            estimate.percent
        ),
        None if customers.needs_accept_rate => {
            "# If blocked customers are offered another provider, set the share that accept:\n\
             # fallback: { accept: 80% }\n\n"
                .to_owned()
        }
        None => String::new(),
    };
    let live_rule_comment = if has_live_rule {
        "# The log shows a live rule. Add its rule set to this list, and name it in `log.recorded_behind`.\n"
    } else {
        ""
    };
    let log_comment = match settings["log"].get("preset") {
        Some(_) => "The preset supplies the other keys of `log`, and `fallback`; each can be overridden.",
        None => "An outcome value that is not listed here is rejected.",
    };
    let scenario = format!(
        "# {}\n\
         # Paths are relative to this file. {log_comment}\n\
         {}\n\
         # Starter rules, scaled to this log's traffic. The first is the baseline. Optimize with `stopsell tune`.\n\
         {live_rule_comment}rule_sets:\n{rule_set_list}\n{fallback_comment}\
         # To compute net value, set the cost of one error and the profit margin:\n\
         # economics: {{ error_cost: 40, margin: 12% }}\n\n\
         # Limits that `stopsell compare` enforces:\n\
         # gates:\n\
         #   - {{ metric: lost_revenue_share, max: 2% }}\n",
        escape_unprintable(&describe_log(summary)),
        emit::format_block(settings, 0),
    );
    [(build_scenario_path(name), scenario)]
        .into_iter()
        .chain(rule_files.into_iter().map(|(path, text)| (path.into(), text)))
        .collect()
}

pub fn build_scenario_path(name: &str) -> PathBuf {
    format!("scenarios/{name}.yaml").into()
}

fn build_rule_path(name: &str, parameters: &StarterRuleParameters) -> String {
    format!("rules/{name}-{}.yaml", parameters.scope)
}

fn render_starter_rule(
    parameters: &StarterRuleParameters,
    scope_traffic: &ScopeTraffic,
    resolution: Span,
    summary: &LogSummary,
) -> String {
    let StarterRuleParameters { scope, key_noun, error_threshold, calls_per_window, error_rate_interpolation } =
        *parameters;
    let (first_time, last_time) = summary.time_range.unwrap_or_default();
    let base_error_rate = summary.timeline.compute_total().error_rate().unwrap_or(0.0);
    // Rounded to a multiple of 5.
    let error_rate_percent =
        ((base_error_rate + (1.0 - base_error_rate) * error_rate_interpolation) * 20.0).round() * 5.0;
    // The window is at most 1/40 of the log's duration, but at least twice the timestamp resolution.
    let window = scope_traffic
        .call_interval
        .saturating_mul(calls_per_window)
        .max(MINUTE)
        .min((last_time - first_time) / 40)
        .max(2 * resolution);
    let window = format_span(select_log_spaced(&DURATION_GRID, window, window, 1)[0]);
    format!(
        "# The typical interval between calls to a {key_noun} with errors is about {}.\n\
         name: {scope}\n\
         rules:\n  - scope: {scope}\n    \
         when: {{ errors: {error_threshold}, error_rate: {error_rate_percent}%, within: {window} }}\n    \
         block_for: {window}\n",
        format_approximate_duration(scope_traffic.call_interval.max(1)),
    )
}
