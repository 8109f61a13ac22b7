//! Whether each rule set blocked each row of the input.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use stopsell_log::input::LogInput;
use stopsell_log::store::Log;

use crate::replay::Replay;

/// Whether each rule set blocked each row. Rows are indexed in input order, so that they align with the original log.
#[derive(derive_more::Debug)]
pub struct Decisions {
    #[debug(skip)]
    pub(crate) input: Arc<LogInput>,
    row_count: usize,
    #[debug(skip)]
    replayed_rows: FixedBitSet,
    #[debug(skip)]
    blocked_rows_by_set: Vec<(String, FixedBitSet)>,
}

/// Converts indices in `log.rows`, which is in time order, to a set of positions in the input.
fn collect_input_positions(log: &Log, row_indices: impl Iterator<Item = usize>) -> FixedBitSet {
    let mut positions = FixedBitSet::with_capacity(log.input_row_count);
    positions.extend(
        row_indices.map(|index| &log.rows[index]).filter(|row| !log.is_imputed(row)).map(|row| row.position as usize),
    );
    positions
}

impl Decisions {
    pub(super) fn new(log: &Log, rule_set_names: impl Iterator<Item = String>) -> Self {
        Self {
            input: log.input.clone(),
            row_count: log.input_row_count,
            replayed_rows: collect_input_positions(log, 0..log.rows.len()),
            blocked_rows_by_set: rule_set_names.map(|name| (name, FixedBitSet::new())).collect(),
        }
    }

    pub(super) fn record_replay(&mut self, log: &Log, rule_set_index: usize, replay: &Replay) {
        self.blocked_rows_by_set[rule_set_index].1 = collect_input_positions(log, replay.blocked_rows.iter_indices());
    }

    /// The number of rows in the input, including those that were excluded from the replay.
    pub fn rows(&self) -> usize {
        self.row_count
    }

    /// The names of the rule sets, in the scenario's order.
    pub fn rule_sets(&self) -> impl ExactSizeIterator<Item = &str> {
        self.blocked_rows_by_set.iter().map(|(name, _)| name.as_str())
    }

    /// Whether a rule set blocked a row. Both indices start at 0. `None` if the row was excluded from the replay, or
    /// an index is out of range.
    #[inline]
    pub fn is_blocked(&self, rule_set_index: usize, row_index: usize) -> Option<bool> {
        let (_, blocked_rows) = self.blocked_rows_by_set.get(rule_set_index)?;
        self.replayed_rows.contains(row_index).then(|| blocked_rows.contains(row_index))
    }
}
