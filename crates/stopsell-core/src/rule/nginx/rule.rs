//! The [`BlockingRule`] of nginx's passive health checks.

use serde::Serialize;
use serde_json::Value;

use super::state::NginxPeer;
use crate::config::serialize_spec;
use crate::format::{format_count_with_noun, format_duration};
use crate::rule::breaker::{DISABLED_DESCRIPTION, PerKeyState};
use crate::rule::{BlockingRule, Capabilities, Outcome, RuleState, Wiring};
use crate::units::{SECOND, format_span};

/// The HTTP statuses that nginx distinguishes. The first match is an outcome's class. Saved state holds the indices.
pub(super) const STATUS_CLASSES: [&str; 9] = ["403", "404", "429", "500", "502", "503", "504", "4xx", "5xx"];

/// The serialized fields identify the rule in saved state.
#[derive(Serialize)]
pub(super) struct NginxRule {
    #[serde(skip)]
    pub wiring: Wiring,
    /// 0 if no server is ever skipped.
    pub max_fails: u32,
    pub fail_timeout_seconds: i64,
    /// Whether each of [`STATUS_CLASSES`] is a failure. With `None`, it is one if the log has it as an error.
    pub is_failure_by_class: [Option<bool>; STATUS_CLASSES.len()],
}

impl NginxRule {
    #[inline]
    pub fn is_failure(&self, outcome: &Outcome) -> bool {
        outcome.class.and_then(|class| self.is_failure_by_class[usize::from(class)]).unwrap_or(outcome.error)
    }
}

impl BlockingRule for NginxRule {
    fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    fn describe(&self) -> String {
        if self.max_fails == 0 {
            return DISABLED_DESCRIPTION.to_owned();
        }
        format!(
            "blocks a {} as nginx does, for {} after {}{}",
            self.wiring.format_key_noun(),
            format_duration(self.fail_timeout_seconds * SECOND),
            format_count_with_noun(self.max_fails, "failure"),
            if self.max_fails > 1 { " with no longer gap between them" } else { "" }
        )
    }

    fn summarize(&self) -> String {
        match self.max_fails {
            0 => "nginx, off".to_owned(),
            count => {
                format!("nginx, max_fails={count} fail_timeout={}", format_span(self.fail_timeout_seconds * SECOND))
            }
        }
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(PerKeyState::<NginxPeer>::new(self))
    }

    fn error_classes(&self) -> Vec<&str> {
        STATUS_CLASSES.into()
    }

    fn config(&self) -> Option<Value> {
        Some(serialize_spec(self))
    }

    fn state_layout(&self) -> String {
        "nginx".to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::for_breaker(self.max_fails == 0)
    }
}
