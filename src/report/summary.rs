//! Sentences about the log's rows, and amounts in the log's currency.

use std::cmp::Reverse;

use stopsell_core::format::{
    format_amount, format_count, format_count_with_noun, format_decimal, format_list, format_optional_percent,
    format_period, quote_cell,
};
use stopsell_log::store::RowClass;

use super::model::header::LogModel;
use crate::metrics::Economics;
use crate::score::log_summary::LogSummary;

pub const NO_REVENUE_NOTE: &str = "The log has no revenue column, so each transaction counts as 1.";
const MAX_OUTCOMES_SHOWN: usize = 8;

impl LogModel<'_> {
    /// The log's name, period and size.
    pub fn describe(&self) -> String {
        let [first_time, last_time] = [self.from, self.to].map(|time| time.map_or(0, |time| time.0));
        format!(
            "{}{}, {}: {}, {} ({}).",
            if self.simulated { "Simulated data: " } else { "" },
            self.name,
            format_period(first_time, last_time),
            format_count_with_noun(self.transactions, "transaction"),
            format_count_with_noun(self.errors, "error"),
            format_optional_percent(self.error_rate)
        )
    }

    fn describe_row_caveats(&self) -> Vec<String> {
        let caveats = [
            (self.excluded, "row", "excluded by `log.only` or `log.except`"),
            (self.duplicates, "row", "dropped for duplicating an id or another export"),
            (self.skipped_lines, "line", "skipped by `log.unmatched` or `log.preset`"),
            (self.blocked, "row", "blocked in production, by `log.decision`"),
            (self.no_provider, "row", "with no provider, scored but never blocked by a rule on providers"),
            (self.no_hotel, "row", "with no hotel, scored but never blocked by a rule on hotels"),
            (self.no_revenue, "success", "with no revenue, counted as 0"),
            (self.unscored, "row", "replayed but not scored, by `period` or `score_only`"),
        ];
        caveats
            .into_iter()
            .filter(|(count, ..)| *count > 0)
            .map(|(count, noun, predicate)| format!("{} {predicate}", format_count_with_noun(count, noun)))
            .chain((!self.has_revenue).then(|| NO_REVENUE_NOTE.to_owned()))
            .collect()
    }

    /// The most frequent outcome values of `class`, with their row counts.
    fn format_outcome_counts(&self, class: RowClass) -> Option<String> {
        let mut outcomes: Vec<_> = self.outcomes.get(&class)?.iter().collect();
        outcomes.sort_by_key(|(_, row_count)| Reverse(**row_count));
        let omitted = outcomes.split_off(outcomes.len().min(MAX_OUTCOMES_SHOWN));
        let items = outcomes
            .into_iter()
            .map(|(value, row_count)| format!("{} {}", quote_cell(value), format_count(*row_count)));
        let remainder = (!omitted.is_empty()).then(|| {
            let row_count: u64 = omitted.iter().map(|(_, row_count)| **row_count).sum();
            format!("{} in {}", format_count(row_count), format_count_with_noun(omitted.len(), "other value"))
        });
        Some(format_list(items.chain(remainder), "and"))
    }
}

/// The log's name, period and size.
pub fn describe_log(log_summary: &LogSummary) -> String {
    LogModel::new(log_summary).describe()
}

/// A line for each kind of row that was dropped or lacks a value.
pub fn describe_row_caveats(log_summary: &LogSummary) -> Vec<String> {
    LogModel::new(log_summary).describe_row_caveats()
}

/// The row caveats on one line. `None` if there are none.
pub(super) fn summarize_row_caveats(log: &LogModel<'_>) -> Option<String> {
    let caveats = log.describe_row_caveats();
    (!caveats.is_empty()).then(|| format!("Rows: {}", caveats.join(". ")))
}

/// The outcome values of each class, which reveal a mistyped mapping, and then the row caveats.
pub(super) fn describe_row_counts(log: &LogModel<'_>) -> Vec<String> {
    [(RowClass::Success, "Successes"), (RowClass::Error, "Errors"), (RowClass::Ignored, "Ignored")]
        .into_iter()
        .filter_map(|(class, label)| Some(format!("{label}: {}", log.format_outcome_counts(class)?)))
        .chain(log.describe_row_caveats())
        .collect()
}

/// `economics.currency`, or else the currency found in the log.
pub fn get_currency<'a>(log_summary: &'a LogSummary, economics: Option<&'a Economics>) -> Option<&'a String> {
    economics.and_then(|economics| economics.currency.as_ref()).or(log_summary.currency.as_ref())
}

/// `12,345 USD`, or only the amount if no currency is known.
pub fn format_money(amount: f64, log_summary: &LogSummary, economics: Option<&Economics>) -> String {
    match get_currency(log_summary, economics) {
        Some(currency) => format!("{} {currency}", format_amount(amount)),
        None => format_amount(amount),
    }
}

/// A scaled or forecast count, with one decimal place below 10 and none from 10.
pub fn format_estimated_count(count: f64) -> String {
    format_decimal(count, usize::from(count.abs() < 10.0)).trim_end_matches(".0").to_owned()
}

/// An amount of revenue, or a count of successes if the log has no revenue column.
pub fn format_revenue_or_successes(amount: f64, log_summary: &LogSummary, economics: Option<&Economics>) -> String {
    if log_summary.has_revenue { format_money(amount, log_summary, economics) } else { format_estimated_count(amount) }
}

/// `12,345 USD in revenue`, or `12 successes`.
pub fn describe_revenue_or_successes(amount: f64, log_summary: &LogSummary, economics: Option<&Economics>) -> String {
    match format_revenue_or_successes(amount, log_summary, economics) {
        amount if log_summary.has_revenue => format!("{amount} in revenue"),
        count if count == "1" => "1 success".to_owned(),
        count => format!("{count} successes"),
    }
}

/// `loses 12,345 USD in revenue`, or `gains …` if `lost_revenue` is negative.
pub fn describe_loss_or_gain(lost_revenue: f64, log_summary: &LogSummary, economics: Option<&Economics>) -> String {
    let verb = if lost_revenue < 0.0 { "gains" } else { "loses" };
    format!("{verb} {}", describe_revenue_or_successes(lost_revenue.abs(), log_summary, economics))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn estimated_count_keeps_decimal_only_below_ten() {
        assert_eq!([2.54, 3.0, 1234.4].map(format_estimated_count), ["2.5", "3", "1,234"]);
    }

    #[test]
    fn loss_is_counted_in_successes_without_revenue_column() {
        let mut log_summary = LogSummary::default();
        assert_eq!(describe_loss_or_gain(1.0, &log_summary, None), "loses 1 success");
        log_summary.has_revenue = true;
        log_summary.currency = Some("EUR".to_owned());
        assert_eq!(describe_loss_or_gain(-1200.0, &log_summary, None), "gains 1,200 EUR in revenue");
    }
}
