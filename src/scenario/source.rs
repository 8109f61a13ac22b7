//! The `log:` section.

use std::path::{Path, PathBuf};

use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::json;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::config::codes::{CONFLICTING_SETTINGS, MISSING_SETTING};
use stopsell_core::config::schema::{require_all_keys, require_any_key};
use stopsell_core::config::{ColumnName, ListedValue, OrColumn, OrderedMap, ValueOrMap};
use stopsell_core::error::{Result, ResultExt, bail};
use stopsell_core::filter::Filter;
use stopsell_core::parse::number::DecimalSeparator;
use stopsell_log::preset::Preset;
use stopsell_log::source::{
    CountColumns, FILE_NAME_COLUMN, FormatOptions, LatencySource, LetterCase, LogOrigin, LogSource, OutcomeConfig,
    OverlapPolicy, QuoteStyle, UnmatchedLinePolicy, VIRTUAL_OUTCOME_COLUMN, VIRTUAL_OUTCOME_ERROR,
    VIRTUAL_OUTCOME_SUCCESS,
};

use super::evaluation::RecordedBehindSpec;
use super::simulation::{SimulationSpec, build_simulated_source};
use super::source_columns::{
    ColumnSpec, CountSpec, DecisionSpec, LatencySpec, OutcomeSpec, ProviderSpec, RevenueSpec, TimeSpec,
    into_column_name,
};
use super::source_preset::apply_preset;
use super::source_values::{EncodingName, FixedLatency, FromFileName, LinePattern, Separator, SheetName};

/// It needs `path` with `preset`, or with `outcome`, `count.errors` or `count.successes`, or else `simulate`. The caller may supply the
/// path instead.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Log", transform = require_log_origin)]
pub struct LogSpec {
    /// Files, directories or globs, relative to this file. `-` is standard input.
    path: Option<Vec<String>>,
    /// A simulated log, instead of `path`.
    simulate: Option<SimulationSpec>,
    /// The proxy or tracer that wrote the log. It supplies the other keys, and each of them can be overridden.
    preset: Option<Preset>,
    /// With `preset`, the format of a text log in the proxy's own syntax. The default is to detect it.
    log_format: Option<String>,
    /// With `preset`, the log's names for the proxy's fields, as in `{ upstream_addr: backend }`.
    fields: Option<OrderedMap<String, ColumnName>>,
    /// When each transaction was made. The default is the column `time`.
    time: Option<OrColumn<TimeSpec>>,
    /// The provider that served the transaction. The default is the column `provider`.
    provider: Option<OrColumn<ProviderSpec>>,
    /// The item that was requested. The default is the column `hotel`, if there is one.
    hotel: Option<OrColumn<ColumnSpec>>,
    /// The revenue of the transaction. The default is the column `revenue`, if there is one.
    revenue: Option<OrColumn<RevenueSpec>>,
    /// The duration of the transaction: a column, or one duration for every row.
    latency: Option<ValueOrMap<FixedLatency, LatencySpec>>,
    /// The outcome column, and which of its values are successes and errors.
    outcome: Option<OutcomeSpec>,
    /// The column in which production records whether its live rule set blocked or sampled each call.
    decision: Option<OrColumn<DecisionSpec>>,
    /// The column to deduplicate by. Of the rows that share a value, the earliest is kept.
    id: Option<ColumnName>,
    /// One customer's visit: its quotes, its retries and the booking.
    session: Option<OrColumn<ColumnSpec>>,
    /// The id that the calls of one parallel search share. It is needed only if they start more than a second apart.
    /// With no `session`, it is the session too.
    search: Option<OrColumn<ColumnSpec>>,
    /// Values that stand for no id, no session and no hotel, such as `0`.
    missing: Option<Vec<ListedValue>>,
    /// How many transactions a row stands for. Its revenue is then their total.
    count: Option<ValueOrMap<ColumnName, CountSpec>>,
    /// What to do with names that differ only in letter case. The default is to reject the log.
    letter_case: Option<LetterCase>,
    /// What to do with the rows that two exports share. The default is to reject the log.
    overlap: Option<OverlapPolicy>,
    /// Only rows that match every column listed are read.
    only: Option<Filter>,
    /// Rows that match any column listed are excluded.
    except: Option<Filter>,
    /// The rule set that was live while the log was recorded, or `none`.
    pub recorded_behind: Option<ValueOrMap<String, RecordedBehindSpec>>,
    /// Columns that are known before the transaction, although some of their values always fail.
    pub known_before: Option<Vec<ColumnName>>,
    /// The dialect of a CSV file, where it cannot be detected.
    csv: Option<CsvSpec>,
    /// The worksheet of an XLSX file.
    sheet: Option<SheetName>,
    /// The dotted path of the array that holds the records, inside a JSON object. The default is to detect it.
    records: Option<ColumnName>,
    /// A regular expression for each line of a text log. Its named groups are the columns.
    pattern: Option<LinePattern>,
    /// What to do with a line that doesn't match `pattern`, or holds no complete JSON object.
    unmatched: Option<UnmatchedLinePolicy>,
}

