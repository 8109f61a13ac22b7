//! Infers the column of a role from the columns' names and sampled values.

mod numeric;
mod outcome;
mod time;

use stopsell_core::format::split_identifier;
use stopsell_core::parse::parse_label;
use stopsell_core::units::DAY;

use self::numeric::infer_latency_column;
use self::outcome::infer_outcome_column;
use super::column_names::{has_any_word, rank_column_name};
use super::decisions::is_decision_column;
use super::message_templates;
use super::roles::InitRole;
use super::sample::ColumnSample;

const NAME_MATCH_REASON: &str = "the name and the values match";
const BOOKING_WORDS: &str = "book booking confirm purchase order commit reserve reservation";
const QUOTE_WORDS: &str = "quote search availability avail check prebook shop price";

pub enum RoleInference<'a> {
    /// One column matches, for the given reason.
    Unique(&'a ColumnSample, &'static str),
    /// Each of these columns is plausible, so the user must choose.
    Ambiguous(Vec<&'a ColumnSample>),
    /// No column name matches the role, but these columns have compatible values.
    NoNameMatch(Vec<&'a ColumnSample>),
}

/// The unassigned columns, and the assigned ones that the inference of other roles depends on.
pub struct CandidateColumns<'a> {
    pub unassigned: Vec<&'a ColumnSample>,
    pub time_column: Option<&'a ColumnSample>,
    pub outcome_column: Option<&'a ColumnSample>,
    pub count_column: Option<&'a ColumnSample>,
    pub session_column: Option<&'a ColumnSample>,
    pub label_columns: Vec<&'a ColumnSample>,
}

fn is_compatible_with_role(role: InitRole, column: &ColumnSample) -> bool {
    match role {
        InitRole::Time | InitRole::EndTime => column.has_timestamps(),
        InitRole::TimeOfDay => column.has_times_of_day(),
        InitRole::Outcome => {
            column.non_empty_count > 0
                && !column.has_timestamps()
                && (column.distinct_values.len() <= 200 || has_messages(column))
        }
        InitRole::Provider | InitRole::Hotel | InitRole::Decision => column.has_labels(),
        InitRole::Revenue => column.has_numbers() && !column.has_timestamps(),
        InitRole::Latency => {
            column.has_durations()
                || column.has_numbers()
                    && !column.has_timestamps()
                    && is_nearly_all_true(column.numbers.iter().map(|latency| *latency >= 0.0))
        }
        InitRole::Count | InitRole::ErrorCount => column.has_counts(),
        InitRole::Session => {
            !column.has_fractions()
                && column.distinct_values.len() > 1
                && 1_000 * column.distinct_values.len() >= column.non_empty_count
        }
        // Neither a flag, nor unique to each row.
        InitRole::Search => {
            is_compatible_with_role(InitRole::Session, column)
                && (3..column.non_empty_count).contains(&column.distinct_values.len())
        }
        InitRole::Stage => column.has_labels() && (2..=20).contains(&column.distinct_values.len()),
        InitRole::Id => false,
    }
}

fn has_messages(column: &ColumnSample) -> bool {
    let templates = column
        .distinct_values
        .iter()
        .map(|cell| (message_templates::extract_template(&cell.to_lowercase()), 1))
        .collect();
    message_templates::is_message_column(column.distinct_values.len(), &templates)
}

/// Whether `results` is non-empty and at least 90% true.
fn is_nearly_all_true(results: impl Iterator<Item = bool>) -> bool {
    results
        .map(|is_true| if is_true { 1 } else { -9 })
        .reduce(|sum, weight| sum + weight)
        .is_some_and(|sum: i64| sum >= 0)
}

/// Whether `predicate` holds in at least 90% of the sampled rows that have a number in both columns.
fn is_true_for_nearly_all_rows(
    left: &ColumnSample,
    right: &ColumnSample,
    predicate: impl Fn(f64, f64) -> bool,
) -> bool {
    is_nearly_all_true(
        left.iter_head_numbers()
            .zip(right.iter_head_numbers())
            .filter_map(|(left, right)| Some(predicate(left?, right?))),
    )
}

fn is_bounded_by_total(errors: &ColumnSample, total: &ColumnSample) -> bool {
    is_true_for_nearly_all_rows(errors, total, |errors, total| errors <= total)
}

