//! Infers the settings of a log, and collects every open question in one round.
//!
//! An answer can raise a further question: the choice of an outcome column determines which values need a category. So
//! the inference is repeated for each candidate answer, and its new questions are listed with that condition.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use stopsell_core::diagnostic::{Diagnostic, Severity};
use stopsell_core::error::Result;
use stopsell_core::lock::lock_ignoring_poison;
use stopsell_log::input::LogInput;
use stopsell_log::progress::Progress;
use stopsell_log::reader::read_log;
use stopsell_log::source::{FILE_NAME_COLUMN, LogOrigin, ReadMode, RequiredColumns};

use super::decisions::DecisionColumn;
use super::latency::build_latency_section;
use super::options::{InitOption, InitOptions};
use super::outcomes::OutcomeClassification;
use super::question::{Question, Questions};
use super::roles::{InitRole, NO_COLUMN, RoleAssignments};
use super::sample::InputSample;
use super::scan_counts::OutcomeCounts;
use super::scenario_files::build_scenario_config;
use crate::scenario::Scenario;

/// Each candidate can cost a scan of the log, so only this many for each question are examined for further questions.
const MAX_EXAMINED_CANDIDATES: usize = 10;

/// What the log and the options determine. It is complete if no question is required.
#[derive(Default)]
pub struct Inference {
    pub roles: RoleAssignments,
    pub outcomes: Option<OutcomeClassification>,
    pub decision_section: Option<Value>,
    pub latency_section: Option<Value>,
    pub questions: Questions,
    /// It is counted only once the inference is complete.
    pub identical_row_count: Option<usize>,
}

pub struct InferenceContext<'a> {
    input: &'a LogInput,
    sample: &'a InputSample,
    progress: &'a dyn Progress,
    /// By the outcome, decision and latency columns.
    counts_cache: BTreeMap<[Option<String>; 3], OutcomeCounts>,
}

impl<'a> InferenceContext<'a> {
    pub fn new(input: &'a LogInput, sample: &'a InputSample, progress: &'a dyn Progress) -> Self {
        Self { input, sample, progress, counts_cache: BTreeMap::new() }
    }

    pub fn infer_settings(&mut self, options: &InitOptions) -> Result<Inference> {
        let mut questions = Questions::default();
        let roles = RoleAssignments::assign_roles(self.sample, options, &mut questions)?;
        let outcome_column = roles.get_column_name(InitRole::Outcome);
        let decision_name = roles.get_column_name(InitRole::Decision);
        let decision_column = decision_name.map(|name| DecisionColumn::new(name, options));
        let latency_column = roles.get_column_name(InitRole::Latency).or(roles.get_column_name(InitRole::EndTime));
        let cache_key = [outcome_column, decision_name, latency_column].map(|name| name.map(str::to_owned));
        let counts = match self.counts_cache.entry(cache_key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(OutcomeCounts::from_input(
                self.input,
                outcome_column,
                decision_column.as_ref(),
                latency_column,
                self.progress,
            )?),
        };
        let outcomes = outcome_column
            .map(|column| OutcomeClassification::classify(column, counts, &options.outcome_values, &mut questions))
            .transpose()?;
        let decision_section = decision_column.map(|column| column.build_section(&counts.decision_values));
        let latency_section =
            build_latency_section(&roles, self.sample, counts, outcomes.as_ref(), options, &mut questions);
        Ok(Inference { roles, outcomes, decision_section, latency_section, questions, identical_row_count: None })
    }

    /// The questions of `inference`, those that their answers would raise, and the findings of the data checks.
    pub fn collect_questions(&mut self, inference: Inference, origin: LogOrigin, options: &InitOptions) -> Questions {
        let findings = self.check_partial_settings(&inference, origin, options);
        let Questions { required: initial_questions, optional, .. } = inference.questions;
        let mut required = Vec::new();
        for question in &initial_questions {
            required.push(question.clone());
            required.extend(self.list_follow_up_questions(question, &initial_questions, options));
        }
        let column_names = self.sample.0.iter().map(|column| column.name.clone()).collect();
        Questions { required, optional, findings, column_names }
    }

    fn list_follow_up_questions(
        &mut self,
        question: &Question,
        initial_questions: &[Question],
        options: &InitOptions,
    ) -> Vec<Question> {
        let [option @ InitOption::Column(_)] = question.options[..] else { return Vec::new() };
        let no_column = (question.alternative == Some((option, Some(NO_COLUMN)))).then_some(NO_COLUMN);
        let mut follow_ups: Vec<Question> = Vec::new();
        for answer in question.candidates.iter().take(MAX_EXAMINED_CANDIDATES).map(String::as_str).chain(no_column) {
            let inference = options.clone().set_value(option, answer).and_then(|options| self.infer_settings(options));
            // An answer that conflicts with the other options raises no question. Its error is reported if it is given.
            let Ok(inference) = inference else { continue };
            for follow_up in inference.questions.required {
                if initial_questions.iter().any(|initial| initial.options == follow_up.options) {
                    continue;
                }
                match follow_ups.iter_mut().find(|listed| listed.text == follow_up.text) {
                    Some(Question { condition: Some((_, answers)), .. }) => answers.push(answer.to_owned()),
                    _ => follow_ups.push(Question { condition: Some((option, vec![answer.to_owned()])), ..follow_up }),
                }
            }
        }
        follow_ups
    }

    /// Reads the log with the settings that are known, so that no finding depends on an answer.
    fn check_partial_settings(
        &self,
        inference: &Inference,
        origin: LogOrigin,
        options: &InitOptions,
    ) -> Vec<Diagnostic> {
        let Inference { roles, questions, .. } = inference;
        if roles.get_column_name(InitRole::Time).is_none() {
            return Vec::new();
        }
        let mut settings = build_scenario_config(&[PathBuf::from("log")], inference, options);
        let log = &mut settings["log"];
        if roles.get_column_name(InitRole::Provider).is_none() {
            log["provider"] = json!({ "from": "file_name" });
        }
        if log["outcome"].get("success").or(log["outcome"].get("error")).is_some() {
            log["outcome"]["otherwise"] = "ignore".into();
        } else if roles.get_column_name(InitRole::ErrorCount).is_none() {
            log["outcome"] = json!({ "column": FILE_NAME_COLUMN, "success": ["*"] });
        }
        let is_asked = |option| questions.required.iter().any(|question| question.options == [option]);
        if is_asked(InitOption::LatencyUnit) || is_asked(InitOption::LatencyDefault) {
            log["latency"] = "0s".into();
        }
        let Ok(mut scenario) = Scenario::from_settings(&settings) else { return Vec::new() };
        scenario.source.origin = origin;
        let collector = Arc::clone(scenario.source.check_policy.collector.insert(Arc::default()));
        let result = read_log(&scenario.source, &RequiredColumns::default(), ReadMode::Strict, self.progress);
        let mut findings = std::mem::take(&mut *lock_ignoring_poison(&collector));
        findings.extend(result.err().map(|error| error.diagnostic().clone()));
        findings.retain(|finding| finding.severity == Severity::Error);
        findings
    }
}
