//! Determines the currency of the revenue column, and each row's exchange rate.

use std::collections::BTreeSet;

use crate::source::{ExchangeRates, LogSource};
use crate::store::{Log, NULL_LABEL_CODE, Row, RowClass, ScanMetadata};

/// The ISO 4217 codes that are recognized in a column name.
const CURRENCY_CODES: [&str; 16] =
    ["usd", "eur", "gbp", "jpy", "cny", "inr", "chf", "cad", "aud", "brl", "mxn", "sek", "nok", "dkk", "sgd", "aed"];
const CURRENCY_COLUMN_NAMES: [&str; 8] =
    ["currency", "ccy", "moneda", "moeda", "divisa", "devise", "währung", "waehrung"];

/// The exchange rates of `log.revenue.rates`, indexed for lookup by row. An unknown rate is NaN.
pub enum ExchangeRateTable<'a> {
    /// The label at `label_index` holds the currency.
    ByProfile { label_index: usize, rates: Vec<f64> },
    /// `column` holds the rate.
    ByPosition { column: &'a str, rates: &'a [f64] },
}

impl<'a> ExchangeRateTable<'a> {
    /// `None` if `source` has no exchange rates, or the log has no currency column to apply them to.
    pub fn new(log: &Log, source: &'a LogSource, scan: &'a ScanMetadata) -> Option<Self> {
        let listed_rates = match source.revenue_config.exchange_rates.as_ref()? {
            ExchangeRates::ByRow(column) => return Some(Self::ByPosition { column, rates: &scan.exchange_rates }),
            ExchangeRates::ByCurrency { rates, .. } => rates,
        };
        let label_index = *scan.currency_label_indices.first()?;
        let currencies = &log.labels[label_index].values;
        let get_rate = |code: u32| {
            let is_match = |currency: &String| currency.eq_ignore_ascii_case(currencies.get_str(code));
            match listed_rates.iter().find(|(currency, _)| is_match(currency)) {
                Some((_, rate)) => *rate,
                // The target currency needs no rate.
                None if source.currency.as_ref().is_some_and(is_match) => 1.0,
                None => f64::NAN,
            }
        };
        let rates_by_code: Vec<f64> = (0..currencies.len() as u32).map(get_rate).collect();
        let rates =
            log.iter_profile_ids().map(|profile| rates_by_code[log.get_label_code(profile, label_index) as usize]);
        Some(Self::ByProfile { label_index, rates: rates.collect() })
    }

    /// The row's rate, if it is known and above 0.
    #[inline]
    pub fn find_rate(&self, row: &Row) -> Option<f64> {
        let rate = match self {
            Self::ByProfile { rates, .. } => rates[row.profile() as usize],
            Self::ByPosition { rates, .. } => rates[row.position as usize],
        };
        (rate > 0.0).then_some(rate)
    }
}

/// The currency of the log's revenue: from the settings, the name of `revenue_column`, the currency columns, or a
/// symbol in the amounts, in that order of precedence.
pub fn detect_currency(
    log: &Log,
    source: &LogSource,
    scan: &ScanMetadata,
    revenue_column: Option<&str>,
) -> Option<String> {
    if source.currency.is_some() || source.revenue_config.exchange_rates.is_some() {
        return source.currency.clone();
    }
    let find_in_columns = || {
        let label_indices = scan.currency_label_indices.iter();
        let mut currencies: BTreeSet<String> =
            label_indices.flat_map(|label_index| collect_revenue_currencies(log, *label_index)).collect();
        if currencies.len() == 1 { currencies.pop_first() } else { None }
    };
    revenue_column
        .and_then(find_currency_in_name)
        .or_else(find_in_columns)
        .or_else(|| scan.currency_examples.first().map(|example| example.currency.clone()))
}

/// The upper-cased, non-empty values of a currency label on the rows that earn revenue.
pub fn collect_revenue_currencies(log: &Log, label_index: usize) -> BTreeSet<String> {
    let codes: BTreeSet<u32> = log
        .iter_profile_ids()
        .filter(|profile| log.get_class(*profile) == RowClass::Success && log.is_revenue_eligible(*profile))
        .map(|profile| log.get_label_code(profile, label_index))
        .filter(|code| *code != NULL_LABEL_CODE)
        .collect();
    codes.into_iter().map(|code| log.labels[label_index].values.get_str(code).to_uppercase()).collect()
}

/// The currency columns whose prefix starts the name of `revenue_column`, or all currency columns if there is none.
pub fn find_currency_columns<'a>(revenue_column: &str, header: &'a [String]) -> Vec<&'a String> {
    let find_with_suffixes = |suffixes: &'static [&str]| {
        header.iter().filter_map(move |column| Some((column, parse_currency_column_prefix(column, suffixes)?)))
    };
    // If there is a column of currency codes, a column of ids or names is redundant.
    let code_columns = find_with_suffixes(&["code", "cd", "iso"]);
    let candidates = if code_columns.clone().next().is_some() {
        code_columns
    } else {
        find_with_suffixes(&["id", "name", "symbol"])
    };
    let is_revenue_prefix =
        |prefix: &str| !prefix.is_empty() && to_lowercase_letters(revenue_column).starts_with(prefix);
    let has_revenue_prefix = candidates.clone().any(|(_, prefix)| is_revenue_prefix(&prefix));
    candidates
        .filter(|(_, prefix)| !has_revenue_prefix || is_revenue_prefix(prefix))
        .map(|(column, _)| column)
        .collect()
}

/// The currency code in a column name: `USD` for `amount_usd`. Such a column is already converted, whatever a currency
/// column holds.
pub fn find_currency_in_name(column: &str) -> Option<String> {
    let mut words = column.split(|character: char| !character.is_alphabetic());
    words.find(|word| CURRENCY_CODES.contains(&&*word.to_lowercase())).map(str::to_uppercase)
}

/// If `column`, without `suffixes`, ends in a word for "currency", the text before that word: `booking` for
/// `booking_ccy`, and an empty string for `CurrencyCode`.
fn parse_currency_column_prefix(column: &str, suffixes: &[&str]) -> Option<String> {
    let letters = to_lowercase_letters(column);
    let stem = suffixes.iter().fold(letters.as_str(), |stem, suffix| stem.trim_end_matches(suffix));
    // These abbreviations take no prefix: after another word they could mean "current".
    let abbreviation_prefix = ["cur", "curr"].contains(&stem).then_some("");
    CURRENCY_COLUMN_NAMES.iter().find_map(|name| stem.strip_suffix(name)).or(abbreviation_prefix).map(str::to_owned)
}

fn to_lowercase_letters(column: &str) -> String {
    column.to_lowercase().replace(|character: char| !character.is_alphabetic(), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn currency_column_with_the_revenue_prefix_takes_precedence() {
        let header = ["sale_ccy", "cost_currency_code", "currency_name", "rate_cur"].map(str::to_owned);
        assert_eq!(find_currency_columns("sale_amount", &header), ["sale_ccy"]);
        assert_eq!(find_currency_columns("amount", &header), ["sale_ccy", "cost_currency_code"]);
    }
}
