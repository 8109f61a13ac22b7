//! Backtests provider-blocking rules on a historical log.
//!
//! A [`Scenario`] names a log and some [rule sets](rule::RuleSet). Running it gives a [`Backtest`], with every
//! [`Metric`] for each rule set. A rule sees only what it would have seen live: never the outcome of a transaction that
//! was blocked, and never an outcome before it was known.
//!
//! ```
//! use stopsell::rule::{ProviderRule, Recovery, RuleSet, Trigger};
//! use stopsell::units::MINUTE;
//! use stopsell::{Metric, Scenario};
//!
//! let mut scenario = Scenario::parse("log: { simulate: { seed: 1, rows: 50000 } }", "example.yaml")?;
//! let three_in_a_row = Trigger { consecutive_errors: 3, ..Trigger::default() };
//! let rule = ProviderRule::new(three_in_a_row, Recovery::after(15 * MINUTE))?;
//! scenario.rule_sets.push(RuleSet::new("streak", rule));
//!
//! let backtest = scenario.run()?;
//! assert!(backtest.rule_sets()[0].get(Metric::Lift) > Some(1.0));
//! println!("{backtest}");
//! # Ok::<(), stopsell::Error>(())
//! ```
//!
//! To add a kind of rule, implement [`rule::BlockingRule`]. To run a rule set inside a service, use [`Live`], or
//! enforce a scheduled job's lists with [`BlocklistClient`]. Both build in seconds with `default-features = false`.

#![deny(unsafe_code)]
#![warn(missing_docs)]

pub use stopsell_core::client::BlocklistClient;
pub use stopsell_core::diagnostic::{Code, Diagnostic, Severity};
pub use stopsell_core::engine::{Decision, KeyStatus, Live, Permit, RestoreOutcome, Sellers, StartedBlock};
pub use stopsell_core::error::{Error, ErrorKind, Result};
pub use stopsell_core::normalization::{LetterCase, Normalization, RoleColumns};
pub use stopsell_core::units;

/// Blocking rules. Once loaded, they read no file and no clock.
///
/// A [`BlockingRule`](rule::BlockingRule) holds settings. It starts a [`RuleState`](rule::RuleState), which decides
/// each [`Attempt`](rule::Attempt) and receives each [`Batch`](rule::Batch) of outcomes when they become known.
pub mod rule {
    pub use stopsell_core::filter::Filter;
    pub use stopsell_core::guard::{Budget, BudgetFallback, Guards};
    pub use stopsell_core::rule::{
        AlwaysRule, Attempt, Backoff, Batch, Block, BlockingRule, Capabilities, Distinct, Fingerprints, LearnedRule,
        MaxBlocked, Outcome, ProviderHotelRule, ProviderRule, Recovery, Resilience4jRule, RuleState, Schedule,
        ScoreRule, SlidingWindow, Status, ThresholdRule, TimesUsual, Trigger, WaitGrowth, Wiring,
    };
    pub use stopsell_core::rule_set::RuleSet;
}

cfg_select! {
    feature = "backtest" => {
        mod api;
        mod backtest;
        mod blocklist;
        mod checks;
        pub mod cluster;
        mod counterfactual;
        mod explain;
        mod incident;
        pub mod init;
        mod input;
        mod metrics;
        mod plan;
        mod replay;
        mod report;
        mod scenario;
        mod score;
        mod shard;
        pub mod simulate;
        mod tune;

        pub use polars_arrow as arrow;
        pub use stopsell_log::frame::Frame;
        pub use stopsell_log::progress::{Progress, Silent};
        pub use stopsell_log::simulate::{SessionBehavior, Simulation};
        pub use stopsell_log::store::Log;

        pub use self::backtest::{Backtest, BlockResult, CheckReport, Decisions, RunOptions, SetResult};
        pub use self::blocklist::{Blocklist, BlocklistOptions, EndedBlock};
        pub use self::explain::{ExplainOptions, Explanations};
        pub use self::metrics::{Economics, Interval, Metric};
        pub use self::plan::{AbTestPlan, Plan, PlanOptions, SharePlan};
        pub use self::report::{Cells, Column, Overwrite, Table};
        pub use self::scenario::Scenario;
        pub use self::tune::{TuneOptions, Tuning};
    }
    _ => {}
}

#[cfg(feature = "polars")]
pub use polars_core;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
