//! Infers a custom `log_format` of nginx from the first lines of a log, by the shapes and labels of their values.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::nginx::{DIALECT, split_list};
use super::record::Field;
use super::template::{Template, VariableKind};
use crate::attempt_list::is_socket_address;

/// An optional label, then a quoted or bracketed value, or a list of words.
static SPACED_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"(?:(?<label>[A-Za-z_][\w.-]*)(?:=|: ))?(?:"(?<quoted>[^"]*)"|\[(?<bracketed>[^\]]*)\](?: |$)|(?<bare>(?:[^ ]*(?:, | : ))*[^ ]+))"#,
    )
});
/// A whole cell of a format that is separated by tabs, as LTSV is, or by pipes.
static SEPARATED_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#" *(?:(?<label>[A-Za-z_]\w+)[=:] ?)?(?:"(?<quoted>[^"\t]*)"|\[(?<bracketed>[^\]]*)\] *(?:[\t|]|$)|(?<bare>[^\t|]*[^\t| ]))"#,
    )
});

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// One value of a line, with the literal text before it.
struct Token<'a> {
    literal: &'a str,
    label: Option<&'a str>,
    value: &'a str,
    is_bare: bool,
}

/// The values of one variable in the sampled lines.
struct Column<'a> {
    token: &'a Token<'a>,
    values: Vec<&'a str>,
}

/// The tokens of `line`, and the literal text after the last.
fn split_tokens(line: &str, has_separators: bool) -> (Vec<Token<'_>>, &str) {
    let pattern = if has_separators { &SEPARATED_TOKEN } else { &SPACED_TOKEN };
    let mut end = 0;
    let tokens = pattern.captures_iter(line).filter_map(|captures| {
        let value = ["quoted", "bracketed", "bare"].into_iter().find_map(|name| captures.name(name))?;
        let literal = &line[std::mem::replace(&mut end, value.end())..value.start()];
        let label = captures.name("label").map(|label| label.as_str());
        Some(Token { literal, label, value: value.as_str(), is_bare: captures.name("bare").is_some() })
    });
    (tokens.collect(), &line[end..])
}

impl Column<'_> {
    fn iter_items(&self) -> impl Iterator<Item = &str> + Clone {
        self.values.iter().flat_map(|value| split_list(value).flatten())
    }

    fn has_only_items(&self, pattern: &Regex) -> bool {
        self.iter_items().next().is_some() && self.iter_items().all(|item| pattern.is_match(item))
    }

    fn has_lists(&self) -> bool {
        self.values.iter().any(|value| value.contains(", ") || value.contains(" : "))
    }

    fn is_constant(&self) -> bool {
        self.values.iter().all(|value| *value == self.values[0])
    }

    fn get_labelled_field(&self) -> Option<Field> {
        DIALECT.find_field(self.token.label?)
    }

    fn sum_items(&self) -> f64 {
        self.iter_items().filter_map(|item| item.parse::<f64>().ok()).sum()
    }
}

/// `None` unless the lines have a time, a status and one unambiguous upstream address.
pub fn infer_template(lines: &[&str]) -> Option<Template> {
    // JSON names its fields, and has its own reader.
    let first_line = lines.first().filter(|line| !line.ends_with('}'))?;
    let has_separators = first_line.matches(['\t', '|']).count() >= 3;
    let split_lines = Vec::from_iter(lines.iter().map(|line| split_tokens(line.trim_end(), has_separators)));
    let mut lines_by_layout = BTreeMap::<_, Vec<_>>::new();
    for (tokens, suffix) in &split_lines {
        let layout = Vec::from_iter(tokens.iter().map(|token| token.literal.trim_matches(' ')));
        lines_by_layout.entry((layout, *suffix)).or_default().push(tokens);
    }
    let ((_, suffix), rows) = lines_by_layout.into_iter().max_by_key(|(_, rows)| rows.len())?;
    let columns = Vec::from_iter(
        rows[0]
            .iter()
            .enumerate()
            .map(|(index, token)| Column { token, values: rows.iter().map(|tokens| tokens[index].value).collect() }),
    );
    let names = name_columns(&columns)?;

    // The words before the first known value may include a syslog prefix, whose spacing varies.
    let first_index = if has_separators { 0 } else { *names.keys().next()? };
    let mut template = Template::default();
    for (index, Column { token, .. }) in columns.iter().enumerate().skip(first_index) {
        let literal = if index == first_index { token.literal.rsplit(' ').next()? } else { token.literal };
        template.push_literal(literal);
        let default_kind = if token.is_bare && !has_separators { VariableKind::List } else { VariableKind::Text };
        // A label such as `upstream` must not claim a field that the values contradict.
        let label = token.label.filter(|label| {
            DIALECT
                .find_field(label)
                .is_none_or(|field| matches!(field, Field::Group | Field::RequestId | Field::Client))
        });
        let (name, kind) = match names.get(&index) {
            Some((name, kind)) => ((*name).to_owned(), *kind),
            None => (label.map_or_else(|| format!("field_{}", index + 1), str::to_owned), default_kind),
        };
        template.push_variable(name, kind);
    }
    template.push_literal(suffix);
    Some(template)
}

