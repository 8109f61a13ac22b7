//! Memoizes the queries of a sharded search, so that each round can run the search again from its start.
//!
//! The search is deterministic, and reads the log only through [`Round::query`]. A query with no memoized answer is
//! *pending*: it returns an error, which unwinds the search. A shard computes its part of each pending answer, and the
//! merge of those parts lets the next run go further. To batch queries in one round, make all of them before
//! propagating an error.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use stopsell_core::error::{Error, INTERNAL_ERROR, Result, bail};
use stopsell_log::store::Log;

use super::answers::{Answer, AnswerValue};
use crate::replay::EvaluationFilter;
use crate::score::log_summary::LogSummary;
use crate::shard::Mergeable;

/// How a round needs the log to be split.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Partitioning {
    /// By the columns that the scopes of all rules share.
    #[default]
    Keys,
    Sessions {
        has_hotel: bool,
    },
    /// One shard has every row.
    WholeLog,
}

/// The merged answers of the rounds so far, or the answers of one shard in one round.
#[derive(Default, Serialize, Deserialize)]
pub struct TuneState {
    /// By query key.
    answers: BTreeMap<String, Answer>,
    /// For the next round.
    pub(super) partitioning: Partitioning,
}

impl Mergeable for TuneState {
    fn merge(&mut self, other: Self) -> Result<()> {
        for (key, answer) in other.answers {
            match self.answers.entry(key) {
                Entry::Occupied(entry) => entry.into_mut().merge(answer)?,
                Entry::Vacant(entry) => _ = entry.insert(answer),
            }
        }
        Ok(())
    }

    fn log_summaries_mut(&mut self) -> Vec<&mut LogSummary> {
        let mut log_summaries = Vec::new();
        for answer in self.answers.values_mut() {
            match answer {
                Answer::LogSummary(log_summary) => log_summaries.push(&mut **log_summary),
                Answer::Backtest(state) => log_summaries.extend(state.log_summaries_mut()),
                _ => {}
            }
        }
        log_summaries
    }
}

impl TuneState {
    /// Adds the merged answers of a round. Once a forecast has its impacts, nothing reads its traces, which are large.
    pub(super) fn add_round(&mut self, round_result: Self) -> Result<()> {
        if round_result.answers.values().any(|answer| matches!(answer, Answer::Impacts(_))) {
            for answer in self.answers.values_mut() {
                match answer {
                    Answer::ReplayResults(results) => results.traces = Vec::new(),
                    Answer::SessionStatistics(statistics) => statistics.clear(),
                    _ => {}
                }
            }
        }
        self.merge(round_result)
    }
}

/// The rows of one shard.
#[derive(Clone, Copy)]
pub struct ShardRows<'a> {
    pub recorded_log: &'a Log,
    /// `recorded_log`, with any hidden calls reconstructed.
    pub log: &'a Log,
    /// For `log`.
    pub filter: &'a EvaluationFilter,
}

/// One run of the search over the memoized answers.
pub struct Round<'a> {
    state: &'a TuneState,
    /// `None` after a merge, where the run only finds the partitioning of the next round.
    shard: Option<ShardRows<'a>>,
    /// The partitioning of the pending queries, and the shard's answers to them.
    pending: RefCell<Option<TuneState>>,
    /// The first error in computing an answer. The search may drop it for that of another query in the batch.
    failure: RefCell<Option<Error>>,
    sequence_number: Cell<usize>,
}

impl<'a> Round<'a> {
    pub fn new(state: &'a TuneState, shard: Option<ShardRows<'a>>) -> Self {
        Self { state, shard, pending: RefCell::default(), failure: RefCell::default(), sequence_number: Cell::new(0) }
    }

    /// A key for a query that its position in the search identifies.
    pub fn allocate_key(&self, name: &str) -> String {
        format!("{name} {}", self.sequence_number.replace(self.sequence_number.get() + 1))
    }

    /// The merge of `compute` over all shards. Queries with equal keys must have equal answers.
    pub fn query<T: AnswerValue>(
        &self,
        key: &str,
        partitioning: Partitioning,
        compute: impl FnOnce(ShardRows<'a>) -> Result<T>,
    ) -> Result<&'a T> {
        if let Some(value) = self.state.answers.get(key).and_then(T::from_answer) {
            return Ok(value);
        }
        let mut pending = self.pending.borrow_mut();
        let pending = pending.get_or_insert_with(|| TuneState { partitioning, ..TuneState::default() });
        if let Some(shard) = self.shard
            && pending.partitioning == partitioning
            && !pending.answers.contains_key(key)
        {
            match compute(shard) {
                Ok(value) => _ = pending.answers.insert(key.to_owned(), value.into_answer()),
                Err(error) => _ = self.failure.borrow_mut().get_or_insert(error),
            }
        }
        bail!(INTERNAL_ERROR, "the query `{key}` is pending")
    }

    /// Interprets the `result` of the search: its value if it finished, and otherwise the pending answers.
    pub fn resolve_result<T>(&self, result: Result<T>) -> Result<ControlFlow<T, TuneState>> {
        match (self.failure.take(), result, self.pending.take()) {
            (Some(error), _, _) => Err(error),
            (None, Err(error), Some(pending)) if error.code() == INTERNAL_ERROR => Ok(ControlFlow::Continue(pending)),
            (None, result, _) => result.map(ControlFlow::Break),
        }
    }
}
