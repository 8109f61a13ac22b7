//! Tells the calls that `let_through` sampled from the calls that a block missed.

use stopsell_core::units::{Fraction, Time};
use stopsell_log::store::{Log, Row};

use crate::metrics::significance::compute_kl_divergence;
use crate::replay::sampler::CallSampler;

/// The size of a sample is not due to chance if its `−ln p` is above this.
const MIN_NEG_LOG_P_VALUE: f64 = 10.0;

/// How the log shows that a call was sampled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SampleSource {
    /// Nothing marks a sampled call, so any call inside a block may be one.
    Unmarked,
    /// The hash of `let_through` selects it.
    Hash,
    /// `log.decision` says so.
    Decision,
}

pub struct SampleMarks<'a> {
    log: &'a Log,
    pub source: SampleSource,
    /// With the `let_through` of the live rule set.
    pub sampler: CallSampler<'a>,
}

impl<'a> SampleMarks<'a> {
    /// `covered_row_indices` are the recorded calls that the live rules would block.
    pub fn detect(log: &'a Log, sample_rate: Fraction, covered_row_indices: impl Iterator<Item = usize>) -> Self {
        let sampler = CallSampler::new(log, sample_rate);
        let covered_rows = covered_row_indices.map(|index| &log.rows[index]);
        let source = if log.has_decisions() {
            SampleSource::Decision
        } else if find_implausible_share(log, covered_rows, sample_rate, |row| sampler.is_row_sampled(row))
            .is_some_and(|share| share > sample_rate.to_f64())
        {
            SampleSource::Hash
        } else {
            SampleSource::Unmarked
        };
        Self { log, source, sampler }
    }

    /// Whether a recorded call is known to be in the sample.
    pub fn is_marked(&self, row: &Row) -> bool {
        match self.source {
            SampleSource::Unmarked => false,
            SampleSource::Hash => self.sampler.is_row_sampled(row),
            SampleSource::Decision => self.log.is_sampled(row),
        }
    }

    /// Whether production would have sampled `call` at `time` and in this session. If so, it is no hidden call.
    pub fn is_selected_by_hash(&self, call: &Row, time: Time, session_hash: Option<u64>) -> bool {
        self.source == SampleSource::Hash && self.sampler.is_call_sampled(call, time, session_hash)
    }
}

/// The share of `rows` that satisfy `is_selected`, unless a random sample at `sample_rate` could be of that size. The
/// calls of a session are sampled together, so they count once.
pub fn find_implausible_share<'a>(
    log: &Log,
    rows: impl Iterator<Item = &'a Row>,
    sample_rate: Fraction,
    is_selected: impl Fn(&Row) -> bool,
) -> Option<f64> {
    let (mut call_count, mut selected_count) = (0.0, 0.0);
    let mut sessions = foldhash::HashSet::default();
    for row in rows.filter(|row| log.get_session_hash(row).is_none_or(|hash| sessions.insert(hash))) {
        call_count += 1.0;
        selected_count += f64::from(is_selected(row));
    }
    let share = selected_count / call_count;
    (call_count * compute_kl_divergence(share, sample_rate.to_f64()) > MIN_NEG_LOG_P_VALUE).then_some(share)
}
