//! Applies the hash of `let_through` to the rows of a log, without an engine.

use stopsell_core::column_role::ColumnRole;
use stopsell_core::guard::is_call_sampled;
use stopsell_core::units::{Fraction, Time};
use stopsell_log::store::{Log, Row};

#[derive(Clone, Copy)]
pub struct CallSampler<'a> {
    log: &'a Log,
    pub sample_rate: Fraction,
    pair_labels: [Option<usize>; 2],
}

impl<'a> CallSampler<'a> {
    pub fn new(log: &'a Log, sample_rate: Fraction) -> Self {
        let pair_labels = [ColumnRole::Provider, ColumnRole::Hotel].map(|role| log.find_label_index(role.name()).ok());
        Self { log, sample_rate, pair_labels }
    }

    /// Whether a call with the labels of `call` is sampled at `time` and in this session.
    pub fn is_call_sampled(&self, call: &Row, time: Time, session_hash: Option<u64>) -> bool {
        let get_value =
            |label: Option<usize>| label.map_or("", |label| self.log.get_label_value(call.profile(), label));
        self.sample_rate > Fraction::default()
            && is_call_sampled(self.sample_rate, time, session_hash, self.pair_labels.map(get_value))
    }

    #[inline]
    pub fn is_row_sampled(&self, row: &Row) -> bool {
        self.sample_rate > Fraction::default() && self.is_call_sampled(row, row.time, self.log.get_session_hash(row))
    }
}
