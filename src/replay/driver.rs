//! The engine path, for any rule set: passes each row of a log to the [engine](stopsell_core::engine).

use fixedbitset::FixedBitSet;
use stopsell_core::columns::{CellAccessor, ColumnUsage};
use stopsell_core::engine::{BlockObserver, Decision, DecisionRecord, Engine, ResolvedKey, SampleStatus};
use stopsell_core::error::Result;
use stopsell_core::prefetch::prefetch_values;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Time;
use stopsell_log::store::{Log, Row};

use super::key_groups::FETCH_BATCH_ROWS;
use super::partitions::{PartitionKeyMap, Partitions};
use super::schedule::{Completion, FetchedRow, ScheduledBatch, Scheduler};

/// Callbacks for each row of a replay.
pub trait RowObserver: BlockObserver {
    /// Whether the observer evaluates the rules, for a driver [with only guards](EngineDriver::for_guards). It then
    /// receives only the decisions on covered rows and on those of sessions.
    const EVALUATES_RULES: bool = false;

    /// Called before the decision on the first row of a profile, with one key for each rule.
    fn on_keys_resolved(&mut self, _profile: u32, _resolved_keys: &[ResolvedKey]) {}

    /// Whether a rule that the observer evaluates blocks the row.
    fn is_row_covered(&mut self, _row_index: usize, _row: &Row) -> bool {
        false
    }

    /// Called before the decision on each row that is not covered.
    fn get_sampling(&self, _row: &Row, _resolved_keys: &[ResolvedKey], _engine: &Engine) -> SampleStatus {
        SampleStatus::NotSampled
    }

    /// Called after each decision, before the engine receives another outcome. `row_index` indexes the log.
    fn on_decision(
        &mut self,
        _row_index: usize,
        _row: &Row,
        _decision: Decision,
        _resolved_keys: &[ResolvedKey],
        _engine: &Engine,
    ) {
    }
}

impl RowObserver for () {}

/// An engine, bound to the columns of a log.
pub struct EngineDriver<'a> {
    pub engine: Engine,
    log: &'a Log,
    /// The source of each of the engine's columns.
    column_sources: Vec<DriverColumnSource<'a>>,
    /// `resolved_key_count()` keys for each local profile, so that a profile's text is read only for its first row.
    resolved_keys: Vec<ResolvedKey>,
    /// For each local profile.
    is_resolved: FixedBitSet,
    /// The decision about each of the current batch's [calls](ScheduledBatch::calls) so far.
    records: Vec<DecisionRecord>,
}

enum DriverColumnSource<'a> {
    Label(usize),
    Scores(&'a [f64]),
    Absent,
}

struct LogRowCells<'a> {
    log: &'a Log,
    sources: &'a [DriverColumnSource<'a>],
    /// The source of the labels.
    profile: u32,
    /// The source of the scores and the session.
    row: &'a Row,
}

impl CellAccessor for LogRowCells<'_> {
    fn get_text(&self, column_index: usize) -> &str {
        if let DriverColumnSource::Label(label_index) = self.sources[column_index] {
            self.log.get_label_value(self.profile, label_index)
        } else {
            ""
        }
    }

    #[inline]
    fn get_score(&self, column_index: usize) -> f64 {
        if let DriverColumnSource::Scores(scores) = self.sources[column_index] {
            scores[self.row.position as usize]
        } else {
            f64::NAN
        }
    }

    fn get_session_hash(&self) -> Option<u64> {
        self.log.get_session_hash(self.row)
    }
}

impl<'a> EngineDriver<'a> {
    /// The rows to replay must have a `local_profile` below `profile_count`.
    pub fn new(engine: Engine, log: &'a Log, profile_count: usize) -> Result<Self> {
        let find_source = |(name, usage): &(String, ColumnUsage)| match usage {
            ColumnUsage::Decision | ColumnUsage::Evidence => log.find_label_index(name).map(DriverColumnSource::Label),
            ColumnUsage::Score => log.get_scores(name).map(DriverColumnSource::Scores),
            ColumnUsage::Optional => {
                Ok(log.find_label_index(name).map_or(DriverColumnSource::Absent, DriverColumnSource::Label))
            }
        };
        Ok(Self {
            column_sources: engine.columns().iter().map(find_source).collect::<Result<_>>()?,
            resolved_keys: vec![ResolvedKey::OUT_OF_SCOPE; profile_count * engine.resolved_key_count()],
            is_resolved: FixedBitSet::with_capacity(profile_count),
            records: Vec::new(),
            engine,
            log,
        })
    }

