//! Additive totals, the metrics that are computed from them, and their confidence intervals.

pub(crate) mod bootstrap;
pub(crate) mod bounds;
pub(crate) mod decomposition;
pub(crate) mod grouped_sums;
mod metric;
mod metric_inputs;
pub(crate) mod pricing;
pub(crate) mod significance;
pub(crate) mod stable_hash;
pub(crate) mod sums;
pub(crate) mod timeline;

pub use self::bootstrap::Interval;
pub use self::metric::Metric;
pub(crate) use self::metric::MetricUnit;
pub(crate) use self::metric_inputs::MetricInputs;
pub use self::pricing::Economics;
pub(crate) use self::sums::{Additive, Impact, ImpactContribution, TrafficTotals, UnscoredCounts};
