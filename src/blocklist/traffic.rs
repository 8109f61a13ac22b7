//! Estimates the calls that enforced blocklists removed from an export, and charges them to the budget guard.
//!
//! There are two estimates. A listed key's *expected traffic* is its usual share of the calls, at the volume that the
//! unlisted keys show. It is stable, but biased if keys are listed at unusual times. The *weighted sample* is unbiased, but noisy while
//! it is small. The charge is a credibility-weighted mean of the two, which moves toward the sample as the sample grows.
//!
//! Traffic is counted by *segment*: a combination of values in the columns on which a block or its cost depends. Every
//! call is in exactly one segment, so a call that several rules list is charged once. A session's sequence of calls
//! counts as one call, as it does in the guard.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::columns::CellAccessor;
use stopsell_core::engine::{Decision, DecisionRecord, Engine, ResolvedKey, SampleStatus};
use stopsell_core::parse::is_same_column_name;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Time;
use stopsell_log::store::Log;

use super::history::BlocklistHistory;
use super::segment_shares::{Segment, SegmentShare, SegmentShares, compute_decay};

/// With this many sampled calls, the two estimates have equal weight. It is `1 / σ²` for a relative error `σ` of about
/// 30% in the expected traffic.
const EQUAL_WEIGHT_SAMPLE_SIZE: f64 = 10.0;

#[derive(Default, Serialize, Deserialize)]
pub struct TrafficModel {
    /// The columns that define a segment.
    columns: Vec<String>,
    /// Its counts include the estimated blocked calls, so listing a segment does not lower its share.
    shares: SegmentShares,
    /// Decays with the budget's `over` as the time constant.
    sampled_call_count: f64,
    /// The time through which calls have been counted and charged.
    end_time: Option<Time>,
}

/// The calls in the new rows of one export.
pub struct ExportTraffic {
    /// By profile, including the blocked calls that sampled rows represent.
    pub call_counts: Vec<f64>,
    /// The part of `call_counts` that was on no blocklist.
    pub unlisted_call_count: f64,
    pub sampled_call_count: f64,
    pub first_row_time: Option<Time>,
}

/// The cells of a typical call in one segment.
struct SegmentCells<'a> {
    values: &'a [String],
    /// For each column of the engine, its index in `values`.
    value_indices: &'a [Option<usize>],
}

impl CellAccessor for SegmentCells<'_> {
    fn get_text(&self, column: usize) -> &str {
        self.value_indices[column].map_or("", |index| &self.values[index])
    }

    fn get_score(&self, _column: usize) -> f64 {
        f64::NAN
    }

    fn get_session_hash(&self) -> Option<u64> {
        None
    }
}

impl ExportTraffic {
    pub fn new(log: &Log) -> Self {
        let call_counts = vec![0.0; log.iter_profile_ids().len()];
        Self { call_counts, unlisted_call_count: 0.0, sampled_call_count: 0.0, first_row_time: None }
    }
}

fn list_segment_columns(rule_set: &RuleSet) -> Vec<String> {
    let mut columns = Vec::from([ColumnRole::Provider, ColumnRole::Hotel].map(|role| role.name().to_owned()));
    columns.extend(rule_set.rules.iter().flat_map(|rule| rule.wiring().iter_decision_columns()).cloned());
    columns.extend(rule_set.guards.list_required_columns());
    columns.sort();
    columns.dedup();
    columns
}

impl TrafficModel {
    /// Converts the counts to the segments of `rule_set`. They are empty in a column that is new.
    pub fn set_rules(&mut self, rule_set: &RuleSet) {
        let columns = list_segment_columns(rule_set);
        if columns != self.columns {
            let indices =
                Vec::from_iter(columns.iter().map(|column| self.columns.iter().position(|old| old == column)));
            let get_value =
                |segment: &Segment, index: Option<usize>| index.map_or(String::new(), |index| segment[index].clone());
            self.shares.map_segments(|segment| indices.iter().map(|index| get_value(segment, *index)).collect());
            self.columns = columns;
        }
    }

    pub fn end_time(&self) -> Option<Time> {
        self.end_time
    }

