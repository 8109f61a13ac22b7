//! Asks the questions of `init` on a terminal, one line for each answer.

use stopsell_core::format::{format_list, quote_text};
use stopsell_core::parse::is_same_column_name;
use stopsell_core::units::parse_span;

use super::console::Console;
use super::init::{format_flag, format_flag_usage};
use crate::init::{InitOption, Question, Questions};

/// An option and its value.
pub type Answer = (InitOption, String);

/// Asks each question whose condition holds. Returns `None` at the end of the input.
pub fn ask_questions(console: &Console, questions: &Questions) -> Option<Vec<Answer>> {
    let prompter = Prompter { console, column_names: &questions.column_names };
    let mut answers: Vec<Answer> = Vec::new();
    for question in &questions.required {
        let is_answered = |option, value: &str| answers.iter().any(|answer| answer.0 == option && answer.1 == value);
        let meets_condition = (question.condition.as_ref())
            .is_none_or(|(option, values)| values.iter().any(|value| is_answered(*option, value)));
        // One alternative, such as having no latency, can resolve several questions.
        let is_resolved = matches!(question.alternative, Some((option, Some(value))) if is_answered(option, value));
        if meets_condition && !is_resolved {
            answers.extend(prompter.ask_question(question, false)?);
        }
    }
    for question in questions.optional.iter().filter(|question| !question.candidates.is_empty()) {
        answers.extend(prompter.ask_question(question, true)?);
    }
    Some(answers)
}

/// Asks for the `KEY=VALUE` that resolves the error in `message`. Returns `None` if the user gives none.
pub fn ask_for_setting(console: &Console, message: &str) -> Option<Answer> {
    console.write_stderr(format_args!("\n{message}"));
    loop {
        let line = console.read_line("Setting as KEY=VALUE, or Enter to quit").filter(|line| !line.is_empty())?;
        if line.contains('=') {
            return Some((InitOption::Set, line));
        }
    }
}

struct Prompter<'a> {
    console: &'a Console,
    column_names: &'a [String],
}

impl Prompter<'_> {
    fn ask_question(&self, question: &Question, is_optional: bool) -> Option<Vec<Answer>> {
        self.console.write_stderr(format_args!("\n{}", question.text));
        match question.options[..] {
            [option] => self.ask_for_values(question, option, is_optional),
            _ => self.ask_for_categories(question),
        }
    }

    /// Offers the candidates and the alternative as a numbered list.
    fn ask_for_values(&self, question: &Question, option: InitOption, is_optional: bool) -> Option<Vec<Answer>> {
        let candidates = question.candidates.iter().map(|candidate| (option, Some(candidate.as_str())));
        let choices: Vec<(InitOption, Option<&str>)> = candidates.chain(question.alternative).collect();
        for (number, choice) in (1..).zip(&choices) {
            let label = match *choice {
                (choice_option, Some(value)) if choice_option == option => value.to_owned(),
                (choice_option, Some(value)) => format!("{} {value}", format_flag(choice_option)),
                (choice_option, None) => format_flag_usage(choice_option),
            };
            self.console.write_stderr(format_args!("  {number}) {label}"));
        }
        let prompt = format!("{}{}", format_flag_usage(option), if is_optional { ", or Enter to skip" } else { "" });
        loop {
            let line = self.console.read_line(&prompt)?;
            if is_optional && line.is_empty() {
                return Some(Vec::new());
            }
            let takes_list = matches!(option, InitOption::Earns | InitOption::OutcomeValues(_));
            let items = if takes_list { line.split(',').map(str::trim).collect() } else { vec![line.as_str()] };
            let selections: Option<Vec<_>> =
                items.iter().map(|item| self.select_choice(item, option, &choices)).collect();
            match selections {
                Some(selections) => return selections.into_iter().map(|choice| self.complete_choice(choice)).collect(),
                None => self.console.write_stderr(format_args!("{} is not a valid answer.", quote_text(&line))),
            }
        }
    }

    /// Resolves `text` as the value of a choice, as the number of one, or as another valid value of `option`.
    fn select_choice<'a>(
        &'a self,
        text: &'a str,
        option: InitOption,
        choices: &[(InitOption, Option<&'a str>)],
    ) -> Option<(InitOption, Option<&'a str>)> {
        // A candidate of the form `COLUMN=VALUE` is also selected by its value.
        let is_selected = |value: &str| value == text || value.split_once('=').is_some_and(|(_, value)| value == text);
        let by_value = choices.iter().find(|(_, value)| value.is_some_and(is_selected));
        let by_number = text.parse::<usize>().ok().and_then(|number| choices.get(number.checked_sub(1)?));
        by_value.or(by_number).copied().or_else(|| {
            let value = match option {
                InitOption::Column(_) => self.column_names.iter().find(|name| is_same_column_name(name, text))?,
                InitOption::LatencyDefault => parse_span(text).ok().map(|_| text)?,
                _ => return None,
            };
            Some((option, Some(value)))
        })
    }

    fn complete_choice(&self, (option, value): (InitOption, Option<&str>)) -> Option<Answer> {
        let value = match value {
            Some(value) => value.to_owned(),
            None if option == InitOption::ProviderFromFileName => true.to_string(),
            None => self.console.read_line(&format_flag_usage(option))?,
        };
        Some((option, value))
    }

    /// Asks which of the question's options takes each candidate.
    fn ask_for_categories(&self, question: &Question) -> Option<Vec<Answer>> {
        let names = format_list(question.options.iter().map(|option| option.name()), "or");
        if question.candidates.len() > 1 {
            self.console.write_stderr("To give one answer for all remaining values, prefix it with `all`.");
        }
        let mut answers = Vec::new();
        let mut remaining = &question.candidates[..];
        while let Some(value) = remaining.first() {
            let line = self.console.read_line(&format!("{}: {names}", quote_text(value)))?.to_lowercase();
            let (prefix, count) = line.strip_prefix("all ").map_or((&*line, 1), |rest| (rest.trim(), remaining.len()));
            let option = question.options.iter().find(|option| !prefix.is_empty() && option.name().starts_with(prefix));
            if let Some(option) = option {
                answers.extend(remaining[..count].iter().map(|value| (*option, value.clone())));
                remaining = &remaining[count..];
            }
        }
        Some(answers)
    }
}
