//! Counts outcomes of one key that have equal timestamps, and whose order is therefore unknown.

use serde::{Deserialize, Serialize};
use stopsell_core::error::Result;
use stopsell_core::rule::BlockingRule;
use stopsell_core::units::{Period, Time};
use stopsell_log::checks::evidence::is_negligible;
use stopsell_log::store::{Log, Row};

use crate::replay::BlockRecord;
use crate::replay::keys::ProfileKeyMap;

/// How tied timestamps affect the replay of one rule. It is additive over shards.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TieStatistics {
    depends_on_streaks: bool,
    has_blocks: bool,
    has_covered_rows: bool,
    /// The rule's outcomes, and those that [`count_timestamp_ties`] finds tied.
    /// Both are 0 if ties cannot affect the rule.
    outcome_count: u64,
    tied_count: u64,
}

impl TieStatistics {
    /// Uses the `blocks` of `rule` that start in `period` and have a scheduled end.
    pub fn from_blocks(log: &Log, rule: &dyn BlockingRule, blocks: &[&BlockRecord], period: Period) -> Result<Self> {
        let mut timed_blocks =
            blocks.iter().filter(|record| record.block.end.is_some() && period.contains(record.block.start)).peekable();
        let mut statistics = Self {
            depends_on_streaks: rule.capabilities().depends_on_streaks,
            has_blocks: timed_blocks.peek().is_some(),
            has_covered_rows: timed_blocks.any(|record| record.covered_row_count > 0),
            ..Self::default()
        };
        if statistics.depends_on_streaks || !statistics.has_covered_rows {
            let wiring = rule.wiring();
            let keys = ProfileKeyMap::from_wiring(log, wiring)?;
            let is_evidence = log.select_profiles(&wiring.learn_from, &wiring.build_ignore_filter())?;
            let profiles = log
                .iter_profile_ids()
                .filter(|profile| is_evidence[*profile as usize] && keys.get_key(*profile).is_some());
            statistics.outcome_count = profiles.map(|profile| log.row_statistics.count_profile_rows(profile)).sum();
            // Most rows have a timestamp of their own, and need no lookup.
            let ticks = log.rows.chunk_by(|left, right| left.time == right.time).filter(|rows| rows.len() > 1);
            (_, statistics.tied_count) =
                count_timestamp_ties(ticks.flatten().filter(|row| is_evidence[row.profile() as usize]), &keys);
        }
        Ok(statistics)
    }

    /// Adds the statistics of another shard.
    pub fn merge(&mut self, other: Self) {
        self.has_blocks |= other.has_blocks;
        self.has_covered_rows |= other.has_covered_rows;
        self.outcome_count += other.outcome_count;
        self.tied_count += other.tied_count;
    }

    /// Whether the rule depends on the order of ties, and has enough of them for that to change its metrics.
    pub fn is_material(&self) -> bool {
        let is_sensitive_to_ties = self.depends_on_streaks || self.has_blocks && !self.has_covered_rows;
        is_sensitive_to_ties && !is_negligible(self.tied_count as f64, self.outcome_count as f64)
    }
}

/// Returns the number of `rows` that have a key, and the number of those whose timestamp equals that of another row of
/// the same key. `rows` must be in time order.
pub fn count_timestamp_ties<'a>(rows: impl Iterator<Item = &'a Row>, keys: &ProfileKeyMap) -> (u64, u64) {
    // For each key: the time of its latest row, and whether that row is already counted as tied.
    let mut latest_by_key = vec![(Time::MIN, false); keys.len()];
    let mut outcome_count = 0;
    let mut tied_count = 0;
    for (time, key) in rows.filter_map(|row| Some((row.time, keys.get_key(row.profile())?))) {
        let (previous_time, was_tied) = latest_by_key[key];
        outcome_count += 1;
        tied_count += if previous_time == time { 2 - u64::from(was_tied) } else { 0 };
        latest_by_key[key] = (time, previous_time == time);
    }
    (outcome_count, tied_count)
}
