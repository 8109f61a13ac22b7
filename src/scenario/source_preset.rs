//! The settings that `log.preset` supplies. Each applies only where the scenario does not have its own.

use stopsell_core::config::{ColumnName, OrderedMap};
use stopsell_core::error::Result;
use stopsell_core::units::Fraction;
use stopsell_log::format::proxy;
use stopsell_log::preset::{
    BLOCKED_DECISION, DECISION_COLUMN, LATENCY_COLUMN, Preset, PresetConfig, SESSION_COLUMN, UPSTREAM_COLUMN,
};
use stopsell_log::source::{DecisionConfig, LatencyFormat, LatencySource, LogSource};

use super::evaluation::FallbackSpec;
use crate::counterfactual::customers::{FallbackConfig, NoProviderPolicy};

/// Completes `source`, whose other settings have been built. `has_latency` says whether `log.latency` is among them.
pub fn apply_preset(
    source: &mut LogSource,
    preset: Preset,
    log_format: Option<String>,
    fields: Option<OrderedMap<String, ColumnName>>,
    has_latency: bool,
) -> Result<()> {
    let field_names = fields.into_iter().flat_map(|fields| fields.0).map(|(field, column)| (field, column.0)).collect();
    let mut config = PresetConfig { log_format, field_names, zone: source.zone, ..PresetConfig::new(preset) };
    // The format describes the column that the scenario names, or else the proxy's own time.
    if source.time == stopsell_log::preset::TIME_COLUMN {
        config.time_format = source.time_format.clone();
    }
    proxy::check_config(&config)?;
    source.format_options.preset = Some(config);
    if !has_latency {
        source.latency =
            LatencySource::Column { name: LATENCY_COLUMN.to_owned(), format: LatencyFormat::Interval, default: None };
    }
    source.decision.get_or_insert_with(|| DecisionConfig {
        column: DECISION_COLUMN.to_owned(),
        blocked: vec![BLOCKED_DECISION.to_owned()],
        sampled: Vec::new(),
    });
    if source.count.is_none() {
        // As one search, the attempts of a request belong together however long a timeout takes.
        source.session.get_or_insert_with(|| SESSION_COLUMN.to_owned());
        source.search.get_or_insert_with(|| SESSION_COLUMN.to_owned());
    }
    Ok(())
}

/// A proxy sends a request to any other provider of its group, and fails it if there is none.
pub fn build_proxy_fallback(spec: Option<FallbackSpec>) -> FallbackConfig {
    spec.unwrap_or_default().build(FallbackConfig {
        accept_rate: Some(Fraction::ONE),
        match_columns: Some(vec![UPSTREAM_COLUMN.to_owned()]),
        no_provider: NoProviderPolicy::Error,
    })
}