fn require_log_origin(schema: &mut Schema) {
    schema.insert("not".to_owned(), require_all_keys(&["path", "simulate"]));
    schema.insert("anyOf".to_owned(), require_any_key(&["outcome", "preset", "simulate", "count"]));
    // A preset supplies the keys that these two require.
    let require_either = |keys: [&str; 2]| json!({ "anyOf": keys.map(|key| json!({ "required": [key] })) });
    let properties =
        json!({ "outcome": require_either(["success", "error"]), "latency": require_either(["column", "end"]) });
    schema.insert("if".to_owned(), require_all_keys(&["preset"]));
    schema.insert("else".to_owned(), json!({ "properties": properties }));
}

impl LogSpec {
    /// Paths are relative to `directory`.
    pub fn build(mut self, directory: &Path) -> Result<LogSource> {
        if self.preset.is_some() {
            self.outcome = Some(self.outcome.unwrap_or_default().with_preset_defaults());
            if let Some(ValueOrMap::Map(latency)) = &mut self.latency {
                latency.set_preset_defaults();
            }
        } else if self.log_format.is_some() || self.fields.is_some() {
            bail!(MISSING_SETTING, "`log_format` and `fields` need `preset`");
        }
        let has_latency = self.latency.is_some();
        let outcomes = self.outcome.map(OutcomeSpec::build).transpose().with_path("outcome")?;
        let count = self.count.map(CountSpec::build).transpose().with_path("count")?;
        let outcomes = match (outcomes, &count) {
            (None, Some(CountColumns { partial: Some(_), .. })) => Some(build_aggregated_outcomes()),
            (Some(_), Some(CountColumns { partial: Some(_), .. })) => {
                bail!(
                    CONFLICTING_SETTINGS,
                    "`count.errors` and `count.successes` give the outcomes, so remove `outcome`"
                )
            }
            (outcomes, _) => outcomes,
        };
        if count.is_some() && (self.id.is_some() || self.session.is_some() || self.search.is_some()) {
            bail!(
                CONFLICTING_SETTINGS,
                "with `count`, a row stands for many transactions, so it has no `id`, `session` or `search`"
            );
        }
        let mut source = match (self.path.unwrap_or_default(), self.simulate) {
            // `paths` may be empty, since the caller can supply the log.
            (paths, None) => {
                let resolve_path = |path: &String| if path == "-" { PathBuf::from(path) } else { directory.join(path) };
                let Some(outcomes) = outcomes else { bail!(MISSING_SETTING, "`outcome` is missing here") };
                LogSource::new(LogOrigin::Paths(paths.iter().map(resolve_path).collect()), outcomes)
            }
            (paths, Some(simulation)) if paths.is_empty() => {
                build_simulated_source(simulation.build().with_path("simulate")?, outcomes)
            }
            _ => bail!(CONFLICTING_SETTINGS, "`log` takes either `path` or `simulate`, and not both"),
        };
        if let Some(OrColumn(time)) = self.time {
            source.time = into_column_name(time.column).unwrap_or(source.time);
            source.time_of_day = into_column_name(time.time_of_day);
            source.time_format = time.format.unwrap_or_default();
            source.zone = time.zone.map(|zone| zone.0);
        }
        if let Some(OrColumn(provider)) = self.provider {
            let file_name = provider.from.map(|FromFileName| FILE_NAME_COLUMN.to_owned());
            source.provider = file_name.or(into_column_name(provider.column)).unwrap_or(source.provider);
        }
        if let Some(OrColumn(revenue)) = self.revenue {
            source.revenue_config = revenue.build_revenue_config().with_path("revenue")?;
            source.revenue = into_column_name(revenue.column).or(Some("revenue".to_owned()));
            source.currency = revenue.currency;
        }
        source.latency = match self.latency {
            Some(ValueOrMap::Value(FixedLatency(latency))) => LatencySource::Fixed(latency),
            Some(ValueOrMap::Map(column)) => column.build().with_path("latency")?,
            None => source.latency,
        };
        source.format_options = self.csv.unwrap_or_default().build();
        source.format_options.sheet = self.sheet.map(|sheet| sheet.0);
        source.format_options.records = into_column_name(self.records);
        source.hotel = self.hotel.and_then(|OrColumn(hotel)| into_column_name(hotel.column));
        source.format_options.pattern = self.pattern.map(|pattern| pattern.0);
        source.format_options.unmatched = self.unmatched.unwrap_or_default();
        source.decision = self.decision.map(|OrColumn(decision)| decision.build()).transpose().with_path("decision")?;
        source.id = into_column_name(self.id);
        source.session = self
            .session
            .map(|OrColumn(session)| into_column_name(session.column).unwrap_or(ColumnRole::Session.name().to_owned()))
            .or(source.session);
        source.search =
            self.search.map(|OrColumn(search)| into_column_name(search.column).unwrap_or("search".to_owned()));
        source.missing_values = self.missing.as_deref().map(ListedValue::to_strings).unwrap_or_default();
        source.count = count;
        source.letter_case = self.letter_case;
        source.overlap = self.overlap;
        source.only = self.only.unwrap_or_default();
        source.except = self.except.unwrap_or_default();
        if let Some(preset) = self.preset {
            apply_preset(&mut source, preset, self.log_format, self.fields, has_latency)?;
        }
        source.session = source.session.or(source.search.clone());
        Ok(source)
    }
}

