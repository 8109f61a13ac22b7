//! Runs incident detection on every provider in parallel, and indexes the results.

use foldhash::HashMap;
use rayon::prelude::*;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::parse::time::Zone;
use stopsell_core::units::{DAY, HOUR, MINUTE, Period, SECOND, Span};
use stopsell_log::store::{Log, NULL_LABEL_CODE};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::likelihood::OutcomeTally;
use super::recurrence::{MAX_COINCIDENT_DAYS, RecurrenceDetector};
use super::search::{
    DetectedIncident, IncidentDetector, MIN_OUTAGE_ERROR_RATE, MIN_PAIR_ERROR_RATE, is_isolated_failure,
    slice_by_period,
};
use super::{Incident, IncidentKey, IncidentTimeline, Incidents, RecurringWindow, SharedValue};
use crate::metrics::grouped_sums::BreakdownColumn;
use crate::replay::key_groups::{KeyGroups, KeyGroupsPool, RowRef, par_iter_largest_first};
use crate::replay::keys::ProfileKeyMap;
use crate::replay::{Counts, EvaluationFilter};

/// A timeline's step is the shortest of these that is long enough, or else a whole number of days.
const TIMELINE_STEP_SIZES: [Span; 13] = [
    SECOND,
    5 * SECOND,
    15 * SECOND,
    MINUTE,
    2 * MINUTE,
    5 * MINUTE,
    10 * MINUTE,
    15 * MINUTE,
    30 * MINUTE,
    HOUR,
    3 * HOUR,
    6 * HOUR,
    12 * HOUR,
];
/// The bounds of the target number of steps within an incident, which is otherwise one for every 4 rows.
const MIN_TIMELINE_STEPS: u64 = 6;
const MAX_TIMELINE_STEPS: u64 = 24;

#[derive(Clone, Copy, Default)]
pub struct IncidentConfig<'a> {
    /// Incidents that coincide and share a value of one of these columns are joined.
    pub group_columns: &'a [BreakdownColumn],
    /// The zone of the recurring windows. The default is UTC.
    pub zone: Option<Zone>,
}

/// The incidents of a log, with the indices of their errors.
pub struct IncidentIndex<'a> {
    pub(super) log: &'a Log,
    pub(super) evaluation_filter: &'a EvaluationFilter,
    config: IncidentConfig<'a>,
    pub(super) provider_label_index: usize,
    pub(super) hotel_label_index: Option<usize>,
    /// In descending order of error count.
    pub(super) records: Vec<IncidentRecord>,
    /// Its `list` is empty until [`Self::into_incidents`] fills it.
    totals: Incidents,
    /// The rows by provider and by pair, which are also the keys of most rules.
    pub key_groups_pool: KeyGroupsPool,
}

/// An incident, with the dictionary codes and row indices that it has in one log.
pub(super) struct IncidentRecord {
    pub incident: Incident,
    pub provider_code: u32,
    pub hotel_code: Option<u32>,
    /// Whether the provider or pair has a row after the incident's end.
    pub has_recovered: bool,
    /// The row indices of the scored errors, in time order.
    pub error_indices: Vec<u32>,
    /// The row indices of the scored errors in the incident's timeline.
    pub timeline_error_indices: Vec<u32>,
}

/// The result of detection for one provider.
struct ProviderIncidents<'a> {
    name: String,
    /// Each incident, with all the rows of its provider or pair.
    records: Vec<(IncidentRecord, &'a [RowRef])>,
    recurring_windows: Vec<RecurringWindow>,
    incident_first_error_count: u64,
    first_error_count: u64,
}