    /// A driver with a new engine, for one partition.
    pub fn for_partition(
        rule_set: &RuleSet,
        log: &'a Log,
        profiles: &PartitionKeyMap,
        partition_index: usize,
    ) -> Result<Self> {
        Self::new(Engine::new(rule_set, log), log, profiles.representative_profiles[partition_index].len())
    }

    /// A driver for the whole log, with only the guards of `rule_set`. None of them may depend on when a key is first
    /// seen, because all keys are resolved here, where that does not delay the serial replay.
    pub fn for_guards(rule_set: &RuleSet, log: &'a Log) -> Result<Self> {
        let mut driver = Self::new(Engine::without_rules(rule_set, log), log, log.iter_profile_ids().len())?;
        for profile in log.iter_profile_ids() {
            let cells = LogRowCells { log, sources: &driver.column_sources, profile, row: &Row::default() };
            let resolved_keys = get_profile_keys(&mut driver.resolved_keys, &driver.engine, profile as usize);
            driver.engine.resolve_keys(Time::MIN, &cells, resolved_keys);
        }
        driver.is_resolved.insert_range(..);
        Ok(driver)
    }

    /// Loads the state for `batch` into the CPU cache. `key_buffer` is scratch space.
    fn prefetch_rows(&self, batch: &[FetchedRow], key_buffer: &mut Vec<u32>) {
        let key_count = self.engine.resolved_key_count();
        for source in &self.column_sources {
            if let DriverColumnSource::Scores(scores) = source {
                prefetch_values(batch.iter().map(|fetched_row| scores[fetched_row.row.position as usize]));
            }
        }
        self.engine.prefetch(key_buffer, |key_index| {
            batch.iter().map(move |fetched_row| self.resolved_keys[fetched_row.local_profile * key_count + key_index])
        });
    }

    /// Decides one row, and reports its outcome unless it is blocked.
    #[inline]
    pub fn process_row<Observer: RowObserver>(&mut self, fetched_row: &FetchedRow, observer: &mut Observer) {
        let is_covered = observer.is_row_covered(fetched_row.row_index, &fetched_row.row);
        let mut record = DecisionRecord::new(fetched_row.row.time);
        self.decide_row(fetched_row, is_covered, &mut record, observer);
        if record.decision != Decision::Blocked {
            if Observer::EVALUATES_RULES {
                self.engine.advance_clock(fetched_row.row.time, observer);
            }
            let resolved_keys = get_profile_keys(&mut self.resolved_keys, &self.engine, fetched_row.local_profile);
            self.engine.report_result(&record, resolved_keys, &fetched_row.to_result());
        }
    }

    #[inline(always)]
    fn decide_row<Observer: RowObserver>(
        &mut self,
        fetched_row: &FetchedRow,
        is_covered: bool,
        record: &mut DecisionRecord,
        observer: &mut Observer,
    ) {
        if Observer::EVALUATES_RULES && !is_covered && !self.log.has_sessions() {
            return;
        }
        let FetchedRow { row_index, ref row, local_profile, .. } = *fetched_row;
        let cells = LogRowCells { log: self.log, sources: &self.column_sources, profile: row.profile(), row };
        let resolved_keys = get_profile_keys(&mut self.resolved_keys, &self.engine, local_profile);
        if !self.is_resolved.contains(local_profile) {
            self.is_resolved.insert(local_profile);
            self.engine.resolve_keys(row.time, &cells, resolved_keys);
            self.engine.mark_evidence(&cells, resolved_keys);
            observer.on_keys_resolved(row.profile(), resolved_keys);
        }
        if is_covered {
            self.engine.decide_covered_call(record, resolved_keys, &cells);
        } else if Observer::EVALUATES_RULES {
            self.engine.register_call(record, resolved_keys, &cells);
        } else {
            let sampling = observer.get_sampling(row, resolved_keys, &self.engine);
            self.engine.decide_call(record, resolved_keys, &cells, sampling, observer);
        }
        observer.on_decision(row_index, row, record.decision, resolved_keys, &self.engine);
    }

    #[inline(always)]
    fn report_completion(&mut self, batch: &ScheduledBatch, records: &[DecisionRecord], completion: &Completion) {
        let record = &records[completion.call_index];
        if record.decision != Decision::Blocked {
            let call = &batch.calls[completion.call_index];
            let resolved_keys = get_profile_keys(&mut self.resolved_keys, &self.engine, call.local_profile);
            self.engine.report_result(record, resolved_keys, &call.to_result());
        }
    }

