//! The settings of a log: where it is, and what its columns mean.

use std::path::PathBuf;

use encoding_rs::Encoding;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::filter::Filter;
use stopsell_core::keyword;
pub use stopsell_core::normalization::LetterCase;
use stopsell_core::normalization::Normalization;
use stopsell_core::parse::is_same_column_name;
use stopsell_core::parse::number::DecimalSeparator;
use stopsell_core::parse::time::{TimeFormat, Zone};
use stopsell_core::parse::value::OutcomeClasses;
use stopsell_core::units::Span;

use crate::checks::CheckPolicy;
use crate::frame::Frame;
use crate::preset::PresetConfig;
use crate::simulate::Simulation;

/// The `log:` section of a scenario.
#[derive(Debug, Clone)]
pub struct LogSource {
    pub origin: LogOrigin,
    pub format_options: FormatOptions,
    pub time: String,
    /// The column with the time of day, if `time` has only the date.
    pub time_of_day: Option<String>,
    pub time_format: TimeFormat,
    pub zone: Option<Zone>,
    pub provider: String,
    /// `None` selects a column named `hotel`, if there is one. The same applies to `revenue`.
    pub hotel: Option<String>,
    pub revenue: Option<String>,
    /// The currency of the revenue column after any conversion, if the scenario declares it.
    pub currency: Option<String>,
    pub revenue_config: RevenueConfig,
    pub latency: LatencySource,
    pub outcome: OutcomeConfig,
    pub decision: Option<DecisionConfig>,
    pub id: Option<String>,
    pub only: Filter,
    pub except: Filter,
    pub session: Option<String>,
    /// The column whose values group the calls of one parallel search.
    pub search: Option<String>,
    /// The values that mean no id, no session, no search or no hotel.
    pub missing_values: Vec<String>,
    pub count: Option<CountColumns>,
    /// `None` leaves values that differ only in case to the data checks. The same applies to `overlap`.
    pub letter_case: Option<LetterCase>,
    pub overlap: Option<OverlapPolicy>,
    /// The scenario's `checks:` section.
    pub check_policy: CheckPolicy,
}

/// How the reader treats invalid rows and suspicious data.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ReadMode {
    /// An invalid row or a failed data check is an error. For backtests.
    #[default]
    Strict,
    /// Invalid rows are skipped and reported, and most data checks are off. For the blocklist job, which is unattended.
    Lenient,
}

pub(crate) const DEFAULT_REVENUE_COLUMN: &str = "revenue";
/// A virtual column that holds the name of each row's file.
pub const FILE_NAME_COLUMN: &str = "(file name)";
/// A virtual outcome column, for a log whose rows count both successes and errors.
pub const VIRTUAL_OUTCOME_COLUMN: &str = "(outcome)";
pub const VIRTUAL_OUTCOME_SUCCESS: &str = "success";
pub const VIRTUAL_OUTCOME_ERROR: &str = "error";

/// How the amounts of the revenue column are interpreted.
#[derive(Debug, Clone, Default)]
pub struct RevenueConfig {
    /// The rows that earn revenue. The amounts of other rows are only prices.
    pub only: Filter,
    pub exchange_rates: Option<ExchangeRates>,
    /// The largest valid amount, in millionths. `None` checks for sentinel values.
    pub max_amount: Option<i64>,
    /// `None` evaluates both policies.
    pub refunds: Option<RefundPolicy>,
}

/// The factors that convert amounts to one currency.
#[derive(Debug, Clone)]
pub enum ExchangeRates {
    /// A rate for each currency. Without `column`, the currency column is detected by its name.
    ByCurrency { column: Option<String>, rates: Vec<(String, f64)> },
    /// The column that holds each row's rate.
    ByRow(String),
}

/// How a negative amount affects revenue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefundPolicy {
    /// The amount counts as 0.
    Ignore,
    /// The amount lowers revenue, so blocking its row is a gain.
    Subtract,
}

/// The columns that hold the number of transactions in each row.
#[derive(Debug, Clone)]
pub struct CountColumns {
    pub total: String,
    /// For a log with no outcome column. The rest of the total has the opposite outcome.
    pub partial: Option<PartialCountColumn>,
    /// Whether the scenario sets `cumulative: false`, which turns off the check for running totals.
    pub is_declared_non_cumulative: bool,
}