impl<'a> IncidentIndex<'a> {
    pub fn build(log: &'a Log, evaluation_filter: &'a EvaluationFilter, config: IncidentConfig<'a>) -> Self {
        let _span = tracing::debug_span!("incidents", rows = log.rows.len()).entered();
        let provider_label_index = log.find_label_index(ColumnRole::Provider.name()).unwrap_or_default();
        let hotel_label_index = log.find_label_index(ColumnRole::Hotel.name()).ok();
        let mut index = Self {
            log,
            evaluation_filter,
            config,
            provider_label_index,
            hotel_label_index,
            records: Vec::new(),
            totals: Incidents { has_pending_groups: !config.group_columns.is_empty(), ..Incidents::default() },
            key_groups_pool: KeyGroupsPool::default(),
        };
        let group_rows =
            |labels: &[usize]| KeyGroups::new(log, log.rows.len(), ProfileKeyMap::from_labels(log, labels));
        let (provider_groups, pair_groups) = rayon::join(
            || group_rows(&[provider_label_index]),
            || hotel_label_index.map(|hotel_label_index| group_rows(&[provider_label_index, hotel_label_index])),
        );

        let mut pairs_by_provider: Vec<Vec<&[RowRef]>> = vec![Vec::new(); provider_groups.keys.len()];
        if let Some((pair_groups, hotel_label_index)) = pair_groups.as_ref().zip(hotel_label_index) {
            for (pair_key, profile) in pair_groups.keys.representative_profiles.iter().enumerate() {
                let pair_rows = pair_groups.get_key_rows(pair_key);
                if log.get_label_code(*profile, hotel_label_index) != NULL_LABEL_CODE
                    && !pair_rows.is_empty()
                    && let Some(provider_key) = provider_groups.keys.get_key(*profile)
                {
                    pairs_by_provider[provider_key].push(pair_rows);
                }
            }
        }
        let providers = (pairs_by_provider.iter().enumerate())
            .map(|(key, rows_by_pair)| (provider_groups.get_key_rows(key), &rows_by_pair[..]))
            .filter(|(rows, _)| !rows.is_empty())
            .collect();
        let results: Vec<ProviderIncidents<'_>> = par_iter_largest_first(providers, |(rows, _)| rows.len())
            .map(|(rows, rows_by_pair)| index.detect_provider_incidents(rows, rows_by_pair))
            .collect();

        let mut records = Vec::new();
        for provider in results {
            index.totals.providers.insert(provider.name);
            index.totals.incident_first_error_count += provider.incident_first_error_count;
            index.totals.first_error_count += provider.first_error_count;
            index.totals.recurring_windows.extend(provider.recurring_windows);
            records.extend(provider.records);
        }
        records.sort_by_key(|(record, _)| record.incident.sort_key());
        let timeline_count = index.totals.get_max_timeline_count();
        records.par_iter_mut().take(timeline_count).for_each(|(record, key_rows)| index.add_timeline(record, key_rows));
        index.records = records.into_iter().map(|(record, _)| record).collect();
        index.key_groups_pool.0.extend([provider_groups].into_iter().chain(pair_groups));
        index
    }

    pub fn into_incidents(self) -> Incidents {
        let list = self.records.into_iter().map(|record| record.incident).collect();
        let mut incidents = Incidents { list, ..self.totals };
        incidents.truncate_timelines();
        incidents
    }

