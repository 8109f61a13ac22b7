//! Infers a scenario and starter rules from a log, as `stopsell init` does.
//!
//! A setting that cannot be inferred becomes a [`Question`], which the caller answers through [`InitOptions`].

pub(crate) mod codes;
mod column_names;
mod customers;
mod decisions;
mod http_status;
mod inference;
mod latency;
mod message_templates;
mod options;
mod outcomes;
mod presets;
mod question;
mod role_inference;
mod roles;
mod sample;
mod scan_counts;
mod scenario_files;
mod traffic;

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::diagnostic::{Diagnostic, Severity};
use stopsell_core::error::{Context, Error, INVALID_ARGUMENT, Result, bail};
use stopsell_core::format::{format_count_with_noun, format_truncated_list, quote_text, split_identifier};
use stopsell_log::files;
use stopsell_log::frame::Frame;
use stopsell_log::input::{LogInput, MISSING_HEADER};
use stopsell_log::progress::Progress;
use stopsell_log::source::{LogOrigin, LogSource};

use self::codes::{DRAFT_FILE_EXISTS, DRAFT_INSIDE_LOG, IDENTICAL_ROWS, MINOR_CURRENCY_UNIT};
use self::column_names::has_any_word;
use self::customers::CustomerStatistics;
use self::inference::{Inference, InferenceContext};
pub use self::options::{InitOption, InitOptions};
pub use self::outcomes::OutcomeCategory;
pub use self::question::{Question, Questions};
pub use self::roles::{InitRole, RoleAssignment};
use self::roles::{NO_COLUMN, RoleAssignments};
use self::sample::InputSample;
use self::scan_counts::count_identical_rows;
use self::traffic::TrafficStatistics;
use crate::checks;
use crate::input::read_checked_log;
use crate::report::page::{Page, PageTable};
use crate::report::summary::describe_log;
use crate::scenario::Scenario;

/// An inferred scenario with starter rules. `Display` gives a report of what was inferred.
#[derive(derive_more::Debug)]
#[non_exhaustive]
pub struct Draft {
    /// The column of each role, with the reason for the choice.
    pub columns: Vec<RoleAssignment>,
    /// The scenario's settings, without its rule sets.
    pub settings: Value,
    /// The path and content of each file to write, the scenario first.
    pub files: Vec<(PathBuf, String)>,
    /// Warnings and notes about the log.
    pub diagnostics: Vec<Diagnostic>,
    /// A question for each of the hotel, revenue and latency roles for which no column was found, and one for
    /// `fallback.accept` if it matters and cannot be estimated.
    pub optional_questions: Vec<Question>,
    #[debug(skip)]
    report: Page,
    log_paths: Vec<PathBuf>,
}

impl Draft {
    /// Infers a draft from files, directories or globs. `name` is the stem of the generated file names.
    ///
    /// If a required setting cannot be inferred, the error has the code `unanswered_questions`, and
    /// [`Questions::from_error`] returns the questions.
    pub fn from_files(
        log_paths: &[PathBuf],
        name: &str,
        options: &InitOptions,
        progress: &dyn Progress,
    ) -> Result<Self> {
        if log_paths.iter().any(|path| path == Path::new("-")) {
            bail!(INVALID_ARGUMENT, "a scenario needs the path of its log, so save standard input to a file first");
        }
        build_draft(LogOrigin::Paths(log_paths.to_vec()), log_paths, name, options, progress)
    }

    /// Like [`Self::from_files`], for a log in memory. The scenario refers to the log as `{name}.parquet`.
    pub fn from_frame(frame: Frame, name: &str, options: &InitOptions, progress: &dyn Progress) -> Result<Self> {
        build_draft(LogOrigin::Frame(frame), &[format!("{name}.parquet").into()], name, options, progress)
    }

    /// Writes [`Self::files`], relative to the working directory. Fails without writing if any of them exists.
    pub fn save(&self) -> Result<()> {
        self.files.iter().try_for_each(|(path, _)| check_path_absent(path))?;
        let contains_output = |log_path: &&PathBuf| {
            self.files.iter().any(|(path, _)| files::is_log_input(log_path, &files::resolve_path(path)))
        };
        if let Some(log_path) = self.log_paths.iter().find(contains_output) {
            bail!(
                DRAFT_INSIDE_LOG,
                "{}: the scenario would be written inside the log; run `init` from outside that directory",
                log_path.display()
            );
        }
        // The scenario is written last, so it never refers to a rule file that does not exist.
        for (path, text) in self.files.iter().rev() {
            path.parent().map_or(Ok(()), std::fs::create_dir_all).file_context(path)?;
            std::fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())).file_context(path)?;
        }
        Ok(())
    }

    /// Fails if the scenario file for `name` exists. Lets a caller fail before the log is read.
    pub(crate) fn check_name(name: &str) -> Result<()> {
        check_path_absent(&scenario_files::build_scenario_path(name))
    }

    /// The report, with `format_question` rendering each optional question.
    pub(crate) fn format_report(&self, format_question: impl Fn(&Question) -> String) -> String {
        let diagnostics = self.diagnostics.iter().map(Diagnostic::to_string);
        let questions =
            self.optional_questions.iter().map(|question| format!("Optional: {}", format_question(question)));
        let footer: String = diagnostics.chain(questions).map(|line| line + "\n").collect();
        format!("{}{}{footer}", self.report.to_text(), if footer.is_empty() { "" } else { "\n" })
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.format_report(Question::to_string))
    }
}

