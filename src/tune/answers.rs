//! The results of the queries of a sharded search, and how those of two shards merge.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use stopsell_core::error::{Result, bail};
use stopsell_core::rule::search::{MarginalEffect, OutcomeCounts};
use stopsell_core::units::Time;

use super::sharded_forecast::{ProviderActivities, ReplayResults, SessionTotals};
use super::tuning_log::SweepSummary;
use crate::backtest::sharded::ShardedBacktestState;
use crate::counterfactual::customers::{RetrySample, SessionStatistics};
use crate::incident::Incidents;
use crate::metrics::stable_hash::StableHash;
use crate::metrics::sums::add_elementwise;
use crate::metrics::{Impact, TrafficTotals};
use crate::replay::{Counts, SegmentTotals};
use crate::score::log_summary::LogSummary;
use crate::shard::{Mergeable, SHARD_JOB_MISMATCH};

/// A type that a query can return.
pub trait AnswerValue: Clone {
    fn into_answer(self) -> Answer;

    /// `None` if `answer` has another type.
    fn from_answer(answer: &Answer) -> Option<&Self>;
}

/// Each entry is a variant, its type, and a function that merges a value into another.
macro_rules! declare_answers {
    ($($(#[$attribute:meta])* $variant:ident($value:ty) => $merge:expr,)*) => {
        #[derive(Serialize, Deserialize)]
        pub enum Answer {
            $($(#[$attribute])* $variant(Box<$value>),)*
        }

        impl Answer {
            pub fn merge(&mut self, other: Self) -> Result<()> {
                match (self, other) {
                    $((Self::$variant(left), Self::$variant(right)) => {
                        let merge: fn(&mut $value, $value) -> Result<()> = $merge;
                        merge(left, *right)
                    })*
                    _ => bail!(SHARD_JOB_MISMATCH, "two shards gave results of different types for one query"),
                }
            }
        }

        $(impl AnswerValue for $value {
            fn into_answer(self) -> Answer {
                Answer::$variant(Box::new(self))
            }

            fn from_answer(answer: &Answer) -> Option<&Self> {
                if let Answer::$variant(value) = answer { Some(&**value) } else { None }
            }
        })*
    };
}

declare_answers! {
    LogSummary(LogSummary) => LogSummary::merge,
    SweepSummary(SweepSummary) => SweepSummary::merge,
    Backtest(ShardedBacktestState) => ShardedBacktestState::merge,
    Count(u64) => add_value,
    Counts(Vec<u64>) => add_vector,
    OutcomeCounts(OutcomeCounts) => add_value,
    SegmentTotals(Vec<SegmentTotals>) => add_vector,
    Traffic(Vec<TrafficTotals>) => add_vector,
    Impacts(Vec<Impact>) => add_vector,
    ErrorsByRowCount(BTreeMap<u64, u64>) => add_map,
    ErrorsByClass(BTreeMap<String, u64>) => add_map,
    /// For each shard, the incidents and the traffic of the training period.
    Incidents(Vec<(Incidents, Counts)>) => concatenate,
    /// Each key's values, its counts, and its counts before some time. A key is in only one shard.
    KeyCounts(Vec<(Vec<String>, [OutcomeCounts; 2])>) => concatenate,
    /// The bits of each score, since JSON has no infinity, and its counts. A score may repeat.
    ScoreCounts(Vec<(u64, OutcomeCounts)>) => concatenate,
    /// Sorted.
    Times(Vec<Time>) => |times, other| merge_sorted(times, other, |time| *time),
    /// Sorted by row hash.
    MarginalEffects(Vec<(StableHash, MarginalEffect)>) => |effects, other| {
        merge_sorted(effects, other, |(row_hash, _)| *row_hash)
    },
    RetrySample(RetrySample) => |sample, other| {
        sample.merge(other);
        Ok(())
    },
    SessionStatistics(Vec<SessionStatistics>) => |statistics, other| {
        statistics.iter_mut().zip(other).for_each(|(left, right)| left.merge(right));
        Ok(())
    },
    ProviderActivities(ProviderActivities) => ProviderActivities::merge,
    SessionTotals(SessionTotals) => SessionTotals::merge,
    ReplayResults(ReplayResults) => ReplayResults::merge,
}

fn add_value<T: AddAssign>(sum: &mut T, addend: T) -> Result<()> {
    *sum += addend;
    Ok(())
}

fn add_vector<T: AddAssign, Sums: AsMut<[T]>>(sums: &mut Sums, addends: Vec<T>) -> Result<()> {
    add_elementwise(sums.as_mut(), addends);
    Ok(())
}

fn add_map<Key: Ord>(sums: &mut BTreeMap<Key, u64>, addends: BTreeMap<Key, u64>) -> Result<()> {
    addends.into_iter().for_each(|(key, addend)| *sums.entry(key).or_default() += addend);
    Ok(())
}

fn concatenate<T>(items: &mut Vec<T>, other: Vec<T>) -> Result<()> {
    items.extend(other);
    Ok(())
}

fn merge_sorted<T, Key: Ord>(items: &mut Vec<T>, other: Vec<T>, get_key: fn(&T) -> Key) -> Result<()> {
    items.extend(other);
    // The stable sort merges two sorted runs in linear time.
    items.sort_by_key(get_key);
    Ok(())
}