/// The outcomes of the virtual column that the reader derives from `count.errors` or `count.successes`.
fn build_aggregated_outcomes() -> OutcomeConfig {
    OutcomeConfig {
        column: VIRTUAL_OUTCOME_COLUMN.to_owned(),
        success: Some(vec![VIRTUAL_OUTCOME_SUCCESS.to_owned()]),
        error: Some(vec![VIRTUAL_OUTCOME_ERROR.to_owned()]),
        ..OutcomeConfig::default()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Csv")]
struct CsvSpec {
    /// The character between cells, or `tab`.
    separator: Option<Separator>,
    /// How a quote inside a cell is written. The default is to detect it from the file.
    quotes: Option<QuoteStyle>,
    /// The names of the columns, for a file with no header.
    header: Option<Vec<String>>,
    /// The decimal mark.
    decimal: Option<DecimalSeparator>,
    /// The text encoding, such as `windows-1252`.
    encoding: Option<EncodingName>,
}

impl CsvSpec {
    fn build(self) -> FormatOptions {
        FormatOptions {
            separator: self.separator.map(|separator| separator.0),
            quotes: self.quotes,
            header: self.header,
            decimal_mark: self.decimal,
            encoding: self.encoding.map(|encoding| encoding.0),
            ..FormatOptions::default()
        }
    }
}
