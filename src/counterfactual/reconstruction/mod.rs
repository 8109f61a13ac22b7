//! Reconstructs the calls that a live rule set blocked, by multiple imputation.
//!
//! An *imputation* is one draw of the hidden calls from their posterior, given the recorded rows. With those rows it
//! makes a *completed log*, on which any rule set is replayed as usual. The spread of a metric over the imputations
//! gives its [bounds](crate::metrics::bounds). All draws are seeded, so a log always gives the same results.
//!
//! Which calls were hidden is either recorded, by `log.decision`, or [inferred](hidden_traffic). Their outcomes come
//! from the [`outcome_model`]. A proxy hides no request, only attempts, which [`rerouting`] imputes.

mod activity_clock;
mod base_rates;
mod block_lag;
mod block_windows;
mod calibration;
mod failure_chain;
mod hidden_traffic;
mod journey_replacement;
mod live_blocks;
mod observations;
mod outcome_model;
mod random;
mod rerouting;
mod row_imputer;
mod sample_marks;
mod sessions;
mod summary;
mod traffic_model;
mod untimed_blocks;

use fixedbitset::FixedBitSet;
use rayon::prelude::*;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::units::{Fraction, Span, Time};
use stopsell_log::store::{ImputedRow, Log, Row};

use self::calibration::{SampleOutcomes, compute_odds_ratio};
use self::hidden_traffic::HiddenTraffic;
use self::journey_replacement::{BlockedJourney, list_blocked_journeys};
use self::outcome_model::{FailureState, OutcomeModel};
use self::random::Seed;
use self::rerouting::Rerouting;
use self::row_imputer::RowImputer;
pub use self::sample_marks::SampleSource;
use self::sample_marks::{SampleMarks, find_implausible_share};
use self::sessions::SessionLinks;
pub use self::summary::ReconstructionSummary;
use super::live_rule_set::LiveRuleSet;

/// This many hidden calls share one stream of random numbers.
const CALLS_PER_TASK: usize = 4096;
/// The model's error rate for the hidden calls is computed from about this many of them.
const CALIBRATION_CALL_COUNT: usize = 20_000;

/// The hidden rows of one imputation.
pub struct Imputation {
    /// Sorted by time.
    pub rows: Vec<ImputedRow>,
    /// The recorded rows that they replace, in order.
    pub replaced_indices: Vec<u32>,
}

/// What the log says about the calls that production blocked.
pub struct Censoring<'a> {
    log: &'a Log,
    live: Option<&'a LiveRuleSet>,
    sessions: Option<SessionLinks<'a>>,
    /// `None` if only `log.decision` is set.
    traffic: Option<HiddenTraffic<'a>>,
    /// Set for the log of a proxy.
    rerouting: Option<Rerouting<'a>>,
    pub summary: ReconstructionSummary,
}

impl<'a> Censoring<'a> {
    /// `log` must have its [ties sorted](Log::sort_ties_by_content). `None` if it has no recorded outcome, or if it
    /// declares neither a live rule set nor decisions.
    pub fn from_log(log: &'a Log, live: Option<&'a LiveRuleSet>) -> Result<Option<Self>> {
        if log.rows.is_empty() || live.is_none() && !log.has_decisions() {
            return Ok(None);
        }
        let sessions = SessionLinks::from_log(log, log.find_label_index(ColumnRole::Provider.name())?);
        let find_traffic = |live| HiddenTraffic::from_log(log, live, sessions.as_ref(), log.compute_time_range());
        let traffic = live.map(find_traffic).transpose()?;
        let mut summary = traffic.as_ref().map_or_default(|traffic| traffic.summary.clone());
        summary.has_blocked_rows = !log.blocked_rows.is_empty();
        if log.has_decisions() {
            summary.sampled_count = log.rows.par_iter().filter(|row| log.is_sampled(row)).count() as u64;
            summary.sample_source =
                summary.sample_source.or((summary.sampled_count > 0).then_some(SampleSource::Decision));
        }
        if let Some(live) = live.filter(|_| summary.has_blocked_rows) {
            let calls = log.rows.iter().filter(|row| log.is_sampled(row)).chain(&log.blocked_rows);
            let live_calls = calls.filter(|row| live.period.contains(row.time));
            let sample_rate = live.rule_set.guards.let_through.unwrap_or_default();
            summary.implausible_sample_share =
                find_implausible_share(log, live_calls, sample_rate, |row| log.is_sampled(row));
        }
        let rules = traffic.as_ref().map_or(&[][..], |traffic| &traffic.rules);
        let has_blocks = summary.has_blocked_rows || !rules.is_empty();
        let proxy_sessions = sessions.as_ref().filter(|_| has_blocks && log.input.get_preset().is_some());
        let rerouting = proxy_sessions.map(|sessions| Rerouting::from_log(log, sessions, rules));
        Ok(Some(Self { log, live, sessions, traffic, rerouting, summary }))
    }

