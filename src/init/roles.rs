//! Assigns a column to each role, from the options or by inference, and raises a question where neither decides.

use std::collections::BTreeMap;

use stopsell_core::error::{Result, bail};
use stopsell_core::format::{format_count, format_list, format_suggestion, quote_text};
use stopsell_core::parse::{is_same_column_name, parse_label};
use stopsell_log::format::SIMULATED_COLUMN;
use stopsell_log::input::UNKNOWN_COLUMN;
use stopsell_log::source::FILE_NAME_COLUMN;
use strum::{EnumIter, IntoStaticStr};

use super::codes::{AMBIGUOUS_COLUMN_ROLE, AMBIGUOUS_REVENUE_STAGE, UNASSIGNED_COLUMN_ROLE};
use super::options::{InitOption, InitOptions};
use super::question::{Question, Questions};
use super::role_inference::{CandidateColumns, RoleInference};
use super::sample::{ColumnSample, InputSample};

/// The option value that leaves an optional role unassigned.
pub const NO_COLUMN: &str = "none";
const EXPLICIT_REASON: &str = "set explicitly";

/// A role to which `init` assigns a column. The variants are in display order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum InitRole {
    /// The start time of the transaction.
    Time,
    /// The time of day, if the time column holds only dates.
    TimeOfDay,
    /// The status that distinguishes a success from an error.
    Outcome,
    /// Whether the live rule set blocked or sampled the call.
    Decision,
    /// The upstream that served the call.
    Provider,
    /// The item that was requested.
    Hotel,
    /// The number of transactions in an aggregated row.
    Count,
    /// The number of errors in an aggregated row.
    ErrorCount,
    /// The amount that the transaction earned.
    Revenue,
    /// The duration of the call.
    Latency,
    /// The end time of the call, as an alternative to its latency.
    EndTime,
    /// The customer visit.
    Session,
    /// The id that the calls of one parallel search share.
    Search,
    /// The funnel stage, such as quote or booking.
    Stage,
    /// The transaction id, by which rows are deduplicated.
    Id,
}

impl InitRole {
    /// The inference of a role may use the columns of the roles before it.
    const INFERENCE_ORDER: [Self; 15] = [
        Self::Time,
        Self::TimeOfDay,
        Self::Decision,
        Self::Provider,
        Self::Hotel,
        Self::Count,
        Self::ErrorCount,
        Self::Outcome,
        Self::Revenue,
        Self::Latency,
        Self::EndTime,
        Self::Session,
        Self::Search,
        Self::Stage,
        Self::Id,
    ];

    pub(super) fn name(self) -> &'static str {
        self.into()
    }

    fn is_required(self) -> bool {
        matches!(self, Self::Time | Self::Outcome | Self::Provider)
    }

    fn is_reported_when_missing(self) -> bool {
        matches!(self, Self::Hotel | Self::Revenue | Self::Latency)
    }
}

/// A role and its column.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RoleAssignment {
    /// The role's name in kebab case, such as `provider` or `end-time`.
    pub role: String,
    /// `None` if the role is unassigned.
    pub column: Option<String>,
    /// Why this column, or no column, was chosen.
    pub reason: &'static str,
}

#[derive(Default)]
pub struct RoleAssignments {
    by_role: BTreeMap<InitRole, RoleAssignment>,
}

impl RoleAssignments {
    pub fn assign_roles(sample: &InputSample, options: &InitOptions, questions: &mut Questions) -> Result<Self> {
        let mut roles = Self::from_options(sample, options)?;
        // A role that is ambiguous in the first pass may have one candidate left in the second.
        for is_last_pass in [false, true] {
            for role in InitRole::INFERENCE_ORDER {
                if roles.by_role.contains_key(&role) || roles.has_conflicting_role(role) {
                    continue;
                }
                match roles.collect_candidates(sample).infer_column(role) {
                    RoleInference::Unique(column, reason) => roles.assign_column(role, Some(&column.name), reason),
                    _ if !is_last_pass => {}
                    RoleInference::NoNameMatch(mut candidates) if !role.is_required() => {
                        candidates.retain(|column| !column.is_constant());
                        if role.is_reported_when_missing() {
                            roles.assign_column(role, None, "no column name matches");
                            let question = build_role_question(role, &candidates);
                            questions.optional.push(Question {
                                code: UNASSIGNED_COLUMN_ROLE,
                                alternative: None,
                                ..question
                            });
                        }
                    }
                    RoleInference::Ambiguous(mut candidates) | RoleInference::NoNameMatch(mut candidates) => {
                        if candidates.is_empty() {
                            candidates = roles.collect_candidates(sample).unassigned;
                        }
                        questions.required.push(build_role_question(role, &candidates));
                    }
                }
            }
        }
        questions.required.extend(roles.build_revenue_stage_question(sample).filter(|_| !options.has_revenue_filter));
        Ok(roles)
    }

    fn from_options(InputSample(columns): &InputSample, options: &InitOptions) -> Result<Self> {
        let mut roles = Self::default();
        for (role, column_name) in &options.role_columns {
            let column = match columns.iter().find(|column| is_same_column_name(&column.name, column_name)) {
                Some(column) => Some(column.name.as_str()),
                None if column_name == NO_COLUMN && !role.is_required() => None,
                None => {
                    let suggestion = format_suggestion(column_name, columns.iter().map(|column| &column.name));
                    let option = InitOption::Column(*role);
                    bail!(UNKNOWN_COLUMN, "{option}: the log has no column {}; {suggestion}", quote_text(column_name));
                }
            };
            roles.assign_column(*role, column, EXPLICIT_REASON);
        }
        if options.provider_from_file_name {
            roles.assign_column(InitRole::Provider, Some(FILE_NAME_COLUMN), EXPLICIT_REASON);
        }
        Ok(roles)
    }

