//! Replays a job's rows through the engine, and collects the blocked keys.

use rayon::prelude::*;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::engine::{Engine, GuardSummary, KeyRetention, KeyStatus, RestoredEngine, Snapshot};
use stopsell_core::error::Result;
use stopsell_core::normalization::Normalization;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{Period, Span, Time};
use stopsell_log::store::{Log, Row};

use super::cells::has_undecodable_key;
use super::changes::{EndedBlock, PublishedBlocks};
use super::dedup_window::{DedupResult, RowSubset};
use super::diagnostics::check_restored_state;
use super::fallback_state::StateSelection;
use super::history::BlocklistHistory;
use super::job_state::DriverState;
use super::sampling::{BlockedRowObserver, SampleClassifier, TrafficCounter};
use super::traffic::{ExportTraffic, TrafficModel};
use crate::replay::driver::{EngineDriver, RowObserver, replay_partition, replay_rows};
use crate::replay::partitions::{Partitions, get_partition_columns};
use crate::replay::schedule::FetchedRow;

pub struct BlocklistJob<'a> {
    pub log: &'a Log,
    pub rule_set: &'a RuleSet,
    pub list_time: Time,
    /// The duration to add to each rule's `delay`.
    pub extra_delays: &'a [Span],
    /// The period in which the export omits the calls that `rule_set` blocks. The job's own history takes precedence.
    pub censored_period: Option<Period>,
    /// Whether `log.decision` records what `rule_set` did in production.
    pub has_decisions: bool,
    /// Whether no service enforces the job's blocklists.
    pub is_shadow: bool,
}

pub struct BlocklistContents {
    pub blocked_keys: Vec<KeyStatus>,
    pub guard_summary: GuardSummary,
}

/// The result of one run of the job.
pub struct JobRun {
    pub contents: BlocklistContents,
    pub started: Vec<KeyStatus>,
    pub ended: Vec<EndedBlock>,
    /// About the restored state.
    pub diagnostics: Vec<Diagnostic>,
    /// The new contents of the state file, if there is one.
    pub encoded_state: Vec<u8>,
}

impl JobRun {
    /// A run with no state, for which every block is new.
    pub fn from_contents(contents: BlocklistContents) -> Self {
        let started = contents.blocked_keys.clone();
        Self { contents, started, ended: Vec::new(), diagnostics: Vec::new(), encoded_state: Vec::new() }
    }
}

/// The rows at or before `time` that `log.decision` records as blocked.
pub fn get_blocked_rows(log: &Log, time: Time) -> &[Row] {
    &log.blocked_rows[..log.blocked_rows.partition_point(|row| row.time <= time)]
}

