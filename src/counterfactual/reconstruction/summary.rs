//! What a reconstruction found out about production. It merges over shards, and the data checks read it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use stopsell_core::units::{Span, Time};

use super::sample_marks::SampleSource;

/// Retries can multiply a failing key's traffic by up to this factor, so a smaller deviation from `let_through` is
/// no sign of another sample rate.
const MAX_SAMPLE_DEVIATION: f64 = 3.0;
/// Fewer calls than this may deviate by chance.
const MIN_COMPARED_CALL_COUNT: f64 = 20.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ReconstructionSummary {
    /// Whether the log has a row for each blocked call, so that only outcomes are imputed.
    pub has_blocked_rows: bool,
    /// `None` if the live rule set has no `let_through`.
    pub sample_source: Option<SampleSource>,
    /// The recorded calls that are, or may be, in the sample.
    pub sampled_count: u64,
    /// The share of the blocked and sampled calls that `log.decision` records as sampled, if `let_through` cannot
    /// explain it. The sample is then not a random one.
    pub implausible_sample_share: Option<f64>,
    /// The calls that were recorded inside timed blocks, after any lag, and the calls that are usual in that time.
    pub recorded_count: u64,
    pub usual_count: u64,
    /// The longest mean time from the start of a rule's blocks until they took effect.
    pub lag: Span,
    /// The blocks that production nearly certainly did not enforce, and the start of the first.
    pub unenforced_block_count: u64,
    pub first_unenforced_time: Option<Time>,
    /// The calls that `log.decision` records as blocked and that no block of the live rule set covers.
    pub unexplained_blocked_count: u64,
    /// The live rules whose blocked calls left no trace in the log, by index.
    pub unrecoverable_rules: BTreeSet<usize>,
}

impl ReconstructionSummary {
    pub fn merge(&mut self, other: Self) {
        self.has_blocked_rows |= other.has_blocked_rows;
        self.sample_source = self.sample_source.max(other.sample_source);
        self.sampled_count += other.sampled_count;
        self.implausible_sample_share = self.implausible_sample_share.or(other.implausible_sample_share);
        self.recorded_count += other.recorded_count;
        self.usual_count += other.usual_count;
        self.lag = self.lag.max(other.lag);
        self.unenforced_block_count += other.unenforced_block_count;
        self.first_unenforced_time = self.first_unenforced_time.into_iter().chain(other.first_unenforced_time).min();
        self.unexplained_blocked_count += other.unexplained_blocked_count;
        self.unrecoverable_rules.extend(other.unrecoverable_rules);
    }

    /// The share of the usual calls that the blocks let through.
    pub fn compute_recorded_share(&self) -> f64 {
        self.recorded_count as f64 / self.usual_count.max(1) as f64
    }

    pub fn is_sample_too_small(&self, sample_rate: f64) -> bool {
        sample_rate * self.usual_count as f64 >= MIN_COMPARED_CALL_COUNT
            && self.compute_recorded_share() < sample_rate / MAX_SAMPLE_DEVIATION
    }

    /// For a large `sample_rate`, the limit is halfway to no blocking at all.
    pub fn is_sample_too_large(&self, sample_rate: f64) -> bool {
        let max_share = (MAX_SAMPLE_DEVIATION * sample_rate).min(0.5 + sample_rate);
        self.recorded_count as f64 >= MIN_COMPARED_CALL_COUNT + max_share * self.usual_count as f64
    }
}