    /// Whether a role that is mutually exclusive with `role` is already assigned.
    fn has_conflicting_role(&self, role: InitRole) -> bool {
        let is_assigned = |role: InitRole| self.get_column_name(role).is_some();
        match role {
            InitRole::Outcome => is_assigned(InitRole::ErrorCount),
            InitRole::ErrorCount => is_assigned(InitRole::Outcome),
            InitRole::Latency => is_assigned(InitRole::EndTime),
            // Setting the latency to `none` also disables the end time.
            InitRole::EndTime => self.by_role.contains_key(&InitRole::Latency),
            InitRole::Session => is_assigned(InitRole::Count),
            // A search id would serve as the session, so setting the session to `none` also disables it.
            InitRole::Search => {
                is_assigned(InitRole::Count)
                    || self.by_role.contains_key(&InitRole::Session) && !is_assigned(InitRole::Session)
            }
            InitRole::Count => [InitRole::Session, InitRole::Search, InitRole::Id].into_iter().any(is_assigned),
            _ => false,
        }
    }

    fn assign_column(&mut self, role: InitRole, column: Option<&str>, reason: &'static str) {
        let assignment =
            RoleAssignment { role: role.name().replace('_', "-"), column: column.map(str::to_owned), reason };
        self.by_role.insert(role, assignment);
    }

    fn collect_candidates<'a>(&self, sample: &'a InputSample) -> CandidateColumns<'a> {
        let is_unassigned = |column: &&ColumnSample| {
            self.by_role.values().all(|assignment| assignment.column.as_ref() != Some(&column.name))
        };
        let get_column = |role: InitRole| sample.get_column(self.get_column_name(role)?);
        CandidateColumns {
            unassigned: sample.0.iter().filter(is_unassigned).collect(),
            time_column: get_column(InitRole::Time),
            outcome_column: get_column(InitRole::Outcome),
            count_column: get_column(InitRole::Count),
            session_column: get_column(InitRole::Session),
            label_columns: [InitRole::Provider, InitRole::Hotel, InitRole::Outcome]
                .into_iter()
                .filter_map(get_column)
                .collect(),
        }
    }

    /// Asks which stages earn revenue if several have non-zero amounts: the amount of a quote is a price, not revenue.
    fn build_revenue_stage_question(&self, sample: &InputSample) -> Option<Question> {
        let stage_column = sample.get_column(self.get_column_name(InitRole::Stage)?)?;
        let revenue_column = sample.get_column(self.get_column_name(InitRole::Revenue)?)?;
        // In a simulated log without sessions, every stage earns revenue.
        if sample.get_column(SIMULATED_COLUMN).is_some() && self.get_column_name(InitRole::Session).is_none() {
            return None;
        }
        let mut rows_by_stage = BTreeMap::<&str, usize>::new();
        for (stage, amount) in stage_column.iter_head_cells().zip(revenue_column.iter_head_numbers()) {
            if amount.is_some_and(|amount| amount != 0.0) {
                *rows_by_stage.entry(parse_label(stage).unwrap_or("null")).or_default() += 1;
            }
        }
        (rows_by_stage.len() > 1).then(|| {
            let stages = rows_by_stage
                .iter()
                .map(|(stage, row_count)| format!("{} ({})", quote_text(stage), format_count(*row_count)));
            let text = format!(
                "Which stages earn revenue? In the first rows, {} is non-zero where {} is {}. Several can be listed.",
                quote_text(&revenue_column.name),
                quote_text(&stage_column.name),
                format_list(stages, "or"),
            );
            let candidates = rows_by_stage.keys().map(|stage| format!("{}={stage}", stage_column.name)).collect();
            Question {
                alternative: Some((InitOption::Earns, Some("all"))),
                ..Question::new(AMBIGUOUS_REVENUE_STAGE, text, InitOption::Earns, candidates)
            }
        })
    }

    pub fn get_column_name(&self, role: InitRole) -> Option<&str> {
        self.by_role.get(&role)?.column.as_deref()
    }

    pub fn iter_assignments(&self) -> impl Iterator<Item = &RoleAssignment> {
        self.by_role.values()
    }
}

fn build_role_question(role: InitRole, candidates: &[&ColumnSample]) -> Question {
    let text = match role {
        InitRole::Count => "Does a column hold the count of transactions in each row?".to_owned(),
        InitRole::Search => "Which column is the id that the calls of one search share?".to_owned(),
        InitRole::Revenue => "Which column is the revenue of the whole transaction?".to_owned(),
        _ => format!("Which column is the {}?", role.name().replace('_', " ")),
    };
    let option = InitOption::Column(role);
    let alternative = match role {
        InitRole::Time => Some((InitOption::TimeFormat, None)),
        InitRole::Provider => Some((InitOption::ProviderFromFileName, None)),
        InitRole::Outcome => None,
        _ => Some((option, Some(NO_COLUMN))),
    };
    let candidates = candidates.iter().map(|column| column.name.clone()).collect();
    Question { alternative, ..Question::new(AMBIGUOUS_COLUMN_ROLE, text, option, candidates) }
}
