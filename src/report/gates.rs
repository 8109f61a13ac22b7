//! The gate results as a summary sentence and a table.

use stopsell_core::format::{capitalize_text, format_count, format_count_with_noun, format_list};

use super::model::gates::{GateModel, GateStatus, GatesModel};
use super::page::PageTable;
use crate::backtest::Backtest;

/// The summary abbreviates a longer list of failing rule sets.
const MAX_FAILING_SETS_NAMED: usize = 5;

/// [`describe_gates`] and the first inconclusive gate, for a caller that has no model.
pub fn format_gate_summary(backtest: &Backtest) -> String {
    let gates = GatesModel::new(backtest);
    let first_inconclusive = describe_inconclusive_gates(&gates).into_iter().take(1);
    Vec::from_iter([describe_gates(&gates)].into_iter().chain(first_inconclusive)).join(" ")
}

/// Whether the gates passed, and how many were met, failed or skipped.
pub fn describe_gates(gates: &GatesModel<'_>) -> String {
    let [inconclusive_count, failed_count, unknown_count, skipped_count] =
        [GateStatus::Inconclusive, GateStatus::Fail, GateStatus::Unknown, GateStatus::Skipped]
            .map(|status| gates.iter_with_status(status).count());
    let applicable_count = gates.results.len() - skipped_count;
    let total = format_count_with_noun(applicable_count, "gate");
    let summary = match gates.passed {
        Some(true) => format!("Passed: {} of {total} met.", format_count(applicable_count)),
        Some(false) => {
            let names = gates.iter_with_status(GateStatus::Fail).map(|gate| gate.rule_set);
            format!("Failed: {} of {total} not met, by {}.", format_count(failed_count), format_failing_sets(names))
        }
        None if gates.results.is_empty() => {
            return "Not passed: the scenario has no `gates`, so nothing was checked.".to_owned();
        }
        None if applicable_count == 0 => {
            return "Not passed: no gate was evaluated, since each needs a second rule set.".to_owned();
        }
        None if unknown_count == 0 => {
            format!("Not passed: {} of {total} inconclusive.", format_count(inconclusive_count))
        }
        None => format!("Not passed: {} of {total} could not be evaluated.", format_count(unknown_count)),
    };
    if skipped_count == 0 {
        return summary;
    }
    format!("{summary} Skipped {}, for lack of a second rule set.", format_count_with_noun(skipped_count, "more gate"))
}

/// For each inconclusive gate, its bounds and what would settle it.
pub fn describe_inconclusive_gates(gates: &GatesModel<'_>) -> Vec<String> {
    let describe_gate = |GateModel { rule_set, source, .. }: &GateModel<'_>| {
        let remedy = capitalize_text(source.get_remedy()?);
        let (subject, limit, actual) =
            (source.gate.format_subject(), source.gate.format_limit(), source.format_actual());
        Some(format!("For “{rule_set}”, {subject} must be {limit}, and is an estimated {actual}. {remedy}."))
    };
    gates.results.iter().filter_map(describe_gate).collect()
}

fn format_failing_sets<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<String> = names.map(|name| format!("“{name}”")).collect();
    names.dedup();
    if names.len() > MAX_FAILING_SETS_NAMED + 1 {
        let omitted_count = names.split_off(MAX_FAILING_SETS_NAMED).len();
        names.push(format_count_with_noun(omitted_count, "other"));
    }
    format_list(names, "and")
}

#[derive(PartialEq, Eq)]
pub enum GateOrder {
    Scenario,
    MostSevereFirst,
}

pub fn build_table(gates: &GatesModel<'_>, order: GateOrder) -> PageTable {
    let actual_heading = if gates.is_estimated { "Estimate (bounds)" } else { "Actual" };
    let mut table = PageTable::new(["Result", "Rule set", "Gate", "Limit", actual_heading]);
    let mut results = Vec::from_iter(&gates.results);
    if order == GateOrder::MostSevereFirst {
        results.sort_by_key(|gate| std::cmp::Reverse(gate.get_effective_status()));
    }
    for gate in results {
        let status = <&str>::from(gate.status);
        table.push_row([
            if gate.get_effective_status() >= GateStatus::Inconclusive {
                status.to_uppercase()
            } else {
                status.to_owned()
            },
            gate.rule_set.to_owned(),
            gate.source.gate.format_subject(),
            gate.source.gate.format_limit(),
            gate.source.format_actual(),
        ]);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failing_sets_are_deduplicated_and_abbreviated_beyond_six() {
        assert_eq!(format_failing_sets("a a b c d e f".split(' ')), "“a”, “b”, “c”, “d”, “e” and “f”");
        assert_eq!(format_failing_sets("a b c d e f g".split(' ')), "“a”, “b”, “c”, “d”, “e” and 2 others");
    }
}
