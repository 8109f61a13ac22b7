//! Recognises listed values that match no row because they were mistyped.

/// Splits a list that was typed without brackets (`a, b`), and so parsed as one value. Yields nothing for other values.
pub fn split_unbracketed_list(value: &str) -> impl Iterator<Item = &str> {
    value.split([',', ';', '|']).map(str::trim).filter(move |part| part.len() < value.trim().len())
}

/// Whether the letters of two words are within an edit distance (optimal string alignment) of 1, or of 2 from eight
/// letters. Different digits, or a two-letter prefix as in `unconfirmed`, are taken as intentional.
pub fn is_typo(left: &str, right: &str) -> bool {
    let extract_letters = |word: &str| word.replace(|character: char| !character.is_alphabetic(), "");
    let extract_digits = |word: &str| word.replace(|character: char| !character.is_ascii_digit(), "");
    if extract_digits(left) != extract_digits(right) {
        return false;
    }
    let left = extract_letters(left);
    let right = extract_letters(right);
    let max_distance = match left.len().min(right.len()) {
        0 => return false,
        1..4 => 0,
        4..8 => 1,
        _ if left.ends_with(&right) || right.ends_with(&left) => 1,
        _ => 2,
    };
    left.len().abs_diff(right.len()) <= max_distance && strsim::osa_distance(&left, &right) <= max_distance
}

/// Whether `value` uses another tool's pattern syntax, such as `>=500`, `500..599`, `5\d\d`, `5??` or `timeout%`.
pub fn is_unsupported_pattern(value: &str) -> bool {
    let is_numeric = value.starts_with(|first: char| first.is_ascii_digit() || "<>!^".contains(first))
        && value.contains(|character: char| character.is_ascii_digit());
    is_numeric
        && ["<", ">", "!", "..", "\\d", "?", "[", "+", " - ", "–", "—", "__", "^"]
            .iter()
            .any(|operator| value.contains(operator))
        || value.contains(".*")
        || value.starts_with('%')
        || value.ends_with('%')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transposition_is_a_typo_but_a_prefix_or_other_digit_is_not() {
        assert!(is_typo("timeout", "timeuot"));
        assert!(!is_typo("confirmed", "unconfirmed"));
        assert!(!is_typo("provider-01", "provider-02"));
    }
}
