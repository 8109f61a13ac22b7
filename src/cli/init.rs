//! The `init` command: its flags, and the rendering of the library's options as those flags.

use std::path::{Path, PathBuf};

use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::{Error, Result};
use stopsell_core::format::format_list;
use stopsell_log::checks::MIXED_CURRENCIES;
use stopsell_log::files;

use super::console::Console;
use super::init_prompt::{Answer, ask_for_setting, ask_questions};
use crate::init::codes::DRAFT_FILE_EXISTS;
use crate::init::{Draft, InitOption, InitOptions, InitRole, OutcomeCategory, Question, Questions};

#[derive(clap::Args)]
pub struct InitArgs {
    /// Log files, directories or globs
    #[arg(required = true)]
    log: Vec<PathBuf>,
    /// The stem of the generated file names [default: the log's name]
    #[arg(long)]
    name: Option<String>,
    /// The share of blocked customers who continue with another provider [default: estimated from parallel searches]
    #[arg(long, value_name = "SHARE")]
    accept: Option<String>,
    /// On a terminal, list the questions and exit instead of prompting for the answers
    #[arg(long)]
    no_input: bool,

    /// The start time of each transaction
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    time: Option<String>,
    /// The time of day, if --time holds only the date
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    time_of_day: Option<String>,
    /// The provider that served the call
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    provider: Option<String>,
    /// Each file holds one provider, and is named after it
    #[arg(long, conflicts_with = "provider", help_heading = "Columns")]
    provider_from_file_name: bool,
    /// The requested hotel or other item, or `none`
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    hotel: Option<String>,
    /// The status that distinguishes a success from an error
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    outcome: Option<String>,
    /// The amount earned, or `none`
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    revenue: Option<String>,
    /// The duration of the call, or `none`
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    latency: Option<String>,
    /// The end time of the call, instead of --latency
    #[arg(long, value_name = "COLUMN", conflicts_with = "latency", help_heading = "Columns")]
    end_time: Option<String>,
    /// The column that says whether a live rule blocked or sampled the call, or `none`
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    decision: Option<String>,
    /// The customer session id, or `none`
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    session: Option<String>,
    /// The id that the calls of one parallel search share, or `none`
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    search: Option<String>,
    /// The funnel stage, such as quote or booking, or `none`
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    stage: Option<String>,
    /// The rows whose amounts are revenue, or `all`
    #[arg(long, value_name = "COLUMN=VALUE", help_heading = "Columns")]
    earns: Vec<String>,
    /// The number of transactions in an aggregated row, or `none`
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    count: Option<String>,
    /// The number of errors in an aggregated row, instead of --outcome
    #[arg(long, value_name = "COLUMN", conflicts_with = "outcome", help_heading = "Columns")]
    error_count: Option<String>,
    /// The transaction id; rows with the same id count once
    #[arg(long, value_name = "COLUMN", help_heading = "Columns")]
    id: Option<String>,

