//! Groups free-text messages by template, with their variable parts masked: `hotel * not found`.

use std::collections::{BTreeMap, BTreeSet};

use stopsell_core::format::split_identifier;

use super::column_names::is_word_in_list;
use super::http_status::is_http_status;

/// A column with at most this many distinct values is listed without templates.
const MAX_LISTED_VALUES: usize = 30;
/// The minimum number of templates with a common prefix and suffix that merge into one.
const MIN_VARIANTS_TO_MERGE: usize = 5;
const MAX_CLASS_NAME_WORDS: usize = 4;
/// A number before one of these words is a quantity.
const UNIT_WORDS: &str = "tokens bytes characters chars words rows records items results offers ms s seconds";

/// Replaces each id, number and quoted name in `message` with `*`.
///
/// An HTTP status is kept, since it may be all that distinguishes a success from an error. A message without spaces is
/// a code, and is returned unchanged.
pub fn extract_template(message: &str) -> String {
    if !message.contains(' ') {
        return message.to_owned();
    }
    let mut template = String::new();
    let mut rest = message;
    while let Some(first_character) = rest.chars().next() {
        let is_word_character = |character: char| character.is_alphanumeric() || "-_./:@".contains(character);
        let word = rest[..rest.find(|character| !is_word_character(character)).unwrap_or(rest.len())]
            .trim_end_matches(['.', ':']);
        let quoted_length =
            (first_character == '"' || first_character == '\'').then(|| rest[1..].find(first_character)).flatten();
        let (length, is_variable) = match quoted_length {
            Some(quoted_length) if !template.ends_with(char::is_alphanumeric) => (quoted_length + 2, true),
            _ if word.is_empty() => (first_character.len_utf8(), false),
            _ => (
                word.len(),
                word.contains(|character: char| character.is_ascii_digit())
                    && !is_status_code(word, &template, &rest[word.len()..]),
            ),
        };
        template.push_str(if is_variable { "*" } else { &rest[..length] });
        rest = &rest[length..];
    }
    template
}

fn is_status_code(word: &str, preceding_text: &str, following_text: &str) -> bool {
    let has_status_context = split_identifier(preceding_text)
        .last()
        .is_none_or(|last_word| is_word_in_list(last_word, "http status code error returned got"));
    let has_unit = split_identifier(following_text).first().is_some_and(|word| is_word_in_list(word, UNIT_WORDS));
    has_status_context && !has_unit && is_http_status(word)
}

/// Whether a column holds free-text messages: it has many distinct values, and templates at least halve that number.
pub fn is_message_column(distinct_value_count: usize, templates: &BTreeMap<String, u64>) -> bool {
    distinct_value_count > MAX_LISTED_VALUES && 2 * merge_templates(templates).len() <= distinct_value_count
}

/// Merges templates with a common prefix and suffix, such as `hotel sol not found` and `hotel mar azul not found`.
pub fn merge_templates(templates: &BTreeMap<String, u64>) -> BTreeMap<String, u64> {
    if templates.len() <= MAX_LISTED_VALUES {
        return templates.clone();
    }
    let tokenized: Vec<(Vec<&str>, u64)> =
        templates.iter().map(|(text, row_count)| (text.split(' ').collect(), *row_count)).collect();
    let mut merged = BTreeMap::new();
    let mut unmerged: Vec<&(Vec<&str>, u64)> = tokenized.iter().collect();
    // The most specific (prefix, suffix) word counts come first, so that messages with different meanings stay
    // separate.
    for (prefix_length, suffix_length) in [(2, 2), (1, 2), (2, 1), (3, 0), (0, 3), (1, 1), (2, 0)] {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for message in std::mem::take(&mut unmerged) {
            match message.0.len().checked_sub(suffix_length).filter(|end| *end > prefix_length) {
                Some(end) => groups.entry((&message.0[..prefix_length], &message.0[end..])).or_default().push(message),
                None => unmerged.push(message),
            }
        }
        for group in groups.into_values() {
            if group.len() < MIN_VARIANTS_TO_MERGE {
                unmerged.extend(group);
            } else {
                let template = build_common_template(&group.iter().map(|(words, _)| &words[..]).collect::<Vec<_>>());
                *merged.entry(template).or_default() += group.iter().map(|(_, row_count)| row_count).sum::<u64>();
            }
        }
    }
    unmerged.into_iter().for_each(|(words, row_count)| *merged.entry(words.join(" ")).or_default() += row_count);
    merged
}

/// The longest common prefix of `messages`, then `*`, then their longest common suffix.
fn build_common_template(messages: &[&[&str]]) -> String {
    let first_message = messages[0];
    let min_word_count = messages.iter().map(|words| words.len()).min().unwrap_or(1);
    let prefix_length = (0..min_word_count - 1)
        .take_while(|index| messages.iter().all(|words| words[*index] == first_message[*index]))
        .count();
    let get_word_from_end = |words: &[&str], distance: usize| words[words.len() - distance].to_owned();
    let suffix_distances = (1..min_word_count - prefix_length).take_while(|distance| {
        messages.iter().all(|words| get_word_from_end(words, *distance) == get_word_from_end(first_message, *distance))
    });
    [&first_message[..prefix_length], &["*"], &first_message[first_message.len() - suffix_distances.count()..]]
        .concat()
        .join(" ")
}

/// Returns (class name, template) pairs, with each name made from the template's first words. The most specific
/// templates come first, because a message belongs to the first class that matches.
pub fn assign_class_names<'a>(templates: impl Iterator<Item = &'a String>) -> Vec<(String, String)> {
    let mut templates: Vec<&String> = templates.filter(|template| !template.is_empty()).collect();
    templates.sort_by_key(|template| (template.contains('*'), std::cmp::Reverse(template.len())));
    let mut used_names = BTreeSet::new();
    let mut allocate_name = |template: &String| {
        let words = split_identifier(template);
        let stem = if words.is_empty() {
            "message".to_owned()
        } else {
            words[..words.len().min(MAX_CLASS_NAME_WORDS)].join("_")
        };
        let candidates = (1..).map(|suffix| if suffix == 1 { stem.clone() } else { format!("{stem}_{suffix}") });
        candidates.into_iter().find(|name| used_names.insert(name.clone())).unwrap_or_default()
    };
    templates.into_iter().map(|template| (allocate_name(template), template.clone())).collect()
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn template_masks_ids_and_keeps_status_codes() {
        assert_eq!(extract_template("hotel 'sol' failed after 250 ms"), "hotel * failed after * ms");
        assert_eq!(extract_template("http 503 for h-17"), "http 503 for *");
        assert_eq!(extract_template("e17"), "e17");
    }

    #[test]
    fn templates_with_common_prefix_and_suffix_merge() {
        let names = ('a'..='z').flat_map(|letter| [format!("{letter}"), format!("{letter} azul")]);
        let templates = names.map(|name| (format!("hotel {name} not found"), 2)).collect();
        assert_eq!(merge_templates(&templates), BTreeMap::from([("hotel * not found".to_owned(), 104)]));
    }
}
