//! Limits a rule of any kind to a period. The engine applies `active`, so the rule's own state needs no change.

use std::sync::Arc;

use serde_json::Value;

use super::{BlockingRule, Capabilities, RuleState, ThresholdRule, Wiring};
use crate::error::Result;
use crate::units::{Period, Span};

/// A rule whose `active` period is intersected with another.
pub struct PeriodLimitedRule {
    rule: Arc<dyn BlockingRule>,
    wiring: Wiring,
    lazy_equivalent: Option<ThresholdRule>,
}

impl PeriodLimitedRule {
    pub fn new(rule: Arc<dyn BlockingRule>, period: Period) -> Self {
        let active = rule.wiring().active.unwrap_or(Period::ALWAYS);
        let from = active.from.max(period.from);
        let active = Some(Period { from, to: active.to.min(period.to).max(from + 1) });
        let wiring = Wiring { active, ..rule.wiring().clone() };
        let lazy_equivalent =
            rule.lazy_equivalent().map(|rule| ThresholdRule { wiring: wiring.clone(), ..rule.clone() });
        Self { rule, wiring, lazy_equivalent }
    }
}

/// Implements each method by calling that of the inner rule.
macro_rules! delegate_methods {
    ($($name:ident -> $output:ty;)+) => {$(
        fn $name(&self) -> $output {
            self.rule.$name()
        }
    )+};
}

impl BlockingRule for PeriodLimitedRule {
    fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    fn lazy_equivalent(&self) -> Option<&ThresholdRule> {
        self.lazy_equivalent.as_ref()
    }

    delegate_methods! {
        describe -> String;
        start -> Box<dyn RuleState + '_>;
        validate -> Result<()>;
        partition -> Option<&[String]>;
        score_column -> Option<&str>;
        fingerprinted_columns -> Vec<&str>;
        error_classes -> Vec<&str>;
        call_timeout -> Option<Span>;
        config -> Option<Value>;
        state_layout -> String;
        listed_keys -> &[Vec<String>];
        judges_new_keys -> bool;
        fitted_on -> Option<Period>;
        capabilities -> Capabilities;
        summarize -> String;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Live;
    use crate::rule_set::RuleSet;

    #[test]
    fn rule_of_any_kind_neither_learns_nor_blocks_outside_the_period() {
        for settings in
            ["when: { errors: 2 }, block_for: 1h", "resilience4j: { slidingWindowSize: 2 }", "always: [acme]"]
        {
            let mut rule_set = RuleSet::parse(&format!("rules: [{{ scope: provider, {settings} }}]"), "test").unwrap();
            rule_set.rules[0] = Arc::new(PeriodLimitedRule::new(rule_set.rules[0].clone(), Period { from: 4, to: 8 }));
            let mut live = Live::new(&rule_set);
            let is_blocked = |time: &i64| {
                live.attempt(*time, &[("provider", "acme")])
                    .map(|permit| live.report(permit, *time, None, &[]))
                    .is_none()
            };
            let expected_times = if settings.starts_with("always") { 4..8 } else { 6..8 };
            assert_eq!(Vec::from_iter((0..10).filter(is_blocked)), Vec::from_iter(expected_times), "{settings}");
        }
    }
}