fn check_path_absent(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        bail!(
            DRAFT_FILE_EXISTS,
            "{} exists, and `init` overwrites nothing; remove it, or choose another name",
            path.display()
        );
    }
    Ok(())
}

fn build_draft(
    origin: LogOrigin,
    log_paths: &[PathBuf],
    name: &str,
    options: &InitOptions,
    progress: &dyn Progress,
) -> Result<Draft> {
    if options.config_overrides.get("rule_sets").is_some() {
        bail!(
            INVALID_ARGUMENT,
            "{}: `init` generates `rule_sets`; edit them in the scenario afterwards",
            InitOption::Set
        );
    }
    let source = parse_format_settings(options)?;
    let preset = presets::select_preset(&origin, options, &source.format_options)?;
    let (settings, inference) = match preset {
        Some(preset) => (presets::build_preset_config(log_paths, preset, options), Inference::default()),
        None => {
            let inference = infer_settings(&origin, &source, options, progress)?;
            (scenario_files::build_scenario_config(log_paths, &inference, options), inference)
        }
    };
    let Inference { roles, outcomes, mut questions, identical_row_count, .. } = inference;
    let mut scenario = Scenario::from_settings(&settings)?;
    scenario.source.origin = origin;
    let (log, summary) =
        read_checked_log(scenario.as_view(), progress).map_err(|error| add_other_errors(error, &scenario, progress))?;
    preset.map_or(Ok(()), |preset| presets::check_retries(preset, &log, options))?;
    let traffic = TrafficStatistics::from_log(&log, &summary)?;
    let customers = CustomerStatistics::from_log(&log, &scenario)?;
    questions.optional.extend(customers.build_accept_question());

    let mut report = Page::default().with_lines([describe_log(&summary)]);
    report = match preset {
        Some(preset) => {
            report.with_lines([format!("Read with the preset `{}`: each row is one attempt.", preset.name())])
        }
        None => report.with_table(None, build_role_table(&roles)),
    };
    if let Some(outcomes) = &outcomes {
        report = report.with_table(None, outcomes.build_table());
    }
    // One of a label's values is the missing value.
    let hotel_count =
        log.find_label_index(ColumnRole::Hotel.name()).ok().map(|label_index| log.labels[label_index].values.len() - 1);
    let mut statistics = traffic.format_summary_lines(&summary, hotel_count);
    statistics.extend((identical_row_count == Some(0)).then(|| "No row is repeated.".to_owned()));
    // The sessions of a proxy are requests, and not customers.
    statistics.extend(customers.format_summary_lines().filter(|_| preset.is_none()));
    let censoring_issue = checks::find_censoring_issue(&checks::compute_gap_statistics(scenario.as_view(), &log));
    let has_live_rule =
        censoring_issue.is_some() || !log.blocked_rows.is_empty() || log.has_decisions() && preset.is_none();
    let diagnostics = [
        censoring_issue.map(|issue| issue.diagnostic),
        identical_row_count.and_then(check_identical_rows),
        roles.get_column_name(InitRole::Revenue).and_then(check_revenue_unit),
    ];
    Ok(Draft {
        columns: roles.iter_assignments().cloned().collect(),
        files: scenario_files::render_files(name, &settings, &summary, &traffic, &customers, has_live_rule),
        diagnostics: summary.iter_warnings().chain(diagnostics.into_iter().flatten()).collect(),
        optional_questions: questions.optional,
        report: report.with_list("Log statistics", statistics),
        log_paths: log_paths.to_vec(),
        settings,
    })
}

/// Appends the log's further errors to its first, so that one more run can resolve them all.
fn add_other_errors(error: Error, scenario: &Scenario, progress: &dyn Progress) -> Error {
    let report = scenario.check(progress);
    let others =
        report.diagnostics().iter().filter(|other| other.severity == Severity::Error && other.code != error.code());
    let lines: String = others.map(|other| format!("\n{other}")).collect();
    if lines.is_empty() {
        return error;
    }
    Error::from_code(error.code(), format!("{error}{lines}")).with_default_kind(error.kind()).with_source(error)
}

