//! Matches a line against a log format, which is a sequence of literal text and variables.
//!
//! A variable ends where the next literal starts. That can be ambiguous, since some proxies do not escape the quotes in
//! a user agent, so the matcher backtracks. It is several times faster than a regular expression with as many groups.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2};
use regex::Regex;

use super::dialect::{Dialect, TextSyntax};
use super::record::Field;

/// A prefix, as syslog or a container runtime adds, has at most this many words.
const MAX_PREFIX_WORDS: usize = 24;
/// The limit on the alternatives that one match tries, which keeps its time linear in the length of the line.
const MAX_BACKTRACK_COUNT: usize = 64;
const MAX_TIME_LENGTH: usize = 40;

/// What a variable can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VariableKind {
    Text,
    /// Words that are separated by `, ` or ` : `, as nginx lists attempts. One word is such a list.
    List,
    /// A list of numbers or `-`.
    NumberList,
    Time,
}

#[derive(Debug, Clone)]
pub struct Variable {
    pub name: String,
    pub kind: VariableKind,
    /// The literal text that follows. It is empty only at the end of the template.
    pub suffix: String,
}

#[derive(Debug, Clone, Default)]
pub struct Template {
    prefix: String,
    pub variables: Vec<Variable>,
}

impl Template {
    pub fn parse(format: &str, dialect: &Dialect, syntax: &TextSyntax) -> Self {
        let format = (syntax.normalize_format)(format);
        let format = format.trim().trim_end_matches("\\n").replace("\\t", "\t");
        let pattern = Regex::new(syntax.variable_pattern).expect("each dialect's pattern is valid");
        let mut template = Self::default();
        let mut end = 0;
        for captures in pattern.captures_iter(&format) {
            let range = captures.get_match().range();
            let (before, after) = (&format[..range.start], &format[range.end..]);
            let name = (syntax.name_variable)(&captures);
            let is_delimited = before.ends_with(['"', '[', '{']) && after.starts_with(['"', ']', '}'])
                || after.starts_with(['\t', '|'])
                || before.ends_with(['\t', '|']);
            let is_free_text = is_delimited || syntax.free_text_variables.contains(&name.as_str());
            let kind = select_kind(dialect.find_field(&name), is_free_text);
            template.push_literal(&format[end..range.start]);
            template.push_variable(name, kind);
            end = range.end;
        }
        template.push_literal(&format[end..]);
        template
    }

    pub fn push_literal(&mut self, text: &str) {
        self.variables.last_mut().map_or(&mut self.prefix, |variable| &mut variable.suffix).push_str(text);
    }

    /// Adjacent variables, as in `$uri$is_args$args`, cannot be told apart, so they become one.
    pub fn push_variable(&mut self, name: String, kind: VariableKind) {
        match self.variables.last_mut() {
            Some(last) if last.suffix.is_empty() => last.kind = VariableKind::Text,
            _ => self.variables.push(Variable { name, kind, suffix: String::new() }),
        }
    }

    /// The template for lines that have further fields at their end.
    pub fn with_extra_fields(mut self) -> Self {
        self.push_literal(" ");
        self.push_variable("extra".to_owned(), VariableKind::Text);
        self
    }

    /// Matches all of `line` after a prefix of whole words, and sets the range of each variable in `ranges`.
    pub fn match_line(&self, line: &str, ranges: &mut Vec<Range<usize>>) -> bool {
        self.match_with_budget(line, ranges, MAX_BACKTRACK_COUNT)
    }

    /// Whether `line` matches with each variable ending at the first opportunity.
    pub fn matches_without_backtracking(&self, line: &str) -> bool {
        self.match_with_budget(line, &mut Vec::new(), 0)
    }

    fn match_with_budget(&self, line: &str, ranges: &mut Vec<Range<usize>>, budget: usize) -> bool {
        let line = line.trim_end_matches(' ').as_bytes();
        ranges.resize(self.variables.len(), 0..0);
        let mut starts = [0].into_iter().chain(memchr_iter(b' ', line).map(|offset| offset + 1).take(MAX_PREFIX_WORDS));
        starts.any(|start| {
            line[start..].starts_with(self.prefix.as_bytes())
                && match_variables(&self.variables, line, start + self.prefix.len(), ranges, &mut { budget })
        })
    }
}