    /// Outcomes that are successes; `null` is an empty cell
    #[arg(
        long,
        value_name = "VALUES",
        value_delimiter = ',',
        allow_negative_numbers = true,
        help_heading = "Outcomes"
    )]
    success: Vec<String>,
    /// Outcomes that are errors
    #[arg(
        long,
        value_name = "VALUES",
        value_delimiter = ',',
        allow_negative_numbers = true,
        help_heading = "Outcomes"
    )]
    error: Vec<String>,
    /// Outcomes to exclude from the replay
    #[arg(
        long,
        value_name = "VALUES",
        value_delimiter = ',',
        allow_negative_numbers = true,
        help_heading = "Outcomes"
    )]
    ignore: Vec<String>,

    /// A strftime pattern, or unix_s, unix_ms, unix_us or unix_ns
    #[arg(long, value_name = "FORMAT", help_heading = "Reading")]
    time_format: Option<String>,
    /// The time zone of times with no offset, such as Europe/Madrid [default: UTC]
    #[arg(long, help_heading = "Reading")]
    zone: Option<String>,
    /// The unit of the latency column: ns, us, ms, s, m or h
    #[arg(long, value_name = "UNIT", help_heading = "Reading")]
    latency_unit: Option<String>,
    /// The latency of a call whose latency cell is empty, such as the timeout
    #[arg(long, value_name = "DURATION", help_heading = "Reading")]
    latency_default: Option<String>,
    /// The currency of every amount in the revenue column
    #[arg(long, value_name = "CODE", help_heading = "Reading")]
    currency: Option<String>,
    /// Keep only the rows with this value
    #[arg(long, value_name = "COLUMN=VALUE", help_heading = "Reading")]
    only: Vec<String>,
    /// The names of the columns, for CSV with no header
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "Reading")]
    header: Vec<String>,
    /// The field separator, or `tab`
    #[arg(long, value_name = "CHARACTER", help_heading = "Reading")]
    separator: Option<String>,
    /// The decimal mark: . or ,
    #[arg(long, value_name = "MARK", help_heading = "Reading")]
    decimal: Option<String>,
    /// The text encoding, such as windows-1252
    #[arg(long, help_heading = "Reading")]
    encoding: Option<String>,
    /// The worksheet of an XLSX file
    #[arg(long, help_heading = "Reading")]
    sheet: Option<String>,
    /// The program that wrote the log: nginx, envoy, haproxy, alb, otlp or none [default: detected]
    #[arg(long, value_name = "NAME", help_heading = "Reading")]
    preset: Option<String>,
    /// The proxy's log format, in its own syntax [default: detected]
    #[arg(long, value_name = "FORMAT", requires = "preset", help_heading = "Reading")]
    log_format: Option<String>,
    /// Whether the proxy's retries are in its log: none, logged or hidden
    #[arg(long, value_name = "ANSWER", help_heading = "Reading")]
    retries: Option<String>,
    /// For a text log, a regular expression whose named groups are the columns
    #[arg(long, value_name = "REGEX", help_heading = "Reading")]
    pattern: Option<String>,
    /// Any other setting of the scenario, as in log.overlap=drop
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Reading")]
    set: Vec<String>,
}

impl InitArgs {
    fn to_options(&self) -> Result<InitOptions> {
        let values_by_option = [
            (InitOption::Column(InitRole::Time), self.time.as_slice()),
            (InitOption::Column(InitRole::TimeOfDay), self.time_of_day.as_slice()),
            (InitOption::Column(InitRole::Provider), self.provider.as_slice()),
            (InitOption::Column(InitRole::Hotel), self.hotel.as_slice()),
            (InitOption::Column(InitRole::Outcome), self.outcome.as_slice()),
            (InitOption::Column(InitRole::Revenue), self.revenue.as_slice()),
            (InitOption::Column(InitRole::Latency), self.latency.as_slice()),
            (InitOption::Column(InitRole::EndTime), self.end_time.as_slice()),
            (InitOption::Column(InitRole::Decision), self.decision.as_slice()),
            (InitOption::Column(InitRole::Session), self.session.as_slice()),
            (InitOption::Column(InitRole::Search), self.search.as_slice()),
            (InitOption::Column(InitRole::Stage), self.stage.as_slice()),
            (InitOption::Earns, self.earns.as_slice()),
            (InitOption::Column(InitRole::Count), self.count.as_slice()),
            (InitOption::Column(InitRole::ErrorCount), self.error_count.as_slice()),
            (InitOption::Column(InitRole::Id), self.id.as_slice()),
            (InitOption::OutcomeValues(OutcomeCategory::Success), self.success.as_slice()),
            (InitOption::OutcomeValues(OutcomeCategory::Error), self.error.as_slice()),
            (InitOption::OutcomeValues(OutcomeCategory::Ignore), self.ignore.as_slice()),
            (InitOption::TimeFormat, self.time_format.as_slice()),
            (InitOption::Zone, self.zone.as_slice()),
            (InitOption::LatencyUnit, self.latency_unit.as_slice()),
            (InitOption::LatencyDefault, self.latency_default.as_slice()),
            (InitOption::Currency, self.currency.as_slice()),
            (InitOption::Only, self.only.as_slice()),
            (InitOption::Header, self.header.as_slice()),
            (InitOption::Separator, self.separator.as_slice()),
            (InitOption::Decimal, self.decimal.as_slice()),
            (InitOption::Encoding, self.encoding.as_slice()),
            (InitOption::Sheet, self.sheet.as_slice()),
            (InitOption::Preset, self.preset.as_slice()),
            (InitOption::LogFormat, self.log_format.as_slice()),
            (InitOption::Retries, self.retries.as_slice()),
            (InitOption::Pattern, self.pattern.as_slice()),
            (InitOption::Accept, self.accept.as_slice()),
            (InitOption::Set, self.set.as_slice()),
        ];
        let mut options = InitOptions::default();
        options.set_value(InitOption::ProviderFromFileName, &self.provider_from_file_name.to_string())?;
        for (option, values) in values_by_option {
            for value in values {
                options.set_value(option, value)?;
            }
        }
        Ok(options)
    }