impl BlocklistJob<'_> {
    /// Continues from the `selection` of the state file, which is `None` for the first run.
    pub fn run_with_state(
        &self,
        selection: Option<StateSelection<'_>>,
        mut state: DriverState,
        normalization: &Normalization,
        rows: &DedupResult,
        last_row_time: Time,
    ) -> Result<JobRun> {
        let (engine, predecessors, diagnostics) = match &selection {
            Some(selection) => {
                let mut restored = Engine::restore(self.rule_set, normalization, selection.state.bytes)?;
                state.history.set_rules(&restored.predecessors, self.list_time);
                self.relearn(&mut restored, normalization, rows, &state.history)?;
                let diagnostics = selection.warning.iter().cloned().chain(check_restored_state(&restored.outcomes));
                (restored.engine, restored.predecessors, diagnostics.collect())
            }
            None => (Engine::new(self.rule_set, normalization), Vec::new(), Vec::new()),
        };
        let (snapshot, contents) =
            self.run_incremental(engine, &rows.new_rows, &mut state.history, &mut state.traffic_model, last_row_time)?;
        let (started, ended) = state.published_blocks.compare(&predecessors, &contents.blocked_keys, self.list_time);
        state.published_blocks = PublishedBlocks::new(self.rule_set, &contents.blocked_keys);
        let mut encoded_state = snapshot.encode_with_driver_state(&state.encode());
        encoded_state.extend(selection.map(|selection| selection.encode_fallback(last_row_time)).unwrap_or_default());
        Ok(JobRun { contents, started, ended, diagnostics, encoded_state })
    }

    /// Gives the rules and guards that are new or changed the evidence in the rows that earlier runs have counted.
    fn relearn(
        &self,
        restored: &mut RestoredEngine,
        normalization: &Normalization,
        rows: &DedupResult,
        history: &BlocklistHistory,
    ) -> Result<()> {
        // The calls that earlier lists blocked are already charged, so a sampled row represents only itself.
        let classifier = SampleClassifier { history: Some((history, 0.0)), ..self.create_classifier() };
        let RowSubset { row_indices, blocked_rows } = &rows.counted_rows;
        let latencies = row_indices.iter().map(|index| self.log.latency.get_for_row(&self.log.rows[*index]));
        let Some(max_latency) = latencies.max() else { return Ok(()) };
        // The export may lack a call that started just before `complete_from`, and ended after it.
        let complete_from = if rows.complete_from == Time::MIN { Time::MIN } else { rows.complete_from + max_latency };
        restored.relearn(self.rule_set, normalization, complete_from, |engine| {
            Ok(self.replay_rows(engine, row_indices, blocked_rows, classifier)?.0)
        })
    }

    /// Continues from a restored `engine` with the export's `new_rows`. `last_row_time` is that of the latest row in any
    /// export. The snapshot is taken before the engine advances to the time of the blocklist.
    fn run_incremental(
        &self,
        engine: Engine,
        new_rows: &RowSubset,
        history: &mut BlocklistHistory,
        traffic_model: &mut TrafficModel,
        last_row_time: Time,
    ) -> Result<(Snapshot, BlocklistContents)> {
        let Self { log, rule_set, .. } = *self;
        let estimates_traffic = rule_set.guards.budget.is_some() && !self.has_decisions;
        let records_blocklists = estimates_traffic && !self.is_shadow;
        if !records_blocklists {
            *history = BlocklistHistory::default();
        }
        let mut engine = if estimates_traffic {
            traffic_model.set_rules(rule_set);
            let sample_weight = traffic_model.compute_sample_weight(rule_set);
            let counter = TrafficCounter {
                classifier: SampleClassifier { history: Some((history, sample_weight)), ..self.create_classifier() },
                sample_rate: rule_set.guards.let_through.map_or(1.0, |rate| rate.to_f64()),
                traffic: ExportTraffic::new(log),
            };
            let (mut engine, TrafficCounter { traffic, .. }) =
                self.replay_rows(engine, &new_rows.row_indices, &[], counter)?;
            // The intervals that end within this export are kept for one more run, to classify rows that arrive late.
            let previous_end_time = traffic_model.end_time().unwrap_or(Time::MIN);
            traffic_model.charge_and_update(&mut engine, rule_set, history, log, &traffic, last_row_time);
            history.evict_before(previous_end_time);
            engine
        } else {
            *traffic_model = TrafficModel::default();
            self.replay_rows(engine, &new_rows.row_indices, &new_rows.blocked_rows, self.create_classifier())?.0
        };
        let mut snapshot = engine.take_snapshot(rule_set, KeyRetention::Active);
        let contents = self.collect_contents(&mut engine);
        snapshot.record_blocks(&engine, self.list_time);
        if records_blocklists {
            history.record_blocklist(self.list_time, &contents.blocked_keys);
        }
        Ok((snapshot, contents))
    }

    /// With no state to restore or save, replays independent partitions of the log in parallel.
    pub fn run_stateless(&self) -> Result<BlocklistContents> {
        let Self { log, rule_set, .. } = *self;
        let row_count = log.count_rows_through(self.list_time);
        // A guard that constrains the partition has state, and its summary must cover the whole log.
        if !rule_set.guards.list_partitions().is_empty() {
            let (row_indices, blocked_rows) = (Vec::from_iter(0..row_count), get_blocked_rows(log, self.list_time));
            let (mut engine, _) =
                self.replay_rows(Engine::new(rule_set, log), &row_indices, blocked_rows, self.create_classifier())?;
            return Ok(self.collect_contents(&mut engine));
        }
        let partitions = Partitions::new(log, &get_partition_columns(log, rule_set), row_count)?;
        let profile_map = partitions.localize_profiles(log);
        let list_partition_keys = |partition: usize| {
            let profile_count = profile_map.representative_profiles[partition].len();
            let mut drivers =
                [(self.create_driver(Engine::new(rule_set, log), profile_count)?, self.create_classifier())];
            replay_partition(log, &partitions, &profile_map, partition, &mut drivers);
            let [(mut driver, _)] = drivers;
            Ok(self.collect_contents(&mut driver.engine).blocked_keys)
        };
        let keys_by_partition = partitions.par_iter_indices().map(list_partition_keys).collect::<Result<Vec<_>>>()?;
        // A new engine gives the keys of static lists, which are blocked even if the log has no rows.
        let mut contents = self.collect_contents(&mut Engine::new(rule_set, log));
        contents.blocked_keys.extend(keys_by_partition.into_iter().flatten());
        KeyStatus::sort_and_dedup(&mut contents.blocked_keys);
        Ok(contents)
    }

    /// Replays the rows at `row_indices`, merged by time with the `blocked_rows` if those are the rule set's.
    fn replay_rows<Observer: RowObserver>(
        &self,
        engine: Engine,
        mut row_indices: &[usize],
        blocked_rows: &[Row],
        observer: Observer,
    ) -> Result<(Engine, Observer)> {
        let mut drivers = [(self.create_driver(engine, self.log.iter_profile_ids().len())?, observer)];
        let replay_indices = |indices: &[usize], drivers: &mut [_]| {
            replay_rows(self.log, indices.iter().copied(), |profile| profile as usize, drivers);
        };
        for &row in blocked_rows.iter().filter(|_| self.has_decisions) {
            let earlier_count = row_indices.iter().take_while(|index| self.log.rows[**index].time <= row.time).count();
            replay_indices(&row_indices[..earlier_count], &mut drivers);
            row_indices = &row_indices[earlier_count..];
            // A blocked row has no index in `log.rows`, and its observer reads none.
            let fetched_row =
                FetchedRow { row_index: usize::MAX, row, latency: 0, local_profile: row.profile() as usize };
            drivers[0].0.process_row(&fetched_row, &mut BlockedRowObserver(self.log));
        }
        replay_indices(row_indices, &mut drivers);
        let [(driver, observer)] = drivers;
        Ok((driver.engine, observer))
    }

    fn create_classifier(&self) -> SampleClassifier<'_> {
        SampleClassifier {
            decision_log: self.has_decisions.then_some(self.log),
            history: None,
            censored_period: self.censored_period,
        }
    }

    fn collect_contents(&self, engine: &mut Engine) -> BlocklistContents {
        let mut blocked_keys = engine.list_blocked_keys(self.list_time, &mut ());
        blocked_keys.retain(|status| !has_undecodable_key(status));
        BlocklistContents { guard_summary: engine.summarize_guards(self.list_time, &blocked_keys), blocked_keys }
    }

    fn create_driver(&self, mut engine: Engine, profile_count: usize) -> Result<EngineDriver<'_>> {
        engine.add_delays(self.extra_delays);
        EngineDriver::new(engine, self.log, profile_count)
    }
}
