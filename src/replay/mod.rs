//! Replays rule sets over a log, in parallel.
//!
//! There are two paths, with identical results. The [`lazy`] path evaluates threshold rules only at errors. The
//! [`driver`] passes every row to the engine, and supports any rule set. A [`Replayer`] records every decision and
//! block of one rule set, and a [`sweep`] computes only the totals of many.
//!
//! Terms:
//! - A *profile* is one combination of label values in the log. All rows of a profile have the same keys.
//! - A *key* is one value of a rule's scope, such as a provider.
//! - A *partition* is a set of rows whose decisions depend on no other row. It is the unit of parallel work.

mod bit_set;
mod context;
mod counts;
pub(crate) mod driver;
pub(crate) mod exponential_search;
pub(crate) mod key_groups;
pub(crate) mod keys;
mod lazy;
pub(crate) mod partitions;
mod recorder;
mod records;
mod replayer;
pub(crate) mod row_visitor;
pub(crate) mod sampler;
pub(crate) mod schedule;
pub(crate) mod sweep;

use stopsell_core::error::Result;
use stopsell_core::filter::Filter;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Period;
use stopsell_log::store::{Log, Row};

pub(crate) use self::counts::{BlockingTotals, Counts, HOLDOUT_SEGMENTS, SegmentTotals, TRAINING_SEGMENTS};
pub(crate) use self::records::{BlockRecord, BlockedRowBitmap, CachedReplay, Replay, ReplayCache};
pub(crate) use self::replayer::Replayer;

/// Whether `rule_set` can take the lazy path.
pub(crate) fn has_lazy_path(rule_set: &RuleSet) -> bool {
    lazy::LazyStrategy::from_rule_set(rule_set).is_ok()
}

/// Selects the *scored* rows, which count in the metrics. The other rows are still replayed.
pub(crate) struct EvaluationFilter {
    pub period: Period,
    /// `None` if every profile is, which saves a lookup for each row.
    is_included_by_profile: Option<Vec<bool>>,
}

impl EvaluationFilter {
    pub fn new(log: &Log, period: Period, score_only: &Filter) -> Result<Self> {
        Ok(Self::from_profiles(period, log.select_profiles(score_only, &Filter::default())?))
    }

    pub fn from_profiles(period: Period, is_included_by_profile: Vec<bool>) -> Self {
        Self {
            period,
            is_included_by_profile: is_included_by_profile.contains(&false).then_some(is_included_by_profile),
        }
    }

    pub fn includes_all_profiles(&self) -> bool {
        self.is_included_by_profile.is_none()
    }

    #[inline]
    pub fn includes_profile(&self, profile: u32) -> bool {
        self.is_included_by_profile.as_ref().is_none_or(|is_included| is_included[profile as usize])
    }

    #[inline]
    pub fn includes(&self, row: &Row) -> bool {
        self.period.contains(row.time) & self.includes_profile(row.profile())
    }

    pub fn iter_rows<'a>(&'a self, log: &'a Log) -> impl DoubleEndedIterator<Item = &'a Row> + Clone {
        log.rows[log.find_row_range(self.period)].iter().filter(|row| self.includes_profile(row.profile()))
    }

    pub fn with_period(&self, period: Period) -> Self {
        Self { period, is_included_by_profile: self.is_included_by_profile.clone() }
    }
}
