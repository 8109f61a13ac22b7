//! The metrics of a blocklist job, in Prometheus' text format.

use prometheus::{GaugeVec, Opts, Registry, TextEncoder};
use stopsell_core::error::{Context, INTERNAL_ERROR, Result};
use stopsell_core::units::{SECOND, Span};

use crate::blocklist::Blocklist;

/// Every metric is a gauge, since it describes one run.
pub fn format_metrics(blocklist: &Blocklist) -> Result<String> {
    let text = collect_metrics(blocklist).and_then(|registry| TextEncoder::new().encode_to_string(&registry.gather()));
    text.context(INTERNAL_ERROR, "cannot encode the metrics")
}

fn collect_metrics(blocklist: &Blocklist) -> prometheus::Result<Registry> {
    let (registry, rule_set) = (Registry::new(), &blocklist.set);
    let register_gauge = |name: &str, help: &str, labels: &[&str]| {
        let options = Opts::new(name, help).namespace("stopsell").const_label("rule_set", &rule_set.name);
        let gauge = GaugeVec::new(options, labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let blocked_keys = register_gauge("blocked_keys", "The keys on the blocklist.", &["rule"])?;
    for index in 0..rule_set.rules.len() {
        let key_count = blocklist.blocked.iter().filter(|status| status.rule == index).count();
        blocked_keys.with_label_values(&[rule_set.get_rule_name(index)]).add(key_count as f64);
    }
    let warnings = register_gauge("warnings", "The warnings of the latest run.", &["code"])?;
    for diagnostic in &blocklist.diagnostics {
        warnings.with_label_values(&[diagnostic.code.name()]).inc();
    }
    let to_seconds = |duration: Span| Some(duration as f64 / SECOND as f64);
    let values = [
        ("blocklist_timestamp_seconds", "The time of the blocklist.", to_seconds(blocklist.at)),
        ("log_lag_seconds", "The time from the latest row to the blocklist.", to_seconds(blocklist.log_lag)),
        ("budget_spent_ratio", "The estimated share of the budget that is spent.", blocklist.budget_spent),
        ("skipped_rows", "The invalid rows of the latest export.", Some(blocklist.skipped_row_count as f64)),
        ("started_blocks", "The blocks that started since the previous run.", Some(blocklist.started.len() as f64)),
        ("ended_blocks", "The blocks that ended since the previous run.", Some(blocklist.ended.len() as f64)),
    ];
    for (name, help, value) in values {
        if let Some(value) = value {
            register_gauge(name, help, &[])?.with_label_values::<&str>(&[]).set(value);
        }
    }
    Ok(registry)
}
