//! Matches the values that a scenario lists against the values of a column.

use std::ops::RangeInclusive;

use foldhash::HashSet;
use unicode_normalization::UnicodeNormalization;

use super::{normalize_nfc, parse_label, trim_non_empty};

const TRUE_LITERALS: [&str; 5] = ["true", "t", "yes", "y", "1"];
const FALSE_LITERALS: [&str; 5] = ["false", "f", "no", "n", "0"];

/// The canonical form of an outcome: NFKC-normalized and lower case, with numbers in their shortest form.
pub fn canonicalize_outcome(outcome: &str) -> String {
    let text = outcome.trim();
    let text = if text.is_ascii() { text.to_ascii_lowercase() } else { String::from_iter(text.nfkc()).to_lowercase() };
    match text.parse::<f64>() {
        Ok(number) if number.abs() < 1e15 => (number + 0.0).to_string(),
        _ => text,
    }
}

/// Whether `cell` matches one listed outcome. An empty field is the empty string.
pub fn matches_outcome(listed_outcome: &str, cell: &str) -> bool {
    ValueMatcher::new(&[listed_outcome.to_owned()], true).matches(cell)
}

/// The values listed for one column.
#[derive(Debug, Clone, Default)]
pub struct ValueMatcher {
    values: HashSet<String>,
    /// The subset of `values` that are also patterns.
    patterns: Vec<(String, ValuePattern)>,
    is_outcome_column: bool,
}

/// How a value matches a list, in increasing order of precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MatchKind {
    Pattern,
    Exact,
}

#[derive(Debug, Clone)]
enum ValuePattern {
    /// `5xx` or `500-599`.
    NumericRange(RangeInclusive<u64>),
    /// The literal parts around and between the `*` wildcards.
    Glob(Vec<String>),
}

impl ValueMatcher {
    /// Outcomes are compared in their [canonical form](canonicalize_outcome). Values of other columns are
    /// case-sensitive.
    pub fn new(values: &[String], is_outcome_column: bool) -> Self {
        let normalize_value = |value: &String| {
            if is_outcome_column {
                canonicalize_outcome(value)
            } else {
                normalize_nfc(parse_label(value).unwrap_or_default()).into()
            }
        };
        let patterns = values
            .iter()
            .map(normalize_value)
            .filter_map(|value| ValuePattern::parse(&value).map(|pattern| (value, pattern)));
        Self { values: values.iter().map(normalize_value).collect(), patterns: patterns.collect(), is_outcome_column }
    }

    /// Treats each pattern that occurs verbatim in `cells` as a literal value.
    pub fn with_literal_values<'a>(mut self, cells: impl IntoIterator<Item = &'a str>) -> Self {
        let mut cells = cells.into_iter();
        while !self.patterns.is_empty()
            && let Some(cell) = cells.next()
        {
            let cell = if self.is_outcome_column { canonicalize_outcome(cell) } else { cell.to_owned() };
            self.patterns.retain(|(value, _)| *value != cell);
        }
        self
    }

    /// Whether `cell` is the verbatim text of one of the patterns.
    pub fn is_pattern_text(&self, cell: &str) -> bool {
        self.patterns
            .iter()
            .any(|(value, _)| value == cell || self.is_outcome_column && value.eq_ignore_ascii_case(cell))
    }

    pub fn matches(&self, cell: &str) -> bool {
        self.classify_match(cell).is_some()
    }

    pub fn classify_match(&self, cell: &str) -> Option<MatchKind> {
        if self.values.is_empty() {
            return None;
        }
        let cell = &*normalize_nfc(cell);
        if self.values.contains(cell) {
            return Some(MatchKind::Exact);
        }
        let lists_boolean = self.values.contains("true") || self.values.contains("false");
        let canonical =
            if self.is_outcome_column || lists_boolean { canonicalize_outcome(cell) } else { String::new() };
        let matches_boolean =
            |boolean: &str, literals: [&str; 5]| self.values.contains(boolean) && literals.contains(&&*canonical);
        if self.is_outcome_column && self.values.contains(&canonical)
            || matches_boolean("true", TRUE_LITERALS)
            || matches_boolean("false", FALSE_LITERALS)
        {
            return Some(MatchKind::Exact);
        }
        let is_null = self.values.contains("") && parse_label(cell).is_none();
        let text = if self.is_outcome_column { &canonical } else { cell };
        (is_null || self.patterns.iter().any(|(_, pattern)| pattern.matches(text))).then_some(MatchKind::Pattern)
    }
}