    /// `--name`, or else the log's file stem, or its directory's name for a glob or several paths.
    fn derive_scenario_name(&self) -> String {
        let has_literal_name =
            |path: &&Path| path.file_name().is_some_and(|name| !name.to_string_lossy().contains(['*', '?']));
        let first_path = files::resolve_path(&self.log[0]);
        let named_path = first_path.ancestors().skip(usize::from(self.log.len() > 1)).find(has_literal_name);
        let name = self.name.clone().unwrap_or_else(|| named_path.map_or("log".to_owned(), files::strip_extensions));
        name.replace(|character: char| !character.is_alphanumeric() && !"-_.".contains(character), "-")
    }

    fn write_draft(&self, console: &Console) -> Result<Draft> {
        let name = self.derive_scenario_name();
        Draft::check_name(&name)?;
        let mut options = self.to_options()?;
        loop {
            let error = match Draft::from_files(&self.log, &name, &options, console) {
                Ok(draft) => return draft.save().map(|()| draft),
                Err(error) if self.no_input || !console.is_interactive() => return Err(error),
                Err(error) => error,
            };
            let Some(answers) = ask_about_error(console, &error) else { return Err(error) };
            for (option, value) in answers {
                options.set_value(option, &value)?;
            }
        }
    }

    pub fn run_init(&self, console: &Console) -> Result<()> {
        let draft = self.write_draft(console).map_err(add_flags_to_error)?;
        let report = draft.format_report(format_question);
        let written_paths = format_list(draft.files.iter().map(|(path, _)| path.to_string_lossy()), "and");
        let scenario_path = draft.files[0].0.display();
        console.write_stdout(format!("{report}\nWrote {written_paths}.\nNext: stopsell run {scenario_path}\n"))
    }
}

/// Prompts for the options that resolve `error`. Returns `None` if no setting does, or if the user gives no answer.
fn ask_about_error(console: &Console, error: &Error) -> Option<Vec<Answer>> {
    match Questions::from_error(error) {
        Some(questions) => ask_questions(console, questions),
        None if error.to_string().contains("`log.") => {
            ask_for_setting(console, &error.diagnostic().to_string()).map(|answer| vec![answer])
        }
        None => None,
    }
}

pub fn format_flag(option: InitOption) -> String {
    format!("--{}", option.name().replace('_', "-"))
}

/// The flag with its placeholder as `--help` shows it, such as `--provider COLUMN`.
pub fn format_flag_usage(option: InitOption) -> String {
    let command = <InitArgs as clap::Args>::augment_args(clap::Command::new("init"));
    let argument = command.get_arguments().find(|argument| argument.get_id() == option.name());
    match argument.filter(|argument| argument.get_action().takes_values()).and_then(clap::Arg::get_value_names) {
        Some([placeholder, ..]) => format!("{} {placeholder}", format_flag(option)),
        _ => format_flag(option),
    }
}