    /// With sessions, a journey counts once, by its first call to the provider, as it does among the hidden calls.
    fn count_sample_outcomes(&self) -> SampleOutcomes {
        let log = self.log;
        let row_indices: Vec<u32> = match &self.traffic {
            _ if self.summary.implausible_sample_share.is_some() => Vec::new(),
            Some(traffic) if log.blocked_rows.is_empty() => traffic.calibration_row_indices.clone(),
            _ => (0..log.rows.len() as u32)
                .into_par_iter()
                .filter(|index| log.is_sampled(&log.rows[*index as usize]))
                .collect(),
        };
        let is_counted =
            |index: &usize| self.sessions.as_ref().is_none_or(|sessions| sessions.is_first_at_provider(*index));
        let mut outcomes = SampleOutcomes::default();
        for index in row_indices.into_iter().map(|index| index as usize).filter(is_counted) {
            outcomes.call_count += 1.0;
            outcomes.error_count += f64::from(log.rows[index].is_error());
        }
        outcomes
    }

    /// Fits the models, and draws the failures of `imputation_count` imputations. `None` if no call was hidden.
    pub fn reconstruct(&self, imputation_count: usize) -> Result<Option<Reconstruction<'_>>> {
        let log = self.log;
        if log.blocked_rows.is_empty() && !self.traffic.as_ref().is_some_and(HiddenTraffic::hides_calls) {
            return Ok(None);
        }
        let sampled_row_indices = self.traffic.as_ref().map_or(&[][..], |traffic| &traffic.sampled_row_indices);
        let live_rule_set = self.live.map(|live| &live.rule_set);
        let mut outcome_model = OutcomeModel::fit(log, live_rule_set, sampled_row_indices, log.compute_time_range())?;
        let draw_state = |index: usize| {
            let seed = Seed::default().for_purpose("failures").for_index(index);
            outcome_model.draw_state(seed, compute_quantile(index, imputation_count, 0))
        };
        let states = (0..imputation_count).map(draw_state).collect();
        let blocked_journeys = self.sessions.as_ref().map_or_default(|sessions| list_blocked_journeys(log, sessions));
        let mut deprived_rows = FixedBitSet::with_capacity(log.rows.len());
        deprived_rows
            .extend(blocked_journeys.iter().flat_map(|journey| &journey.replaced_indices).map(|index| *index as usize));
        Ok(Some(Reconstruction {
            censoring: self,
            no_marks: SampleMarks::detect(log, Fraction::default(), std::iter::empty()),
            retry_delays: self.sessions.as_ref().map_or_default(SessionLinks::sample_retry_delays),
            sample_outcomes: self.count_sample_outcomes(),
            outcome_model,
            states,
            blocked_journeys,
            deprived_rows,
        }))
    }
}

/// A quantile for the imputation at `index`, as in a Latin hypercube. For an odd `count`, each `dimension` assigns the
/// midpoints of `count` equal strata in another order, and the middle imputation has the median in every dimension.
fn compute_quantile(index: usize, count: usize, dimension: u32) -> f64 {
    let middle = count / 2;
    let stratum = (((index + count - middle) << dimension) + middle) % count;
    (stratum as f64 + 0.5) / count as f64
}

/// [`compute_quantile`], scaled to a mean of 0 and a variance of 1.
fn compute_standard_score(index: usize, count: usize, dimension: u32) -> f64 {
    (compute_quantile(index, count, dimension) - 0.5) * 12_f64.sqrt()
}

/// A fitted model, from which each imputation can be drawn any number of times, with the same result.
pub struct Reconstruction<'a> {
    censoring: &'a Censoring<'a>,
    no_marks: SampleMarks<'a>,
    retry_delays: [Vec<Option<Span>>; 2],
    sample_outcomes: SampleOutcomes,
    outcome_model: OutcomeModel<'a>,
    states: Vec<FailureState>,
    blocked_journeys: Vec<BlockedJourney>,
    /// The recorded rows of `blocked_journeys`.
    deprived_rows: FixedBitSet,
}