fn select_kind(field: Option<Field>, is_free_text: bool) -> VariableKind {
    match field {
        Some(Field::StartTime | Field::EndTime) => VariableKind::Time,
        Some(
            Field::Status
            | Field::UpstreamStatus
            | Field::RetryCount
            | Field::TotalDuration
            | Field::RequestDuration
            | Field::QueueDuration
            | Field::ConnectDuration
            | Field::UpstreamDuration
            | Field::ResponseDuration,
        ) => VariableKind::NumberList,
        Some(Field::Host) => VariableKind::List,
        Some(Field::Request) => VariableKind::Text,
        _ if is_free_text => VariableKind::Text,
        _ => VariableKind::List,
    }
}

fn match_variables(
    variables: &[Variable],
    line: &[u8],
    start: usize,
    ranges: &mut [Range<usize>],
    budget: &mut usize,
) -> bool {
    let ([Variable { kind, suffix, .. }, later_variables @ ..], [range, later_ranges @ ..]) = (variables, ranges)
    else {
        return start == line.len();
    };
    let (rest, suffix) = (&line[start..], suffix.as_bytes());
    let Some(max_length) = kind.measure_longest_value(rest) else { return false };
    let Some(&delimiter) = suffix.first() else {
        *range = start..line.len();
        return max_length == rest.len();
    };
    let (mut length, max_length) = match kind {
        // A space inside a list never ends it.
        VariableKind::List | VariableKind::NumberList if delimiter == b' ' => (max_length, max_length),
        VariableKind::Time if delimiter == b' ' => (measure_time(rest), measure_time(rest)),
        _ => (0, max_length),
    };
    while let Some(offset) = rest.iter().take(max_length + 1).skip(length).position(|byte| *byte == delimiter) {
        length += offset;
        if rest[length..].starts_with(suffix) {
            *range = start..start + length;
            if match_variables(later_variables, line, start + length + suffix.len(), later_ranges, budget) {
                return true;
            }
            if *budget == 0 {
                return false;
            }
            *budget -= 1;
        }
        length += 1;
    }
    false
}

/// The length of a time that is not enclosed: a word, and any time of day and UTC offset that belong to it.
fn measure_time(text: &[u8]) -> usize {
    let find_word_end = |start: usize| memchr(b' ', &text[start..]).map_or(text.len(), |offset| start + offset);
    let mut length = find_word_end(0);
    if matches!(text.split_at(length), ([.., b'-' | b'/', _, _], [b' ', _, _, b':', ..])) {
        length = find_word_end(length + 1);
    }
    match text[length..] {
        [b' ', b'+' | b'-', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', ..] => length + 6,
        _ => length,
    }
}

impl VariableKind {
    /// The length of the longest prefix of `text` that can be a value. `None` if none can.
    fn measure_longest_value(self, text: &[u8]) -> Option<usize> {
        match self {
            Self::Text => Some(text.len()),
            Self::List => Some(measure_list(text, |text| memchr2(b' ', b'\t', text))),
            Self::NumberList => Some(measure_list(text, |text| {
                text.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b'+' | b',' | b'-' | b'.'))
            })),
            Self::Time => text.first().is_some_and(u8::is_ascii_digit).then_some(text.len().min(MAX_TIME_LENGTH)),
        }
    }
}

fn measure_list(text: &[u8], find_word_end: impl Fn(&[u8]) -> Option<usize>) -> usize {
    let mut length = 0;
    loop {
        length += find_word_end(&text[length..]).unwrap_or(text.len() - length);
        length += match text.split_at(length) {
            ([.., b','], [b' ', ..]) => 1,
            (_, [b' ', b':', b' ', ..]) => 3,
            _ => return length,
        };
    }
}
