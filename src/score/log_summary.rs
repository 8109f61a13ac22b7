//! Mergeable statistics of a log that do not depend on any rule. Data checks and reports read them.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::quote_text;
use stopsell_core::parse::value::canonicalize_outcome;
use stopsell_core::units::{Period, Time};
use stopsell_log::checks::MIXED_CURRENCIES;
use stopsell_log::store::{Finding, Log, NULL_LABEL_CODE, RowClass};
use xxhash_rust::xxh3::xxh3_64;

use super::activity::ActiveDays;
use super::target_leakage::{ContingencyTable, ScoreRanges};
use crate::counterfactual::customers::{FallbackConfig, NoProviderPolicy};
use crate::metrics::Metric;
use crate::metrics::sums::add_elementwise;
use crate::metrics::timeline::Timeline;
use crate::replay::{Counts, EvaluationFilter};

/// Buckets are small enough that `tune` can list the rows of one, to find the start of its hold-out.
const MAX_SUMMARY_BUCKETS: i64 = 10_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LogSummary {
    pub title: String,
    pub is_simulated: bool,
    pub has_revenue: bool,
    pub has_hotel: bool,
    pub has_sessions: bool,
    /// Whether the benefit is measured in failed sessions. See [`select_benefit_metric`].
    counts_failed_sessions: bool,
    /// Hashes of each hotel and of its only provider, in no order. `None` if some hotel has several providers.
    sole_providers: Option<Vec<(u64, u64)>>,
    pub currency: Option<String>,
    /// Row counts by class, then by canonicalised outcome.
    pub outcome_counts: BTreeMap<RowClass, BTreeMap<String, u64>>,
    /// The calls that `log.decision` records as blocked.
    pub blocked_row_count: u64,
    pub duplicate_count: u64,
    pub skipped_line_count: u64,
    pub missing_provider_count: u64,
    pub missing_hotel_count: u64,
    pub missing_revenue_count: u64,
    /// The successes with no revenue, such as quotes.
    zero_revenue_count: u64,
    /// For the successes without and then with revenue, the number with no session and the number with one. They are
    /// counted only if the log has sessions.
    session_link_counts: [[u64; 2]; 2],
    /// For each column, the number of successes and the number of errors whose cell is not empty.
    pub non_empty_counts: BTreeMap<String, [u64; 2]>,
    /// For each label column other than the outcome, the counts of its values by outcome.
    pub contingency_tables: BTreeMap<String, ContingencyTable>,
    /// For each score column, the range of its values by outcome.
    pub score_ranges: BTreeMap<String, ScoreRanges>,
    /// A wrapping sum over the rows, so it does not depend on their order or on the split into shards.
    pub fingerprint: u64,
    /// The times of the first and last scored transaction.
    pub time_range: Option<(Time, Time)>,
    /// The counts of the scored transactions.
    pub timeline: Timeline,
    /// The days of the scored period that have a row.
    pub active_days: ActiveDays,
    /// The first finding of each code among [`Log::findings`].
    pub findings: Vec<Finding>,
}

/// Whether at least 20% of the successes have no revenue, so that revenue understates the cost of blocking them.
pub fn is_zero_revenue_common(zero_revenue_count: u64, success_count: u64) -> bool {
    5 * zero_revenue_count >= success_count
}

/// The headline benefit: the reduction in failed sessions if the log has sessions, or if a request with no provider
/// fails, which the error rate of the calls omits. Otherwise it is the reduction in the error rate.
pub fn select_benefit_metric(has_sessions: bool, fallback: Option<&FallbackConfig>) -> Metric {
    if has_sessions || fallback.is_some_and(|fallback| fallback.no_provider == NoProviderPolicy::Error) {
        Metric::FailedSessionReduction
    } else {
        Metric::ErrorRateReduction
    }
}

