//! The rules of a rule set as table rows.

use stopsell_core::format::capitalize_text;
use stopsell_core::rule_set::RuleSet;

use super::page::PageTable;

/// A name and a sentence for each rule, and one row for the guards.
pub fn list_rule_rows(rule_set: &RuleSet) -> Vec<[String; 2]> {
    if rule_set.rules.is_empty() {
        return vec![["no rules".to_owned(), rule_set.describe()]];
    }
    let rule_rows = rule_set.rules.iter().enumerate().map(|(index, rule)| {
        [rule_set.get_rule_name(index), capitalize_text(&(rule.describe() + &rule.wiring().describe())) + "."]
    });
    let guards = rule_set.guards.describe();
    rule_rows.chain((!guards.is_empty()).then(|| ["guards".to_owned(), guards.trim().to_owned()])).collect()
}

pub fn build_table(rule_set: &RuleSet) -> PageTable {
    let mut table = PageTable::new(["Rule", "Behaviour"]);
    list_rule_rows(rule_set).into_iter().for_each(|row| table.push_row(row));
    table
}

/// The rules of every rule set, after any description that its author gave.
pub fn build_combined_table<'a>(rule_sets: impl Iterator<Item = &'a RuleSet>) -> PageTable {
    let mut table = PageTable::new(["Rule set", "Rule", "Behaviour"]);
    for rule_set in rule_sets {
        let description_row = rule_set.description.clone().map(|description| [String::new(), description]);
        for (index, row) in description_row.into_iter().chain(list_rule_rows(rule_set)).enumerate() {
            table.push_labeled_row(if index == 0 { rule_set.name.as_str() } else { "" }, row);
        }
    }
    table
}
