//! Infers whether the year is first or last in dates such as `26-03-01` and `26-Mar-01`.

use super::parts::parse_digit_pair;

/// Evidence on the position of the year, from a column's dates that start and end with two digits.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct ShortDateEvidence {
    /// Bit `n` is set if some date's first part is `n`.
    first_part_bitset: u128,
    last_part_bitset: u128,
    /// Whether some date is invalid with its year first.
    is_year_first_excluded: bool,
    /// Whether some date has dots or a month name. Such dates nearly always end in the year.
    favors_year_last: bool,
}

impl ShortDateEvidence {
    /// Records a date that was parsed with its year last.
    pub(super) fn record_date(&mut self, text: &[u8]) {
        let is_separator = |byte: &u8| b"-/. ".contains(byte);
        let (first_part, month, rest) = match text {
            [a, b, separator, c, d, _, rest @ ..] if is_separator(separator) && c.is_ascii_digit() => {
                self.favors_year_last |= *separator == b'.';
                (parse_digit_pair(*a, *b), parse_digit_pair(*c, *d), rest)
            }
            // The month is a name, so any valid number can stand for it.
            [a, b, rest @ ..] if rest.iter().find(|byte| !is_separator(byte)).is_some_and(u8::is_ascii_alphabetic) => {
                self.favors_year_last = true;
                (
                    parse_digit_pair(*a, *b),
                    Some(1),
                    &rest[rest.iter().take_while(|byte| !byte.is_ascii_digit()).count()..],
                )
            }
            _ => (None, None, text),
        };
        let last_part = match rest {
            [e, f, after @ ..] if !after.first().is_some_and(u8::is_ascii_digit) => parse_digit_pair(*e, *f),
            _ => None,
        };
        match (first_part, month, last_part) {
            (Some(first), Some(1..=12), Some(last @ 1..=31)) => {
                self.first_part_bitset |= 1 << first;
                self.last_part_bitset |= 1 << last;
            }
            _ => self.is_year_first_excluded = true,
        }
    }

    pub fn append(&mut self, later_evidence: Self) {
        self.first_part_bitset |= later_evidence.first_part_bitset;
        self.last_part_bitset |= later_evidence.last_part_bitset;
        self.is_year_first_excluded |= later_evidence.is_year_first_excluded;
        self.favors_year_last |= later_evidence.favors_year_last;
    }

    pub fn has_short_dates(self) -> bool {
        self.first_part_bitset != 0
    }

    /// A log has more distinct days than years, so the year is certainly last only if the first part has more values.
    pub fn may_start_with_year(self) -> bool {
        let is_same_either_way =
            self.first_part_bitset == self.last_part_bitset && self.first_part_bitset.count_ones() == 1;
        let days_if_year_last = self.first_part_bitset.count_ones() + u32::from(self.favors_year_last);
        self.has_short_dates()
            && !self.is_year_first_excluded
            && !is_same_either_way
            && days_if_year_last <= self.last_part_bitset.count_ones()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn may_start_with_year(dates: &[&str]) -> bool {
        let mut evidence = ShortDateEvidence::default();
        dates.iter().for_each(|date| evidence.record_date(date.as_bytes()));
        evidence.may_start_with_year()
    }

    #[test]
    fn year_may_be_first_if_the_last_part_varies_more() {
        for month in ["-01-", "-Jan-", " January ", "JAN"] {
            assert!(may_start_with_year(&[&format!("26{month}01 10:00"), &format!("26{month}02")]), "{month}");
            assert!(!may_start_with_year(&[&format!("01{month}26 10:00"), &format!("02{month}26")]), "{month}");
        }
        assert!(!may_start_with_year(&["01-MAR-26 10:00"]));
        assert!(!may_start_with_year(&["26-Jan-2001", "26-Jan-2002"]));
    }
}
