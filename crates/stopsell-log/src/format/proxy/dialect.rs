//! What the presets differ in, and the lookup of their fields among a log's columns.

use regex::Captures;
use stopsell_core::config::codes::INVALID_SETTING;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::{format_choices, quote_text};

use super::record::{Field, ParseResult, Record};
use super::template::Template;
use crate::preset::PresetConfig;

pub struct Dialect {
    /// The space-separated names of each field, in order of preference. Messages use the first.
    pub fields: &'static [(Field, &'static str)],
    /// A log needs one field of each list.
    pub required_fields: &'static [&'static [Field]],
    /// The names of fields that together identify the program.
    pub signature: &'static [&'static str],
    /// Whether the attempts of a request are separate records, which share its [`Field::RequestId`].
    pub has_record_per_attempt: bool,
    /// `None` if the program writes no text log.
    pub syntax: Option<TextSyntax>,
    /// Adds the record's attempts to it. A request that the proxy answered itself has none.
    pub parse_record: fn(&mut Record<'_>) -> ParseResult<()>,
}

/// The language in which a program's log format is configured.
pub struct TextSyntax {
    /// A regular expression for one variable.
    pub variable_pattern: &'static str,
    /// The column name for a match of `variable_pattern`.
    pub name_variable: fn(&Captures<'_>) -> String,
    /// Converts a format as it is pasted from the configuration to its literal text and variables.
    pub normalize_format: fn(&str) -> String,
    /// The variables that can contain spaces even where they are not quoted.
    pub free_text_variables: &'static [&'static str],
    pub stock_formats: &'static [&'static str],
    /// Infers a custom format from the first lines of a log.
    pub infer_template: fn(&[&str]) -> Option<Template>,
    /// A regular expression that finds the program's own messages, such as a server's change of state.
    pub state_line_pattern: &'static str,
    /// What a log must have, for the message about a line that is not recognized.
    pub format_advice: &'static str,
}

/// Whether two names are equal without their case and punctuation, as `upstreamAddr` and `upstream.addr` are.
fn is_same_name(left: &str, right: &str) -> bool {
    fn fold_name(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
    }
    fold_name(left).eq(fold_name(right))
}

/// The number of parent keys that precede `name` in `column`. `None` if `column` does not end with `name`.
fn find_depth(column: &str, name: &str) -> Option<usize> {
    let suffix_starts = [0].into_iter().chain(column.match_indices('.').map(|(offset, _)| offset + 1));
    suffix_starts.map(|start| &column[start..]).position(|suffix| is_same_name(suffix, name))
}

impl Dialect {
    pub fn find_field(&self, name: &str) -> Option<Field> {
        let has_name = |names: &str| names.split(' ').any(|field_name| is_same_name(field_name, name));
        self.fields.iter().find(|(_, names)| has_name(names)).map(|(field, _)| *field)
    }

    pub fn get_field_name(&self, field: Field) -> &'static str {
        let names = self.fields.iter().find(|(listed, _)| *listed == field).map_or("", |(_, names)| names);
        names.split(' ').next().unwrap_or_default()
    }

    /// The column index of each field that `columns` has. A column serves the first field that it matches.
    pub fn find_columns(&self, config: &PresetConfig, columns: &[String]) -> Vec<(Field, usize)> {
        let mut found: Vec<(Field, usize)> = Vec::new();
        for (field, names) in self.fields {
            let stated_name = config.field_names.iter().find(|(name, _)| self.find_field(name) == Some(*field));
            let names = stated_name.map_or_else(|| names.split(' ').collect(), |(_, column)| vec![column.as_str()]);
            let is_stated_elsewhere =
                |column: &String| stated_name.is_none() && config.field_names.iter().any(|(_, name)| name == column);
            let unused_columns = columns.iter().enumerate().filter(|(index, column)| {
                found.iter().all(|(_, used_index)| used_index != index) && !is_stated_elsewhere(column)
            });
            let matches = unused_columns.flat_map(|(index, column)| {
                let ranked_names = names.iter().enumerate();
                ranked_names.filter_map(move |(rank, name)| Some((rank, find_depth(column, name)?, index)))
            });
            let best_match = matches.min();
            found.extend(best_match.map(|(.., index)| (*field, index)));
        }
        found
    }

    pub fn has_signature(&self, columns: &[String]) -> bool {
        self.signature.iter().all(|name| columns.iter().any(|column| find_depth(column, name).is_some()))
    }

    pub fn check_config(&self, config: &PresetConfig) -> Result<()> {
        let preset = config.preset.name();
        if config.log_format.is_some() && self.syntax.is_none() {
            bail!(INVALID_SETTING, "the preset `{preset}` reads JSON, so it takes no `log_format`");
        }
        if let Some((name, _)) = config.field_names.iter().find(|(name, _)| self.find_field(name).is_none()) {
            let valid_names = Vec::from_iter(self.fields.iter().map(|(field, _)| self.get_field_name(*field)));
            let choices = format_choices(name, &valid_names);
            bail!(INVALID_SETTING, "`fields`: {} is not a field of the preset `{preset}`; {choices}", quote_text(name));
        }
        Ok(())
    }
}
