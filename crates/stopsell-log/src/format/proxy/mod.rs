//! Reads the log of a proxy as one row for each attempt, for `log.preset`.
//!
//! There are two steps. A [`FormatReader`] decodes the file into *records*, under the program's own field names: text
//! by a [template], and JSON or any other format by its usual reader. An [`AttemptReader`] then converts each record to
//! attempts. What differs between programs is a [`Dialect`], with one file for each.

mod alb;
mod attempt_reader;
mod dialect;
mod envoy;
mod haproxy;
mod nginx;
mod nginx_inference;
mod otlp;
mod record;
mod span_reader;
mod template;
#[cfg(test)]
mod tests;
mod text_reader;

use stopsell_core::declare_codes;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::{format_list, format_truncated_list, quote_text};

pub(crate) use self::attempt_reader::AttemptReader;
use self::attempt_reader::is_attempt_column;
use self::dialect::Dialect;
use self::record::Field;
use self::span_reader::SpanReader;
use self::text_reader::TextReader;
use super::FormatReader;
use super::line_reader::LineReader;
use crate::files::{self, InputFile};
use crate::preset::{Preset, PresetConfig};
use crate::source::{FormatOptions, LogOrigin, UnmatchedLinePolicy};

declare_codes! {
    /// The log lacks a field that its `log.preset` needs, such as nginx's `$upstream_addr`. Add it to the proxy's log
    /// format. If the log has it under another name, give that name in `log.fields`.
    pub MISSING_PROXY_FIELD = "missing_proxy_field";
}

/// The first files of a log may hold no request, as ALB's test file and an empty rotated file do.
const MAX_DETECTED_FILES: usize = 8;

fn get_dialect(preset: Preset) -> &'static Dialect {
    match preset {
        Preset::Nginx => &nginx::DIALECT,
        Preset::Envoy => &envoy::DIALECT,
        Preset::Haproxy => &haproxy::DIALECT,
        Preset::Alb => &alb::DIALECT,
        Preset::Otlp => &otlp::DIALECT,
    }
}

/// Rejects a `log_format` or a key of `fields` that the preset does not have.
pub fn check_config(config: &PresetConfig) -> Result<()> {
    get_dialect(config.preset).check_config(config)
}

pub(super) fn open_reader(
    file: &InputFile,
    options: &FormatOptions,
    config: &PresetConfig,
    expected_columns: &[String],
) -> Result<Box<dyn FormatReader>> {
    let dialect = get_dialect(config.preset);
    let mut record_columns = Vec::from_iter(expected_columns.iter().filter(|name| !is_attempt_column(name)).cloned());
    record_columns.extend(config.field_names.iter().map(|(_, column)| column.clone()));
    let open_text = || LineReader::open(file.open()?, options);
    let records: Box<dyn FormatReader> = match open_text() {
        Ok(text) if options.pattern.is_none() && config.preset == Preset::Otlp && SpanReader::is_otlp(&text) => {
            Box::new(SpanReader::open(text, open_text()?, options, &record_columns)?)
        }
        Ok(text) if options.pattern.is_none() && dialect.syntax.is_some() => {
            let text_reader = TextReader::new(text, dialect, config, options.unmatched);
            if text_reader.is_recognized() {
                Box::new(text_reader)
            } else {
                match open_table(file, options, config, record_columns) {
                    Ok(table) if dialect.find_columns(config, table.column_names()).len() > 1 => table,
                    // The text reader skips a file of state lines, and names the first line that is anything else.
                    _ => Box::new(text_reader),
                }
            }
        }
        _ => open_table(file, options, config, record_columns)?,
    };
    AttemptReader::wrap(records, options, config)
}

/// Opens a file that names its columns, such as JSON.
fn open_table(
    file: &InputFile,
    options: &FormatOptions,
    config: &PresetConfig,
    mut columns: Vec<String>,
) -> Result<Box<dyn FormatReader>> {
    // A container's output has the proxy's own messages between the JSON records.
    let unmatched = if options.pattern.is_some() { options.unmatched } else { UnmatchedLinePolicy::Skip };
    let options = FormatOptions { preset: None, unmatched, ..options.clone() };
    let table = super::open_reader(file, &options, &columns, &[])?;
    // With Envoy's `omit_empty_values`, the flags first occur at the first failure.
    let dialect = get_dialect(config.preset);
    let has_field = |field| dialect.find_columns(config, table.column_names()).iter().any(|found| found.0 == field);
    if config.preset == Preset::Envoy && has_field(Field::Host) && !has_field(Field::Flags) {
        columns.push(dialect.get_field_name(Field::Flags).to_owned());
        return super::open_reader(file, &options, &columns, &[]);
    }
    Ok(table)
}

/// The column index of each field that `columns` has.
fn find_required_columns(config: &PresetConfig, columns: &[String]) -> Result<Vec<(Field, usize)>> {
    let dialect = get_dialect(config.preset);
    let found = dialect.find_columns(config, columns);
    let has_field = |field: &Field| found.iter().any(|(found_field, _)| found_field == field);
    let missing = dialect.required_fields.iter().filter(|alternatives| !alternatives.iter().any(has_field));
    let missing_names = Vec::from_iter(missing.map(|alternatives| quote_text(dialect.get_field_name(alternatives[0]))));
    if !missing_names.is_empty() {
        bail!(
            MISSING_PROXY_FIELD,
            "the preset `{}` needs {}, and the log has {}; add what is missing to the log, or give its name in \
             `log.fields`",
            config.preset.name(),
            format_list(missing_names, "and"),
            format_truncated_list(columns)
        );
    }
    Ok(found)
}

/// Whether a log with these columns says how often each request was retried.
pub fn has_retry_count(config: &PresetConfig, columns: &[String]) -> bool {
    get_dialect(config.preset).find_columns(config, columns).iter().any(|(field, _)| *field == Field::RetryCount)
}

/// The preset whose format the log's first request has. Any error in a file is left for the reader to report.
pub fn detect_preset(origin: &LogOrigin, options: &FormatOptions) -> Result<Option<Preset>> {
    let LogOrigin::Paths(paths) = origin else { return Ok(None) };
    let files = files::find_input_files(paths)?;
    Ok(files.iter().take(MAX_DETECTED_FILES).find_map(|file| detect_file_preset(file, options)))
}

fn detect_file_preset(file: &InputFile, options: &FormatOptions) -> Option<Preset> {
    // The format of nginx is inferred, which is the weakest evidence.
    const PROXIES: [Preset; 4] = [Preset::Envoy, Preset::Haproxy, Preset::Alb, Preset::Nginx];
    let open_text = || LineReader::open(file.open().ok()?, options).ok();
    if SpanReader::is_otlp(&open_text()?) {
        return Some(Preset::Otlp);
    }
    let matches_text = |preset: &Preset| {
        let create_reader =
            |text| TextReader::new(text, get_dialect(*preset), &PresetConfig::new(*preset), options.unmatched);
        open_text().map(create_reader).is_some_and(|reader| reader.starts_with_request())
    };
    PROXIES.into_iter().find(matches_text).or_else(|| {
        let table = open_table(file, options, &PresetConfig::new(Preset::Nginx), Vec::new()).ok()?;
        PROXIES.into_iter().find(|preset| {
            get_dialect(*preset).has_signature(table.column_names())
                && find_required_columns(&PresetConfig::new(*preset), table.column_names()).is_ok()
        })
    })
}
