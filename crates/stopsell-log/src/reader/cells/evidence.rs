//! The observations on cells that can only be interpreted once the whole log is scanned.

use stopsell_core::parse::FormatEvidenceExamples;
use stopsell_core::parse::time::ShortDateEvidence;

use crate::skipped_rows::SkippedRows;
use crate::store::CurrencyExample;

/// Evidence on how columns are formatted, with the rows that were skipped.
#[derive(Default, Clone, serde::Serialize, serde::Deserialize)]
pub struct ParseEvidence {
    /// One for each projected column.
    pub format_evidence: Vec<FormatEvidenceExamples>,
    /// The first two distinct currencies.
    pub currency_examples: Vec<CurrencyExample>,
    pub short_dates: ShortDateEvidence,
    /// The description of the first cell with a two-digit year.
    pub short_date_example: Option<String>,
    #[serde(skip)]
    pub skipped_rows: SkippedRows,
}

impl ParseEvidence {
    pub fn append(&mut self, later: Self) {
        self.format_evidence.resize_with(later.format_evidence.len(), FormatEvidenceExamples::default);
        self.format_evidence
            .iter_mut()
            .zip(later.format_evidence)
            .for_each(|(examples, later_examples)| examples.append(later_examples));
        self.skipped_rows.append(later.skipped_rows);
        self.short_dates.append(later.short_dates);
        self.short_date_example = self.short_date_example.take().or(later.short_date_example);
        for CurrencyExample { currency, cell_description } in later.currency_examples {
            self.record_currency(&currency, || cell_description);
        }
    }

    pub(super) fn record_currency(&mut self, currency: &str, describe_cell: impl FnOnce() -> String) {
        if self.currency_examples.len() < 2 && self.currency_examples.iter().all(|example| example.currency != currency)
        {
            self.currency_examples
                .push(CurrencyExample { currency: currency.to_owned(), cell_description: describe_cell() });
        }
    }
}