    fn process_batch<Observer: RowObserver>(
        &mut self,
        batch: &ScheduledBatch,
        key_buffer: &mut Vec<u32>,
        observer: &mut Observer,
    ) {
        let records_in_flight = Vec::from_iter(batch.previous_indices.iter().map(|index| self.records[*index]));
        let mut records = std::mem::take(&mut self.records);
        records.clear();
        records.extend(records_in_flight);
        let mut completions = &batch.completions[..];
        for rows in batch.get_new_rows().chunks(FETCH_BATCH_ROWS) {
            self.prefetch_rows(rows, key_buffer);
            if batch.completions.is_empty() {
                rows.iter().for_each(|fetched_row| self.process_row(fetched_row, observer));
                continue;
            }
            let first_index = records.len();
            records.extend(rows.iter().map(|fetched_row| DecisionRecord::new(fetched_row.row.time)));
            for (index, fetched_row) in rows.iter().enumerate() {
                let is_covered = observer.is_row_covered(fetched_row.row_index, &fetched_row.row);
                // Without rules, only the decision on a covered row reads results. Reporting them in longer runs makes
                // the branches of both loops predictable.
                if !Observer::EVALUATES_RULES || is_covered || index + 1 == rows.len() {
                    self.report_completions_before(fetched_row.row.time, batch, &records, &mut completions, observer);
                }
                self.decide_row(fetched_row, is_covered, &mut records[first_index + index], observer);
            }
        }
        self.records = records;
    }

    /// Reports those of `completions` that end before `time`, and removes them.
    #[inline(always)]
    fn report_completions_before(
        &mut self,
        time: Time,
        batch: &ScheduledBatch,
        records: &[DecisionRecord],
        completions: &mut &[Completion],
        observer: &mut impl RowObserver,
    ) {
        while let [completion, later_completions @ ..] = completions
            && completion.end_time < time
        {
            // This delivers the previous result first, so a queue with no delay holds only one.
            self.engine.advance_clock(completion.end_time, observer);
            self.report_completion(batch, records, completion);
            *completions = later_completions;
        }
    }
}

#[inline]
fn get_profile_keys<'a>(keys: &'a mut [ResolvedKey], engine: &Engine, local_profile: usize) -> &'a mut [ResolvedKey] {
    let key_count = engine.resolved_key_count();
    &mut keys[local_profile * key_count..(local_profile + 1) * key_count]
}

/// Replays a partition with several drivers, which share each fetch: fetching a row costs as much as deciding it.
pub fn replay_partition(
    log: &Log,
    partitions: &Partitions,
    profiles: &PartitionKeyMap,
    partition_index: usize,
    drivers: &mut [(EngineDriver<'_>, impl RowObserver)],
) {
    let row_indices = partitions.get_rows(partition_index).iter().map(|row_ref| row_ref.index());
    replay_rows(log, row_indices, |profile| profiles.key_by_profile[profile as usize] as usize, drivers);
}

/// Like [`replay_partition`], for any `row_indices` in ascending order.
pub fn replay_rows(
    log: &Log,
    row_indices: impl Iterator<Item = usize> + Send,
    get_local_profile: impl Fn(u32) -> usize + Send,
    drivers: &mut [(EngineDriver<'_>, impl RowObserver)],
) {
    let mut scheduler = Scheduler { log, row_indices, get_local_profile };
    let [mut batch, mut next_batch] = <[ScheduledBatch; 2]>::default();
    let mut key_buffer = Vec::new();
    scheduler.fill_batch(&next_batch, &mut batch);
    while !batch.get_new_rows().is_empty() {
        // An idle thread prepares the next batch, as when a budget guard makes the whole log one partition.
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| scheduler.fill_batch(&batch, &mut next_batch));
            drivers.iter_mut().for_each(|(driver, observer)| driver.process_batch(&batch, &mut key_buffer, observer));
        });
        std::mem::swap(&mut batch, &mut next_batch);
    }
    // The clock stays at the last row, and the results of the calls in flight become pending.
    for (driver, observer) in drivers {
        driver.process_batch(&batch, &mut key_buffer, observer);
        let records = std::mem::take(&mut driver.records);
        batch.completions.iter().for_each(|completion| driver.report_completion(&batch, &records, completion));
    }
}
