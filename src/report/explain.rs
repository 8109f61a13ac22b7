//! The page and the CSV that `explain` prints.

use stopsell_core::format::{format_count, format_count_with_noun};
use stopsell_core::units::to_currency_units;

use super::csv_buffer::CsvBuffer;
use super::csv_files::{BLOCK_HEADINGS, push_block_cells};
use super::model::explain::{
    ExplainedBlock, ExplanationsModel, GuardName, InterventionModel, KeyStatusModel, RuleSetExplanationModel,
};
use super::page::Page;
use super::{Printable, summary};
use crate::explain::Explanations;
use crate::score::breakdowns::Tradeoff;

/// The page's limit on the blocks, and on the guard interventions, of each rule set. JSON and CSV have no limit.
const MAX_ITEMS_SHOWN: usize = 40;

impl Printable for Explanations {
    fn to_page(&self) -> Page {
        let model = ExplanationsModel::new(self);
        let time_clause = model.at.map(|time| format!(" at {time}")).unwrap_or_default();
        let mut page = Page::from_title(self.options.format_name() + &time_clause)
            .with_lines([summary::describe_log(&self.log_summary)]);
        for rule_set in &model.rule_sets {
            page = page.with_list(&self.format_heading(rule_set), self.build_list_items(rule_set));
        }
        page.with_diagnostics(&model.diagnostics)
    }

    fn to_csv_buffer(&self) -> CsvBuffer {
        let mut csv = CsvBuffer::new(BLOCK_HEADINGS.into_iter().chain(["why"]));
        for rule_set in &ExplanationsModel::new(self).rule_sets {
            for ExplainedBlock { block, reason, .. } in &rule_set.blocks {
                push_block_cells(&mut csv, rule_set.name, block, rule_set.validity_issue.is_none());
                csv.push_row([reason]);
            }
            for status in &rule_set.other_keys {
                let cells = [rule_set.name, &status.rule, &status.key].into_iter().chain(std::iter::repeat(""));
                csv.push_cells(cells.take(BLOCK_HEADINGS.len()));
                csv.push_row([status.reason]);
            }
        }
        csv
    }
}

impl Explanations {
    fn format_heading(&self, rule_set: &RuleSetExplanationModel<'_>) -> String {
        let name = rule_set.name;
        match rule_set.blocks.len() {
            0 | 1 => name.to_owned(),
            block_count if rule_set.validity_issue.is_some() => format!("{name}: {block_count} blocks"),
            block_count => {
                let mut total = Tradeoff::default();
                rule_set.blocks.iter().for_each(|block| total += block.tradeoff);
                format!("{name}: {block_count} blocks, which {}", self.describe_impact(total))
            }
        }
    }

    fn build_list_items(&self, rule_set: &RuleSetExplanationModel<'_>) -> Vec<String> {
        let blocks = rule_set.blocks.iter().map(|block| self.describe_block(block, rule_set.validity_issue.is_none()));
        let mut items: Vec<String> =
            blocks.chain(rule_set.other_keys.iter().map(describe_key_status)).take(MAX_ITEMS_SHOWN).collect();
        let omitted_count = rule_set.blocks.len() + rule_set.other_keys.len() - items.len();
        if omitted_count > 0 {
            let omitted_count = format_count(omitted_count);
            items.push(format!("And {omitted_count} more. Filter by hotel or time, or list them all as CSV or JSON."));
        } else if items.is_empty() && self.options.at.is_some() {
            items.push("No rule of this set applies to it.".to_owned());
        } else if items.is_empty() {
            items.push("It was never blocked.".to_owned());
        }
        items.extend(rule_set.interventions.iter().take(MAX_ITEMS_SHOWN).map(describe_intervention));
        if rule_set.interventions.len() > MAX_ITEMS_SHOWN {
            let omitted_count = format_count_with_noun(rule_set.interventions.len() - MAX_ITEMS_SHOWN, "more time");
            items.push(format!("The guards overrode the rules {omitted_count}."));
        }
        items
    }

    fn describe_block(&self, explained: &ExplainedBlock<'_>, is_measured: bool) -> String {
        let ExplainedBlock { block, reason, tradeoff } = explained;
        let impact = if is_measured { format!(" It {}.", self.describe_impact(*tradeoff)) } else { String::new() };
        format!("{} to {} ({}): {reason}{impact}", block.start, block.end, format_rule_and_key(&block.rule, &block.key))
    }

    fn describe_impact(&self, Tradeoff { blocked, lost_revenue }: Tradeoff) -> String {
        let format_money = |micro_units| summary::format_money(to_currency_units(micro_units), &self.log_summary, None);
        let mut text = format!(
            "avoided {} and blocked {}",
            format_count_with_noun(blocked.error_count, "error"),
            format_count_with_noun(blocked.row_count - blocked.error_count, "success")
        );
        if self.log_summary.has_revenue {
            text += &format!(", worth {}", format_money(blocked.revenue));
        }
        if self.has_forecasts {
            let noun = if lost_revenue < 0 { "gain" } else { "loss" };
            text += &format!(", for a forecast {noun} of {}", format_money(lost_revenue.abs()));
        }
        text
    }
}

fn describe_key_status(status: &KeyStatusModel<'_>) -> String {
    let label = if status.blocked { "Blocked" } else { "Not blocked" };
    format!("{label} ({}): {}", format_rule_and_key(&status.rule, &status.key), status.reason)
}

fn describe_intervention(InterventionModel { guard, from, to, allowed, errors }: &InterventionModel) -> String {
    let reason = match guard {
        GuardName::KeepOpen => "no other provider was available",
        GuardName::Budget => "too little of the budget remained",
    };
    format!(
        "{from} to {to}: the {guard} guard allowed {} that a rule blocked, of which {} failed, because {reason}.",
        format_count_with_noun(*allowed, "transaction"),
        format_count(*errors)
    )
}

fn format_rule_and_key(rule_name: &str, key: &str) -> String {
    // An unnamed rule's default name is already `rule 1`.
    let rule = format!("rule {}", rule_name.strip_prefix("rule ").unwrap_or(rule_name));
    if key.is_empty() { rule } else { format!("{rule}, {key}") }
}
