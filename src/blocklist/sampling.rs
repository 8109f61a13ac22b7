//! Determines what production did with each row of an export, and counts the calls that the rows represent.

use stopsell_core::engine::{BlockObserver, Decision, Engine, ResolvedKey, SampleStatus};
use stopsell_core::units::Period;
use stopsell_log::store::{Log, Row};

use super::history::BlocklistHistory;
use super::traffic::ExportTraffic;
use crate::replay::driver::RowObserver;

/// The facts about production, in order of precedence.
#[derive(Clone, Copy)]
pub struct SampleClassifier<'a> {
    /// The export, if its `log.decision` records what the rule set did.
    pub decision_log: Option<&'a Log>,
    /// The job's enforced blocklists, and the number of blocked calls that a sampled row represents.
    pub history: Option<(&'a BlocklistHistory, f64)>,
    /// The period in which the export omits the calls that the rule set blocks.
    pub censored_period: Option<Period>,
}

/// The observer for the rows that `log.decision` records as blocked.
pub struct BlockedRowObserver<'a>(pub &'a Log);

/// Counts the rows that a [`SampleClassifier`] classifies.
pub struct TrafficCounter<'a> {
    pub classifier: SampleClassifier<'a>,
    /// `let_through`.
    pub sample_rate: f64,
    pub traffic: ExportTraffic,
}

/// The hash of a row's key in each rule whose scope includes the row.
fn iter_key_hashes(history: &BlocklistHistory, keys: &[ResolvedKey], engine: &Engine) -> impl Iterator<Item = u64> {
    let rules = engine.rules().iter().zip(keys);
    rules.filter_map(|(rule, key)| Some(history.hash_key(rule.index, rule.keys.get_values(key.key()?))))
}

impl BlockObserver for SampleClassifier<'_> {}

impl RowObserver for SampleClassifier<'_> {
    fn get_sampling(&self, row: &Row, keys: &[ResolvedKey], engine: &Engine) -> SampleStatus {
        if let Some(log) = self.decision_log {
            if log.is_sampled(row) { SampleStatus::Sampled } else { SampleStatus::Allowed }
        } else if let Some((history, weight)) =
            self.history.filter(|(history, _)| history.was_published_before(row.time))
        {
            let is_listed = history.was_listed(iter_key_hashes(history, keys, engine), row.time);
            if is_listed { SampleStatus::Listed { weight } } else { SampleStatus::Allowed }
        } else if self.censored_period.is_some_and(|period| period.contains(row.time)) {
            SampleStatus::SampledIfBlocked
        } else {
            SampleStatus::NotSampled
        }
    }
}

impl BlockObserver for BlockedRowObserver<'_> {}

impl RowObserver for BlockedRowObserver<'_> {
    fn get_sampling(&self, row: &Row, _keys: &[ResolvedKey], _engine: &Engine) -> SampleStatus {
        // In a session, a call's cost also includes the later calls that the service then never attempts.
        let is_known = !self.0.has_sessions() && self.0.is_revenue_eligible(row.profile()) && row.amount() > 0;
        SampleStatus::Blocked { revenue: is_known.then(|| row.amount()) }
    }
}

impl BlockObserver for TrafficCounter<'_> {}

impl RowObserver for TrafficCounter<'_> {
    fn get_sampling(&self, row: &Row, keys: &[ResolvedKey], engine: &Engine) -> SampleStatus {
        self.classifier.get_sampling(row, keys, engine)
    }

    fn on_decision(&mut self, _row_index: usize, row: &Row, decision: Decision, keys: &[ResolvedKey], engine: &Engine) {
        let (status, traffic) = (self.get_sampling(row, keys, engine), &mut self.traffic);
        traffic.first_row_time.get_or_insert(row.time);
        if engine.is_follow_up_call() {
            return;
        }
        let call_count = match (status, decision) {
            (SampleStatus::Listed { weight }, Decision::LetThrough) => {
                traffic.sampled_call_count += 1.0;
                1.0 + weight
            }
            (SampleStatus::SampledIfBlocked, Decision::LetThrough) => 1.0 / self.sample_rate,
            _ => 1.0,
        };
        traffic.call_counts[row.profile() as usize] += call_count;
        if !status.is_inside_block() {
            traffic.unlisted_call_count += call_count;
        }
    }
}