/// The column that counts a row's transactions with one outcome.
#[derive(Debug, Clone)]
pub enum PartialCountColumn {
    Errors(String),
    Successes(String),
}

impl PartialCountColumn {
    pub fn name(&self) -> &String {
        let (Self::Errors(name) | Self::Successes(name)) = self;
        name
    }
}

/// How the rows that two exports share are counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OverlapPolicy {
    /// Count each once.
    Drop,
    /// Keep both copies, as different transactions.
    Keep,
}

/// The class of an outcome that is not listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UnlistedOutcomePolicy {
    Success,
    Error,
    Ignore,
}

/// How a line of text that is not a row is treated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum UnmatchedLinePolicy {
    /// Fail with an error that has the line number.
    #[default]
    Reject,
    /// Skip the line, and report the count.
    Skip,
}

#[derive(Debug, Clone)]
pub enum LogOrigin {
    /// Files, directories and globs. `-` is standard input.
    Paths(Vec<PathBuf>),
    Simulated(Simulation),
    Frame(Frame),
}

/// The settings for decoding files. A `None` is detected from the file.
#[derive(Debug, Clone, Default)]
pub struct FormatOptions {
    pub separator: Option<u8>,
    pub quotes: Option<QuoteStyle>,
    pub header: Option<Vec<String>>,
    pub decimal_mark: Option<DecimalSeparator>,
    pub encoding: Option<&'static Encoding>,
    pub sheet: Option<String>,
    /// The dotted path of the array of records, in JSON whose top-level objects are not the records.
    pub records: Option<String>,
    /// For a text log. The named groups are the columns.
    pub pattern: Option<regex::Regex>,
    /// For the log of a proxy, whose entries become one row for each attempt.
    pub preset: Option<PresetConfig>,
    pub unmatched: UnmatchedLinePolicy,
    /// Whether a malformed row is skipped and reported, and an empty log accepted. [`ReadMode::Lenient`] sets it.
    pub skips_bad_rows: bool,
}

/// How a CSV file escapes a quote inside a cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QuoteStyle {
    /// Doubled, inside a quoted cell, as in RFC 4180.
    Doubled,
    /// With a backslash, which may also escape a separator or a line break.
    Backslash,
    /// Not at all, because cells are never quoted.
    None,
}

#[derive(Debug, Clone)]
pub enum LatencySource {
    Fixed(Span),
    Column { name: String, format: LatencyFormat, default: Option<Span> },
}

/// The format of the cells of a latency column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LatencyFormat {
    /// Numbers, in a unit of this many microseconds.
    Unit(Span),
    Nanoseconds,
    /// Durations that include their unit, such as `00:00:01.5`.
    Interval,
    /// The times at which the transactions ended.
    EndTime,
}

impl LatencySource {
    pub fn get_column_name(&self) -> Option<&String> {
        if let Self::Column { name, .. } = self { Some(name) } else { None }
    }
}

#[derive(Debug, Clone, Default)]
pub struct OutcomeConfig {
    pub column: String,
    pub success: Option<Vec<String>>,
    pub error: Option<Vec<String>>,
    pub ignore: Vec<String>,
    pub classes: OutcomeClasses,
    pub otherwise: Option<UnlistedOutcomePolicy>,
}

impl OutcomeConfig {
    /// The values under `success`, `error` and `ignore`, in that order.
    pub(crate) fn iter_listed_values(&self) -> impl Iterator<Item = &String> {
        self.success.iter().chain(&self.error).flatten().chain(&self.ignore)
    }
}

/// The column in which production records what its live rule set did with each call. Any value that is not listed is
/// a call that no rule blocked.
#[derive(Debug, Clone)]
pub struct DecisionConfig {
    pub column: String,
    /// The values of the calls that were not made.
    pub blocked: Vec<String>,
    /// The values of the calls that were made only because of `let_through`.
    pub sampled: Vec<String>,
}

/// The columns that rules, gates and breakdowns require, in addition to those of the [`LogSource`].
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct RequiredColumns {
    pub labels: Vec<String>,
    pub scores: Vec<String>,
}

