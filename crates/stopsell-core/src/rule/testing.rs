//! Helpers for the unit tests of rule kinds.

use std::path::Path;
use std::sync::Arc;

use super::spec::{FlatRuleSpec, RuleSpec};
use super::{Attempt, Batch, Block, BlockingRule, Fingerprints, Outcome, RuleState};
use crate::config::{SpanIndex, deserialize_spec, yaml};
use crate::engine::{Live, Permit};
use crate::error::Result;
use crate::rule_set::RuleSet;
use crate::units::{SECOND, Time};

pub(super) fn parse_spec(text: &str) -> Result<RuleSpec> {
    let node = yaml::parse_document(Path::new("rule.yaml"), text.to_owned())?;
    deserialize_spec::<FlatRuleSpec>(&node, &mut SpanIndex::default())?.try_into()
}

pub(super) fn build_rule(text: &str) -> Result<Arc<dyn BlockingRule>> {
    parse_spec(text)?.build(None)
}

pub(super) fn build_attempt(key: usize, time: Time) -> Attempt {
    Attempt { key, time, score: f64::NAN }
}

/// Delivers one outcome of `key` at `time`, and returns the blocks that start.
pub(super) fn deliver_outcome(state: &mut dyn RuleState, key: usize, time: Time, error: bool) -> Vec<Block> {
    let outcome = Outcome { known: time, error, latency: 0, revenue: 0, fingerprints: Fingerprints::NONE, class: None };
    let mut started = Vec::new();
    state.learn(&Batch { key, now: time, outcomes: &[outcome], skipped: 0 }, &mut started);
    state.settle(time, &mut started);
    started
}

/// Runs `calls` through a rule for each provider that has the YAML `settings`, and asserts which are blocked.
///
/// A call is its time in seconds, and then any of these, in order: `:b` for a provider other than `a`, `+2` for its
/// latency, `!` or `!503` for an error, and `#` if it is expected to be blocked.
pub(super) fn assert_decisions(settings: &str, calls: &str) {
    let rule_set = RuleSet::parse(&format!("rules: [{{ scope: provider, {settings} }}]"), "test").unwrap();
    let mut live = Live::new(&rule_set);
    let parse_seconds = |text: &str| (text.parse::<f64>().unwrap() * SECOND as f64).round() as Time;
    let mut in_flight: Vec<(Time, Permit, Option<&str>)> = Vec::new();
    for call in calls.split(' ') {
        let text = call.trim_end_matches('#');
        let (text, error_status) = text.split_once('!').map_or((text, None), |(text, status)| (text, Some(status)));
        let (text, latency) = text.split_once('+').unwrap_or((text, "0"));
        let (time, provider) = text.split_once(':').unwrap_or((text, "a"));
        let time = parse_seconds(time);
        in_flight.sort_by_key(|(end_time, ..)| *end_time);
        for (end_time, permit, status) in in_flight.extract_if(.., |(end_time, ..)| *end_time < time) {
            live.take_started(end_time);
            live.report(permit, end_time, status.is_none().then_some(1.0), &[("outcome", status.unwrap_or("200"))]);
        }
        let permit = live.attempt(time, &[("provider", provider)]);
        assert_eq!(permit.is_none(), call.ends_with('#'), "whether `{call}` is blocked, in `{calls}`");
        in_flight.extend(permit.map(|permit| (time + parse_seconds(latency), permit, error_status)));
    }
}
