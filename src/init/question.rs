//! The questions that `init` asks where it cannot infer a setting.

use std::error::Error as _;
use std::fmt;

use stopsell_core::diagnostic::{Code, Diagnostic};
use stopsell_core::error::Error;
use stopsell_core::format::{format_list, format_truncated_list, quote_text};

use super::codes::UNANSWERED_QUESTIONS;
use super::options::InitOption;

/// A setting that could not be inferred from the log. `Display` gives the question and the options that answer it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Question {
    /// The kind of question.
    pub code: Code,
    /// The question and its evidence. The text names no option.
    pub text: String,
    /// The options that take the answer. Only a question about outcome values has more than one.
    pub options: Vec<InitOption>,
    /// The plausible values for those options.
    pub candidates: Vec<String>,
    /// Another way to resolve the question: an option, with its value if only one value applies.
    pub alternative: Option<(InitOption, Option<&'static str>)>,
    /// If set, the question applies only if this option, which an earlier question asks for, gets one of these values.
    pub condition: Option<(InitOption, Vec<String>)>,
}

impl Question {
    pub(super) fn new(code: Code, text: String, option: InitOption, candidates: Vec<String>) -> Self {
        Self { code, text, options: vec![option], candidates, alternative: None, condition: None }
    }

    /// The prefix that states the condition, with `format_option` rendering its option. Empty if there is none.
    pub(crate) fn format_condition(&self, format_option: impl Fn(InitOption) -> String) -> String {
        self.condition.as_ref().map_or_else(String::new, |(option, values)| {
            let values = format_list(values.iter().map(|value| quote_text(value)), "or");
            format!("If {} is {values}: ", format_option(*option))
        })
    }

    /// The candidates as a list for display. `None` if there are none, or if `text` lists them with their row counts.
    pub(crate) fn format_candidates(&self) -> Option<String> {
        let takes_outcome_values = matches!(self.options[..], [InitOption::OutcomeValues(_), ..]);
        (!takes_outcome_values && !self.candidates.is_empty()).then(|| format_truncated_list(&self.candidates))
    }
}

impl fmt::Display for Question {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let option_names = format_list(self.options.iter().map(|option| quote_text(option.name())), "or");
        let condition = self.format_condition(|option| option.to_string());
        write!(formatter, "{condition}{} Set the option {option_names}", self.text)?;
        if let Some(candidates) = self.format_candidates() {
            write!(formatter, " to one of {candidates}")?;
        }
        match self.alternative {
            Some((option, Some(value))) => write!(formatter, "; or set `{}` to `{value}`.", option.name()),
            Some((option, None)) => write!(formatter, "; or set `{}`.", option.name()),
            None => formatter.write_str("."),
        }
    }
}

/// The questions of one call. This is the source of an error with the code `unanswered_questions`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Questions {
    /// The questions that must be answered before a scenario can be drafted.
    pub required: Vec<Question>,
    /// Questions about optional roles and settings, which stay unset without an answer.
    pub optional: Vec<Question>,
    /// The errors in the log that would stop the draft whatever the answers are.
    pub findings: Vec<Diagnostic>,
    /// All of the log's columns. A role can be given one that is not among its candidates.
    pub column_names: Vec<String>,
}

impl Questions {
    /// The questions of an error from [`Draft::from_files`](super::Draft::from_files) or
    /// [`Draft::from_frame`](super::Draft::from_frame), or `None` if the error has another cause.
    pub fn from_error(error: &Error) -> Option<&Self> {
        error.source()?.downcast_ref()
    }

    pub(super) fn into_error(self) -> Error {
        Error::from_code(UNANSWERED_QUESTIONS, self.to_string()).with_source(self)
    }

    /// The error message, with `format_question` rendering each question.
    pub(crate) fn format_message(&self, format_question: impl Fn(&Question) -> String) -> String {
        let mut message = "some settings could not be inferred, so nothing was written:".to_owned();
        for question in &self.required {
            message += &format!("\n- [{}] {}", question.code, format_question(question));
        }
        for finding in &self.findings {
            message += &format!("\n- [{}] {}", finding.code, finding.message);
        }
        for question in self.optional.iter().filter(|question| !question.candidates.is_empty()) {
            message += &format!("\nOptional: {}", format_question(question));
        }
        message
    }
}

impl fmt::Display for Questions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.format_message(Question::to_string))
    }
}

impl std::error::Error for Questions {}