/// The variable of each column that the preset reads, by index.
fn name_columns(columns: &[Column<'_>]) -> Option<BTreeMap<usize, (&'static str, VariableKind)>> {
    let find_whole_values = |pattern: &str| {
        let pattern = compile(pattern);
        let count_matches = |column: &Column<'_>| column.values.iter().filter(|value| pattern.is_match(value)).count();
        columns.iter().rposition(|column| 2 * count_matches(column) > column.values.len())
    };
    let list_columns = |pattern: &str| {
        let pattern = compile(pattern);
        Vec::from_iter((0..columns.len()).filter(|index| columns[*index].has_only_items(&pattern)))
    };
    let request = find_whole_values(r"^[A-Z]+ \S+ HTTP/");
    let local_time = find_whole_values(r"^\d\d/[A-Z][a-z]{2}/\d{4}:\d\d:\d\d:\d\d [+-]\d{4}$");
    let time = match (find_whole_values(r"^\d{10}\.\d{3}$"), local_time) {
        (Some(index), _) => (index, "msec"),
        (None, Some(index)) => (index, "time_local"),
        (None, None) => (find_whole_values(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d\d:\d\d$")?, "time_iso8601"),
    };
    let address = find_address_column(columns)?;
    // Any table can have a time, an address and a status.
    request.or(local_time).or(columns[address].get_labelled_field().map(|_| address))?;
    let (status, upstream_status) = select_statuses(columns, &list_columns(r"^(?:[1-5]\d\d|00\d)$"));
    status.or(upstream_status)?;
    let (request_time, upstream_time) = select_durations(columns, &list_columns(r"^\d{1,9}\.\d{3}$"));
    let variables = [
        (Some(time.0), time.1, VariableKind::Time),
        (request, "request", VariableKind::Text),
        (Some(address), "upstream_addr", VariableKind::List),
        (status, "status", VariableKind::NumberList),
        (upstream_status, "upstream_status", VariableKind::NumberList),
        (request_time, "request_time", VariableKind::NumberList),
        (upstream_time, "upstream_response_time", VariableKind::NumberList),
    ];
    Some(variables.into_iter().filter_map(|(index, name, kind)| Some((index?, (name, kind)))).collect())
}

/// Excludes a time of day and a URL, which also end in a colon and digits.
fn is_upstream_address(text: &str) -> bool {
    let has_one_host = !text.contains('/') && (text.starts_with('[') || text.matches(':').count() == 1);
    text.starts_with("unix:") || has_one_host && is_socket_address(text)
}

/// The client's address, the server's and the `Host` header can have the same shape as the upstream's.
fn find_address_column(columns: &[Column<'_>]) -> Option<usize> {
    let has_addresses = |index: &usize| {
        let column = &columns[*index];
        let is_address_or_name = |item: &str| is_upstream_address(item) || !item.contains(['/', ':', '(']);
        column.iter_items().any(is_upstream_address) && column.iter_items().all(is_address_or_name)
    };
    let mut candidates = Vec::from_iter((0..columns.len()).filter(has_addresses));
    let preferences: [&dyn Fn(usize) -> bool; 4] = [
        &|index| columns[index].get_labelled_field() == Some(Field::Host),
        &|index| columns[index].has_lists(),
        &|index| index > 0,
        &|index| !columns[index].is_constant(),
    ];
    for is_preferred in preferences {
        if candidates.iter().copied().any(is_preferred) {
            candidates.retain(|index| is_preferred(*index));
        }
    }
    if let [index] = candidates[..] { Some(index) } else { None }
}

/// The columns of `$status` and `$upstream_status`. A byte count can have three digits too, but differs from the status.
fn select_statuses(columns: &[Column<'_>], candidates: &[usize]) -> (Option<usize>, Option<usize>) {
    let find_labelled =
        |field| candidates.iter().copied().find(|index| columns[*index].get_labelled_field() == Some(field));
    let labelled_upstream = find_labelled(Field::UpstreamStatus);
    let is_single = |index: &usize| Some(*index) != labelled_upstream && !columns[*index].has_lists();
    let status = find_labelled(Field::Status).or(candidates.iter().copied().find(is_single));
    let agrees_with_status = |index: &usize| {
        let Some(status) = status else { return true };
        let rows = columns[status].values.iter().zip(&columns[*index].values);
        let agreements = rows.filter_map(|(status, list)| Some(split_list(list).last()?? == *status));
        *index != status && agreements.map(|agrees| if agrees { 1 } else { -1 }).sum::<i64>() > 0
    };
    (status, labelled_upstream.or(candidates.iter().copied().find(agrees_with_status)))
}

/// The columns of `$request_time` and `$upstream_response_time`. The times to connect and to receive the header have
/// the same shape, and are shorter.
fn select_durations(columns: &[Column<'_>], candidates: &[usize]) -> (Option<usize>, Option<usize>) {
    let find_labelled =
        |field| candidates.iter().copied().find(|index| columns[*index].get_labelled_field() == Some(field));
    let find_longest = |is_eligible: &dyn Fn(usize) -> bool| {
        let eligible = candidates.iter().copied().filter(|index| is_eligible(*index));
        eligible.max_by(|left, right| columns[*left].sum_items().total_cmp(&columns[*right].sum_items()))
    };
    let upstream_time = find_labelled(Field::UpstreamDuration).or(find_longest(&|index| columns[index].has_lists()));
    let min_total = upstream_time.map_or(0.0, |index| columns[index].sum_items());
    let is_total = |index: usize| {
        Some(index) != upstream_time && !columns[index].has_lists() && columns[index].sum_items() >= 0.99 * min_total
    };
    let request_time = find_labelled(Field::TotalDuration).or(find_longest(&is_total));
    if upstream_time.is_some() {
        return (request_time, upstream_time);
    }
    // With no retry in the sample, the two have nearly the same values, and a shorter column is neither.
    let total = request_time.map_or(0.0, |index| columns[index].sum_items());
    let is_similar = |index: usize| Some(index) != request_time && columns[index].sum_items() >= 0.5 * total;
    match (find_longest(&is_similar), request_time) {
        (Some(similar), Some(longest)) if columns[similar].sum_items() == total => {
            (Some(similar.min(longest)), Some(similar.max(longest)))
        }
        (similar, _) => (request_time, similar),
    }
}
