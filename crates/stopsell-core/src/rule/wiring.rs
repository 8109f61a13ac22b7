//! The settings that every kind of rule shares.

use super::Schedule;
use crate::column_role::ColumnRole;
use crate::config::codes::INVALID_SETTING;
use crate::error::{Result, bail};
use crate::filter::Filter;
use crate::format::{format_duration, format_list, format_rfc3339};
use crate::units::{MAX_SPAN, Period, Span, Time, format_span, round_up_to_step};

/// Every instance has a state for every key, so this limits the memory.
const MAX_INSTANCE_COUNT: u32 = 1_000;

/// How a rule is connected to the traffic. The engine applies these settings, so a rule does not have to.
#[derive(Debug, Clone, Default)]
pub struct Wiring {
    /// The name of the rule in outputs.
    pub name: Option<String>,
    /// The columns whose values make a key. The rule does not apply to a transaction with an empty cell in one.
    pub scope: Vec<String>,
    /// The rule applies only to transactions that match every column of this filter.
    pub only: Filter,
    /// The rule does not apply to transactions that match any column of this filter.
    pub except: Filter,
    /// Only transactions that match every column of this filter are evidence.
    pub learn_from: Filter,
    /// Outcomes that are not evidence.
    pub ignore: Vec<String>,
    /// The additional time that outcomes take to reach the rule.
    pub delay: Span,
    /// The interval of the schedule that delivers outcomes, if there is one.
    pub update_every: Option<Span>,
    /// As evidence, a success with a longer latency than this is an error.
    pub slower_than: Option<Span>,
    /// The rule learns and blocks only during this period.
    pub active: Option<Period>,
    /// The rule learns and blocks only in the windows of this schedule. It keeps its state between them.
    pub schedule: Option<Schedule>,
    /// The number of processes that share the calls, each with its own state of the rule.
    pub instances: Option<u32>,
}

impl Wiring {
    /// A key for each provider.
    pub fn provider() -> Self {
        Self::scope([ColumnRole::Provider.name()])
    }

    /// A key for each hotel at each provider.
    pub fn provider_hotel() -> Self {
        Self::scope([ColumnRole::Provider.name(), ColumnRole::Hotel.name()])
    }