fn format_question(question: &Question) -> String {
    let flags = match question.options[..] {
        [option] => format_flag_usage(option),
        _ => format!("each value to {}", format_list(question.options.iter().copied().map(format_flag), "or")),
    };
    let candidates = question.format_candidates().map(|list| format!(", one of {list}")).unwrap_or_default();
    let alternative = match question.alternative {
        Some((option, Some(value))) => format!("; or {} {value}", format_flag(option)),
        Some((option, None)) => format!("; or {}", format_flag_usage(option)),
        None => String::new(),
    };
    format!("{}{} Pass {flags}{candidates}{alternative}.", question.format_condition(format_flag), question.text)
}

/// Rewords a library error for the command line. The code and the kind are unchanged.
fn add_flags_to_error(error: Error) -> Error {
    let (message, diagnostics) = match Questions::from_error(&error) {
        Some(questions) => (questions.format_message(format_question), &questions.findings[..]),
        None => {
            let message = InitOption::iter_all()
                .fold(error.to_string(), |message, option| message.replace(&option.to_string(), &format_flag(option)));
            (message, std::slice::from_ref(error.diagnostic()))
        }
    };
    let hints = diagnostics.iter().flat_map(list_flag_hints);
    let message = hints.fold(message, |message, hint| format!("{message}\nhelp: {hint}"));
    Error::from_code(error.code(), message).with_default_kind(error.kind()).with_source(error)
}

/// The flags for the scenario settings that `diagnostic` names, since there is no scenario file to edit yet.
fn list_flag_hints(diagnostic: &Diagnostic) -> Vec<String> {
    let message = diagnostic.to_string();
    let names_setting = |key: &str| message.contains(&format!("`{key}"));
    let mut hints: Vec<String> = InitOption::iter_all()
        .filter_map(|option| Some((option, option.setting_key().filter(|key| names_setting(key))?)))
        .map(|(option, key)| format!("set `{key}` with {}", format_flag_usage(option)))
        .collect();
    if names_setting("log.latency.default") {
        hints.push("to read no latency, pass --latency none".to_owned());
    }
    if diagnostic.code == MIXED_CURRENCIES {
        hints.push("if the revenue is already converted, pass --currency CODE".to_owned());
    }
    if diagnostic.code == DRAFT_FILE_EXISTS {
        hints.push("set the name with --name NAME".to_owned());
    }
    if names_setting("log.") || names_setting("period") {
        hints.push("`init` takes any setting as --set KEY=VALUE, such as --set log.overlap=drop".to_owned());
    }
    hints
}

#[cfg(test)]
mod tests {
    use stopsell_core::error::INVALID_ARGUMENT;

    use super::*;

    #[test]
    fn every_option_has_a_flag() {
        let command = <InitArgs as clap::Args>::augment_args(clap::Command::new("init"));
        let flags: Vec<String> =
            command.get_arguments().filter_map(|argument| Some(format!("--{}", argument.get_long()?))).collect();
        assert!(InitOption::iter_all().all(|option| flags.contains(&format_flag(option))));
        assert_eq!(format_flag_usage(InitOption::Column(InitRole::EndTime)), "--end-time COLUMN");
        assert_eq!(format_flag_usage(InitOption::ProviderFromFileName), "--provider-from-file-name");
    }

    #[test]
    fn errors_name_flags_and_keep_their_code() {
        let message = format!("{}: set `log.time.format`", InitOption::LatencyUnit);
        let error = add_flags_to_error(Error::from_code(INVALID_ARGUMENT, message));
        assert_eq!(error.code(), INVALID_ARGUMENT);
        assert!(error.to_string().starts_with("--latency-unit: "), "{error}");
        assert!(error.to_string().contains("--time-format FORMAT"), "{error}");
    }
}