impl LogSummary {
    pub fn from_log(log: &Log, evaluation_filter: &EvaluationFilter) -> Self {
        let first_row = evaluation_filter.iter_rows(log).next();
        let last_row = evaluation_filter.iter_rows(log).next_back();
        let time_range = first_row.zip(last_row).map(|(first_row, last_row)| (first_row.time, last_row.time));
        let mut summary = Self {
            title: log.title.clone(),
            is_simulated: log.is_simulated,
            has_revenue: log.has_revenue,
            has_hotel: log.find_label_index(ColumnRole::Hotel.name()).is_ok(),
            has_sessions: log.has_sessions(),
            counts_failed_sessions: log.has_sessions(),
            sole_providers: list_sole_providers(log),
            currency: log.currency.clone(),
            time_range,
            blocked_row_count: log.blocked_rows.len() as u64,
            skipped_line_count: log.skipped_line_count,
            missing_revenue_count: log.row_statistics.missing_revenue_count,
            zero_revenue_count: log.row_statistics.zero_revenue_success_count,
            fingerprint: log.row_statistics.fingerprint,
            timeline: build_scored_timeline(log, evaluation_filter, time_range),
            active_days: ActiveDays::from_log(log, evaluation_filter.period),
            session_link_counts: count_session_links(log, evaluation_filter),
            ..Self::default()
        };
        summary.add_findings(log.findings.clone());
        summary.add_label_counts(log);
        for (column, scores) in log.get_score_columns() {
            let non_empty_counts =
                summary.non_empty_counts.entry(column.to_lowercase()).insert_entry([0; 2]).into_mut();
            let ranges = summary.score_ranges.entry(column.to_lowercase()).or_default();
            for row in &log.rows {
                let score = scores[row.position as usize];
                non_empty_counts[usize::from(row.is_error())] += u64::from(!score.is_nan());
                ranges.add_score(row.is_error(), score);
            }
        }
        summary
    }

    /// Sets the benefit metric for a scenario with `fallback`.
    pub fn with_fallback(self, fallback: Option<&FallbackConfig>) -> Self {
        let benefit_metric = select_benefit_metric(self.has_sessions, fallback);
        Self { counts_failed_sessions: benefit_metric == Metric::FailedSessionReduction, ..self }
    }

    /// The findings as warnings, for a command that does not compare their readings.
    pub fn iter_warnings(&self) -> impl Iterator<Item = Diagnostic> {
        self.findings.iter().map(|finding| finding.diagnostic.clone())
    }

    fn add_findings(&mut self, findings: Vec<Finding>) {
        for finding in findings {
            if self.findings.iter().all(|known| known.diagnostic.code != finding.diagnostic.code) {
                self.findings.push(finding);
            }
        }
    }

    /// The share of the quotes that no session links to their sale: the larger share without a session, among the
    /// successes without revenue and among those with it.
    pub fn compute_unlinked_share(&self) -> f64 {
        let compute_share = |[unlinked, linked]: [u64; 2]| unlinked as f64 / (unlinked + linked).max(1) as f64;
        let [quote_share, sale_share] = self.session_link_counts.map(compute_share);
        if self.has_sessions { quote_share.max(sale_share) } else { 1.0 }
    }

    /// Reads the row count of each profile, so its cost does not depend on the number of rows.
    fn add_label_counts(&mut self, log: &Log) {
        let find_label = |role: ColumnRole| log.find_label_index(role.name()).ok();
        let provider_label_index = find_label(ColumnRole::Provider);
        let hotel_label_index = find_label(ColumnRole::Hotel);
        let outcome_label = find_label(ColumnRole::Outcome).unwrap_or_default();
        let mut counts_by_outcome = foldhash::HashMap::<(RowClass, u32), u64>::default();
        let mut non_empty_by_label = vec![[0; 2]; log.labels.len()];
        for profile in log.iter_profile_ids() {
            let class = log.get_class(profile);
            // The dropped rows of a stored class are duplicates. Those of any other class are all of its rows.
            let dropped_count = log.dropped_row_counts[profile as usize];
            let row_count = log.row_statistics.count_profile_rows(profile);
            *counts_by_outcome.entry((class, log.get_label_code(profile, outcome_label))).or_default() +=
                if class.is_stored() { row_count } else { dropped_count };
            let is_missing = |label: usize| log.get_label_code(profile, label) == NULL_LABEL_CODE;
            self.duplicate_count += if class.is_stored() { dropped_count } else { 0 };
            self.missing_provider_count += if provider_label_index.is_some_and(is_missing) { row_count } else { 0 };
            self.missing_hotel_count += if hotel_label_index.is_some_and(is_missing) { row_count } else { 0 };
            for (label, counts) in non_empty_by_label.iter_mut().enumerate() {
                counts[usize::from(class == RowClass::Error)] += if is_missing(label) { 0 } else { row_count };
            }
        }
        for ((class, code), row_count) in counts_by_outcome.into_iter().filter(|(_, row_count)| *row_count > 0) {
            let outcome = canonicalize_outcome(log.labels[outcome_label].values.get_str(code));
            *self.outcome_counts.entry(class).or_default().entry(outcome).or_default() += row_count;
        }
        self.non_empty_counts =
            log.labels.iter().map(|label| label.name.to_lowercase()).zip(non_empty_by_label).collect();
        let Some(provider_label_index) = provider_label_index else { return };
        for label in (0..log.labels.len()).filter(|label| *label != outcome_label) {
            let table = ContingencyTable::from_column(log, label, provider_label_index);
            self.contingency_tables.insert(log.labels[label].name.to_lowercase(), table);
        }
    }

