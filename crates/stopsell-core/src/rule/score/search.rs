//! Searches the cut-off of a score column.

use super::ScoreSpec;
use crate::config::ColumnName;
use crate::error::Result;
use crate::rule::search::{BlockingEffect, Candidate, Objective, SearchContext};
use crate::rule::spec::RuleSpec;

/// The number of extra budgets that trace the Pareto frontier. They are spaced quadratically.
const FRONTIER_POINT_COUNT: usize = 24;
/// The largest of those budgets, as a multiple of the user's.
const MAX_FRONTIER_BUDGET_MULTIPLIER: f64 = 4.0;

/// Finds the exact best cut-off for each objective from cumulative counts, and replays only those.
pub(super) fn search_cut_offs(context: &mut dyn SearchContext) -> Result<()> {
    let settings = context.settings();
    let Some(column) = &settings.score_column else { return Ok(()) };
    let max_budget = settings.objective.get_budget() * MAX_FRONTIER_BUDGET_MULTIPLIER;
    let frontier_objectives = (1..=FRONTIER_POINT_COUNT)
        .map(|step| Objective::Budget(max_budget * (step as f64 / FRONTIER_POINT_COUNT as f64).powi(2)));
    let objectives: Vec<Objective> = settings.objectives.iter().copied().chain(frontier_objectives).collect();

    // For each objective: its highest value, and the lowest cut-off that reaches it.
    let mut optima: Vec<Option<(f64, f64)>> = vec![None; objectives.len()];
    // The rule blocks scores strictly above its cut-off, so the cut-off of each prefix is the next lower score.
    let mut previous_counts = None;
    let mut score_count = 0_usize;
    for (cut_off, cumulative_counts) in context.accumulate_outcomes_by_score(column)? {
        score_count += 1;
        let Some(blocked) = previous_counts.replace(cumulative_counts) else { continue };
        let effect = context.compute_effect(settings.training_counts, blocked);
        for (objective, optimum) in objectives.iter().zip(&mut optima) {
            if let Some(value) = get_objective_value(effect, *objective)
                && optimum.is_none_or(|(best_value, _)| value.total_cmp(&best_value).is_ge())
            {
                *optimum = Some((value, cut_off));
            }
        }
    }
    let mut cut_offs: Vec<f64> =
        optima.into_iter().flatten().map(|(_, cut_off)| cut_off).filter(|cut_off| cut_off.is_finite()).collect();
    cut_offs.sort_by(f64::total_cmp);
    cut_offs.dedup();

    // Bonferroni correction: choosing among `n` cut-offs raises the threshold on `-ln(p)` by `ln(n)`.
    let fitted_parameter_count = (score_count.max(1) as f64).ln() as usize;
    let build_candidate = |above: f64| {
        let rule = RuleSpec::new(None, ScoreSpec { column: ColumnName(column.clone()), above });
        Candidate { fitted_parameter_count, ..Candidate::new(vec![rule]) }
    };
    let candidates = cut_offs.into_iter().map(build_candidate).collect();
    context.evaluate_candidates("Trying cut-offs", candidates).map(drop)
}

/// `None` if the effect exceeds the budget.
fn get_objective_value(effect: BlockingEffect, objective: Objective) -> Option<f64> {
    match objective {
        Objective::Budget(budget) => effect.error_reduction.filter(|_| effect.lost_revenue_share <= Some(budget)),
        Objective::NetValue => effect.net_value,
    }
}