    fn detect_provider_incidents<'rows>(
        &self,
        rows: &'rows [RowRef],
        rows_by_pair: &'rows [&'rows [RowRef]],
    ) -> ProviderIncidents<'rows> {
        let profile = self.log.rows[rows[0].index()].profile();
        let detector = IncidentDetector::new(self.log, rows, rows_by_pair);
        let has_provider = self.log.get_label_code(profile, self.provider_label_index) != NULL_LABEL_CODE;
        let incidents = if has_provider { detector.detect_incidents() } else { Vec::new() };
        let build_record_with_rows = |detected: &DetectedIncident| {
            let key_rows = detected.pair_index.map_or(rows, |pair_index| rows_by_pair[pair_index]);
            Some((self.build_record(detected, key_rows)?, key_rows))
        };
        let records: Vec<_> = incidents.iter().filter_map(build_record_with_rows).collect();

        let is_first_error = |index: &usize| !detector.retry_indices.contains(index);
        let incident_errors = records.iter().flat_map(|(record, _)| &record.error_indices).map(|index| *index as usize);
        let scored_errors = slice_by_period(self.log, &detector.errors, self.evaluation_filter.period)
            .iter()
            .map(|row| row.index())
            .filter(|index| {
                self.evaluation_filter.includes_all_profiles()
                    || self.evaluation_filter.includes(&self.log.rows[*index])
            });
        ProviderIncidents {
            name: self.log.get_label_value(profile, self.provider_label_index).to_owned(),
            incident_first_error_count: incident_errors.filter(is_first_error).count() as u64,
            first_error_count: scored_errors.filter(is_first_error).count() as u64,
            recurring_windows: if has_provider {
                self.detect_recurring_windows(&detector, rows, &records)
            } else {
                Vec::new()
            },
            records,
        }
    }

    /// The windows of the provider, whose rows are `rows`, and those of its pairs that the provider's do not explain.
    fn detect_recurring_windows(
        &self,
        detector: &IncidentDetector<'_>,
        rows: &[RowRef],
        records: &[(IncidentRecord, &[RowRef])],
    ) -> Vec<RecurringWindow> {
        let provider_detector = RecurrenceDetector {
            log: self.log,
            evaluation_filter: self.evaluation_filter,
            zone: self.config.zone.unwrap_or(Zone::UTC),
            rows,
            errors: &detector.errors,
            min_incident_rate: MIN_OUTAGE_ERROR_RATE,
            threshold: detector.compute_cusum_threshold(),
        };
        let provider = self.log.get_label_value(self.log.rows[rows[0].index()].profile(), self.provider_label_index);
        let mut windows = provider_detector.detect_windows(&IncidentKey { provider: provider.to_owned(), hotel: None });
        let provider_schedules = Vec::from_iter(windows.iter().map(|window| window.schedule));
        // Folding every pair would cost another pass over the log, so a pair needs incidents on several days. One
        // whose rows mostly succeed may span several occurrences of a window.
        for pair_records in records.chunk_by(|left, right| left.0.hotel_code == right.0.hotel_code) {
            let (IncidentRecord { incident, hotel_code, .. }, rows) = &pair_records[0];
            let is_unexplained = |(record, _): &&(IncidentRecord, _)| {
                !provider_schedules.iter().any(|schedule| schedule.contains(record.incident.get_midpoint()))
            };
            let count_days = |(record, _): &(IncidentRecord, _)| {
                let Incident { start, end, counts, .. } = record.incident;
                1 + if counts.error_rate() <= Some(MIN_PAIR_ERROR_RATE) { ((end - start) / DAY) as usize } else { 0 }
            };
            let day_count: usize = pair_records.iter().filter(is_unexplained).map(count_days).sum();
            if hotel_code.is_some() && day_count > MAX_COINCIDENT_DAYS {
                let errors = Vec::from_iter(rows.iter().copied().filter(|row| row.is_error()));
                let pair_detector = RecurrenceDetector {
                    rows,
                    errors: &errors,
                    min_incident_rate: MIN_PAIR_ERROR_RATE,
                    ..provider_detector
                };
                windows.extend(pair_detector.detect_windows(&incident.key));
            }
        }
        windows
    }

    /// The value of `column` that has most of the errors of an incident's `rows`, if the other rows do not fail.
    fn find_shared_value(&self, rows: &[RowRef], column: &BreakdownColumn) -> Option<SharedValue> {
        let mut tally_by_code = HashMap::<u32, OutcomeTally>::default();
        for row in rows {
            let code = self.log.get_label_code(self.log.rows[row.index()].profile(), column.label_index);
            let tally = tally_by_code.entry(code).or_default();
            *tally = *tally + OutcomeTally { row_count: 1, error_count: row.is_error().into() };
        }
        let total: OutcomeTally = tally_by_code.values().copied().sum();
        let (code, tally) = tally_by_code.into_iter().find(|(_, tally)| 2 * tally.error_count > total.error_count)?;
        (code != NULL_LABEL_CODE && is_isolated_failure(tally, total)).then(|| SharedValue {
            column: column.column.clone(),
            value: self.log.labels[column.label_index].values.get_str(code).to_owned(),
        })
    }

    /// `key_rows` are all the rows of the incident's provider or pair. `None` if the incident has no scored error.
    fn build_record(&self, detected: &DetectedIncident, key_rows: &[RowRef]) -> Option<IncidentRecord> {
        let log = self.log;
        let rows = slice_by_period(log, &detected.rows, self.evaluation_filter.period);
        let first_error = &log.rows[rows.iter().find(|row| row.is_error())?.index()];
        let last_error = &log.rows[rows.iter().rfind(|row| row.is_error())?.index()];
        let mut counts = Counts::default();
        let mut error_indices = Vec::new();
        for index in rows.iter().map(|row| row.index()) {
            let row = &log.rows[index];
            if self.evaluation_filter.includes(row) {
                counts += Counts::from_row(row);
                error_indices.extend(row.is_error().then_some(index as u32));
            }
        }
        let profile = first_error.profile();
        let hotel_label_index = self.hotel_label_index.filter(|_| detected.pair_index.is_some());
        let provider = log.get_label_value(profile, self.provider_label_index).to_owned();
        let hotel = hotel_label_index.map(|label| log.get_label_value(profile, label).to_owned());
        let key_hash = xxh3_64_with_seed(hotel.as_deref().unwrap_or_default().as_bytes(), xxh3_64(provider.as_bytes()));
        let incident = Incident {
            id: xxh3_64_with_seed(&first_error.time.to_le_bytes(), key_hash),
            key: IncidentKey { provider, hotel },
            group: None,
            shared_values: (self.config.group_columns.iter())
                .filter_map(|column| self.find_shared_value(rows, column))
                .collect(),
            start: first_error.time,
            end: last_error.time,
            counts,
            baseline_rate_ppm: (detected.baseline_rate * 1e6).round() as u32,
            timeline: None,
        };
        (counts.error_count > 0).then(|| IncidentRecord {
            incident,
            provider_code: log.get_label_code(profile, self.provider_label_index),
            hotel_code: hotel_label_index.map(|label| log.get_label_code(profile, label)),
            has_recovered: key_rows.last().is_some_and(|row| log.rows[row.index()].time > last_error.time),
            error_indices,
            timeline_error_indices: Vec::new(),
        })
    }

    /// The timeline extends a third of the incident's duration before its start, and half after its end, to show the
    /// over-block time.
    fn add_timeline(&self, record: &mut IncidentRecord, key_rows: &[RowRef]) {
        let Incident { start, end, counts, .. } = record.incident;
        let min_step = (end - start) / (counts.row_count / 4).clamp(MIN_TIMELINE_STEPS, MAX_TIMELINE_STEPS) as Span;
        let step = TIMELINE_STEP_SIZES.into_iter().find(|step| *step >= min_step).unwrap_or((min_step / DAY + 1) * DAY);
        let incident_step_count = (end.div_euclid(step) - start.div_euclid(step) + 1) as usize;
        let leading_step_count = incident_step_count / 3 + 1;
        let step_count = leading_step_count + incident_step_count + incident_step_count / 2 + 2;
        let from = (start.div_euclid(step) - leading_step_count as Span) * step;
        let mut timeline = IncidentTimeline { from, step, rows: vec![0; step_count], errors: vec![0; step_count] };
        let period = Period { from, to: timeline.end_time() };
        for index in slice_by_period(self.log, key_rows, period).iter().map(|row| row.index()) {
            let row = &self.log.rows[index];
            if self.evaluation_filter.includes(row) {
                let step_index = timeline.get_step_index(row.time);
                timeline.rows[step_index] += 1;
                timeline.errors[step_index] += u64::from(row.is_error());
                record.timeline_error_indices.extend(row.is_error().then_some(index as u32));
            }
        }
        record.incident.timeline = Some(timeline);
    }
}
