//! The interface between the search of a rule kind and the tuner, which owns the log and replays the candidates.

mod breaker;
mod context;
mod grid;
mod native;
mod properties;
mod statistics;

pub(super) use self::breaker::search_breakers;
pub(super) use self::context::HillClimbOptions;
pub use self::context::{Candidate, CandidateRules, Objective, SearchContext, SearchSettings};
pub(super) use self::grid::{
    CALL_COUNT_GRID, FAILURE_COUNT_GRID, FAILURE_RATIO_GRID, PROBE_COUNT_GRID, SEED_RATE_CONDITIONS,
};
pub use self::grid::{DURATION_GRID, find_adjacent_values, select_log_spaced};
pub(super) use self::native::{NativeSearchSpace, search_native_breakers};
pub use self::properties::{RuleFeature, TuningProperties};
pub use self::statistics::{
    BlockingEffect, CountsByKey, LogisticFit, MarginalEffect, OutcomeCounts, TrainingData, TrainingSample,
};