impl<'a> CandidateColumns<'a> {
    pub fn infer_column(&self, role: InitRole) -> RoleInference<'a> {
        let compatible: Vec<&ColumnSample> =
            self.unassigned.iter().copied().filter(|column| is_compatible_with_role(role, column)).collect();
        match role {
            InitRole::Time => self.infer_time_column(compatible),
            InitRole::Revenue => self.infer_revenue_column(compatible),
            InitRole::Latency => infer_latency_column(compatible),
            InitRole::Count => self.infer_count_column(compatible),
            InitRole::Outcome => infer_outcome_column(compatible),
            InitRole::Decision => self.infer_decision_column(compatible),
            InitRole::Stage => infer_stage_column(compatible),
            InitRole::TimeOfDay => self.infer_time_of_day_column(compatible),
            InitRole::ErrorCount => {
                let is_bounded_by_count =
                    |errors: &&ColumnSample| self.count_column.is_some_and(|total| is_bounded_by_total(errors, total));
                infer_column_by_name(role, compatible.into_iter().filter(is_bounded_by_count).collect())
            }
            // With no session, the search id is the session, so it must also be on the checkout rows.
            InitRole::Search => {
                let links_checkout = |column: &&ColumnSample| {
                    self.session_column.is_some() || column.iter_head_cells().all(|cell| parse_label(cell).is_some())
                };
                infer_column_by_name(role, compatible.into_iter().filter(links_checkout).collect())
            }
            InitRole::EndTime => {
                let follows_start_time = |end: &&ColumnSample| {
                    let times =
                        self.time_column.iter().flat_map(|time| time.iter_head_times().zip(end.iter_head_times()));
                    !end.has_only_dates()
                        && is_nearly_all_true(
                            times.filter_map(|(start, end)| Some((0..DAY).contains(&(end? - start?)))),
                        )
                };
                infer_column_by_name(role, compatible.into_iter().filter(follows_start_time).collect())
            }
            // A constant column, such as a cluster name next to its hosts, cannot distinguish providers.
            InitRole::Provider => match infer_column_by_name(role, compatible) {
                RoleInference::Ambiguous(tied) if tied.iter().any(|column| column.distinct_values.len() > 1) => {
                    infer_column_by_name(
                        role,
                        tied.into_iter().filter(|column| column.distinct_values.len() > 1).collect(),
                    )
                }
                inference => inference,
            },
            _ => infer_column_by_name(role, compatible),
        }
    }

    fn infer_decision_column(&self, mut compatible: Vec<&'a ColumnSample>) -> RoleInference<'a> {
        let has_outcome_name = |column: &&ColumnSample| rank_column_name(InitRole::Outcome, &column.name).is_some();
        let outcome_columns = match self.outcome_column {
            Some(column) => vec![column],
            None => self.unassigned.iter().copied().filter(has_outcome_name).collect(),
        };
        compatible.retain(|column| is_decision_column(column, &outcome_columns));
        match compatible[..] {
            [] => RoleInference::NoNameMatch(compatible),
            [column] => RoleInference::Unique(column, "the values are decisions, and no blocked row has an outcome"),
            _ => RoleInference::Ambiguous(compatible),
        }
    }
}

fn infer_column_by_name(role: InitRole, compatible: Vec<&ColumnSample>) -> RoleInference<'_> {
    let best_rank = compatible.iter().filter_map(|column| rank_column_name(role, &column.name)).min();
    let best_matches: Vec<&ColumnSample> = compatible
        .iter()
        .copied()
        .filter(|column| best_rank.is_some() && rank_column_name(role, &column.name) == best_rank)
        .collect();
    match best_matches[..] {
        [] => RoleInference::NoNameMatch(compatible),
        [column] => RoleInference::Unique(column, NAME_MATCH_REASON),
        _ => RoleInference::Ambiguous(best_matches),
    }
}

fn infer_stage_column(compatible: Vec<&ColumnSample>) -> RoleInference<'_> {
    let has_value_with_word = |column: &ColumnSample, words: &str| {
        column.distinct_values.iter().any(|cell| has_any_word(&split_identifier(cell), words))
    };
    match infer_column_by_name(InitRole::Stage, compatible) {
        RoleInference::NoNameMatch(unnamed) => {
            match unnamed
                .into_iter()
                .find(|column| has_value_with_word(column, BOOKING_WORDS) && has_value_with_word(column, QUOTE_WORDS))
            {
                Some(column) => RoleInference::Unique(column, "the values name quotes and bookings"),
                None => RoleInference::NoNameMatch(Vec::new()),
            }
        }
        inference => inference,
    }
}
