//! Scores replays: converts their decisions to mergeable totals, from which metrics and data checks are computed.

pub(crate) mod ablation;
pub(crate) mod activity;
pub(crate) mod aggregator;
pub(crate) mod blocks;
pub(crate) mod breakdowns;
pub(crate) mod censoring;
pub(crate) mod gate;
pub(crate) mod imputations;
pub(crate) mod log_summary;
pub(crate) mod scorer;
pub(crate) mod session_rounds;
pub(crate) mod target_leakage;
pub(crate) mod timestamp_ties;
pub(crate) mod totals;
mod traffic;
mod unmatched;
pub(crate) mod unobserved_cost;