impl ValuePattern {
    fn parse(value: &str) -> Option<Self> {
        let stem = value.trim_end_matches(['x', 'X']);
        if value.contains('*') {
            Some(Self::Glob(value.split('*').map(str::to_owned).collect()))
        } else if let Some((low, high)) = value.split_once('-') {
            // Bounds of unequal length, as in `555-1234` or `2026-03`, are a name and not a range.
            let range = parse_unsigned(low)?..=parse_unsigned(high)?;
            (low.len() == high.len() && range.start() < range.end()).then_some(Self::NumericRange(range))
        } else if stem.len() < value.len() && value.len() >= 3 {
            let size = 10_u64.checked_pow((value.len() - stem.len()) as u32)?;
            let low = parse_unsigned(stem)?.checked_mul(size)?;
            Some(Self::NumericRange(low..=low.checked_add(size - 1)?))
        } else {
            None
        }
    }

    /// No pattern matches an empty field.
    fn matches(&self, cell: &str) -> bool {
        match self {
            // A status may come with its reason, as in `503 Service Unavailable`.
            Self::NumericRange(range) => {
                cell.split(' ').next().and_then(parse_unsigned).is_some_and(|number| range.contains(&number))
            }
            Self::Glob(parts) => {
                let [first, between @ .., last] = &parts[..] else { return false };
                let middle = cell.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
                let find_part_end =
                    |rest: &'_ str, part: &String| rest.find(part.as_str()).map(|start| start + part.len());
                let rest = middle.and_then(|middle| {
                    between.iter().try_fold(middle, |rest, part| find_part_end(rest, part).map(|end| &rest[end..]))
                });
                rest.is_some() && !cell.is_empty()
            }
        }
    }
}

fn parse_unsigned(text: &str) -> Option<u64> {
    text.bytes().all(|digit| digit.is_ascii_digit()).then(|| text.parse().ok())?
}

/// Names for groups of outcomes, such as `down` for `timeout *` and `5xx`. The first match wins.
#[derive(Debug, Clone, Default)]
pub struct OutcomeClasses(pub Vec<(String, ValueMatcher)>);

impl OutcomeClasses {
    /// The name of an outcome in rules and reports: its class, or else its own text.
    pub fn get_class_name<'a>(&'a self, cell: &'a str) -> &'a str {
        let cell = trim_non_empty(cell).unwrap_or_default();
        self.0.iter().find(|(_, matcher)| matcher.matches(cell)).map_or(cell, |(class, _)| class)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outcomes_match_by_canonical_form_range_and_glob() {
        let matcher = ValueMatcher::new(&["OK", "5xx", "timeout *"].map(str::to_owned), true);
        let matches =
            ["ok", "503 Service Unavailable", "Timeout after 5s", "404"].map(|cell| matcher.classify_match(cell));
        assert_eq!(matches, [Some(MatchKind::Exact), Some(MatchKind::Pattern), Some(MatchKind::Pattern), None]);
    }

    #[test]
    fn pattern_that_occurs_in_the_column_is_literal() {
        let matcher = ValueMatcher::new(&["eu-*".to_owned()], false);
        assert!(matcher.matches("eu-west"));
        assert!(!matcher.with_literal_values(["eu-*"]).matches("eu-west"));
    }
}