    /// See [`select_benefit_metric`].
    pub fn get_benefit_metric(&self) -> Metric {
        if self.counts_failed_sessions { Metric::FailedSessionReduction } else { Metric::ErrorRateReduction }
    }

    /// Whether some hotel has several providers. A log with no hotel column counts as one hotel.
    pub fn has_alternative_providers(&self) -> bool {
        self.sole_providers.is_none()
    }

    /// The noun for the cost of blocking. In a log with no revenue, each success has an amount of 1.
    pub fn get_revenue_label(&self) -> &'static str {
        if self.has_revenue { "revenue" } else { "successes" }
    }

    /// See [`is_zero_revenue_common`]. Such successes may be quotes that lead to sales.
    pub fn has_many_zero_revenue_successes(&self) -> bool {
        is_zero_revenue_common(self.zero_revenue_count, self.count_rows(RowClass::Success))
    }

    pub fn count_rows(&self, class: RowClass) -> u64 {
        self.outcome_counts.get(&class).map_or(0, |counts| counts.values().sum())
    }

    /// Adds the summary of another shard.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        if let (Some(left), Some(right)) = (&self.currency, &other.currency)
            && left != right
        {
            let (left, right) = (quote_text(left), quote_text(right));
            bail!(MIXED_CURRENCIES, "cannot merge shards with amounts in different currencies: {left} and {right}");
        }
        for (class, counts) in other.outcome_counts {
            for (outcome, row_count) in counts {
                *self.outcome_counts.entry(class).or_default().entry(outcome).or_default() += row_count;
            }
        }
        for (column, counts) in other.non_empty_counts {
            add_elementwise(self.non_empty_counts.entry(column).or_default(), counts);
        }
        for (column, table) in other.contingency_tables {
            self.contingency_tables.entry(column).or_default().merge(table);
        }
        for (column, ranges) in other.score_ranges {
            self.score_ranges.entry(column).or_default().merge(ranges);
        }
        self.sole_providers = self.sole_providers.take().zip(other.sole_providers).and_then(|(mut pairs, addend)| {
            pairs.extend(addend);
            pairs.sort_unstable();
            pairs.dedup();
            pairs.array_windows().all(|[left, right]| left.0 != right.0).then_some(pairs)
        });
        self.currency = self.currency.take().or(other.currency);
        self.add_findings(other.findings);
        self.active_days.merge(other.active_days);
        for (counts, addends) in self.session_link_counts.iter_mut().zip(other.session_link_counts) {
            add_elementwise(counts, addends);
        }
        self.skipped_line_count += other.skipped_line_count;
        self.blocked_row_count += other.blocked_row_count;
        self.duplicate_count += other.duplicate_count;
        self.missing_provider_count += other.missing_provider_count;
        self.missing_hotel_count += other.missing_hotel_count;
        self.missing_revenue_count += other.missing_revenue_count;
        self.zero_revenue_count += other.zero_revenue_count;
        self.fingerprint = self.fingerprint.wrapping_add(other.fingerprint);
        let time_ranges = self.time_range.into_iter().chain(other.time_range);
        self.time_range = time_ranges.reduce(|left, right| (left.0.min(right.0), left.1.max(right.1)));
        self.timeline.merge(&other.timeline, self.time_range, MAX_SUMMARY_BUCKETS);
        Ok(())
    }
}

