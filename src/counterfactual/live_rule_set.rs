//! The rule set that was live while a log was recorded.

use std::sync::Arc;

use stopsell_core::rule::PeriodLimitedRule;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Period;

/// The rule set that was live while the log was recorded.
#[derive(Debug, Clone)]
pub struct LiveRuleSet {
    /// Owned, because a comparison may omit this set from the scenario's rule sets.
    pub rule_set: RuleSet,
    pub period: Period,
}

/// The `let_through` share of `rule_set`, or 0 if it has none.
pub fn get_sample_rate(rule_set: &RuleSet) -> f64 {
    rule_set.guards.let_through.map_or(0.0, |share| share.to_f64())
}

impl LiveRuleSet {
    pub fn is_sampled(&self) -> bool {
        get_sample_rate(&self.rule_set) > 0.0
    }

    /// The rule set with each rule's `active` period intersected with `period`: in production, it had no evidence from
    /// before it was enabled.
    pub fn to_period_limited_set(&self) -> RuleSet {
        let mut rule_set = self.rule_set.clone();
        if self.period == Period::ALWAYS {
            return rule_set;
        }
        for rule in &mut rule_set.rules {
            *rule = Arc::new(PeriodLimitedRule::new(rule.clone(), self.period));
        }
        rule_set
    }
}
