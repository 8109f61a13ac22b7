//! Notes a rule whose removal would not make its rule set worse.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::format::quote_text;
use stopsell_core::rule_set::RuleSet;

use super::ResultContext;
use crate::metrics::Metric;
use crate::score::ablation::ReplayTotals;
use crate::score::totals::RuleSetTotals;

declare_codes! {
    /// Without one of its rules, a rule set has at least the same benefit and loses no more revenue. Remove the rule,
    /// unless it covers a failure that this log does not contain.
    REDUNDANT_RULE = "redundant_rule";
}

pub fn check(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    // An ablation is from one completed log and has no bounds, so it cannot show that a rule adds nothing.
    if !context.totals.imputations.is_empty() {
        return Vec::new();
    }
    let traffic = context.totals.traffic.compute_total();
    let benefit_metric = context.totals.log_summary.get_benefit_metric();
    // Failed sessions omit the errors that are not visible, which still have a cost.
    let economics =
        context.view.scenario.economics.as_ref().filter(|_| benefit_metric == Metric::FailedSessionReduction);
    let compute_metric =
        |totals: ReplayTotals, metric| totals.to_metric_inputs(traffic).compute_metric(metric, economics);
    let check_rule_set = |(rule_set, totals): (&RuleSet, &RuleSetTotals)| {
        let with_rule = totals.to_replay_totals();
        let is_redundant = |(_, without_rule): &(usize, &ReplayTotals)| {
            [benefit_metric, Metric::NetValue]
                .into_iter()
                .all(|metric| compute_metric(**without_rule, metric) >= compute_metric(with_rule, metric))
                && without_rule.impact.lost_revenue.assumed <= with_rule.impact.lost_revenue.assumed
        };
        // Two rules can each make the other redundant, so only the last one is named.
        let (rule_index, _) = totals.ablation_totals.iter().enumerate().rfind(is_redundant)?;
        let message = format!(
            "In {}, the rule {} adds nothing: the rule set performs as well without it. Remove it.",
            quote_text(&rule_set.name),
            quote_text(&rule_set.get_rule_name(rule_index))
        );
        Some(Diagnostic::note(REDUNDANT_RULE, message))
    };
    context.iter_valid_rule_sets().filter_map(check_rule_set).collect()
}
