//! Writes the settings of a gobreaker breaker as a Go struct literal.

use super::config::GobreakerSpec;
use super::rule::{TripCondition, WindowKind};
use crate::rule::Wiring;
use crate::rule::spec::NativeConfig;
use crate::units::{MILLISECOND, SECOND, Span};

pub(super) fn export_settings(spec: &GobreakerSpec) -> NativeConfig {
    let rule = spec.to_rule(Wiring::default());
    let mut fields = vec![("MaxRequests", rule.max_requests.to_string())];
    fields.extend(rule.window.get_interval().map(|interval| ("Interval", format_go_duration(interval))));
    if let WindowKind::Rolling { bucket_period, .. } = rule.window {
        fields.push(("BucketPeriod", format_go_duration(bucket_period)));
    }
    fields.push(("Timeout", format_go_duration(rule.timeout)));
    let condition = match rule.trip_condition {
        TripCondition::NEVER => "false".to_owned(),
        TripCondition::ConsecutiveFailures(count) => format!("counts.ConsecutiveFailures >= {count}"),
        TripCondition::FailureRatio { request_count, ratio } => {
            format!(
                "counts.Requests >= {request_count} && float64(counts.TotalFailures)/float64(counts.Requests) >= {ratio}"
            )
        }
    };
    fields.push(("ReadyToTrip", format!("func(counts gobreaker.Counts) bool {{\n        return {condition}\n    }}")));
    let body: String = fields.iter().map(|(name, value)| format!("    {name}: {value},\n")).collect();
    // The `.txt` keeps Go's tools from compiling a fragment.
    NativeConfig {
        program: "gobreaker",
        file_name: "best.gobreaker.txt",
        text: format!("gobreaker.Settings{{\n{body}}}\n"),
    }
}

fn format_go_duration(span: Span) -> String {
    let units = [(SECOND, "Second"), (MILLISECOND, "Millisecond")];
    let (unit_span, unit) =
        units.into_iter().find(|(unit_span, _)| span % unit_span == 0).unwrap_or((1, "Microsecond"));
    format!("{} * time.{unit}", span / unit_span)
}