impl LogSource {
    /// A source with every column under its default name.
    pub fn new(origin: LogOrigin, outcome: OutcomeConfig) -> Self {
        Self {
            origin,
            format_options: FormatOptions::default(),
            time: "time".to_owned(),
            time_of_day: None,
            time_format: TimeFormat::Auto,
            zone: None,
            provider: ColumnRole::Provider.name().to_owned(),
            hotel: None,
            revenue: None,
            currency: None,
            latency: LatencySource::Fixed(0),
            outcome,
            decision: None,
            id: None,
            only: Filter::default(),
            except: Filter::default(),
            revenue_config: RevenueConfig::default(),
            session: None,
            search: None,
            missing_values: Vec::new(),
            count: None,
            letter_case: None,
            overlap: None,
            check_policy: CheckPolicy::default(),
        }
    }

    /// The log's name for a column that a setting may call `provider`, `hotel` or `outcome`.
    pub fn resolve_column_name<'a>(&'a self, name: &'a str) -> &'a str {
        // A name with surrounding whitespace is a column of the log, not a role.
        match ColumnRole::from_name(name).filter(|_| name.trim() == name) {
            Some(ColumnRole::Provider) => &self.provider,
            Some(ColumnRole::Hotel) => self.hotel.as_deref().unwrap_or(name),
            Some(ColumnRole::Outcome) => &self.outcome.column,
            Some(ColumnRole::Session) | None => name,
        }
    }

    /// The settings that a service must apply to a call's cells, as far as they are known without reading the log.
    pub fn to_normalization(&self) -> Normalization {
        let mut normalization = Normalization::default();
        normalization.letter_case = self.letter_case.unwrap_or_default();
        normalization.missing.clone_from(&self.missing_values);
        normalization.roles.provider.clone_from(&self.provider);
        normalization.roles.hotel = Some(self.resolve_column_name(ColumnRole::Hotel.name()).to_owned());
        normalization.roles.outcome.clone_from(&self.outcome.column);
        normalization.roles.session.clone_from(&self.session);
        normalization
    }

    /// What `column` holds, if that is only known after the transaction: `outcome`, `latency` or `revenue`.
    pub fn find_post_outcome_role(&self, column: &str) -> Option<&'static str> {
        let latency = self.latency.get_column_name().map(String::as_str);
        let revenue = self.revenue.as_deref().unwrap_or(DEFAULT_REVENUE_COLUMN);
        [
            (ColumnRole::Outcome.name(), Some(self.outcome.column.as_str())),
            ("latency", latency),
            ("revenue", Some(revenue)),
        ]
        .into_iter()
        .find(|(_, name)| name.is_some_and(|name| is_same_column_name(name, self.resolve_column_name(column))))
        .map(|(role, _)| role)
    }

    /// A short name for headings, without directories.
    pub fn format_title(&self) -> String {
        let get_file_name = |path: &PathBuf| match path.file_name() {
            Some(name) if name == "-" => "standard input".to_owned(),
            name => name.unwrap_or(path.as_os_str()).to_string_lossy().into_owned(),
        };
        match &self.origin {
            LogOrigin::Simulated(simulation) => format!("hotel log, seed {}", simulation.seed),
            LogOrigin::Frame(_) => "the frame".to_owned(),
            LogOrigin::Paths(paths) if paths.len() > 3 => {
                format!("{} and {} more", get_file_name(&paths[0]), paths.len() - 1)
            }
            LogOrigin::Paths(paths) => paths.iter().map(get_file_name).collect::<Vec<_>>().join(", "),
        }
    }
}

keyword!(
    QuoteStyle,
    "a quote style",
    [("doubled", Self::Doubled), ("backslash", Self::Backslash), ("none", Self::None)]
);
keyword!(RefundPolicy, "a refund policy", [("ignore", Self::Ignore), ("subtract", Self::Subtract)]);
keyword!(OverlapPolicy, "an overlap policy", [("drop", Self::Drop), ("keep", Self::Keep)]);
keyword!(
    UnlistedOutcomePolicy,
    "an outcome class",
    [("success", Self::Success), ("error", Self::Error), ("ignore", Self::Ignore)]
);
keyword!(UnmatchedLinePolicy, "a policy for unmatched lines", [("refuse", Self::Reject), ("skip", Self::Skip)]);