impl Reconstruction<'_> {
    /// Three uncertainties are shared by all blocks: the time of recovery, the traffic, and the error of the outcome
    /// model. They are [stratified](compute_quantile) over the imputations.
    pub fn draw_imputation(&self, index: usize) -> Imputation {
        let _span = tracing::debug_span!("impute", index).entered();
        let Censoring { log, ref sessions, ref traffic, ref rerouting, .. } = *self.censoring;
        let seed = Seed::default().for_purpose("rows").for_index(index);
        let mut imputation = match (traffic, sessions) {
            (_, Some(sessions)) if let Some(rerouting) = rerouting => self.impute_rows(
                index,
                &rerouting.requests,
                |request| rerouting.get_typical_call(request),
                |imputer, request| rerouting.impute_request(imputer, sessions, request),
            ),
            (Some(traffic), _) if log.blocked_rows.is_empty() => {
                let calls = traffic
                    .draw_calls(seed.for_purpose("traffic"), compute_standard_score(index, self.states.len(), 1));
                let mut imputation = self.impute_rows(
                    index,
                    &calls,
                    |call| (log.rows[call.donor.row_index as usize], call.donor.time),
                    |imputer, call| imputer.add_hidden_call(call.donor),
                );
                if let Some((deprived, sessions)) = traffic.deprived_sessions.as_ref().zip(sessions.as_ref()) {
                    let rng = &mut seed.for_purpose("replacement").to_generator();
                    imputation.replaced_indices = deprived.select_replaced_rows(sessions, &calls, rng);
                }
                imputation
            }
            (_, Some(sessions)) => self.impute_rows(
                index,
                &self.blocked_journeys,
                |journey| (journey.call, journey.call.time),
                |imputer, journey| {
                    imputer.add_blocked_journey(sessions, journey, |row_index| self.deprived_rows.contains(row_index))
                },
            ),
            (_, None) => self.impute_rows(
                index,
                &log.blocked_rows,
                |call| (*call, call.time),
                |imputer, call| imputer.add_recorded_call(call),
            ),
        };
        let (first_time, last_time) = log.compute_time_range();
        imputation.rows.retain(|row| (first_time..=last_time).contains(&row.time));
        imputation.rows.par_sort_by_key(|row| row.time);
        imputation.replaced_indices.par_sort_unstable();
        imputation
    }

    /// `get_call` gives a call's labels and time.
    fn impute_rows<Call: Sync>(
        &self,
        index: usize,
        calls: &[Call],
        get_call: impl Fn(&Call) -> (Row, Time),
        add_call: impl Fn(&mut RowImputer<'_>, &Call) + Sync,
    ) -> Imputation {
        let Censoring { log, ref sessions, ref traffic, .. } = *self.censoring;
        let seed = Seed::default().for_purpose("outcomes").for_index(index);
        let compute_probability =
            |(call, time)| self.outcome_model.compute_error_probability(&self.states[index], &call, time).0;
        let calibration_calls = calls.iter().step_by(calls.len() / CALIBRATION_CALL_COUNT + 1).map(get_call);
        let probabilities = Vec::from_iter(calibration_calls.map(compute_probability));
        let odds_ratio = compute_odds_ratio(
            &probabilities,
            self.sample_outcomes,
            compute_standard_score(index, self.states.len(), 2),
        );
        let run_task = |(task_index, calls): (usize, &[Call])| {
            let mut imputer = RowImputer {
                log,
                marks: traffic.as_ref().map_or(&self.no_marks, |traffic| &traffic.marks),
                outcome_model: &self.outcome_model,
                state: &self.states[index],
                odds_ratio,
                sessions: sessions.as_ref(),
                retry_delays: &self.retry_delays,
                rng: seed.for_index(task_index).to_generator(),
                rows: Vec::with_capacity(calls.len()),
                replaced_indices: Vec::new(),
            };
            calls.iter().for_each(|call| add_call(&mut imputer, call));
            (imputer.rows, imputer.replaced_indices)
        };
        let (rows, replaced_indices): (Vec<_>, Vec<_>) =
            calls.par_chunks(CALLS_PER_TASK).enumerate().map(run_task).unzip();
        Imputation { rows: rows.concat(), replaced_indices: replaced_indices.concat() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dimension_has_every_stratum_and_a_central_median() {
        for dimension in 0..3 {
            let mut quantiles = Vec::from_iter((0..5).map(|index| compute_quantile(index, 5, dimension)));
            assert_eq!(quantiles[2], 0.5);
            quantiles.sort_by(f64::total_cmp);
            assert_eq!(quantiles, [0.1, 0.3, 0.5, 0.7, 0.9]);
        }
    }
}