    /// The weight of the expected traffic in the charge. The sample has the rest.
    fn compute_prior_weight(&self) -> f64 {
        EQUAL_WEIGHT_SAMPLE_SIZE / (EQUAL_WEIGHT_SAMPLE_SIZE + self.sampled_call_count)
    }

    /// The number of blocked calls to charge for each sampled call.
    pub fn compute_sample_weight(&self, rule_set: &RuleSet) -> f64 {
        let get_odds = |rate: f64| (1.0 - rate) / rate;
        rule_set.guards.let_through.map_or(0.0, |rate| (1.0 - self.compute_prior_weight()) * get_odds(rate.to_f64()))
    }

    fn count_calls_by_segment(&self, log: &Log, export: &ExportTraffic) -> BTreeMap<Segment, f64> {
        let label_indices = Vec::from_iter(self.columns.iter().map(|column| log.find_label_index(column).ok()));
        let mut call_counts = BTreeMap::new();
        for (profile, call_count) in log.iter_profile_ids().zip(&export.call_counts).filter(|(_, count)| **count > 0.0)
        {
            let values = label_indices
                .iter()
                .map(|index| index.map_or("", |index| log.get_label_value(profile, index)).to_owned());
            *call_counts.entry(values.collect()).or_default() += call_count;
        }
        call_counts
    }

    /// Charges `engine` the expected traffic that `history` blocked since the previous export, and then counts the calls
    /// of `export`, which ends at `end_time`.
    pub fn charge_and_update(
        &mut self,
        engine: &mut Engine,
        rule_set: &RuleSet,
        history: &BlocklistHistory,
        log: &Log,
        export: &ExportTraffic,
        end_time: Time,
    ) {
        let Some(budget) = rule_set.guards.budget else { return };
        let start_time = self.end_time.or(export.first_row_time).unwrap_or(end_time);
        let end_time = end_time.max(start_time);
        let duration = end_time - start_time;
        let value_indices = Vec::from_iter(
            (engine.columns().iter())
                .map(|(name, _)| self.columns.iter().position(|column| is_same_column_name(column, name))),
        );
        // For each listed segment, its share of the calls times the share of `duration` for which it was listed.
        let listed_shares: BTreeMap<Segment, SegmentShare> = (self.shares.iter_shares())
            .filter_map(|(values, share)| {
                let cells = SegmentCells { values, value_indices: &value_indices };
                let key_hashes = engine
                    .rules()
                    .iter()
                    .filter_map(|rule| Some(history.hash_key(rule.index, rule.get_key_values(&cells)?)));
                let listed_duration = history.measure_listed_duration(key_hashes, start_time, end_time);
                (listed_duration > 0).then(|| (values.clone(), share.scale(listed_duration as f64 / duration as f64)))
            })
            .collect();
        // The unlisted calls show how busy the period was, and the forecast fills in the listed part. Dividing by the
        // unlisted share instead would be unbounded when a burst that dominates the traffic is listed.
        let total_listed_share: f64 = listed_shares.values().map(|share| share.forecast).sum();
        let total_count = export.unlisted_call_count + total_listed_share * self.shares.forecast_call_count(duration);
        let blocked_share = 1.0 - rule_set.guards.let_through.map_or(0.0, |rate| rate.to_f64());
        let calls_per_share = self.compute_prior_weight() * blocked_share * total_count;

        let mut call_counts = self.count_calls_by_segment(log, export);
        let mut keys = vec![ResolvedKey::OUT_OF_SCOPE; engine.resolved_key_count()];
        for (values, share) in &listed_shares {
            let cells = SegmentCells { values, value_indices: &value_indices };
            let status = SampleStatus::Expected { count: share.forecast * calls_per_share };
            engine.resolve_keys(end_time, &cells, &mut keys);
            let mut record = DecisionRecord::new(end_time);
            engine.decide_call(&mut record, &keys, &cells, status, &mut ());
            if record.decision == Decision::Blocked {
                // Counting the forecast itself would sustain a burst for as long as its segment is listed.
                *call_counts.entry(values.clone()).or_default() += share.long_run * calls_per_share;
            }
        }
        self.shares.update(duration, call_counts, |segment| !listed_shares.contains_key(segment));
        self.sampled_call_count =
            self.sampled_call_count * compute_decay(duration, budget.over) + export.sampled_call_count;
        self.end_time = Some(end_time);
    }
}
