//! The settings of `log.preset`, and the columns that every preset gives a log.

use stopsell_core::keyword;
use stopsell_core::parse::time::{TimeFormat, Zone};

pub const TIME_COLUMN: &str = "time";
pub const PROVIDER_COLUMN: &str = "provider";
/// An HTTP status, also for an attempt that had no response.
pub const STATUS_COLUMN: &str = "status";
pub const LATENCY_COLUMN: &str = "latency";
/// The attempts of one request share a value.
pub const SESSION_COLUMN: &str = "session";
/// The group of providers that can replace each other: an upstream, cluster, backend or target group.
pub const UPSTREAM_COLUMN: &str = "upstream";
pub const DECISION_COLUMN: &str = "decision";

/// The decision for an attempt that was made.
pub const ALLOWED_DECISION: &str = "allowed";
/// The decision for a request that had no provider left.
pub const BLOCKED_DECISION: &str = "blocked";
/// The decision for an attempt whose earlier attempts are not in the log.
pub const RETRIED_DECISION: &str = "retried";

/// The status of an attempt that the client cancelled, as nginx logs it.
pub const CANCELLED_STATUS: u16 = 499;

/// The program that wrote a log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Preset {
    Nginx,
    Envoy,
    Haproxy,
    Alb,
    Otlp,
}

impl Preset {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nginx => "nginx",
            Self::Envoy => "envoy",
            Self::Haproxy => "haproxy",
            Self::Alb => "alb",
            Self::Otlp => "otlp",
        }
    }

    /// How to record a log that has every attempt.
    pub fn get_retry_advice(self) -> &'static str {
        match self {
            Self::Envoy => {
                "add an access logger to the router filter's `upstream_log`, which writes a line for each attempt, \
                 and read that file"
            }
            _ => "log each attempt, on the servers or in a proxy behind this one, or record a period with `retries 0`",
        }
    }
}

keyword!(
    Preset,
    "a log preset",
    [
        ("nginx", Self::Nginx),
        ("envoy", Self::Envoy),
        ("istio", Self::Envoy),
        ("haproxy", Self::Haproxy),
        ("alb", Self::Alb),
        ("otlp", Self::Otlp)
    ]
);

#[derive(Debug, Clone)]
pub struct PresetConfig {
    pub preset: Preset,
    /// The format of a text log, in the program's own syntax. `None` detects it.
    pub log_format: Option<String>,
    /// Pairs of a field's usual name and the log's name for it.
    pub field_names: Vec<(String, String)>,
    pub time_format: TimeFormat,
    pub zone: Option<Zone>,
}

impl PresetConfig {
    pub fn new(preset: Preset) -> Self {
        Self { preset, log_format: None, field_names: Vec::new(), time_format: TimeFormat::Auto, zone: None }
    }
}
