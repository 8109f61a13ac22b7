//! The YAML settings of nginx's passive health checks, with nginx's names and defaults.

use std::fmt;

use schemars::{JsonSchema, Schema, json_schema};
use serde::{Deserialize, Serialize};

use super::rule::{NginxRule, STATUS_CLASSES};
use super::upstream::{FailureLimits, Upstream, UpstreamBlocks};
use crate::config::codes::{CONFLICTING_SETTINGS, INVALID_SETTING};
use crate::config::{Scalar, parse_choice, scalar};
use crate::error::{Result, ResultExt, bail};
use crate::format::quote_text;
use crate::rule::Wiring;
use crate::units::{SECOND, Span, parse_span};

/// Each value of `proxy_next_upstream`, with the status that it makes a failure. 403 and 404 never are.
#[rustfmt::skip]
const RETRY_CONDITIONS: [(&str, &str); 14] = [
    ("error", ""), ("timeout", ""), ("denied", ""), ("invalid_header", ""), ("non_idempotent", ""), ("updating", ""), ("off", ""),
    ("http_403", ""), ("http_404", ""),
    ("http_429", "429"), ("http_500", "500"), ("http_502", "502"), ("http_503", "503"), ("http_504", "504"),
];
/// nginx logs these for a connection error, an invalid header and a timeout, which are failures even if unlisted.
const UNCONDITIONAL_FAILURE_STATUSES: [&str; 2] = ["502", "504"];

/// The passive health checks of an nginx `upstream`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Nginx")]
pub(in crate::rule) struct NginxSpec {
    /// 0 turns the checks off.
    pub max_fails: Option<u32>,
    pub fail_timeout: Option<Seconds>,
    /// The values of that directive. Without it, every error is a failure, except 403 and 404.
    pub proxy_next_upstream: Option<Vec<String>>,
    /// The `upstream` block, which `tune` rewrites. `max_fails` and `fail_timeout` override its servers' parameters.
    pub upstream: Option<UpstreamBlocks>,
}

impl NginxSpec {
    pub(super) fn get_upstreams(&self) -> &[Upstream] {
        self.upstream.as_ref().map_or(&[], |blocks| &blocks.0)
    }

    /// The limits of each server, with the overrides applied.
    fn iter_server_limits(&self) -> impl Iterator<Item = FailureLimits> {
        self.get_upstreams()
            .iter()
            .flat_map(|upstream| &upstream.servers)
            .map(|server| self.override_limits(server.limits))
    }

    fn override_limits(&self, limits: FailureLimits) -> FailureLimits {
        FailureLimits {
            max_fails: self.max_fails.unwrap_or(limits.max_fails),
            fail_timeout: self.fail_timeout.unwrap_or(limits.fail_timeout),
        }
    }

    pub(super) fn get_limits(&self) -> FailureLimits {
        self.iter_server_limits().next().unwrap_or(self.override_limits(FailureLimits::DEFAULT))
    }

    pub(super) fn with_limits(&self, FailureLimits { max_fails, fail_timeout }: FailureLimits) -> Self {
        Self { max_fails: Some(max_fails), fail_timeout: Some(fail_timeout), ..self.clone() }
    }

    pub(super) fn build_rule(&self, wiring: Wiring) -> Result<NginxRule> {
        let limits = self.get_limits();
        if self.iter_server_limits().any(|server_limits| server_limits != limits) {
            bail!(
                CONFLICTING_SETTINGS,
                "the servers differ in `max_fails` or `fail_timeout`; give the block as a rule file instead"
            );
        }
        let has_lone_servers = self.upstream.is_some() && self.get_upstreams().iter().all(Upstream::has_lone_server);
        Ok(NginxRule {
            wiring,
            max_fails: if has_lone_servers { 0 } else { limits.max_fails },
            fail_timeout_seconds: limits.fail_timeout.0 / SECOND,
            is_failure_by_class: self.classify_statuses().with_path("proxy_next_upstream")?,
        })
    }

    /// See [`NginxRule::is_failure_by_class`].
    fn classify_statuses(&self) -> Result<[Option<bool>; STATUS_CLASSES.len()]> {
        let Some(conditions) = &self.proxy_next_upstream else {
            return Ok(STATUS_CLASSES.map(|class| matches!(class, "403" | "404").then_some(false)));
        };
        let mut statuses = UNCONDITIONAL_FAILURE_STATUSES.to_vec();
        for condition in conditions.iter().flat_map(|text| text.split_whitespace()) {
            statuses.push(parse_choice(condition, "a value of `proxy_next_upstream`", &RETRY_CONDITIONS)?);
        }
        Ok(STATUS_CLASSES.map(|class| Some(statuses.contains(&class))))
    }
}

/// A whole number of seconds. As in nginx, that is the unit of a bare number.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::rule) struct Seconds(pub Span);

impl fmt::Display for Seconds {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}s", self.0 / SECOND)
    }
}

impl Scalar for Seconds {
    const NAME: &str = "NginxSeconds";

    fn parse(text: &str) -> Result<Self> {
        let default_unit = if text.trim().ends_with(|last: char| last.is_ascii_digit()) { "s" } else { "" };
        match parse_span(&[text.trim(), default_unit].concat())? {
            span if span % SECOND == 0 => Ok(Self(span)),
            _ => bail!(INVALID_SETTING, "nginx takes a whole number of seconds, got {}", quote_text(text)),
        }
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": ["integer", "string"], "minimum": 0, "pattern": r"^\d", "examples": ["10s"] })
    }
}
scalar!(Seconds, |seconds| seconds.to_string());