/// See [`LogSummary::session_link_counts`]. A success outside `score_only` counts as one without revenue.
fn count_session_links(log: &Log, evaluation_filter: &EvaluationFilter) -> [[u64; 2]; 2] {
    let mut counts = [[0; 2]; 2];
    if log.has_sessions() {
        for row in log.rows[log.find_row_range(evaluation_filter.period)].iter().filter(|row| !row.is_error()) {
            let is_sale = row.revenue() != 0 && evaluation_filter.includes(row);
            counts[usize::from(is_sale)][usize::from(log.get_session_hash(row).is_some())] += 1;
        }
    }
    counts
}

/// See [`LogSummary::sole_providers`]. It stops at the first hotel with a second provider.
fn list_sole_providers(log: &Log) -> Option<Vec<(u64, u64)>> {
    let Ok(provider_label_index) = log.find_label_index(ColumnRole::Provider.name()) else { return Some(Vec::new()) };
    let hotel_label_index = log.find_label_index(ColumnRole::Hotel.name()).ok();
    let mut provider_by_hotel = vec![None; hotel_label_index.map_or(1, |label| log.labels[label].values.len())];
    for profile in log.iter_profile_ids().filter(|profile| log.row_statistics.count_profile_rows(*profile) > 0) {
        let provider_code = log.get_label_code(profile, provider_label_index);
        let hotel_code = hotel_label_index.map(|label| log.get_label_code(profile, label));
        if provider_code != NULL_LABEL_CODE
            && hotel_code != Some(NULL_LABEL_CODE)
            && *provider_by_hotel[hotel_code.unwrap_or(0) as usize].get_or_insert(provider_code) != provider_code
        {
            return None;
        }
    }
    let hash_value = |label: usize, code: u32| xxh3_64(log.labels[label].values.get_str(code).as_bytes());
    let hash_pair = |(hotel_code, provider_code): (u32, Option<u32>)| {
        let provider_hash = hash_value(provider_label_index, provider_code?);
        Some((hotel_label_index.map_or(0, |label| hash_value(label, hotel_code)), provider_hash))
    };
    Some((0..).zip(provider_by_hotel).filter_map(hash_pair).collect())
}

fn build_scored_timeline(
    log: &Log,
    evaluation_filter: &EvaluationFilter,
    time_range: Option<(Time, Time)>,
) -> Timeline {
    let period = evaluation_filter.period;
    let mut timeline = Timeline::from_time_range(time_range, MAX_SUMMARY_BUCKETS);
    let bucket_width = timeline.bucket_width;
    let bucket_starts: Vec<Time> = timeline.iter().map(|(start, _)| start).collect();
    bucket_starts.into_par_iter().zip(&mut timeline.buckets).for_each(|(start, bucket)| {
        let bucket_period = Period { from: start.max(period.from), to: (start + bucket_width).min(period.to) };
        let rows = log.rows[log.find_row_range(bucket_period)].iter();
        *bucket = rows.filter(|row| evaluation_filter.includes_profile(row.profile())).map(Counts::from_row).sum();
    });
    timeline
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merge_finds_a_hotel_whose_providers_are_in_different_shards() {
        let build_summary = |pair| LogSummary { sole_providers: Some(vec![pair]), ..LogSummary::default() };
        let mut summary = build_summary((1, 10));
        for (pair, expected) in [((1, 10), false), ((2, 20), false), ((1, 20), true), ((3, 30), true)] {
            summary.merge(build_summary(pair)).unwrap();
            assert_eq!(summary.has_alternative_providers(), expected);
        }
    }

    #[test]
    fn merge_sums_counts_and_rejects_different_currencies() {
        let build_summary = |currency: Option<&str>, error_count: u64| LogSummary {
            currency: currency.map(str::to_owned),
            outcome_counts: [(RowClass::Error, [("timeout".to_owned(), error_count)].into())].into(),
            ..LogSummary::default()
        };
        let mut summary = build_summary(None, 2);
        summary.merge(build_summary(Some("EUR"), 3)).unwrap();
        assert_eq!(summary.count_rows(RowClass::Error), 5);
        assert_eq!(summary.merge(build_summary(Some("USD"), 1)).unwrap_err().code(), MIXED_CURRENCIES);
    }
}
