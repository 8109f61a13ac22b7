//! Simulates the log that production would record with one `let_through` share, and reconstructs it as `run` would.
//!
//! A design-based variance of the sample does not predict the bounds. It ignores the calls around each block, which
//! narrow them, and a challenger's decisions, which depend on the hidden outcomes and widen them.

use fixedbitset::FixedBitSet;
use stopsell_core::engine::Decision;
use stopsell_core::error::Result;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{Fraction, Period};
use stopsell_log::progress::{Progress, Silent};
use stopsell_log::store::{Log, LogCompleter, RecordedDecision};

use crate::backtest::{self, RunOptions};
use crate::counterfactual::live_rule_set::LiveRuleSet;
use crate::counterfactual::reconstruction::Censoring;
use crate::replay::{Counts, Replayer};
use crate::scenario::ScenarioView;
use crate::score::totals::ScenarioTotals;

/// Whatever the size of the log, since the plan extrapolates their variance.
pub const IMPUTATION_COUNT: usize = 15;

pub struct SimulatedSample {
    pub sample_rate: Fraction,
    /// The scored calls that are blocked or sampled.
    pub covered_counts: Counts,
    /// The totals of each completed log. Empty if no call is hidden.
    pub imputations: Vec<ScenarioTotals>,
}

impl SimulatedSample {
    /// Censors the complete `log` by `sampling_set`, with `sample_rate` in place of any `let_through` that it has.
    pub fn simulate(
        view: ScenarioView<'_>,
        log: &Log,
        sampling_set: &RuleSet,
        sample_rate: Fraction,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mut live = LiveRuleSet { rule_set: sampling_set.clone(), period: Period::ALWAYS };
        live.rule_set.guards.let_through = Some(sample_rate);
        let evaluation_filter = view.build_evaluation_filter(log)?;
        let replay = Replayer::new(log, &evaluation_filter).replay_rule_set(&live.rule_set)?;
        let mut sampled_rows = FixedBitSet::with_capacity(log.rows.len());
        let sampled_overrides = replay.guard_overrides.iter().filter(|entry| entry.decision == Decision::LetThrough);
        sampled_rows.extend(sampled_overrides.map(|entry| entry.row_index));
        let mut covered_counts = Counts::default();
        for row in sampled_rows.union(&replay.blocked_rows.0).map(|row_index| &log.rows[row_index]) {
            if evaluation_filter.includes(row) {
                covered_counts += Counts::from_row(row);
            }
        }

        let revenue_filter = &view.scenario.source.revenue_config.only;
        let mut censored_log = log.record_decisions(revenue_filter, |row_index| {
            match (replay.blocked_rows.contains(row_index), sampled_rows.contains(row_index)) {
                (true, _) => RecordedDecision::Blocked,
                (_, true) => RecordedDecision::Sampled,
                _ => RecordedDecision::Allowed,
            }
        })?;
        censored_log.sort_ties_by_content();
        let select_version =
            |rule_set: &RuleSet| if rule_set.name == sampling_set.name { &live.rule_set } else { rule_set }.clone();
        let rule_sets = Vec::from_iter(view.rule_sets.iter().map(select_version));
        let view = ScenarioView { rule_sets: &rule_sets, ..view };
        let imputations = aggregate_imputations(view, &censored_log, &live, progress)?;
        Ok(Self { sample_rate, covered_counts, imputations })
    }
}

fn aggregate_imputations(
    view: ScenarioView<'_>,
    censored_log: &Log,
    live: &LiveRuleSet,
    progress: &dyn Progress,
) -> Result<Vec<ScenarioTotals>> {
    let Some(censoring) = Censoring::from_log(censored_log, Some(live))? else { return Ok(Vec::new()) };
    let Some(reconstruction) = censoring.reconstruct(IMPUTATION_COUNT)? else { return Ok(Vec::new()) };
    let detail_level = backtest::select_detail_level(view, RunOptions::METRICS_ONLY);
    let mut completer = LogCompleter::new(censored_log, &view.scenario.source.revenue_config.only);
    let aggregate_imputation = |index| {
        let imputation = reconstruction.draw_imputation(index);
        let (log, _) = completer.complete_log(&imputation.rows, &imputation.replaced_indices)?;
        let totals = backtest::aggregate_log(view, log, detail_level, None, &Silent, None)?;
        progress.advance(1);
        Ok(totals)
    };
    (0..IMPUTATION_COUNT).map(aggregate_imputation).collect()
}
