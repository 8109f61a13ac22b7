//! Drafts a scenario for the log of a proxy, whose preset leaves no role to infer.

use std::path::PathBuf;

use serde_json::{Value, json};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::{Result, bail};
use stopsell_log::checks::HIDDEN_RETRIES;
use stopsell_log::format::proxy;
use stopsell_log::input::LogInput;
use stopsell_log::preset::{LATENCY_COLUMN, Preset};
use stopsell_log::source::{FormatOptions, LogOrigin};
use stopsell_log::store::Log;
use strum::IntoEnumIterator;

use super::codes::UNKNOWN_RETRIES;
use super::options::{InitOption, InitOptions, RetryLogging};
use super::outcomes::OutcomeCategory;
use super::question::{Question, Questions};
use super::roles::{InitRole, NO_COLUMN};
use super::scenario_files::build_path_setting;
use crate::counterfactual::customers::SessionIndex;

/// The preset that the options name, or else the one whose format the log has, unless they describe another format.
pub fn select_preset(origin: &LogOrigin, options: &InitOptions, format: &FormatOptions) -> Result<Option<Preset>> {
    match &format.preset {
        Some(config) => Ok(Some(config.preset)),
        None if options.disables_preset || format.pattern.is_some() || format.header.is_some() => Ok(None),
        None => proxy::detect_preset(origin, format),
    }
}

/// The scenario's settings: the preset, and what the options override.
pub fn build_preset_config(log_paths: &[PathBuf], preset: Preset, options: &InitOptions) -> Value {
    let mut log = json!({ "path": build_path_setting(log_paths), "preset": preset.name() });
    for (role, column) in options.role_columns.iter().filter(|(_, column)| column != NO_COLUMN) {
        match role {
            InitRole::Outcome | InitRole::Latency => log[role.name()] = json!({ "column": column }),
            InitRole::EndTime => log["latency"] = json!({ "end": column }),
            InitRole::Stage => {}
            _ => log[role.name()] = column.as_str().into(),
        }
    }
    if options.role_columns.contains(&(InitRole::Latency, NO_COLUMN.to_owned())) {
        log["latency"] = "0s".into();
    } else if options.get_log_override("latency.default").is_some() && log.get("latency").is_none() {
        log["latency"] = json!({ "column": LATENCY_COLUMN });
    }
    if options.provider_from_file_name {
        log["provider"] = json!({ "from": "file_name" });
    }
    for (category, values) in OutcomeCategory::iter().zip(&options.outcome_values) {
        if !values.is_empty() {
            log["outcome"][category.name()] = json!(values);
        }
    }
    let mut scenario = json!({ "log": log });
    options.apply_overrides(&mut scenario);
    scenario
}

/// Asks whether the proxy retries, if its log could hide that without a trace.
pub fn check_retries(preset: Preset, log: &Log, options: &InitOptions) -> Result<()> {
    let advice = preset.get_retry_advice();
    match options.retry_logging {
        Some(RetryLogging::Hidden) => bail!(HIDDEN_RETRIES, "the log omits the attempts that were retried; {advice}"),
        None if can_hide_retries(preset, &log.input) && !has_logged_retry(log) => {
            let text = format!(
                "Are requests retried? This log cannot show it, and it may have only the last attempt of each request. \
                 Answer `none` if they are not, or `logged` if each attempt has a line. Otherwise {advice}."
            );
            let candidates = RetryLogging::iter().map(|answer| <&str>::from(answer).to_owned()).collect();
            let question = Question::new(UNKNOWN_RETRIES, text, InitOption::Retries, candidates);
            Err(Questions { required: vec![question], ..Questions::default() }.into_error())
        }
        _ => Ok(()),
    }
}

fn can_hide_retries(preset: Preset, input: &LogInput) -> bool {
    matches!(preset, Preset::Envoy | Preset::Haproxy)
        && input.get_preset().is_some_and(|config| !proxy::has_retry_count(config, &input.header))
}

/// Whether an error is followed by an attempt of the same request at another provider.
fn has_logged_retry(log: &Log) -> bool {
    let Ok(label_index) = log.find_label_index(ColumnRole::Provider.name()) else { return false };
    let get_provider = |row_index: usize| log.get_label_code(log.rows[row_index].profile(), label_index);
    let sessions = SessionIndex::from_log(log);
    (0..log.rows.len()).filter(|index| log.rows[*index].is_error()).any(|error_index| {
        let mut attempts = sessions.iter_session_rows(error_index);
        attempts.any(|index| index > error_index && get_provider(index) != get_provider(error_index))
    })
}
