//! The threshold rules from which the hill climb starts.

use super::neighborhood::build_backoff_spec;
use crate::config::{Duration, PositiveCount, Share};
use crate::error::Result;
use crate::rule::search::{SearchContext, select_log_spaced};
use crate::rule::spec::{RuleSpec, Scope};
use crate::rule::threshold::config::{ThresholdSpec, WhenSpec};
use crate::units::{Fraction, Span};

const SEED_DURATION_COUNT: usize = 7;

pub(super) struct SeedGenerator {
    scope: Scope,
    /// The values of `within` and `block_for`, from about 1 to 1,000 interarrival times of a key.
    durations: Vec<Span>,
}

/// The seeds are the Cartesian product of these lists, the windows and the block durations.
struct SeedGrid<'a> {
    error_counts: &'a [u32],
    /// 0 leaves `error_rate` unset.
    error_rate_percents: &'a [u32],
    recovery_modes: &'a [RecoveryMode],
    /// The stride through [`SeedGenerator::durations`] for `within`.
    window_stride: usize,
}

#[derive(Clone, Copy)]
enum RecoveryMode {
    FixedDuration,
    Probation,
    ProbationAndBackoff,
}

impl SeedGenerator {
    pub(super) fn new(context: &dyn SearchContext, scope: &Scope, duration_grid: &[Span]) -> Result<Self> {
        let settings = context.settings();
        let wiring = settings.build_wiring(scope);
        let training_duration = settings.get_training_duration();
        let interarrival_time = context.estimate_interarrival_time(&wiring)?;
        let mut durations = select_log_spaced(
            duration_grid,
            interarrival_time.min(training_duration / 256),
            interarrival_time.saturating_mul(1000).min(training_duration / 8),
            SEED_DURATION_COUNT,
        );
        durations.dedup();
        Ok(Self { scope: scope.clone(), durations })
    }

    /// The seeds for unfiltered evidence.
    pub(super) fn generate_full_grid(&self) -> Vec<RuleSpec> {
        let mut seeds = self.generate_windowed_rules(&SeedGrid {
            error_counts: &[1, 2, 3, 5, 10, 20],
            error_rate_percents: &[0, 10, 25, 50, 75],
            recovery_modes: &[RecoveryMode::FixedDuration],
            window_stride: 1,
        });
        seeds.extend(self.generate_windowed_rules(&SeedGrid {
            error_counts: &[2, 3, 5],
            error_rate_percents: &[25, 50],
            recovery_modes: &[RecoveryMode::Probation, RecoveryMode::ProbationAndBackoff],
            window_stride: 1,
        }));
        for streak_length in [2, 3, 5] {
            let when = WhenSpec { consecutive_errors: Some(PositiveCount(streak_length)), ..WhenSpec::default() };
            for mode in [RecoveryMode::FixedDuration, RecoveryMode::Probation, RecoveryMode::ProbationAndBackoff] {
                seeds.extend(self.generate_rules(&when, mode));
            }
        }
        seeds
    }

    /// The seeds for each evidence filter. Filtered evidence has less noise, so lower error counts suffice.
    pub(super) fn generate_reduced_grid(&self) -> Vec<RuleSpec> {
        self.generate_windowed_rules(&SeedGrid {
            error_counts: &[1, 2, 3],
            error_rate_percents: &[0, 50],
            recovery_modes: &[RecoveryMode::FixedDuration, RecoveryMode::Probation],
            window_stride: 2,
        })
    }

    fn generate_windowed_rules(&self, grid: &SeedGrid<'_>) -> Vec<RuleSpec> {
        let mut seeds = Vec::new();
        for &error_count in grid.error_counts {
            for &percent in grid.error_rate_percents {
                for &within in self.durations.iter().step_by(grid.window_stride) {
                    let when = WhenSpec {
                        errors: Some(PositiveCount(error_count)),
                        error_rate: (percent > 0).then_some(Share(Fraction::percent(percent))),
                        // `errors: 1` alone does not depend on the window.
                        within: (error_count > 1 || percent > 0).then_some(Duration(within)),
                        ..WhenSpec::default()
                    };
                    seeds.extend(grid.recovery_modes.iter().flat_map(|mode| self.generate_rules(&when, *mode)));
                }
            }
        }
        seeds
    }

    /// One rule for each block duration.
    fn generate_rules(&self, when: &WhenSpec, mode: RecoveryMode) -> impl Iterator<Item = RuleSpec> {
        let (probation, max_backoff_multiplier) = match mode {
            RecoveryMode::FixedDuration => (None, 0),
            RecoveryMode::Probation => (Some(1), 0),
            RecoveryMode::ProbationAndBackoff => (Some(1), 4),
        };
        self.durations.iter().map(move |&block_for| {
            let spec = ThresholdSpec {
                when: when.clone(),
                block_for: Duration(block_for),
                probation,
                backoff: build_backoff_spec(block_for, max_backoff_multiplier),
                max_blocked: None,
            };
            RuleSpec::new(Some(&self.scope), spec)
        })
    }
}