/// The options that say how to decode the files, as a source with no columns.
fn parse_format_settings(options: &InitOptions) -> Result<LogSource> {
    // The scenario parser validates the file format settings. `path` and `outcome` are placeholders that it requires.
    let mut settings = json!({ "log": { "path": "log", "outcome": { "success": ["ok"] } } });
    for key in ["csv", "sheet", "pattern", "preset", "unmatched", "time"] {
        if let Some(setting) = options.get_log_override(key) {
            settings["log"][key] = setting.clone();
        }
    }
    Ok(Scenario::from_settings(&settings)?.source)
}

/// Fails with the open questions, if there are any.
fn infer_settings(
    origin: &LogOrigin,
    source: &LogSource,
    options: &InitOptions,
    progress: &dyn Progress,
) -> Result<Inference> {
    let expected_columns: Vec<String> =
        options.role_columns.iter().map(|(_, column)| column.clone()).filter(|column| column != NO_COLUMN).collect();
    let mut input = LogInput::open(origin, &source.format_options, &expected_columns)?;
    input.fills_missing_columns = true;
    if input.is_header_missing() {
        let first_row = format_truncated_list(&input.header);
        bail!(
            MISSING_HEADER,
            "the log has no header: its first row is {first_row}; list the column names with {}",
            InitOption::Header
        );
    }
    let sample = InputSample::from_input(&mut input, &source.time_format, progress)?;
    let mut context = InferenceContext::new(&input, &sample, progress);
    let inference = context.infer_settings(options)?;
    if !inference.questions.required.is_empty() {
        return Err(context.collect_questions(inference, origin.clone(), options).into_error());
    }
    let identical_row_count = Some(count_identical_rows(&input, options.provider_from_file_name, progress)?);
    Ok(Inference { identical_row_count, ..inference })
}

fn build_role_table(roles: &RoleAssignments) -> PageTable {
    let mut table = PageTable::new(["Role", "Column", "Reason"]);
    for RoleAssignment { role, column, reason } in roles.iter_assignments() {
        let column = column.as_deref().map_or(NO_COLUMN.to_owned(), quote_text);
        table.push_row([role.clone(), column, (*reason).to_owned()]);
    }
    table
}

fn check_identical_rows(row_count: usize) -> Option<Diagnostic> {
    (row_count > 0).then(|| {
        let rows = format_count_with_noun(row_count, "row");
        let message = format!("found {rows} identical to an earlier row; each counts, unless `log.id` is set");
        Diagnostic::note(IDENTICAL_ROWS, message)
    })
}

fn check_revenue_unit(revenue_column: &str) -> Option<Diagnostic> {
    has_any_word(&split_identifier(revenue_column), "cents minor micros pence").then(|| {
        let column = quote_text(revenue_column);
        let message = format!("amounts keep the unit of {column}, so give `economics.error_cost` in the same unit");
        Diagnostic::warning(MINOR_CURRENCY_UNIT, message)
    })
}

#[cfg(test)]
mod tests {
    use stopsell_log::progress::Silent;

    use super::*;

    /// Drafts a scenario for 200 rows, in which every tenth has the outcome `card_declined` and the others `ok`.
    fn draft_scenario(options: &InitOptions) -> Result<Draft> {
        let rows = (0..200).map(|index| {
            let outcome = if index % 10 == 0 { "card_declined" } else { "ok" };
            format!("2026-03-01T{:02}:{:02}:00Z,p{},{outcome},150\n", index / 60, index % 60, index % 3)
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("time,source,status,revenue_cents\n{}", rows.collect::<String>())).unwrap();
        Draft::from_files(&[file.path().to_owned()], "log", options, &Silent)
    }

    #[test]
    fn questions_have_codes_options_and_candidates() {
        let error = draft_scenario(&InitOptions::default()).unwrap_err();
        assert_eq!(error.code(), codes::UNANSWERED_QUESTIONS);
        let [provider, outcome] = &Questions::from_error(&error).unwrap().required[..] else { panic!("{error}") };
        assert_eq!(provider.code, codes::AMBIGUOUS_COLUMN_ROLE);
        assert_eq!(provider.options, [InitOption::Column(InitRole::Provider)]);
        assert_eq!(provider.candidates, ["source"]);
        assert_eq!(outcome.code, codes::UNCLASSIFIED_OUTCOME);
        assert_eq!(outcome.candidates, ["card_declined"]);
        assert!(!error.to_string().contains("--"), "{error}");
    }

    #[test]
    fn answered_questions_yield_a_draft_with_diagnostics() {
        let mut options = InitOptions::default();
        options.set_option("provider", "source").unwrap().set_option("error", "card_declined").unwrap();
        let draft = draft_scenario(&options).unwrap();
        let expected = json!({ "column": "status", "success": ["ok"], "error": ["card_declined"] });
        assert_eq!(draft.settings["log"]["outcome"], expected);
        assert_eq!(Vec::from_iter(draft.diagnostics.iter().map(|diagnostic| diagnostic.code)), [MINOR_CURRENCY_UNIT]);
    }
}
