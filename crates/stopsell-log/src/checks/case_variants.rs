//! Finds label values that differ only in letter case or Unicode normalization, such as `acme` and `ACME`.

use rayon::prelude::*;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::declare_codes;
use stopsell_core::error::Error;
use stopsell_core::format::quote_text;
use stopsell_core::parse::normalize_nfc;
use xxhash_rust::xxh3::xxh3_64;

use super::evidence::{is_negligible, is_significant_count};
use super::{CheckContext, CheckResult};
use crate::store::{Finding, Reading, fold_case};

declare_codes! {
    /// Two providers, hotels or values of another label column differ only in letter case or Unicode normalization, so
    /// rules would track them separately. If case-sensitive ids could collide like that by chance, it is an error only
    /// if the results depend on it. If they are the same, set `log.letter_case` to `lower` or `upper`. If not, set it
    /// to `exact`.
    CASE_VARIANTS = "case_variants";
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, scan, .. } = context;
    if source.letter_case.is_some() {
        return Ok(None);
    }
    let decision_index = source.decision.as_ref().map(|decision| log.find_label_index(&decision.column)).transpose()?;
    let (mut ambiguous_labels, mut first_message) = (Vec::new(), None);
    for (label_index, label) in log.labels.iter().enumerate() {
        // Outcomes, currencies and decisions are matched case-insensitively.
        if label.roles.contains(&ColumnRole::Outcome)
            || scan.currency_label_indices.contains(&label_index)
            || decision_index == Some(label_index)
        {
            continue;
        }
        let values = log.list_replayed_values(label_index);
        let (pairs, irregular_pairs): (Vec<_>, Vec<_>) =
            list_variant_pairs(&values).into_iter().partition(|pair| pair.iter().any(|value| has_regular_case(value)));
        // No case conversion turns `aBc` into `abC`, so such pairs show that the ids are case-sensitive.
        let is_case_sensitive = !is_negligible(irregular_pairs.len() as f64, pairs.len() as f64);
        let Some([first, second]) = pairs.iter().min().filter(|_| !is_case_sensitive) else { continue };
        let is_same_text = normalize_nfc(first) == normalize_nfc(second);
        let message = format!(
            "{}: column {} has {} and {}, which differ only in {}; if they are the same, set `log.letter_case` to \
             `lower` or `upper`, and if not, to `exact`",
            log.title,
            quote_text(&label.name),
            quote_text(first),
            quote_text(second),
            if is_same_text { "the Unicode normalization of accents" } else { "letter case" }
        );
        // The birthday bound, for random ids of the shortest such length.
        let id_count = pairs.iter().map(|[value, _]| count_possible_ids(value)).fold(f64::MAX, f64::min);
        if is_same_text || is_significant_count(pairs.len(), (values.len() as f64).powi(2) / 2.0 / id_count) {
            return Err(Error::from_code(CASE_VARIANTS, message).with_column(&label.name));
        }
        ambiguous_labels.push(label.name.clone());
        first_message.get_or_insert(message);
    }
    Ok(first_message.map(|message| Finding::with_reading(CASE_VARIANTS, message, Reading::FoldCase(ambiguous_labels))))
}

/// Pairs of the distinct `values` that are equal after case folding.
fn list_variant_pairs<'a>(values: &[&'a str]) -> Vec<[&'a str; 2]> {
    let mut hashed_values: Vec<(u64, &str)> =
        values.par_iter().map(|value| (xxh3_64(fold_case(value).as_bytes()), *value)).collect();
    hashed_values.par_sort_unstable();
    let pairs = hashed_values.array_windows().filter(|[(left_hash, _), (right_hash, _)]| left_hash == right_hash);
    pairs.map(|[(_, left), (_, right)]| [*left, *right]).collect()
}

/// Whether `value` is in upper case, in lower case, or has capitals only at the start of words.
fn has_regular_case(value: &str) -> bool {
    let is_capitalized = |word: &str| !word.chars().skip(1).any(char::is_uppercase);
    !value.contains(char::is_lowercase) || value.split(|letter: char| !letter.is_alphanumeric()).all(is_capitalized)
}

/// The number of case-folded ids with the pattern of letters and digits of `value`.
fn count_possible_ids(value: &str) -> f64 {
    let count_choices = |symbol: char| if symbol.is_alphabetic() { 26.0 } else { 10.0 };
    value.chars().filter(|symbol| symbol.is_alphanumeric()).map(count_choices).product()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::LetterCase;
    use crate::test_support::TestLog;

    fn create_log(providers: [&str; 2]) -> TestLog {
        TestLog::new("provider,status", providers.map(|provider| format!("{provider},ok")))
    }

    #[test]
    fn variants_of_a_long_name_require_a_letter_case_setting() {
        let mut log = create_log(["HotelBeds", "hotelbeds"]);
        assert_eq!(log.get_error_code(), Some(CASE_VARIANTS));
        log.source.letter_case = Some(LetterCase::Exact);
        assert_eq!(log.list_finding_codes(), []);
    }

    #[test]
    fn short_ids_have_two_readings_and_irregular_ones_are_distinct() {
        assert_eq!(create_log(["ab", "AB"]).list_finding_codes(), [CASE_VARIANTS]);
        assert_eq!(create_log(["0015000000Gv7qJ", "0015000000Gv7Qj"]).list_finding_codes(), []);
    }
}