    /// A key for each combination of values in `columns`.
    pub fn scope(columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { scope: columns.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Rejects settings that are out of range.
    pub fn validate(&self) -> Result<()> {
        if !(0..=MAX_SPAN).contains(&self.delay) {
            bail!(INVALID_SETTING, "`delay` must be from 0 to 100 years, got {}", format_signed_span(self.delay));
        }
        self.update_every.map_or(Ok(()), |step| check_positive_duration("update_every", step))?;
        if let Some(limit) = self.slower_than.filter(|limit| *limit <= 0) {
            bail!(INVALID_SETTING, "`slower_than` must be above zero, got {}", format_signed_span(limit));
        }
        if let Some(count) = self.instances.filter(|count| !(1..=MAX_INSTANCE_COUNT).contains(count)) {
            bail!(INVALID_SETTING, "`instances` must be from 1 to {MAX_INSTANCE_COUNT}, got {count}");
        }
        if self.active.is_some_and(|active| active.from >= active.to) {
            bail!(INVALID_SETTING, "`active.from` must be before `active.to`");
        }
        if self.iter_decision_columns().chain(self.learn_from.iter_columns()).any(|column| column.trim().is_empty()) {
            bail!(INVALID_SETTING, "a column name in `scope`, `only`, `except` or `learn_from` is empty");
        }
        Ok(())
    }

    /// `update_every`, or one microsecond for a rule with no schedule.
    #[inline]
    pub fn get_update_step(&self) -> Span {
        self.update_every.unwrap_or(1)
    }

    /// Whether the calls of one key are spread over several states.
    pub fn has_several_instances(&self) -> bool {
        self.instances > Some(1)
    }

    /// The first scheduled update at or after `known_at`.
    #[inline]
    pub fn compute_delivery_time(&self, known_at: Time) -> Time {
        round_up_to_step(known_at, self.get_update_step())
    }

    /// Limits the end of a block to the last instant of `active`. `None` is a block with no end.
    #[inline]
    pub fn clamp_block_end(&self, end: Option<Time>) -> Option<Time> {
        let last_active_time = self.active.filter(|active| active.to < Period::ALWAYS.to).map(|active| active.to - 1);
        end.into_iter().chain(last_active_time).min()
    }

    /// Whether every transaction that the rule applies to is evidence, with its logged outcome.
    pub fn has_unfiltered_evidence(&self) -> bool {
        self.learn_from.is_empty() && self.ignore.is_empty() && self.slower_than.is_none()
    }

    /// `ignore`, as a filter on the outcome column.
    pub fn build_ignore_filter(&self) -> Filter {
        let outcome_column = ColumnRole::Outcome.name().to_owned();
        Filter(Vec::from_iter((!self.ignore.is_empty()).then(|| (outcome_column, self.ignore.clone()))))
    }

    /// The columns that decide whether a transaction is blocked.
    pub fn iter_decision_columns(&self) -> impl Iterator<Item = &String> {
        self.scope.iter().chain(self.only.iter_columns()).chain(self.except.iter_columns())
    }

    /// The settings that map a transaction to its key: `scope`, `only` and `except`.
    pub fn get_key_definition(&self) -> (&[String], &Filter, &Filter) {
        (&self.scope, &self.only, &self.except)
    }

    /// The noun for one key, such as `provider` or `provider-hotel pair`.
    pub(crate) fn format_key_noun(&self) -> String {
        match self.scope.len() {
            0 => "whole site".to_owned(),
            1 => self.scope[0].clone(),
            2 => self.scope.join("-") + " pair",
            _ => self.scope.join("-") + " combination",
        }
    }

    /// The clauses that follow [`BlockingRule::describe`](super::BlockingRule::describe), each with a leading comma.
    pub fn describe(&self) -> String {
        let clauses = [
            (!self.only.is_empty()).then(|| format!(", only where {}", self.only.describe("and"))),
            (!self.except.is_empty()).then(|| format!(", except where {}", self.except.describe("or"))),
            (!self.learn_from.is_empty()).then(|| format!(", learning only where {}", self.learn_from.describe("and"))),
            (!self.ignore.is_empty()).then(|| format!(", ignoring {}", format_list(&self.ignore, "and"))),
            self.slower_than
                .map(|limit| format!(", counting a call slower than {} as an error", format_duration(limit))),
            self.active
                .filter(|active| active.from > Period::ALWAYS.from)
                .map(|active| format!(", from {}", format_rfc3339(active.from))),
            self.active
                .filter(|active| active.to < Period::ALWAYS.to)
                .map(|active| format!(", until {}", format_rfc3339(active.to))),
            self.schedule.map(|schedule| format!(", active {schedule}")),
            self.update_every.map(|step| format!(", updated every {}", format_duration(step))),
            (self.delay > 0).then(|| format!(", on data {} old", format_duration(self.delay))),
            self.instances.filter(|count| *count > 1).map(|count| format!(", in each of {count} instances")),
        ];
        clauses.into_iter().flatten().collect()
    }
}

/// Rejects a `duration` outside `1..=MAX_SPAN`. The message names `setting`.
pub(super) fn check_positive_duration(setting: &str, duration: Span) -> Result<()> {
    if !(1..=MAX_SPAN).contains(&duration) {
        let value = format_signed_span(duration);
        bail!(INVALID_SETTING, "`{setting}` must be above zero and at most 100 years, got {value}");
    }
    Ok(())
}

/// [`format_span`] for a duration that was set in code, and may be negative.
pub(super) fn format_signed_span(duration: Span) -> String {
    format!("{}{}", if duration < 0 { "-" } else { "" }, format_span(duration.saturating_abs()))
}
